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

_SUM_ROUNDING = 1e-13  # how far adding up fractions, such as batchmean's, can leave a whole number


class Totals(Statistic):
    """The sum of the terms and the denominator of their mean, with counts of what went into them."""

    sum: float = 0.0
    denominator: float = 0.0
    rows: int = 0
    terms: int = 0
    values: int = 0  # of the predictions
    column_sums: Array | float = 0.0  # only for a reduction by column
    column_denominators: Array | float = 0.0

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        """Sums one block's terms and their weights."""
        block, loss = scored.block, scored.terms.loss
        by_column = {}
        if scored.plan.reduces_by_column:
            by_column["column_sums"] = padded_to_row(scored, loss.sum(axis=0))
            by_column["column_denominators"] = padded_to_row(scored, weights_of(scored).sum(axis=0))
        return cls(
            sum=float(loss.sum()),
            denominator=_total_weight(scored) * scored.plan.denominator_per_term,
            rows=0 if block.first_column else len(block.pred),  # a row that spans several blocks is counted once
            terms=loss.size,
            values=block.pred.size,
            **by_column,
        )

    @property
    def rounded_denominator(self) -> float:
        """The denominator, as an integer if only rounding keeps it from being one."""
        nearest = round(self.denominator) if math.isfinite(self.denominator) else 0
        return nearest if math.isclose(self.denominator, nearest, rel_tol=_SUM_ROUNDING) else self.denominator

    def sums_and_denominators(self, plan: Plan) -> tuple[Array, Array]:
        """Gives the two arrays that a reduction divides: (columns,) for one by column, and otherwise (1,)."""
        if plan.reduces_by_column:
            return np.atleast_1d(self.column_sums), np.atleast_1d(self.column_denominators)
        total = self.sum + 0.0  # adding 0 turns -0 into 0
        return np.array([total]), np.array([self.rounded_denominator], np.float64)


def _total_weight(scored: ScoredBlock) -> float:
    """Sums the weights of a block's terms. With no weights, that is their number."""
    fit, loss, weight = scored.plan.fit, scored.terms.loss, scored.terms.weight
    if weight is None:
        return loss.size
    total = float(weight.sum()) * (loss.size // weight.size)  # a weight may broadcast over several terms
    # PyTorch's mse and l1 divide by the sum of `weight` as it was given. So where predictions and weights of (8, 1)
    # were broadcast to (8, 8), the total is 8 times too large. With a mask or sample weights there is no PyTorch call
    # to match, and the total stays.
    has_only_pytorchs_weight = scored.plan.operands.keys() == {Role.PRED, Role.LABELS, Role.WEIGHT}
    if fit.pred_is_broadcast and has_only_pytorchs_weight:
        total *= math.prod(fit.operand_shapes[Role.PRED]) / math.prod(fit.pred_shape)
    return total


def weights_of(scored: ScoredBlock) -> Array:
    """Gives what each term adds to the denominator, in the shape of the terms."""
    terms = scored.terms
    return np.broadcast_to(1.0 if terms.weight is None else terms.weight, terms.loss.shape)


def sum_by_row(values: Array) -> Array:
    """Sums (rows, width) terms into (rows,). One term a row is left as it is."""
    if values.ndim == 1:
        return values
    return values[:, 0] if values.shape[1] == 1 else np.einsum("ij->i", values)


def padded_to_row(scored: ScoredBlock, columns: Array) -> Array:
    """Pads the last axis with zeros to the width of the whole row, where the block has only a piece of that."""
    before = scored.block.first_column
    after = scored.plan.fit.width - before - columns.shape[-1]
    other_axes = [(0, 0)] * (columns.ndim - 1)
    return np.pad(columns, [*other_axes, (before, after)])


class FigureTotals(Statistic):
    """The sums, over all terms, behind the figures that a kernel offers, such as the accuracy."""

    sums: Mapping[Figure, float] = {}

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        """Sums each figure over one block's terms."""
        sums = {}
        for figure, figure_values in scored.terms.figures().items():
            values = np.asarray(figure_values)
            total = np.count_nonzero(values) if values.dtype == bool else values.sum()
            terms_per_value = scored.terms.loss.size / values.size  # one number may stand for every term
            sums[figure] = float(total * terms_per_value)
        return cls(sums=sums)

    def __add__(self, later: Self) -> Self:
        figures = {**self.sums, **later.sums}
        return type(self)(sums={figure: self.sums.get(figure, 0) + later.sums.get(figure, 0) for figure in figures})

    def figures(self, plan: Plan, totals: Totals) -> dict[Figure, float]:
        """Turns each sum into its mean, and that into the figure that is shown."""
        means = {figure: total / totals.terms for figure, total in self.sums.items()}
        finish: dict[Figure, Callable[[float], float]] = {
            Figure.PERPLEXITY: np.exp,
            Figure.RMSE: np.sqrt,
            Figure.UNIFORM_GUESS: lambda mean: mean * plan.unit_factor,
        }
        return {figure: float(finish.get(figure, float)(mean)) for figure, mean in means.items()}
