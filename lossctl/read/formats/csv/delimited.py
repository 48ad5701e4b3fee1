"""CSV, TSV and text in columns."""

from collections.abc import Collection, Generator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, note
from lossctl.core.errors import LossError
from lossctl.core.threads import ordered_map
from lossctl.core.words import counted, listed
from lossctl.read import arrow, literal
from lossctl.read.cells import BOOLEANS, MISSING, number
from lossctl.read.container import FieldSelection
from lossctl.read.formats.csv.careful import Blanks, CarefulReader
from lossctl.read.formats.csv.converters import Columns, CsvColumnTypes, load_text, with_arrow, with_numpy, with_spans
from lossctl.read.formats.csv.dialect import sniff
from lossctl.read.formats.csv.separators import with_quotes_as_text
from lossctl.read.formats.csv.spans import sift
from lossctl.read.formats.csv.summary_rows import ChunkSummary, SummaryRowDetector, summarize_chunk
from lossctl.read.lines import Chunk, chunks, count_of
from lossctl.read.nested import Malformed, rows_to_array
from lossctl.read.options import ReadOptions
from lossctl.read.source import Source
from lossctl.read.table import Batch, Names, Table, gather_names, side_by_side

_BLANKS = 1000
_WIDE_COLUMNS = 10_000  # describing so many takes the memory that further threads would need
_SAMPLE_LINES, _SAMPLE_BYTES, _FEWEST_LINES = 200, 1 << 18, 3


class _Rows(NamedTuple):
    columns: Columns
    lines: Sequence[int]  # on which each starts
    blanks: Blanks


class _Parsed(NamedTuple):
    batch: Batch
    blanks: Blanks
    summary: ChunkSummary | None


class Delimited(Table):
    source: Source

    def __init__(self, source: Source, options: ReadOptions, classes: Collection[str]) -> None:
        self.source, self.name, self.options = source, source.name, options
        rest = chunks(source, options, quoting=options.quotes is not False)
        if options.quotes is False:
            rest = with_quotes_as_text(rest, options)
        head: list[Chunk] = []
        lines: list[str] = []
        filled = size = 0
        for chunk in rest:
            head += [chunk] if filled or chunk.data.strip() else []
            for line in chunk.texts() if head else ():
                if filled >= _FEWEST_LINES and (filled >= _SAMPLE_LINES or size >= _SAMPLE_BYTES):
                    break
                lines.append(line)
                filled, size = filled + bool(line.strip()), size + len(line)
            if filled >= _FEWEST_LINES and (filled >= _SAMPLE_LINES or size >= _SAMPLE_BYTES or len(head) > 8):
                break
        self.dialect = dialect = sniff(self.name, lines, head[0].lines.start if head else 1, options, classes)
        self._chunks = chain((chunk.starting_at(dialect.start) for chunk in head), rest)
        self.fields, self.named = dialect.fields, dialect.header is not None
        self.numbered_header = dialect.counting and self.named
        self.whole_pairs, self.empty_columns = dialect.whole_pairs, dialect.empty_columns
        self._careful = CarefulReader(self.name, dialect, options)
        self._has_odd_lines = False  # in the last chunk, so the next is sifted at once
        self.notes: list[Diagnostic] = []
        if dialect.titles:
            titles = listed(list(map(str, dialect.titles)))
            self.notes.append(note(Code.SKIPPED, f"{self.name}: skipped the title above the table (line {titles})"))
        if empty := [str(column + 1) for column in sorted(self.empty_columns) if column < len(self.fields)]:
            self.notes.append(note(Code.SKIPPED, f"{self.name}: skipped the empty column {listed(empty)}"))
        if self.numbered_header and dialect.header:
            self.notes.append(
                note(Code.COLUMNS, f"{self.name}: line {dialect.header.line} is taken for pandas' header")
            )

    def read_batches(self, selections: Sequence[FieldSelection]) -> Generator[Batch]:
        dialect = self.dialect
        width = len(self.fields) + dialect.padding
        texts = {
            column: selection.vocabulary is not None
            for selection in selections
            if not selection.numeric
            for column in selection.fields
        }
        numbers = {column for selection in selections if selection.numeric for column in selection.fields}
        texts |= {column: not self.fields[column].cell for column in numbers & dialect.spelled}
        texts |= dict.fromkeys(dialect.empty_columns - numbers, True)
        types = CsvColumnTypes(
            dialect.delimiter, dialect.decimal, width, np.array(sorted(numbers - set(texts)), np.intp), texts
        )
        fast = self.source.weight > arrow.WORTH_LOADING and arrow.available()
        picks = [_pick(selection.fields, types.numbers) for selection in selections]
        parse = partial(self._parse, selections=list(zip(selections, picks)), types=types, fast=fast)
        detector, empty_rows = SummaryRowDetector(self.name, dialect, self.options), 0
        most, ahead = (2, 1) if width > _WIDE_COLUMNS else (None, 2)
        most = most if fast else 1  # loadtxt holds the interpreter lock
        filled = (chunk for chunk in self._chunks if chunk.lines)
        for batch, blanks, summary in ordered_map(parse, filled, most, ahead):
            empty_rows += len(blanks.rows)
            if len(self.fields) == 1:
                self.blank_lines = (*self.blank_lines, *(line - dialect.start for line in blanks.lines[:_BLANKS]))[
                    :_BLANKS
                ]
            if summary:
                detector.add(summary)
                yield batch
        if empty_rows:
            self.notes.append(note(Code.SKIPPED, f"{self.name}: skipped {counted(empty_rows, 'row')} of empty cells"))
        self.notes += detector.found()

    def _parse(
        self,
        chunk: Chunk,
        selections: list[tuple[FieldSelection, slice | Array | None]],
        types: CsvColumnTypes,
        fast: bool,
    ) -> _Parsed:
        # The order of the two ways changes only the time. No chunk suits both.
        ways = (self._sifted, self._as_it_is) if self._has_odd_lines else (self._as_it_is, self._sifted)
        for way in ways:
            if rows := way(chunk, types, fast):
                self._has_odd_lines = way == self._sifted
                break
        else:
            columns, found, blanks = self._careful.read(chunk, types)
            rows = _Rows(columns, _compact(np.array(found, np.int64)), blanks)
        columns, lines, blanks = rows
        if not lines:
            return _Parsed(Batch([], lines), blanks, None)
        arrays = [self._array(selection, pick, columns, types, lines) for selection, pick in selections]
        return _Parsed(Batch(arrays, lines), blanks, summarize_chunk(chunk, lines, columns.numbers, self.dialect))

    def _converted(self, chunk: Chunk, types: CsvColumnTypes, fast: bool) -> Columns | None:
        """The columns, from the first converter that is sure of them."""
        # A quote left open on the last line swallows no other row, so the converters would not notice it.
        if chunk.data.count(b'"', chunk.data.rfind(b"\n", 0, -1) + 1) % 2 and count_of(chunk.data, b'"') % 2:
            return None
        converters = (with_spans, with_arrow, with_numpy) if fast else (with_numpy,)
        columns = next(filter(None, (convert(chunk, types) for convert in converters)), None)
        if columns is None or not self._is_regular(columns, types, chunk):
            return None
        if columns.long_rows:
            self._careful.require_no_swallowed_row(chunk, columns.long_rows)
        return columns

    def _as_it_is(self, chunk: Chunk, types: CsvColumnTypes, fast: bool) -> _Rows | None:
        if (columns := self._converted(chunk, types, fast)) is None:
            return None
        lines = _compact(chunk.lines.start + columns.long_rows.starts) if columns.long_rows else chunk.lines
        return _Rows(columns, lines, Blanks([], []))

    def _sifted(self, chunk: Chunk, types: CsvColumnTypes, fast: bool) -> _Rows | None:
        """Gives the careful reader only the lines that seem to be no data. It must agree that they are none."""
        if len(self.fields) == 1:  # there, the place of a blank line matters
            return None
        header = self.dialect.header
        text = types.delimiter.join(header.cells) if header and not self.dialect.counting else ""
        rest, lines, odd = sift(chunk, types.width, text.encode())
        if not (rest.lines and odd.lines):
            return None
        try:
            _, rows, blanks = self._careful.read(odd, types)
            columns = None if rows else self._converted(rest, types, fast)
        except LossError:  # its place is found in the whole chunk
            return None
        if columns is None:
            return None
        return _Rows(columns, _compact(lines[columns.long_rows.starts] if columns.long_rows else lines), blanks)

    def _is_regular(self, columns: Columns, types: CsvColumnTypes, chunk: Chunk) -> bool:
        """Whether the text is free of what only the careful reader knows: comments, empty rows, padded quotes."""
        for column, names in columns.texts.items():
            if (
                self.named
                and types.texts[column]
                and self.fields[column:]
                and self.fields[column].name in names.distinct()
            ):
                return False  # perhaps the header again
            if column in self.dialect.empty_columns:
                if any(name.strip() for name in names.distinct()):
                    return False
            elif not len(types.numbers) and not all(map(str.strip, names.distinct())):
                return False
        if not columns.texts:
            return True
        padded_quotes = (
            b'"' in chunk.data and b' "' in chunk.data and any(map(_starts_with_a_space, columns.texts.values()))
        )
        return not padded_quotes and not (types.width == 1 and b"#" in chunk.data)

    def _array(
        self,
        selection: FieldSelection,
        pick: slice | Array | None,
        columns: Columns,
        types: CsvColumnTypes,
        lines: Sequence[int],
    ) -> Array:
        if not selection.numeric:
            return gather_names(selection, [columns.texts[column] for column in selection.fields])
        if pick is not None:
            return columns.numbers[:, pick]
        return side_by_side(
            [
                self._from_text(column, columns.texts[column], lines)
                if column in columns.texts
                else columns.numbers[:, types.numbers.searchsorted(column)]
                for column in selection.fields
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
                raise self._careful.bad_cell(lines[row], column, str(error)) from None
        return np.array(values) if texts.codes is None else np.array(values)[texts.codes]


def _pick(columns: Sequence[int], converted: Array) -> slice | Array | None:
    """How to take these columns from a chunk's numbers, if they are all there."""
    places: Array = converted.searchsorted(columns)
    if places.max() == len(converted) or (converted[places] != columns).any():
        return None
    return slice(places[0], places[-1] + 1) if (np.diff(places) == 1).all() else places


def _starts_with_a_space(column: Names) -> bool:
    if isinstance(column.names, np.ndarray):
        return bool(np.strings.startswith(column.names, b" ").any())
    return any(name.startswith(" ") for name in column.names)


def _compact(lines: Array) -> Sequence[int]:
    """A range where possible, since the line numbers of all rows are kept."""
    from array import array

    steps = np.diff(lines)
    if not len(lines) or (steps == steps[:1]).all():
        return range(lines[0], lines[-1] + 1, steps[0] if len(steps) else 1) if len(lines) else range(0)
    return array("q", lines.astype(np.int64).tobytes())


def _flat_lists(texts: Names, width: int) -> Array | None:
    cells = texts.distinct()
    if not all(text.startswith("[") and text.endswith("]") for text in cells):
        return None
    inner = [text[1:-1].replace("\n", " ") for text in cells]
    table = load_text(inner, [("values", "f8", (width,))], "," if "," in inner[0] else None)
    return None if table is None else table["values"][... if texts.codes is None else texts.codes]
