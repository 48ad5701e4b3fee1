"""Replays a loss from the last layers on, with their outputs moved far away, to see whether it has a floor.

It runs on copies, on the CPU, and calls only operations that the table knows to be pure.
"""

from __future__ import annotations

import math
import warnings
from typing import Any

from .nodes import Node
from .operations import Kind
from .taped import Taped
from .tensors import Tensor, torch
from .terms import Leaf

_DISTANCES = (7.0, 14.0, 28.0)  # the last is as far as a sigmoid stays below 1 in float64
_STEEPER = 1.5  # a straight line falls twice as far in the second stretch, and a logarithm just as far
_MOST_VALUES = 1 << 21  # in all the tensors of a replay
_GUARD = 1e-4  # a constant this small only keeps a logarithm from 0, and would pass for a floor


class _CannotReplay(Exception):
    pass


def is_unbounded(term: list[Leaf], everything: list[Leaf], parameters: dict[int, Tensor]) -> bool:
    """Says whether the total falls without end, whichever way the outputs that this term reads run off."""
    if all(leaf.weight > 0 and leaf.node.kind is Kind.LOSS for leaf in term) or len(everything) > 64:
        return False
    tails = {leaf.node: leaf.node.tail() for leaf in everything}
    moved = {node for leaf in term for node in tails[leaf.node] if node.is_a_layer}
    leaves = [leaf for leaf in everything if moved.intersection(tails[leaf.node])]
    nodes = sorted({node for leaf in leaves for node in tails[leaf.node]}, key=lambda node: node.number)
    if not moved or sum(node.size for node in nodes) > _MOST_VALUES or any(map(_has_rewards, nodes)):
        return False

    def total(shift: float, stretch: float) -> float:
        values: dict[Node, Tensor] = {}
        for node in nodes:
            if node in moved:
                values[node] = shift + stretch * _pattern(node)
            else:
                values[node] = _pattern(node) if node.is_a_layer else _replayed(node, values, parameters)
        return sum(leaf.weight * float(values[leaf.node].mean()) for leaf in leaves)

    try:
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if all(_falls([total(sign * far, 1) for far in _DISTANCES]) for sign in (1, -1)):
                return True
            return all(_falls([total(0, sign * far) for far in _DISTANCES]) for sign in (1, -1))
    except (_CannotReplay, RuntimeError, TypeError, ValueError, IndexError):
        return False


def _has_rewards(node: Node) -> bool:
    """Says whether a node multiplies by more than a mask. A policy's loss has no floor where rewards are negative."""
    spans = (operand.span or (-math.inf, math.inf) for operand in node.operands if not operand.has_gradient)
    return node.name in ("mul", "matmul") and any(low < 0 or high > 1 for low, high in spans)


def _falls(totals: list[float]) -> bool:
    near, middle, far = totals
    return near - middle > 1e-6 and middle - far > _STEEPER * (near - middle)


def _pattern(node: Node) -> Tensor:
    """Stands in for a layer's output, with values all over -1 to 1 and no random number."""
    places = torch.arange(node.size, dtype=torch.float64, device="cpu")
    return (places * places + node.number).cos().view(node.shape)


def _replayed(node: Any, values: dict[Node, Tensor], parameters: dict[int, Tensor]) -> Tensor:
    def given(argument: Any) -> Any:
        if isinstance(argument, (list, tuple)):
            return type(argument)(map(given, argument))
        if argument is NotImplemented:
            raise _CannotReplay
        if not isinstance(argument, Taped):
            return argument
        return values[argument].clone() if argument in values else _copy(argument.intact())

    if node.parameter:
        return _copy(parameters.get(node.parameter))
    if node.kind is Kind.COPY or node.name == "dropout" or _is_a_guard(node):
        return given(node.operands[0])
    if not node.traits.is_pure:
        raise _CannotReplay
    result = node.function(*given(node.arguments), **{key: given(one) for key, one in node.keywords.items()})
    return result[node.result_index] if isinstance(result, (tuple, list)) else result


def _is_a_guard(node: Node) -> bool:
    numbers = [one for one in (*node.arguments, *node.keywords.values()) if isinstance(one, float)]
    return node.name in ("add", "clamp") and len(node.operands) == 1 and any(0 < one <= _GUARD for one in numbers)


def _copy(tensor: Tensor | None) -> Tensor:
    if tensor is None:
        raise _CannotReplay
    return tensor.detach().to("cpu", torch.float64 if tensor.is_floating_point() else tensor.dtype, copy=True)
