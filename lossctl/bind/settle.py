"""What a model's columns settle about the request: the form of the loss, the classes, and which is positive."""

from collections import Counter
from collections.abc import Iterator
from itertools import permutations

from lossctl.bind import values
from lossctl.bind.binding import Chosen, Doubt
from lossctl.bind.classes import Classes, find_classes
from lossctl.bind.clues import clues_of, words_of
from lossctl.bind.columns import Choice, Columns
from lossctl.bind.doubts import doubts_about
from lossctl.bind.metrics import form_for, glimpse
from lossctl.bind.task import Output, Pair, Task
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Setting, note
from lossctl.core.errors import Findings, failure
from lossctl.core.options import Options
from lossctl.core.roles import Scale
from lossctl.core.words import joined_names, quoted
from lossctl.losses.record import Loss
from lossctl.read import names
from lossctl.read.cells import SharedClasses, as_text
from lossctl.read.container import Field


def settle(task: Task, pair: Pair, outline: object, findings: Findings) -> tuple[Chosen, list[Doubt]]:
    """Returns how this pair is to be read, and the doubts about it that only the whole pass can clear."""
    if task.loss.is_scorecard:
        from lossctl.bind.scorecard import with_output_by_values

        pair = with_output_by_values(task, pair)
    loss, implied = _form_of_the_loss(task, pair)
    settings = (*implied, *_positive_class(task, pair, findings), *_classes_by_predicted_class(task, pair))
    findings.add(_other_threshold(task, pair))
    settled_task = task.for_request(task.request.as_loss(loss, settings))
    classes = _classes(settled_task, pair.pred, pair.labels)
    return Chosen(outline, pair.pred, pair.labels, classes, settings, loss), doubts_about(
        settled_task, pair, classes, findings
    )


def _form_of_the_loss(task: Task, pair: Pair) -> tuple[Loss, list[Setting]]:
    """Returns the form of the loss that takes this pair's output, with the settings that its columns imply."""
    loss = task.loss
    if loss.is_scorecard:
        from lossctl.bind.scorecard import ranking_score

        return ranking_score(task, pair)
    if loss.metric:
        return _form_of_metric(task, pair)
    if loss.of_one_column and pair.output is Output.PROBABILITY:
        return loss.of_one_column, []
    return loss, []


def _form_of_metric(task: Task, pair: Pair) -> tuple[Loss, list[Setting]]:
    """Returns the form of a metric for this pair, with its settings. A name such as logit implies --from logits."""
    pred, labels = glimpse(task.pred_table, pair.pred), glimpse(task.label_table, pair.labels)
    has_one_column = pair.output is not Output.CLASS_SCORES and task.pred_table.width(pair.pred) == 1
    is_named_as_logits = task.pred_table.clues[pair.pred[0]].scale is Scale.LOGITS
    if is_named_as_logits and task.loss.of_one_column and not task.options.from_:
        as_logits = Options.from_.to(Scale.LOGITS)
        loss, implied = form_for(task.request.as_loss(task.loss, [as_logits]), pred, labels, has_one_column)
        return loss, [as_logits, *implied]
    return form_for(task.request, pred, labels, has_one_column)


def _other_threshold(task: Task, pair: Pair) -> Diagnostic | None:
    """Returns a note if a probability is cut at 0.5, while the file's predicted classes cut it somewhere else."""
    table = task.pred_table
    if not task.takes(Output.CLASS) or pair.output is not Output.PROBABILITY or task.given_pred:
        return None
    scores = table.fields[pair.pred[0]]
    if not values.in_unit_interval(scores):
        return None
    is_above_half = [score > 0.5 for score in scores.sample]
    binary = filter(values.has_two_values, (table.fields[column] for column in table.predicted_classes))
    thresholded = [field for field in binary if values.class_above_threshold(field, scores)]
    if not thresholded or any(values.one_to_one(is_above_half, field.sample) for field in thresholded):
        return None
    return note(Code.COLUMNS, "the threshold is 0.5; the file's own classes have another, and --pred can choose them")


def _positive_class(task: Task, pair: Pair, findings: Findings) -> list[Setting]:
    """Returns the --positive for a lone column of probabilities, where the table shows that it is not simply 1."""
    if pair.output is not Output.PROBABILITY or len(pair.pred) > 1 or task.options.positive is not None:
        return []
    pred, labels = task.fields_of(pair)
    classes = task.label_table.distinct_values(pair.labels)
    if labels.kind == "decimal" or len(classes) > 2:
        return []
    if task.given_pred and set(classes) <= {"0", "1"}:
        return []  # the user chose this column as the probability of 1
    by_name = _class_in_name(pred.name, classes) if labels.kind == "text" else None
    positive = by_name or _predicted_above_threshold(task, pred, classes) or _affirmative_class(task, pair, classes)
    is_the_default = positive == "1" and "2" not in classes  # of the labels 1 and 2, either may be positive
    if positive is None or is_the_default:
        return []
    findings.add(note(Code.COLUMNS, f"the predictions are taken to be for the label {quoted(positive)}"))
    return [Options.positive.to(positive)]


def _class_in_name(column: str, classes: list[str]) -> str | None:
    """Returns the class that a name such as svm_prob_spam has in it. That of prob_not_spam is not spam."""
    words = set(words_of(column))
    named = [name for name in classes if words_of(name) and words.issuperset(words_of(name))]
    if not named:
        return None
    longest = max(named, key=len)
    is_denied = not {"not", "no", "non"}.isdisjoint(words.difference(words_of(longest)))
    is_a_mark = clues_of(longest).meaning is not None  # as the class y is in y_prob
    names_both = not all(set(words_of(longest)).issuperset(words_of(name)) for name in named)
    return None if is_denied or is_a_mark or names_both else longest


def _predicted_above_threshold(task: Task, scores: Field, classes: list[str]) -> str | None:
    """Returns the class that the file's predicted classes have where the scores are high, if there is just one."""
    predicted = (task.pred_table.fields[column] for column in task.pred_table.predicted_classes)
    above_threshold = {values.class_above_threshold(field, scores) for field in predicted}
    matches = [name for name in classes if name in above_threshold]
    return matches[0] if len(matches) == 1 else None


def _affirmative_class(task: Task, pair: Pair, classes: list[str]) -> str | None:
    """Returns yes of yes and no, or spam of spam and not_spam, unless the predictions speak against it."""
    yes = next((name for name, other in permutations(classes, 2) if names.are_yes_and_no(name, other)), None)
    if yes is None:
        return None
    as_yes = task.for_request(task.request.as_loss(task.loss, [Options.positive.to(yes)]))
    return yes if (values.correlation(as_yes, pair.pred, pair.labels) or 0) > 0 else None


def _classes_by_predicted_class(task: Task, pair: Pair) -> list[Setting]:
    """Returns the --classes that a column of predicted classes shows, where the scores' own names do not."""
    table, options = task.pred_table, task.options
    has_a_column_for_each_class = len(pair.pred) > 1 and len(pair.labels) == 1 and task.loss.takes_indices
    if not (has_a_column_for_each_class and table.predicted_classes) or options.classes or options.one_based:
        return []
    seen_labels = task.label_table.distinct_values(pair.labels)
    are_text = task.label_table.fields[pair.labels[0]].kind == "text"
    if are_text and names.name_every_class(table.names(pair.pred), seen_labels):
        return []
    for classes in _class_orders(task, pair.pred):
        are_plain_indices = classes == list(map(str, range(len(classes))))  # which need no --classes
        if set(seen_labels) <= set(classes) and not are_plain_indices:
            return [Options.classes.to(joined_names(classes))]
    return []


def _class_orders(task: Task, pred: Choice) -> Iterator[list[str]]:
    """Yields the class of each column of scores, by each column of predicted classes that follows the highest."""
    table = task.pred_table
    highest = table.sample(pred).argmax(axis=1).tolist()
    each_column_wins = len(set(highest)) == len(pred)
    for predicted in (table.fields[position] for position in table.predicted_classes):
        if each_column_wins and values.one_to_one(highest, predicted.sample):
            by_column = dict(zip(highest, map(as_text, predicted.sample)))
            yield [by_column[column] for column in range(len(pred))]


def _require_distinct_names(columns: Columns, chosen: Choice) -> None:
    """Stops if a chosen column shares its name with another in its table, unless that is a copy of the labels."""
    counts = Counter(columns.container.names) - Counter(columns.names(columns.repeated_labels))
    if repeated := [name for name in columns.names(chosen) if counts[name] > 1]:
        message = f"{columns.container.name} has several columns of the same name: {quoted(repeated[0])}"
        raise failure(Code.AMBIGUOUS_COLUMNS, message)


def _classes(task: Task, pred: Choice, labels: Choice) -> Classes:
    """Returns how the labels' values map to the predictions' columns, or just those columns' names for showing."""
    options = task.options
    columns = task.pred_table.names(pred) if task.pred_table.named else []
    if not task.given_pred:
        _require_distinct_names(task.pred_table, pred)
    if not task.given_labels:
        _require_distinct_names(task.label_table, labels)
    if task.loss.predicts_classes and task.pred_table.fields[pred[0]].kind == "text":
        return Classes(vocabulary=SharedClasses())  # labels that are numbers are then read as names too
    shown = names.class_names(columns) if len(columns) > 1 else ()
    if task.loss.labels is None or (len(labels) > 1 and options.positive is None and options.classes is None):
        return Classes(shown)  # there is no column of class labels to match
    label_field, label_values = task.label_table.fields[labels[0]], task.label_table.distinct_values(labels)
    classes = find_classes(task.request, columns, label_field, label_values)
    return classes if classes.names or classes.vocabulary else classes._replace(names=shown)
