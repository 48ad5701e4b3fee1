"""The kernel of `compare`: the same logits under each activation and loss."""

from __future__ import annotations

from typing import NamedTuple

from lossctl.core.arrays import Array, np
from lossctl.losses.binary import bce_logits
from lossctl.losses.classes import CE, cross_entropy
from lossctl.losses.numerics.activations import one_hot, sigmoid, softmax
from lossctl.losses.record import BINARY, Input, Score, Steps, Terms
from lossctl.losses.regression import mse


class Pairing(NamedTuple):
    activation: str
    loss: str


SOFTMAX_CE, SIGMOID_BCE = Pairing("softmax", "ce"), Pairing("sigmoid", "bce")
SOFTMAX_MSE, SIGMOID_MSE = Pairing("softmax", "mse"), Pairing("sigmoid", "mse")
PAIRINGS = (SOFTMAX_CE, SIGMOID_BCE, SOFTMAX_MSE, SIGMOID_MSE)
DIFFERENCE = Pairing("sigmoid(x1-x0)", "bce")


def losses_and_slopes(x: Array, y: Array) -> dict[Pairing, tuple[Array, Array]]:
    """Each pairing's unreduced losses, and their gradient for the logits. `y` has the shape of `x`."""
    shared, independent = softmax(x), sigmoid(x)
    ce, bce = cross_entropy(x, y), bce_logits(x, y)
    on_softmax, on_sigmoid = mse(shared, y), mse(independent, y)
    pull = on_softmax.grad() * shared
    found = {
        SOFTMAX_CE: (ce.loss, ce.grad()),
        SIGMOID_BCE: (bce.loss, bce.grad()),
        SOFTMAX_MSE: (on_softmax.loss, pull - shared * pull.sum(axis=1, keepdims=True)),
        SIGMOID_MSE: (on_sigmoid.loss, on_sigmoid.grad() * independent * sigmoid(-x)),
    }
    if x.shape[1] == 2:
        binary = bce_logits(x[:, 1:] - x[:, :1], y[:, 1:])
        found[DIFFERENCE] = (binary.loss, binary.grad() * np.array([-1, 1]))
    return found


def compare(x: Array, y: Array) -> Terms:
    target = one_hot(y, x) if y.ndim == 1 else y
    found = losses_and_slopes(x, target)

    def steps() -> Steps:
        shown: Steps = {"logits": x, "label": target, "sigmoid": sigmoid(x)}
        return {**shown, "softmax": softmax(x)} if x.shape[1] > 1 else shown

    def scores() -> dict[str, Score]:
        totals = target.sum(axis=1)
        figures = {"several": Score(totals > 1.01), "none": Score(totals < 0.99)}
        for pairing, (loss, slope) in found.items():
            figures[f"{pairing} loss"] = Score(loss.reshape(len(x), -1).mean(axis=1))
            figures[f"{pairing} slope"] = Score(np.linalg.norm(slope, axis=1))
        return figures

    loss, slope = found[SIGMOID_BCE]
    return Terms(loss.mean(axis=1), lambda: slope, steps, scores=scores)


COMPARE = CE._replace(
    name="compare",
    title="the same logits under each activation and loss",
    inputs=(
        Input("pred", "logits"),
        Input("labels", "class indices, or 0/1 labels", "index-or-same", BINARY),
    ),
    kernel=compare,
    example="'[[-0.94,1.94]]' '[1]'",
    options=(),
    weights=(),
    reduction=None,
    traps=("swapped", "softmax-twice", "sigmoid-twice", "one-based"),
    in_nats=False,
    widens=False,
)
COMPARE_ONE_LOGIT = COMPARE._replace(
    inputs=(Input("pred", "logits"), Input("labels", "0/1 labels", "same", BINARY)),
    axis=None,
    ranks=(0, 2),
    traps=("swapped", "sigmoid-twice"),
)
