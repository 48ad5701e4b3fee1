"""Every value check, in the order in which they are judged. A cause stands before its echoes."""

from lossctl.checks import binary, columns, distributions, keys, labels, means, notes, offsets, predictions, values
from lossctl.checks.check import Check, Run
from lossctl.core.errors import Findings
from lossctl.engine.labels import LabelCensus
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import Tally
from lossctl.engine.totals import Totals

# Within a stage, only the first finding is reported.
STAGES: list[list[type[Check]]] = [
    [keys.Keys],
    [columns.DoubtfulColumns],
    [
        labels.Swapped,
        labels.ClassIndices,
        labels.PositiveLabel,
        values.LabelRanges,
        labels.SoftLabels,
        labels.IndexLists,
    ],
    [
        predictions.SoftmaxAxis,
        values.PredictionRange,
        predictions.SoftmaxTwice,
        predictions.NotNormalized,
        binary.SigmoidTwice,
        distributions.KlOperands,
        distributions.NegativeRate,
        distributions.NotLogRates,
    ],
    [values.Missing, values.Infinite, means.AllIgnored],
    [
        offsets.OneBased,
        offsets.Shift,
        values.ZeroProbability,
        binary.Capped,
        binary.TwoLogits,
        means.KlReduction,
        means.RootReduction,
    ],
    [notes.Skipped],
    [notes.LabelDtype],
    [notes.Float16Overflow],
    [means.WeightedMean],
    [notes.MseOnClasses],
]


def checks_for(plan: Plan) -> list[type[Check]]:
    return [check for stage in STAGES for check in stage if check.applies(plan)]


def judge(plan: Plan, checks: list[type[Check]], tally: Tally, findings: Findings) -> None:
    """Adds what the checks find. An error that --force does not override is raised."""
    run = Run(plan, tally[Totals], tally[LabelCensus], findings)
    for stage in STAGES:
        found = [diagnostic for check in stage if check in checks and (diagnostic := tally[check].diagnose(run))]
        # An error stands before a mere warning, and what --force cannot override is never hidden.
        errors = [diagnostic for diagnostic in found if diagnostic.level == "error"]
        for diagnostic in (errors or found)[:1] + [error for error in errors if not error.forceable]:
            findings.add(diagnostic)
