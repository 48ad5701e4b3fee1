"""Tells a quoted cell with line breaks from rows that lie between two stray quotes.

A real cell leaves at most one of its lines looking like a row: the one on which the row's other cells stand. Where the
first rows have several such cells, the table's writer has shown that it quotes them. From there on, only a quote in the
middle of a cell is suspect.
"""

import re
from collections.abc import Sequence

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.options import Options
from lossctl.read.cells import BOOLEANS
from lossctl.read.container import Field
from lossctl.read.formats.csv.decimal_mark import possible_marks
from lossctl.read.formats.csv.dialect import Dialect
from lossctl.read.formats.csv.outline import Outline, is_one_of
from lossctl.read.formats.csv.records import SPACES, Record
from lossctl.read.lines import Chunk
from lossctl.read.options import ReadOptions

_SPACE = ord(" ")
_CELLS_TO_TRUST = 3  # stray quotes are rare, so they hardly make this many sound cells among the first rows
_QUOTED = re.compile(r'"[^"]*"')
_AMOUNT_IN_A_SENTENCE = re.compile(r"(?<=[ $€£])\d{1,3},\d{3}(?![\d,]|\.\d)")  # as in: it cost $1,500


class StrayQuotes:
    """Checks the rows of one table that span several lines. `first_lines` is its start, from line `first_number` on."""

    def __init__(
        self, name: str, dialect: Dialect, options: ReadOptions, first_lines: Sequence[str], first_number: int
    ) -> None:
        self._name, self._options = name, options
        self._fields, self._delimiter = dialect.fields, dialect.delimiter
        # Without either, only the number of cells can tell a row from a line of prose.
        self._has_numbers_or_classes = any(field.numeric or _holds_classes(field) for field in dialect.fields)
        # A sentence has a space after each comma. So that is no separator, unless the table pads its cells too.
        unquoted = _QUOTED.sub("", "\n".join(first_lines))
        is_padded = 2 * unquoted.count(self._delimiter + " ") > unquoted.count(self._delimiter)
        self._space_means_prose = self._delimiter in ",;" and not is_padded
        self._may_follow_a_quote = self._delimiter + '"\r\n' + (" " if is_padded else "")

        self._trusts_quotes = False  # the first rows are judged strictly
        long_rows = [first_lines[row.line - first_number :][: row.span] for row in dialect.first_rows if row.span > 1]
        self._trusts_quotes = len(long_rows) >= _CELLS_TO_TRUST and not any(map(self._may_be_rows, long_rows))

    def check_chunk(self, chunk: Chunk, outline: Outline) -> None:
        """Stops the run if a row of several lines in the chunk may be several rows between stray quotes.

        A row is suspect if more than one of its lines could be a row, or if a quote closes in the middle of a cell.
        """
        closing_quotes = outline.quotes[1::2]
        misplaced = closing_quotes[~is_one_of(outline.text[closing_quotes + 1], self._may_follow_a_quote)]
        if self._trusts_quotes and not len(misplaced):
            return
        first_lines = np.flatnonzero(outline.starts_a_row)
        line_counts = np.diff(first_lines, append=len(chunk.lines))
        full_lines_a_row = np.add.reduceat(self._have_enough_separators(outline), first_lines, dtype=np.intp)
        is_suspect = full_lines_a_row > 1  # (rows,)
        row_ends = outline.line_ends[outline.ends_a_row]
        is_suspect[row_ends.searchsorted(misplaced)] = True
        is_suspect &= line_counts > 1
        lines = chunk.texts() if is_suspect.any() else []
        for start, count in zip(first_lines[is_suspect].tolist(), line_counts[is_suspect].tolist()):
            self.check(Record(chunk.lines[start], [], count), lines[start : start + count])

    def _have_enough_separators(self, outline: Outline) -> Array:
        """Tells for each line whether it has enough separators to be a row."""
        is_separator = outline.text[:-1] == ord(self._delimiter)
        if self._space_means_prose:
            is_separator &= outline.text[1:] != _SPACE
        separators_so_far = np.flatnonzero(is_separator).searchsorted(outline.line_ends)
        return np.diff(separators_so_far, prepend=0) >= len(self._fields) - 1

    def check(self, record: Record, lines: list[str]) -> None:
        """Stops the run if a record that takes these lines may be several rows."""
        place = f"{self._name} line {record.line}"
        as_text = self._options.fix("read quotes as plain text", Options.quotes, False)
        if not record.closed:
            raise failure(Code.UNREADABLE, f"{place}: a quote is opened and never closed", as_text)
        if self._options.quotes or not self._may_be_rows(lines):  # with --quotes, the user vouches for them
            return
        message = f"{place}: a quoted cell spans {len(lines):,} lines, which could be rows between two stray quotes"
        as_one_cell = self._options.fix("read those lines as one cell", Options.quotes, True)
        # Tabs are rare in sentences, and TSV is often saved with no quoting.
        are_likely_rows = self._delimiter == "\t" or self._most_are_rows(self._as_rows(lines))
        fixes = (as_text, as_one_cell) if are_likely_rows else (as_one_cell, as_text)
        raise failure(Code.UNREADABLE, message, *fixes)

    def _may_be_rows(self, lines: Sequence[str]) -> bool:
        """Whether the lines of one record would make sense as rows, if its quotes were plain text."""
        if any(field.row_shape for field in self._fields):  # NumPy prints a long array over several lines
            return False
        rows = self._as_rows(lines)
        if sum(len(cells) > 1 for cells in rows) > 1 and self._has_misplaced_quote(lines):
            return True
        is_full = [len(cells) >= len(self._fields) for cells in rows]
        if self._trusts_quotes or sum(is_full) < 2:
            return False
        if not self._has_numbers_or_classes and len(rows) == len(lines) and all(is_full):
            return True
        return self._most_are_rows(rows) or (self._fits_the_columns(rows[0]) and self._fits_the_columns(rows[-1]))

    def _as_rows(self, lines: Sequence[str]) -> list[list[str]]:
        return [self._cells_ignoring_quotes(line) for line in lines if line.strip() and not line.startswith("# ")]

    def _most_are_rows(self, rows: list[list[str]]) -> bool:
        fitting = sum(map(self._fits_the_columns, rows))
        return fitting > 1 and 2 * fitting > len(rows)

    def _cells_ignoring_quotes(self, line: str) -> list[str]:
        """Returns the cells that the line would have if its quotes meant nothing."""
        line = line.replace('"', "")
        if self._delimiter == SPACES:
            return line.split()
        if self._space_means_prose:
            line = _AMOUNT_IN_A_SENTENCE.sub("amount", line)
        separator = re.escape(self._delimiter) + ("(?! )" if self._space_means_prose else "")
        return [cell.strip() for cell in re.split(separator, line)]

    def _has_misplaced_quote(self, lines: Sequence[str]) -> bool:
        """Says whether a quote closes in the middle of a cell, as in: 5" disk. No program quotes in that way."""
        text = "\n".join(lines) + "\n"
        return any(text[quoted.end()] not in self._may_follow_a_quote for quoted in _QUOTED.finditer(text))

    def _fits_the_columns(self, cells: list[str]) -> bool:
        """Whether it has a number wherever the table does or, in a table of text alone, one of a column's classes."""
        if len(cells) < len(self._fields):
            return False
        numbers = [cell for cell, field in zip(cells, self._fields) if field.numeric]
        if numbers:
            return all(possible_marks(cell) or cell.lower() in BOOLEANS for cell in numbers)
        return any(cell and cell in field.sample for cell, field in zip(cells, self._fields))


def _holds_classes(field: Field) -> bool:
    """Whether a column of text has each of its first values twice, on average."""
    return field.kind == "text" and 2 * len(set(field.sample)) <= len(field.sample)
