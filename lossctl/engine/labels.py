"""Turns labels as they are stored into the class indices, or the two values, that a loss takes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lossctl.checks.evidence import Evidence
from lossctl.core.arrays import Array
from lossctl.engine.plan import Block, Job


def class_indices(job: Job, block: Block, evidence: Evidence) -> tuple[Array, Array | None]:
    """The indices, and which rows count, if not all do. Missing labels stay NaN for --skip-missing."""
    stored, classes, width = block.labels[:, 0], job.inputs.classes, job.fit.width
    ignore, first = job.request["ignore_index"], int(bool(job.request["one_based"]))
    low, high = float(stored.min()), float(stored.max())
    if (
        not classes.numbers
        and first <= low
        and high < width + first
        and not any(low <= label <= high for label in ignore)
    ):
        integers = stored.astype(np.intp, copy=False)
        if stored.dtype.kind != "f" or (integers == stored).all():
            evidence.widen("labels", low - first, high - first)
            return integers - first if first else integers, None

    values = stored.astype(np.float64)
    missing, ignored = np.isnan(values), np.zeros(len(values), bool)
    for label in ignore:
        ignored |= values == label
        evidence.add("ignored 255", label == 255 and bool((values == label).any()))
    evidence.add("ignored", np.count_nonzero(ignored))
    indices = _looked_up(values, classes.numbers) if classes.numbers else values - first
    whole = indices == np.floor(indices)
    valid = whole & (indices >= 0) & (indices < width) & ~ignored
    evidence.cover("labels", indices[valid])
    wrong = ~(valid | ignored | missing)
    if wrong.any():
        evidence.fault("fractional", block, "labels", wrong & ~whole, values)
        evidence.fault("unknown label" if classes.matched else "labels range", block, "labels", wrong & whole, values)
    if job.request["skip_missing"]:
        return np.where(missing, np.nan, indices), valid | missing
    evidence.fault("missing label", block, "labels", missing, values)
    return indices, None if valid.all() else valid


def _looked_up(values: Array, numbers: Sequence[float]) -> Array:
    order = np.argsort(numbers)
    known = np.array(numbers)[order]
    places = np.searchsorted(known, values).clip(max=len(known) - 1)
    return np.where(known[places] == values, order[places], -1.0)


def signs(job: Job, stored: Array, evidence: Evidence) -> Array:
    """With --positive: the loss's own two labels."""
    low, high = job.loss.label_pair or (0, 1)
    positive = stored == job.inputs.classes.positive
    evidence.add("positives", np.count_nonzero(positive))
    evidence.cover("negative label", stored[~positive])
    return np.where(positive, high, np.where(np.isnan(stored), np.nan, low))
