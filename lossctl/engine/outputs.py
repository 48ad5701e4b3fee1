"""Array results. Large ones go to a file, and are released only once the whole input has passed."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import IO

import numpy as np

from lossctl.core.arrays import Array, Index, Shape
from lossctl.core.stored import Stored
from lossctl.engine.blocks import full_index
from lossctl.engine.plan import Block, Job
from lossctl.engine.tiles import BLOCK_VALUES, is_open_ended, tiles

_HELD_VALUES = 1 << 21
NPY_HEADER_BYTES = 512  # room for any shape


class Output:
    """One value for each position or, if `wide`, for each prediction.

    Given `npy_file`, a large result is put straight into that, behind room for its header.
    """

    def __init__(self, job: Job, wide: bool, in_memory: bool, npy_file: IO[bytes] | None = None) -> None:
        self._job, self._wide = job, wide and job.fit.axis is not None
        self.shape = job.fit.shape if self._wide else job.positions
        held = self.size <= _HELD_VALUES or job.fit.stretched or (in_memory and not is_open_ended(self.shape))
        self.file = None if held else npy_file
        self._values: Array | Stored
        if held:
            self._values = np.zeros(self.shape)
        elif npy_file:
            self._values = Stored(npy_file, self.shape, np.float64, NPY_HEADER_BYTES)
        else:
            self._values = Stored.temporary(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def write(self, block: Block, values: Array, skipped: float) -> None:
        """Ignored rows get 0, and skipped rows get `skipped`."""
        if block.kept is not None:
            spread = np.zeros((block.size, *values.shape[1:]))
            spread[block.kept] = values
            if block.skipped is not None:
                spread[block.skipped] = skipped
            values = spread
        sizes = [part.stop - part.start for part in block.tile]
        if self._wide:
            moved = np.moveaxis(values.reshape(*sizes, -1), -1, self._job.fit.axis or 0)
            self._values[full_index(self._job, block.tile)] = moved
        else:
            self._values[block.tile] = values.reshape(sizes)

    def close(self, job: Job) -> None:
        """`job` has the true shapes."""
        self.shape = job.fit.shape if self._wide else job.positions
        if isinstance(self._values, Stored):
            self._values.resize(self.shape)

    def reshape(self, shape: Shape, summed_from: Shape) -> None:
        """A gradient has its operand's own shape. After a broadcast, it is summed back to that."""
        if isinstance(self._values, Stored):
            self._values.resize(shape)
        else:
            axes = tuple(axis for axis, size in enumerate(summed_from) if size != self.shape[axis])
            self._values = np.asarray(self._values.sum(axes) if axes else self._values).reshape(shape)
        self.shape = shape

    def divide(self, divisor: float) -> None:
        for tile in self.tiles(BLOCK_VALUES // 4) if divisor != 1 else ():
            values = self[tile]
            # Where every row is ignored the mean is 0/0, but PyTorch's gradient is 0.
            self._values[tile] = values / divisor if divisor else np.where(values == 0, 0, values / 0)

    def __getitem__(self, index: Index) -> Array:
        return np.asarray(self._values[index])

    def tiles(self, values: int) -> Iterator[Index]:
        return tiles(self.shape, values)

    def array(self) -> Array:
        return self[(slice(None),) * len(self.shape)]


class KeptColumns:
    """The ids and labels that a filter passes on."""

    def __init__(self, rows_at_once: int) -> None:
        import tempfile
        import weakref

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
