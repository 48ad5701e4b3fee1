"""What a chosen reading may have got wrong. A doubt that later rows can clear waits for the end of the pass."""

from functools import partial
from itertools import pairwise

import numpy as np

from lossctl.bind import values
from lossctl.bind.binding import Doubt, PassFacts
from lossctl.bind.classes import Classes
from lossctl.bind.clues import Strength
from lossctl.bind.columns import Choice
from lossctl.bind.task import Output, Pair, Task
from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, fix, note, overridable_error, warning
from lossctl.core.errors import Findings
from lossctl.core.options import Options
from lossctl.core.roles import Scale
from lossctl.core.words import counted, listed, quoted
from lossctl.losses.numerics.activations import sigmoid, softmax
from lossctl.losses.scores import QUANTILE
from lossctl.read import names
from lossctl.read.cells import label_number, normalized_name
from lossctl.read.class_names import class_names

_ROWS_FOR_EACH_CLASS = 5  # with fewer, it is no wonder that a class is absent
_ROWS_TO_CONTRADICT = 100  # on these many, chance hardly gives a model a negative correlation of that size
_MOST_SUBSETS = 60  # of the columns, to compare with the labels
_MOST_CLASSES = 2000  # to compare with the labels, which takes a sample of each class's column
_FEWEST_IDS = 50  # on fewer rows, a correlation is too noisy to show that they are out of order
_CLOSE_MARGIN = 0.5  # in logits, between a row's two highest scores
_CLOSE_SHARE_OF_USUAL = 0.3  # a close call is also this far below the model's median margin
_FEWEST_CLOSE_CALLS, _ROWS_FOR_A_CLOSE_CALL = 4, 30  # a model that has so many is hardly right every time
_SURE = 0.8  # a probability that stays below this may come from a model that is merely weak
_LEAST_LIKELIHOOD = 1e-3  # so that one row that is badly wrong does not decide
_FAR_LIKELIER = 7  # in nats, which is about a thousand times


def doubts_about(task: Task, pair: Pair, classes: Classes, findings: Findings) -> list[Doubt]:
    """Reports the doubts that the first rows settle, and returns those that need the whole pass."""
    pred, labels = pair.pred, pair.labels
    has_a_column_for_each_class = len(pred) > 1 and len(labels) == 1 and task.loss.by_class
    # An array with no header has only scores, but a table may have other numbers among them.
    guesses_classes = pair.is_guessed and has_a_column_for_each_class and task.pred_table.named
    if task.loss.labels is None:  # a filter, such as softmax
        findings.add(_guessed_for_a_filter(task, pair) if guesses_classes else None)
        return []
    findings.add(column_order(task, pred, labels))
    findings.add(_contradicted_classes(task, pred))
    findings.add(_positive_first(task, pred, labels))
    findings.add(_other_quantile(task, pred))
    pending = [_doubt_the_labels(task, pair)]
    if pair.output is Output.PROBABILITY and len(pred) == 1:
        findings.add(_negative_column(task, pred, labels))
        pending.append(_doubt_the_probability(task, pair))
    if guesses_classes and task.loss.takes_indices and task.options.classes is None:
        pending.append(partial(_judge_guessed_classes, task, pair, classes))
    pending.append(_doubt_the_row_order(task, pred, labels))
    return [doubt for doubt in pending if doubt]


def _judge_guessed_classes(task: Task, pair: Pair, classes: Classes, facts: PassFacts) -> Diagnostic | None:
    """Returns an error unless the columns that were guessed to be classes are just the classes of all the labels."""
    table, pred = task.pred_table, pair.pred
    candidates = tuple(column for column in table.numbers if column in pred or table.fields[column].kind == "decimal")
    named_by_labels = _columns_named_by_labels(task, pred, candidates, classes)
    if facts.highest_stray >= 0:  # some label is a class that has no column
        if named_by_labels is not None:
            return _missing_class(task, pred, named_by_labels)
        count_all_candidates = facts.lowest_label == 0 and facts.highest_stray + 1 == len(candidates)
        return _missing_class(task, pred, candidates) if count_all_candidates else None
    if named_by_labels is not None:
        return None if named_by_labels == pred else _absent_class(task, pred, [named_by_labels], facts.rows)
    if (facts.lowest_label, facts.highest_label) == (0, len(pred) - 1) or not facts.rows:
        return None
    sizes = [int(facts.highest_label) + 1]
    if facts.lowest_label > 0:  # the labels may count from 1
        sizes.append(int(facts.highest_label))
    return _absent_class(task, pred, _likeliest_subsets(task, pair, sizes), facts.rows)


def _columns_named_by_labels(task: Task, pred: Choice, candidates: Choice, classes: Classes) -> Choice | None:
    """Returns the candidates that some label names, or None if the labels do not find their columns by name."""
    if not (classes.vocabulary and classes.matched):
        return None
    labels = set(map(normalized_name, classes.vocabulary.used()))
    class_of = dict(zip(candidates, task.pred_table.names(candidates))) | dict(zip(pred, classes.names))
    return tuple(column for column in candidates if normalized_name(class_of[column]) in labels)


def _missing_class(task: Task, pred: Choice, wider: Choice) -> Diagnostic | None:
    """Returns the error for labels with more classes than columns, if `wider` has more columns to offer."""
    if len(wider) <= len(pred):
        return None  # the check of the labels' range says it better
    table = task.pred_table
    message = f"{table.container.name}: the labels have more classes than the columns {listed(table.names(pred))}"
    return overridable_error(Code.AMBIGUOUS_COLUMNS, message, _as_classes(task, wider))


def _guessed_for_a_filter(task: Task, pair: Pair) -> Diagnostic | None:
    """Returns an error if the labels have fewer classes than the columns that a filter guessed to be classes.

    A filter does not count its labels, so the first rows must do. They can if they are many, and not sorted.
    """
    labels = values.texts(task.label_table.fields[pair.labels[0]])
    class_count = len(task.label_table.distinct_values(pair.labels))
    are_many = len(labels) >= 2 * _ROWS_FOR_EACH_CLASS * len(pair.pred)
    are_unsorted = sum(label != following for label, following in pairwise(labels)) >= len(pair.pred)
    if are_many and are_unsorted and class_count < len(pair.pred):
        return _absent_class(task, pair.pred, _likeliest_subsets(task, pair, [class_count]), len(labels))
    return None


def _absent_class(task: Task, pred: Choice, fewer: list[Choice], rows: int) -> Diagnostic:
    """Reports that no label has one of the classes. `fewer` are the smaller sets of columns to offer, best first."""
    columns = listed(task.pred_table.names(pred))
    if rows < values.FEWEST_ROWS:
        return note(
            Code.COLUMNS, f"all of {columns} are read as classes, though one of them never occurs in the labels"
        )
    message = (
        f"{task.pred_table.container.name}: at least one class never occurs in the {counted(rows, 'label')}, "
        f"so one of the columns {columns} may not be a class"
    )
    fixes = [_as_classes(task, choice) for choice in fewer if len(choice) > 1]
    best_subset = fewer[0] if fewer and fewer[0] else pred
    # A model's logits rise at each other's cost, so the sum of all varies less than that of some.
    sum_of_all, sum_of_some = (task.pred_table.sample(choice).sum(axis=1) for choice in (pred, best_subset))
    all_are_likely = rows < _ROWS_FOR_EACH_CLASS * len(pred) or sum_of_all.var() < sum_of_some.var()
    fixes.insert(0 if all_are_likely else len(fixes), _as_classes(task, pred))
    return overridable_error(Code.AMBIGUOUS_COLUMNS, message, *fixes)


def _as_classes(task: Task, pred: Choice) -> Fix:
    text = f"the classes are {listed(task.pred_table.names(pred))}"
    return fix(text, Options.pred.to(task.pred_table.container.selector(pred)))


def _likeliest_subsets(task: Task, pair: Pair, sizes: list[int]) -> list[Choice]:
    """Returns the two subsets of these sizes that follow the labels best: runs of the columns, or all but one."""
    pred = pair.pred
    sizes = [size for size in sizes if 1 < size < len(pred)]
    subsets = [pred[start : start + size] for size in sizes for start in range(len(pred) - size + 1)]
    if len(pred) - 1 in sizes:
        subsets += [pred[:left_out] + pred[left_out + 1 :] for left_out in range(min(len(pred), _MOST_SUBSETS))]

    def likelihood(subset: Choice) -> float:
        """Returns how much speaks for these columns as the classes. It serves only to rank them."""
        correlation = values.correlation(task, subset, pair.labels)
        if correlation is not None:
            return correlation
        # The first rows all have one label, so the classes' columns can only be known by their like means.
        means = np.nan_to_num(task.pred_table.sample(subset)).mean(axis=0)
        return -float(np.ptp(means))

    return sorted(dict.fromkeys(subsets[:_MOST_SUBSETS]), key=likelihood, reverse=True)[:2]


def _doubt_the_labels(task: Task, pair: Pair) -> Doubt | None:
    """Suspects labels with no sure name of being the model's own answers, until a row shows the model wrong."""
    if not _could_be_answers(task, pair):
        return None
    table, label = task.label_table, pair.labels[0]
    scores, field = _class_scores(task, pair.pred), table.fields[label]
    if len(scores) < values.FEWEST_ROWS or not values.one_to_one(scores.argmax(axis=1).tolist(), field.sample):
        return None
    if len(set(field.sample)) < 2:  # with one class, the agreement shows nothing
        return None
    truths = _other_truths(task, pair)
    has_no_telling_name = table.meanings[label] is None
    if not (truths or _has_close_calls(scores) or has_no_telling_name):
        return None  # the model may simply be flawless
    fixes = [fix(f"the truth is {quoted(name)}", Options.label.to(name)) for name in table.names(truths[:3])]
    error = overridable_error(
        Code.AMBIGUOUS_COLUMNS,
        f"{quoted(field.name)} in {table.container.name} is the class with the highest score on every row, "
        "so it may be the model's answer and not the truth",
        *(fixes or [Fix("give the true labels in a second file")]),
        fix("it is the truth, and the model makes no mistake", Options.label.to(field.name)),
    )
    return lambda facts: None if facts.misses else error


def _could_be_answers(task: Task, pair: Pair) -> bool:
    """Says whether a classifier's labels are one column of a table that neither its name nor the user vouches for."""
    table, labels = task.label_table, pair.labels
    is_a_classifier = pair.output in (Output.PROBABILITY, Output.CLASS_SCORES) and task.request.scale is not None
    is_sure = table.clues[labels[0]].strength > Strength.USUAL or task.given_labels or len(table.usable) == 1
    return is_a_classifier and not is_sure and len(labels) == 1 and table.named and len(pair.pred) <= _MOST_CLASSES


def _class_scores(task: Task, pred: Choice) -> Array:
    """Returns the first rows' scores as (rows, classes). A lone column is for class 1, so class 0 gets one too."""
    scores = task.pred_table.sample(pred)
    if len(pred) != 1:
        return scores
    of_class_zero = 1 - scores if task.request.scale is Scale.PROBS else 0 * scores
    return np.hstack([of_class_zero, scores])


def _other_truths(task: Task, pair: Pair) -> list[int]:
    """Returns the columns that have as many classes as the labels, follow the scores, and are no copy of the labels."""
    table = task.label_table
    labels = table.fields[pair.labels[0]].sample
    others = [column for column in table.usable if column not in (*pair.labels, *table.predictions)]
    alike = [column for column in others if len(set(table.fields[column].sample)) == len(set(labels))]
    related = [column for column in alike if abs(values.correlation(task, pair.pred, (column,)) or 0) > values.RELATED]
    return [column for column in related if not values.one_to_one(table.fields[column].sample, labels)]


def _has_close_calls(scores: Array) -> bool:
    """Says whether a model often barely prefers one class to the next, and so should have been wrong somewhere."""
    are_probabilities = scores.min() >= 0 and scores.max() <= 1
    logits = np.sort(np.log(scores + 1e-12) if are_probabilities else scores, axis=1)
    margins = logits[:, -1] - logits[:, -2]
    is_close = margins < min(_CLOSE_MARGIN, _CLOSE_SHARE_OF_USUAL * float(np.median(margins)))
    return int(np.count_nonzero(is_close)) >= max(_FEWEST_CLOSE_CALLS, len(scores) / _ROWS_FOR_A_CLOSE_CALL)


def _doubt_the_probability(task: Task, pair: Pair) -> Doubt | None:
    """Suspects a probability of being that of the predicted class, until a row has it below 0.5."""
    table, scores = task.pred_table, task.pred_table.sample(pair.pred)
    if task.request.scale is None or not len(scores) or not ((scores >= 0.5) & (scores <= 1)).all():
        return None
    if not values.is_a_confidence(table, pair.pred[0]) and not _fits_better_otherwise(task, pair):
        return None
    name = table.fields[pair.pred[0]].name
    where = f"{quoted(name)} in {table.container.name}" if name else table.container.name
    error = overridable_error(
        Code.NO_PROBABILITIES,
        f"{where} is never below 0.5, whatever the class: it seems to be the confidence in the predicted class, "
        "and not the probability of label 1",
        Fix("where class 0 is predicted, save 1 minus the confidence"),
    )
    return lambda facts: error if facts.lowest_prediction >= 0.5 else None


def _fits_better_otherwise(task: Task, pair: Pair) -> bool:
    """Says whether binary labels fit another reading far better than they fit the scores as the probability of 1.

    The other readings are the labels' base rate, and the scores as the confidence in some column's predicted class.
    """
    table, scores = task.pred_table, task.pred_table.sample(pair.pred)
    labels = values.labels_shaped_like(task, pair.pred, pair.labels)[: len(scores)]
    if len(labels) != len(scores) or scores.max() < _SURE or len(task.label_table.distinct_values(pair.labels)) != 2:
        return False
    readings = [np.full_like(labels, labels.mean())]
    for column in table.usable:
        field = table.fields[column]
        is_the_labels = column in pair.labels and not task.has_two_tables
        if values.has_two_values(field) and len(field.sample) == len(labels) and not is_the_labels:
            predicted = np.array(field.sample)[:, None]
            readings += [np.where(predicted == positive, scores, 1 - scores) for positive in set(field.sample)]

    def log_likelihood(probability_of_one: Array) -> float:
        probability_of_label = np.abs(1 - labels - probability_of_one)  # p for the label 1, and 1 - p for 0
        return float(np.log(probability_of_label.clip(_LEAST_LIKELIHOOD)).sum())

    return max(map(log_likelihood, readings)) > log_likelihood(scores) + _FAR_LIKELIER


def column_order(task: Task, pred: Choice, labels: Choice) -> Diagnostic | None:
    """Returns an error if the predictions and the labels have columns of the same names, in different orders."""
    pred_table, label_table = task.pred_table, task.label_table
    if not (pred_table.named and label_table.named) or task.given_labels or len(labels) < 2:
        return None
    pred_names, label_names = names.class_names(pred_table.names(pred)), names.class_names(label_table.names(labels))
    by_name = {normalized_name(name): place for place, name in enumerate(label_names)}
    # For each place among the predictions, this has the place of that name among the labels.
    shared = {place: by_name[name] for place, name in enumerate(map(normalized_name, pred_names)) if name in by_name}
    are_in_order = all(pred_place == label_place for pred_place, label_place in shared.items())
    are_numbers = all(map(str.isdecimal, pred_names + label_names))
    are_renumbered = are_numbers and len(shared) < len(pred_names)  # p1, p2 beside y0, y1
    has_repeated_names = len(by_name) < len(label_names)  # then the names give no order
    if are_in_order or are_renumbered or has_repeated_names:
        return None

    shared_labels = Options.label.to(label_table.container.selector([labels[place] for place in shared.values()]))
    remedy = fix("read the labels in the predictions' order", shared_labels)
    if len(shared) < max(len(pred_names), len(label_names)):
        shared_pred = Options.pred.to(pred_table.container.selector([pred[place] for place in shared]))
        remedy = fix("score only the columns that both have", shared_pred, shared_labels)
    pred_side = pred_table.container.name if task.has_two_tables else "the predictions"
    label_side = label_table.container.name if task.has_two_tables else "the labels"
    orders = f"{listed(pred_names)} in {pred_side}, but {listed(label_names)} in {label_side}"
    return overridable_error(Code.COLUMN_ORDER, f"the columns are in different orders: {orders}", remedy)


def _contradicted_classes(task: Task, pred: Choice) -> Diagnostic | None:
    """Returns a warning if --classes has the columns' own names in another order."""
    given = class_names(task.options.classes).names[: len(pred) + 1]  # one more shows that a long list differs
    if not given or not task.pred_table.named:
        return None
    in_header = names.class_names(task.pred_table.names(pred))
    given_order, header_order = list(map(normalized_name, given)), list(map(normalized_name, in_header))
    if given_order == header_order or sorted(given_order) != sorted(header_order):
        return None
    message = f"--classes says {listed(given)}, but the columns are named {listed(in_header)}"
    return warning(Code.COLUMN_ORDER, message, fix("go by the columns' names", Options.classes.to(None)))


def _negative_column(task: Task, pred: Choice, labels: Choice) -> Diagnostic | None:
    """Returns an error if a lone column, such as p0 or prob_no, is named after a label that counts as negative."""
    field, positive = task.pred_table.fields[pred[0]], task.options.positive
    if field.row_shape or not task.pred_table.named:
        return None
    label = _label_in_name(field.name, task.label_table.distinct_values(labels))
    if label is None or normalized_name(label) == normalized_name(positive or "1"):
        return None
    if label_number(label) is None:  # a class's name is negative only once --positive has named another
        is_doubtful = positive is not None
    else:  # --positive settles it for numbers, and logit_0 may be a model's only output
        is_doubtful = positive is None and names.is_probability(field.name)
    if not is_doubtful:
        return None
    return overridable_error(
        Code.AMBIGUOUS_COLUMNS,
        f"{quoted(field.name)} seems to be for the label {quoted(label)}, which counts as negative",
        fix(f"count {quoted(label)} as the positive label", Options.positive.to(label)),
        fix("it is not", Options.force.to(True)) if positive else fix("it is for label 1", Options.positive.to("1")),
    )


def _label_in_name(name: str, labels: list[str]) -> str | None:
    """Returns the label that a column is named after: no for prob_no, 0 for p0, and cat for cat."""
    numbered = names.numbered(name)
    stem = names.prediction_stem(name) or (numbered.stem if numbered else "#")
    in_name = normalized_name(names.within(name, stem))
    return next((label for label in labels if normalized_name(label) == in_name), None)


def _positive_first(task: Task, pred: Choice, labels: Choice) -> Diagnostic | None:
    """Returns an error if, beside labels 0 and 1, the first of two named columns seems to be for 1, as p_yes is."""
    if len(pred) != 2 or len(labels) != 1 or not task.loss.takes_indices or task.options.classes is not None:
        return None
    first_class, second_class = names.class_names(task.pred_table.names(pred))
    are_binary = set(task.label_table.distinct_values(labels)) in ({"0"}, {"1"}, {"0", "1"})
    if not are_binary or label_number(first_class) is not None:
        return None
    correlation = values.correlation(task, pred, labels) or 0
    if names.are_yes_and_no(first_class, second_class) and correlation <= values.RELATED:
        problem = f"label 1 usually means {quoted(first_class)}"
    elif correlation < -values.RELATED and len(task.label_table.fields[labels[0]].sample) >= _ROWS_TO_CONTRADICT:
        problem = f"label 1 goes with {quoted(first_class)}"
    else:
        return None
    return overridable_error(
        Code.COLUMN_ORDER,
        f"{problem}, but that is the first column, and {quoted(second_class)} the second",
        fix(f"label 1 is {quoted(first_class)}", Options.classes.to("1,0")),
        fix(f"label 0 is {quoted(first_class)}", Options.classes.to("0,1")),
    )


def _other_quantile(task: Task, pred: Choice) -> Diagnostic | None:
    """Returns an error if a column such as q90 would be scored as the median, which is the default quantile."""
    name = task.pred_table.fields[pred[0]].name
    median = QUANTILE.default
    if QUANTILE not in task.loss.options or task.options.has(QUANTILE) or len(pred) > 1:
        return None
    if (named := names.quantile_of(name)) in (None, median):
        return None
    return overridable_error(
        Code.AMBIGUOUS_COLUMNS,
        f"{quoted(name)} seems to be the quantile {named:g}, but with no --alpha it is scored as the median",
        fix("score it as that quantile", QUANTILE.to(named)),
        fix("it is the median", QUANTILE.to(median)),
    )


def _doubt_the_row_order(task: Task, pred: Choice, labels: Choice) -> Doubt | None:
    """Suspects predictions of standing in another order than their labels, as they do when folds are stacked.

    The signs are row numbers out of order, and labels that have no ids and that the predictions do not follow.
    """
    pred_table, label_table = task.pred_table, task.label_table
    if not task.has_two_tables or task.options.on is not None or label_table.ids or not pred_table.ids:
        return None
    ids = pred_table.fields[pred_table.ids[0]]
    may_number_the_rows = ids.kind == "integer" and len(ids.sample) >= _FEWEST_IDS and ids.distinct
    if not may_number_the_rows or list(ids.sample) == sorted(ids.sample):
        return None
    if not _is_sure_but_unrelated(task, pred, labels, len(ids.sample)):
        return None
    problem = warning(
        Code.ID_MISMATCH,
        f"{quoted(ids.name)} in {pred_table.container.name} numbers the rows in another order, and "
        f"paired by position they are unrelated to {label_table.container.name}",
        Fix(f"sort the predictions by {quoted(ids.name)}, or save it with the labels too and give it to --on"),
    )
    return lambda facts: problem if max(ids.sample) <= facts.length else None  # larger ids are no row numbers


def _is_sure_but_unrelated(task: Task, pred: Choice, labels: Choice, rows: int) -> bool:
    """Says whether the predictions follow the labels no better than chance, though they claim to by far.

    A weak model hardly fits in any order, so only one that is sure of itself can show that the order is wrong.
    """
    standard_error = float(rows**-0.5)  # of the correlation between unrelated columns
    correlation = values.correlation(task, pred, labels)
    if correlation is None or abs(correlation) > 2 * standard_error:
        return False
    return _claimed_correlation(task, pred, labels) > 6 * standard_error


def _claimed_correlation(task: Task, pred: Choice, labels: Choice) -> float:
    """Returns the correlation that the predictions would have with the labels, if they were calibrated."""
    predicted, actual = task.pred_table.sample(pred), values.labels_shaped_like(task, pred, labels)
    if task.request.scale in (Scale.LOGITS, Scale.LOG_PROBS):
        predicted = softmax(predicted) if task.loss.by_class else sigmoid(predicted)
    # A calibrated prediction is the mean of its labels, so its covariance with them is its own variance.
    return float(np.sqrt(predicted.var(axis=0).sum() / actual.var(axis=0).sum()))
