"""Whether values sum to 1, along the classes or along another axis."""

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.roles import Role
from lossctl.core.shapes import unravel
from lossctl.engine.block import Block
from lossctl.engine.plan import Plan
from lossctl.losses.numerics.activations import row_sums

LOGSUMEXP_SLACK = 0.05
PROBED_CLASSES = 32


def logsumexp(x: Array) -> Array:
    """Of each row. It overflows where that is far from 0 anyway."""
    return np.log(row_sums(np.exp(x)))


def slack(plan: Plan, role: Role, length: int) -> float:
    """How far from 1 a true sum of that many values may be, given the decimals that they were rounded to."""
    return max(0.01, min(length * plan.operands[role].rounding, 0.1)) + 1e-9


def sums_along_other_axes(block: Block, probabilities: Array) -> Array | float:
    """For each other axis and each of the first classes, the block's part of the line through the first position."""
    index = unravel(block.first + block.places(), block.plan.positions)
    if not index:
        return 0.0
    elsewhere = sum(place != 0 for place in index)
    return np.stack([probabilities[elsewhere == (place != 0), :PROBED_CLASSES].sum(axis=0) for place in index])


def normalized_axis(plan: Plan, role: Role, sums: Array | float) -> int | None:
    """Another axis along which the values sum to 1, the last one first."""
    for axis, size in reversed(list(enumerate(plan.positions))) if isinstance(sums, np.ndarray) else ():
        if size > 1 and (np.abs(np.asarray(sums)[axis] - 1) <= slack(plan, role, size)).all():
            return axis + (axis >= plan.fit.axes.start)
    return None
