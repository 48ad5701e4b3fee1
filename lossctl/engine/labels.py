"""Turns labels as they are stored into the class indices, or the two values, that a loss takes."""

from collections.abc import Sequence

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.roles import Role
from lossctl.engine.block import Block
from lossctl.engine.statistic import Fault, Span, Statistic


class LabelCensus(Statistic):
    """What became of the labels, and of the rows that do not count. It is taken while a block is built."""

    valid: Span = Span()  # of the class indices
    ignored: int = 0
    ignored_255: int = 0
    skipped: int = 0
    fractional: Fault = Fault()
    no_class: Fault = Fault()
    missing: Fault = Fault()
    wrong_mask: Fault = Fault()
    positives: int = 0  # with --positive
    negatives: Span = Span()


def class_indices(block: Block) -> tuple[Block, LabelCensus]:
    """The rows that count, with class indices for labels. Missing labels stay NaN for --skip-missing."""
    plan, stored = block.plan, block.labels[:, 0]
    ignore, first, width = plan.options.ignore_index, int(plan.options.one_based), plan.fit.width
    low, high = float(stored.min()), float(stored.max())
    all_valid = first <= low and high < width + first and not any(low <= label <= high for label in ignore)
    if all_valid and not plan.classes.numbers:
        integers = stored.astype(np.intp, copy=False)
        if stored.dtype.kind != "f" or (integers == stored).all():
            block = block.with_array(Role.LABELS, integers - first if first else integers)
            return block, LabelCensus(valid=Span(low - first, high - first))

    values = stored.astype(np.float64)
    missing, ignored = np.isnan(values), np.zeros(len(values), bool)
    for label in ignore:
        ignored |= values == label
    indices = _looked_up(values, plan.classes.numbers) if plan.classes.numbers else values - first
    whole = indices == np.floor(indices)
    valid = whole & (indices >= 0) & (indices < width) & ~ignored
    wrong = ~(valid | ignored | missing)
    census = LabelCensus(
        valid=Span.of(indices[valid]),
        ignored=int(np.count_nonzero(ignored)),
        ignored_255=255 in ignore and int(np.count_nonzero(values == 255)),
        fractional=Fault.where(wrong & ~whole, values, block, Role.LABELS),
        no_class=Fault.where(wrong & whole, values, block, Role.LABELS),
        missing=Fault() if plan.options.skip_missing else Fault.where(missing, values, block, Role.LABELS),
    )
    if plan.options.skip_missing:
        indices, valid = np.where(missing, np.nan, indices), valid | missing
    block = block.with_array(Role.LABELS, indices)
    return block if valid.all() else block.select(np.flatnonzero(valid)), census


def _looked_up(values: Array, numbers: Sequence[float]) -> Array:
    order = np.argsort(numbers)
    known = np.array(numbers)[order]
    places = np.searchsorted(known, values).clip(max=len(known) - 1)
    return np.where(known[places] == values, order[places], -1.0)


def label_pair(block: Block) -> tuple[Block, LabelCensus]:
    """With --positive: the loss's own two labels."""
    stored, (low, high) = block.labels, block.plan.loss.label_pair or (0, 1)
    positive = stored == block.plan.classes.positive
    labels = np.where(positive, high, np.where(np.isnan(stored), np.nan, low))
    census = LabelCensus(positives=int(np.count_nonzero(positive)), negatives=Span.of(stored[~positive]))
    return block.with_array(Role.LABELS, labels), census
