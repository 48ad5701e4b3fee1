"""Values out of range, missing values and losses that are not finite. These are checked on every row."""

import math
from typing import Self

import numpy as np

from lossctl.checks.check import Check, Run
from lossctl.checks.ranges import Ranges, RangeScan, ranged_inputs
from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, fix, overridable_error, warning
from lossctl.core.options import MaskLayout, Options
from lossctl.core.roles import Role, Scale
from lossctl.core.words import format_number
from lossctl.engine.block import Block
from lossctl.engine.plan import ROUNDING, Plan
from lossctl.engine.statistic import Fault, ScoredBlock, Statistic
from lossctl.engine.totals import Totals
from lossctl.losses.binary import BCE_LOGITS
from lossctl.losses.filters import LOG_SOFTMAX
from lossctl.losses.record import Range, Rule

_KERAS_CLIP = Options.clip.to(1e-7)  # the bound that Keras uses, and so the one that people know
CLIP_THEM = fix("clip the probabilities", _KERAS_CLIP)
MASK_OUT_255 = Fix("leave those positions out with a mask", pytorch="mask = labels != 255")
# Where one of these has been reported, an infinite loss is only its symptom.
_CAUSES_OF_INFINITY = (
    Code.NOT_PROBS,
    Code.NOT_LOG_PROBS,
    Code.NOT_LOG_RATES,
    Code.LABEL_RANGE,
    Code.NEGATIVE_RATE,
    Code.INFINITE_VALUE,
)


class LabelRanges(Check):
    """Finds labels, variances and sample weights that are out of their range."""

    shared = (Ranges,)

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return bool(ranged_inputs(plan))

    def diagnose(self, run: Run) -> Diagnostic | None:
        ranges = run.tally[Ranges]
        return _out_of_range(run.plan, ranges.labels) or _out_of_range(run.plan, ranges.others)


class PredictionRange(Check):
    """Finds predictions that are out of their range, such as a probability above 1."""

    shared = (Ranges,)

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return bool(ranged_inputs(plan))

    def diagnose(self, run: Run) -> Diagnostic | None:
        return _out_of_range(run.plan, run.tally[Ranges].pred)


def _out_of_range(plan: Plan, scan: RangeScan) -> Diagnostic | None:
    """Reports the values that a scan has found out of range, if any, with fixes for what they seem to be."""
    fault = scan.outside
    if not fault:
        return None
    by_role = {spec.role: (spec.description, valid) for spec, valid in ranged_inputs(plan)}
    description, valid_range = by_role[fault.role]
    subject = {Code.NOT_PROBS: "probabilities", Code.LABEL_RANGE: "labels"}.get(valid_range.code, description)
    message = f"{subject} must be {valid_range.text}, but {fault.description}"
    is_only_rounding = fault.span.low >= -ROUNDING and fault.span.high <= 1 + ROUNDING
    code = valid_range.code
    fixes: list[Fix] = []
    if code is Code.LABEL_RANGE:
        code, fixes = _code_and_fixes_for_labels(plan, scan, valid_range)
    elif code is Code.NOT_PROBS and is_only_rounding:
        message += ", which looks like a rounding error"
        fixes = [fix("clip them", _KERAS_CLIP)] if plan.options.takes(Options.clip) else []
    elif code is Code.NOT_PROBS:
        fixes = _fixes_for_non_probabilities(plan, fault.span.low)
    return Diagnostic(code, message, tuple(fixes), forceable=not valid_range.enforced, place=fault.first_place)


def _code_and_fixes_for_labels(plan: Plan, scan: RangeScan, valid: Range) -> tuple[Code, list[Fix]]:
    """Returns the code and the fixes for labels out of range.

    A label of 255 is the foreground if the labels have just one other value, and otherwise marks a void position.
    """
    are_yes_or_no = valid.high == 1
    fixes = _fixes_for_another_label_pair(scan) if are_yes_or_no else []
    only_255_is_outside = scan.outside.distinct == {255}
    if only_255_is_outside and Code.MASK_255 in plan.loss.checks:
        return (Code.MASK_255, fixes) if fixes else (Code.VOID_LABEL, [MASK_OUT_255])
    takes_a_mask_for_each_class = plan.loss.shape.per_class and not plan.labels_are_segments
    if takes_a_mask_for_each_class and not only_255_is_outside:
        fixes += _as_label_maps(plan)
    return Code.LABEL_RANGE, fixes


def _as_label_maps(plan: Plan) -> list[Fix]:
    """Returns the fixes that read both operands as images of class indices, in place of a mask for each class.

    Three axes may be a batch of images or one volume, so then there is a fix for each.
    """
    shape, as_maps = plan.operands[Role.PRED].shape, Options.label_maps.to(True)
    if len(shape) < 3 or plan.options.layout:
        return [fix("both hold class indices", as_maps)]
    as_batch = fix(f"both hold class indices, for a batch of {shape[0]:,}", as_maps)
    as_one = fix("both hold class indices, for one volume", as_maps, Options.layout.to(MaskLayout.SINGLE))
    return [as_batch, as_one] if len(shape) == 3 and shape[0] > 1 else [as_batch]


def _fixes_for_another_label_pair(scan: RangeScan) -> list[Fix]:
    """Returns the fix with --positive if the labels are two integers, though not the two that the loss takes."""
    low, high = scan.inside.ends
    if low < high:  # there are two valid values already
        return []
    values = set(scan.outside.distinct)
    if low == high:  # there is one valid value; with none, low is above high
        values.add(low)
    if len(values) > 2 or not all(value.is_integer() for value in values):
        return []
    positive = format_number(1 if values == {0} else max(values))  # labels that are all 0 are all negative
    return [fix(f"count {positive} as the positive label", Options.positive.to(positive))]


def _fixes_for_non_probabilities(plan: Plan, lowest: float) -> list[Fix]:
    """Returns the fixes for predictions outside [0, 1]. If `lowest` is above 0, they may be percentages or counts."""
    if plan.loss.is_filter:
        return [fix("if they are logits, use log-softmax", loss=LOG_SOFTMAX.name)]
    if not plan.options.takes(Options.from_):
        return [fix("score them as logits", loss=BCE_LOGITS.name)]
    if plan.loss.shape.per_class and lowest > 0:  # a segmentation's logits are negative somewhere
        return [Fix("divide grey levels by 255, and give each class of a label map a mask of its own on axis 1")]
    scale = None if plan.loss.scale is Scale.LOGITS else Scale.LOGITS  # None removes a --from that is not needed
    as_logits = fix("score them as logits", Options.from_.to(scale), Options.normalize.to(None))
    if lowest <= 0 or plan.loss.shape.row_is_a_sample:
        return [as_logits]
    if plan.loss.by_class:
        return [fix("if they are percentages or counts, rescale each row", Options.normalize.to(True)), as_logits]
    return [Fix("if they are percentages, divide them by 100"), as_logits]


class NotFinite(Statistic):
    """Why losses are not finite. Each such loss is put down to the first of these causes that explains it."""

    missing: Fault = Fault()  # NaN in an operand
    zero_probability: Fault = Fault()
    infinite: Fault = Fault()  # inf in an operand
    overflow: Fault = Fault()  # the operands are finite, and the loss is not

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        """Looks for NaN in a block's operands and, if there is none and its loss is not finite, for the cause."""
        block = scored.block
        is_finite = math.isfinite(scored.statistic(Totals).sum)
        # A NaN nearly always shows in the block's total or in its ranges, and only then is it looked for.
        if is_finite and not _can_hide_nan(scored.plan) and scored.statistic(Ranges).all_valid:
            return cls()
        missing = Fault()
        for role, values in block.arrays.items():
            if values.size and math.isnan(values.min()):  # any NaN makes the minimum NaN
                missing += Fault.where(np.isnan(values), values, block, role)
        if missing or is_finite:
            return cls(missing=missing)
        return cls._explain_infinite_losses(scored)

    @classmethod
    def _explain_infinite_losses(cls, scored: ScoredBlock) -> Self:
        """Puts each loss that is not finite down to a probability of 0, an infinite value, or else an overflow."""
        plan, block = scored.plan, scored.block
        loss = scored.terms.loss.reshape(len(block.pred), -1)  # (rows, 1), or (rows, width) for a loss on each value
        unexplained = np.isnan(loss) if plan.loss.is_filter else ~np.isfinite(loss)  # log-softmax may rightly give -inf
        if plan.loss.shape.row_is_a_sample:
            unexplained = np.asarray(unexplained.any(axis=1, keepdims=True))  # (rows, 1)
        zero_probability = Fault()
        if ZeroProbability.applies(plan):
            row_loss = loss[:, 0]
            has_zero_probability = _rules_out_a_class(block.pred, plan.scale) & (row_loss == np.inf)
            zero_probability = Fault.where(has_zero_probability, row_loss, block, Role.PRED)
            unexplained &= ~has_zero_probability[:, None]
        if infinite := _infinite_values(block, unexplained):
            return cls(zero_probability=zero_probability, infinite=infinite)
        overflow = Fault.where(np.asarray(unexplained.any(axis=1)), loss.sum(axis=1), block, Role.PRED)
        return cls(zero_probability=zero_probability, overflow=overflow)


def _infinite_values(block: Block, has_bad_loss: Array) -> Fault:
    """Finds the infinite values behind these losses, in the first operand of the predictions' shape that has any."""
    for role, values in block.arrays.items():
        if values.shape != block.pred.shape:
            continue
        is_infinite = np.isinf(values) & has_bad_loss
        if is_infinite.any():
            # Blame +inf where there is one, since -inf may be a class that was masked on purpose.
            is_plus_infinity = is_infinite & (values > 0)
            return Fault.where(is_plus_infinity if is_plus_infinity.any() else is_infinite, values, block, role)
    return Fault()


def _can_hide_nan(plan: Plan) -> bool:
    """Tells whether the loss can be finite although the input holds NaN, as when it reads only the label's column."""
    reads_one_column = plan.fit.labels_are_indices and plan.scale is not Scale.LOGITS
    return bool(plan.loss.hides_nan or plan.options.clip or reads_one_column)


def _rules_out_a_class(x: Array, scale: Scale | None) -> Array:
    """Tells for each row of (rows, classes) whether it gives a class probability 0, with no +inf and not all -inf."""
    zero = 0 if scale is Scale.PROBS else -np.inf
    return (x == zero).any(axis=1) & (x < np.inf).all(axis=1) & (x > -np.inf).any(axis=1)


class Missing(Check):
    """Finds NaN or an empty cell in a row that counts."""

    shared = (NotFinite,)

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Reports the first missing class index, or else the first NaN in any operand, and offers --skip-missing."""
        plan, fault = run.plan, run.label_census.missing or run.tally[NotFinite].missing
        if not fault:
            return None
        # PyTorch refuses NaN as a class index and wherever it insists on [0, 1], so --force has no answer to give.
        in_unit_only = [spec.role for spec, valid in ranged_inputs(plan) if valid.enforced and valid.high == 1]
        forceable = not run.label_census.missing and fault.role not in in_unit_only
        fixes: tuple[Fix, ...] = ()
        belongs_to_a_row = plan.rules[fault.role] is not Rule.CLASSES  # a class's weight does not
        if plan.options.takes(Options.skip_missing) and belongs_to_a_row:
            fixes = (fix("leave out the rows with a missing value", Options.skip_missing.to(True)),)
        could_be_empty = plan.operands[fault.role].stored_dtype is None  # it was read from text, and not from an array
        message = f"{fault.place} is {'empty or NaN' if could_be_empty else 'NaN'}"
        return Diagnostic(Code.MISSING_VALUE, message, fixes, forceable=forceable, place=fault.first_place)


class Infinite(Check):
    """Finds a loss that is infinite or NaN for a reason that no earlier check has named."""

    shared = (NotFinite,)

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Reports an infinite value in an operand or, failing that, a loss or a sum that has overflowed."""
        plan, causes = run.plan, run.tally[NotFinite]
        if fault := causes.infinite:
            message = f"{fault.place} is {fault.value}, so the result is not finite"
            has_soft_labels = plan.loss.takes_indices and not plan.fit.labels_are_indices
            if fault.value < 0 and has_soft_labels:  # a label of 0 times -inf is NaN
                advice = Fix("mask with -1e9, since -inf works only with class indices")
                return overridable_error(Code.INFINITE_VALUE, message, advice).at(fault.first_place)
            return overridable_error(Code.INFINITE_VALUE, message).at(fault.first_place)
        is_explained = causes.missing or any(earlier.code in _CAUSES_OF_INFINITY for earlier in run.reported)
        if is_explained:
            return None
        if fault := causes.overflow:
            message = f"the loss of {fault.row} is {fault.value}"
            return overridable_error(Code.INFINITE_VALUE, message).at(fault.first_row)
        if not plan.loss.is_filter and not math.isfinite(run.totals.sum) and not causes.zero_probability:
            return overridable_error(Code.INFINITE_VALUE, "the sum of the losses is too large for float64")
        return None


class ZeroProbability(Check):
    """Finds a probability of 0 for the true class, where the loss has no cap and so is infinite."""

    code = Code.ZERO_PROBABILITY
    shared = (NotFinite,)

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return super().applies(plan) and bool(plan.fit.reduced_axes)

    def diagnose(self, run: Run) -> Diagnostic | None:
        fault = run.tally[NotFinite].zero_probability
        if not fault:
            return None
        which = "a class that label smoothing counts" if run.plan.options.label_smoothing else "the true class"
        message = f"{fault.row} gives {which} probability 0; that alone makes the loss infinite"
        return warning(self.code, message, CLIP_THEM).at(fault.first_row)
