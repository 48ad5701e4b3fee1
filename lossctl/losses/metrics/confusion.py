"""The metrics that follow from counting each pair of a true and a predicted class."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import NamedTuple

from lossctl.core.arrays import Array, np
from lossctl.losses.metrics import Undefined

ClassKey = float | str  # a class's index, its number or its name
NO_CLASS = -math.inf  # with several labels a row, the other side of a false positive or a false negative
_MOST_DENSE_CLASSES = 256  # up to here, counting every possible pair is quicker than sorting those that occur


class Average(StrEnum):
    """The values of --average."""

    MACRO = "macro"  # every class counts alike
    MICRO = "micro"  # the classes' counts are added first
    WEIGHTED = "weighted"  # a class counts by its labels


class Counts(NamedTuple):
    """The true positives, false positives and false negatives of some classes, each of shape (classes,)."""

    tp: Array
    fp: Array
    fn: Array

    @property
    def support(self) -> Array:
        """The weight of the rows that have each class as their label."""
        return self.tp + self.fn


class Ratio(NamedTuple):
    """A metric that divides one sum of a class's counts by another."""

    written: str  # with {tp}, {fp} and {fn} for the counts
    fraction: Callable[[Array, Array, Array], tuple[Array, Array]]
    undefined_when: str  # with {} for the class

    def of(self, counts: Counts) -> Array:
        """Gives the ratio for each class, which is NaN where its denominator is 0."""
        numerator, denominator = self.fraction(*counts)
        return numerator / np.where(denominator == 0, np.nan, denominator)


_ABSENT = "{} is neither a label nor a prediction"
PRECISION = Ratio("{tp} / ({tp} + {fp})", lambda tp, fp, fn: (tp, tp + fp), "no row is predicted to be {}")
RECALL = Ratio("{tp} / ({tp} + {fn})", lambda tp, fp, fn: (tp, tp + fn), "no label is {}")
F1 = Ratio("2·{tp} / (2·{tp} + {fp} + {fn})", lambda tp, fp, fn: (2 * tp, 2 * tp + fp + fn), _ABSENT)
IOU = Ratio("{tp} / ({tp} + {fp} + {fn})", lambda tp, fp, fn: (tp, tp + fp + fn), _ABSENT)


class Confusion:
    """The weight of the rows for each pair (true class, predicted class) that occurs."""

    def __init__(self) -> None:
        self.cells: dict[tuple[ClassKey, ClassKey], float] = defaultdict(float)

    @classmethod
    def of(cls, actual: Array, predicted: Array, weight: Array | None, names: Sequence[str] = ()) -> "Confusion":
        """Counts pairs of (rows,) whole-number classes. With `names`, class i is recorded as names[i]."""
        classes, actual_indices, predicted_indices = _classes_and_indices(actual, predicted)
        pairs = actual_indices * len(classes) + predicted_indices  # each row's cell in the flattened confusion matrix
        if len(classes) <= _MOST_DENSE_CLASSES:  # counting every cell is then quicker than sorting
            occurring = np.flatnonzero(np.bincount(pairs))
            weights = np.bincount(pairs, weight)[occurring]
        else:
            occurring, slots = np.unique(pairs, return_inverse=True)
            weights = np.bincount(slots, weight)
        keys: list[ClassKey] = [names[int(index)] for index in classes] if names else list(classes)
        confusion = cls()
        for pair, total in zip(occurring.tolist(), weights.tolist()):
            row, column = divmod(pair, len(keys))
            confusion.cells[keys[row], keys[column]] += total
        return confusion

    @classmethod
    def of_each_column(cls, actual: Array, predicted: Array, weight: Array | None) -> "Confusion":
        """Counts (rows, classes) yes-or-no labels.

        A false positive or a false negative here involves no second class, so NO_CLASS takes that place in the cell.
        """
        weight = np.ones(len(actual)) if weight is None else weight
        tp, fp, fn = (weight @ cells for cells in (actual & predicted, ~actual & predicted, actual & ~predicted))
        confusion = cls()
        for column in range(actual.shape[1]):
            confusion.cells[column, column] = float(tp[column])
            confusion.cells[NO_CLASS, column] = float(fp[column])
            confusion.cells[column, NO_CLASS] = float(fn[column])
        return confusion

    def update(self, later: "Confusion") -> None:
        """Adds the counts of further rows."""
        for pair, weight in later.cells.items():
            self.cells[pair] += weight

    @property
    def classes(self) -> list[ClassKey]:
        """The classes that are a label or a prediction: numbers by their size, and names alphabetically."""
        return sorted(
            {key for pair in self.cells for key in pair} - {NO_CLASS}, key=lambda key: (isinstance(key, str), key)
        )

    @property
    def total(self) -> float:
        return sum(self.cells.values())

    @property
    def correct(self) -> float:
        return sum(weight for (actual, predicted), weight in self.cells.items() if actual == predicted)

    def counts(self, classes: Sequence[ClassKey]) -> Counts:
        """Gives the counts of each of these classes against all the others."""
        tp, fp, fn = (defaultdict[ClassKey, float](float) for _ in range(3))
        for (actual, predicted), weight in self.cells.items():
            if actual == predicted:
                tp[actual] += weight
            else:
                fp[predicted] += weight
                fn[actual] += weight
        return Counts(*(np.array([count[key] for key in classes]) for count in (tp, fp, fn)))


def _classes_and_indices(actual: Array, predicted: Array) -> tuple[list[float], Array, Array]:
    """Gives a list that holds every class of both arrays, and each array as indices of that list."""
    low = int(min(actual.min(), predicted.min()))
    high = int(max(actual.max(), predicted.max()))
    if low >= 0 and high < _MOST_DENSE_CLASSES:  # small numbers serve as their own indices, which spares a sort
        return list(range(high + 1)), actual.astype(np.intp, copy=False), predicted.astype(np.intp, copy=False)
    classes, indices = np.unique(np.concatenate([actual, predicted]), return_inverse=True)
    return classes.tolist(), indices[: len(actual)], indices[len(actual) :]


def accuracy(confusion: Confusion) -> float:
    """Gives the share of the rows whose predicted class is their label."""
    _require_rows(confusion)
    return confusion.correct / confusion.total


def for_one_class(ratio: Ratio, confusion: Confusion, positive: ClassKey, name: str) -> float:
    """Gives precision, recall, F1 or IoU for one class against the rest. `name` is the class in a message."""
    _require_rows(confusion)
    (value,) = ratio.of(confusion.counts([positive]))
    if np.isnan(value):
        raise Undefined(ratio.undefined_when.format(name))
    return float(value)


def averaged(ratio: Ratio, confusion: Confusion, average: Average) -> float:
    """Gives precision, recall, F1 or IoU over the classes that occur. As in scikit-learn, an undefined one is 0."""
    _require_rows(confusion)
    counts = confusion.counts(confusion.classes)
    if average is Average.MICRO:
        return float(ratio.of(Counts(*map(np.sum, counts))))
    weights = counts.support if average is Average.WEIGHTED else None
    return float(np.average(np.nan_to_num(ratio.of(counts)), weights=weights))


def _require_rows(confusion: Confusion) -> None:
    if not confusion.total > 0:
        raise Undefined("no row has any weight")
