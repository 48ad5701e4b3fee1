"""Finishes the totals into each task's scores, for a model and for the best constant prediction."""

import math
from collections.abc import Sequence

import numpy as np

from lossctl.commands.scorecard.totals import CardTotals, task_of
from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.scorecard import Scores, TaskKind
from lossctl.core.words import listed
from lossctl.engine.metrics.totals import ConfusionTotals, MetricTotals, class_name
from lossctl.engine.metrics.values import Scope, classes_of, usual_positive, value_or_nan
from lossctl.engine.plan import Plan
from lossctl.engine.sample import Sample
from lossctl.losses.metrics.confusion import Average, ClassKey, Confusion
from lossctl.losses.metrics.records import ACCURACY, AUC, F1, R2
from lossctl.losses.record import Loss
from lossctl.read.cells import normalized_name


def f1_scope(plan: Plan, confusion: ConfusionTotals, positive: str | None) -> Scope:
    """Returns the class that F1 is taken for. If no class is plainly the positive one, F1 is averaged over all."""
    if not (plan.loss.by_class or plan.loss.predicts_classes):  # one column of scores, which are for label 1
        return Scope(positive=1)
    classes = classes_of(plan, confusion)
    if positive is not None:
        return Scope(positive=_class_called(plan, classes, positive))
    return Scope(positive=usual_positive(plan, classes)) if len(classes) <= 2 else Scope(average=Average.MACRO)


def _class_called(plan: Plan, classes: Sequence[ClassKey], name: str) -> ClassKey:
    """Returns the class that --positive names, whatever its case and spacing. It raises if there is none."""
    by_name = {normalized_name(class_name(plan, key)): key for key in classes}
    if normalized_name(name) not in by_name:
        known = listed([class_name(plan, key) for key in classes])
        raise failure(Code.LABEL_RANGE, f"--positive {name} is none of the classes: {known}")
    return by_name[normalized_name(name)]


def scores_of(plan: Plan, main_score: float | None, totals: CardTotals, scope: Scope | None) -> Scores:
    """Returns a task's scores by name, in the scorecard's order.

    `main_score` is the value of the plan's own loss, which comes first. `scope` says which class F1 is for, if any.
    """

    def value_of(record: Loss, summary: MetricTotals, classes: Scope | None = None) -> float:
        assert record.metric is not None
        return value_or_nan(record.metric, plan, summary, classes or Scope())  # R² has no classes, and ignores this

    task = task_of(plan)
    mae_or_brier = totals.mae_or_brier_sum / totals.weight if totals.weight else math.nan
    scores = {plan.loss.name: math.nan if main_score is None else main_score}
    if task is TaskKind.REGRESSION:
        return _nan_as_none(scores | {"mae": mae_or_brier, "r2": value_of(R2, totals.residuals)})
    if task is TaskKind.BINARY:
        scores |= {"brier": mae_or_brier, "auc": value_of(AUC, totals.ranking, Scope(positive=1))}
    scores |= {"accuracy": value_of(ACCURACY, totals.confusion, scope), "f1": value_of(F1, totals.confusion, scope)}
    return _nan_as_none(scores)


def constant_scores(plan: Plan, totals: CardTotals, sample: Sample, scope: Scope | None) -> Scores:
    """Returns the scores of the best model that ignores its input, and predicts the same for every row."""
    if task_of(plan) is TaskKind.REGRESSION:
        return _constant_regression_scores(totals, sample)
    return _constant_class_scores(plan, totals, scope)


def _constant_regression_scores(totals: CardTotals, sample: Sample) -> Scores:
    """Scores always predicting the mean of the labels or, for MAE, their median.

    The RMSE is then the standard deviation of the labels. R² is 0, or undefined if all the labels are equal.
    """
    labels = totals.residuals.residuals.labels  # for each column, the squared distances from its mean, summed
    total_weight = np.broadcast_to(labels.weight, np.shape(labels.squares)).sum()
    rmse = math.sqrt(np.sum(labels.squares) / total_weight)
    return _nan_as_none({"rmse": rmse, "mae": _mae_of_the_median(sample), "r2": 0.0 if rmse else math.nan})


def _constant_class_scores(plan: Plan, totals: CardTotals, scope: Scope | None) -> Scores:
    """Returns the scores of a model that always predicts each class's frequency.

    Its log loss is the labels' entropy, and its answer is always the commonest class.
    """
    confusion = totals.confusion.confusion
    classes = confusion.classes
    counts = confusion.counts(classes)
    shares = (counts.tp + counts.fn) / confusion.total  # (classes,): how often each is the label
    entropy = -sum(share * math.log(share) for share in shares.tolist() if share) + 0.0  # + 0.0 avoids -0.0
    brier = float(1 - shares @ shares) / 2  # for two classes, this is p(1 - p)
    answers = _always_the_commonest(classes, shares)
    one_average_row = CardTotals(weight=1.0, mae_or_brier_sum=brier, confusion=answers)
    scores = scores_of(plan, entropy, one_average_row, scope)
    if "auc" not in scores:
        return scores
    has_both_classes = brier != 0
    return {**scores, "auc": 0.5 if has_both_classes else None}  # a constant ranks no better than chance


def _always_the_commonest(classes: Sequence[ClassKey], shares: Array) -> ConfusionTotals:
    """Returns the confusion matrix of always answering the commonest class, as shares of one row."""
    commonest = classes[int(shares.argmax())]
    confusion = Confusion()
    confusion.cells.update({(label, commonest): share for label, share in zip(classes, shares) if share})
    return ConfusionTotals(rows=1, confusion=confusion)


def _mae_of_the_median(sample: Sample) -> float:
    """Returns the mean distance of the labels from their median, or NaN if there were too many labels to keep."""
    block = sample.as_block()
    if block is None or sample.stride > 1:  # the sample holds only some of the rows
        return math.nan
    weights = block.term_weights()
    weights = np.broadcast_to(1.0 if weights is None else weights, block.labels.shape)
    medians: Array = np.quantile(block.labels, 0.5, axis=0, weights=weights, method="inverted_cdf")
    return float(np.average(np.abs(block.labels - medians), weights=weights))


def _nan_as_none(scores: dict[str, float]) -> Scores:
    return {name: None if math.isnan(value) else float(value) for name, value in scores.items()}
