"""Reads one tile of every operand, and brings it into the form that kernels take."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from lossctl.checks.evidence import Evidence
from lossctl.core.arrays import Array, Index, Shape
from lossctl.core.stored import start_of
from lossctl.engine import tiles
from lossctl.engine.labels import class_indices, signs
from lossctl.engine.plan import Block, Job
from lossctl.read.operand import Stream


class Task(NamedTuple):
    tile: Index
    early: dict[str, Array]  # what had to be read in order, before a thread could take over
    asides: dict[str, Array]


def tasks(job: Job) -> Iterator[Task]:
    streams = [role for role, operand in job.operands.items() if isinstance(operand.values, Stream)]
    tabular = tiles.needs_whole_rows(job.operands)
    asides: dict[str, Array] = {}
    previous = None
    for tile in tiles.tiles(job.positions, tiles.positions_per_tile(job)):
        early = {role: _read(job, role, tile) for role in streams}
        if tabular:
            lengths = {len(early[role]) for role in streams if not job.operands[role].values.splits_rows}  # type: ignore[union-attr]
            length, wanted = min(lengths), tile[0].stop - tile[0].start
            if len(lengths) > 1 or not length or (length < wanted and not tiles.is_open_ended(job.positions)):
                return  # the true shapes will tell what is wrong
            tile = (slice(tile[0].start, tile[0].start + length), *tile[1:])
        if (rows := tile[0] if tile and job.fit.axis != 0 else slice(None)) != previous:
            asides, previous = {role: aside.rows(rows) for role, aside in job.inputs.asides.items()}, rows
        yield Task(tile, early, asides)


def full_index(job: Job, tile: Index) -> Index:
    axis = job.fit.axis
    return tile if axis is None else (*tile[:axis], slice(0, job.fit.width), *tile[axis:])


def _read(job: Job, role: str, tile: Index) -> Array:
    index = list(full_index(job, tile))
    if role == "labels" and (axis := job.time_axis) is not None:
        index[axis] = slice(index[axis].start + 1, index[axis].stop + 1)
    operand = job.operands[role]
    # Its own axes are the aligned ones, give or take some of size 1.
    parts = iter([part for part, size in zip(index, job.fit.aligned[role]) if size != 1])
    return operand.read(tuple(slice(None) if size == 1 else next(parts) for size in operand.shape))


def _as_rows(job: Job, role: str, values: Array, sizes: Shape, rule: str) -> Array:
    """`sizes` is the tile's extent at the full rank."""
    axis, aligned = job.fit.axis, job.fit.aligned[role]
    values = values.reshape([1 if own == 1 else size for own, size in zip(aligned, sizes)])
    if rule == "classes":
        return values.reshape(1, -1)
    if axis is not None and (rule in ("row", "rows") or (role == "labels" and job.fit.indexed)):
        sizes = (*sizes[:axis], 1, *sizes[axis + 1 :])
    if values.shape != sizes:
        values = np.broadcast_to(values, sizes)
    if axis is None:
        return values.reshape(sizes[0] if sizes else 1, -1)
    if axis == len(sizes) - 1:
        return values.reshape(-1, sizes[axis])
    return np.moveaxis(values, axis, 0).reshape(sizes[axis], -1).T


def build(job: Job, task: Task, evidence: Evidence) -> Block:
    """The tile's counted rows. The others are ignored, skipped, or on record as faults."""
    sizes = tuple(part.stop - part.start for part in full_index(job, task.tile))
    arrays = {}
    for role, rule in job.rules.items():
        values = task.early[role] if role in task.early else _read(job, role, task.tile)
        arrays["class_weight" if rule == "classes" else role] = _as_rows(job, role, values, sizes, rule)
    start = start_of(task.tile, job.positions)
    first, offset = divmod(start, job.fit.width) if job.fit.axis is None else (start, 0)
    block = Block(task.tile, first, len(arrays["pred"]), offset, arrays, task.asides)

    counted = None
    if job.fit.indexed:
        arrays["labels"], counted = class_indices(job, block, evidence)
    elif job.inputs.classes.positive is not None:
        arrays["labels"] = signs(job, block.labels, evidence)
    if counted is not None:
        block = block.select(np.flatnonzero(counted))
    if job.request["skip_missing"]:
        block = _without_missing(block, evidence)

    by_columns = job.fit.axis is not None and (job.fit.width <= tiles.FEW_COLUMNS or block.pred.flags.f_contiguous)
    order: Literal["F", "C"] = "F" if by_columns else "C"
    converted = {}
    for role, values in block.arrays.items():
        if role == "labels" and job.fit.indexed:
            converted[role] = values.astype(np.intp, copy=False)
        else:
            narrow = job.loss.widens and role in ("pred", "labels") and values.dtype == np.float32
            if not (narrow and values.flags[order] and not job.request.distort):
                values = np.asarray(values, np.float64, order)
            converted[role] = values[:, 0] if job.rules.get(role) == "row" else values
    if job.request.distort:
        converted["pred"] = job.request.distort(converted["pred"])
    return block._replace(arrays=converted)


def _without_missing(block: Block, evidence: Evidence) -> Block:
    missing = np.zeros(len(block.pred), bool)
    for role, values in block.arrays.items():
        if role != "class_weight" and values.size and math.isnan(values.min()):
            missing |= np.isnan(values).reshape(len(missing), -1).any(axis=1)
    if not missing.any():
        return block
    evidence.add("skipped", np.count_nonzero(missing))
    return block.select(np.flatnonzero(~missing))._replace(skipped=block.places()[missing])
