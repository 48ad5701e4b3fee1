"""Whether kl and poisson were given logs where they take them, and nowhere else."""

from typing import Self

import numpy as np

from lossctl.checks.check import Check, Run, all_hold, error_unless_tiny, in_unit_interval
from lossctl.checks.sums import LOGSUMEXP_TOLERANCE, SUM_TOLERANCE, logsumexp
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Change, Diagnostic, Fix, Setting, fix, overridable_error
from lossctl.core.options import Options, Reduce
from lossctl.core.roles import Role, Scale
from lossctl.core.shapes import squeezed
from lossctl.engine.block import Block
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import Fault, ScoredBlock
from lossctl.losses.distributions import DISTILL, LOG_INPUT, LOG_TARGET

_LARGEST_PROBABILITY = 1.001  # half precision can round 1 up this far
_LARGEST_LOG_RATE = 50  # larger ones are clipped, so that their exp stays finite in a sum
_SMALLEST_RATE = 1e-8  # PyTorch adds this before it takes the log
_DECISIVE_GAIN = 10  # true log-rates reach this log-likelihood ratio with a chance of at most exp(-10)
# A model's rates add up to about as much as the counts do: within this factor, and this many events where few occur.
_RATE_FACTOR, _SPARE_EVENTS = 3, 10


class KlOperands(Check):
    """Finds predictions for kl that are not log-probabilities, and labels that are not what --log-target says."""

    code = Code.NOT_LOG_PROBS
    positive_logs: Fault = Fault()
    leaves_unit_range: bool = False  # some prediction is outside [0, 1], so they are no probabilities either
    is_unnormalised: bool = False
    wrong_labels: Fault = Fault()

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        """Finds a block's log-probabilities that are above 0, and its labels that are out of range."""
        block, x = scored.block, scored.block.pred
        has_positive_logs = scored.plan.scale is Scale.LOG_PROBS and x.max(initial=0) > LOGSUMEXP_TOLERANCE
        if has_positive_logs:
            positive_logs = Fault.where(x > LOGSUMEXP_TOLERANCE, x, block, Role.PRED)
            leaves_unit_range = not all_hold(x, in_unit_interval)
        else:
            positive_logs = Fault()
            leaves_unit_range = bool(x.flat[0] < 0)  # logs are negative, so one value tells them from probabilities
        return cls(
            positive_logs=positive_logs,
            leaves_unit_range=leaves_unit_range,
            is_unnormalised=_starts_unnormalised(block),
            wrong_labels=_labels_out_of_range(block),
        )

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Reports predictions on the wrong scale, such as logits for log-probabilities, or else such labels."""
        if self.is_unnormalised and run.plan.scale is Scale.PROBS:
            message = f"the rows of {run.plan.operands[Role.PRED].title()} do not sum to 1, as probabilities must"
            return overridable_error(Code.NOT_NORMALIZED, message, Fix("divide each row by its sum"))
        if self.positive_logs or self.is_unnormalised:
            diagnostic = self._not_log_probabilities(run)
            # Without --reduction, KlReduction would stop the run. Stop it here instead, with the more useful error.
            return diagnostic if run.plan.options.has(Options.reduction) else diagnostic._replace(level="error")
        return self._wrong_labels(run.plan) if self.wrong_labels else None

    def _wrong_labels(self, plan: Plan) -> Diagnostic:
        """Reports labels that are out of range, with a fix for what they seem to be instead."""
        fault = self.wrong_labels
        seen = fault.description
        if plan.options.value(LOG_TARGET):
            remedy = fix("they are probabilities", LOG_TARGET.to(None))
            message = f"--log-target says that the labels are log-probabilities, but {seen}"
            return overridable_error(self.code, message, remedy).at(fault.first_place)
        are_logits = fault.span.low < 0 and fault.span.high > LOGSUMEXP_TOLERANCE
        remedy = _as_distillation(plan) if are_logits else fix("they are log-probabilities", LOG_TARGET.to(True))
        message = f"the labels must be probabilities, but {seen}"
        return overridable_error(Code.NOT_PROBS, message, remedy).at(fault.first_place)

    def _not_log_probabilities(self, run: Run) -> Diagnostic:
        """Reports predictions that are logits or probabilities, with the fixes that make log-probabilities of them."""
        plan, fault = run.plan, self.positive_logs
        seen = fault.description if fault else "their exp does not sum to 1 in any row"
        labels_are_probabilities = not (self.wrong_labels or plan.options.value(LOG_TARGET))
        if self.leaves_unit_range:  # they are no probabilities either, so they are logits
            message = f"{plan.loss.name} takes log-probabilities, but {seen}"
            fixes = [_log_softmax_first(plan)]
            if self.wrong_labels:  # both operands are logits
                fixes.insert(0, _as_distillation(plan))
        elif _are_two_typed_distributions(plan) and labels_are_probabilities:
            message = "these are two distributions, and the KL divergence has a direction: which one is the true one?"
            fixes = _both_directions(plan)
        else:
            message = f"{plan.loss.name} takes log-probabilities, but the predictions are probabilities: {seen}"
            fixes = [fix("take their log first", *_as_probabilities(plan))]
        diagnostic = error_unless_tiny(run, self.code, message, *fixes)
        return diagnostic.at(fault.first_place) if fault else diagnostic


def _both_directions(plan: Plan) -> list[Fix]:
    """Returns a fix for each direction of the KL divergence of two distributions."""
    settings = _as_probabilities(plan)
    return [
        Fix("the first, for KL(first ‖ second)", Change(settings, swap=True)),
        fix("the second, for KL(second ‖ first), as in PyTorch", *settings),
    ]


def _labels_out_of_range(block: Block) -> Fault:
    """Finds the labels that are no probabilities or, under --log-target, no log-probabilities."""
    y = block.labels
    low, high = (-np.inf, LOGSUMEXP_TOLERANCE) if block.plan.options.value(LOG_TARGET) else (0, _LARGEST_PROBABILITY)
    if low <= y.min(initial=0) and y.max(initial=0) <= high:  # quicker than testing each value
        return Fault()
    return Fault.where((y < low) | (y > high), y, block, Role.LABELS)


def _log_softmax_first(plan: Plan) -> Fix:
    log_target = ", log_target=True" if plan.options.value(LOG_TARGET) else ""
    line = f'F.kl_div(F.log_softmax(logits, -1), labels.float(), reduction="batchmean"{log_target})'
    return Fix("take their log-softmax first", pytorch=line)


def _is_one_distribution(plan: Plan) -> bool:
    """Tells whether each operand is a single row or column, and no batch."""
    return len(squeezed(plan.fit.pred_shape)) <= 1


def _are_two_typed_distributions(plan: Plan) -> bool:
    """Tells whether the operands are two distributions that were written out, and no tensors from a model."""
    return _is_one_distribution(plan) and plan.operands[Role.PRED].stored_dtype is None


def _as_probabilities(plan: Plan) -> tuple[Setting, ...]:
    """Returns the settings with which kl gives the KL divergence of probabilities, unless a reduction was chosen."""
    settings = [Options.from_.to(Scale.PROBS)]
    if not plan.options.has(Options.reduction):
        settings.append(Options.reduction.to(Reduce.SUM if _is_one_distribution(plan) else Reduce.BATCHMEAN))
    return tuple(settings)


def _as_distillation(plan: Plan) -> Fix:
    """Returns the fix that scores two sets of logits with distill, whose classes are on the last axis as kl's are."""
    axis = Options.class_axis.to(-1 if len(plan.fit.pred_shape) > 2 else None)
    return fix("use distill, which takes a student's logits and a teacher's", axis, loss=DISTILL.name)


def _starts_unnormalised(block: Block) -> bool:
    """Tells whether no row of predictions is a distribution, though each row of labels is. It tests the first block.

    kl takes any shape, so the predictions need only sum to 1 along the last axis if the labels do.
    """
    plan = block.plan
    is_first_block = block.first_row == 0 and block.first_column == 0
    if not is_first_block:
        return False
    classes = plan.fit.pred_shape[-1] if plan.fit.pred_shape else 1
    holds_whole_rows = block.pred.size % classes == 0  # a long row is split over several blocks
    if classes == 1 or not holds_whole_rows:
        return False
    x, y = block.pred.reshape(-1, classes), block.labels.reshape(-1, classes)
    label_probabilities = np.exp(y) if plan.options.value(LOG_TARGET) else y
    labels_sum_to_one = (np.abs(label_probabilities.sum(axis=1) - 1) <= SUM_TOLERANCE).all()
    if not labels_sum_to_one:
        return False
    log_predictions = np.log(x) if plan.scale is Scale.PROBS else x
    return bool((np.abs(logsumexp(log_predictions)) > LOGSUMEXP_TOLERANCE).all())


class NegativeRate(Check):
    """Finds a negative prediction for poisson under --no-log-input, whose logarithm is NaN."""

    code = Code.NEGATIVE_RATE
    negative: Fault = Fault()

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return super().applies(plan) and not plan.options.value(LOG_INPUT)

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        return cls(negative=Fault.where(scored.block.pred < 0, scored.block.pred, scored.block, Role.PRED))

    def diagnose(self, run: Run) -> Diagnostic | None:
        if not self.negative:
            return None
        message = f"a rate cannot be negative, but {self.negative.description}"
        remedy = fix("they are log-rates", LOG_INPUT.to(None))
        return overridable_error(self.code, message, remedy).at(self.negative.first_place)


class NotLogRates(Check):
    """Finds predictions for poisson that explain the counts far better as rates than as the log-rates that it takes."""

    code = Code.NOT_LOG_RATES
    has_negatives: bool = False
    gain: float = 0.0  # the loss as log-rates, less that as rates
    sum_of_predictions: float = 0.0
    sum_of_counts: float = 0.0

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return super().applies(plan) and not plan.options.has(LOG_INPUT)

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        """Scores a block twice, as log-rates and as rates. A negative prediction rules out rates at once."""
        x, y = scored.block.pred, scored.block.labels
        if not all_hold(x, lambda values: values >= 0):
            return cls(has_negatives=True)
        log_rates = x.clip(0, _LARGEST_LOG_RATE)
        loss_as_log_rates = np.exp(log_rates) - y * log_rates
        loss_as_rates = x - y * np.log(x + _SMALLEST_RATE)
        gain = float((loss_as_log_rates - loss_as_rates).sum())
        return cls(gain=gain, sum_of_predictions=float(x.sum()), sum_of_counts=float(y.sum()))

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Reports predictions that fit the counts far better as rates, and whose sum is near the sum of the counts."""
        predicted, observed = self.sum_of_predictions, self.sum_of_counts
        on_the_scale_of_the_counts = observed / _RATE_FACTOR <= predicted <= _RATE_FACTOR * observed + _SPARE_EVENTS
        are_rates = not self.has_negatives and self.gain > _DECISIVE_GAIN and on_the_scale_of_the_counts
        if not are_rates:
            return None
        values, title = run.totals.values, run.plan.operands[Role.PRED].title()
        means = f"its mean is {predicted / values:.4g}, and that of the counts {observed / values:.4g}"
        return overridable_error(
            self.code,
            f"{title} seems to hold rates ({means}), but {run.plan.loss.name} takes their logs",
            fix("score them as rates", LOG_INPUT.to(False)),
            fix("they really are log-rates", LOG_INPUT.to(True)),
        )
