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
from lossctl.losses.reductions import MEAN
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
            role: array if self.plan.rules[role] is Rule.CLASSES else take_rows(array, places)
            for role, array in self.arrays.items()
        }
        return self._replace(
            arrays=arrays, counted_rows=places if self.counted_rows is None else self.counted_rows[places]
        )

    def with_array(self, role: Role, values: Array) -> Block:
        return self._replace(arrays={**self.arrays, role: values})

    def score(self) -> Terms:
        """Runs the loss's kernel, and applies the sample weights, the mask and the unit."""
        plan, loss = self.plan, self.plan.loss
        array = self.in_own_shape if loss.shape.by_sample else self.arrays.__getitem__
        named = {
            spec.role.value: array(spec.role) if spec.role in self.arrays else None
            for spec in (*loss.weights, *loss.optional)
        }
        terms = loss.kernel(*(array(spec.role) for spec in loss.inputs), **named, **plan.parameters)
        weight = self.arrays.get(Role.SAMPLE_WEIGHT)
        if plan.masks_values and not plan.fit.axes:
            counted = self.arrays[Role.MASK] != 0
            weight = 1.0 * counted if weight is None else weight * counted
        factor = plan.unit if weight is None else weight * plan.unit
        if terms.divisor is not None and plan.reduction is MEAN:
            factor = factor / terms.divisor[:, None]
        return terms if isinstance(factor, float) and factor == 1 else _scaled(terms, np.atleast_2d(factor), weight)

    def unweighted(self, terms: Terms) -> Terms:
        """These terms or, where sample weights or a mask have taken their figures, the kernel's own."""
        others: dict[Role, Array] = {role: one for role, one in self.arrays.items() if role is not Role.SAMPLE_WEIGHT}
        return terms if len(others) == len(self.arrays) else self._replace(arrays=others).score()

    def in_own_shape(self, role: Role) -> Array:
        """An operand whose rows are samples, with their axes back."""
        array = self.arrays[role]
        return array if array.ndim == 1 else array.reshape(len(array), *self.plan.own_row_shape(role))


def _scaled(terms: Terms, factor: Array, weight: Array | None) -> Terms:
    """`factor` and `weight` have a row for each of the block's. The weight also counts in the denominator."""

    def by_term(values: Array) -> Array:
        return values.reshape(-1) if terms.loss.ndim == 1 else values

    def grad() -> Array:
        slope = terms.grad()
        return slope.reshape(len(slope), -1) * factor

    scaled = terms._replace(loss=terms.loss * by_term(factor), grad=grad)
    if weight is None:
        return scaled
    return scaled._replace(
        weight=by_term(weight) if terms.weight is None else by_term(weight) * terms.weight, figures=dict
    )


def take_rows(array: Array, places: Array) -> Array:
    """Keeps the memory order, on which the kernels' speed depends."""
    return array.T.take(places, axis=-1).T if array.flags.f_contiguous else array.take(places, axis=0)
