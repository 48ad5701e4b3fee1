"""--by: which group each row belongs to, and what the groups are called. Within a part, a group is a number."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.options import By
from lossctl.core.roles import Scale
from lossctl.core.shapes import unravel
from lossctl.engine.block import Block
from lossctl.engine.plan import Plan
from lossctl.losses.numerics.activations import pick, sigmoid
from lossctl.losses.numerics.log_probs import LogProbs

CONFIDENCE_BINS = 10


def confidence_and_outcome(block: Block) -> tuple[Array, Array]:
    """Gives each prediction's confidence, and its outcome from 0 to 1.

    With classes, these are the top class's probability and whether that class is right, each (rows,). With yes-or-no
    labels, they are the probability of label 1 and the label itself, each (rows, width).
    """
    plan, x, y = block.plan, block.pred, block.labels
    if not plan.loss.by_class:
        p = sigmoid(x / plan.options.temperature) if plan.scale is Scale.LOGITS else x
        return p, y
    assert plan.scale is not None
    log_p = LogProbs(x, plan.scale, plan.options.temperature, normalize=plan.options.normalize)
    top = x.argmax(axis=1)
    if plan.scale is Scale.PROBS:
        confidence = pick(log_p.scores, top)
    else:
        top_log_p, _ = log_p.at_labels(top)
        confidence = np.exp(top_log_p)
    outcome = (top == y).astype(np.float64) if plan.fit.labels_are_indices else pick(y, top)
    return confidence, outcome


def confidence_bins(confidence: Array) -> Array:
    """Numbers the tenth of [0, 1] in which each probability lies."""
    return (np.nan_to_num(confidence) * CONFIDENCE_BINS).clip(0, CONFIDENCE_BINS - 1).astype(np.intp)


def group_codes(block: Block) -> Array:
    """Gives the number of each row's group, as (rows,).

    Where the terms of one row fall into different groups, the result broadcasts to (rows, width) instead.
    """
    plan, by = block.plan, block.plan.options.by
    if column := plan.binding.metadata.group:
        return block.metadata_by_row(column).astype(np.intp)
    if by == By.CLASS:
        return _class_codes(block)
    if by == By.SEQUENCE:
        return _row_indices(block)[0]
    return _position_codes(block)


def _position_codes(block: Block) -> Array:
    """Numbers the groups of --by position. A row's group is its index t in sequences of shape (N, T).

    In an element-wise loss, a row is a whole sequence. Each column then gets its own t, and the result is (1, width).
    """
    plan = block.plan
    if plan.fit.is_elementwise:  # for predictions (N, T, D), each position takes up D columns
        return _column_numbers(block) // math.prod(plan.fit.pred_shape[2:])
    positions = _row_indices(block)[-1]
    return positions + 1 if plan.options.shift else positions  # under --shift, prediction t is scored on label t + 1


def _row_indices(block: Block) -> list[Array]:
    """Gives each row's index along each axis, as the n and the t of (N, T) sequences."""
    return unravel(block.first_row + block.indices_in_tile(), block.plan.rows_shape)


def _class_codes(block: Block) -> Array:
    """Numbers the groups of --by class. The class is the label, except where each column is a class of its own."""
    plan = block.plan
    if plan.fit.labels_are_indices:
        return block.labels
    if plan.loss.takes_indices:  # the labels are one-hot or soft
        return block.labels.argmax(axis=1)
    if _columns_are_classes(plan):
        return _column_numbers(block)
    return (block.labels > 0.5).astype(np.intp)  # one column of yes-or-no labels


def _column_numbers(block: Block) -> Array:
    """Numbers the block's terms within their row, as (1, width)."""
    width = block.plan.segmentation_classes if block.plan.loss.shape.per_class else block.pred.shape[1]
    return block.first_column + np.arange(width)[None]


def _columns_are_classes(plan: Plan) -> bool:
    """Whether each term of a row is about another class, as in dice, or in a table of independent labels."""
    has_several_columns = len(plan.fit.pred_shape) == 2 and plan.fit.width > 1
    return plan.loss.shape.per_class or (plan.fit.is_elementwise and has_several_columns)


def group_names(plan: Plan, codes: Iterable[int]) -> list[str]:
    """Names the groups that have these numbers in one part."""
    by, column = plan.options.by, plan.binding.metadata.group
    # Each of several files has its own sequence 0, so a sequence is named with its file, as in a.npz:0.
    prefix = f"{plan.part_name}:" if plan.part_name and by == By.SEQUENCE else ""
    if column and column.vocabulary:  # the codes are indices of the texts in that column
        names = column.vocabulary.names
        return [prefix + names[code] for code in codes]
    if by == By.CONFIDENCE:
        return [f"{code / CONFIDENCE_BINS:.1f} to {(code + 1) / CONFIDENCE_BINS:.1f}" for code in codes]
    if by == By.CLASS:
        return _class_group_names(plan, codes)
    return [f"{prefix}{code}" for code in codes]  # a sequence or a position goes by its number


def _class_group_names(plan: Plan, codes: Iterable[int]) -> list[str]:
    """Names the groups of --by class. For yes-or-no labels, code 0 is the negative label and 1 the positive one."""
    options = plan.options
    if plan.loss.takes_indices or _columns_are_classes(plan):
        return [plan.class_name(code) for code in codes]
    if options.positive is not None:
        return [options.positive if code else f"not {options.positive}" for code in codes]
    labels = plan.loss.label_pair or (0, 1)
    return [f"{labels[code]:g}" for code in codes]


def natural_order(names: Sequence[str]) -> Array:
    """Gives the order that puts whole numbers first, by their size, and then the other names alphabetically.

    Equal names end up together, even beside another way to write their number: 007, 007, 7, 7, 10.
    """
    texts = np.array(names, np.dtypes.StringDType())
    is_number = np.strings.isdecimal(texts)
    order = texts.argsort(kind="stable")
    is_padded = is_number & np.strings.startswith(texts, "0") & (texts != "0")
    if is_padded.any():  # leading zeros add nothing to a number's size, so the names are sorted again without them
        texts = np.where(is_number, np.strings.lstrip(texts, "0"), texts)
        order = order[texts[order].argsort(kind="stable")]
    digit_counts = np.where(is_number, np.strings.str_len(texts), np.inf)
    # Numbers of one length are in order already, so a stable sort by length finishes the job.
    return order[np.argsort(digit_counts[order], kind="stable")]
