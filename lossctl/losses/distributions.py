"""Losses between distributions, and likelihoods of counts and measurements."""

from __future__ import annotations

import math

from lossctl.core.arrays import Array, np
from lossctl.core.options import NOT_NEGATIVE, REDUCTION, Option
from lossctl.losses.numerics.activations import at_least
from lossctl.losses.numerics.tabulated import exp
from lossctl.losses.record import Input, Loss, Range, Terms


def kl(x: Array, y: Array, *, log_target: bool) -> Terms:
    p = exp(y) if log_target else y
    log_p = y if log_target else np.log(y if y.all() else y + (y == 0))  # 0 log 0 is 0
    ratio = log_p - x
    return Terms(p * ratio, lambda: -p, lambda: {"log q": x, "p": p, "log p/q": ratio})


def poisson(x: Array, y: Array, *, log_input: bool, full: bool, eps: float) -> Terms:
    rate, log_rate = (exp(x), x) if log_input else (x, np.log(x + eps))
    loss = rate - y * log_rate
    shown = {"rate": rate, "log rate": log_rate, "count": y}
    if full:
        many = at_least(y, 1)
        shown["Stirling"] = (y > 1) * ((many + 0.5) * np.log(many) - many + math.log(2 * math.pi) / 2)
        loss += shown["Stirling"]
    return Terms(loss, lambda: rate - y if log_input else 1 - y / (x + eps), lambda: {**shown})


def gaussian(x: Array, y: Array, var: Array, *, full: bool, eps: float) -> Terms:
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


_FULL = Option("full", "flag", "Add the term that does not depend on the predictions.")

KL = Loss(
    name="kl",
    title="Kullback-Leibler divergence",
    task="Distributions",
    pytorch="F.kl_div",
    aliases=("KLDivLoss",),
    inputs=(Input("pred", "log-probs"), Input("labels", "probabilities")),
    kernel=kl,
    steps="log ratio → × p",
    formula="y (log y - x)",
    use="Matching a distribution, as in distillation. The model ends in log-softmax; use --reduction batchmean.",
    example="'[[-0.5108,-0.9163]]' '[[0.5,0.5]]' --reduction batchmean",
    options=(Option("log_target", "flag", "The labels are log-probabilities too."),),
    broadcasts="freely",
    reduction=REDUCTION._replace(
        choices=("batchmean", *REDUCTION.choices), help="batchmean is the KL divergence. There is no default."
    ),
    traps=("kl-operands", "kl-reduction"),
    in_nats=True,
)

POISSON = Loss(
    name="poisson",
    title="Poisson negative log-likelihood",
    task="Distributions",
    pytorch="F.poisson_nll_loss",
    aliases=(),
    inputs=(
        Input("pred", "log-rates"),
        Input("labels", "counts", "same", Range("negative-count", "0 or more", 0)),
    ),
    kernel=poisson,
    steps="exp → rate - count × log rate",
    formula="exp(x) - y x, or x - y log(x + eps) with --no-log-input",
    use="Counts. The model gives the log of the rate, with no activation.",
    example="0.1,1.2,0.7 1,3,2",
    options=(
        Option("log_input", "switch", "Whether the predictions are log-rates.", "", True),
        _FULL,
        Option("eps", "float", "Added to a rate before its log.", "EPS", 1e-8, NOT_NEGATIVE),
    ),
    broadcasts="freely",
    traps=("negative-rate",),
    in_nats=True,
)

GAUSSIAN = Loss(
    name="gaussian",
    title="Gaussian negative log-likelihood",
    task="Distributions",
    pytorch="F.gaussian_nll_loss",
    aliases=(),
    inputs=(
        Input("pred", "means"),
        Input("labels", "values"),
        Input("var", "variances", "variance", Range("negative-variance", "0 or more", 0, enforced=True)),
    ),
    kernel=gaussian,
    steps="difference → square ÷ variance → + log variance → half",
    formula="(log v + (x - y)²/v) / 2, with v = max(var, eps)",
    use="Real values, when the model also says how sure it is. The variance goes through softplus or exp.",
    example="2.5,0,2 3,-0.5,2 1,0.5,2",
    options=(_FULL, Option("eps", "float", "The least variance.", "EPS", 1e-6, NOT_NEGATIVE)),
    broadcasts="freely",
    in_nats=True,
)

LOSSES = (KL, POISSON, GAUSSIAN)
