"""What a chosen reading may have got wrong. A doubt that later rows can clear waits for the end of the pass."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from lossctl.bind.binding import Doubt, PassFacts
from lossctl.bind.classes import Classes
from lossctl.bind.columns import Choice
from lossctl.bind.fit import FEWEST_ROWS, claimed_fit, fit, label_texts, targets
from lossctl.bind.rules import Candidate, Evidence, Task
from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, fix, overridable_error, warning
from lossctl.core.options import Options
from lossctl.core.roles import Scale
from lossctl.core.words import counted, listed, quoted
from lossctl.losses.scores import QUANTILE
from lossctl.read import names
from lossctl.read.cells import Vocabulary, as_text, label_number, loose
from lossctl.read.class_names import class_names


def guessed_classes(task: Task, pred: Choice, labels: Choice, classes: Classes) -> Doubt:
    """Columns that were taken for classes on little evidence must be just the classes that the labels have."""
    columns = task.first
    pool = tuple(at for at in columns.numbers if at in pred or columns.fields[at].kind == "decimal")

    def readings(facts: PassFacts) -> list[Choice]:
        if classes.vocabulary and classes.matched:
            used = set(map(loose, classes.vocabulary.used()))
            own = dict(zip(pred, classes.names))
            return [tuple(at for at in pool if loose(own.get(at, columns.fields[at].name)) in used)]
        if facts.highest_stray >= 0:
            return [pool] if facts.lowest_label == 0 and facts.highest_stray + 1 == len(pool) else [pred]
        if (facts.lowest_label, facts.highest_label) == (0, len(pred) - 1) or not facts.rows:
            return [pred]
        return _best_subsets(task, pred, labels, int(facts.highest_label) + 1, facts.lowest_label > 0)

    def judge(facts: PassFacts) -> Diagnostic | None:
        others = readings(facts)
        if others == [pred] or (facts.highest_stray >= 0 and len(others[0]) <= len(pred)):
            return None
        fixes = [
            _take(task, other, f"the classes are {listed(columns.names(other))}") for other in others if len(other) > 1
        ]
        if facts.highest_stray >= 0:
            message = f"the labels have more classes than the columns {listed(columns.names(pred))}"
        else:
            message = (
                f"the labels of {counted(facts.rows, 'row')} do not have a class for each of "
                f"{listed(columns.names(pred))}, so one of those columns may be no class"
            )
            # With few rows, it is no wonder that a class is absent.
            likely = facts.rows < 5 * len(pred) or any(_balance_each_other(task, pred, other) for other in others[:1])
            fixes.insert(0 if likely else len(fixes), _take(task, pred, "all are classes"))
        return overridable_error(Code.AMBIGUOUS_COLUMNS, f"{columns.container.name}: {message}", *fixes)

    return judge


def guessed_for_a_filter(task: Task, pred: Choice, labels: Choice) -> Diagnostic | None:
    """A filter only passes its labels on, so the first rows must do, where they are many and in no order."""
    texts, values = label_texts(task, labels), task.second.values(labels)
    if len(texts) < 10 * len(pred) or np.count_nonzero(texts[1:] != texts[:-1]) < len(pred):
        return None
    if all(map(str.isdecimal, values)):
        indices = list(map(int, values))
        start = int(max(indices) == len(pred))
        facts = PassFacts(len(texts), min(indices) - start, max(indices) - start, -np.inf, 0, 0)
        return guessed_classes(task, pred, labels, Classes())(facts)
    matching = names.matching_names(task.first.names(pred), values)
    if not matching:
        return None
    vocabulary = Vocabulary(matching)
    vocabulary.encode(values)
    return guessed_classes(task, pred, labels, Classes(matching, vocabulary=vocabulary))(
        PassFacts(len(texts), 0, 0, -np.inf, 0, 0)
    )


def _balance_each_other(task: Task, pred: Choice, fewer: Choice) -> bool:
    """A model's logits rise at each other's cost, so the sum of all varies less than that of some."""
    whole, part = (task.first.sample(choice).sum(axis=1) for choice in (pred, fewer or pred))
    return len(whole) >= FEWEST_ROWS and bool(whole.var() < part.var())


def _take(task: Task, pred: Choice, text: str) -> Fix:
    return fix(text, Options.pred.to(task.first.container.selector(pred)))


def _best_subsets(task: Task, pred: Choice, labels: Choice, size: int, maybe_one_based: bool) -> list[Choice]:
    """Runs of that many columns, and all but one, ranked by how well they fit the labels."""
    sizes = [count for count in (size, size - maybe_one_based) if 1 < count < len(pred)]
    subsets = [pred[start : start + count] for count in sizes for start in range(len(pred) - count + 1)]
    if len(pred) - 1 in sizes:
        subsets += [pred[:left_out] + pred[left_out + 1 :] for left_out in range(min(len(pred), 60))]

    def likeness(subset: Choice) -> float:
        """Where the first rows all have one label, the classes' columns can only be known by their like sizes."""
        found, sample = fit(task, subset, labels), task.first.sample(subset)
        return found if found is not None else -float(np.ptp(np.nan_to_num(sample).mean(axis=0))) / 10

    fits = {subset: likeness(subset) for subset in subsets[:60]}
    ranked = sorted(fits, key=fits.__getitem__, reverse=True)
    return [subset for subset in ranked[:2] if fits[subset] > fits[ranked[0]] - 0.1]


def repeats_the_model(task: Task, pred: Choice, labels: Candidate) -> bool:
    """Whether labels with a weak name or none may be the predicted classes: they never differ, and yet should."""
    if not task.wants_scores or labels.evidence > Evidence.WEAK_NAME or len(labels.fields) != 1 or len(pred) > 2000:
        return False
    scores, texts = task.first.sample(pred), label_texts(task, labels.fields)
    if len(scores) != len(texts) or len(texts) < FEWEST_ROWS or not task.second.named:
        return False
    if len(pred) == 1:
        scores = np.hstack([1 - scores if task.request.scale is Scale.PROBS else 0 * scores, scores])
    predicted = scores.argmax(axis=1).tolist()
    if not 1 < len(set(zip(predicted, texts))) == len(set(predicted)) == len(set(texts)):
        return False
    top = np.sort(np.log(scores + 1e-12) if scores.min() >= 0 and scores.max() <= 1 else scores, axis=1)
    margins = top[:, -1] - top[:, -2]
    close_calls = int(np.count_nonzero(margins < min(0.5, 0.3 * float(np.median(margins)))))
    like_libsvm = task.second.fields[0].name == "labels" and all(
        label_number(name) is not None for name in task.first.names(pred)
    )
    unnamed = not task.second.parts[labels.fields[0]] and task.first is task.second
    return close_calls >= max(4, len(texts) / 30) or like_libsvm or unnamed or bool(_likely_truths(task, labels.fields))


def _likely_truths(task: Task, labels: Choice) -> dict[int, dict[str, str]]:
    """Other columns that agree with the labels on most rows, each with the value that it has for each label."""
    ours, found = label_texts(task, labels).tolist(), {}
    classes = Counter(ours)
    for at in task.second.free:
        theirs = [as_text(value) for value in task.second.fields[at].sample]
        if at in task.second.predicted_classes or len(theirs) != len(ours) or len(set(theirs)) != len(classes):
            continue
        meanings = dict(reversed([pair for pair, _ in Counter(zip(ours, theirs)).most_common()]))
        agreement = np.mean([meanings[own] == other for own, other in zip(ours, theirs)])
        chance = sum(count * theirs.count(meanings[own]) for own, count in classes.items()) / len(ours) ** 2
        if len(set(meanings.values())) == len(classes) and chance + 0.35 * (1 - chance) < agreement < 1:
            found[at] = meanings
    return found


def predicted_labels(task: Task, labels: Choice) -> Doubt:
    """One row that the model got wrong shows that the labels are not its own answers."""
    name, fixes = task.second.fields[labels[0]].name, []
    for at, meanings in list(_likely_truths(task, labels).items())[:3]:
        truth = task.second.fields[at]
        settings = [Options.label.to(truth.name)]
        if truth.kind == "text" and task.loss.label_pair and loose("1") in meanings:
            settings.append(Options.positive.to(meanings[loose("1")]))
        fixes.append(fix(f"the truth is {quoted(truth.name)}", *settings))
    found = overridable_error(
        Code.AMBIGUOUS_COLUMNS,
        f"{quoted(name)} in {task.second.container.name} is the class with the highest score on every row, "
        "so it may be the model's answer and not the truth",
        *(fixes or [Fix("give the true labels as a second operand")]),
        fix("it is the truth, and the model makes no mistake", Options.label.to(name)),
    )
    return lambda facts: None if facts.misses else found


def confidence(task: Task, pred: Choice, labels: Choice) -> Doubt | None:
    """A probability that never falls below 0.5, whichever class is predicted, is that of the predicted class."""
    columns, scores = task.first, task.first.sample(pred)
    if not len(scores) or not ((scores >= 0.5) & (scores <= 1)).all():
        return None
    verdicts = [at for at in columns.free if at not in labels or columns is not task.second]
    verdicts = [at for at in verdicts if columns.fields[at].kind != "decimal" and len(columns.values((at,))) == 2]
    y = targets(task, pred, labels)[: len(scores)]

    def log_likelihood(p: Array) -> float:
        return float(np.log(np.abs(1 - y - p).clip(1e-3)).sum())

    if all(_is_thresholded(columns.fields[at].sample, scores) for at in verdicts if at in columns.predicted_classes):
        if len(y) != len(scores) or scores.max() < 0.8 or len(task.second.values(labels)) != 2:
            return None
        flips = [
            np.array(columns.fields[at].sample)[:, None] == value
            for at in verdicts
            for value in set(columns.fields[at].sample)
        ]
        others = [
            np.full_like(y, y.mean()),
            *(np.where(flip, scores, 1 - scores) for flip in flips if len(flip) == len(y)),
        ]
        if max(map(log_likelihood, others)) < log_likelihood(scores) + 7:
            return None
    name = columns.fields[pred[0]].name
    message = (
        f"{f'{quoted(name)} in ' if name else ''}{columns.container.name} is never below 0.5, whatever the class: "
        "it seems to be the confidence in the predicted class, and not the probability of label 1"
    )
    advice = Fix("where class 0 is predicted, save 1 minus the confidence")
    return lambda facts: (
        overridable_error(Code.NO_PROBABILITIES, message, advice) if facts.lowest_prediction >= 0.5 else None
    )


def _is_thresholded(classes: Sequence[object], scores: Array) -> bool:
    """Whether some threshold on the scores gives these two classes, on more rows than chance would."""
    if len(classes) != len(scores) or len(scores) < 8:
        return False
    ordered = np.array(classes)[scores[:, 0].argsort()]
    return bool(np.count_nonzero(ordered[1:] != ordered[:-1]) == 1)


def column_order(task: Task, pred: Choice, labels: Choice) -> Diagnostic | None:
    """Columns that have the same names on both sides must stand in the same order."""
    first, second = task.first, task.second
    if not (first.named and second.named) or task.told_labels or len(labels) < 2:
        return None
    ours, theirs = names.class_names(first.names(pred)), names.class_names(second.names(labels))
    places = {loose(name): place for place, name in enumerate(theirs)}
    shared = {place: places[loose(name)] for place, name in enumerate(ours) if loose(name) in places}
    renumbered = len(shared) < len(ours) and all(map(str.isdecimal, ours + theirs))  # p1, p2 beside y0, y1
    if all(here == there for here, there in shared.items()) or renumbered or len(places) < len(theirs):
        return None
    label = Options.label.to(second.container.selector([labels[place] for place in shared.values()]))
    remedy = fix("read the labels in the predictions' order", label)
    if len(shared) < max(len(ours), len(theirs)):
        both = Options.pred.to(first.container.selector([pred[place] for place in shared]))
        remedy = fix("score only the columns that both have", both, label)
    places_of = (
        (first.container.name, second.container.name) if first is not second else ("the predictions", "the labels")
    )
    orders = f"{listed(ours)} in {places_of[0]}, but {listed(theirs)} in {places_of[1]}"
    return overridable_error(Code.COLUMN_ORDER, f"the columns stand in different orders: {orders}", remedy)


def contradicted_classes(task: Task, pred: Choice) -> Diagnostic | None:
    """--classes should not put the columns' own names in another order."""
    told = class_names(task.request.options.classes).names[: len(pred) + 1]
    own = names.class_names(task.first.names(pred)) if told and task.first.named else []
    if list(map(loose, own)) == list(map(loose, told)) or sorted(map(loose, own)) != sorted(map(loose, told)):
        return None
    message = f"--classes says {listed(told)}, but the columns are named {listed(own)}"
    return warning(Code.COLUMN_ORDER, message, fix("go by the columns' names", Options.classes.to(None)))


def negative_column(task: Task, pred: Choice, labels: Choice) -> Diagnostic | None:
    """A lone p0 or prob_no holds the probability of the label that it is named after."""
    field, positive = task.first.fields[pred[0]], task.request.options.positive
    stem = names.prediction_stem(field.name) or (names.numbered(field.name) or ["#"])[0]
    negatives = [value for value in task.second.values(labels) if loose(value) != loose(positive or "1")]
    value = next((value for value in negatives if loose(value) == loose(names.within(field.name, stem))), None)
    if value is None or field.cell or not task.first.named:
        return None
    if label_number(value) is None:
        if positive is None:
            return None
    elif positive is not None or not names.is_probability(field.name):  # logit_0 may be a model's only output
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
    """Beside labels 0 and 1, p_yes before p_no may be in the labels' order or against it. Only a good fit tells."""
    if len(pred) != 2 or len(labels) != 1 or not task.loss.takes_indices or task.request.options.classes is not None:
        return None
    first, second = names.class_names(task.first.names(pred))
    if not names.are_yes_and_no(first, second) or set(task.second.values(labels)) not in ({"0"}, {"1"}, {"0", "1"}):
        return None
    if (fit(task, pred, labels) or 0) > 0.3:
        return None
    return overridable_error(
        Code.COLUMN_ORDER,
        f"label 1 usually means {quoted(first)}, but that is the first column, and {quoted(second)} the second",
        fix(f"label 1 is {quoted(first)}", Options.classes.to("1,0")),
        fix(f"label 0 is {quoted(first)}", Options.classes.to("0,1")),
    )


def other_quantile(task: Task, pred: Choice) -> Diagnostic | None:
    """A column q90 is not for the median, which is the default."""
    name = task.first.fields[pred[0]].name
    if task.quantile is None or task.request.options.has(QUANTILE) or len(pred) > 1:
        return None
    if (named := names.quantile_of(name)) in (None, task.quantile):
        return None
    return overridable_error(
        Code.AMBIGUOUS_COLUMNS,
        f"{quoted(name)} seems to be the quantile {named:g}, but with no --alpha it is scored as the median",
        fix("score it as that quantile", QUANTILE.to(named)),
        fix("it is the median", QUANTILE.to(task.quantile)),
    )


def shuffled_rows(task: Task, pred: Choice, labels: Choice) -> Doubt | None:
    """Row numbers out of order, beside labels that have none and do not fit, as when folds are stacked."""
    if task.first is task.second or task.second.ids or not task.first.ids or task.request.options.on is not None:
        return None
    ids = task.first.fields[task.first.ids[0]]
    if ids.kind != "whole" or len(ids.sample) < 50 or not ids.distinct or list(ids.sample) == sorted(ids.sample):
        return None
    noise, found = len(ids.sample) ** -0.5, fit(task, pred, labels)
    # A weak model hardly fits in any order, so only one that is sure of itself can tell.
    if found is None or found > 2 * noise or not claimed_fit(task, pred, labels) > 6 * noise:
        return None
    doubt = warning(
        Code.ID_MISMATCH,
        f"{quoted(ids.name)} in {task.first.container.name} numbers the rows in another order, and paired by position "
        f"they are unrelated to {task.second.container.name}",
        Fix(f"sort the predictions by {quoted(ids.name)}, or save it with the labels too and give it to --on"),
    )
    return lambda facts: doubt if max(ids.sample) <= facts.length else None
