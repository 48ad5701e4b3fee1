"""Whether the predictions are what the loss takes: logits, probabilities or log-probabilities."""

from __future__ import annotations

import numpy as np

from lossctl.checks.evidence import Evidence, all_hold, in_unit, stop
from lossctl.checks.sums import LOGSUMEXP_SLACK, PROBED_CLASSES, normalized_axis, slack, watch_other_axes
from lossctl.core.arrays import Array
from lossctl.core.diagnostics import Diagnostic, Fix, fix, note, overridable_error, warning
from lossctl.core.words import plain
from lossctl.engine.plan import Block, Job
from lossctl.losses.numerics.activations import log_softmax, row_sums, zero_or_one
from lossctl.losses.record import Terms
from lossctl.read.names import is_probability


def logsumexp(x: Array) -> Array:
    return np.log(row_sums(np.exp(x)))


def watch_kind(job: Job, block: Block, terms: Terms, evidence: Evidence) -> None:
    x, by_class = block.pred, job.fit.axis is not None and job.loss.axis == "class"
    if job.request["from_"] == "logits" or job.request["normalize"]:
        evidence.add("outside unit")
        return
    if job.holds == "probs" or all_hold(x, in_unit):
        if job.holds != "probs":
            evidence.cover("unit", x)
        if by_class:
            totals = row_sums(x)
            wrong = np.abs(totals - 1) > slack(job, "pred", job.fit.width)
            evidence.fault("sum", block, "pred", wrong, totals)
            if wrong.any():
                watch_other_axes(job, block, "pred", x, evidence)
    else:
        evidence.add("outside unit")
    if by_class and job.holds == "log-probs":
        wrong = np.abs(logsumexp(x)) > LOGSUMEXP_SLACK
        if wrong.any():  # for the message, in a way that cannot overflow
            evidence.fault("logsumexp", block, "pred", wrong, x.max(axis=1) - log_softmax(x).max(axis=1))
    if by_class and evidence["outside unit"] and _log_of_another_axis(job, x, evidence):
        watch_other_axes(job, block, "pred", np.exp(x[:, :PROBED_CLASSES]), evidence)


def _log_of_another_axis(job: Job, x: Array, evidence: Evidence) -> bool:
    if job.holds == "log-probs":
        return "logsumexp" in evidence.faults
    return bool((x[:16, :16] <= 0).all() and (np.abs(logsumexp(x[:4])) > LOGSUMEXP_SLACK).any())


def _in_unit(evidence: Evidence) -> bool:
    low, high = evidence.span("unit")
    return not evidence["outside unit"] and low <= high


def _are_probabilities(evidence: Evidence) -> bool:
    return _in_unit(evidence) and "sum" not in evidence.faults


def softmax_axis(job: Job, evidence: Evidence) -> Diagnostic | None:
    if job.loss.axis != "class" or (axis := normalized_axis(job, "pred", evidence)) is None:
        return None
    if _are_probabilities(evidence) or (job.holds == "log-probs" and "logsumexp" not in evidence.faults):
        return None
    across = "the batch" if axis == 0 else f"axis {axis}"
    message = f"{job.operands['pred'].title()} is normalised across {across}, and not across the classes"
    line = f"F.{'log_softmax' if evidence['outside unit'] else 'softmax'}(logits, dim={job.fit.axis})"
    return stop(
        job,
        evidence,
        "softmax-axis",
        message,
        Fix(f"take the softmax along axis {job.fit.axis}", pytorch=line),
    )


def softmax_twice(job: Job, evidence: Evidence) -> Diagnostic | None:
    if job.holds != "logits" or not _in_unit(evidence) or job.fit.width == 1:
        return None
    title, (low, high) = job.operands["pred"].title(), evidence.span("unit")
    as_logits = fix(
        "they really are logits",
        **({"from_": "logits"} if "from_" in job.request.options else {"force": True}),
    )
    if _are_probabilities(evidence):
        message = f"{title} holds probabilities (each row is in [0, 1] and sums to 1), but {job.loss.name} takes logits"
        remedy = fix("score them as probabilities", "ce", from_="probs", temperature=None)
        if job.loss.is_filter:
            remedy = fix("take only the log", "log") if "log" in job.loss.name else Fix("leave this step out")
        return stop(job, evidence, "softmax-twice", message, remedy, as_logits)
    if "from_" in job.request.options and evidence["rows"] >= 30 and high - low > 0.5:
        message = f"all of {title} lies in [0, 1], as after a sigmoid, but {job.loss.name} takes logits"
        drop = Fix("drop the model's last sigmoid", pytorch="F.cross_entropy(torch.logit(probs), labels)")
        return warning("sigmoid-before-softmax", message, drop, as_logits)
    return None


def not_normalized(job: Job, evidence: Evidence) -> Diagnostic | None:
    if job.holds == "probs" and (fault := evidence.faults.get("sum")):
        message = f"probabilities must sum to 1, but {fault.row_place(job)} sums to {plain(fault.value)}"
        return stop(job, evidence, "not-normalized", message, fix("rescale each row", normalize=True))
    if job.holds == "log-probs" and (fault := evidence.faults.get("logsumexp")):
        seen = f"the logsumexp of {fault.row_place(job)} is {plain(fault.value)}, not 0"
        if _are_probabilities(evidence):
            message = f"these are probabilities, not log-probabilities: {seen}"
            return stop(job, evidence, "not-log-probs", message, fix("take their log first", "ce", from_="probs"))
        remedy = fix("score them as logits", "ce", from_=None)
        return stop(job, evidence, "not-log-probs", f"these are not log-probabilities: {seen}", remedy)
    return None


def sigmoid_twice(job: Job, evidence: Evidence) -> Diagnostic | None:
    if not _in_unit(evidence) or evidence["values"] < 8:
        return None
    pred, (low, high) = job.operands["pred"], evidence.span("unit")
    named = bool(pred.columns) and all(map(is_probability, pred.columns[:100]))
    seen = f"all {evidence['values']:,} values of {pred.title()} lie in [0, 1] (from {low:.4g} to {high:.4g})"
    remedy = Fix("leave this step out") if job.loss.is_filter else fix("score them as probabilities", "bce")
    if job.loss.task != "Main" and not job.loss.is_filter:
        remedy = fix("give it the logits, or score these with plain bce", "bce", positive=job.request["positive"])
    if high - low <= 0.5 and not named:
        return note("sigmoid-twice", f"{seen}; they are read as logits", remedy)
    message = f"{seen}, so they look like probabilities, but {job.loss.name} takes logits"
    return overridable_error("sigmoid-twice", message, remedy, fix("they really are logits", force=True))


def watch_two_logits(job: Job, block: Block, terms: Terms, evidence: Evidence) -> None:
    pair = len(job.fit.shape) == 2 and job.fit.width == 2
    one_hot = pair and all_hold(block.labels, lambda y: zero_or_one(y) & (y[:, :1] != y[:, 1:]))
    evidence.add("not one-hot pairs", not one_hot)


def two_logits(job: Job, evidence: Evidence) -> Diagnostic | None:
    if evidence["not one-hot pairs"] or not evidence["rows"]:
        return None
    report = warning if evidence["rows"] >= 8 else note
    message = "each row has one true label of two, but a sigmoid on each logit gives outputs that do not sum to 1"
    return report("sigmoid-on-two-logits", message, fix("use a softmax over the two", "ce"))


def watch_kl(job: Job, block: Block, terms: Terms, evidence: Evidence) -> None:
    x, y, last = block.pred, block.labels, (job.fit.shape or (1,))[-1]
    if x.max(initial=0) > LOGSUMEXP_SLACK:
        evidence.fault("positive log", block, "pred", x > LOGSUMEXP_SLACK, x)
        evidence.add("outside unit", not all_hold(x, in_unit))
    else:
        evidence.add("outside unit", bool(x.flat[0] < 0))
    low, high = (-np.inf, LOGSUMEXP_SLACK) if job.request["log_target"] else (0, 1.001)
    if not low <= y.min(initial=0) <= y.max(initial=0) <= high:
        evidence.fault("target", block, "labels", (y < low) | (y > high), y)
    if block.first == block.offset == 0 and last > 1 and x.size % last == 0:
        target = (np.exp(y) if job.request["log_target"] else y).reshape(-1, last)
        if (np.abs(target.sum(axis=1) - 1) <= 0.01).all():
            evidence.add("unnormalised logs", (np.abs(logsumexp(x.reshape(-1, last))) > LOGSUMEXP_SLACK).all())


def kl_operands(job: Job, evidence: Evidence) -> Diagnostic | None:
    if (fault := evidence.faults.get("positive log")) or evidence["unnormalised logs"]:
        seen = f"{fault.place(job)} is {plain(fault.value)}" if fault else "the logsumexp of its rows is not 0"
        step, line = (
            ("log-softmax", "F.log_softmax(logits, -1)") if evidence["outside unit"] else ("log", "probs.log()")
        )
        kind = "not log-probabilities" if evidence["outside unit"] else "probabilities, not log-probabilities"
        log_target = ", log_target=True" * bool(job.request["log_target"])
        remedy = Fix(
            f"pipe them through the {step} filter first",
            pytorch=f'F.kl_div({line}, labels, reduction="batchmean"{log_target})',
        )
        found = stop(job, evidence, "not-log-probs", f"the predictions are {kind}: {seen}", remedy)
        return found if job.request.given.get("reduction") else found._replace(level="error")
    if fault := evidence.faults.get("target"):
        seen, logs = f"{fault.place(job)} is {plain(fault.value)}", job.request["log_target"]
        if logs:
            return overridable_error(
                "not-log-probs",
                f"--log-target takes log-probabilities, but {seen}",
                fix("they are probabilities", log_target=None),
            )
        return overridable_error(
            "not-probs",
            f"the labels must be probabilities, but {seen}",
            fix("they are log-probabilities", log_target=True),
        )
    return None


def watch_rates(job: Job, block: Block, terms: Terms, evidence: Evidence) -> None:
    if not job.request["log_input"]:
        evidence.fault("negative rate", block, "pred", block.pred < 0, block.pred)


def negative_rate(job: Job, evidence: Evidence) -> Diagnostic | None:
    if not (fault := evidence.faults.get("negative rate")):
        return None
    message = f"a rate cannot be negative, but {fault.place(job)} is {plain(fault.value)}"
    return overridable_error("negative-rate", message, fix("they are log-rates", log_input=None))
