"""How a metric came about, as plain data for its table."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class ConfusionTable(NamedTuple):
    """A confusion matrix, without the cells that no row falls into."""

    classes: Sequence[str]
    cells: Mapping[tuple[int, int], float]  # the weight of the rows, by the indices of their label and prediction


class Curve(NamedTuple):
    """Points of a curve in the unit square, from left to right."""

    x_name: str
    y_name: str
    points: Sequence[tuple[float, float]]


class Workings(NamedTuple):
    """A table of a metric's intermediate numbers, with a line for each class, threshold or column."""

    header: Sequence[str]
    lines: Sequence[Sequence[str | float]]
    count_columns: int = 0  # how many columns after the first hold counts, which need no decimals


class MetricSteps(NamedTuple):
    """What a metric's page shows between the operands and the value."""

    formula: str  # in words or symbols
    filled_in: str = ""  # the same, with {} for each of `numbers`
    numbers: Sequence[float] = ()
    subject: str = ""  # the class that it is for, or how the classes are averaged
    confusion: ConfusionTable | None = None
    workings: Workings | None = None
    curve: Curve | None = None
    baseline: tuple[str, float] | None = None  # a guess that needs no model, and its value
