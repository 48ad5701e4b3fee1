"""How a metric came about: the counts or sums behind it, and its formula on them."""

import numpy as np

from lossctl.core.metric_steps import Curve, MetricSteps, Workings
from lossctl.core.options import By
from lossctl.core.roles import Role
from lossctl.core.words import counted, quoted
from lossctl.engine.metrics.totals import (
    ConfusionTotals,
    MetricTotals,
    RankingTotals,
    ResidualTotals,
    class_name,
    confusion_table,
    ranked_classes,
)
from lossctl.engine.metrics.values import Scope
from lossctl.engine.plan import Plan
from lossctl.losses.metrics.confusion import F1, PRECISION, RECALL, Average, Confusion, Counts, Ratio
from lossctl.losses.metrics.ranking import UNDER_ROC, Area, Ranking
from lossctl.losses.metrics.residuals import Residuals, r2_by_column
from lossctl.losses.record import Metric

_LISTED_THRESHOLDS = 5
_PLOTTED_THRESHOLDS = 200  # more than a terminal's plot has dots
_AVERAGES = {
    Average.MACRO: "the mean over {}",
    Average.WEIGHTED: "the mean over {}, weighted by their labels",
    Average.MICRO: "on the summed counts of {}",
}


def steps_of(metric: Metric, plan: Plan, totals: MetricTotals, scope: Scope, value: float) -> MetricSteps:
    """Gathers what the page shows for a metric that has this value."""
    if isinstance(totals, ResidualTotals):
        return _r2_steps(plan, totals.residuals)
    if isinstance(totals, RankingTotals):
        assert metric.area is not None
        rankings = dict(zip(ranked_classes(plan), totals.rankings))
        if scope.positive is None:
            return _several_rankings_steps(metric.area, plan, rankings)
        subject = f"for the class {quoted(class_name(plan, scope.positive))}"
        return _one_ranking_steps(metric.area, rankings[int(scope.positive)], value)._replace(subject=subject)
    assert isinstance(totals, ConfusionTotals)
    if metric.ratio is None:  # accuracy; precision, recall, F1 and IoU each have a ratio
        return _accuracy_steps(plan, totals.confusion)
    return _ratio_steps(metric.ratio, plan, totals.confusion, scope)


def _accuracy_steps(plan: Plan, confusion: Confusion) -> MetricSteps:
    """Shows accuracy as a fraction, with the confusion matrix and the baseline of the commonest class."""
    steps = MetricSteps("right / all", "{} / {}", (confusion.correct, confusion.total))
    if plan.options.top is not None:  # a row has no one predicted class then
        return steps._replace(subject=f"where a row is right if its label is among its top {plan.options.top}")
    if plan.loss.is_multilabel:
        return steps._replace(subject="where a row is right only if all its labels are")
    classes = confusion.classes
    support = confusion.counts(classes).support
    commonest = quoted(class_name(plan, classes[support.argmax()]))
    baseline = (f"always predicting {commonest}", float(support.max() / confusion.total))
    return steps._replace(confusion=confusion_table(plan, confusion), baseline=baseline)


def _ratio_steps(ratio: Ratio, plan: Plan, confusion: Confusion, scope: Scope) -> MetricSteps:
    """Shows precision, recall, F1 or IoU: on the counts of the positive class, or as a table of all the classes."""
    table = None if plan.loss.is_multilabel else confusion_table(plan, confusion)
    if scope.positive is not None:
        subject = f"for the class {quoted(class_name(plan, scope.positive))}"
        workings = _counts_by_class(ratio, plan, confusion) if plan.options.by == By.CLASS else None
        steps = _formula_on_counts(ratio, confusion.counts([scope.positive]))
        return steps._replace(subject=subject, confusion=table, workings=workings)
    if scope.average is Average.MICRO:
        steps = _formula_on_counts(ratio, confusion.counts(confusion.classes))
    else:  # a mean of the classes' ratios has no one set of counts to fill in
        steps = MetricSteps(_formula(ratio))
    subject = _AVERAGES[scope.average].format(counted(len(confusion.classes), "class", "classes"))
    return steps._replace(subject=subject, confusion=table, workings=_counts_by_class(ratio, plan, confusion))


def _counts_by_class(ratio: Ratio, plan: Plan, confusion: Confusion) -> Workings:
    """Lists each class's counts and its ratio. F1 also gets the precision and the recall whose mean it is."""
    counts = confusion.counts(confusion.classes)
    ratios = {"precision": PRECISION, "recall": RECALL} if ratio is F1 else {}
    ratios[plan.loss.name] = ratio
    names = [class_name(plan, key) for key in confusion.classes]
    columns = [names, counts.tp.tolist(), counts.fp.tolist(), counts.fn.tolist()]
    for shown in ratios.values():
        columns.append(np.nan_to_num(shown.of(counts)).tolist())  # 0 / 0 counts as 0, as in scikit-learn
    lines = list(zip(*columns))
    return Workings(["class", "TP", "FP", "FN", *ratios], lines, count_columns=3)


def _formula(ratio: Ratio) -> str:
    return ratio.written.format(tp="TP", fp="FP", fn="FN")


def _formula_on_counts(ratio: Ratio, counts: Counts) -> MetricSteps:
    """Writes a ratio in symbols, and on the counts of these classes together."""
    filled_in = ratio.written.format(tp="{0}", fp="{1}", fn="{2}")
    return MetricSteps(_formula(ratio), filled_in, [float(count.sum()) for count in counts])


def _one_ranking_steps(area: Area, ranking: Ranking, value: float) -> MetricSteps:
    """Shows AUC or average precision for one class: a table of thresholds, the curve, and the value by chance."""

    def points_at_thresholds(most: int) -> list[list[float]]:
        """Gives some thresholds, and the true positives, false positives, x and y at each."""
        thresholds = ranking.thresholds(most)
        tp, fp = ranking.positives.at_least(thresholds), ranking.negatives.at_least(thresholds)
        return [column.tolist() for column in (thresholds, tp, fp, *area.point(tp, fp, ranking))]

    header = ["score ≥", "TP", "FP", area.x_name, area.y_name]
    workings = Workings(header, list(zip(*points_at_thresholds(_LISTED_THRESHOLDS))), count_columns=2)
    *_, xs, ys = points_at_thresholds(_PLOTTED_THRESHOLDS)
    is_auc = area is UNDER_ROC  # and otherwise it is average precision
    start = (0.0, 0.0 if is_auc else ys[0])  # ROC starts at the origin, and precision starts level
    curve = Curve(area.x_name, area.y_name, [start, *zip(xs, ys)])
    positives, negatives = ranking.positives.total, ranking.negatives.total
    if is_auc:
        pairs_in_order = round(value * positives * negatives, 6)  # rounded, so that a whole number shows as one
        numbers = (pairs_in_order, positives, negatives)
        steps = MetricSteps("pairs in order / (positives × negatives)", "{} / ({} × {})", numbers)
        by_chance = 0.5
    else:
        steps = MetricSteps("Σ (rise in recall × precision)")
        by_chance = positives / (positives + negatives)
    return steps._replace(workings=workings, curve=curve, baseline=("a constant score", by_chance))


def _several_rankings_steps(area: Area, plan: Plan, rankings: dict[int, Ranking]) -> MetricSteps:
    """Shows AUC or average precision as a table with a line for each class."""
    lines: list[list[str | float]] = []
    for index, ranking in rankings.items():
        name = class_name(plan, index)
        lines.append([name, ranking.positives.total, ranking.negatives.total, area.value(ranking, name)])
    return MetricSteps(
        "the area for each class against the rest",
        subject=_AVERAGES[Average.MACRO].format(counted(len(lines), "class", "classes")),
        workings=Workings(["class", "positives", "negatives", plan.loss.name], lines, count_columns=2),
    )


def _r2_steps(plan: Plan, residuals: Residuals) -> MetricSteps:
    """Shows R² as a table of the sums of squares in each column."""
    values = r2_by_column(residuals)
    names = list(plan.operands[Role.LABELS].columns)
    if len(names) != len(values):  # an array has no column names
        names = [str(column) for column in range(len(values))]
    means = np.ravel(residuals.labels.mean).tolist()
    errors = np.ravel(residuals.squared_errors).tolist()
    squares = np.ravel(residuals.labels.squares).tolist()
    header = ["column", "mean y", "Σ (x - y)²", "Σ (y - mean y)²", "r2"]
    steps = MetricSteps(
        "1 - Σ (x - y)² / Σ (y - mean y)²",
        workings=Workings(header, list(zip(names, means, errors, squares, values.tolist()))),
        baseline=("always predicting the labels' mean", 0.0),
    )
    if len(values) > 1:
        return steps._replace(subject=f"the mean over {counted(len(values), 'column')}")
    return steps._replace(filled_in="1 - {} / {}", numbers=(errors[0], squares[0]))
