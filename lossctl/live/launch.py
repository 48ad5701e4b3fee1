"""Starts the user's command with the probe, passes signals on, and stops it without running any of its handlers."""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.words import quoted

_PASSED_ON = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT") if hasattr(signal, name)]
_SET_CHILD_SUBREAPER = 36


class Ending(NamedTuple):
    status: int | None  # None where lossctl stopped it
    signal: int | None  # that lossctl was sent


def command_for(args: Sequence[str]) -> list[str]:
    """A script or `-m MODULE` runs on a Python that has torch. Anything else is a command."""
    if not args:
        raise failure(Code.USAGE, "give run a script or a command, as in lossctl run train.py")
    if args[0].startswith("-") and args[0] != "-m":
        raise failure(Code.USAGE, f"run has no option {quoted(args[0])}; the script's own options follow its name")
    if args[0].endswith(".ipynb"):
        raise failure(Code.USAGE, "in a notebook, put a few steps under `with lossctl.watch() as seen:`")
    if args[0] != "-m" and not args[0].endswith(".py"):
        return list(args)
    if args[0] != "-m" and not os.path.isfile(args[0]):
        raise failure(Code.USAGE, f"there is no file {args[0]}")
    on_path = shutil.which("python") or shutil.which("python3")
    return [sys.executable if find_spec("torch") or not on_path else on_path, *args]


def launch(command: list[str], folder: Path, batches: int | None, output_to_stderr: bool) -> Ending:
    """The command shares lossctl's terminal and process group, so its input and Ctrl-C work as ever."""
    paths = [str(Path(__file__).with_name("startup")), *filter(None, [os.environ.get("PYTHONPATH")])]
    probe = {
        "PYTHONPATH": os.pathsep.join(paths),
        "LOSSCTL_FOLDER": str(folder),
        "LOSSCTL_BATCHES": str(batches or "all"),
    }
    unbuffered = {"PYTHONUNBUFFERED": "1"} if batches else {}
    if sys.platform == "linux":  # orphans then stay within reach
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    received: list[int] = []
    handlers = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in _PASSED_ON
        if signal.getsignal(number) != signal.SIG_IGN
    }
    witness, passed_on = _witness(), 0
    try:
        try:
            script = subprocess.Popen(
                command, env=os.environ | probe | unbuffered, stdout=2 if output_to_stderr else None, close_fds=False
            )
        except OSError as error:
            raise failure(Code.USAGE, f"cannot run {quoted(command[0])}: {error.strerror}") from None
        while script.poll() is None:
            is_stopping, due = (folder / "stop").exists(), len(received)
            time.sleep(0.03)  # for a pipeline to drain, or the witness to die
            if is_stopping:
                _kill_descendants(script)
                return Ending(None, None)
            if passed_on < due and witness.poll() is None:
                script.send_signal(received[due - 1])
            elif passed_on < due:
                witness = _witness()
            passed_on = due
        if received:
            _kill_descendants(script)
        return Ending(script.returncode, received[0] if received else None)
    finally:
        witness.kill()
        witness.communicate()
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _witness() -> subprocess.Popen[bytes]:
    """An idle process in the same group. If a signal ends it, the script got that signal too, and needs no second."""
    idle = [sys.executable, "-IS", "-c", "input()"]
    return subprocess.Popen(idle, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def _kill_descendants(script: subprocess.Popen[bytes]) -> None:
    """All are frozen first, so that none can react to another's death."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(script.pid)], capture_output=True)
        return
    frozen: list[int] = []
    while fresh := [
        pid for pid, parent in _parents().items() if parent in (os.getpid(), *frozen) and pid not in frozen
    ]:
        for pid in fresh:
            with suppress(OSError):
                os.kill(pid, signal.SIGSTOP)
        frozen += fresh
    for pid in frozen:
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)
    script.wait()
    for pid in frozen:
        with suppress(OSError):
            os.waitpid(pid, 0)


def _parents() -> dict[int, int]:
    """The parent of every process."""
    if sys.platform != "linux":
        with subprocess.Popen(["ps", "-Ao", "pid=,ppid="], stdout=subprocess.PIPE) as ps:
            numbers = list(map(int, ps.communicate()[0].split()))
        return {pid: parent for pid, parent in zip(numbers[::2], numbers[1::2]) if pid != ps.pid}
    found = {}
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError, IndexError):
            found[int(pid)] = int(Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].split()[1])
    return found
