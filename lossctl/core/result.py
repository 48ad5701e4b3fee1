"""What a run gives."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from lossctl.core.arrays import Array, Shape
from lossctl.core.diagnostics import Diagnostic

if TYPE_CHECKING:
    from lossctl.engine.outputs import KeptColumns, Output
    from lossctl.engine.plan import Job


class Row(NamedTuple):
    """The steps of one row. A step has a value for each of `columns`, or one for the whole row."""

    row: int
    name: str  # its index, as in 0,3,7
    id: str | None
    label: str | None
    label_column: int | None
    columns: list[int]  # the most important first
    steps: dict[str, Any]
    picked: frozenset[str]  # the steps that stand in the label's column
    loss: float


class Group(NamedTuple):
    name: str
    value: float
    rows: int
    share: float


class Bin(NamedTuple):
    below: float
    rows: int


class Result:
    """A loss, how it came about, and what there is to say about the input."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.diagnostics: list[Diagnostic] = []
        self.sum: float | None = None
        self.denominator: float | None = None
        self.number: float | None = None  # the reduced loss
        self.values: Output | None = None  # the unreduced losses, or a filter's result
        self.gradient: Output | None = None
        self.kept: KeptColumns | None = None
        self.rows: list[Row] = []
        self.rows_counted = self.rows_ignored = 0
        self.groups: list[Group] | None = None
        self.histogram: list[Bin] = []
        self.scores: dict[str, float] = {}

    @property
    def value(self) -> Any:
        """A float, or an array for a filter and with `reduction="none"`."""
        return self.values.array() if self.values else self.number

    @property
    def grad(self) -> Array | None:
        return self.gradient.array() if self.gradient else None

    @property
    def worst(self) -> list[Row] | None:
        return self.rows if self.job.request["worst"] else None

    @property
    def shapes(self) -> dict[str, Shape]:
        return {"predictions" if role == "pred" else role: shape for role, shape in self.job.fit.read_as.items()}

    def __float__(self) -> float:
        return float(self.value)

    def __repr__(self) -> str:
        value = f"array of shape {self.values.shape}" if self.values else self.number
        return f"<Result {self.job.loss.name}: {value}>"

    def __rich__(self) -> Any:
        from lossctl.report.page import result_page

        return result_page(self)

    def _repr_html_(self) -> str:
        from lossctl.report.console import as_html

        return as_html(self.__rich__())
