"""An array in a file, read and written by position. A memory map would count against resident memory."""

from __future__ import annotations

import math
import os
import weakref
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import product
from threading import RLock
from typing import IO, Any

import numpy as np

from lossctl.core.arrays import Array, Index, Shape

NPY_HEADER_BYTES = 512  # room for any shape
_READ_COST_BYTES = 1 << 14  # one more read costs about as much as reading this many more bytes
_MOST_BUFFER_BYTES = 8 << 20  # of a read that takes in values which were not asked for
_MOST_HELD_TEXT = 4 << 20  # bytes of cells that stay in memory
SEEKING = RLock()  # held from a seek until its read or write is done, since threads share a file's position


def extent(index: Index, shape: Shape) -> Shape:
    """Returns the shape of what the index selects from an array of this shape."""
    return tuple(len(range(*selection.indices(size))) for selection, size in zip(index, shape))


def start_of(index: Index, shape: Shape) -> int:
    """Returns how many values stand before the first one that the index selects, in C order."""
    return sum(selection.start * math.prod(shape[axis + 1 :]) for axis, selection in enumerate(index))


def tiles(shape: Shape, most_values: int) -> Iterator[Index]:
    """Cuts an array of this shape into consecutive pieces of at most `most_values` values, and yields their indices."""
    if not shape:
        yield ()
        return
    if 0 in shape:
        return
    # A tile takes one entry of each earlier axis, a range of the split axis, and the later axes whole.
    split_axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= most_values)
    step = most_values // math.prod(shape[split_axis + 1 :])
    later_axes = tuple(slice(0, size) for size in shape[split_axis + 1 :])
    for entries in product(*map(range, shape[:split_axis])):
        earlier_axes = tuple(slice(entry, entry + 1) for entry in entries)
        for start in range(0, shape[split_axis], step):
            yield (*earlier_axes, slice(start, min(start + step, shape[split_axis])), *later_axes)


class Stored:
    """An array whose values lie in a file from byte `offset` on. It is indexed with one slice for each axis."""

    def __init__(self, file: IO[bytes], shape: Shape, dtype: Any, offset: int = 0, fortran: bool = False) -> None:
        self.file, self.shape, self.offset, self.fortran = file, shape, offset, fortran
        self.dtype = np.dtype(dtype)

    @classmethod
    def temporary(cls, shape: Shape, dtype: Any = np.float64, fortran: bool = False) -> Stored:
        """Returns an array in a temporary file, which is removed when the array is.

        The file starts empty, so write values before reading them, or call `resize`, which fills it with zeros.
        """
        import tempfile

        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        stored = cls(file, shape, dtype, fortran=fortran)
        weakref.finalize(stored, file.close)
        return stored

    def __getitem__(self, index: Index) -> Array:
        if self.fortran:  # the same bytes hold the transposed array in C order
            return self._read_in_c_order(index[::-1], self.shape[::-1]).T
        return self._read_in_c_order(index, self.shape)

    def _read_in_c_order(self, index: Index, shape: Shape) -> Array:
        """Reads what the index selects, in runs of consecutive bytes."""
        sizes = extent(index, shape)
        result = np.empty(sizes, self.dtype)
        if not result.size:
            return result
        axis = self._cheapest_split(sizes, shape)
        offsets = self._offsets(index, shape, axis)
        if sizes[axis + 1 :] == shape[axis + 1 :]:  # every value of a run is wanted
            runs = result.reshape(len(offsets), -1).view(np.uint8)  # a view, so reading into it fills `result`
            for offset, run in zip(offsets, runs):
                self._read(run, offset)
            return result
        # Each run also holds values that were not asked for, so it is read into a buffer and cut from there.
        buffer = np.empty((sizes[axis], *shape[axis + 1 :]), self.dtype)
        parts_of_result = result.reshape(-1, *sizes[axis:])  # likewise a view, with a part for each run
        for offset, part in zip(offsets, parts_of_result):
            self._read(buffer.reshape(-1).view(np.uint8), offset)
            part[...] = buffer[(slice(None), *index[axis + 1 :])]
        return result

    def __setitem__(self, index: Index, values: Array) -> None:
        """Writes the values to their place in the file, in runs of consecutive bytes."""
        shape = self.shape
        if self.fortran:
            index, shape, values = index[::-1], shape[::-1], values.T
        # The axes after the last partly taken one are whole, so from that axis on the values are consecutive.
        partly_taken = [axis for axis, size in enumerate(extent(index, shape)) if size != shape[axis]]
        offsets = self._offsets(index, shape, split=max(partly_taken, default=0))
        runs = np.ascontiguousarray(values, self.dtype).reshape(len(offsets), -1).view(np.uint8)
        with SEEKING:
            for offset, run in zip(offsets, runs):
                self.file.seek(offset)
                while len(run):  # one call may write less than it was given
                    written = self.file.write(run.data)
                    run = run[written:]
            self.file.flush()

    def resize(self, shape: Shape) -> None:
        """Gives the array another shape, and its file the size to match. What was never written reads as 0."""
        self.shape = shape
        self.file.truncate(self.offset + math.prod(shape) * self.dtype.itemsize)

    def _cheapest_split(self, sizes: Shape, shape: Shape) -> int:
        """Chooses the axis at which to split a selection of these sizes into runs of consecutive bytes.

        One run covers that axis and all later ones. An early axis gives a few long runs, which may take in values that
        are not wanted. A late axis gives many short runs.
        """

        def cost(axis: int) -> float:
            """Estimates, in bytes, the work of reading in runs that start at this axis."""
            reads = math.prod(sizes[:axis])
            run_bytes: int = sizes[axis] * math.prod(shape[axis + 1 :]) * self.dtype.itemsize
            needs_a_buffer = sizes[axis + 1 :] != shape[axis + 1 :]
            if needs_a_buffer and run_bytes > _MOST_BUFFER_BYTES:
                return math.inf
            return reads * (run_bytes + _READ_COST_BYTES)

        if sizes[1:] == shape[1:]:  # the usual case of whole rows, which are one run
            return 0
        return min(range(len(shape)), key=cost)

    def _offsets(self, index: Index, shape: Shape, split: int) -> list[int]:
        """Returns the byte at which each run starts. Each selected entry of the axes before `split` has a run."""
        offsets = [self.offset]
        for axis, selection in enumerate(index[: split + 1]):
            stride = math.prod(shape[axis + 1 :]) * self.dtype.itemsize
            entries = range(*selection.indices(shape[axis]))
            if axis == split:  # a run covers this axis, so only its start matters
                entries = entries[:1]
            offsets = [offset + entry * stride for offset in offsets for entry in entries]
        return offsets

    def _read(self, buffer: Array, offset: int) -> None:
        """Fills a buffer of bytes from the file, starting at byte `offset`."""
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
    """Returns all of the values as an array in memory."""
    return np.asarray(values[(slice(None),) * len(values.shape)])


class StoredIds(Stored):
    """Text ids in a file, which are written in order, piece by piece. Each piece is as wide as its own longest id."""

    @cached_property
    def _pieces(self) -> list[tuple[int, Stored]]:
        """The pieces so far, each with the row at which it starts."""
        return []

    def __setitem__(self, index: Index, values: Array) -> None:
        """Appends the ids of the next rows as a new piece."""
        offset = 0
        if self._pieces:
            _, last = self._pieces[-1]
            offset = last.offset + math.prod(last.shape) * last.dtype.itemsize
        piece = Stored(self.file, values.shape, values.dtype, offset)
        piece[(slice(None),) * values.ndim] = values
        self._pieces.append((index[0].start, piece))

    def __getitem__(self, index: Index) -> Array:
        """Reads a range of rows from the pieces that hold them."""
        start, stop, _ = index[0].indices(self.shape[0])
        pieces_begun = bisect_right(self._pieces, start, key=lambda first_row_and_piece: first_row_and_piece[0])
        first_piece = max(pieces_begun - 1, 0)  # the last to begin at or before `start`
        arrays: list[Array] = []
        for first_row, piece in self._pieces[first_piece:]:
            if arrays and first_row >= stop:  # one piece is read even for no rows, to give the dtype
                break
            rows = slice(max(start - first_row, 0), stop - first_row)
            arrays.append(piece[(rows, *index[1:])])
        return np.concatenate(arrays)


class StoredCells:
    """Columns of text, which move to a temporary file when they grow long."""

    def __init__(self, rows_at_once: int) -> None:
        """Starts with no rows. They will be read back in groups of at most `rows_at_once`."""
        import tempfile

        self._rows_at_once = max(rows_at_once, 1)
        self._file = tempfile.SpooledTemporaryFile(_MOST_HELD_TEXT, "w+", encoding="utf-8")  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def write(self, cells: Array) -> None:
        """Appends rows of cells, as one line of JSON for each `rows_at_once` of them."""
        import json

        for start in range(0, len(cells), self._rows_at_once):
            print(json.dumps(cells[start : start + self._rows_at_once].ravel().tolist()), file=self._file)

    def blocks(self) -> Iterator[list[str]]:
        """Reads the cells back, as one flat list for each group of rows that was written together."""
        import json

        self._file.seek(0)
        return map(json.loads, self._file)


class Strided(Stored):
    """A stored array whose values are not consecutive, such as a transposed tensor. Its strides count values."""

    def __init__(self, file: IO[bytes], shape: Shape, dtype: Any, offset: int, strides: Shape) -> None:
        super().__init__(file, shape, dtype, offset)
        self._strides = strides

    def __getitem__(self, index: Index) -> Array:
        """Reads what the index selects."""
        result = np.empty(extent(index, self.shape), self.dtype)
        starts = (range(size)[selection].start for selection, size in zip(index, self.shape))
        if result.size:
            self._fill(result, sum(start * stride for start, stride in zip(starts, self._strides)))
        return result

    def _fill(self, result: Array, start: int) -> None:
        """Fills `result` from the file. Its first value lies `start` values after the array's own first value.

        One read takes in every byte from the first value to the last. If that is too many bytes, `result` is split in
        two, and each half is filled on its own.
        """
        # How far the last value lies from the first, along each axis.
        distances = [(size - 1) * stride for size, stride in zip(result.shape, self._strides)]
        byte_count = (sum(distances) + 1) * self.dtype.itemsize
        if byte_count > _MOST_BUFFER_BYTES:
            divisible = [axis for axis, distance in enumerate(distances) if distance]
            axis = max(divisible, key=lambda axis: self._strides[axis])  # so that the halves overlap least in the file
            first, second = np.split(result, [result.shape[axis] // 2], axis)
            self._fill(first, start)
            self._fill(second, start + first.shape[axis] * self._strides[axis])
            return
        buffer = np.empty(byte_count, np.uint8)
        self._read(buffer, self.offset + start * self.dtype.itemsize)
        byte_strides = [stride * self.dtype.itemsize for stride in self._strides]
        result[...] = np.ndarray(result.shape, self.dtype, buffer.data, strides=byte_strides)
