"""Batches, or files, of one array, joined along axis 0 without being copied."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from lossctl.core.arrays import Array, Index, Shape
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.stored import Stored, extent, tiles
from lossctl.read.container import UNUSABLE, LazyArray, refused_array
from lossctl.read.operand import Stream

_HELD_VALUES = 1 << 20  # more than this go to a temporary file, to keep memory flat


def joined(name: str, pieces: Sequence[LazyArray]) -> LazyArray:
    """Returns the pieces end to end, as one array. Scalars are stacked into a vector."""
    if len(pieces) == 1:
        return pieces[0]
    if pieces[0].dtype == UNUSABLE:  # opening this piece raises the error that says why it is no array
        return pieces[0]
    if any(piece.shape == () for piece in pieces):
        return stacked(name, pieces)
    return _concatenated(name, pieces, [piece.shape for piece in pieces])


def stacked(name: str, pieces: Sequence[LazyArray]) -> LazyArray:
    """Returns one array with a row for each piece."""
    return _concatenated(name, pieces, [(1, *piece.shape) for piece in pieces])


def _concatenated(name: str, pieces: Sequence[LazyArray], shapes: list[Shape]) -> LazyArray:
    """Joins the pieces along axis 0, taking them to have these shapes. If they do not fit, opening it is an error."""
    dtypes = {"str" if piece.dtype.startswith("str") else piece.dtype for piece in pieces}  # text of any width
    row_shapes = {shape[1:] for shape in shapes}
    if len(dtypes) > 1 or len(row_shapes) > 1:
        return refused_array(failure(Code.UNREADABLE, f"the batches of {name} differ in shape or dtype"))
    starts = [0, *accumulate(shape[0] for shape in shapes)]  # each piece's first row, and then the number of rows
    shape = (starts[-1], *row_shapes.pop())
    return LazyArray(shape, dtypes.pop(), lambda: _Joined(pieces, starts, shape))


class _Joined(Stream):
    """Several pieces, read as one array. Only one is open at a time, so it is read on one thread, but in any order."""

    splits_rows = True

    def __init__(self, pieces: Sequence[LazyArray], starts: list[int], shape: Shape) -> None:
        self.shape, self._pieces, self._starts = shape, pieces, starts
        self._is_stacked = len(pieces[0].shape) < len(shape)
        self._open_number, self._open_values = 0, _open_for_random_access(pieces[0])

    def __getitem__(self, index: Index) -> Array:
        """Reads the rows at the index from each piece that has some of them."""
        start, stop, _ = index[0].indices(self.shape[0])
        arrays = []
        while start < stop:
            piece_number = bisect_right(self._starts, start) - 1
            end = min(stop, self._starts[piece_number + 1])
            arrays.append(self._read(piece_number, start, end, index[1:]))
            start = end
        if not arrays:
            return np.empty(extent(index, self.shape))
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

    def _read(self, piece_number: int, start: int, stop: int, other_axes: Index) -> Array:
        """Reads rows that all lie in one piece. `start` and `stop` are rows of the joined array."""
        if piece_number != self._open_number:
            self._open_number, self._open_values = piece_number, _open_for_random_access(self._pieces[piece_number])
        if self._is_stacked:  # the whole piece is one row
            return np.asarray(self._open_values[other_axes])[np.newaxis]
        first_row = self._starts[piece_number]
        return np.asarray(self._open_values[(slice(start - first_row, stop - first_row), *other_axes)])

    def peek(self, index: Index) -> Array:
        return self[index]

    def materialized(self) -> Array | Stored:
        """Returns all the values: in memory if they are few or are text, and otherwise in a temporary file."""
        if math.prod(self.shape) <= _HELD_VALUES or self._pieces[0].dtype.startswith("str"):
            return self[(slice(None),) * len(self.shape)]
        first_value = self[(slice(1),) * len(self.shape)]  # read only for its dtype
        copy = Stored.temporary(self.shape, first_value.dtype)
        for tile in tiles(self.shape, _HELD_VALUES):
            copy[tile] = self[tile]
        return copy


def _open_for_random_access(piece: LazyArray) -> Array | Stored:
    values = piece.open()
    return values.materialized() if isinstance(values, Stream) else values
