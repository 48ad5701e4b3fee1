"""Hinge losses over classes."""

from lossctl.core import option
from lossctl.core.arrays import Array, np
from lossctl.core.codes import Code
from lossctl.core.option import between
from lossctl.core.roles import Role
from lossctl.core.steps import StepKind
from lossctl.losses.classes import CLASS_INDICES, CLASS_WEIGHT
from lossctl.losses.numerics.activations import at_least, pick, scaled
from lossctl.losses.record import (
    SIGNED,
    Broadcasting,
    Family,
    Input,
    Loss,
    Rule,
    ShapeRule,
    Whole,
)
from lossctl.losses.terms import Step, Terms, whole


def multi_margin(x: Array, y: Array, *, weight: Array | None, p: int, margin: float) -> Terms:
    """The mean over the other classes of how far each comes within the margin of the label's score."""
    own, rows = pick(x, y), np.arange(len(y))
    hinge = x + (margin - own)[:, None]
    np.fmax(hinge, 0, out=hinge)  # as in PyTorch, a NaN term counts as 0
    hinge[rows, y] = 0
    share = scaled(np.full(len(y), 1 / x.shape[1]), None if weight is None else weight[0, y])

    def grad() -> Array:
        slope: Array = (2 * hinge if p == 2 else hinge > 0) * share[:, None]
        slope[rows, y] = -slope.sum(axis=1)
        return slope

    loss = (hinge * hinge if p == 2 else hinge).sum(axis=1) * share
    return Terms(loss, grad, lambda: {"scores": x, "pick": Step(own, StepKind.PICK), "hinge": hinge})


def multilabel_margin(x: Array, y: Array) -> Terms:
    """The same for every pair of a listed and an unlisted class, with a margin of 1."""
    classes = x.shape[1]
    slots = _listed_classes(y)
    listed = np.zeros_like(x)
    for rows, labels in slots:
        listed[rows, labels] = 1
    others = np.where(listed, -np.inf, x + 1)

    def hinge(rows: Array, labels: Array) -> Array:
        return np.fmax(others[rows] - x[rows, labels][:, None], 0)

    hinges = np.zeros_like(x)
    for rows, labels in slots:
        hinges[rows] += hinge(rows, labels)

    def grad() -> Array:
        slope = np.zeros_like(x)
        for rows, labels in slots:
            active = hinge(rows, labels) > 0
            slope[rows] += active
            slope[rows, labels] -= active.sum(axis=1)
        return slope / classes

    return Terms(hinges.sum(axis=1) / classes, grad, lambda: {"scores": x, "listed": whole(listed), "hinges": hinges})


def _listed_classes(y: Array) -> list[tuple[Array, Array]]:
    """For each place in the label lists, the rows whose list gets that far, and their class there."""
    slots = []
    rows = np.arange(len(y))
    for column in y.T:
        rows = rows[(column[rows] >= 0) & (column[rows] < y.shape[1])]
        if not len(rows):
            break
        slots.append((rows, column[rows].astype(np.intp)))
    return slots


MULTI_MARGIN = Loss(
    name="multi-margin",
    title="multi-class hinge",
    family=Family.MARGINS,
    pytorch="F.multi_margin_loss",
    inputs=(Input(Role.PRED, "scores"), CLASS_INDICES),
    kernel=multi_margin,
    steps="pick → hinge → ÷ C",
    formula="Σ max(0, margin - x[label] + x[i])^p / C, over the other classes i",
    use="One right class a row, as in a multi-class SVM. The scores need no activation.",
    example="'[[0.1,0.2,0.4,0.8]]' 3",
    options=(
        option.whole_number("The power of each hinge: 1 or 2.", "P", 1, between(1, 2), name="p"),
        option.number("How far the right class should lead.", "M", 1.0, name="margin"),
    ),
    weights=(CLASS_WEIGHT,),
    shape=ShapeRule(Whole.CLASS_AXIS, (1, 2), Broadcasting.SCALARS),
    ignores=(),
    hides_nan=True,
)

MULTILABEL_MARGIN = Loss(
    name="multilabel-margin",
    title="multi-label hinge",
    family=Family.MARGINS,
    pytorch="F.multilabel_margin_loss",
    inputs=(Input(Role.PRED, "scores"), Input(Role.LABELS, "lists of class indices, ended by -1", integers=True)),
    kernel=multilabel_margin,
    steps="listed classes → hinges → ÷ C",
    formula="Σ max(0, 1 - x[j] + x[i]) / C, over listed classes j and unlisted classes i",
    use="Several right classes a row, each to rank above the rest. The scores need no activation.",
    example="'[[0.1,0.2,0.4,0.8]]' '[[3,0,-1,-1]]'",
    shape=ShapeRule(Whole.LAST_AXIS, (1, 2), Broadcasting.SCALARS),
    checks=(Code.MASK_LABELS,),
    hides_nan=True,
)


def hinge(x: Array, y: Array) -> Terms:
    """max(0, 1 - y·x), for labels -1 and 1."""
    gap = 1 - y * x
    return Terms(at_least(gap, 0), lambda: -y * (gap > 0), lambda: {"score": x, "label": whole(y), "1 - y·x": gap})


HINGE = Loss(
    name="hinge",
    title="hinge",
    family=Family.MARGINS,
    inputs=(Input(Role.PRED, "scores"), Input(Role.LABELS, "-1 or 1", Rule.SAME, SIGNED)),
    kernel=hinge,
    steps="1 - y·x → at least 0",
    formula="max(0, 1 - y·x), as in scikit-learn and Keras",
    use="A support vector machine with two classes. For more, see multi-margin.",
    example="2,-1,0.5 1,-1,-1",
)

LOSSES = (HINGE, MULTI_MARGIN, MULTILABEL_MARGIN)
