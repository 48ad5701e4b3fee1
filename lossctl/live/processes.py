"""The processes that a command has started, and the files that they are writing."""

import os
import signal
import stat
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Process(NamedTuple):
    parent: int
    name: str


class Family:
    """A command and its descendants. One that has been seen stays a member even if its parent ends.

    lossctl's other children are no members: a shell hands those down, such as the `tee` of `> >(tee log)`.
    """

    def __init__(self, command: subprocess.Popen[bytes]) -> None:
        self._command = command
        self._members = {command.pid: Process(os.getpid(), "the script")}

    def living(self) -> dict[int, Process]:
        """Returns the members that have not ended, with any that they have started since the last call."""
        has_ended = self._command.poll() is not None
        if sys.platform == "win32":
            return {} if has_ended else self._members
        processes = _all_processes()
        pids = self._members.keys() & processes.keys()
        while children := {pid for pid, process in processes.items() if process.parent in pids} - pids:
            pids |= children
        self._members = {pid: processes[pid] for pid in pids}
        return self._members

    def ancestors_of(self, pids: Iterable[int]) -> set[int]:
        """Returns the living members that have started these processes, directly or through others."""
        members, ancestors = self.living(), set()
        for pid in members.keys() & set(pids):
            parent = members[pid].parent
            while parent in members:
                ancestors.add(parent)
                parent = members[parent].parent
        return ancestors

    def send(self, name: str, pids: Iterable[int]) -> None:
        """Sends the signal of that name, if this system has it, to those of the processes that are living members."""
        if not hasattr(signal, name):
            return
        for pid in self.living().keys() & set(pids):
            with suppress(OSError):
                os.kill(pid, getattr(signal, name))

    def kill(self) -> None:
        """Kills every member. All are frozen first, so that none can react to another's death."""
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(self._command.pid)], capture_output=True)
        self.send("SIGSTOP", self.living())
        self.send("SIGKILL", self.living())
        self._command.wait()


def files_being_written(pids: Iterable[int]) -> dict[str, int]:
    """Returns the size of each file that one of these processes has open for writing. Only Linux tells.

    Standard output and files that are appended to are left out: they are logs, which lose nothing at a stop.
    """
    sizes = {}
    for pid in pids:
        for descriptor in _descriptors(pid):
            with suppress(OSError):
                status = descriptor.stat()
                if stat.S_ISREG(status.st_mode) and _is_for_saving(pid, int(descriptor.name)):
                    sizes[os.readlink(descriptor)] = status.st_size
    return sizes


def _descriptors(pid: int) -> list[Path]:
    try:
        return list(Path(f"/proc/{pid}/fd").iterdir())
    except OSError:
        return []


def _is_for_saving(pid: int, descriptor: int) -> bool:
    """Says whether a descriptor is open for writing, and is neither a standard stream nor for appending."""
    words = Path(f"/proc/{pid}/fdinfo/{descriptor}").read_text().split()
    flags = int(words[words.index("flags:") + 1], 8)
    return descriptor > 2 and bool(flags & (os.O_WRONLY | os.O_RDWR)) and not flags & os.O_APPEND


def _all_processes() -> dict[int, Process]:
    """Returns every process of the machine that has not ended."""
    rows = []
    if sys.platform == "linux":
        for pid in filter(str.isdecimal, os.listdir("/proc")):
            with suppress(OSError, ValueError):
                # The file reads "pid (name) state parent …", and the name may have brackets of its own.
                start, _, end = Path("/proc", pid, "stat").read_text(errors="replace").rpartition(")")
                state, parent = end.split()[:2]
                rows.append([pid, parent, state, start.partition("(")[2]])
    else:
        listing = subprocess.run(["ps", "-Aco", "pid=,ppid=,state=,comm="], capture_output=True, text=True).stdout
        rows = [line.split(maxsplit=3) for line in listing.splitlines()]
    # One in the state Z has ended, and only waits for its parent to notice.
    return {int(pid): Process(int(parent), name) for pid, parent, state, name in rows if not state.startswith("Z")}
