"""The one pass, as a stream: tiles are read, become blocks, and are scored on a thread a core."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np

from lossctl.core.arrays import Array, Index
from lossctl.core.roles import Role
from lossctl.core.stored import tiles
from lossctl.core.threads import ordered_map
from lossctl.engine.block import Block
from lossctl.engine.building import build_block, read_tile
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import ScoredBlock
from lossctl.engine.tiles import has_tables, positions_per_tile
from lossctl.losses.terms import Terms
from lossctl.read.operand import Operand, Stream

T = TypeVar("T")
_LARGE_SAMPLE = 1 << 22  # values; several such samples at once would take too much memory


class _Task(NamedTuple):
    """A tile for a thread to build and score."""

    plan: Plan
    tile: Index
    already_read: dict[Role, Array]  # what had to be read in order, before a thread could take over
    metadata: dict[Operand, Array]


def scored_blocks(plans: Iterable[Plan], keep: Callable[[ScoredBlock], T]) -> Iterator[T]:
    """Yields what `keep` makes of each scored block, in order. `keep` runs on the block's own thread.

    The plans are the parts of one input. The next is drawn while the last blocks of one are still being scored.
    """

    def build_and_score(task: _Task) -> T:
        with np.errstate(all="ignore"):  # the checks report NaN and infinity, with their place
            block, census = build_block(task.plan, task.tile, task.already_read, task.metadata)
            terms = block.score() if len(block.pred) else _no_terms(block)
            return keep(ScoredBlock(block, terms, census))

    remaining = iter(plans)
    first_plan = next(remaining)
    tasks = (task for plan in chain([first_plan], remaining) for task in _tasks(plan))
    pred = first_plan.operands[Role.PRED]
    is_streamed_text = pred.line is not None and isinstance(pred.values, Stream)  # its parser is using the cores
    most_threads = 1 if is_streamed_text or first_plan.fit.width > _LARGE_SAMPLE else None
    ahead = 2 if has_tables(first_plan) else 1  # a table is read on this thread, while the others need work in hand
    return ordered_map(build_and_score, tasks, most_threads, ahead)


def _no_terms(block: Block) -> Terms:
    """Gives empty terms, of the shape that the kernel would, for a block in which no row counts."""
    plan = block.plan
    if plan.fit.is_elementwise or plan.loss.is_filter:
        loss = block.pred
    else:
        loss = np.empty((0, plan.shown_width) if plan.loss.shape.per_class else 0)
    return Terms(loss, grad=lambda: block.pred, steps=lambda: {})


def _tasks(plan: Plan) -> Iterator[_Task]:
    """Cuts a part into tiles, and reads for each what can only be read in order: streams, ids and groups."""
    streams = {role: operand.values for role, operand in plan.operands.items() if isinstance(operand.values, Stream)}
    tables = [role for role, stream in streams.items() if not stream.splits_rows]
    metadata: dict[Operand, Array] = {}
    metadata_rows = None
    for tile in tiles(plan.positions_shape, positions_per_tile(plan)):
        already_read = {role: read_tile(plan, role, tile) for role in streams}
        if tables:  # a table's length was taken on trust, so it may end before the tile does
            tile_read = _cut_to_rows_read(tile, {len(already_read[role]) for role in tables}, plan.open_ended)
            if tile_read is None:
                return  # the shapes are checked again after the pass, which reports any mismatch
            tile = tile_read
        is_cut_along_axis_0 = bool(tile) and plan.fit.class_axis != 0  # an axis of classes is never cut
        rows = tile[0] if is_cut_along_axis_0 else slice(None)
        if rows != metadata_rows:  # several tiles may lie within one index of axis 0
            metadata = {operand: operand.rows(rows) for operand in plan.binding.metadata.all()}
            metadata_rows = rows
        yield _Task(plan, tile, already_read, metadata)


def _cut_to_rows_read(tile: Index, row_counts: set[int], may_end_early: bool) -> Index | None:
    """Shortens a tile to the rows that the tables gave. It is None if they gave none, too few, or unequal numbers."""
    rows, rows_read = tile[0], min(row_counts)
    ended_too_early = rows_read < rows.stop - rows.start and not may_end_early
    if len(row_counts) > 1 or rows_read == 0 or ended_too_early:
        return None
    return (slice(rows.start, rows.start + rows_read), *tile[1:])
