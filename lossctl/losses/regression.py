"""Losses for real values."""

import math

from lossctl.core import option
from lossctl.core.arrays import Array, np
from lossctl.core.codes import Code
from lossctl.core.option import NOT_NEGATIVE, POSITIVE
from lossctl.core.roles import Role
from lossctl.core.steps import Figure
from lossctl.losses.numerics.activations import subtract_as_float64, weighted
from lossctl.losses.record import BROADCAST, Constant, Family, Input, Loss, Restatement, Rule
from lossctl.losses.terms import Terms


def mse(x: Array, y: Array, *, weight: Array | None = None) -> Terms:
    """Gives (x - y)² for each value. All are (rows, width)."""
    difference = subtract_as_float64(x, y)
    square = difference * difference
    return Terms(
        weighted(square, weight),
        grad=lambda: weighted(2 * difference, weight),
        steps=lambda: {"pred": x, "label": y, "difference": difference, "square": square},
        weight=weight,
        figures=lambda: {Figure.RMSE: square} if weight is None else {},
    )


def l1(x: Array, y: Array, *, weight: Array | None = None) -> Terms:
    """Gives |x - y| for each value. All are (rows, width)."""
    difference = subtract_as_float64(x, y)
    absolute = np.abs(difference)
    return Terms(
        weighted(absolute, weight),
        grad=lambda: weighted(np.nan_to_num(np.sign(difference)), weight),  # as in PyTorch, the sign of NaN is 0
        steps=lambda: {"pred": x, "label": y, "difference": difference, "absolute": absolute},
        weight=weight,
    )


def huber(x: Array, y: Array, *, delta: float, weight: Array | None = None) -> Terms:
    """Gives half the square of each difference up to delta, and a straight line beyond. All are (rows, width)."""
    difference = subtract_as_float64(x, y)
    clipped = np.clip(difference, -delta, delta)
    loss = clipped * (difference - clipped / 2)  # d²/2 within delta, and delta (|d| - delta/2) beyond
    return Terms(
        weighted(loss, weight),
        grad=lambda: weighted(clipped, weight),
        steps=lambda: {"pred": x, "label": y, "difference": difference, "clipped": clipped},
    )


def smooth_l1(x: Array, y: Array, *, beta: float) -> Terms:
    """Gives the Huber loss divided by beta, which is l1 when beta is 0. All are (rows, width)."""
    if beta == 0:
        return l1(x, y)
    if beta == 1:  # the default, which needs no division
        return huber(x, y, delta=1)
    # A weight of 1/beta does the division. Unlike mse, huber does not count its weights in the mean's denominator.
    return huber(x, y, delta=beta, weight=np.full((1, 1), 1 / beta))


_CORNER_HELP = "The error at which the loss turns from a square into a straight line."

MSE = Loss(
    name="mse",
    symmetric=True,
    title="mean squared error",
    family=Family.MAIN,
    pytorch="F.mse_loss",
    inputs=(Input(Role.PRED, "values"), Input(Role.LABELS, "values")),
    kernel=mse,
    steps="difference → square",
    formula="(x - y)²",
    use="Real values, with no activation. Large errors count most.",
    example="2.5,0,2 3,-0.5,2",
    weights=(Input(Role.WEIGHT, "One weight per element.", Rule.SAME),),
    shape=BROADCAST,
    aliases=("l2", "mean_squared_error", "squared_error"),
    checks=(Code.MSE_ON_CLASSES, Code.SCALE_MISMATCH),
    constant=Constant.MEAN,
    takes_float32=True,
    restatements=(
        Restatement("RMSE, the root of the mean squared error", math.sqrt),
        Restatement("half the squared error, as in optax's l2_loss", lambda loss: loss / 2),
    ),
)

L1 = MSE._replace(
    name="l1",
    title="mean absolute error",
    family=Family.REGRESSION,
    pytorch="F.l1_loss",
    aliases=("mae", "mean_absolute_error", "absolute_error"),
    kernel=l1,
    constant=Constant.SEARCHED,
    constant_name="the median",
    steps="difference → absolute",
    formula="|x - y|",
    use="Real values with outliers, with no activation. Every error counts by its size.",
    checks=(Code.SCALE_MISMATCH,),
    restatements=(),
)

HUBER = L1._replace(
    name="huber",
    title="Huber loss",
    pytorch="F.huber_loss",
    aliases=(),
    kernel=huber,
    constant_name=None,
    steps="difference → square up to delta, linear beyond",
    formula="d²/2 where |d| < delta, else delta (|d| - delta/2), with d = x - y",
    use="Real values with some outliers: mse near 0 and l1 further out.",
    options=(option.number(_CORNER_HELP, "D", 1.0, POSITIVE, name="delta"),),
)

SMOOTH_L1 = HUBER._replace(
    name="smooth-l1",
    title="smooth L1",
    pytorch="F.smooth_l1_loss",
    kernel=smooth_l1,
    steps="difference → square up to beta, linear beyond",
    formula="d²/(2 beta) where |d| < beta, else |d| - beta/2, with d = x - y",
    use="Box regression and the like: l1 with its corner rounded.",
    options=(option.number(_CORNER_HELP, "B", 1.0, NOT_NEGATIVE, name="beta"),),
    weights=(),
)

LOSSES = (MSE, L1, SMOOTH_L1, HUBER)
