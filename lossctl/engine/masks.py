"""Leaves out the positions where a mask is 0."""

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.roles import ROW_MASKS, Role
from lossctl.engine.block import Block
from lossctl.engine.labels import LabelCensus
from lossctl.engine.statistic import Fault
from lossctl.losses.record import Rule


def without_masked_rows(block: Block) -> tuple[Block, LabelCensus]:
    """Leaves out the rows in which nothing counts, and notes any mask value that is negative or missing."""
    plan = block.plan
    wrong_values = Fault()
    counted = np.ones(block.tile_rows, bool)
    for role in (Role.MASK, *ROW_MASKS):
        mask = block.arrays.get(role)
        if mask is None:
            continue
        if mask.dtype.kind in "fi":  # only floats and signed integers can be negative or NaN
            wrong_values += Fault.where(~(mask >= 0), mask, block, role)  # adds the counts, and keeps the first
        # A block may hold only a piece of a long row. That row stays, since its other pieces may not be masked.
        sees_whole_rows = not plan.fit.is_elementwise or mask.shape[1] == plan.fit.width
        masks_pixels = plan.rules[role] is Rule.SEGMENTS  # as in dice, where a sample with no pixel left still counts
        if sees_whole_rows and not masks_pixels:
            counted &= mask.any(axis=1)
    census = LabelCensus(wrong_mask=wrong_values, ignored=block.tile_rows - int(np.count_nonzero(counted)))
    if census.ignored:
        block = block.select(np.flatnonzero(counted))
    return block, census


def with_masked_values_replaced(block: Block) -> Block:
    """Overwrites the masked values within rows by harmless ones, so that no check objects to what does not count."""
    counted = block.arrays[Role.MASK] != 0
    if counted.all():
        return block
    if block.plan.fit.is_elementwise:
        return _with_harmless_values(block, counted)
    # Dice's kernel applies the mask itself. Only the labels are replaced, since a masked pixel often has the label 255.
    # That needs a mask entry for each label, which a mask of (N, 1, H, W) beside labels of (N, C, H, W) does not give.
    if counted.shape != block.labels.shape:
        return block
    return block.with_array(Role.LABELS, np.where(counted, block.labels, 0))


def _with_harmless_values(block: Block, counted: Array) -> Block:
    """Gives each operand of an element-wise loss a valid value wherever `counted` is false."""
    first_counted = np.unravel_index(counted.argmax(), counted.shape)

    def harmless(role: Role) -> Array | float:
        """Returns the operand's value at a position that counts, which the checks see anyway."""
        if counted[first_counted]:
            return block.arrays[role][first_counted]
        return 0.5 if role is Role.PRED else 1  # nothing in the block counts, and every loss takes these

    others = [role for role in block.arrays if role is not Role.MASK]
    return block.with_arrays({role: np.where(counted, block.arrays[role], harmless(role)) for role in others})
