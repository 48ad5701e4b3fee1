"""The tape's nodes: each is a tensor, with the call that made it. The probe and the judge both walk them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from .operations import ATTENTION, RECURRENT, Kind, Traits, traits_of

Shape = tuple[int, ...]
Span = tuple[float, float]  # the lowest and the highest value. Both are NaN if any value is
LAYOUT = (Kind.COPY, Kind.RESHAPE, Kind.TRANSPOSE, Kind.PICK)


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    is_users: bool  # and not an installed library's
    extent: tuple[int, int, int, int] | None  # of the running expression: first line, last line, and their columns

    def is_on_line_of(self, other: Frame) -> bool:
        return (self.file, self.line) == (other.file, other.line)

    def is_in_function_of(self, other: Frame) -> bool:
        return (self.file, self.function) == (other.file, other.function)


class Site(NamedTuple):
    """Where a call was made. Two callers of one function have different sites."""

    number: int
    frames: tuple[Frame, ...]  # from the innermost outwards, without PyTorch's own
    torch_function: str  # that the innermost frame called, as in "grad_scaler.scale"
    is_checkpointed: bool

    @property
    def user_frame(self) -> Frame:
        """The user's innermost frame, or a library's if the user has none."""
        return next((frame for frame in self.frames if frame.is_users), self.frames[0])

    @property
    def innermost_frame(self) -> Frame:
        return self.frames[0]


NOWHERE = Site(0, (Frame("?", 0, "", False, None),), "", False)


class Node:
    """A tensor as one call left it. An in-place call makes a new node."""

    # These are what the probe writes down.
    name = "hidden"  # of the operation
    site = NOWHERE
    batch = 0
    arguments: tuple[Any, ...] = ()  # with a node in place of each tensor
    keywords: dict[str, Any] = {}  # noqa: RUF012 (it is only ever replaced)
    result_index = 0  # which of the call's results it is
    shape: Shape = ()
    dtype = ""
    offset_and_strides: tuple[int, ...] | None = None  # of a dense tensor
    is_a_view = False  # of its first operand
    has_gradient = False
    is_from_the_model = False  # it depends on a parameter, with or without a gradient
    parameter_id: int | None = None  # of the parameter, or of the plain tensor that is trained like one
    value_range: Span | None = None
    mean: float | None = None  # of a scalar, or of a tensor with a gradient and one value a row
    values: Any = None  # of a tensor with no gradient: all its whole numbers, or a sample of its floats

    def __init__(self, number: int) -> None:
        self.number = number  # nodes are numbered in the order of the calls
        self.operands: list[Any] = []

    def __repr__(self) -> str:
        return f"{self.name} {self.shape}"

    @property
    def traits(self) -> Traits:
        return traits_of(self.name)

    @property
    def kind(self) -> Kind:
        return self.traits.kind

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def has_one_value_a_row(self) -> bool:
        return self.size == math.prod(self.shape[:1])

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def all_arguments(self) -> tuple[Any, ...]:
        return *self.arguments, *self.keywords.values()

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        """Returns an argument of the call, whether it was given by position or by name."""
        return self.arguments[position] if position < len(self.arguments) else self.keywords.get(name, default)

    @property
    def weights(self) -> list[Node]:
        """The parameters among its operands, which may have been transposed or cast on the way."""
        sources = (operand.producer() for operand in self.operands)
        return [source for source in sources if source.parameter_id]

    @property
    def is_a_layer(self) -> bool:
        return self.kind is Kind.LAYER and bool(self.weights)

    @property
    def cuts_gradient(self) -> bool:
        """Says whether the gradient ends here: an operand has one, and the result has none."""
        return not self.has_gradient and any(operand.has_gradient for operand in self.operands)

    @property
    def computed_operand(self) -> Node | None:
        """Its one operand that the model has computed, beside any parameters, constants and labels."""
        if self.kind in LAYOUT:
            return self.operands[0] if self.operands else None
        computed = [node for node in self.operands if node.is_from_the_model and not node.producer().parameter_id]
        if self.has_gradient and any(node.has_gradient for node in computed):  # the others are masks and the like
            computed = [node for node in computed if node.has_gradient]
        return computed[0] if len(computed) == 1 else None

    @property
    def softmax_axis(self) -> int:
        """The axis of a softmax. Given none, PyTorch takes 0 for one or three axes, and otherwise 1."""
        axis = self.argument(1, "dim", self.keywords.get("axis"))
        rank = max(len(self.shape), 1)
        if axis is None:
            return 0 if rank in (1, 3) else 1
        return int(axis) % rank

    @property
    def runs_along_axis_0(self) -> bool:
        """Says whether it mixes the rows of axis 0, as sequence layers do unless they are given `batch_first`."""
        if self.kind is Kind.SOFTMAX:
            return len(self.shape) > 1 and self.softmax_axis == 0
        if self.result_index > 0 or len(self.shape) != 3:
            return False
        if self.name in RECURRENT:
            batch_first = self.arguments[-1]
            return batch_first is False
        # With `batch_first`, the attention module transposes its input before this call.
        return self.name == ATTENTION and self.operands[0].kind is not Kind.TRANSPOSE

    def producer(self, *also_skipping: str) -> Node:
        """Returns the operation that computed these values, skipping those that only move, pick or cast them.

        `also_skipping` names more operations to skip: `producer("dropout")` is the linear of linear → dropout → view.
        """
        node = self
        while (node.kind in LAYOUT or node.name in also_skipping) and (source := node.computed_operand):
            node = source
        return node

    def upstream(self, stop_at: Callable[[Node], bool] = lambda node: False) -> Iterator[Node]:
        """Yields this node and all that lead to it, the nearest first. One to stop at is the last of its path."""
        queue, seen = [self], {self}
        for node in queue:
            yield node
            if stop_at(node):
                continue
            for operand in node.operands:
                if operand not in seen:
                    seen.add(operand)
                    queue.append(operand)

    def upstream_with_gradient(self, stop_at: Callable[[Node], bool] = lambda node: False) -> list[Node]:
        """Returns the nodes that this one's gradient flows through."""
        nodes = self.upstream(lambda node: not node.has_gradient or stop_at(node))
        return [node for node in nodes if node.has_gradient]

    def back_to_last_layers(self) -> list[Node]:
        """Returns the nodes that the gradient flows through from here to the last layers, and those layers."""
        return self.upstream_with_gradient(lambda node: node.is_a_layer or node.kind is Kind.HIDDEN)

    def last_layers(self) -> list[Node]:
        """Returns the first layer that this node's gradient meets on each of its paths."""
        return [node for node in self.back_to_last_layers() if node.is_a_layer]


def in_call_order(nodes: Iterable[Node]) -> list[Node]:
    return sorted(nodes, key=lambda node: node.number)


WRITTEN_FIELDS = (
    *("name", "site", "batch", "arguments", "keywords", "result_index"),
    *("shape", "dtype", "offset_and_strides", "is_a_view"),
    *("has_gradient", "is_from_the_model", "parameter_id", "value_range", "mean", "values", "operands"),
)
