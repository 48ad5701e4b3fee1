"""One model's rows as a stream, and several such streams in step, whatever the sizes of their blocks."""

import math
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from lossctl.bind.join import joined_ids
from lossctl.core.arrays import Array, Shape
from lossctl.core.roles import Role
from lossctl.core.shapes import unravel
from lossctl.core.steps import Figure
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import ScoredBlock
from lossctl.engine.totals import padded_to_row, sum_by_row, weights_of

PART_STRIDE = 1 << 44  # row r of part p has the number p × this + r, so that numbers differ across the parts
_GOLDEN_RATIO = 0.6180339887498949  # its multiples spread evenly between integers, so no two are close


class Rows(NamedTuple):
    """Some of a model's rows that count. Each field has an entry for each row."""

    number: Array
    unit: Array  # the independent observation that it belongs to: its index of axis 0, or its sequence
    loss: Array  # already times the weight; (rows, 1), or (rows, columns) under a reduction by column
    weight: Array
    labels: Array  # a label, or a number that stands for several
    is_right: Array | None = None  # for each of its predictions
    ids: Array | None = None
    scores: Array | None = None  # of a class loss
    keys: Array | None = None  # with a column for each key that another model shares

    def take(self, which: slice | Array) -> "Rows":
        return Rows._make(None if field is None else field[which] for field in self)


class ModelRows(NamedTuple):
    """Some rows, with the name and the plan of the model that scored them."""

    name: str
    plan: Plan
    rows: Rows


def run_starts(numbers: Array) -> Array:
    """Returns the index at which each run of equal numbers starts: [0, 2] for [7, 7, 9]. None may be negative."""
    return np.flatnonzero(np.diff(numbers, prepend=-1))


class RowNames:
    """Turns the numbers in `Rows` back into places. Of each part of the input, it keeps only the name and shape."""

    def __init__(self) -> None:
        self._files: dict[int, str] = {}
        self._prefixes: dict[int, str] = {}
        self._shapes: dict[int, Shape] = {}

    def add(self, plan: Plan) -> None:
        self._files[plan.part_number] = plan.part_name or plan.binding.containers[0].name
        self._prefixes[plan.part_number] = f"{plan.part_name}:" if plan.part_name else ""
        self._shapes[plan.part_number] = plan.rows_shape

    def of(self, number: int) -> str:
        """Names a row, as in 7, or in eval/3.pt:2,15 for a position in a sequence."""
        part, row = divmod(number, PART_STRIDE)
        return self._prefixes[part] + ",".join(map(str, unravel(row, self._shapes[part]) or [row]))

    def of_unit(self, unit: int) -> str:
        part, index = divmod(unit, PART_STRIDE)
        return f"{self._prefixes[part]}{index}"

    def of_part(self, part: int) -> str:
        return self._files[part]


def rows_of(scored: ScoredBlock, with_predictions: bool = True) -> Rows | None:
    """Returns what `diff` compares of each row in a block, or None if no row counts.

    Without `with_predictions`, it leaves out the class scores and whether each prediction is right.
    """
    plan, block = scored.plan, scored.block
    if not len(block.pred):
        return None
    number = block.first_row + block.indices_in_tile()
    index_on_axis_0 = number // math.prod(plan.rows_shape[1:])
    unit_column = plan.binding.metadata.unit  # in a table of tokens, it numbers each row's sequence
    unit = index_on_axis_0 if unit_column is None else block.metadata_by_row(unit_column).astype(np.int64)

    ids, keys = _ids_and_keys(scored, index_on_axis_0)
    loss, weight = _losses_and_weights(scored)
    part_start = plan.part_number * PART_STRIDE  # keeps the numbers of different parts apart
    has_class_scores = plan.loss.by_class and plan.scale is not None  # as logits, probabilities or their logs
    return Rows(
        number=part_start + number,
        unit=part_start + unit,
        loss=loss,
        weight=weight * plan.denominator_per_term,
        labels=_label_checksums(scored),
        is_right=_right_answers(scored) if with_predictions else None,
        ids=ids,
        scores=block.pred if with_predictions and has_class_scores else None,
        keys=keys,
    )


def _ids_and_keys(scored: ScoredBlock, index_on_axis_0: Array) -> tuple[Array | None, Array | None]:
    """Returns each row's id as (rows,), and its shared keys as (rows, keys). Either is None if it was not read."""
    block, metadata = scored.block, scored.plan.binding.metadata
    # The block's metadata has one entry for each index of axis 0 in its tile, which several rows may share.
    index_in_tile = index_on_axis_0 - (block.tile[0].start if block.tile else 0)
    ids = keys = None
    if metadata.key is not None:
        cells = block.metadata[metadata.key]
        ids = joined_ids(cells.reshape(len(cells), -1))[index_in_tile]
    if metadata.shared_keys:
        keys = np.stack([block.metadata[key].ravel()[index_in_tile] for key in metadata.shared_keys], axis=1)
    return ids, keys


def _losses_and_weights(scored: ScoredBlock) -> tuple[Array, Array]:
    """Returns each row's loss and its weight, both as (rows, 1), or as (rows, columns) under a reduction by column."""
    reduction, terms = scored.plan.reduction, scored.terms
    if reduction and reduction.by_column:
        return padded_to_row(scored, terms.loss), padded_to_row(scored, weights_of(scored))
    loss = sum_by_row(terms.loss)[:, None]
    if terms.weight is None:  # each term then has the weight 1
        return loss, np.full(loss.shape, terms.loss.size / len(loss))
    return loss, sum_by_row(weights_of(scored))[:, None]


def _right_answers(scored: ScoredBlock) -> Array | None:
    """Says whether each of a classifier's predictions is right, in the shape (rows, predictions in a row)."""
    plan, block = scored.plan, scored.block
    is_a_classifier = plan.scale is not None and plan.loss.labels is not None
    has_complete_rows = block.pred.shape[1] == plan.fit.width  # a very long row is split over several blocks
    if not (is_a_classifier and has_complete_rows):
        return None
    right = block.unweighted(scored.terms).figures().get(Figure.ACCURACY)
    return None if right is None else np.asarray(right).reshape(len(block.pred), -1)


def _label_checksums(scored: ScoredBlock) -> Array:
    """Returns one number for each row's labels, by which two models' labels can be compared cheaply.

    That is the label itself or, where a row has several, their sum with a different factor for each column.
    """
    block, count = scored.block, len(scored.block.pred)
    labels = block.arrays.get(Role.LABELS, np.zeros(count)).reshape(count, -1)  # with no labels, all rows agree
    if labels.shape[1] == 1:
        return labels[:, 0]
    return np.asarray(labels @ _checksum_factors(block.first_column, labels.shape[1]))


@cache
def _checksum_factors(first_column: int, width: int) -> Array:
    """Returns a factor of its own, from 1 to 2, for each of these columns."""
    return 1 + (np.arange(first_column, first_column + width) * _GOLDEN_RATIO) % 1


def joined(pieces: list[Rows]) -> Rows:
    """Puts rows end to end. A field that any piece lacks is left out."""
    fields = [None if any(array is None for array in arrays) else np.concatenate(arrays) for arrays in zip(*pieces)]
    return Rows._make(fields)


def merge_split_rows(pieces: Iterable[Rows]) -> Iterator[Rows]:
    """Yields the same rows, but adds up the pieces of a row that was too long for one block, and came in several."""
    previous: Rows | None = None  # held back, since the next piece may continue its row
    for piece in pieces:
        if previous and previous.number[-1] == piece.number[0]:
            previous = _sum_of_pieces(previous, piece)
            continue
        if previous:
            yield previous
        previous = piece
    if previous:
        yield previous


def _sum_of_pieces(earlier: Rows, later: Rows) -> Rows:
    """Adds up two pieces of one long row. Each holds that row alone, and its `labels` are a checksum, which adds."""
    return later._replace(
        loss=later.loss + earlier.loss, weight=later.weight + earlier.weight, labels=later.labels + earlier.labels
    )


def in_step(streams: list[Iterator[Rows]]) -> Iterator[list[Rows | None]]:
    """Yields equally many rows of each stream. If some end before the others, the last step has None for those."""
    pending = [next(stream, None) for stream in streams]  # for each stream, the rows that are read and not yet yielded
    while any(pending):
        count = min(len(rows.number) for rows in pending if rows)
        yield [rows.take(slice(count)) if rows else None for rows in pending]
        if not all(pending):
            return
        pending = [_rows_after(count, rows, stream) for rows, stream in zip(pending, streams) if rows]


def _rows_after(count: int, rows: Rows, stream: Iterator[Rows]) -> Rows | None:
    """Returns what follows the first `count` rows: the rest of them, or else the stream's next rows, if it has any."""
    return rows.take(slice(count, None)) if len(rows.number) > count else next(stream, None)
