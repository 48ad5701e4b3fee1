"""The sums behind a loss: over all rows, and for each group."""

import math
from collections.abc import Callable, Mapping
from typing import Self

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.options import BY_CLASS
from lossctl.core.result import Group
from lossctl.core.roles import Role
from lossctl.core.steps import Figure
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import ScoredBlock, Statistic
from lossctl.losses.reductions import MEAN, NONE


class Totals(Statistic):
    sum: float = 0.0
    denominator: float = 0.0
    rows: int = 0
    terms: int = 0
    values: int = 0  # of the predictions
    weighted_blocks: int = 0
    column_sums: Array | float = 0.0  # only for a reduction by column
    column_denominators: Array | float = 0.0

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        block, loss, weight = scored.block, scored.terms.loss, scored.terms.weight
        totals = cls(
            sum=float(loss.sum()),
            denominator=loss.size if weight is None else float(weight.sum()) * (loss.size // weight.size),
            rows=0 if block.offset else len(block.pred),
            terms=loss.size,
            values=block.pred.size,
            weighted_blocks=weight is not None,
        )
        if not (scored.plan.reduction and scored.plan.reduction.by_column):
            return totals
        sums, denominators = (_in_place(scored, values.sum(axis=0)) for values in (loss, weights_of(scored)))
        return totals + cls(column_sums=sums, column_denominators=denominators)

    def reduced_denominator(self, plan: Plan) -> float:
        """What the plan's mean divides by."""
        fit, own = plan.fit, plan.fit.read_as[Role.PRED]
        if plan.reduction and plan.reduction.by_sample:  # the first axis of the predictions as given
            return self.denominator * math.prod(own[:1]) / max(math.prod(fit.shape), 1)
        weights = plan.operands.keys() & {Role.WEIGHT, Role.SAMPLE_WEIGHT}
        if fit.stretched and self.weighted_blocks and weights == {Role.WEIGHT}:
            return self.denominator * math.prod(own) / math.prod(fit.shape)  # PyTorch sums them before it broadcasts
        return self.denominator

    def quotient(self, plan: Plan) -> tuple[Array, Array]:
        """The sums and the denominators, as a reduction takes them."""
        if plan.reduction and plan.reduction.by_column:
            return np.atleast_1d(self.column_sums), np.atleast_1d(self.column_denominators)
        return np.array([self.sum + 0.0]), np.array([self.reduced_denominator(plan)], np.float64)


def weights_of(scored: ScoredBlock) -> Array:
    """What each term adds to the denominator."""
    terms = scored.terms
    return np.broadcast_to(1.0 if terms.weight is None else terms.weight, terms.loss.shape)


def sum_by_row(values: Array) -> Array:
    if values.ndim == 1:
        return values
    return values[:, 0] if values.shape[1] == 1 else np.einsum("ij->i", values)


def _in_place(scored: ScoredBlock, columns: Array) -> Array:
    """A block's columns among those of the whole row."""
    before = scored.block.offset
    padding = [(0, 0)] * (columns.ndim - 1) + [(before, scored.plan.fit.width - before - columns.shape[-1])]
    return np.pad(columns, padding)


class FigureTotals(Statistic):
    sums: Mapping[Figure, float] = {}

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        sums = {}
        for figure, found in scored.terms.figures().items():
            values = np.asarray(found)
            total = np.count_nonzero(values) if values.dtype == bool else values.sum()
            sums[figure] = float(total * (scored.terms.loss.size / values.size))
        return cls(sums=sums)

    def __add__(self, later: Self) -> Self:
        return type(self)(
            sums={
                figure: self.sums.get(figure, 0) + later.sums.get(figure, 0) for figure in {**self.sums, **later.sums}
            }
        )

    def figures(self, plan: Plan, totals: Totals) -> dict[Figure, float]:
        means = {figure: total / totals.terms for figure, total in self.sums.items()}
        finish: dict[Figure, Callable[[float], float]] = {
            Figure.PERPLEXITY: np.exp,
            Figure.RMSE: np.sqrt,
            Figure.UNIFORM_GUESS: lambda mean: mean * plan.unit,
        }
        return {figure: float(finish.get(figure, float)(mean)) for figure, mean in means.items()}


class GroupTotals(Statistic):
    """Row g is for the group with the code g. The sums have the last axis that a reduction takes."""

    sums: Array = np.zeros((0, 1))
    denominators: Array = np.zeros((0, 1))
    rows: Array = np.zeros(0, np.intp)

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        plan, block, loss = scored.plan, scored.block, scored.terms.loss
        weights = None if scored.terms.weight is None else weights_of(scored)
        if plan.options.by == BY_CLASS and not plan.loss.takes_indices:  # each term has a class of its own
            codes, rows_each = _binary_classes(scored), 1
            loss, weights = loss.ravel(), None if weights is None else weights.ravel()
        else:
            codes, rows_each = _groups_of_rows(scored), int(not block.offset)
        rows = np.bincount(codes)

        def by_group(values: Array) -> Array:
            if plan.reduction and plan.reduction.by_column:
                return _in_place(scored, np.stack([np.bincount(codes, column) for column in values.T], axis=1))
            return np.bincount(codes, sum_by_row(values))[:, None]

        if weights is None and not (plan.reduction and plan.reduction.by_column):
            denominators = rows[:, None] * float(loss.size // len(loss))
        else:
            denominators = by_group(weights_of(scored) if weights is None else weights)
        return cls(sums=by_group(loss), denominators=denominators, rows=rows * rows_each)

    def __add__(self, later: Self) -> Self:
        def add(first: Array, second: Array) -> Array:
            shorter, longer = sorted((first, second), key=len)
            total = longer.copy()
            total[: len(shorter)] += shorter
            return total

        return type(self)(
            sums=add(self.sums, later.sums),
            denominators=add(self.denominators, later.denominators),
            rows=add(self.rows, later.rows),
        )

    def groups(self, plan: Plan, totals: Totals) -> list[Group]:
        assert plan.reduction is not None
        denominators = self.denominators / plan.fit.width if plan.reduction.by_sample else self.denominators
        values = (MEAN if plan.reduction is NONE else plan.reduction).value(self.sums, denominators)
        shares = self.sums.sum(axis=1) / totals.sum
        groups = [
            Group(_group_name(plan, code), values[code].item(), int(self.rows[code]), shares[code].item())
            for code in np.flatnonzero(self.rows).tolist()
        ]
        return groups if plan.options.by == BY_CLASS else sorted(groups, key=lambda group: _natural(group.name))


def _groups_of_rows(scored: ScoredBlock) -> Array:
    block, group = scored.block, scored.plan.binding.metadata.group
    if group:
        return block.by_row(group).astype(np.intp)
    return block.labels if scored.plan.fit.indexed else block.labels.argmax(axis=1)


def _columns_are_classes(plan: Plan) -> bool:
    """As in a table of independent labels."""
    return len(plan.fit.shape) == 2 and plan.fit.width > 1 and not plan.fit.axes


def _binary_classes(scored: ScoredBlock) -> Array:
    block = scored.block
    if _columns_are_classes(scored.plan):
        return np.tile(block.offset + np.arange(block.pred.shape[1]), len(block.pred))
    return (block.labels.ravel() > 0.5).astype(np.intp)


def _group_name(plan: Plan, code: int) -> str:
    if (group := plan.binding.metadata.group) and group.vocabulary:
        return group.vocabulary.names[code]
    if plan.loss.takes_indices or _columns_are_classes(plan):
        return plan.class_name(code)
    if plan.options.positive is not None:
        return plan.options.positive if code else f"not {plan.options.positive}"
    return f"{(plan.loss.label_pair or (0, 1))[code]:g}"


def _natural(name: str) -> tuple[int, int, str]:
    return (0, len(name), name) if name.isdecimal() else (1, 0, name)
