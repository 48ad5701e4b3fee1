"""Parquet, in small batches."""

import math
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import numpy as np

from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.words import quoted
from lossctl.read import arrow
from lossctl.read.columnar import arrays_from, field_from
from lossctl.read.container import SAMPLE_ROWS, Field, FieldSelection, PythonRows, RowIndex
from lossctl.read.names import UNNAMED
from lossctl.read.source import Source
from lossctl.read.table import Batch, Table

_BATCH_VALUES = 1 << 19
_MANY_COLUMNS = 200


class Parquet(Table):
    source: Source

    def __init__(self, source: Source) -> None:
        if not arrow.available():
            raise failure(Code.UNREADABLE, f"{source.name} is Parquet, which needs pyarrow: pip install pyarrow")
        self.source, self.name = source, source.name
        self._handle: Any = source.seekable()
        if source.is_file and isinstance(self._handle.name, str):
            import pyarrow as pa

            self._handle = pa.OSFile(self._handle.name)  # it reads without the interpreter lock
            source.on_close(self._handle.close)
        file = self._open()
        rows = SAMPLE_ROWS if file.metadata.num_columns <= _MANY_COLUMNS else 32
        first = next(file.iter_batches(batch_size=rows, use_threads=False), None)
        if first is None:
            raise failure(Code.UNREADABLE, f"{self.name} has no rows of data")
        self.fields = [_field(name, column) for name, column in zip(first.schema.names, first.columns)]
        lists = {name: column for name, column in zip(self.names, first.columns) if hasattr(column, "offsets")}
        self._lengths = {name: np.diff(column.offsets.to_pylist()).tolist() for name, column in lists.items()}
        self.index = _range_index(file)

    def _open(self, **options: Any) -> Any:
        from pyarrow import parquet

        # With its default buffering, pyarrow holds whole row groups in memory.
        return parquet.ParquetFile(
            self._handle, pre_buffer=False, buffer_size=1 << 18, page_checksum_verification=True, **options
        )

    def list_lengths(self) -> dict[str, list[int]]:
        return {name: lengths for name, lengths in self._lengths.items() if len(set(lengths)) > 1}

    def python_rows(self, names: Sequence[str]) -> Iterator[PythonRows]:
        return ((batch.to_pydict(), None) for batch in self._open().iter_batches(SAMPLE_ROWS, columns=list(names)))

    def read_batches(self, selections: Sequence[FieldSelection]) -> Generator[Batch]:
        used = sorted(
            {position for selection in selections for position in selection.fields if not self._is_index(position)}
        )
        if len(set(self.names)) < len(self.names):
            for name in (self.names[position] for position in used if self.names.count(self.names[position]) > 1):
                raise failure(Code.UNREADABLE, f"{self.name} has several columns named {quoted(name)}; rename them")
        coded = [
            self.names[position] for selection in selections if selection.vocabulary for position in selection.fields
        ]
        width = sum(math.prod(self.fields[position].cell) for position in used)
        batches = self._open(read_dictionary=coded).iter_batches(
            max(_BATCH_VALUES // max(width, 8), 1), columns=[self.names[position] for position in used]
        )
        start = 0
        for batch in batches:
            yield self._convert(batch, selections, start)
            start += len(batch)

    def _is_index(self, position: int) -> bool:
        return self.index_added and position == len(self.fields) - 1

    def _convert(self, batch: Any, selections: Sequence[FieldSelection], start: int) -> Batch:
        def column(position: int) -> Any:
            if self.index and self._is_index(position):
                return arrow.of_range(self.index.values[start : start + len(batch)])
            return batch.column(self.names[position])

        return Batch(arrays_from(selections, self.fields, column, lambda row: f"{self.name} row {start + row}"))


def _range_index(file: Any) -> RowIndex | None:
    """pandas saves a RangeIndex only as its three numbers, which other writers pass on even after a filter."""
    try:
        (index,) = file.schema_arrow.pandas_metadata["index_columns"]
        rows = range(index["start"], index["stop"], index["step"])
        return RowIndex(str(index["name"] or UNNAMED), rows) if len(rows) == file.metadata.num_rows else None
    except (TypeError, KeyError, ValueError, OverflowError):
        return None


def _field(name: str, column: Any) -> Field:
    from pyarrow import types

    if arrow.is_time(column.type):
        return field_from(name, arrow.as_strings(column).to_pylist())
    inner = column.type
    while hasattr(inner, "value_type"):
        inner = inner.value_type
    if types.is_temporal(inner) or types.is_nested(inner):
        return Field(name, "other")
    return field_from(name, (column.slice(0, 2) if types.is_nested(column.type) else column).to_pylist())
