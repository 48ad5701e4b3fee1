"""What is in a file, for `check`: its columns or keys, their shapes and ranges, and what the values look like."""

import math
from itertools import count
from typing import NamedTuple

import numpy as np

from lossctl.bind.columns import Choice, Columns
from lossctl.bind.operands import read_options
from lossctl.bind.rules import Search, Task, named_labels, prediction_candidates
from lossctl.core.arrays import Array, Shape
from lossctl.core.errors import LossError
from lossctl.core.roles import Role
from lossctl.core.stored import tiles
from lossctl.core.words import listed
from lossctl.losses.filters import SIGMOID
from lossctl.read.container import Container, FieldSelection
from lossctl.read.opening import open_operand
from lossctl.read.operand import Operand
from lossctl.read.source import Sources, reading
from lossctl.request import Request

_STEP_VALUES = 1 << 20
_MOST_PARTS = 40


class Part(NamedTuple):
    """A key, a column, or a family of columns."""

    name: str
    shape: Shape | None
    dtype: str
    span: tuple[float, float] | None = None
    missing: int = 0
    looks: str = ""


class Contents(NamedTuple):
    name: str
    parts: list[Part]


class _Tally:
    def __init__(self) -> None:
        self.low, self.high, self.missing = math.inf, -math.inf, 0
        self.first: Array | None = None

    def add(self, values: Array) -> None:
        if values.size:
            self.first = values.astype(np.float64) if self.first is None else self.first
            self.low = min(self.low, float(np.fmin.reduce(values, axis=None)))
            self.high = max(self.high, float(np.fmax.reduce(values, axis=None)))
            self.missing += int(np.count_nonzero(np.isnan(values)))


def contents_of(request: Request, spec: object, role: Role | None, sources: Sources) -> Contents:
    """Reads one operand to its end."""
    container = open_operand(spec, role or "operand", sources, read_options(request, role))
    groups = _groups(container)[:_MOST_PARTS]
    numeric = [group for group in groups if container.fields[group[0]].numeric]
    try:
        with reading(container.name), np.errstate(all="ignore"):
            measured = dict(zip(numeric, _measure(container, numeric)))
    except LossError:  # the checks will report it, if it matters
        measured = {}
    parts = []
    for group in groups:
        field = container.fields[group[0]]
        examples = listed(list(dict.fromkeys(map(str, field.sample)))[:3], 3) if field.kind == "text" else ""
        unmeasured = Part(
            container.selector(group),
            None,
            "numbers" if field.numeric else field.kind,
            looks=examples and f"such as {examples}",
        )
        parts.append(measured.get(group, unmeasured))
    return Contents(container.name, parts)


def _groups(container: Container) -> list[Choice]:
    """The families, and each other field on its own."""
    columns = Columns(container)
    families = [found.fields for found in named_labels(columns) if len(found.fields) > 1]
    search = Search(Task(Request.of(SIGMOID, (), {}), columns, columns), ())
    for found in sorted(prediction_candidates(search), key=lambda found: -found.evidence):
        if len(found.fields) > 1 and found.evidence and not any(set(found.fields) & set(other) for other in families):
            families.append(found.fields)
    grouped = {position for family in families for position in family}
    return sorted(families + [(at,) for at in range(len(container.fields)) if at not in grouped], key=min)


def _measure(container: Container, groups: list[Choice]) -> list[Part]:
    operands = container.open([FieldSelection(group) for group in groups]) if groups else []
    tallies = [_Tally() for _ in operands]
    if container.is_table and operands:
        step = max(_STEP_VALUES // (1 + sum(math.prod(operand.shape[1:]) for operand in operands)), 1)
        for start in count(0, step):
            blocks = [operand.rows(slice(start, start + step)) for operand in operands]
            if not len(blocks[0]):
                break
            for tally, block in zip(tallies, blocks):
                tally.add(block)
    else:
        for tally, operand in zip(tallies, operands):
            for tile in tiles(operand.shape, _STEP_VALUES):
                tally.add(operand.read(tile))
    return [_part(operand, tally) for operand, tally in zip(operands, tallies)]


def _part(operand: Operand, tally: _Tally) -> Part:
    shape = operand.shape[:1] if operand.from_table and operand.shape[1:] == (1,) else operand.shape
    dtype = operand.stored_dtype or "numbers"
    if tally.first is None or tally.low > tally.high:
        return Part(operand.selector, shape, dtype, None, tally.missing)
    return Part(
        operand.selector,
        shape,
        dtype,
        (tally.low, tally.high),
        tally.missing,
        _looks(tally.first, tally.low, tally.high),
    )


def _looks(first: Array, low: float, high: float) -> str:
    def sums_to_one(values: Array) -> bool:
        axes = [axis for axis in {min(1, values.ndim - 1), values.ndim - 1} if axis >= 0 and values.shape[axis] > 1]
        return any(not (np.abs(values.sum(axis) - 1) > 0.05).any() for axis in axes)

    if not (first > np.floor(first)).any():
        if low >= 0 and high <= 1:
            return "one-hot labels" if first.ndim > 1 and sums_to_one(first) else "0/1 labels"
        return "whole numbers"
    if low >= 0 and high <= 1:
        return "probabilities that sum to 1" if sums_to_one(first) else "probabilities"
    return "log-probabilities" if high <= 1e-3 and sums_to_one(np.exp(first)) else "logits or real values"
