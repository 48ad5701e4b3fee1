"""Finds where a table's data starts and what its columns are. Decided once, whatever converts the digits."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from lossctl import limits
from lossctl.diagnostics import failure
from lossctl.read import literal, names
from lossctl.read.cells import BOOLEANS, MISSING, loose, number
from lossctl.read.container import Field, field_of
from lossctl.read.lines import Overrides
from lossctl.read.nested import Malformed, to_array
from lossctl.read.records import SPACES, Record, split
from lossctl.read.separators import decimal_commas, find_decimal, find_delimiter, usual_width, whole_pairs
from lossctl.words import counted, quoted

_LIST = re.compile(rf"\[\s*[-+.\d\[nNiI]|\([-+.\d]+,|{literal.WRAPPER}")
# Thousands and percentages are refused, but as bad cells: their column must not pass for text.
_DRESSED = r"[-+]?\d{1,3}(\W\d{3})+([.,]\d+)?|[-+]?[\d.,]+ ?%"
_MANY_COLUMNS = 200


class Dialect(NamedTuple):
    delimiter: str
    decimal: str
    start: int  # the first line of data
    fields: list[Field]
    padding: int  # the empty cells that a trailing separator adds to each row
    hollow: frozenset[int]  # the columns with no name and no values, the padding among them
    spelled: frozenset[int]  # the columns whose numbers are written as True and False, or as lists
    header: Record | None
    titles: list[int]  # the lines above the header
    counting: bool  # the first row is 0,1,2…
    whole_pairs: bool


def sniff(name: str, lines: Sequence[str], first: int, overrides: Overrides, classes: Collection[str]) -> Dialect:
    """`classes` are names known to be labels, and so no header."""
    delimiter = find_delimiter(lines, overrides)
    records = [_uncommented(record, delimiter) for record in split(lines, first, delimiter) if record.cells]
    records = [record for record in records if not record.blank or len(record.cells) == 1]
    records = records[:-1] if len(records) > 2 and not records[-1].closed else records
    if not records:
        raise failure("unreadable", f"{name} is empty")
    width = usual_width(records)
    if width > limits.COLUMNS:
        raise failure("too-large", f"{name} has over {limits.COLUMNS:,} columns; save it as NPY")
    late = [record for record in records[len(records) // 2 :] if len(record.cells) == width] or records[-1:]
    decimal = find_decimal(name, late, delimiter, overrides)
    numeric = [
        column
        for column, cells in enumerate(zip(*(row.cells for row in late[-8:])))
        if _MANY_COLUMNS < column < width - _MANY_COLUMNS or _numeric(cells, decimal)
    ]
    layout = _Layout(name, records, width, numeric, decimal, overrides)
    header, body = layout.split(classes)
    pairs, surely = whole_pairs(body, delimiter, len(header.cells) if header else 0)
    if surely and overrides.delimiter is None:
        raise decimal_commas(name, overrides)
    rows = [row.cells for row in body if len(row.cells) == width]
    if not rows:
        raise failure("unreadable", f"{name} has no rows of data")
    titles = _column_names(name, header, rows) if header else []
    named = max((column + 1 for column, title in enumerate(titles) if title), default=0)
    while width > max(named, 1) and not any(row[width - 1] for row in rows):
        width -= 1
    columns = list(zip(*rows))[:width]
    hollow = {
        column for column in range(width) if not any(columns[column]) and not "".join(titles[column : column + 1])
    }
    # Between other columns and with no header, it may be a class whose values are all missing.
    hollow = {column for column in hollow if len(rows) > 1 and width > 1 and (header or hollow >= set(range(column)))}
    titles = [title or _unnamed(column) for column, title in enumerate(titles[:width])]
    fields = _fields(titles or [str(column + 1) for column in range(width)], columns, decimal)
    for column in hollow:
        fields[column] = fields[column]._replace(kind="other")
    spelled = frozenset(
        column
        for column, field in enumerate(fields)
        if field.numeric and not columns[column][0][-1:].isdigit() and _is_spelled(columns[column])
    )
    top = (header or body[0]).line
    return Dialect(
        delimiter,
        decimal,
        header.line + header.span if header else top,
        fields,
        len(rows[0]) - width,
        frozenset({*hollow, *range(width, len(rows[0]))}),
        spelled,
        header,
        [record.line for record in records if record.line < top and not record.commented],
        layout.counts(header or body[0]) and overrides.header is None,
        pairs and overrides.delimiter is None,
    )


def _uncommented(record: Record, delimiter: str) -> Record:
    """numpy.savetxt writes its header as `# a b`, where the mark is no cell of its own."""
    if delimiter == SPACES and record.cells[0] == "#" and len(record.cells) > 1:
        return record._replace(cells=["# " + record.cells[1], *record.cells[2:]])
    return record


def _unnamed(column: int) -> str:
    return f"{names.UNNAMED}_{column + 1}" if column else names.UNNAMED


def _is_value(cell: str, decimal: str) -> bool:
    return number(cell, decimal) is not None or cell.lower() in BOOLEANS or bool(_LIST.match(cell))


def _is_spelled(cells: Sequence[str]) -> bool:
    present = [cell for cell in cells if cell not in MISSING]
    return 2 * sum(cell.lower() in BOOLEANS or bool(_LIST.match(cell)) for cell in present) > len(present)


def _has_fraction(cell: str, decimal: str) -> bool:
    value = number(cell, decimal)
    return value is not None and math.isfinite(value) and (decimal in cell or not value.is_integer())


def _numeric(cells: Sequence[str], decimal: str) -> bool:
    if cells[-1] not in MISSING and _is_value(cells[-1], decimal) and _is_value(cells[0], decimal):
        return True
    present = [cell for cell in cells if cell not in MISSING]
    values = sum(_is_value(cell, decimal) or bool(re.fullmatch(_DRESSED, cell)) for cell in present)
    return 2 * values > len(present) or any(decimal in cell and _is_value(cell, decimal) for cell in present)


class _Layout(NamedTuple):
    """Tells titles, the header and the data apart."""

    name: str
    records: list[Record]
    width: int
    numeric: list[int]
    decimal: str
    overrides: Overrides

    def split(self, classes: Collection[str]) -> tuple[Record | None, list[Record]]:
        records, wanted = self.records, self.overrides.header
        start = next((position for position, record in enumerate(records) if self._is_data(record)), len(records))
        above = [record for record in records[:start] if self._could_head(record)]
        if wanted is False:
            plain = [record for record in above if not record.commented and len(record.cells) == self.width]
            return None, records[records.index(plain[0]) if plain else start :]
        body = records[start:]
        if body and not self.numeric:
            above += [body.pop(0)] if self._heads_text(body, classes) or wanted else []
        elif body and (self._is_numbered_header(body) or (wanted and all(row.commented for row in above))):
            above = [body.pop(0)]
        header = self._choose(above)
        # What lies between the header and the first number is data too, and so is a short row of numbers.
        skipped = [record for record in records[:start] if not header or record.line > header.line]
        first = next((record for record in skipped if self._is_incomplete(record, header)), None)
        return header, records[records.index(first) :] if first else body

    def _is_data(self, record: Record) -> bool:
        if not self.numeric:
            filled = 2 * sum(map(bool, record.cells)) > self.width
            return len(record.cells) == self.width and filled and not record.commented
        cells = [record.cells[column] for column in self.numeric[:200] if column < len(record.cells)]
        present = [cell for cell in cells if cell not in MISSING and not re.fullmatch(_DRESSED, cell)] or [
            "0" for cell in cells if cell not in MISSING
        ]
        if not present or abs(len(record.cells) - self.width) > 1:
            return False
        if all(_is_value(cell, self.decimal) for cell in present):
            return not (record.commented and len(record.cells) != self.width)
        # A row with a mistyped cell is still a row. Class names such as 0.0 and 1.0 come with a usual name.
        fractions = any(_has_fraction(cell, self.decimal) for cell in present)
        return fractions and len(record.cells) == self.width and not any(map(names.is_usual, record.cells[:200]))

    def _is_incomplete(self, record: Record, header: Record | None) -> bool:
        if record.commented:
            return False
        if header or all(number(cell, self.decimal) is not None for cell in record.cells):
            return True
        could_be_an_id = " " not in record.cells[0] and 0 not in self.numeric
        return len(record.cells) == self.width and (could_be_an_id or any(record.cells[1:]) or self.width == 1)

    def _could_head(self, record: Record) -> bool:
        filled = sum(map(bool, record.cells))
        words = any(cell not in MISSING for cell in record.cells)
        if self.numeric and len(record.cells) == self.width:
            words = any(record.cells[column] not in MISSING for column in self.numeric)
        padded_title = self.width > 1 and filled == 1 and bool(record.cells[0]) and len(record.cells) > 1
        fits = self.width - 1 <= len(record.cells) and filled <= self.width
        if len(record.cells) == self.width - 1:
            enough = len(self.records) > 2 or any(map(names.is_usual, record.cells))
            fits = (enough and self._has_row_names()) or not self.records[-1].cells[-1]
        return words and fits and (not padded_title or not self.records[-1].cells[-1])

    def _has_row_names(self) -> bool:
        """R's write.table gives its row names no header cell."""
        firsts = [record.cells[0] for record in self.records if len(record.cells) == self.width]
        decimal_commas = self.width == 2 and all(cell.lstrip("-").isdecimal() for cell in self.records[-1].cells)
        return decimal_commas or (len(set(firsts)) == len(firsts) and not _has_fraction(firsts[-1], self.decimal))

    def counts(self, record: Record) -> bool:
        cells = [record.cells[column] for column in self.numeric if column < len(record.cells)]
        cells = cells[1:] if cells[:1] == [""] else cells
        return bool(cells) and all(cell == str(position) for position, cell in enumerate(cells))

    def _is_numbered_header(self, body: list[Record]) -> bool:
        first, below = body[0], body[1:]
        if not below or not all(
            cell.lstrip("-").isdecimal() for column in self.numeric if (cell := self._cell(first, column))
        ):
            return False
        words = [cell for cell in first.cells if cell and not cell.lstrip("-").isdecimal()]
        if words:
            return all(map(names.is_usual, words))
        if not first.cells[0] and self.width > 1:
            return len(set(first.cells)) == len(first.cells) and all(row.cells[0] for row in below)
        cells = (cell for row in below for cell in row.cells)
        return self.counts(first) and any(_has_fraction(cell, self.decimal) for cell in cells)

    @staticmethod
    def _cell(record: Record, column: int) -> str:
        return record.cells[column] if column < len(record.cells) else ""

    def _heads_text(self, body: list[Record], classes: Collection[str]) -> bool:
        """A wrong guess here changes the number of rows, so it cannot go unnoticed."""
        while self.width == 1 and len(body) > 2 and " " in body[0].cells[0] and names.is_usual(body[1].cells[0]):
            body.pop(0)
        first, rows = body[0].cells, [row.cells for row in body[1:] if len(row.cells) == self.width]
        known = set(map(loose, classes))
        if any(loose(cell) in known for cell in first):
            return False
        if not rows:
            return any(map(names.is_usual, first))
        columns = list(zip(*rows))
        if any(cell in column for cell, column in zip(first, columns)):
            return False
        labelled = any(loose(cell) in known for cell in rows[0])
        repeating = any(2 * len(set(column)) <= len(column) for column in columns)
        return labelled or repeating or any(map(names.is_usual, first))

    def _choose(self, above: list[Record]) -> Record | None:
        plain = [record for record in above if not record.commented]
        if len(plain) < 2:
            return (plain or above or [None])[-1]  # type: ignore[list-item]
        upper, lower = plain[-2:]
        usual = [sum(map(names.is_usual, record.cells[:200])) for record in (upper, lower)]
        if usual[1] > usual[0] or len(upper.cells) < len(lower.cells):
            return lower
        dropped = self.overrides.drop_line or ()
        raise failure(
            "ambiguous-table",
            f"{self.name} has two rows of text above its numbers: line {lower.line} "
            f"({quoted(', '.join(lower.cells[:6]))}) may be a row of units, or the header under a title",
            self.overrides.fix(f"line {lower.line} holds units", drop_line=(*dropped, lower.line)),
            self.overrides.fix(f"line {lower.line} is the header", skip_lines=lower.line - 1),
        )


def _column_names(name: str, header: Record, rows: list[list[str]]) -> list[str]:
    titles = [re.sub(r"^#+\s*", "", header.cells[0]), *header.cells[1:]]
    missing = len(rows[0]) - len(titles)
    if missing == 1 and any(row[-1] for row in rows):
        return ["", *titles]
    if missing > 1 or any(titles[len(rows[0]) :]):
        found = f"{counted(len(titles), 'name')}, and the rows have {counted(len(rows[0]), 'cell')}"
        raise failure("unreadable", f"{name} line {header.line}: the header has {found}")
    return [*titles, *[""] * missing]


def _fields(titles: list[str], columns: list[tuple[str, ...]], decimal: str) -> list[Field]:
    try:  # tens of thousands of columns take too long one by one
        values = np.array(columns, np.float64) if len(columns) > _MANY_COLUMNS else None
    except ValueError:
        values = None
    if values is None:
        return [_field(title, cells, decimal) for title, cells in zip(titles, columns)]
    kinds = np.where((values == np.floor(values)).all(axis=1), "whole", "decimal").tolist()
    return list(map(Field, titles, kinds, [()] * len(titles), values.tolist()))


def _field(title: str, cells: Sequence[str], decimal: str) -> Field:
    first = next((cell for cell in cells if cell not in MISSING), "")
    if first and not _numeric(cells, decimal):
        return Field(title, "text", (), cells)
    if _LIST.match(first):
        try:
            cell = to_array(literal.parse(first))
        except Malformed:
            return Field(title, "decimal", (1,))  # reading it names the fault and its line
        return field_of(title, cell, cell.shape) if cell.shape else Field(title, "decimal")
    values = [BOOLEANS.get(cell.lower(), number(cell, decimal)) for cell in cells]
    sample = [np.nan if value is None else value for value in values]
    whole = bool(first) and all(value.is_integer() or value != value for value in sample)
    return Field(title, "whole" if whole else "decimal", (), sample)
