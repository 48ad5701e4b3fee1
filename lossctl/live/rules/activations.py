"""What the last operations before a loss prove about its predictions, and what they rule out."""

from typing import NamedTuple

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, error, fix
from lossctl.core.options import Options
from lossctl.core.roles import Scale
from lossctl.live.probe.nodes import Node
from lossctl.live.probe.operations import Kind
from lossctl.losses.binary import BCE
from lossctl.losses.classes import CE, NLL
from lossctl.losses.record import Loss

TWICE = {Code.SOFTMAX_TWICE, Code.SIGMOID_TWICE, Code.SIGMOID_BEFORE_SOFTMAX}
_NORMALISERS = ("softmax", "log_softmax", "logsumexp", "sigmoid", "logsigmoid")
_LIKE_A_SIGMOID = {"sigmoid", "hardsigmoid", "exp", "reciprocal"}  # the last two where it is written by hand
_CLAMPS = {"clamp", "clamp_min", "hardtanh"}
# Logits that are clamped to this cannot give a confident answer. A wider clamp only guards against overflow.
_NARROW = 3


class Proof(NamedTuple):
    """A mistake that the tape shows for certain."""

    diagnostic: Diagnostic
    cause: Node


def misplaced(pred: Node, loss: Loss) -> Proof | None:
    """Finds an activation where logits belong, or none where log-probabilities do."""
    if loss.scale is Scale.LOGITS:
        return _activation_before("softmax" if loss.by_class else "sigmoid", pred, loss)
    last = pred.producer("dropout")
    if loss is NLL and last.kind is Kind.LAYER:
        message = f"the predictions come straight from a {last.name} layer, but nll takes log-probabilities"
        return Proof(error(Code.NOT_LOG_PROBS, message, fix("score them as logits", loss=CE.name)), last)
    takes_probabilities = loss.scale is not None  # or their logs
    return repeated(pred.producer("log", "dropout")) if takes_probabilities else None


def repeated(node: Node) -> Proof | None:
    """Finds an activation before a softmax or a sigmoid that the script applies itself."""
    if node.name not in _NORMALISERS or not node.computed_operand:
        return None
    return _activation_before("sigmoid" if "sigmoid" in node.name else "softmax", node.computed_operand, loss=None)


def _activation_before(normaliser: str, logits: Node, loss: Loss | None) -> Proof | None:
    """Finds an activation on what a softmax or a sigmoid takes for logits. A `loss` may be what applies it."""
    last = logits.producer("dropout")
    applied = f"{loss.name} applies a {normaliser} to" if loss else f"a {normaliser} is applied to"
    if last.name not in ("softmax", "sigmoid"):
        return _squashed(logits, applied)
    if last.name == "softmax":
        code = Code.SOFTMAX_TWICE
    else:
        code = Code.SIGMOID_TWICE if normaliser == "sigmoid" else Code.SIGMOID_BEFORE_SOFTMAX
    fixes = [Fix(f"drop the first {last.name}, and give the loss the logits")]
    if loss is CE and code is Code.SOFTMAX_TWICE:
        fixes.append(fix("keep it, and score the probabilities", Options.from_.to(Scale.PROBS)))
    elif loss and code is Code.SIGMOID_TWICE:
        fixes.append(fix("keep it, and score the probabilities", loss=BCE.name))
    return Proof(error(code, f"{applied} what is already the output of a {last.name}", *fixes), last)


def _squashed(logits: Node, opening: str) -> Proof | None:
    """Finds a relu, a tanh or a narrow clamp as the last operation on the logits."""
    before_factors = logits.producer("dropout", "mul", "div")  # no factor brings back what a relu has cut off
    last = before_factors if before_factors.name == "relu" else logits.producer("dropout")
    bounds = [argument for argument in last.all_arguments if type(argument) in (int, float)]
    is_a_narrow_clamp = last.name in _CLAMPS and any(abs(bound) <= _NARROW for bound in bounds)
    if last.name not in ("relu", "tanh") and not is_a_narrow_clamp:
        return None
    message = f"{opening} the output of a {last.name}, which cuts the logits off"
    return Proof(error(Code.SQUASHED_LOGITS, message, Fix(f"drop the model's last {last.name}")), last)


def ruled_out(pred: Node) -> set[Code]:
    """Returns the suspicions that the values may raise, and that no operation since the last layer could explain."""
    since_last_layer = pred.upstream(lambda node: node.kind in (Kind.LAYER, Kind.HIDDEN) or not node.is_from_the_model)
    names = {node.name for node in since_last_layer if node.is_from_the_model}
    if "hidden" in names:  # compiled or custom code may have done anything
        return set()
    codes = {Code.SWAPPED}  # the predictions do come from the model
    if not names & _LIKE_A_SIGMOID:
        codes.add(Code.SIGMOID_BEFORE_SOFTMAX)
    if not names & {"softmax", *_LIKE_A_SIGMOID}:
        codes.add(Code.SIGMOID_TWICE)
    if not names & {"relu", "threshold", "maximum", "max", *_CLAMPS}:
        codes.add(Code.SQUASHED_LOGITS)
    return codes
