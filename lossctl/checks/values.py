"""Values out of range, missing values and losses that are not finite. These are checked on every row."""

import math
from typing import Self

import numpy as np

from lossctl.checks.check import Check, Run
from lossctl.checks.ranges import Ranges, RangeScan, ranged_inputs
from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, error, fix, overridable_error, warning
from lossctl.core.options import MaskLayout, Options
from lossctl.core.roles import Role, Scale
from lossctl.core.words import format_number
from lossctl.engine.block import Block
from lossctl.engine.plan import ROUNDING, Plan
from lossctl.engine.statistic import Fault, ScoredBlock, Span, Statistic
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
    spec, valid = next((spec, valid) for spec, valid in ranged_inputs(plan) if spec.role == fault.role)
    rule_and_fault = f"must be {valid.text}, but {fault.description}"
    if valid.code is Code.LABEL_RANGE:
        code, fixes = _code_and_fixes_for_labels(plan, scan, valid)
        diagnostic = error(code, f"labels {rule_and_fault}", *fixes)
    elif valid.code is Code.NOT_PROBS:
        diagnostic = _not_probabilities(plan, fault.span, f"probabilities {rule_and_fault}")
    else:
        diagnostic = error(valid.code, f"{spec.description} {rule_and_fault}")
    # Where PyTorch enforces the range too, --force has no answer to give.
    return diagnostic._replace(forceable=not valid.enforced).at(fault.first_place)


def _code_and_fixes_for_labels(plan: Plan, scan: RangeScan, valid: Range) -> tuple[Code, list[Fix]]:
    """Returns the code and the fixes for labels out of range."""
    takes_yes_or_no = valid.high == 1  # the range is [0, 1], or -1 and 1
    with_positive = _fixes_for_another_label_pair(scan) if takes_yes_or_no else []
    is_a_segmentation = plan.loss.shape.per_class
    if is_a_segmentation and scan.outside.distinct == {255}:
        if with_positive:  # the labels have two values, such as 0 and 255, so 255 is the foreground
            return Code.MASK_255, with_positive
        return Code.VOID_LABEL, [MASK_OUT_255]  # beside 0 and 1, it marks a position with no label
    if is_a_segmentation and not plan.labels_are_segments:  # "masks" that hold 0, 1 and 2 may be class indices
        return Code.LABEL_RANGE, with_positive + _as_label_maps(plan)
    return Code.LABEL_RANGE, with_positive


def _as_label_maps(plan: Plan) -> list[Fix]:
    """Returns the fixes that read both operands as images of class indices, in place of a mask for each class.

    Three axes may be a batch of images or one volume, so then there is a fix for each.
    """
    shape, as_maps = plan.operands[Role.PRED].shape, Options.label_maps.to(True)
    if len(shape) < 3 or plan.options.layout:  # it is one image, or the user has said whether it is a batch
        return [fix("both hold class indices", as_maps)]
    as_batch = fix(f"both hold class indices, for a batch of {shape[0]:,}", as_maps)
    as_one = fix("both hold class indices, for one volume", as_maps, Options.layout.to(MaskLayout.SINGLE))
    return [as_batch, as_one] if len(shape) == 3 and shape[0] > 1 else [as_batch]


def _fixes_for_another_label_pair(scan: RangeScan) -> list[Fix]:
    """Returns the fix with --positive if the labels are at most two integers, such as 1 and 2."""
    labels = set(scan.outside.distinct)
    if scan.inside:  # the lowest and the highest valid label are enough: if they differ, the labels are too many
        labels.update(scan.inside.ends)
    if len(labels) > 2 or not all(label.is_integer() for label in labels):
        return []
    positive = format_number(1 if labels == {0} else max(labels))  # labels that are all 0 are all negative
    return [fix(f"count {positive} as the positive label", Options.positive.to(positive))]


def _not_probabilities(plan: Plan, outside: Span, message: str) -> Diagnostic:
    """Returns the error for predictions that are no probabilities. `outside` spans those that are out of range."""
    is_only_rounding = outside.low >= -ROUNDING and outside.high <= 1 + ROUNDING
    if is_only_rounding:
        fixes = [fix("clip them", _KERAS_CLIP)] if plan.options.takes(Options.clip) else []
        return error(Code.NOT_PROBS, f"{message}, which looks like a rounding error", *fixes)
    return error(Code.NOT_PROBS, message, *_fixes_for_non_probabilities(plan, all_positive=outside.low > 0))


def _fixes_for_non_probabilities(plan: Plan, all_positive: bool) -> list[Fix]:
    """Returns the fixes for predictions outside [0, 1]: logits or, if all are positive, perhaps percentages."""
    if plan.loss.is_filter:
        return [fix("if they are logits, use log-softmax", loss=LOG_SOFTMAX.name)]
    if not plan.options.takes(Options.from_):  # as bce, which has a loss of its own for logits
        return [fix("score them as logits", loss=BCE_LOGITS.name)]
    scale = None if plan.loss.scale is Scale.LOGITS else Scale.LOGITS  # None removes a --from that is not needed
    as_logits = fix("score them as logits", Options.from_.to(scale), Options.normalize.to(None))
    if not all_positive:
        return [as_logits]
    if plan.loss.shape.per_class:  # a segmentation's logits would be negative somewhere
        return [Fix("divide grey levels by 255, and give each class of a label map a mask of its own on axis 1")]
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
        is_finite = math.isfinite(scored.statistic(Totals).sum)
        # Searching for NaN is slow. It is skipped where a NaN would have shown in the block's total or its ranges.
        if is_finite and not _can_hide_nan(scored.plan) and scored.statistic(Ranges).all_valid:
            return cls()
        missing = _missing_values(scored.block)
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


def _missing_values(block: Block) -> Fault:
    """Finds the NaN in all of a block's operands."""
    missing = Fault()
    for role, values in block.arrays.items():
        if values.size and math.isnan(values.min()):  # any NaN makes the minimum NaN
            missing += Fault.where(np.isnan(values), values, block, role)
    return missing


def _infinite_values(block: Block, has_bad_loss: Array) -> Fault:
    """Finds infinite values where the loss is bad. It searches the operands that are shaped like the predictions."""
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
        plan = run.plan
        missing_index = run.label_census.missing
        fault = missing_index or run.tally[NotFinite].missing
        if not fault:
            return None
        # Where PyTorch refuses the NaN too, --force has no answer to give.
        pytorch_refuses = bool(missing_index) or _pytorch_insists_on_unit_interval(plan, fault.role)
        fixes: tuple[Fix, ...] = ()
        belongs_to_a_row = plan.rules[fault.role] is not Rule.CLASSES  # a class's weight does not
        if plan.options.takes(Options.skip_missing) and belongs_to_a_row:
            fixes = (fix("leave out the rows with a missing value", Options.skip_missing.to(True)),)
        could_be_empty = plan.operands[fault.role].stored_dtype is None  # it was read from text, and not from an array
        message = f"{fault.place} is {'empty or NaN' if could_be_empty else 'NaN'}"
        return Diagnostic(Code.MISSING_VALUE, message, fixes, forceable=not pytorch_refuses, place=fault.first_place)


def _pytorch_insists_on_unit_interval(plan: Plan, role: Role) -> bool:
    """Whether PyTorch refuses any value of this operand that is not in [0, 1], as it does for bce."""
    return any(spec.role == role and valid.enforced and valid.high == 1 for spec, valid in ranged_inputs(plan))


class Infinite(Check):
    """Finds a loss that is infinite or NaN for a reason that no earlier check has named."""

    shared = (NotFinite,)

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Reports an infinite value in an operand or, failing that, a loss or a sum that has overflowed."""
        causes = run.tally[NotFinite]
        if causes.infinite:
            return _infinite_operand(run.plan, causes.infinite)
        cause_is_reported = any(earlier.code in _CAUSES_OF_INFINITY for earlier in run.reported)
        if causes.missing or cause_is_reported:
            return None
        if fault := causes.overflow:
            message = f"the loss of {fault.row} is {fault.value}"
            return overridable_error(Code.INFINITE_VALUE, message).at(fault.first_row)
        if run.plan.loss.is_filter:  # it prints each value, and never their sum
            return None
        if causes.zero_probability:  # ZeroProbability reports it
            return None
        if math.isfinite(run.totals.sum):
            return None
        return overridable_error(Code.INFINITE_VALUE, "the sum of the losses is too large for float64")


def _infinite_operand(plan: Plan, fault: Fault) -> Diagnostic:
    """Reports an infinite value in an operand."""
    fixes = []
    has_soft_labels = plan.loss.takes_indices and not plan.fit.labels_are_indices
    if fault.value == -math.inf and has_soft_labels:  # it masks a class, but a label of 0 times -inf is NaN
        fixes.append(Fix("mask with -1e9, since -inf works only with class indices"))
    message = f"{fault.place} is {fault.value}, so the result is not finite"
    return overridable_error(Code.INFINITE_VALUE, message, *fixes).at(fault.first_place)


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
