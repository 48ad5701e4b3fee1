"""Keeps a plain --drop-line N, which applies to every part, from taking a real row out of some of them."""

import io
import re
from collections.abc import Sequence
from itertools import islice

from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.read.options import ReadOptions
from lossctl.read.source import Sources, reporting_damage


def require_alike_lines(files: Sequence[str], options: ReadOptions) -> None:
    """Stops unless each such line reads alike in all the files, as a row of units or of totals does."""
    for number in options.given_lines:
        if isinstance(number, str):
            continue
        found = {file: line for file in files if (line := _line(file, number, options.encoding))}
        first = next(iter(found), "")
        for file, line in found.items():
            if not _are_alike(line, found[first]):
                raise failure(
                    Code.USAGE,
                    f"line {number} of {first} differs from that of {file}, and --drop-line {number} would leave out "
                    f"both; name the file, as in --drop-line FILE:{number}, or write '*:{number}' for every file",
                )


def _line(file: str, number: int, encoding: str | None) -> str:
    """Returns the text of a line, or none if the file is shorter."""
    with Sources() as sources, reporting_damage(file):
        text = io.TextIOWrapper(sources.get(file).open(), encoding or "utf-8-sig", errors="replace")
        return next(islice(text, number - 1, None), "").strip()


def _are_alike(first: str, second: str) -> bool:
    """Says whether two lines are the same, or have the same words around different numbers."""
    ours, theirs = (re.findall(r"\b[^\W\d]{2,}\b", line) for line in (first, second))
    return first == second or (bool(ours) and ours == theirs)
