"""How many positions go into one block. The cut never depends on the number of threads."""

import math

from lossctl.core.arrays import Index
from lossctl.engine.plan import Plan
from lossctl.read.operand import Stream

BLOCK_VALUES = 1 << 20  # small blocks leave the threads waiting for the interpreter lock
FEW_COLUMNS = 32  # NumPy reduces a short last axis several times slower than it adds long columns
_MOST_ROWS = 1 << 16
_FEWEST_ROWS = 4  # so that neighbouring positions can be compared, even with a large vocabulary


def _block_values(plan: Plan) -> int:
    """Only the leanest kernels get a full block. The others keep several intermediates of its size."""
    options = plan.options
    one_pass = plan.fit.indexed and not (options.grad or options.label_smoothing or options.clip)
    if has_tables(plan) or not (plan.loss.widens and one_pass):
        return BLOCK_VALUES // 4
    return BLOCK_VALUES if plan.fit.width > FEW_COLUMNS and not plan.request.paired else BLOCK_VALUES // 2


def positions_per_tile(plan: Plan) -> int:
    fit, values = plan.fit, _block_values(plan)
    if fit.axes:
        fewest = _FEWEST_ROWS if fit.indexed and _FEWEST_ROWS * fit.width <= BLOCK_VALUES else 1
        values = max(min(values // fit.width, _MOST_ROWS), fewest)
    whole_rows = has_tables(plan) or (plan.options.skip_missing and not fit.axes)
    return max(values, math.prod(fit.positions[1:]) if whole_rows else 1)


def full_index(plan: Plan, tile: Index) -> Index:
    """A tile of positions as an index of the predictions."""
    index = list(tile)
    for axis in plan.fit.axes:
        index.insert(axis, slice(0, plan.fit.shape[axis]))
    return tuple(index)


def has_tables(plan: Plan) -> bool:
    """Whether some operand comes only in whole indices of axis 0."""
    return any(isinstance(one.values, Stream) and not one.values.splits_rows for one in plan.operands.values())


def streams_suffice(plan: Plan) -> bool:
    """Whether the tiles ask for each stream's values once, and in their order."""
    fit = plan.fit
    whole = math.prod(fit.positions[1:]) <= positions_per_tile(plan)
    for role, operand in plan.operands.items():
        if isinstance(operand.values, Stream):
            aligned = fit.aligned[role]
            repeated = any(aligned[axis] != size for axis, size in enumerate(fit.shape) if axis not in fit.axes)
            interleaved = bool(fit.axes) and fit.axes.stop < len(aligned) and aligned[fit.axes.start] != 1
            if fit.axis == 0 or aligned[0] != fit.shape[0] or (not whole and (repeated or interleaved)):
                return False
    return True
