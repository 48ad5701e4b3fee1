"""Losses between distributions, and likelihoods of counts and measurements."""

import math

from lossctl.core import option
from lossctl.core.arrays import Array, np
from lossctl.core.codes import Code
from lossctl.core.option import NOT_NEGATIVE
from lossctl.core.options import Options, from_option
from lossctl.core.roles import Role, Scale
from lossctl.losses.numerics.activations import apply_temperature, minus_row_max, row_dots, row_sums
from lossctl.losses.record import BROADCAST, BY_CLASS, Constant, Family, Input, Loss, Range, Rule
from lossctl.losses.reductions import BATCHMEAN, MEAN, NONE, SUM
from lossctl.losses.terms import Steps, Terms, integer_step

_HALF_LOG_2PI = math.log(2 * math.pi) / 2


def kl(x: Array, y: Array, *, from_: Scale | None, log_target: bool) -> Terms:
    """Gives p (log p - log q) for each value, where x is q or its log, and y is p or its log. All are (rows, width)."""
    if log_target:
        p, log_p = np.exp(y), y
    else:
        p, log_p = y, np.log(_zeros_as_ones(y))
    if from_ is Scale.PROBS:
        q = np.where((x == 0) & (p == 0), 1, x)  # a class that both rule out must add 0, and 0 · log 0 would be NaN
        log_ratio = log_p - np.log(q)
        return Terms(p * log_ratio, grad=lambda: -p / q, steps=lambda: {"q": x, "p": p, "log p/q": log_ratio})
    log_ratio = log_p - x  # by default x is log q, as in PyTorch
    return Terms(p * log_ratio, grad=lambda: -p, steps=lambda: {"log q": x, "p": p, "log p/q": log_ratio})


def _zeros_as_ones(p: Array) -> Array:
    """Replaces each 0 by 1, whose log is 0, so that p log p comes out as 0 where p is 0."""
    return p if p.all() else np.where(p == 0, 1, p)


def distill(student: Array, teacher: Array, *, temperature: float) -> Terms:
    """Gives T² KL(p ‖ q) for each row, with p = softmax(teacher/T) and q = softmax(student/T).

    Both are (rows, classes) logits. The sum over classes is taken on the exponentials, and normalised once a row.
    """
    student_logits = apply_temperature(minus_row_max(student), temperature)
    teacher_logits = apply_temperature(minus_row_max(teacher), temperature)
    student_exps, teacher_exps = np.exp(student_logits), np.exp(teacher_logits)
    student_sums, teacher_sums = row_sums(student_exps), row_sums(teacher_exps)

    gap = teacher_logits - student_logits
    weighted_gap = row_dots(teacher_exps, gap)
    if np.isnan(weighted_gap).any():  # a class that both rule out, with -inf, adds nothing
        weighted_gap = row_dots(teacher_exps, np.where(teacher_exps == 0, 0, gap))
    # log p/q is the gap plus the log of the ratio of the two sums, and KL is its mean under p.
    divergence = weighted_gap / teacher_sums + np.log(student_sums / teacher_sums)

    def probabilities() -> tuple[Array, Array]:
        return teacher_exps / teacher_sums[:, None], student_exps / student_sums[:, None]

    def grad() -> Array:
        p, q = probabilities()
        return temperature * (q - p)

    def steps() -> Steps:
        p, q = probabilities()
        by_class = np.where(p == 0, 0, p * np.log(p / q))
        return {"student": student, "teacher": teacher, "q": q, "p": p, "p log p/q": by_class, "KL": divergence}

    return Terms(temperature**2 * divergence, grad, steps)


def poisson(x: Array, count: Array, *, log_input: bool, full: bool, eps: float) -> Terms:
    """Gives rate - count · log rate for each value, where `x` is the rate or its log. All are (rows, width)."""
    if log_input:
        rate, log_rate = np.exp(x), x
    else:
        rate, log_rate = x, np.log(x + eps)
    loss = rate - count * log_rate
    steps: Steps = {"rate": rate, "log rate": log_rate, "count": integer_step(count)}
    if full:
        log_factorial = _stirling(count)
        steps["Stirling"] = log_factorial
        loss = loss + log_factorial

    def grad() -> Array:
        return rate - count if log_input else 1 - count / (rate + eps)

    return Terms(loss, grad, steps=lambda: steps)


def _stirling(count: Array) -> Array:
    """Approximates log(count!) as PyTorch does: by Stirling's formula above 1, and as 0 elsewhere."""
    n = np.maximum(count, 1)  # keeps log 0 out of the values that are then dropped
    return (count > 1) * ((n + 0.5) * np.log(n) - n + _HALF_LOG_2PI)


def gaussian(mean: Array, y: Array, var: Array, *, full: bool, eps: float) -> Terms:
    """Gives (log variance + (mean - y)² / variance) / 2 for each value. All are (rows, width)."""
    variance = np.maximum(var, eps)
    difference = mean - y
    gradient = difference / variance
    log_variance = np.log(variance)
    scaled_square = difference * gradient  # (mean - y)² / variance
    loss = (log_variance + scaled_square) / 2
    if full:
        loss = loss + _HALF_LOG_2PI
    return Terms(
        loss,
        grad=lambda: gradient,
        steps=lambda: {
            "mean": mean,
            "label": y,
            "variance": variance,
            "log var": log_variance,
            "d²/var": scaled_square,
        },
    )


LOG_TARGET = option.flag("The labels are log-probabilities too.", name="log_target")
LOG_INPUT = option.switch("Whether the predictions are log-rates.", True, name="log_input")
_FULL = option.flag("Add the term that does not depend on the predictions.", name="full")

KL = Loss(
    name="kl",
    title="Kullback-Leibler divergence",
    family=Family.DISTRIBUTIONS,
    pytorch="F.kl_div",
    aliases=("KLDivLoss", "kl_divergence", "kld"),
    scale=Scale.LOG_PROBS,
    inputs=(Input(Role.PRED, "log-probs"), Input(Role.LABELS, "probabilities")),
    kernel=kl,
    steps="log ratio → × p",
    formula="y (log y - x)",
    use="Matching a distribution, as in distillation. The model ends in log-softmax; use --reduction batchmean.",
    example="'[[-0.5108,-0.9163]]' '[[0.5,0.5]]' --reduction batchmean",
    options=(from_option((Scale.PROBS, Scale.LOG_PROBS), default=Scale.LOG_PROBS), LOG_TARGET),
    shape=BROADCAST,
    reductions=(MEAN, BATCHMEAN, SUM, NONE),
    reduction_help="batchmean is the KL divergence. There is no default.",
    checks=(Code.NOT_LOG_PROBS, Code.KL_REDUCTION),
    in_nats=True,
)

POISSON = Loss(
    name="poisson",
    title="Poisson negative log-likelihood",
    family=Family.DISTRIBUTIONS,
    pytorch="F.poisson_nll_loss",
    inputs=(
        Input(Role.PRED, "log-rates"),
        Input(Role.LABELS, "counts", Rule.SAME, Range(Code.NEGATIVE_COUNT, "0 or more", 0)),
    ),
    kernel=poisson,
    constant=Constant.SEARCHED,
    steps="exp → rate - count × log rate",
    formula="exp(x) - y x, or x - y log(x + eps) with --no-log-input",
    use="Counts. The model gives the log of the rate, with no activation.",
    example="0.1,1.2,0.7 1,3,2",
    options=(
        LOG_INPUT,
        _FULL,
        option.number("Added to a rate before its log.", "EPS", 1e-8, NOT_NEGATIVE, name="eps"),
    ),
    shape=BROADCAST,
    checks=(Code.NEGATIVE_RATE, Code.NOT_LOG_RATES),
    in_nats=True,
)

GAUSSIAN = Loss(
    name="gaussian",
    title="Gaussian negative log-likelihood",
    family=Family.DISTRIBUTIONS,
    pytorch="F.gaussian_nll_loss",
    inputs=(
        Input(Role.PRED, "means"),
        Input(Role.LABELS, "values"),
        Input(Role.VAR, "variances", Rule.VARIANCE, Range(Code.NEGATIVE_VARIANCE, "0 or more", 0, enforced=True)),
    ),
    kernel=gaussian,
    steps="difference → square ÷ variance → + log variance → half",
    formula="(log v + (x - y)²/v) / 2, with v = max(var, eps)",
    use="Real values, when the model also says how sure it is. The variance goes through softplus or exp.",
    example="2.5,0,2 3,-0.5,2 1,0.5,2",
    options=(_FULL, option.number("The smallest variance that is used.", "EPS", 1e-6, NOT_NEGATIVE, name="eps")),
    shape=BROADCAST,
    in_nats=True,
)

DISTILL = Loss(
    name="distill",
    title="knowledge distillation",
    family=Family.DISTRIBUTIONS,
    aliases=("distillation", "kd"),
    inputs=(Input(Role.PRED, "logits"), Input(Role.LABELS, "the teacher's logits", scale=Scale.LOGITS)),
    scale=Scale.LOGITS,
    shape=BY_CLASS,
    kernel=distill,
    steps="÷ T → softmax of both → KL → × T²",
    formula="T² Σ p log(p/q), with p = softmax(teacher/T) and q = softmax(student/T)",
    use="Teaching a student to match a teacher. Both are logits, and the student's come first.",
    example="'[[1,2,0.5]]' '[[0,3,1]]' --temperature 2",
    options=(Options.temperature,),
    checks=(Code.SOFTMAX_TWICE, Code.PADDING),
    in_nats=True,
    takes_float32=True,
)

LOSSES = (KL, DISTILL, POISSON, GAUSSIAN)
