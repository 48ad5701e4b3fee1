"""Cuts the positions into tiles that fit the cache. The cut never depends on the number of threads."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from itertools import product

from lossctl.core.arrays import Index, Shape
from lossctl.core.stored import UNKNOWN
from lossctl.engine.plan import Job
from lossctl.read.operand import Operand, Stream

BLOCK_VALUES = 1 << 20  # small blocks leave the threads waiting for the interpreter lock
FEW_COLUMNS = 32  # NumPy reduces a short last axis several times slower than it adds long columns
_MOST_ROWS = 1 << 16
_FEWEST_ROWS = 4  # so that neighbouring positions can be compared, even with a large vocabulary


def _block_values(job: Job, tabular: bool) -> int:
    """Only the leanest kernels get a full block. The others keep several intermediates of its size."""
    one_pass = job.fit.indexed and not any(job.request[name] for name in ("grad", "label_smoothing", "clip"))
    if tabular or not (job.loss.widens and one_pass):
        return BLOCK_VALUES // 4
    return BLOCK_VALUES if job.fit.width > FEW_COLUMNS else BLOCK_VALUES // 2


def positions_per_tile(job: Job) -> int:
    fit, tabular = job.fit, needs_whole_rows(job.operands)
    values = _block_values(job, tabular)
    if fit.axis is not None:
        fewest = _FEWEST_ROWS if fit.indexed and _FEWEST_ROWS * fit.width <= BLOCK_VALUES else 1
        values = max(min(values // fit.width, _MOST_ROWS), fewest)
    whole_rows = tabular or (job.request["skip_missing"] and fit.axis is None)
    return max(values, math.prod(fit.positions[1:]) if whole_rows else 1)


def tiles(positions: Shape, budget: int) -> Iterator[Index]:
    """Each tile is a run of consecutive positions."""
    if not positions:
        yield ()
    elif all(positions):
        split = next(axis for axis in range(len(positions)) if math.prod(positions[axis + 1 :]) <= budget)
        step, size = budget // math.prod(positions[split + 1 :]), positions[split]
        tail = tuple(slice(0, size) for size in positions[split + 1 :])
        for lead in product(*map(range, positions[:split])):
            for start in range(0, size, step):
                yield (
                    *(slice(place, place + 1) for place in lead),
                    slice(start, min(start + step, size)),
                    *tail,
                )


def is_open_ended(positions: Shape) -> bool:
    return positions[:1] == (UNKNOWN,)


def needs_whole_rows(operands: Mapping[str, Operand]) -> bool:
    return any(isinstance(operand.values, Stream) and not operand.values.splits_rows for operand in operands.values())


def streams_suffice(job: Job) -> bool:
    """Whether the tiles ask for each stream's values once, and in their order."""
    fit = job.fit
    whole = math.prod(fit.positions[1:]) <= positions_per_tile(job)
    for role, operand in job.operands.items():
        if isinstance(operand.values, Stream):
            aligned = fit.aligned[role]
            repeated = any(own != size for axis, (own, size) in enumerate(zip(aligned, fit.shape)) if axis != fit.axis)
            interleaved = fit.axis not in (None, len(aligned) - 1) and aligned[fit.axis or 0] != 1
            if fit.axis == 0 or aligned[0] != fit.shape[0] or (not whole and (repeated or interleaved)):
                return False
    return True
