"""Replays a loss from the last layers on, with their outputs moved far away, to see whether it has a floor.

It runs on copies, on the CPU, and calls only operations that the table knows to be pure.
"""

from __future__ import annotations

import math
import warnings
from typing import Any

from .nodes import Node, in_call_order
from .operations import Kind
from .taped import TapedNode
from .tensors import Tensor, torch
from .terms import Addend

_DISTANCES = (7.0, 14.0, 28.0)  # the last is as far as a sigmoid stays below 1 in float64
_STEEPER = 1.5  # a straight line falls twice as far in the second stretch, and a logarithm just as far
_MOST_VALUES = 1 << 21  # in all the tensors of a replay
_MOST_ADDENDS = 64
_LEAST_FALL = 1e-6  # less may be rounding
_GUARD = 1e-4  # a constant this small only keeps a logarithm from 0, and would pass for a floor


class _CannotReplay(Exception):
    pass


def is_unbounded(term: list[Addend], all_addends: list[Addend], parameters: dict[int, Tensor]) -> bool:
    """Says whether the total falls without end, whichever way the outputs that this term reads run off."""
    has_a_known_floor = all(addend.weight > 0 and addend.node.kind is Kind.LOSS for addend in term)
    if has_a_known_floor or len(all_addends) > _MOST_ADDENDS:
        return False
    tails = {addend.node: addend.node.back_to_last_layers() for addend in all_addends}
    outputs = {node for addend in term for node in tails[addend.node] if node.is_a_layer}
    readers = [addend for addend in all_addends if outputs.intersection(tails[addend.node])]
    nodes = in_call_order({node for addend in readers for node in tails[addend.node]})
    if not outputs or sum(node.size for node in nodes) > _MOST_VALUES or any(map(_has_rewards, nodes)):
        return False

    def total(shift: float, stretch: float) -> float:
        """Computes the addends that read the outputs, with those shifted and stretched."""
        values: dict[Node, Tensor] = {}
        for node in nodes:
            if node in outputs:
                values[node] = shift + stretch * _pattern(node)
            else:
                values[node] = _pattern(node) if node.is_a_layer else _replayed(node, values, parameters)
        return sum(addend.weight * float(values[addend.node].mean()) for addend in readers)

    try:
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if all(_falls([total(shift=sign * far, stretch=1) for far in _DISTANCES]) for sign in (1, -1)):
                return True
            return all(_falls([total(shift=0, stretch=sign * far) for far in _DISTANCES]) for sign in (1, -1))
    except (_CannotReplay, RuntimeError, TypeError, ValueError, IndexError):
        return False


def _has_rewards(node: Node) -> bool:
    """Says whether a node multiplies by more than a mask. A policy's loss has no floor where rewards are negative."""
    spans = (operand.value_range or (-math.inf, math.inf) for operand in node.operands if not operand.has_gradient)
    return node.name in ("mul", "matmul") and any(low < 0 or high > 1 for low, high in spans)


def _falls(totals: list[float]) -> bool:
    """Says whether the totals at the three distances fall, and do not level off."""
    near, middle, far = totals
    return near - middle > _LEAST_FALL and middle - far > _STEEPER * (near - middle)


def _pattern(node: Node) -> Tensor:
    """Stands in for a layer's output, with values all over -1 to 1 and no random number."""
    places = torch.arange(node.size, dtype=torch.float64, device="cpu")
    return (places * places + node.number).cos().view(node.shape)


def _replayed(node: Any, values: dict[Node, Tensor], parameters: dict[int, Tensor]) -> Tensor:
    """Calls a node's operation again, on the `values` that the replay has for its operands."""

    def as_tensors(argument: Any) -> Any:
        """Returns an argument with a tensor in place of each node: the replay's, or a copy of a constant."""
        if isinstance(argument, (list, tuple)):
            return type(argument)(map(as_tensors, argument))
        if argument is NotImplemented:
            raise _CannotReplay
        if not isinstance(argument, TapedNode):
            return argument
        return values[argument].clone() if argument in values else _copy(argument.unchanged_tensor())

    if node.parameter_id:
        return _copy(parameters.get(node.parameter_id))
    if node.kind is Kind.COPY or node.name == "dropout" or _is_a_guard(node):
        return as_tensors(node.operands[0])
    if not node.traits.is_pure:
        raise _CannotReplay
    arguments = as_tensors(node.arguments)
    keywords = {key: as_tensors(argument) for key, argument in node.keywords.items()}
    result = node.function(*arguments, **keywords)
    return result[node.result_index] if isinstance(result, (tuple, list)) else result


def _is_a_guard(node: Node) -> bool:
    """Says whether a node adds or clamps to a tiny number, as in `log(p + 1e-8)`."""
    numbers = [number for number in node.all_arguments if isinstance(number, float)]
    return node.name in ("add", "clamp") and len(node.operands) == 1 and any(0 < number <= _GUARD for number in numbers)


def _copy(tensor: Tensor | None) -> Tensor:
    if tensor is None:
        raise _CannotReplay
    return tensor.detach().to("cpu", torch.float64 if tensor.is_floating_point() else tensor.dtype, copy=True)
