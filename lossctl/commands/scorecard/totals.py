"""The sums behind a scorecard, beside those of the score that ranks the models."""

from typing import Self

from lossctl.core.arrays import Array
from lossctl.core.scorecard import TaskKind
from lossctl.engine.block import Block
from lossctl.engine.metrics.groups import TotalsByGroup
from lossctl.engine.metrics.totals import ConfusionTotals, MetricTotals, RankingTotals, ResidualTotals, Rows
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import ScoredBlock
from lossctl.losses.regression import l1
from lossctl.losses.scores import binary_brier, brier


def task_of(plan: Plan) -> TaskKind:
    """Returns the kind of task, which shows in the loss that was chosen for the model's columns."""
    if plan.loss.predicts_classes:
        return TaskKind.CLASSES
    if plan.scale is None:  # the predictions are neither logits nor probabilities
        return TaskKind.REGRESSION
    return TaskKind.MULTICLASS if plan.loss.by_class and plan.fit.width > 2 else TaskKind.BINARY


class CardTotals(MetricTotals):
    """Holds what the further scores of a task need. Only the ranking, for AUC, grows with the input."""

    weight: float = 0.0
    mae_or_brier_sum: float = 0.0  # of the absolute errors for regression, and of the Brier scores for two classes
    residuals: ResidualTotals = ResidualTotals()
    confusion: ConfusionTotals = ConfusionTotals()
    ranking: RankingTotals = RankingTotals()

    @classmethod
    def rows_of(cls, block: Block) -> tuple[Rows, Array | None]:
        is_regression = task_of(block.plan) is TaskKind.REGRESSION
        return (ResidualTotals if is_regression else MetricTotals).rows_of(block)

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        if task_of(scored.plan) is not TaskKind.CLASSES:
            return super().of(scored)
        return cls()  # predicted classes are scored by accuracy, which gathers the confusion matrix itself

    @classmethod
    def of_rows(cls, plan: Plan, rows: Rows) -> Self:
        """Sums what the task's scores need from these rows, whose `x` are the predictions and `y` the labels."""
        task = task_of(plan)
        if task is TaskKind.REGRESSION:
            residuals = ResidualTotals.of_rows(plan, rows)
            weight, errors = _summed(l1(rows.x, rows.y).loss, rows.weight)
            return cls(rows=len(rows.y), weight=weight, mae_or_brier_sum=errors, residuals=residuals)
        confusion = ConfusionTotals.of_rows(plan, rows)
        if task is not TaskKind.BINARY:
            return cls(rows=len(rows.y), confusion=confusion)
        if plan.loss.by_class:
            terms = brier(rows.x, rows.y, from_=plan.scale, normalize=plan.options.normalize)
        else:
            terms = binary_brier(rows.x, rows.y, from_=plan.scale)
        ranking = RankingTotals.of_rows(plan, rows)
        weight, squares = _summed(terms.loss, rows.weight)
        return cls(rows=len(rows.y), weight=weight, mae_or_brier_sum=squares, confusion=confusion, ranking=ranking)

    def update(self, later: Self) -> None:
        for name in ("weight", "mae_or_brier_sum", "residuals", "confusion", "ranking"):
            vars(self)[name] = getattr(self, name) + getattr(later, name)


def _summed(losses: Array, weight: Array | None) -> tuple[float, float]:
    """Returns the sum of the weights, and that of the weighted losses. Both arrays have one shape."""
    if weight is None:
        return losses.size, float(losses.sum())
    return float(weight.sum()), float((losses * weight).sum())


class CardTotalsByGroup(TotalsByGroup):
    @classmethod
    def kind_for(cls, plan: Plan) -> type[MetricTotals]:
        return CardTotals
