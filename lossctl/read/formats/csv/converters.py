"""The quick ways to convert a chunk of a table: with pyarrow and with NumPy.

Each returns None for a chunk that it might read otherwise than the careful reader does.
"""

from codecs import BOM_UTF8
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from lossctl.core.arrays import Array
from lossctl.read import arrow
from lossctl.read.cells import MISSING
from lossctl.read.formats.csv.decimal_mark import Notation
from lossctl.read.formats.csv.records import SPACES
from lossctl.read.lines import Chunk
from lossctl.read.table import TextColumn

_ARROW_COLUMNS = 2000  # pyarrow spends time and memory on each column of each chunk, so NumPy is quicker beyond this
_NEWLINE = ord("\n")
_NUMBER, _TEXT, _UNREAD = "f8", "O", "U1"  # NumPy's dtype for each kind of column


class ColumnTypes(NamedTuple):
    """Which columns to read, and as what."""

    delimiter: str
    notation: Notation
    width: int
    number_columns: Array  # those to convert, in order
    text_columns: dict[int, bool]  # those to keep as text, and for each, whether its values repeat


class Converted(NamedTuple):
    numbers: Array  # (rows, len(types.number_columns))
    texts: dict[int, TextColumn]


def suits_arrow(chunk: Chunk, types: ColumnTypes) -> bool:
    """Says whether pyarrow splits the chunk quickly, and into the same cells as the careful reader."""
    if types.width > _ARROW_COLUMNS or chunk.data.startswith(BOM_UTF8):  # pyarrow alone would drop a BOM
        return False
    if types.delimiter != SPACES:
        return True
    # pyarrow takes every single space for a separator, and no tab. So it cannot split cells that are padded.
    paddings = (b"  ", b"\t", b"\n ", b" \n", b" \r")
    return not chunk.data.startswith(b" ") and not any(padding in chunk.data for padding in paddings)


def as_one_column(chunk: Chunk, types: ColumnTypes) -> Converted | None:
    """Converts a wide table of numbers by putting each cell on a line of its own, and reshaping the one column.

    At 1,000 columns, that takes 25% fewer instructions. Returns None if the chunk has text, quotes or uneven rows.
    """
    if types.text_columns or b'"' in chunk.data or chunk.data.startswith(BOM_UTF8):  # pyarrow alone would drop a BOM
        return None
    text = np.frombuffer(chunk.data, np.uint8)
    is_a_separator = text == ord(types.delimiter)
    line_ends = np.flatnonzero(text == _NEWLINE)
    separators_by_line = np.split(is_a_separator, line_ends[:-1])  # a chunk ends in \n, which starts no further line
    if any(np.count_nonzero(separators) != types.width - 1 for separators in separators_by_line):
        return None
    # This is data.replace(delimiter, b"\n"), but five times as fast where separators are so dense.
    step_to_newline = np.uint8((_NEWLINE - ord(types.delimiter)) % 256)  # a sum of bytes wraps round at 256
    cell_a_line = chunk._replace(data=(text + is_a_separator * step_to_newline).tobytes())
    column = with_arrow(cell_a_line, types._replace(width=1, number_columns=np.arange(1)))
    cell_count = len(separators_by_line) * types.width
    if column is None or column.numbers.size != cell_count:  # an empty cell is now a blank line, which pyarrow skips
        return None
    return Converted(column.numbers.reshape(-1, types.width).take(types.number_columns, axis=1), {})


def with_arrow(chunk: Chunk, types: ColumnTypes) -> Converted | None:
    """Converts a chunk with pyarrow. Returns None if it fails, or if the careful reader might disagree."""
    table = _arrow_table(chunk, types)
    if table is None or not table.num_rows:
        return None
    numbers = np.empty((table.num_rows, 0))
    if len(types.number_columns):  # `_arrow_table` puts them before the columns of text
        (batch,) = table.select(range(len(types.number_columns))).combine_chunks().to_batches()
        numbers = batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()
    is_missing = np.isnan(numbers)
    if is_missing.any():
        may_be_an_empty_row = is_missing.all(axis=1).any()  # such as ,,, which the careful reader skips
        has_c_style_nan = b"(" in chunk.data and b"nan(" in chunk.data.lower()  # only pyarrow reads C's nan(1)
        if may_be_an_empty_row or has_c_style_nan:
            return None
    texts = {column: arrow.text_column(arrow.as_one_array(table[str(column)])) for column in types.text_columns}
    return Converted(numbers, texts)


def _arrow_table(chunk: Chunk, types: ColumnTypes) -> Any:
    """Parses the columns of numbers and then those of text, each named by its position. Returns None on a fault."""
    import pyarrow as pa
    from pyarrow import csv

    arrow_types = dict.fromkeys(map(str, types.number_columns.tolist()), pa.float64())
    for column, repeats in types.text_columns.items():
        arrow_types[str(column)] = pa.dictionary(pa.int32(), pa.string()) if repeats else pa.string()
    data, has_quotes = chunk.data, b'"' in chunk.data
    # Within a quoted cell, the other readers turn \r\n into \n, and pyarrow would keep it.
    if has_quotes and types.text_columns and b"\r" in data:
        data = data.replace(b"\r\n", b"\n")
    names = list(map(str, range(types.width)))
    reading = csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names)
    parsing = csv.ParseOptions(
        delimiter=types.delimiter, quote_char='"' if has_quotes else False, newlines_in_values=has_quotes
    )
    converting = csv.ConvertOptions(
        check_utf8=False,
        column_types=arrow_types,
        include_columns=list(arrow_types),
        null_values=list(MISSING),
        decimal_point=types.notation.mark,
    )
    try:
        return csv.read_csv(pa.BufferReader(data), reading, parsing, converting)
    except pa.ArrowInvalid:
        return None


def with_numpy(chunk: Chunk, types: ColumnTypes) -> Converted | None:
    """Converts a chunk with numpy.loadtxt. Returns None if a line does not fit the columns."""
    # NumPy reads only decimal points. So any other mark is swapped with the point, and swapped back in the text cells.
    mark = types.notation.mark
    swap_marks = bytes.maketrans(f".{mark}".encode(), f"{mark}.".encode())
    lines = chunk._replace(data=chunk.data.translate(swap_marks)).texts()
    if b'"' in chunk.data:
        lines = [line + "\n" for line in lines]  # a quoted cell keeps its line breaks
    delimiter = None if types.delimiter == SPACES else types.delimiter.translate(swap_marks)

    runs = _runs_of_columns(types)
    record_dtype = [(str(run.start), dtype, (len(run),)) for run, dtype in runs]  # one field for each run
    table = load_text(lines, record_dtype, delimiter)
    if table is None:
        return None
    numbers, texts = _numbers_and_texts(table, runs)
    if mark != ".":
        texts = {column: _translated(cells, swap_marks) for column, cells in texts.items()}
    return Converted(numbers, {column: TextColumn(cells) for column, cells in texts.items()})


def _numbers_and_texts(table: Array, runs: list[tuple[range, str]]) -> tuple[Array, dict[int, list[str]]]:
    """Takes apart a table with one field for each run, into its numbers as (rows, columns) and its columns of text."""
    numbers = [np.empty((len(table), 0))]  # so that there is something to join even if all the columns are text
    texts: dict[int, list[str]] = {}
    for run, dtype in runs:
        cells = table[str(run.start)]  # (rows, columns of the run)
        if dtype == _NUMBER:
            numbers.append(cells)
        elif dtype == _TEXT:
            texts.update(zip(run, cells.T.tolist()))
    return np.concatenate(numbers, axis=1), texts


def _runs_of_columns(types: ColumnTypes) -> list[tuple[range, str]]:
    """Returns each run of neighbouring columns with one dtype, and that dtype. So a wide table needs few fields."""
    dtypes = np.full(types.width, _UNREAD)
    dtypes[types.number_columns] = _NUMBER
    dtypes[list(types.text_columns)] = _TEXT
    later_starts = np.flatnonzero(dtypes[1:] != dtypes[:-1]) + 1  # the columns whose dtype differs from the last
    bounds = [0, *later_starts.tolist(), types.width]
    return [(range(start, stop), str(dtypes[start])) for start, stop in pairwise(bounds)]


def _translated(cells: list[str], table: bytes) -> list[str]:
    """Translates all the cells in one call. They are joined by NUL, which no chunk holds."""
    return "\0".join(cells).encode().translate(table).decode().split("\0")


def load_text(lines: Sequence[str], dtype: Any, delimiter: str | None) -> Array | None:
    """Parses the lines into records of the dtype, leaving out blank ones. Returns None if a line does not fit."""
    if not lines[0].strip():  # NumPy would warn about a chunk with no data
        return None
    try:
        return np.loadtxt(lines, dtype, comments=None, delimiter=delimiter, quotechar='"', ndmin=1)
    except ValueError:
        return None
