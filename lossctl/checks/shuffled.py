"""Ids out of order, beside an operand that has none. That operand may be in the order of the ids."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from lossctl.checks.check import Check, Run
from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, overridable_error
from lossctl.core.roles import Role
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import ScoredBlock

_MOST_ROWS = 500_000  # sorting needs every id, and so many take some tens of MB
_STANDARD_ERRORS = 4  # by chance, another order fits that much better about once in 30,000 runs


class _Rows(NamedTuple):
    """Each row's id, with one number for its predictions and one for its labels."""

    ids: Array
    pred: Array
    labels: Array


class ShuffledIds(Check):
    """Sorts the operand that has ids by them, and sees whether the two then fit far better."""

    blocks: tuple[_Rows, ...] = ()

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        has_shuffled_ids = plan.binding.metadata.shuffled_ids is not None
        is_one_list_of_rows = plan.part_count == 1 and len(plan.rows_shape) == 1 and not plan.options.shift
        return is_one_list_of_rows and has_shuffled_ids and plan.options.on is None

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        """Keeps each row's id, prediction and label. Of a wider row it keeps the top class, or else the first value."""
        block, column = scored.block, scored.plan.binding.metadata.shuffled_ids
        assert column is not None  # `applies` has made sure of it
        continues_a_long_row = block.first_column > 0
        if block.first_row > _MOST_ROWS or continues_a_long_row:
            return cls()
        if scored.plan.loss.by_class:
            pred = block.pred.argmax(axis=1)
            labels = block.labels if scored.plan.fit.labels_are_indices else block.labels.argmax(axis=1)
        else:
            pred, labels = _first_of_each_row(block.pred), _first_of_each_row(block.labels)
        return cls(blocks=(_Rows(block.metadata_by_row(column), pred, labels),))

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Reports an error if predictions and labels agree far better once the operand with ids is sorted by id."""
        plan, id_column = run.plan, run.plan.binding.metadata.shuffled_ids
        assert id_column is not None  # `applies` has made sure of it
        if not self.blocks or run.totals.rows > _MOST_ROWS:
            return None
        ids, pred, labels = map(np.concatenate, zip(*self.blocks))
        pred_has_ids = id_column.name == plan.operands[Role.PRED].name
        with_ids, without_ids = (pred, labels) if pred_has_ids else (labels, pred)
        if plan.loss.by_class:
            fits_better = _fits_better_sorted(ids, with_ids, without_ids, _accuracy_z_score)
        else:  # by ranks, so that two outliers that meet prove nothing
            fits_better = _fits_better_sorted(
                ids, _centred_ranks(with_ids), _centred_ranks(without_ids), _correlation_z_score
            )
        if not fits_better:
            return None
        other = plan.operands[Role.LABELS if pred_has_ids else Role.PRED].name
        message = f"the rows of {id_column.title()} fit {other} far better when sorted by that id than as they stand"
        remedy = Fix(f"sort {id_column.name} by that id, or save the id in {other} too")
        return overridable_error(Code.ID_MISMATCH, message, remedy)


def _first_of_each_row(values: Array) -> Array:
    """Returns each row's first value. It is a copy, since a view would keep the whole block in memory."""
    return values.reshape(len(values), -1)[:, 0].copy()


def _fits_better_sorted(ids: Array, values: Array, others: Array, z_score: Callable[[Array, Array], float]) -> bool:
    """Whether `values`, once sorted by their ids, agree with `others` far better than they do now, and than chance.

    `z_score` measures that agreement, and takes the two in either order.
    """
    score_to_beat = max(z_score(values, others), 0) + _STANDARD_ERRORS
    return any(z_score(values[order], others) > score_to_beat for order in _sorted_orders(ids))


def _sorted_orders(ids: Array) -> list[Array]:
    """Returns two orders of the rows: by their ids as text, and by length first, which puts 9 before 10."""
    as_text = np.argsort(ids, kind="stable")
    return [as_text, as_text[np.argsort(np.strings.str_len(ids)[as_text], kind="stable")]]


def _correlation_z_score(x: Array, y: Array) -> float:
    """Returns how many standard errors the correlation of two centred ranks lies above 0."""
    return float(x @ y / np.sqrt((x @ x) * (y @ y)) * math.sqrt(len(x) - 1))


def _centred_ranks(values: Array) -> Array:
    """Returns each value's rank less the mean rank. Equal values share theirs."""
    _, index_of_value, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2)[index_of_value]
    return np.asarray(ranks - ranks.mean())


def _accuracy_z_score(predicted: Array, labels: Array) -> float:
    """Returns how many standard errors the accuracy lies above that of unrelated predictions and labels.

    Both shares are taken as asin(√share), whose standard error is 1 / (2√rows) whatever the share.
    """
    classes = int(max(predicted.max(), labels.max())) + 1
    chance = np.bincount(predicted, minlength=classes) @ np.bincount(labels, minlength=classes) / len(labels) ** 2
    accuracy = np.mean(predicted == labels)
    return 2 * math.sqrt(len(labels)) * (math.asin(math.sqrt(accuracy)) - math.asin(math.sqrt(chance)))
