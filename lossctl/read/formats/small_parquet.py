"""Reads many small Parquet files as one table, since each part of an input costs more to set up than such a file.

With 500 rows a file, each further file then takes a quarter of the instructions.
"""

import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from lossctl.core.words import counted
from lossctl.read.formats.parquet import ArrowTable

# A file beyond either of these is a part of its own, of which only the columns in use are read.
_SMALL_BYTES, _SMALL_ROWS = 1 << 20, 10_000
_JOINED_BYTES = 4 << 20  # of decoded tables, held at once


class JoinedFiles(ArrowTable):
    """Files with the same columns, end to end."""

    def __init__(self, tables: dict[str, Any]) -> None:
        self.files = list(tables)
        self._first_rows = [0, *accumulate(map(len, tables.values()))]
        self._table = pa.concat_tables(tables.values()).combine_chunks()
        super().__init__(f"{self.files[0]} and {counted(len(self.files) - 1, 'more file')}")

    def origin(self, row: int) -> tuple[str, int]:
        """Returns the file that a row came from, and its number there."""
        number = bisect_right(self._first_rows, row) - 1
        return self.files[number], row - self._first_rows[number]

    def _place(self, row: int) -> str:
        file, row = self.origin(row)
        return f"{file} row {row}"

    def _schema_and_length(self) -> tuple[Any, int]:
        return self._table.schema, len(self._table)

    def _record_batches(self, columns: Sequence[int] | None, rows: int) -> Iterator[Any]:
        yield from self._table.to_reader(rows)


def joined_where_small(files: Iterable[str]) -> Iterator[JoinedFiles | str]:
    """Yields each run of small Parquet files with the same columns as one table, and any other file as its path."""
    small_tables: dict[str, Any] = {}
    schema, size = None, 0
    for file in files:
        table = _small_table(file)
        if small_tables and (table is None or table.schema != schema or size > _JOINED_BYTES):
            yield from _joined(small_tables)
            small_tables, size = {}, 0
        if table is None:
            yield file
        else:
            small_tables[file], schema = table, table.schema
            size += table.get_total_buffer_size()
    yield from _joined(small_tables)


def _joined(tables: dict[str, Any]) -> Iterable[JoinedFiles | str]:
    """Joins tables that have one schema. Where that does not suit, it returns their paths, to be read one by one."""
    paths = list(tables)
    if len(paths) < 2:
        return paths
    types = next(iter(tables.values())).schema.types
    if any(pa.types.is_nested(kind) or pa.types.is_dictionary(kind) for kind in types):
        return paths  # the lengths of lists, and the codes of categories, may differ from file to file
    return [JoinedFiles(tables)]


def _small_table(path: str) -> Any:
    """Reads a small Parquet file whole. Any other file gives None, and its own reader reports what is wrong with it."""
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > _SMALL_BYTES:
            return None
        with pa.OSFile(path) as stream:
            file = parquet.ParquetFile(stream, pre_buffer=False, page_checksum_verification=True)
            return file.read(use_threads=False) if 0 < file.metadata.num_rows <= _SMALL_ROWS else None
    except (OSError, ValueError, pa.ArrowException):
        return None
