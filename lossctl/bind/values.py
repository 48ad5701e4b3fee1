"""What the samples of some columns show about them. This rules readings out, and never chooses between models."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np

from lossctl.bind.columns import Choice, Columns
from lossctl.bind.task import Output, Pair, Task
from lossctl.core.arrays import Array
from lossctl.read import names
from lossctl.read.cells import as_text, class_key, label_number, normalized_name
from lossctl.read.container import Field
from lossctl.read.names import Meaning

FEWEST_ROWS = 8  # fewer are a typed example, from which nothing can be concluded
RELATED = 0.3  # a correlation that chance hardly gives, and nearly every model reaches
_CLOSE = 0.6  # a correlation that a useful model reaches, and few features do
_ROUNDED_SUM = 0.011  # how far from 1 a row can add up once its probabilities have two decimals
_ROUNDED_ERROR = 0.02  # the share of a typical error by which rounding three columns can change it
_FEW_CLASSES = 10
_OFTEN_EXACT = 0.5  # a model of amounts hardly hits this share of its labels exactly
_SPREADS = 3  # a model's values lie within this many standard deviations of its labels'


def numbers(field: Field) -> Array:
    """Returns a column's sample without the missing values. Text and lists have none."""
    values = np.array(field.sample if field.numeric else (), np.float64)
    return values[np.isfinite(values)]


def texts(field: Field) -> list[str]:
    """Returns a column's sample in one spelling, whether it holds names or numbers."""
    return [] if field.row_shape else [normalized_name(as_text(value)) for value in field.sample]


def as_classes(field: Field) -> list[str]:
    """Returns a column's sample as predicted classes are compared with labels, where yes is 1 and no is 0."""
    return [] if field.row_shape else [class_key(as_text(value)) for value in field.sample]


def in_unit_interval(field: Field) -> bool:
    values = numbers(field)
    return bool(((values >= 0) & (values <= 1)).all())


def has_two_values(field: Field) -> bool:
    return len(set(field.sample)) == 2


def sum_to_one(table: Columns, choice: Choice) -> bool:
    """Says whether each row of these columns is a distribution, or its logarithm."""
    rows = table.sample(choice)
    rows = rows[~np.isnan(rows).any(axis=1)]
    if (rows <= 0).all():
        rows = np.exp(rows)
    return len(rows) > 0 and bool((rows >= 0).all() and (np.abs(rows.sum(axis=1) - 1) <= _ROUNDED_SUM).all())


def on_one_scale(pred: Field, labels: Field) -> bool:
    """Says whether one column's values could be predictions of the other's: they lie near them, and vary no more."""
    x, y = numbers(pred), numbers(labels)
    if min(len(x), len(y)) < FEWEST_ROWS:
        return True
    if is_a_flag_beside_amounts(pred, labels):
        return False
    reach = _SPREADS * y.std() or abs(y.mean())  # constant labels have only their size to go by
    # The means may differ by as much as the columns overlap, or by a bias of a quarter if that stays within reach.
    overlap, bias = x.std() + y.std() / 2, min(reach, abs(y.mean()) / 4)
    return bool(abs(x.mean() - y.mean()) <= max(overlap, bias) and x.std() <= reach)


def is_a_flag_beside_amounts(pred: Field, labels: Field) -> bool:
    """Says whether a column holds just 0 and 1, where the labels have too many values for that to predict them."""
    return set(pred.sample) == {0, 1} and len(set(labels.sample)) > _FEW_CLASSES


def suits_its_labels(task: Task, pair: Pair) -> bool:
    """Says whether a predicted value lies on its labels' scale. Classes and their scores always suit."""
    return pair.output is not Output.VALUE or on_one_scale(*task.fields_of(pair))


def correlation(task: Task, pred: Choice, labels: Choice) -> float | None:
    """Returns the columns' mean correlation with the labels, or None where the samples cannot tell."""
    if not labels or not task.rows_agree:
        return None
    x, y = task.pred_table.sample(pred), labels_shaped_like(task, pred, labels)
    x, y = x[: len(y)], y[: len(x)]
    is_complete = np.isfinite(x).all(axis=1) & np.isfinite(y).all(axis=1)
    x, y = x[is_complete], y[is_complete]
    if len(x) < 2 or not y.var(axis=0).any():
        return None
    covariance = ((x - x.mean(axis=0)) * (y - y.mean(axis=0))).mean(axis=0)
    by_column = np.nan_to_num(covariance / (x.std(axis=0) * y.std(axis=0)))
    return float(by_column[y.var(axis=0) > 0].mean())


def strength_of_relation(task: Task, pair: Pair) -> float:
    """Returns how closely a prediction follows its labels in the sample, where 1 is perfectly."""
    pred, labels = task.fields_of(pair)
    if pair.output is Output.CLASS and len(set(labels.sample)) > 2:
        return agreement(pred, labels)
    if pair.output is Output.CLASS and pred.kind == "text":
        return 2 * agreement(pred, labels) - 1  # two classes agree half the time by chance
    strength = correlation(task, pair.pred, pair.labels) or 0
    return abs(strength) if labels.kind == "text" else strength  # names have no order, so the sign means nothing


def is_a_copy(task: Task, pair: Pair) -> bool:
    """Says whether a column with no word for labels only repeats a prediction's decimals, and so is no truth."""
    pred, labels = task.fields_of(pair)
    if task.label_table.meanings[pair.labels[0]] is Meaning.LABEL or pred.kind != "decimal":
        return False
    return len(pred.sample) >= FEWEST_ROWS and list(pred.sample) == list(labels.sample)


def follows_closely(task: Task, pair: Pair) -> bool:
    return strength_of_relation(task, pair) > _CLOSE


def is_plausible(task: Task, pair: Pair) -> bool:
    """Says whether a prediction lies on its labels' scale, or follows them closely from another."""
    return suits_its_labels(task, pair) or follows_closely(task, pair)


def labels_shaped_like(task: Task, pred: Choice, labels: Choice) -> Array:
    """Returns the labels' sample as (rows, len(pred)), with classes as one-hot rows, or no rows where that fails."""
    field = task.label_table.fields[labels[0]]
    if len(labels) == len(pred) and field.numeric:
        return task.label_table.sample(labels)
    sample = texts(field)
    if len(labels) > 1 or not sample:
        return np.empty((0, len(pred)))
    classes = _classes_of_columns(task, pred, labels) if len(pred) > 1 else [_positive_class(task, sample)]
    is_of_class: Array = np.array(sample)[:, None] == np.array([normalized_name(name) for name in classes])
    return is_of_class.astype(np.float64)


def _positive_class(task: Task, labels: list[str]) -> str:
    """Returns the class that --positive names, or else the label that sorts last."""
    return task.options.positive or max(labels, key=lambda text: (label_number(text) or 0, text))


def _classes_of_columns(task: Task, pred: Choice, labels: Choice) -> list[str]:
    """Returns the label that each column of scores stands for: the one in its name, or else its number."""
    seen = task.label_table.distinct_values(labels)
    if task.pred_table.named and (by_name := names.matching_names(task.pred_table.names(pred), seen)):
        return by_name
    seem_one_based = "0" not in seen and str(len(pred)) in seen
    start = 1 if task.options.one_based or seem_one_based else 0
    return [str(number) for number in range(start, start + len(pred))]


def agreement(first: Field, second: Field) -> float:
    """Returns the share of the sample's rows on which two columns hold the same value."""
    is_same = _same_by_row(first, second)
    return sum(is_same) / max(len(is_same), 1)


def _same_by_row(first: Field, second: Field) -> list[bool]:
    return [text == other for text, other in zip(as_classes(first), as_classes(second))]


def marks_agreement(flags: Field, first: Field, second: Field) -> bool:
    """Says whether a column of two values only marks the rows on which two others agree, as is_correct does."""
    all_vary = has_two_values(flags) and len(set(first.sample)) > 1 and len(set(second.sample)) > 1
    return all_vary and len(flags.sample) >= 2 * FEWEST_ROWS and one_to_one(flags.sample, _same_by_row(first, second))


def are_classes(pred: Array, labels: Array) -> bool:
    """Says whether integers are classes and not amounts: they are few and repeat, or are often hit exactly."""
    rows = min(pred.size, labels.size)
    x, y = pred.ravel()[:rows], labels.ravel()[:rows]
    distinct = len(np.union1d(x, y))
    are_few = distinct <= 2 or (distinct <= _FEW_CLASSES and distinct <= rows * 2 / 3)
    return are_few or bool((x == y).mean() >= _OFTEN_EXACT)


def are_amounts(rows: Mapping[tuple[float, float], float]) -> bool:
    """Says whether integers are amounts after all, by how many rows have each (label, prediction).

    Amounts are many, leave gaps between them, and are seldom hit exactly but for the commonest, which is often 0.
    """
    rows_by_label: dict[float, float] = defaultdict(float)
    for (label, _), count in rows.items():
        rows_by_label[label] += count
    if len(rows_by_label) <= _FEW_CLASSES:
        return False
    leave_gaps = max(rows_by_label) - min(rows_by_label) >= 2 * len(rows_by_label)
    del rows_by_label[max(rows_by_label, key=rows_by_label.__getitem__)]  # the commonest
    exact_hits = sum(rows.get((label, label), 0) for label in rows_by_label)
    return leave_gaps and exact_hits < _OFTEN_EXACT * sum(rows_by_label.values())


def classes_follow_from(table: Columns, classes: int, scores: Choice) -> bool:
    """Says whether predicted classes may come from these scores: from the highest, or a threshold on a lone one."""
    field, rows = table.fields[classes], table.sample(scores)
    cannot_tell = len(rows) < FEWEST_ROWS or len(set(field.sample)) < 2 or np.isnan(rows).any()
    if cannot_tell or (len(scores) <= 2 and class_above_threshold(field, table.fields[scores[-1]])):
        return True
    is_untied = (rows == rows.max(axis=1, keepdims=True)).sum(axis=1) == 1
    return one_to_one(rows.argmax(axis=1)[is_untied].tolist(), list(compress(texts(field), is_untied)))


def one_to_one(first: Sequence[object], second: Sequence[object]) -> bool:
    """Says whether each value of one column always stands beside the same value of the other."""
    return len(first) == len(second) and len(set(zip(first, second))) == len(set(first)) == len(set(second))


def class_above_threshold(classes: Field, scores: Field) -> str | None:
    """If some threshold on the scores gives a column's two classes, returns the class of the higher scores."""
    if not scores.numeric or not FEWEST_ROWS <= len(classes.sample) == len(scores.sample):
        return None
    scores_by_class = defaultdict(list)
    for value, score in zip(classes.sample, scores.sample):
        scores_by_class[as_text(value)].append(score)
    if len(scores_by_class) != 2:
        return None
    low, high = sorted(scores_by_class, key=lambda name: max(scores_by_class[name]))
    return high if max(scores_by_class[low]) <= min(scores_by_class[high]) else None


def is_residual(error: Field, pred: Field, labels: Field) -> bool:
    """Says whether a column holds the difference of two others, with either sign, or its square."""
    if not all(field.numeric and len(field.sample) == len(error.sample) > 1 for field in (error, pred, labels)):
        return False
    claimed, true = np.abs(error.sample), np.abs(np.subtract(pred.sample, labels.sample))
    tolerance = _ROUNDED_ERROR * np.nanmean(true)
    return any(np.nanmean(np.abs(size - true)) < tolerance for size in (claimed, np.sqrt(claimed)))


def is_a_confidence(table: Columns, column: int, more_classes: Sequence[int] = ()) -> bool:
    """Says whether a probability is that of the predicted class: it is never below 0.5, whichever of two that is.

    `more_classes` are columns of predicted classes that are not named so.
    """
    field = table.fields[column]
    predicted = [table.fields[other] for other in (*table.predicted_classes, *more_classes)]
    predicted = list(filter(has_two_values, predicted))
    if not predicted or not in_unit_interval(field) or (numbers(field) < 0.5).any():
        return False
    return not any(class_above_threshold(classes, field) for classes in predicted)
