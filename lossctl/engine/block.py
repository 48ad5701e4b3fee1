"""Some rows of every operand, in the form that kernels take."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from lossctl.core.arrays import Array, Index
from lossctl.core.roles import Role
from lossctl.engine.plan import Plan
from lossctl.losses.record import Rule
from lossctl.losses.terms import Terms
from lossctl.read.operand import Operand


class Block(NamedTuple):
    plan: Plan
    tile: Index
    first: int  # the number of the tile's first row
    size: int  # the rows in the tile
    offset: int  # its first column, where a row is too long for one block
    arrays: Mapping[Role, Array]  # rows by columns; class weights have just one row
    metadata: Mapping[Operand, Array]  # one entry for each index of axis 0 in the tile
    counted_rows: Array | None = None  # which of the tile's rows are here, if not all
    skipped_rows: Array | None = None  # which were left out for a missing value

    @property
    def pred(self) -> Array:
        return self.arrays[Role.PRED]

    @property
    def labels(self) -> Array:
        return self.arrays[Role.LABELS]

    def places(self) -> Array:
        """Where each row stands in the tile."""
        return np.arange(self.size) if self.counted_rows is None else self.counted_rows

    def row(self, place: int) -> int:
        """The number of one of its rows."""
        return self.first + int(place if self.counted_rows is None else self.counted_rows[place])

    def by_row(self, operand: Operand) -> Array:
        """A piece of metadata, with an entry for each row."""
        entries, inner = self.metadata[operand].ravel(), math.prod(self.plan.rows_shape[1:])
        if len(self.plan.rows_shape) < 2:
            return entries[self.places()]
        return entries[(self.first + self.places()) // inner - self.tile[0].start]

    def select(self, places: Array) -> Block:
        """The block with only these of its rows."""
        arrays = {
            role: array if self.plan.rules[role] is Rule.CLASSES else _take(array, places)
            for role, array in self.arrays.items()
        }
        return self._replace(
            arrays=arrays, counted_rows=places if self.counted_rows is None else self.counted_rows[places]
        )

    def with_array(self, role: Role, values: Array) -> Block:
        return self._replace(arrays={**self.arrays, role: values})

    def score(self) -> Terms:
        """Runs the loss's kernel, and applies the sample weights and the unit."""
        plan, loss = self.plan, self.plan.loss
        weights = {spec.role.value: self.arrays.get(spec.role) for spec in loss.weights}
        terms = loss.kernel(*(self.arrays[spec.role] for spec in loss.inputs), **weights, **plan.parameters)
        sample_weight = self.arrays.get(Role.SAMPLE_WEIGHT)
        if sample_weight is None and plan.unit == 1:
            return terms
        factor = np.ones((1, 1)) if sample_weight is None else sample_weight
        by_term = factor.reshape(-1) if terms.loss.ndim == 1 else factor
        return terms._replace(
            loss=terms.loss * (by_term * plan.unit),
            grad=lambda: terms.grad() * (factor * plan.unit),
            weight=by_term if terms.weight is None else by_term * terms.weight,
            figures=terms.figures if sample_weight is None else dict,
        )


def _take(array: Array, places: Array) -> Array:
    """Keeps the memory order, on which the kernels' speed depends."""
    return array.T.take(places, axis=-1).T if array.flags.f_contiguous else array.take(places, axis=0)
