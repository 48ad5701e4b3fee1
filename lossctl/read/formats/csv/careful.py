"""The careful reader of a table's rows. It defines what they mean, and finds the place of each fault."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from lossctl.core.codes import Code
from lossctl.core.errors import LossError, failure
from lossctl.core.options import Options
from lossctl.core.words import counted, quoted
from lossctl.read.cells import UncomputedFormula
from lossctl.read.formats.csv.converters import ColumnTypes, Converted
from lossctl.read.formats.csv.decimal_mark import MARK_NAMES, Notation, possible_marks
from lossctl.read.formats.csv.dialect import Dialect
from lossctl.read.formats.csv.kinds import JUDGED_COLUMNS, looks_numeric
from lossctl.read.formats.csv.records import Record
from lossctl.read.options import ReadOptions
from lossctl.read.table import TextColumn

_SHOWN_CELLS = 8


class Rows(NamedTuple):
    """What any of the readers makes of a piece of a table."""

    columns: Converted
    lines: Sequence[int]  # on which each row starts
    blank_lines: Sequence[int] = ()  # the numbers of the lines with nothing on them, which were passed over
    empty_rows: int = 0  # how many rows of bare separators were passed over


class CarefulReader:
    """Reads a table's records cell by cell, in Python."""

    def __init__(self, name: str, dialect: Dialect, options: ReadOptions) -> None:
        self.name, self.dialect, self.options, self.fields = name, dialect, options, dialect.fields

    def read(self, records: Iterable[Record], types: ColumnTypes) -> Rows:
        """Converts the records that are data, and passes over blank rows, comments and the header over again."""
        is_one_column = len(self.fields) == 1
        number_columns = types.number_columns.tolist()
        rows: list[Record] = []
        blank_lines: list[int] = []
        empty_rows = 0
        for record in records:
            if not record.cells:  # a line with nothing on it
                if is_one_column and self.options.keep_blank_lines:
                    rows.append(record._replace(cells=[""]))  # as a missing value
                else:
                    blank_lines.append(record.line)
            elif record.blank and not (is_one_column and record.cells == [""]):  # a lone "" is a missing value
                empty_rows += 1  # such as ,,,
            elif not self._repeats_the_header(record) and not self._is_comment(record, number_columns):
                self._require_full_row(record)
                rows.append(record)
        return Rows(self._convert(rows, types), [row.line for row in rows], blank_lines, empty_rows)

    def _convert(self, rows: list[Record], types: ColumnTypes) -> Converted:
        """Reads the columns that `types` asks for, from rows that have a cell for each field."""
        number_columns = types.number_columns.tolist()
        values = [[self._read_number(row, column, types.notation) for column in number_columns] for row in rows]
        numbers = np.array(values).reshape(len(rows), len(number_columns))
        # A column beyond the fields is only the padding after a trailing separator.
        texts = {column: self._read_texts(rows, column) for column in types.text_columns if column < len(self.fields)}
        return Converted(numbers, texts)

    def _repeats_the_header(self, record: Record) -> bool:
        """Says whether the record repeats the header, as where cat has joined files. Stops if it is reordered."""
        header = self.dialect.repeatable_header
        if not header:
            return False
        # Most rows are ruled out quickly: even a reordered header has one of the header's names as its last cell.
        # Only the last name and the first few are tried, so that a wide table takes no longer.
        last = record.cells[-1]
        if last != header.cells[-1] and last not in header.cells[:JUDGED_COLUMNS]:
            return False
        # A joined file may start with a BOM. The parser then misses the quotes around its first name, and keeps them.
        first = record.cells[0].removeprefix("\ufeff").strip('"')
        cells = [first, *record.cells[1:]]
        if cells != header.cells and sorted(cells) == sorted(header.cells):
            message = f"{self.name} line {record.line} repeats the header in another order; give the files one by one"
            raise failure(Code.COLUMN_ORDER, message)
        return cells == header.cells

    def _is_comment(self, record: Record, number_columns: list[int]) -> bool:
        """Says whether the record is a comment. One that starts with # is still data if it fits the table's columns."""
        if not record.commented:
            return False
        width = len(self.fields)
        if len(record.cells) < width:  # such as `# fold 2`
            return True
        if any(record.cells[width:]):  # a sentence with many commas, or a row whose extra cell must be reported
            return not self._could_be_an_id(record.cells[0])
        if number_columns:  # `#12,0.5` is a row, and `# fold 2, seed 1` is not
            if number_columns[0] == 0:  # the first cell should be a number, and no number starts with #
                return True
            return not any(looks_numeric(record.cells[column]) for column in number_columns)
        if width > 1:  # a comment seldom has exactly one cell for each of several columns
            return False
        return not self._could_be_an_id(record.cells[0])

    def _could_be_an_id(self, first_cell: str) -> bool:
        """Says whether a cell that starts with # is like `#12` in a column of text, and not like `# note`."""
        is_hash_then_space = first_cell == "#" or first_cell.startswith("# ")
        return not is_hash_then_space and not self.fields[0].numeric

    def _require_full_row(self, record: Record) -> None:
        """Stops the run unless the row has a cell for each column, and none of them in a column that is empty."""
        width = len(self.fields)
        if len(record.cells) < width or any(record.cells[width:]):
            raise self._wrong_width_error(record)
        for column in self.dialect.empty_columns:
            if column < width and record.cells[column]:
                raise self.bad_cell(record.line, column, "there is a value in a column that has been empty so far")

    def _wrong_width_error(self, record: Record) -> LossError:
        """Returns the error for a row with too few cells or too many."""
        names = self.dialect.header.cells if self.dialect.header else []
        # Where a row runs into a header, its last cell and the first name make one cell: 1,2 and a,b give 1,2a,b.
        ends_in_the_header = len(record.cells) == 2 * len(names) - 1 and record.cells[len(names) :] == names[1:]
        if ends_in_the_header:
            cause = "a file with no final line end was joined to the next; give the files one by one"
            return failure(Code.UNREADABLE, f"{self.name} line {record.line} runs into a second header: {cause}")
        cells = f"{counted(len(record.cells), 'cell')} ({quoted(', '.join(record.cells[:_SHOWN_CELLS]))})"
        message = f"{self.name} line {record.line} has {cells}, and the table has {len(self.fields):,}"
        fixes = [self.options.fix_by_dropping(record.line)]
        if record.span > 1:  # a stray quote may have joined several rows
            fixes.insert(0, self.options.fix("read quotes as plain text", Options.quotes, False))
        return failure(Code.UNREADABLE, message, *fixes)

    def _read_number(self, record: Record, column: int, notation: Notation) -> float:
        """Returns a cell's value, or stops the run with the reason why it is not a number."""
        cell = record.cells[column]
        value = notation.value(cell, record.line, column)
        if value is not None:
            return value
        self._require_computed(record, column)
        if not possible_marks(cell):
            raise self.bad_cell(record.line, column, f"{quoted(cell)} is not a number")
        # It is a number with the other decimal mark. No fix is offered: the row is data and must not be dropped,
        # and switching the mark may misread the other cells.
        mark = MARK_NAMES[notation.mark]
        problem = f"{quoted(cell)} does not fit a table with a decimal {mark}"
        remedy = "correct the cell, or give the mark with --decimal"
        raise failure(Code.BAD_CELL, f"{self._place(record.line, column)}: {problem}; {remedy}")

    def _read_texts(self, records: list[Record], column: int) -> TextColumn:
        for record in records:
            self._require_computed(record, column)
        return TextColumn([str(record.cells[column]) for record in records])

    def _require_computed(self, record: Record, column: int) -> None:
        if isinstance(record.cells[column], UncomputedFormula):
            problem = "its formula was never computed; recalculate the workbook in a spreadsheet program, and save it"
            raise self.bad_cell(record.line, column, problem)

    def bad_cell(self, line: int, column: int, problem: str) -> LossError:
        return failure(Code.BAD_CELL, f"{self._place(line, column)}: {problem}", self.options.fix_by_dropping(line))

    def _place(self, line: int, column: int) -> str:
        name = quoted(self.fields[column].name) if self.dialect.header else column + 1
        return f"{self.name} line {line}, column {name}"
