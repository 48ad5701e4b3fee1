"""Batches, or files, of one array, joined along axis 0 without being copied."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from lossctl.core.arrays import Array, Index
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.stored import Stored, extent, tiles
from lossctl.read.container import UNUSABLE, Member, unusable
from lossctl.read.operand import Stream

_HELD_VALUES = 1 << 20


def joined(name: str, pieces: Sequence[Member]) -> Member:
    """The pieces as one array. Single values are stacked."""
    if len(pieces) == 1 or pieces[0].dtype == UNUSABLE:
        return pieces[0]
    if len({(piece.shape[1:], bool(piece.shape), piece.dtype) for piece in pieces}) > 1:
        return unusable(failure(Code.UNREADABLE, f"the batches of {name} differ in shape or dtype"))
    shape = (sum(math.prod(piece.shape[:1]) for piece in pieces), *pieces[0].shape[1:])
    return Member(shape, pieces[0].dtype, lambda: _Joined(pieces, shape))


class _Joined(Stream):
    """Only one piece is open at a time, so it is read on one thread. It may be read in any order."""

    splits_rows = True

    def __init__(self, pieces: Sequence[Member], shape: tuple[int, ...]) -> None:
        self.shape, self._pieces = shape, pieces
        self._starts = [0, *accumulate(math.prod(piece.shape[:1]) for piece in pieces)]
        self._open = (0, _random_access(pieces[0]))

    def __getitem__(self, index: Index) -> Array:
        start, stop, _ = index[0].indices(self.shape[0])
        found = []
        while start < stop:
            number = bisect_right(self._starts, start) - 1
            if self._open[0] != number:
                self._open = (number, _random_access(self._pieces[number]))
            first, end, values = self._starts[number], min(stop, self._starts[number + 1]), self._open[1]
            rows = values[(slice(start - first, end - first), *index[1:])] if values.shape else values[()][None]
            found.append(np.asarray(rows))
            start = end
        return found[0] if len(found) == 1 else np.concatenate(found or [np.empty(extent(index, self.shape))])

    def peek(self, index: Index) -> Array:
        return self[index]

    def materialized(self) -> Array | Stored:
        if math.prod(self.shape) <= _HELD_VALUES or self._pieces[0].dtype.startswith("str"):
            return self[(slice(None),) * len(self.shape)]
        copy = Stored.temporary(self.shape, self[(slice(1),) * len(self.shape)].dtype)
        for tile in tiles(self.shape, _HELD_VALUES):
            copy[tile] = self[tile]
        return copy


def _random_access(piece: Member) -> Array | Stored:
    values = piece.open()
    return values.materialized() if isinstance(values, Stream) else values
