"""What the first rows of some columns show about them. This rules readings out, and never chooses between models."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np

from lossctl.bind.columns import Choice, Columns
from lossctl.bind.task import Task
from lossctl.core.arrays import Array
from lossctl.read import names
from lossctl.read.cells import as_text, label_number, normalized_name
from lossctl.read.container import Field

FEWEST_ROWS = 8  # fewer are a typed example, from which nothing can be concluded
RELATED = 0.3  # a correlation that chance hardly gives, and nearly every model reaches
_ROUNDED_SUM = 0.011  # how far from 1 a row can add up once its probabilities have two decimals
_FEW_CLASSES = 10
_OFTEN_EXACT = 0.5  # a model of amounts hardly hits this share of its labels exactly
_SPREADS = 3  # a model's values lie within this many standard deviations of its labels'


def numbers(field: Field) -> Array:
    """Returns a column's first values without the missing ones. Text and lists have none."""
    values = np.array(field.sample if field.numeric else (), np.float64)
    return values[np.isfinite(values)]


def texts(field: Field) -> list[str]:
    """Returns a column's first values in one spelling, whether they are names or numbers."""
    return [] if field.row_shape else [normalized_name(as_text(value)) for value in field.sample]


def in_unit_interval(field: Field) -> bool:
    values = numbers(field)
    return bool(((values >= 0) & (values <= 1)).all())


def sum_to_one(columns: Columns, choice: Choice) -> bool:
    """Whether each row of these columns is a distribution, or its logarithm."""
    rows = columns.sample(choice)
    rows = rows[~np.isnan(rows).any(axis=1)]
    rows = np.exp(rows) if (rows <= 0).all() else rows
    return len(rows) > 0 and bool((rows >= 0).all() and np.allclose(rows.sum(axis=1), 1, 0, _ROUNDED_SUM))


def on_one_scale(pred: Field, labels: Field) -> bool:
    """Whether the values of one column could be predictions of the other's. A model may vary less than its labels."""
    x, y = numbers(pred), numbers(labels)
    if min(len(x), len(y)) < FEWEST_ROWS:
        return True
    reach = _SPREADS * y.std() or abs(y.mean())
    is_centred = abs(x.mean() - y.mean()) <= max(x.std() + y.std() / 2, min(reach, abs(y.mean()) / 4))
    return bool(is_centred and x.std() <= reach)


def correlation(task: Task, pred: Choice, labels: Choice) -> float | None:
    """Returns the columns' mean correlation with the labels, or None where the first rows cannot tell."""
    if not labels or not task.rows_agree:
        return None
    x, y = task.pred_table.sample(pred), targets(task, pred, labels)
    x, y = x[: len(y)], y[: len(x)]
    complete = np.isfinite(x).all(axis=1) & np.isfinite(y).all(axis=1)
    x, y = x[complete], y[complete]
    if len(x) < 2 or not y.var(axis=0).any():
        return None
    covariance = ((x - x.mean(axis=0)) * (y - y.mean(axis=0))).mean(axis=0)
    by_column = np.nan_to_num(covariance / (x.std(axis=0) * y.std(axis=0)))
    return float(by_column[y.var(axis=0) > 0].mean())


def targets(task: Task, pred: Choice, labels: Choice) -> Array:
    """Returns the first labels in the predictions' shape, (rows, len(pred)), or no rows where that cannot be told."""
    field = task.label_table.fields[labels[0]]
    if len(labels) == len(pred) and field.numeric:
        return task.label_table.sample(labels)
    column = np.array(texts(field), str)[:, None]
    if len(labels) > 1 or not len(column):
        return np.empty((0, len(pred)))
    if len(pred) == 1:
        last = max(texts(field), key=lambda text: (label_number(text) or 0, text))
        positive = (
            normalized_name(task.request.options.positive or "") or last
        )  # with no --positive, the label that sorts last
        return 1.0 * (column == positive)
    by_name = (
        names.matching_names(task.pred_table.names(pred), task.label_table.distinct_values(labels))
        if task.pred_table.named
        else None
    )
    seem_one_based = normalized_name("0") not in column and normalized_name(str(len(pred))) in column
    start = int(task.request.options.one_based or seem_one_based)
    classes = by_name or map(str, range(start, start + len(pred)))
    return 1.0 * (column == np.array([normalized_name(name) for name in classes]))


def agreement(first: Field, second: Field) -> float:
    """Returns the share of the first rows on which two columns hold the same value."""
    alike = [ours == theirs for ours, theirs in zip(texts(first), texts(second))]
    return sum(alike) / max(len(alike), 1)


def are_classes(pred: Array, labels: Array) -> bool:
    """Whether whole numbers are classes and not amounts: they are few, or the predictions are often exact."""
    rows = min(pred.size, labels.size)
    x, y = pred.ravel()[:rows], labels.ravel()[:rows]
    are_few = len(np.union1d(x, y)) <= min(_FEW_CLASSES, max(rows * 2 / 3, 2))
    return are_few or bool((x == y).mean() >= _OFTEN_EXACT)


def are_amounts(rows: Mapping[tuple[float, float], float]) -> bool:
    """Whether whole numbers are amounts after all, by how many rows have each label and prediction.

    Amounts are many, leave gaps between them, and are seldom hit exactly but for the commonest, which is often 0.
    """
    by_label: dict[float, float] = defaultdict(float)
    for (label, _), count in rows.items():
        by_label[label] += count
    if len(by_label) <= _FEW_CLASSES or max(by_label) - min(by_label) < 2 * len(by_label):
        return False
    del by_label[max(by_label, key=by_label.__getitem__)]
    return sum(rows.get((label, label), 0) for label in by_label) < _OFTEN_EXACT * sum(by_label.values())


def follow_from(columns: Columns, answers: int, scores: Choice) -> bool:
    """Whether predicted classes may be those of these scores: of the highest, or of some threshold on a lone one."""
    field, rows = columns.fields[answers], columns.sample(scores)
    if len(rows) < FEWEST_ROWS or len(set(field.sample)) < 2 or np.isnan(rows).any():
        return True
    if len(scores) <= 2 and class_above_threshold(field, columns.fields[scores[-1]]):
        return True
    is_untied = (rows == rows.max(axis=1, keepdims=True)).sum(axis=1) == 1
    return one_to_one(rows.argmax(axis=1)[is_untied].tolist(), list(compress(field.sample, is_untied)))


def one_to_one(first: Sequence[object], second: Sequence[object]) -> bool:
    """Whether each value of one column always stands beside the same value of the other."""
    return len(first) == len(second) and len(set(zip(first, second))) == len(set(first)) == len(set(second))


def class_above_threshold(classes: Field, scores: Field) -> str | None:
    """If some threshold on the scores gives a column's two classes, returns the class of the higher scores."""
    if not scores.numeric or not FEWEST_ROWS <= len(classes.sample) == len(scores.sample):
        return None
    by_class: dict[str, list[float]] = {}
    for value, score in zip(classes.sample, scores.sample):
        by_class.setdefault(as_text(value), []).append(score)
    if len(by_class) != 2:
        return None
    low, high = sorted(by_class, key=lambda name: max(by_class[name]))
    return high if max(by_class[low]) <= min(by_class[high]) else None


def is_residual(error: Field, pred: Field, labels: Field) -> bool:
    """Whether a column holds the difference of two others, with either sign, or its square."""
    if not all(field.numeric and len(field.sample) == len(error.sample) > 1 for field in (error, pred, labels)):
        return False
    size, gap = np.abs(error.sample), np.abs(np.subtract(pred.sample, labels.sample))
    typical = np.nanmean(gap)
    rounding = 0.02  # of a typical error, since all three columns may have been rounded
    return bool(typical > 0 and any(np.nanmean(np.abs(one - gap)) < rounding * typical for one in (size, size**0.5)))


def is_a_confidence(columns: Columns, column: int, answers: Sequence[int] = ()) -> bool:
    """A probability that is never below 0.5, whichever of two classes is predicted, is that of the predicted one."""
    field = columns.fields[column]
    verdicts = [columns.fields[one] for one in (*columns.predicted_classes, *answers)]
    verdicts = [verdict for verdict in verdicts if len(set(verdict.sample)) == 2]
    if not verdicts or not in_unit_interval(field) or (numbers(field) < 0.5).any():
        return False
    return not any(class_above_threshold(verdict, field) for verdict in verdicts)
