"""Whether CTC was given log-probabilities, and targets that its frames can hold."""

from typing import Self

import numpy as np

from lossctl.checks.check import Check, Run
from lossctl.checks.sums import LOGSUMEXP_TOLERANCE
from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, error, fix, overridable_error
from lossctl.core.options import Options
from lossctl.core.roles import Role, Scale
from lossctl.core.words import format_number
from lossctl.engine.block import Block
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import Fault, ScoredBlock, Span
from lossctl.losses.ctc import BLANK, ZERO_INFINITY, lengths
from lossctl.losses.record import ReducedAxes


class CtcOperands(Check):
    """Finds impossible lengths, labels that are no class or the blank, and predictions that are not logs."""

    wrong_lengths: Fault = Fault()
    no_class: Fault = Fault()
    blanks: Fault = Fault()
    labels: Span = Span()
    too_long: Fault = Fault()  # the targets that need more frames than they have
    wrong_logsumexps: Fault = Fault()
    predictions: Span = Span()  # of the blocks with a wrong logsumexp

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return plan.loss.shape.reduces is ReducedAxes.SEQUENCE

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        """Finds a block's lengths, labels and frames that ctc cannot take."""
        block = scored.block
        x, y = block.with_sample_axes(Role.PRED), block.labels  # (samples, frames, classes) and (samples, labels)
        given_frames, given_lengths = block.arrays.get(Role.INPUT_LENGTHS), block.arrays.get(Role.TARGET_LENGTHS)
        frames, target_lengths = lengths(x, y, given_frames, given_lengths)  # as the loss clamps them
        wrong_frames = _wrong_lengths(block, Role.INPUT_LENGTHS, frames)
        wrong_target_lengths = _wrong_lengths(block, Role.TARGET_LENGTHS, target_lengths)

        in_target = np.arange(y.shape[1]) < target_lengths[:, None]  # the other labels are padding
        is_a_class = (y >= 0) & (y < x.shape[2]) & (y % 1 == 0)
        is_blank = y == scored.plan.options.value(BLANK)
        repeats = (in_target[:, 1:] & (y[:, 1:] == y[:, :-1])).sum(axis=1)
        needed_frames = target_lengths + repeats  # a blank must stand between two equal labels
        wrong_logsumexps = Fault() if scored.plan.scale is Scale.LOGITS else _wrong_logsumexps(x, frames, block)
        return cls(
            wrong_lengths=wrong_frames + wrong_target_lengths,
            no_class=Fault.where(in_target & ~is_a_class, y, block, Role.LABELS),
            blanks=Fault.where(in_target & is_blank, y, block, Role.LABELS),
            labels=Span.of(y[in_target]),
            too_long=Fault.where(needed_frames > frames, needed_frames, block, Role.LABELS),
            wrong_logsumexps=wrong_logsumexps,
            predictions=Span.of(x) if wrong_logsumexps else Span(),
        )

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Reports the first fault: in --blank, the lengths, the labels or the predictions."""
        frames, classes = run.plan.fit.row_shape
        blank = run.plan.options.value(BLANK)
        if blank >= classes:
            return error(Code.LABEL_RANGE, f"--blank is {blank}, but the {classes} classes run from 0 to {classes - 1}")
        if self.wrong_lengths:
            return self._impossible_length(frames)
        if self.no_class:
            message = f"{self.no_class.description}, but the classes run from 0 to {classes - 1}"
            return error(Code.LABEL_RANGE, message).at(self.no_class.first_place)
        if self.wrong_logsumexps:
            return self._not_log_probabilities()
        if self.blanks:
            return self._blank_in_a_target(classes)
        if self.too_long and not run.plan.options.value(ZERO_INFINITY):
            return self._target_too_long()
        return None

    def _impossible_length(self, frames: int) -> Diagnostic:
        """Reports a length that is no whole number, or that is beyond the end of its operand."""
        fault = self.wrong_lengths
        limit = f"the {frames:,} frames" if fault.role is Role.INPUT_LENGTHS else "the targets' length"
        message = f"each length must be a whole number, and at most {limit}, but {fault.description}"
        advice = Fix("give the lengths after any downsampling, as numbers of frames and labels")
        return error(Code.SHAPE_MISMATCH, message, advice).at(fault.first_place)

    def _target_too_long(self) -> Diagnostic:
        """Reports a target that its frames cannot hold."""
        needed = format_number(self.too_long.value)
        message = f"the target of {self.too_long.row} needs {needed} frames and has fewer, so its loss is infinite"
        remedy = fix("count such targets as 0", ZERO_INFINITY.to(True))
        return overridable_error(Code.INFINITE_VALUE, message, remedy).at(self.too_long.first_row)

    def _not_log_probabilities(self) -> Diagnostic:
        """Reports a wrong logsumexp, with the fix for probabilities if the values lie in [0, 1], or else for logits."""
        fault = self.wrong_logsumexps
        if self.predictions.low >= 0 and self.predictions.high <= 1:
            remedy = Fix("they are probabilities: take their log first", pytorch="probs.log()")
        else:
            remedy = fix("score them as logits", Options.from_.to(Scale.LOGITS))
        seen = f"the logsumexp of a frame of {fault.row} is {format_number(fault.value)}, not 0"
        message = f"these are not log-probabilities: {seen}"
        return overridable_error(Code.NOT_LOG_PROBS, message, remedy).at(fault.first_row)

    def _blank_in_a_target(self, classes: int) -> Diagnostic:
        """Reports a label that is the blank. If no label is the last class, that may be the model's real blank."""
        fixes = [Fix("if it is padding, give the targets' lengths, or pad with -100")]
        if self.labels.high < classes - 1:
            fixes.insert(0, fix("the blank is the last class", BLANK.to(classes - 1)))
        message = f"{self.blanks.place} is the class of the blank, which cannot be in a target"
        return overridable_error(Code.LABEL_RANGE, message, *fixes).at(self.blanks.first_place)


def _wrong_lengths(block: Block, role: Role, clamped: Array) -> Fault:
    """Finds the given lengths, if there are any, that the loss had to clamp."""
    given = block.arrays.get(role)
    return Fault() if given is None else Fault.where(given != clamped, given, block, role)


def _wrong_logsumexps(x: Array, frames: Array, block: Block) -> Fault:
    """Finds the samples of (samples, frames, classes) with a frame whose logsumexp is not 0. Padding is left out."""
    in_sample = np.arange(x.shape[1]) < frames[:, None]
    logsumexps = np.where(in_sample, np.log(np.exp(x).sum(axis=2)), 0)
    furthest_from_0 = logsumexps[np.arange(len(x)), np.abs(logsumexps).argmax(axis=1)]
    return Fault.where(np.abs(furthest_from_0) > LOGSUMEXP_TOLERANCE, furthest_from_0, block, Role.PRED)
