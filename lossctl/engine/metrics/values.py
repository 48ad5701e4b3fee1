"""Finishes a metric's totals into its value: settles which classes count, and how they are averaged."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lossctl.core.codes import Code
from lossctl.core.diagnostics import fix
from lossctl.core.errors import failure
from lossctl.core.options import By, Options
from lossctl.core.words import listed, quoted
from lossctl.engine.metrics.totals import (
    ConfusionTotals,
    MetricTotals,
    RankingTotals,
    ResidualTotals,
    class_name,
    named_class,
    ranked_classes,
)
from lossctl.engine.plan import Plan
from lossctl.losses.metrics import Undefined, confusion, residuals
from lossctl.losses.metrics.confusion import Average, ClassKey
from lossctl.losses.metrics.ranking import UNDER_ROC, Ranking
from lossctl.losses.metrics.records import AVERAGE
from lossctl.losses.record import Metric
from lossctl.read.cells import label_number
from lossctl.read.names import are_yes_and_no

# How the names start of what a classifier is usually built to find, however common it is in a balanced test set.
_LOOKED_FOR = ("spam", "fraud", "churn", "default", "malignant", "toxic", "fake", "anomal", "sick", "disease")


class Scope(NamedTuple):
    """The classes that a metric is taken over: one against the rest, or all with some average."""

    positive: ClassKey | None = None
    average: Average = Average.MACRO  # used only where no class is positive


ALL_CLASSES = Scope(positive=None, average=Average.MACRO)


def scope_of(metric: Metric, plan: Plan, totals: MetricTotals) -> Scope:
    """Decides whether a metric is for one positive class, or an average over all.

    --average and --positive decide if given. Otherwise more than two classes are averaged, and of two classes one must
    be evidently positive, or the run stops.
    """
    if metric.ratio is None and metric.area is None:  # accuracy and R² have no positive class
        return ALL_CLASSES
    if average := plan.options.value(AVERAGE):
        return Scope(average=average)
    classes = classes_of(plan, totals)
    if not (plan.loss.by_class or plan.loss.predicts_classes):  # one column of scores, which are for label 1
        return Scope(positive=1)
    if plan.options.positive is not None:
        return Scope(positive=_require_named_class(plan, classes))
    if len(classes) > 2 or plan.loss.is_multilabel:
        return ALL_CLASSES
    if totals.unusable:  # there will be no value, so the user is not asked which class is positive
        return ALL_CLASSES
    return _scope_of_two_classes(metric, plan, classes, totals)


def _scope_of_two_classes(metric: Metric, plan: Plan, classes: Sequence[ClassKey], totals: MetricTotals) -> Scope:
    """Takes the class that is evidently positive. If there is none and the choice matters, it stops the run."""
    positive = usual_positive(plan, classes)
    if positive is not None:
        return Scope(positive=positive)
    if metric.area is UNDER_ROC:  # AUC is the same for either class
        return Scope(positive=classes[-1])
    if plan.options.by == By.CLASS:  # each class is shown in turn
        return ALL_CLASSES
    names = [class_name(plan, key) for key in _likeliest_positive_first(plan, classes, totals)]
    fixes = [fix(f"for the class {quoted(name)}", Options.positive.to(name)) for name in names]
    if plan.options.takes(AVERAGE):
        fixes.append(fix("the mean over the classes", AVERAGE.to(Average.MACRO)))
    message = f"{plan.loss.name} is for one class against the other; say which of {listed(names)} is positive"
    raise failure(Code.TEXT_LABELS, message, *fixes)


def _likeliest_positive_first(plan: Plan, classes: Sequence[ClassKey], totals: MetricTotals) -> Sequence[ClassKey]:
    """Orders the classes for the user to choose from: one that is named like spam first, and otherwise the rarer."""
    # A ranking metric has no confusion matrix to tell the rarer class, so only the names order its classes.
    cells = totals.confusion.cells if isinstance(totals, ConfusionTotals) else {}

    def rank(key: ClassKey) -> tuple[int, float]:
        is_looked_for = class_name(plan, key).lower().startswith(_LOOKED_FOR)
        support = sum(weight for (label, _), weight in cells.items() if label == key)
        return 0 if is_looked_for else 1, support

    return sorted(classes, key=rank)


def classes_of(plan: Plan, totals: MetricTotals) -> Sequence[ClassKey]:
    """Lists the classes that the predictions have scores for or, if they are classes themselves, those that occur."""
    if plan.loss.predicts_classes and isinstance(totals, ConfusionTotals):
        return totals.confusion.classes
    return range(plan.fit.width if plan.loss.by_class else 2)


def _require_named_class(plan: Plan, classes: Sequence[ClassKey]) -> ClassKey:
    """Returns the class that --positive names, or stops the run if there is none."""
    positive = named_class(plan, classes)
    if positive is None:
        names = listed([class_name(plan, key) for key in classes])
        raise failure(Code.LABEL_RANGE, f"--positive {plan.options.positive} is none of the classes: {names}")
    return positive


def usual_positive(plan: Plan, classes: Sequence[ClassKey]) -> ClassKey | None:
    """Of one or two classes, finds the one that anyone would call positive: 1, yes, or spam beside not_spam."""
    if plan.loss.by_class and not plan.classes.matched:  # the labels are indices, and not the columns' names
        return 0 if plan.options.one_based else 1  # the column of label 1, which is the first if they count from 1
    by_name = {class_name(plan, key): key for key in classes}
    for name, key in by_name.items():
        is_the_yes_of_a_pair = any(are_yes_and_no(name, other) for other in by_name)
        if label_number(name) == 1 or is_the_yes_of_a_pair:
            return key
    only_negatives_occur = list(classes) in ([0], [-1])  # the positive class is then the absent 1
    return 1 if only_negatives_occur else None


def value_of(metric: Metric, plan: Plan, totals: MetricTotals, scope: Scope) -> float:
    """Gives the metric's value, or raises `Undefined`."""
    if totals.unusable:
        raise Undefined("some of the values are missing or infinite")
    if not totals.rows:
        raise Undefined("no row counts")
    if isinstance(totals, ResidualTotals):
        return residuals.r2(totals.residuals)
    if isinstance(totals, RankingTotals):
        assert metric.area is not None
        rankings = dict[ClassKey, Ranking](zip(ranked_classes(plan), totals.rankings))
        classes = list(rankings) if scope.positive is None else [scope.positive]
        return float(np.mean([metric.area.value(rankings[key], quoted(class_name(plan, key))) for key in classes]))
    assert isinstance(totals, ConfusionTotals)
    if metric.ratio is None:  # accuracy; precision, recall, F1 and IoU each have a ratio
        return confusion.accuracy(totals.confusion)
    if scope.positive is None:
        return confusion.averaged(metric.ratio, totals.confusion, scope.average)
    name = quoted(class_name(plan, scope.positive))
    return confusion.for_one_class(metric.ratio, totals.confusion, scope.positive, name)


def value_or_nan(metric: Metric, plan: Plan, totals: MetricTotals, scope: Scope) -> float:
    """Gives the metric's value, or NaN where it has none, as one group of many may."""
    try:
        return value_of(metric, plan, totals, scope)
    except Undefined:
        return math.nan
