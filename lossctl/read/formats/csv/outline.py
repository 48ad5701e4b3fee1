"""Finds with NumPy, and so without a Python loop over the lines, which lines of a chunk hold rows."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lossctl.core.arrays import Array
from lossctl.read.lines import Chunk

_NEWLINE, _RETURN, _QUOTE, _HASH = b'\n\r"#'
_BOM_BYTES = 3


class Outline(NamedTuple):
    """Where a chunk's lines and quotes are. Offsets count bytes from the start of the chunk."""

    text: Array  # the chunk's bytes
    line_ends: Array  # the offset of each line's \n
    quotes: Array  # the offset of each quote; opening and closing ones take turns
    ends_a_row: Array  # for each line, whether it ends outside quotes

    @property
    def starts_a_row(self) -> Array:
        return np.append(True, self.ends_a_row[:-1])


def outline_of(chunk: Chunk, delimiter: str) -> Outline | None:
    """Finds where the lines and the quotes of a chunk are.

    Returns None if a quote is never closed, or stands inside an unquoted cell, as in 5" disk.
    """
    text = np.frombuffer(chunk.data, np.uint8)
    marks = np.flatnonzero((text == _NEWLINE) | (text == _QUOTE))
    is_a_quote = text[marks] == _QUOTE
    line_ends, quotes = marks.compress(~is_a_quote), marks.compress(is_a_quote)
    before_opening = text[quotes[::2] - 1]  # at offset 0, this wraps round to the chunk's final \n
    if len(quotes) % 2 or not is_one_of(before_opening, delimiter + '\n"').all():
        return None
    is_within_quotes = np.logical_xor.accumulate(is_a_quote)
    return Outline(text, line_ends, quotes, ends_a_row=~is_within_quotes.compress(~is_a_quote))


def is_one_of(text: Array, characters: str) -> Array:
    """Tells for each byte whether it is one of a few characters. np.isin takes ten times as long."""
    return np.asarray(np.any([text == ord(character) for character in characters], axis=0))


def find_odd_lines(chunk: Chunk, outline: Outline, width: int, header: bytes) -> Array:
    """Tells for each line whether it seems to be no data: an empty row, a comment, or the header over again."""
    text, ends = outline.text, outline.line_ends
    starts = np.append(0, ends[:-1] + 1)
    lengths = ends - starts - (text[ends - 1] == _RETURN)
    has_only_separators = lengths < width  # the separators alone take width - 1 bytes
    is_odd: Array = has_only_separators | (text[starts] == _HASH)
    offset = chunk.data.find(header) if header else -1  # `header` is empty if there is none to look for
    while offset >= 0:  # a line repeats the header if it has that text and at most a BOM besides
        line = ends.searchsorted(offset)
        is_odd[line] |= lengths[line] <= len(header) + _BOM_BYTES
        offset = chunk.data.find(header, ends[line])
    is_odd &= outline.starts_a_row & outline.ends_a_row  # a line of a quoted cell is never odd
    return is_odd


def select_lines(chunk: Chunk, outline: Outline, is_wanted: Array) -> Chunk:
    """Returns a chunk of the wanted lines, which numbers them afresh from 0."""
    ends_a_run = is_wanted[1:] != is_wanted[:-1]  # for each line but the last
    later_run_starts = outline.line_ends[:-1][ends_a_run] + 1
    runs = list(pairwise([0, *later_run_starts.tolist(), len(chunk.data)]))  # in bytes
    wanted_runs = runs[::2] if is_wanted[0] else runs[1::2]  # wanted runs of lines and others take turns
    data = b"".join([chunk.data[start:stop] for start, stop in wanted_runs])
    return Chunk(data, range(np.count_nonzero(is_wanted)))
