"""--by: the totals of each group."""

from typing import Self

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.options import By
from lossctl.core.result import Groups
from lossctl.engine.block import Block
from lossctl.engine.grouping import (
    CONFIDENCE_BINS,
    confidence_and_outcome,
    confidence_bins,
    group_codes,
    group_names,
    natural_order,
)
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import ScoredBlock, Statistic, Tally
from lossctl.engine.totals import Totals, padded_to_row, sum_by_row, weights_of
from lossctl.losses.numerics.activations import weighted
from lossctl.losses.reductions import MEAN, NONE
from lossctl.read.cells import GroupNames


class GroupTotals(Statistic):
    """One block's totals, with a row for each of `codes`. The sums have the last axis that a reduction takes.

    They are added up in place by a `GroupTable`, since there may be a million groups.
    """

    codes: Array = np.zeros(0, np.intp)
    sums: Array = np.zeros((0, 1))
    denominators: Array = np.zeros((0, 1))
    rows: Array = np.zeros(0, np.intp)
    calibration: Array | None = None  # by confidence: the sums of the weights, the confidences and the outcomes

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        """Sums a block's losses, denominators and rows for each group that occurs in it."""
        if not scored.plan.grouped_by_confidence:
            totals, _ = cls._of_codes(scored, group_codes(scored.block))
            return totals
        confidence, outcome = confidence_and_outcome(scored.block)
        totals, slots = cls._of_codes(scored, confidence_bins(confidence))
        return cls(**vars(totals), calibration=_calibration(scored.block, slots, confidence, outcome))

    @classmethod
    def _of_codes(cls, scored: ScoredBlock, codes: Array) -> tuple[Self, Array]:
        """Sums a block by group. `codes` has the group of each row, or of each term.

        Returns the totals and the slots: for each entry of `codes`, the index of its group in the totals' arrays.
        """
        loss = scored.terms.loss
        # Without weights, the number of terms gives the denominators, unless each column needs its own.
        needs_weights = scored.terms.weight is not None or scored.plan.reduces_by_column
        weights = weights_of(scored) if needs_weights else None
        each_term_has_a_group = codes.ndim > 1
        if each_term_has_a_group:  # each term then counts as a row of its group
            codes = np.broadcast_to(codes, loss.shape).ravel()
            loss = loss.ravel()
            weights = None if weights is None else weights.ravel()

        distinct_codes, slots = _codes_and_slots(codes)
        rows = np.bincount(slots)
        if weights is None:
            terms_per_row = loss.size // len(loss)
            denominators = rows[:, None] * float(terms_per_row)
        else:
            denominators = _sum_by_group(scored, slots, weights)
        # A row that spans several blocks is counted by the first of them.
        row_was_counted = scored.block.first_column > 0 and not each_term_has_a_group
        totals = cls(
            codes=distinct_codes,
            sums=_sum_by_group(scored, slots, loss),
            denominators=denominators * scored.plan.denominator_per_term,
            rows=np.zeros_like(rows) if row_was_counted else rows,
        )
        return totals, slots


def _codes_and_slots(codes: Array) -> tuple[Array, Array]:
    """Gives the codes in order without repeats, and each original code's index among them, which is its slot.

    Codes that lie close together get their whole range, which spares a sort: [7, 5, 7] gives [5, 6, 7] and [2, 0, 2].
    """
    low, high = int(codes.min()), int(codes.max())
    if high - low > len(codes):  # a few of very many groups
        return np.unique(codes, return_inverse=True)
    return np.arange(low, high + 1), codes - low


def _sum_by_group(scored: ScoredBlock, slots: Array, values: Array) -> Array:
    """Sums the terms' values by group, where `slots` has each row's group.

    The result is (groups, columns) for a reduction by column, and otherwise (groups, 1).
    """
    if scored.plan.reduces_by_column and values.ndim > 1:
        return padded_to_row(scored, np.stack([np.bincount(slots, column) for column in values.T], axis=1))
    return np.bincount(slots, sum_by_row(values))[:, None]


def _calibration(block: Block, slots: Array, confidence: Array, outcome: Array) -> Array:
    """Sums the weights, the weighted confidences and the weighted outcomes of each bin, as (bins, 3)."""
    rows = len(confidence)
    confidence, outcome = confidence.reshape(rows, -1), outcome.reshape(rows, -1)
    weight = weighted(np.ones_like(confidence, np.float64), block.term_weights())
    sums = [np.bincount(slots, values.ravel()) for values in (weight, weight * confidence, weight * outcome)]
    return np.stack(sums, axis=1)


class GroupTable:
    """The groups of all the parts of an input. Those with the same name are one."""

    def __init__(self) -> None:
        self._running: list[Array] = []  # the sums, denominators and rows of the present part, by code
        # These list the groups of each finished part, one part after another.
        self._names: list[str] = []
        self._codes: list[Array] = []
        self._totals: list[tuple[Array, Array, Array]] = []  # the sums, denominators and rows
        self._calibration = np.zeros((CONFIDENCE_BINS, 3))

    def take_out_of(self, tally: Tally) -> None:
        """Takes the groups out of a block's tally, and adds them to the present part's."""
        block_totals = tally.pop(GroupTotals)
        if not len(block_totals.codes):
            return
        additions = (block_totals.sums, block_totals.denominators, block_totals.rows)
        if not self._running:  # the part's first block shows how many columns the totals have
            self._running = [np.zeros((0, *addition.shape[1:]), addition.dtype) for addition in additions]
        needed = block_totals.codes[-1] + 1  # the codes are sorted
        for running, addition in zip(self._running, additions):
            if len(running) < needed:  # with an eighth to spare, so that it need not grow for every block
                running.resize((needed + needed // 8, *addition.shape[1:]), refcheck=False)
            running[block_totals.codes] += addition
        if block_totals.calibration is not None:
            self._calibration[block_totals.codes] += block_totals.calibration

    def end_part(self, plan: Plan, totals: Totals) -> None:
        """Names the present part's groups and sets them aside, since the next part numbers its own anew."""
        running, self._running = self._running, []
        if plan.grouped_by_file:  # the whole part is one group
            sums, denominators = totals.sums_and_denominators(plan)
            self._names.append(plan.file_name)
            self._codes.append(np.array([len(self._codes)]))  # the files keep their order
            self._totals.append((sums[None], denominators[None], np.array([totals.rows])))
        elif running:
            group_column = plan.binding.metadata.group
            if group_column and isinstance(group_column.vocabulary, GroupNames):
                group_column.vocabulary.close()  # frees its index of the names, which may be large
            sums, denominators, rows = running
            codes = np.flatnonzero(rows)  # of the groups that occurred
            self._names += group_names(plan, map(int, codes))
            self._codes.append(codes)
            self._totals.append((sums[codes], denominators[codes], rows[codes]))

    def groups(self, plan: Plan, total: float) -> Groups:
        """Merges the parts' groups by name, and gives each group its loss and its share of `total`, the summed loss."""
        assert plan.reduction is not None
        if not self._names:
            return Groups([], np.empty(0), np.empty(0, np.intp), np.empty(0))
        order = self._order(plan)
        names = np.array(self._names, object)[order]
        starts = np.flatnonzero(np.append(True, names[1:] != names[:-1]))  # of each run of equal names

        def merged(of_each_part: tuple[Array, ...]) -> Array:
            """Joins one total of all the parts, and sums it over each run of equal names."""
            return np.add.reduceat(np.concatenate(of_each_part)[order], starts)

        sums, denominators, rows = map(merged, zip(*self._totals))
        reduction = MEAN if plan.reduction is NONE else plan.reduction  # a group is shown as one number
        calibration = self._mean_confidence_and_outcome() if plan.grouped_by_confidence else None
        shares = sums.sum(axis=1) / total
        return Groups(names[starts].tolist(), reduction.value(sums, denominators), rows, shares, calibration)

    def _mean_confidence_and_outcome(self) -> Array:
        """Gives those two weighted means for each bin of confidence that occurred, as (bins, 2)."""
        bins = np.unique(np.concatenate(self._codes))
        weights, confidences, outcomes = self._calibration[bins].T
        return np.stack([confidences / weights, outcomes / weights], axis=1)

    def _order(self, plan: Plan) -> Array:
        """Gives the order in which the groups are shown. It brings those with the same name together."""
        has_column = plan.binding.metadata.group is not None
        if plan.options.by == By.SEQUENCE and plan.part_name:  # no sequence is in two files, so nothing needs merging
            return np.arange(len(self._names))
        if has_column:  # each part gives a column's texts codes of its own, so only the names can be compared
            return natural_order(self._names)
        return np.argsort(np.concatenate(self._codes), kind="stable")  # a class or a position has one code in all parts
