"""Valid labels that fit far better one class lower, or one position earlier or later. Judged on a sample."""

import math
import os
import re
from typing import Self

import numpy as np

from lossctl.checks.check import Check, Run, sampled_rows
from lossctl.checks.labels import COUNT_FROM_ONE, labels_as_positions_fix
from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, fix, note, overridable_error, warning
from lossctl.core.options import Options
from lossctl.core.roles import Role, Scale
from lossctl.core.words import joined_names, listed, quoted
from lossctl.engine.labels import LabelCensus
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import ScoredBlock, Statistic
from lossctl.read.names import INPUT_IDS

_SHIFT = fix("score each position against the next label", Options.shift.to(True))
_MAYBE_THE_INPUT = r"(?i)(.*\.)?(tokens|token_ids)|input_ids\.(npy|pt)"  # keys and files

# These are shares of a uniform guess's loss, which is the log of the number of classes.
_PREDICTED_AT_ALL, _WELL_PREDICTED, _ALL_BUT_CERTAIN = 0.8, 0.5, 0.2
# These are the shares of the loss that other labels must take off. A language model's loss stays high even when right.
_GAIN_FROM_ONE, _GAIN_FROM_SHIFT = 0.5, 0.25
_SMALLEST_VOCABULARY = 20  # the amino acids; fewer classes are likelier the tags of a token classifier
_STANDARD_ERRORS = 3  # a smaller gain may be chance
_LOWEST_LOSS = -0.1  # no true loss is negative, so below this the predictions are not what they were said to be
# Among a thousand classes no one guesses right by chance, so fewer rows are evidence enough.
_FEWEST_ROWS, _MANY_CLASSES, _FEWEST_ROWS_OF_MANY_CLASSES = 30, 1000, 8


class Rescoring(Statistic):
    """The loss of some rows against their own labels, and how much lower it is against other labels."""

    rows: int = 0
    loss: float = 0.0  # as given
    gain: float = 0.0  # how much less the other labels give
    squared_gain: float = 0.0

    @classmethod
    def with_labels(cls, scored: ScoredBlock, rows: Array, labels: Array) -> Self:
        """Scores the block's rows with the indices `rows` against `labels`, in place of their own.

        The loss is logsumexp(row) - row[label], so another label changes it by just the difference of two scores.
        """
        plan, x, terms = scored.plan, scored.block.pred, scored.terms
        given_scores = x[rows, scored.block.labels[rows]].astype(np.float64)  # (rows,), as are all below
        other_scores = x[rows, labels].astype(np.float64)
        if plan.scale is Scale.PROBS:
            gains = np.log(other_scores / given_scores)
        else:
            gains = (other_scores - given_scores) / plan.options.temperature
        weights = 1 if terms.weight is None else np.broadcast_to(terms.weight, terms.loss.shape)[rows]
        # `terms.loss` is already weighted, and may be in bits. Undo both, since the gains are unweighted nats.
        losses = terms.loss[rows] / weights / plan.unit_factor
        is_finite = np.isfinite(gains) & np.isfinite(losses)
        losses, gains = losses[is_finite], gains[is_finite]
        squared_gain = float(gains @ gains)
        return cls(rows=len(gains), loss=float(losses.sum()), gain=float(gains.sum()), squared_gain=squared_gain)

    @property
    def mean_loss(self) -> float:
        return self.loss / max(self.rows, 1)

    @property
    def mean_gain(self) -> float:
        return self.gain / max(self.rows, 1)

    def describe_clear_gain(self, plan: Plan, share: float) -> str | None:
        """Says how far the other labels lower the loss, or returns None unless that is clear evidence for them.

        They must take off `share` of the loss, beyond chance, and leave it well below that of a uniform guess.
        """
        classes = plan.fit.width
        fewest_rows = _FEWEST_ROWS_OF_MANY_CLASSES if classes >= _MANY_CLASSES else _FEWEST_ROWS
        if self.rows < fewest_rows:
            return None
        gain = self.mean_gain
        variance = max(self.squared_gain / self.rows - gain * gain, 0)
        is_beyond_chance = gain > _STANDARD_ERRORS * math.sqrt(variance / self.rows)
        is_large = gain > share * self.mean_loss
        remaining = self.mean_loss - gain
        beats_a_uniform_guess = _LOWEST_LOSS < remaining < _PREDICTED_AT_ALL * math.log(classes)
        if is_large and is_beyond_chance and beats_a_uniform_guess:
            return f"on {self.rows:,} rows, the loss falls from {self.mean_loss:.4g} to {remaining:.4g}"
        return None


class OneBased(Check):
    """Finds labels that count from 1, where the last class never occurs and so no label is out of range."""

    code = Code.ONE_BASED
    one_lower: Rescoring = Rescoring()

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return super().applies(plan) and plan.fit.labels_are_indices and not plan.options.one_based

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        """Scores a sample of the block against its labels less 1, unless some label is 0."""
        count = sampled_rows(scored.block)
        if not count or scored.statistic(LabelCensus).valid.low < 1:
            return cls()
        return cls(one_lower=Rescoring.with_labels(scored, np.arange(count), scored.block.labels[:count] - 1))

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Reports labels that could mean either of two columns, or else labels that seem to count from 1."""
        if not run.totals.rows:
            return None
        return _numbers_or_positions(run) or self._better_counted_from_one(run)

    def _better_counted_from_one(self, run: Run) -> Diagnostic | None:
        """Warns if the labels are plain indices, none of them is 0, and subtracting 1 makes them fit far better."""
        if run.plan.classes.matched or run.label_census.valid.low < 1:
            return None
        if gain := self.one_lower.describe_clear_gain(run.plan, _GAIN_FROM_ONE):
            return warning(self.code, f"no label is 0, and they fit far better counted from 1: {gain}", COUNT_FROM_ONE)
        return None


def _numbers_or_positions(run: Run) -> Diagnostic | None:
    """Asks whether a label is the number in a column's name or the position of a column, if it could be either.

    Beside the columns p1, p2 and p3, the labels 1 and 2 may stand for p1 and p2, or count from 0 and mean p2 and p3.
    """
    plan, classes = run.plan, run.plan.classes
    if not classes.unsure:
        return None
    first_column, last_column = run.label_census.valid.ends  # the census has each label as its column's index
    lowest_label, highest_label = classes.numbers[int(first_column)], classes.numbers[int(last_column)]
    are_valid_as_positions = lowest_label >= 0 and highest_label < plan.fit.width
    if not are_valid_as_positions:
        return None
    message = f"the columns are numbered {listed(classes.names)}, so a label may be such a number, or a position from 0"
    by_number = fix("match the labels with the columns' numbers", Options.classes.to(joined_names(classes.names)))
    return overridable_error(Code.ONE_BASED, message, by_number, labels_as_positions_fix(plan))


class Shift(Check):
    """Finds labels that belong one position later or earlier.

    A label that only repeats its neighbour, as padding does, says nothing here and is left out.
    """

    code = Code.UNSHIFTED
    later: Rescoring = Rescoring()
    earlier: Rescoring = Rescoring()

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return super().applies(plan) and plan.fit.labels_are_indices and len(plan.positions_shape) in (1, 2)

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        """Takes pairs of neighbouring positions from a sample of the block, and scores each on the other's label."""
        block, count = scored.block, sampled_rows(scored.block)
        if count < 2:
            return cls()
        rows_in_tile = np.arange(count) if block.counted_rows is None else block.counted_rows[:count]
        row_numbers = block.first_row + rows_in_tile
        labels = block.labels[:count]
        next_is_adjacent = row_numbers[1:] == row_numbers[:-1] + 1  # no ignored row stood between them
        next_starts_a_sequence = row_numbers[1:] % scored.plan.positions_shape[-1] == 0
        next_label_differs = labels[1:] != labels[:-1]
        firsts = np.flatnonzero(next_is_adjacent & ~next_starts_a_sequence & next_label_differs)  # of each pair
        return cls(
            later=Rescoring.with_labels(scored, firsts, labels[firsts + 1]),
            earlier=Rescoring.with_labels(scored, firsts + 1, labels[firsts]),
        )

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Asks for --shift if the labels are the model's own input. Otherwise it goes by how well the labels fit."""
        input_name = _input_that_the_labels_copy(run)
        if input_name is None:
            return self._better_with_neighbouring_labels(run.plan)
        if run.plan.options.shift:
            return None
        seen = f"the labels are the model's input, {quoted(input_name)}"
        as_they_are = Fix("if they were shifted before they were saved, --force scores them as they stand")
        message = f"{seen}, so each position must predict the next of them"
        return overridable_error(self.code, message, _SHIFT, as_they_are)

    def _better_with_neighbouring_labels(self, plan: Plan) -> Diagnostic | None:
        """Warns if the positions predict the next label, or the one before, far better than their own."""
        if not self._favours_one_neighbour(plan):
            return None
        later_gain = self.later.describe_clear_gain(plan, _GAIN_FROM_SHIFT)
        if later_gain and not plan.options.shift:
            message = f"each position predicts the next label far better than its own: {later_gain}"
            return warning(self.code, message, _SHIFT)
        earlier_gain = self.earlier.describe_clear_gain(plan, _GAIN_FROM_SHIFT)
        if not earlier_gain:
            return None
        if plan.options.shift:
            remedy = fix("the labels are shifted already", Options.shift.to(None))
        else:
            remedy = Fix("shift the labels only once, unless the model is untrained and merely echoes its input")
        message = f"each position predicts the label before its own far better: {earlier_gain}"
        return warning(Code.SHIFTED_TWICE, message, remedy)

    def _favours_one_neighbour(self, plan: Plan) -> bool:
        """Whether the gain points to one side. A model that is just confidently wrong gains from any other label."""
        smaller_gain, larger_gain = sorted((self.later.mean_gain, self.earlier.mean_gain))
        one_gains_twice_as_much = larger_gain >= 2 * smaller_gain
        loss_on_next_label = self.later.mean_loss - self.later.mean_gain
        # A wrong model would not be nearly certain of the next label, so that is enough whatever the other side gains.
        next_is_certain = loss_on_next_label <= _ALL_BUT_CERTAIN * math.log(plan.fit.width)
        return one_gains_twice_as_much or next_is_certain


class TakenAsShifted(Check):
    """Notes that no shift was made, where the model predicts too little for `Shift` to tell whether one is needed."""

    def diagnose(self, run: Run) -> Diagnostic | None:
        if not may_need_shift(run.plan) or _beats_a_uniform_guess(run, _PREDICTED_AT_ALL):
            return None
        return note(Code.UNSHIFTED, "took the labels as already shifted; if they are the model's input, add --shift")


def _beats_a_uniform_guess(run: Run, share: float) -> bool:
    """Whether the loss is below this share of what equal probabilities for all classes would give."""
    uniform_guess = math.log(run.plan.fit.width) * run.plan.unit_factor * run.totals.denominator
    return run.totals.sum < share * uniform_guess


def may_need_shift(plan: Plan) -> bool:
    """Whether these may be a language model's (batch, time, vocabulary) from a file, scored with no --shift."""
    loss, fit = plan.loss, plan.fit
    if Code.UNSHIFTED not in loss.checks or plan.options.shift or _is_from_a_script(plan):
        return False
    is_batch_time_classes = len(fit.pred_shape) == 3 and fit.class_axis == 2 and fit.pred_shape[1] > 1
    is_perplexity = loss.of_log_probs is not None  # the one loss that also takes each token's log-probability
    classes_are_tokens = is_perplexity or fit.width >= _SMALLEST_VOCABULARY
    return is_batch_time_classes and classes_are_tokens and fit.labels_are_indices


def _is_from_a_script(plan: Plan) -> bool:
    """Whether `lossctl run` captured these values. It sees for itself what the script feeds its model."""
    return plan.input_part.batch is not None


def _input_that_the_labels_copy(run: Run) -> str | None:
    """Returns the name of a language model's input, such as input_ids, if the labels are just those tokens.

    It goes mostly by names, since the loss of an untrained model is the same whether its labels are shifted or not.
    """
    plan, labels = run.plan, run.plan.operands[Role.LABELS]
    labels_are_text = bool(labels.vocabulary)  # and so no token ids
    if _is_from_a_script(plan) or labels_are_text:
        return None
    labels_name = labels.columns[0] if labels.columns else os.path.basename(labels.name)
    if re.fullmatch(INPUT_IDS, labels_name):
        return labels_name
    if re.fullmatch(_MAYBE_THE_INPUT, labels_name) and not plan.options.shift:
        # "tokens" may also be the model's output. A low loss shows that, but only in a run without --shift.
        return None if _beats_a_uniform_guess(run, _WELL_PREDICTED) else labels_name
    return _name_of_equal_input_ids(plan)


def _name_of_equal_input_ids(plan: Plan) -> str | None:
    """Returns the name of the file's column of input ids, if its first rows equal the labels wherever those count."""
    labels = plan.operands[Role.LABELS]
    input_ids = plan.binding.metadata.input_ids
    is_scored = labels.sample >= 0  # padding is negative, such as -100
    if input_ids is None or input_ids.sample.shape != is_scored.shape or not is_scored.any():
        return None
    are_equal = (input_ids.sample == labels.sample)[is_scored].all()
    return input_ids.columns[0] if are_equal else None
