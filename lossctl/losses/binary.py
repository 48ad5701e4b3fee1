"""Losses for independent yes-or-no labels."""

import math

from lossctl.core import option
from lossctl.core.arrays import Array, np
from lossctl.core.codes import Code
from lossctl.core.option import NOT_NEGATIVE, Bounds
from lossctl.core.options import Options
from lossctl.core.roles import Role, Scale
from lossctl.core.steps import Figure, StepKind
from lossctl.losses.numerics.activations import (
    apply_temperature,
    at_least,
    row_sums,
    scaled,
    sigmoid,
    softplus,
    zero_or_one,
)
from lossctl.losses.numerics.tabulated import softplus_tail
from lossctl.losses.record import (
    BINARY,
    PROBABILITY,
    SIGNED,
    Broadcasting,
    Constant,
    Family,
    Input,
    Loss,
    Rule,
    ShapeRule,
    Whole,
)
from lossctl.losses.terms import Figures, Step, Steps, Terms, whole

LOG_FLOOR = -100.0  # PyTorch's cap on each term of bce
EPS = 9.999999960041972e-13  # PyTorch's 1e-12, which it rounds to float32 in every precision


def bce(x: Array, y: Array, *, weight: Array | None, clip: float) -> Terms:
    """-(y log p + (1-y) log(1-p)) for each probability."""
    p = np.clip(x, clip, 1 - clip) if clip else x

    def logs() -> tuple[Array, Array]:
        log_q = np.log(np.clip(1 - x, clip, 1 - clip)) if clip else np.log1p(-p)  # 1 - (1 - 1e-16) is not 1e-16
        return at_least(np.log(p), LOG_FLOOR), at_least(log_q, LOG_FLOOR)

    if clip or not zero_or_one(y).all():
        log_p, log_q = logs()
        loss = (y - 1) * log_q - y * log_p
    else:  # each label picks one log, so the other is not taken
        picked = np.abs(p + (y - 1))
        loss = np.abs(y - p) - (1 - picked)  # what 1 - p lost in rounding
        loss -= at_least(np.log(picked), LOG_FLOOR)
    return Terms(
        scaled(loss, weight),
        lambda: scaled((p == x) * (p - y) / np.maximum(p * (1 - p), EPS), weight),
        lambda: {"p": x, **({"clip": p} if clip else {}), **_mixing(*logs(), y, -loss)},
        figures=lambda: _figures(p > 0.5, y, weight is None),
    )


def bce_logits(
    x: Array,
    y: Array,
    *,
    weight: Array | None = None,
    pos_weight: Array | None = None,
    temperature: float = 1,
    clip: float = 0,
) -> Terms:
    """bce of sigmoid(x), without ever rounding the probability."""
    unclipped = apply_temperature(x, temperature)
    limit = math.log((1 - clip) / clip) if clip else 0
    z = np.clip(unclipped, -limit, limit) if clip else unclipped
    tail = softplus_tail(z)
    below = z.clip(-np.inf, 0)
    loss = 1 - y
    loss *= z
    loss -= below  # exactly 0 on a confident row, so that the tail keeps all its digits
    loss += tail
    if pos_weight is not None:
        loss += (pos_weight - 1) * y * (tail - below)

    def grad() -> Array:
        slope = (1 - y) * sigmoid(z) - scaled(y, pos_weight) * sigmoid(-z)
        return apply_temperature(scaled(slope * (z == unclipped) if clip else slope, weight), temperature)

    return Terms(
        scaled(loss, weight),
        grad,
        lambda: {"logit": x, "sigmoid": sigmoid(z), **_mixing(below - tail, -softplus(z), y, -loss)},
        figures=lambda: _figures(z > 0, y, weight is None and pos_weight is None),
    )


def _mixing(log_p: Array, log_q: Array, y: Array, mixed: Array) -> Steps:
    hard = zero_or_one(y).all()
    return {
        "log p": Step(log_p, picked=y == 1 if hard else None),
        "log(1-p)": Step(log_q, picked=y == 0 if hard else None),
        "label": whole(y),
        "pick" if hard else "mix": Step(mixed, StepKind.CHOICE),
    }


def _figures(predicted: Array, y: Array, unweighted: bool) -> Figures:
    accuracy: Figures = {Figure.ACCURACY: predicted == (y > 0.5)}
    return {**accuracy, Figure.UNIFORM_GUESS: math.log(2)} if unweighted else accuracy


def focal(x: Array, y: Array, *, alpha: float, gamma: float) -> Terms:
    """bce on logits, faded where the model is already right."""
    plain = bce_logits(x, y)
    p = sigmoid(x)
    miss = y * -2
    miss += 1
    miss *= p
    miss += y
    focus = miss**gamma
    balance = (2 * alpha - 1) * y + (1 - alpha) if alpha >= 0 else np.ones((1, 1))

    def grad() -> Array:
        # miss ** (gamma - 1) overflows where miss underflows, and the product there is 0.
        steepening = np.where(miss == 0, 0, gamma * focus * (p * sigmoid(-x) / miss) * (1 - 2 * y))
        return balance * (plain.grad() * focus + plain.loss * steepening)

    loss = plain.loss * focus
    loss *= balance
    return Terms(
        loss,
        grad,
        lambda: {"logit": x, "sigmoid": p, "label": whole(y), "bce": plain.loss, "focus": focus, "alpha": balance},
        figures=lambda: _figures(x > 0, y, False),
    )


def multilabel_soft_margin(x: Array, y: Array, *, weight: Array | None) -> Terms:
    """The mean of bce on logits over each row."""
    each = bce_logits(x, y, weight=weight)
    return Terms(row_sums(each.loss) / x.shape[1], lambda: each.grad() / x.shape[1], each.steps)


def soft_margin(x: Array, y: Array) -> Terms:
    """log(1 + exp(-y·x)), for labels -1 and 1."""
    against = -y * x
    return Terms(
        softplus(against), lambda: -y * sigmoid(against), lambda: {"score": x, "label": whole(y), "-y·x": against}
    )


_LABELS = Input(Role.LABELS, "0 or 1, or soft labels between", Rule.SAME, BINARY)
_WEIGHT = Input(Role.WEIGHT, "Weights for the elements, broadcast from the last axis.", Rule.TRAILING)
_LOGIT_CHECKS = (Code.SWAPPED, Code.SIGMOID_TWICE)

BCE = Loss(
    name="bce",
    title="binary cross-entropy",
    family=Family.MAIN,
    pytorch="F.binary_cross_entropy",
    aliases=("BCELoss",),
    scale=Scale.PROBS,
    inputs=(
        Input(Role.PRED, "probs", Rule.SAME, PROBABILITY._replace(enforced=True)),
        _LABELS._replace(valid=BINARY._replace(enforced=True)),
    ),
    kernel=bce,
    steps="log p, log(1-p) → pick or mix → negate",
    formula="-(y log p + (1-y) log(1-p)), with each log at least -100",
    use="Independent yes-or-no labels, when the model ends in a sigmoid.",
    example="'[[0.8,0.2]]' '[[1,0]]'",
    options=(Options.clip,),
    weights=(_WEIGHT,),
    checks=(Code.SWAPPED, Code.ZERO_PROBABILITY, Code.WEIGHTED_MEAN),
    constant=Constant.SHARES,
    in_nats=True,
)

BCE_LOGITS = Loss(
    name="bce-logits",
    title="binary cross-entropy with logits",
    family=Family.MAIN,
    pytorch="F.binary_cross_entropy_with_logits",
    aliases=("BCEWithLogitsLoss",),
    scale=Scale.LOGITS,
    inputs=(Input(Role.PRED, "logits"), _LABELS),
    kernel=bce_logits,
    steps="sigmoid → log p, log(1-p) → pick or mix → negate",
    formula="-(y log sigmoid(x) + (1-y) log(1 - sigmoid(x)))",
    use="Independent yes-or-no labels. It applies the sigmoid itself, so the model should end without one.",
    example="'[[1.8,0.2]]' '[[1,0]]'",
    options=(Options.temperature, Options.clip),
    weights=(
        _WEIGHT,
        Input(Role.POS_WEIGHT, "Weights for the positive labels, broadcast likewise.", Rule.TRAILING),
    ),
    checks=(*_LOGIT_CHECKS, Code.SQUASHED_LOGITS, Code.SIGMOID_ON_TWO_LOGITS, Code.WEIGHTED_MEAN),
    constant=Constant.SHARES,
    in_nats=True,
)

FOCAL = Loss(
    name="focal",
    title="focal loss",
    family=Family.BINARY,
    pytorch="torchvision.ops.sigmoid_focal_loss",
    aliases=("FocalLoss",),
    scale=Scale.LOGITS,
    inputs=(Input(Role.PRED, "logits"), _LABELS),
    kernel=focal,
    steps="sigmoid → bce → focus → balance",
    formula="a · (1 - p_true)^gamma · bce, with a = alpha for label 1 and 1 - alpha for label 0",
    use="Yes-or-no labels where easy negatives swamp the rest. It applies the sigmoid itself.",
    example="2,-1,0.5 1,0,0",
    options=(
        option.number(
            "The weight of label 1, or -1 for none.",
            "A",
            0.25,
            Bounds("from 0 to 1, or -1", lambda value: 0 <= value <= 1 or value == -1),
            name="alpha",
        ),
        option.number("How strongly easy cases fade.", "G", 2.0, NOT_NEGATIVE, name="gamma"),
    ),
    checks=_LOGIT_CHECKS,
    in_nats=True,
)

MULTILABEL_SOFT_MARGIN = Loss(
    name="multilabel-soft-margin",
    title="multi-label soft margin",
    family=Family.BINARY,
    pytorch="F.multilabel_soft_margin_loss",
    scale=Scale.LOGITS,
    inputs=(Input(Role.PRED, "logits"), _LABELS),
    kernel=multilabel_soft_margin,
    steps="sigmoid → log p, log(1-p) → pick or mix → negate → row mean",
    formula="the mean of bce-logits over the last axis",
    use="Several right classes a row, with one loss a row. It applies the sigmoid itself.",
    example="'[[2,-1,0.5]]' '[[1,0,1]]'",
    weights=(_WEIGHT,),
    shape=ShapeRule(Whole.LAST_AXIS, (1, 64), Broadcasting.FREELY),
    checks=_LOGIT_CHECKS,
    in_nats=True,
)

SOFT_MARGIN = Loss(
    name="soft-margin",
    title="soft margin",
    family=Family.BINARY,
    pytorch="F.soft_margin_loss",
    scale=Scale.LOGITS,
    inputs=(Input(Role.PRED, "logits"), Input(Role.LABELS, "-1 or 1", Rule.SAME, SIGNED)),
    kernel=soft_margin,
    steps="-y·x → softplus",
    formula="log(1 + exp(-y·x))",
    use="Logistic regression with labels -1 and 1, on scores with no sigmoid.",
    example="2,-1,0.5 1,-1,-1",
    shape=ShapeRule(broadcasting=Broadcasting.TO_PREDICTIONS),
    checks=_LOGIT_CHECKS,
    in_nats=True,
)

LOSSES = (BCE, BCE_LOGITS, FOCAL, MULTILABEL_SOFT_MARGIN, SOFT_MARGIN)
