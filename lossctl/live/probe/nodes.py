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
    extent: tuple[int, int, int, int] | None  # of the running expression: its first and last line and column

    def is_on_line_of(self, other: Frame) -> bool:
        return (self.file, self.line) == (other.file, other.line)

    def is_in_function_of(self, other: Frame) -> bool:
        return (self.file, self.function) == (other.file, other.function)


class Site(NamedTuple):
    """Where a call was made. Two callers of one function have different sites."""

    number: int
    frames: tuple[Frame, ...]  # from the innermost outwards, without PyTorch's own
    through: str  # the function of PyTorch that the innermost frame called, as in "grad_scaler.scale"
    is_checkpointed: bool

    @property
    def frame(self) -> Frame:
        """The user's innermost frame, or a library's if the user has none."""
        return next((frame for frame in self.frames if frame.is_users), self.frames[0])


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
    view: tuple[int, ...] | None = None  # its offset and its strides
    is_a_view = False  # of its first operand
    has_gradient = False
    is_from_the_model = False  # it depends on a parameter, with or without a gradient
    parameter: int | None = None  # the id of the parameter, or of the plain tensor that is trained like one
    span: Span | None = None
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
        return self.arguments[position] if position < len(self.arguments) else self.keywords.get(name, default)

    @property
    def weights(self) -> list[Node]:
        """The parameters among its operands, which may have been transposed or cast on the way."""
        makers = (operand.maker() for operand in self.operands)
        return [maker for maker in makers if maker.parameter]

    @property
    def is_a_layer(self) -> bool:
        return self.kind is Kind.LAYER and bool(self.weights)

    @property
    def is_a_cut(self) -> bool:
        """Says whether the gradient ends here: an operand has one, and the result has none."""
        return not self.has_gradient and any(operand.has_gradient for operand in self.operands)

    @property
    def data(self) -> Node | None:
        """Its one operand that the model has computed, beside any parameters, constants and labels."""
        if self.kind in LAYOUT:
            return self.operands[0] if self.operands else None
        computed = [one for one in self.operands if one.is_from_the_model and not one.maker().parameter]
        if self.has_gradient:
            computed = [one for one in computed if one.has_gradient] or computed
        return computed[0] if len(computed) == 1 else None

    @property
    def softmax_axis(self) -> int:
        """The axis of a softmax. Given none, PyTorch takes 0 for one or three axes, and otherwise 1."""
        axis = self.argument(1, "dim", self.keywords.get("axis"))
        rank = max(len(self.shape), 1)
        return int(rank not in (1, 3)) if axis is None else int(axis) % rank

    @property
    def runs_along_axis_0(self) -> bool:
        """Says whether it mixes the rows of axis 0, as sequence layers do unless they are given `batch_first`."""
        if self.kind is Kind.SOFTMAX:
            return len(self.shape) > 1 and self.softmax_axis == 0
        if self.result_index > 0 or len(self.shape) != 3:
            return False
        if self.name in RECURRENT:
            return self.arguments[-1] is False
        return self.name == ATTENTION and self.operands[0].kind is not Kind.TRANSPOSE

    def maker(self, *also_past: str) -> Node:
        """Returns what made these values, past whatever only moves, picks or casts them."""
        node = self
        while (node.kind in LAYOUT or node.name in also_past) and (source := node.data):
            node = source
        return node

    def behind(self, stops: Callable[[Node], bool] = lambda node: False) -> Iterator[Node]:
        """Yields this node and all that lead to it, the nearest first. A node that `stops` ends its path."""
        found, seen = [self], {self}
        for node in found:
            yield node
            for operand in () if stops(node) else node.operands:
                if operand not in seen:
                    seen.add(operand)
                    found.append(operand)

    def with_gradient(self, stops: Callable[[Node], bool] = lambda node: False) -> list[Node]:
        """Returns the nodes that this one's gradient flows through."""
        nodes = self.behind(lambda node: not node.has_gradient or stops(node))
        return [node for node in nodes if node.has_gradient]

    def tail(self) -> list[Node]:
        """Returns the nodes that the gradient flows through from here to the last layers, and those layers."""
        return self.with_gradient(lambda node: node.is_a_layer or node.kind is Kind.HIDDEN)

    def last_layers(self) -> list[Node]:
        """Returns the first layer that this node's gradient meets on each of its paths."""
        return [node for node in self.tail() if node.is_a_layer]


def in_call_order(nodes: Iterable[Node]) -> list[Node]:
    return sorted(nodes, key=lambda node: node.number)


WRITTEN_FIELDS = (
    *("name", "site", "batch", "arguments", "keywords", "result_index", "shape", "dtype", "view", "is_a_view"),
    *("has_gradient", "is_from_the_model", "parameter", "span", "mean", "values", "operands"),
)
