"""What a chosen reading may have got wrong. A doubt that later rows can clear waits for the end of the pass."""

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
_MOST_SUBSETS = 60
_MOST_CLASSES = 2000  # to compare with the labels, which takes a sample of each class's column
_FEWEST_IDS = 50  # on fewer rows, a correlation is too noisy to show that they are out of order
_FAR_LIKELIER = 7  # in nats, which is about a thousand times


def doubts_about(task: Task, pair: Pair, classes: Classes, findings: Findings) -> list[Doubt]:
    """Reports the doubts that the first rows settle, and returns those that need the whole pass."""
    pred, labels = pair.pred, pair.labels
    has_a_column_for_each_class = len(pred) > 1 and len(labels) == 1 and task.loss.by_class
    # An array with no header has only scores, but a table may have other numbers among them.
    guesses_classes = pair.is_guessed and has_a_column_for_each_class and task.pred_table.named
    if task.loss.labels is None:  # a filter, such as softmax
        findings.add(guessed_for_a_filter(task, pair) if guesses_classes else None)
        return []
    findings.add(column_order(task, pred, labels))
    findings.add(contradicted_classes(task, pred))
    findings.add(positive_first(task, pred, labels))
    findings.add(other_quantile(task, pred))
    pending = [predicted_labels(task, pair)]
    if pair.output is Output.PROBABILITY and len(pred) == 1:
        findings.add(negative_column(task, pred, labels))
        pending.append(confidence(task, pair))
    if guesses_classes and task.loss.takes_indices and task.options.classes is None:
        pending.append(guessed_classes(task, pair, classes))
    pending.append(shuffled_rows(task, pred, labels))
    return [doubt for doubt in pending if doubt]


def guessed_classes(task: Task, pair: Pair, classes: Classes) -> Doubt:
    """Columns that no name marks as classes must be just the classes that the labels of the whole input have."""
    columns, pred = task.pred_table, pair.pred
    # The pool has every column that could be a class's scores.
    pool = tuple(column for column in columns.numbers if column in pred or columns.fields[column].kind == "decimal")

    def judge(facts: PassFacts) -> Diagnostic | None:
        """Finds the other sets of columns that would suit the labels, and reports if they differ from `pred`."""
        has_stray_labels = facts.highest_stray >= 0  # some label is a class that has no column
        if classes.vocabulary and classes.matched:  # the labels are names, which pick their columns
            used, own = set(map(normalized_name, classes.vocabulary.used())), dict(zip(pred, classes.names))
            others = [
                tuple(
                    column for column in pool if normalized_name(own.get(column, columns.fields[column].name)) in used
                )
            ]
        elif has_stray_labels:
            fills_the_pool = facts.lowest_label == 0 and facts.highest_stray + 1 == len(pool)
            others = [pool if fills_the_pool else pred]
        elif (facts.lowest_label, facts.highest_label) == (0, len(pred) - 1) or not facts.rows:
            return None
        else:
            others = _subsets(task, pair, int(facts.highest_label) + 1, facts.lowest_label > 0)
        if not has_stray_labels:
            return None if others == [pred] else _absent_class(task, pred, others, facts.rows)
        if len(others[0]) <= len(pred):
            return None  # the check of the labels' range says it better
        message = (
            f"{columns.container.name}: the labels have more classes than the columns {listed(columns.names(pred))}"
        )
        return overridable_error(Code.AMBIGUOUS_COLUMNS, message, _as_classes(task, others[0]))

    return judge


def guessed_for_a_filter(task: Task, pair: Pair) -> Diagnostic | None:
    """A filter only passes its labels on, so the first rows must do, where they are many and in no order."""
    texts, seen = values.texts(task.label_table.fields[pair.labels[0]]), task.label_table.distinct_values(pair.labels)
    changes = sum(map(str.__ne__, texts, texts[1:]))
    if len(texts) < 2 * _ROWS_FOR_EACH_CLASS * len(pair.pred) or not len(seen) < len(pair.pred) <= changes:
        return None
    return _absent_class(task, pair.pred, _subsets(task, pair, len(seen), False), len(texts))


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
    whole, part = (task.pred_table.sample(choice).sum(axis=1) for choice in (pred, best_subset))
    all_are_likely = rows < _ROWS_FOR_EACH_CLASS * len(pred) or whole.var() < part.var()
    fixes.insert(0 if all_are_likely else len(fixes), _as_classes(task, pred))
    return overridable_error(Code.AMBIGUOUS_COLUMNS, message, *fixes)


def _as_classes(task: Task, pred: Choice) -> Fix:
    text = f"the classes are {listed(task.pred_table.names(pred))}"
    return fix(text, Options.pred.to(task.pred_table.container.selector(pred)))


def _subsets(task: Task, pair: Pair, size: int, may_be_one_based: bool) -> list[Choice]:
    """Returns the two runs of that many columns, or sets of all but one, that follow the labels best."""
    pred = pair.pred
    sizes = [count for count in (size, size - may_be_one_based) if 1 < count < len(pred)]
    subsets = [pred[start : start + count] for count in sizes for start in range(len(pred) - count + 1)]
    if len(pred) - 1 in sizes:
        subsets += [pred[:left_out] + pred[left_out + 1 :] for left_out in range(min(len(pred), _MOST_SUBSETS))]

    def likelihood(subset: Choice) -> float:
        """Where the first rows all have one label, the classes' columns can only be known by their like sizes."""
        found = values.correlation(task, subset, pair.labels)
        return -float(np.ptp(np.nan_to_num(task.pred_table.sample(subset)).mean(axis=0))) if found is None else found

    return sorted(dict.fromkeys(subsets[:_MOST_SUBSETS]), key=likelihood, reverse=True)[:2]


def predicted_labels(task: Task, pair: Pair) -> Doubt | None:
    """Labels with no sure name may be the model's own answers, until one row shows the model to be wrong."""
    if not _could_be_answers(task, pair):
        return None
    columns, label = task.label_table, pair.labels[0]
    scores, field = _class_scores(task, pair.pred), columns.fields[label]
    if len(scores) < values.FEWEST_ROWS or not values.one_to_one(scores.argmax(axis=1).tolist(), field.sample):
        return None
    if len(set(field.sample)) < 2:  # with one class, the agreement shows nothing
        return None
    truths = _other_truths(task, pair)
    has_no_telling_name = columns.meanings[label] is None
    if not (truths or _has_close_calls(scores) or has_no_telling_name):
        return None  # the model may simply be flawless
    fixes = [fix(f"the truth is {quoted(name)}", Options.label.to(name)) for name in columns.names(truths[:3])]
    found = overridable_error(
        Code.AMBIGUOUS_COLUMNS,
        f"{quoted(field.name)} in {columns.container.name} is the class with the highest score on every row, "
        "so it may be the model's answer and not the truth",
        *(fixes or [Fix("give the true labels in a second file")]),
        fix("it is the truth, and the model makes no mistake", Options.label.to(field.name)),
    )
    return lambda facts: None if facts.misses else found


def _could_be_answers(task: Task, pair: Pair) -> bool:
    """Says whether a classifier's labels are one column of a table that neither its name nor the user vouches for."""
    columns, labels = task.label_table, pair.labels
    is_a_classifier = pair.output in (Output.PROBABILITY, Output.CLASS_SCORES) and task.request.scale is not None
    is_sure = columns.clues[labels[0]].strength > Strength.USUAL or task.given_labels or len(columns.usable) == 1
    return is_a_classifier and not is_sure and len(labels) == 1 and columns.named and len(pair.pred) <= _MOST_CLASSES


def _class_scores(task: Task, pred: Choice) -> Array:
    """Returns the first rows' scores as (rows, classes). A lone column is for class 1, so class 0 gets one too."""
    scores = task.pred_table.sample(pred)
    if len(pred) != 1:
        return scores
    of_class_zero = 1 - scores if task.request.scale is Scale.PROBS else 0 * scores
    return np.hstack([of_class_zero, scores])


def _other_truths(task: Task, pair: Pair) -> list[int]:
    """Returns the columns that have as many classes as the labels, follow the scores, and are no copy of the labels."""
    columns = task.label_table
    labels = columns.fields[pair.labels[0]].sample
    others = [column for column in columns.usable if column not in (*pair.labels, *columns.predictions)]
    alike = [column for column in others if len(set(columns.fields[column].sample)) == len(set(labels))]
    related = [column for column in alike if abs(values.correlation(task, pair.pred, (column,)) or 0) > values.RELATED]
    return [column for column in related if not values.one_to_one(columns.fields[column].sample, labels)]


def _has_close_calls(scores: Array) -> bool:
    """A flawless model is sure of itself. One that often barely prefers a class would have been wrong somewhere."""
    are_probabilities = scores.min() >= 0 and scores.max() <= 1
    ranked = np.sort(np.log(scores + 1e-12) if are_probabilities else scores, axis=1)
    margins = ranked[:, -1] - ranked[:, -2]
    is_close = margins < min(0.5, 0.3 * float(np.median(margins)))  # in logits, and far below the usual margin
    return int(np.count_nonzero(is_close)) >= max(4, len(scores) / 30)


def confidence(task: Task, pair: Pair) -> Doubt | None:
    """A probability that never falls below 0.5 may be that of the predicted class, whichever that is."""
    columns, scores = task.pred_table, task.pred_table.sample(pair.pred)
    if task.request.scale is None or not len(scores) or not ((scores >= 0.5) & (scores <= 1)).all():
        return None
    if not values.is_a_confidence(columns, pair.pred[0]) and not _fits_better_otherwise(task, pair):
        return None
    name = columns.fields[pair.pred[0]].name
    where = f"{quoted(name)} in {columns.container.name}" if name else columns.container.name
    found = overridable_error(
        Code.NO_PROBABILITIES,
        f"{where} is never below 0.5, whatever the class: it seems to be the confidence in the predicted class, "
        "and not the probability of label 1",
        Fix("where class 0 is predicted, save 1 minus the confidence"),
    )
    return lambda facts: found if facts.lowest_prediction >= 0.5 else None


def _fits_better_otherwise(task: Task, pair: Pair) -> bool:
    """Whether the labels are far likelier under their base rate, or with another column for the predicted class."""
    columns, scores = task.pred_table, task.pred_table.sample(pair.pred)
    y = values.labels_shaped_like(task, pair.pred, pair.labels)[: len(scores)]
    is_ever_sure = scores.max() >= 0.8
    if len(y) != len(scores) or not is_ever_sure or len(task.label_table.distinct_values(pair.labels)) != 2:
        return False
    readings = [np.full_like(y, y.mean())]
    for column in columns.usable:
        sample = columns.fields[column].sample
        if (
            len(set(sample)) == 2
            and len(sample) == len(y)
            and (column not in pair.labels or columns is not task.label_table)
        ):
            readings += [np.where(np.array(sample)[:, None] == value, scores, 1 - scores) for value in set(sample)]

    def log_likelihood(p: Array) -> float:
        return float(np.log(np.abs(1 - y - p).clip(1e-3)).sum())

    return max(map(log_likelihood, readings)) > log_likelihood(scores) + _FAR_LIKELIER


def column_order(task: Task, pred: Choice, labels: Choice) -> Diagnostic | None:
    """Columns that have the same names on both sides must stand in the same order."""
    first, second = task.pred_table, task.label_table
    if not (first.named and second.named) or task.given_labels or len(labels) < 2:
        return None
    ours, theirs = names.class_names(first.names(pred)), names.class_names(second.names(labels))
    places = {normalized_name(name): place for place, name in enumerate(theirs)}
    shared = {
        place: places[normalized_name(name)] for place, name in enumerate(ours) if normalized_name(name) in places
    }
    are_in_order = all(here == there for here, there in shared.items())
    are_renumbered = len(shared) < len(ours) and all(map(str.isdecimal, ours + theirs))  # p1, p2 beside y0, y1
    has_repeated_names = len(places) < len(theirs)  # then the names give no order
    if are_in_order or are_renumbered or has_repeated_names:
        return None
    label = Options.label.to(second.container.selector([labels[place] for place in shared.values()]))
    remedy = fix("read the labels in the predictions' order", label)
    if len(shared) < max(len(ours), len(theirs)):
        both = Options.pred.to(first.container.selector([pred[place] for place in shared]))
        remedy = fix("score only the columns that both have", both, label)
    our_side, their_side = first.container.name, second.container.name
    if first is second:
        our_side, their_side = "the predictions", "the labels"
    orders = f"{listed(ours)} in {our_side}, but {listed(theirs)} in {their_side}"
    return overridable_error(Code.COLUMN_ORDER, f"the columns are in different orders: {orders}", remedy)


def contradicted_classes(task: Task, pred: Choice) -> Diagnostic | None:
    """--classes should not put the columns' own names in another order."""
    told = class_names(task.options.classes).names[: len(pred) + 1]
    own = names.class_names(task.pred_table.names(pred)) if told and task.pred_table.named else []
    if list(map(normalized_name, own)) == list(map(normalized_name, told)) or sorted(
        map(normalized_name, own)
    ) != sorted(map(normalized_name, told)):
        return None
    message = f"--classes says {listed(told)}, but the columns are named {listed(own)}"
    return warning(Code.COLUMN_ORDER, message, fix("go by the columns' names", Options.classes.to(None)))


def negative_column(task: Task, pred: Choice, labels: Choice) -> Diagnostic | None:
    """A lone p0 or prob_no holds the probability of the label that it is named after."""
    field, positive = task.pred_table.fields[pred[0]], task.options.positive
    stem = names.prediction_stem(field.name) or (names.numbered(field.name) or ["#"])[0]
    negatives = [
        value
        for value in task.label_table.distinct_values(labels)
        if normalized_name(value) != normalized_name(positive or "1")
    ]
    value = next(
        (value for value in negatives if normalized_name(value) == normalized_name(names.within(field.name, stem))),
        None,
    )
    if value is None or field.row_shape or not task.pred_table.named:
        return None
    if label_number(value) is None:  # a class's name is negative only once --positive has named another
        is_doubtful = positive is not None
    else:  # --positive settles it for numbers, and logit_0 may be a model's only output
        is_doubtful = positive is None and names.is_probability(field.name)
    if not is_doubtful:
        return None
    as_it_is = (
        fix("it is not", Options.force.to(True)) if positive else fix("it is for label 1", Options.positive.to("1"))
    )
    return overridable_error(
        Code.AMBIGUOUS_COLUMNS,
        f"{quoted(field.name)} seems to be for the label {quoted(value)}, which counts as negative",
        fix(f"count {quoted(value)} as the positive label", Options.positive.to(value)),
        as_it_is,
    )


def positive_first(task: Task, pred: Choice, labels: Choice) -> Diagnostic | None:
    """Beside labels 0 and 1, two named columns may stand against the labels' order, as p_yes before p_no may."""
    if len(pred) != 2 or len(labels) != 1 or not task.loss.takes_indices or task.options.classes is not None:
        return None
    first, second = names.class_names(task.pred_table.names(pred))
    if (
        set(task.label_table.distinct_values(labels)) not in ({"0"}, {"1"}, {"0", "1"})
        or label_number(first) is not None
    ):
        return None
    fit = values.correlation(task, pred, labels) or 0
    if names.are_yes_and_no(first, second) and fit <= values.RELATED:
        problem = f"label 1 usually means {quoted(first)}"
    elif fit < -values.RELATED and len(task.label_table.fields[labels[0]].sample) >= _ROWS_TO_CONTRADICT:
        problem = f"label 1 goes with {quoted(first)}"
    else:
        return None
    return overridable_error(
        Code.COLUMN_ORDER,
        f"{problem}, but that is the first column, and {quoted(second)} the second",
        fix(f"label 1 is {quoted(first)}", Options.classes.to("1,0")),
        fix(f"label 0 is {quoted(first)}", Options.classes.to("0,1")),
    )


def other_quantile(task: Task, pred: Choice) -> Diagnostic | None:
    """A column q90 is not for the median, which is the default."""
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


def shuffled_rows(task: Task, pred: Choice, labels: Choice) -> Doubt | None:
    """Row numbers out of order, beside labels that have none and do not fit, as when folds are stacked."""
    if (
        task.pred_table is task.label_table
        or task.label_table.ids
        or not task.pred_table.ids
        or task.options.on is not None
    ):
        return None
    ids = task.pred_table.fields[task.pred_table.ids[0]]
    if (
        ids.kind != "integer"
        or len(ids.sample) < _FEWEST_IDS
        or not ids.distinct
        or list(ids.sample) == sorted(ids.sample)
    ):
        return None
    if not _is_sure_but_unrelated(task, pred, labels, len(ids.sample)):
        return None
    doubt = warning(
        Code.ID_MISMATCH,
        f"{quoted(ids.name)} in {task.pred_table.container.name} numbers the rows in another order, and "
        f"paired by position they are unrelated to {task.label_table.container.name}",
        Fix(f"sort the predictions by {quoted(ids.name)}, or save it with the labels too and give it to --on"),
    )
    return lambda facts: doubt if max(ids.sample) <= facts.length else None  # larger ids are no row numbers


def _is_sure_but_unrelated(task: Task, pred: Choice, labels: Choice, rows: int) -> bool:
    """Says whether the predictions follow the labels no better than chance, though they claim to by far.

    A weak model hardly fits in any order, so only one that is sure of itself can show that the order is wrong.
    """
    standard_error = float(rows**-0.5)  # of the correlation between unrelated columns
    found = values.correlation(task, pred, labels)
    if found is None or abs(found) > 2 * standard_error:
        return False
    return _claimed_correlation(task, pred, labels) > 6 * standard_error


def _claimed_correlation(task: Task, pred: Choice, labels: Choice) -> float:
    """Returns the correlation that the predictions would have with the labels, if they were calibrated."""
    x, y = task.pred_table.sample(pred), values.labels_shaped_like(task, pred, labels)
    if task.request.scale in (Scale.LOGITS, Scale.LOG_PROBS):
        x = softmax(x) if task.loss.by_class else sigmoid(x)
    return float(np.sqrt(x.var(axis=0).sum() / y.var(axis=0).sum()))
