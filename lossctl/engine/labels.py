"""Turns labels as they are stored into the class indices, or the two values, that a loss takes."""

from collections.abc import Sequence

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.roles import Role, Scale
from lossctl.engine.block import Block
from lossctl.engine.statistic import Fault, Span, Statistic


class MaskBlocks(Statistic):
    """Counts the blocks of a segmentation's operand by what they hold beside 0."""

    with_255: int = 0
    with_other_values: int = 0


class LabelCensus(Statistic):
    """What became of the labels, and of the rows that do not count. It is taken while a block is built."""

    valid: Span = Span()  # of the class indices
    ignored: int = 0
    ignored_255: int = 0  # 255 marks the void pixels of a segmentation
    skipped: int = 0
    fractional: Fault = Fault()
    no_class: Fault = Fault()
    missing: Fault = Fault()
    wrong_mask: Fault = Fault()
    positives: int = 0  # with --positive
    negatives: Span = Span()
    pred_masks: MaskBlocks = MaskBlocks()
    label_masks: MaskBlocks = MaskBlocks()


def with_class_indices(block: Block) -> tuple[Block, LabelCensus]:
    """Turns the labels into class indices from 0, and leaves out the rows whose label is ignored or no class."""
    return _indices_if_all_valid(block) or _indices_with_faults(block)


def _indices_if_all_valid(block: Block) -> tuple[Block, LabelCensus] | None:
    """Quickly converts the usual block, in which every label is a class index. It gives None for any other."""
    plan, stored = block.plan, block.labels[:, 0]
    first_class = 1 if plan.options.one_based else 0
    low, high = float(stored.min()), float(stored.max())
    in_range = first_class <= low and high < plan.fit.width + first_class
    may_be_ignored = any(low <= label <= high for label in plan.options.ignore_index)
    need_looking_up = bool(plan.classes.numbers)  # as where the classes are 3, 5 and 8
    if not in_range or may_be_ignored or need_looking_up:
        return None
    integers = stored.astype(np.intp, copy=False)
    if stored.dtype.kind == "f" and (integers != stored).any():
        return None
    census = LabelCensus(valid=Span(low - first_class, high - first_class))
    return block.with_array(Role.LABELS, integers - first_class), census


def _indices_with_faults(block: Block) -> tuple[Block, LabelCensus]:
    """Keeps the rows with a valid label, and counts the ignored, missing and wrong ones in the census."""
    plan, values = block.plan, block.labels[:, 0].astype(np.float64)
    first_class = 1 if plan.options.one_based else 0
    missing = np.isnan(values)
    ignored = np.isin(values, plan.options.ignore_index)
    indices = _indices_in(values, plan.classes.numbers) if plan.classes.numbers else values - first_class
    is_integer = indices == np.floor(indices)
    valid = is_integer & (indices >= 0) & (indices < plan.fit.width) & ~ignored
    wrong = ~(valid | ignored | missing)
    census = LabelCensus(
        valid=Span.of(indices[valid]),
        ignored=int(np.count_nonzero(ignored)),
        ignored_255=int(np.count_nonzero(ignored & (values == 255))),
        fractional=Fault.where(wrong & ~is_integer, values, block, Role.LABELS),
        no_class=Fault.where(wrong & is_integer, values, block, Role.LABELS),
        missing=Fault() if plan.options.skip_missing else Fault.where(missing, values, block, Role.LABELS),
    )
    if plan.options.skip_missing:  # these rows stay for now, and go later with all others that have a NaN
        indices = np.where(missing, np.nan, indices)
        kept = valid | missing
    else:
        kept = valid
    block = block.with_array(Role.LABELS, indices)
    if not kept.all():
        block = block.select(np.flatnonzero(kept))
    return block, census


def _indices_in(values: Array, numbers: Sequence[float]) -> Array:
    """Gives each value's index in `numbers`, or -1 where it is none of them."""
    order = np.argsort(numbers)
    known = np.array(numbers)[order]
    nearest = np.searchsorted(known, values).clip(max=len(known) - 1)
    return np.where(known[nearest] == values, order[nearest], -1.0)


def with_255_as_1(block: Block) -> tuple[Block, LabelCensus]:
    """Turns masks of 0 and 255, as images store them, into masks of 0 and 1. Logits and class indices stay."""
    if block.plan.scale is Scale.PROBS:
        pred, pred_masks = _as_0_and_1(block.pred)
        block = block.with_array(Role.PRED, pred)
    else:
        pred_masks = MaskBlocks(with_other_values=1)  # logits are never a mask
    if block.plan.labels_are_segments:
        label_masks = MaskBlocks()  # a class index of 255 is the void, and not a 1
    else:
        labels, label_masks = _as_0_and_1(block.labels)
        block = block.with_array(Role.LABELS, labels)
    return block, LabelCensus(pred_masks=pred_masks, label_masks=label_masks)


def _as_0_and_1(values: Array) -> tuple[Array, MaskBlocks]:
    """Turns a block that holds only 0 and 255 into 0 and 1, and leaves any other block as it is.

    The `MaskBlocks` says which kind this block was, so that a check can object to an input that mixes the two kinds.
    """
    if values.size and float(values.flat[0]) not in (0, 255):  # the first value alone rules out most blocks
        return values, MaskBlocks(with_other_values=1)
    highest = float(values.max(initial=0))
    if highest == 0:  # a block of zeros could be of either kind, so it is counted as neither
        return values, MaskBlocks()
    if highest == 255 and ((values == 0) | (values == 255)).all():
        return (values == 255).astype(np.uint8), MaskBlocks(with_255=1)
    return values, MaskBlocks(with_other_values=1)


def with_binary_labels(block: Block) -> tuple[Block, LabelCensus]:
    """Turns the label that --positive names into the loss's positive label, and every other into its negative."""
    stored = block.labels
    negative_label, positive_label = block.plan.loss.label_pair or (0, 1)
    is_positive = stored == block.plan.classes.positive
    labels = np.select([is_positive, np.isnan(stored)], [positive_label, np.nan], negative_label)  # NaN stays NaN
    census = LabelCensus(positives=int(np.count_nonzero(is_positive)), negatives=Span.of(stored[~is_positive]))
    return block.with_array(Role.LABELS, labels), census
