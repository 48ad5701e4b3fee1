"""-o: the whole result, or nothing."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from lossctl.core.cleanup import undone_by
from lossctl.core.diagnostics import failure

_FORMS = ("npy", "csv", "json")


def form_of(path: str, inputs: Iterable[Any]) -> str:
    form = os.path.splitext(path)[1].lower().lstrip(".")
    if form not in _FORMS:
        raise failure("usage", f"-o writes .npy, .csv or .json, and {path} is none of them")
    if any(_is_same_file(spec, path) for spec in inputs if spec):
        raise failure("usage", f"-o {path} would overwrite an input")
    return form


def _is_same_file(spec: str, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(sys.stdin.fileno()) if spec == "-" else os.stat(spec), os.stat(path))
    except (OSError, ValueError):
        return False


@contextmanager
def replacing(path: str) -> Iterator[IO[bytes]]:
    """A new file that takes the old one's place only if the block ends well."""
    target = os.path.realpath(path)
    partial = f"{target}.{os.urandom(4).hex()}.part"
    try:
        if os.path.exists(target) and not os.path.isfile(target):  # a FIFO or a device is written to
            with open(target, "wb") as file:
                yield file
            return
        with undone_by(lambda: Path(partial).unlink(missing_ok=True)):
            with open(partial, "x+b") as file:
                if os.path.exists(target):
                    os.chmod(partial, os.stat(target).st_mode)
                yield file
            os.replace(partial, target)
    except OSError as error:
        raise failure("unwritable", f"cannot write {path}: {error.strerror}") from None
