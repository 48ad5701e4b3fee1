"""lossctl's side of a stop: it seals the script's files, lets its processes unwind, and kills those that will not.

probe/stopping.py is the script's side.
"""

import json
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from lossctl.core.words import listed
from lossctl.live.probe.markers import GUARDED, OVERDUE, SEALED, SIGNAL, STOPPING, Markers
from lossctl.live.probe.patience import Patience
from lossctl.live.processes import Family, files_being_written

# These are in seconds. Each wait goes on for longer while a file grows.
_GRACE = 4  # for the script to end by itself
_LONGEST_GRACE = 20  # on a busy machine
_LAST_CHANCE = 1.5  # for its atexit handlers, once it has been interrupted
_QUIET = 0.3  # before the seal, for an open file to show that it is being written
_POLL = 0.02

_MOST_LATE_BYTES = 1 << 20  # of what the script prints as it unwinds, that are searched for these:
_TERMINAL_MODE = rb"\x1b\[\?[\d;]+[hl]"  # such as the cursor's, or the alternate screen's
_SHOW_THE_CURSOR = b"\x1b[?25h"


def stop(family: Family, markers: Markers) -> list[str]:
    """Ends a script that has made its last pass, and returns a sentence on each thing that its user should know."""
    # A shell around the script would go on to its next command, which no seal could keep from replacing files.
    wrappers = family.ancestors_of(markers.pids(STOPPING)) - markers.pids(GUARDED)
    family.send("SIGSTOP", wrappers)
    _wait_for_saves(family.living().keys() - markers.pids(STOPPING))
    _announce(SEALED, family, markers)

    def has_ended() -> bool:
        """Says whether all processes have ended. The frozen wrappers are killed once the script itself has."""
        if family.living().keys().isdisjoint(markers.pids(STOPPING)):
            family.send("SIGKILL", wrappers)
        return not family.living()

    remarks = []
    if names := _names(family, wrappers):
        remarks.append(f"ended {names} with the script, so that no later command or trap could replace a file")
    grace = _grace()
    if not _wait(family, grace, until=has_ended):
        names = _names(family, family.living().keys() - wrappers)
        remarks.append(f"killed {names}, which had not ended {grace} seconds after the stop")
        _announce(OVERDUE, family, markers)
        family.send("SIGTERM", family.living().keys() - markers.pids(GUARDED) - wrappers)
        _wait(family, _LAST_CHANCE, until=has_ended)
    family.kill()
    _restore_the_terminal(Path(markers.late_output))
    return remarks + _late_files(Path(markers.late_files))


def _grace() -> int:
    """Returns the seconds that a script gets to end, which are more where it has to share the processors."""
    load = os.getloadavg()[0] / (os.cpu_count() or 1) if hasattr(os, "getloadavg") else 0
    return min(round(_GRACE * max(load, 1)), _LONGEST_GRACE)


def _names(family: Family, pids: set[int]) -> str:
    return listed(sorted({process.name for pid, process in family.living().items() if pid in pids}))


def _late_files(log: Path) -> list[str]:
    """Says which files the script tried to replace as it unwound, and which it wrote."""
    entries = map(json.loads, log.read_text("ascii").splitlines()) if log.exists() else []
    names: dict[str, set[str]] = {"refused": set(), "written": set()}
    for outcome, path in entries:
        name = path.removeprefix(os.getcwd() + os.sep)
        is_lossctls_own = path.startswith(str(log.parent))
        if os.path.exists(path) and not is_lossctls_own and "__pycache__" not in name:
            names[outcome].add(name)
    remarks = []
    if names["refused"]:
        remarks.append(f"kept the stopped script from replacing {listed(sorted(names['refused']), most=5)}")
    if names["written"]:
        remarks.append(f"the stopped script wrote {listed(sorted(names['written']), most=5)}")
    return remarks


def end_what_is_left(family: Family) -> None:
    """Ends the processes that a signal has left behind, once they have had time to handle it."""
    _wait(family, _grace(), until=lambda: not family.living())
    family.kill()


def _announce(marker: str, family: Family, markers: Markers) -> None:
    markers.put(marker)
    family.send(SIGNAL, markers.pids(GUARDED))


def _wait_for_saves(pids: set[int]) -> None:
    """Waits while these processes write files. A saver in the background may be in the middle of a checkpoint."""
    patience = Patience(_QUIET, files_being_written(pids))
    while (sizes := files_being_written(pids)) and patience.lasts(sizes):
        time.sleep(_POLL)


def _wait(family: Family, seconds: float, until: Callable[[], bool]) -> bool:
    """Waits for a condition, for that many seconds or while files grow, and says whether it came about."""
    patience = Patience(seconds, files_being_written(family.living()))
    while not until():
        if not patience.lasts(files_being_written(family.living())):
            return False
        time.sleep(_POLL)
    return True


def _restore_the_terminal(late_output: Path) -> None:
    """Shows the cursor, and passes on the changes of mode that the script printed as it unwound."""
    modes = []
    with suppress(OSError), late_output.open("rb") as file:
        modes = re.findall(_TERMINAL_MODE, file.read(_MOST_LATE_BYTES))
    terminal = next(filter(os.isatty, (1, 2)), None)
    if terminal:
        os.write(terminal, b"".join(modes) + _SHOW_THE_CURSOR)
