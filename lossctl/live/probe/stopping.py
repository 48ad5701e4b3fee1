"""The script's side of a stop: it lets background saves finish, waits for the seal, and unwinds.

live/stop.py is lossctl's side.
"""

from __future__ import annotations

import atexit
import gc
import io
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from types import FrameType

from .backups import Backups
from .markers import GUARDED, OVERDUE, SIGNAL, STOPPING, Markers
from .patience import LONGEST_SAVE, Patience
from .seal import Seal, native_savers_code

_THREAD_START = 0.1  # seconds for a thread that has just been started, or is between two files, to open its file
_IDLE_FILE = 3.0  # seconds after which an open file that has not grown is taken for a log
_POLL = 0.01
_ARCHIVES = (
    *(("zipfile", "ZipFile"), ("tarfile", "TarFile")),
    *(("gzip", "GzipFile"), ("bz2", "BZ2File"), ("lzma", "LZMAFile")),
)


class Stopper:
    """Stops this process after `batches` backward passes, or once another process has been stopped."""

    def __init__(self, markers: Markers, batches: int, backups: str) -> None:
        """Sets up the seal, and tells lossctl that this process, and any that it forks, heeds its signal."""
        self.batches = batches
        self._markers, self._seal = markers, Seal(markers, Backups(markers, backups))
        self._is_unwinding = self._has_raised = False
        if hasattr(signal, SIGNAL):
            signal.signal(getattr(signal, SIGNAL), self._on_signal)
            os.register_at_fork(after_in_child=self._register)
        self._register()
        atexit.register(self._close_archives)  # it is the first to be registered, and so runs last

    def _register(self) -> None:
        self._markers.put(GUARDED, os.getpid())

    def after_pass(self, batch: int) -> None:
        if batch == self.batches:
            self.stop()
        self.stop_if_sealed()

    def stop_if_sealed(self) -> None:
        """Stops a process that trains on, although another has made the last pass or this one has caught the exit."""
        if self._seal.is_sealed:
            self.stop()

    def stop(self) -> None:
        """Ends the script by an exception, once nothing can be harmed by it."""
        if not self._seal.is_sealed:
            self._wait_for_background_saves()
        if not self._markers.put(STOPPING, os.getpid()):
            return  # lossctl has ended, and this process lives on by itself
        deadline = time.monotonic() + 2 * LONGEST_SAVE
        while not self._seal.is_sealed:
            if time.monotonic() > deadline:
                return  # lossctl was killed, so there will be no seal
            time.sleep(_POLL)
        self._begin_to_unwind()
        if self._has_raised:
            raise KeyboardInterrupt  # pytest, for one, takes SystemExit for a failed test and goes on
        self._has_raised = True
        raise SystemExit(0)  # a launcher restarts a script that fails

    def _on_signal(self, number: int, frame: object) -> None:
        if self._seal.is_sealed:
            self._begin_to_unwind()
        if self._markers.has(OVERDUE):
            raise SystemExit(0)

    def _begin_to_unwind(self) -> None:
        """Hides what the script prints from here on, such as a claim to have saved a checkpoint."""
        if self._is_unwinding:
            return
        self._is_unwinding = True
        for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
            with suppress(Exception):
                stream.flush()  # type: ignore[union-attr]
        late_output = os.open(self._markers.late_output, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(late_output, 1)
        os.dup2(late_output, 2)
        self._seal.skip_refused_calls()

    def _close_archives(self) -> None:
        """Finishes the files that the script would have closed on its last lines.

        Python may close a file before the archive that writes to it, or neither if a daemon thread keeps them alive.
        """
        if not self._is_unwinding:
            return
        archives = tuple(getattr(sys.modules[module], name) for module, name in _ARCHIVES if module in sys.modules)
        everything = gc.get_objects()
        for kinds, method in ((io.TextIOWrapper, "flush"), (archives, "close"), (io.BufferedIOBase, "flush")):
            present = {kind for kind in set(map(type, everything)) if issubclass(kind, kinds)}
            for file in (item for item in everything if type(item) in present):
                with suppress(Exception):
                    if getattr(file, "writable", lambda: True)():  # a daemon thread may be blocked in a read
                        getattr(file, method)()

    def _wait_for_background_saves(self) -> None:
        """Lets other threads finish their files.

        The seal would cut a save of several files in two, and the end of the process would cut a daemon thread off.
        """
        if threading.active_count() == 1:
            return
        start = last_busy = time.monotonic()
        patience = Patience(_IDLE_FILE, self._files_of_other_threads())
        while time.monotonic() < min(last_busy + _THREAD_START, start + LONGEST_SAVE):
            time.sleep(_POLL)
            sizes = self._files_of_other_threads()
            if (patience.lasts(sizes) and sizes) or _is_saving_natively():
                last_busy = time.monotonic()

    def _files_of_other_threads(self) -> dict[str, int]:
        """Returns the size of each file that another thread has opened for writing, and that is still open."""
        open_files, sizes = _open_files(), {}
        for path, thread in list(self._seal.opened_by.items()):
            if thread.is_alive() and thread is not threading.current_thread():
                with suppress(OSError):
                    status = os.stat(path)
                    if (status.st_dev, status.st_ino) in open_files:
                        sizes[path] = status.st_size
        return sizes


def _open_files() -> set[tuple[int, int]]:
    """Returns the device and the inode of each file that this process has open."""
    files = set()
    for descriptor in os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else ():
        with suppress(OSError):
            status = os.fstat(int(descriptor))
            files.add((status.st_dev, status.st_ino))
    return files


def _is_saving_natively() -> bool:
    """Says whether any thread is within a saver such as `torch.save`, whose file Python cannot see."""
    savers = native_savers_code()
    frame: FrameType | None
    for frame in sys._current_frames().values():
        while frame:
            if frame.f_code in savers:
                return True
            frame = frame.f_back
    return False
