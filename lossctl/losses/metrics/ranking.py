"""The metrics that follow from the order of the scores: the area under the ROC curve, and average precision."""

import mmap
from collections.abc import Callable, Iterator
from typing import NamedTuple

from lossctl.core.arrays import Array, np
from lossctl.losses.metrics import Undefined

_SCORES_AT_ONCE = 1 << 16  # so that finishing a metric takes little memory beyond the scores
_MAPPED_VALUES = 1 << 17  # from this many on, an array is worth memory pages of its own


class _Growing:
    """An array of float64 that grows at its end. Joining a list of pieces would hold every value twice."""

    def __init__(self) -> None:
        self.values: Array = np.empty(0)
        self._room = self.values

    def extend(self, more: Array) -> None:
        """Appends values. Where they do not fit, the room is at least doubled, so that copying stays rare."""
        start, stop = len(self.values), len(self.values) + len(more)
        if stop > len(self._room):
            self._room = _room_for(max(stop, 2 * start))
            self._room[:start] = self.values
        self._room[start:stop] = more
        self.values = self._room[:stop]


def _room_for(count: int) -> Array:
    """Allocates an array of this many float64 values.

    A large array is mapped, and not taken from the heap. Its pages then cost nothing until they are written, and go
    back to the system as soon as the array is freed.
    """
    if count < _MAPPED_VALUES:
        return np.empty(count)
    return np.frombuffer(mmap.mmap(-1, 8 * count, access=mmap.ACCESS_COPY))


class Scores:
    """The scores of the positive rows, or of the negative ones. They are gathered as they come, and sorted once."""

    def __init__(self) -> None:
        self._scores = _Growing()
        self._weights = _Growing()  # one for each score, or none at all
        self._is_sorted = False
        # Entry i is the summed weight of the sorted scores [i:]. It is None where the rows have no weights.
        self._weight_from: Array | None = None

    def add(self, scores: Array, weight: Array | None) -> None:
        """Takes (rows,) scores. Either every call has weights, or none has."""
        self._scores.extend(scores)
        if weight is not None:
            self._weights.extend(weight)
        self._is_sorted = False

    def update(self, later: "Scores") -> None:
        self.add(later._scores.values, later._weights.values)

    @property
    def ascending(self) -> Array:
        """All the scores, from the lowest to the highest."""
        if not self._is_sorted:
            self._sort()
        return self._scores.values

    def _sort(self) -> None:
        """Sorts the scores and their weights in place, and sums the weights from each score upwards."""
        scores, weights = self._scores.values, self._weights.values
        if len(weights):
            weights[:] = weights[scores.argsort()]
            self._weight_from = np.zeros(len(weights) + 1)
            np.cumsum(weights[::-1], out=self._weight_from[-2::-1])  # fills it backwards, and leaves the last 0
        scores.sort()
        self._is_sorted = True

    @property
    def total(self) -> float:
        """The number of rows, or the sum of their weights."""
        rows = len(self.ascending)  # this sorts the scores, which also sets `_weight_from`
        return rows if self._weight_from is None else float(self._weight_from[0])

    def at_least(self, thresholds: Array) -> Array:
        """Gives the weight of the scores that reach each threshold."""
        return self._weight_from_index(self.ascending.searchsorted(thresholds))

    def above(self, thresholds: Array) -> Array:
        """Gives the weight of the scores that exceed each threshold."""
        return self._weight_from_index(self.ascending.searchsorted(thresholds, side="right"))

    def _weight_from_index(self, indices: Array) -> Array:
        return len(self.ascending) - indices if self._weight_from is None else self._weight_from[indices]

    def distinct(self) -> Iterator[tuple[Array, Array]]:
        """Yields the scores in ascending stretches, with their weights. Ties become one score of their joint weight."""
        for start in range(0, len(self.ascending), _SCORES_AT_ONCE):
            stretch = slice(start, start + _SCORES_AT_ONCE)
            scores = self.ascending[stretch]
            weights = np.ones(len(scores)) if self._weight_from is None else self._weights.values[stretch]
            firsts = np.flatnonzero(np.append(True, scores[1:] != scores[:-1]))  # of each run of equal scores
            yield scores[firsts], np.add.reduceat(weights, firsts)


class Ranking:
    """Every row's score for one class, apart for the rows that have that class and those that do not."""

    def __init__(self) -> None:
        self.positives, self.negatives = Scores(), Scores()

    @classmethod
    def of(cls, scores: Array, is_positive: Array, weight: Array | None) -> "Ranking":
        """Takes (rows,) arrays, and keeps a copy of the scores. Rows of no weight are left out."""
        ranking = cls()
        for side, is_on_side in ((ranking.positives, is_positive), (ranking.negatives, ~is_positive)):
            rows = np.flatnonzero(is_on_side if weight is None else is_on_side & (weight != 0))
            side.add(scores.take(rows), None if weight is None else weight.take(rows))
        return ranking

    def update(self, later: "Ranking") -> None:
        """Takes in the scores of further rows."""
        self.positives.update(later.positives)
        self.negatives.update(later.negatives)

    def thresholds(self, most: int) -> Array:
        """Picks at most `most` distinct scores, evenly spread through the ranking, from the highest down."""
        quantiles = np.linspace(0, 1, most * most)  # far more than are needed, since ties merge many
        candidates = []
        for scores in (self.positives.ascending, self.negatives.ascending):
            if len(scores):
                candidates.append(scores[(quantiles * (len(scores) - 1)).astype(np.intp)])
        distinct = np.unique(np.concatenate(candidates))
        evenly_spaced = np.linspace(0, len(distinct) - 1, min(most, len(distinct))).round().astype(np.intp)
        return distinct[evenly_spaced][::-1]


def auc(ranking: Ranking, name: str) -> float:
    """Gives the chance that a positive row scores above a negative one, where a tie counts half.

    That is the area under the ROC curve. `name` is the positive class in a message.
    """
    positives, negatives = ranking.positives, ranking.negatives
    if not positives.total > 0:  # written so, it catches NaN too
        raise Undefined(f"no label is {name}, so there is no pair of a positive and a negative row to put in order")
    if not negatives.total > 0:
        raise Undefined(f"every label is {name}, so there is no pair of a positive and a negative row to put in order")
    pairs_in_order = 0.0
    for scores, weights in positives.distinct():
        negatives_ahead = (negatives.above(scores) + negatives.at_least(scores)) / 2  # a tie counts half
        pairs_in_order += float((weights * (negatives.total - negatives_ahead)).sum())
    return pairs_in_order / (positives.total * negatives.total)


def average_precision(ranking: Ranking, name: str) -> float:
    """Takes each positive row's score as the threshold in turn, and averages the precisions."""
    positives, negatives = ranking.positives, ranking.negatives
    if not positives.total > 0:
        raise Undefined(f"no label is {name}, so there is no recall")
    summed_precision = 0.0
    for scores, weights in positives.distinct():
        tp, fp = positives.at_least(scores), negatives.at_least(scores)
        summed_precision += float((weights * tp / (tp + fp)).sum())
    return summed_precision / positives.total


def _roc_point(tp: Array, fp: Array, ranking: Ranking) -> tuple[Array, Array]:
    return fp / ranking.negatives.total, tp / ranking.positives.total


def _precision_recall_point(tp: Array, fp: Array, ranking: Ranking) -> tuple[Array, Array]:
    return tp / ranking.positives.total, tp / (tp + fp)


class Area(NamedTuple):
    """A metric that is the area under a curve, which has a point for each threshold."""

    value: Callable[[Ranking, str], float]
    point: Callable[[Array, Array, Ranking], tuple[Array, Array]]  # from the true and false positives
    x_name: str
    y_name: str


UNDER_ROC = Area(auc, _roc_point, "false positive rate", "true positive rate")
UNDER_PRECISION_RECALL = Area(average_precision, _precision_recall_point, "recall", "precision")
