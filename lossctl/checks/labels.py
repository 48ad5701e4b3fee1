"""Checks on the labels, judged on all of them."""

from __future__ import annotations

import math

import numpy as np

from lossctl.checks.evidence import Evidence, Fault, all_hold, stop
from lossctl.checks.shapes.misfits import OperandPreview, flat_scores, swap
from lossctl.checks.sums import normalized_axis, slack, watch_other_axes
from lossctl.core.diagnostics import Diagnostic, Fix, fix, overridable_error, warning
from lossctl.core.words import listed, plain, quoted
from lossctl.engine.plan import Block, Job
from lossctl.losses.numerics.activations import row_sums, zero_or_one
from lossctl.losses.record import Terms

_VOID = {255.0, -1.0}


def watch_swapped(job: Job, block: Block, terms: Terms, evidence: Evidence) -> None:
    if job.fit.indexed or not all_hold(block.pred, zero_or_one):
        evidence.add("scores")
    else:
        evidence.cover("hard predictions", block.pred)
        evidence.add("continuous labels", np.count_nonzero(block.labels % 1 > 0))


def swapped(job: Job, evidence: Evidence) -> Diagnostic | None:
    if evidence["scores"] or evidence.span("hard predictions") != (0, 1) or not evidence["continuous labels"]:
        return None
    seen = {role: OperandPreview(operand.name, [], None, operand.selector) for role, operand in job.operands.items()}
    message = (
        f"the operands look swapped: {job.operands['pred'].title()} is all 0 or 1, as labels are, "
        f"while {job.operands['labels'].title()} is continuous"
    )
    found = stop(job, evidence, "swapped", message, swap(job.request, seen))
    # Values that cannot be labels at all are no thin evidence.
    return found._replace(level="error") if {"labels range", "soft labels"} & evidence.faults.keys() else found


def class_indices(job: Job, evidence: Evidence) -> Diagnostic | None:
    labels, classes = job.operands["labels"], job.fit.width
    if fault := evidence.faults.get("fractional"):
        message = f"class indices must be whole, but {fault.place(job)} is {plain(fault.value)}"
        advice = (
            "if this is a mask, it was divided by 255 or resized bilinearly: load it unscaled, resize with 'nearest'"
        )
        return Diagnostic("fractional-labels", message, (Fix(advice),))
    if fault := evidence.faults.get("unknown label"):
        known = listed(job.inputs.classes.names)
        message = f"{fault.place(job)} is {labels.show(fault.value)}, which is none of the classes: {known}"
        fixes = () if labels.vocabulary else _ignoring(job, fault, evidence)
        return Diagnostic("label-range", message, (*fixes, by_position(job)) if job.inputs.classes.unsure else fixes)
    low, high = evidence.span("labels")
    fault = evidence.faults.get("labels range")
    as_mask = fix("read 255 as the foreground", classes="0,255", ignore_index=None)
    if not fault:
        if classes == 2 and evidence["ignored 255"] and high <= 0:
            return warning("mask-255", "the labels are only 0 and 255, so ignoring 255 ignores the foreground", as_mask)
        return None
    where = f"{fault.place(job)} is {plain(fault.value)}"
    first = int(bool(job.request["one_based"]))
    if not first and classes == 2 and fault.distinct == {255} and high <= 0:
        return Diagnostic("mask-255", f"the labels are only 0 and 255, a mask saved as an image: {where}", (as_mask,))
    if not first and fault.distinct == {classes} and low >= 1:
        message = f"the labels seem to count from 1 to {classes}, but classes count from 0: {where}"
        return Diagnostic("one-based", message, (fix("count the labels from 1", one_based=True),))
    valid = f"the {classes} classes run from {first} to {classes - 1 + first}"
    if not first and classes == 2 and fault.distinct == {-1} and low == 1:
        return Diagnostic(
            "label-range",
            f"the labels are -1 and 1, but {valid}: {where}",
            (fix("read -1 as the first class", classes="-1,1"),),
        )
    if fixes := _ignoring(job, fault, evidence):
        return Diagnostic("void-label", f"{where}, which usually marks a place with no label; {valid}", fixes)
    fixes = (fix("the labels count from 0", one_based=None),) if first and fault.distinct == {0} else ()
    return Diagnostic("label-range", f"{where}, but {valid}", fixes)


def by_position(job: Job) -> Fix:
    return fix("label 0 is the first column", classes=",".join(map(str, range(job.fit.width))))


def _ignoring(job: Job, fault: Fault, evidence: Evidence) -> tuple[Fix, ...]:
    if not fault.distinct <= _VOID | {-100.0}:
        return ()
    ignored = (*job.request["ignore_index"] * bool(evidence["ignored"]), *sorted(map(int, fault.distinct)))
    return (fix("leave those places out", ignore_index=ignored),)


def watch_soft_labels(job: Job, block: Block, terms: Terms, evidence: Evidence) -> None:
    if job.fit.indexed:
        return
    totals = row_sums(block.labels)
    wrong = np.abs(totals - 1) > slack(job, "labels", job.fit.width)
    if block.labels.min(initial=0) < 0:
        evidence.fault("negative labels", block, "labels", block.labels < 0, block.labels)
    if wrong.any():
        evidence.fault("soft labels", block, "labels", wrong, totals)
        evidence.add("not multi-label", not all_hold(block.labels, zero_or_one))
        watch_other_axes(job, block, "labels", block.labels, evidence)


def soft_labels(job: Job, evidence: Evidence) -> Diagnostic | None:
    if fault := evidence.faults.get("negative labels"):
        return overridable_error(
            "soft-labels",
            f"same-shape labels are probabilities, but {fault.place(job)} is {plain(fault.value)}",
        )
    if not (fault := evidence.faults.get("soft labels")):
        return None
    if len(job.fit.shape) == 1:
        return flat_scores(job.request, job.fit.width)
    axis = normalized_axis(job, "labels", evidence)
    if axis is not None:
        axis = -1 if axis == len(job.fit.shape) - 1 else axis
        where = "the last axis" if axis == -1 else f"axis {axis}"
        message = f"the labels sum to 1 along {where}, but {job.loss.name} reads the classes from axis {job.fit.axis}"
        return overridable_error("class-axis", message, fix(f"read the classes from {where}", class_axis=axis))
    message = f"a row of same-shape labels must sum to 1, but {fault.row_place(job)} sums to {plain(fault.value)}"
    independent = fix(
        "several true labels a row, or none, need a sigmoid each",
        "bce" if job.holds == "probs" else "bce-logits",
    )
    return overridable_error(
        "soft-labels",
        message,
        Fix("divide each row by its sum") if evidence["not multi-label"] else independent,
    )


def positive_label(job: Job, evidence: Evidence) -> Diagnostic | None:
    """--positive is for two values. With more, a typo would count as a negative in silence."""
    if job.inputs.classes.positive is None:
        return None
    labels, asked = job.operands["labels"], quoted(job.request["positive"])
    low, high = evidence.span("negative label")
    if low < high:
        others = f"{labels.show(low)} and {labels.show(high)}"
        if not evidence["positives"]:
            return Diagnostic("label-range", f"no label is {asked}; {labels.title()} holds {others}")
        return overridable_error(
            "label-range", f"--positive needs two label values, but beside {asked} there are {others}"
        )
    if not evidence["positives"] and low == high and (labels.vocabulary or low != 0):
        return warning("label-range", f"no label is {asked}: all are {labels.show(low)}, and count as negative")
    return None


def binary_fixes(job: Job, fault: Fault, evidence: Evidence) -> tuple[Fix, ...]:
    """For labels that are two values, but not the two that the loss takes."""
    low, high = evidence.span("labels")
    values = {*fault.distinct, *([low] if low == high else [])}
    if low < high or len(values) > 2 or any(value % 1 or math.isinf(value) for value in values):
        return ()
    positive = 1 if values == {0} else max(values)
    return (fix(f"count {plain(positive)} as the positive label", positive=plain(positive)),)


def watch_index_lists(job: Job, block: Block, terms: Terms, evidence: Evidence) -> None:
    y = block.labels
    evidence.add("index lists", not all_hold(y, zero_or_one))
    evidence.fault("list range", block, "labels", (y < -1) | (y >= job.fit.width) | (y > np.floor(y)), y)


def index_lists(job: Job, evidence: Evidence) -> Diagnostic | None:
    if fault := evidence.faults.get("list range"):
        valid = f"a list holds classes from 0 to {job.fit.width - 1}, and then -1"
        return Diagnostic("label-range", f"{fault.place(job)} is {plain(fault.value)}, but {valid}")
    if evidence["index lists"] or job.fit.width == 1 or not evidence["rows"]:
        return None
    lists = f"torch.where(labels == 1, torch.arange({job.fit.width}), -1).sort(descending=True).values"
    return overridable_error(
        "mask-labels",
        f"{job.operands['labels'].title()} is a 0/1 mask, but {job.loss.name} takes lists of class indices ended by -1",
        Fix("list the classes: [0,1,0,1] becomes [1,3,-1,-1]", pytorch=f"{job.loss.pytorch}(pred, {lists})"),
        fix("or use the loss that takes a mask", "multilabel-soft-margin"),
    )
