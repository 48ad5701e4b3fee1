"""Whether shapes fit a loss, and how each operand then lines up with the predictions. All on plain tuples."""

import math
from collections.abc import Iterator, Mapping
from itertools import combinations, product
from typing import NamedTuple

from lossctl.core.arrays import Shape
from lossctl.core.roles import Role
from lossctl.core.shapes import broadcast, collapsed, padded, without
from lossctl.losses.record import Broadcasting, Loss, Rule, Whole

Shapes = Mapping[Role, Shape]
NO_AXES = range(0)


class Fit(NamedTuple):
    """Shapes that obey a loss's rule."""

    shape: Shape  # of the predictions, after any broadcast
    axes: range  # the axes that one row's loss runs over, and that no block may split
    read_as: dict[Role, Shape]
    aligned: dict[Role, Shape]  # each operand at the full rank, with 1 for the axes that it lacks
    indexed: bool = False  # the labels are class indices

    @property
    def axis(self) -> int | None:
        """The first of `axes`, such as the class axis. An element-wise loss has none."""
        return self.axes.start if self.axes else None

    @property
    def positions(self) -> Shape:
        """The shape of the unreduced loss."""
        return without(self.shape, self.axes)

    @property
    def row_shape(self) -> Shape:
        """The shape of the values in one row. For an element-wise loss, a row is an index of axis 0."""
        return self.shape[self.axes.start : self.axes.stop : self.axes.step] if self.axes else self.shape[1:]

    @property
    def width(self) -> int:
        return math.prod(self.row_shape)

    @property
    def stretched(self) -> bool:
        return self.aligned[Role.PRED] != self.shape


def whole_axes(loss: Loss, rank: int, class_axis: int | None) -> range:
    """The axes that a row's loss runs over. Empty, if there are none or the predictions lack them."""
    if loss.shape.whole is Whole.NOTHING or not rank:
        return NO_AXES
    if loss.shape.whole is Whole.SAMPLE:
        return range(1, rank)
    if loss.shape.whole is Whole.SEQUENCE:  # here the axis that is given is the batch's
        return range(rank) if rank < 3 else range(1, 3) if class_axis == 0 else range(0, 3, 2)
    if loss.shape.whole is Whole.LAST_AXIS:
        return range(rank - 1, rank)
    axis = min(1, rank - 1) if class_axis is None else class_axis
    return range(axis % rank, axis % rank + 1) if -rank <= axis < rank else NO_AXES


def _align_mask(shape: Shape, pred: Shape, axes: range) -> Shape | None:
    positions = collapsed(pred, axes)
    if axes and shape in (without(pred, axes), positions):
        return positions
    leading = shape + (1,) * (len(pred) - len(shape))
    return (
        leading
        if shape and len(shape) <= len(pred) and broadcast(leading, positions) == positions and shape[0] == pred[0]
        else None
    )


def _align_segments(shape: Shape, pred: Shape, axes: range) -> Shape | None:
    one_class = collapsed(pred, range(1, 2))
    return pred if shape == pred else one_class if shape in (one_class, without(pred, range(1, 2))) else None


def _align_targets(shape: Shape, pred: Shape, axes: range) -> Shape | None:
    return (*collapsed(pred, axes)[:-1], shape[-1]) if shape and shape[:-1] == without(pred, axes) else None


_OF_SEQUENCES_AND_IMAGES = {Rule.MASK: _align_mask, Rule.SEGMENTS: _align_segments, Rule.TARGETS: _align_targets}


def align(rule: Rule, shape: Shape, pred: Shape, axes: range) -> Shape | None:
    """The operand's shape at the predictions' rank, if it obeys its rule."""
    if rule in _OF_SEQUENCES_AND_IMAGES:
        return _OF_SEQUENCES_AND_IMAGES[rule](shape, pred, axes)
    if shape == pred and rule in (Rule.SAME, Rule.INDEX_OR_SAME, Rule.VARIANCE):
        return shape
    if axes and rule in (Rule.INDEX, Rule.INDEX_OR_SAME, Rule.ROW, Rule.ROWS):
        unbatched = len(pred) == len(axes) and shape == (1,) and (rule is not Rule.ROW or len(axes) > 1)
        return collapsed(pred, axes) if shape == without(pred, axes) or unbatched else None
    if rule is Rule.ROWS and shape == pred[:1]:
        return collapsed(pred, range(1, len(pred))) if pred else ()
    if rule is Rule.CLASSES and axes and shape == (pred[axes.start],):
        return (1,) * axes.start + shape + (1,) * (len(pred) - axes.stop)
    if rule is Rule.TRAILING and broadcast(shape, pred) == pred:
        return padded(shape, len(pred))
    if rule is Rule.VARIANCE:
        reduced = len(shape) == len(pred) and [own for own, size in zip(shape, pred) if own != size] == [1]
        if reduced or shape in ((), pred[:-1]):
            return shape + (1,) * (len(pred) - len(shape))
    return None


def fit(loss: Loss, shapes: Shapes, class_axis: int | None = None) -> Fit | None:
    """How the shapes obey the loss's rule, if they do."""
    pred = shapes[Role.PRED]
    axes = whole_axes(loss, len(pred), class_axis)
    has_rows = loss.shape.whole is Whole.NOTHING or (axes and all(pred[axis] for axis in axes))
    if not loss.shape.takes_rank(pred) or not has_rows:
        return None
    aligned = {}
    for spec in loss.inputs:
        lined_up = align(spec.rule, shapes[spec.role], pred, axes)
        if lined_up is None:
            return None
        aligned[spec.role] = lined_up
    indexed = loss.takes_indices and not (loss.takes_soft_labels and shapes[Role.LABELS] == pred)
    return Fit(pred, axes, dict(shapes), aligned, indexed)


def fit_as_pytorch_does(loss: Loss, shapes: Shapes) -> Fit | None:
    """What PyTorch makes of shapes that break the rule, if it takes them."""
    if loss.shape.broadcasting is Broadcasting.SCALARS:
        promoted = fit(loss, {role: shape or (1,) for role, shape in shapes.items()})
        return promoted and promoted._replace(read_as=dict(shapes))
    if loss.shape.broadcasting is Broadcasting.NEVER or not loss.shape.takes_rank(shapes[Role.PRED]):
        return None
    return _fit_by_broadcasting(loss, shapes)


def _fit_by_broadcasting(loss: Loss, shapes: Shapes) -> Fit | None:
    pred, parts = shapes[Role.PRED], {}
    for spec in loss.inputs:
        part: Shape | None = shapes[spec.role]
        if spec.rule is Rule.VARIANCE:
            part = align(spec.rule, shapes[spec.role], pred, NO_AXES)
        elif spec.rule is Rule.ROW:
            part = (*shapes[spec.role], 1)
        if part is None or (loss.shape.broadcasting is Broadcasting.AT_EQUAL_RANK and len(part) != len(pred)):
            return None
        parts[spec.role] = part
    full = broadcast(*parts.values())
    if full is None or (loss.shape.broadcasting is Broadcasting.TO_PREDICTIONS and full != pred):
        return None
    # PyTorch takes a row's length from before the broadcast, which no loss of a whole row can mean.
    same_rows = all(part[-1:] == full[-1:] for role, part in parts.items() if role is not Role.LABELS)
    if loss.shape.whole is not Whole.NOTHING and not (same_rows and len(pred) == len(full) and full[-1]):
        return None
    aligned = {role: padded(part, len(full)) for role, part in parts.items()}
    return Fit(full, whole_axes(loss, len(full), None), dict(shapes), aligned)


def squeezings(shapes: Shapes, class_axis: int | None) -> Iterator[tuple[Shapes, int | None]]:
    """Every way to drop size-1 axes, the fewest first, and where the class axis then stands."""

    def choices(role: Role) -> list[tuple[int, ...]]:
        ones = [axis for axis, size in enumerate(shapes[role]) if size == 1][:6]
        return [dropped for count in range(len(ones) + 1) for dropped in combinations(ones, count)]

    rank = len(shapes[Role.PRED])
    for drops in sorted(product(*map(choices, shapes)), key=lambda drops: sum(map(len, drops)))[1:]:
        squeezed = {
            role: tuple(size for axis, size in enumerate(shapes[role]) if axis not in dropped)
            for role, dropped in zip(shapes, drops)
        }
        if class_axis is None or class_axis < 0:
            yield squeezed, class_axis
        elif class_axis < rank and class_axis not in drops[0]:
            yield squeezed, class_axis - sum(axis < class_axis for axis in drops[0])
