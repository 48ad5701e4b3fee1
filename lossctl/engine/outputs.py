"""Array results. Large ones go to a file, and are released only once the whole input has passed."""

import math
from typing import IO

import numpy as np

from lossctl.core.arrays import Array, Shape
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.roles import Role
from lossctl.core.stored import NPY_HEADER_BYTES, Stored, tiles
from lossctl.engine.block import Block
from lossctl.engine.plan import Plan
from lossctl.engine.tiles import full_index
from lossctl.losses.record import Broadcasting
from lossctl.losses.reductions import MEAN, NONE
from lossctl.losses.terms import Terms

_HELD_VALUES = 1 << 21
_STEP_VALUES = 1 << 18


class _Output:
    """One value for each loss or, if `wide`, for each prediction. Any thread may write its block.

    Given `npy_file`, a large result is put straight into that, behind room for its header.
    """

    def __init__(self, plan: Plan, wide: bool, in_memory: bool, npy_file: IO[bytes] | None) -> None:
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
        return plan.fit.shape if self._wide else plan.loss_shape

    def write(self, block: Block, values: Array, skipped: float) -> None:
        """Ignored rows get 0, and skipped rows get `skipped`."""
        plan, sizes = block.plan, [part.stop - part.start for part in block.tile]
        if block.counted_rows is not None:
            spread = np.zeros((block.size, *values.shape[1:]))
            spread[block.counted_rows] = values
            if block.skipped_rows is not None:
                spread[block.skipped_rows] = skipped
            values = spread
        if self._wide:
            moved = np.moveaxis(
                values.reshape(*sizes, *plan.fit.row_shape), range(-len(plan.fit.axes), 0), plan.fit.axes
            )
            self.values[full_index(plan, block.tile)] = moved
        else:
            classes = plan.loss_shape[len(sizes) :]
            self.values[(*block.tile, *(slice(0, size) for size in classes))] = values.reshape((*sizes, *classes))

    def close(self, plan: Plan, shape: Shape | None = None, summed_to: Shape = ()) -> Array | Stored:
        """The values in the given shape, or the plan's true one. After a broadcast, they are first summed back."""
        shape = self._shape(plan) if shape is None else shape
        if isinstance(self.values, Stored):
            self.values.resize(shape)
            return self.values
        axes = tuple(axis for axis, size in enumerate(summed_to) if size != self.values.shape[axis])
        return np.asarray(self.values.sum(axes) if axes else self.values).reshape(shape)


class PartArrays:
    """The unreduced losses and the gradient of one part, where they were asked for."""

    def __init__(self, plan: Plan, in_memory: bool, npy_file: IO[bytes] | None, likely_slope: float) -> None:
        self.likely_slope = likely_slope
        self.grad = _Output(plan, True, in_memory, npy_file) if plan.options.grad else None
        unreduced = plan.loss.is_filter or plan.reduction is NONE
        self.values = (
            _Output(plan, plan.loss.is_filter, in_memory, None if self.grad else npy_file) if unreduced else None
        )

    def write(self, block: Block, terms: Terms) -> None:
        if self.values:
            self.values.write(block, terms.loss, np.nan)
        if self.grad:
            self.grad.write(block, terms.grad().reshape(block.pred.shape) * self.likely_slope, 0)


class ArrayResults:
    """The same for the whole input. The parts' arrays follow each other along axis 0."""

    def __init__(self, in_memory: bool, npy_file: IO[bytes] | None) -> None:
        self._in_memory, self._npy_file = in_memory, npy_file
        self._likely_slope = 1.0
        self._values: Array | Stored | None = None
        self._grad: Array | Stored | None = None

    def for_part(self, plan: Plan) -> PartArrays:
        # A mean's denominator is usually the number of terms. If it turns out so, the gradient needs no second pass.
        if plan.reduction is MEAN and not (plan.open_ended or plan.part):
            self._likely_slope = 1 / max(math.prod(plan.loss_shape), 1)
        return PartArrays(plan, self._in_memory, None if plan.part else self._npy_file, self._likely_slope)

    def add(self, plan: Plan, part: PartArrays) -> None:
        """`plan` has the part's true shapes."""
        if part.values:
            # For one row, PyTorch's margin losses give the shape of its label.
            as_its_label = (
                plan.loss.shape.broadcasting is Broadcasting.SCALARS
                and plan.fit.indexed
                and plan.positions in ((), (1,))
            )
            values = part.values.close(plan, plan.fit.read_as[Role.LABELS] if as_its_label else None)
            self._values = _followed_by(self._values, values, plan) if plan.part else values
        if part.grad:
            pred = plan.operands[Role.PRED]
            shape = plan.fit.read_as[Role.PRED] if pred.from_table else pred.shape
            grad = part.grad.close(plan, shape, plan.fit.aligned[Role.PRED])
            self._grad = _followed_by(self._grad, grad, plan) if plan.part else grad

    def finish_gradient(self, plan: Plan, slopes: Array) -> None:
        """From that of the terms' sum to that of the loss: one factor, or one for each place in a row."""
        grad, factors = self._grad, slopes / self._likely_slope
        if grad is None or (factors == 1).all():
            return
        spread = np.broadcast_to(factors.reshape(plan.fit.row_shape) if factors.size > 1 else factors[0], grad.shape)
        for tile in tiles(grad.shape, _STEP_VALUES):
            values = np.asarray(grad[tile])
            # Where every row is ignored the mean is 0/0, but PyTorch's gradient is 0.
            scaled = values * spread[tile]
            grad[tile] = scaled if np.isfinite(factors).all() else np.where(values == 0, 0, scaled)

    def values(self) -> Array | Stored | None:
        return self._values

    def gradient(self) -> Array | Stored | None:
        return self._grad


def _followed_by(earlier: Array | Stored | None, later: Array | Stored, plan: Plan) -> Stored:
    later = later if later.shape else np.reshape(later[()], 1)
    whole = earlier if isinstance(earlier, Stored) else Stored.temporary((0, *later.shape[1:]))
    if whole.shape[1:] != later.shape[1:]:
        shapes = f"{plan.part} gives the shape {later.shape}, and the parts before it {whole.shape}"
        raise failure(Code.SHAPE_MISMATCH, f"{shapes}, so they make no one array; give the files one at a time")
    start = whole.shape[0]
    whole.resize((start + later.shape[0], *later.shape[1:]))
    for tile in tiles(later.shape, _STEP_VALUES):
        whole[(slice(start + tile[0].start, start + tile[0].stop), *tile[1:])] = later[tile]
    return whole
