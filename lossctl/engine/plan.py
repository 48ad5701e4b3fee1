"""A request whose operands have been opened and found to fit, and one block of its rows."""

from __future__ import annotations

import math
from typing import NamedTuple, TypeVar

import numpy as np

from lossctl.bind.operands import Inputs
from lossctl.core.arrays import Array, Index, Shape
from lossctl.losses.record import PROBABILITY, Input, Range, Terms
from lossctl.losses.shape_rules import Fit
from lossctl.request import Request

Number = TypeVar("Number", int, Array)

ROUNDING = 1e-3  # how far outside [0, 1] arithmetic can leave a probability


class Block(NamedTuple):
    """Rows by columns. An operand that is the same for all rows has only one."""

    tile: Index
    first: int  # the number of the tile's first row
    size: int  # the rows in the tile
    offset: int  # its first column, where a row is too long for one block
    arrays: dict[str, Array]
    asides: dict[str, Array]  # one entry for each index of axis 0 in the tile
    kept: Array | None = None  # which of the tile's rows are here, if not all
    skipped: Array | None = None  # which were left out for a missing value

    @property
    def pred(self) -> Array:
        return self.arrays["pred"]

    @property
    def labels(self) -> Array:
        return self.arrays["labels"]

    def places(self) -> Array:
        return np.arange(self.size) if self.kept is None else self.kept

    def row(self, place: int) -> int:
        return self.first + int(place if self.kept is None else self.kept[place])

    def select(self, places: Array) -> Block:
        count = len(self.pred)
        arrays = {
            role: _take(array, places) if len(array) == count and role != "class_weight" else array
            for role, array in self.arrays.items()
        }
        return self._replace(arrays=arrays, kept=places if self.kept is None else self.kept[places])


def _take(array: Array, places: Array) -> Array:
    """Keeps the memory order, on which the kernels' speed depends."""
    return array.T.take(places, axis=-1).T if array.flags.f_contiguous else array.take(places, axis=0)


def unravel(number: Number, shape: Shape) -> list[Number]:
    """Unlike np.unravel_index, it takes a shape whose length is not yet known."""
    index: list[Number] = []
    for size in reversed(shape[1:]):
        number, place = divmod(number, size)
        index.insert(0, place)
    index.insert(0, number)
    return index[: len(shape)]


class Job:
    def __init__(self, request: Request, inputs: Inputs, fit: Fit) -> None:
        self.request, self.loss, self.inputs, self.fit = request, request.loss, inputs, fit
        self.operands = inputs.operands
        self.holds = request.holds
        self.positions = fit.positions
        self.time_axis: int | None = None  # with --shift, the axis along which the labels run one ahead
        if request["shift"]:
            self.time_axis = max(axis for axis in range(len(fit.shape)) if axis != fit.axis)
            self.positions = (*self.positions[:-1], max(self.positions[-1] - 1, 0))
        specs = {spec.role: spec.rule for spec in (*self.loss.inputs, *self.loss.weights)}
        self.rules = {role: specs.get(role, "rows") for role in self.operands}
        self.unit = 1 / math.log(2) if request["bits"] else 1.0
        self._options = {option.name: request[option.name] for option in self.loss.options}

    @property
    def row_shape(self) -> Shape:
        """A row is a position for a loss with an axis, and otherwise an index of axis 0."""
        return self.positions[:1] if self.fit.axis is None else self.positions

    def score(self, block: Block) -> Terms:
        arrays = block.arrays
        weights = {
            spec.role: arrays.get("class_weight" if spec.rule == "classes" else spec.role) for spec in self.loss.weights
        }
        terms = self.loss.kernel(*(arrays[spec.role] for spec in self.loss.inputs), **weights, **self._options)
        if "sample_weight" not in arrays and self.unit == 1:
            return terms
        factor = arrays.get("sample_weight", np.ones((1, 1)))
        by_term = factor.reshape(-1) if terms.loss.ndim == 1 else factor
        return terms._replace(
            loss=terms.loss * (by_term * self.unit),
            grad=lambda: terms.grad() * (factor * self.unit),
            weight=by_term if terms.weight is None else by_term * terms.weight,
            scores=terms.scores if "sample_weight" not in arrays else dict,
        )

    def valid(self, spec: Input) -> Range | None:
        if spec.role == "labels" and self.fit.indexed:
            return None
        if spec.role != "pred" or self.holds != "probs":
            return spec.valid
        valid = spec.valid or PROBABILITY
        if self.request["normalize"]:
            return valid._replace(text="0 or more", high=math.inf)
        return valid._replace(low=-ROUNDING, high=1 + ROUNDING) if self.request["clip"] else valid

    def row_name(self, row: int) -> str:
        return ",".join(map(str, unravel(row, self.row_shape))) or "0"

    def row_place(self, role: str, row: int) -> str:
        operand = self.operands[role]
        if operand.line and len(self.row_shape) == 1 and self.fit.axis != 0:
            return f"{operand.name} line {operand.line(row)}"
        return f"{operand.name} row {self.row_name(row)}"

    def place(self, role: str, row: int, column: int = 0) -> str:
        """Where a block's value stands in the operand that it came from."""
        role = "weight" if role == "class_weight" else role
        if self.fit.axis is None:
            index = [row, *unravel(column, self.positions[1:])]
        else:
            index = unravel(row, self.positions)
            index.insert(self.fit.axis, column)
        if role == "labels" and self.time_axis is not None:
            index[self.time_axis] += 1
        operand = self.operands[role]
        along = iter([place for place, size in zip(index, self.fit.aligned[role]) if size != 1])
        return operand.place([0 if size == 1 else next(along, 0) for size in operand.shape])
