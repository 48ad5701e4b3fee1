"""How many positions go into one block. The cut never depends on the number of threads."""

import math

from lossctl.core.arrays import Index, Shape
from lossctl.core.shapes import without
from lossctl.engine.plan import Plan
from lossctl.read.operand import Stream

BLOCK_VALUES = 1 << 20  # small blocks leave the threads waiting for the interpreter lock
FEW_COLUMNS = 32  # NumPy reduces a short last axis several times slower than it adds long columns
_MOST_ROWS = 1 << 16  # a kernel also keeps several vectors with a value for each row
_FEWEST_ROWS = 4  # so that neighbouring positions can be compared, even with a large vocabulary
_MOST_MODELS_SHARING = 16  # a block that is smaller still would cost more time than it saves memory


def _block_values(plan: Plan) -> int:
    """Gives the number of values in a block: the fewer, the more arrays of that size the run keeps at once."""
    models, options = plan.binding.model_count, plan.options
    if models > 1:  # they are scored at once, and share the memory of one small block
        return max(BLOCK_VALUES // 4 // min(models, _MOST_MODELS_SHARING), 1)
    needs_every_class = options.grad or options.label_smoothing or options.clip or not plan.fit.labels_are_indices
    if has_tables(plan) or needs_every_class or not plan.loss.takes_float32:
        return BLOCK_VALUES // 4
    # What remains is plain cross-entropy, which makes just one copy of its block.
    if plan.fit.width <= FEW_COLUMNS or plan.request.paired:
        return BLOCK_VALUES // 2
    return BLOCK_VALUES


def positions_per_tile(plan: Plan) -> int:
    """Gives the number of positions in a tile: single values for an element-wise loss, and otherwise rows."""
    fit, positions = plan.fit, _block_values(plan)
    if not fit.is_elementwise:
        positions = max(min(positions // fit.width, _MOST_ROWS), 1)
        if fit.labels_are_indices and _FEWEST_ROWS * fit.width <= BLOCK_VALUES:  # checks compare neighbouring tokens
            positions = max(positions, _FEWEST_ROWS)
    # A table is read in whole rows, and --skip-missing must see a whole row to leave it out.
    if has_tables(plan) or (plan.options.skip_missing and fit.is_elementwise):
        return max(positions, math.prod(fit.positions_shape[1:]))
    return positions


def full_index(plan: Plan, tile: Index) -> Index:
    """Turns a tile of positions into an index of the predictions, by adding all of each reduced axis."""
    index = list(tile)
    for axis in plan.fit.reduced_axes:
        index.insert(axis, slice(0, plan.fit.pred_shape[axis]))
    return tuple(index)


def has_tables(plan: Plan) -> bool:
    """Says whether some operand streams from a table, which can only be read in complete rows."""
    return any(
        isinstance(operand.values, Stream) and not operand.values.splits_rows for operand in plan.operands.values()
    )


def streams_suffice(plan: Plan) -> bool:
    """Says whether each stream can be read as it comes: the tiles ask for its values once, and in their order."""
    streams = [role for role, operand in plan.operands.items() if isinstance(operand.values, Stream)]
    return all(_is_read_in_order(plan, plan.fit.aligned_shapes[role]) for role in streams)


def _is_read_in_order(plan: Plan, aligned_shape: Shape) -> bool:
    """Says whether the tiles ask for each value of an operand of this shape once, from the first to the last."""
    fit, axes = plan.fit, plan.fit.reduced_axes
    if fit.class_axis == 0 or aligned_shape[0] != fit.pred_shape[0]:  # every tile would need its first values again
        return False
    if math.prod(fit.positions_shape[1:]) <= positions_per_tile(plan):  # each tile takes whole indices of axis 0
        return True
    if without(aligned_shape, axes) != fit.positions_shape:  # it is broadcast, so several tiles need the same values
        return False
    # In (N, C, H, W), a tile takes a stretch of pixels from each class, and so leaps ahead.
    classes_stand_inside = not fit.is_elementwise and axes.stop < len(aligned_shape)
    return not classes_stand_inside or aligned_shape[axes.start] == 1
