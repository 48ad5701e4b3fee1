"""The second step of binding: once the labels are settled, every prediction of them is a model."""

from collections.abc import Callable

from lossctl.bind import values
from lossctl.bind.clues import is_a_models_own_name, names_a_model
from lossctl.bind.columns import Choice
from lossctl.bind.predictions.amounts import named_amounts, unnamed_amounts
from lossctl.bind.predictions.class_scores import (
    are_one_models_classes,
    columns_that_sum_to_one,
    cover_the_labels,
    named_class_scores,
    named_families,
    unnamed_class_scores,
)
from lossctl.bind.predictions.classes import classes_of_other_models, holds_the_classes, named_classes, unnamed_classes
from lossctl.bind.predictions.probabilities import (
    is_a_probability,
    may_be_a_confidence,
    named_probabilities,
    unnamed_probabilities,
)
from lossctl.bind.predictions.target import Target
from lossctl.bind.selectors import by_number
from lossctl.bind.task import Output, Pair, Task

# Each rule returns the columns of its models, one entry a model. The first that finds any has the say.
_Rule = tuple[Output, Callable[[Target], list[Choice]]]
_FOR_NAMED_COLUMNS: list[_Rule] = [
    (Output.CLASS_SCORES, named_class_scores),
    (Output.PROBABILITY, named_probabilities),
    (Output.CLASS_SCORES, columns_that_sum_to_one),
    (Output.CLASS, named_classes),
    (Output.VALUE, named_amounts),
]
_FOR_UNNAMED_COLUMNS: list[_Rule] = [
    (Output.PROBABILITY, unnamed_probabilities),
    (Output.CLASS, unnamed_classes),
    (Output.VALUE, unnamed_amounts),
    (Output.CLASS_SCORES, unnamed_class_scores),
]
_FEW_COLUMNS = 5  # a table with no more is no data set of features


def models_of(task: Task, labels: Choice) -> list[Pair]:
    """Returns every model of these labels. Failing that, it returns columns whose reading will say what is wrong."""
    target = Target(task, labels)
    if pairs := _given_models(target) or _models_in_lists(target) or _models_of_several_columns(target):
        return pairs
    if pairs := _first_found(target, _FOR_NAMED_COLUMNS):
        return pairs + _further_models(target, pairs)
    if pairs := _first_found(target, _FOR_UNNAMED_COLUMNS):
        if _look_like_features(target, pairs):
            return []
        return [pair._replace(is_guessed=True) for pair in pairs + _further_models(target, pairs)]
    return _misfits(target)


def _first_found(target: Target, rules: list[_Rule]) -> list[Pair]:
    """Returns the models of the first rule that finds any of a kind that the loss takes."""
    for output, rule in rules:
        models = rule(target) if target.task.takes(output) else []
        if output is Output.CLASS_SCORES and models and target.task.takes(Output.CLASS) and named_classes(target):
            models = [pred for pred in models if cover_the_labels(target, pred)]  # or else the classes are scored
        if models:
            return [Pair(pred, target.labels, output) for pred in models]
    return []


def _further_models(target: Target, pairs: list[Pair]) -> list[Pair]:
    """Returns the models of another kind than these: predicted classes beside scores, and columns such as xgb."""
    further = []
    if target.task.takes(Output.CLASS) and pairs[0].output in (Output.CLASS_SCORES, Output.PROBABILITY):
        further = [Pair(pred, target.labels, Output.CLASS) for pred in classes_of_other_models(target, pairs)]
    if target.task.loss.is_scorecard:  # a single loss is not given a second line unasked
        scored = {column for pair in pairs + further for column in pair.pred}
        further += [pair for pair in _named_after_models(target, pairs[0].output) if pair.pred[0] not in scored]
    return further


def _named_after_models(target: Target, output: Output) -> list[Pair]:
    """Returns the classes or amounts that have only a model's name to mark them, as xgb has, and follow the labels."""
    unnamed = target.table.with_meaning(None, among=target.candidates)
    columns = [column for column in unnamed if is_a_models_own_name(target.table.fields[column].name)]
    if not columns or output not in (Output.CLASS, Output.VALUE):
        return []
    models = unnamed_classes(target) if output is Output.CLASS else unnamed_amounts(target)
    return [Pair(pred, target.labels, output) for pred in models if pred[0] in columns and target.is_followed_by(pred)]


def _look_like_features(target: Target, guesses: list[Pair]) -> bool:
    """Says whether these are some of a data set's many columns, of which most do not follow the labels."""
    if any(len(pair.pred) > 1 or names_a_model(target.table.fields[pair.pred[0]].name) for pair in guesses):
        return False
    if len(target.remaining) <= _FEW_COLUMNS:
        return False
    followers = [pair for pair in guesses if target.is_followed_by(pair.pred)]
    return len(followers) < len(target.remaining) / 2


def _given_models(target: Target) -> list[Pair]:
    """Returns the columns that the user chose, or the only one in their file. Several may be one model, or one each."""
    task, table = target.task, target.table
    given = task.given_pred
    has_only_classes = bool(table.predicted_classes) and task.scale is not None  # which this loss cannot score
    if not given and task.has_two_tables and len(table.usable) == 1 and not has_only_classes:
        given = tuple(table.usable)
    if len(given) > 1 and len(target.labels) == 1 and not _are_one_model(target, given):
        return [as_one_model(target, (column,)) for column in given]
    return [as_one_model(target, given)] if given else []


def _are_one_model(target: Target, given: Choice) -> bool:
    """Says whether the columns that the user chose are one model's scores for the classes, and not a model each."""
    task = target.task
    if all(target.table.fields[column].row_shape for column in given):  # each holds a whole list in every row
        return False
    labels_are_lists = bool(target.label_field and target.label_field.row_shape)
    if task.takes_only(Output.CLASS_SCORES) or task.pools_targets or labels_are_lists:
        return True
    if task.takes_only(Output.VALUE) or target.label_kind == "decimal":  # there are no classes
        return False
    if task.options.normalize or task.options.classes is not None or are_one_models_classes(target, given):
        return True
    return len(target.seen_labels) > 2 and not task.takes(Output.VALUE) and target.are_all_decimal(given)


def as_one_model(target: Target, pred: Choice) -> Pair:
    """Returns these columns as one model, with the kind of output that their values suggest."""
    task, column = target.task, pred[0]
    has_decimals = target.table.fields[column].kind == "decimal"
    if not task.takes_several_kinds:
        (output,) = task.outputs
    elif target.table.width(pred) > 1 and not _are_several_amounts(target, pred):
        output = Output.CLASS_SCORES
    elif task.takes(Output.CLASS) and not has_decimals and holds_the_classes(target, column):
        output = Output.CLASS
    elif task.takes(Output.VALUE) and not is_a_probability(target, column):
        output = Output.VALUE
    else:
        output = Output.PROBABILITY
    return Pair(pred, target.labels, output)


def _are_several_amounts(target: Target, pred: Choice) -> bool:
    """Says whether the labels are real values in the predictions' own shape, and no distribution over classes."""
    if target.label_field is None or not target.holds_real_values:
        return False
    row_shape = target.table.fields[pred[0]].row_shape
    have_one_shape = len(pred) == len(target.labels) and row_shape == target.label_field.row_shape
    return have_one_shape and not values.sum_to_one(target.task.label_table, target.labels)


def _models_in_lists(target: Target) -> list[Pair]:
    """Returns the columns that hold a list of numbers in each row. Each is a model of its own."""
    table = target.table
    lists = [column for column in target.candidates if table.fields[column].row_shape and table.fields[column].numeric]
    if not lists:
        return []
    named = [column for column in lists if column in target.named]
    if not named and set(target.named) - set(table.predicted_classes):
        return []  # plain columns are named as the scores, so the lists are something else
    lists = named or table.with_meaning(None, among=lists)
    decimals = table.of_kind("decimal", among=lists)
    has_flat_labels = target.label_field is not None and not target.label_field.row_shape
    if has_flat_labels and not named and not target.task.takes(Output.CLASS_SCORES):
        lists = [] if target.numbers else decimals  # such a list is a feature, unless nothing else could be scored
    else:
        lists = decimals or lists
    return [as_one_model(target, pred) for pred in target.in_best_form([(column,) for column in lists])]


def _models_of_several_columns(target: Target) -> list[Pair]:
    """For labels with several values a row, returns as many columns: a family, the named ones, or all that remain."""
    width = target.task.label_table.width(target.labels) if target.labels else 0
    if width < 2:
        return []
    named = by_number(target.table.container, target.named_numbers)
    for groups in (named_families(target), [named], [target.remaining]):
        if models := [pred for pred in groups if len(pred) == width]:
            return [as_one_model(target, pred) for pred in target.in_best_form(models)]
    misfit = named or target.remaining  # the loss's shape rule will say that its width is wrong
    return [as_one_model(target, misfit)] if misfit else []


def _misfits(target: Target) -> list[Pair]:
    """Returns predictions that the loss cannot take, so that the reader or the shape rule can say what is wrong."""
    task, table = target.task, target.table
    if unreadable := table.of_kind("other", among=table.predictions):
        return [as_one_model(target, (unreadable[0],))]
    if task.takes(Output.CLASS):
        return []
    choices = named_families(target) + [(column,) for column in target.remaining if column in target.named]
    is_one_array = task.has_two_tables and not table.named
    if target.remaining and (is_one_array or len(target.remaining) == 1):
        choices.append(target.remaining)
    choices = [pred for pred in choices if not may_be_a_confidence(target, pred[0])]
    return [as_one_model(target, choices[0])] if choices else []
