"""Losses for one right class."""

import math

from lossctl.core.arrays import Array, np
from lossctl.core.codes import Code
from lossctl.core.options import Options, Reduce
from lossctl.core.roles import Role, Scale
from lossctl.core.steps import Figure, StepKind
from lossctl.losses.numerics.activations import is_top, one_hot, pick, row_dots, row_sums, weighted
from lossctl.losses.numerics.log_probs import LogProbs
from lossctl.losses.record import BY_CLASS, ELEMENT_WISE, Constant, Family, Input, Loss, Range, Restatement, Rule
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
    """Gives -Σ target · log p for each row.

    `x` is (rows, classes). `y` is (rows,) for class indices, or (rows, classes) for one-hot or soft labels. The class
    weights are (1, classes).
    """
    log_p = LogProbs(x, from_ or Scale.LOGITS, temperature, clip, normalize)
    if y.ndim == 2:
        return _soft_label_terms(log_p, y, weight, label_smoothing)
    if label_smoothing:
        return _smoothed_index_terms(log_p, y, weight, label_smoothing)
    return _index_terms(log_p, y, weight)


def _soft_label_terms(log_p: LogProbs, labels: Array, weight: Array | None, smoothing: float) -> Terms:
    """Gives the cross-entropy of each row against (rows, classes) one-hot or soft labels."""
    target = _smoothed_target(labels, smoothing, weight)
    loss = -log_p.dot(target)
    return Terms(
        loss,
        grad=lambda: log_p.grad(target),
        steps=lambda: _target_steps(log_p, target),
        figures=lambda: _figures(log_p, labels.argmax(axis=1), loss, weight, smoothing),
    )


def _index_terms(log_p: LogProbs, labels: Array, weight: Array | None) -> Terms:
    """Gives the cross-entropy against (rows,) class indices. That is -log p[label], so no other log is taken."""
    picked, unweighted_grad = log_p.at_labels(labels)
    label_weight = None if weight is None else weight[0, labels]
    loss = weighted(-picked, label_weight)

    def grad() -> Array:
        return unweighted_grad() if label_weight is None else unweighted_grad() * label_weight[:, None]

    def steps() -> Steps:
        shown: Steps = {**log_p.steps(), "pick": Step(picked, StepKind.PICK)}
        if label_weight is not None:
            shown["weight"] = Step(label_weight, StepKind.AT_LABEL)
        return shown

    def figures() -> Figures:
        # The mean divides by the labels' weights, so a uniform guess costs log C with weights too.
        return {**_figures(log_p, labels, loss, weight, smoothing=0), Figure.UNIFORM_GUESS: math.log(log_p.classes)}

    return Terms(loss, grad, steps, weight=label_weight, figures=figures)


def _smoothed_index_terms(log_p: LogProbs, labels: Array, weight: Array | None, smoothing: float) -> Terms:
    """Mixes the label's own loss with the mean loss of all classes, which spares building the smoothed target."""
    label_weight = None if weight is None else weight[0, labels]
    label_loss = -weighted(pick(log_p.values, labels), label_weight)
    summed_logs = row_sums(log_p.values) if weight is None else row_dots(log_p.values, weight)
    loss = (1 - smoothing) * label_loss - smoothing / log_p.classes * summed_logs

    def target() -> Array:
        return _smoothed_target(one_hot(labels, log_p.values), smoothing, weight)

    return Terms(
        loss,
        grad=lambda: log_p.grad(target()),
        steps=lambda: _target_steps(log_p, target()),
        weight=label_weight,
        figures=lambda: _figures(log_p, labels, loss, weight, smoothing),
    )


def _smoothed_target(labels: Array, smoothing: float, weight: Array | None) -> Array:
    """Smooths (rows, classes) labels towards the uniform distribution, and applies the class weights."""
    target = np.asarray(labels, np.float64)
    if smoothing:
        target = target * (1 - smoothing) + smoothing / target.shape[1]
    return weighted(target, weight)


def _target_steps(log_p: LogProbs, target: Array) -> Steps:
    return {**log_p.steps(), "target": target, "× log": log_p.times(target)}


def _figures(log_p: LogProbs, labels: Array, loss: Array, weight: Array | None, smoothing: float) -> Figures:
    """Gives the accuracy and, where weights and smoothing leave them meaningful, a uniform guess and the perplexity."""
    figures: Figures = {Figure.ACCURACY: is_top(log_p.scores, labels)}
    if weight is None:
        figures[Figure.UNIFORM_GUESS] = math.log(log_p.classes)
    if weight is None and not smoothing:
        figures[Figure.PERPLEXITY] = loss
    return figures


def nll(x: Array, y: Array, *, weight: Array | None, clip: float) -> Terms:
    """Gives -x[label] for each row of (rows, classes) log-probabilities."""
    terms = cross_entropy(x, y, weight=weight, from_=Scale.LOG_PROBS, clip=clip)
    return terms._replace(steps=lambda: {**terms.steps(), "negate": Step(terms.loss, StepKind.NEGATED)})


def token_terms(log_p: Array, unused_labels: Array) -> Terms:
    """Gives -log p, where each value is already the log-probability of the token that came."""
    return Terms(-log_p, grad=lambda: np.full_like(log_p, -1), steps=lambda: {"log p": log_p})


def perplexity_terms(
    x: Array, y: Array, *, from_: Scale | None, temperature: float, clip: float, normalize: bool
) -> Terms:
    """Gives cross-entropy with only its accuracy: the other figures are on another scale, or repeat the result."""
    terms = cross_entropy(x, y, from_=from_, temperature=temperature, clip=clip, normalize=normalize)
    return terms._replace(figures=lambda: {Figure.ACCURACY: terms.figures()[Figure.ACCURACY]})


CLASS_WEIGHT = Input(Role.WEIGHT, "One weight per class.", Rule.CLASSES)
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
    use="One right class per row. It applies the softmax itself, so the model should end without one.",
    example="'[[1,2,3],[3,4,5],[6,6,6]]' 0,0,1",
    options=(Options.from_, Options.label_smoothing, Options.temperature, Options.clip, Options.normalize),
    weights=(CLASS_WEIGHT,),
    checks=(Code.SWAPPED, Code.SOFT_LABELS, Code.SOFTMAX_TWICE, Code.SQUASHED_LOGITS, Code.WEIGHTED_MEAN, *_CHECKS),
    in_nats=True,
    constant=Constant.SHARES,
    takes_float32=True,
    negates=True,
    needs_float_labels=True,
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
    use="One right class per row, when the model ends in log-softmax. The two together are ce.",
    example="'[[-2.4076,-1.4076,-0.4076]]' 2",
    options=(Options.clip,),
    weights=(CLASS_WEIGHT,),
    checks=_CHECKS,
    in_nats=True,
    constant=Constant.SHARES,
    takes_float32=True,
    negates=True,
)

PERPLEXITY = CE._replace(
    name="perplexity",
    title="perplexity",
    family=Family.SEQUENCES,
    pytorch=None,
    aliases=("ppl",),
    kernel=perplexity_terms,
    reductions=(Reduction(Reduce.MEAN, finish=EXP),),
    formula="exp of ce, over all the tokens that count",
    use="Language models. A perplexity of 20 is as good as guessing among 20 tokens. It applies the softmax itself.",
    options=(Options.from_, Options.temperature, Options.clip, Options.normalize),
    weights=(),
    in_nats=False,
    restatements=(Restatement("the cross-entropy, with no exp", math.log),),
)
_OF_LOG_PROBS = PERPLEXITY._replace(
    inputs=(
        Input(Role.PRED, "log-probs", valid=Range(Code.NOT_LOG_PROBS, "0 or less", high=1e-3)),
        Input(Role.LABELS, "their own tokens"),
    ),
    scale=None,
    shape=ELEMENT_WISE,
    kernel=token_terms,
    steps="negate",
    options=(),
    checks=(),
    constant=None,
    takes_float32=False,
    needs_no_labels=True,
)
PERPLEXITY = PERPLEXITY._replace(of_log_probs=_OF_LOG_PROBS)

LOSSES = (CE, NLL, PERPLEXITY)
