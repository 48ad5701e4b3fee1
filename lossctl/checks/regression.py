"""Mistakes with real values, and with the scores of scikit-learn."""

import math
import os
import re
from typing import Self

import numpy as np

from lossctl.checks.check import Check, Run, all_hold, sampled_rows
from lossctl.checks.labels import swap_fix
from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, fix, overridable_error, warning
from lossctl.core.options import Options
from lossctl.core.roles import Role
from lossctl.core.words import counted
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import Fault, First, ScoredBlock
from lossctl.losses.numerics.activations import zero_or_one
from lossctl.read.names import Meaning, meaning_of
from lossctl.read.operand import Operand

# The sample for ScaleMismatch, which is ample for a mean, a spread and a correlation.
_SAMPLED_VALUES, _SAMPLED_COLUMNS = 4096, 64
_FEWEST_PAIRS = 10  # on fewer, a correlation means nothing
_MANY_PAIRS = 40
_CORRELATION_OF_FEW, _CORRELATION_OF_MANY = 0.85, 0.6  # unrelated values almost never reach these, below and from 40
# A cautious model has a smaller spread than its labels, but their mean. Each of these is beyond such a model.
_EXTREME_RATIO = 20  # of the two spreads
_LARGE_RATIO, _SHIFT_AT_A_LARGE_RATIO = 4, 0.5  # a shift is the distance of the means, in the wider spread
_EXTREME_SHIFT = 8
_WIDER_THAN_THE_LABELS = 5
_SHARE_OF_COLUMNS = 0.5  # a scaler applies to all the columns, and one odd column is no sign of it

_COLUMNS_FOR_SWAPS = 16  # enough to see whether an operand is whole numbers
_FEWEST_INTEGERS = 20  # a shorter list may have been typed, with round predictions
_SHARE_OF_FRACTIONS = 0.8  # nearly all of a model's outputs have decimals
_FLOAT_ERROR = 1e-9  # by which a clipped loss may fall short of its limit


class ScaleMismatch(Check):
    """Finds predictions that follow the labels closely but on another scale, as when a scaler was not undone."""

    code = Code.SCALE_MISMATCH
    sample: First[tuple[Array, Array]] = First()  # predictions and labels from the first block, as (rows, columns)

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        """Keeps an even sample of the first block's predictions and labels, and nothing of later blocks."""
        block = scored.block
        is_first_block = block.first_row == 0 and block.first_column == 0 and scored.plan.part_number == 0
        if not is_first_block or block.pred.size < _FEWEST_PAIRS:
            return cls()
        columns = min(block.pred.shape[1], _SAMPLED_COLUMNS)
        step = max(len(block.pred) * columns // _SAMPLED_VALUES, 1)
        x, y = block.pred[::step, :columns], block.labels[::step, :columns]
        return cls(sample=First((x.astype(float), y.astype(float))))

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Warns if the predictions of most columns are correlated with the labels, but differ in mean or spread."""
        if self.sample.value is None:
            return None
        x, y = self.sample.value
        if len(x) < _FEWEST_PAIRS:  # too few rows to judge each column, so all the values count as one
            x, y = x.reshape(-1, 1), y.reshape(-1, 1)
        mismatched = _follow_closely(x, y) & _differ_in_scale(x, y)
        if mismatched.mean() < _SHARE_OF_COLUMNS:
            return None
        column = int(mismatched.argmax())  # the first such column is the example
        pred, labels = (f"{values[:, column].mean():.3g} ± {values[:, column].std():.3g}" for values in (x, y))
        message = f"the predictions ({pred}) follow the labels ({labels}) closely, but on another scale"
        advice = Fix("undo the scaler or the log on one of them, as with inverse_transform")
        return warning(self.code, message, advice)


def _follow_closely(x: Array, y: Array) -> Array:
    """Tells for each column of (rows, columns) whether predictions and labels are correlated beyond chance."""
    covariance = ((x - x.mean(axis=0)) * (y - y.mean(axis=0))).mean(axis=0)
    correlation = covariance / (x.std(axis=0) * y.std(axis=0))
    return correlation > (_CORRELATION_OF_MANY if len(x) >= _MANY_PAIRS else _CORRELATION_OF_FEW)


def _differ_in_scale(x: Array, y: Array) -> Array:
    """Tells for each column of (rows, columns) whether the predictions' mean or spread is far from the labels'."""
    pred_spread, label_spread = x.std(axis=0), y.std(axis=0)
    wider = np.maximum(pred_spread, label_spread)
    ratio = wider / np.minimum(pred_spread, label_spread)
    shift = np.abs(x.mean(axis=0) - y.mean(axis=0)) / wider
    spreads_are_far_apart = ratio > _EXTREME_RATIO  # as metres against millimetres
    means_are_far_apart = shift > _EXTREME_SHIFT  # as Celsius against Kelvin
    both_differ = (ratio > _LARGE_RATIO) & (shift > _SHIFT_AT_A_LARGE_RATIO)  # as standardised values against raw ones
    pred_is_far_wider = pred_spread > _WIDER_THAN_THE_LABELS * label_spread  # caution only ever narrows predictions
    return spreads_are_far_apart | means_are_far_apart | both_differ | pred_is_far_wider


class SwappedScores(Check):
    """Finds two operands in scikit-learn's order, labels first, for a score in which the order matters.

    Their names show it, or that only the first is all whole numbers.
    """

    integer_predictions: int = 0
    fractional_labels: int = 0
    values: int = 0  # in the sample

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return plan.loss.order_matters

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        sample = np.s_[: sampled_rows(scored.block), :_COLUMNS_FOR_SWAPS]
        x, y = scored.block.pred[sample], scored.block.labels[sample]
        return cls(integer_predictions=int((x % 1 == 0).sum()), fractional_labels=int((y % 1 > 0).sum()), values=x.size)

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Reports a swap if the first operand is named as labels, or if it alone is all whole numbers."""
        plan = run.plan
        if len(plan.request.operands) == 1:  # the columns of one table have no order to mistake
            return None
        pred, labels = plan.operands[Role.PRED], plan.operands[Role.LABELS]
        order = f"{plan.loss.name} takes the predictions first, and was given {pred.title()} before {labels.title()}"
        first_meaning, second_meaning = _meaning_of_name(pred), _meaning_of_name(labels)
        only_first_is_named_as_labels = first_meaning is Meaning.LABEL and second_meaning is not Meaning.LABEL
        if only_first_is_named_as_labels and not plan.options.pred:  # --pred says what it is, whatever its name
            return overridable_error(Code.SWAPPED, order, swap_fix(plan))
        if self._only_first_is_whole() and first_meaning is not Meaning.PREDICTION:  # predictions may be rounded
            message = f"{order}, but only the first is all whole numbers, as labels may be"
            return overridable_error(Code.SWAPPED, message, swap_fix(plan))
        return None

    def _only_first_is_whole(self) -> bool:
        """Whether the first operand is many whole numbers, while the second has decimals as a model's outputs do."""
        first_is_whole = self.values >= _FEWEST_INTEGERS and self.integer_predictions == self.values
        return first_is_whole and self.fractional_labels > _SHARE_OF_FRACTIONS * self.values


def _meaning_of_name(operand: Operand) -> Meaning | None:
    """Tells whether an operand's column or file is named as labels or as predictions, if it is either."""
    stem = os.path.basename(operand.name).partition(".")[0]
    if "solution" in stem.lower():  # Kaggle's names for the two files
        return Meaning.LABEL
    if "submission" in stem.lower():
        return Meaning.PREDICTION
    words = re.split(r"[\W_]+", stem)
    column = operand.columns[0] if operand.columns else ""
    names_to_try = [column, stem, *reversed(words)]  # in test_labels, the last word tells most
    for name in filter(None, names_to_try):
        meaning = meaning_of(name)
        if meaning in (Meaning.LABEL, Meaning.PREDICTION):
            return meaning
    return None


class ContinuousLabels(Check):
    """Finds labels between 0 and 1 for a score of classes. They are more likely some model's predictions."""

    fractional_labels: Fault = Fault()
    has_fractional_predictions: bool = False

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        is_a_loss_on_probabilities = plan.scale is not None and not plan.loss.metric
        return plan.loss.follows_sklearn and is_a_loss_on_probabilities and not plan.fit.labels_are_indices

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        """Finds a block's labels between 0 and 1. It also notes fractional predictions, which rule out a swap."""
        block, labels = scored.block, scored.block.labels
        predictions_are_whole = all_hold(block.pred, lambda values: values % 1 == 0)
        fractional_labels = Fault.where((labels > 0) & (labels < 1), labels, block, Role.LABELS)
        return cls(fractional_labels=fractional_labels, has_fractional_predictions=not predictions_are_whole)

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Reports fractional labels: as swapped operands if the predictions are all whole, or else as soft labels."""
        if not self.fractional_labels:
            return None
        if not self.has_fractional_predictions:
            pred, labels = run.plan.operands[Role.PRED], run.plan.operands[Role.LABELS]
            seen = f"{pred.title()} is all whole numbers, as classes are, while {labels.title()} is continuous"
            message = f"{run.plan.loss.name} takes the predictions first, unlike scikit-learn, but {seen}"
            return overridable_error(Code.SWAPPED, message, swap_fix(run.plan))
        message = f"{run.plan.loss.name} takes the true classes as labels, but {self.fractional_labels.description}"
        return overridable_error(Code.FRACTIONAL_LABELS, message, fix("they are soft labels", Options.force.to(True)))


class ZeroLabels(Check):
    """Finds a label of 0 for a score that divides by the labels, where one such row outweighs all the others."""

    zero: Fault = Fault()

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return plan.loss.divides_by_labels

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        x, y = scored.block.pred, scored.block.labels
        if y.all():  # no label is 0
            return cls()
        is_blown_up = (y == 0) & (x != 0)  # a prediction of 0 has an error of 0, which is harmless to divide
        return cls(zero=Fault.where(is_blown_up, y, scored.block, Role.LABELS))

    def diagnose(self, run: Run) -> Diagnostic | None:
        if not self.zero:
            return None
        message = f"{self.zero.place} is 0; scikit-learn divides by 2.2e-16 there, so that row outweighs all the others"
        advice = Fix("use a score that allows labels of 0, such as mae or rmse")
        return warning(Code.INFINITE_VALUE, message, advice).at(self.zero.first_place)


class Clipped(Check):
    """Finds a probability of 0 for the true class, for which logloss gives a number only by clipping it."""

    clipped: Fault = Fault()
    loss: float = 0.0  # of the clipped rows
    has_probabilities: bool = False  # predictions other than 0 and 1

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return plan.loss.follows_sklearn and bool(plan.options.clip) and not plan.options.has(Options.clip)

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        """Finds a block's clipped rows by their loss, which is -log(clip) times the row's weight."""
        loss, weight = scored.terms.loss, scored.terms.weight
        unweighted_limit = -math.log(scored.plan.options.clip) * scored.plan.unit_factor * (1 - _FLOAT_ERROR)
        # A weight of 0 is taken as 1 here. Otherwise the row would seem clipped, with a loss and a limit of 0.
        limit = unweighted_limit if weight is None else unweighted_limit * np.where(weight > 0, weight, 1)
        is_clipped = loss >= limit
        clipped = Fault.where(is_clipped, loss, scored.block, Role.PRED)
        has_probabilities = not all_hold(scored.block.pred, zero_or_one)
        loss_of_clipped = float(loss[is_clipped].sum()) if clipped else 0
        return cls(clipped=clipped, loss=loss_of_clipped, has_probabilities=has_probabilities)

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Says how much of the loss the clipped rows make up, or that all the predictions are mere classes."""
        if not self.clipped:
            return None
        if not self.has_probabilities:
            message = "every prediction is 0 or 1, so they are classes, and the loss depends only on the clipping"
            # On a scorecard, the scores of those classes still stand, as do the other models'.
            make_diagnostic = warning if run.plan.binding.is_on_scorecard else overridable_error
            advice = Fix("save the output of predict_proba instead of predict")
            return make_diagnostic(Code.NO_PROBABILITIES, message, advice)
        rows = counted(self.clipped.count, "such row makes", "such rows make")
        share = self.loss / run.totals.sum
        effect = f"it is clipped to {run.plan.options.clip:.2g}, and {rows} up {share:.0%} of the loss"
        message = f"{self.clipped.row} gives the true class probability 0; {effect}"
        return warning(Code.ZERO_PROBABILITY, message).at(self.clipped.first_row)
