"""Finds labels that the model cannot reach: beyond its last activation, or outside what the loss's formula is for.

The loss then levels off at a floor that no training can lower, or is no longer the loss that was meant.
"""

import math
from collections.abc import Iterator

import numpy as np

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, warning
from lossctl.core.words import format_number
from lossctl.live.probe.nodes import Node
from lossctl.live.probe.operations import DISTANCES
from lossctl.live.rules.finding import Finding
from lossctl.live.training import Training

_TOLERATED_SHARE = 0.1  # of the labels
_MARGIN = 0.05  # of the labels' own range: noise may take them a little way past the activation's
_FEWEST_LABELS = 8
_OF_A_DIFFERENCE = ("pow", "square", "abs", "norm")


def find(training: Training) -> Iterator[Finding]:
    """Looks at each distance and each product in which the model's output meets its labels."""
    for backward, total in training.totals:
        tail = total.back_to_last_layers()
        squared_or_absolute = [node.operands[0] for node in tail if node.name in _OF_A_DIFFERENCE]
        for node in tail:
            if not (sides := _output_and_labels(node)):
                continue
            output, labels = sides
            if node.name in DISTANCES or (node.name == "sub" and node in squared_or_absolute):
                cause = output.producer("dropout")
                diagnostic = _beyond_the_activation(cause, labels)
            elif node.name == "mul" and not labels.is_from_the_model:
                cause = node
                diagnostic = _not_probabilities(output, labels, tail) or _not_signs(node, output, labels, tail)
            else:
                continue
            if diagnostic:
                place = training.place_of(node, backward)
                yield Finding(diagnostic, cause.site.user_frame, place, explains=[Code.CONSTANT_LOSS])


def _output_and_labels(node: Node) -> tuple[Node, Node] | None:
    """Returns a node's two operands as output and labels, if one is a known constant of the same size."""
    if len(node.operands) < 2:
        return None
    labels, output = sorted(node.operands[:2], key=lambda operand: operand.has_gradient)
    are_labels = not labels.has_gradient and labels.values is not None and labels.size == output.size
    return (output, labels) if are_labels and labels.size >= _FEWEST_LABELS else None


def _beyond_the_activation(activation: Node, labels: Node) -> Diagnostic | None:
    """Warns if many labels lie outside the range of the model's last activation."""
    low, high = activation.traits.low, activation.traits.high
    values = np.ravel(labels.values)
    margin = _MARGIN * np.ptp(values)
    share = np.mean((values < low - margin) | (values > high + margin))
    if share <= _TOLERATED_SHARE or not labels.value_range:
        return None
    if high == 0:
        reach = "no positive value"
    elif math.isinf(high):
        reach = "no negative value"
    else:
        reach = f"{format_number(low)} to {format_number(high)}"
    message = (
        f"the model ends in a {activation.name}, which gives {reach}, but {share:.0%} of the labels lie outside that: "
        f"they run from {labels.value_range[0]:.4g} to {labels.value_range[1]:.4g}"
    )
    advice = Fix(f"drop the last {activation.name}, or scale the labels to its range")
    return warning(Code.UNREACHABLE_LABELS, message, advice)


def _not_probabilities(output: Node, labels: Node, loss_nodes: list[Node]) -> Diagnostic | None:
    """Warns of labels outside 0 to 1 that multiply a probability or its log, as in a cross-entropy or a Dice loss."""
    if output.producer("log", "add", "clamp").name not in ("sigmoid", "logsigmoid", "softmax"):
        return None
    low, high = labels.value_range or (0, 1)
    has_a_complement = any(_is_one_minus(operand, labels) for node in loss_nodes for operand in node.operands)
    is_a_mask_of_255 = high == 255 and set(np.ravel(labels.values)) <= {0, 255}
    if is_a_mask_of_255 or (has_a_complement and (low < 0 or high > 1)):
        actual = f"{format_number(low)} to {format_number(high)}"
        message = f"this formula is for labels from 0 to 1, and they run from {actual}"
        return warning(Code.UNREACHABLE_LABELS, message, Fix("bring the labels to 0 and 1"))
    return None


def _not_signs(product: Node, output: Node, labels: Node, loss_nodes: list[Node]) -> Diagnostic | None:
    """Warns of labels of 0 and 1 in a hinge loss, `relu(1 - labels * output)`."""
    margins = {node for node in loss_nodes if _is_one_minus(node, product)}
    is_a_hinge = any(node.traits.is_a_hinge and margins.intersection(node.operands) for node in loss_nodes)
    if is_a_hinge and output.producer().is_a_layer and set(np.ravel(labels.values)) == {0, 1}:
        message = "a hinge loss is for labels of -1 and 1, and the rows with a 0 train nothing"
        return warning(Code.UNREACHABLE_LABELS, message, Fix("bring the labels to -1 and 1", pytorch="2 * labels - 1"))
    return None


def _is_one_minus(node: Node, other: Node) -> bool:
    return node.name == "sub" and node.arguments[0] == 1 and node.operands[0].producer() is other.producer()
