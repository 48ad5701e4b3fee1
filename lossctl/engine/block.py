"""Some rows of every operand, in the form that kernels take."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from lossctl.core.arrays import Array, Index
from lossctl.core.roles import Role
from lossctl.engine.plan import Plan
from lossctl.losses.numerics.activations import weighted
from lossctl.losses.record import Rule
from lossctl.losses.reductions import MEAN
from lossctl.losses.terms import Terms
from lossctl.read.operand import Operand


class Block(NamedTuple):
    """The values of one tile, a rectangular piece of the input, without its ignored, masked or skipped rows."""

    plan: Plan
    tile: Index
    first_row: int  # the number, in the whole part, of the tile's first row
    tile_rows: int  # how many rows the tile has, whether or not they count
    first_column: int  # above 0 only where a row is too long for one block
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

    @property
    def row_arrays(self) -> dict[Role, Array]:
        """The operands that have an entry for each row, which is all but the class weights."""
        return {role: array for role, array in self.arrays.items() if self.plan.rules[role] is not Rule.CLASSES}

    def indices_in_tile(self) -> Array:
        """Says where each of the block's rows stands in the tile."""
        return np.arange(self.tile_rows) if self.counted_rows is None else self.counted_rows

    def row_number(self, index: int) -> int:
        """Gives the number, in the whole part, of one of the block's rows."""
        return self.first_row + int(index if self.counted_rows is None else self.counted_rows[index])

    def metadata_by_row(self, operand: Operand) -> Array:
        """Gives a column of metadata, such as the ids, with an entry for each of the block's rows."""
        entries = self.metadata[operand].ravel()
        if len(self.plan.rows_shape) < 2:
            return entries[self.indices_in_tile()]
        rows_per_sequence = math.prod(self.plan.rows_shape[1:])  # the tokens of a sequence share its entry
        sequences = (self.first_row + self.indices_in_tile()) // rows_per_sequence
        first_sequence = self.tile[0].start
        return entries[sequences - first_sequence]

    def select(self, indices: Array) -> Block:
        """Gives the block with only these of its rows."""
        selected = self.with_arrays({role: take_rows(array, indices) for role, array in self.row_arrays.items()})
        return selected._replace(counted_rows=indices if self.counted_rows is None else self.counted_rows[indices])

    def with_array(self, role: Role, values: Array) -> Block:
        return self.with_arrays({role: values})

    def with_arrays(self, changed: Mapping[Role, Array]) -> Block:
        return self._replace(arrays={**self.arrays, **changed})

    def score(self) -> Terms:
        """Runs the loss's kernel, and applies the sample weights, the mask and the unit."""
        plan, terms, weight = self.plan, self._run_kernel(), self.term_weights()
        factor = plan.unit_factor if weight is None else weight * plan.unit_factor
        if terms.divisor is not None and plan.reduction is MEAN:
            factor = factor / terms.divisor[:, None]  # ctc's mean first divides each row by its target's length
        if isinstance(factor, float) and factor == 1:  # the usual case, which needs no pass over the terms
            return terms
        return _scaled_terms(terms, np.atleast_2d(factor), weight)

    def _run_kernel(self) -> Terms:
        """Calls the loss's kernel with its inputs in order, and with its weights and options by name."""
        loss, arrays = self.plan.loss, self.arrays
        if loss.shape.row_is_a_sample:
            arrays = {role: self.with_sample_axes(role) for role in arrays}
        inputs = [arrays[spec.role] for spec in loss.inputs]
        by_name = {spec.role.value: arrays.get(spec.role) for spec in (*loss.weights, *loss.optional)}
        return loss.kernel(*inputs, **by_name, **self.plan.kernel_options)

    def term_weights(self) -> Array | None:
        """Gives the sample weights, times any mask on single values, as (rows, 1) or (rows, width)."""
        weight = self.arrays.get(Role.SAMPLE_WEIGHT)
        if self.plan.masks_values and self.plan.fit.is_elementwise:  # dice applies its mask in its own kernel
            return weighted((self.arrays[Role.MASK] != 0).astype(np.float64), weight)
        return weight

    def unweighted(self, terms: Terms) -> Terms:
        """Gives the block's terms as they would be with no sample weights, scoring it again only if it has some."""
        if Role.SAMPLE_WEIGHT not in self.arrays:
            return terms
        arrays = dict(self.arrays)
        del arrays[Role.SAMPLE_WEIGHT]
        return self._replace(arrays=arrays).score()

    def with_sample_axes(self, role: Role) -> Array:
        """Reshapes an operand from (samples, values) to its own axes, such as (samples, classes, height, width)."""
        array = self.arrays[role]
        return array if array.ndim == 1 else array.reshape(len(array), *self.plan.operand_row_shape(role))


def _scaled_terms(terms: Terms, factor: Array, weight: Array | None) -> Terms:
    """Multiplies the terms and their gradient by `factor`, and counts `weight` in the mean's denominator.

    Both are (rows, 1) or (rows, width), and `factor` already includes `weight`. Where there is a weight, figures such
    as the accuracy are dropped, since the kernel worked them out without it.
    """

    def shaped_as_terms(values: Array) -> Array:
        return values.reshape(-1) if terms.loss.ndim == 1 else values

    def grad() -> Array:
        gradient = terms.grad()
        return gradient.reshape(len(gradient), -1) * factor

    result = terms._replace(loss=terms.loss * shaped_as_terms(factor), grad=grad)
    if weight is None:
        return result
    return result._replace(weight=weighted(shaped_as_terms(weight), terms.weight), figures=lambda: {})


def take_rows(array: Array, indices: Array) -> Array:
    """Gives array[indices] in the same memory order, on which the kernels' speed depends."""
    return array.T.take(indices, axis=-1).T if array.flags.f_contiguous else array.take(indices, axis=0)
