"""Draws the stream to its end, and makes a result of what it gave."""

import math
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import IO, NamedTuple

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.diagnostics import Diagnostic
from lossctl.core.result import Result, Row
from lossctl.core.roles import Role
from lossctl.core.steps import StepKind
from lossctl.core.stored import StoredCells
from lossctl.engine.block import Block
from lossctl.engine.labels import LabelCensus
from lossctl.engine.layout import csv_layout, table_layout
from lossctl.engine.outputs import ArrayOutput
from lossctl.engine.plan import Plan
from lossctl.engine.rows import ShownRows
from lossctl.engine.statistic import ScoredBlock, Statistic, Tally
from lossctl.engine.stream import scored_blocks
from lossctl.engine.totals import FigureTotals, GroupTotals, Totals
from lossctl.losses.record import Broadcasting
from lossctl.losses.reductions import MEAN, NONE

_PASSTHROUGH_VALUES = 1 << 16


class Detail(IntEnum):
    NUMBER = 0
    ROWS = 1  # the steps of some rows
    SUMMARY = 2  # and figures that give the loss a scale


class RunOptions(NamedTuple):
    """What the caller wants of a run, beyond what the user asked for."""

    detail: Detail = Detail.NUMBER
    notes: bool = False  # they will be shown, even with no rows
    arrays_in_memory: bool = False
    npy_file: IO[bytes] | None = None  # where the array result will end up
    progress: Callable[[int, float | None], None] | None = None  # takes the rows done, and their share if known
    statistics: Sequence[type[Statistic]] = ()  # further ones to take


class Gathered:
    """Everything that one pass leaves behind."""

    def __init__(self, plan: Plan, run: RunOptions, checks: Sequence[type[Statistic]]) -> None:
        self._kinds = [Totals, LabelCensus, *checks, *run.statistics]
        if run.detail >= Detail.SUMMARY:
            self._kinds.append(FigureTotals)
        if run.detail and plan.options.by:
            self._kinds.append(GroupTotals)
        self._grouped = GroupTotals in self._kinds
        self._grad = ArrayOutput(plan, True, run.arrays_in_memory, run.npy_file) if plan.options.grad else None
        self._values = None
        if plan.loss.is_filter or plan.reduction is NONE:
            self._values = ArrayOutput(
                plan, plan.loss.is_filter, run.arrays_in_memory, None if self._grad else run.npy_file
            )
        # A mean's denominator is usually the number of terms. If it turns out so, the gradient needs no second pass.
        usual = plan.reduction is MEAN and not plan.open_ended
        self._likely_slope = 1 / max(math.prod(plan.positions), 1) if usual else 1
        passes_on = plan.binding.metadata.passthrough
        self._passthrough = StoredCells(_PASSTHROUGH_VALUES // max(plan.fit.width, 1)) if passes_on else None
        self._shown = ShownRows(plan, run.detail >= Detail.SUMMARY and bool(plan.reduction)) if run.detail else None
        self.tally = Tally()
        for tally, block, loss in scored_blocks(plan, self._keep):
            self.tally += tally
            if self._shown and loss.size:
                self._shown.add(block, loss)
            if self._passthrough and passes_on:
                self._passthrough.write(block.metadata[passes_on])
            if run.progress:
                run.progress(block.first + block.size, _share_done(block))

    def _keep(self, scored: ScoredBlock) -> tuple[Tally, Block, Array]:
        block, terms = scored.block, scored.terms
        tally = Tally(scored.statistic(kind) for kind in self._kinds)
        if self._values:
            self._values.write(block, terms.loss, np.nan)
        if self._grad:
            self._grad.write(block, terms.grad() * self._likely_slope, 0)
        return (tally, block, terms.loss) if self._shown else (tally, block._replace(arrays={}), np.empty(0))

    def result(self, plan: Plan, diagnostics: list[Diagnostic]) -> Result:
        """`plan` has the true shapes."""
        totals, reduction = self.tally[Totals], plan.reduction
        quotient = totals.quotient(plan)
        denominator = totals.reduced_denominator(plan)
        rows = self._shown.rows(totals.rows) if self._shown else []
        if self._grad and reduction:
            self._finish_gradient(self._grad, plan, reduction.slope(*quotient), rows)
        if self._values:
            self._values.close(plan)
            if (
                plan.loss.shape.broadcasting is Broadcasting.SCALARS
                and plan.fit.indexed
                and plan.positions in ((), (1,))
            ):
                self._values.reshape(plan.fit.read_as[Role.LABELS])  # as in PyTorch
        written = self._grad or self._values
        histogram = self._shown.histogram if self._shown and totals.rows > len(rows) else None
        return Result(
            loss=plan.loss.name,
            reduction=reduction.name if reduction else None,
            number=float(reduction.value(*quotient)) if reduction else None,
            sum=totals.sum + 0.0 if reduction else None,
            denominator=(int(denominator) if float(denominator).is_integer() else denominator) if reduction else None,
            shapes={role.key: shape for role, shape in plan.fit.read_as.items()},
            diagnostics=diagnostics,
            values=self._values.values if self._values else None,
            gradient=self._grad.values if self._grad else None,
            rows=rows,
            rows_counted=totals.rows,
            rows_ignored=self.tally[LabelCensus].ignored,
            groups=self.tally[GroupTotals].groups(plan, totals) if self._grouped else None,
            histogram=histogram.bins() if histogram else [],
            figures=self.tally[FigureTotals].figures(plan, totals),
            layout=table_layout(plan) if self._shown else None,
            csv=csv_layout(plan, written.values.shape, self._passthrough) if written else None,
        )

    def _finish_gradient(self, grad: ArrayOutput, plan: Plan, slopes: Array, rows: list[Row]) -> None:
        """From that of the terms' sum to that of the loss, in the predictions' own shape."""
        pred = plan.operands[Role.PRED]
        grad.close(plan)
        grad.scale(slopes / self._likely_slope)
        grad.reshape(plan.fit.read_as[Role.PRED] if pred.from_table else pred.shape, plan.fit.aligned[Role.PRED])
        for row in rows:
            for name in (name for name, kind in row.kinds.items() if kind is StepKind.GRADIENT):
                row.steps[name] = np.multiply(
                    row.steps[name], slopes[row.columns] if slopes.size > 1 else slopes
                ).tolist()


def _share_done(block: Block) -> float | None:
    plan = block.plan
    if plan.open_ended:
        return None
    return (block.first + block.size - 1 + (block.offset + 1) / plan.fit.width) / math.prod(plan.rows_shape)
