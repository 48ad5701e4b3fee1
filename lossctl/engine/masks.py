"""Leaves out the positions where a mask is 0."""

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.roles import Role
from lossctl.engine.block import Block
from lossctl.engine.labels import LabelCensus
from lossctl.engine.statistic import Fault
from lossctl.losses.record import Rule


def masked_rows(block: Block) -> tuple[Block, LabelCensus]:
    """The block without the rows in which nothing counts."""
    plan, census = block.plan, LabelCensus()
    counted = np.ones(block.size, bool)
    for role in (Role.MASK, Role.POSITION):
        if (mask := block.arrays.get(role)) is None:
            continue
        if mask.dtype.kind in "fi":
            census += LabelCensus(wrong_mask=Fault.where(~(mask >= 0), mask, block, role))
        if plan.rules[role] is Rule.MASK and (plan.fit.axes or mask.shape[1] == plan.fit.width):
            counted &= mask.any(axis=1)
    if counted.all():
        return block, census
    return block.select(np.flatnonzero(counted)), census + LabelCensus(ignored=block.size - int(counted.sum()))


def masked_values(block: Block) -> Block:
    """Within a row, what is left out takes the values of a place that counts, so that no check objects to it."""
    plan, counted = block.plan, block.arrays[Role.MASK] != 0
    if counted.all():
        return block
    if plan.fit.axes:  # the kernel takes the mask itself, and only a void label is in the way
        if counted.shape != block.labels.shape:
            return block
        return block.with_array(Role.LABELS, np.where(counted, block.labels, 0))
    first = np.unravel_index(counted.argmax(), counted.shape)

    def filled(role: Role, values: Array) -> Array:
        spare = values[first] if counted[first] else 0.5 if role is Role.PRED else 1
        return values if role is Role.MASK else np.where(counted, values, spare)

    return block._replace(arrays={role: filled(role, values) for role, values in block.arrays.items()})
