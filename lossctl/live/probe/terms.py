"""Splits a total into its terms: back through additions, subtractions, scalar factors and means of one value."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from .events import Term
from .nodes import LAYOUT
from .operations import CLASS_LOSSES, IGNORE_INDEX, Kind
from .taped import TapedNode
from .tensors import is_round

_MOST_STEPS = 20_000  # a total that is added to itself in a loop would have no end of terms
_EMPTY_STARTS = ("input", "tensor", "zeros", "zeros_like", "new_zeros")  # as in `loss = torch.zeros(())`

Part = tuple[TapedNode, float]  # an operand, and its factor


class Addend(NamedTuple):
    """One addend of the total. Its fields are those of a term."""

    addition: TapedNode | None
    path: tuple[TapedNode, ...]
    weights: tuple[float, ...]

    @property
    def node(self) -> TapedNode:
        return self.path[-1]

    @property
    def weight(self) -> float:
        return self.weights[-1]


def unscaled(total: TapedNode) -> TapedNode:
    """Returns the total as it was before a GradScaler multiplied it."""
    is_scaled = total.name == "mul" and total.site.torch_function == "grad_scaler.scale"
    return total.operands[0] if is_scaled else total


def addends_by_site(total: TapedNode, factor: float) -> list[list[Addend]]:
    """Returns the total's addends in the order in which they are written, and together where one site made them.

    `factor` is the gradient that the backward pass is given for the total.
    """
    groups: dict[object, list[Addend]] = {}
    waiting, steps = [Addend(None, (total,), (factor,))], 0
    while waiting:
        addend = waiting.pop()
        steps += 1
        parts = _parts(addend.node) if steps < _MOST_STEPS else []
        if not parts:
            groups.setdefault((addend.node.site.number, addend.node.name), []).append(addend)
        elif len(parts) == 1:  # a factor, which lengthens this addend's path
            ((operand, factor),) = parts
            waiting.append(Addend(addend.addition, (*addend.path, operand), (*addend.weights, addend.weight * factor)))
        else:  # a sum, each of whose operands starts a path of its own
            for operand, factor in reversed(parts):
                waiting.append(Addend(addend.node, (operand,), (addend.weight * factor,)))
    return list(groups.values())


def term_of(addends: list[Addend]) -> Term:
    """Joins the addends that one site has made into one term."""
    first = addends[0]
    signed = [(addend.node, addend.weight > 0) for addend in addends if addend.node.has_gradient and addend.weight]
    row_counts = [_rows_summed(addend.node) for addend in addends]
    return Term(
        addition=first.addition,
        path=first.path,
        weights=_shared_weights(addends),
        contribution=sum(addend.weight * addend.node.value for addend in addends),
        parts=len(addends),
        is_repeated=len(set(signed)) < len(signed),
        rows=sum(row_counts) if all(row_counts) else None,
    )


def _shared_weights(addends: list[Addend]) -> tuple[float, ...]:
    """Returns the weights along the addends' paths, with NaN from where they differ, as rewards would."""
    weights = addends[0].weights
    if all(addend.weight == weights[-1] for addend in addends):
        return weights
    shared = 1  # the weight at the top of the path is always kept
    while shared < len(weights) and all(addend.weights[: shared + 1] == weights[: shared + 1] for addend in addends):
        shared += 1
    return weights[:shared] + (math.nan,) * (len(weights) - shared)


def _parts(node: TapedNode) -> list[Part]:
    """Returns what a scalar is a weighted sum of, or nothing if it is no such sum."""
    if node.cuts_gradient or node.kind is Kind.SOURCE or not node.operands or node.parameter_id:
        return []
    first, second = node.argument(0, "input"), node.argument(1, "other")
    if node.size > 1 and not _is_a_sum_of_losses(node):
        return []
    if node.name in ("add", "sub"):
        sign = -1 if node.name == "sub" else 1
        return _sides_of_a_sum(node, [(first, 1.0), (second, sign * node.keywords.get("alpha", 1.0))])
    if node.name == "neg":
        return [(first, -1.0)]
    if node.name == "mul":
        return _scaled(first, _factor(second, first)) or _scaled(second, _factor(first, second))
    if node.name == "div":
        divisor = _factor(second, first)
        return _scaled(first, 1 / divisor if divisor else None)
    operand = node.operands[0]
    if operand.size == 1 and (node.kind in LAYOUT or node.name in ("mean", "sum")):
        return [(operand, 1.0)]
    if node.name == "mean" and operand.name in ("add", "sub") and _is_a_sum_of_losses(operand):
        return [(operand, 1.0)]
    if node.name in ("mean", "sum") and operand.name in ("stack", "cat") and len(operand.operands) == operand.size:
        return [(item, 1 / operand.size if node.name == "mean" else 1.0) for item in operand.operands]
    return []


def _is_a_sum_of_losses(node: TapedNode) -> bool:
    """Says whether a tensor with one value a row adds up or scales whole losses, as `recon + beta * kl` may."""
    if not node.has_one_value_a_row or not all(operand.has_gradient for operand in node.operands):
        return False
    if node.name in ("neg", "mul", "div"):
        # The tensor is scaled by a plain number, and is not its divisor.
        return len(node.operands) == 1 and node.operands[0] is node.argument(0, "input")
    if node.name not in ("add", "sub") or len(node.operands) != 2:
        return False
    are_rows_or_scalars = all(operand.shape in (node.shape, ()) for operand in node.operands)
    return are_rows_or_scalars and all(_is_a_whole_loss(operand, node) for operand in node.operands)


def _is_a_whole_loss(node: TapedNode, total: TapedNode) -> bool:
    """Says whether an operand of a sum is a loss of its own, and no piece of one formula.

    Such a loss is a reduction, or is made on another line than the sum.
    """
    is_on_another_line = not node.site.innermost_frame.is_on_line_of(total.site.innermost_frame)
    if node.kind in (Kind.LOSS, Kind.REDUCTION) or is_on_another_line:
        return node.producer().kind is not Kind.LAYER
    return _is_a_sum_of_losses(node) and all(_is_a_whole_loss(operand, total) for operand in node.operands)


def _sides_of_a_sum(node: TapedNode, sides: list[tuple[Any, float]]) -> list[Part]:
    """Returns the operands of an addition without any zero, or nothing if it is part of one formula."""
    sides = [(side, factor) for side, factor in sides if not _is_nothing(side)]
    if any(side is NotImplemented for side, _ in sides):
        return []
    tensors = [side for side, _ in sides if isinstance(side, TapedNode)]
    numbers = [side for side, _ in sides if not isinstance(side, TapedNode)]
    if numbers and is_round(numbers[0]) and not any(map(_is_a_sum, tensors)):
        return []  # as in 1 - dice, which is one term
    parts = []
    for side, factor in sides:
        if not isinstance(side, TapedNode):
            side = TapedNode.of_number("number", side, node.site, node.batch, [])
        parts.append((side, factor))
    return parts


def _is_nothing(side: Any) -> bool:
    """Says whether an operand is the 0 that a sum starts from."""
    if isinstance(side, TapedNode):
        return side.name in _EMPTY_STARTS and not side.operands and side.value == 0
    return bool(side == 0)


def _is_a_sum(node: TapedNode) -> bool:
    """Says whether a scalar is a sum of several tensors, perhaps with factors on it."""
    while node.name not in ("add", "sub") and len(parts := _parts(node)) == 1:
        ((node, _),) = parts
    return node.name in ("add", "sub") and len(node.operands) > 1


def _factor(candidate: Any, other: Any) -> float | None:
    """Returns the value of a number, or of a tensor that only scales the other operand."""
    if isinstance(candidate, (int, float)):
        return float(candidate)
    if not isinstance(candidate, TapedNode) or not isinstance(other, TapedNode):
        return None
    if candidate.has_gradient:  # a learned weight, such as a task's uncertainty
        return candidate.value if _comes_from_a_layer(other) and not _comes_from_a_layer(candidate) else None
    only_scales = other.has_gradient or (other.is_from_the_model and not candidate.is_from_the_model)
    return candidate.value if only_scales else None


def _comes_from_a_layer(node: TapedNode) -> bool:
    return any(earlier.is_a_layer or earlier.kind is Kind.HIDDEN for earlier in node.back_to_last_layers())


def _scaled(operand: Any, factor: float | None) -> list[Part]:
    return [(operand, factor)] if isinstance(operand, TapedNode) and factor is not None else []


def _rows_summed(node: TapedNode) -> int:
    """Returns how many rows or tokens a scalar is the sum of, and 0 if it is no sum."""
    is_summed = node.keywords.get("reduction") == "sum" or node.keywords.get("size_average") is False
    if node.size > 1 or (node.name != "sum" and not (node.kind is Kind.LOSS and is_summed)):
        return 0
    summed = node.operands[0]
    if node.name in CLASS_LOSSES and not node.operands[1].is_float:
        labels = node.operands[1].unchanged_tensor()
        return 0 if labels is None else int((labels != node.keywords.get("ignore_index", IGNORE_INDEX)).sum())
    batch_sizes = {layer.shape[:1] for layer in node.last_layers()}
    is_of_a_batch = node.kind is Kind.LOSS or summed.shape[:1] in batch_sizes
    if not is_of_a_batch or not summed.shape or summed.shape[0] < 2:
        return 0
    batch_axis = -2 if node.name == "ctc_loss" else 0  # its input is (time, batch, classes)
    return int(summed.shape[batch_axis])
