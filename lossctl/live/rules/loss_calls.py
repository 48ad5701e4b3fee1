"""Judges each call of a loss of torch.nn, by what the tape proves and what the captured values show.

The values go through the same checks as a file does. The tape adds what values cannot show, on an untrained model too,
and drops each suspicion that it proves false.
"""

import math
from collections.abc import Iterator
from itertools import chain

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Change, Diagnostic, Fix, error
from lossctl.core.roles import Scale
from lossctl.live.probe.events import LossCall
from lossctl.live.probe.operations import CLASS_LOSSES
from lossctl.live.rules import activations, axes
from lossctl.live.rules.finding import Finding
from lossctl.live.rules.shifts import SHIFTS
from lossctl.live.training import Training
from lossctl.live.values import Capture
from lossctl.losses.binary import BCE
from lossctl.losses.classes import CE, NLL
from lossctl.losses.record import ReducedAxes

_SCALES = {*activations.TWICE, Code.SQUASHED_LOGITS, Code.NOT_LOG_PROBS, Code.SOFTMAX_AXIS, Code.NOT_NORMALIZED}
# The values can only suggest these. Once the tape has proved a mistake, they would be its consequences.
_GUESSES_FROM_VALUES = {*_SCALES, *SHIFTS, Code.CLASS_AXIS, Code.CLASS_ORDER, Code.SWAPPED}
_MASKED_BY_HAND = {Code.PADDING, Code.KL_REDUCTION, Code.ALL_IGNORED, Code.INFINITE_VALUE, Code.MISSING_VALUE}
_ONLY_IF_RAISED = {Code.LABEL_DTYPE, Code.FLOAT16_OVERFLOW}
_OF_SHAPES = {Code.BROADCAST, Code.EXTRA_AXIS, Code.SHAPE_MISMATCH, Code.FLAT_SCORES}
_CONSEQUENCES = (Code.CONSTANT_LOSS, Code.UNREACHABLE_LABELS)


def find(training: Training) -> Iterator[Finding]:
    """Yields the errors and warnings of each place that calls a loss or, if it has none, its notes."""
    for place, captures in training.captures.items():
        findings = [(capture, finding) for capture in captures for finding in _judged(capture, training)]
        alarms = [(capture, finding) for capture, finding in findings if finding.diagnostic.level != "note"]
        for capture, finding in alarms or findings:
            explains = list(_CONSEQUENCES) if alarms else []
            if alarms and capture.first_call.raised:
                explains.append(Code.SHAPE_MISMATCH)
            yield Finding(capture.with_fixes(finding.diagnostic), finding.cause, place, explains)


def _judged(capture: Capture, training: Training) -> list[Finding]:
    """Weighs what the tape proves of some calls against what their values suggest, and returns what is left."""
    call, line = capture.first_call, capture.first_call.place.site.user_frame
    if swapped := _swapped(capture):
        return [Finding(swapped, line)]  # whatever the values show follows from that
    proven = _proven(capture)
    ruled_out = _ruled_out(capture, training)
    if proven and not call.raised:
        ruled_out |= _GUESSES_FROM_VALUES
    suggested = [Finding(diagnostic, line) for diagnostic in capture.findings(ruled_out)]
    if call.raised:
        return _why_it_raised(call, [*proven, *suggested])
    if call.is_fault:
        cause = why_not_finite(capture)
        return [*proven, Finding(cause, line)] if cause else proven
    # Some losses take labels of another dtype, and only their backward pass refuses them.
    if any("dtype" in failed.message for failed in training.failed_passes) and (mixed := _mixed_dtypes(call)):
        return [Finding(mixed, line)]
    suggested = [finding for finding in suggested if finding.diagnostic.code not in _ONLY_IF_RAISED]
    if proven:
        suggested = [finding for finding in suggested if finding.diagnostic.level == "error"]
    return [*proven, *suggested]


def _proven(capture: Capture) -> list[Finding]:
    """Returns the mistakes in the activations and the axes that the tape shows before a loss."""
    pred, call = capture.pred, capture.first_call
    if not pred:
        return []
    proofs = [activations.misplaced(pred, capture.loss)]
    if call.place.function in CLASS_LOSSES and not call.raised:
        proofs.append(axes.wrong_axes(pred, axis=1))
    findings = []
    for diagnostic, cause in filter(None, proofs):
        is_mended_at_the_call = diagnostic.code in (Code.CLASS_AXIS, Code.NOT_LOG_PROBS)
        site = call.place.site if is_mended_at_the_call else cause.site
        findings.append(Finding(diagnostic, site.user_frame))
    return findings


def _ruled_out(capture: Capture, training: Training) -> set[Code]:
    """Returns the codes that would be false alarms for these calls, whatever their values suggest."""
    call = capture.first_call
    codes = activations.ruled_out(capture.pred) if capture.pred else _ruled_out_for_other_calls(capture, training)
    if training.passes:  # a model has yet to learn the order and the scale that it is given
        codes |= {Code.CLASS_ORDER, Code.SCALE_MISMATCH}
    if not call.raised and _labels_lack_an_axis(call) and capture.loss.takes_indices:
        codes.add(Code.CLASS_AXIS)  # sizes that are alike prove nothing, and the tape does
    if any(loss.place == call.place and loss.alignments for loss in training.classifications):
        codes.update(SHIFTS)  # the tokens tell, and the values can only suggest
    if capture.is_unreduced:  # the script may mask and reduce the losses itself
        codes |= {Code.PADDING, Code.KL_REDUCTION} if call.is_fault else _MASKED_BY_HAND
    if not call.raised and _is_broadcast_on_purpose(capture):
        codes |= _OF_SHAPES
    return codes


def _labels_lack_an_axis(call: LossCall) -> bool:
    pred_shape, label_shape = call.shapes[:2]
    return len(label_shape) < len(pred_shape)


def _ruled_out_for_other_calls(capture: Capture, training: Training) -> set[Code]:
    """For predictions that the tape has not seen, returns what it rules out for other calls of the same loss.

    After the first batch, a code counts only if the other call's values have raised it too.
    """
    codes: set[Code] = set()
    for other in chain.from_iterable(training.captures.values()):
        if other.loss is capture.loss and other.pred:
            false_there = activations.ruled_out(other.pred)
            if capture.first_call.batch != 1:
                false_there &= {diagnostic.code for diagnostic in other.suspicions}
            codes |= false_there
    return codes - {Code.SWAPPED}


def _is_broadcast_on_purpose(capture: Capture) -> bool:
    """Says whether the shapes differ on purpose: one value or one row for all, or a table of pairs."""
    shapes = capture.first_call.shapes[: len(capture.loss.inputs)]
    pred_shape, label_shape = shapes[:2]
    has_lost_its_batch = pred_shape[:1] == (1,) and math.prod(pred_shape) < math.prod(label_shape)
    if has_lost_its_batch and capture.pred and capture.pred.producer("sigmoid").is_a_layer:
        return False
    if min(math.prod(pred_shape), math.prod(label_shape)) == 1:
        return True
    if capture.loss.by_class:
        return False
    if capture.is_unreduced and len(set(map(len, shapes))) == 1:  # as in quantile regression, which sums it itself
        return True
    largest = max(shapes, key=math.prod)
    others = [shape for shape in shapes if shape != largest]
    if capture.loss.shape.reduces is ReducedAxes.LAST_AXIS:  # its labels have one value a row
        others = [shape for shape in others if shape != largest[:-1]]
    return all(math.prod(shape) == 1 or shape == (1, *largest[1:]) for shape in others)


def _swapped(capture: Capture) -> Diagnostic | None:
    """Finds the model's output in the labels' place, in a loss for which the order matters."""
    loss, nodes = capture.loss, capture.nodes
    order_matters = loss in (BCE, NLL) or loss.scale is Scale.LOGITS or loss.name in ("poisson", "gaussian")
    if not order_matters or len(nodes) < 2:
        return None
    pred, labels = nodes[:2]
    if pred.has_gradient or not labels.has_gradient:
        return None
    if loss is CE and labels.producer().name == "softmax":  # soft labels may be learned
        return None
    message = "the model's output stands where the labels belong, and the first operand has no gradient"
    return error(Code.SWAPPED, message, Fix("put the predictions first", Change(swap=True)))


def _could_break_a_call(diagnostic: Diagnostic) -> bool:
    return diagnostic.level != "note" or diagnostic.code in _ONLY_IF_RAISED


def _why_it_raised(call: LossCall, findings: list[Finding]) -> list[Finding]:
    """Chooses the one finding, if any, that best explains PyTorch's exception, and makes it an error."""
    causes = [finding for finding in findings if _could_break_a_call(finding.diagnostic)]
    for finding in causes:
        if finding.diagnostic.level == "error":
            return [finding]
    is_about_dtypes = any(words in (call.raised or "") for words in ("type", "implemented for"))
    if is_about_dtypes and (mixed := _mixed_dtypes(call)):
        return [Finding(mixed, call.place.site.user_frame)]
    return [Finding(causes[0].diagnostic._replace(level="error"), causes[0].cause)] if causes else []


def why_not_finite(capture: Capture) -> Diagnostic | None:
    """Returns what the checks find in a call whose loss is not finite, as an error."""
    ruled_out = {Code.LABEL_DTYPE, Code.PADDING, Code.KL_REDUCTION, Code.CLASS_ORDER, Code.SCALE_MISMATCH, Code.SWAPPED}
    if capture.pred:
        ruled_out |= activations.ruled_out(capture.pred)
    cause = next(filter(_could_break_a_call, capture.findings(ruled_out)), None)
    if cause is None:
        return None
    call = capture.first_call
    what = "infinite" if call.value is not None and math.isinf(call.value) else "NaN"
    return cause._replace(level="error", message=f"the loss is first {what} in batch {call.batch}: {cause.message}")


def _mixed_dtypes(call: LossCall) -> Diagnostic | None:
    """Finds predictions that are no floats, and labels of another dtype than PyTorch wants."""
    pred_dtype, label_dtype = call.dtypes[:2]
    if "float" not in pred_dtype:
        message = f"the predictions are {pred_dtype}, as after an argmax or a threshold, and have no gradient"
        return error(Code.NO_GRADIENT, message, Fix("give the loss the model's own output"))
    labels_are_indices = _labels_lack_an_axis(call)
    wanted, cast = ("int64", "labels.long()") if labels_are_indices else (pred_dtype, "labels.type_as(pred)")
    if label_dtype == wanted:
        return None
    message = f"the labels are {label_dtype}, and PyTorch wants {wanted} here"
    return error(Code.LABEL_DTYPE, message, Fix("cast them", pytorch=cast))
