"""Follows single values back through the views, copies and elementwise operations that they came through."""

from collections.abc import Callable

import numpy as np

from lossctl.core.arrays import Array
from lossctl.live.probe.nodes import Node
from lossctl.live.probe.operations import Kind

_LONGEST_LINEAGE = 12  # operations, which fill two lines of the report


def keeps_places(node: Node) -> bool:
    """Says whether each value of an operation's result stands where its operand's did."""
    return node.kind in (Kind.ELEMENTWISE, Kind.SOFTMAX)


def trace(node: Node, indices: Array, passes_through: Callable[[Node], bool] = keeps_places) -> tuple[Node, Array]:
    """Returns the earliest node that the values at these indices can be followed back to, and their indices in it.

    `indices` has the shape (axes, values). They are followed through reshapes and views, and through any operation
    that `passes_through` accepts.
    """
    while (source := node.computed_operand) and source.shape and node.shape:
        if node.kind in (Kind.RESHAPE, Kind.COPY) and node.size == source.size:
            flat = np.ravel_multi_index(tuple(indices), node.shape)
            indices = np.array(np.unravel_index(flat, source.shape))
        elif node.is_a_view:
            in_the_source = _by_memory(source, node, indices)
            if in_the_source is None:
                break
            indices = in_the_source
        elif not passes_through(node) or node.shape != source.shape:
            break
        node = source
    return node, indices


def _by_memory(source: Node, view: Node, indices: Array) -> Array | None:
    """Finds a view's values in its source by their place in memory, however the view was written."""
    if source.offset_and_strides is None or view.offset_and_strides is None:
        return None
    (start, *strides), (view_start, *view_strides) = source.offset_and_strides, view.offset_and_strides
    offsets = view_start - start + np.array(view_strides) @ indices
    in_the_source = np.zeros((len(strides), indices.shape[1]), int)
    for axis in np.argsort(strides)[::-1]:  # the longest stride first, as with the digits of a number
        if strides[axis] and source.shape[axis] > 1:
            in_the_source[axis], offsets = np.divmod(offsets, strides[axis])
    is_inside = not offsets.any() and (source.shape > in_the_source.T).all() and (in_the_source >= 0).all()
    return in_the_source if is_inside else None


def lineage(node: Node) -> list[Node]:
    """Returns the operations that made a node, from the last layer on, without the copies that change nothing."""
    path = [node]
    while node.kind not in (Kind.LAYER, Kind.HIDDEN) and node.computed_operand and len(path) < _LONGEST_LINEAGE:
        node = node.computed_operand
        path.append(node)
    return [step for step in reversed(path) if step.kind is not Kind.COPY or step.cuts_gradient]


def in_words(steps: list[Node]) -> list[str]:
    """Names each operation, with its shape where that changes."""
    words, shape = [], None
    for step in steps:
        name = "compiled or custom code" if step.kind is Kind.HIDDEN else step.name
        if step.shape != shape:
            words.append(f"{name} {step.shape}")
        elif step.kind not in (Kind.RESHAPE, Kind.PICK):
            words.append(name)
        shape = step.shape
    return words
