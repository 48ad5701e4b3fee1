"""What the pass must take for a metric, and the result that follows."""

import numpy as np

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, note
from lossctl.core.errors import failure
from lossctl.core.options import By
from lossctl.core.result import Groups, Result
from lossctl.core.words import counted, listed
from lossctl.engine.metrics.groups import TotalsByGroup, groups_of
from lossctl.engine.metrics.steps import steps_of
from lossctl.engine.metrics.totals import TOTALS, ConfusionTotals, MetricTotals, class_name
from lossctl.engine.metrics.values import Scope, scope_of, value_of
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import Statistic, Tally
from lossctl.losses.metrics import Undefined
from lossctl.losses.metrics.confusion import Average
from lossctl.losses.record import Metric


def statistics_for(metric: Metric, plan: Plan, is_shown: bool) -> list[type[Statistic]]:
    """Lists the statistics to take. The groups of --by class follow from those of the whole."""
    kinds: list[type[Statistic]] = [TOTALS[metric.basis]]
    if is_shown and plan.options.by not in (None, By.CLASS):
        kinds.append(TotalsByGroup)
    return kinds


def with_metric(result: Result, metric: Metric, plan: Plan, tally: Tally, is_shown: bool) -> Result:
    """Puts the metric's value into the result of its pass, and its steps and groups if they are to be shown."""
    totals = tally[TOTALS[metric.basis]]
    scope = scope_of(metric, plan, totals)
    try:
        value = value_of(metric, plan, totals, scope)
    except Undefined as reason:
        raise failure(Code.UNDEFINED_METRIC, f"{plan.loss.name} has no value here: {reason}") from None
    notes = _note_undefined_classes(metric, plan, totals, scope)
    steps, groups = None, None
    if is_shown:
        steps = steps_of(metric, plan, totals, scope, value)
    if is_shown and plan.options.by:
        groups = groups_of(metric, plan, totals, tally[TotalsByGroup], scope)
        notes += _note_undefined_groups(plan, groups)
    return result._replace(number=value, metric=steps, groups=groups, diagnostics=[*result.diagnostics, *notes])


def _note_undefined_classes(metric: Metric, plan: Plan, totals: MetricTotals, scope: Scope) -> list[Diagnostic]:
    """Returns a note if the metric is undefined for some classes, which a macro average then counts as 0."""
    is_a_mean_of_classes = scope.positive is None and scope.average is Average.MACRO
    if not (metric.ratio and is_a_mean_of_classes and isinstance(totals, ConfusionTotals)):
        return []
    classes = totals.confusion.classes
    values = metric.ratio.of(totals.confusion.counts(classes))
    names = [class_name(plan, key) for key, value in zip(classes, values) if np.isnan(value)]
    if not names:
        return []
    message = f"{plan.loss.name} has no value for {listed(names)}, which the mean counts as 0, as scikit-learn does"
    return [note(Code.UNDEFINED_METRIC, message)]


def _note_undefined_groups(plan: Plan, groups: Groups) -> list[Diagnostic]:
    """Returns a note that names the groups in which the metric has no value, if there are any."""
    names = [groups.names[index] for index in np.flatnonzero(np.isnan(groups.values)).tolist()]
    if not names:
        return []
    message = f"{plan.loss.name} has no value in {counted(len(names), 'group')}: {listed(names)}"
    return [note(Code.UNDEFINED_METRIC, message)]
