"""How many positions go into one block. The cut never depends on the number of threads."""

import math

from lossctl.core.arrays import Index
from lossctl.engine.plan import Plan
from lossctl.read.operand import Stream

BLOCK_VALUES = 1 << 20  # small blocks leave the threads waiting for the interpreter lock
FEW_COLUMNS = 32  # NumPy reduces a short last axis several times slower than it adds long columns
_MOST_ROWS = 1 << 16  # a kernel also keeps several vectors with a value for each row
_FEWEST_ROWS = 4  # so that neighbouring positions can be compared, even with a large vocabulary
_MOST_MODELS_SHARING = 16  # a block that is smaller still would cost more time than it saves memory


def _block_values(plan: Plan) -> int:
    """Gives the number of values in a block. It is smaller for kernels that keep several arrays of that size."""
    if (models := plan.binding.among) > 1:  # several models are scored at once, and share the memory
        return max(BLOCK_VALUES // (4 * min(models, _MOST_MODELS_SHARING)), 1)
    options = plan.options
    only_picks_the_label = plan.fit.labels_are_indices and not (options.grad or options.label_smoothing or options.clip)
    if has_tables(plan) or not (plan.loss.takes_float32 and only_picks_the_label):
        return BLOCK_VALUES // 4
    if plan.fit.width <= FEW_COLUMNS or plan.request.paired:
        return BLOCK_VALUES // 2
    return BLOCK_VALUES


def positions_per_tile(plan: Plan) -> int:
    """Gives the number of positions in a tile: rows for a loss with whole axes, and otherwise single values."""
    fit, positions = plan.fit, _block_values(plan)
    if fit.reduced_axes:
        fewest = _FEWEST_ROWS if fit.labels_are_indices and _FEWEST_ROWS * fit.width <= BLOCK_VALUES else 1
        positions = max(min(positions // fit.width, _MOST_ROWS), fewest)
    cannot_split_axis_0 = has_tables(plan) or (plan.options.skip_missing and fit.is_elementwise)
    return max(positions, math.prod(fit.positions_shape[1:]) if cannot_split_axis_0 else 1)


def full_index(plan: Plan, tile: Index) -> Index:
    """Turns a tile of positions into an index of the predictions, by adding all of each whole axis."""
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
    fit = plan.fit
    splits_axis_0 = math.prod(fit.positions_shape[1:]) > positions_per_tile(plan)
    for role, operand in plan.operands.items():
        if not isinstance(operand.values, Stream):
            continue
        aligned = fit.aligned_shapes[role]
        classes_come_first = fit.class_axis == 0
        if classes_come_first or aligned[0] != fit.pred_shape[0]:  # every tile would need its first values again
            return False
        is_broadcast = any(
            aligned[axis] != size for axis, size in enumerate(fit.pred_shape) if axis not in fit.reduced_axes
        )
        has_inner_classes = (
            bool(fit.reduced_axes) and fit.reduced_axes.stop < len(aligned) and aligned[fit.reduced_axes.start] != 1
        )
        # Where one index of axis 0 takes several tiles, these would read its values twice, or out of their order.
        if splits_axis_0 and (is_broadcast or has_inner_classes):
            return False
    return True
