"""Reads CSV, TSV and text in columns, one chunk of lines at a time."""

from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from itertools import chain

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.errors import LossError
from lossctl.core.options import Decimal
from lossctl.core.threads import ordered_map
from lossctl.read import arrow
from lossctl.read.container import SAMPLE_ROWS
from lossctl.read.formats.csv.careful import Rows
from lossctl.read.formats.csv.converters import (
    ColumnTypes,
    Converted,
    as_one_column,
    suits_arrow,
    with_arrow,
    with_numpy,
)
from lossctl.read.formats.csv.decimal_mark import MarkNeeded
from lossctl.read.formats.csv.dialect import sniff
from lossctl.read.formats.csv.grid import Grid, Parsed
from lossctl.read.formats.csv.outline import Outline, find_odd_lines, outline_of, select_lines
from lossctl.read.formats.csv.quotes import StrayQuotes
from lossctl.read.formats.csv.records import SPACES, Record, split
from lossctl.read.formats.csv.separators import with_quotes_as_text
from lossctl.read.lines import Chunk, chunks
from lossctl.read.options import ReadOptions
from lossctl.read.source import Source
from lossctl.read.table import TextColumn

_LONG_ROW = 500  # pyarrow spends time on each column of each chunk, which shows beyond this many
_WIDE_COLUMNS = 10_000  # describing so many takes the memory that further threads would need
_SAMPLE_BYTES = 1 << 18  # a wide table is described from fewer rows, to start quickly
_FEWEST_LINES = 3  # a header and two rows, however long they are
_RARE_SPACES = "\v\f\x1c\x1d\x1e\x1f\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)


class Delimited(Grid[Chunk]):
    """A table in text. Its chunks go to pyarrow or NumPy, and to the careful reader where those are unsure."""

    source: Source

    def __init__(self, source: Source, options: ReadOptions, classes: Collection[str]) -> None:
        """Finds the dialect from the first lines. `classes` are known to be labels, and so are no header."""
        self.source = source
        unread = chunks(source, options, quoting=options.quotes is not False)
        if options.quotes is False:
            unread = with_quotes_as_text(unread, options)
        sample_chunks, sample_lines = _take_first_lines(unread)
        first_line = sample_chunks[0].lines.start if sample_chunks else 1
        dialect = sniff(source.name, sample_lines, first_line, options, classes)
        # With `--delimiter ';'`, the user says that lines such as 1,250 are one column, whose comma marks decimals.
        is_declared_one_column = options.delimiter == ";" and len(dialect.fields) == 1
        if is_declared_one_column and options.decimal is None and _has_commas_and_no_points(sample_lines[1:]):
            options = options._replace(decimal=Decimal.COMMA)
        body = chain((chunk.starting_at(dialect.start) for chunk in sample_chunks), unread)
        super().__init__(source.name, dialect, options, (chunk for chunk in body if chunk.lines))
        self._stray_quotes = StrayQuotes(source.name, dialect, options, sample_lines, first_line)
        self._expects_odd_lines = False  # this affects only speed, so a race between threads is harmless

    @cached_property
    def _uses_arrow(self) -> bool:
        return self.source.estimated_bytes > arrow.WORTH_LOADING and arrow.available()

    @cached_property
    def _suits_one_column(self) -> bool:
        """Says whether the table is wide and all numbers, so that pyarrow is quicker at it as one long column."""
        is_wide = len(self.fields) > _LONG_ROW and self.dialect.delimiter != SPACES
        return is_wide and self._uses_arrow and all(field.numeric for field in self.fields)

    def parse_each(self, parse: Callable[[Chunk], Parsed], pieces: Iterator[Chunk]) -> Iterator[Parsed]:
        """Parses the chunks in order: on several threads with pyarrow, and on only two if the table is very wide."""
        if not self._uses_arrow:  # NumPy's parser holds the interpreter lock, so threads would gain nothing
            return map(parse, pieces)
        if len(self.fields) > _WIDE_COLUMNS:
            return ordered_map(parse, pieces, most=2)
        return ordered_map(parse, pieces, ahead=2)

    def records(self, piece: Chunk) -> Iterator[Record]:
        """Splits a chunk into records, and stops at one of several lines that may be rows between stray quotes."""
        lines = piece.texts()
        for record in split(lines, piece.lines.start, self.dialect.delimiter):
            if record.span > 1:
                start = record.line - piece.lines.start
                self._stray_quotes.check(record.line, lines[start : start + record.span], record.closed)
            yield record

    def cells_at(self, piece: Chunk, line: int) -> list[str]:
        # The wanted line is nearly always near the end of the chunk, so the chunk is split from its end.
        lines_to_the_end = piece.lines.stop - line
        texts = piece.data.rsplit(b"\n", maxsplit=lines_to_the_end + 1)
        text = texts[-lines_to_the_end - 1].decode().rstrip("\r")  # the last text is the empty one after the final \n
        return next(split([text], line, self.dialect.delimiter)).cells

    def lines_like(self, header: Record, piece: Chunk) -> list[int]:
        wanted = self.dialect.delimiter.join(header.cells)
        if not any(wanted.encode() + end in piece.data for end in (b"\n", b"\r")):  # a quick test before splitting
            return []
        return [line for line, text in zip(piece.lines, piece.texts()) if text == wanted]

    def rows(self, piece: Chunk, types: ColumnTypes) -> Rows:
        """Reads a chunk in the quickest way that works: as it is, without its odd lines, or cell by cell.

        Odd lines are those that are no data: empty rows, comments, and the header over again.
        """
        # A chunk after one with odd lines is likely to have them too, and is not worth converting as it stands.
        rows = None if self._expects_odd_lines else self._convert(piece, types)
        if rows is None:
            rows = self._convert_without_odd_lines(piece, types)
        if rows is None:
            rows = self.careful_reader.read(self.records(piece), types)
        # How a sum rounds depends on the array's memory order, so every reader must give the same order.
        numbers = np.asarray(rows.columns.numbers, order="C" if types.width > _LONG_ROW else "F")
        return rows._replace(columns=rows.columns._replace(numbers=numbers))

    def _convert(self, chunk: Chunk, types: ColumnTypes) -> Rows | None:
        """Converts a chunk of nothing but sound rows with pyarrow or NumPy. Returns None for any other."""
        columns = self._convert_with_quickest_library(chunk, types)
        if columns is None or self._needs_careful_reader(chunk, columns, types):
            return None
        row_count = len(columns.numbers)
        if row_count == len(chunk.lines) and not _has_doubtful_quote(chunk, types.delimiter):
            return Rows(columns, chunk.lines)
        # Rows and lines may not match one to one. That is fine only if line breaks within proper quotes explain it.
        outline = outline_of(chunk, types.delimiter)
        if outline is None or np.count_nonzero(outline.ends_a_row) != row_count:
            return None
        self._stray_quotes.check_chunk(chunk, outline)
        lines = chunk.lines.start + np.flatnonzero(outline.starts_a_row)
        return Rows(columns, lines.data)  # a memoryview gives Python's integers without a copy

    def _convert_with_quickest_library(self, chunk: Chunk, types: ColumnTypes) -> Converted | None:
        """Converts a chunk with pyarrow where it suits, and otherwise with NumPy. Returns None if that fails."""
        if self._suits_one_column and (columns := as_one_column(chunk, types)):
            return columns
        if self._uses_arrow and suits_arrow(chunk, types):
            return with_arrow(chunk, types)
        return with_numpy(chunk, types)

    def _convert_without_odd_lines(self, chunk: Chunk, types: ColumnTypes) -> Rows | None:
        """Converts a chunk without its odd lines: empty rows, comments and repeated headers. Returns None if unsure.

        With one empty row in a hundred, a run on 16 MB takes five times the instructions without this step.
        """
        outline = outline_of(chunk, types.delimiter)
        if outline is None or len(self.fields) == 1:  # in one column, a blank line may be a missing value
            return None
        header = self.dialect.repeatable_header
        header_text = types.delimiter.join(header.cells) if header else ""
        is_odd = find_odd_lines(chunk, outline, types.width, header_text.encode())
        self._expects_odd_lines = bool(is_odd.any())  # a hint for the next chunk
        return None if is_odd.all() else self._convert_apart(chunk, outline, is_odd, types)

    def _convert_apart(self, chunk: Chunk, outline: Outline, is_odd: Array, types: ColumnTypes) -> Rows | None:
        """Gives the odd lines to the careful reader, and the others to a converter. Returns None if either objects.

        `select_lines` numbers both sets of lines afresh from 0, so their line numbers are not those of the file.
        """
        try:
            odd_rows = self.careful_reader.read(self.records(select_lines(chunk, outline, is_odd)), types)
            if odd_rows.lines:  # an odd line is data after all
                return None
            rows = self._convert(select_lines(chunk, outline, ~is_odd), types)
        except (LossError, MarkNeeded):
            return None  # the careful reader then reads the whole chunk, and raises it again with the true line
        if rows is None:
            return None
        lines = chunk.lines.start + np.flatnonzero(~is_odd)  # the true number of each line that was converted
        if len(rows.lines) != len(lines):  # some rows take several lines, so keep the first of each
            lines = lines[np.asarray(rows.lines)]
        return Rows(rows.columns, lines.data, odd_rows.blank_lines, odd_rows.empty_rows)

    def _needs_careful_reader(self, chunk: Chunk, columns: Converted, types: ColumnTypes) -> bool:
        """Says whether pyarrow or NumPy may have accepted what the careful reader would skip, refuse or split."""
        if types.delimiter == SPACES and _has_unusual_spaces(chunk, row_count=len(columns.numbers)):
            return True
        # A comment fails to convert in most tables, but passes for a value in a single column of text.
        if types.width == 1 and columns.texts and b"#" in chunk.data:
            return True
        return any(self._has_suspect_text(column, texts, types) for column, texts in columns.texts.items())

    def _has_suspect_text(self, column: int, texts: TextColumn, types: ColumnTypes) -> bool:
        """Says whether a column of text shows a row that may be no data. The converters accept any text at all."""
        if column in self.dialect.empty_columns:
            return any(map(str.strip, texts.strings()))  # a value stands where none should
        values_repeat = types.text_columns[column]  # then the distinct ones are few, and quick to search
        if self.named and values_repeat and self.fields[column].name in texts.strings():
            return True  # the column's own name is among its values, so the header may have come again
        # The converters notice a row like ,,, only by its missing numbers. With no numbers, any empty cell is suspect.
        return len(types.number_columns) == 0 and not all(map(str.strip, texts.strings()))


def _has_doubtful_quote(chunk: Chunk, delimiter: str) -> bool:
    """Says whether a quote may open a cell after a space, or stay open on the last line. The converters miss both."""
    data = chunk.data
    if b'"' not in data:
        return False
    return _may_have_padded_quote(data, delimiter) or _ends_in_an_open_quote(data, delimiter)


def _may_have_padded_quote(data: bytes, delimiter: str) -> bool:
    """Says whether spaces may stand between the start of a cell and its opening quote, as in: 1, "a"."""
    if b' "' not in data:  # one quick search spares most chunks the three exact ones
        return False
    if data.startswith(b" "):  # the first line has no line end in front of it to search for
        return True
    return any(f'{before} "'.encode() in data for before in (delimiter, "\n", " "))


def _ends_in_an_open_quote(data: bytes, delimiter: str) -> bool:
    last_line_start = data.rfind(b"\n", 0, -1) + 1
    last_record = next(split([data[last_line_start:].decode().rstrip()], 0, delimiter))
    return not last_record.closed


def _has_unusual_spaces(chunk: Chunk, row_count: int) -> bool:
    """Says whether a chunk has white space that the readers split differently: a rare kind, or within quotes."""
    text = chunk.data.decode()
    has_fewer_rows_than_lines = row_count < len(chunk.lines)
    may_quote_a_tab_or_a_line_break = '"' in text and ("\t" in text or has_fewer_rows_than_lines)
    return may_quote_a_tab_or_a_line_break or any(space in text for space in _RARE_SPACES)


def _take_first_lines(unread: Iterator[Chunk]) -> tuple[list[Chunk], list[str]]:
    """Takes chunks off the iterator until it has enough lines to describe the table.

    Returns the chunks that it took, and those first lines.
    """
    taken: list[Chunk] = []
    lines: list[str] = []
    filled_lines = size = 0
    for chunk in unread:
        if not taken and not chunk.data.strip():  # blank lines above the table
            continue
        taken.append(chunk)
        for line in chunk.texts():
            lines.append(line)
            size += len(line) + 1
            if line.strip():
                filled_lines += 1
            if filled_lines >= SAMPLE_ROWS or (filled_lines >= _FEWEST_LINES and size >= _SAMPLE_BYTES):
                return taken, lines
    return taken, lines


def _has_commas_and_no_points(lines: list[str]) -> bool:
    return any("," in line for line in lines) and not any("." in line for line in lines)
