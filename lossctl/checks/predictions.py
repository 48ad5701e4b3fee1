"""Whether the predictions for a softmax are what the loss takes: logits, probabilities or log-probabilities."""

import os
from typing import Self

import numpy as np

from lossctl.checks.check import (
    LOW_TEMPERATURE,
    WIDE_SPREAD,
    Check,
    Run,
    all_hold,
    corner,
    error_unless_tiny,
    in_unit_interval,
)
from lossctl.checks.sums import (
    LOGSUMEXP_TOLERANCE,
    PROBED_CLASSES,
    logsumexp,
    normalized_axis,
    sum_tolerance,
    sums_along_other_axes,
)
from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Change, Diagnostic, Fix, fix, overridable_error, warning
from lossctl.core.options import Options
from lossctl.core.roles import Role, Scale
from lossctl.core.words import format_number
from lossctl.engine.block import Block
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import Fault, ScoredBlock, Span, Statistic
from lossctl.losses.classes import CE
from lossctl.losses.numerics.activations import log_softmax, row_sums, zero_or_one

_TYPED_SUM_TOLERANCE = 0.0101  # lets 0.33,0.33,0.33 pass for probabilities
_ROWS_FOR_A_LOGSUMEXP = 4  # enough to see whether a block holds log-probabilities over its classes
_ROWS_TO_SUSPECT_A_SIGMOID = 30  # fewer rows of logits can all lie in [0, 1] by chance


class RowSums(Statistic):
    """The evidence on whether the rows of predictions are probabilities, their logs, or neither."""

    are_no_probabilities: bool = False  # some value is outside [0, 1], or the user has said that they are none
    has_fractions: bool = False  # values between 0 and 1
    span: Span = Span()  # of the values, while all are in [0, 1]
    sums: Span = Span()
    wrong_sums: Fault = Fault()
    wrong_logsumexps: Fault = Fault()
    along_other_axes: Array | float = 0.0  # gathered only where the rows themselves are not normalised

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        """Tests whether a block's rows are normalised: as probabilities if they may be such, and otherwise as logs."""
        plan, block, x = scored.plan, scored.block, scored.block.pred
        if plan.options.from_ is Scale.LOGITS or plan.options.normalize:  # the user has said what the values are
            return cls(are_no_probabilities=True)
        wrong_logsumexps = _wrong_logsumexps(block) if plan.scale is Scale.LOG_PROBS else Fault()
        if plan.scale is Scale.PROBS or all_hold(x, in_unit_interval):
            return cls._of_probabilities(block, wrong_logsumexps)
        return cls._of_logs(block, wrong_logsumexps)

    @classmethod
    def _of_logs(cls, block: Block, wrong_logsumexps: Fault) -> Self:
        """Gathers the sums along the other axes, if a block may come from a log-softmax along one of those."""
        x = block.pred
        if block.plan.scale is Scale.LOG_PROBS:
            may_be_along_another_axis = bool(wrong_logsumexps)
        else:  # logits need not be normalised, so they are suspect only if they look like logs
            may_be_along_another_axis = _are_unnormalised_logs(x)
        if not may_be_along_another_axis:
            return cls(are_no_probabilities=True)
        along_other_axes = sums_along_other_axes(block, np.exp(x[:, :PROBED_CLASSES]))
        return cls(are_no_probabilities=True, wrong_logsumexps=wrong_logsumexps, along_other_axes=along_other_axes)

    @classmethod
    def _of_probabilities(cls, block: Block, wrong_logsumexps: Fault) -> Self:
        """Gathers the sums of a block's rows and, if any of those is not 1, the sums along the other axes too."""
        plan, x = block.plan, block.pred
        sums = row_sums(x)
        is_wrong = np.abs(sums - 1) > sum_tolerance(plan, Role.PRED, plan.fit.width)
        wrong_sums = Fault.where(is_wrong, sums, block, Role.PRED)
        # `has_fractions` and `span` are evidence of a softmax or a sigmoid where the loss expects none.
        are_unexpected = plan.scale is not Scale.PROBS
        return cls(
            has_fractions=are_unexpected and not all_hold(x, zero_or_one),
            span=Span.of(x) if are_unexpected else Span(),
            sums=Span.of(sums),
            wrong_sums=wrong_sums,
            wrong_logsumexps=wrong_logsumexps,
            along_other_axes=sums_along_other_axes(block, x) if wrong_sums else 0.0,
        )

    @property
    def all_in_unit_interval(self) -> bool:
        """Whether there are predictions, and all lie in [0, 1]."""
        return bool(self.span) and not self.are_no_probabilities

    @property
    def sum_closely_to_one(self) -> bool:
        """Whether every row sums to 1 with no allowance for the decimals that it was saved with."""
        return max(1 - self.sums.low, self.sums.high - 1) <= _TYPED_SUM_TOLERANCE

    def are_probabilities(self, run: Run) -> bool:
        """Tells whether all rows are distributions. Typed rows, such as 0.9,0.2, get no allowance for rounding."""
        if not self.all_in_unit_interval or self.wrong_sums:
            return False
        return self.sum_closely_to_one or not run.is_tiny


def _wrong_logsumexps(block: Block) -> Fault:
    """Finds the rows of a block whose logsumexp is not 0."""
    x = block.pred
    wrong = np.abs(logsumexp(x)) > LOGSUMEXP_TOLERANCE
    if not wrong.any():
        return Fault()
    # The quick logsumexp may have overflowed, so the value for the message is taken again in a way that cannot.
    stable_logsumexps = x.max(axis=1) - log_softmax(x).max(axis=1)  # as log_softmax(x) is x - logsumexp(x)
    return Fault.where(wrong, stable_logsumexps, block, Role.PRED)


def _are_unnormalised_logs(x: Array) -> bool:
    """Tells whether a block starts as log-probabilities do, at 0 or less, although its rows are not normalised."""
    if not (corner(x) <= 0).all():
        return False
    return bool((np.abs(logsumexp(x[:_ROWS_FOR_A_LOGSUMEXP])) > LOGSUMEXP_TOLERANCE).any())


class SoftmaxAxis(Check):
    """Finds predictions that were normalised along another axis than the class axis, such as the batch."""

    shared = (RowSums,)

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return SoftmaxTwice.applies(plan) or NotNormalized.applies(plan)

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Reports an axis along which the predictions sum to 1, unless they do so along the classes too."""
        plan, sums = run.plan, run.tally[RowSums]
        axis = normalized_axis(plan, Role.PRED, sums.along_other_axes)
        are_log_probabilities = plan.scale is Scale.LOG_PROBS and not sums.wrong_logsumexps
        if axis is None or sums.are_probabilities(run) or are_log_probabilities:
            return None
        across = "the batch" if axis == 0 else f"axis {axis}"
        message = f"{plan.operands[Role.PRED].title()} is normalised across {across}, and not across the classes"
        are_logs = sums.are_no_probabilities  # outside [0, 1], it is their exp that sums to 1 along the axis
        function = "log_softmax" if are_logs else "softmax"
        class_axis = plan.fit.class_axis
        remedy = Fix(f"take the softmax along axis {class_axis}", pytorch=f"F.{function}(logits, dim={class_axis})")
        return error_unless_tiny(run, Code.SOFTMAX_AXIS, message, remedy)


class SoftmaxTwice(Check):
    """Finds the output of a softmax, or of a sigmoid, where logits belong."""

    code = Code.SOFTMAX_TWICE
    shared = (RowSums,)

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Reports logits that all lie in [0, 1]: as a softmax's output if the rows sum to 1, or else as a sigmoid's."""
        plan, sums = run.plan, run.tally[RowSums]
        if plan.scale is not Scale.LOGITS or not sums.all_in_unit_interval:
            return None
        if plan.fit.width == 1:  # one class has an error of its own
            return None
        return _softmax_output(run, sums) if sums.are_probabilities(run) else _sigmoid_output(run, sums)


def _softmax_output(run: Run, sums: RowSums) -> Diagnostic:
    """Reports logits whose rows are distributions."""
    plan = run.plan
    total = "1" if sums.sum_closely_to_one else "about 1"
    seen = f"{plan.operands[Role.PRED].title()} holds probabilities (each row is in [0, 1] and sums to {total})"
    message = f"{seen}, but {plan.loss.name} takes logits"
    fixes = _fix_for_probabilities(plan), _insist_on_logits(plan)
    if sums.has_fractions:
        return overridable_error(Code.SOFTMAX_TWICE, message, *fixes)
    # A few rows of only 0 and 1, such as [1, 0], may well be typed logits.
    return error_unless_tiny(run, Code.SOFTMAX_TWICE, message, *fixes)


def _sigmoid_output(run: Run, sums: RowSums) -> Diagnostic | None:
    """Warns of logits that all lie in [0, 1], if they are too many and too widely spread for that to be chance."""
    plan = run.plan
    if not plan.options.takes(Options.from_):  # the user would have no way to silence the warning
        return None
    are_many = run.totals.rows >= _ROWS_TO_SUSPECT_A_SIGMOID
    are_spread = sums.span.high - sums.span.low > WIDE_SPREAD
    may_be_cosines = plan.options.temperature < LOW_TEMPERATURE
    if not (are_many and are_spread) or may_be_cosines:
        return None
    title = plan.operands[Role.PRED].title()
    message = f"all of {title} lies in [0, 1], as after a sigmoid, but {plan.loss.name} takes logits"
    drop = Fix("drop the model's last sigmoid", pytorch="torch.logit(probs)")
    return warning(Code.SIGMOID_BEFORE_SOFTMAX, message, drop, _insist_on_logits(plan))


def _insist_on_logits(plan: Plan) -> Fix:
    setting = Options.from_.to(Scale.LOGITS) if plan.options.takes(Options.from_) else Options.force.to(True)
    return fix("they really are logits", setting)


def _fix_for_probabilities(plan: Plan) -> Fix:
    """Returns the fix for probabilities that were given to a loss or a filter that takes logits."""
    if plan.loss.is_filter and plan.loss.on_probabilities:  # log-softmax, of which only the log is left to do
        return fix("take only their log", Options.class_axis.to(None), loss=plan.loss.on_probabilities)
    if plan.loss.is_filter:
        return Fix("leave this step out, since it has been applied already")
    if plan.loss.has_teacher:
        return Fix("give it the student's logits, or the log of these")
    as_given = Options.from_.to(Scale.PROBS), Options.temperature.to(None)
    return fix("score them as probabilities", *as_given, loss=_loss_that_takes_from(plan))


def _loss_that_takes_from(plan: Plan) -> str:
    """Names the loss itself if --from can tell it what the predictions are, and otherwise ce, which can be told."""
    return plan.loss.own_name if plan.options.takes(Options.from_) else CE.name


class TeacherProbabilities(Check):
    """Finds a teacher's probabilities where its logits belong, and a teacher that was given before its student."""

    has_logits: bool = False

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return plan.loss.has_teacher

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        y = scored.block.labels
        are_probabilities = all_hold(y, in_unit_interval) and (np.abs(row_sums(y) - 1) <= _TYPED_SUM_TOLERANCE).all()
        return cls(has_logits=not are_probabilities)

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Reports operands whose names say that the teacher comes first, or else a teacher's probabilities."""
        first, second = run.plan.operands[Role.PRED], run.plan.operands[Role.LABELS]
        first_name = os.path.basename(first.selector or first.name).lower()
        second_name = os.path.basename(second.selector or second.name).lower()
        if "teacher" in first_name and "student" in second_name:
            message = f"distill takes the student first, but it was given {first.title()} and then {second.title()}"
            return overridable_error(Code.SWAPPED, message, Fix("swap them", Change(swap=True)))
        if self.has_logits or not run.totals.rows:
            return None
        message = f"{second.title()} holds probabilities, but distill takes the teacher's logits"
        remedy = Fix("give it the log of those probabilities", pytorch="labels.log()")
        return overridable_error(Code.SOFTMAX_TWICE, message, remedy)


class NotNormalized(Check):
    """Finds probabilities that do not sum to 1, and log-probabilities whose logsumexp is not 0."""

    code = Code.NOT_NORMALIZED
    shared = (RowSums,)

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Reports the first row that is not normalised, with a fix for what its values seem to be."""
        sums = run.tally[RowSums]
        if run.plan.scale is Scale.PROBS and sums.wrong_sums:
            fault = sums.wrong_sums
            message = f"probabilities must sum to 1, but {fault.row} sums to {format_number(fault.value)}"
            remedy = fix("rescale each row", Options.normalize.to(True))
            return error_unless_tiny(run, self.code, message, remedy).at(fault.first_row)
        fault = sums.wrong_logsumexps  # it is gathered only for log-probabilities
        if not fault:
            return None
        seen = f"the logsumexp of {fault.row} is {format_number(fault.value)}, not 0"
        if sums.are_probabilities(run):
            message = f"these are probabilities, not log-probabilities: {seen}"
            remedy = fix("take their log first", Options.from_.to(Scale.PROBS), loss=_loss_that_takes_from(run.plan))
        else:
            message = f"these are not log-probabilities: {seen}"
            remedy = fix("score them as logits", Options.from_.to(None), loss=_loss_that_takes_from(run.plan))
        return error_unless_tiny(run, Code.NOT_LOG_PROBS, message, remedy).at(fault.first_row)
