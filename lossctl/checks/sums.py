"""Whether values sum to 1, along the classes or along another axis."""

from __future__ import annotations

import numpy as np

from lossctl.checks.evidence import Evidence
from lossctl.core.arrays import Array
from lossctl.engine.plan import Block, Job, unravel

LOGSUMEXP_SLACK = 0.05
PROBED_CLASSES = 32


def slack(job: Job, role: str, length: int) -> float:
    """How far from 1 a true sum of that many values may be, given the decimals that they were rounded to."""
    return max(0.01, min(length * job.operands[role].rounding, 0.1)) + 1e-9


def watch_other_axes(job: Job, block: Block, role: str, probabilities: Array, evidence: Evidence) -> None:
    """Adds up, for the first classes, the line through the first position along each other axis."""
    if not job.positions:
        return
    index = unravel(block.first + block.places(), job.positions)
    elsewhere = sum(place != 0 for place in index)
    for axis, place in enumerate(index):
        on_line = elsewhere == (place != 0)
        evidence.add(f"{role} along {axis}", probabilities[on_line, :PROBED_CLASSES].sum(axis=0))


def normalized_axis(job: Job, role: str, evidence: Evidence) -> int | None:
    """Another axis along which the values sum to 1, the last one first."""
    for axis, size in reversed(list(enumerate(job.positions))):
        if size > 1 and (np.abs(evidence[f"{role} along {axis}"] - 1) <= slack(job, role, size)).all():
            return axis + (axis >= (job.fit.axis or 0))
    return None
