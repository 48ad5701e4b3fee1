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
    """Stops unless each line that --drop-line names reads alike in all the files, as a row of units does."""
    for number in options.given_lines:
        if isinstance(number, str):  # FILE:N says which files it is for
            continue
        lines = {file: line for file in files if (line := _line(file, number, options.encoding))}
        first_file = next(iter(lines), "")
        for file, line in lines.items():
            if not _are_alike(line, lines[first_file]):
                raise failure(
                    Code.USAGE,
                    f"line {number} of {first_file} differs from that of {file}, and --drop-line {number} would leave "
                    f"out both; name the file, as in --drop-line FILE:{number}, "
                    f"or write '*:{number}' for every file",
                )


def _line(file: str, number: int, encoding: str | None) -> str:
    """Returns the text of a line, or none if the file is shorter."""
    with Sources() as sources, reporting_damage(file):
        text = io.TextIOWrapper(sources.get(file).open(), encoding or "utf-8-sig", errors="replace")
        return next(islice(text, number - 1, None), "").strip()


def _are_alike(line: str, other_line: str) -> bool:
    """Says whether two lines are the same, or have the same words around different numbers."""
    words, other_words = (re.findall(r"\b[^\W\d]{2,}\b", text) for text in (line, other_line))
    return line == other_line or (bool(words) and words == other_words)
