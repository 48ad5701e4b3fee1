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
    row_sums,
    sigmoid,
    softplus,
    softplus_tail,
    weighted,
    zero_or_one,
)
from lossctl.losses.record import (
    BINARY,
    MOST_AXES,
    PROBABILITY,
    SIGNED,
    Broadcasting,
    Constant,
    Family,
    Input,
    Loss,
    ReducedAxes,
    Rule,
    ShapeRule,
)
from lossctl.losses.terms import Figures, Step, Steps, Terms, integer_step

LOG_FLOOR = -100.0  # PyTorch's cap on each term of bce
EPS = 9.999999960041972e-13  # PyTorch's 1e-12, which it rounds to float32 in every precision


def bce(p: Array, y: Array, *, weight: Array | None, clip: float) -> Terms:
    """Scores each probability against its label: -(y log p + (1-y) log(1-p)). All are (rows, width)."""
    if clip:
        clipped = np.clip(p, clip, 1 - clip)
        log_p = np.log(clipped)
        log_not_p = np.log(np.clip(1 - p, clip, 1 - clip))  # 1 - clipped would lose a clip as small as 1e-16
    else:
        clipped = p
        log_p = np.log(p)
        log_not_p = np.log1p(-p)
    log_p, log_not_p = np.maximum(log_p, LOG_FLOOR), np.maximum(log_not_p, LOG_FLOOR)  # as in PyTorch
    loss = (y - 1) * log_not_p - y * log_p

    def grad() -> Array:
        gradient = (clipped - y) / np.maximum(clipped * (1 - clipped), EPS)
        return weighted(gradient * (clipped == p), weight)  # a clipped probability passes no gradient on

    def steps() -> Steps:
        inputs: Steps = {"p": p, "clip": clipped} if clip else {"p": p}
        return inputs | _log_steps(log_p, log_not_p, y, loss)

    return Terms(
        weighted(loss, weight),
        grad,
        steps,
        figures=lambda: _figures(clipped > 0.5, y, with_uniform_guess=weight is None),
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
    """Gives bce of sigmoid(x) for each logit, without ever rounding the probability. All are (rows, width).

    The loss is (1-y) z - log sigmoid(z), and log sigmoid(z) is min(z, 0) - log(1 + exp(-|z|)).
    """
    unclipped = apply_temperature(x, temperature)
    z = _clipped_logits(unclipped, clip) if clip else unclipped
    negative_part = np.minimum(z, 0)
    tail = softplus_tail(z)  # log(1 + exp(-|z|))
    # The first two terms cancel exactly on a confident row, so the tail is added last and keeps all its digits.
    loss = (1 - y) * z - negative_part + tail
    if pos_weight is not None:  # the loss already holds -y log sigmoid(z) once, so only pos_weight - 1 more are added
        loss = loss + (pos_weight - 1) * y * (tail - negative_part)

    def grad() -> Array:
        gradient = (1 - y) * sigmoid(z) - weighted(y, pos_weight) * sigmoid(-z)
        if clip:
            gradient = gradient * (z == unclipped)  # a clipped logit passes no gradient on
        return apply_temperature(weighted(gradient, weight), temperature)

    def steps() -> Steps:
        log_p, log_not_p = -softplus(-z), -softplus(z)
        return {"logit": x, "sigmoid": sigmoid(z), **_log_steps(log_p, log_not_p, y, loss)}

    unweighted = weight is None and pos_weight is None
    return Terms(weighted(loss, weight), grad, steps, figures=lambda: _figures(z > 0, y, with_uniform_guess=unweighted))


def _clipped_logits(logits: Array, clip: float) -> Array:
    """Holds the probabilities behind these logits within [clip, 1 - clip]."""
    limit = math.log((1 - clip) / clip)  # the logit of 1 - clip
    return np.clip(logits, -limit, limit)


def _log_steps(log_p: Array, log_not_p: Array, y: Array, loss: Array) -> Steps:
    """Shows the two logs, and how hard labels pick one of them or soft labels mix them."""
    combined = Step(-loss, StepKind.CHOICE)
    if not zero_or_one(y).all():
        return {"log p": log_p, "log(1-p)": log_not_p, "label": integer_step(y), "mix": combined}
    return {
        "log p": Step(log_p, picked=y == 1),
        "log(1-p)": Step(log_not_p, picked=y == 0),
        "label": integer_step(y),
        "pick": combined,
    }


def _figures(predicted: Array, y: Array, with_uniform_guess: bool) -> Figures:
    """Gives the accuracy of yes-or-no predictions and, if asked, the loss of always saying 0.5."""
    figures: Figures = {Figure.ACCURACY: predicted == (y > 0.5)}
    if with_uniform_guess:
        figures[Figure.UNIFORM_GUESS] = math.log(2)
    return figures


def focal(x: Array, y: Array, *, alpha: float, gamma: float) -> Terms:
    """Gives bce on logits, faded where the model is already right. Logits and labels are (rows, width)."""
    unfocused = bce_logits(x, y)
    p = sigmoid(x)
    p_wrong = p * (1 - y) + (1 - p) * y
    focus = p_wrong**gamma
    balance = alpha * y + (1 - alpha) * (1 - y) if alpha >= 0 else np.ones((1, 1))  # an alpha of -1 turns it off

    def grad() -> Array:
        p_wrong_gradient = p * sigmoid(-x) * (1 - 2 * y)
        # p_wrong ** (gamma - 1) would overflow where p_wrong underflows, and the product there is 0.
        focus_gradient = np.where(p_wrong == 0, 0, gamma * focus * (p_wrong_gradient / p_wrong))
        return balance * (unfocused.grad() * focus + unfocused.loss * focus_gradient)

    return Terms(
        unfocused.loss * focus * balance,
        grad,
        steps=lambda: {
            "logit": x,
            "sigmoid": p,
            "label": integer_step(y),
            "bce": unfocused.loss,
            "focus": focus,
            "alpha": balance,
        },
        figures=lambda: _figures(x > 0, y, with_uniform_guess=False),
    )


def multilabel_soft_margin(x: Array, y: Array, *, weight: Array | None) -> Terms:
    """Averages bce on logits over each row, so that (rows, classes) gives (rows,)."""
    by_class, classes = bce_logits(x, y, weight=weight), x.shape[1]
    return Terms(row_sums(by_class.loss) / classes, grad=lambda: by_class.grad() / classes, steps=by_class.steps)


def soft_margin(x: Array, y: Array) -> Terms:
    """Gives log(1 + exp(-y·x)) for each score and its label of -1 or 1. All are (rows, width)."""
    negative_margin = -y * x
    return Terms(
        softplus(negative_margin),
        grad=lambda: -y * sigmoid(negative_margin),
        steps=lambda: {"score": x, "label": integer_step(y), "-y·x": negative_margin},
    )


_LABELS = Input(Role.LABELS, "0 or 1, or soft labels between", Rule.SAME, BINARY)
_WEIGHT = Input(Role.WEIGHT, "Weights for the elements, which broadcast as in PyTorch.", Rule.TRAILING)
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
    negates=True,
    needs_float_labels=True,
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
        Input(Role.POS_WEIGHT, "Weights for the positive labels, usually one per class.", Rule.TRAILING),
    ),
    checks=(*_LOGIT_CHECKS, Code.SQUASHED_LOGITS, Code.SIGMOID_ON_TWO_LOGITS, Code.WEIGHTED_MEAN),
    constant=Constant.SHARES,
    in_nats=True,
    negates=True,
    needs_float_labels=True,
    on_probabilities=BCE.name,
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
        option.number("How strongly easy cases are turned down.", "G", 2.0, NOT_NEGATIVE, name="gamma"),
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
    use="Several right classes per row, with one loss for each row. It applies the sigmoid itself.",
    example="'[[2,-1,0.5]]' '[[1,0,1]]'",
    weights=(_WEIGHT,),
    shape=ShapeRule(ReducedAxes.LAST_AXIS, (1, MOST_AXES), Broadcasting.FREELY),
    checks=_LOGIT_CHECKS,
    in_nats=True,
    negates=True,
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
