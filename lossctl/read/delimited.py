"""CSV, TSV and text in columns."""

from __future__ import annotations

import re
from collections.abc import Collection, Generator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from lossctl.arrays import Array
from lossctl.diagnostics import Diagnostic, Fix, LossError, doubt, failure, note
from lossctl.read import arrow, literal
from lossctl.read.cells import BOOLEANS, MISSING, number
from lossctl.read.container import Want
from lossctl.read.converters import Columns, Wanted, load_text, with_arrow, with_numpy
from lossctl.read.dialect import sniff
from lossctl.read.lines import Chunk, Overrides, chunks
from lossctl.read.nested import Malformed, rows_to_array
from lossctl.read.records import Record, split
from lossctl.read.source import Source
from lossctl.read.table import Batch, Names, Table, gather_names, side_by_side
from lossctl.threads import ordered_map
from lossctl.words import counted, listed, quoted

_SAMPLE_LINES, _SAMPLE_BYTES, _FEWEST_LINES = 200, 1 << 18, 3
_TOTALS = r"(?i)(grand |sub)?(totals?|sum|summe|gesamt|mean|average|avg|overall|all)\W*"


class _Parsed(NamedTuple):
    batch: Batch
    empty_rows: int
    sums: Array  # of the columns of numbers, to know a totals row by
    last_numbers: Array
    last_line: str


class Delimited(Table):
    def __init__(self, source: Source, overrides: Overrides, classes: Collection[str]) -> None:
        self.source, self.name, self.overrides = source, source.name, overrides
        rest = chunks(source, overrides, quoting=True)
        head: list[Chunk] = []
        lines: list[str] = []
        filled = size = 0
        for chunk in rest:
            head += [chunk] if filled or chunk.data.strip() else []
            for line in chunk.texts() if head else ():
                if filled < _FEWEST_LINES or (filled < _SAMPLE_LINES and size < _SAMPLE_BYTES):
                    lines.append(line)
                    filled, size = filled + bool(line.strip()), size + len(line)
            if filled >= _FEWEST_LINES and (filled >= _SAMPLE_LINES or size >= _SAMPLE_BYTES or len(head) > 8):
                break
        self.dialect = dialect = sniff(self.name, lines, head[0].lines.start if head else 1, overrides, classes)
        self._chunks = chain((chunk.starting_at(dialect.start) for chunk in head), rest)
        self.fields, self.named = dialect.fields, dialect.header is not None
        self.numbered_header = dialect.counting and self.named
        self.counting_first_row = dialect.counting and not self.named
        self.whole_pairs, self.hollow = dialect.whole_pairs, dialect.hollow
        self.notes: list[Diagnostic] = []
        if dialect.titles:
            titles = listed(list(map(str, dialect.titles)))
            self.notes.append(note("skipped", f"{self.name}: skipped the title above the table (line {titles})"))
        if empty := [str(column + 1) for column in sorted(self.hollow) if column < len(self.fields)]:
            self.notes.append(note("skipped", f"{self.name}: skipped the empty column {listed(empty)}"))
        if self.numbered_header and dialect.header:
            self.notes.append(note("columns", f"{self.name}: line {dialect.header.line} is taken for pandas' header"))

    def batches(self, wants: Sequence[Want]) -> Generator[Batch]:
        dialect = self.dialect
        width = len(self.fields) + dialect.padding
        texts = {column: want.vocabulary is not None for want in wants if not want.numeric for column in want.fields}
        numbers = {column for want in wants if want.numeric for column in want.fields}
        texts |= {column: not self.fields[column].cell for column in numbers & dialect.spelled}
        texts |= dict.fromkeys(dialect.hollow - numbers, True)
        wanted = Wanted(
            dialect.delimiter, dialect.decimal, width, np.array(sorted(numbers - set(texts)), np.intp), texts
        )
        fast = self.source.weight > arrow.WORTH_LOADING and arrow.available()
        places = {column: place for place, column in enumerate(wanted.numbers.tolist())}
        picks = [_pick([places.get(column, -1) for column in want.fields]) for want in wants]
        parse = partial(self._parse, wants=list(zip(wants, picks)), wanted=wanted, fast=fast)
        rows = empty_rows = 0
        sums, last = np.zeros(len(wanted.numbers)), None
        for parsed in ordered_map(parse, (chunk for chunk in self._chunks if chunk.lines)):
            empty_rows += parsed.empty_rows
            if parsed.batch.lines:
                rows, sums, last = rows + len(parsed.batch.lines), sums + parsed.sums, parsed
                yield parsed.batch
        if empty_rows:
            self.notes.append(note("skipped", f"{self.name}: skipped {counted(empty_rows, 'row')} of empty cells"))
        if last and last.batch.lines and self._is_totals(last, rows, sums):
            self.notes.append(self._totals_row(last.batch.lines[-1]))

    def _parse(
        self, chunk: Chunk, wants: list[tuple[Want, slice | Array | None]], wanted: Wanted, fast: bool
    ) -> _Parsed:
        lines: Sequence[int] = chunk.lines
        empty_rows = 0
        last_line = chunk.data[chunk.data.rfind(b"\n", 0, -1) + 1 :].decode()
        columns = None
        # A quote left open on the last line swallows no other row, so the converters would not notice it.
        if last_line.count('"') % 2 == 0:
            columns = (with_arrow(chunk, wanted) if fast else None) or with_numpy(chunk, wanted)
        if columns is None or not self._is_regular(columns, wanted, chunk):
            columns, records, empty_rows = self._carefully(chunk, wanted)
            lines = _compact([record.line for record in records])
            last_line = chunk.texts()[records[-1].line - chunk.lines.start] if records else ""
        if not lines:
            return _Parsed(Batch([], lines), empty_rows, np.empty(0), np.empty(0), "")
        arrays = [self._array(want, pick, columns, wanted, lines) for want, pick in wants]
        with np.errstate(all="ignore"):
            sums = columns.numbers.sum(axis=0)
        return _Parsed(Batch(arrays, lines), empty_rows, sums, columns.numbers[-1], last_line)

    def _is_regular(self, columns: Columns, wanted: Wanted, chunk: Chunk) -> bool:
        """Whether the text is free of what only the careful reader knows: comments, empty rows, padded quotes."""
        for column, names in columns.texts.items():
            if column in self.dialect.hollow:
                if any(name.strip() for name in names.distinct()):
                    return False
            elif not len(wanted.numbers) and not all(map(str.strip, names.distinct())):
                return False
        if not columns.texts:
            return True
        return not (b'"' in chunk.data and b' "' in chunk.data) and not (wanted.width == 1 and b"#" in chunk.data)

    def _carefully(self, chunk: Chunk, wanted: Wanted) -> tuple[Columns, list[Record], int]:
        texts, width = chunk.texts(), len(self.fields)
        records, empty_rows = [], 0
        for record in split(texts, chunk.lines.start, wanted.delimiter):
            if record.span > 1:
                self._require_closed(record, texts[record.line - chunk.lines.start :][: record.span])
            if not record.cells or (record.blank and (width > 1 or len(record.cells) > 1)):
                empty_rows += bool(record.cells)
            elif record.commented and self._is_comment(record):
                continue
            elif len(record.cells) < width or any(record.cells[width:]):
                raise self._ragged(record)
            elif filled := [column for column in self.dialect.hollow if column < width and record.cells[column]]:
                raise self._bad_cell(record.line, filled[0], "a value stands in a column that was empty above")
            else:
                records.append(record)
        rows = [
            [self._number(record.cells[column], record.line, column) for column in wanted.numbers.tolist()]
            for record in records
        ]
        names = {
            column: Names([record.cells[column] for record in records]) for column in wanted.texts if column < width
        }
        return Columns(np.array(rows).reshape(len(rows), len(wanted.numbers)), names), records, empty_rows

    def _is_comment(self, record: Record) -> bool:
        """A row may start with an id such as #12, and an Excel error such as #DIV/0! is a bad cell."""
        if re.fullmatch(r"#[A-Z/0]+[!?]?", record.cells[0]):
            return False
        if len(record.cells) < len(self.fields) or record.cells[0].startswith("# ") or record.cells[0] == "#":
            return True
        return self.fields[0].numeric

    def _require_closed(self, record: Record, lines: list[str]) -> None:
        def is_row(line: str) -> bool:
            cells = next(split([line.replace('"', "")], 0, self.dialect.delimiter)).cells
            scalars = [cell for cell, field in zip(cells, self.fields) if field.numeric and not field.cell]
            numeric = all(number(cell, self.dialect.decimal) is not None for cell in scalars)
            return len(cells) >= len(self.fields) and numeric and not any(field.cell for field in self.fields)

        if not record.closed or all(map(is_row, lines)):
            raise failure("unreadable", f"{self.name} line {record.line}: a quote is opened and never closed")

    def _ragged(self, record: Record) -> LossError:
        found = f"{counted(len(record.cells), 'cell')} ({quoted(', '.join(record.cells[:8]))})"
        message = f"{self.name} line {record.line} has {found}, and the table has {len(self.fields):,}"
        return failure("unreadable", message, self._dropping(record.line))

    def _dropping(self, line: int, text: str = "") -> Fix:
        dropped = (*(self.overrides.drop_line or ()), line)
        return self.overrides.fix(text or f"leave out line {line}, if it is no data", drop_line=dropped)

    def _number(self, cell: str, line: int, column: int) -> float:
        value = number(cell, self.dialect.decimal)
        if value is None:
            raise self._bad_cell(line, column, f"{quoted(cell)} is not a number")
        return value

    def _bad_cell(self, line: int, column: int, problem: str) -> LossError:
        name = quoted(self.names[column]) if self.named else column + 1
        if self.dialect.decimal == ",":
            problem += " (this table has decimal commas)"
        return failure("bad-cell", f"{self.name} line {line}, column {name}: {problem}", self._dropping(line))

    def _array(
        self, want: Want, pick: slice | Array | None, columns: Columns, wanted: Wanted, lines: Sequence[int]
    ) -> Array:
        if not want.numeric:
            return gather_names(want, [columns.texts[column] for column in want.fields])
        if pick is not None:
            return columns.numbers[:, pick]
        return side_by_side(
            [
                self._from_text(column, columns.texts[column], lines)
                if column in columns.texts
                else columns.numbers[:, wanted.numbers.searchsorted(column)]
                for column in want.fields
            ]
        )

    def _from_text(self, column: int, texts: Names, lines: Sequence[int]) -> Array:
        """Numbers that no converter knows: True and False, and lists inside a cell."""
        shape = self.fields[column].cell
        if len(shape) == 1 and (lists := _flat_lists(texts, shape[0])) is not None:
            return lists
        values = []
        for position, text in enumerate(map(str.strip, texts.distinct())):
            try:
                value = BOOLEANS.get(text.lower(), number(text, self.dialect.decimal))
                values.append(
                    rows_to_array(
                        [None if text in MISSING else literal.parse(text) if value is None else value], shape
                    )[0]
                )
            except Malformed as error:
                row = position if texts.codes is None else int(np.argmax(texts.codes == position))
                raise self._bad_cell(lines[row], column, str(error)) from None
        return np.array(values) if texts.codes is None else np.array(values)[texts.codes]

    def _is_totals(self, last: _Parsed, rows: int, sums: Array) -> bool:
        cells = next(split([last.last_line.rstrip("\r\n")], 0, self.dialect.delimiter)).cells
        for cell, field in zip(cells, self.fields):
            if field.kind == "text" and re.fullmatch(_TOTALS, cell) and field.sample.count(cell) < 2 < rows:
                return True
        row = last.last_numbers
        telling = np.count_nonzero(row) > 1 or bool((row % 1).any())
        with np.errstate(all="ignore"):
            return rows > 4 and telling and bool(np.allclose(sums - row, row, 1e-5, 0) and abs(row).max() > 1)

    def _totals_row(self, line: int) -> Diagnostic:
        message = f"{self.name} line {line} looks like a row of totals, which would count as data"
        return doubt("ambiguous-table", message, self._dropping(line, f"leave out line {line}"))


def _pick(places: list[int]) -> slice | Array | None:
    """How to take these columns from a chunk's numbers, if they are all there."""
    if min(places) < 0:
        return None
    consecutive = places == list(range(places[0], places[-1] + 1))
    return slice(places[0], places[-1] + 1) if consecutive else np.array(places)


def _compact(lines: list[int]) -> Sequence[int]:
    """A range where possible, since the line numbers of all rows are kept."""
    from array import array

    step = lines[1] - lines[0] if len(lines) > 1 else 1
    steady = range(lines[0], lines[-1] + 1, step) if lines else range(0)
    return steady if lines == list(steady) else array("q", lines)


def _flat_lists(texts: Names, width: int) -> Array | None:
    cells = texts.distinct()
    if not all(text.startswith("[") and text.endswith("]") for text in cells):
        return None
    inner = [text[1:-1].replace("\n", " ") for text in cells]
    table = load_text(inner, [("values", "f8", (width,))], "," if "," in inner[0] else None)
    return None if table is None else table["values"][... if texts.codes is None else texts.codes]
