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
from lossctl.read.formats.csv.careful import CarefulReader, Rows
from lossctl.read.formats.csv.converters import ColumnTypes, load_text
from lossctl.read.formats.csv.decimal_mark import (
    UNKNOWN_MARK,
    MarkNeeded,
    MarkVotes,
    Notation,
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


class _LocatedSelection(NamedTuple):
    selection: FieldSelection
    positions: slice | Array | None  # of its columns among the converted numbers, if they are all there


class Parsed(NamedTuple):
    batch: Batch
    summary: PieceSummary | None  # None if the piece had no rows
    blank_lines: Sequence[int]
    empty_rows: int


class Grid(Table, Generic[Piece]):
    """A table with a known dialect. A subclass supplies its lines in pieces, and says how to get at their cells."""

    def __init__(self, name: str, dialect: Dialect, options: ReadOptions, pieces: Iterator[Piece]) -> None:
        """Sets up a table whose rows of data are in `pieces`. None of them is read yet."""
        self.name, self.dialect, self.options, self._pieces = name, dialect, options, pieces
        self.fields, self.named = dialect.fields, dialect.header is not None
        has_numbered_header = dialect.starts_with_column_numbers and self.named
        self.guesses = Guesses(has_numbered_header, dialect.integer_pairs)
        self.notes: list[Diagnostic] = list(self._layout_notes())
        self.careful_reader = CarefulReader(name, dialect, options)
        self._unparsed: deque[Piece] = deque()  # read from the file while the decimal mark was still unknown

    def _layout_notes(self) -> Iterator[Diagnostic]:
        """Yields a note on any title or empty column that is skipped, and on a header that could have been data."""
        name, dialect = self.name, self.dialect
        if dialect.title_lines:
            titles = listed(list(map(str, dialect.title_lines)))
            yield note(Code.SKIPPED, f"{name}: skipped the title above the table (line {titles})")
        empty = [str(column + 1) for column in sorted(dialect.empty_columns) if column < len(self.fields)]
        if empty:
            yield note(Code.SKIPPED, f"{name}: skipped the empty column {listed(empty)}")
        if self.guesses.numbered_header and dialect.header:
            line = dialect.header.line
            yield note(Code.COLUMNS, f"{name}: line {line} is read as the header 0,1,… that pandas writes")

    def records(self, piece: Piece) -> Iterator[Record]:
        """Splits the piece into records."""
        raise NotImplementedError

    def rows(self, piece: Piece, types: ColumnTypes) -> Rows:
        """Converts the piece's rows with the careful reader. A subclass may reach the same result more quickly."""
        return self.careful_reader.read(self.records(piece), types)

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
        detector = SummaryRowDetector(self.name, self.fields, self.options)
        empty_rows = 0
        for parsed in self._parse_all(selections):
            empty_rows += parsed.empty_rows
            if len(self.fields) == 1:
                self._remember_blank_lines(parsed.blank_lines)
            if parsed.summary:  # a piece with no rows has none
                detector.add(parsed.summary)
                yield parsed.batch
        if empty_rows:
            self.notes.append(note(Code.SKIPPED, f"{self.name}: skipped {counted(empty_rows, 'row')} of empty cells"))
        self.notes += detector.diagnostics()

    def _remember_blank_lines(self, lines: Sequence[int]) -> None:
        """Adds a single column's blank lines to `guesses`, since another file may show them to be missing values."""
        offsets = (line - self.dialect.start for line in lines)  # so that files with and without a header compare
        blank_lines = (*self.guesses.blank_lines, *offsets)
        self.guesses = self.guesses._replace(blank_lines=blank_lines[:_KEPT_BLANK_LINES])

    def _parse_all(self, selections: Sequence[FieldSelection]) -> Iterator[Parsed]:
        """Parses every piece. The decimal mark is settled at the first rows that need one, however late they come."""
        if mark := given_mark(self.options):
            yield from self._parse_pieces(self._pieces, selections, Notation(mark))
            return

        first_rows = self.dialect.first_rows
        number_columns = {column for selection in selections if selection.numeric for column in selection.fields}
        votes = MarkVotes(sorted(number_columns - self.dialect.literal_columns), self.dialect.expects_point)
        votes.add(first_rows)
        # `find_notation` draws on `later_rows` if the votes are in doubt. The pieces read for that wait in `_unparsed`.
        if votes.has_votes:
            later_rows = self._full_rows(self._read_ahead(), first_line=first_rows[-1].line + 1)
        else:  # there are only integers so far, which need no mark
            try:
                yield from self._parse_until_a_mark(selections)
                return
            except MarkNeeded as needed:  # the first rows gave no votes, so as many rows from this line on now vote
                unparsed = chain(list(self._unparsed), self._read_ahead())  # a copy, since reading ahead adds to it
                later_rows = self._full_rows(unparsed, first_line=needed.line)
                votes.add(list(islice(later_rows, len(first_rows))))

        notation = find_notation(self.name, votes, later_rows, self.options)
        yield from self._parse_pieces(chain(self._unparsed, self._pieces), selections, notation)

    def _parse_until_a_mark(self, selections: Sequence[FieldSelection]) -> Iterator[Parsed]:
        """Parses pieces while they hold only integers. Raises MarkNeeded at the first cell with a point or a comma."""
        for parsed in self._parse_pieces(self._read_ahead(), selections, Notation(UNKNOWN_MARK)):
            self._unparsed.popleft()  # `_read_ahead` put this piece there, and it has now been parsed
            yield parsed

    def _read_ahead(self) -> Iterator[Piece]:
        """Yields the file's next pieces, and keeps each in `_unparsed` so that it can still be parsed later."""
        for piece in self._pieces:
            self._unparsed.append(piece)
            yield piece

    def _parse_pieces(
        self, pieces: Iterator[Piece], selections: Sequence[FieldSelection], notation: Notation
    ) -> Iterator[Parsed]:
        """Parses the pieces in this notation. What all of them have in common is worked out once, beforehand."""
        types = self._column_types(selections, notation)
        positions = (_positions_among(selection.fields, types.number_columns) for selection in selections)
        located = list(map(_LocatedSelection, selections, positions))
        return self.parse_each(partial(self._parse_piece, located, types), pieces)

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
            else:  # classes and groups repeat and have a vocabulary, and ids have none
                texts |= dict.fromkeys(selection.fields, selection.vocabulary is not None)
        for column in numbers & self.dialect.literal_columns:  # no converter reads True, False or lists as numbers
            texts[column] = not self.fields[column].row_shape  # True and False repeat, and lists do not
        texts |= dict.fromkeys(self.dialect.empty_columns - numbers, True)  # read only to check that they are empty
        # A column that is wanted both ways is read as text, and `_numbers_from_text` converts it afterwards.
        converted = np.array(sorted(numbers - set(texts)), np.intp)
        width = len(self.fields) + self.dialect.padding
        return ColumnTypes(self.dialect.delimiter, notation, width, converted, texts)

    def _parse_piece(self, selections: list[_LocatedSelection], types: ColumnTypes, piece: Piece) -> Parsed:
        """Converts one piece into a batch, with an array for each selection."""
        rows = self.rows(piece, types)
        arrays, summary = [], None
        if rows.lines:
            arrays = [self._array(located, rows, types) for located in selections]
            summary = self._summary(piece, rows)
        return Parsed(Batch(arrays, rows.lines), summary, rows.blank_lines, rows.empty_rows)

    def _summary(self, piece: Piece, rows: Rows) -> PieceSummary:
        """Returns what the detector of totals and repeated headers needs to know of this piece."""
        header, numbers = self.dialect.header, rows.columns.numbers
        repeated_headers = []  # a header of words is skipped where it comes again, but 0,1,2 is read as data
        if header and self.guesses.numbered_header and len(header.cells) > 1:  # a lone 0 is an ordinary value
            repeated_headers = self.lines_like(header, piece)
        with np.errstate(all="ignore"):
            sums = numbers.sum(axis=0)
        return PieceSummary(rows.lines, partial(self.cells_at, piece), sums, numbers, repeated_headers)

    def _array(self, located: _LocatedSelection, rows: Rows, types: ColumnTypes) -> Array:
        """Returns a selection's values in these rows, as (rows, columns), or as (rows, …) for a column of lists."""
        selection, numbers, texts = located.selection, rows.columns.numbers, rows.columns.texts
        if not selection.numeric:
            return stack_text_columns(selection, [texts[column] for column in selection.fields])
        if located.positions is not None:  # the usual case, in which all its columns are converted already
            return numbers[:, located.positions]
        columns = []
        for column in selection.fields:
            if column in texts:
                columns.append(self._numbers_from_text(column, texts[column], rows.lines, types.notation))
            else:
                columns.append(numbers[:, types.number_columns.searchsorted(column)])
        return side_by_side(columns)

    def _numbers_from_text(self, column: int, texts: TextColumn, lines: Sequence[int], notation: Notation) -> Array:
        """Converts a column that was kept as text: True and False, lists, or numbers that also serve as names."""
        row_shape = self.fields[column].row_shape
        vectors = _parse_vectors(texts.strings(), length=row_shape[0]) if len(row_shape) == 1 else None
        if vectors is not None:
            return texts.for_each_row(vectors)
        holds_literals = column in self.dialect.literal_columns
        values = []
        for position, text in enumerate(texts.strings()):
            try:
                # The cell's line is slow to find, so any line is passed. `except MarkNeeded` puts in the true one.
                number = None if holds_literals else notation.value(text, line=lines[0], column=column)
                value = _python_value(text.strip(), notation.mark) if number is None else number
                values.append(rows_to_array([value], row_shape)[0])  # this checks its shape
            except MarkNeeded:
                raise MarkNeeded(lines[texts.first_row_with(position)]) from None
            except Malformed as error:
                raise self.careful_reader.bad_cell(lines[texts.first_row_with(position)], column, str(error)) from None
        return texts.for_each_row(np.array(values))


def _python_value(text: str, mark: str) -> object:
    """Parses a cell as None if it is missing, and otherwise as a boolean, a number or a list."""
    if text in MISSING:
        return None
    value = BOOLEANS.get(text.lower(), parse_number(text, mark))
    return literal.parse(text) if value is None else value


def _positions_among(columns: Sequence[int], sorted_columns: Array) -> slice | Array | None:
    """Returns where each of the columns stands among the sorted ones, or None if one is not there."""
    positions: Array = sorted_columns.searchsorted(columns)
    if positions.max() == len(sorted_columns) or (sorted_columns[positions] != columns).any():
        return None
    are_adjacent = (np.diff(positions) == 1).all()
    return slice(positions[0], positions[-1] + 1) if are_adjacent else positions  # a slice copies nothing


def _parse_vectors(cells: Sequence[str], length: int) -> Array | None:
    """Converts cells such as [1, 2] or [1. 2.] all at once, to (cells, length). Returns None if any is otherwise."""
    if not all(cell.startswith("[") and cell.endswith("]") for cell in cells):
        return None
    lines = [cell[1:-1].replace("\n", " ") for cell in cells]  # without their brackets, they are lines of a table
    record_dtype = [("vector", "f8", (length,))]  # this holds each line to the length
    table = load_text(lines, record_dtype, delimiter="," if "," in lines[0] else None)
    if table is None or len(table) != len(cells):  # the cell [] has become a blank line, which NumPy skips
        return None
    return table["vector"]
