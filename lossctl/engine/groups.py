"""--by: the totals of each group."""

import math
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.options import By
from lossctl.core.result import Groups
from lossctl.core.roles import Role, Scale
from lossctl.core.shapes import unravel
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import ScoredBlock, Statistic, Tally
from lossctl.engine.totals import Totals, in_place, sum_by_row, weights_of
from lossctl.losses.numerics.activations import pick, sigmoid
from lossctl.losses.numerics.log_probs import LogProbs
from lossctl.losses.reductions import MEAN, NONE
from lossctl.read.cells import GroupNames

_BINS = 10


class GroupTotals(Statistic):
    """One block's, with a row for each of `codes`. The sums have the last axis that a reduction takes.

    They are added up in place by a `GroupTable`, since there may be a million.
    """

    codes: Array = np.zeros(0, np.intp)
    sums: Array = np.zeros((0, 1))
    denominators: Array = np.zeros((0, 1))
    rows: Array = np.zeros(0, np.intp)
    calibration: Array = np.zeros((0, 3))  # by confidence: the sums of the weights, the predicted and the observed

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        plan, block, loss = scored.plan, scored.block, scored.terms.loss
        by_column = plan.reduction is not None and plan.reduction.by_column
        weights = weights_of(scored) if scored.terms.weight is not None or by_column else None
        confidences = _confidences(scored) if plan.grouped_by_confidence else None
        codes = (
            _codes(scored)
            if confidences is None
            else (np.nan_to_num(confidences[0]) * _BINS).clip(0, _BINS - 1).astype(np.intp)
        )
        rows_each = int(not block.offset)
        if codes.ndim > 1:  # each term has a group of its own
            codes, rows_each, loss = np.broadcast_to(codes, loss.shape).ravel(), 1, loss.ravel()
            weights = None if weights is None else weights.ravel()
        low, high = int(codes.min()), int(codes.max())
        if high - low > len(codes):  # a few of very many groups
            distinct, codes = np.unique(codes, return_inverse=True)
        else:
            distinct, codes = np.arange(low, high + 1), codes - low if low else codes
        rows = np.bincount(codes)

        def by_group(values: Array) -> Array:
            if by_column and values.ndim > 1:
                return in_place(scored, np.stack([np.bincount(codes, column) for column in values.T], axis=1))
            return np.bincount(codes, sum_by_row(values))[:, None]

        denominators = rows[:, None] * float(loss.size // len(loss)) if weights is None else by_group(weights)
        calibration = cls.calibration
        if confidences is not None:
            weight = block.arrays.get(Role.SAMPLE_WEIGHT, np.ones((1, 1))) * (block.arrays.get(Role.MASK, 1) != 0)
            each = (
                np.broadcast_to(weight * one.reshape(len(one), -1), (len(one), one[0].size))
                for one in (np.ones_like(confidences[0]), *confidences)
            )
            calibration = np.stack([np.bincount(codes, one.ravel()) for one in each], axis=1)
        return cls(
            codes=distinct,
            sums=by_group(loss),
            denominators=denominators * plan.per_term,
            rows=rows * rows_each,
            calibration=calibration,
        )


def _confidences(scored: ScoredBlock) -> tuple[Array, Array]:
    """The probability of the predicted class and whether that is right, or that of label 1 and the label."""
    plan, x, y = scored.plan, scored.block.pred, scored.block.labels
    if not plan.loss.by_class:
        return sigmoid(x / plan.options.temperature) if plan.scale is Scale.LOGITS else x, y
    assert plan.scale is not None
    log_p, top = LogProbs(x, plan.scale, plan.options.temperature, normalize=plan.options.normalize), x.argmax(axis=1)
    predicted = pick(log_p.scores, top) if plan.scale is Scale.PROBS else np.exp(log_p.at(top)[0])
    return predicted, 1.0 * (top == y) if plan.fit.indexed else pick(y, top)


def _columns_are_classes(plan: Plan) -> bool:
    """As in a table of independent labels."""
    return plan.loss.shape.per_class or (len(plan.fit.shape) == 2 and plan.fit.width > 1 and not plan.fit.axes)


def _codes(scored: ScoredBlock) -> Array:
    """The group of each row or, with two axes, of each term."""
    plan, block = scored.plan, scored.block
    if group := plan.binding.metadata.group:
        return block.by_row(group).astype(np.intp)
    columns = block.offset + np.arange(scored.terms.loss.shape[-1])[None]
    if plan.options.by == By.POSITION and not plan.fit.axes:
        return columns // math.prod(plan.fit.shape[2:])
    if plan.options.by != By.CLASS:
        index = unravel(block.first + block.places(), plan.rows_shape)
        return index[0] if plan.options.by == By.SEQUENCE else index[-1] + plan.options.shift
    if plan.loss.takes_indices:
        return block.labels if plan.fit.indexed else block.labels.argmax(axis=1)
    return columns if _columns_are_classes(plan) else (block.labels > 0.5).astype(np.intp)


def _names(plan: Plan, codes: Iterable[int]) -> list[str]:
    options, group = plan.options, plan.binding.metadata.group
    in_a_file = f"{plan.part}:" if plan.part and options.by == By.SEQUENCE else ""
    if group and group.vocabulary:
        known = group.vocabulary.names
        return [in_a_file + known[code] for code in codes]
    if options.by == By.CONFIDENCE:
        return [f"{code / _BINS:.1f} to {(code + 1) / _BINS:.1f}" for code in codes]
    if options.by != By.CLASS:
        return [f"{in_a_file}{code}" for code in codes]
    if plan.loss.takes_indices or _columns_are_classes(plan):
        return list(map(plan.class_name, codes))
    if options.positive is not None:
        return [options.positive if code else f"not {options.positive}" for code in codes]
    return [f"{(plan.loss.label_pair or (0, 1))[code]:g}" for code in codes]


class GroupTable:
    """The groups of all the parts of an input. Those with the same name are one."""

    def __init__(self) -> None:
        self._names: list[str] = []
        self._codes: list[Array] = []
        self._totals: list[tuple[Array, Array, Array]] = []
        self._calibration = np.zeros((_BINS, 3))
        self._running: list[Array] = []  # the sums, denominators and rows of the present part, by code

    def add_block(self, tally: Tally) -> None:
        """Takes the groups out of a block's tally."""
        if not len((block := tally.pop(GroupTotals)).codes):
            return
        parts = (block.sums, block.denominators, block.rows)
        self._running = self._running or [np.zeros((0, *part.shape[1:]), part.dtype) for part in parts]
        for running, part in zip(self._running, parts):
            if len(running) <= block.codes[-1]:
                running.resize((block.codes[-1] * 9 // 8 + 1, *part.shape[1:]), refcheck=False)
            running[block.codes] += part
        if len(block.calibration):
            self._calibration[block.codes] += block.calibration

    def end_part(self, plan: Plan, totals: Totals) -> None:
        running, self._running = self._running, []
        if plan.grouped_by_file:
            sums, denominators = totals.quotient(plan)
            self._names.append(plan.part or plan.binding.containers[0].name)
            self._codes.append(np.array([len(self._codes)]))
            self._totals.append((sums[None], denominators[None], np.array([totals.rows])))
        elif running:
            if (group := plan.binding.metadata.group) and isinstance(group.vocabulary, GroupNames):
                group.vocabulary.close()
            sums, denominators, rows = running
            codes = np.flatnonzero(rows)
            self._names += _names(plan, map(int, codes))
            self._codes.append(codes)
            self._totals.append((sums[codes], denominators[codes], rows[codes]))

    def groups(self, plan: Plan, total: float) -> Groups:
        assert plan.reduction is not None
        if not self._names:
            return Groups([], np.empty(0), np.empty(0, np.intp), np.empty(0))
        names = self._names
        sums, denominators, rows = map(np.concatenate, zip(*self._totals)) if self._totals[1:] else self._totals[0]
        order = np.arange(len(names))
        if plan.binding.metadata.group and not (plan.part and plan.options.by == By.SEQUENCE):
            order = _natural_order(names)
        elif plan.options.by != By.SEQUENCE:
            order = np.argsort(np.concatenate(self._codes), kind="stable")
        names = np.array(names, object)[order].tolist()
        starts = (
            np.flatnonzero([True, *map(str.__ne__, names[1:], names)])
            if len(self._totals) > 1
            else np.arange(len(names))
        )
        sums, denominators, rows = (np.add.reduceat(values[order], starts) for values in (sums, denominators, rows))
        values = (MEAN if plan.reduction is NONE else plan.reduction).value(sums, denominators)
        names = names if len(starts) == len(names) else [names[at] for at in starts]
        calibration = None
        if plan.grouped_by_confidence:
            seen = self._calibration[np.unique(np.concatenate(self._codes))]
            calibration = seen[:, 1:] / seen[:, :1]
        return Groups(names, values, rows, sums.sum(axis=1) / total, calibration)


def _natural_order(names: Sequence[str]) -> Array:
    """Whole numbers by their size, and then the other names."""
    texts = np.array(names, np.dtypes.StringDType())
    by_text = texts.argsort(kind="stable")
    lengths = np.where(np.strings.isdecimal(texts), np.strings.str_len(texts), 1 << 30)
    return by_text[np.argsort(lengths[by_text], kind="stable")]
