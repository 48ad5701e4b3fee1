"""Operands that a classifier's metric would count all the same, though they are not what it takes."""

from collections.abc import Collection
from typing import Self

import numpy as np

from lossctl.checks.check import Check, Run, all_hold
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, error, fix, overridable_error, warning
from lossctl.core.options import Options
from lossctl.core.roles import Role, Scale
from lossctl.core.words import format_number, listed
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import Fault, ScoredBlock, Span
from lossctl.losses.numerics.activations import row_sums, zero_or_one
from lossctl.losses.record import Basis

_ROWS_PER_CLASS = 10  # with fewer, a class may well be missing on either side by chance


def _has_basis(plan: Plan, *bases: Basis) -> bool:
    return plan.loss.metric is not None and plan.loss.metric.basis in bases


class LabelsAreClasses(Check):
    """Finds labels that do not give each row exactly one class."""

    fractional: Fault = Fault()
    not_one_hot: Fault = Fault()

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return _has_basis(plan, Basis.CONFUSION, Basis.RANKING) and not plan.fit.labels_are_indices

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        """Finds a block's labels that are fractions. If each class has a column, it also finds rows not one-hot."""
        block, y = scored.block, scored.block.labels
        fractional = Fault.where(y > np.floor(y), y, block, Role.LABELS)
        if not scored.plan.loss.by_class:
            return cls(fractional=fractional)
        sums = row_sums(y)
        is_sound = zero_or_one(y).all(axis=1)
        if not scored.plan.loss.is_multilabel:
            is_sound &= sums == 1
        is_wrong = ~is_sound & ~np.isnan(sums)  # another check reports NaN
        return cls(fractional=fractional, not_one_hot=Fault.where(is_wrong, sums, block, Role.LABELS))

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Reports a label that is a fraction, or else a row of labels that is not one-hot."""
        name = run.plan.loss.name
        if fault := self.fractional:
            message = f"{name} takes the true classes as labels, but {fault.description}"
            advice = Fix("give the predictions first; for labels that are real values, use r2 or rmse")
            return error(Code.FRACTIONAL_LABELS, message, advice).at(fault.first_place)
        if fault := self.not_one_hot:
            message = f"{name} takes one class a row, but {fault.row} is not one-hot"
            by_column = Fix("several labels a row must be 0 or 1, and show among the first rows; or score each column")
            as_image = Fix("for the pixels of one mask, add an axis for the samples", pytorch="labels[None]")
            return error(Code.LABEL_RANGE, message, by_column, as_image).at(fault.first_row)
        return None


class PredictedClasses(Check):
    """Finds predicted classes that are fractions, or are written unlike the labels, so that they count as wrong."""

    fractional: Fault = Fault()
    span: Span = Span()  # of the predictions and the labels together

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return plan.loss.predicts_classes

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        block, x = scored.block, scored.block.pred
        fractional = Fault.where(x > np.floor(x), x, block, Role.PRED)
        return cls(fractional=fractional, span=Span.of(x) + Span.of(block.labels))

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Reports a predicted class that is a fraction, or else classes that the two operands write differently."""
        may_be_probabilities = self.span.low >= 0 and self.span.high <= 1  # which the metric cuts at --threshold
        if self.fractional and not may_be_probabilities:
            message = f"the first predictions are classes, but {self.fractional.description}"
            fixes = [fix(f"they are {scale}", Options.from_.to(scale)) for scale in (Scale.PROBS, Scale.LOGITS)]
            return error(Code.NOT_PROBS, message, *fixes).at(self.fractional.first_place)
        return _unlike_classes(run)


def _unlike_classes(run: Run) -> Diagnostic | None:
    """Reports predictions and labels that write their classes differently, such as 0 and 1 against 1 and 2."""
    from lossctl.engine.metrics.totals import ConfusionTotals

    pairs = run.tally[ConfusionTotals].confusion.cells
    actual, predicted = {label for label, _ in pairs}, {prediction for _, prediction in pairs}
    if len(predicted) < 2 or len(actual) < 2:  # a constant model, or a batch of one class, shows no numbering
        return None
    message = f"the predictions are {_list_classes(predicted)}, but the labels are {_list_classes(actual)}"
    advice = Fix("write the classes alike on both sides")
    if predicted.isdisjoint(actual):  # as "0" and "1" against "no" and "yes"
        return overridable_error(Code.LABEL_RANGE, message, advice)
    is_renumbered = len(predicted) == len(actual) and predicted != actual  # as 0 and 1 against 1 and 2
    has_enough_rows = run.totals.terms >= _ROWS_PER_CLASS * len(actual)
    if not (is_renumbered and has_enough_rows):
        return None
    # With more classes it may be chance: a model can predict {0, 1, 3} on a batch whose labels are {0, 1, 2}.
    make_diagnostic = overridable_error if len(actual) == 2 else warning
    return make_diagnostic(Code.LABEL_RANGE, message, advice)


def _list_classes(classes: Collection[float | str]) -> str:
    return listed([key if isinstance(key, str) else format_number(key) for key in sorted(classes, key=str)])


class HardPredictions(Check):
    """Finds 0/1 predictions for a ranking metric, which come from `predict` where `predict_proba` was meant."""

    has_scores: bool = False  # predictions other than 0 and 1

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return _has_basis(plan, Basis.RANKING)

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        return cls(has_scores=not all_hold(scored.block.pred, zero_or_one))

    def diagnose(self, run: Run) -> Diagnostic | None:
        if self.has_scores or not run.totals.rows:
            return None
        message = f"every prediction is 0 or 1, so they are classes, and {run.plan.loss.name} sees just one threshold"
        return warning(Code.NO_PROBABILITIES, message, Fix("save predict_proba's output, not predict's"))
