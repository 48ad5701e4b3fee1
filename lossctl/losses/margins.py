"""Hinge losses over classes."""

from __future__ import annotations

from lossctl.core.arrays import Array, np
from lossctl.core.options import Option, between
from lossctl.losses.classes import CLASS_INDICES, CLASS_WEIGHT
from lossctl.losses.numerics.activations import pick, scaled
from lossctl.losses.record import Input, Loss, Picked, Terms


def multi_margin(x: Array, y: Array, *, weight: Array | None, p: int, margin: float) -> Terms:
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
    return Terms(loss, grad, lambda: {"scores": x, "pick": Picked(own), "hinge": hinge})


def multilabel_margin(x: Array, y: Array) -> Terms:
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

    return Terms(hinges.sum(axis=1) / classes, grad, lambda: {"scores": x, "listed": listed, "hinges": hinges})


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
    task="Margins",
    pytorch="F.multi_margin_loss",
    aliases=(),
    inputs=(Input("pred", "scores"), CLASS_INDICES),
    kernel=multi_margin,
    steps="pick → hinge → ÷ C",
    formula="Σ max(0, margin - x[label] + x[i])^p / C, over the other classes i",
    use="One right class a row, as in a multi-class SVM. The scores need no activation.",
    example="'[[0.1,0.2,0.4,0.8]]' 3",
    options=(
        Option("p", "int", "The power of each hinge: 1 or 2.", "P", 1, between(1, 2)),
        Option("margin", "float", "How far the right class should lead.", "M", 1.0),
    ),
    weights=(CLASS_WEIGHT,),
    axis="class",
    ranks=(1, 2),
    ignores=(),
    hides_nan=True,
)

MULTILABEL_MARGIN = Loss(
    name="multilabel-margin",
    title="multi-label hinge",
    task="Margins",
    pytorch="F.multilabel_margin_loss",
    aliases=(),
    inputs=(Input("pred", "scores"), Input("labels", "lists of class indices, ended by -1")),
    kernel=multilabel_margin,
    steps="listed classes → hinges → ÷ C",
    formula="Σ max(0, 1 - x[j] + x[i]) / C, over listed classes j and unlisted classes i",
    use="Several right classes a row, each to rank above the rest. The scores need no activation.",
    example="'[[0.1,0.2,0.4,0.8]]' '[[3,0,-1,-1]]'",
    axis="last",
    ranks=(1, 2),
    traps=("mask-labels",),
    hides_nan=True,
)

LOSSES = (MULTI_MARGIN, MULTILABEL_MARGIN)
