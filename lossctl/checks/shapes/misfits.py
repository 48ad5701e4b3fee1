"""Names the one mistake behind shapes that do not fit, or that fit in a way that is seldom meant."""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import product
from typing import NamedTuple

from lossctl.core.arrays import Array, Shape, np
from lossctl.core.diagnostics import Change, Diagnostic, Fix, fix, overridable_error
from lossctl.core.words import counted
from lossctl.losses import MAIN
from lossctl.losses import shape_rules as rules
from lossctl.losses.classes import CE
from lossctl.losses.shape_rules import Fit, Shapes, describe, either, expected, without
from lossctl.read.cells import loose
from lossctl.read.names import class_names
from lossctl.request import Request


class OperandPreview(NamedTuple):
    """What is known of an operand before the pass. A bare shape has no sample."""

    name: str
    readings: list[Shape]
    sample: Array | None = None
    selector: str = ""


def swap(request: Request, seen: Mapping[str, OperandPreview]) -> Fix:
    if len(request.operands) > 1:
        return Fix("put the predictions first", Change({}, swap=True))
    return fix("swap the columns", pred=seen["labels"].selector, label=seen["pred"].selector)


class Misfits:
    def __init__(self, request: Request, seen: Mapping[str, OperandPreview]) -> None:
        self.request, self.loss, self.seen = request, request.loss, seen
        self.class_axis: int | None = request["class_axis"]
        roles = [spec.role for spec in self.loss.inputs]
        self.readings = [dict(zip(roles, shapes)) for shapes in product(*(seen[role].readings for role in roles))]
        self.shapes = self.readings[0]

    def squeezed(self) -> Fit | None:
        for shapes in self.readings:
            for squeezed, class_axis in rules.squeezings(shapes, self.class_axis):
                if (found := rules.fit(self.loss, squeezed, class_axis)) and not self.doubt_about(found):
                    return found
        return None

    # Shapes that PyTorch takes, and reads in a way that is seldom meant.

    def doubt_about(self, found: Fit) -> Diagnostic | None:
        if self.loss.axis != "class":
            return None
        if found.width == 1:
            return self._one_class()
        if "labels" not in found.read_as:
            return None
        if len(found.shape) == 1 and not found.indexed and not _may_be_distribution(self.seen["labels"]):
            return flat_scores(self.request, found.shape[0])
        last = len(found.shape) - 1
        if self.class_axis is None and last > 1 and found.indexed and found.positions == found.shape[:-1]:
            return overridable_error(
                "class-axis",
                f"the labels fit whether the classes are on axis 1 or on the last axis, as both have size "
                f"{found.width}; PyTorch would use axis 1",
                fix("the classes are on the last axis, as in (batch, time, vocabulary)", class_axis=-1),
                fix("the classes are on axis 1, as in (batch, classes, height, width)", class_axis=1),
            )
        return None

    def _one_class(self) -> Diagnostic:
        if self.loss.is_filter:
            message = "there is one class, and the softmax of one value is always 1"
            return overridable_error("one-class", message, fix("one logit a row needs a sigmoid", "sigmoid"))
        message = "there is one class, so it is always the right one, whatever the model says"
        return overridable_error("one-class", message, _binary_instead(self.request))

    # Shapes that do not fit.

    def misfit(self, stretched: Fit | None) -> Diagnostic:
        if self.loss.is_filter or not self.loss.takes_rank(self.shapes["pred"]):
            return self._extra_axis(stretched) or self._mismatch()
        return (
            self._swapped()
            or self._misread_classes()
            or self._extra_axis(stretched)
            or self._index_labels()
            or (self._broadcast(stretched) if stretched else self._mismatch())
        )

    def _swapped(self) -> Diagnostic | None:
        if not self.loss.takes_indices or not _may_be_whole(self.seen["pred"]):
            return None
        found = rules.fit(self.loss, {"pred": self.shapes["labels"], "labels": self.shapes["pred"]}, self.class_axis)
        if not found or found.width == 1 or len(self.shapes["pred"]) >= len(found.shape):
            return None
        message = "the operands fit only when swapped: predictions come first, as in PyTorch, and labels second"
        return Diagnostic("swapped", message, (swap(self.request, self.seen),))

    def _misread_classes(self) -> Diagnostic | None:
        if not self.loss.takes_indices:
            return None
        pred, labels = self.shapes["pred"], self.shapes["labels"]
        axis = rules.axis_of(self.loss, len(pred), self.class_axis)
        if axis is not None and pred[axis] == 1 and math.prod(pred) == math.prod(labels):
            return self._one_class()
        if len(pred) == 1 and pred == labels and not _may_be_distribution(self.seen["labels"]):
            return flat_scores(self.request, pred[0])
        others = [other for other in reversed(range(len(pred))) if without(pred, other) == labels and pred[other] > 1]
        if others and len(pred) > 1 and axis is not None:
            choices = [-1 if other == len(pred) - 1 else other for other in others]
            where = "the last axis" if choices[0] == -1 else f"axis {choices[0]}"
            message = f"the classes seem to be on {where}, but {self.loss.name} reads axis {axis}"
            return Diagnostic(
                "class-axis",
                message,
                tuple(fix(f"read the classes from axis {k}", class_axis=k) for k in choices),
            )
        if pred == labels and (self.seen["labels"].sample is None or _is_within(self.seen["labels"], 0, 1)):
            ce = fix("ce takes one-hot and soft labels", "ce", from_="log-probs")
            fixes = (ce,) if self.request.holds == "log-probs" else (Fix("save labels.argmax(1) instead"),)
            return Diagnostic(
                "one-hot-labels",
                f"{self.loss.name} takes class indices, and these labels are one-hot rows",
                fixes,
            )
        return None

    def _extra_axis(self, stretched: Fit | None) -> Diagnostic | None:
        if self.loss.is_filter or not (squeezed := self.squeezed()):
            return None
        remedy = fix("drop the size-1 axis", squeeze=True)
        if stretched:
            return self._broadcast(stretched, remedy)
        role = next(role for role, shape in self.shapes.items() if shape != squeezed.read_as[role])
        change = f"{self.shapes[role]} should be {squeezed.read_as[role]}"
        message = f"{self.seen[role].name} has an extra axis of size 1: {change}"
        return Diagnostic("extra-axis", message, (remedy,))

    def _index_labels(self) -> Diagnostic | None:
        if self.loss.takes_indices or set(self.shapes) != {"pred", "labels"}:
            return None
        as_classes = rules.fit(CE, self.shapes)
        if not as_classes or not as_classes.indexed or as_classes.width == 1 or len(as_classes.shape) == 1:
            return None
        if not _may_be_whole(self.seen["labels"]) or not _is_within(self.seen["labels"], -100, as_classes.width):
            return None
        holds = self.request.holds
        fixes = [fix("ce takes class indices", "ce", from_=holds if holds in ("probs", "log-probs") else None)]
        columns = self.seen["pred"].selector.split(",")
        for column, name in zip(columns, class_names(columns)) if holds == "probs" and len(columns) == 2 else ():
            if loose(name) == loose(self.request["positive"] or "1"):
                fixes.append(fix("score the positive class's column alone", pred=column))
        message = f"the labels look like class indices, but {self.loss.name} needs one label for each prediction"
        return Diagnostic("index-labels", message, tuple(fixes))

    def _broadcast(self, stretched: Fit, *fixes: Fix) -> Diagnostic:
        pairs = " against ".join(map(str, self.shapes.values()))
        harmless = all(math.prod(shape) == math.prod(stretched.shape) for shape in self.shapes.values())
        effect = "" if harmless else ", using values more than once"
        message = f"the shapes differ: PyTorch would broadcast {pairs} to {stretched.shape}{effect}"
        return Diagnostic("broadcast", message, (*fixes, fix("broadcast as PyTorch does", force=True)))

    def _mismatch(self) -> Diagnostic:
        loss, pred = self.loss, self.shapes["pred"]
        axis = rules.axis_of(loss, len(pred), self.class_axis)
        if not loss.takes_rank(pred) or (axis is not None and not pred[axis]):
            return Diagnostic("shape-mismatch", f"{loss.name} cannot take the shape {pred}. {rules.rule_text(loss)}")
        if loss.axis and axis is None:
            return Diagnostic(
                "class-axis",
                f"the predictions have {counted(len(pred), 'axis', 'axes')}, so there is no axis {self.class_axis}",
            )
        spec = next(spec for spec in loss.inputs if rules.align(spec.rule, self.shapes[spec.role], pred, axis) is None)
        shape, name = self.shapes[spec.role], self.seen[spec.role].name
        options = expected(spec.rule, pred, axis)
        expects = f"{loss.name} expects {either(options)}"
        message = f"{name} has the shape {shape}, but for predictions {describe(loss, pred, axis)}, {expects}"
        if shape and any(option and option[1:] == shape[1:] for option, _ in options):
            rows = counted(pred[0], "row") if type(pred[0]) is int else f"{pred[0]} rows"
            message = f"{self.seen['pred'].name} has {rows}, but {name} has {shape[0]}: {expects}"
        fixes = [
            fix(f"{other.name} takes these shapes", other.name)
            for other in MAIN
            if len(loss.inputs) == 2
            and (found := rules.fit(other, self.shapes))
            and (found.axis is None or found.width > 1)
        ]
        return Diagnostic("shape-mismatch", message, tuple(fixes[:2]))

    def details(self, shapes: Shapes) -> tuple[tuple[str, str], ...]:
        pred = shapes["pred"]
        axis = rules.axis_of(self.loss, len(pred), self.class_axis)
        lines = [("predictions", self._name("pred") + describe(self.loss, pred, axis))]
        for spec in self.loss.inputs[1:]:
            line = f"{self._name(spec.role)}{shapes[spec.role]}"
            if (axis is not None or not self.loss.axis) and rules.align(
                spec.rule, shapes[spec.role], pred, axis
            ) is None:
                wanted = dict.fromkeys(str(shape) for shape, _ in expected(spec.rule, pred, axis))
                line += f"  expected {' or '.join(wanted)}"
            lines.append((spec.role, line))
        return tuple(lines)

    def _name(self, role: str) -> str:
        """Typed values and arrays in memory go by their role, which needs no repeating."""
        name = self.seen[role].name
        return "" if name.lower() == role else f"{name}  "


def _binary_instead(request: Request) -> Fix:
    if request.holds == "probs":
        return fix("one probability a row is a binary problem", "bce")
    return fix("one logit a row is a binary problem", "bce-logits")


def flat_scores(request: Request, size: int) -> Diagnostic:
    message = f"there is one score for each of {size} labels, which PyTorch reads as one sample with {size} classes"
    if request.loss.labels and request.loss.labels.rule == "index":
        message = f"there is one score for each of {size} labels, but {request.loss.name} needs one for each class"
    return overridable_error("flat-scores", message, _binary_instead(request))


def _may_be_distribution(seen: OperandPreview) -> bool:
    if seen.sample is None:
        return False
    total, complete = float(seen.sample.sum()), seen.sample.size == math.prod(seen.readings[0])
    return not (seen.sample < 0).any() and not total > 1.1 and not (complete and total < 0.9)


def _may_be_whole(seen: OperandPreview) -> bool:
    return seen.sample is None or not (np.nan_to_num(seen.sample) % 1).any()


def _is_within(seen: OperandPreview, low: float, high: float) -> bool:
    return seen.sample is None or not ((seen.sample < low) | (seen.sample > high)).any()
