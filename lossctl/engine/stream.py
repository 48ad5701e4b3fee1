"""The one pass, as a stream: tiles are read, become blocks, and are scored on a thread a core."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Literal, NamedTuple, TypeVar

import numpy as np

from lossctl.core.arrays import Array, Index, Shape
from lossctl.core.roles import Role
from lossctl.core.shapes import collapsed, without
from lossctl.core.stored import start_of, tiles
from lossctl.core.threads import ordered_map
from lossctl.engine import tiles as tiling
from lossctl.engine.block import Block, take_rows
from lossctl.engine.labels import LabelCensus, class_indices, label_pair
from lossctl.engine.masks import masked_rows, masked_values
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import ScoredBlock
from lossctl.losses.record import Rule
from lossctl.losses.terms import Terms
from lossctl.read.operand import Operand, Stream

T = TypeVar("T")
_LARGE_SAMPLE = 1 << 22  # several at once would take too much memory


class _Task(NamedTuple):
    plan: Plan
    tile: Index
    early: dict[Role, Array]  # what had to be read in order, before a thread could take over
    metadata: dict[Operand, Array]


def scored_blocks(plans: Iterable[Plan], keep: Callable[[ScoredBlock], T]) -> Iterator[T]:
    """What `keep` makes of each scored block, in order. It runs on the block's thread, while that is in the cache.

    The plans are the parts of one input. The next is drawn while the last blocks of one are still being scored.
    """

    def work(task: _Task) -> T:
        with np.errstate(all="ignore"):
            block, census = _block(task.plan, task)
            return keep(ScoredBlock(block, block.score() if len(block.pred) else _no_terms(block), census))

    remaining = iter(plans)
    first = next(remaining)
    tasks = (task for plan in chain([first], remaining) for task in _tasks(plan))
    pred = first.operands[Role.PRED]
    is_parsed = pred.line is not None and isinstance(pred.values, Stream)  # its parser keeps the cores busy
    most = 1 if is_parsed or first.fit.width > _LARGE_SAMPLE else None
    return ordered_map(work, tasks, most, ahead=2 if tiling.has_tables(first) else 1)


def _no_terms(block: Block) -> Terms:
    plan = block.plan
    loss = (
        np.empty((0, *plan.loss_shape[len(plan.positions) :]))
        if plan.fit.axes and not plan.loss.is_filter
        else block.pred
    )
    return Terms(loss, lambda: block.pred, dict)


def _tasks(plan: Plan) -> Iterator[_Task]:
    streams = {role: one.values for role, one in plan.operands.items() if isinstance(one.values, Stream)}
    tables = [role for role, stream in streams.items() if not stream.splits_rows]
    metadata: dict[Operand, Array] = {}
    previous = None
    for tile in tiles(plan.positions, tiling.positions_per_tile(plan)):
        early = {role: _read(plan, role, tile) for role in streams}
        if tables:
            lengths = {len(early[role]) for role in tables}
            length, wanted = min(lengths), tile[0].stop - tile[0].start
            if len(lengths) > 1 or not length or (length < wanted and not plan.open_ended):
                return  # the true shapes will tell what is wrong
            tile = (slice(tile[0].start, tile[0].start + length), *tile[1:])
        rows = tile[0] if tile and plan.fit.axis != 0 else slice(None)
        if rows != previous:
            metadata, previous = {operand: operand.rows(rows) for operand in plan.binding.metadata.all()}, rows
        yield _Task(plan, tile, early, metadata)


def _read(plan: Plan, role: Role, tile: Index) -> Array:
    index = list(tiling.full_index(plan, tile))
    if plan.rules[role] is Rule.TARGETS:
        index[-1] = slice(None)
    if (axis := plan.shifted_axis(role)) is not None:
        index[axis] = slice(index[axis].start + 1, index[axis].stop + 1)
    operand = plan.operands[role]
    # Its own axes are the aligned ones, give or take some of size 1.
    parts = iter([part for part, size in zip(index, plan.fit.aligned[role]) if size != 1])
    return operand.read(tuple(slice(None) if size == 1 else next(parts) for size in operand.shape))


def _as_rows(plan: Plan, role: Role, values: Array, sizes: Shape) -> Array:
    """`sizes` is the tile's extent at the full rank."""
    axes, rule = plan.fit.axes, plan.rules[role]
    if plan.loss.shape.by_sample:
        own = [plan.fit.aligned[role][axis] if axis in axes else size for axis, size in enumerate(sizes)]
        by_sample = np.moveaxis(values.reshape(own), axes, range(-len(axes), 0))
        return by_sample.reshape(math.prod(without(sizes, axes)), math.prod(plan.own_row_shape(role)))
    values = values.reshape([1 if own == 1 else size for own, size in zip(plan.fit.aligned[role], sizes)])
    if rule is Rule.CLASSES:
        return values.reshape(1, -1)
    if rule in (Rule.ROW, Rule.ROWS, Rule.MASK) or (role is Role.LABELS and plan.fit.indexed):
        sizes = collapsed(sizes, axes)
    if values.shape != sizes:
        values = np.broadcast_to(values, sizes)
    if not axes:
        return values.reshape(sizes[0] if sizes else 1, -1)
    if axes.stop == len(sizes):
        return values.reshape(-1, math.prod(sizes[axes.start :]))
    return np.moveaxis(values, axes.start, 0).reshape(sizes[axes.start], -1).T


def _block(plan: Plan, task: _Task) -> tuple[Block, LabelCensus]:
    """The tile's counted rows, and what became of the others."""
    sizes = tuple(part.stop - part.start for part in tiling.full_index(plan, task.tile))

    def rows_of(role: Role) -> Array:
        return _as_rows(plan, role, task.early[role] if role in task.early else _read(plan, role, task.tile), sizes)

    # The labels come first: where they leave out every row, the predictions need not be read.
    arrays = {role: rows_of(role) for role in plan.operands if role is not Role.PRED or not plan.fit.indexed}
    start = start_of(task.tile, plan.positions)
    first, offset = (start, 0) if plan.fit.axes else divmod(start, plan.fit.width)
    size = len(arrays[Role.LABELS if plan.fit.indexed else Role.PRED])
    block, census = Block(plan, task.tile, first, size, offset, arrays, task.metadata), LabelCensus()
    if Role.MASK in arrays or Role.POSITION in arrays:
        block, census = masked_rows(block)
        block = masked_values(block) if plan.masks_values else block
    if plan.fit.indexed:
        block, found = class_indices(block) if len(block.labels) else (block, LabelCensus())
        pred = rows_of(Role.PRED) if len(block.labels) else np.empty((0, plan.fit.width))
        if block.counted_rows is not None and len(pred):
            pred = take_rows(pred, block.counted_rows)
        block, census = block.with_array(Role.PRED, pred), census + found
    elif plan.classes.positive is not None:
        block, found = label_pair(block)
        census += found
    if plan.options.skip_missing and (missing := _missing_rows(block)).any():
        block = block.select(np.flatnonzero(~missing))._replace(skipped_rows=block.places()[missing])
        census += LabelCensus(skipped=int(np.count_nonzero(missing)))
    return _for_the_kernel(block), census


def _missing_rows(block: Block) -> Array:
    missing = np.zeros(len(block.pred), bool)
    for role, values in block.arrays.items():
        if block.plan.rules[role] is not Rule.CLASSES and values.size and math.isnan(values.min()):
            missing |= np.isnan(values).reshape(len(missing), -1).any(axis=1)
    return missing


def _for_the_kernel(block: Block) -> Block:
    """In the dtypes and the memory order that the kernel is quickest on."""
    plan, distort = block.plan, block.plan.request.distort
    if plan.loss.shape.by_sample and not distort:
        return block._replace(
            arrays={role: one[:, 0] if plan.rules[role] is Rule.ROW else one for role, one in block.arrays.items()}
        )
    by_columns = (
        not plan.loss.shape.by_sample
        and plan.fit.axes
        and (plan.fit.width <= tiling.FEW_COLUMNS or abs(block.pred.strides[0]) < abs(block.pred.strides[1]))
    )
    order: Literal["F", "C"] = "F" if by_columns else "C"
    arrays: dict[Role, Array] = {}
    for role, values in block.arrays.items():
        if role is Role.LABELS and plan.fit.indexed:
            arrays[role] = values.astype(np.intp, copy=False)
            continue
        stays_narrow = plan.loss.widens and role in (Role.PRED, Role.LABELS) and values.dtype == np.float32
        is_in_order = values.flags[order] or (order == "F" and values.strides[0] == values.itemsize)
        if not (stays_narrow and is_in_order) or distort:
            values = np.asarray(values, np.float64, order)
        arrays[role] = values[:, 0] if plan.rules[role] is Rule.ROW else values
    if distort:
        arrays[Role.PRED] = distort(arrays[Role.PRED])
    return block._replace(arrays=arrays)
