"""What a model's columns settle about the request: the form of the loss, the classes, and which is positive."""

from collections import Counter
from collections.abc import Iterator

from lossctl.bind import scorecard, values
from lossctl.bind.binding import Chosen, Doubt
from lossctl.bind.classes import Classes, find_classes
from lossctl.bind.clues import clues_of, words_of
from lossctl.bind.columns import Choice, Columns
from lossctl.bind.doubts import doubts_about
from lossctl.bind.metrics import Glimpse, form_for
from lossctl.bind.task import Output, Pair, Task
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Setting, note
from lossctl.core.errors import Findings, failure
from lossctl.core.options import Options
from lossctl.core.roles import Scale
from lossctl.core.words import joined_names, quoted
from lossctl.losses.record import Loss
from lossctl.read import names
from lossctl.read.cells import Vocabulary, as_text


def settle(task: Task, pair: Pair, outline: object, findings: Findings) -> tuple[Chosen, list[Doubt]]:
    """Returns how this pair is to be read, and the doubts about it that only the whole pass can clear."""
    if task.loss.is_scorecard:
        pair = scorecard.with_output_told(task, pair)
    loss, implied = _form_of_the_loss(task, pair)
    settings = (*implied, *_positive_class(task, pair, findings), *_classes_by_answers(task, pair))
    findings.add(_other_threshold(task, pair))
    own = task.for_request(task.request.as_loss(loss, settings))
    classes = _classes(own, pair.pred, pair.labels)
    return Chosen(outline, pair.pred, pair.labels, classes, settings, loss), doubts_about(own, pair, classes, findings)


def _form_of_the_loss(task: Task, pair: Pair) -> tuple[Loss, list[Setting]]:
    """Returns the form of the loss that takes this pair's output, with the settings that its columns imply."""
    loss = task.loss
    if loss.is_scorecard:
        return scorecard.first_score(task, pair)
    if loss.metric:
        return _form_of_metric(task, pair)
    return loss.of_one_column if loss.of_one_column and pair.output is Output.PROBABILITY else loss, []


def _form_of_metric(task: Task, pair: Pair) -> tuple[Loss, list[Setting]]:
    pred, labels = (
        Glimpse.of(task.pred_table.container, pair.pred[0]),
        Glimpse.of(task.label_table.container, pair.labels[0]),
    )
    has_one_column = pair.output is not Output.CLASS_SCORES and task.pred_table.width(pair.pred) == 1
    is_named_as_logits = task.pred_table.clues[pair.pred[0]].scale is Scale.LOGITS
    if not (is_named_as_logits and task.loss.of_one_column) or task.options.from_:
        return form_for(task.request, pred, labels, has_one_column)
    as_logits = Options.from_.to(Scale.LOGITS)
    loss, implied = form_for(task.request.as_loss(task.loss, [as_logits]), pred, labels, has_one_column)
    return loss, [as_logits, *implied]


def _other_threshold(task: Task, pair: Pair) -> Diagnostic | None:
    """Says so where a model's probability is scored at 0.5, though its own predicted classes do not follow that."""
    first = task.pred_table
    if Output.CLASS not in task.outputs or pair.output is not Output.PROBABILITY or task.given_pred:
        return None
    scores = first.fields[pair.pred[0]]
    if not values.in_unit_interval(scores):
        return None
    is_above = [score > 0.5 for score in scores.sample]
    answers = [first.fields[column] for column in first.predicted_classes if len(set(first.fields[column].sample)) == 2]
    own = [field for field in answers if values.class_above_threshold(field, scores)]
    if not own or any(values.one_to_one(is_above, field.sample) for field in own):
        return None
    return note(Code.COLUMNS, "the threshold is 0.5; the file's own classes have another, and --pred can choose them")


def _positive_class(task: Task, pair: Pair, findings: Findings) -> list[Setting]:
    """Finds the label whose probability a lone column holds, where the table shows that it is not simply 1."""
    if pair.output is not Output.PROBABILITY or len(pair.pred) > 1 or task.options.positive is not None:
        return []
    seen, column = task.label_table.distinct_values(pair.labels), task.pred_table.fields[pair.pred[0]]
    kind = task.label_table.fields[pair.labels[0]].kind
    if kind == "decimal" or len(seen) > 2:
        return []
    positive = _named_by(column.name, seen) if kind == "text" else None
    positive = positive or _predicted_above_threshold(task, pair, seen) or _yes(task, pair, seen)
    is_told_as_it_is = bool(task.given_pred) and {"0", "1"}.issuperset(seen)
    is_the_default = positive == "1" and "2" not in seen  # of the labels 1 and 2, either may be positive
    if positive is None or is_told_as_it_is or is_the_default:
        return []
    findings.add(note(Code.COLUMNS, f"the predictions are taken to be for the label {quoted(positive)}"))
    return [Options.positive.to(positive)]


def _named_by(column: str, classes: list[str]) -> str | None:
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


def _predicted_above_threshold(task: Task, pair: Pair, classes: list[str]) -> str | None:
    fields = task.pred_table.fields
    found = {
        values.class_above_threshold(fields[column], fields[pair.pred[0]])
        for column in task.pred_table.predicted_classes
    }
    named = [name for name in classes if name in found]
    return named[0] if len(named) == 1 else None


def _yes(task: Task, pair: Pair, classes: list[str]) -> str | None:
    """Of yes and no, or spam and not_spam, returns the first, unless the predictions speak against it."""
    orders = (classes, classes[::-1]) if len(classes) == 2 else ()
    yes = next((first for first, second in orders if names.are_yes_and_no(first, second)), None)
    if yes is None:
        return None
    as_yes = task.for_request(task.request.as_loss(task.loss, [Options.positive.to(yes)]))
    return yes if (values.correlation(as_yes, pair.pred, pair.labels) or 0) > 0 else None


def _classes_by_answers(task: Task, pair: Pair) -> list[Setting]:
    """Where no column is named after the labels, a column of predicted classes may show the class of each."""
    first, options = task.pred_table, task.options
    has_a_column_for_each_class = len(pair.pred) > 1 and len(pair.labels) == 1 and task.loss.takes_indices
    if not (has_a_column_for_each_class and first.predicted_classes) or options.classes or options.one_based:
        return []
    seen = task.label_table.distinct_values(pair.labels)
    if names.name_every_class(first.names(pair.pred), seen) and task.label_table.fields[pair.labels[0]].kind == "text":
        return []
    for classes in _class_orders(task, pair.pred):
        are_plain_indices = classes == list(map(str, range(len(classes))))  # which need no --classes
        if set(seen) <= set(classes) and not are_plain_indices:
            return [Options.classes.to(joined_names(classes))]
    return []


def _class_orders(task: Task, pred: Choice) -> Iterator[list[str]]:
    """Yields the class of each column of scores, from each column of answers that always follows the highest score."""
    first = task.pred_table
    highest = first.sample(pred).argmax(axis=1).tolist()
    each_column_wins = len(set(highest)) == len(pred)
    for answers in (first.fields[position] for position in first.predicted_classes):
        if each_column_wins and values.one_to_one(highest, answers.sample):
            by_column = dict(zip(highest, map(as_text, answers.sample)))
            yield [by_column[column] for column in range(len(pred))]


def _require_distinct_names(columns: Columns, chosen: Choice) -> None:
    """Stops if one of the chosen columns shares its name with another in its table."""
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
        return Classes(vocabulary=Vocabulary())  # labels that are numbers are then read as names too
    shown = names.class_names(columns) if len(columns) > 1 else ()
    if task.loss.labels is None or (len(labels) > 1 and options.positive is None and options.classes is None):
        return Classes(shown)  # there is no column of class labels to match
    found = find_classes(
        task.request, columns, task.label_table.fields[labels[0]], task.label_table.distinct_values(labels)
    )
    return found if found.names or found.vocabulary else found._replace(names=shown)
