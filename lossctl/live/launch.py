"""Starts the user's command with the probe, and passes signals on to it."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Fix
from lossctl.core.errors import LossError, failure
from lossctl.core.words import quoted
from lossctl.live.probe.markers import STARTED, STOPPING, Markers
from lossctl.live.processes import Family
from lossctl.live.stop import end_what_is_left, stop

_PASSED_ON = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT") if hasattr(signal, name)]
_POLL = 0.03  # seconds


class Ending(NamedTuple):
    status: int | None  # None where lossctl stopped it
    signal: int | None  # that lossctl was sent
    remarks: Sequence[str] = ()  # on what the stop did to the script's processes and files


def command_for(args: Sequence[str]) -> list[str]:
    """Returns the command to start. A script or `-m MODULE` gets a Python in front, and anything else stays."""
    if not args:
        raise failure(Code.USAGE, "give run a script or a command, as in lossctl run train.py")
    if args[0].startswith("-") and args[0] != "-m":
        raise failure(Code.USAGE, f"run has no option {quoted(args[0])}; the script's own options follow its name")
    if args[0].endswith(".ipynb"):
        raise notebook_error(args[0])
    if args[0] != "-m" and not args[0].endswith(".py"):
        return list(args)
    if args[0] != "-m" and not os.path.isfile(args[0]):
        raise failure(Code.USAGE, f"there is no file {args[0]}")
    on_path = shutil.which("python") or shutil.which("python3")
    if on_path and not find_spec("torch"):  # lossctl may be installed apart from the project, as by pipx
        return [on_path, *args]
    return [sys.executable, *args]


def launch(command: list[str], folder: Path, batches: int | None, backups: Path, output_to_stderr: bool) -> Ending:
    """Runs the command with the probe, until it ends or has been stopped after that many batches.

    It shares lossctl's terminal and process group, so its input and Ctrl-C work as ever.
    """
    paths = [str(Path(__file__).with_name("startup")), *filter(None, [os.environ.get("PYTHONPATH")])]
    probe = {
        "PYTHONPATH": os.pathsep.join(paths),
        "LOSSCTL_FOLDER": str(folder),
        "LOSSCTL_BATCHES": str(batches or "all"),
        "LOSSCTL_BACKUPS": str(backups),
    }
    markers = Markers(str(folder))
    markers.put(STARTED)
    with closing(_Signals()) as signals:
        try:
            script = subprocess.Popen(
                command, env=os.environ | probe, stdout=2 if output_to_stderr else None, close_fds=False
            )
        except OSError as error:
            raise failure(Code.USAGE, f"cannot run {quoted(command[0])}: {error.strerror}") from None
        family = Family(script)
        while script.poll() is None:
            if markers.pids(STOPPING):
                return Ending(status=None, signal=None, remarks=stop(family, markers))
            if signals.are_due:
                family.living()  # the script may end at once, and its children could no longer be traced to it
                signals.pass_on(script)
            time.sleep(_POLL)
        if not signals.received:
            return Ending(script.returncode, signal=None)
        end_what_is_left(family)
        return Ending(script.returncode, signals.received[0])


class _Signals:
    """Catches the signals that lossctl is sent, so that the script gets each of them exactly once."""

    def __init__(self) -> None:
        """Takes over the signals that are not ignored, and starts the process that shows a group's signal."""
        self.received: list[int] = []
        self._passed_on = 0
        self._handlers = {
            number: signal.signal(number, lambda number, _: self.received.append(number))
            for number in _PASSED_ON
            if signal.getsignal(number) != signal.SIG_IGN
        }
        self._bystander = _idle_process()

    @property
    def are_due(self) -> bool:
        return self._passed_on < len(self.received)

    def pass_on(self, script: subprocess.Popen[bytes]) -> None:
        """Sends the last signal to the script, unless it went to the whole process group, as Ctrl-C does."""
        self._passed_on = len(self.received)
        time.sleep(_POLL)  # for the bystander to end, if the signal has reached it too
        if self._bystander.poll() is None:
            script.send_signal(self.received[-1])
        else:
            self._bystander.communicate()
            self._bystander = _idle_process()

    def close(self) -> None:
        self._bystander.kill()
        self._bystander.communicate()
        for number, handler in self._handlers.items():
            signal.signal(number, handler)


def _idle_process() -> subprocess.Popen[bytes]:
    """Starts a process in lossctl's group that does nothing, and so ends only if the group gets a signal."""
    idle = [sys.executable, "-IS", "-c", "input()"]
    return subprocess.Popen(idle, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def notebook_error(path: str) -> LossError:
    """Returns the error for a notebook, which lossctl cannot start."""
    in_place = Fix("in the notebook, put a few steps under `with lossctl.watch() as seen:`")
    as_a_script = Fix("make it a script with `jupyter nbconvert --to script`, and give that to lossctl run")
    return failure(Code.USAGE, f"{path} is a notebook, and lossctl runs only scripts", in_place, as_a_script)
