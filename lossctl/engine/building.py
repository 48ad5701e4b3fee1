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
from lossctl.engine.labels import LabelCensus, class_indices, label_pair, masks_from_images
from lossctl.engine.masks import with_masked_values_replaced, without_masked_rows
from lossctl.engine.plan import Plan, on_own_axes
from lossctl.engine.tiles import FEW_COLUMNS, full_index
from lossctl.losses.record import Rule
from lossctl.read.operand import Operand


def read_tile(plan: Plan, role: Role, tile: Index) -> Array:
    """Reads the values of one operand that go with a tile, on the operand's own axes."""
    index = list(full_index(plan, tile))
    if plan.rules[role] is Rule.TARGETS:  # a target's length has nothing to do with the classes
        index[-1] = slice(None)
    axis = plan.shifted_axis(role)
    if axis is not None:
        index[axis] = slice(index[axis].start + 1, index[axis].stop + 1)
    operand = plan.operands[role]
    return operand.read(on_own_axes(index, plan.fit.aligned_shapes[role], operand.shape, for_size_one=slice(None)))


def build_block(
    plan: Plan, tile: Index, already_read: Mapping[Role, Array], metadata: Mapping[Operand, Array]
) -> tuple[Block, LabelCensus]:
    """Gives the tile's counted rows, ready for the kernel, and a census of what became of the others."""
    tile_shape = tuple(span.stop - span.start for span in full_index(plan, tile))

    def rows_of(role: Role) -> Array:
        values = already_read[role] if role in already_read else read_tile(plan, role, tile)
        return _as_rows(plan, role, values, tile_shape)

    # Class indices come first: where they leave out every row, the predictions need not be read.
    arrays = {role: rows_of(role) for role in plan.operands if not (role is Role.PRED and plan.fit.labels_are_indices)}
    start = start_of(tile, plan.positions_shape)
    is_elementwise = (
        plan.fit.is_elementwise
    )  # then `start` counts values and not rows, and a tile may begin within a row
    first_row, first_column = divmod(start, plan.fit.width) if is_elementwise else (start, 0)
    rows = len(arrays[Role.LABELS if plan.fit.labels_are_indices else Role.PRED])
    block, census = _without_unwanted_rows(Block(plan, tile, first_row, rows, first_column, arrays, metadata))
    if plan.fit.labels_are_indices:
        pred = rows_of(Role.PRED) if len(block.labels) else np.empty((0, plan.fit.width))
        if block.counted_rows is not None and len(pred):  # leave out the rows that the labels have lost
            pred = take_rows(pred, block.counted_rows)
        block = block.with_array(Role.PRED, pred)
    if plan.options.skip_missing:
        block, census = _without_missing_rows(block, census)
    return _converted_for_the_kernel(block), census


def _as_rows(plan: Plan, role: Role, values: Array, tile_shape: Shape) -> Array:
    """Lays out a tile's values as (rows, width). `tile_shape` has a size for each axis of the predictions."""
    axes, rule, aligned = plan.fit.reduced_axes, plan.rules[role], plan.fit.aligned_shapes[role]
    if plan.loss.shape.row_is_a_sample:
        own_shape = [aligned[axis] if axis in axes else size for axis, size in enumerate(tile_shape)]
        samples_first = np.moveaxis(values.reshape(own_shape), axes, range(-len(axes), 0))
        return samples_first.reshape(math.prod(without(tile_shape, axes)), math.prod(plan.own_row_shape(role)))

    # The values get the predictions' rank, with size 1 on each axis that the operand lacks.
    values = values.reshape([1 if own_size == 1 else size for own_size, size in zip(aligned, tile_shape)])
    if rule is Rule.CLASSES:
        return values.reshape(1, -1)
    has_one_value_a_row = rule in (Rule.ROW, Rule.ROWS, Rule.MASK) or (
        role is Role.LABELS and plan.fit.labels_are_indices
    )
    shape = collapsed(tile_shape, axes) if has_one_value_a_row else tile_shape
    if values.shape != shape:
        values = np.broadcast_to(values, shape)
    return _flattened_to_rows(values, shape, axes)


def _flattened_to_rows(values: Array, shape: Shape, axes: range) -> Array:
    """Flattens values of this shape to (rows, width), where `axes` are those that the loss reduces within a row."""
    if not axes:  # an element-wise loss, whose rows are the indices of axis 0
        return values.reshape(shape[0] if shape else 1, -1)
    if axes.stop == len(shape):  # the classes come last
        return values.reshape(-1, math.prod(shape[axes.start :]))
    # The classes stand before other axes, as in (N, C, H, W). Each then becomes a column, and is stored as one.
    return np.moveaxis(values, axes.start, 0).reshape(shape[axes.start], -1).T


def _without_unwanted_rows(block: Block) -> tuple[Block, LabelCensus]:
    """Applies the masks, and then turns the labels into those that the loss takes, dropping the ignored ones."""
    plan, mask_census, label_census = block.plan, LabelCensus(), LabelCensus()
    if Role.MASK in block.arrays or not block.arrays.keys().isdisjoint(ROW_MASKS):
        block, mask_census = without_masked_rows(block)
    if plan.masks_values:
        block = with_masked_values_replaced(block)
    if plan.fit.labels_are_indices:
        if len(block.labels):
            block, label_census = class_indices(block)
    elif plan.classes.positive is not None:
        block, label_census = label_pair(block)
    if plan.loss.shape.per_class:
        block, image_census = masks_from_images(block)
        label_census += image_census
    return block, mask_census + label_census


def _without_missing_rows(block: Block, census: LabelCensus) -> tuple[Block, LabelCensus]:
    """Leaves out the rows that have a missing value. The block keeps their places, and the census counts them."""
    missing = _rows_with_nan(block)
    if not missing.any():
        return block, census
    complete = block.select(np.flatnonzero(~missing))._replace(skipped_rows=block.indices_in_tile()[missing])
    return complete, census + LabelCensus(skipped=int(np.count_nonzero(missing)))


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
        arrays[role] = values[:, 0] if plan.rules[role] is Rule.ROW else values
    if distort := plan.request.distort:
        arrays[Role.PRED] = distort(arrays[Role.PRED])
    return block._replace(arrays=arrays)


def _memory_order(block: Block) -> Literal["F", "C"]:
    """Chooses to store a block by column ("F") where its rows are short, or where it came so."""
    plan = block.plan
    if plan.loss.shape.row_is_a_sample or plan.fit.is_elementwise:
        return "C"
    row_stride, column_stride = map(abs, block.pred.strides)
    return "F" if plan.fit.width <= FEW_COLUMNS or row_stride < column_stride else "C"


def _kernel_takes_as_stored(plan: Plan, role: Role, values: Array, order: Literal["F", "C"]) -> bool:
    """Whether the kernel can be given these values as they are, and will turn them into float64 itself."""
    if plan.request.distort:
        return False
    if plan.loss.shape.row_is_a_sample:
        return True
    is_in_order = values.flags[order] or (order == "F" and values.strides[0] == values.itemsize)
    return plan.loss.takes_float32 and role in (Role.PRED, Role.LABELS) and values.dtype == np.float32 and is_in_order
