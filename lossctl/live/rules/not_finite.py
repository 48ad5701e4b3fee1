"""Names where a NaN or an infinity is born: the operation or the input, in the loss or in its gradient.

By the time it shows in the loss it has spread everywhere, so only its first appearance says what to mend.
"""

import math
from collections.abc import Iterator

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, error
from lossctl.live.objectives import total_frame
from lossctl.live.operands import described, span_in_words
from lossctl.live.probe.events import NotFinite
from lossctl.live.probe.nodes import Node
from lossctl.live.probe.operations import CLASS_LOSSES, IGNORE_INDEX, Kind
from lossctl.live.rules.finding import NOT_FINITE, Finding
from lossctl.live.rules.loss_calls import why_not_finite
from lossctl.live.training import Training

_BEFORE_AN_OVERFLOW = 1e4  # times its first value, or times 1: a loss that had grown so far was diverging
_WITHOUT_AN_OVERFLOW = 1e8
_MOST_OPERANDS = 3  # that are described under a message
_MASKS = ("masked_fill", "full", "full_like", "fill", "where", "setitem", "tensor", "triu")
_CONSEQUENCES = (
    *NOT_FINITE,
    Code.NOT_UPDATED,
    Code.CONSTANT_LOSS,
    Code.DISCARDED_GRADIENT,
    Code.NOT_PROBS,
    Code.SHAPE_MISMATCH,
)
_ADVICE = {
    "div": "keep the divisor above 0, as with .clamp(min=1e-8), or skip such a batch",
    "log": "keep its operand above 0, or take log_softmax or logsigmoid of the logits",
    "sqrt": "keep its operand above 0, as with .clamp(min=1e-12)",
    "pow": "keep its base above 0, as with .clamp(min=1e-12)",
    "exp": "keep its operand small, as with a clamp, or use logsumexp or softplus",
    "mean": "it is the mean of no values: skip such a batch, or divide a sum by at least 1",
    **dict.fromkeys(("std", "var"), "it needs at least two values: skip such a batch, or give it unbiased=False"),
    **dict.fromkeys(("acos", "asin", "atanh"), "keep its operand strictly between -1 and 1, with a clamp"),
    **dict.fromkeys(
        ("softmax", "log_softmax", "multi_head_attention"), "leave at least one position of each row unmasked"
    ),
}
_OF_DATA = Fix("find the rows of the data that have it, and drop or fill them before they reach the model or the loss")


def find(training: Training) -> Iterator[Finding]:
    """Explains the first value that was not finite: in a loss, in a gradient, or in the operand of a crash."""
    event = min(training.records.of(NotFinite), key=lambda event: event.batch, default=None)
    crash = training.fatal_crash
    if diverged := _diverged(event, training):
        yield diverged
    elif event and math.isfinite(event.value):
        yield _in_the_gradient(event, training)
    elif event:
        yield from _in_the_loss(event, training)
    elif crash and (operand := next(filter(_has_nan, crash.operands), None)):
        opening = f"{crash.operation} is given a NaN in batch {crash.batch}"
        yield _from_the_tape(operand, opening, Code.MISSING_VALUE, training)


def _diverged(overflow: NotFinite | None, training: Training) -> Finding | None:
    """Finds a total that has grown by orders of magnitude, up to the overflow if there was one."""
    end = overflow.batch if overflow else math.inf
    for place, passes in training.passes.items():
        if overflow and overflow.place == place:
            totals = list(overflow.earlier)
        else:
            totals = [backward.value for backward in passes if backward.value is not None and backward.batch < end]
        if len(totals) < 2:
            continue
        growth = abs(totals[-1]) / max(abs(totals[0]), 1)
        if growth > (_BEFORE_AN_OVERFLOW if overflow else _WITHOUT_AN_OVERFLOW):
            ending = f", and overflowed in batch {overflow.batch}" if overflow else ""
            message = f"the loss grew from {totals[0]:.4g} to {totals[-1]:.4g}{ending}"
            advice = Fix("lower the learning rate, or scale the inputs and the labels to about 1")
            steps = training.ledger.steps
            cause = steps[0].update.site.user_frame if steps else total_frame(passes[0])
            return Finding(error(Code.DIVERGED, message, advice), cause, place, _CONSEQUENCES)
    return None


def _in_the_loss(event: NotFinite, training: Training) -> Iterator[Finding]:
    """Explains a loss that is not finite, unless the checks on the values of a call of torch.nn say it better."""
    is_infinite = math.isinf(event.value)
    code = Code.INFINITE_VALUE if is_infinite else Code.MISSING_VALUE
    opening = f"the loss is first {'infinite' if is_infinite else 'NaN'} in batch {event.batch}"
    faults = (captures[0] for captures in training.captures.values() if captures[0].first_call.is_fault)
    fault = next((capture for capture in faults if capture.first_call.batch == event.batch), None)
    from_values = why_not_finite(fault) if fault else None
    birth = _birth(event.loss) if event.loss else event.node
    starts_in_the_call = birth is None or (birth.kind is Kind.LOSS and event.loss is not None)
    if from_values and (from_values.code not in NOT_FINITE or starts_in_the_call):
        return
    if event.loss:
        finding = _from_the_tape(event.loss, opening, code, training)
    else:
        finding = _from_the_graph(event, opening, code, training)
    diagnostic = finding.diagnostic
    if from_values and from_values.place:
        message = f"{diagnostic.message}; the loss gets it in {from_values.place}".rstrip(",")
        diagnostic = diagnostic._replace(message=message)
    yield finding._replace(diagnostic=diagnostic, about=fault.first_call.place if fault else event.place)


def _has_nan(node: Node) -> bool:
    if node.value_range is None:  # a large slice has no range of its own
        return node.is_a_view and _has_nan(node.operands[0])
    return math.isnan(node.value_range[0])


def _has_infinity(node: Node) -> bool:
    if node.value_range is None:
        return node.is_a_view and _has_infinity(node.operands[0])
    return any(map(math.isinf, node.value_range))


def _is_a_mask(node: Node) -> bool:
    """Says whether a node's infinities were put there on purpose."""
    while earlier := next(filter(_has_infinity, node.operands), None):
        node = earlier
    _, highest = node.value_range or (0, math.inf)
    is_a_ready_mask = node.name == "input" and highest <= 0  # of 0 and -inf
    return node.name in _MASKS or is_a_ready_mask


def _birth(node: Node) -> Node:
    """Goes back to the first node that is not finite although its operands are, but for their masks."""
    while True:
        causes = list(filter(_has_nan, node.operands))
        causes = causes or [operand for operand in node.operands if _has_infinity(operand) and not _is_a_mask(operand)]
        if not causes:
            return node
        node = min(causes, key=lambda operand: operand.number)


def _from_the_tape(node: Node, opening: str, code: Code, training: Training) -> Finding:
    """Explains a tensor that is not finite by the first operation or input behind it that is not."""
    birth = _birth(node)
    where = training.where(birth)
    if _divides_by_no_labels(birth):
        message = f"{opening}: every label is ignored, so the sum is divided by 0"
        advice = Fix("find out why no label counts: truncation may cut off the part that is scored")
        return Finding(error(Code.ALL_IGNORED, message, advice), birth.site.user_frame, explains=_CONSEQUENCES)
    if birth.name == "parameter":
        message = f"{opening}: the weights of {training.name_of_parts([birth.parameter_id or 0])} are not finite"
        advice = Fix("look at how they are initialised, and at the step that last changed them")
        diagnostic = error(code, message, advice)
    elif not birth.operands or birth.name == "setitem":
        diagnostic = error(code, f"{opening}: it comes in with a tensor {birth.shape} on {where}", _OF_DATA)
    else:
        diagnostic = _at_an_operation(code, f"{opening}: it is born in the {birth.name} on {where}", birth.name)
        diagnostic = diagnostic._replace(
            details=tuple(described(birth, operand, training) for operand in birth.operands[:_MOST_OPERANDS])
        )
    return Finding(diagnostic, birth.site.user_frame, explains=_CONSEQUENCES)


def _divides_by_no_labels(node: Node) -> bool:
    """Says whether a node divides a cross-entropy whose labels are all ignored."""
    if node.name != "div":
        return False
    loss = node.operands[0].producer()
    if loss.name not in CLASS_LOSSES:
        return False
    ignored, labels = loss.keywords.get("ignore_index", IGNORE_INDEX), loss.operands[1]
    return bool(labels.value_range == (ignored, ignored))


def _at_an_operation(code: Code, message: str, operation: str) -> Diagnostic:
    advice = _ADVICE.get(operation, "keep its operands within the range that it can take")
    return error(code, message, Fix(advice))


def _from_the_graph(event: NotFinite, opening: str, code: Code, training: Training) -> Finding:
    """Explains an untaped loss by what autograd had saved, at the line of the same call in a taped batch."""
    if event.operation is None:
        advice = Fix(f"run it with --batches {event.batch}, which tapes that batch")
        return Finding(error(code, opening, advice), event.place.site.user_frame, explains=_CONSEQUENCES)
    name = event.node.name if event.node else event.operation
    frame = (event.node or event.place).site.user_frame
    where = f" on {training.script.where(frame)}" if event.node else ""
    if event.comes_in:
        advice = Fix(f"run it with --batches {event.batch}, which tapes that batch and follows it further back")
        diagnostic = error(code, f"{opening}: it comes in with an operand of the {name}{where}", advice)
    else:
        diagnostic = _at_an_operation(code, f"{opening}: it is born in the {name}{where}", name)
    return Finding(diagnostic._replace(details=_saved_operands(event)), frame, explains=_CONSEQUENCES)


def _saved_operands(event: NotFinite) -> tuple[tuple[str, str], ...]:
    """Gives the shape and the range of each tensor that autograd had saved for the operation."""
    labels = {"result": "result", "other": "divisor" if event.operation == "div" else "operand"}
    return tuple((labels.get(key, "operand"), f"{shape}, {span_in_words(span)}") for key, shape, span in event.operands)


def _is_born_in_the_model(node: Node, batch: int) -> bool:
    """Says whether a node of this batch has a NaN that the model has made. Missing labels are meant."""
    return node.batch == batch and _has_nan(node) and _birth(node).has_gradient


def _in_the_gradient(event: NotFinite, training: Training) -> Finding:
    """Explains a gradient that is not finite although its loss is: by a masked NaN, or by a pole."""
    opening = f"in batch {event.batch} the loss is finite, but its gradient is not"
    name = event.node.name if event.node else event.operation
    frame = (event.node or event.place).site.user_frame
    where = f" on {training.script.where(frame)}" if event.node else ""
    if name is None:
        diagnostic = error(Code.NAN_GRADIENT, opening, Fix("torch.autograd.detect_anomaly() names the operation"))
    elif event.is_masked and event.node and _is_born_in_the_model(event.node, event.batch):
        opening += ", since a NaN is only masked out later"
        finding = _from_the_tape(event.node, opening, Code.NAN_GRADIENT, training)
        return finding._replace(about=event.place)
    elif event.is_masked:
        message = f"{opening}: the {name}{where} has values that are not finite, and masking them later leaves 0 × NaN"
        diagnostic = error(Code.NAN_GRADIENT, message, Fix(f"mask or replace those values before the {name}"))
    else:
        message = f"{opening}: the {name}{where} has no derivative at one of its values"
        diagnostic = _at_an_operation(Code.NAN_GRADIENT, message, name)
    return Finding(diagnostic._replace(details=_saved_operands(event)), frame, event.place, _CONSEQUENCES)
