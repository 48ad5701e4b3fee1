"""Every value check, in the order in which they are judged. A cause comes before its symptoms."""

from lossctl.checks import (
    binary,
    columns,
    ctc,
    distributions,
    keys,
    labels,
    logits,
    means,
    metrics,
    notes,
    offsets,
    padding,
    predictions,
    regression,
    segments,
    shuffled,
    values,
)
from lossctl.checks.check import Check, Run
from lossctl.core.diagnostics import Diagnostic
from lossctl.core.errors import Findings
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import Statistic, Tally

# Within a stage, only the first finding is reported.
STAGES: list[list[type[Check]]] = [
    [padding.MaskValues],
    [columns.DoubtfulColumns],
    [
        labels.Swapped,
        regression.SwappedScores,
        labels.ClassIndices,
        labels.PositiveLabel,
        values.LabelRanges,
        labels.SoftLabels,
        metrics.LabelsAreClasses,
        metrics.PredictedClasses,
        regression.ContinuousLabels,
        labels.IndexLists,
        segments.Segments,
        segments.ActivatedTwice,
        ctc.CtcOperands,
    ],
    [
        predictions.SoftmaxAxis,
        values.PredictionRange,
        predictions.SoftmaxTwice,
        predictions.TeacherProbabilities,
        predictions.NotNormalized,
        binary.SigmoidTwice,
        distributions.KlOperands,
        distributions.NegativeRate,
        distributions.NotLogRates,
    ],
    [values.Missing, values.Infinite, means.AllIgnored],
    [
        shuffled.ShuffledIds,
        padding.UnusedMask,
        offsets.OneBased,
        offsets.Shift,
        padding.PaddedEnds,
        logits.ClassOrder,
        logits.SquashedLogits,
        values.ZeroProbability,
        binary.Capped,
        regression.Clipped,
        metrics.HardPredictions,
        regression.ZeroLabels,
        regression.ScaleMismatch,
        binary.TwoLogits,
        means.KlReduction,
        means.RootReduction,
    ],
    [offsets.TakenAsShifted],
    [notes.Skipped],
    [notes.LabelDtype],
    [notes.Float16Overflow],
    [means.WeightedMean],
    [notes.MseOnClasses],
]


# These ask about all the rows, so the start of an input cannot settle them.
_NEED_ALL_ROWS = (columns.DoubtfulColumns, means.AllIgnored, labels.PositiveLabel)


def checks_for(plan: Plan) -> list[type[Statistic]]:
    """Returns what must be gathered during this pass: the checks that apply, and the statistics that they share."""
    all_checks: list[type[Check]] = [keys.Keys, *(check for stage in STAGES for check in stage)]
    checks = [check for check in all_checks if check.applies(plan)]
    return [*checks, *dict.fromkeys(statistic for check in checks for statistic in check.shared)]


def judge_part(plan: Plan, tally: Tally, findings: Findings) -> None:
    """Judges the keys of the part that has just ended. They pair only its own rows, so they cannot wait for the end."""
    key_check = tally.pop(keys.Keys)
    findings.add(key_check.diagnose(Run(plan, tally, findings)))


def judge(plan: Plan, tally: Tally, findings: Findings, complete: bool, every: bool = False) -> None:
    """Adds what the checks find to `findings`, which raises the first error that --force does not override.

    `complete` says that the whole input was read. With `every`, a stage reports all its findings, and not only one.
    """
    run = Run(plan, tally, findings)
    postponed = () if complete else _NEED_ALL_ROWS
    for stage in STAGES:
        verdicts = [tally[check].diagnose(run) for check in stage if check.applies(plan) and check not in postponed]
        diagnostics = [verdict for verdict in verdicts if verdict is not None]
        to_report = diagnostics if every else _most_important(diagnostics)
        for diagnostic in to_report:
            findings.add(diagnostic)


def _most_important(diagnostics: list[Diagnostic]) -> list[Diagnostic]:
    """Returns what to report of one stage: its first error or, with no error, its first finding.

    Later errors that --force cannot override are kept too, since they must stop a run that forces the first.
    """
    errors = [diagnostic for diagnostic in diagnostics if diagnostic.level == "error"]
    if not errors:
        return [diagnostics[0]] if diagnostics else []
    return [errors[0], *(error for error in errors[1:] if not error.forceable)]
