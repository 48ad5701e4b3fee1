"""Autograd's own graph behind a tensor. It is the truth on where a gradient goes, whatever the tape has missed."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from typing import Any

from .nodes import Node, in_call_order
from .taped import TapedNode
from .tensors import Tensor, torch

Function = Any  # a node of that graph, which is a tensor's `grad_fn`
LOSS_SLOT = "lossctl"  # the key in a function's metadata that marks the result of a loss of torch.nn
_BUILT_IN = re.compile(r"\w+Backward\d+|(torch::autograd::)?(AccumulateGrad|CopySlices|CopyBackwards)")


def functions_behind(
    root: Function, stop_at: Callable[[Function], bool] = lambda function: False
) -> Iterator[Function]:
    """Yields a function and all that lead to it, the nearest first. The order is the same in each batch."""
    if root is None:
        return
    queue, seen = [root], {root, None}  # None stands for an operand with no gradient
    for function in queue:
        yield function
        if stop_at(function):
            continue
        for earlier, _ in function.next_functions:
            if earlier not in seen:
                seen.add(earlier)
                queue.append(earlier)


def leaves_behind(root: Function) -> list[Tensor]:
    return [function.variable for function in functions_behind(root) if hasattr(function, "variable")]


def saved_names(function: Function) -> list[str]:
    """Returns the names of the tensors that a function saves for its backward pass."""
    kind: Any = type(function)
    return _saved_by(kind)


@cache
def _saved_by(kind: type) -> list[str]:
    return [name.removeprefix("_raw_saved_") for name in dir(kind) if name.startswith("_raw_saved_")]


def unpack(function: Function, name: str) -> Tensor | None:
    """Returns a saved tensor, unless that would run a hook, such as a checkpoint's. It raises on a lost one."""
    if getattr(getattr(function, f"_raw_saved_{name}"), "unpack_hook", True) is not None:
        return None
    saved = getattr(function, f"_saved_{name}", None)
    return saved.detach() if isinstance(saved, torch.Tensor) else None


class Graph:
    """The graph of the tensors that a pass starts from. `total` is the first one's node, if it was taped."""

    def __init__(self, tensors: list[Tensor], total: TapedNode | None) -> None:
        self.total = total
        functions = (function for tensor in tensors for function in functions_behind(tensor.grad_fn))
        self.functions = list(dict.fromkeys(functions))
        self.leaves = [function.variable for function in self.functions if hasattr(function, "variable")]
        self.leaves += [tensor for tensor in tensors if tensor.grad_fn is None and tensor.requires_grad]
        self.by_sequence_number = {
            function._sequence_nr(): function for function in self.functions if not hasattr(function, "variable")
        }

    @cached_property
    def nodes(self) -> list[Any]:
        """The taped nodes that it has a function for, in the order of the calls."""
        taped = self.total.upstream(lambda node: not node.has_gradient) if self.total else ()
        return in_call_order(node for node in taped if getattr(node, "edge", None))

    @cached_property
    def _numbers(self) -> list[int]:
        return [node.edge[0] for node in self.nodes]

    def node_of(self, function: Function) -> Node | None:
        """Returns the node of the call that made a function. One call may make several, and its result has the last."""
        position = bisect_left(self._numbers, function._sequence_nr())
        return self.nodes[position] if position < len(self.nodes) else None

    def function_of(self, node: Any) -> Function | None:
        return self.by_sequence_number.get(node.edge[0]) if node.edge else None

    def edge_of(self, node: Any) -> Any:
        return torch.autograd.graph.GradientEdge(self.function_of(node), node.edge[1])

    def loss_slots(self) -> tuple[int, ...]:
        """Returns the slots of the places whose losses of torch.nn are in this graph."""
        functions = self.by_sequence_number.values()
        return tuple({function.metadata[LOSS_SLOT] for function in functions if LOSS_SLOT in function.metadata})

    def obstacle_to_another_pass(self) -> str | None:
        """Says why a backward pass of the probe's could change the script's own, or returns None if it cannot."""
        if any(node.site.is_checkpointed for node in self.nodes):
            return "the model has checkpoints, which would run again"
        custom = torch.autograd.function.BackwardCFunction
        if any(isinstance(function, custom) or not _BUILT_IN.fullmatch(function.name()) for function in self.functions):
            return "the graph has compiled code or a custom function, which may not run twice"
        if any(leaf._backward_hooks for leaf in self.leaves) or torch.is_anomaly_enabled():
            return "the script has hooks on gradients, which would run again"
        if tuple(map(int, torch.__version__.split(".")[:2])) < (2, 5):
            return "that needs PyTorch 2.5"
        return None
