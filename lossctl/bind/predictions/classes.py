"""Finds the models that give only a predicted class."""

from itertools import combinations

from lossctl.bind import values
from lossctl.bind.clues import Strength, names_a_model, words_of
from lossctl.bind.columns import Choice
from lossctl.bind.predictions.target import Target
from lossctl.bind.task import Output, Pair

_CLASS_WORDS = {"class", "label", "labels", "idx", "id"}  # under such a name, integers are no amounts
_MOST_COMPARED = 8  # columns of classes; a flag is compared with each pair of them


def named_classes(target: Target) -> list[Choice]:
    """Returns columns such as y_pred or predicted_label that hold the labels' classes."""
    named = target.table.of_kind("integer", "text", among=target.named) or models_own_labels(target)
    named = [column for column in named if holds_the_classes(target, column)]
    return target.surest([column for column in named if not _marks_agreement(target, column, named)], unnamed_classes)


def models_own_labels(target: Target) -> list[int]:
    """Returns a column that is called just `label`, if it differs from labels that have a surer name, such as gold."""
    task, labels = target.task, target.label_field
    if labels is None or not (task.given_labels or task.label_table.clues[target.labels[0]].strength > Strength.USUAL):
        return []
    called_label = target.table.container.positions.get("label", [])
    return [column for column in called_label if values.agreement(target.table.fields[column], labels) < 1]


def _marks_agreement(target: Target, column: int, named: list[int]) -> bool:
    """Says whether a column such as prediction_changed only marks where two other columns of classes agree.

    Of three such columns of 0 and 1, each marks where the other two agree, so the flag is taken to be the last.
    """
    fields = target.table.fields
    if target.label_field is None or not target.table.clues[column].subject or names_a_model(fields[column].name):
        return False
    others = [target.label_field, *(fields[other] for other in named[:_MOST_COMPARED] if other < column)]
    return any(values.marks_agreement(fields[column], *pair) for pair in combinations(others, 2))


def holds_the_classes(target: Target, column: int) -> bool:
    """Says whether a column of integers or text holds the labels' classes. Counts and prices are amounts instead."""
    field, labels = target.table.fields[column], target.label_field
    if labels is None or labels.kind == "decimal" or target.table.clues[column].scale:
        return False
    if "text" in (field.kind, labels.kind):
        has_no_sample = bool(field.row_shape) or not labels.sample
        # The first rows of a large sorted table may have just one label, which the model never gives.
        may_be_sorted = len(target.seen_labels) < 2 and field.kind == labels.kind and column in target.named
        shares_a_class = not target.classes.union(values.as_classes(labels)).isdisjoint(values.as_classes(field))
        return has_no_sample or may_be_sorted or shares_a_class
    if not target.task.takes(Output.VALUE) or _CLASS_WORDS.intersection(words_of(f"{field.name} {labels.name}")):
        return True
    look_like_classes = values.are_classes(values.numbers(field), values.numbers(labels))
    return look_like_classes and target.labels not in target.task.amounts


def unnamed_classes(target: Target) -> list[Choice]:
    """Returns the columns with no telling name that hold the labels' classes.

    A lone one is taken as it is. Among several, each must keep to those classes and follow the labels.
    """
    table = target.table
    unnamed = table.of_kind("integer", "text", among=table.with_meaning(None, among=target.candidates))
    with_classes = [column for column in unnamed if holds_the_classes(target, column)]
    if len(unnamed if table.named else with_classes) == 1:
        return target.one_model_each(with_classes)
    return target.one_model_each(column for column in with_classes if _acts_as_a_model(target, column))


def _acts_as_a_model(target: Target, column: int) -> bool:
    """Says whether a column keeps to the labels' classes, and follows the labels or has a model's name.

    Text may have a few other values, such as a class that the sample of the labels lacks. A count has many.
    """
    field = target.table.fields[column]
    is_a_class = [text in target.classes for text in values.texts(field) if text]
    keeps_to_them = sum(is_a_class) > len(is_a_class) / 2 if field.kind == "text" else all(is_a_class)
    return keeps_to_them and (names_a_model(field.name) or target.is_followed_by((column,)))


def classes_of_other_models(target: Target, with_scores: list[Pair]) -> list[Choice]:
    """Returns the named columns of classes that come from none of these models' scores, and so are models too."""
    named = [pred for pred in named_classes(target) if target.table.clues[pred[0]].is_sure]

    def comes_from(classes: Choice, scores: Choice) -> bool:
        subject, other = target.subject_of(classes), target.subject_of(scores)
        names_agree = len(named) == 1 or subject <= other or other <= subject
        return names_agree and values.classes_follow_from(target.table, classes[0], scores)

    return [classes for classes in named if not any(comes_from(classes, pair.pred) for pair in with_scores)]
