"""Whether the whole pass bears out the columns that were chosen."""

import math
from typing import Self

import numpy as np

from lossctl.bind.binding import PassFacts
from lossctl.checks.check import Check, Run
from lossctl.core.diagnostics import Diagnostic
from lossctl.core.roles import Scale
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import ScoredBlock, Span
from lossctl.losses.numerics.activations import is_top

_FIRST_ROWS = 64  # an ordinary model gets one of these wrong, which saves testing the rest of the block


class DoubtfulColumns(Check):
    """Finds columns that were guessed wrongly from a table's first rows, by testing each guess on all the rows."""

    misses: int = 0  # wrong predictions; only whether there are any matters, so a block may stop counting at 1
    predictions: Span = Span()

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return bool(plan.binding.doubts)

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        """Notes whether the model gets any row wrong. If it never does, the "labels" may be its own predictions."""
        x, y = scored.block.pred, scored.block.labels
        if scored.plan.fit.labels_are_indices:
            all_right = is_top(x[:_FIRST_ROWS], y[:_FIRST_ROWS]).all() and is_top(x, y).all()
            return cls(misses=0 if all_right else 1)
        threshold = 0.5 if scored.plan.scale is Scale.PROBS else 0  # a logit of 0 is a probability of 0.5
        return cls(misses=int(np.count_nonzero((x > threshold) != (y > 0.5))), predictions=Span.of(x))

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Tests each guess about the columns against the facts of the whole pass, and returns the first objection."""
        census, fit = run.label_census, run.plan.fit
        has_stray_labels = census.no_class or census.fractional
        # The tests ask whether `highest_stray >= 0` to learn if any label is no class. So -1 and 0.5 are given as 0.
        highest_stray = max(census.no_class.span.high, 0) if has_stray_labels else -math.inf
        facts = PassFacts(
            # 0 rows turns off the test for a class that never occurs, which works only on class indices.
            rows=run.totals.rows if fit.labels_are_indices else 0,
            lowest_label=census.valid.low,
            highest_label=census.valid.high,
            highest_stray=highest_stray,
            misses=self.misses,
            lowest_prediction=self.predictions.low,
            length=fit.pred_shape[0] if fit.pred_shape else 1,
        )
        for test_guess in run.plan.binding.doubts:
            if objection := test_guess(facts):
                return objection
        return None
