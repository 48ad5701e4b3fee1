"""scikit-learn's scores, under their everyday names."""

import math
import sys

from lossctl.core import option
from lossctl.core.arrays import Array, np
from lossctl.core.codes import Code
from lossctl.core.option import FRACTION, Bounds
from lossctl.core.options import Options, from_option
from lossctl.core.roles import Role, Scale
from lossctl.core.steps import Figure
from lossctl.losses.binary import BCE, bce, bce_logits
from lossctl.losses.classes import CE, cross_entropy
from lossctl.losses.numerics.activations import is_top, one_hot, row_dots, sigmoid, softmax, through_softmax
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
    Restatement,
    Rule,
)
from lossctl.losses.reductions import ROOTS, USUAL
from lossctl.losses.regression import MSE, mse
from lossctl.losses.terms import Terms, integer_step


def log_loss(x: Array, y: Array, *, from_: Scale | None, clip: float, normalize: bool) -> Terms:
    """Gives the cross-entropy of (rows, classes) predictions, which are probabilities unless `from_` says not."""
    return cross_entropy(x, y, from_=from_ or Scale.PROBS, clip=clip, normalize=normalize)


def binary_log_loss(x: Array, y: Array, *, from_: Scale | None, clip: float) -> Terms:
    """Gives the binary cross-entropy of each prediction for label 1. All are (rows, width)."""
    if from_ is Scale.LOGITS:
        return bce_logits(x, y, clip=clip)
    nothing_to_clip = clip <= x.min() and x.max() <= 1 - clip  # the table then needs no such step
    return bce(x, y, weight=None, clip=0 if nothing_to_clip else clip)


def brier(x: Array, y: Array, *, from_: Scale | None, normalize: bool) -> Terms:
    """Gives Σ (p - y)² over each row's classes. `x` is (rows, classes), and `y` the same or (rows,) class indices."""
    divisor = x.sum(axis=1, keepdims=True) if normalize else 1  # --normalize makes probabilities sum to 1
    p = softmax(x) if from_ is Scale.LOGITS else x / divisor
    target = one_hot(y, p) if y.ndim == 1 else y
    difference = p - target
    # Two classes have the same error twice. As in scikit-learn it is halved, to match one column of probabilities.
    factor = 0.5 if x.shape[1] == 2 else 1

    def grad() -> Array:
        gradient = 2 * factor * difference
        if from_ is Scale.LOGITS:
            return through_softmax(gradient, p)
        if normalize:  # back through the division by the row's sum
            return (gradient - row_dots(gradient, p)[:, None]) / divisor
        return gradient

    return Terms(
        factor * row_dots(difference, difference),
        grad,
        steps=lambda: {"probs": p, "target": integer_step(target), "difference": difference, "square": difference**2},
        figures=lambda: {Figure.ACCURACY: is_top(p, target.argmax(axis=1))},
    )


def binary_brier(x: Array, y: Array, *, from_: Scale | None) -> Terms:
    """Gives (p - y)² for each prediction for label 1. All are (rows, width)."""
    p = sigmoid(x) if from_ is Scale.LOGITS else x
    difference = p - y

    def grad() -> Array:
        return 2 * difference * p * sigmoid(-x) if from_ is Scale.LOGITS else 2 * difference

    return Terms(
        difference**2,
        grad,
        steps=lambda: {"p": p, "label": integer_step(y), "difference": difference},
        figures=lambda: {Figure.ACCURACY: (p > 0.5) == (y > 0.5)},
    )


def squared_error(x: Array, y: Array) -> Terms:
    """Gives mse's terms without its figure, the RMSE, which would only repeat the result."""
    return mse(x, y)._replace(figures=lambda: {})


def squared_log_error(x: Array, y: Array) -> Terms:
    """Gives (log(1 + x) - log(1 + y))² for each value. All are (rows, width)."""
    log_ratio = np.log1p(x) - np.log1p(y)
    return Terms(
        log_ratio**2,
        grad=lambda: 2 * log_ratio / (1 + x),
        steps=lambda: {"pred": x, "label": y, "log ratio": log_ratio},
    )


def percentage_error(x: Array, y: Array) -> Terms:
    """Gives |x - y| / |y| for each value, as a fraction. All are (rows, width)."""
    difference = x - y
    label_size = np.maximum(np.abs(y), sys.float_info.epsilon)  # as scikit-learn does for a label of 0
    return Terms(
        np.abs(difference) / label_size,
        grad=lambda: np.sign(difference) / label_size,
        steps=lambda: {"pred": x, "label": y, "difference": difference},
    )


def pinball(x: Array, y: Array, *, alpha: float) -> Terms:
    """Charges alpha for each unit by which x is too low, and 1 - alpha where it is too high. All are (rows, width)."""
    difference = x - y
    slope = (difference > 0) - alpha  # 1 - alpha where x is too high, and otherwise -alpha
    return Terms(
        slope * difference,
        grad=lambda: slope,
        steps=lambda: {"pred": x, "label": y, "difference": difference, "slope": slope},
    )


def tweedie(x: Array, y: Array, *, power: float) -> Terms:
    """Gives the deviance of each mean x: twice the log-likelihood that it loses against predicting y itself.

    The variance is taken to grow as the mean to that power. All are (rows, width).
    """
    if power == 0:  # normal
        return squared_error(x, y)
    if power == 1:  # Poisson, where 0 log 0 is 0
        half_deviance = y * np.log(np.where(y == 0, 1, y) / x) - y + x
    elif power == 2:  # gamma
        half_deviance = np.log(x / y) + y / x - 1
    else:
        label_term = np.maximum(y, 0) ** (2 - power) / ((1 - power) * (2 - power))
        half_deviance = label_term + x ** (1 - power) * (x / (2 - power) - y / (1 - power))
    return Terms(
        2 * half_deviance,
        grad=lambda: 2 * (x - y) / x**power,
        steps=lambda: {"pred": x, "label": y, "half": half_deviance},
    )


def tweedie_range(role: Role, options: Options) -> Range | None:
    """Gives the values of an operand for which the deviance is defined."""
    power = options.value(POWER)
    above_zero = math.ulp(0)  # the least positive float, since a range includes its ends
    if role is Role.PRED and power != 0:  # only the normal's mean, at power 0, may be any number
        return Range(Code.NEGATIVE_RATE, "above 0", above_zero, enforced=True)
    if role is Role.LABELS and power >= 2:  # from the gamma on, a label of 0 has an infinite deviance
        return Range(Code.NEGATIVE_COUNT, "above 0", above_zero, enforced=True)
    if role is Role.LABELS and power >= 1:  # from the Poisson on, labels are counts or amounts
        return Range(Code.NEGATIVE_COUNT, "0 or more", 0, enforced=True)
    return None


_FROM = from_option((Scale.PROBS, Scale.LOGITS), default=Scale.PROBS)
_CLIP = Options.clip.but(
    help="Clip probabilities to [EPS, 1-EPS]. The default is the dtype's epsilon, as in scikit-learn."
)
POWER = option.number(
    "0 gives mse, 1 the Poisson deviance and 2 the gamma deviance.",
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
    use="Probabilities: one column for yes or no, or one per class.",
    example="0.9,0.2,0.6 1,0,1",
    options=(_FROM, _CLIP, Options.normalize),
    checks=(Code.SWAPPED, Code.SOFT_LABELS, Code.NOT_NORMALIZED, Code.ONE_BASED, Code.CLASS_ORDER),
    in_nats=True,
    negates=True,
    follows_sklearn=True,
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
    formula="(p - y)² for one column, and Σ (p - y)² for one per class, halved for two classes, as in scikit-learn",
    options=(_FROM, Options.normalize),
    checks=(Code.SWAPPED, Code.SOFT_LABELS, Code.NOT_NORMALIZED, Code.CLASS_ORDER),
    in_nats=False,
    negates=False,
    of_one_column=_OF_ONE_COLUMN._replace(
        name="brier",
        title="Brier score",
        kernel=binary_brier,
        constant=Constant.MEAN,
        steps=MSE.steps,
        options=(_FROM,),
        in_nats=False,
        negates=False,
    ),
)

RMSE = Loss(
    name="rmse",
    symmetric=True,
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
    takes_float32=True,
    follows_sklearn=True,
    without_root=MSE.name,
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
    takes_float32=False,
    without_root=None,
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
    follows_sklearn=True,
    order_matters=True,
    divides_by_labels=True,
    restatements=(Restatement("the same in percent, as Keras gives it", lambda loss: 100 * loss),),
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
    divides_by_labels=False,
    restatements=(),
)

TWEEDIE = PINBALL._replace(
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
