"""Array results. Large ones go to a temporary file, and are released only once the whole input has passed."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from lossctl.arrays import Array, Index, Shape
from lossctl.engine.blocks import full_index
from lossctl.engine.tiles import tiles
from lossctl.job import Block, Job
from lossctl.stored import Stored

_HELD_VALUES = 1 << 21


class Output:
    """One value for each position or, if `wide`, for each prediction."""

    def __init__(self, job: Job, wide: bool, in_memory: bool) -> None:
        self._job, self._wide = job, wide and job.fit.axis is not None
        self.shape = job.fit.shape if self._wide else job.positions
        size = math.prod(self.shape)
        held = size <= _HELD_VALUES or job.fit.stretched or (in_memory and size < 1 << 40)
        self._values: Array | Stored = np.zeros(self.shape) if held else Stored.temporary(self.shape)
        self.divisor = 1.0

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
            self._values.shape = self.shape
            self._values.file.truncate(math.prod(self.shape) * 8)

    def reshape(self, shape: Shape, summed_from: Shape | None = None) -> None:
        """A gradient has its operand's own shape. After a broadcast, it is summed back to that."""
        if isinstance(self._values, Stored):
            self._values.shape = shape
        else:
            axes = tuple(axis for axis, size in enumerate(summed_from or ()) if size != self.shape[axis])
            self._values = (self._values.sum(axes) if axes else self._values).reshape(shape)
        self.shape = shape

    def __getitem__(self, index: Index) -> Array:
        values = np.asarray(self._values[index])
        with np.errstate(all="ignore"):
            # Where every row is ignored the mean is 0/0, but PyTorch's gradient is 0.
            return (
                values
                if self.divisor == 1
                else values / self.divisor
                if self.divisor
                else np.where(values == 0, 0, values / 0)
            )

    def tiles(self, values: int) -> Iterator[Index]:
        return tiles(self.shape, values)

    def array(self) -> Array:
        return self[(slice(None),) * len(self.shape)]


class KeptColumns:
    """The ids and labels that a filter passes on."""

    def __init__(self) -> None:
        import tempfile
        import weakref

        self._file = tempfile.SpooledTemporaryFile(1 << 22, "w+", encoding="utf-8")  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def write(self, cells: Array) -> None:
        import json

        print(json.dumps(cells.reshape(len(cells), -1).T.tolist()), file=self._file)

    def blocks(self) -> Iterator[list[list[str]]]:
        """Some rows at a time, as columns."""
        import json

        self._file.seek(0)
        return map(json.loads, self._file)
