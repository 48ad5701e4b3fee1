"""Keeps the files of an earlier run that the script replaces before it is stopped.

A script with short epochs saves a checkpoint within its first 20 batches. Left to run, it would go on to save a good
one. Stopped, it would leave a barely trained model in the place of the earlier run's.
"""

from __future__ import annotations

import os
import shutil
import threading
from contextlib import suppress
from typing import Any

from .markers import STARTED, Markers

_CACHES = {"__pycache__", ".cache"}


class Backups:
    def __init__(self, markers: Markers, folder: str) -> None:
        self._markers, self._folder = markers, folder
        self._thread = threading.local()

    @property
    def are_being_made(self) -> bool:
        """Says whether this thread is making a backup, so that the files it touches are not the script's doing."""
        return bool(getattr(self._thread, "is_busy", False))

    def keep(self, path: Any, will_be_written: bool) -> None:
        """Backs up a file, or the files of a folder. One that will only be unlinked needs no copy, just a link."""
        if isinstance(path, int) or (os.path.islink(path) and not will_be_written):
            return
        path = os.path.realpath(os.fsdecode(path))
        within = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
        self._thread.is_busy = True
        try:
            for file in (path, *within):
                with suppress(OSError):
                    self._keep_file(file, will_be_written)
        finally:
            self._thread.is_busy = False

    def _keep_file(self, file: str, will_be_written: bool) -> None:
        """Backs a file up once, if it is from before the run, has content and is no cache."""
        is_from_before = os.path.isfile(file) and os.path.getmtime(file) < self._markers.time_of(STARTED)
        if not is_from_before or not os.path.getsize(file) or _CACHES.intersection(file.split(os.sep)):
            return
        working_folder = os.path.dirname(self._folder)
        _, name = os.path.splitdrive(file.removeprefix(working_folder))  # a file outside it keeps its whole path
        backup = os.path.join(self._folder, name.lstrip(os.sep))
        if os.path.exists(backup):
            return
        os.makedirs(os.path.dirname(backup), exist_ok=True)
        if will_be_written or os.stat(file).st_dev != os.stat(self._folder).st_dev:
            shutil.copy2(file, backup)
        else:
            os.link(file, backup)
