"""--by for a metric: a summary of the rows for each group, and the value of each."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.options import By
from lossctl.core.result import Groups
from lossctl.engine.block import Block
from lossctl.engine.grouping import group_codes, group_names, natural_order
from lossctl.engine.metrics.totals import TOTALS, ConfusionTotals, MetricTotals, RankingTotals, class_name
from lossctl.engine.metrics.values import Scope, value_or_nan
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import ScoredBlock, Statistic
from lossctl.losses.metrics.confusion import RECALL, ClassKey
from lossctl.losses.record import Metric


class TotalsByGroup(Statistic):
    """The metric's totals for each group, by its name. Like them, it adds in place."""

    groups: dict[str, MetricTotals] = {}  # noqa: RUF012 (this default is never added to)

    @classmethod
    def kind_for(cls, plan: Plan) -> type[MetricTotals]:
        assert plan.loss.metric is not None
        return TOTALS[plan.loss.metric.basis]

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        """Splits a block's rows by their group, and takes the metric's totals of each group."""
        plan = scored.plan
        totals_class = cls.kind_for(plan)
        rows, counted_indices = totals_class.rows_of(scored.block)
        if not len(rows.y):
            return cls()
        if plan.grouped_by_file:
            return cls(groups={plan.file_name: totals_class.of_rows(plan, rows)})
        if counted_indices is None:
            codes = _code_of_each_row(scored.block, len(rows.y))
        else:  # each value was a row, and only some of them count
            codes = _code_of_each_row(scored.block, scored.block.pred.size)[counted_indices]
        members = _members_by_name(plan, codes)
        return cls(groups={name: totals_class.of_rows(plan, rows.select(indices)) for name, indices in members})

    def __add__(self, later: Self) -> Self:
        """Adds each later group's totals to those of the same name, in place."""
        if not self.groups:
            return later
        for name, totals in later.groups.items():
            self.groups[name] = self.groups[name] + totals if name in self.groups else totals
        return self


def _members_by_name(plan: Plan, codes: Array) -> Iterator[tuple[str, Array]]:
    """Gives the name of each group that occurs among the rows' codes, with the indices of its rows."""
    order = np.argsort(codes, kind="stable")
    distinct, starts = np.unique(codes[order], return_index=True)
    return zip(group_names(plan, distinct.tolist()), np.split(order, starts[1:]))


def _code_of_each_row(block: Block, rows: int) -> Array:
    """Gives the group of each row that a metric scores.

    `rows` says how many those are: the block's number of rows or, where each value is scored on its own, of values.
    """
    codes = group_codes(block)
    if codes.ndim == 1:  # one for each of the block's rows, which all the values in that row share
        return np.repeat(codes, rows // len(codes))
    if rows != block.pred.size:  # each column is in another group, but R² keeps a row's columns together
        raise failure(Code.USAGE, f"{block.plan.loss.name} is taken for each column already; its table shows them")
    return np.broadcast_to(codes, block.pred.shape).ravel()


def groups_of(metric: Metric, plan: Plan, totals: MetricTotals, by_group: TotalsByGroup, scope: Scope) -> Groups:
    """Computes the metric for each group of --by. A group in which it has no value gets NaN."""
    if plan.options.by == By.CLASS:
        return _groups_by_class(metric, plan, totals)
    names = list(by_group.groups)
    if plan.options.by not in (By.FILE, By.SEQUENCE):  # those stay in the order in which they came
        names = [names[index] for index in natural_order(names)]
    members = [by_group.groups[name] for name in names]
    values = np.array([value_or_nan(metric, plan, member, scope) for member in members])
    rows = np.array([member.rows for member in members])
    # A loss shows each group's share of the summed loss. A metric has no sum, so it shows their shares of the rows.
    return Groups(names, values, rows, shares=rows / totals.rows)


def _groups_by_class(metric: Metric, plan: Plan, totals: MetricTotals) -> Groups:
    """Computes the metric for each class against the rest. For accuracy, that is the class's recall."""
    if isinstance(totals, ConfusionTotals):
        is_accuracy = metric.ratio is None
        if is_accuracy and plan.loss.is_multilabel:
            raise failure(Code.USAGE, "with several labels a row, accuracy is for whole rows; f1 takes --by class")
        classes = totals.confusion.classes
        counts = totals.confusion.counts(classes)
        values = (metric.ratio or RECALL).of(counts)
        return _class_groups(plan, classes, values, counts.support)
    assert isinstance(totals, RankingTotals)
    ranked = range(len(totals.rankings))  # under --by class, every class has a ranking
    values = np.array([value_or_nan(metric, plan, totals, Scope(positive=key)) for key in ranked])
    support = np.array([ranking.positives.total for ranking in totals.rankings])
    return _class_groups(plan, ranked, values, support)


def _class_groups(plan: Plan, classes: Sequence[ClassKey], values: Array, support: Array) -> Groups:
    """Makes a group of each class. `support` counts the rows that have each class as their label."""
    are_whole = (support == np.floor(support)).all()  # with sample weights, they may not be
    rows = support.astype(np.intp) if are_whole else support.round(plan.options.digits)
    return Groups([class_name(plan, key) for key in classes], values, rows, shares=support / support.sum())
