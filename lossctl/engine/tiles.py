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
    """Gives the number of values in a block. A run that holds more copies of each block gets smaller blocks."""
    models = plan.binding.model_count
    if models > 1:  # they are scored at once, and share the memory of one small block
        return max(BLOCK_VALUES // 4 // min(models, _MOST_MODELS_SHARING), 1)
    if has_tables(plan) or not _copies_block_just_once(plan):  # a table's parser, too, keeps arrays of its own
        return BLOCK_VALUES // 4
    is_reordered = plan.fit.width <= FEW_COLUMNS  # short rows are copied once more, to be stored by column
    if is_reordered or plan.request.paired:  # two runs that are compared each have a block
        return BLOCK_VALUES // 2
    return BLOCK_VALUES


def _copies_block_just_once(plan: Plan) -> bool:
    """Says whether the loss is plain cross-entropy on class indices, which needs only each label's own log."""
    options = plan.options
    needs_every_class = options.grad or options.label_smoothing or options.clip
    return plan.fit.labels_are_indices and plan.loss.takes_float32 and not needs_every_class


def positions_per_tile(plan: Plan) -> int:
    """Gives the number of positions in a tile: single values for an element-wise loss, and otherwise rows."""
    fit = plan.fit
    positions = _block_values(plan) if fit.is_elementwise else _block_rows(plan)
    # A table is read in whole rows, and --skip-missing must see a whole row to leave it out.
    if has_tables(plan) or (plan.options.skip_missing and fit.is_elementwise):
        positions_in_one_row = math.prod(fit.positions_shape[1:])
        return max(positions, positions_in_one_row)
    return positions


def _block_rows(plan: Plan) -> int:
    """Gives the number of rows in a block, for a loss that cannot split a row."""
    rows = min(_block_values(plan) // plan.fit.width, _MOST_ROWS)
    has_room_for_neighbours = _FEWEST_ROWS * plan.fit.width <= BLOCK_VALUES
    if plan.fit.labels_are_indices and has_room_for_neighbours:  # the checks compare neighbouring tokens
        return max(rows, _FEWEST_ROWS)
    return max(rows, 1)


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
    if classes_stand_inside:
        return aligned_shape[axes.start] == 1  # a label map of (N, 1, H, W) has no other class to leap to
    return True
