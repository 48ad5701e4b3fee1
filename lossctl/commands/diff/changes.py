"""What changed from the first model to another, beside the loss."""

from typing import NamedTuple

import numpy as np

from lossctl.commands.diff.rows import Rows
from lossctl.core.arrays import Array
from lossctl.engine.plan import Plan
from lossctl.losses.numerics.log_probs import LogProbs
from lossctl.read.cells import as_text

_EXACT_VALUES = 1 << 20  # beyond these the KL is taken on a sample, since it costs more than both losses
_SAMPLING_STEP = 64  # the sample is then one row in so many


class Moved(NamedTuple):
    """A row, with its loss under the first model and under the other."""

    number: int
    id: str | None
    before: float
    after: float

    @property
    def change(self) -> float:
        return abs(self.after - self.before)


class Changes:
    """Counts the predictions that became right and wrong, sums the KL, and keeps the rows whose loss moved most."""

    def __init__(self, rows_to_list: int) -> None:
        self._rows_to_list = rows_to_list
        self._rows_seen = 0  # for the KL, whether they were sampled or not
        self.became_right: int | None = None  # both stay None for a loss with no right answers
        self.became_wrong: int | None = None
        self.kl_sum, self.kl_rows = 0.0, 0
        self.gained: list[Moved] = []
        self.lost: list[Moved] = []

    def add(self, first: Rows, other: Rows, plans: tuple[Plan, Plan]) -> None:
        """Adds what changed on some rows, given as the first model and as the other scored them."""
        has_weight = np.asarray(first.weight.any(axis=1))
        if not has_weight.all():  # a row of weight 0 is no part of the loss, so its change does not count
            first, other = first.take(has_weight), other.take(has_weight)
        self._count_flips(first.is_right, other.is_right)
        if first.scores is not None and other.scores is not None:
            self._add_kl(first.scores, other.scores, plans)
        if self._rows_to_list:
            before, after = first.loss.sum(axis=1), other.loss.sum(axis=1)
            self.gained = self._moved_most(self.gained, before - after, first, before, after)
            self.lost = self._moved_most(self.lost, after - before, first, before, after)

    def _count_flips(self, was_right: Array | None, is_right: Array | None) -> None:
        """Counts the predictions that became right and wrong, if both models have answers to the same questions."""
        if was_right is None or is_right is None or was_right.shape != is_right.shape:
            return
        self.became_right = (self.became_right or 0) + int(np.count_nonzero(is_right > was_right))
        self.became_wrong = (self.became_wrong or 0) + int(np.count_nonzero(is_right < was_right))

    def _add_kl(self, first: Array, other: Array, plans: tuple[Plan, Plan]) -> None:
        """Adds KL(first ‖ other) of each row, or of a sample. Both have the shape (rows, classes)."""
        is_exact = self._rows_seen * first.shape[1] < _EXACT_VALUES  # every row counts at first, and later a sample
        first_sampled = -self._rows_seen % _SAMPLING_STEP  # the sample is rows 0, 64, 128, … of the whole input
        rows = slice(None) if is_exact else slice(first_sampled, None, _SAMPLING_STEP)
        self._rows_seen += len(first)
        if not len(first[rows]):
            return
        log_p, log_q = _log_probs(first[rows], plans[0]), _log_probs(other[rows], plans[1])
        terms = np.where(log_p == -np.inf, 0, np.exp(log_p) * (log_p - log_q))  # 0 · log 0 counts as 0
        self.kl_sum += float(terms.sum()) * plans[0].unit_factor  # in bits, under --bits
        self.kl_rows += len(log_p)

    def _moved_most(self, kept: list[Moved], moves: Array, rows: Rows, before: Array, after: Array) -> list[Moved]:
        """Merges these rows into `kept`, the list of those that have moved furthest so far, with the furthest first.

        `before` and `after` are each row's two losses, and `moves` is their difference in the direction that counts.
        """
        to_beat = kept[-1].change if len(kept) == self._rows_to_list else 0
        candidates = np.flatnonzero(moves > to_beat)
        furthest_first = candidates[np.argsort(-moves[candidates], kind="stable")]
        new_rows = []
        for index in furthest_first[: self._rows_to_list]:
            row_id = None if rows.ids is None else as_text(rows.ids[index])
            new_rows.append(Moved(int(rows.number[index]), row_id, float(before[index]), float(after[index])))
        return sorted(kept + new_rows, key=lambda row: -row.change)[: self._rows_to_list]


def _log_probs(scores: Array, plan: Plan) -> Array:
    assert plan.scale is not None
    return LogProbs(scores, plan.scale, plan.options.temperature, plan.options.clip, plan.options.normalize).values
