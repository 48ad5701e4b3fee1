"""Valid labels that fit far better one class lower, or one position later. Judged on a bounded sample."""

from __future__ import annotations

import math

import numpy as np

from lossctl.checks.evidence import Evidence
from lossctl.checks.labels import by_position
from lossctl.core.arrays import Array
from lossctl.core.diagnostics import Diagnostic, fix, overridable_error, warning
from lossctl.core.words import listed
from lossctl.engine.plan import Block, Job
from lossctl.losses.record import Terms

_FEWEST_ROWS = 30
_SAMPLE_VALUES = 1 << 15
_EVERY = 64  # later blocks are sampled too, since the first rows may all be padding


def _sampled(job: Job, block: Block) -> int:
    """How many of the block's rows to try."""
    due = block.first < 2 * _FEWEST_ROWS or block.first // block.size % _EVERY == 0
    return (
        min(len(block.pred), max(_SAMPLE_VALUES // job.fit.width, 2 * _FEWEST_ROWS)) if due and job.fit.indexed else 0
    )


def _try(job: Job, block: Block, terms: Terms, key: str, places: Array, labels: Array, evidence: Evidence) -> None:
    sample = block.select(places)
    other = job.score(sample._replace(arrays={**sample.arrays, "labels": labels}))
    for name, found, chosen in (("as given", terms, places), ("instead", other, slice(None))):
        weight = np.broadcast_to(1 if found.weight is None else found.weight, found.loss.shape)
        evidence.add(f"{key} {name}", np.array([found.loss[chosen].sum(), weight[chosen].sum()]))
    evidence.add(f"{key} rows", len(places))


def _plainly_better(job: Job, key: str, evidence: Evidence) -> str | None:
    """A merely lower loss would be found for two thirds of untrained models."""
    if evidence[f"{key} rows"] < _FEWEST_ROWS:
        return None
    given, instead = (np.divide(*evidence[f"{key} {name}"]) for name in ("as given", "instead"))
    if abs(instead) < given / 2 and instead < 0.8 * math.log(job.fit.width) * job.unit:
        return f"on {evidence[f'{key} rows']:,} rows, the loss falls from {given:.4g} to {instead:.4g}"
    return None


def watch_one_based(job: Job, block: Block, terms: Terms, evidence: Evidence) -> None:
    if (count := _sampled(job, block)) and evidence.span("labels")[0] >= 1:
        _try(job, block, terms, "lower", np.arange(count), block.labels[:count] - 1, evidence)


def one_based(job: Job, evidence: Evidence) -> Diagnostic | None:
    classes = job.inputs.classes
    if not job.fit.indexed or job.request["one_based"] or not evidence["rows"]:
        return None
    low, high = evidence.span("labels")
    if classes.unsure and classes.numbers[int(low)] >= 0 and classes.numbers[int(high)] < job.fit.width:
        return overridable_error(
            "one-based",
            f"the columns are numbered {listed(classes.names)}, so a label may be such a number, or a position from 0",
            fix("match the labels with the columns' numbers", classes=",".join(classes.names)),
            by_position(job),
        )
    if classes.matched:
        return None
    if low >= 1 and (gain := _plainly_better(job, "lower", evidence)):
        message = f"no label is 0, and they fit far better counted from 1: {gain}"
        return warning("one-based", message, fix("count the labels from 1", one_based=True))
    return None


def watch_unshifted(job: Job, block: Block, terms: Terms, evidence: Evidence) -> None:
    if job.request["shift"] or len(job.positions) not in (1, 2) or (count := _sampled(job, block)) < 2:
        return
    rows = block.first + (np.arange(count) if block.kept is None else block.kept[:count])
    places = np.flatnonzero((np.diff(rows) == 1) & (rows[1:] % job.positions[-1] != 0))
    _try(job, block, terms, "next", places, block.labels[places + 1], evidence)


def unshifted(job: Job, evidence: Evidence) -> Diagnostic | None:
    if not (gain := _plainly_better(job, "next", evidence)):
        return None
    message = f"each position predicts the next label far better than its own: {gain}"
    return warning("unshifted", message, fix("score each position against the next label", shift=True))
