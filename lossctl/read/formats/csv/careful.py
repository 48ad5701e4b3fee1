"""The careful reader of a table's rows. It defines what they mean, and finds the place of each fault."""

import re
from typing import NamedTuple

import numpy as np

from lossctl.core.codes import Code
from lossctl.core.errors import LossError, failure
from lossctl.core.options import Options
from lossctl.core.words import counted, quoted
from lossctl.read.cells import number
from lossctl.read.formats.csv.converters import Columns, CsvColumnTypes
from lossctl.read.formats.csv.dialect import Dialect
from lossctl.read.formats.csv.dressed import TWO_READINGS, cell_number
from lossctl.read.formats.csv.records import Record, split
from lossctl.read.formats.csv.spans import LongRows
from lossctl.read.lines import Chunk
from lossctl.read.options import ReadOptions
from lossctl.read.table import Names


class Blanks(NamedTuple):
    """The numbers of the lines that were passed over."""

    lines: list[int]  # with nothing on them
    rows: list[int]  # with bare separators


class CarefulReader:
    def __init__(self, name: str, dialect: Dialect, options: ReadOptions) -> None:
        self.name, self.dialect, self.options, self.fields = name, dialect, options, dialect.fields
        self._as_text = options.fix("quotes are plain text", Options.quotes, False)

    def read(self, chunk: Chunk, types: CsvColumnTypes) -> tuple[Columns, list[int], Blanks]:
        """The chunk's columns, the line of each row, and the lines that held no row."""
        texts, width = chunk.texts(), len(self.fields)
        records, blanks = [], Blanks([], [])
        for record in split(texts, chunk.lines.start, types.delimiter):
            if record.span > 1:
                start = record.line - chunk.lines.start
                self._require_closed(record, texts[start : start + record.span])
            if not record.cells and width == 1 and self.options.keep_blank_lines:
                records.append(record._replace(cells=[""]))
            elif not record.cells or (record.blank and (width > 1 or len(record.cells) > 1)):
                (blanks.rows if record.cells else blanks.lines).append(record.line)
            elif self._is_the_header(record) or (record.commented and self._is_comment(record, types.numbers.tolist())):
                continue
            elif len(record.cells) < width or any(record.cells[width:]):
                raise self._ragged(record)
            elif filled := [column for column in self.dialect.empty_columns if column < width and record.cells[column]]:
                raise self.bad_cell(record.line, filled[0], "a value stands in a column that was empty above")
            else:
                records.append(record)
        rows = [
            [self._number(record.cells[column], record.line, column) for column in types.numbers.tolist()]
            for record in records
        ]
        names = {
            column: Names([record.cells[column] for record in records]) for column in types.texts if column < width
        }
        numbers = np.array(rows).reshape(len(rows), len(types.numbers))
        return Columns(numbers, names), [record.line for record in records], blanks

    def _is_the_header(self, record: Record) -> bool:
        """As it stands again where files were joined by cat. One of bare numbers might be data."""
        header = self.dialect.header
        if not header or self.dialect.counting or record.cells[-1] not in header.cells[:200] + header.cells[-1:]:
            return False
        cells = [record.cells[0].removeprefix("\ufeff").strip('"'), *record.cells[1:]]
        if cells != header.cells and sorted(cells) == sorted(header.cells):
            message = f"{self.name} line {record.line} is the header in another order; give the files one by one"
            raise failure(Code.COLUMN_ORDER, message)
        return cells == header.cells

    def _is_comment(self, record: Record, numbers: list[int]) -> bool:
        """A line that starts with # is data if it fits the table, as it is to the converters.

        An Excel error such as #DIV/0! is a bad cell, and a row with an id such as #12 may be ragged.
        """
        first, width = record.cells[0], len(self.fields)
        if re.fullmatch(r"#[A-Z/0]+[!?]?", first):
            return False
        spaced = first == "#" or first.startswith("# ")
        if len(record.cells) < width or any(record.cells[width:]):
            return spaced or len(record.cells) < width or self.fields[0].numeric
        if not numbers:
            return width == 1 and (spaced or self.fields[0].numeric)
        return numbers[0] == 0 or all(number(record.cells[column], self.dialect.decimal) is None for column in numbers)

    def require_no_swallowed_row(self, chunk: Chunk, rows: LongRows) -> None:
        """For rows that a converter took from several lines. One that is several starts and ends with a full line."""
        starts, is_full = rows.starts, rows.separators >= len(self.fields) - 1
        spans = np.diff(starts, append=len(chunk.lines))
        suspects = np.flatnonzero((spans > 1) & is_full[starts] & is_full[starts + spans - 1])
        texts = chunk.texts() if len(suspects) else []
        for start, span in zip(starts[suspects].tolist(), spans[suspects].tolist()):
            self._require_closed(Record(chunk.lines[start], [], span), texts[start : start + span])

    def _require_closed(self, record: Record, lines: list[str]) -> None:
        def is_row(line: str) -> bool:
            cells = next(split([line.replace('"', "")], 0, self.dialect.delimiter)).cells
            scalars = [cell for cell, field in zip(cells, self.fields) if field.numeric and not field.cell]
            numeric = all(number(cell, self.dialect.decimal) is not None for cell in scalars)
            return len(cells) >= len(self.fields) and numeric and not any(field.cell for field in self.fields)

        place = f"{self.name} line {record.line}"
        if not record.closed:
            raise failure(Code.UNREADABLE, f"{place}: a quote is opened and never closed", self._as_text)
        # Blank lines and comments stand among rows too. In a table with no numbers, they are the sign of prose.
        has_numbers = any(field.numeric for field in self.fields)
        first, *inner, last = lines
        telling = [line for line in inner if not has_numbers or line.strip()[:1] not in ("", "#")]
        if not self.options.quotes and all(map(is_row, [first, *telling, last])):
            message = f"{place}: a quoted cell takes {len(lines):,} lines, each of which could be a row"
            fixes = [self.options.fix("it is one cell", Options.quotes, True), self._as_text]
            raise failure(Code.UNREADABLE, message, *(fixes[::-1] if self.dialect.delimiter == "\t" else fixes))

    def _ragged(self, record: Record) -> LossError:
        names = self.dialect.header.cells if self.dialect.header else []
        if len(record.cells) == 2 * len(names) - 1 and record.cells[len(names) :] == names[1:]:
            cause = "a file with no final line end was joined to the next; give the files one by one"
            return failure(Code.UNREADABLE, f"{self.name} line {record.line} is a row and then the header: {cause}")
        found = f"{counted(len(record.cells), 'cell')} ({quoted(', '.join(record.cells[:8]))})"
        message = f"{self.name} line {record.line} has {found}, and the table has {len(self.fields):,}"
        as_text = [self._as_text] if record.span > 1 else []
        return failure(Code.UNREADABLE, message, *as_text, self.options.dropping(record.line))

    def _number(self, cell: str, line: int, column: int) -> float:
        value = number(cell, self.dialect.decimal)
        # Among plain numbers, 1,250 may as well be a slip for 1.250.
        if value is None and (column in self.dialect.dressed or not TWO_READINGS.fullmatch(cell)):
            value = cell_number(cell, self.dialect.decimal)
        if value is None:
            raise self.bad_cell(line, column, f"{quoted(cell)} is not a number")
        return value

    def bad_cell(self, line: int, column: int, problem: str) -> LossError:
        name = quoted(self.fields[column].name) if self.dialect.header else column + 1
        if self.dialect.decimal == ",":
            problem += " (this table has decimal commas)"
        return failure(Code.BAD_CELL, f"{self.name} line {line}, column {name}: {problem}", self.options.dropping(line))
