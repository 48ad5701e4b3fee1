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

    misses: int = 0  # 0 only if every prediction is on the side of its label
    predictions: Span = Span()

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return bool(plan.binding.doubts)

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        x, y = scored.block.pred, scored.block.labels
        if scored.plan.fit.labels_are_indices:
            all_right = is_top(x[:_FIRST_ROWS], y[:_FIRST_ROWS]).all() and is_top(x, y).all()
            return cls(misses=not all_right)
        threshold = 0.5 if scored.plan.scale is Scale.PROBS else 0
        return cls(misses=int(np.count_nonzero((x > threshold) != (y > 0.5))), predictions=Span.of(x))

    def diagnose(self, run: Run) -> Diagnostic | None:
        labels_of_no_class = run.labels.no_class
        facts = PassFacts(
            rows=run.totals.rows if run.plan.fit.labels_are_indices else 0,
            lowest_label=run.labels.valid.low,
            highest_label=run.labels.valid.high,
            highest_stray=max(labels_of_no_class.span.high, 0)
            if labels_of_no_class or run.labels.fractional
            else -math.inf,
            misses=self.misses,
            lowest_prediction=self.predictions.low,
            length=math.prod(run.plan.fit.pred_shape[:1]),
        )
        for test_guess in run.plan.binding.doubts:
            if objection := test_guess(facts):
                return objection
        return None
