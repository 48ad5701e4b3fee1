"""The steps of the rows on show. They are the kernel's own intermediates, so they cannot drift from the number."""

from __future__ import annotations

import math

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.result import Row
from lossctl.engine.plan import Block, Job
from lossctl.losses.record import Picked
from lossctl.read.cells import texts_of

_MOST_COLUMNS = 12


def row_mean_divisor(job: Job) -> int:
    """A row's loss is on the scale of the whole loss: the mean of its terms, or their sum."""
    summed = job.fit.axis is not None or job.request["reduction"] in ("sum", "batchmean")
    return 1 if summed else job.fit.width


def aside_places(job: Job, block: Block) -> Array:
    """For each row of the block, its entry in `block.asides`."""
    if len(job.row_shape) < 2:
        return block.places()
    return (block.first + block.places()) // math.prod(job.row_shape[1:]) - int(block.tile[0].start)


def class_name(job: Job, index: int) -> str:
    names = job.inputs.classes.names
    return names[index] if len(names) == job.fit.width else str(index + bool(job.request["one_based"]))


def capture(job: Job, block: Block, places: Array) -> list[Row]:
    block = block.select(places)
    terms = job.score(block)
    steps = terms.steps()
    steps |= {
        role.replace("_", " "): block.arrays[role]
        for role in ("pos_weight", "weight", "sample_weight")
        if role in block.arrays
    }
    if (
        job.fit.axis is None
        and not job.loss.is_filter
        and job.request["reduction"]
        and terms.loss is not list(steps.values())[-1]
    ):
        steps["loss"] = terms.loss
    if job.request["grad"]:
        steps["gradient"] = terms.grad()
    losses = terms.loss.reshape(len(places), -1).sum(axis=1) / row_mean_divisor(job)
    ids = (
        texts_of(block.asides["id"].ravel()[aside_places(job, block)]) if "id" in block.asides else [None] * len(places)
    )
    rows = []
    for place in range(len(places)):
        label = int(block.labels[place]) if job.fit.indexed else None
        columns = _columns(job, block, terms.loss, place, label)
        values: dict[str, list[float] | float] = {}
        for name, step in steps.items():
            array = step.values if isinstance(step, Picked) else step
            row = array[place if len(array) > 1 else 0]
            values[name] = (
                float(row) if array.ndim == 1 else np.broadcast_to(row, block.pred.shape[1:])[columns].tolist()
            )
        picked = frozenset(name for name, step in steps.items() if isinstance(step, Picked))
        number = block.row(place)
        shown = [block.offset + column for column in columns]
        text = None if label is None else class_name(job, label)
        rows.append(
            Row(
                number,
                job.row_name(number),
                ids[place],
                text,
                label,
                shown,
                values,
                picked,
                float(losses[place]),
            )
        )
    return rows


def _columns(job: Job, block: Block, loss: Array, place: int, label: int | None) -> list[int]:
    """The columns most worth showing, the most important first."""
    if job.loss.axis == "class":
        interest = block.pred[place].copy()
        if label is not None:
            interest[label] = np.inf
        elif "labels" in block.arrays:
            interest[block.labels[place].argmax()] = np.inf
    elif job.request["worst"] and loss.ndim == 2:
        interest = loss[place]
    else:
        return list(range(min(block.pred.shape[1], _MOST_COLUMNS)))
    top = np.argpartition(-interest, min(_MOST_COLUMNS, len(interest) - 1))[:_MOST_COLUMNS]
    return sorted(top.tolist(), key=lambda column: (-interest[column], column))
