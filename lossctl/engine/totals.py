"""The sums behind a loss and its figures."""

import math
from collections.abc import Callable, Mapping
from typing import Self

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.roles import Role
from lossctl.core.steps import Figure
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import ScoredBlock, Statistic


class Totals(Statistic):
    sum: float = 0.0
    denominator: float = 0.0
    rows: int = 0
    terms: int = 0
    values: int = 0  # of the predictions
    column_sums: Array | float = 0.0  # only for a reduction by column
    column_denominators: Array | float = 0.0

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        block, loss, weight = scored.block, scored.terms.loss, scored.terms.weight
        plan, count = scored.plan, loss.size if weight is None else float(weight.sum()) * (loss.size // weight.size)
        if weight is not None and plan.fit.stretched and plan.operands.keys() == {Role.PRED, Role.LABELS, Role.WEIGHT}:
            # PyTorch sums the weights before it broadcasts.
            count *= math.prod(plan.fit.read_as[Role.PRED]) / math.prod(plan.fit.shape)
        totals = cls(
            sum=float(loss.sum()),
            denominator=count * plan.per_term,
            rows=0 if block.offset else len(block.pred),
            terms=loss.size,
            values=block.pred.size,
        )
        if not (scored.plan.reduction and scored.plan.reduction.by_column):
            return totals
        sums, denominators = (in_place(scored, values.sum(axis=0)) for values in (loss, weights_of(scored)))
        return totals + cls(column_sums=sums, column_denominators=denominators)

    @property
    def whole_denominator(self) -> float:
        """An integer where it is one, but for rounding."""
        nearest = round(self.denominator) if math.isfinite(self.denominator) else 0
        return nearest if math.isclose(self.denominator, nearest, rel_tol=1e-13) else self.denominator

    def quotient(self, plan: Plan) -> tuple[Array, Array]:
        """The sums and the denominators, as a reduction takes them."""
        if plan.reduction and plan.reduction.by_column:
            return np.atleast_1d(self.column_sums), np.atleast_1d(self.column_denominators)
        return np.array([self.sum + 0.0]), np.array([self.whole_denominator], np.float64)


def weights_of(scored: ScoredBlock) -> Array:
    """What each term adds to the denominator."""
    terms = scored.terms
    return np.broadcast_to(1.0 if terms.weight is None else terms.weight, terms.loss.shape)


def sum_by_row(values: Array) -> Array:
    if values.ndim == 1:
        return values
    return values[:, 0] if values.shape[1] == 1 else np.einsum("ij->i", values)


def in_place(scored: ScoredBlock, columns: Array) -> Array:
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
