"""Checks on the mean and its denominator, and notes on what PyTorch would do differently."""

from __future__ import annotations

import numpy as np

from lossctl.checks.evidence import Evidence, all_hold, in_unit
from lossctl.core.diagnostics import Diagnostic, Fix, fix, note, overridable_error, warning
from lossctl.core.words import counted
from lossctl.engine.plan import Block, Job
from lossctl.losses.numerics.activations import zero_or_one
from lossctl.losses.record import Terms

_FLOAT16_MAX = 65504


def all_ignored(job: Job, evidence: Evidence) -> Diagnostic | None:
    if evidence["denominator"] != 0:
        return None
    cause = "the weights sum to 0" if evidence["rows"] else "there are no rows"
    if not evidence["rows"] and (evidence["ignored"] or evidence["skipped"]):
        cause = "every row is ignored" if evidence["ignored"] else "every row has a missing value"
    if job.request["reduction"] in ("mean", "batchmean"):
        return overridable_error(
            "all-ignored", f"{cause}, so the mean divides by 0", fix("take the sum", reduction="sum")
        )
    return None if evidence["ignored"] or evidence["rows"] else warning("all-ignored", cause)


def kl_reduction(job: Job, evidence: Evidence) -> Diagnostic | None:
    if "reduction" in job.request.given or not evidence["denominator"]:
        return None
    total, batch = evidence["loss"], (job.fit.shape or (1,))[0]
    message = (
        f"choose a --reduction: batchmean is the KL divergence ({total / batch:.6g}), while PyTorch's default, "
        f"mean, divides by every element ({total / evidence['denominator']:.6g})"
    )
    fixes = [
        fix("the KL divergence of a batch", reduction="batchmean"),
        fix("PyTorch's default", reduction="mean"),
    ]
    if len(job.fit.shape) < 2:
        message = (
            f"choose a --reduction: for one distribution, sum is the KL divergence ({total:.6g}), "
            f"while batchmean and mean divide by its length ({total / batch:.6g})"
        )
        fixes.insert(0, fix("the KL divergence of one distribution", reduction="sum"))
    return overridable_error("kl-reduction", message, *fixes)


def skipped(job: Job, evidence: Evidence) -> Diagnostic | None:
    if not evidence["skipped"]:
        return None
    return note(
        "skipped",
        f"skipped {counted(evidence['skipped'], 'row')} with a missing value, and kept {evidence['rows']:,.0f}",
    )


def label_dtype(job: Job, evidence: Evidence) -> Diagnostic | None:
    labels = job.operands.get("labels")
    if labels is None or labels.dtype in ("", "json") or labels.vocabulary:
        return None
    if job.fit.indexed:
        accepted, cast = (
            labels.dtype == "int64" or (labels.dtype == "uint8" and len(job.fit.shape) <= 2),
            "long",
        )
    else:
        accepted, cast = "float" in labels.dtype or job.loss.task != "Main" or job.holds == "values", "float"
    if accepted:
        return None
    message = f"{labels.name} is {labels.dtype}, which PyTorch refuses for these labels"
    return note("label-dtype", message, Fix("in PyTorch, convert them", pytorch=f"labels.{cast}()"))


def float16_overflow(job: Job, evidence: Evidence) -> Diagnostic | None:
    large = max(abs(evidence["loss"]), evidence["denominator"]) > _FLOAT16_MAX
    if job.operands["pred"].dtype != "float16" or not large or job.request["reduction"] in (None, "none"):
        return None
    message = "the input is float16, and the sum or count passes 65,504: PyTorch may give inf or 0 here"
    name = job.loss.variable(job.loss.inputs[0], job.holds)
    return note("float16-overflow", message, Fix("in PyTorch, convert first", pytorch=f"{name}.float()"))


def watch_weighted_mean(job: Job, block: Block, terms: Terms, evidence: Evidence) -> None:
    if "class_weight" in block.arrays and not job.fit.indexed:
        evidence.add("soft rows", not all_hold(block.labels, zero_or_one))
        evidence.add("label weights", (block.labels * block.arrays["class_weight"]).sum())


def weighted_mean(job: Job, evidence: Evidence) -> Diagnostic | None:
    if evidence["soft rows"] or not evidence["label weights"] or job.request["reduction"] != "mean":
        return None
    one_hot, indexed = np.divide(evidence["loss"], [evidence["denominator"], evidence["label weights"]])
    message = (
        f"with one-hot labels the weighted mean divides by the rows ({one_hot:.6g}); "
        f"with class indices it would divide by their weights ({indexed:.6g})"
    )
    return note("weighted-mean", message)


def watch_mse_on_classes(job: Job, block: Block, terms: Terms, evidence: Evidence) -> None:
    if all_hold(block.labels, zero_or_one) and all_hold(block.pred, in_unit):
        evidence.cover("binary labels", block.labels)
        evidence.add("probabilities", not all_hold(block.pred, zero_or_one))
    else:
        evidence.add("regression")


def mse_on_classes(job: Job, evidence: Evidence) -> Diagnostic | None:
    if evidence["regression"] or not evidence["probabilities"] or evidence.span("binary labels") != (0, 1):
        return None
    message = (
        "these are probabilities and 0/1 labels: fine as a Brier score, but as a training loss its gradient fades "
        "where the model is confidently wrong, which the compare command shows on the logits"
    )
    return note("mse-on-classes", message, fix("cross-entropy keeps its gradient", "bce"))
