"""Reads CSV, TSV and text in columns, one chunk of lines at a time."""

from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from itertools import chain

import numpy as np

from lossctl.core.errors import LossError
from lossctl.core.options import Decimal
from lossctl.core.threads import ordered_map
from lossctl.read import arrow
from lossctl.read.container import SAMPLE_ROWS
from lossctl.read.formats.csv.careful import Blanks, Rows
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
from lossctl.read.formats.csv.outline import find_odd_lines, outline_of, select_lines
from lossctl.read.formats.csv.quotes import StrayQuotes
from lossctl.read.formats.csv.records import SPACES, Record, split
from lossctl.read.formats.csv.separators import with_quotes_as_text
from lossctl.read.lines import Chunk, chunks
from lossctl.read.options import ReadOptions
from lossctl.read.source import Source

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
        self.source = source
        rest = chunks(source, options, quoting=options.quotes is not False)
        if options.quotes is False:
            rest = with_quotes_as_text(rest, options)
        head, lines = _first_lines(rest)
        first_line = head[0].lines.start if head else 1
        dialect = sniff(source.name, lines, first_line, options, classes)
        if options.decimal is None and options.delimiter == ";" and len(dialect.fields) == 1:
            options = _with_decimal_commas(options, lines)
        body = chain((chunk.starting_at(dialect.start) for chunk in head), rest)
        super().__init__(source.name, dialect, options, (chunk for chunk in body if chunk.lines))
        self._stray_quotes = StrayQuotes(source.name, dialect, options, lines, first_line)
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
        if not self._uses_arrow:  # NumPy's parser holds the interpreter lock, so threads would gain nothing
            return map(parse, pieces)
        if len(self.fields) > _WIDE_COLUMNS:
            return ordered_map(parse, pieces, most=2)
        return ordered_map(parse, pieces, ahead=2)

    def records(self, piece: Chunk) -> Iterator[Record]:
        lines = piece.texts()
        for record in split(lines, piece.lines.start, self.dialect.delimiter):
            if record.span > 1:
                start = record.line - piece.lines.start
                self._stray_quotes.check(record, lines[start : start + record.span])
            yield record

    def cells_at(self, piece: Chunk, line: int) -> list[str]:
        lines_after = piece.lines.stop - line
        text = piece.data.rsplit(b"\n", lines_after + 1)[-lines_after - 1]  # it is nearly always near the end
        return next(split([text.decode().rstrip("\r")], line, self.dialect.delimiter)).cells

    def lines_like(self, header: Record, piece: Chunk) -> list[int]:
        wanted = self.dialect.delimiter.join(header.cells)
        if not any(wanted.encode() + end in piece.data for end in (b"\n", b"\r")):
            return []
        return [line for line, text in zip(piece.lines, piece.texts()) if text == wanted]

    def rows(self, piece: Chunk, types: ColumnTypes) -> Rows:
        """Reads a chunk in the quickest way that works: as it is, without its odd lines, or cell by cell."""
        # A chunk after one with odd lines is likely to have them too, and is not worth converting as it stands.
        rows = None if self._expects_odd_lines else self._convert(piece, types)
        rows = rows or self._convert_without_odd_lines(piece, types)
        rows = rows or self.careful.read(self.records(piece), types)
        # How a sum rounds depends on the array's memory order, so every reader must give the same order.
        numbers = np.asarray(rows.columns.numbers, order="C" if types.width > _LONG_ROW else "F")
        return rows._replace(columns=rows.columns._replace(numbers=numbers))

    def _convert(self, chunk: Chunk, types: ColumnTypes) -> Rows | None:
        """Converts a chunk of nothing but sound rows with pyarrow or NumPy. Returns None for any other."""
        convert = with_arrow if self._uses_arrow and suits_arrow(chunk, types) else with_numpy
        columns = as_one_column(chunk, types) if self._suits_one_column else None
        columns = columns or convert(chunk, types)
        if columns is None or self._needs_careful_reader(chunk, columns, types):
            return None
        if len(columns.numbers) == len(chunk.lines) and not _has_doubtful_quote(chunk, types.delimiter):
            return Rows(columns, chunk.lines, Blanks([], []))
        # Rows and lines may not match one to one. That is fine only if line breaks within proper quotes explain it.
        outline = outline_of(chunk, types.delimiter)
        if outline is None or np.count_nonzero(outline.ends_a_row) != len(columns.numbers):
            return None
        self._stray_quotes.check_chunk(chunk, outline)
        lines = chunk.lines.start + np.flatnonzero(outline.starts_a_row)
        return Rows(columns, lines.data, Blanks([], []))

    def _convert_without_odd_lines(self, chunk: Chunk, types: ColumnTypes) -> Rows | None:
        """Takes out the lines that seem to be no data and, if the careful reader agrees, converts the rest.

        With one empty row in a hundred, a run on 16 MB takes five times the instructions without this step.
        """
        outline = outline_of(chunk, types.delimiter)
        if outline is None or len(self.fields) == 1:  # in one column, a blank line may be a missing value
            return None
        header = self.dialect.header
        header_text = types.delimiter.join(header.cells) if header and not self.dialect.counts_from_zero else ""
        is_odd = find_odd_lines(chunk, outline, types.width, header_text.encode())
        self._expects_odd_lines = bool(is_odd.any())
        if is_odd.all():
            return None

        try:
            skipped = self.careful.read(self.records(select_lines(chunk, outline, is_odd)), types)
            if skipped.lines:  # an odd line is data after all
                return None
            rows = self._convert(select_lines(chunk, outline, ~is_odd), types)
        except (LossError, MarkNeeded):  # the selected lines are renumbered, so the error would name a wrong line
            return None
        if rows is None:
            return None
        kept_lines = chunk.lines.start + np.flatnonzero(~is_odd)
        lines = kept_lines if len(rows.lines) == len(kept_lines) else kept_lines[np.asarray(rows.lines)]
        return Rows(rows.columns, lines.data, skipped.blanks)

    def _needs_careful_reader(self, chunk: Chunk, columns: Converted, types: ColumnTypes) -> bool:
        """Whether a converter may have accepted what the careful reader would skip, refuse or split otherwise."""
        if types.delimiter == SPACES and _has_unusual_spaces(chunk, len(columns.numbers)):
            return True
        if columns.texts and types.width == 1 and b"#" in chunk.data:
            return True  # it may be a comment
        for column, names in columns.texts.items():
            if column in self.dialect.empty_columns:
                if any(map(str.strip, names.strings())):
                    return True  # a value stands where none should
            elif self.named and types.texts[column] and self.fields[column].name in names.strings():
                return True  # it may be the header again
            elif not len(types.numbers) and not all(map(str.strip, names.strings())):
                return True  # it may be a row of empty cells
        return False


def _has_doubtful_quote(chunk: Chunk, delimiter: str) -> bool:
    """Whether a quote may open a cell after padding, or stay open on the last line. No converter notices either."""
    data = chunk.data
    if b'"' not in data:
        return False
    if b' "' in data:
        padded_quotes = (f'{before} "'.encode() for before in (delimiter, "\n", " "))
        if data.startswith(b" ") or any(padded_quote in data for padded_quote in padded_quotes):
            return True
    last_line = data[data.rfind(b"\n", 0, -1) + 1 :].decode().rstrip()
    last_record = next(split([last_line], first=0, delimiter=delimiter))
    return not last_record.closed


def _has_unusual_spaces(chunk: Chunk, rows: int) -> bool:
    """Whether a table of spaces has white space that the readers treat differently: a rare kind, or within quotes."""
    text = chunk.data.decode()
    may_be_quoted = '"' in text and ("\t" in text or rows < len(chunk.lines))
    return may_be_quoted or any(space in text for space in _RARE_SPACES)


def _first_lines(pieces: Iterator[Chunk]) -> tuple[list[Chunk], list[str]]:
    """Returns the chunks that were drawn for a sample of the table, and the sample's lines."""
    head: list[Chunk] = []
    lines: list[str] = []
    filled_lines = size = 0
    for chunk in pieces:
        if not head and not chunk.data.strip():
            continue
        head.append(chunk)
        for line in chunk.texts():
            lines.append(line)
            filled_lines += bool(line.strip())
            size += len(line) + 1
            if filled_lines >= _FEWEST_LINES and (filled_lines >= SAMPLE_ROWS or size >= _SAMPLE_BYTES):
                return head, lines
    return head, lines


def _with_decimal_commas(options: ReadOptions, lines: list[str]) -> ReadOptions:
    """Returns the options with a decimal comma, if the lines below the first have commas and no points.

    `--delimiter ';'` is how the user says that lines such as 1,250 are one column.
    """
    is_meant = any("," in line for line in lines[1:]) and not any("." in line for line in lines[1:])
    return options._replace(decimal=Decimal.COMMA) if is_meant else options
