"""Finds a bootstrapped target, reward + discount × the model's own estimate, that carries a gradient.

Each step then also pulls the target towards the prediction, and the values learn slowly or settle on wrong ones.
"""

from collections.abc import Iterator

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Fix, warning
from lossctl.live.probe.nodes import LAYOUT, Frame, Node
from lossctl.live.probe.operations import DISTANCES
from lossctl.live.rules.finding import Finding
from lossctl.live.training import Training

_LEAST_DISCOUNT = 0.5


def find(training: Training) -> Iterator[Finding]:
    """Warns of each distance between a prediction and a bootstrapped target that share their last layer's weights."""
    for backward, total in training.totals:
        for node in total.back_to_last_layers():
            sides = node.operands[:2]
            if node.name not in (*DISTANCES, "sub") or len(sides) < 2 or not all(side.has_gradient for side in sides):
                continue
            for pred, other_side in (sides, sides[::-1]):
                target = other_side.producer()
                layer = _bootstrapped_from(target)
                if layer and _shares_weights(layer, pred):
                    where = training.where(target)
                    message = f"the target on {where} comes from the model that is being trained, and has a gradient"
                    advice = Fix("compute the target under torch.no_grad(), or detach it")
                    diagnostic = warning(Code.TARGET_GRADIENT, message, advice)
                    yield Finding(diagnostic, _call_of_the_model(layer, target), training.place_of(node, backward))


def _bootstrapped_from(target: Node) -> Node | None:
    """Returns the last layer behind the estimate, if the target is a constant plus a discounted estimate."""
    estimate = target.computed_operand
    if target.name != "add" or not estimate or not estimate.has_gradient:
        return None
    is_discounted = False
    while estimate.kind in LAYOUT or estimate.name in ("mul", "max", "amax", "min", "minimum", "masked_fill"):
        if estimate.name == "mul" and any(map(_is_a_discount, estimate.arguments)):
            is_discounted = True
        estimate = next(operand for operand in estimate.operands if operand.has_gradient)
    has_a_reward = len(target.operands) == 1 or any(not operand.has_gradient for operand in target.operands)
    layers = estimate.last_layers()
    return layers[0] if is_discounted and has_a_reward and layers else None


def _is_a_discount(factor: object) -> bool:
    """Says whether a factor is a number such as 0.99, or a constant tensor such as `0.99 * (1 - done)`."""
    if not isinstance(factor, Node):
        return isinstance(factor, float) and _LEAST_DISCOUNT <= factor < 1
    if factor.has_gradient or factor.value_range is None:
        return False
    lowest, highest = factor.value_range
    return lowest >= 0 and _is_a_discount(highest)


def _shares_weights(layer: Node, pred: Node) -> bool:
    """Says whether the prediction comes from another call of this layer, and not from a network of its own."""
    weights = {weight.parameter_id for weight in layer.weights}
    other_calls = (node for node in pred.last_layers() if node is not layer)
    return any(weight.parameter_id in weights for node in other_calls for weight in node.weights)


def _call_of_the_model(layer: Node, target: Node) -> Frame:
    """Returns the one of the layer's frames that is in the function that builds the target, or else its innermost."""
    function = target.site.user_frame.function
    return next((frame for frame in layer.site.frames if frame.function == function), layer.site.innermost_frame)
