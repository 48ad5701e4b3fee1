"""Whether dice's labels and axes are what it takes them for."""

from typing import Self

import numpy as np

from lossctl.checks.check import Check, Run, all_hold, in_unit_interval
from lossctl.checks.values import MASK_OUT_255
from lossctl.core.arrays import Array, Shape
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, error, fix, overridable_error
from lossctl.core.options import MaskLayout, Options
from lossctl.core.roles import Role, Scale
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import Fault, ScoredBlock
from lossctl.losses.numerics.activations import zero_or_one

_PROBED_PLACES = 1 << 14  # of each sample: enough to meet any region, and quick on a volume
_SUM_SLACK = 0.01  # allows for probabilities in half precision
_FEWEST_VALUES = 64  # fewer logits may all lie in [0, 1] by chance

# Classes that overlap are seldom this many, and the side of an image or the depth of a volume is seldom less.
_SHORTEST_SIDE, _SHORTEST_DEPTH = 8, 16
# Classes on the last axis show as an axis 1 that is several times as long as a short last axis.
_MOST_CLASSES_LAST, _SIDE_TO_CLASSES = 32, 4
_MOST_COLOURS = 4  # as in RGBA


class Segments(Check):
    """Finds a segmentation whose axis 1 does not hold the classes, or whose labels do not suit the activation."""

    code = Code.MASK_255
    fractional: Fault = Fault()
    not_one_hot_on_axis_1: bool = False
    not_one_hot_on_last_axis: bool = False
    has_overlap: bool = False  # several indices of axis 1 claim one pixel
    has_foreground: bool = False
    has_scores: bool = False  # the predictions are no 0/1 mask

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        """Notes on which axis a block's labels are one-hot, and whether the masks along axis 1 overlap."""
        plan, block, y = scored.plan, scored.block, scored.block.labels
        if plan.labels_are_segments:  # each pixel has a class index, which can only be wrong by being a fraction
            return cls(fractional=Fault.where(y % 1 > 0, y, block, Role.LABELS)) if y.dtype.kind == "f" else cls()
        if _class_count(plan) == 1:  # there is no class axis to mistake
            return cls()
        labels_per_pixel = _sums_over_classes(y, plan)
        may_leave_pixels_out = Role.MASK in block.arrays  # a masked pixel needs no label, so any sum passes
        is_one_hot = may_leave_pixels_out or not (np.abs(labels_per_pixel - 1) > _SUM_SLACK).any()
        is_a_mask = all_hold(block.pred, zero_or_one)
        predictions_overlap = is_a_mask and _sums_over_classes(block.pred, plan).max() > 1
        return cls(
            not_one_hot_on_axis_1=not is_one_hot,
            not_one_hot_on_last_axis=not _is_one_hot_along_the_last_axis(y, plan),
            has_overlap=bool(predictions_overlap or labels_per_pixel.max() > 1 + _SUM_SLACK),
            has_foreground=bool(labels_per_pixel.any()),
            has_scores=not is_a_mask,
        )

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Reports fractional indices, a stray 255, classes on another axis, or labels that do not suit a softmax."""
        if fault := self.fractional:
            return error(Code.FRACTIONAL_LABELS, f"class indices must be whole, but {fault.description}")
        if diagnostic := _mixed_masks(run):
            return diagnostic
        if run.plan.labels_are_segments:  # the rest is about labels with a mask for each class
            return None
        return self._classes_elsewhere(run.plan) or self._unsuited_to_softmax(run.plan)

    def _classes_elsewhere(self, plan: Plan) -> Diagnostic | None:
        """Reports an axis 1 that does not seem to hold the classes, unless the user has said where they are."""
        if plan.options.channels_last or plan.options.label_maps:
            return None
        fixes = self._other_layouts(plan.fit.pred_shape)
        if not fixes:
            return None
        reading = f"{plan.loss.name} reads axis 1 of {plan.fit.pred_shape} as {_class_count(plan):,} classes"
        return overridable_error(Code.CLASS_AXIS, f"{reading}, but it looks like a side of the image", *fixes)

    def _unsuited_to_softmax(self, plan: Plan) -> Diagnostic | None:
        """Reports logits beside labels that give some pixel several classes, or none."""
        if plan.scale is not Scale.LOGITS or not self.not_one_hot_on_axis_1:
            return None
        message = "--from logits takes a softmax, but the labels do not have exactly one class at each position"
        remedy = Fix("take the sigmoid of each: lossctl sigmoid LOGITS | lossctl dice - LABELS")
        return overridable_error(Code.SOFT_LABELS, message, remedy)

    def _other_layouts(self, shape: Shape) -> list[Fix]:
        """Returns a fix for each likelier layout of `shape`, or none if axis 1 does seem to hold the classes."""
        is_one_hot_only_on_last_axis = self.not_one_hot_on_axis_1 and not self.not_one_hot_on_last_axis
        if is_one_hot_only_on_last_axis:
            return _layouts_with_classes_last(shape)
        if _looks_like_a_batch_with_classes_last(shape):
            has_one_class = shape[-1] == 1
            return [_as_batch(shape)] if has_one_class else _layouts_with_classes_last(shape)
        # Masks that never share a pixel are classes. The rows or slices of one object would overlap.
        classes_exclude_each_other = self.has_foreground and not self.has_overlap
        if shape[1] == 1 or classes_exclude_each_other:
            return []
        return _layouts_without_classes(shape, are_masks=not self.has_scores)


def _class_count(plan: Plan) -> int:
    """Returns the number of classes in a segmentation, whose shape is (samples, classes, pixels…)."""
    return plan.fit.pred_shape[1]


def _looks_like_a_batch_with_classes_last(shape: Shape) -> bool:
    """Whether the last axis is short, and far shorter than axis 1, as in (8, 256, 256, 3)."""
    return len(shape) > 3 and shape[-1] <= _MOST_CLASSES_LAST and shape[1] > _SIDE_TO_CLASSES * shape[-1]


def _layouts_with_classes_last(shape: Shape) -> list[Fix]:
    """Returns the fixes that read the classes from the last axis. Three axes may then be just one image."""
    classes_last = Options.channels_last.to(True)
    as_batch = fix("the classes are on the last axis", classes_last)
    as_one = fix("it is one image, with the classes last", classes_last, Options.layout.to(MaskLayout.SINGLE))
    return [as_batch] if len(shape) > 3 else [as_one, as_batch]


def _layouts_without_classes(shape: Shape, are_masks: bool) -> list[Fix]:
    """Returns the fixes that read `shape` with no class axis, if axis 1 looks like a depth or a side of the image.

    `are_masks` says that the predictions hold only 0 and 1.
    """
    if len(shape) == 4:  # as (batch, depth, height, width)
        is_a_batch_of_volumes = are_masks and shape[1] >= _SHORTEST_DEPTH
        return [_as_batch(shape)] if is_a_batch_of_volumes else []
    may_be_images = len(shape) == 3 and (are_masks or shape[1] >= _SHORTEST_SIDE)  # as (batch, height, width)
    if not may_be_images:
        return []
    as_one = fix("it is one image or volume", Options.layout.to(MaskLayout.SINGLE))
    is_a_colour_image = shape[-1] <= _MOST_COLOURS < shape[0]  # as (height, width, colours)
    is_surely_one = shape[0] == 1 or is_a_colour_image
    return [as_one] if is_surely_one else [_as_batch(shape), as_one]


def _as_batch(shape: Shape) -> Fix:
    return fix(f"axis 0 is a batch of {shape[0]:,}, with one class", Options.layout.to(MaskLayout.BATCH))


def _sums_over_classes(values: Array, plan: Plan) -> Array:
    """Sums a block of shape (samples, classes × places) over the classes, at a sample of the places."""
    by_class = values.reshape(len(values), _class_count(plan), -1)
    step = max(by_class.shape[2] // _PROBED_PLACES, 1)
    return np.asarray(by_class[..., ::step].sum(axis=1, dtype=np.float64))


def _is_one_hot_along_the_last_axis(labels: Array, plan: Plan) -> bool:
    """Tells whether a block of labels sums to 1 along the input's last axis, at a sample of its places."""
    by_place = labels.reshape(-1, plan.fit.pred_shape[-1])
    sums = by_place[:: max(len(by_place) // _PROBED_PLACES, 1)].sum(axis=1, dtype=np.float64)
    return plan.fit.pred_shape[-1] > 1 and bool((np.abs(sums - 1) <= _SUM_SLACK).all())


def _mixed_masks(run: Run) -> Diagnostic | None:
    """Reports a 255 that may have been wrongly read as the foreground.

    Each block of only 0 and 255 was read as a mask of 0 and 1. That is safe only if no block holds other values.
    """
    census = run.label_census
    pred, labels = run.plan.operands[Role.PRED], run.plan.operands[Role.LABELS]
    if census.pred_masks.with_255 and census.pred_masks.with_other_values:
        return error(Code.NOT_PROBS, f"some samples of {pred.title()} hold only 0 and 255, and others do not")
    if census.label_masks.with_255 and census.label_masks.with_other_values:
        message = f"{labels.title()} holds 255 beside other labels, which usually marks a position with no label"
        return error(Code.VOID_LABEL, message, MASK_OUT_255)
    if census.label_masks.with_255 and census.pred_masks.with_other_values:
        message = f"{labels.title()} holds only 0 and 255, so 255 may be the foreground, or a position with no label"
        return overridable_error(Code.MASK_255, message, fix("count 255 as the foreground", Options.positive.to("255")))
    return None


class ActivatedTwice(Check):
    """Finds a segmentation's probabilities that were said to be logits."""

    has_logits: bool = False

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return plan.loss.shape.per_class and plan.scale is Scale.LOGITS

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        x = scored.block.pred
        are_probabilities = all_hold(x, in_unit_interval) and x.any()  # an untrained model's logits may all be 0
        return cls(has_logits=not are_probabilities)

    def diagnose(self, run: Run) -> Diagnostic | None:
        if self.has_logits or run.totals.rows * run.plan.fit.width < _FEWEST_VALUES:
            return None
        code = Code.SIGMOID_TWICE if _class_count(run.plan) == 1 else Code.SOFTMAX_TWICE
        message = f"all the values of {run.plan.operands[Role.PRED].title()} lie in [0, 1], as probabilities do"
        return overridable_error(code, message, fix("score them as probabilities", Options.from_.to(None)))
