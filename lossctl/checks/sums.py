"""Whether values sum to 1, along the classes or along another axis."""

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.roles import Role
from lossctl.core.shapes import unravel
from lossctl.engine.block import Block
from lossctl.engine.plan import Plan
from lossctl.losses.numerics.activations import row_sums

LOGSUMEXP_TOLERANCE = 0.05  # log-probabilities in bfloat16 can be this far from a logsumexp of 0
SUM_TOLERANCE = 0.01  # probabilities in half precision, or with two decimals, can be this far from a sum of 1
_LARGEST_SUM_TOLERANCE = 0.1  # beyond it, rounding no longer explains a sum, however many values it has
_FLOAT_ERROR = 1e-9  # so that a sum of 0.99 is within 0.01 of 1
PROBED_CLASSES = 32  # enough to tell that another axis sums to 1 by design, and not by chance


def logsumexp(x: Array) -> Array:
    """Returns log(sum(exp(x))) for each row of a (rows, classes) block. It overflows only where that is far from 0."""
    return np.log(row_sums(np.exp(x)))


def sum_tolerance(plan: Plan, role: Role, length: int) -> float:
    """Returns how far from 1 the sum of `length` probabilities may be, given the decimals that they were saved with."""
    by_rounding = length * plan.operands[role].rounding
    return max(SUM_TOLERANCE, min(by_rounding, _LARGEST_SUM_TOLERANCE)) + _FLOAT_ERROR


def sums_along_other_axes(block: Block, probabilities: Array) -> Array | float:
    """Returns sums that show whether a softmax was taken along another axis, in the shape (axes, probed classes).

    For p of shape (batch, time, classes), they are p[:, 0, c].sum() and p[0, :, c].sum(), for the first classes c.
    Only this block's rows are summed, and the blocks' results are added up later.
    """
    row_numbers = block.first_row + block.indices_in_tile()
    indices = unravel(row_numbers, block.plan.positions_shape)  # for each axis, every row's index on it
    if not indices:  # a lone row has no other axis, so it adds nothing
        return 0.0
    total_of_indices = sum(indices)
    sums = []
    for index in indices:
        other_indices_are_zero = index == total_of_indices  # as none is negative
        sums.append(probabilities[other_indices_are_zero, :PROBED_CLASSES].sum(axis=0))
    return np.stack(sums)


def normalized_axis(plan: Plan, role: Role, sums: Array | float) -> int | None:
    """Returns the last axis along which the values sum to 1, if any. `sums` is from `sums_along_other_axes`."""
    if not isinstance(sums, np.ndarray):  # no block has had a reason to gather them
        return None
    for axis in reversed(range(len(plan.positions_shape))):
        size = plan.positions_shape[axis]
        sums_to_one = (np.abs(sums[axis] - 1) <= sum_tolerance(plan, role, size)).all()
        if size > 1 and sums_to_one:
            # `positions_shape` leaves the class axis out, so the axes after that are one further on in the operand.
            is_after_the_classes = axis >= plan.fit.reduced_axes.start
            return axis + 1 if is_after_the_classes else axis
    return None
