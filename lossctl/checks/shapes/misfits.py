"""Names the one mistake behind shapes that do not fit, or that fit in a way that is seldom meant."""

import math
from collections.abc import Mapping
from itertools import product
from typing import NamedTuple

from lossctl.core.arrays import Array, Shape, np
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Change, Diagnostic, Fix, error, fix, overridable_error
from lossctl.core.options import Options
from lossctl.core.roles import Role, Scale
from lossctl.core.shapes import NamedAxis, squeezed
from lossctl.core.words import counted
from lossctl.losses import shape_rules as rules
from lossctl.losses.binary import BCE, BCE_LOGITS
from lossctl.losses.classes import CE
from lossctl.losses.filters import SIGMOID
from lossctl.losses.record import ReducedAxes
from lossctl.losses.shape_rules import Fit, Shapes
from lossctl.losses.shape_words import describe, either, expected, rule_text
from lossctl.read.cells import normalized_name, split_names
from lossctl.read.names import class_names
from lossctl.request import Request

_ON_THE_LAST_AXIS = fix("the classes are on the last axis, as in (batch, time, vocabulary)", Options.class_axis.to(-1))
_ON_AXIS_1 = fix("the classes are on axis 1, as in (batch, classes, height, width)", Options.class_axis.to(1))
_SUM_SLACK = 0.1  # probabilities that were typed with one decimal may miss 1 by this much
_LOWEST_VOID_LABEL = -100  # PyTorch's ignore_index


class OperandPreview(NamedTuple):
    """What is known of an operand before the pass. A bare shape has no sample."""

    name: str
    possible_shapes: list[Shape]  # the likeliest first
    sample: Array | None = None
    selector: str = ""

    @property
    def shape(self) -> Shape:
        return self.possible_shapes[0]

    def may_be_a_distribution(self) -> bool:
        """Whether all its values together could be one row of probabilities."""
        if self.sample is None or (self.sample < 0).any():
            return False
        total = float(self.sample.sum())
        sample_is_complete = self.sample.size == math.prod(self.shape)  # if not, later values may add what is lacking
        is_too_small = sample_is_complete and total < 1 - _SUM_SLACK
        is_too_large = total > 1 + _SUM_SLACK
        return not (is_too_small or is_too_large)

    def may_be_integers(self) -> bool:
        return self.sample is None or not (np.nan_to_num(self.sample) % 1).any()

    def may_be_within(self, low: float, high: float) -> bool:
        return self.sample is None or not ((self.sample < low) | (self.sample > high)).any()


Previews = Mapping[Role, OperandPreview]


def swap(request: Request, pred: str, labels: str) -> Fix:
    """Returns the fix that swaps the operands or, where one holds both, the columns that `pred` and `labels` name."""
    if len(request.operands) > 1:
        return Fix("put the predictions first", Change(swap=True))
    return fix("swap the columns", Options.pred.to(labels), Options.label.to(pred))


def yes_or_no_loss_name(request: Request) -> str:
    """Names the loss that takes these predictions beside yes-or-no labels."""
    return BCE.name if request.scale is Scale.PROBS else BCE_LOGITS.name


def _binary_instead(request: Request) -> Fix:
    prediction = "probability" if request.scale is Scale.PROBS else "logit"
    return fix(f"with one {prediction} per row, use a loss for yes-or-no labels", loss=yes_or_no_loss_name(request))


def flat_scores_error(request: Request, size: int) -> Diagnostic:
    """Returns the error for a vector of scores beside as many labels, given to a loss on classes."""
    effect = f"which PyTorch reads as one sample with {size} classes"
    if not request.loss.takes_soft_labels:
        effect = f"but {request.loss.name} needs one for each class"
    message = f"there is one score for each of {size} labels, {effect}"
    return overridable_error(Code.FLAT_SCORES, message, _binary_instead(request))


def _possible_class_axes(pred: Shape, labels: Shape) -> list[int]:
    """Lists the axes that could hold the classes, from the last (-1) back. (8, 5, 5) beside (8, 5) gives [-1, 1]."""
    axes = []
    for axis in reversed(range(len(pred))):
        if pred[axis] > 1 and pred[:axis] + pred[axis + 1 :] == labels:
            axes.append(-1 if axis == len(pred) - 1 else axis)
    return axes


def _differ_only_in_length(shape: Shape, other: Shape) -> bool:
    """Whether both shapes have an axis 0, and agree on all the axes after it."""
    return bool(shape and other) and shape[1:] == other[1:]


class Misfits:
    """Tries the usual mistakes on some operands' shapes. Each `_find` method looks for one of them.

    A table with one row or column has several possible shapes. `candidates` has every combination of the operands'
    possible shapes, and `shapes` is the likeliest.
    """

    def __init__(self, request: Request, previews: Previews) -> None:
        self.request, self.loss, self.previews = request, request.loss, previews
        self.class_axis = request.axis  # as the user named it, or None
        roles = [spec.role for spec in self.loss.inputs]
        combinations = product(*(previews[role].possible_shapes for role in roles))
        self.candidates = [dict(zip(roles, shapes)) for shapes in combinations]
        self.shapes = self.candidates[0]
        self.pred_shape = self.shapes[Role.PRED]
        self.reduced_axes = rules.reduced_axes_of(self.loss, len(self.pred_shape), self.class_axis)

    def squeezed(self) -> Fit | None:
        """Returns the fit that drops the fewest axes of size 1, if dropping any helps."""
        for shapes in self.candidates:
            for squeezed_shapes, class_axis in rules.squeezings(shapes, self.class_axis):
                fit = rules.fit(self.loss, squeezed_shapes, class_axis)
                if fit and not self.doubt_about(fit):
                    return fit
        return None

    def doubt_about(self, fit: Fit) -> Diagnostic | None:
        """Returns an error for shapes that PyTorch takes but reads in a way that is seldom meant, or else None."""
        if not self.loss.by_class:
            return None
        if unnamed_axis := self._find_unnamed_class_axis(fit):
            return unnamed_axis
        if fit.width == 1:
            return self._one_class_error()
        if not self.loss.takes_indices:
            return None
        return self._find_flat_scores(fit) or self._find_two_class_axes(fit)

    def _class_axis_is_a_guess(self, fit: Fit) -> bool:
        """Whether the predictions have more axes than (rows, classes), and the user has given no --class-axis."""
        return self.class_axis is None and len(fit.pred_shape) > 2

    def _find_unnamed_class_axis(self, fit: Fit) -> Diagnostic | None:
        """Asks for --class-axis on three or more axes, unless the shape of class indices can show which axis it is."""
        if self.loss.takes_indices or not self._class_axis_is_a_guess(fit):
            return None
        message = f"the input has {len(fit.pred_shape)} axes; say which one holds the classes with --class-axis"
        return overridable_error(Code.CLASS_AXIS, message, _ON_THE_LAST_AXIS, _ON_AXIS_1)

    def _find_flat_scores(self, fit: Fit) -> Diagnostic | None:
        """Looks for two vectors that fit as one row with soft labels, though labels such as 0,1,1 are no such row."""
        is_one_row_with_soft_labels = len(fit.pred_shape) == 1 and not fit.labels_are_indices
        if is_one_row_with_soft_labels and not self.previews[Role.LABELS].may_be_a_distribution():
            return flat_scores_error(self.request, fit.pred_shape[0])
        return None

    def _find_two_class_axes(self, fit: Fit) -> Diagnostic | None:
        """Looks for class indices that fit both axis 1 and the last axis, as (8, 5) does beside (8, 5, 5)."""
        last_axis_would_fit_too = fit.labels_are_indices and fit.positions_shape == fit.pred_shape[:-1]
        if not (last_axis_would_fit_too and self._class_axis_is_a_guess(fit)):
            return None
        message = (
            "the labels fit whether the classes are on axis 1 or on the last axis, as both have size "
            f"{fit.width}; PyTorch would use axis 1"
        )
        return overridable_error(Code.CLASS_AXIS, message, _ON_THE_LAST_AXIS, _ON_AXIS_1)

    def _one_class_error(self) -> Diagnostic:
        """Reports a class axis of size 1."""
        if self.loss.is_filter:
            remedy = fix("with one logit per row, use a sigmoid", loss=SIGMOID.name)
            message = "there is one class, and the softmax of one value is always 1"
            return overridable_error(Code.ONE_CLASS, message, remedy)
        message = "there is one class, so it is always the right one, whatever the model says"
        return overridable_error(Code.ONE_CLASS, message, _binary_instead(self.request))

    def diagnose(self, broadcast_fit: Fit | None) -> Diagnostic:
        """Returns the error for shapes that do not fit: that of the first usual mistake which explains them, if any.

        `broadcast_fit` is what PyTorch would broadcast them to, if it would.
        """
        if self.loss.is_filter or not self.loss.shape.takes_rank(self.pred_shape):  # the labels cannot be to blame
            return self._find_extra_axis(broadcast_fit) or self._mismatch_error()
        return (
            self._find_other_ctc_layout()
            or self._find_swap()
            or self._find_misread_classes()
            or self._find_extra_axis(broadcast_fit)
            or self._find_index_labels()
            or (self._broadcast_error(broadcast_fit) if broadcast_fit else self._mismatch_error())
        )

    def _find_other_ctc_layout(self) -> Diagnostic | None:
        """Reports ctc's predictions if they would fit with the axes of the frames and the batch exchanged."""
        batch_first = self.request.options.batch_first
        other_batch_axis = None if batch_first else 0  # None stands for PyTorch's layout, with the batch on axis 1
        is_ctc = self.loss.shape.reduces is ReducedAxes.SEQUENCE
        if not (is_ctc and rules.fit(self.loss, self.shapes, other_batch_axis)):
            return None
        expected_layout, actual_layout = "(frames, batch, classes)", "(batch, frames, classes)"
        if batch_first:
            expected_layout, actual_layout = actual_layout, expected_layout
        message = f"the predictions seem to be {actual_layout}, but {self.loss.name} reads {expected_layout}"
        return error(Code.CLASS_AXIS, message, fix("read them in that order", Options.batch_first.to(not batch_first)))

    def _find_swap(self) -> Diagnostic | None:
        """Looks for class indices in the predictions' place."""
        if not self.loss.takes_indices or not self.previews[Role.PRED].may_be_integers():
            return None
        swapped_shapes = {Role.PRED: self.shapes[Role.LABELS], Role.LABELS: self.pred_shape}
        swapped_fit = rules.fit(self.loss, swapped_shapes, self.class_axis)
        if not swapped_fit or swapped_fit.width == 1:  # a fit with one class would be a mistake too
            return None
        first_has_fewer_axes = len(self.pred_shape) < len(swapped_fit.pred_shape)  # as class indices have
        if not first_has_fewer_axes:
            return None
        message = "the inputs fit only when swapped: predictions come first, as in PyTorch, and labels second"
        remedy = swap(self.request, self.previews[Role.PRED].selector, self.previews[Role.LABELS].selector)
        return error(Code.SWAPPED, message, remedy)

    def _find_misread_classes(self) -> Diagnostic | None:
        """Looks for predictions that have no classes, or have them elsewhere, and for labels that are no indices."""
        if not self.loss.takes_indices:
            return None
        pred, labels = self.pred_shape, self.shapes[Role.LABELS]
        has_one_class = bool(self.reduced_axes) and pred[self.reduced_axes.start] == 1
        if has_one_class and squeezed(pred) == squeezed(labels):  # as (8, 1) beside (8, 1, 1)
            return self._one_class_error()
        are_equal_vectors = len(pred) == 1 and pred == labels  # as a binary classifier's scores and labels are
        if are_equal_vectors and not self.previews[Role.LABELS].may_be_a_distribution():
            return flat_scores_error(self.request, pred[0])
        return self._find_other_class_axis() or self._find_one_hot_labels()

    def _find_other_class_axis(self) -> Diagnostic | None:
        """Looks for classes on another axis, as in (8, 20, 100) beside labels of the shape (8, 20)."""
        if len(self.pred_shape) == 1 or not self.reduced_axes:  # there is no other axis, or none that the loss reads
            return None
        axes = _possible_class_axes(self.pred_shape, self.shapes[Role.LABELS])
        if not axes:
            return None
        likeliest = "the last axis" if axes[0] == -1 else f"axis {axes[0]}"
        message = f"the classes seem to be on {likeliest}, but {self.loss.name} reads axis {self.reduced_axes.start}"
        fixes = [fix(f"read the classes from axis {axis}", Options.class_axis.to(axis)) for axis in axes]
        return error(Code.CLASS_AXIS, message, *fixes)

    def _find_one_hot_labels(self) -> Diagnostic | None:
        """Looks for one-hot rows where the loss takes only class indices."""
        if self.pred_shape != self.shapes[Role.LABELS] or not self.previews[Role.LABELS].may_be_within(0, 1):
            return None
        remedy = Fix("save labels.argmax(1) instead")
        if self.request.scale is Scale.LOG_PROBS:
            remedy = fix("ce takes one-hot and soft labels", Options.from_.to(Scale.LOG_PROBS), loss=CE.name)
        message = f"{self.loss.name} takes class indices, and these labels are one-hot rows"
        return error(Code.ONE_HOT_LABELS, message, remedy)

    def _find_extra_axis(self, broadcast_fit: Fit | None) -> Diagnostic | None:
        """Looks for an axis of size 1 without which the shapes would fit."""
        squeezed_fit = None if self.loss.is_filter else self.squeezed()  # a filter has no --squeeze to offer
        if not squeezed_fit:
            return None
        remedy = fix("drop the size-1 axis", Options.squeeze.to(True))
        if broadcast_fit:
            return self._broadcast_error(broadcast_fit, remedy)
        role = next(role for role, shape in self.shapes.items() if shape != squeezed_fit.operand_shapes[role])
        change = f"{self.shapes[role]} should be {squeezed_fit.operand_shapes[role]}"
        return error(Code.EXTRA_AXIS, f"{self.previews[role].name} has an extra axis of size 1: {change}", remedy)

    def _find_index_labels(self) -> Diagnostic | None:
        """Reports labels that would suit ce as class indices, where the loss takes a label for each prediction."""
        if self.loss.takes_indices or set(self.shapes) != {Role.PRED, Role.LABELS}:
            return None
        ce_fit = rules.fit(CE, self.shapes)
        if ce_fit is None or not ce_fit.labels_are_indices:
            return None
        has_rows_of_classes = len(ce_fit.pred_shape) > 1 and ce_fit.width > 1  # ce fits any vector beside a number
        labels = self.previews[Role.LABELS]
        highest_label = ce_fit.width  # and not one less, since the labels may count from 1
        may_be_indices = labels.may_be_integers() and labels.may_be_within(_LOWEST_VOID_LABEL, highest_label)
        if not (has_rows_of_classes and may_be_indices):
            return None
        scale = None if self.request.scale is Scale.LOGITS else self.request.scale  # ce needs no --from for logits
        as_ce = fix("ce takes class indices", Options.from_.to(scale), loss=CE.name)
        message = f"the labels look like class indices, but {self.loss.name} needs one label for each prediction"
        return error(Code.INDEX_LABELS, message, as_ce, *self._positive_column_fixes())

    def _positive_column_fixes(self) -> list[Fix]:
        """Offers to score only the column of the positive class, among two columns of probabilities."""
        columns = split_names(self.previews[Role.PRED].selector)
        if self.request.scale is not Scale.PROBS or len(columns) != 2:
            return []
        positive = normalized_name(self.request.options.positive or "1")
        return [
            fix("score the positive class's column alone", Options.pred.to(column))
            for column, name in zip(columns, class_names(columns))
            if normalized_name(name) == positive
        ]

    def _broadcast_error(self, broadcast_fit: Fit, *fixes: Fix) -> Diagnostic:
        """Reports shapes that PyTorch would broadcast against each other."""
        pairs = " against ".join(map(str, self.shapes.values()))
        harmless = all(math.prod(shape) == math.prod(broadcast_fit.pred_shape) for shape in self.shapes.values())
        effect = "" if harmless else ", and so use some values more than once"
        message = f"the shapes differ: PyTorch would broadcast {pairs} to {broadcast_fit.pred_shape}{effect}"
        return error(Code.BROADCAST, message, *fixes, fix("broadcast as PyTorch does", Options.force.to(True)))

    def _mismatch_error(self) -> Diagnostic:
        """Says what the loss expects, where no known mistake explains the shapes."""
        loss, pred, axes = self.loss, self.pred_shape, self.reduced_axes
        if not loss.shape.takes_rank(pred) or any(pred[axis] == 0 for axis in axes):
            return error(Code.SHAPE_MISMATCH, f"{loss.name} cannot take the shape {pred}. {rule_text(loss)}")
        lacks_its_class_axis = loss.shape.reduces is not ReducedAxes.NONE and not axes
        if lacks_its_class_axis:
            has = counted(len(pred), "axis", "axes")
            return error(Code.CLASS_AXIS, f"the predictions have {has}, so there is no axis {self.class_axis}")
        return self._operand_mismatch()

    def _operand_mismatch(self) -> Diagnostic:
        """Reports the first operand that does not line up with the predictions, and the shapes that it could have."""
        loss, pred, axes = self.loss, self.pred_shape, self.reduced_axes
        spec = next(spec for spec in loss.inputs if rules.align(spec.rule, self.shapes[spec.role], pred, axes) is None)
        shape, name = self.shapes[spec.role], self.previews[spec.role].name
        choices = expected(spec.rule, pred, axes)
        if any(_differ_only_in_length(shape, choice.shape) for choice in choices):
            # `lossctl check` may have a name, such as N, in place of a size.
            rows = f"{pred[0]} rows" if isinstance(pred[0], NamedAxis) else counted(pred[0], "row")
            seen = f"{self.previews[Role.PRED].name} has {rows}, but {name} has {shape[0]}:"
        else:
            seen = f"{name} has the shape {shape}, but for predictions {describe(loss, pred, axes)},"
        fixes = self._other_loss_fixes()
        if loss.shape.per_class and shape == pred[:-1]:  # as a label map beside (batch, height, width, classes)
            fixes.insert(0, fix("the classes are on the last axis", Options.channels_last.to(True)))
        return error(Code.SHAPE_MISMATCH, f"{seen} {loss.name} expects {either(choices)}", *fixes)

    def _other_loss_fixes(self) -> list[Fix]:
        """Offers the first two of the main losses that would take these shapes."""
        takes_predictions_and_labels = len(self.loss.inputs) == 2 and self.loss.labels
        if not takes_predictions_and_labels:
            return []
        from lossctl.losses.listing import MAIN

        fixes = []
        for other in MAIN:
            fit = rules.fit(other, self.shapes)
            if fit and (fit.is_elementwise or fit.width > 1):  # a fit with one class would be another mistake
                fixes.append(fix(f"{other.name} takes these shapes", loss=other.name))
        return fixes[:2]

    def details(self, shapes: Shapes) -> tuple[tuple[str, str], ...]:
        """Returns each operand's role with a line on its shape, and on the shape that it should have had."""
        pred = shapes[Role.PRED]
        axes = rules.reduced_axes_of(self.loss, len(pred), self.class_axis)
        # If the predictions lack their class axis, nothing can be said of what the others should be.
        has_its_axes = bool(axes) or self.loss.shape.reduces is ReducedAxes.NONE
        lines = [(Role.PRED.key, self._name(Role.PRED) + describe(self.loss, pred, axes))]
        for spec in self.loss.inputs[1:]:
            line = f"{self._name(spec.role)}{shapes[spec.role]}"
            if has_its_axes and rules.align(spec.rule, shapes[spec.role], pred, axes) is None:
                wanted = dict.fromkeys(str(choice.shape) for choice in expected(spec.rule, pred, axes))
                line += f"  expected {' or '.join(wanted)}"
            lines.append((spec.role.key, line))
        return tuple(lines)

    def _name(self, role: Role) -> str:
        """Returns an operand's name for its line. Typed values go by their role, which the line gives already."""
        name = self.previews[role].name
        return "" if name.lower() == role else f"{name}  "
