"""Losses for one right class."""

from __future__ import annotations

import math
from functools import cache

from lossctl.core.arrays import Array, np
from lossctl.core.options import CLIP, FRACTION, TEMPERATURE, Option
from lossctl.losses.numerics.activations import (
    apply_temperature,
    at_least,
    log_softmax,
    log_softmax_at,
    one_hot,
    pick,
    row_dots,
    row_sums,
    scaled,
    softmax,
)
from lossctl.losses.numerics.tabulated import exp
from lossctl.losses.record import Input, Loss, Picked, Score, Steps, Terms


def cross_entropy(
    x: Array,
    y: Array,
    *,
    weight: Array | None = None,
    from_: str | None = None,
    label_smoothing: float = 0,
    temperature: float = 1,
    clip: float = 0,
    normalize: bool = False,
) -> Terms:
    holds, indexed, classes = from_ or "logits", y.ndim == 1, x.shape[1]
    one_term = indexed and not (label_smoothing or clip)
    x = x if holds == "logits" or (one_term and not normalize) else np.asarray(x, np.float64)
    totals = x.sum(axis=1, keepdims=True) if normalize else 1
    z = x / totals if normalize else apply_temperature(x, temperature)
    own_weight = weight[0, y] if indexed and weight is not None else None

    @cache
    def unclipped() -> Array:
        if holds == "probs":
            return np.log(at_least(z, 0) if clip else z, dtype=np.float64)
        return log_softmax(z) if holds == "logits" else z

    def logs() -> Array:
        return np.clip(unclipped(), math.log(clip), math.log1p(-clip)) if clip else unclipped()

    @cache
    def target() -> Array:
        rows = one_hot(y, z) if indexed else np.asarray(y, np.float64)
        smoothed = rows * (1 - label_smoothing) + label_smoothing / classes if label_smoothing else rows
        return scaled(smoothed, weight)

    def products() -> Array:
        # 0 log 0 is 0. For logits PyTorch gives NaN instead, and so a mask with soft labels is reported.
        return target() * (logs() if holds == "logits" else np.where(target() == 0, 0, logs()))

    if one_term:
        picked, slope_at = log_softmax_at(z, y) if holds == "logits" else (pick(z, y), None)
        picked = np.log(picked) if holds == "probs" else picked
        loss = scaled(-picked, own_weight)
    elif indexed:
        loss = (label_smoothing - 1) * scaled(pick(logs(), y), own_weight)
        if label_smoothing:
            loss -= label_smoothing / classes * (row_sums(logs()) if weight is None else row_dots(logs(), weight))
    else:
        loss = -(row_dots(target(), logs()) if holds == "logits" else row_sums(products()))

    def grad() -> Array:
        if one_term and slope_at:
            slope = slope_at()
            return apply_temperature(slope if own_weight is None else slope * own_weight[:, None], temperature)
        pull = target() * (logs() == unclipped()) if clip else target()
        total = pull.sum(axis=1, keepdims=True)
        if holds == "logits":
            return apply_temperature(pull * np.expm1(unclipped()) + exp(unclipped()) * (total - pull), temperature)
        if holds == "log-probs":
            return -pull
        slope = np.where(pull == 0, 0, -pull / z)
        return (slope + total) / totals if normalize else slope

    def steps() -> Steps:
        shown: Steps = {holds: x}
        if normalize or temperature != 1:
            shown["normalize" if normalize else f"÷ {temperature:g}"] = z
        if holds == "logits":
            shown["softmax"] = softmax(z)
        if holds != "log-probs":
            shown["log"] = unclipped()
        if clip:
            shown["clip"] = logs()
        if label_smoothing or not indexed:
            return {**shown, "target": target(), "× log": products()}
        shown["pick"] = Picked(picked if one_term else pick(logs(), y))
        return shown if own_weight is None else {**shown, "weight": Picked(own_weight)}

    def scores() -> dict[str, Score]:
        figures = {"accuracy": Score(_hits(z, y if indexed else y.argmax(axis=1)))}
        if weight is None or one_term:
            figures["uniform guess"] = Score(math.log(classes))
        if weight is None and not label_smoothing:
            figures["perplexity"] = Score(loss, np.exp)
        return figures

    return Terms(loss, grad, steps, own_weight, scores)


def _hits(x: Array, labels: Array) -> Array:
    if x.flags.f_contiguous:  # argmax would copy the block, so it is kept for ties
        top = x.max(axis=1)
        if np.count_nonzero(x == top[:, None]) == len(x):
            return pick(x, labels) == top
    return x.argmax(axis=1) == labels


def nll(x: Array, y: Array, *, weight: Array | None, clip: float) -> Terms:
    terms = cross_entropy(x, y, weight=weight, from_="log-probs", clip=clip)
    return terms._replace(steps=lambda: {**terms.steps(), "negate": Picked(terms.loss)})


CLASS_WEIGHT = Input("weight", "One weight a class.", "classes")
CLASS_INDICES = Input("labels", "class indices", "index")
_SEQUENCE_TRAPS = ("one-based", "unshifted", "zero-probability")

CE = Loss(
    name="ce",
    title="cross-entropy",
    task="Main",
    pytorch="F.cross_entropy",
    aliases=("CrossEntropyLoss",),
    inputs=(Input("pred", "logits"), Input("labels", "class indices, or one-hot or soft labels", "index-or-same")),
    kernel=cross_entropy,
    steps="softmax → log → pick",
    formula="-log softmax(x)[label], or -Σ y log softmax(x) for soft labels",
    use="One right class a row. It applies the softmax itself, so the model should end without one.",
    example="'[[1,2,3],[3,4,5],[6,6,6]]' 0,0,1",
    options=(
        Option("from_", "text", "What the predictions are. Logits when omitted.", "",
               choices=("logits", "probs", "log-probs")),
        Option("label_smoothing", "float", "Spread this much of each label over all classes.", "E", 0.0, FRACTION),
        TEMPERATURE,
        CLIP,
        Option("normalize", "flag", "Rescale rows of probabilities to sum to 1."),
    ),
    weights=(CLASS_WEIGHT,),
    axis="class",
    ranks=(1, 64),
    traps=("swapped", "soft-labels", "softmax-twice", "not-normalized", *_SEQUENCE_TRAPS, "weighted-mean"),
    in_nats=True,
    widens=True,
)  # fmt: skip

NLL = Loss(
    name="nll",
    title="negative log-likelihood",
    task="Main",
    pytorch="F.nll_loss",
    aliases=("NLLLoss", "NLLLoss2d"),
    inputs=(Input("pred", "log-probs"), CLASS_INDICES),
    kernel=nll,
    steps="pick → negate",
    formula="-x[label]",
    use="One right class a row, when the model ends in log-softmax. The two together are ce.",
    example="'[[-2.4076,-1.4076,-0.4076]]' 2",
    options=(CLIP,),
    weights=(CLASS_WEIGHT,),
    axis="class",
    ranks=(1, 64),
    traps=("not-normalized", *_SEQUENCE_TRAPS),
    in_nats=True,
    widens=True,
)

LOSSES = (CE, NLL)
