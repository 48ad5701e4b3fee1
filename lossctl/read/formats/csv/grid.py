"""What delimited text and a workbook's sheet have in common: rows of cells, laid out by a person or a program."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, note
from lossctl.core.words import counted, listed
from lossctl.read import literal
from lossctl.read.cells import BOOLEANS, MISSING, parse_number
from lossctl.read.container import FieldSelection, Guesses
from lossctl.read.formats.csv.careful import Blanks, CarefulReader, Rows
from lossctl.read.formats.csv.converters import ColumnTypes, load_text
from lossctl.read.formats.csv.decimal_mark import (
    UNKNOWN_MARK,
    MarkNeeded,
    Notation,
    Votes,
    find_notation,
    given_mark,
)
from lossctl.read.formats.csv.dialect import Dialect
from lossctl.read.formats.csv.records import Record
from lossctl.read.formats.csv.summary_rows import PieceSummary, SummaryRowDetector
from lossctl.read.nested import Malformed, rows_to_array
from lossctl.read.options import ReadOptions
from lossctl.read.table import Batch, Table, TextColumn, side_by_side, stack_text_columns

Piece = TypeVar("Piece")  # some consecutive lines, in the form in which a subclass gets them
_KEPT_BLANK_LINES = 1000  # two files' blank lines are compared, and the first thousand are enough for that


class _Wanted(NamedTuple):
    selection: FieldSelection
    places: slice | Array | None  # where its columns are among the converted numbers, if they are all there


class Parsed(NamedTuple):
    batch: Batch
    blanks: Blanks
    summary: PieceSummary | None  # None if the piece had no rows


class Grid(Table, Generic[Piece]):
    """A table with a known dialect. A subclass supplies its lines in pieces, and says how to get at their cells."""

    def __init__(self, name: str, dialect: Dialect, options: ReadOptions, pieces: Iterator[Piece]) -> None:
        self.name, self.dialect, self.options, self._pieces = name, dialect, options, pieces
        self.fields, self.named = dialect.fields, dialect.header is not None
        self.guesses = Guesses(
            numbered_header=dialect.counts_from_zero and self.named, integer_pairs=dialect.integer_pairs
        )
        self.careful = CarefulReader(name, dialect, options)
        self._unparsed: deque[Piece] = deque()  # read from the file while the decimal mark was still unknown
        self.notes: list[Diagnostic] = []
        if dialect.title_lines:
            titles = listed(list(map(str, dialect.title_lines)))
            self.notes.append(note(Code.SKIPPED, f"{name}: skipped the title above the table (line {titles})"))
        empty = [str(column + 1) for column in sorted(dialect.empty_columns) if column < len(self.fields)]
        if empty:
            self.notes.append(note(Code.SKIPPED, f"{name}: skipped the empty column {listed(empty)}"))
        if self.guesses.numbered_header and dialect.header:
            self.notes.append(
                note(Code.COLUMNS, f"{name}: line {dialect.header.line} is read as the header 0,1,… that pandas writes")
            )

    def records(self, piece: Piece) -> Iterator[Record]:
        """Splits the piece into records."""
        raise NotImplementedError

    def rows(self, piece: Piece, types: ColumnTypes) -> Rows:
        """Converts the piece's rows with the careful reader. A subclass may reach the same result more quickly."""
        return self.careful.read(self.records(piece), types)

    def cells_at(self, piece: Piece, line: int) -> list[str]:
        """Returns the cells of the row that starts on this line of the piece."""
        raise NotImplementedError

    def lines_like(self, header: Record, piece: Piece) -> list[int]:
        """Returns the lines of the piece that have the header's cells."""
        raise NotImplementedError

    def parse_each(self, parse: Callable[[Piece], Parsed], pieces: Iterator[Piece]) -> Iterator[Parsed]:
        """Parses the pieces in order. A subclass may do so on several threads."""
        return map(parse, pieces)

    def read_batches(self, selections: Sequence[FieldSelection]) -> Generator[Batch]:
        """Yields the rows in batches. On the way, it notes blank lines, empty rows and rows that look like totals."""
        detector, empty_rows = SummaryRowDetector(self.name, self.fields, self.options), 0
        for batch, blanks, summary in self._parse_all(selections):
            empty_rows += len(blanks.rows)
            if len(self.fields) == 1:
                blank_lines = (*self.guesses.blank_lines, *(line - self.dialect.start for line in blanks.lines))
                self.guesses = self.guesses._replace(blank_lines=blank_lines[:_KEPT_BLANK_LINES])
            if summary:
                detector.add(summary)
                yield batch
        if empty_rows:
            self.notes.append(note(Code.SKIPPED, f"{self.name}: skipped {counted(empty_rows, 'row')} of empty cells"))
        self.notes += detector.diagnostics()

    def _parse_all(self, selections: Sequence[FieldSelection]) -> Iterator[Parsed]:
        """Parses every piece. The decimal mark is settled at the first rows that need one, however late they come."""
        if mark := given_mark(self.options):
            yield from self._parse_pieces(self._pieces, selections, Notation(mark))
            return

        numeric = {column for selection in selections if selection.numeric for column in selection.fields}
        votes = Votes(sorted(numeric - self.dialect.literal_columns), self.dialect.point_is_usual)
        votes.add(self.dialect.first_rows)
        if votes.were_cast:
            later_rows = self._full_rows(self._read_ahead(), first_line=self.dialect.first_rows[-1].line + 1)
        else:
            try:
                yield from self._parse_until_a_mark(selections)
                return
            except MarkNeeded as needed:
                unparsed = chain(list(self._unparsed), self._read_ahead())
                later_rows = self._full_rows(unparsed, first_line=needed.line)
                votes.add(list(islice(later_rows, len(self.dialect.first_rows))))

        notation = find_notation(self.name, votes, later_rows, self.options)
        yield from self._parse_pieces(chain(self._unparsed, self._pieces), selections, notation)

    def _parse_until_a_mark(self, selections: Sequence[FieldSelection]) -> Iterator[Parsed]:
        """Parses pieces while they hold only integers. Raises MarkNeeded at the first cell with a point or a comma."""
        for parsed in self._parse_pieces(self._read_ahead(), selections, Notation(UNKNOWN_MARK)):
            self._unparsed.popleft()
            yield parsed

    def _read_ahead(self) -> Iterator[Piece]:
        """Yields the file's next pieces, and keeps each in `_unparsed` so that it can still be parsed later."""
        for piece in self._pieces:
            self._unparsed.append(piece)
            yield piece

    def _parse_pieces(
        self, pieces: Iterator[Piece], selections: Sequence[FieldSelection], notation: Notation
    ) -> Iterator[Parsed]:
        types = self._column_types(selections, notation)
        wanted = [_Wanted(selection, _places(selection.fields, types.numbers)) for selection in selections]
        return self.parse_each(partial(self._parse, wanted, types), pieces)

    def _full_rows(self, pieces: Iterator[Piece], first_line: int) -> Iterator[Record]:
        """Yields the records from this line on that have a cell for every column."""
        records = chain.from_iterable(map(self.records, pieces))
        return (record for record in records if record.line >= first_line and len(record.cells) >= len(self.fields))

    def _column_types(self, selections: Sequence[FieldSelection], notation: Notation) -> ColumnTypes:
        """Decides which columns the converters read as numbers, and which they hand over as text."""
        numbers: set[int] = set()
        texts: dict[int, bool] = {}  # for each column that is kept as text, whether its values repeat
        for selection in selections:
            if selection.numeric:
                numbers.update(selection.fields)
            else:
                texts |= dict.fromkeys(selection.fields, selection.vocabulary is not None)
        for column in numbers & self.dialect.literal_columns:
            texts[column] = not self.fields[column].row_shape  # True and False repeat, and lists do not
        texts |= dict.fromkeys(self.dialect.empty_columns - numbers, True)  # read only to check that they are empty
        converted = np.array(sorted(numbers - set(texts)), np.intp)
        width = len(self.fields) + self.dialect.padding
        return ColumnTypes(self.dialect.delimiter, notation, width, converted, texts)

    def _parse(self, wanted: list[_Wanted], types: ColumnTypes, piece: Piece) -> Parsed:
        rows = self.rows(piece, types)
        if not rows.lines:
            return Parsed(Batch([], rows.lines), rows.blanks, summary=None)
        arrays = [self._array(selection, rows, types) for selection in wanted]
        return Parsed(Batch(arrays, rows.lines), rows.blanks, self._summary(piece, rows))

    def _summary(self, piece: Piece, rows: Rows) -> PieceSummary:
        """Returns what the detector of totals and repeated headers needs to know of this piece."""
        header, numbers = self.dialect.header, rows.columns.numbers
        repeated_headers = []
        if header and self.guesses.numbered_header and len(header.cells) > 1:  # a lone 0 is an ordinary value
            repeated_headers = self.lines_like(header, piece)
        with np.errstate(all="ignore"):
            return PieceSummary(
                rows.lines, partial(self.cells_at, piece), numbers.sum(axis=0), numbers, repeated_headers
            )

    def _array(self, wanted: _Wanted, rows: Rows, types: ColumnTypes) -> Array:
        """Returns a selection's values in these rows, as (rows, columns), or as (rows, …) for a column of lists."""
        selection, (numbers, texts) = wanted.selection, rows.columns
        if not selection.numeric:
            return stack_text_columns(selection, [texts[column] for column in selection.fields])
        if wanted.places is not None:
            return numbers[:, wanted.places]
        columns = []
        for column in selection.fields:
            if column in texts:
                columns.append(self._from_text(column, texts[column], rows.lines, types.notation))
            else:
                columns.append(numbers[:, types.numbers.searchsorted(column)])
        return side_by_side(columns)

    def _from_text(self, column: int, texts: TextColumn, lines: Sequence[int], notation: Notation) -> Array:
        """Converts what was handed over as text: True and False, lists, and numbers that also serve as names."""
        shape = self.fields[column].row_shape
        lists = _flat_lists(texts.strings(), length=shape[0]) if len(shape) == 1 else None
        if lists is not None:
            return texts.for_each_row(lists)
        values, is_literal = [], column in self.dialect.literal_columns
        for position, text in enumerate(texts.strings()):
            try:
                value = None if is_literal else notation.value(text, lines[0], column)
                cell = _python_value(text.strip(), notation.mark) if value is None else value
                values.append(rows_to_array([cell], shape)[0])
            except (Malformed, MarkNeeded) as error:
                first_row_with_text = position if texts.codes is None else int(np.argmax(texts.codes == position))
                line = lines[first_row_with_text]
                if isinstance(error, MarkNeeded):
                    raise MarkNeeded(line) from None
                raise self.careful.bad_cell(line, column, str(error)) from None
        return texts.for_each_row(np.array(values))


def _python_value(text: str, mark: str) -> object:
    """Parses a cell as None if it is missing, and otherwise as a boolean, a number or a list."""
    if text in MISSING:
        return None
    value = BOOLEANS.get(text.lower(), parse_number(text, mark))
    return literal.parse(text) if value is None else value


def _places(columns: Sequence[int], converted: Array) -> slice | Array | None:
    """Finds these columns among the converted ones, or returns None. Neighbours give a slice, which copies nothing."""
    places: Array = converted.searchsorted(columns)
    if places.max() == len(converted) or (converted[places] != columns).any():
        return None
    return slice(places[0], places[-1] + 1) if (np.diff(places) == 1).all() else places


def _flat_lists(cells: Sequence[str], length: int) -> Array | None:
    """Converts cells such as [1, 2] or [1. 2.] all at once, to (cells, length). Returns None if any is otherwise."""
    if not all(cell.startswith("[") and cell.endswith("]") for cell in cells):
        return None
    lines = [cell[1:-1].replace("\n", " ") for cell in cells]
    table = load_text(lines, [("values", "f8", (length,))], "," if "," in lines[0] else None)
    return table["values"] if table is not None and len(table) == len(cells) else None
