"""An array in a file, read and written by position. A memory map would count against resident memory."""

from __future__ import annotations

import math
import os
import weakref
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import product, takewhile
from threading import RLock
from typing import IO, Any

import numpy as np

from lossctl.core.arrays import Array, Index, Shape

NPY_HEADER_BYTES = 512  # room for any shape
_CALL_COST = 1 << 14  # one more read costs about as much as reading this many more bytes
_LONGEST_DETOUR = 8 << 20
SEEKING = RLock()


def extent(index: Index, shape: Shape) -> Shape:
    """The shape of what the index takes."""
    return tuple(len(range(*part.indices(size))) for part, size in zip(index, shape))


def start_of(index: Index, shape: Shape) -> int:
    """How many values stand before the index, in C order."""
    return sum(part.start * math.prod(shape[axis + 1 :]) for axis, part in enumerate(index))


def tiles(positions: Shape, budget: int) -> Iterator[Index]:
    """Cuts a shape into runs of consecutive positions, none longer than the budget."""
    if not positions:
        yield ()
    elif all(positions):
        split = next(axis for axis in range(len(positions)) if math.prod(positions[axis + 1 :]) <= budget)
        step, size = budget // math.prod(positions[split + 1 :]), positions[split]
        tail = tuple(slice(0, size) for size in positions[split + 1 :])
        for lead in product(*map(range, positions[:split])):
            head = tuple(slice(place, place + 1) for place in lead)
            for start in range(0, size, step):
                yield (*head, slice(start, min(start + step, size)), *tail)


class Stored:
    def __init__(self, file: IO[bytes], shape: Shape, dtype: Any, offset: int = 0, fortran: bool = False) -> None:
        self.file, self.shape, self.offset, self.fortran = file, shape, offset, fortran
        self.dtype = np.dtype(dtype)

    @classmethod
    def temporary(cls, shape: Shape, dtype: Any = np.float64, fortran: bool = False) -> Stored:
        """An array of zeros in a file that goes away with it."""
        import tempfile

        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        stored = cls(file, shape, dtype, fortran=fortran)
        weakref.finalize(stored, file.close)
        return stored

    def __getitem__(self, index: Index) -> Array:
        order = -1 if self.fortran else 1
        index, shape = index[::order], self.shape[::order]
        sizes = extent(index, shape)
        out = np.empty(sizes, self.dtype)
        if not out.size:
            return out.T if self.fortran else out
        axis = self._cheapest_split(sizes, shape)
        offsets = self._offsets(index, shape, axis)
        if sizes[axis + 1 :] == shape[axis + 1 :]:
            for offset, run in zip(offsets, out.reshape(len(offsets), -1).view(np.uint8)):
                self._read(run, offset)
        else:
            span = np.empty((sizes[axis], *shape[axis + 1 :]), self.dtype)
            for offset, run in zip(offsets, out.reshape(-1, *sizes[axis:])):
                self._read(span.reshape(-1).view(np.uint8), offset)
                run[...] = span[(slice(None), *index[axis + 1 :])]
        return out.T if self.fortran else out

    def __setitem__(self, index: Index, values: Array) -> None:
        order = -1 if self.fortran else 1
        index, shape = index[::order], self.shape[::order]
        partial = [axis for axis, size in enumerate(extent(index, shape)) if size != shape[axis]]
        offsets = self._offsets(index, shape, max(partial, default=0))
        in_order = np.ascontiguousarray(values.T if self.fortran else values, self.dtype)
        runs = in_order.reshape(len(offsets), -1).view(np.uint8)
        with SEEKING:
            for offset, run in zip(offsets, runs):
                self.file.seek(offset)
                while len(run):
                    run = run[self.file.write(run.data) :]
            self.file.flush()

    def resize(self, shape: Shape) -> None:
        """What was never written reads as 0."""
        self.shape = shape
        self.file.truncate(self.offset + math.prod(shape) * self.dtype.itemsize)

    def _cheapest_split(self, sizes: Shape, shape: Shape) -> int:
        """Each read spans a slice of this axis and all of the later ones: few long reads, or many short ones."""

        def cost(axis: int) -> float:
            span = sizes[axis] * math.prod(shape[axis + 1 :]) * self.dtype.itemsize
            exact = sizes[axis + 1 :] == shape[axis + 1 :]
            return math.prod(sizes[:axis]) * (span + _CALL_COST) if exact or span <= _LONGEST_DETOUR else math.inf

        return 0 if sizes[1:] == shape[1:] else min(range(len(shape)), key=cost)

    def _offsets(self, index: Index, shape: Shape, axis: int) -> list[int]:
        offsets = [self.offset]
        for outer, part in enumerate(index[: axis + 1]):
            stride = math.prod(shape[outer + 1 :]) * self.dtype.itemsize
            steps = range(*part.indices(shape[outer]))[: 1 if outer == axis else None]
            offsets = [offset + step * stride for offset in offsets for step in steps]
        return offsets

    def _read(self, buffer: Array, offset: int) -> None:
        while len(buffer):  # one call may give less than was asked, and never over 2 GiB
            if hasattr(os, "preadv"):
                count = os.preadv(self.file.fileno(), [buffer.data], offset)
            else:
                with SEEKING:
                    self.file.seek(offset)
                    count = self.file.readinto(buffer.data)  # type: ignore[attr-defined]
            if not count:
                raise EOFError("the file ends before its data does")
            buffer, offset = buffer[count:], offset + count


def load(values: Array | Stored) -> Array:
    """All of the values, in memory."""
    return np.asarray(values[(slice(None),) * len(values.shape)])


class StoredIds(Stored):
    """Ids, written in order. Each piece is as wide as its own longest."""

    @cached_property
    def _pieces(self) -> list[tuple[int, Stored]]:
        return []

    def __setitem__(self, index: Index, values: Array) -> None:
        last = self._pieces[-1][1] if self._pieces else None
        offset = last.offset + math.prod(last.shape) * last.dtype.itemsize if last else 0
        piece = Stored(self.file, values.shape, values.dtype, offset)
        piece[(slice(None),) * values.ndim] = values
        self._pieces.append((index[0].start, piece))

    def __getitem__(self, index: Index) -> Array:
        start, stop, _ = index[0].indices(self.shape[0])
        first = max(bisect_right(self._pieces, start, key=lambda piece: piece[0]) - 1, 0)
        reached = takewhile(lambda piece: piece[0] < max(stop, start + 1), self._pieces[first:])
        return np.concatenate([piece[(slice(max(start - row, 0), stop - row), *index[1:])] for row, piece in reached])


class StoredCells:
    """Columns of text, which move to a temporary file when they grow long."""

    def __init__(self, rows_at_once: int) -> None:
        import tempfile

        self._step = max(rows_at_once, 1)
        self._file = tempfile.SpooledTemporaryFile(1 << 22, "w+", encoding="utf-8")  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def write(self, cells: Array) -> None:
        import json

        for start in range(0, len(cells), self._step):
            print(json.dumps(cells[start : start + self._step].ravel().tolist()), file=self._file)

    def blocks(self) -> Iterator[list[str]]:
        """The cells of some rows at a time, row after row."""
        import json

        self._file.seek(0)
        return map(json.loads, self._file)


class Strided(Stored):
    """A view of another array, whose strides count values."""

    def __init__(self, file: IO[bytes], shape: Shape, dtype: Any, offset: int, strides: Shape) -> None:
        super().__init__(file, shape, dtype, offset)
        self._strides = strides

    def __getitem__(self, index: Index) -> Array:
        out = np.empty(extent(index, self.shape), self.dtype)
        starts = (part.indices(size)[0] for part, size in zip(index, self.shape))
        if out.size:
            self._fill(out, sum(start * stride for start, stride in zip(starts, self._strides)))
        return out

    def _fill(self, out: Array, start: int) -> None:
        """Reads all that lies between its first value and its last, in halves while that is much."""
        reaches = [(size - 1) * stride for size, stride in zip(out.shape, self._strides)]
        span = (sum(reaches) + 1) * self.dtype.itemsize
        if span > _LONGEST_DETOUR:
            axis = max((axis for axis, reach in enumerate(reaches) if reach), key=self._strides.__getitem__)
            first, second = np.split(out, [out.shape[axis] // 2], axis)
            self._fill(first, start)
            self._fill(second, start + first.shape[axis] * self._strides[axis])
            return
        buffer = np.empty(span, np.uint8)
        self._read(buffer, self.offset + start * self.dtype.itemsize)
        out[...] = np.ndarray(
            out.shape, self.dtype, buffer.data, 0, [step * self.dtype.itemsize for step in self._strides]
        )
