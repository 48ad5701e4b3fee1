"""Where a loss's classes lie in the model's output, found by following values back through the views between them."""

from collections.abc import Callable

import numpy as np

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Fix, error, fix
from lossctl.core.options import Options
from lossctl.live.probe.nodes import Node
from lossctl.live.probe.operations import CONVOLUTIONS, PRODUCTS, Kind
from lossctl.live.rules.activations import Proof
from lossctl.live.tracing import keeps_places, lineage, trace

_PAIRS = 64  # of neighbouring values, which are enough to see each axis that changes between them


def wrong_axes(scores: Node, axis: int) -> Proof | None:
    """Finds classes that are not on the axis that the loss reads, or a softmax that runs along another."""
    if len(scores.shape) < 2 or scores.shape[axis] < 2 or not scores.size:
        return None
    return _classes_elsewhere(scores, axis) or _softmax_elsewhere(scores, axis)


def _classes_elsewhere(scores: Node, axis: int) -> Proof | None:
    """Finds a last layer whose features are the classes, but are not what runs along this axis of the scores."""
    layer, layer_axes = _trace_axis(scores, axis)
    feature_axis = _feature_axis(layer)
    if not feature_axis or layer_axes == {feature_axis}:
        return None
    features_are_classes = layer.shape[feature_axis] % scores.shape[axis] == 0  # perhaps of several heads
    return _misplaced_classes(scores, axis, layer, feature_axis) if features_are_classes else None


def _softmax_elsewhere(scores: Node, axis: int) -> Proof | None:
    """Finds a softmax behind the scores that does not run along what becomes this axis of theirs."""
    softmax, class_axes = _trace_axis(scores, axis, lambda node: node.kind is Kind.ELEMENTWISE)
    if softmax.kind is not Kind.SOFTMAX or not class_axes or class_axes == {softmax.softmax_axis}:
        return None
    along = f"axis {softmax.softmax_axis} of {softmax.shape}"
    message = f"the {softmax.name} runs along {along}, which is not that of the classes"
    return Proof(error(Code.SOFTMAX_AXIS, message, Fix(f"give the {softmax.name} dim={max(class_axes)}")), softmax)


def _trace_axis(
    scores: Node, axis: int, passes_through: Callable[[Node], bool] = keeps_places
) -> tuple[Node, set[int]]:
    """Returns the operation behind the scores, and the axes of its output that this axis of theirs is made of.

    It follows pairs of values back that are neighbours along the axis, and sees on which axes they differ there.
    """
    rng = np.random.default_rng(0)
    places = np.array([rng.integers(size, size=_PAIRS) for size in scores.shape])
    neighbours = places.copy()
    neighbours[axis] = (places[axis] + 1) % scores.shape[axis]
    source, traced = trace(scores, np.hstack([places, neighbours]), passes_through)
    places, neighbours = np.hsplit(traced, 2)
    return source, set(np.flatnonzero((places != neighbours).any(axis=1)).tolist())


def _feature_axis(layer: Node) -> int | None:
    """Returns the axis of a layer's output features. A product of two activations, such as similarities, has none."""
    if layer.name in PRODUCTS:
        has_weights_last = layer.name == "linear" or layer.operands[-1].producer().parameter_id
        return len(layer.shape) - 1 if layer.is_a_layer and has_weights_last else None
    if layer.name in CONVOLUTIONS:
        has_a_batch_axis = len(layer.shape) == len(layer.operands[1].shape)  # it then has the rank of its kernel
        return 1 if has_a_batch_axis else None
    return 1 if layer.name in ("batch_norm", "interpolate") else None


def _misplaced_classes(scores: Node, axis_read: int, layer: Node, feature_axis: int) -> Proof:
    """Says on which axis of the scores the layer's classes lie instead or, if on none, that a view has mixed them."""
    rank = len(scores.shape)
    for axis in reversed(range(rank)):
        _, layer_axes = _trace_axis(scores, axis)
        if scores.shape[axis] == layer.shape[feature_axis] and layer_axes == {feature_axis}:
            class_axis = -1 if axis == rank - 1 else axis
            message = (
                f"the {layer.name} layer puts the classes on axis {class_axis}, but the loss reads axis {axis_read}"
            )
            advice = fix(f"read the classes from axis {class_axis}", Options.class_axis.to(class_axis))
            return Proof(error(Code.CLASS_AXIS, message, advice), scores)
    if layer.name in PRODUCTS:
        places, line = "positions", "F.cross_entropy(logits.movedim(-1, 1), labels)"
    else:
        places, line = "pixels", "F.cross_entropy(logits, labels)"
    remedy = "give the loss both tensors as they were before the view" if rank == 2 else "move the axis instead"
    view = next((node for node in lineage(scores) if node.kind is Kind.RESHAPE), scores)
    message = f"the view mixes {places} into the classes"
    return Proof(error(Code.SCRAMBLED_AXES, message, Fix(remedy, pytorch=line)), view)
