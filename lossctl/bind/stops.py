"""The errors for a table in which the labels or the predictions are open, with a fix for each likely reading."""

from lossctl.bind import values
from lossctl.bind.clues import names_a_model
from lossctl.bind.columns import Choice, Columns
from lossctl.bind.labels import MOST_PREDICTIONS, LabelSearch, label_columns
from lossctl.bind.predictions.target import Target
from lossctl.bind.task import Output, Pair, Task
from lossctl.bind.unnamed import appended_readings, is_a_data_set
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Change, Fix, fix
from lossctl.core.errors import LossError, failure
from lossctl.core.options import Options
from lossctl.core.words import listed, quoted
from lossctl.read.names import Meaning

MOST_OFFERS = 8
_IN_ANOTHER_FILE = Fix("if the labels are in another file, name that after this one")
_MOST_RANKED = 200  # columns that are compared with the labels, to offer the likeliest predictions
_MOST_LISTED = 24  # of the table's columns, in a message
_FEWEST_ROWS_TO_DISMISS = 30  # on fewer, even a fair model may seem unrelated to its labels
_BEYOND_CHANCE = 0.2  # as a correlation in a sample of 200 rows, this is nearly three standard errors
_HINT = 0.2  # what a column's place, name or set of values counts for, beside a correlation


def offer(task: Task, pred: Choice, labels: Choice) -> Fix:
    """Returns a fix that chooses these columns. Either side may be empty, and what the user chose stays as it is."""
    words, settings = [], []
    sides = [("predictions", Options.pred, task.pred_table, pred), ("labels", Options.label, task.label_table, labels)]
    for word, option, table, columns in sides:
        selector = table.container.selector(columns)
        if not selector:
            continue
        place = quoted(selector) if table.named else f"in {'column' if len(columns) == 1 else 'columns'} {selector}"
        words.append(f"{word} {place}")
        if not task.options.has(option):
            settings.append(option.to(selector))
    return fix(", ".join(words), *settings)


def unnamed_labels(search: LabelSearch, models: dict[Choice, list[Pair]]) -> LossError:
    """Returns the error for a table in which no name marks the labels. `models` has those of each possible column."""
    task, table = search.task, search.task.pred_table
    if not models and task.scale and (table.predicted_classes or Meaning.CONFIDENCE in table.meanings):
        return no_predictions(task, ())  # the loss takes probabilities or logits, and those are what it lacks
    if is_a_data_set(task, models):  # each fix names both sides, so that no feature is taken for a model
        problem = "no column is named as the labels or as a prediction; choose with --label and --pred"
        fixes = [offer(task, pred, labels) for pred, labels in appended_readings(task)[:MOST_OFFERS]]
        message = f"{table.container.name}: {problem}. {_inventory(table)}"
        return failure(Code.AMBIGUOUS_COLUMNS, message, *fixes, _IN_ANOTHER_FILE)
    if len(search.unnamed) > 1:  # a lone column is offered even if nothing speaks for it
        models = {labels: pairs for labels, pairs in models.items() if _is_worth_offering(task, labels, pairs)}
    if task.takes(Output.CLASS):
        models |= _like_the_predicted_classes(search)
    return open_labels(task, models, "no column is named as the labels")


def _is_worth_offering(task: Task, labels: Choice, pairs: list[Pair]) -> bool:
    """Says whether a column varies, is no copy of a prediction, and could be what one of its models predicts."""
    is_constant = len(task.label_table.distinct_values(labels)) == 1
    is_a_prediction = any(values.is_a_copy(task, pair) for pair in pairs)
    return not is_constant and not is_a_prediction and any(values.is_plausible(task, pair) for pair in pairs)


def _like_the_predicted_classes(search: LabelSearch) -> dict[Choice, list[Pair]]:
    """Returns the columns that have a model's classes or, right next to it, as many under other names."""
    task, models = search.task, dict[Choice, list[Pair]]()
    predicted = task.pred_table.predicted_classes[:MOST_PREDICTIONS]
    neighbours = set() if task.has_two_tables else {pred + step for pred in predicted for step in (-1, 1)}
    for pred in predicted:
        predicted_classes = set(task.pred_table.distinct_values((pred,)))
        for column in search.unnamed:
            classes = set(task.label_table.distinct_values((column,)))
            may_be_renamed = column in neighbours and task.label_table.fields[column].kind == "text"
            if len(classes) == len(predicted_classes) > 1 and (classes == predicted_classes or may_be_renamed):
                models.setdefault((column,), []).append(Pair((pred,), (column,), Output.CLASS))
    return models


def open_labels(task: Task, models: dict[Choice, list[Pair]], problem: str) -> LossError:
    """Returns the error with a fix for each column that could be the labels, the likeliest first."""
    # Of two nameless columns, the later is likelier, since the predictions come first in lossctl.
    is_a_bare_pair = not task.label_table.named and len(task.label_table.fields) == 2
    in_order = list(reversed(models)) if is_a_bare_pair else list(models)
    choices = sorted(in_order, key=lambda labels: _likelihood(task, models[labels]), reverse=True)[:MOST_OFFERS]
    if len(choices) == 1 and not task.has_two_tables and not task.given_pred:
        amounts = [pair.pred for pair in models[choices[0]] if pair.output is Output.VALUE]
        if len(amounts) == 2:  # one may be meant to be measured against the other
            choices += amounts
    fixes = [_offer_of_labels(task, labels, models.get(labels, [])) for labels in choices]
    if not task.has_two_tables and not label_columns(task.pred_table):
        fixes.insert(len(fixes) if _any_is_followed(task, models) else 0, _IN_ANOTHER_FILE)
    message = f"{task.label_table.container.name}: {problem}; choose with --label. {_inventory(task.label_table)}"
    return failure(Code.AMBIGUOUS_COLUMNS, message, *fixes, *_offer_of_a_swap(task))


def _any_is_followed(task: Task, models: dict[Choice, list[Pair]]) -> bool:
    """Says whether some model follows its possible labels better than chance, or the sample is too small to tell."""
    pairs = [pair for pairs in models.values() for pair in pairs]
    if not pairs or len(task.fields_of(pairs[0])[1].sample) < _FEWEST_ROWS_TO_DISMISS:
        return True
    return any(values.strength_of_relation(task, pair) > _BEYOND_CHANCE for pair in pairs)


def _likelihood(task: Task, pairs: list[Pair]) -> float:
    """Returns how much speaks for the labels of these models.

    Unnamed amounts are not ranked by how close they are, since the closest two may well be two models.
    """
    if pairs[0].is_guessed and pairs[0].output is Output.VALUE:
        has_a_named_model = any(names_a_model(task.fields_of(pair)[0].name) for pair in pairs)
        return float(has_a_named_model and _are_unnamed_amounts(task, pairs))
    return max(_evidence(task, pair) for pair in pairs)


def _evidence(task: Task, pair: Pair) -> float:
    """Returns how closely the model follows these labels, plus a little for each hint that they belong together."""
    pred_table, label_table, column = task.pred_table, task.label_table, pair.labels[0]
    has_their_values = set(pred_table.distinct_values(pair.pred)) == set(label_table.distinct_values(pair.labels))
    usual_places = () if task.has_two_tables else (min(pair.pred) - 1, max(pair.pred) + 1, pred_table.usable[-1])
    clues = label_table.clues[column]
    has_a_bare_name = clues.meaning is Meaning.LABEL and not clues.subject  # label, and not other_label
    hints = [has_their_values, column in usual_places, has_a_bare_name, values.suits_its_labels(task, pair)]
    return values.strength_of_relation(task, pair) + _HINT * sum(hints)


def _are_unnamed_amounts(task: Task, pairs: list[Pair]) -> bool:
    """Says whether the scorecard would take these columns for models by their scale alone."""
    are_guessed = bool(pairs) and all(pair.is_guessed and pair.output is Output.VALUE for pair in pairs)
    return are_guessed and task.loss.is_scorecard and not task.has_two_tables


def _offer_of_labels(task: Task, labels: Choice, pairs: list[Pair]) -> Fix:
    """Returns the fix that chooses these labels. Where no name marks their models, it shows those as well."""
    if _are_unnamed_amounts(task, pairs):
        return offer(task, tuple(column for pair in pairs for column in pair.pred), labels)
    return _offer_of_a_positive_name(task, labels, [pair.pred[0] for pair in pairs]) or offer(task, (), labels)


def _offer_of_a_positive_name(task: Task, labels: Choice, predictions: list[int]) -> Fix | None:
    """If the labels are two names and some models predict 0 or 1, returns the fix that says which name is 1."""
    pred_table, field = task.pred_table, task.label_table.fields[labels[0]]
    flags = [column for column in predictions if set(pred_table.distinct_values((column,))) == {"0", "1"}]
    classes = task.label_table.distinct_values(labels)
    if not flags or len(classes) != 2 or field.kind != "text" or not task.loss.is_scorecard:
        return None
    rows = list(zip(field.sample, pred_table.fields[flags[0]].sample))
    positive = max(classes, key=lambda name: sum((label == name) == (flag == 1) for label, flag in rows))
    pred, label = pred_table.container.selector(flags), task.label_table.container.selector(labels)
    settings = (Options.pred.to(pred), Options.label.to(label), Options.positive.to(positive))
    return Fix(
        f"labels {quoted(label)}, where {quoted(positive)} counts as 1", Change(settings=settings, loss="accuracy")
    )


def no_predictions(task: Task, labels: Choice) -> LossError:
    """Returns the error for labels that have no model, with the most specific cause that applies."""
    return _names_for_numbers(task, labels) or _only_predicted_classes(task) or _open_predictions(task, labels)


def _names_for_numbers(task: Task, labels: Choice) -> LossError | None:
    """Returns the error for labels that are text, where the loss compares numbers."""
    if not labels or task.takes_classes or task.loss.labels is None:
        return None
    field = task.label_table.fields[labels[0]]
    if field.kind != "text":
        return None
    place = f"{quoted(field.name)} in {task.label_table.container.name}"
    return failure(Code.TEXT_LABELS, f"{place} holds names, and {task.loss.name} needs numbers")


def _only_predicted_classes(task: Task) -> LossError | None:
    """Returns the error for a table with predicted classes or confidences, where the loss needs probabilities."""
    table = task.pred_table
    columns = [*table.predicted_classes, *table.with_meaning(Meaning.CONFIDENCE, among=table.unnumbered)]
    if not columns or not task.scale or task.loss.labels is None or task.takes(Output.CLASS):
        return None
    wanted = "the probabilities or logits of all classes" if task.loss.by_class else "the probability of label 1"
    message = (
        f"{table.container.name} has only the predicted class or its confidence ({listed(table.names(columns))}), "
        f"and a log loss needs the probability given to the true class: save {wanted}"
    )
    return failure(Code.NO_PROBABILITIES, message)


def _open_predictions(task: Task, labels: Choice) -> LossError:
    """Returns the error that asks for --pred. It offers the columns that follow the labels best."""
    table = task.pred_table
    columns = list(Target(task, labels).remaining[:_MOST_RANKED]) if labels else []
    columns.sort(key=lambda column: values.correlation(task, (column,), labels) or 0, reverse=True)
    fixes = [*_offer_of_a_swap(task), *(offer(task, (column,), ()) for column in columns[:MOST_OFFERS])]
    integers = table.of_kind("integer", among=table.predictions)
    if not (integers and labels and task.label_table.fields[labels[0]].kind == "text"):
        message = f"{table.container.name}: no column holds predictions; choose with --pred. {_inventory(table)}"
        return failure(Code.AMBIGUOUS_COLUMNS, message, *fixes)
    pred, names = table.fields[integers[0]], task.label_table.fields[labels[0]]
    message = (
        f"{quoted(pred.name)} holds numbers, but the labels in {quoted(names.name)} are names "
        f"({listed(sorted(set(names.sample)))}); if the numbers stand for those classes, say so with --pred"
    )
    as_flags = _offer_of_a_positive_name(task, labels, integers)
    return failure(Code.AMBIGUOUS_COLUMNS, message, *([as_flags] if as_flags else fixes))


def _offer_of_a_swap(task: Task) -> list[Fix]:
    """Returns the fix for two files in scikit-learn's order, if only the second looks like predictions."""

    def has_predictions(table: Columns) -> bool:
        return bool(table.predictions or table.of_kind("decimal", among=table.usable))

    if has_predictions(task.pred_table) or not has_predictions(task.label_table):
        return []
    return [Fix("give the predictions first, and then the labels", Change(swap=True))]


def _inventory(table: Columns) -> str:
    """Returns a sentence that lists a table's columns."""
    if table.named:
        names = table.container.names
        if len(names) > _MOST_LISTED:  # ids tend to stand first, and labels and predictions last
            names = [*names[: _MOST_LISTED // 3], "…", *names[-2 * _MOST_LISTED // 3 :]]
        return f"It has {listed(names, most=len(names))}"
    return f"It has no header, and {len(table.fields):,} columns"
