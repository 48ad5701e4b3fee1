"""Whether shapes fit a loss, and how each operand then lines up with the predictions. All on plain tuples."""

import math
from collections.abc import Iterator, Mapping
from itertools import combinations, product
from typing import NamedTuple

from lossctl.core.arrays import Shape
from lossctl.core.roles import Role
from lossctl.core.shapes import broadcast, collapsed, padded, without
from lossctl.losses.record import Broadcasting, Loss, ReducedAxes, Rule

Shapes = Mapping[Role, Shape]
NO_AXES = range(0)
_MOST_SQUEEZED = 6  # axes of one operand; each doubles the ways to try


class Fit(NamedTuple):
    """How operands whose shapes obey a loss's rule line up. The examples are for logits (8, 5) and labels (8,)."""

    pred_shape: Shape  # after any broadcast: (8, 5)
    reduced_axes: range  # those that one row's loss runs over, and that no block may split: axis 1
    operand_shapes: dict[Role, Shape]  # after any squeeze: (8, 5) and (8,)
    aligned_shapes: dict[Role, Shape]  # at the predictions' rank, with 1 for each axis that one lacks: (8, 1)
    labels_are_indices: bool = False  # of classes

    @property
    def is_elementwise(self) -> bool:
        """Whether each value has a loss of its own, as in mse."""
        return not self.reduced_axes

    @property
    def class_axis(self) -> int | None:
        """The axis of the classes or, in a loss without one, the first reduced axis. An element-wise loss has none."""
        return self.reduced_axes.start if self.reduced_axes else None

    @property
    def positions_shape(self) -> Shape:
        """The predictions' shape without the reduced axes, so that each entry has one loss."""
        return without(self.pred_shape, self.reduced_axes)

    @property
    def row_shape(self) -> Shape:
        """The shape of the values in one row. For an element-wise loss, a row is an index of axis 0."""
        if self.is_elementwise:
            return self.pred_shape[1:]
        return self.pred_shape[self.reduced_axes.start : self.reduced_axes.stop : self.reduced_axes.step]

    @property
    def width(self) -> int:
        return math.prod(self.row_shape)

    @property
    def pred_is_broadcast(self) -> bool:
        """Whether a broadcast repeats the predictions."""
        return self.aligned_shapes[Role.PRED] != self.pred_shape


def reduced_axes_of(loss: Loss, rank: int, class_axis: int | None) -> range:
    """Gives the axes that a row's loss runs over. There are none if it is element-wise, or the rank lacks them.

    `class_axis` is the class axis that the user chose, if any. ctc always has its classes last, and uses this argument
    for its batch axis instead: 0 under --batch-first.
    """
    reduces = loss.shape.reduces
    if reduces is ReducedAxes.NONE or rank == 0:
        return NO_AXES
    if reduces is ReducedAxes.SAMPLE:
        return range(1, rank)
    if reduces is ReducedAxes.SEQUENCE:
        return _sequence_axes(rank, batch_first=class_axis == 0)
    if reduces is ReducedAxes.LAST_AXIS:
        return range(rank - 1, rank)
    return _class_axes(rank, class_axis)


def _class_axes(rank: int, chosen_axis: int | None) -> range:
    """Gives the class axis as a range of one, or no axes if the chosen one does not exist."""
    if chosen_axis is None:  # as in PyTorch, it is axis 1, except in a single row
        axis = 1 if rank > 1 else 0
    elif chosen_axis < 0:
        axis = chosen_axis + rank
    else:
        axis = chosen_axis
    return range(axis, axis + 1) if 0 <= axis < rank else NO_AXES


def _sequence_axes(rank: int, batch_first: bool) -> range:
    """Gives the axes of the frames and the classes, in (T, C), (N, T, C) or (T, N, C)."""
    if rank < 3:
        return range(rank)
    return range(1, 3) if batch_first else range(0, 3, 2)


def align(rule: Rule, shape: Shape, pred: Shape, axes: range) -> Shape | None:
    """Gives an operand's shape at the predictions' rank, with 1 for the axes it lacks, or None if it breaks its rule.

    Class indices (32,) beside logits (32, 10), for instance, are aligned as (32, 1). `pred` is the predictions'
    shape, and `axes` are those that the loss reduces.
    """
    match rule:
        case Rule.SAME | Rule.INDEX_OR_SAME | Rule.VARIANCE if shape == pred:
            return shape
        case Rule.INDEX | Rule.INDEX_OR_SAME | Rule.ROW | Rule.SAMPLE_WEIGHTS if axes:
            return _align_one_per_position(rule, shape, pred, axes)
        case Rule.SAMPLE_WEIGHTS if shape == pred[:1]:  # of an element-wise loss
            return _with_trailing_ones(shape, len(pred))
        case Rule.CLASSES if axes and shape == (pred[axes.start],):
            return (1,) * axes.start + shape + (1,) * (len(pred) - axes.stop)
        case Rule.TRAILING if broadcast(shape, pred) == pred:
            return padded(shape, len(pred))
        case Rule.VARIANCE:
            return _align_variance(shape, pred)
        case Rule.MASK:
            return _align_mask(shape, pred, axes)
        case Rule.SEGMENTS:
            return _align_segments(shape, pred)
        case Rule.TARGETS if shape and shape[:-1] == without(pred, axes):  # a list for each sample
            return (*collapsed(pred, axes)[:-1], shape[-1])
    return None


def _with_trailing_ones(shape: Shape, rank: int) -> Shape:
    return shape + (1,) * (rank - len(shape))


def _align_one_per_position(rule: Rule, shape: Shape, pred: Shape, axes: range) -> Shape | None:
    """Aligns an operand that has one value for each position, as class indices do."""
    if shape == without(pred, axes):
        return collapsed(pred, axes)
    # Beside a single row, such as logits (C,), PyTorch takes [2] in place of the number 2. The one exception is the
    # label of a pair of embeddings, which must be a bare number.
    is_single_row = len(pred) == len(axes)
    is_label_of_a_pair = rule is Rule.ROW and len(axes) == 1  # ctc's lengths have this rule too, but with two axes
    if is_single_row and shape == (1,) and not is_label_of_a_pair:
        return collapsed(pred, axes)
    return None


def _align_variance(shape: Shape, pred: Shape) -> Shape | None:
    """Aligns a variance, which may be one number, lack the last axis, or have size 1 on exactly one axis."""
    differing_sizes = [own_size for own_size, size in zip(shape, pred) if own_size != size]
    if shape in ((), pred[:-1]) or (len(shape) == len(pred) and differing_sizes == [1]):
        return _with_trailing_ones(shape, len(pred))
    return None


def _align_mask(shape: Shape, pred: Shape, axes: range) -> Shape | None:
    """Aligns a mask, which has a value for each position, or for each index of the leading axes."""
    positions = collapsed(pred, axes)
    if axes and shape in (without(pred, axes), positions):  # as (N, T) or (N, T, 1) beside logits (N, T, C)
        return positions
    starts_as_pred_does = 0 < len(shape) <= len(pred) and shape[0] == pred[0]
    if not starts_as_pred_does:
        return None
    leading = _with_trailing_ones(shape, len(pred))  # as (N,) masks whole images of (N, H, W)
    return leading if broadcast(leading, positions) == positions else None


def _align_segments(shape: Shape, pred: Shape) -> Shape | None:
    """Aligns a segmentation, which has a value for each class of each pixel, or one for all of a pixel's classes."""
    if shape == pred:
        return pred
    class_axis = range(1, 2)
    one_a_pixel = collapsed(pred, class_axis)
    return one_a_pixel if shape in (one_a_pixel, without(pred, class_axis)) else None


def fit(loss: Loss, shapes: Shapes, class_axis: int | None = None) -> Fit | None:
    """Finds how the shapes obey the loss's rule, or gives None if they do not."""
    pred = shapes[Role.PRED]
    axes = reduced_axes_of(loss, len(pred), class_axis)
    lacks_its_axes = loss.shape.reduces is not ReducedAxes.NONE and not axes
    has_empty_rows = any(pred[axis] == 0 for axis in axes)
    if not loss.shape.takes_rank(pred) or lacks_its_axes or has_empty_rows:
        return None
    aligned = {}
    for spec in loss.inputs:
        lined_up = align(spec.rule, shapes[spec.role], pred, axes)
        if lined_up is None:
            return None
        aligned[spec.role] = lined_up
    has_soft_labels = loss.takes_soft_labels and shapes[Role.LABELS] == pred
    return Fit(pred, axes, dict(shapes), aligned, labels_are_indices=loss.takes_indices and not has_soft_labels)


def fit_as_pytorch_does(loss: Loss, shapes: Shapes) -> Fit | None:
    """Finds what PyTorch makes of shapes that break the rule, or gives None if it refuses them too."""
    if loss.shape.broadcasting is Broadcasting.SCALARS:  # a single number then counts as a list of one
        as_lists = fit(loss, {role: shape or (1,) for role, shape in shapes.items()})
        return None if as_lists is None else as_lists._replace(operand_shapes=dict(shapes))
    if loss.shape.broadcasting is Broadcasting.NEVER or not loss.shape.takes_rank(shapes[Role.PRED]):
        return None
    return _fit_by_broadcasting(loss, shapes)


def _fit_by_broadcasting(loss: Loss, shapes: Shapes) -> Fit | None:
    """Broadcasts the inputs against each other, as far as PyTorch does for this loss."""
    entering = {}
    for spec in loss.inputs:
        shape = _shape_entering_broadcast(spec.rule, shapes[spec.role], shapes[Role.PRED])
        if shape is None:
            return None
        entering[spec.role] = shape
    full = broadcast(*entering.values())
    if full is None or not _allows_broadcast(loss, entering, full):
        return None
    aligned = {role: padded(shape, len(full)) for role, shape in entering.items()}
    return Fit(full, reduced_axes_of(loss, len(full), class_axis=None), dict(shapes), aligned)


def _shape_entering_broadcast(rule: Rule, shape: Shape, pred: Shape) -> Shape | None:
    """Gives the shape with which an input enters a broadcast, or None if PyTorch refuses it before that."""
    if rule is Rule.VARIANCE:  # its own rule still holds
        return align(rule, shape, pred, NO_AXES)
    if rule is Rule.ROW:  # a pair's label stands for its whole row, so (N,) enters as (N, 1)
        return (*shape, 1)
    return shape


def _allows_broadcast(loss: Loss, entering: Shapes, full: Shape) -> bool:
    """Says whether this loss lets inputs of the `entering` shapes broadcast to the shape `full`."""
    pred, broadcasting = entering[Role.PRED], loss.shape.broadcasting
    if broadcasting is Broadcasting.AT_EQUAL_RANK and any(len(shape) != len(pred) for shape in entering.values()):
        return False
    if broadcasting is Broadcasting.TO_PREDICTIONS and full != pred:
        return False
    if loss.shape.reduces is ReducedAxes.NONE:
        return True
    # The other losses reduce the last axis, and PyTorch takes that axis's length from before the broadcast. So the
    # broadcast may lengthen the last axis of the labels, but of no other input.
    keeps_last_axis = all(shape[-1:] == full[-1:] for role, shape in entering.items() if role is not Role.LABELS)
    keeps_rank = len(full) == len(pred)
    return keeps_last_axis and keeps_rank and full[-1] > 0  # an empty row has no loss


def squeezings(shapes: Shapes, class_axis: int | None) -> Iterator[tuple[Shapes, int | None]]:
    """Yields the shapes after each way to drop size-1 axes, the fewest first, and where the class axis then stands."""
    for dropped in _ways_to_squeeze(shapes):
        squeezed = {role: _without_axes(shape, dropped[role]) for role, shape in shapes.items()}
        if class_axis is None or class_axis < 0:  # the default axis and a negative one need no renumbering
            yield squeezed, class_axis
            continue
        keeps_class_axis = class_axis < len(shapes[Role.PRED]) and class_axis not in dropped[Role.PRED]
        if keeps_class_axis:
            dropped_before = [axis for axis in dropped[Role.PRED] if axis < class_axis]
            yield squeezed, class_axis - len(dropped_before)


def _ways_to_squeeze(shapes: Shapes) -> Iterator[dict[Role, tuple[int, ...]]]:
    """Yields each choice of size-1 axes to drop from each operand, from one axis in all upwards."""
    choices = product(*(_droppable_axes(shape) for shape in shapes.values()))
    fewest_first = sorted(choices, key=lambda choice: sum(map(len, choice)))
    for choice in fewest_first[1:]:  # the first drops nothing
        yield dict(zip(shapes, choice))


def _without_axes(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def _droppable_axes(shape: Shape) -> list[tuple[int, ...]]:
    """Lists every subset of a shape's size-1 axes, from the empty one up."""
    ones = [axis for axis, size in enumerate(shape) if size == 1][:_MOST_SQUEEZED]
    return [subset for count in range(len(ones) + 1) for subset in combinations(ones, count)]
