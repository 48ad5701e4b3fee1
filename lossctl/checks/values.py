"""Ranges, missing values and losses that are not finite. These are checked on every row."""

from __future__ import annotations

import math

import numpy as np

from lossctl.checks.evidence import Evidence
from lossctl.checks.labels import binary_fixes
from lossctl.core.arrays import Array
from lossctl.core.diagnostics import Diagnostic, Fix, fix, overridable_error, warning
from lossctl.core.words import counted, plain
from lossctl.engine.plan import ROUNDING, Block, Job
from lossctl.losses.binary import LOG_FLOOR
from lossctl.losses.record import SAMPLE_WEIGHT, Input, Range, Terms


def _ranged(job: Job) -> list[tuple[Input, Range]]:
    specs = (*job.loss.inputs, SAMPLE_WEIGHT)
    return [(spec, valid) for spec in specs if spec.role in job.operands and (valid := job.valid(spec))]


def watch_values(job: Job, block: Block, terms: Terms, evidence: Evidence) -> None:
    # A NaN nearly always shows in the block's total, and only then is it looked for.
    suspect = not math.isfinite(evidence["loss"]) or job.loss.hides_nan or job.request["clip"]
    suspect = suspect or (job.fit.indexed and job.holds != "logits")
    for spec, valid in _ranged(job):
        values = block.arrays[spec.role]
        low, high = values.min(), values.max()
        if valid.low <= low and high <= valid.high and not (valid.ends_only and (np.abs(values) != 1).any()):
            evidence.widen(spec.role, low, high)
            continue
        suspect = True
        inside = np.abs(values) == 1 if valid.ends_only else (values >= valid.low) & (values <= valid.high)
        evidence.cover(spec.role, values[inside])
        evidence.fault(f"{spec.role} range", block, spec.role, ~inside & ~np.isnan(values), values)
    if suspect:
        for role, values in block.arrays.items():
            if math.isnan(values.min()):
                evidence.fault("missing", block, role, np.isnan(values), values)
    if not math.isfinite(evidence["loss"]) and "missing" not in evidence.faults:
        _watch_infinite(job, block, terms, evidence)


def _watch_infinite(job: Job, block: Block, terms: Terms, evidence: Evidence) -> None:
    x, loss = block.pred, terms.loss.reshape(len(block.pred), -1)
    broken = np.isnan(loss) if job.loss.is_filter else ~np.isfinite(loss)
    if "zero-probability" in job.loss.traps:
        impossible = (x == (0 if job.holds == "probs" else -np.inf)).any(axis=1) & (x < np.inf).all(axis=1)
        zero = impossible & (loss[:, 0] == np.inf) & (x > -np.inf).any(axis=1)
        evidence.fault("zero", block, "pred", zero, loss[:, 0])
        broken &= ~zero[:, None]
    if not broken.any():
        return
    for role, values in block.arrays.items():
        if values.shape == x.shape and (mask := np.isinf(values) & broken).any():
            worst = mask & (values > 0)  # beside +inf, a -inf is only a mask
            evidence.fault("infinite", block, role, worst if worst.any() else mask, values)
            return
    evidence.fault("overflow", block, "pred", np.asarray(broken.any(axis=1)), loss.sum(axis=1))


def label_ranges(job: Job, evidence: Evidence) -> Diagnostic | None:
    return next(
        filter(
            None,
            (_out_of_range(job, spec, valid, evidence) for spec, valid in _ranged(job) if spec.role != "pred"),
        ),
        None,
    )


def prediction_range(job: Job, evidence: Evidence) -> Diagnostic | None:
    valid = job.valid(job.loss.inputs[0])
    return _out_of_range(job, job.loss.inputs[0], valid, evidence) if valid else None


def _out_of_range(job: Job, spec: Input, valid: Range, evidence: Evidence) -> Diagnostic | None:
    if not (fault := evidence.faults.get(f"{spec.role} range")):
        return None
    what = "probabilities" if valid.code == "not-probs" else "labels" if valid.code == "label-range" else spec.holds
    message = f"{what} must be {valid.text}, but {fault.place(job)} is {plain(fault.value)}"
    low, high = evidence.span(f"{spec.role} range")
    fixes: tuple[Fix, ...] = ()
    if valid.code == "label-range":
        fixes = binary_fixes(job, fault, evidence)
    elif valid.code == "not-probs" and low >= -ROUNDING and high <= 1 + ROUNDING:
        message += "; that is only rounding"
        fixes = (fix("clip them", clip=1e-7),) if "clip" in job.request.options else ()
    elif valid.code == "not-probs":
        fixes = _not_probabilities(job, low)
    return Diagnostic(valid.code, message, fixes, forceable=not valid.enforced)


def _not_probabilities(job: Job, lowest: float) -> tuple[Fix, ...]:
    if job.loss.is_filter:
        return (fix("for logits, take the softmax too", "log-softmax"),)
    if job.fit.axis is None:
        return (fix("score them as logits", "bce-logits"),)
    rescale = (fix("they are percentages or counts: rescale each row", normalize=True),) * (lowest > 0)
    return (*rescale, fix("score them as logits", from_=None, normalize=None))


def missing(job: Job, evidence: Evidence) -> Diagnostic | None:
    if not (fault := evidence.faults.get("missing label") or evidence.faults.get("missing")):
        return None
    refused = "missing label" in evidence.faults or any(
        valid.enforced and valid.high == 1 and spec.role == fault.role for spec, valid in _ranged(job)
    )
    skippable = (
        "skip_missing" in job.request.options and not job.request["skip_missing"] and fault.role != "class_weight"
    )
    fixes = (fix("leave out the rows with a missing value", skip_missing=True),) * skippable
    return Diagnostic("missing-value", f"{fault.place(job)} is empty or NaN", fixes, forceable=not refused)


def infinite(job: Job, evidence: Evidence) -> Diagnostic | None:
    if fault := evidence.faults.get("infinite"):
        masked = fault.value < 0 and job.loss.takes_indices and not job.fit.indexed
        advice = (Fix("a -inf mask works with class indices; with same-shape labels, mask with -1e9"),) * masked
        return overridable_error(
            "infinite-value", f"{fault.place(job)} is {fault.value}, so the result is not finite", *advice
        )
    if any(key in evidence.faults for key in ("missing", "pred range", "labels range", "negative rate", "target")):
        return None
    if fault := evidence.faults.get("overflow"):
        return overridable_error("infinite-value", f"the loss of {fault.row_place(job)} is {fault.value}")
    if not job.loss.is_filter and not math.isfinite(evidence["loss"]) and "zero" not in evidence.faults:
        return overridable_error("infinite-value", "the sum of the losses is too large for float64")
    return None


def watch_capped(job: Job, block: Block, terms: Terms, evidence: Evidence) -> None:
    low, high = evidence.span("pred")
    floor = math.exp(LOG_FLOOR)
    if (low < floor or high == 1) and not job.request["clip"]:
        x, y = block.pred, block.labels
        capped: Array = ((x < floor) & (y > 0)) | ((x == 1) & (y < 1))
        evidence.fault("zero", block, "pred", capped, x)
        evidence.add("capped loss", terms.loss[capped].sum())


def zero_probability(job: Job, evidence: Evidence) -> Diagnostic | None:
    if not (fault := evidence.faults.get("zero")):
        return None
    if job.fit.axis is None:
        share = evidence["capped loss"] / evidence["loss"] if evidence["loss"] else 1
        terms = counted(fault.total, "such term makes", "such terms make")
        effect = f"PyTorch caps such a term at 100, and {terms} up {share:.0%} of the loss"
        where = fault.place(job)
    else:
        effect, where = "that alone makes the loss infinite", fault.row_place(job)
    smoothed = "a class that label smoothing counts" if job.request["label_smoothing"] else "the true class"
    return warning(
        "zero-probability",
        f"{where} gives {smoothed} probability 0; {effect}",
        fix("clip the probabilities", clip=1e-7),
    )
