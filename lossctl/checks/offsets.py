"""Valid labels that fit far better one class lower, or one position later. Judged on a bounded sample."""

from __future__ import annotations

import math
from typing import ClassVar, Self

import numpy as np

from lossctl.checks.check import Check, Run
from lossctl.checks.labels import COUNT_FROM_ONE, by_position
from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, fix, overridable_error, warning
from lossctl.core.options import Options
from lossctl.core.roles import Role
from lossctl.core.words import joined_names, listed
from lossctl.engine.block import Block
from lossctl.engine.labels import LabelCensus
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import ScoredBlock, Statistic
from lossctl.engine.totals import weights_of

_FEWEST_ROWS = 30
_SAMPLE_VALUES = 1 << 15
_EVERY = 64  # later blocks are sampled too, since the first rows may all be padding


class Trial(Statistic):
    """Some rows, scored against their own labels and against others."""

    rows: int = 0
    given: float = 0.0
    given_weight: float = 0.0
    instead: float = 0.0
    instead_weight: float = 0.0

    @classmethod
    def with_labels(cls, scored: ScoredBlock, places: Array, labels: Array) -> Self:
        if not len(places):
            return cls()
        sample = scored.block.select(places).with_array(Role.LABELS, labels)
        other = ScoredBlock(sample, sample.score())
        return cls(
            rows=len(places),
            given=float(scored.terms.loss[places].sum()),
            given_weight=float(weights_of(scored)[places].sum()),
            instead=float(other.terms.loss.sum()),
            instead_weight=float(weights_of(other).sum()),
        )

    def plain_gain(self, plan: Plan) -> str | None:
        """A merely lower loss would be found for two thirds of untrained models."""
        if self.rows < _FEWEST_ROWS:
            return None
        given, instead = np.divide([self.given, self.instead], [self.given_weight, self.instead_weight])
        if abs(instead) < given / 2 and instead < 0.8 * math.log(plan.fit.width) * plan.unit:
            return f"on {self.rows:,} rows, the loss falls from {given:.4g} to {instead:.4g}"
        return None


def _sampled(block: Block) -> int:
    """How many of the block's rows to try."""
    due = block.first < 2 * _FEWEST_ROWS or block.first // block.size % _EVERY == 0
    return min(len(block.pred), max(_SAMPLE_VALUES // block.plan.fit.width, 2 * _FEWEST_ROWS)) if due else 0


class OneBased(Check):
    code: ClassVar[Code] = Code.ONE_BASED
    lower: Trial = Trial()

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return super().applies(plan) and plan.fit.indexed and not plan.options.one_based

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        count = _sampled(scored.block) if scored.statistic(LabelCensus).valid.low >= 1 else 0
        return cls(lower=Trial.with_labels(scored, np.arange(count), scored.block.labels[:count] - 1))

    def diagnose(self, run: Run) -> Diagnostic | None:
        plan, classes, (low, high) = run.plan, run.plan.classes, run.labels.valid.ends
        if not run.totals.rows:
            return None
        if classes.unsure and classes.numbers[int(low)] >= 0 and classes.numbers[int(high)] < plan.fit.width:
            return overridable_error(
                self.code,
                f"the columns are numbered {listed(classes.names)}, "
                "so a label may be such a number, or a position from 0",
                fix("match the labels with the columns' numbers", Options.classes.to(joined_names(classes.names))),
                by_position(plan),
            )
        if not classes.matched and low >= 1 and (gain := self.lower.plain_gain(plan)):
            return warning(self.code, f"no label is 0, and they fit far better counted from 1: {gain}", COUNT_FROM_ONE)
        return None


class Unshifted(Check):
    code: ClassVar[Code] = Code.UNSHIFTED
    later: Trial = Trial()

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return super().applies(plan) and plan.fit.indexed and not plan.options.shift and len(plan.positions) in (1, 2)

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        block, count = scored.block, _sampled(scored.block)
        if count < 2:
            return cls()
        rows = block.first + (np.arange(count) if block.counted_rows is None else block.counted_rows[:count])
        places = np.flatnonzero((np.diff(rows) == 1) & (rows[1:] % scored.plan.positions[-1] != 0))
        return cls(later=Trial.with_labels(scored, places, block.labels[places + 1]))

    def diagnose(self, run: Run) -> Diagnostic | None:
        if not (gain := self.later.plain_gain(run.plan)):
            return None
        message = f"each position predicts the next label far better than its own: {gain}"
        return warning(self.code, message, fix("score each position against the next label", Options.shift.to(True)))
