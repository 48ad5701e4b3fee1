"""What the pass gathers for the checks: sums, spans and first offenders, merged in block order."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.diagnostics import Diagnostic, Fix
from lossctl.engine.plan import Block, Job
from lossctl.losses.record import Terms

_MOST_DISTINCT = 8
THIN_EVIDENCE = 4  # fewer rows than this are a typed example


class Fault(NamedTuple):
    total: int
    role: str
    row: int
    column: int
    value: float
    distinct: frozenset[float]  # all its values, if they are few

    def place(self, job: Job) -> str:
        more = f" (the first of {self.total:,})" if self.total > 1 else ""
        return job.place(self.role, self.row, self.column) + more

    def row_place(self, job: Job) -> str:
        more = f" (the first of {self.total:,} such rows)" if self.total > 1 else ""
        return job.row_place(self.role, self.row) + more


class Evidence:
    def __init__(self) -> None:
        self.sums: dict[str, Any] = {}
        self.spans: dict[str, tuple[float, float]] = {}
        self.faults: dict[str, Fault] = {}
        self.firsts: dict[str, Any] = {}

    def __getitem__(self, key: str) -> Any:
        return self.sums.get(key, 0)

    def add(self, key: str, amount: Any = 1) -> None:
        self.sums[key] = self[key] + amount

    def span(self, key: str) -> tuple[float, float]:
        return self.spans.get(key, (math.inf, -math.inf))

    def widen(self, key: str, low: float, high: float) -> None:
        """NaN is passed over."""
        known = self.span(key)
        self.spans[key] = (min(known[0], float(low)), max(known[1], float(high)))

    def cover(self, key: str, values: Array) -> None:
        if values.size:
            self.widen(key, np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None))

    def fault(self, key: str, block: Block, role: str, mask: Array, values: Array) -> None:
        """Records the values under the mask, if there are any."""
        if not mask.any():
            return
        row, column = np.unravel_index(mask.argmax(), (len(mask), mask.size // len(mask)))
        offenders = values[mask]
        self.cover(key, offenders)
        distinct = frozenset(np.unique(offenders[~np.isnan(offenders)])[: _MOST_DISTINCT + 1].tolist())
        self._keep(
            key,
            Fault(
                len(offenders),
                role,
                block.row(int(row)),
                block.offset + int(column),
                float(offenders[0]),
                distinct,
            ),
        )

    def _keep(self, key: str, later: Fault) -> None:
        if first := self.faults.get(key):
            distinct = first.distinct if len(first.distinct) > _MOST_DISTINCT else first.distinct | later.distinct
            later = first._replace(total=first.total + later.total, distinct=distinct)
        self.faults[key] = later

    def merge(self, later: Evidence) -> None:
        for key, amount in later.sums.items():
            self.add(key, amount)
        for key, span in later.spans.items():
            self.widen(key, *span)
        for key, fault in later.faults.items():
            self._keep(key, fault)
        self.firsts = later.firsts | self.firsts


class Check(NamedTuple):
    """`watch` runs on each block, on any thread. `judge` runs once, on all that was gathered."""

    judge: Callable[[Job, Evidence], Diagnostic | None]
    watch: Callable[[Job, Block, Terms, Evidence], None] | None = None
    trap: str | None = None  # it applies only to the losses that list this


def stop(job: Job, evidence: Evidence, code: str, message: str, *fixes: Fix) -> Diagnostic:
    """An error, but only a warning on a typed example."""
    count = evidence["terms" if job.fit.axis is None else "rows"]
    return Diagnostic(code, message, fixes, "error" if count >= THIN_EVIDENCE else "warning", forceable=True)


def all_hold(values: Array, test: Callable[[Array], Array]) -> bool:
    """Healthy data fails such a test within a few values, so those go first."""
    return bool(test(values[:16, :16]).all() and test(values).all())


def in_unit(values: Array) -> Array:
    return ~((values < 0) | (values > 1))
