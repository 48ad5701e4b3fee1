"""What the pass gathers. Each statistic is taken of one block, on any thread, and they are added up in block order."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import ClassVar, Generic, Self, TypeVar, cast, dataclass_transform

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.place import Place
from lossctl.core.roles import Role
from lossctl.core.words import format_number
from lossctl.engine.block import Block
from lossctl.losses.terms import Terms

S = TypeVar("S", bound="Statistic")
T = TypeVar("T")
_MOST_DISTINCT = 8  # offending values; a check asks for them only to recognise a few wrong labels


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Statistic:
    """A record of sums over some rows. Each field defaults to its value for no rows.

    `a + b` adds two records field by field: `Totals(sum=1.5, rows=2) + Totals(rows=3)` is `Totals(sum=1.5, rows=5)`.
    To mypy it is a frozen dataclass. Real ones would cost start-up time, and there are dozens.
    """

    needs_rows: ClassVar[bool] = True  # it is not taken of a block in which no row counts

    def __init__(self, **fields: object) -> None:
        vars(self).update(fields)

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        """Takes the statistic of one block."""
        return cls()

    def __add__(self, later: Self) -> Self:
        """Adds the records field by field. `vars` holds only the fields that were set, so no other is visited."""
        if not vars(later):  # most checks find nothing in most blocks
            return self
        sums = {name: getattr(self, name) + value for name, value in vars(later).items()}
        return type(self)(**(vars(self) | sums))


class ScoredBlock:
    """A block, its terms, and the statistics that have been taken of it."""

    def __init__(self, block: Block, terms: Terms, *known: Statistic) -> None:
        self.block, self.plan, self.terms = block, block.plan, terms
        self._statistics = {type(statistic): statistic for statistic in known}

    def statistic(self, kind: type[S]) -> S:
        """Takes a statistic of this block, only once however many checks share it."""
        if kind not in self._statistics:
            lacks_rows = kind.needs_rows and not len(self.block.pred)
            self._statistics[kind] = kind() if lacks_rows else kind.of(self)
        return cast(S, self._statistics[kind])


class Tally:
    """One statistic of each kind, looked up by its class. A kind that was never taken has its value for no rows."""

    def __init__(self, statistics: Iterable[Statistic] = ()) -> None:
        self._statistics = {type(statistic): statistic for statistic in statistics if vars(statistic)}

    def __getitem__(self, kind: type[S]) -> S:
        return cast(S, self._statistics[kind]) if kind in self._statistics else kind()

    def pop(self, kind: type[S]) -> S:
        """Removes the statistic of this kind and returns it, so that it is not added to later tallies."""
        statistic = self[kind]
        self._statistics.pop(kind, None)
        return statistic

    def __add__(self, later: Tally) -> Tally:
        """Adds each of the later statistics to the one of its kind."""
        if not self._statistics:
            return later
        sums = {kind: self[kind] + statistic for kind, statistic in later._statistics.items()}
        total = Tally()
        total._statistics = self._statistics | sums
        return total


class Span:
    """The lowest and the highest of some values. NaN is passed over."""

    def __init__(self, low: float = math.inf, high: float = -math.inf) -> None:
        self.low, self.high = min(math.inf, float(low)), max(-math.inf, float(high))  # NaN gives an empty span

    @classmethod
    def of(cls, values: Array) -> Span:
        return cls(np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)) if values.size else cls()

    def __add__(self, later: Span) -> Span:
        return Span(min(self.low, later.low), max(self.high, later.high))

    def __bool__(self) -> bool:
        return self.low <= self.high

    @property
    def ends(self) -> tuple[float, float]:
        return self.low, self.high


class First(Generic[T]):
    """The first of something, if there is one."""

    def __init__(self, value: T | None = None) -> None:
        self.value = value

    def __add__(self, later: First[T]) -> First[T]:
        return later if self.value is None else self


class Each(Generic[S]):
    """One statistic for each of several things."""

    def __init__(self, items: Iterable[S] = ()) -> None:
        self.items = list(items)

    def __add__(self, later: Each[S]) -> Each[S]:
        """Adds the statistics of each thing. An empty list stands for no rows."""
        if not (self.items and later.items):
            return self if self.items else later
        return Each(first + second for first, second in zip(self.items, later.items))


class Fault(Statistic):
    """Values that break a rule: how many there are, and the first one with its place. False if there are none."""

    count: int = 0
    role: Role = Role.PRED
    value: float = math.nan
    span: Span = Span()
    distinct: frozenset[float] = frozenset()  # all the values, if they are few
    first_place: Place = Place("")
    first_row: Place = Place("")

    @classmethod
    def where(cls, mask: Array, values: Array, block: Block, role: Role) -> Fault:
        """Records the values where `mask` is true. The mask has an entry for each row or each value of that operand."""
        if not mask.any():
            return cls()
        row_width = mask.size // len(mask)
        index, column = divmod(int(mask.argmax()), row_width)  # of the first offender
        offenders, row = values[mask], block.row_number(index)
        distinct = np.unique(offenders[~np.isnan(offenders)])
        return cls(
            count=len(offenders),
            role=role,
            value=float(offenders[0]),
            span=Span.of(offenders),
            distinct=frozenset(distinct[: _MOST_DISTINCT + 1].tolist()),  # one more shows that there are too many
            first_place=block.plan.place(role, row, block.first_column + column),
            first_row=block.plan.row_place(role, row),
        )

    def __add__(self, later: Fault) -> Fault:
        """Counts the offenders of both, and keeps the first value and place of the earlier."""
        if self.count == 0 or later.count == 0:
            return self if self.count else later
        # Once there are too many distinct values, no more are collected.
        distinct = self.distinct if len(self.distinct) > _MOST_DISTINCT else self.distinct | later.distinct
        return Fault(
            count=self.count + later.count,
            role=self.role,
            value=self.value,
            span=self.span + later.span,
            distinct=distinct,
            first_place=self.first_place,
            first_row=self.first_row,
        )

    def __bool__(self) -> bool:
        return self.count > 0

    @property
    def place(self) -> str:
        """Says where the first offending value is, and how many there are."""
        return str(self.first_place) + (f" (the first of {self.count:,} such values)" if self.count > 1 else "")

    @property
    def description(self) -> str:
        """Says where the first offending value is and what it is, as in "labels[3] is 7"."""
        return f"{self.place} is {format_number(self.value)}"

    @property
    def row(self) -> str:
        """Says which row has the first offending value, and how many there are."""
        return str(self.first_row) + (f" (the first of {self.count:,} such rows)" if self.count > 1 else "")
