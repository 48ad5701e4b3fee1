"""Checks on the labels, judged on all of them."""

from typing import Self

import numpy as np

from lossctl.checks.check import Check, Run, all_hold, error_unless_tiny
from lossctl.checks.ranges import Ranges
from lossctl.checks.shapes.misfits import flat_scores_error, swap, yes_or_no_loss_name
from lossctl.checks.sums import normalized_axis, sum_tolerance, sums_along_other_axes
from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, Setting, error, fix, overridable_error, warning
from lossctl.core.options import Options
from lossctl.core.roles import Role
from lossctl.core.words import format_number, listed, quoted
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import Fault, ScoredBlock, Span
from lossctl.losses.binary import MULTILABEL_SOFT_MARGIN
from lossctl.losses.numerics.activations import row_sums, zero_or_one

_WHITE = 255  # the foreground of a mask that was saved as an image
_VOID = {255.0, -1.0, -100.0}  # what data sets and PyTorch put where there is no label
COUNT_FROM_ONE = fix("count the labels from 1", Options.one_based.to(True))
_AS_A_MASK = fix("read 255 as the foreground", Options.classes.to("0,255"), Options.ignore_index.to(None))


class Swapped(Check):
    """Finds labels in the place of the predictions: those are all 0 or 1, while the "labels" are continuous."""

    code = Code.SWAPPED
    has_scores: bool = False  # predictions other than 0 and 1
    hard_predictions: Span = Span()
    continuous_labels: int = 0
    has_impossible_labels: bool = False  # they are out of range, or do not sum to 1

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return super().applies(plan) and not plan.fit.labels_are_indices

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        """Where a block's predictions are all 0 or 1, counts the labels that are fractions, as predictions are."""
        block = scored.block
        if not all_hold(block.pred, zero_or_one):
            return cls(has_scores=True)
        unnormalised = SoftLabels.applies(scored.plan) and bool(scored.statistic(SoftLabels).wrong_sums)
        return cls(
            hard_predictions=Span.of(block.pred),
            continuous_labels=int(np.count_nonzero(block.labels % 1 > 0)),
            has_impossible_labels=unnormalised or bool(scored.statistic(Ranges).labels.outside),
        )

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Reports a swap if the predictions hold just 0 and 1, both of them, and some labels are fractions."""
        are_zeros_and_ones = not self.has_scores and self.hard_predictions.ends == (0, 1)
        if not are_zeros_and_ones or not self.continuous_labels:
            return None
        pred, labels = run.plan.operands[Role.PRED], run.plan.operands[Role.LABELS]
        message = (
            f"the predictions and the labels look swapped: {pred.title()} is all 0 or 1, as labels are, "
            f"while {labels.title()} is continuous"
        )
        diagnostic = error_unless_tiny(run, self.code, message, swap_fix(run.plan))
        # Values that cannot be labels at all prove the swap, however few the rows are.
        return diagnostic._replace(level="error") if self.has_impossible_labels else diagnostic


def swap_fix(plan: Plan) -> Fix:
    return swap(plan.request, plan.operands[Role.PRED].selector, plan.operands[Role.LABELS].selector)


class ClassIndices(Check):
    """Finds class indices that are not integers, or that stand for no class."""

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return plan.fit.labels_are_indices

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Reports a label that is a fraction or no class, or a mask of 0 and 255 whose 255 is being ignored."""
        plan, census = run.plan, run.label_census
        if fault := census.fractional:
            advice = "if this is a mask, load it without dividing by 255, and resize it with 'nearest'"
            message = f"class indices must be whole, but {fault.description}"
            return error(Code.FRACTIONAL_LABELS, message, Fix(advice)).at(fault.first_place)
        if census.no_class:
            diagnostic = _unknown_label(run) if plan.classes.matched else _label_out_of_range(run)
            return diagnostic.at(census.no_class.first_place)
        are_0_and_255 = census.ignored_255 and census.valid.high <= 0
        if plan.fit.width == 2 and are_0_and_255:
            message = "the labels are only 0 and 255, so ignoring 255 ignores the foreground"
            return warning(Code.MASK_255, message, _AS_A_MASK)
        return None


def _unknown_label(run: Run) -> Diagnostic:
    """Reports a label that is none of the classes, where those were matched by name."""
    plan, fault, labels = run.plan, run.label_census.no_class, run.plan.operands[Role.LABELS]
    labels_are_text = bool(labels.vocabulary)  # and so cannot be a void label such as 255
    fixes = [] if labels_are_text else _fixes_for_void_labels(run)
    if plan.classes.unsure:  # the labels were matched with the numbers in column names such as p1 and p2
        fixes.append(labels_as_positions_fix(plan))
    message = f"{fault.place} is {labels.show(fault.value)}, which is none of the classes: {listed(plan.classes.names)}"
    return error(Code.LABEL_RANGE, message, *fixes)


def _label_out_of_range(run: Run) -> Diagnostic:
    """Reports class indices that are out of range. Which ones they are often tells how the labels were numbered."""
    classes, is_one_based = run.plan.fit.width, run.plan.options.one_based
    first_class = 1 if is_one_based else 0
    where = run.label_census.no_class.description
    valid_range = f"the {classes} classes run from {first_class} to {classes - 1 + first_class}"
    if is_one_based and run.label_census.no_class.distinct == {0}:
        remedy = fix("the labels count from 0", Options.one_based.to(None))
        return error(Code.LABEL_RANGE, f"{where}, but {valid_range}", remedy)
    if not is_one_based and (diagnostic := _other_numbering(run, valid_range)):
        return diagnostic
    if fixes := _fixes_for_void_labels(run):
        return error(Code.VOID_LABEL, f"{where}, which usually marks a position with no label; {valid_range}", *fixes)
    return error(Code.LABEL_RANGE, f"{where}, but {valid_range}")


def _other_numbering(run: Run, valid_range: str) -> Diagnostic | None:
    """Reports labels that are numbered in another usual way than from 0. `valid_range` is a clause for the message."""
    classes = run.plan.fit.width
    strays, where = run.label_census.no_class.distinct, run.label_census.no_class.description
    lowest_valid, highest_valid = run.label_census.valid.ends
    are_0_and_255 = classes == 2 and strays == {_WHITE} and highest_valid <= 0
    if are_0_and_255:
        message = f"the labels are only 0 and 255, as in a mask that was saved as an image: {where}"
        return error(Code.MASK_255, message, _AS_A_MASK)
    count_from_1 = strays == {classes} and lowest_valid >= 1  # as 1, 2 and 3 for three classes
    if count_from_1:
        message = f"the labels seem to count from 1 to {classes}, but classes count from 0: {where}"
        return error(Code.ONE_BASED, message, COUNT_FROM_ONE)
    are_minus_1_and_1 = classes == 2 and strays == {-1} and lowest_valid == 1
    if are_minus_1_and_1:
        remedy = fix("read -1 as the first class", Options.classes.to("-1,1"))
        return error(Code.LABEL_RANGE, f"the labels are -1 and 1, but {valid_range}: {where}", remedy)
    return None


def labels_as_positions_fix(plan: Plan) -> Fix:
    """Returns the fix that takes each label for the number of a column, whatever the columns are called."""
    column_numbers = ",".join(map(str, range(plan.fit.width)))
    return fix("take label 0 for the first column, and so on", Options.classes.to(column_numbers))


def _fixes_for_void_labels(run: Run) -> list[Fix]:
    """Returns the fix that ignores the labels which are no class, if all of them are usual marks for "no label"."""
    strays = run.label_census.no_class.distinct
    if not strays <= _VOID:
        return []
    return [fix("leave those positions out", ignoring_too(run, sorted(map(int, strays))))]


def ignoring_too(run: Run, labels: list[int]) -> Setting:
    """Returns the --ignore-index for these labels. It keeps those that are ignored now, unless none of them occurs."""
    already_ignored = run.plan.options.ignore_index if run.label_census.ignored else ()
    return Options.ignore_index.to((*already_ignored, *labels))


class SoftLabels(Check):
    """Finds labels in the predictions' shape that are no distribution: they are negative, or do not sum to 1."""

    code = Code.SOFT_LABELS
    negative: Fault = Fault()
    wrong_sums: Fault = Fault()
    has_fractions: bool = False  # in a block with a wrong sum
    along_other_axes: Array | float = 0.0

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return super().applies(plan) and not plan.fit.labels_are_indices

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        """Finds a block's negative labels and wrong row sums. For a wrong sum, it also gathers what may explain it."""
        block, y = scored.block, scored.block.labels
        negative = Fault.where(y < 0, y, block, Role.LABELS) if y.min(initial=0) < 0 else Fault()
        sums = row_sums(y)
        is_wrong = np.abs(sums - 1) > sum_tolerance(scored.plan, Role.LABELS, scored.plan.fit.width)
        if not is_wrong.any():
            return cls(negative=negative) if negative else cls()  # empty evidence costs nothing to add
        return cls(
            negative=negative,
            wrong_sums=Fault.where(is_wrong, sums, block, Role.LABELS),
            has_fractions=not all_hold(y, zero_or_one),
            along_other_axes=sums_along_other_axes(block, y),
        )

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Reports a negative label, or else rows that do not sum to 1, with the likeliest cause of that."""
        plan = run.plan
        if fault := self.negative:
            message = f"soft labels cannot be negative, but {fault.description}"
            return overridable_error(self.code, message).at(fault.first_place)
        fault = self.wrong_sums
        if not fault:
            return None
        if len(plan.fit.pred_shape) == 1:  # two vectors, such as a binary classifier's scores and labels
            return flat_scores_error(plan.request, plan.fit.width)
        axis = normalized_axis(plan, Role.LABELS, self.along_other_axes)
        if axis is not None:
            return _classes_on_another_axis(plan, axis)
        seen = f"{fault.row} sums to {format_number(fault.value)}"
        message = f"each row of one-hot or soft labels must sum to 1, but {seen}"
        if self.has_fractions:
            remedy = Fix("divide each row by its sum")
        else:
            advice = "if a row can have several true labels or none, use a sigmoid for each"
            remedy = fix(advice, loss=yes_or_no_loss_name(plan.request))
        return overridable_error(self.code, message, remedy).at(fault.first_row)


def _classes_on_another_axis(plan: Plan, axis: int) -> Diagnostic:
    """Reports labels that sum to 1 along `axis`, which is not the one that the loss takes for the classes."""
    is_last = axis == len(plan.fit.pred_shape) - 1
    name = "the last axis" if is_last else f"axis {axis}"
    reading = f"{plan.loss.name} reads the classes from axis {plan.fit.class_axis}"
    remedy = fix(f"read the classes from {name}", Options.class_axis.to(-1 if is_last else axis))
    return overridable_error(Code.CLASS_AXIS, f"the labels sum to 1 along {name}, but {reading}", remedy)


class PositiveLabel(Check):
    """Finds a --positive that no label has, or a third label value, which would count as negative in silence."""

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return plan.classes.positive is not None

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Reports labels with two values besides the positive one, or in which the positive one never occurs."""
        labels, census = run.plan.operands[Role.LABELS], run.label_census
        positive = quoted(run.plan.options.positive or "")
        if not census.negatives:  # every label is the positive one
            return None
        low, high = census.negatives.ends
        has_several_negatives = low < high
        if has_several_negatives:
            others = f"{labels.show(low)} and {labels.show(high)}"
            if not census.positives:
                return error(Code.LABEL_RANGE, f"no label is {positive}; {labels.title()} holds {others}")
            message = f"--positive is for labels with two values, but these have {others} as well as {positive}"
            return overridable_error(Code.LABEL_RANGE, message)
        are_numeric_zeros = low == 0 and not labels.vocabulary  # a batch with no positive row, which is no mistake
        if census.positives or are_numeric_zeros:
            return None
        return warning(Code.LABEL_RANGE, f"no label is {positive}: all are {labels.show(low)}, and count as negative")


class IndexLists(Check):
    """Finds labels for multilabel-margin that are no lists of classes, such as a mask of 0 and 1."""

    code = Code.MASK_LABELS
    is_no_mask: bool = False  # some label is neither 0 nor 1
    no_class: Fault = Fault()

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        y = scored.block.labels
        is_wrong = (y < -1) | (y >= scored.plan.fit.width) | (y > np.floor(y))  # -1 ends a list
        no_class = Fault.where(is_wrong, y, scored.block, Role.LABELS)
        return cls(is_no_mask=not all_hold(y, zero_or_one), no_class=no_class)

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Reports a label that is neither a class nor -1, or else labels that are all 0 and 1, as a mask's are."""
        loss, classes = run.plan.loss, run.plan.fit.width
        if fault := self.no_class:
            valid = f"each list must hold classes from 0 to {classes - 1}, followed by -1"
            return error(Code.LABEL_RANGE, f"{fault.description}, but {valid}").at(fault.first_place)
        if self.is_no_mask or classes == 1 or not run.totals.rows:  # with one class, [0] is a valid list
            return None
        lists = f"torch.where(labels == 1, torch.arange({classes}), -1).sort(descending=True).values"
        return overridable_error(
            self.code,
            f"{run.plan.operands[Role.LABELS].title()} is a 0/1 mask, "
            f"but {loss.name} takes lists of class indices ended by -1",
            Fix("list the classes: [0,1,0,1] becomes [1,3,-1,-1]", pytorch=f"{loss.pytorch}(pred, {lists})"),
            fix("use the loss that takes a mask", loss=MULTILABEL_SOFT_MARGIN.name),
        )
