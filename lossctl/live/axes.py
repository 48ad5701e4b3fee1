"""Where the loss's rows and classes lie in the model's output, found by replaying the views between them."""

import math

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, error, fix
from lossctl.core.options import Options
from lossctl.live.graph import Node, trace

_SOFTMAXES = ("Softmax", "LogSoftmax")
_BY_VALUE = {
    *_SOFTMAXES,
    "Add",
    "Sub",
    "Mul",
    "Div",
    "Log",
    "Tanh",
    "Relu",
    "Sigmoid",
    "Clamp",
    "MaskedFill",
    "NativeDropout",
}
_FEWEST_TOKENS = 12


def _keeps_places(node: Node) -> bool:
    return node.operation in _BY_VALUE


def _moved_axes(pred: Node, axis: int, until: tuple[str, ...] = ()) -> tuple[Node, set[int]]:
    """The operation behind the predictions, and the axes of its output that change along this axis of theirs."""
    shape = pred.shape or ()
    rng = np.random.default_rng(0)
    places = np.array([np.tile(rng.integers(size, size=64), 2) for size in shape])
    places[axis, 64:] = (places[axis, 64:] + 1) % shape[axis]
    source, places = trace(pred, places, lambda node: _keeps_places(node) and node.operation not in until)
    return source, set(np.flatnonzero((places[:, :64] != places[:, 64:]).any(axis=1)).tolist())


def wrong_axes(pred: Node) -> Diagnostic | None:
    """For a loss that reads the classes from axis 1."""
    shape = pred.shape or ()
    if len(shape) < 2 or shape[1] < 2 or not all(shape):
        return None
    layer, moved = _moved_axes(pred, 1)
    if (
        (features := layer.feature_axis)
        and layer.shape
        and layer.shape[features] % shape[1] == 0
        and moved != {features}
    ):
        others = [
            axis
            for axis, size in enumerate(shape)
            if size == layer.shape[features] and _moved_axes(pred, axis)[1] == {features}
        ]
        if others:
            axis = others[-1] if others[-1] < len(shape) - 1 else -1
            message = f"the {layer.word} layer puts the classes on axis {axis}, but the loss reads axis 1"
            return error(
                Code.CLASS_AXIS, message, fix(f"read the classes from axis {axis}", Options.class_axis.to(axis))
            )
        return _scrambled(layer, len(shape))
    softmax, moved = _moved_axes(pred, 1, until=_SOFTMAXES)
    if softmax.operation in _SOFTMAXES and softmax.arguments and softmax.shape and moved != {softmax.axis(0)}:
        message = (
            f"the {softmax.word} runs along axis {softmax.axis(0)} of {softmax.shape}, which is not that of the classes"
        )
        return error(Code.SOFTMAX_AXIS, message, Fix(f"give the {softmax.word} dim={max(moved)}"))
    return None


def _scrambled(layer: Node, rank: int) -> Diagnostic:
    if layer.word != "linear":
        places, line = "pixels", "F.cross_entropy(logits, labels)"
    else:
        places, line = "positions", "F.cross_entropy(logits.movedim(-1, 1), labels)"
    advice = "give the loss both tensors as they were before the view" if rank == 2 else "move the axis instead"
    return error(Code.SCRAMBLED_AXES, f"the view mixes {places} into the classes", Fix(advice, pytorch=line))


def label_offsets(pred: Node, labels: Array, ignored: object) -> set[int]:
    """How far ahead of the model's input tokens the labels run, wherever they are those tokens."""
    shape = pred.shape or ()
    if len(shape) < 2 or labels.shape != shape[:1] + shape[2:] or not labels.size:
        return set()
    rows = np.array(np.nonzero(labels != ignored))
    wanted = labels[tuple(rows)]
    layer, places = trace(pred, np.insert(rows, 1, 0, axis=0), _keeps_places)
    if layer.operation not in ("Addmm", "Mm") or not layer.shape:
        return set()
    offsets = set()
    for embedding in (node for node in layer.behind() if node.tokens):
        tokens = np.array(embedding.tokens)
        if tokens.size == layer.shape[0] and tokens.ndim == 2:
            # The model may have swapped batch and time, and time may be either axis.
            for one in (tokens, tokens.T):
                index = np.array(np.unravel_index(places[0], one.shape))
                offsets |= {ahead for ahead in range(3) for axis in (0, 1) if _follow(one, index, axis, ahead, wanted)}
    return offsets


def _follow(tokens: Array, index: Array, axis: int, ahead: int, labels: Array) -> bool:
    index = index.copy()
    index[axis] += ahead
    inside = index[axis] < tokens.shape[axis]
    labels = labels[inside]
    commonest = np.unique(labels, return_counts=True)[1].max(initial=0)
    varied = len(labels) - commonest >= max(_FEWEST_TOKENS // 2, math.ceil(0.05 * len(labels)))
    return len(labels) >= _FEWEST_TOKENS and varied and bool((tokens[tuple(index[:, inside])] == labels).all())


def wrong_shift(offsets: set[int]) -> Diagnostic | None:
    if not offsets or 1 in offsets:
        return None
    if 0 in offsets:
        message = "each label is the input token at its own position, so the model only has to copy it"
        return error(Code.UNSHIFTED, message, fix("score each position against the next label", Options.shift.to(True)))
    advice = Fix("shift only once: a model that takes `labels` shifts them itself, so give it its input")
    return error(Code.SHIFTED_TWICE, "each label is the input token two positions ahead, and not the next one", advice)
