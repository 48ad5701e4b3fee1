"""Mistakes with yes-or-no labels."""

import math
from typing import Self

import numpy as np

from lossctl.checks.check import LOW_TEMPERATURE, WIDE_SPREAD, Check, Run, all_hold, in_unit_interval
from lossctl.checks.ranges import Ranges
from lossctl.checks.values import CLIP_THEM
from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, fix, note, overridable_error, warning
from lossctl.core.options import Options
from lossctl.core.roles import Role
from lossctl.core.words import counted
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import Fault, ScoredBlock, Span
from lossctl.losses.binary import BCE, LOG_FLOOR, bce, bce_logits
from lossctl.losses.classes import CE
from lossctl.losses.numerics.activations import one_hot, zero_or_one
from lossctl.read.names import is_probability

_FEWEST_VALUES = 8  # fewer logits often all lie in [0, 1] by chance
_NAMED_COLUMNS = 100  # enough of the columns' names to tell what they call themselves
_CLIP = 1e-6  # keeps one probability of 0 from deciding the comparison alone

# The gain is the loss as logits less the loss as probabilities, which is a log-likelihood ratio. True logits reach a
# gain of t with a chance of at most exp(-t).
_DECISIVE_GAIN = 12  # about one in 160,000
_DECISIVE_LOSS = -10  # the same the other way round: the labels speak clearly for logits
_GAIN_FOR_FEW_VALUES = 8  # about one in 3,000
_VALUES_PER_GAIN = 8  # that many more values in [0, 1] are themselves worth a gain of 1
_MANY_SPREAD_VALUES = 128  # so many logits would not spread over [0, 1] and never leave it
_MANY_CLOSE_VALUES = 200  # and so many that lie close together would not all be above 0
_FAR_LOWER = 1 / 3  # a loss that falls to this share is explained by nothing else

_ROWS_FOR_A_WARNING = 8  # on fewer, two independent labels are often one-hot by chance


class SigmoidTwice(Check):
    """Finds probabilities where logits belong, which the loss would put through a second sigmoid.

    Logits early in training may all lie in [0, 1] too, so the labels decide which reading explains them better.
    """

    code = Code.SIGMOID_TWICE
    leaves_unit_range: bool = False  # some prediction is outside [0, 1]
    span: Span = Span()  # of the predictions, while all are in [0, 1]
    loss_as_logits: float = 0.0
    loss_as_probabilities: float = 0.0

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        """Scores a block of values in [0, 1] twice: as logits, and as probabilities."""
        plan, x = scored.plan, scored.block.pred
        if not all_hold(x, in_unit_interval):
            return cls(leaves_unit_range=True)
        if plan.loss.is_filter:  # there are no labels to score
            return cls(span=Span.of(x))
        y = one_hot(scored.block.labels, x) if plan.fit.labels_are_indices else scored.block.labels.clip(0, 1)
        return cls(
            span=Span.of(x),
            loss_as_logits=float(np.nansum(bce_logits(x, y, temperature=plan.options.temperature).loss)),
            loss_as_probabilities=float(np.nansum(bce(x, y, weight=None, clip=_CLIP).loss)),
        )

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Reports predictions that all lie in [0, 1]: as an error if they seem to be probabilities, else as a note."""
        count = run.totals.values
        if self.leaves_unit_range or not self.span or count < _FEWEST_VALUES:  # an empty span means all are NaN
            return None
        loss, pred = run.plan.loss, run.plan.operands[Role.PRED]
        low, high = self.span.ends
        seen = f"all {count:,} values of {pred.title()} lie in [0, 1] (from {low:.4g} to {high:.4g})"
        remedy = _without_the_sigmoid(run.plan)
        named_as_probabilities = bool(pred.columns) and all(map(is_probability, pred.columns[:_NAMED_COLUMNS]))
        if named_as_probabilities or self._are_probabilities(run):
            message = f"{seen}, so they look like probabilities, but {loss.name} takes logits"
            return overridable_error(self.code, message, remedy, fix("they really are logits", Options.force.to(True)))
        return note(self.code, f"{seen}, as probabilities would, but they are read as logits", remedy)

    @property
    def _gain(self) -> float:
        """How much better the labels fit the values as probabilities than as logits, as a log-likelihood ratio."""
        return self.loss_as_logits - self.loss_as_probabilities

    def _are_probabilities(self, run: Run) -> bool:
        """Tells whether values in [0, 1] are probabilities, by how they are spread and by how the labels fit them."""
        are_spread = self.span.high - self.span.low > WIDE_SPREAD
        if run.plan.loss.is_filter:  # there are no labels to ask
            return are_spread
        if run.plan.options.temperature < LOW_TEMPERATURE:  # cosines may spread over [0, 1], so only the labels tell
            return self._gain > _DECISIVE_GAIN
        if are_spread:
            return self._spread_values_are_probabilities(run.totals.values)
        return self._close_values_are_probabilities(run.totals.values)

    def _spread_values_are_probabilities(self, count: int) -> bool:
        """Judges values from, say, 0.05 to 0.9. Logits seldom stay there, so more of them need less gain."""
        if count >= _MANY_SPREAD_VALUES:
            return True
        needed_gain = _GAIN_FOR_FEW_VALUES - count / _VALUES_PER_GAIN
        loss_is_far_lower = self.loss_as_probabilities < _FAR_LOWER * self.loss_as_logits
        return self._gain > needed_gain or loss_is_far_lower

    def _close_values_are_probabilities(self, count: int) -> bool:
        """Judges values from, say, 0.1 to 0.3, which may well be the logits of a model early in training."""
        if self.span.high == 0:  # all zeros are the logits of a model whose last layer starts at zero
            return False
        is_constant = self.span.low == self.span.high  # one repeated value is no more evidence than a single one
        if count >= _MANY_CLOSE_VALUES and not is_constant:
            return self._gain > _DECISIVE_LOSS  # they are probabilities unless the labels clearly deny it
        return self._gain > _DECISIVE_GAIN  # they are logits unless the labels clearly deny it


def _without_the_sigmoid(plan: Plan) -> Fix:
    """Returns the fix for probabilities that were given to a loss or a filter that takes their sigmoid."""
    if plan.loss.is_filter:
        return Fix("leave this step out, since it has been applied already")
    is_bce_with_a_sigmoid = plan.loss.on_probabilities == BCE.name  # so bce gives the value that was meant
    if is_bce_with_a_sigmoid:
        return fix("score them as probabilities", loss=BCE.name)
    return fix("score them with bce, which takes probabilities", loss=BCE.name)


class TwoLogits(Check):
    """Finds a sigmoid on each of two logits, where the labels are one-hot and so call for a softmax."""

    code = Code.SIGMOID_ON_TWO_LOGITS
    has_other_labels: bool = False  # than [0, 1] and [1, 0]

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return super().applies(plan) and plan.fit.pred_shape[1:] == (2,)

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        def is_one_hot(y: Array) -> Array:
            return zero_or_one(y) & (y[:, :1] != y[:, 1:])  # the two labels of a row differ

        return cls(has_other_labels=not all_hold(scored.block.labels, is_one_hot))

    def diagnose(self, run: Run) -> Diagnostic | None:
        if self.has_other_labels or not run.totals.rows:
            return None
        make_diagnostic = warning if run.totals.rows >= _ROWS_FOR_A_WARNING else note
        message = "each row has one true label of two, but a sigmoid on each logit gives outputs that do not sum to 1"
        return make_diagnostic(self.code, message, fix("use a softmax over the two logits", loss=CE.name))


class Capped(Check):
    """Finds a probability of 0 for the true label, whose infinite loss bce caps at 100, as PyTorch does."""

    code = Code.ZERO_PROBABILITY
    capped: Fault = Fault()
    loss: float = 0.0  # of the capped terms

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return super().applies(plan) and plan.fit.is_elementwise and not plan.options.clip

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        """Finds a block's terms that give the true label probability 0, and sums their loss."""
        low, high = scored.statistic(Ranges).pred.inside.ends  # known already, and enough to clear most blocks
        smallest_uncapped = math.exp(LOG_FLOOR)
        if low >= smallest_uncapped and high < 1:
            return cls()
        x, y = scored.block.pred, scored.block.labels
        misses_a_positive, misses_a_negative = (x < smallest_uncapped) & (y > 0), (x == 1) & (y < 1)
        capped = misses_a_positive | misses_a_negative
        return cls(capped=Fault.where(capped, x, scored.block, Role.PRED), loss=float(scored.terms.loss[capped].sum()))

    def diagnose(self, run: Run) -> Diagnostic | None:
        if not self.capped:
            return None
        share = self.loss / run.totals.sum if run.totals.sum else 1  # weights of 0 can make the whole loss 0
        terms = counted(self.capped.count, "such term makes", "such terms make")
        effect = f"PyTorch caps such a term at 100, and {terms} up {share:.0%} of the loss"
        message = f"{self.capped.place} gives the true class probability 0; {effect}"
        return warning(self.code, message, CLIP_THEM).at(self.capped.first_place)
