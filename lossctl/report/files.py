"""-o: the whole result, or nothing."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from lossctl.diagnostics import failure

_FORMS = ("npy", "csv", "json")


def form_of(path: str, inputs: Iterable[Any]) -> str:
    """Refuses a bad -o before any work is done."""
    form = os.path.splitext(path)[1].lower().lstrip(".")
    if form not in _FORMS:
        raise failure("usage", f"-o writes .npy, .csv or .json, and {path} is none of them")
    for spec in inputs:
        with suppress(OSError, ValueError, TypeError):
            status = os.fstat(sys.stdin.fileno()) if spec == "-" else os.stat(spec)
            same = os.path.samestat(status, os.stat(path))
            if same:
                break
    else:
        if os.path.isdir(path) or not os.path.isdir(os.path.dirname(path) or "."):
            raise failure(
                "unwritable",
                f"cannot write {path}: "
                + ("it is a folder" if os.path.isdir(path) else "its folder does not exist"),
            )
        return form
    raise failure("usage", f"-o {path} would overwrite an input")


def write_whole(path: str, pieces: Iterable[bytes | memoryview]) -> None:
    target = os.path.realpath(path)
    regular = os.path.isfile(target) or not os.path.exists(
        target
    )  # a FIFO or a device is written to, not replaced
    partial = f"{target}.{os.urandom(4).hex()}.part" if regular else target
    try:
        with open(partial, "xb" if regular else "wb") as file:
            if regular and os.path.exists(target):
                os.chmod(partial, os.stat(target).st_mode)
            file.writelines(pieces)
        if regular:
            os.replace(partial, target)
    except OSError as error:
        raise failure("unwritable", f"cannot write {path}: {error.strerror}") from None
    finally:
        if regular:
            with suppress(OSError):
                os.remove(partial)
