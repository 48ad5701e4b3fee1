"""Every value check, in the order in which they are judged. A cause stands before its echoes."""

from __future__ import annotations

from lossctl.checks import labels, offsets, pairing, predictions, totals, values
from lossctl.checks.evidence import Check, Evidence
from lossctl.core.diagnostics import Findings
from lossctl.engine.plan import Job

# Within a stage, only the first finding is reported.
_STAGES = (
    [Check(pairing.ids, pairing.watch_ids)],
    [
        Check(labels.swapped, labels.watch_swapped, "swapped"),
        Check(labels.class_indices, trap="indices"),
        Check(labels.positive_label),
        Check(values.label_ranges, values.watch_values),
        Check(labels.soft_labels, labels.watch_soft_labels, "soft-labels"),
        Check(labels.index_lists, labels.watch_index_lists, "mask-labels"),
    ],
    [
        Check(predictions.softmax_axis, predictions.watch_kind, "softmax-twice"),
        Check(predictions.softmax_axis, predictions.watch_kind, "not-normalized"),
        Check(values.prediction_range),
        Check(predictions.softmax_twice, trap="softmax-twice"),
        Check(predictions.not_normalized, trap="not-normalized"),
        Check(predictions.sigmoid_twice, predictions.watch_kind, "sigmoid-twice"),
        Check(predictions.kl_operands, predictions.watch_kl, "kl-operands"),
        Check(predictions.negative_rate, predictions.watch_rates, "negative-rate"),
    ],
    [Check(values.missing), Check(values.infinite), Check(totals.all_ignored)],
    [
        Check(pairing.guessed_columns),
        Check(offsets.one_based, offsets.watch_one_based, "one-based"),
        Check(offsets.unshifted, offsets.watch_unshifted, "unshifted"),
        Check(values.zero_probability, trap="zero-probability"),
        Check(values.zero_probability, values.watch_capped, "capped"),
        Check(predictions.two_logits, predictions.watch_two_logits, "sigmoid-on-two-logits"),
        Check(totals.kl_reduction, trap="kl-reduction"),
    ],
    [Check(totals.skipped)],
    [Check(totals.label_dtype)],
    [Check(totals.float16_overflow)],
    [Check(totals.weighted_mean, totals.watch_weighted_mean, "weighted-mean")],
    [Check(totals.mse_on_classes, totals.watch_mse_on_classes, "mse-on-classes")],
)


def stages_for(job: Job) -> list[list[Check]]:
    traps = {None, *job.loss.traps, "indices" if job.fit.indexed else None}
    return [[check for check in stage if check.trap in traps] for stage in _STAGES]


def judge(job: Job, evidence: Evidence, findings: Findings) -> None:
    for stage in stages_for(job):
        found = [diagnostic for check in stage if (diagnostic := check.judge(job, evidence))]
        # An error stands before a mere warning, and what --force cannot override is never hidden.
        errors = [diagnostic for diagnostic in found if diagnostic.level == "error"]
        for diagnostic in (errors or found)[:1] + [error for error in errors if not error.forceable]:
            findings.add(diagnostic)
