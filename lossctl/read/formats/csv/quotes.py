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
from lossctl.read.formats.csv.records import SPACES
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
        self._has_numbers_or_classes = any(field.numeric or _holds_classes(field) for field in dialect.fields)
        # A sentence has a space after each comma. So that is no separator, unless the table pads its cells too.
        is_padded = _pads_its_cells(first_lines, self._delimiter)
        self._space_means_prose = self._delimiter in ",;" and not is_padded
        self._may_follow_a_quote = self._delimiter + '"\r\n' + (" " if is_padded else "")

        # If the first rows have several sound cells with line breaks, the table's writer is known to quote them.
        long_rows = [first_lines[row.line - first_number :][: row.span] for row in dialect.first_rows if row.span > 1]
        suspect_rows = (self._may_be_rows(lines, trusts_quotes=False) for lines in long_rows)
        self._trusts_quotes = len(long_rows) >= _CELLS_TO_TRUST and not any(suspect_rows)

    def check_chunk(self, chunk: Chunk, outline: Outline) -> None:
        """Stops the run if a row of several lines in the chunk may be several rows between stray quotes.

        A row is suspect if more than one of its lines could be a row, or if a quote closes in the middle of a cell.
        """
        closing_quotes = outline.quotes[1::2]
        misplaced = closing_quotes[~is_one_of(outline.text[closing_quotes + 1], self._may_follow_a_quote)]
        if self._trusts_quotes and not len(misplaced):
            return
        row_starts = np.flatnonzero(outline.starts_a_row)  # the position of each row's first line
        line_counts = np.diff(row_starts, append=len(chunk.lines))
        full_line_counts = np.add.reduceat(self._have_enough_separators(outline), row_starts, dtype=np.intp)  # by row
        rows_with_misplaced_quotes = outline.line_ends[outline.ends_a_row].searchsorted(misplaced)
        is_suspect = full_line_counts > 1
        is_suspect[rows_with_misplaced_quotes] = True
        is_suspect &= line_counts > 1  # a row of one line hides no others
        if not is_suspect.any():
            return
        lines = chunk.texts()
        for start, count in zip(row_starts[is_suspect].tolist(), line_counts[is_suspect].tolist()):
            self.check(chunk.lines[start], lines[start : start + count], is_closed=True)

    def _have_enough_separators(self, outline: Outline) -> Array:
        """Tells for each line whether it has enough separators to be a row."""
        is_separator = outline.text[:-1] == ord(self._delimiter)
        if self._space_means_prose:
            is_separator &= outline.text[1:] != _SPACE
        separators_so_far = np.flatnonzero(is_separator).searchsorted(outline.line_ends)
        return np.diff(separators_so_far, prepend=0) >= len(self._fields) - 1

    def check(self, first_number: int, lines: list[str], is_closed: bool) -> None:
        """Stops the run if the record on these lines leaves a quote open, or may be several rows."""
        place = f"{self._name} line {first_number}"
        as_text = self._options.fix("read quotes as plain text", Options.quotes, False)
        if not is_closed:
            raise failure(Code.UNREADABLE, f"{place}: a quote is opened and never closed", as_text)
        user_vouches = self._options.quotes  # by giving --quotes
        if user_vouches or not self._may_be_rows(lines, self._trusts_quotes):
            return
        message = f"{place}: a quoted cell spans {len(lines):,} lines, which could be rows between two stray quotes"
        as_one_cell = self._options.fix("read those lines as one cell", Options.quotes, True)
        # The likelier fix comes first. Tabs are rare in sentences, and TSV is often saved with no quoting.
        are_likely_rows = self._delimiter == "\t" or self._most_are_rows(self._as_rows(lines))
        fixes = (as_text, as_one_cell) if are_likely_rows else (as_one_cell, as_text)
        raise failure(Code.UNREADABLE, message, *fixes)

    def _may_be_rows(self, lines: Sequence[str], trusts_quotes: bool) -> bool:
        """Says whether the lines of one record would make sense as rows, if its quotes were plain text.

        With `trusts_quotes`, the writer is known to quote line breaks, so only a misplaced quote raises a doubt.
        """
        has_column_of_arrays = any(field.row_shape for field in self._fields)
        if has_column_of_arrays:  # NumPy wraps a long array, and each of its lines looks like a row of numbers
            return False
        rows = self._as_rows(lines)
        lines_with_separators = sum(len(cells) > 1 for cells in rows)
        if lines_with_separators > 1 and self._has_misplaced_quote(lines):  # such as `"big,1` above `5" disk,0`
            return True
        return not trusts_quotes and self._resemble_the_table(rows, line_count=len(lines))

    def _resemble_the_table(self, rows: list[list[str]], line_count: int) -> bool:
        """Says whether a record's lines, split into `rows`, are more like the table's rows than like prose."""
        full_rows = sum(len(cells) >= len(self._fields) for cells in rows)
        if full_rows < 2:  # even a real cell has one full line, on which the other cells of its row stand
            return False
        # In a table of free text, only the number of cells can show that a line is a row.
        if not self._has_numbers_or_classes and full_rows == line_count:
            return True
        # Stray quotes stand on the first line and on the last, so those two are rows, whatever lies between them.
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
            line = _AMOUNT_IN_A_SENTENCE.sub("amount", line)  # so that the comma of $1,500 splits nothing
        separator = re.escape(self._delimiter) + ("(?! )" if self._space_means_prose else "")
        return [cell.strip() for cell in re.split(separator, line)]

    def _has_misplaced_quote(self, lines: Sequence[str]) -> bool:
        """Says whether a quote closes in the middle of a cell, as in: 5" disk. No program quotes in that way."""
        text = "\n".join(lines) + "\n"
        return any(text[quoted.end()] not in self._may_follow_a_quote for quoted in _QUOTED.finditer(text))

    def _fits_the_columns(self, cells: list[str]) -> bool:
        """Says whether the cells could be a row of the table.

        They must have a number in each column of numbers. If there is no such column, one cell must have a value that
        its column has shown before.
        """
        if len(cells) < len(self._fields):
            return False
        numbers = [cell for cell, field in zip(cells, self._fields) if field.numeric]
        if numbers:
            return all(possible_marks(cell) or cell.lower() in BOOLEANS for cell in numbers)
        return any(cell and cell in field.sample for cell, field in zip(cells, self._fields))


def _pads_its_cells(lines: Sequence[str], delimiter: str) -> bool:
    """Says whether most of the separators outside quotes have a space after them, as in `1, 2, 3`."""
    unquoted = _QUOTED.sub("", "\n".join(lines))
    return unquoted.count(delimiter + " ") > unquoted.count(delimiter) / 2


def _holds_classes(field: Field) -> bool:
    """Whether a column of text has each of its first values twice, on average."""
    return field.kind == "text" and 2 * len(set(field.sample)) <= len(field.sample)
