"""scikit-learn's scores, under their everyday names."""

import math
import sys

from lossctl.core import option
from lossctl.core.arrays import Array, np
from lossctl.core.codes import Code
from lossctl.core.option import FRACTION, Bounds
from lossctl.core.options import Options
from lossctl.core.roles import Role, Scale
from lossctl.core.steps import Figure
from lossctl.losses.binary import BCE, bce, bce_logits
from lossctl.losses.classes import CE, cross_entropy
from lossctl.losses.numerics.activations import at_least, is_top, one_hot, row_dots, sigmoid, softmax
from lossctl.losses.record import (
    BINARY,
    BY_CLASS,
    ELEMENT_WISE,
    PROBABILITY,
    Constant,
    Family,
    Input,
    Loss,
    Range,
    Rule,
)
from lossctl.losses.reductions import ROOTS, USUAL
from lossctl.losses.regression import MSE, mse
from lossctl.losses.terms import Terms, whole


def log_loss(x: Array, y: Array, *, from_: Scale | None, clip: float, normalize: bool) -> Terms:
    """Cross-entropy on probabilities."""
    return cross_entropy(x, y, from_=from_ or Scale.PROBS, clip=clip, normalize=normalize)


def binary_log_loss(x: Array, y: Array, *, from_: Scale | None, clip: float) -> Terms:
    """The same on the probability of label 1."""
    if from_ is Scale.LOGITS:
        return bce_logits(x, y, clip=clip)
    return bce(x, y, weight=None, clip=0 if clip <= x.min() and x.max() <= 1 - clip else clip)


def brier(x: Array, y: Array, *, from_: Scale | None, normalize: bool) -> Terms:
    """Σ (p - y)² over the classes. Two classes count half, so that they give what one column does."""
    sums = x.sum(axis=1, keepdims=True) if normalize else 1
    p, scale = softmax(x) if from_ is Scale.LOGITS else x / sums, 0.5 if x.shape[1] == 2 else 1
    target = one_hot(y, p) if y.ndim == 1 else y
    miss = p - target

    def grad() -> Array:
        slope = 2 * scale * miss
        if from_ is not Scale.LOGITS and not normalize:
            return slope
        return (slope - row_dots(slope, p)[:, None]) * (p if from_ is Scale.LOGITS else 1 / sums)

    return Terms(
        scale * row_dots(miss, miss),
        grad,
        lambda: {"probs": p, "target": whole(target), "difference": miss, "square": miss * miss},
        figures=lambda: {Figure.ACCURACY: is_top(p, target.argmax(axis=1))},
    )


def binary_brier(x: Array, y: Array, *, from_: Scale | None) -> Terms:
    """(p - y)² for the probability of label 1."""
    p = sigmoid(x) if from_ is Scale.LOGITS else x
    miss = p - y
    return Terms(
        miss * miss,
        lambda: 2 * miss * (p * sigmoid(-x) if from_ is Scale.LOGITS else 1),
        lambda: {"p": p, "label": whole(y), "difference": miss},
        figures=lambda: {Figure.ACCURACY: (p > 0.5) == (y > 0.5)},
    )


def squared_error(x: Array, y: Array) -> Terms:
    """mse without its figure, which would only repeat the root."""
    return mse(x, y)._replace(figures=dict)


def squared_log_error(x: Array, y: Array) -> Terms:
    """(log(1 + x) - log(1 + y))² for each value."""
    ratio = np.log1p(x) - np.log1p(y)
    return Terms(ratio * ratio, lambda: 2 * ratio / (1 + x), lambda: {"pred": x, "label": y, "log ratio": ratio})


def percentage_error(x: Array, y: Array) -> Terms:
    """|x - y| / |y|, as a fraction."""
    difference, size = x - y, at_least(np.abs(y), sys.float_info.epsilon)
    return Terms(
        np.abs(difference) / size,
        lambda: np.sign(difference) / size,
        lambda: {"pred": x, "label": y, "difference": difference},
    )


def pinball(x: Array, y: Array, *, alpha: float) -> Terms:
    """alpha for each unit by which x is too low, and 1 - alpha for each by which it is too high."""
    difference = x - y
    slope = (difference > 0) - alpha
    return Terms(
        slope * difference, lambda: slope, lambda: {"pred": x, "label": y, "difference": difference, "slope": slope}
    )


def tweedie(x: Array, y: Array, *, power: float) -> Terms:
    """Twice the log-likelihood that x loses against y itself, where the variance grows as the mean to that power."""
    if power == 0:
        return squared_error(x, y)
    if power == 1:
        half = y * np.log((y + (y == 0)) / x) - y + x
    elif power == 2:
        half = np.log(x / y) + y / x - 1
    else:
        own = at_least(y, 0) ** (2 - power) / ((1 - power) * (2 - power))
        half = own + x ** (1 - power) * (x / (2 - power) - y / (1 - power))
    return Terms(2 * half, lambda: 2 * (x - y) / x**power, lambda: {"pred": x, "label": y, "half": half})


def tweedie_range(role: Role, options: Options) -> Range | None:
    """The values for which the deviance is defined."""
    power = options.value(POWER)
    if role is Role.PRED and power:
        return Range(Code.NEGATIVE_RATE, "above 0", math.ulp(0), enforced=True)
    if role is Role.LABELS and power >= 1:
        text, low = ("above 0", math.ulp(0)) if power >= 2 else ("0 or more", 0)
        return Range(Code.NEGATIVE_COUNT, text, low, enforced=True)
    return None


_FROM = Options.from_.but(
    help="What the predictions are. Probabilities when omitted.", choices=(Scale.PROBS, Scale.LOGITS)
)
_CLIP = Options.clip.but(
    help="Clip probabilities to [EPS, 1-EPS]. The dtype's epsilon when omitted, as in scikit-learn."
)
POWER = option.number(
    "0 is mse, 1 Poisson, 2 gamma.",
    "P",
    0.0,
    Bounds("0 or less, or 1 or more", lambda power: math.isfinite(power) and not 0 < power < 1),
    name="power",
)

LOGLOSS = Loss(
    name="logloss",
    title="log loss",
    family=Family.SCORES,
    aliases=("mlogloss", "multi_logloss", "binary_logloss"),
    inputs=(Input(Role.PRED, "probs"), CE.inputs[1]),
    scale=Scale.PROBS,
    shape=BY_CLASS,
    kernel=log_loss,
    constant=Constant.SHARES,
    steps="log → pick → negate",
    formula="-log p[label], with p clipped by its dtype's epsilon, as scikit-learn's log_loss",
    use="Probabilities: one column for yes or no, or one a class.",
    example="0.9,0.2,0.6 1,0,1",
    options=(_FROM, _CLIP, Options.normalize),
    checks=(Code.SWAPPED, Code.SOFT_LABELS, Code.NOT_NORMALIZED, Code.ONE_BASED, Code.CLASS_ORDER),
    in_nats=True,
)
_OF_ONE_COLUMN = LOGLOSS._replace(
    inputs=(Input(Role.PRED, "probs", valid=PROBABILITY), Input(Role.LABELS, "0 or 1", Rule.SAME, BINARY)),
    shape=ELEMENT_WISE,
    kernel=binary_log_loss,
    steps=BCE.steps,
    options=(_FROM, _CLIP),
    checks=(Code.SWAPPED,),
)
LOGLOSS = LOGLOSS._replace(of_one_column=_OF_ONE_COLUMN)

BRIER = LOGLOSS._replace(
    name="brier",
    title="Brier score",
    aliases=("brier_score_loss",),
    kernel=brier,
    constant=Constant.MEAN,
    steps="difference → square → row sum",
    formula="(p - y)² for one column, and Σ (p - y)² for one a class, halved for two, as scikit-learn's",
    options=(_FROM, Options.normalize),
    checks=(Code.SWAPPED, Code.SOFT_LABELS, Code.NOT_NORMALIZED, Code.CLASS_ORDER),
    in_nats=False,
    of_one_column=_OF_ONE_COLUMN._replace(
        name="brier",
        title="Brier score",
        kernel=binary_brier,
        constant=Constant.MEAN,
        steps=MSE.steps,
        options=(_FROM,),
        in_nats=False,
    ),
)

RMSE = Loss(
    name="rmse",
    title="root mean squared error",
    family=Family.SCORES,
    aliases=("root_mean_squared_error",),
    inputs=MSE.inputs,
    kernel=squared_error,
    constant=Constant.MEAN,
    reductions=ROOTS,
    reduction_help="On several columns: the root of the overall mean, or the mean of their roots.",
    steps="difference → square",
    formula="√mean((x - y)²)",
    use="Real values, with the error in the labels' own unit.",
    example="2.5,0,2 3,-0.5,2",
    checks=(Code.SCALE_MISMATCH,),
    widens=True,
)

_ABOVE_MINUS_ONE = Range(Code.NEGATIVE_COUNT, "above -1", math.nextafter(-1, 0), enforced=True)
RMSLE = RMSE._replace(
    name="rmsle",
    title="root mean squared log error",
    aliases=("root_mean_squared_log_error",),
    inputs=(
        Input(Role.PRED, "values", valid=_ABOVE_MINUS_ONE._replace(code=Code.NEGATIVE_RATE)),
        Input(Role.LABELS, "values", valid=_ABOVE_MINUS_ONE),
    ),
    kernel=squared_log_error,
    constant=Constant.MEAN_OF_LOGS,
    steps="log ratio → square",
    formula="√mean((log(1 + x) - log(1 + y))²)",
    use="Prices and counts, where the ratio matters and not the difference.",
    example="2.5,5,4 3,5,2.5",
    widens=False,
)

MAPE = Loss(
    name="mape",
    title="mean absolute percentage error",
    family=Family.SCORES,
    aliases=("mean_absolute_percentage_error",),
    inputs=MSE.inputs,
    kernel=percentage_error,
    constant=Constant.SEARCHED,
    steps="difference → absolute → ÷ label",
    formula="|x - y| / |y|. As in scikit-learn, 0.1 means 10%",
    use="Values that stay far from 0, with the error as a share of the label.",
    example=RMSLE.example,
    checks=(Code.SCALE_MISMATCH,),
)

QUANTILE = option.number("The quantile.", "Q", 0.5, FRACTION, name="alpha")

PINBALL = MAPE._replace(
    name="pinball",
    title="pinball loss",
    aliases=("mean_pinball_loss", "quantile"),
    kernel=pinball,
    steps="difference → × slope",
    formula="alpha (y - x) where x is too low, else (1 - alpha) (x - y)",
    use="A predicted quantile.",
    example=f"{RMSLE.example} --alpha 0.9",
    options=(QUANTILE,),
)

TWEEDIE = MAPE._replace(
    name="tweedie",
    title="Tweedie deviance",
    aliases=("mean_tweedie_deviance",),
    kernel=tweedie,
    steps="half the deviance → × 2",
    formula="2 (y^(2-p) / ((1-p)(2-p)) - y x^(1-p) / (1-p) + x^(2-p) / (2-p)), or its limit for p = 1 and 2",
    use="Amounts whose spread grows with their size, such as claims. The predictions are means, not their logs.",
    example=f"{RMSLE.example} --power 1.5",
    options=(POWER,),
    ranges=tweedie_range,
)

LOSSES = (LOGLOSS, BRIER, RMSE, RMSLE, MAPE, PINBALL, TWEEDIE)
# These differ from one of the above by a setting, and are not listed.
PRESETS = (
    TWEEDIE._replace(name="mean-poisson-deviance", aliases=("poisson-deviance",), options=(POWER.but(default=1.0),)),
    TWEEDIE._replace(name="mean-gamma-deviance", aliases=("gamma-deviance",), options=(POWER.but(default=2.0),)),
    RMSLE._replace(
        name="msle",
        title="mean squared log error",
        aliases=("mean_squared_log_error", "mean_squared_logarithmic_error"),
        reductions=USUAL,
        reduction_help="",
        formula="(log(1 + x) - log(1 + y))²",
    ),
)
