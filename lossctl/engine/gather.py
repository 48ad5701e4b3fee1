"""Draws the stream to its end, part by part, and makes a result of what it gave."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np

from lossctl.core.arrays import Array, Shape
from lossctl.core.diagnostics import Diagnostic
from lossctl.core.result import Result, Row
from lossctl.core.steps import Figure, StepKind
from lossctl.core.stored import StoredCells
from lossctl.engine.block import Block
from lossctl.engine.labels import LabelCensus
from lossctl.engine.outputs import ArrayResults, PartArrays
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import ScoredBlock, Statistic, Tally
from lossctl.engine.stream import scored_blocks
from lossctl.engine.totals import FigureTotals, Totals

if TYPE_CHECKING:
    from lossctl.engine.groups import GroupTable
    from lossctl.engine.rows import ShownRows

_PASSTHROUGH_VALUES = 1 << 16  # a filter's ids are stored in pieces that go with about this many of its values
StatisticKinds = Sequence[type[Statistic]]


class Detail(IntEnum):
    """How much a run keeps, beyond the number, to be shown."""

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
    statistics: StatisticKinds = ()  # further ones to take
    deadline: float | None = None  # by time.monotonic: the pass is then cut short
    per_block: Callable[[ScoredBlock], object] | None = None  # what the caller wants of each block
    every_finding: bool = False  # knock-on findings too, since the caller may rule out their cause


class _OpenPart:
    """A part whose blocks are still coming in: the statistics to take of them, and their sum so far."""

    def __init__(self, plan: Plan, kinds: StatisticKinds, arrays: PartArrays) -> None:
        self.plan, self.kinds, self.arrays = plan, kinds, arrays
        self.tally = Tally()


class _BlockSummary(NamedTuple):
    """What a thread hands back of one block. Its values are dropped unless rows are to be shown."""

    tally: Tally
    block: Block
    loss: Array
    for_caller: object  # from `RunOptions.per_block`


class Gathered:
    """Everything that one pass leaves behind.

    `statistics_for_checks` gives the statistics that a part's checks need. `confirm_shapes` is called once a part has
    been read, and returns its plan with the true shapes.
    """

    plan: Plan  # of the first part

    def __init__(
        self,
        wanted: RunOptions,
        statistics_for_checks: Callable[[Plan], StatisticKinds],
        confirm_shapes: Callable[[Plan, Tally], Plan],
    ) -> None:
        self._wanted, self._statistics_for_checks, self._confirm_shapes = wanted, statistics_for_checks, confirm_shapes
        self._open_parts: dict[Plan, _OpenPart] = {}  # the oldest first
        self._finished_shapes: list[dict[str, Shape]] = []  # of each finished part's operands
        self._rows_before = 0  # of the finished parts
        self._arrays = ArrayResults(wanted.arrays_in_memory, wanted.npy_file)
        self._shown_rows: ShownRows | None = None
        self._groups: GroupTable | None = None
        self.passthrough: StoredCells | None = None
        self.tally = Tally()  # the statistics of all finished parts
        self.complete = True  # unless the deadline cuts the pass short

    def draw(self, plans: Iterable[Plan]) -> Iterator[tuple[Block, object]]:
        """Runs the pass, and yields each block once it has been counted, with what `per_block` made of it."""
        for summary in scored_blocks(map(self._begin_part, plans), self._summarize_block):
            while self._oldest_part().plan is not summary.block.plan:  # blocks come in order, so that part has ended
                self._close_oldest_part()
            self._add_block(summary)
            yield summary.block, summary.for_caller
            if self._is_out_of_time(summary.block):
                self.tally += self._oldest_part().tally  # what has been seen of this part still counts
                self.complete = False
                return
        while self._open_parts:
            self._close_oldest_part()

    def _begin_part(self, plan: Plan) -> Plan:
        """Settles which statistics to take of a part's blocks, before any of them is read."""
        is_first_part = not self._open_parts and not self._finished_shapes
        if is_first_part:
            self._set_up_for_first_part(plan)
        kinds: list[type[Statistic]] = [
            Totals,
            LabelCensus,
            *self._statistics_for_checks(plan),
            *self._wanted.statistics,
        ]
        if plan.loss.metric:
            from lossctl.engine.metrics import result as metric_result

            kinds += metric_result.statistics_for(plan.loss.metric, plan, self._wanted.detail > Detail.NUMBER)
        elif self._wanted.detail >= Detail.SUMMARY:
            from lossctl.engine.baseline import statistics_for

            kinds += [FigureTotals, *statistics_for(plan)]
        if self._groups and not plan.grouped_by_file:  # a file's group is made from the part's own Totals
            from lossctl.engine.groups import GroupTotals

            kinds.append(GroupTotals)
        self._open_parts[plan] = _OpenPart(plan, kinds, self._arrays.allocate_part(plan))
        return plan

    def _set_up_for_first_part(self, plan: Plan) -> None:
        """Prepares to keep rows, groups and passed-on ids, where wanted. A bare number needs none of these imports."""
        self.plan = plan
        detail = self._wanted.detail
        if plan.loss.metric:  # it has no terms to show or to group
            return
        if detail > Detail.NUMBER:
            from lossctl.engine.rows import ShownRows

            # The histogram belongs to the summary, and only --worst and --by ask how the losses are spread.
            asks_for_spread = bool(plan.options.worst or plan.options.by)
            has_summary = detail >= Detail.SUMMARY and plan.reduction is not None
            self._shown_rows = ShownRows(plan, histogram=has_summary and asks_for_spread)
        if detail > Detail.NUMBER and plan.options.by:
            from lossctl.engine.groups import GroupTable

            self._groups = GroupTable()
        if plan.binding.metadata.passthrough:
            self.passthrough = StoredCells(_PASSTHROUGH_VALUES // max(plan.fit.width, 1))

    def _summarize_block(self, scored: ScoredBlock) -> _BlockSummary:
        """Takes a block's statistics and writes its array results. This runs on the block's own thread."""
        block, part = scored.block, self._open_parts[scored.plan]
        tally = Tally(scored.statistic(kind) for kind in part.kinds)
        part.arrays.write(block, scored.terms)
        for_caller = self._wanted.per_block(scored) if self._wanted.per_block else None
        if self._shown_rows:
            return _BlockSummary(tally, block, scored.terms.loss, for_caller)
        return _BlockSummary(tally, block._replace(arrays={}), np.empty(0), for_caller)

    def _add_block(self, summary: _BlockSummary) -> None:
        """Adds a block to the totals. This runs on the calling thread, in block order."""
        block = summary.block
        if self._groups:  # the groups are added up in their own table, and not in the part's tally
            self._groups.take_out_of(summary.tally)
        self._open_parts[block.plan].tally += summary.tally  # adds each statistic to the one of its kind
        if self._shown_rows and summary.loss.size:
            self._shown_rows.add(block, summary.loss, self._rows_before)
        passed_on_columns = block.plan.binding.metadata.passthrough  # ids and labels, for a filter's output
        if self.passthrough and passed_on_columns:
            self.passthrough.write(block.metadata[passed_on_columns])
        if self._wanted.progress:
            self._wanted.progress(self._rows_before + block.first_row + block.tile_rows, _share_done(block))

    def _is_out_of_time(self, block: Block) -> bool:
        """Says whether the deadline has passed. The first block is exempt, so a small input is always finished."""
        is_first = block.first_row == 0 and not self._finished_shapes
        return self._wanted.deadline is not None and not is_first and time.monotonic() > self._wanted.deadline

    def _oldest_part(self) -> _OpenPart:
        return self._open_parts[next(iter(self._open_parts))]

    def _close_oldest_part(self) -> None:
        """Confirms a part's shapes, now that it has been read, and adds it to the whole."""
        part = self._open_parts.pop(self._oldest_part().plan)
        plan = self._confirm_shapes(part.plan, part.tally)
        if not self._finished_shapes:  # the first part's plan stands for the whole input
            self.plan = plan
        users_shapes = {role.key: shape for role, shape in plan.fit.operand_shapes.items() if role.is_given}
        self._finished_shapes.append(users_shapes)
        self._rows_before += math.prod(plan.rows_shape)
        self._arrays.add(plan, part.arrays)
        if self._groups:
            self._groups.end_part(plan, part.tally[Totals])
        self.tally += part.tally  # adds each statistic to the one of its kind

    def result(self, diagnostics: list[Diagnostic]) -> Result:
        """Returns the result of the pass. For a metric, the metric's value takes the place of the reduced loss."""
        rows = self._shown_rows.rows(self.tally[Totals].rows) if self._shown_rows else []
        self._rescale_gradients(rows)
        result = self._result_of_terms(rows, diagnostics)
        if not self.plan.loss.metric:
            return result
        from lossctl.engine.metrics.result import with_metric

        result = result._replace(number=None, sum=None, denominator=None, reduction=None)
        if not self.complete:  # the metric of only some rows would be a wrong number
            return result
        return with_metric(result, self.plan.loss.metric, self.plan, self.tally, self._wanted.detail > Detail.NUMBER)

    def _rescale_gradients(self, rows: list[Row]) -> None:
        """Turns the gradient of the terms' sum into that of the reduced loss, both in the array and in these rows."""
        plan = self.plan
        if plan.options.grad and plan.reduction:
            derivative = plan.reduction.derivative(*self.tally[Totals].sums_and_denominators(plan))
            self._arrays.finish_gradient(plan, derivative)
            _scale_gradient_steps(rows, derivative)

    def _result_of_terms(self, rows: list[Row], diagnostics: list[Diagnostic]) -> Result:
        """Builds the result from the totals. A filter has no reduction, and so no number, sum or denominator."""
        plan, reduction = self.plan, self.plan.reduction
        totals = self.tally[Totals]
        sums, denominators = totals.sums_and_denominators(plan)
        some_rows_are_hidden = totals.rows > len(rows)
        histogram = self._shown_rows.histogram if self._shown_rows and some_rows_are_hidden else None
        return Result(
            loss=plan.loss.own_name,
            reduction=reduction.name if reduction else None,
            number=float(reduction.value(sums, denominators)) if reduction and self.complete else None,
            sum=totals.sum + 0.0 if reduction else None,  # adding 0 turns -0 into 0
            denominator=totals.rounded_denominator if reduction else None,
            shapes=_shapes_over_all_parts(self._finished_shapes),
            diagnostics=diagnostics,
            values=self._arrays.values,
            gradient=self._arrays.gradient,
            rows=rows,
            rows_counted=totals.rows,
            rows_ignored=self.tally[LabelCensus].ignored,
            groups=self._groups.groups(plan, totals.sum) if self._groups else None,
            histogram=histogram.bins() if histogram else [],
            figures=self._figures(),
            layout=None,
            csv=None,
        )

    def _figures(self) -> dict[Figure, float]:
        """Returns the figures that give the loss a scale, such as the accuracy and the loss of the best constant."""
        figures = self.tally[FigureTotals].figures(self.plan, self.tally[Totals])
        is_one_number = self._arrays.values is None  # an array of unreduced losses has no baseline
        if self._wanted.detail >= Detail.SUMMARY and self.complete and is_one_number:
            from lossctl.engine.baseline import figures_of

            figures |= figures_of(self.plan, self.tally)
        return figures


def _shapes_over_all_parts(parts: list[dict[str, Shape]]) -> dict[str, tuple[int | None, ...]]:
    """Gives each operand's shape over all the parts, from its shape in each."""
    if len(parts) <= 1:
        return dict(parts[0]) if parts else {}
    return {operand: _stacked_shape([part.get(operand, ()) for part in parts]) for operand in parts[0]}


def _stacked_shape(shapes: list[Shape]) -> tuple[int | None, ...]:
    """Gives the shape of arrays joined along axis 0. A size that varies is None: (2, 5) and (3, 7) give (5, None)."""
    sizes_by_axis = list(zip(*shapes))
    if not sizes_by_axis:  # single numbers make a list
        return (len(shapes),)
    lengths, *others = sizes_by_axis
    return (sum(lengths), *(sizes[0] if len(set(sizes)) == 1 else None for sizes in others))


def _scale_gradient_steps(rows: list[Row], derivative: Array) -> None:
    """Rescales the shown gradients. A kernel gives the gradient of the summed terms, and not of the reduced loss."""
    for row in rows:
        factor = derivative[row.columns] if derivative.size > 1 else derivative  # by column, or one for all
        for name, kind in row.kinds.items():
            if kind is StepKind.GRADIENT:
                row.steps[name] = np.multiply(row.steps[name], factor).tolist()


def _share_done(block: Block) -> float | None:
    """Estimates the share of the input that lies before the end of this block, if the length is known."""
    plan = block.plan
    if plan.open_ended:  # only the finished parts can be counted
        is_only_part = not plan.part_name
        return None if is_only_part else plan.part_number / plan.part_count
    # The block's last row counts only up to the block's first column, so that one very long row shows progress too.
    share_of_last_row = (block.first_column + 1) / plan.fit.width
    rows_done = block.first_row + block.tile_rows - 1 + share_of_last_row
    share_of_part = rows_done / math.prod(plan.rows_shape)
    return (plan.part_number + share_of_part) / plan.part_count
