"""Finds the models that give the probability of one of two classes, or its logit, in a single column."""

from lossctl.bind import values
from lossctl.bind.columns import Choice
from lossctl.bind.predictions.class_scores import are_one_models_classes
from lossctl.bind.predictions.classes import models_own_labels
from lossctl.bind.predictions.target import Target
from lossctl.bind.task import Output
from lossctl.core.roles import Scale
from lossctl.read.names import Meaning

_SURE = 0.8  # a weak model may always give the same class, but not with such a probability
_PLAINLY_A_LOGIT = -1  # a regression on labels of 0 and 1 strays a little below 0, but not this far


def named_probabilities(target: Target) -> list[Choice]:
    """Returns columns such as prob or oof_lgb, beside two classes. A confidence in the predicted class is none."""
    if target.has_many_classes and target.task.takes(Output.CLASS_SCORES):
        return []
    of_classes = _columns_of_class_scores(target)
    named = [column for column in target.named_numbers if column not in of_classes]
    if not named:
        confidences = target.table.with_meaning(Meaning.CONFIDENCE, among=target.numbers)
        named = [column for column in confidences if _is_a_probability_after_all(target, column)]
    return target.in_best_form(target.surest(_scorable(target, named), unnamed_probabilities))


def _columns_of_class_scores(target: Target) -> set[int]:
    return {column for family in target.families if are_one_models_classes(target, family) for column in family}


def _scorable(target: Target, named: list[int]) -> list[int]:
    """Drops the predicted classes and the confidences, unless the score only ranks the rows, as AUC does."""
    task = target.task
    scores = [column for column in named if column not in target.table.predicted_classes]
    only_ranks = task.request.scale is None and not task.takes(Output.CLASS)
    if only_ranks:
        return scores or named
    scores = [column for column in scores if not may_be_a_confidence(target, column)]
    if task.takes(Output.CLASS):  # a later rule takes what is left out here
        return [column for column in scores if is_a_probability(target, column)]
    return scores


def is_a_probability(target: Target, column: int) -> bool:
    """Says whether a column is a classifier's probability or logit for these labels, and no amount or class."""
    table = target.table
    field, scale = table.fields[column], table.clues[column].scale
    if target.has_many_classes or target.label_kind in (None, "decimal") or not field.numeric:
        return False
    if scale or target.task.scale:  # its name or the user says so
        are_percentages = scale is Scale.PROBS and not values.in_unit_interval(field)
        return not (are_percentages and table.predicted_classes)  # the classes can be scored, and those cannot
    if field.kind != "decimal":
        return False
    are_logits = values.numbers(field).min(initial=0) < _PLAINLY_A_LOGIT and not table.predicted_classes
    return values.in_unit_interval(field) or are_logits


def may_be_a_confidence(target: Target, column: int) -> bool:
    """Says whether a probability may be that of the predicted class, whichever that is.

    A sample with a single predicted class cannot tell. If it has one label too, or the model is ever sure, the
    class is the safer to score.
    """
    table, sample = target.table, values.numbers(target.table.fields[column])
    has_one_class = any(len(set(table.fields[other].sample)) == 1 for other in table.predicted_classes)
    if has_one_class and target.task.takes(Output.CLASS) and len(sample) and (sample >= 0.5).all():
        return len(target.seen_labels) == 1 or bool(sample.max() > _SURE)
    return values.is_a_confidence(table, column, models_own_labels(target))


def _is_a_probability_after_all(target: Target, column: int) -> bool:
    """Says whether a column called confidence falls below 0.5, which that in the likelier of two classes never does."""
    field = target.table.fields[column]
    if not (values.numbers(field) < 0.5).any():
        return False
    predicted = [target.table.fields[other] for other in target.table.predicted_classes]
    return not predicted or any(values.class_above_threshold(classes, field) for classes in predicted)


def unnamed_probabilities(target: Target) -> list[Choice]:
    """Returns each remaining column of decimals that could be a model's probability, beside two classes."""
    task, table = target.task, target.table
    if target.has_many_classes and task.takes(Output.CLASS_SCORES):
        return []
    if len(target.remaining) == 1 and not task.takes(Output.CLASS):
        return [target.remaining]  # if its values do not suit, a later check says why
    decimals = table.of_kind("decimal", among=target.remaining)
    if len(decimals) > 1 and task.takes_several_kinds and task.scale is Scale.LOGITS:
        return []  # they are the logits of the classes
    if len(decimals) > 1 and (task.takes_several_kinds or task.request.scale is Scale.PROBS):
        decimals = [column for column in decimals if values.in_unit_interval(table.fields[column])]
    if task.takes(Output.CLASS):
        decimals = [column for column in decimals if is_a_probability(target, column)]
        decimals = [column for column in decimals if not may_be_a_confidence(target, column)]
    return target.one_model_each(decimals) if _columns_of_class_scores(target).isdisjoint(decimals) else []
