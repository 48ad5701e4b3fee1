"""What must be undone however the process ends, by a signal too."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_pending: list[Callable[[], object]] = []


@contextmanager
def undone_by(undo: Callable[[], object]) -> Iterator[None]:
    """Calls `undo` when the block ends, or when `clear` is called first."""
    _pending.append(undo)
    try:
        yield
    finally:
        undo()
        _pending.remove(undo)


def clear() -> None:
    """For a signal handler, which leaves no block in the usual way."""
    for undo in _pending[::-1]:
        with suppress(Exception):
            undo()
