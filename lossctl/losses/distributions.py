"""Losses between distributions, and likelihoods of counts and measurements."""

import math

from lossctl.core import option
from lossctl.core.arrays import Array, np
from lossctl.core.codes import Code
from lossctl.core.option import NOT_NEGATIVE
from lossctl.core.options import Options
from lossctl.core.roles import Role, Scale
from lossctl.losses.numerics.activations import at_least, row_dots, shifted_exps
from lossctl.losses.numerics.tabulated import exp
from lossctl.losses.record import (
    BROADCAST,
    BY_CLASS,
    Constant,
    Family,
    Input,
    Loss,
    Range,
    Rule,
)
from lossctl.losses.reductions import BATCHMEAN, MEAN, NONE, SUM
from lossctl.losses.terms import Steps, Terms, whole


def kl(x: Array, y: Array, *, log_target: bool) -> Terms:
    """y (log y - x) for each log-probability x."""
    p = exp(y) if log_target else y
    log_p = y if log_target else np.log(y if y.all() else y + (y == 0))  # 0 log 0 is 0
    ratio = log_p - x
    return Terms(p * ratio, lambda: -p, lambda: {"log q": x, "p": p, "log p/q": ratio})


def distill(x: Array, y: Array, *, temperature: float) -> Terms:
    """T² KL(softmax(teacher/T) ‖ softmax(student/T)) for each row of logits."""
    (student, student_exps, student_sums), (teacher, exps, sums) = (shifted_exps(z, temperature) for z in (x, y))
    gap = teacher - student
    mean_gap = row_dots(exps, gap)
    if np.isnan(mean_gap).any():  # a class that both rule out, with -inf, adds nothing
        mean_gap = row_dots(exps, np.where(exps == 0, 0, gap))
    divergence = mean_gap / sums + np.log(student_sums / sums)

    def steps() -> Steps:
        p, q = exps / sums[:, None], student_exps / student_sums[:, None]
        terms = np.where(p == 0, 0, p * np.log(p / q))
        return {"student": x, "teacher": y, "q": q, "p": p, "p log p/q": terms, "KL": divergence}

    return Terms(
        temperature**2 * divergence,
        lambda: temperature * (student_exps / student_sums[:, None] - exps / sums[:, None]),
        steps,
    )


def poisson(x: Array, y: Array, *, log_input: bool, full: bool, eps: float) -> Terms:
    """rate - count · log rate."""
    rate, log_rate = (exp(x), x) if log_input else (x, np.log(x + eps))
    loss = rate - y * log_rate
    shown: Steps = {"rate": rate, "log rate": log_rate, "count": whole(y)}
    if full:
        many = at_least(y, 1)
        shown["Stirling"] = stirling = (y > 1) * ((many + 0.5) * np.log(many) - many + math.log(2 * math.pi) / 2)
        loss += stirling
    return Terms(loss, lambda: rate - y if log_input else 1 - y / (x + eps), shown.copy)


def gaussian(x: Array, y: Array, var: Array, *, full: bool, eps: float) -> Terms:
    """(log v + (x - y)²/v) / 2, for means x and variances v."""
    floored = at_least(var, eps)
    difference = x - y
    slope = difference / floored
    spread, miss = np.log(floored), difference * slope
    loss = (spread + miss) * 0.5
    return Terms(
        loss + math.log(2 * math.pi) / 2 if full else loss,
        lambda: slope,
        lambda: {"mean": x, "label": y, "variance": floored, "log var": spread, "d²/var": miss},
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
    options=(LOG_TARGET,),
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
    options=(_FULL, option.number("The least variance.", "EPS", 1e-6, NOT_NEGATIVE, name="eps")),
    shape=BROADCAST,
    in_nats=True,
)

DISTILL = Loss(
    name="distill",
    title="knowledge distillation",
    family=Family.DISTRIBUTIONS,
    aliases=("distillation", "kd"),
    inputs=(Input(Role.PRED, "logits"), Input(Role.LABELS, "the teacher's logits")),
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
    widens=True,
)

LOSSES = (KL, DISTILL, POISSON, GAUSSIAN)
