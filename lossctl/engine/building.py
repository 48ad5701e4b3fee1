"""Turns a tile into a block: reads each operand, lays it out in rows, and leaves out the rows that do not count."""

import math
from collections.abc import Mapping
from typing import Literal

import numpy as np

from lossctl.core.arrays import Array, Index, Shape
from lossctl.core.roles import ROW_MASKS, Role
from lossctl.core.shapes import collapsed, without
from lossctl.core.stored import start_of
from lossctl.engine.block import Block, take_rows
from lossctl.engine.labels import LabelCensus, with_255_as_1, with_binary_labels, with_class_indices
from lossctl.engine.masks import with_masked_values_replaced, without_masked_rows
from lossctl.engine.plan import Plan, reindexed
from lossctl.engine.tiles import FEW_COLUMNS, full_index
from lossctl.losses.record import Rule
from lossctl.read.operand import Operand


def read_tile(plan: Plan, role: Role, tile: Index) -> Array:
    """Reads the values of one operand that go with a tile, on the operand's own axes."""
    index = list(full_index(plan, tile))
    if plan.rules[role] is Rule.TARGETS:  # ctc's targets are read whole: their last axis is labels, not classes
        index[-1] = slice(None)
    axis = plan.shifted_axis(role)
    if axis is not None:  # under --shift, a prediction goes with the next label
        index[axis] = slice(index[axis].start + 1, index[axis].stop + 1)
    operand = plan.operands[role]
    return operand.read(reindexed(index, plan.fit.aligned_shapes[role], operand.shape, for_size_one=slice(None)))


def build_block(
    plan: Plan, tile: Index, already_read: Mapping[Role, Array], metadata: Mapping[Operand, Array]
) -> tuple[Block, LabelCensus]:
    """Gives the tile's counted rows, ready for the kernel, and a census of what became of the others."""
    tile_shape = tuple(span.stop - span.start for span in full_index(plan, tile))

    def rows_of(role: Role) -> Array:
        values = already_read[role] if role in already_read else read_tile(plan, role, tile)
        return _as_rows(plan, role, values, tile_shape)

    arrays: dict[Role, Array]
    if plan.fit.labels_are_indices:  # the predictions come last: if every label is ignored, they need not be read
        arrays = {role: rows_of(role) for role in plan.operands if role is not Role.PRED}
        block, census = _masked_and_labelled(_block_of_all_rows(plan, tile, arrays, metadata))
        if len(block.labels):
            block = _with_counted_predictions(block, rows_of(Role.PRED))
        else:
            block = block.with_array(Role.PRED, np.empty((0, plan.fit.width)))
    else:
        arrays = {role: rows_of(role) for role in plan.operands}
        block, census = _masked_and_labelled(_block_of_all_rows(plan, tile, arrays, metadata))
    if plan.options.skip_missing:
        block, census = _without_missing_rows(block, census)
    return _converted_for_the_kernel(block), census


def _block_of_all_rows(
    plan: Plan, tile: Index, arrays: Mapping[Role, Array], metadata: Mapping[Operand, Array]
) -> Block:
    """Makes a block of a tile's arrays, and notes its first row and column. The predictions may not be read yet."""
    first_position = start_of(tile, plan.positions_shape)
    if plan.fit.is_elementwise:  # each value is a position, so the tile may begin within a row
        first_row, first_column = divmod(first_position, plan.fit.width)
    else:
        first_row, first_column = first_position, 0
    tile_rows = len(arrays[Role.PRED] if Role.PRED in arrays else arrays[Role.LABELS])
    return Block(plan, tile, first_row, tile_rows, first_column, arrays, metadata)


def _with_counted_predictions(block: Block, tile_pred: Array) -> Block:
    """Adds the tile's predictions to a block, without the rows that the block has left out."""
    pred = tile_pred if block.counted_rows is None else take_rows(tile_pred, block.counted_rows)
    return block.with_array(Role.PRED, pred)


def _as_rows(plan: Plan, role: Role, values: Array, tile_shape: Shape) -> Array:
    """Lays out one operand's values for a tile as (rows, width). `tile_shape` is that of the tile's predictions."""
    if plan.loss.shape.row_is_a_sample:
        return _as_samples(plan, role, values, tile_shape)
    rule = plan.rules[role]
    if rule is Rule.CLASSES:  # all rows share the class weights
        return values.reshape(1, -1)

    # The values get the predictions' rank, with size 1 on each axis that the operand lacks.
    aligned_sizes = zip(plan.fit.aligned_shapes[role], tile_shape)
    aligned = values.reshape([1 if aligned_size == 1 else tile_size for aligned_size, tile_size in aligned_sizes])

    are_class_indices = role is Role.LABELS and plan.fit.labels_are_indices
    has_one_value_a_row = are_class_indices or rule in (Rule.ROW, Rule.SAMPLE_WEIGHTS, Rule.MASK)
    full_shape = collapsed(tile_shape, plan.fit.reduced_axes) if has_one_value_a_row else tile_shape
    repeated = aligned if aligned.shape == full_shape else np.broadcast_to(aligned, full_shape)
    return _flattened_to_rows(repeated, plan.fit.reduced_axes)


def _as_samples(plan: Plan, role: Role, values: Array, tile_shape: Shape) -> Array:
    """Lays out one operand's values with a row for each sample, as dice and ctc take them.

    Nothing is broadcast, so a label map of (N, 1, H, W) beside predictions of (N, C, H, W) becomes (N, H·W).
    """
    axes, sample_shape = plan.fit.reduced_axes, plan.operand_row_shape(role)
    # A tile holds some of the samples, and each of them whole. So along a sample's axes, the operand keeps its sizes.
    shape = list(tile_shape)
    for axis, size in zip(axes, sample_shape):
        shape[axis] = size
    last_axes = range(-len(axes), 0)
    samples_first = np.moveaxis(values.reshape(shape), axes, last_axes)  # ctc's may be stored as (T, N, C)
    samples = math.prod(without(tile_shape, axes))
    return samples_first.reshape(samples, math.prod(sample_shape))


def _flattened_to_rows(values: Array, reduced_axes: range) -> Array:
    """Flattens values to (rows, width), so that each row runs over the reduced axes."""
    shape, class_axis = values.shape, reduced_axes.start
    if not reduced_axes:  # an element-wise loss, whose rows are the indices of axis 0
        return values.reshape(shape[0] if shape else 1, -1)
    if reduced_axes.stop == len(shape):  # the classes come last
        return values.reshape(-1, math.prod(shape[class_axis:]))
    # The classes stand before other axes, as in (N, C, H, W). That becomes (N·H·W, C), stored column by column.
    return np.moveaxis(values, class_axis, 0).reshape(shape[class_axis], -1).T


def _masked_and_labelled(block: Block) -> tuple[Block, LabelCensus]:
    """Applies the masks, and then turns the labels into those that the loss takes, dropping the ignored ones.

    Each step gives a census of what it met. Adding two of those adds each of their counts.
    """
    plan = block.plan
    mask_census = LabelCensus()
    if any(role in block.arrays for role in (Role.MASK, *ROW_MASKS)):
        block, mask_census = without_masked_rows(block)
    if plan.masks_values:
        block = with_masked_values_replaced(block)
    block, label_census = _with_converted_labels(block)
    if plan.loss.shape.per_class:  # a segmentation's masks may come from images, which store 1 as 255
        block, image_census = with_255_as_1(block)
        label_census += image_census
    return block, mask_census + label_census


def _with_converted_labels(block: Block) -> tuple[Block, LabelCensus]:
    """Turns the labels into class indices or, under --positive, into yes and no. Any others stay as they are."""
    if block.plan.fit.labels_are_indices:
        if not len(block.labels):  # the masks have left no row
            return block, LabelCensus()
        return with_class_indices(block)
    if block.plan.classes.positive is not None:
        return with_binary_labels(block)
    return block, LabelCensus()


def _without_missing_rows(block: Block, census: LabelCensus) -> tuple[Block, LabelCensus]:
    """Leaves out the rows that have a missing value. The block notes which they were, and the census counts them."""
    missing = _rows_with_nan(block)
    if not missing.any():
        return block, census
    complete = block.select(np.flatnonzero(~missing))._replace(skipped_rows=block.indices_in_tile()[missing])
    return complete, census + LabelCensus(skipped=int(np.count_nonzero(missing)))  # the other counts stay


def _rows_with_nan(block: Block) -> Array:
    """Says of each row whether any operand has a missing value in it."""
    missing = np.zeros(len(block.pred), bool)
    for values in block.row_arrays.values():
        if values.size and math.isnan(values.min()):  # one NaN makes the minimum NaN, which is a quick test
            missing |= np.isnan(values).reshape(len(missing), -1).any(axis=1)
    return missing


def _converted_for_the_kernel(block: Block) -> Block:
    """Puts each operand in the dtype and the memory order that the kernel is quickest on."""
    plan, order = block.plan, _memory_order(block)
    arrays: dict[Role, Array] = {}
    for role, values in block.arrays.items():
        if role is Role.LABELS and plan.fit.labels_are_indices:
            values = values.astype(np.intp, copy=False)
        elif not _kernel_takes_as_stored(plan, role, values, order):
            values = np.asarray(values, np.float64, order)
        arrays[role] = values[:, 0] if plan.rules[role] is Rule.ROW else values  # one value a row comes as (rows,)
    if plan.request.distort:  # --expect is trying what another tool might have done, such as a second softmax
        arrays[Role.PRED] = plan.request.distort(arrays[Role.PRED])
    return block._replace(arrays=arrays)


def _memory_order(block: Block) -> Literal["F", "C"]:
    """Chooses how to store a block: by column ("F") where that makes its rows quicker to reduce, or saves a copy."""
    plan = block.plan
    if plan.loss.shape.row_is_a_sample or plan.fit.is_elementwise:
        return "C"
    row_stride, column_stride = map(abs, block.pred.strides)
    came_by_column = row_stride < column_stride
    return "F" if plan.fit.width <= FEW_COLUMNS or came_by_column else "C"


def _kernel_takes_as_stored(plan: Plan, role: Role, values: Array, order: Literal["F", "C"]) -> bool:
    """Whether the kernel can be given these values as they are, and will turn them into float64 itself."""
    if plan.request.distort:  # --expect changes the predictions first, which must be done in float64
        return False
    if plan.loss.shape.row_is_a_sample:  # a sample may be too large to convert at once
        return True
    kernel_widens_it = plan.loss.takes_float32 and values.dtype == np.float32 and role in (Role.PRED, Role.LABELS)
    return kernel_widens_it and _is_stored_in_order(values, order)


def _is_stored_in_order(values: Array, order: Literal["F", "C"]) -> bool:
    """Whether the values lie in memory by row ("C") or by column ("F"), so that a copy would speed up nothing."""
    if order == "C":
        return values.flags.c_contiguous
    has_unbroken_columns = values.strides[0] == values.itemsize  # gaps between the columns cost nothing
    return values.flags.f_contiguous or has_unbroken_columns
