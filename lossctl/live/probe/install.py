"""Sets the probe up in each Python process that `lossctl run` starts, directly or through a launcher."""

from __future__ import annotations

import atexit
import os
import sys

from .markers import Markers
from .patching import when_imported
from .stopping import Stopper


def install(folder: str, batches: str, backups: str) -> None:
    """Prepares the process to be stopped, and watches its losses if and when it imports torch."""
    stopper = None if batches == "all" else Stopper(Markers(folder), int(batches), backups)
    when_imported("torch", lambda torch: _watch(folder, stopper))


def _watch(folder: str, stopper: Stopper | None) -> None:
    """Installs the hooks, now that torch is loaded. If that fails, the script runs on unwatched."""
    try:
        from .hooks import Hooks

        hooks = Hooks(folder, stopper)
        atexit.register(lambda: hooks.finish(getattr(sys, "last_value", None)))
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=hooks.start_afresh)
    except Exception as error:
        print(f"lossctl cannot watch this process: {error!r}", file=sys.stderr)
