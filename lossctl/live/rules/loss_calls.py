"""Judges each call of a loss of torch.nn, by what the tape proves and what the captured values show.

The values go through the same checks as a file does. The tape adds what values cannot show, on an untrained model too,
and drops each suspicion that it proves false.
"""

import math
from collections.abc import Iterator

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Change, Diagnostic, Fix, error
from lossctl.core.roles import Scale
from lossctl.live.classifications import classifications
from lossctl.live.language import alignments
from lossctl.live.probe.events import LossCall, Place
from lossctl.live.probe.nodes import Frame
from lossctl.live.probe.operations import CLASS_LOSSES
from lossctl.live.rules import activations, axes
from lossctl.live.rules.finding import Finding
from lossctl.live.rules.shifts import SHIFTS
from lossctl.live.training import Training
from lossctl.live.values import Evidence
from lossctl.losses.binary import BCE
from lossctl.losses.classes import CE, NLL
from lossctl.losses.record import ReducedAxes

_SCALES = {*activations.TWICE, Code.SQUASHED_LOGITS, Code.NOT_LOG_PROBS, Code.SOFTMAX_AXIS, Code.NOT_NORMALIZED}
_OF_THE_TAPE = {*_SCALES, *SHIFTS, Code.CLASS_AXIS, Code.CLASS_ORDER, Code.SWAPPED}
_MASKED_BY_HAND = {Code.PADDING, Code.KL_REDUCTION, Code.ALL_IGNORED, Code.INFINITE_VALUE, Code.MISSING_VALUE}
_ONLY_IF_RAISED = {Code.LABEL_DTYPE, Code.FLOAT16_OVERFLOW}
_OF_SHAPES = {Code.BROADCAST, Code.EXTRA_AXIS, Code.SHAPE_MISMATCH, Code.FLAT_SCORES}
_ECHOES = (Code.CONSTANT_LOSS, Code.UNREACHABLE_LABELS)

Caused = tuple[Diagnostic, Frame]


def find(training: Training) -> Iterator[Finding]:
    for place, kinds in training.evidence.items():
        found = [(evidence, *one) for evidence in kinds for one in _judged(evidence, place, training)]
        only_notes = all(diagnostic.level == "note" for _, diagnostic, _ in found)
        for evidence, diagnostic, cause in found:
            if diagnostic.level != "note":
                echoes = (*_ECHOES, Code.SHAPE_MISMATCH) if evidence.first.raised else _ECHOES
                yield Finding(evidence.with_fixes(diagnostic), cause, place, echoes)
            elif only_notes:
                yield Finding(evidence.with_fixes(diagnostic), cause, place)


def _judged(evidence: Evidence, place: Place, training: Training) -> list[Caused]:
    first, line = evidence.first, place.site.frame
    if swapped := _swapped(evidence):
        return [(swapped, line)]  # whatever the values show is its echo
    proven = _proven(evidence)
    ruled_out = _ruled_out(evidence, place, training) | (_OF_THE_TAPE if proven and not first.raised else set())
    shown = [(found, line) for found in evidence.findings(ruled_out)]
    if first.raised:
        return _why_it_raised(first, [*proven, *shown], line)
    if first.is_fault:
        return [*proven, *((found, line) for found in filter(None, [why_not_finite(evidence)]))]
    shown = [one for one in shown if one[0].code not in _ONLY_IF_RAISED]
    if mixed := _mixed_dtypes_in_the_backward_pass(first, training):
        return [(mixed, line)]
    return [*proven, *(one for one in shown if one[0].level == "error" or not proven)]


def _proven(evidence: Evidence) -> list[Caused]:
    if not (pred := evidence.pred):
        return []
    proofs = [activations.misplaced(pred, evidence.loss)]
    if evidence.first.place.function in CLASS_LOSSES and not evidence.first.raised:
        proofs.append(axes.wrong_axes(pred, 1))
    line = evidence.first.place.site.frame
    return [
        (found, line if found.code in (Code.CLASS_AXIS, Code.NOT_LOG_PROBS) else cause.site.frame)
        for found, cause in filter(None, proofs)
    ]


def _ruled_out(evidence: Evidence, place: Place, training: Training) -> set[Code]:
    first = evidence.first
    codes = activations.ruled_out(evidence.pred) if evidence.pred else _ruled_out_in_training(evidence, training)
    if training.passes:  # a model has yet to learn the order and the scale that it is given
        codes |= {Code.CLASS_ORDER, Code.SCALE_MISMATCH}
    if not first.raised and len(first.shapes[1]) < len(first.shapes[0]) and evidence.loss.takes_indices:
        codes.add(Code.CLASS_AXIS)  # sizes that are alike prove nothing, and the tape does
    if any(loss.place == place and alignments(loss) for loss in classifications(training)):
        codes.update(SHIFTS)  # the tokens tell, and the values can only suggest
    if evidence.is_unreduced:
        codes |= {Code.PADDING, Code.KL_REDUCTION} if first.is_fault else _MASKED_BY_HAND
    if not first.raised and _is_broadcast_on_purpose(evidence):
        codes |= _OF_SHAPES
    return codes


def _ruled_out_in_training(evidence: Evidence, training: Training) -> set[Code]:
    """For predictions of unknown origin, returns the false suspicions that the same loss raises where that is known."""
    codes: set[Code] = set()
    for other in (one for kinds in training.evidence.values() for one in kinds if one.loss is evidence.loss):
        if other.pred:
            shared = set(Code) if evidence.first.batch == 1 else {found.code for found in other.suspicions}
            codes |= activations.ruled_out(other.pred) & shared
    return codes - {Code.SWAPPED}


def _is_broadcast_on_purpose(evidence: Evidence) -> bool:
    """Says whether the shapes differ on purpose: one value or one row for all, or a table of pairs."""
    shapes = evidence.first.shapes[: len(evidence.loss.inputs)]
    has_lost_its_batch = shapes[0][:1] == (1,) and math.prod(shapes[0]) < math.prod(shapes[1])
    if has_lost_its_batch and evidence.pred and evidence.pred.maker("sigmoid").is_a_layer:
        return False
    if min(map(math.prod, shapes[:2])) == 1:
        return True
    if evidence.loss.by_class:
        return False
    if evidence.is_unreduced and len(set(map(len, shapes))) == 1:  # as in quantile regression, which sums it itself
        return True
    largest = max(shapes, key=math.prod)
    others = [shape for shape in shapes if shape != largest]
    if evidence.loss.shape.reduces is ReducedAxes.LAST_AXIS:  # its labels have one value a row
        others = [shape for shape in others if shape != largest[:-1]]
    return all(math.prod(shape) == 1 or shape == (1, *largest[1:]) for shape in others)


def _swapped(evidence: Evidence) -> Diagnostic | None:
    """Finds the model's output in the labels' place, where the order matters and it is not a softmax of its own."""
    loss, nodes = evidence.loss, evidence.nodes
    takes_scores = loss in (BCE, NLL) or loss.scale is Scale.LOGITS or loss.name in ("poisson", "gaussian")
    if len(nodes) < 2 or nodes[0].has_gradient or not nodes[1].has_gradient or not takes_scores:
        return None
    if loss is CE and nodes[1].maker().name == "softmax":
        return None
    message = "the model's output stands where the labels belong, and the first operand has no gradient"
    return error(Code.SWAPPED, message, Fix("put the predictions first", Change(swap=True)))


def _why_it_raised(call: LossCall, found: list[Caused], line: Frame) -> list[Caused]:
    causes = [one for one in found if one[0].level != "note" or one[0].code in _ONLY_IF_RAISED]
    causes.sort(key=lambda one: one[0].level != "error")
    is_about_dtypes = any(word in (call.raised or "") for word in ("type", "implemented for"))
    has_an_error = bool(causes) and causes[0][0].level == "error"
    if is_about_dtypes and not has_an_error and (mixed := _mixed_dtypes(call)):
        return [(mixed, line)]
    return [(found._replace(level="error"), cause) for found, cause in causes[:1]]


def why_not_finite(evidence: Evidence) -> Diagnostic | None:
    """Returns what the checks find in a call whose loss is not finite, as an error."""
    ruled_out = {Code.LABEL_DTYPE, Code.PADDING, Code.KL_REDUCTION, Code.CLASS_ORDER, Code.SCALE_MISMATCH, Code.SWAPPED}
    ruled_out |= activations.ruled_out(evidence.pred) if evidence.pred else set()
    causes = [one for one in evidence.findings(ruled_out) if one.level != "note" or one.code in _ONLY_IF_RAISED]
    if not causes:
        return None
    call = evidence.first
    what = "infinite" if call.value is not None and math.isinf(call.value) else "NaN"
    return causes[0]._replace(
        level="error", message=f"the loss is first {what} in batch {call.batch}: {causes[0].message}"
    )


def _mixed_dtypes_in_the_backward_pass(call: LossCall, training: Training) -> Diagnostic | None:
    """Some losses take labels of another dtype, and only their backward pass refuses them."""
    return _mixed_dtypes(call) if any("dtype" in failed.message for failed in training.failed_passes) else None


def _mixed_dtypes(call: LossCall) -> Diagnostic | None:
    (pred, labels, *_), by_index = call.dtypes, len(call.shapes[1]) < len(call.shapes[0])
    if "float" not in pred:
        message = f"the predictions are {pred}, as after an argmax or a threshold, and have no gradient"
        return error(Code.NO_GRADIENT, message, Fix("give the loss the model's own output"))
    if labels == ("int64" if by_index else pred):
        return None
    cast = "labels.long()" if by_index else "labels.type_as(pred)"
    message = f"the labels are {labels}, and PyTorch wants {'int64' if by_index else pred} here"
    return error(Code.LABEL_DTYPE, message, Fix("cast them", pytorch=cast))
