"""What a backward pass shows: a gradient that cannot reach the model, or a mistake in a loss written by hand."""

from collections.abc import Sequence

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, error
from lossctl.live.activations import repeated
from lossctl.live.graph import COPIES, LAYERS, LEAVES, OPAQUE, VIEWS, Node
from lossctl.live.records import Backward

_FLAT = {"Round", "Floor", "Ceil", "Trunc", "Sign", "Sgn"}
_ARITHMETIC = {"Sub", "Rsub", "Add", "Mul", "Div"}
_BY_VALUE = {
    *_ARITHMETIC,
    *COPIES,
    "Sigmoid",
    "Log",
    "Log1P",
    "Exp",
    "Neg",
    "Tanh",
    "Relu",
    "Softplus",
    "Clamp",
    "LogSigmoid",
}
_RAW_OUTPUT = Fix(
    "give the loss the model's own output, with no detach, argmax, threshold, item() or new tensor between"
)


def _is_flat(node: Node) -> bool:
    is_softmax = node.operation in ("Softmax", "LogSoftmax") and node.arguments and node.shape
    return node.operation in _FLAT or bool(is_softmax and node.shape and node.shape[node.axis(0)] == 1)


def blocked(tensor: Node) -> Diagnostic | None:
    """Every path back to the model passes an operation whose slope is 0."""
    nodes = list(tensor.behind(_is_flat))
    flat = next(filter(_is_flat, nodes), None)
    if flat is None or any(node.operation in {*LEAVES, OPAQUE} for node in nodes):
        return None
    what = flat.word if flat.operation in _FLAT else f"{flat.word} over one value"
    return error(
        Code.NO_GRADIENT,
        f"the predictions come through a {what}, whose slope is 0 everywhere",
        Fix(f"give the loss the values from before the {flat.word}"),
    )


def detached(passes: Sequence[Backward]) -> Diagnostic | None:
    """Of all a script's backward passes, since one may hand its gradient on to another."""
    if any("does not require grad" in (one.raised or "") for one in passes):
        return error(Code.NO_GRADIENT, "the loss is not connected to any parameter, so backward() fails", _RAW_OUTPUT)
    graphs = [one for one in passes if one.graph]
    if not graphs or not all(one.has_parameters for one in graphs):
        return None
    nodes = [node for one in graphs if one.graph for node in one.graph.behind()]
    if any(node.operation == OPAQUE or node.operation in LAYERS or node.is_stepped for node in nodes):
        return None  # a plain tensor is being optimised
    if len(graphs) < 2 and len(nodes) > 1:
        return None  # one pass on a plain tensor is an experiment
    message = "the gradient ends at a tensor that was cut off from the model, and reaches no parameter"
    return error(Code.NO_GRADIENT, message, _RAW_OUTPUT)


def by_hand(loss: Node) -> Diagnostic | None:
    """In the operations between the last layers and the loss, beside PyTorch's own losses."""
    nodes = [
        node for node in loss.behind(lambda node: node.is_a_loss or node.operation in LAYERS) if not node.is_a_loss
    ]
    twice = (found for node in nodes if (found := repeated(node)) and found.code is not Code.SQUASHED_LOGITS)
    return next(filter(None, map(_broadcast, nodes)), None) or next(twice, None)


def _broadcast(node: Node) -> Diagnostic | None:
    """(N, 1) against (N,). A pairwise loss has the predictions on both sides, or unsqueezes them on purpose."""
    shape = node.shape or ()
    if node.operation not in _ARITHMETIC or len(shape) < 2 or shape[-1] != shape[-2] or shape[-1] < 2:
        return None
    shapes = {parent.shape for parent in node.parents}
    column, row = (*shape[:-1], 1), shape[:-1]
    if not shapes or not shapes <= {column, row} or len(shapes) < len(node.parents):
        return None
    origins = [_origin(parent) for parent in node.parents]
    if None in origins or len(set(origins)) < len(origins):
        return None
    message = f"{node.word} meets the shapes {column} and {row}, and pairs every row with every other: {shape}"
    side, line = ("model's output", "pred.squeeze(-1)") if column in shapes else ("labels", "labels.squeeze(-1)")
    return error(Code.BROADCAST, message, Fix(f"where the loss is computed, squeeze the {side}", pytorch=line))


def _origin(node: Node) -> Node | None:
    """The layer with one output a row, or the pick, that these values came from with no new axis."""
    while node.operation not in {*LAYERS, "Gather"}:
        source = node.data
        if source is None or node.operation not in _BY_VALUE | VIEWS or node.operation == "Unsqueeze":
            return None
        if len(source.shape or ()) < len(node.shape or ()) and source.operation not in LAYERS:
            return None
        node = source
    return node if node.shape and node.shape[-1] == 1 else None
