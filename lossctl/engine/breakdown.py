"""Where the loss comes from: the first or worst rows, groups, and a histogram. All ride on the one pass."""

from __future__ import annotations

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.result import Bin, Group, Row
from lossctl.engine.plan import Block, Job
from lossctl.engine.rows import aside_places, capture, class_name, row_mean_divisor
from lossctl.losses.numerics.activations import at_least
from lossctl.losses.record import Terms

# A float64's exponent and next two bits number its quarter of an octave. The last four are not finite.
_QUARTERS, _LOWER_BITS = 1 << 13, 50


def default_rows(job: Job) -> int:
    return 10 if job.fit.width == 1 else 3


class Breakdown:
    def __init__(self, job: Job, histogram: bool) -> None:
        self.job = job
        self.rows: list[Row] = []
        self._worst = job.request["worst"]
        self._wanted = self._worst or (default_rows(job) + 1 if job.request["rows"] is None else job.request["rows"])
        self._counts = np.zeros(_QUARTERS, np.int64) if histogram else None
        self._groups = np.zeros((3, 0))  # each group's loss, denominator and rows
        self._started: Block | None = None  # the first piece of a row that is too long for one block
        self._so_far = np.zeros(1)

    def add(self, block: Block, terms: Terms) -> None:
        if self.job.request["by"]:
            self._add_groups(block, terms)
        if not self._worst and self._counts is None and len(self.rows) >= self._wanted:
            return
        losses = _by_row(terms.loss)
        if block.pred.shape[1] < self.job.fit.width:
            if not block.offset:
                self._started, self._so_far = block, np.zeros(1)
            self._so_far += losses
            if block.offset + block.pred.shape[1] < self.job.fit.width:
                return
            block, losses = self._started or block, self._so_far
        if (divisor := row_mean_divisor(self.job)) != 1:
            losses = losses / divisor
        if self._counts is not None:
            quarters = (at_least(losses, 0).view(np.int64) >> _LOWER_BITS) & (_QUARTERS - 1)  # NaN may have a sign
            self._counts += np.bincount(quarters, minlength=_QUARTERS)
        places = (
            self._worst_places(losses) if self._worst else np.arange(min(self._wanted - len(self.rows), len(losses)))
        )
        if len(places):
            captured = capture(self.job, block, places)
            self.rows += [row._replace(loss=float(loss)) for row, loss in zip(captured, losses[places])]
            if self._worst:
                self.rows = sorted(self.rows, key=lambda row: (-_severity(row.loss), row.row))[: self._worst]

    def _worst_places(self, losses: Array) -> Array:
        places = np.arange(len(losses))
        if len(self.rows) == self._worst:
            places = np.flatnonzero(~(losses <= _severity(self.rows[-1].loss)))
        order = np.argsort(-np.nan_to_num(losses[places], nan=np.inf, posinf=np.inf), kind="stable")
        return places[order[: self._worst]]

    def _add_groups(self, block: Block, terms: Terms) -> None:
        job, loss = self.job, terms.loss
        weight = None if terms.weight is None else np.broadcast_to(terms.weight, loss.shape)
        terms_each, rows_each = 1, 1
        if job.request["by"] == "class" and not job.loss.takes_indices:
            codes, loss = self._binary_classes(block), loss.ravel()
            weight = None if weight is None else weight.ravel()
        else:
            if job.request["by"] != "class":
                codes = block.asides["group"].ravel()[aside_places(job, block)].astype(np.intp)
            else:
                codes = block.labels if job.fit.indexed else block.labels.argmax(axis=1)
            terms_each, rows_each = loss.size // len(loss), int(not block.offset)
            loss, weight = _by_row(loss), None if weight is None else _by_row(weight)
        counts = np.bincount(codes)
        if len(counts) > self._groups.shape[1]:
            self._groups = np.pad(self._groups, ((0, 0), (0, len(counts) - self._groups.shape[1])))
        found = self._groups[:, : len(counts)]
        found[0] += np.bincount(codes, loss)
        found[1] += counts * terms_each if weight is None else np.bincount(codes, weight)
        found[2] += counts * rows_each

    @property
    def _by_column(self) -> bool:
        """In a table of independent labels, each column is a class."""
        return len(self.job.fit.shape) == 2 and self.job.fit.width > 1 and self.job.fit.axis is None

    def _binary_classes(self, block: Block) -> Array:
        if self._by_column:
            return np.tile(block.offset + np.arange(block.pred.shape[1]), len(block.pred))
        return (block.labels.ravel() > 0.5).astype(np.intp)

    def groups(self, total: float) -> list[Group]:
        job = self.job
        losses, denominators, counts = self._groups
        if job.request["reduction"] == "batchmean":
            denominators = denominators / job.fit.width
        values, shares = (
            losses if job.request["reduction"] == "sum" else losses / denominators,
            losses / total,
        )
        groups = [
            Group(self._name(code), values[code].item(), int(counts[code]), shares[code].item())
            for code in np.flatnonzero(counts).tolist()
        ]
        return groups if job.request["by"] == "class" else sorted(groups, key=lambda group: _natural(group.name))

    def _name(self, code: int) -> str:
        job = self.job
        if job.request["by"] != "class":
            return job.inputs.asides["group"].vocabulary.names[code]  # type: ignore[union-attr]
        if job.loss.takes_indices or self._by_column:
            return class_name(job, code)
        if (positive := job.request["positive"]) is not None:
            return str(positive if code else f"not {positive}")
        return f"{(job.loss.label_pair or (0, 1))[code]:g}"

    def histogram(self) -> list[Bin]:
        """At most eight bins, on a log scale. The lowest takes in the long tail towards 0."""
        if self._counts is None or not (counts := self._counts[:-4]).any():
            return []
        cumulative = np.cumsum(counts)
        top = int(np.flatnonzero(counts)[-1]) + 1
        bottom = max(int(np.searchsorted(cumulative, 0.1 * cumulative[-1])), top - 84, 1)
        step = next(step for step in (1, 2, 4, 8, 12) if top - bottom <= 7 * step)
        top += -top % min(step, 4)  # for round edges
        edges = sorted(range(top, min(bottom, top - 1), -step))
        limits = (np.minimum(edges, len(counts) - 1) << _LOWER_BITS).view(np.float64).tolist()
        bins = [Bin(limit, int(counts[low:edge].sum())) for limit, low, edge in zip(limits, [0, *edges], edges)]
        not_finite = int(self._counts[-4:].sum())
        return bins + [Bin(np.inf, not_finite)] * bool(not_finite)


def _by_row(values: Array) -> Array:
    return values if values.ndim == 1 else values[:, 0] if values.shape[1] == 1 else np.einsum("ij->i", values)


def _severity(loss: float) -> float:
    return np.inf if loss != loss else loss


def _natural(name: str) -> tuple[int, int, str]:
    return (0, len(name), name) if name.isdecimal() else (1, 0, name)
