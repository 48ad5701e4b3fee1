"""What is in a file, for `check`: its columns or keys, their shapes and ranges, and what the values look like."""

import math
from itertools import count
from typing import NamedTuple

import numpy as np

from lossctl.bind.columns import Choice, Columns
from lossctl.bind.labels import label_columns
from lossctl.bind.operands import read_options
from lossctl.bind.predictions import models_of
from lossctl.bind.task import Task
from lossctl.core.arrays import Array, Shape
from lossctl.core.errors import LossError
from lossctl.core.roles import Role
from lossctl.core.stored import tiles
from lossctl.core.words import listed
from lossctl.engine.statistic import Span
from lossctl.losses.filters import SIGMOID
from lossctl.read.container import Container, FieldSelection
from lossctl.read.opening import open_operand
from lossctl.read.operand import Operand
from lossctl.read.source import Sources, reporting_damage
from lossctl.request import Request

_STEP_VALUES = 1 << 20  # that are read at a time
_MOST_ENTRIES = 40  # about a screenful
_EXAMPLES = 3  # of a column's texts, which fit on its line
_SUM_SLACK = 0.05  # probabilities that were rounded to two decimals may miss 1 by this much
_HIGHEST_LOG_PROB = 1e-3  # rounding may lift one a little above 0


class Entry(NamedTuple):
    """A key, a column, or a family of columns."""

    name: str
    shape: Shape | None
    dtype: str
    span: tuple[float, float] | None = None
    missing: int = 0
    looks: str = ""


class Contents(NamedTuple):
    name: str
    parts: list[Entry]


class _Summary:
    """The span of an operand's values, how many are missing, and its first block."""

    def __init__(self) -> None:
        self.span, self.missing = Span(), 0
        self.first_block: Array | None = None

    def add(self, values: Array) -> None:
        if values.size and self.first_block is None:
            self.first_block = values.astype(np.float64)
        self.span += Span.of(values)
        self.missing += int(np.count_nonzero(np.isnan(values)))


def contents_of(request: Request, spec: object, role: Role | None, sources: Sources) -> Contents:
    """Reads one operand to its end, and describes each of its keys or columns."""
    container = open_operand(spec, role or "operand", sources, read_options(request, role))
    groups = _field_groups(container)[:_MOST_ENTRIES]
    numeric = [group for group in groups if container.fields[group[0]].numeric]
    try:
        with reporting_damage(container.name), np.errstate(all="ignore"):
            measured = dict(zip(numeric, _measure(container, numeric)))
    except LossError:  # a bad value leaves the fields unmeasured; running a loss on them will report it
        measured = {}
    return Contents(container.name, [measured.get(group) or _unmeasured(container, group) for group in groups])


def _unmeasured(container: Container, group: Choice) -> Entry:
    """Describes fields that were not read to the end: text, with a few examples, or numbers that failed to read."""
    field = container.fields[group[0]]
    examples = list(dict.fromkeys(map(str, field.sample)))[:_EXAMPLES] if field.kind == "text" else []
    looks = f"such as {listed(examples)}" if any(examples) else ""
    return Entry(container.selector(group), shape=None, dtype="numbers" if field.numeric else field.kind, looks=looks)


def _field_groups(container: Container) -> list[Choice]:
    """Returns the fields' positions in groups, in the file's order: [(0,), (1, 2), (3,)] for id, p0, p1, label.

    A family is several columns that hold one model's scores or one set of labels. Every other field stands alone.
    """
    columns = Columns(container)
    candidates = [*label_columns(columns), *_prediction_columns(columns)]
    families = [positions for positions in candidates if len(positions) > 1]
    grouped = {position for family in families for position in family}
    lone_fields = [(position,) for position in range(len(container.fields)) if position not in grouped]
    return sorted([*families, *lone_fields], key=min)


def _prediction_columns(columns: Columns) -> list[Choice]:
    """Returns the positions of each model's columns. It asks which columns sigmoid would read: that needs no labels."""
    task = Task(Request.of(SIGMOID, operands=(), given={}), pred_table=columns, label_table=columns)
    no_labels: Choice = ()
    return [model.pred for model in models_of(task, no_labels)]


def _measure(container: Container, groups: list[Choice]) -> list[Entry]:
    """Reads every value of these groups of numeric fields, and returns an entry for each group."""
    if not groups:
        return []
    operands = container.open([FieldSelection(group) for group in groups])
    summaries = [_Summary() for _ in operands]
    if container.is_table:
        _read_side_by_side(summaries, operands)
    else:
        for summary, operand in zip(summaries, operands):
            for tile in tiles(operand.shape, _STEP_VALUES):
                summary.add(operand.read(tile))
    return list(map(_entry, operands, summaries))


def _read_side_by_side(summaries: list[_Summary], operands: list[Operand]) -> None:
    """Adds each operand's values to its summary. A table's columns come from one stream, so they are read in step."""
    row_values = sum(math.prod(operand.shape[1:]) for operand in operands)
    step = max(_STEP_VALUES // (1 + row_values), 1)
    for start in count(0, step):
        blocks = [operand.rows(slice(start, start + step)) for operand in operands]
        if not len(blocks[0]):
            break
        for summary, block in zip(summaries, blocks):
            summary.add(block)


def _entry(operand: Operand, summary: _Summary) -> Entry:
    """Describes a group of numeric fields that has been read. A table's single column is shown as a vector."""
    is_one_column = operand.from_table and operand.shape[1:] == (1,)
    shape = (operand.shape[0],) if is_one_column else operand.shape
    entry = Entry(operand.selector, shape, operand.stored_dtype or "numbers", missing=summary.missing)
    if summary.first_block is None or not summary.span:  # it is empty, or all missing
        return entry
    return entry._replace(span=summary.span.ends, looks=_describe_values(summary.first_block, *summary.span.ends))


def _describe_values(first_block: Array, low: float, high: float) -> str:
    """Says what some values look like, from their first block and the range of them all."""
    are_integers = not (first_block > np.floor(first_block)).any()  # unlike a test with ==, this passes over NaN
    in_unit = low >= 0 and high <= 1
    if are_integers and in_unit:
        return "one-hot labels" if first_block.ndim > 1 and _sums_to_one(first_block) else "0/1 labels"
    if are_integers:
        return "whole numbers"
    if in_unit:
        return "probabilities that sum to 1" if _sums_to_one(first_block) else "probabilities"
    if high <= _HIGHEST_LOG_PROB and _sums_to_one(np.exp(first_block)):
        return "log-probabilities"
    return "logits or real values"


def _sums_to_one(values: Array) -> bool:
    """Whether the values sum to 1 along axis 1 or along the last axis, where classes usually are."""
    last = values.ndim - 1
    axes = [axis for axis in {min(1, last), last} if axis >= 0 and values.shape[axis] > 1]
    return any(not (np.abs(values.sum(axis) - 1) > _SUM_SLACK).any() for axis in axes)
