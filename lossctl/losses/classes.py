"""Losses for one right class."""

import math

from lossctl.core.arrays import Array, np
from lossctl.core.codes import Code
from lossctl.core.options import Options, Reduce
from lossctl.core.roles import Role, Scale
from lossctl.core.steps import Figure, StepKind
from lossctl.losses.numerics.activations import is_top, one_hot, pick, row_dots, row_sums, scaled
from lossctl.losses.numerics.log_probs import LogProbs
from lossctl.losses.record import BY_CLASS, Constant, Family, Input, Loss, Rule
from lossctl.losses.reductions import EXP, Reduction
from lossctl.losses.terms import Figures, Step, Steps, Terms


def cross_entropy(
    x: Array,
    y: Array,
    *,
    weight: Array | None = None,
    from_: Scale | None = None,
    label_smoothing: float = 0,
    temperature: float = 1,
    clip: float = 0,
    normalize: bool = False,
) -> Terms:
    """-Σ target · log p for each row, from predictions and from class indices or soft labels."""
    log_p = LogProbs(x, from_ or Scale.LOGITS, temperature, clip, normalize)
    if y.ndim == 1 and not label_smoothing:
        return _at_the_label(log_p, y, weight)
    if y.ndim == 1:
        return _smoothed(log_p, y, weight, label_smoothing)
    target = _target(y, label_smoothing, weight)
    loss = -log_p.dot(target)
    return Terms(
        loss,
        grad=lambda: log_p.grad(target),
        steps=lambda: _mixing_steps(log_p, target),
        figures=lambda: _figures(log_p, y.argmax(axis=1), loss, weight, label_smoothing),
    )


def _at_the_label(log_p: LogProbs, labels: Array, weight: Array | None) -> Terms:
    """The fast path: a one-hot target leaves one term of the sum, so no other log is taken."""
    picked, grad = log_p.at(labels)
    own_weight = None if weight is None else weight[0, labels]
    loss = scaled(-picked, own_weight)

    def steps() -> Steps:
        shown: Steps = {**log_p.steps(), "pick": Step(picked, StepKind.PICK)}
        return shown if own_weight is None else {**shown, "weight": Step(own_weight, StepKind.AT_LABEL)}

    return Terms(
        loss,
        lambda: grad() if own_weight is None else grad() * own_weight[:, None],
        steps,
        own_weight,
        lambda: {**_figures(log_p, labels, loss, weight, 0), Figure.UNIFORM_GUESS: math.log(log_p.classes)},
    )


def _smoothed(log_p: LogProbs, labels: Array, weight: Array | None, smoothing: float) -> Terms:
    """Smoothed class indices, as the label's term and a uniform one. That spares building the target."""
    own_weight = None if weight is None else weight[0, labels]
    uniform = row_sums(log_p.values) if weight is None else row_dots(log_p.values, weight)
    loss = (smoothing - 1) * scaled(pick(log_p.values, labels), own_weight) - smoothing / log_p.classes * uniform

    def target() -> Array:
        return _target(one_hot(labels, log_p.values), smoothing, weight)

    return Terms(
        loss,
        lambda: log_p.grad(target()),
        lambda: _mixing_steps(log_p, target()),
        own_weight,
        lambda: _figures(log_p, labels, loss, weight, smoothing),
    )


def _target(labels: Array, smoothing: float, weight: Array | None) -> Array:
    target = np.asarray(labels, np.float64)
    if smoothing:
        target = target * (1 - smoothing) + smoothing / target.shape[1]
    return scaled(target, weight)


def _mixing_steps(log_p: LogProbs, target: Array) -> Steps:
    return {**log_p.steps(), "target": target, "× log": log_p.times(target)}


def _figures(log_p: LogProbs, labels: Array, loss: Array, weight: Array | None, smoothing: float) -> Figures:
    figures: Figures = {Figure.ACCURACY: is_top(log_p.scores, labels)}
    if weight is None:
        figures[Figure.UNIFORM_GUESS] = math.log(log_p.classes)
    if weight is None and not smoothing:
        figures[Figure.PERPLEXITY] = loss
    return figures


def nll(x: Array, y: Array, *, weight: Array | None, clip: float) -> Terms:
    """-x[label], for log-probabilities."""
    terms = cross_entropy(x, y, weight=weight, from_=Scale.LOG_PROBS, clip=clip)
    return terms._replace(steps=lambda: {**terms.steps(), "negate": Step(terms.loss, StepKind.AT_LABEL)})


def _mean_log_loss(
    x: Array, y: Array, *, from_: Scale | None, temperature: float, clip: float, normalize: bool
) -> Terms:
    """ce with only its accuracy beside it: the other figures are on another scale, or repeat the result."""
    terms = cross_entropy(x, y, from_=from_, temperature=temperature, clip=clip, normalize=normalize)
    return terms._replace(figures=lambda: {Figure.ACCURACY: terms.figures()[Figure.ACCURACY]})


CLASS_WEIGHT = Input(Role.WEIGHT, "One weight a class.", Rule.CLASSES)
CLASS_INDICES = Input(Role.LABELS, "class indices", Rule.INDEX)
_CHECKS = (Code.NOT_NORMALIZED, Code.ONE_BASED, Code.CLASS_ORDER, Code.UNSHIFTED, Code.PADDING, Code.ZERO_PROBABILITY)

CE = Loss(
    name="ce",
    title="cross-entropy",
    family=Family.MAIN,
    pytorch="F.cross_entropy",
    aliases=("CrossEntropyLoss", "categorical_crossentropy", "sparse_categorical_crossentropy", "xent"),
    inputs=(
        Input(Role.PRED, "logits"),
        Input(Role.LABELS, "class indices, or one-hot or soft labels", Rule.INDEX_OR_SAME),
    ),
    scale=Scale.LOGITS,
    shape=BY_CLASS,
    kernel=cross_entropy,
    steps="softmax → log → pick → negate",
    formula="-log softmax(x)[label], or -Σ y log softmax(x) for soft labels",
    use="One right class a row. It applies the softmax itself, so the model should end without one.",
    example="'[[1,2,3],[3,4,5],[6,6,6]]' 0,0,1",
    options=(Options.from_, Options.label_smoothing, Options.temperature, Options.clip, Options.normalize),
    weights=(CLASS_WEIGHT,),
    checks=(Code.SWAPPED, Code.SOFT_LABELS, Code.SOFTMAX_TWICE, Code.SQUASHED_LOGITS, Code.WEIGHTED_MEAN, *_CHECKS),
    in_nats=True,
    constant=Constant.SHARES,
    widens=True,
)

NLL = Loss(
    name="nll",
    title="negative log-likelihood",
    family=Family.MAIN,
    pytorch="F.nll_loss",
    aliases=("NLLLoss", "NLLLoss2d"),
    inputs=(Input(Role.PRED, "log-probs"), CLASS_INDICES),
    scale=Scale.LOG_PROBS,
    shape=BY_CLASS,
    kernel=nll,
    steps="pick → negate",
    formula="-x[label]",
    use="One right class a row, when the model ends in log-softmax. The two together are ce.",
    example="'[[-2.4076,-1.4076,-0.4076]]' 2",
    options=(Options.clip,),
    weights=(CLASS_WEIGHT,),
    checks=_CHECKS,
    in_nats=True,
    constant=Constant.SHARES,
    widens=True,
)

PERPLEXITY = CE._replace(
    name="perplexity",
    title="perplexity",
    family=Family.SEQUENCES,
    pytorch=None,
    aliases=("ppl",),
    kernel=_mean_log_loss,
    reductions=(Reduction(Reduce.MEAN, finish=EXP),),
    formula="exp of ce, over all the tokens that count",
    use="Language models: among how many tokens the model is as good as guessing. It applies the softmax itself.",
    options=(Options.from_, Options.temperature, Options.clip, Options.normalize),
    weights=(),
    in_nats=False,
)

LOSSES = (CE, NLL, PERPLEXITY)
