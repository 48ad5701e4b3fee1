"""The overlap of predicted and true regions."""

from collections.abc import Iterator
from typing import NamedTuple

from lossctl.core.arrays import Array, np
from lossctl.core.codes import Code
from lossctl.core.options import Options, from_option
from lossctl.core.roles import Role, Scale
from lossctl.losses.numerics.activations import sigmoid, weighted
from lossctl.losses.record import BINARY, PROBABILITY, Family, Input, Loss, ReducedAxes, Restatement, Rule, ShapeRule
from lossctl.losses.terms import Terms

SMOOTH = 1e-5  # MONAI's default, in the numerator and the denominator
_PIECE_VALUES = 1 << 16  # a volume may be too large to widen to float64 at once, and this much stays in the cache
_FEWEST_PIXELS = 16  # in a piece, however many samples and classes there are


class _Piece(NamedTuple):
    """Some pixels of every sample, as (samples, classes, pixels). What a mask leaves out is 0."""

    p: Array
    target: Array
    counted: Array | None


def dice(x: Array, y: Array, *, mask: Array | None, from_: Scale | None) -> Terms:
    """Gives 1 - (2 Σpy + s) / (Σp + Σy + s) for each sample and class.

    `x` is (samples, classes, pixels…). The labels and the mask have that shape, or size 1 in place of the classes.
    """
    overlap, predicted, true = np.zeros((3, *x.shape[:2]))  # each is (samples, classes)
    for p, target, _ in _pieces(x, y, mask, from_):
        overlap += np.einsum("ncs,ncs->nc", p, target)
        predicted += p.sum(axis=2)
        true += target.sum(axis=2)
    numerator, denominator = 2 * overlap + SMOOTH, predicted + true + SMOOTH
    score = numerator / denominator

    def grad() -> Array:
        """Gives the gradient of 1 - score by the quotient rule, a piece at a time."""
        gradients = []
        for p, target, counted in _pieces(x, y, mask, from_):
            gradient = weighted((score[..., None] - 2 * target) / denominator[..., None], counted)
            gradients.append(_through_activation(gradient, p) if from_ is Scale.LOGITS else gradient)
        return np.concatenate(gradients, axis=2)

    return Terms(1 - score, grad, steps=lambda: {"Σ p·y": overlap, "Σ p": predicted, "Σ y": true, "overlap": score})


def _pieces(x: Array, y: Array, mask: Array | None, from_: Scale | None) -> Iterator[_Piece]:
    """Yields the probabilities and one-hot labels in float64, a few pixels at a time."""
    samples, classes = x.shape[:2]
    x, y = x.reshape(samples, classes, -1), y.reshape(samples, y.shape[1], -1)
    step = max(_PIECE_VALUES // (samples * classes), _FEWEST_PIXELS)
    for start in range(0, x.shape[2], step):
        pixels = slice(start, start + step)
        scores = x[..., pixels].astype(np.float64)
        p = _activation(scores) if from_ is Scale.LOGITS else scores
        target = _mask_of_each_class(y[..., pixels], classes)
        if mask is None:
            yield _Piece(p, target, counted=None)
        else:
            counted = mask.reshape(samples, mask.shape[1], -1)[..., pixels] != 0
            yield _Piece(np.where(counted, p, 0), np.where(counted, target, 0), counted)


def _mask_of_each_class(labels: Array, classes: int) -> Array:
    """Gives labels as (samples, classes, pixels) in float64, whether they are that or (samples, 1, pixels) indices."""
    are_class_indices = labels.shape[1] != classes
    masks = labels == np.arange(classes)[:, None] if are_class_indices else labels
    return masks.astype(np.float64)


def _activation(logits: Array) -> Array:
    """Takes the sigmoid of a single class, or else the softmax along axis 1."""
    if logits.shape[1] == 1:
        return sigmoid(logits)
    exps = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exps / exps.sum(axis=1, keepdims=True)


def _through_activation(gradient: Array, p: Array) -> Array:
    """Turns a gradient for the probabilities `p` into one for their logits."""
    if p.shape[1] == 1:
        return gradient * p * (1 - p)
    return p * (gradient - (gradient * p).sum(axis=1, keepdims=True))


DICE = Loss(
    name="dice",
    title="dice loss",
    family=Family.SEQUENCES,
    aliases=("DiceLoss",),
    inputs=(
        Input(Role.PRED, "probs", valid=PROBABILITY),
        Input(Role.LABELS, "masks, or class indices", Rule.SEGMENTS, BINARY),
    ),
    scale=Scale.PROBS,
    shape=ShapeRule(ReducedAxes.SAMPLE, (3, 64), per_class=True),
    kernel=dice,
    steps="sums → overlap → 1 - overlap",
    formula="1 - (2 Σpy + 1e-5) / (Σp + Σy + 1e-5) for each sample and class, as MONAI's DiceLoss()",
    use="Segmentation of small regions. With --from logits it takes the softmax, or the sigmoid of one class. "
    "Two masks may hold 0 and 255, and with fewer than three axes they are one image.",
    example="'[[[0.9,0.8,0.1,0.3]]]' '[[[1,1,0,0]]]'",
    options=(from_option((Scale.PROBS, Scale.LOGITS), default=Scale.PROBS),),
    weights=(Input(Role.MASK, Options.mask.help, Rule.SEGMENTS),),
    checks=(Code.SWAPPED, Code.MASK_255),
    restatements=(Restatement("the dice score, which is 1 minus the loss", lambda loss: 1 - loss),),
)

LOSSES = (DICE,)
