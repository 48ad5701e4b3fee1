"""Describes an operation's operands, for the lines under a message."""

import math
from collections.abc import Iterator, Sequence

from lossctl.live.probe.nodes import Node, Span
from lossctl.live.probe.operations import Kind
from lossctl.live.training import Training

_LONGEST_HISTORY = 5  # changes of shape
_ORDINALS = ("first", "second", "third", "fourth")

Detail = tuple[str, str]  # a label, and its text


def span_in_words(span: Span | None) -> str:
    """Writes a range of values, as in "-1.5 to 3". Adding 0.0 turns -0.0 into 0.0."""
    if span is None:
        return ""
    low, high = span
    if math.isnan(low):
        return "with NaN"
    return f"{low + 0.0:.4g}" if low == high else f"{low + 0.0:.4g} to {high + 0.0:.4g}"


def described(reader: Node, operand: Node, training: Training) -> Detail:
    """Gives an operand's name, shape, range and origin."""
    label = "divisor" if reader.name == "div" and reader.arguments[-1] is operand else "operand"
    name = training.script.name_by_reader(reader, operand) or ""
    facts = [f"{name} {operand.shape}".strip(), span_in_words(operand.value_range), _origin(operand, training)]
    return label, ", ".join(filter(None, facts))


def _origin(node: Node, training: Training) -> str:
    """Says where a tensor comes from, as in "from linear on line 12"."""
    if node.name == "parameter":
        if not training.ledger.parameters:
            return "a parameter"
        return f"the parameter {training.name_of_parts([node.parameter_id or 0])}"
    if node.name == "input" and not node.operands:
        return "an input"
    return f"from {node.name} on {training.where(node)}"


def histories(operands: Sequence[Node], training: Training) -> Iterator[Detail]:
    """Lists, for each operand but a layer's bias, the last few operations that changed its shape."""
    if operands and not _is_a_bias(operands[0]):
        operands = [operand for operand in operands if not _is_a_bias(operand)]
    for ordinal, operand in zip(_ORDINALS, operands):
        steps = _changes_of_shape(operand)
        width = max(len(str(step.shape)) for step in steps)
        for position, step in enumerate(steps):
            label = ordinal if position == 0 else ""
            yield label, f"{step.shape!s:<{width}}  {_origin(step, training).removeprefix('from ')}"


def _is_a_bias(node: Node) -> bool:
    return node.name == "parameter" and len(node.shape) == 1


def _changes_of_shape(node: Node) -> list[Node]:
    """Returns the last few operations that led to a node's shape, the earliest first."""
    steps: list[Node] = []
    while len(steps) < _LONGEST_HISTORY:
        same_shape = [operand for operand in node.operands if operand.shape == node.shape]
        if same_shape and node.kind not in (Kind.TRANSPOSE, Kind.LAYER):  # those may keep a shape only by chance
            node = same_shape[0]
            continue
        steps.append(node)
        if not node.operands:
            break
        node = node.computed_operand or node.operands[0]
    return steps[::-1]
