"""Whether shapes fit a loss, and how each operand then lines up with the predictions."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from itertools import combinations, product
from typing import NamedTuple

from lossctl.core.arrays import Shape
from lossctl.losses.record import Loss, Rule

Shapes = Mapping[str, Shape]


class Fit(NamedTuple):
    shape: Shape  # of the predictions, after any broadcast
    axis: int | None  # the axis that a row's loss runs over
    read_as: dict[str, Shape]
    aligned: dict[str, Shape]  # each operand at the full rank, with 1 for the axes that it lacks
    indexed: bool = False  # the labels are class indices

    @property
    def positions(self) -> Shape:
        """The shape of the unreduced loss."""
        return without(self.shape, self.axis)

    @property
    def width(self) -> int:
        """The number of values in one row."""
        return math.prod(self.shape[1:]) if self.axis is None else self.shape[self.axis]

    @property
    def stretched(self) -> bool:
        return self.aligned["pred"] != self.shape


def without(shape: Shape, axis: int | None) -> Shape:
    return shape if axis is None else shape[:axis] + shape[axis + 1 :]


def _with_one(shape: Shape, axis: int) -> Shape:
    return (*shape[:axis], 1, *shape[axis:])


def padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def broadcast(*shapes: Shape) -> Shape | None:
    rank = max(map(len, shapes))
    sizes = [set(column) - {1} for column in zip(*(padded(shape, rank) for shape in shapes))]
    return tuple(max(found, default=1) for found in sizes) if all(len(found) < 2 for found in sizes) else None


def axis_of(loss: Loss, rank: int, class_axis: int | None) -> int | None:
    if loss.axis is None or not rank:
        return None
    if loss.axis == "last":
        return rank - 1
    if class_axis is None:
        return min(1, rank - 1)
    return class_axis % rank if -rank <= class_axis < rank else None


def align(rule: Rule, shape: Shape, pred: Shape, axis: int | None) -> Shape | None:
    """The operand's shape at the predictions' rank, if it obeys its rule."""
    if shape == pred and rule in ("same", "index-or-same", "variance"):
        return shape
    if rule in ("index", "index-or-same", "row", "rows") and axis is not None:
        unbatched = len(pred) == 1 and shape == (1,) and rule != "row"
        return _with_one(without(pred, axis), axis) if shape == without(pred, axis) or unbatched else None
    if rule == "rows":
        return pred[:1] + (1,) * (len(pred) - 1) if shape == pred[:1] else None
    if rule == "classes" and axis is not None and shape == (pred[axis],):
        return (1,) * axis + shape + (1,) * (len(pred) - axis - 1)
    if rule == "trailing" and broadcast(shape, pred) == pred:
        return padded(shape, len(pred))
    if rule == "variance":
        reduced = len(shape) == len(pred) and [own for own, size in zip(shape, pred) if own != size] == [1]
        if reduced or shape in ((), pred[:-1]):
            return shape + (1,) * (len(pred) - len(shape))
    return None


def fit(loss: Loss, shapes: Shapes, class_axis: int | None = None) -> Fit | None:
    pred = shapes["pred"]
    axis = axis_of(loss, len(pred), class_axis)
    if not loss.takes_rank(pred) or (loss.axis and (axis is None or not pred[axis])):
        return None
    aligned = {}
    for spec in loss.inputs:
        if (lined_up := align(spec.rule, shapes[spec.role], pred, axis)) is None:
            return None
        aligned[spec.role] = lined_up
    indexed = (
        loss.labels is not None and loss.takes_indices and (loss.labels.rule == "index" or shapes["labels"] != pred)
    )
    return Fit(pred, axis, dict(shapes), aligned, indexed)


def fit_by_broadcasting(loss: Loss, shapes: Shapes) -> Fit | None:
    """What PyTorch would make of shapes that differ."""
    pred = shapes["pred"]
    if loss.broadcasts == "never" or not loss.takes_rank(pred):
        return None
    parts = {}
    for spec in loss.inputs:
        shape = shapes[spec.role]
        part = align(spec.rule, shape, pred, None) if spec.rule == "variance" else shape + (1,) * (spec.rule == "row")
        if part is None or (loss.broadcasts == "at-equal-rank" and len(part) != len(pred)):
            return None
        parts[spec.role] = part
    full = broadcast(*parts.values())
    if full is None or (loss.broadcasts == "to-predictions" and full != pred):
        return None
    # PyTorch takes a row's length from before the broadcast, which no loss of a whole row can mean.
    whole = all(part[-1:] == full[-1:] for role, part in parts.items() if role != "labels")
    if loss.axis and not (whole and len(pred) == len(full) and full[-1]):
        return None
    aligned = {role: padded(part, len(full)) for role, part in parts.items()}
    return Fit(full, axis_of(loss, len(full), None), dict(shapes), aligned)


def squeezings(shapes: Shapes, class_axis: int | None) -> Iterator[tuple[dict[str, Shape], int | None]]:
    """Every way to drop size-1 axes, the fewest first, and where the class axis then stands."""

    def choices(role: str) -> list[tuple[int, ...]]:
        ones = [axis for axis, size in enumerate(shapes[role]) if size == 1][:6]
        return [dropped for count in range(len(ones) + 1) for dropped in combinations(ones, count)]

    rank = len(shapes["pred"])
    for drops in sorted(product(*map(choices, shapes)), key=lambda drops: sum(map(len, drops)))[1:]:
        squeezed = {
            role: tuple(size for axis, size in enumerate(shapes[role]) if axis not in dropped)
            for role, dropped in zip(shapes, drops)
        }
        if class_axis is None or class_axis < 0:
            yield squeezed, class_axis
        elif class_axis < rank and class_axis not in drops[0]:
            yield squeezed, class_axis - sum(axis < class_axis for axis in drops[0])


def axis_names(rank: int, axis: int | None, letter: str = "C") -> list[str]:
    others = ["N", *(f"d{number}" for number in range(1, rank))]
    return others[:rank] if axis is None else [*others[:axis], letter, *others[axis : rank - 1]]


def named(shape: Shape, names: list[str]) -> str:
    return "(" + ", ".join(f"{name}={size}" for name, size in zip(names, shape)) + ")"


def describe(loss: Loss, shape: Shape, axis: int | None) -> str:
    return named(shape, axis_names(len(shape), axis, row_letter(loss)))


def row_letter(loss: Loss) -> str:
    return "D" if any(spec.holds == "embeddings" for spec in loss.inputs) else "C"


def expected(rule: Rule, pred: Shape, axis: int | None) -> list[tuple[Shape, str]]:
    """The shapes that obey a rule, each with what it would mean."""
    index, same = (without(pred, axis), "class indices"), (pred, "the same shape")
    by_rule: dict[Rule, list[tuple[Shape, str]]] = {
        "same": [same],
        "index": [index],
        "index-or-same": [index, (pred, "one-hot or soft labels")],
        "row": [(without(pred, axis), "one a row")],
        "rows": [(pred[:1] if axis is None else without(pred, axis), "one a row")],
        "variance": [same, (pred[:-1], "one for the last axis"), ((), "one for all")],
        "classes": [(pred[axis or 0 :][:1], "one a class")],
        "trailing": [(pred[-1:], "one for each place on the last axis"), same],
    }
    return by_rule[rule]


def either(options: list[tuple[Shape, str]]) -> str:
    return ", or ".join(
        f"{shape} for {meaning}" if "shape" not in meaning else str(shape) for shape, meaning in dict(options).items()
    )


def rule_text(loss: Loss) -> str:
    """The shape rule in words, for help and the reference."""
    batched = "(C), (N, C) or (N, C, d1, …)" if loss.ranks[1] > 2 else "(C) or (N, C)"
    pred = {None: "any shape", "class": batched, "last": "(…, D)" if loss.ranks[1] > 2 else "(D) or (N, D)"}[loss.axis]
    rules = {
        "same": "the same shape",
        "index": "that shape without C",
        "index-or-same": "that shape without C, or the same shape",
        "row": "one a row",
        "variance": "the same shape, or with one axis of size 1, or without the last axis, or one number",
    }
    parts = [f"{spec.role.upper()} ({spec.holds}): {rules[spec.rule]}." for spec in loss.inputs[1:]]
    return " ".join([f"PRED ({loss.inputs[0].holds}): {pred}.", *parts])


def label_shapes(loss: Loss, pred: Shape, class_axis: int | None) -> list[tuple[Shape, str]]:
    """What the loss takes beside predictions of this shape. Nothing, if it cannot take them."""
    axis = axis_of(loss, len(pred), class_axis)
    if not loss.takes_rank(pred) or (loss.axis and axis is None):
        return []
    if loss.axis == "class" and axis is not None and pred[axis] < 2:
        return []
    return expected((loss.labels or loss.inputs[-1]).rule, pred, axis)
