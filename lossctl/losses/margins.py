"""Hinge losses over classes."""

from lossctl.core import option
from lossctl.core.arrays import Array, np
from lossctl.core.codes import Code
from lossctl.core.option import between
from lossctl.core.roles import Role
from lossctl.core.steps import StepKind
from lossctl.losses.classes import CLASS_INDICES, CLASS_WEIGHT
from lossctl.losses.numerics.activations import pick
from lossctl.losses.record import SIGNED, Broadcasting, Family, Input, Loss, ReducedAxes, Rule, ShapeRule
from lossctl.losses.terms import Step, Terms, integer_step


def multi_margin(x: Array, y: Array, *, weight: Array | None, p: int, margin: float) -> Terms:
    """Sums how far each other class comes within the margin of the label's score, and divides by the classes.

    `x` is (rows, classes), `y` holds (rows,) class indices, and the class weights are (1, classes).
    """
    rows, classes = np.arange(len(y)), x.shape[1]
    label_score = pick(x, y)
    hinges = np.fmax(x + (margin - label_score)[:, None], 0)  # as in PyTorch, a NaN term counts as 0
    hinges[rows, y] = 0  # the label is no rival to itself
    label_weight = np.ones(len(y)) if weight is None else weight[0, y]
    factor = label_weight / classes
    powers = hinges**2 if p == 2 else hinges

    def grad() -> Array:
        derivative = 2 * hinges if p == 2 else hinges > 0  # for p = 1, it is 1 wherever a hinge is active
        gradient = derivative * factor[:, None]
        gradient[rows, y] = -gradient.sum(axis=1)  # the label's score stands in every hinge, with the other sign
        return gradient

    return Terms(
        powers.sum(axis=1) * factor,
        grad,
        steps=lambda: {"scores": x, "pick": Step(label_score, StepKind.PICK), "hinge": hinges},
    )


def multilabel_margin(x: Array, y: Array) -> Terms:
    """Sums max(0, 1 - x[j] + x[i]) over each listed class j and unlisted class i, and divides by the classes.

    `x` is (rows, classes). `y` has the same shape, and each row is a list of class indices that ends at a -1.
    """
    classes = x.shape[1]
    entries = _list_entries(y)
    listed = np.zeros_like(x)
    for rows, labels in entries:
        listed[rows, labels] = 1
    rival_scores = np.where(listed, -np.inf, x + 1)  # with the margin added; a listed class is no rival

    def hinges_against(rows: Array, labels: Array) -> Array:
        return np.fmax(rival_scores[rows] - x[rows, labels][:, None], 0)

    hinges = np.zeros_like(x)
    for rows, labels in entries:
        hinges[rows] += hinges_against(rows, labels)

    def grad() -> Array:
        gradient = np.zeros_like(x)
        for rows, labels in entries:
            active = hinges_against(rows, labels) > 0
            gradient[rows] += active  # each active hinge adds 1 for its rival, and takes 1 from its listed class
            gradient[rows, labels] -= active.sum(axis=1)
        return gradient / classes

    return Terms(
        hinges.sum(axis=1) / classes,
        grad,
        steps=lambda: {"scores": x, "listed": integer_step(listed), "hinges": hinges},
    )


def _list_entries(y: Array) -> list[tuple[Array, Array]]:
    """Reads the label lists column by column. Each entry has the rows whose list has not ended, and their classes.

    For [[3, 0, -1, -1], [1, -1, 2, 2]], column 0 gives rows [0, 1] with classes [3, 1], and column 1 gives row [0] with
    class [0]. Whatever follows a row's first -1 is ignored.
    """
    entries = []
    rows = np.arange(len(y))
    for column in y.T:
        is_a_class = (column[rows] >= 0) & (column[rows] < y.shape[1])
        rows = rows[is_a_class]
        if not len(rows):
            break
        entries.append((rows, column[rows].astype(np.intp)))
    return entries


MULTI_MARGIN = Loss(
    name="multi-margin",
    title="multi-class hinge",
    family=Family.MARGINS,
    pytorch="F.multi_margin_loss",
    inputs=(Input(Role.PRED, "scores"), CLASS_INDICES),
    kernel=multi_margin,
    steps="pick → hinge → ÷ C",
    formula="Σ max(0, margin - x[label] + x[i])^p / C, over the other classes i",
    use="One right class per row, as in a multi-class SVM. The scores need no activation.",
    example="'[[0.1,0.2,0.4,0.8]]' 3",
    options=(
        option.whole_number("The power of each hinge: 1 or 2.", "P", 1, between(1, 2), name="p"),
        option.number("How far the right class should lead.", "M", 1.0, name="margin"),
    ),
    weights=(CLASS_WEIGHT,),
    shape=ShapeRule(ReducedAxes.CLASS_AXIS, (1, 2), Broadcasting.SCALARS),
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
    use="Several right classes per row, each to rank above the rest. The scores need no activation.",
    example="'[[0.1,0.2,0.4,0.8]]' '[[3,0,-1,-1]]'",
    shape=ShapeRule(ReducedAxes.LAST_AXIS, (1, 2), Broadcasting.SCALARS),
    checks=(Code.MASK_LABELS,),
    hides_nan=True,
)


def hinge(x: Array, y: Array) -> Terms:
    """Gives max(0, 1 - y·x) for each score and its label of -1 or 1. All are (rows, width)."""
    gap = 1 - y * x
    return Terms(
        np.maximum(gap, 0),
        grad=lambda: -y * (gap > 0),  # 0 where the margin is kept
        steps=lambda: {"score": x, "label": integer_step(y), "1 - y·x": gap},
    )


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
