"""Keeps a stopped script from saving over anything, while it unwinds.

A `finally` clause, an `atexit` handler or a signal handler often saves a checkpoint. After 20 batches, that would
replace a good model with an untrained one. So once the run is sealed, the script may still finish the files that it
has open, append to logs, write new files and remove what it made itself, but nothing else.

An audit hook enforces this for all that Python does. Libraries that open files in C++ or Rust are guarded by name.
"""

from __future__ import annotations

import builtins
import errno
import io
import json
import os
import shutil
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce, wraps
from types import CodeType
from typing import Any

from .backups import Backups
from .markers import GUARDED, SEALED, Markers
from .patching import Diversion, Function, when_imported

# The functions that write a file out of the audit hook's sight: the module, the name, and the path's parameter.
NATIVE_SAVERS = (
    ("torch", "save", "f"),
    ("torch.jit", "save", "f"),
    ("torch.jit", "RecursiveScriptModule.save", "f"),
    ("torch.export", "save", "f"),
    ("safetensors.torch", "save_file", "filename"),
    ("safetensors.numpy", "save_file", "filename"),
    ("pyarrow.parquet", "write_table", "where"),
    ("h5py._hl.files", "make_fid", "name"),
)
# Another program, or a server, could be told to replace a checkpoint, and lossctl could not see that.
_OUT_OF_SIGHT = (
    *("subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn", "os.fork", "os.forkpty"),
    "http.client.send",
)
_LARGEST_UPDATED = 256 << 20  # bytes


class Refused(PermissionError):
    def __init__(self) -> None:
        super().__init__(errno.EPERM, "lossctl has stopped this script, and lets it replace nothing")


class Seal:
    """Notes which files the script makes, and refuses changes to any others once the run is sealed."""

    def __init__(self, markers: Markers, backups: Backups) -> None:
        """Installs the audit hook, and guards each native saver as soon as its module is imported."""
        self._markers, self._backups = markers, backups
        self._made: set[str] = set()  # by this run, so it may remove them, as it must a lock file
        self._disposable: set[str] = set()  # temporary, or made after the seal, so it may also replace them
        self.opened_by: dict[str, threading.Thread] = {}  # the files that background threads began to write
        checks: dict[str, Callable[..., None]] = {
            "open": self._on_open,
            "os.mkdir": self._on_create,
            "os.rename": self._on_rename,
            "os.remove": self._on_remove,
            "shutil.rmtree": self._on_remove,
            "os.exec": self._on_exec,
            "socket.connect": self._on_connect,
            "sqlite3.connect": self._on_database,
            "os.truncate": self._on_truncate,
            **dict.fromkeys(("os.chmod", "os.utime"), self._on_change),
            **dict.fromkeys(("tempfile.mkstemp", "tempfile.mkdtemp"), self._on_temporary),
            **dict.fromkeys(_OUT_OF_SIGHT, self._refuse_if_sealed),
        }

        def audit(event: str, args: tuple[Any, ...]) -> None:
            if event in checks and not backups.are_being_made:
                checks[event](*args)

        sys.addaudithook(audit)
        for module, name, parameter in NATIVE_SAVERS:
            when_imported(module, partial(self._guard, name, parameter))

    @property
    def is_sealed(self) -> bool:
        return self._markers.has(SEALED)

    def _refuse_if_sealed(self, *args: object) -> None:
        if self.is_sealed:
            raise Refused

    def _before_replacing(self, path: Any, will_be_written: bool) -> None:
        """Backs up a file that is about to be changed or removed, or refuses that once the run is sealed."""
        if self.is_sealed:
            self._note_late_file("refused", path)
            raise Refused
        self._backups.keep(path, will_be_written)

    def _note_late_file(self, outcome: str, path: Any) -> None:
        with suppress(OSError), open(self._markers.late_files, "a", encoding="ascii") as log:
            print(json.dumps([outcome, _resolved(path)]), file=log)

    def _on_temporary(self, path: Any) -> None:
        self._disposable.add(_resolved(path))

    def _on_create(self, path: Any, *args: object) -> None:
        """Notes a path that is about to be made, if it is new."""
        if os.path.lexists(path):
            return
        if not self.is_sealed:
            self._made.add(_resolved(path))
        elif not _is_among(path, self._disposable):
            self._disposable.add(_resolved(path))
            self._note_late_file("written", path)

    def _on_open(self, path: Any, mode: object, flags: int) -> None:
        """Checks a file that is being opened for writing. Appending to one is always allowed."""
        is_for_writing = flags & (os.O_WRONLY | os.O_RDWR)
        is_a_descriptor = isinstance(path, int)  # of a file that was checked when it was opened
        if is_a_descriptor or not is_for_writing or path == self._markers.late_files:
            return
        self._on_create(path)
        if flags & os.O_TRUNC:
            self._on_truncate(path)
        elif flags & os.O_APPEND:
            return
        else:
            self._on_change(path)
        if threading.current_thread() is not threading.main_thread():  # a stop waits for such a save
            self.opened_by[_resolved(path)] = threading.current_thread()

    def _on_truncate(self, path: Any, *args: object) -> None:
        if self._has_content(path):
            self._before_replacing(path, will_be_written=True)

    def _on_change(self, path: Any, *args: object) -> None:
        """Checks a change within a file. A large one gets no backup, since it may be a whole data set."""
        if self._has_content(path) and (self.is_sealed or os.path.getsize(path) <= _LARGEST_UPDATED):
            self._before_replacing(path, will_be_written=True)

    def _on_database(self, path: Any) -> None:
        if not self.is_sealed:  # a logger may still have to mark its run as ended
            self._on_change(path)

    def _has_content(self, path: Any) -> bool:
        """Says whether a path is a file that would be missed: it is neither empty nor disposable."""
        is_filled = not isinstance(path, int) and os.path.isfile(path) and os.path.getsize(path) > 0
        return is_filled and not _is_among(os.path.realpath(path), self._disposable)

    def _on_remove(self, path: Any, folder_descriptor: int | None = None) -> None:
        is_within_rmtree = folder_descriptor not in (None, -1)  # whose root has been checked already
        if not is_within_rmtree and not self._is_own(path) and os.path.lexists(path):
            self._before_replacing(path, will_be_written=False)

    def _on_rename(self, source: Any, destination: Any, *args: object) -> None:
        """Lets the script move its own files to new names. Any other rename counts as replacing the destination."""
        replaces = os.path.lexists(destination) and not _is_among(destination, self._disposable)
        if self._is_own(source) and not replaces:
            self._on_create(destination)
            return
        if self.is_sealed and _is_among(source, self._disposable) and os.path.isfile(source):
            os.remove(source)  # it was written only to take the other's place, and the script counts it as gone
        self._before_replacing(destination, will_be_written=False)

    def _on_exec(self, *args: object) -> None:
        self._refuse_if_sealed()
        self._markers.remove(GUARDED, os.getpid())

    def _on_connect(self, socket: object, address: object) -> None:
        if isinstance(address, tuple):  # a path is a socket between the script's own processes
            self._refuse_if_sealed()

    def _is_own(self, path: Any) -> bool:
        return _is_among(path, self._made) or _is_among(path, self._disposable)

    def skip_refused_calls(self) -> None:
        """Makes the usual refused calls do nothing instead of raising.

        The rest of a `finally` clause then still runs, and releases whatever the script holds.
        """
        for name in ("remove", "unlink", "rename", "replace", "chmod", "utime"):
            setattr(os, name, _unless_refused(getattr(os, name)))
        vars(shutil)["rmtree"] = _unless_refused(shutil.rmtree)
        vars(builtins)["open"] = vars(io)["open"] = _discarding_if_refused(io.open)

    def _guard(self, name: str, parameter: str, module: object) -> None:
        """Has one of a module's native savers check its path as `open` would. `parameter` is the path's name."""
        from inspect import signature

        def guarded(save: Function) -> Function:
            """Returns the stand-in for a saver, which does nothing if its file may not be replaced."""

            def save_unless_it_replaces(*args: Any, **keywords: Any) -> Any:
                """Checks the path and saves. Of the savers, only h5py has a mode."""
                arguments = signature(save).bind(*args, **keywords).arguments
                path = arguments[parameter]
                if isinstance(path, (str, bytes, os.PathLike)) and arguments.get("mode") != "r":
                    truncates = arguments.get("mode", "w") == "w"
                    self._on_open(path, "w", os.O_WRONLY | (os.O_TRUNC if truncates else 0))
                return save(*args, **keywords)

            return _unless_refused(save_unless_it_replaces)

        if saver := _function_in(module, name):
            Diversion(saver, guarded)


def native_savers_code() -> set[CodeType]:
    """Returns the code of the savers that are loaded, by which a save that is under way shows on a thread's stack."""
    savers = (_function_in(sys.modules.get(module), name) for module, name, _ in NATIVE_SAVERS)
    return {saver.__code__ for saver in savers if saver}


def _function_in(module: object, name: str) -> Any:
    """Returns the function of that dotted name, from under any decorators, or None if this version lacks it."""
    from inspect import unwrap

    with suppress(AttributeError):
        function: Any = reduce(getattr, name.split("."), module)
        function = unwrap(function)
        return None if function.__closure__ else function
    return None


def _unless_refused(function: Function) -> Function:
    """Wraps a function so that it does nothing where the seal refuses it."""

    @wraps(function)
    def skipping(*args: Any, **keywords: Any) -> Any:
        with suppress(Refused):
            return function(*args, **keywords)
        return None

    return skipping


def _discarding_if_refused(open_file: Function) -> Function:
    """Wraps `open` so that what is written to a refused file goes nowhere."""

    @wraps(open_file)
    def discarding(file: Any, *args: Any, **keywords: Any) -> Any:
        with suppress(Refused):
            return open_file(file, *args, **keywords)
        return open_file(os.devnull, *args, **keywords)

    return discarding


def _resolved(path: Any) -> str:
    """Returns the absolute path, through any links to folders. A link at its end stays, as it may be the subject."""
    folder, name = os.path.split(os.path.abspath(os.fsdecode(path)))
    return os.path.join(os.path.realpath(folder), name)


def _is_among(path: Any, paths: set[str]) -> bool:
    """Says whether the path is one of these, or lies in one of them."""
    path = _resolved(path)
    while path not in paths:
        path, name = os.path.split(path)
        if not name:
            return False
    return True
