"""What `compare` compares: the same logits under each activation and loss."""

from typing import NamedTuple

from lossctl.core.arrays import Array, np
from lossctl.core.codes import Code
from lossctl.core.roles import Role
from lossctl.losses.binary import bce_logits
from lossctl.losses.classes import CE, cross_entropy
from lossctl.losses.numerics.activations import one_hot, sigmoid, softmax, through_softmax
from lossctl.losses.record import BINARY, Input, Rule, ShapeRule
from lossctl.losses.regression import mse
from lossctl.losses.terms import Steps, Terms, integer_step


class Pairing(NamedTuple):
    activation: str
    loss: str


SOFTMAX_CE, SIGMOID_BCE = Pairing("softmax", "ce"), Pairing("sigmoid", "bce")
SOFTMAX_MSE, SIGMOID_MSE = Pairing("softmax", "mse"), Pairing("sigmoid", "mse")
DIFFERENCE = Pairing("sigmoid(x1-x0)", "bce")
PAIRINGS = (SOFTMAX_CE, SIGMOID_BCE, SOFTMAX_MSE, SIGMOID_MSE, DIFFERENCE)


def losses_and_gradients(x: Array, y: Array) -> dict[Pairing, tuple[Array, Array]]:
    """Gives each pairing's unreduced losses, and their gradient for the logits, in the order of PAIRINGS.

    The logits `x` and the 0/1 labels `y` are both (rows, classes).
    """
    softmax_p, sigmoid_p = softmax(x), sigmoid(x)
    ce, bce = cross_entropy(x, y), bce_logits(x, y)
    softmax_mse, sigmoid_mse = mse(softmax_p, y), mse(sigmoid_p, y)
    by_pairing = {
        SOFTMAX_CE: (ce.loss, ce.grad()),
        SIGMOID_BCE: (bce.loss, bce.grad()),
        SOFTMAX_MSE: (softmax_mse.loss, through_softmax(softmax_mse.grad(), softmax_p)),
        SIGMOID_MSE: (sigmoid_mse.loss, sigmoid_mse.grad() * sigmoid_p * sigmoid(-x)),  # its slope is p (1 - p)
    }
    if x.shape[1] == 2:  # two logits can also be read as one, their difference, which rises with x1 and falls with x0
        on_difference = bce_logits(x[:, 1:] - x[:, :1], y[:, 1:])
        by_pairing[DIFFERENCE] = (on_difference.loss, on_difference.grad() * np.array([-1, 1]))
    return by_pairing


def _both_activations(x: Array, y: Array) -> Terms:
    """Gives the steps that `compare` shows. The loss is there for the checks on missing and infinite values."""
    target = one_hot(y, x) if y.ndim == 1 else y
    binary = bce_logits(x, target)

    def steps() -> Steps:
        shown: Steps = {"logits": x, "label": integer_step(target), "sigmoid": sigmoid(x)}
        return {**shown, "softmax": softmax(x)} if x.shape[1] > 1 else shown

    return Terms(binary.loss.mean(axis=1), grad=binary.grad, steps=steps)


COMPARE = CE._replace(
    name="compare",
    title="the same logits under each activation and loss",
    pytorch=None,
    inputs=(Input(Role.PRED, "logits"), Input(Role.LABELS, "class indices, or 0/1 labels", Rule.INDEX_OR_SAME, BINARY)),
    kernel=_both_activations,
    example="'[[-0.94,1.94]]' '[1]'",
    options=(),
    weights=(),
    reductions=(),
    checks=(Code.SWAPPED, Code.SOFTMAX_TWICE, Code.SIGMOID_TWICE, Code.ONE_BASED),
    in_nats=False,
    takes_float32=False,
)

COMPARE_ONE_LOGIT = COMPARE._replace(
    inputs=(Input(Role.PRED, "logits"), Input(Role.LABELS, "0/1 labels", valid=BINARY)),
    shape=ShapeRule(ranks=(0, 2)),
    checks=(Code.SWAPPED, Code.SIGMOID_TWICE),
)
