"""Writes the file that -o names, either whole or not at all."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, get_args

from lossctl.bind.files import every_file_of
from lossctl.core.cleanup import undone_by
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.result import Result
from lossctl.core.scorecard import Scorecard
from lossctl.report.bare import OutputFormat
from lossctl.request import Request


def form_of(path: str) -> OutputFormat:
    """Returns the format of the bare result that -o asks for by its suffix."""
    forms: tuple[OutputFormat, ...] = get_args(OutputFormat)
    for form in forms:
        if path.lower().endswith(f".{form}"):
            return form
    raise failure(Code.USAGE, f"-o writes .npy, .csv, .json, .svg, .html or .md, and {path} is none of them")


def page_of(shown: Result | Scorecard, path: str, digits: int = 4) -> bytes:
    """Returns the step table, in the form that the suffix asks for."""
    from lossctl.report.export import PAGES, sheet_of

    return PAGES["." + path.lower().rpartition(".")[2]](sheet_of(shown, digits)).encode()


def require_no_input(path: str, request: Request) -> None:
    """Stops if the path leads to a file that the request names in any way: as an operand, or in any option."""
    operands = (*request.operands, *request.weights().values())
    inputs = [*(file for spec in operands for file in every_file_of(spec)), *request.options.given.values()]
    target = os.path.realpath(path)  # what `replacing` would write
    if any(_is_same_file(spec, target) for spec in inputs if isinstance(spec, str)):
        raise failure(Code.USAGE, f"-o {path} would overwrite an input")


def _is_same_file(spec: str, path: str) -> bool:
    """Says whether an input is the file at this path, even through a link, or as standard input in `- < path`."""
    try:
        status = os.fstat(sys.stdin.fileno()) if spec == "-" else os.stat(spec)
        return os.path.samestat(status, os.stat(path))
    except (OSError, ValueError):
        return False


@contextmanager
def replacing(path: str) -> Iterator[IO[bytes]]:
    """Opens a new file, which takes the old one's place only if the block ends well."""
    target = os.path.realpath(path)
    folder, name = os.path.split(target)
    partial = os.path.join(folder, f".{name}.{os.urandom(4).hex()}.part")  # hidden, so that no glob takes it for input
    try:
        if os.path.exists(target) and not os.path.isfile(target):  # a FIFO or a device must not be replaced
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
        raise failure(Code.UNWRITABLE, f"cannot write {path}: {error.strerror}") from None
