"""Fast ways to convert a regular chunk of a table. Each gives up, with None, on anything it is not sure of."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from lossctl.arrays import Array
from lossctl.read import arrow
from lossctl.read.cells import MISSING
from lossctl.read.lines import Chunk
from lossctl.read.records import SPACES
from lossctl.read.table import Names

ARROW_COLUMNS = 1000  # beyond this, pyarrow is slower than NumPy and takes far more memory


class Wanted(NamedTuple):
    delimiter: str
    decimal: str
    width: int
    numbers: Sequence[int]  # the columns to convert
    texts: dict[int, bool]  # the columns to keep as text, and whether their values repeat


class Columns(NamedTuple):
    numbers: Array  # (rows, len(wanted.numbers))
    texts: dict[int, Names]


def with_arrow(chunk: Chunk, wanted: Wanted) -> Columns | None:
    import pyarrow as pa
    from pyarrow import csv

    repeating = pa.dictionary(pa.int32(), pa.string())
    types = {str(column): pa.float64() for column in wanted.numbers}
    types |= {str(column): repeating if repeats else pa.string() for column, repeats in wanted.texts.items()}
    quoted = b'"' in chunk.data
    if wanted.delimiter == SPACES and (b"  " in chunk.data or b"\t" in chunk.data):
        return None
    try:
        table = csv.read_csv(
            pa.BufferReader(chunk.data),
            csv.ReadOptions(False, len(chunk.data) + 1, column_names=list(map(str, range(wanted.width)))),
            csv.ParseOptions(wanted.delimiter, newlines_in_values=quoted),
            csv.ConvertOptions(
                check_utf8=False,
                column_types=types,
                include_columns=list(types),
                null_values=list(MISSING),
                decimal_point=wanted.decimal,
            ),
        )
    except pa.ArrowInvalid:
        return None
    if table.num_rows != len(chunk.lines):
        return None
    arrays = [arrow.single(column) for column in table.columns]
    numbers = np.empty((len(wanted.numbers), table.num_rows))
    for row, array in zip(numbers, arrays):
        row[:] = arrow.numbers(array)
    if wanted.numbers and arrays[0].null_count and np.isnan(numbers).all(axis=0).any():
        return None  # perhaps a row of bare separators
    return Columns(numbers.T, dict(zip(wanted.texts, map(arrow.names, arrays[len(numbers) :]))))


def with_numpy(chunk: Chunk, wanted: Wanted) -> Columns | None:
    lines = chunk.texts()
    if wanted.decimal == ",":
        if wanted.texts or wanted.delimiter == "," or b"." in chunk.data:
            return None
        lines = [line.replace(",", ".") for line in lines]
    numeric = set(wanted.numbers)
    kinds = (
        "f8" if column in numeric else "O" if column in wanted.texts else "U1"
        for column in range(wanted.width)
    )
    runs: list[tuple[str, str, tuple[int]]] = []
    start = 0
    for kind, run in groupby(kinds):
        runs.append((str(start), kind, (len(list(run)),)))
        start += runs[-1][2][0]
    table = load_text(lines, runs, None if wanted.delimiter == SPACES else wanted.delimiter)
    if table is None:
        return None
    numbers = [table[name] for name, kind, _ in runs if kind == "f8"] or [np.empty((len(table), 0))]
    texts = {
        int(name) + offset: Names(table[name][:, offset].tolist())
        for name, kind, (count,) in runs
        if kind == "O"
        for offset in range(count)
    }
    return Columns(np.concatenate(numbers, axis=1), texts)


def load_text(lines: Sequence[str], dtype: Any, delimiter: str | None) -> Array | None:
    """One record for each line, or None."""
    if not lines[0].strip():  # NumPy would warn about a chunk with no data
        return None
    try:
        table = np.loadtxt(lines, dtype, comments=None, delimiter=delimiter, quotechar='"', ndmin=1)
    except ValueError:
        return None
    return table if len(table) == len(lines) else None
