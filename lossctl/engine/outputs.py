"""Array results. Large ones go to a file, and are released only once the whole input has passed."""

import math
from typing import IO

import numpy as np

from lossctl.core.arrays import Array, Shape
from lossctl.core.stored import NPY_HEADER_BYTES, Stored, tiles
from lossctl.engine.block import Block
from lossctl.engine.plan import Plan
from lossctl.engine.tiles import full_index

_HELD_VALUES = 1 << 21
_STEP_VALUES = 1 << 18


class ArrayOutput:
    """One value for each position or, if `wide`, for each prediction. Any thread may write its block.

    Given `npy_file`, a large result is put straight into that, behind room for its header.
    """

    def __init__(self, plan: Plan, wide: bool, in_memory: bool, npy_file: IO[bytes] | None = None) -> None:
        self._wide = wide and bool(plan.fit.axes)
        shape = self._shape(plan)
        self.values: Array | Stored
        if math.prod(shape) <= _HELD_VALUES or plan.fit.stretched or (in_memory and not plan.open_ended):
            self.values = np.zeros(shape)
        elif npy_file:
            self.values = Stored(npy_file, shape, np.float64, NPY_HEADER_BYTES)
        else:
            self.values = Stored.temporary(shape)

    def _shape(self, plan: Plan) -> Shape:
        return plan.fit.shape if self._wide else plan.positions

    def write(self, block: Block, values: Array, skipped: float) -> None:
        """Ignored rows get 0, and skipped rows get `skipped`."""
        if block.counted_rows is not None:
            spread = np.zeros((block.size, *values.shape[1:]))
            spread[block.counted_rows] = values
            if block.skipped_rows is not None:
                spread[block.skipped_rows] = skipped
            values = spread
        sizes, fit = [part.stop - part.start for part in block.tile], block.plan.fit
        if self._wide:
            moved = np.moveaxis(values.reshape(*sizes, *fit.row_shape), range(-len(fit.axes), 0), fit.axes)
            self.values[full_index(block.plan, block.tile)] = moved
        else:
            self.values[block.tile] = values.reshape(sizes)

    def close(self, plan: Plan) -> None:
        """`plan` has the true shapes."""
        if isinstance(self.values, Stored):
            self.values.resize(self._shape(plan))

    def scale(self, factors: Array) -> None:
        """Multiplies by one factor, or by one for each place in a row."""
        shape = self.values.shape
        spread = np.broadcast_to(factors.reshape(shape[1:]) if factors.size > 1 else factors[0], shape)
        for tile in tiles(shape, _STEP_VALUES) if (factors != 1).any() else ():
            values = np.asarray(self.values[tile])
            # Where every row is ignored the mean is 0/0, but PyTorch's gradient is 0.
            scaled = values * spread[tile]
            self.values[tile] = scaled if np.isfinite(factors).all() else np.where(values == 0, 0, scaled)

    def reshape(self, shape: Shape, summed_to: Shape | None = None) -> None:
        """A gradient has its operand's own shape. After a broadcast, it is first summed back."""
        if isinstance(self.values, Stored):
            self.values.resize(shape)
            return
        axes = tuple(axis for axis, size in enumerate(summed_to or ()) if size != self.values.shape[axis])
        self.values = np.asarray(self.values.sum(axes) if axes else self.values).reshape(shape)
