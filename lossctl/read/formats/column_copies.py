"""Copies the columns of a wide Parquet file to a temporary one, from which whole rows can be read in little memory.

pyarrow holds pages for each column that it has open. Reading 500 × 20,000 values directly takes 494 MB, and with the
copy under 200 MB.
"""

import tempfile
import weakref
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from threading import Lock
from typing import Any

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.stored import Stored


class ColumnCopies:
    """Groups of columns of numbers, each stored as an array of shape (rows, its columns)."""

    def __init__(self, length: int) -> None:
        self._length = length
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock, self._reserved_bytes = Lock(), 0
        self._groups: list[Stored] = []
        self._places: dict[int, tuple[int, int]] = {}  # each column's group, and its place within that

    def __contains__(self, column: int) -> bool:
        return column in self._places

    def add(self, columns: Sequence[int], record_batches: Iterable[Any]) -> Stored:
        """Copies a group of columns from the record batches that hold just them, and returns the copy.

        Several threads may add their groups at once.
        """
        matrices = (batch.to_tensor(null_to_nan=True, row_major=False).to_numpy() for batch in record_batches)
        first = next(matrices)
        group = self._reserve(columns, first.dtype)
        start = 0
        for matrix in chain([first], matrices):
            group[start : start + len(matrix), :] = matrix
            start += len(matrix)
        return group

    def _reserve(self, columns: Sequence[int], dtype: np.dtype[Any]) -> Stored:
        """Sets aside room for a group at the end of the file."""
        with self._lock:
            group = Stored(self._file, (self._length, len(columns)), dtype, offset=self._reserved_bytes)
            self._reserved_bytes += self._length * len(columns) * dtype.itemsize
            self._places |= {column: (len(self._groups), place) for place, column in enumerate(columns)}
            self._groups.append(group)
        return group

    def reader(self, columns: Sequence[int]) -> Callable[[slice], Array]:
        """Returns a function that reads a range of rows of these columns, as (rows, columns)."""
        places = [self._places[column] for column in columns]
        groups = {number: self._groups[number] for number, _ in places}
        starts = {}  # where each group's columns start, once the groups stand side by side
        width = 0
        for number, group in groups.items():
            starts[number] = width
            width += group.shape[1]
        picked = np.array([starts[number] + place for number, place in places])

        def read(rows: slice) -> Array:
            side_by_side = np.hstack([group[rows, :] for group in groups.values()])
            return side_by_side.take(picked, axis=1)

        return read
