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
    # A table is parsed on this thread. More tasks are then queued, so that the scoring threads stay busy meanwhile.
    ahead = 2 if has_tables(first_plan) else 1
    return ordered_map(build_and_score, tasks, _most_threads(first_plan), ahead)


def _most_threads(plan: Plan) -> int | None:
    """Gives the limit on the threads that score blocks, or None for one a core."""
    pred = plan.operands[Role.PRED]
    is_text = pred.line is not None  # only text has line numbers
    if is_text and isinstance(pred.values, Stream):  # its parser is using the cores
        return 1
    return 1 if plan.fit.width > _LARGE_SAMPLE else None


def _no_terms(block: Block) -> Terms:
    """Gives empty terms, of the shape that the kernel would, for a block in which no row counts."""
    plan = block.plan
    if plan.fit.is_elementwise or plan.loss.is_filter:  # a term for each value
        loss = np.empty_like(block.pred)
    elif plan.loss.shape.per_class:
        loss = np.empty((0, plan.segmentation_classes))
    else:
        loss = np.empty(0)
    return Terms(loss, grad=lambda: np.empty_like(block.pred), steps=lambda: {})


def _tasks(plan: Plan) -> Iterator[_Task]:
    """Cuts a part into tiles, and reads for each what can only be read in order: streams, ids and groups."""
    metadata: dict[Operand, Array] = {}
    previous_rows = None
    for tile, already_read in _tiles_with_streamed_values(plan):
        # Ids and groups are read by the tile's range on axis 0. They are read whole where the tile has no such range:
        # a single row has an empty tile, and in predictions of shape (C, N) axis 0 holds the classes.
        is_cut_along_axis_0 = bool(tile) and plan.fit.class_axis != 0
        rows = tile[0] if is_cut_along_axis_0 else slice(None)
        if rows != previous_rows:  # a long sequence spans several tiles, and a stream gives its id only once
            metadata = {operand: operand.rows(rows) for operand in plan.binding.metadata.all()}
            previous_rows = rows
        yield _Task(plan, tile, already_read, metadata)


def _tiles_with_streamed_values(plan: Plan) -> Iterator[tuple[Index, dict[Role, Array]]]:
    """Yields each tile with the values that the streams have for it, until the tiles or the tables end."""
    streams = {role: operand.values for role, operand in plan.operands.items() if isinstance(operand.values, Stream)}
    tables = [role for role, stream in streams.items() if not stream.splits_rows]
    for tile in tiles(plan.positions_shape, positions_per_tile(plan)):
        streamed = {role: read_tile(plan, role, tile) for role in streams}
        if not tables:
            yield tile, streamed
            continue
        # A table's rows are not counted in advance, so it may end before the tile does.
        row_counts = {len(streamed[role]) for role in tables}
        tile_read = _cut_to_rows_read(tile, row_counts, plan.open_ended)
        if tile_read is None:
            return  # the shapes are checked again after the pass, which reports any mismatch
        yield tile_read, streamed


def _cut_to_rows_read(tile: Index, row_counts: set[int], may_end_early: bool) -> Index | None:
    """Shortens a tile to the rows that the tables gave. It is None if they gave none, too few, or unequal numbers."""
    rows, rows_read = tile[0], min(row_counts)
    ended_too_early = rows_read < rows.stop - rows.start and not may_end_early
    if len(row_counts) > 1 or rows_read == 0 or ended_too_early:
        return None
    return (slice(rows.start, rows.start + rows_read), *tile[1:])
