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

_HELD_VALUES = 1 << 21  # 16 MB; a larger result goes to a file
_COPIED_VALUES = 1 << 18  # a stored result is rescaled or copied in pieces of this size


class _Output:
    """An array with one value for each term or, if `like_predictions`, each prediction. Any thread may write to it.

    Given `npy_file`, a large result is put straight into that, behind room for its header.
    """

    def __init__(self, plan: Plan, in_memory: bool, npy_file: IO[bytes] | None, like_predictions: bool) -> None:
        self._keeps_reduced_axes = like_predictions and not plan.fit.is_elementwise
        shape = self._shape(plan)
        is_small = math.prod(shape) <= _HELD_VALUES
        is_wanted_in_memory = in_memory and not plan.open_ended  # an array in memory needs a known length
        self.values: Array | Stored
        if is_small or is_wanted_in_memory or plan.fit.pred_is_broadcast:  # a broadcast gradient is summed in memory
            self.values = np.zeros(shape)
        elif npy_file:
            self.values = Stored(npy_file, shape, np.float64, NPY_HEADER_BYTES)
        else:
            self.values = Stored.temporary(shape)

    def _shape(self, plan: Plan) -> Shape:
        return plan.fit.pred_shape if self._keeps_reduced_axes else plan.loss_shape

    def write(self, block: Block, values: Array, for_skipped: float) -> None:
        """Stores a block's values in its tile. A row that --skip-missing left out gets the value `for_skipped`."""
        plan = block.plan
        tile_values = _with_dropped_rows(block, values, for_skipped)
        tile_shape = [span.stop - span.start for span in block.tile]
        if self._keeps_reduced_axes:  # a block has the classes last, so (N, H, W, C) is moved back to (N, C, H, W)
            rows_last = tile_values.reshape(*tile_shape, *plan.fit.row_shape)
            last_axes = range(-len(plan.fit.reduced_axes), 0)
            self.values[full_index(plan, block.tile)] = np.moveaxis(rows_last, last_axes, plan.fit.reduced_axes)
        elif plan.loss.shape.per_class:  # a sample has a loss for each class
            classes = plan.segmentation_classes
            self.values[(*block.tile, slice(0, classes))] = tile_values.reshape(*tile_shape, classes)
        else:
            self.values[block.tile] = tile_values.reshape(tile_shape)

    def finished_values(self, plan: Plan, shape: Shape | None = None, summed_to: Shape = ()) -> Array | Stored:
        """Returns the finished values in `shape`, which is the plan's by default.

        The gradient of broadcast predictions is first summed over the broadcast axes, down to the shape `summed_to`.
        """
        shape = self._shape(plan) if shape is None else shape
        if isinstance(self.values, Stored):
            self.values.resize(shape)
            return self.values
        broadcast_axes = tuple(axis for axis, size in enumerate(summed_to) if size != self.values.shape[axis])
        values = self.values.sum(broadcast_axes) if broadcast_axes else self.values
        return np.asarray(values).reshape(shape)


def _with_dropped_rows(block: Block, values: Array, for_skipped: float) -> Array:
    """Puts back the tile's rows that the block lacks: 0 for an ignored row, and `for_skipped` for a skipped one."""
    if block.counted_rows is None:
        return values
    filled = np.zeros((block.tile_rows, *values.shape[1:]))
    filled[block.counted_rows] = values
    if block.skipped_rows is not None:
        filled[block.skipped_rows] = for_skipped
    return filled


class PartArrays:
    """The unreduced losses and the gradient of one part, where they were asked for."""

    def __init__(self, plan: Plan, in_memory: bool, npy_file: IO[bytes] | None, gradient_factor: float) -> None:
        """Makes room for the arrays. The gradient will be multiplied by `gradient_factor` as it is written."""
        self._gradient_factor = gradient_factor
        self.gradient: _Output | None = None
        self.values: _Output | None = None
        if plan.options.grad:
            self.gradient = _Output(plan, in_memory, npy_file, like_predictions=True)
            npy_file = None  # the file holds only one array, which is now the gradient
        if plan.loss.is_filter or plan.reduction is NONE:
            self.values = _Output(plan, in_memory, npy_file, like_predictions=plan.loss.is_filter)

    def write(self, block: Block, terms: Terms) -> None:
        """Stores a block's losses and gradient. A row that --skip-missing left out has a loss of NaN."""
        if self.values:
            self.values.write(block, terms.loss, for_skipped=np.nan)
        if self.gradient:
            self.gradient.write(block, terms.grad().reshape(block.pred.shape) * self._gradient_factor, for_skipped=0)


class ArrayResults:
    """The unreduced losses and the gradient of the whole input. The parts' arrays follow each other along axis 0."""

    def __init__(self, in_memory: bool, npy_file: IO[bytes] | None) -> None:
        self._in_memory, self._npy_file = in_memory, npy_file
        self._gradient_factor = 1.0  # by which the gradient is multiplied as it is written
        self.values: Array | Stored | None = None
        self.gradient: Array | Stored | None = None

    def allocate_part(self, plan: Plan) -> PartArrays:
        """Makes room for one part's arrays. Only an input of one part can be written straight to the .npy file."""
        is_only_part = not plan.part_name
        # The gradient is written already divided by the number of terms, which is usually the mean's denominator.
        # If weights or ignored rows make that guess wrong, `finish_gradient` corrects it in a second pass.
        if plan.reduction is MEAN and is_only_part and not plan.open_ended:
            self._gradient_factor = 1 / max(math.prod(plan.loss_shape), 1)
        return PartArrays(plan, self._in_memory, self._npy_file if is_only_part else None, self._gradient_factor)

    def add(self, plan: Plan, part: PartArrays) -> None:
        """Appends a finished part's arrays. `plan` has its true shapes."""
        is_only_part = not plan.part_name
        if part.values:
            label_shape = plan.fit.operand_shapes[Role.LABELS] if _is_shaped_as_label(plan) else None
            values = part.values.finished_values(plan, label_shape)
            self.values = values if is_only_part else _append_part(self.values, values, plan)
        if part.gradient:
            pred = plan.operands[Role.PRED]
            # An array's gradient has the array's own shape, before any squeeze. A table has no shape of its own.
            shape = plan.fit.operand_shapes[Role.PRED] if pred.from_table else pred.shape
            gradient = part.gradient.finished_values(plan, shape, summed_to=plan.fit.aligned_shapes[Role.PRED])
            self.gradient = gradient if is_only_part else _append_part(self.gradient, gradient, plan)

    def finish_gradient(self, plan: Plan, derivative: Array) -> None:
        """Rescales the gradient to that of the reduced loss, whose `derivative` is one number or one a column."""
        gradient = self.gradient
        factors = derivative / self._gradient_factor  # that much was applied as the gradient was written
        if gradient is None or (factors == 1).all():
            return
        row_factors = factors.reshape(plan.fit.row_shape) if factors.size > 1 else factors[0]
        value_factors = np.broadcast_to(row_factors, gradient.shape)
        for tile in tiles(gradient.shape, _COPIED_VALUES):
            values = np.asarray(gradient[tile])
            rescaled = values * value_factors[tile]
            if not np.isfinite(factors).all():  # where every row is ignored the mean is 0/0, but the gradient is 0
                rescaled = np.where(values == 0, 0, rescaled)
            gradient[tile] = rescaled


def _is_shaped_as_label(plan: Plan) -> bool:
    """Says whether the result takes its label's shape, as that of PyTorch's margin losses does for a single row."""
    is_single_row = plan.positions_shape in ((), (1,))
    return is_single_row and plan.fit.labels_are_indices and plan.loss.shape.broadcasting is Broadcasting.SCALARS


def _append_part(earlier: Array | Stored | None, later: Array | Stored, plan: Plan) -> Stored:
    """Appends one part's array to those of the earlier parts, along axis 0, in a temporary file."""
    if not later.shape:  # a single number becomes a list of one
        later = np.reshape(later[()], 1)
    joined = earlier if isinstance(earlier, Stored) else Stored.temporary((0, *later.shape[1:]))
    if joined.shape[1:] != later.shape[1:]:
        shapes = f"{plan.part_name} gives the shape {later.shape}, and the parts before it {joined.shape}"
        raise failure(Code.SHAPE_MISMATCH, f"{shapes}, so they make no one array; give the files one at a time")
    start = joined.shape[0]
    joined.resize((start + later.shape[0], *later.shape[1:]))
    for tile in tiles(later.shape, _COPIED_VALUES):
        rows, *other_axes = tile
        joined[(slice(start + rows.start, start + rows.stop), *other_axes)] = later[tile]
    return joined
