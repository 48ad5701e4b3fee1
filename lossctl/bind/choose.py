"""The one rule of binding: settle the labels, and then every prediction of them is a model."""

from collections import Counter

from lossctl.bind import values
from lossctl.bind.clues import Strength
from lossctl.bind.columns import Choice, Columns
from lossctl.bind.labels import LabelSearch, label_columns
from lossctl.bind.predictions import models_of
from lossctl.bind.predictions.classes import named_classes
from lossctl.bind.predictions.target import Target
from lossctl.bind.refutation import is_refuted
from lossctl.bind.targets import (
    is_named_after_its_labels,
    note_on_left_out,
    note_on_unmarked,
    pairs_by_subject,
    without_other_quantities,
)
from lossctl.bind.task import Output, Pair, Task
from lossctl.bind.twin_tables import pairs_by_name
from lossctl.core.codes import Code
from lossctl.core.diagnostics import error, note
from lossctl.core.errors import Findings, LossError, NoLabels
from lossctl.core.words import quoted
from lossctl.read import names
from lossctl.read.container import Container
from lossctl.request import Request

_FEW_FEATURES = 5  # a table with more is a data set, and no longer just predictions and their labels


def choose(task: Task, findings: Findings) -> list[Pair]:
    """Returns every model with its labels, in the table's order, or raises an error with a fix for each reading."""
    if task.loss.labels is None:
        pairs = _for_a_filter(task)
    else:
        search = LabelSearch(task)
        pairs = pairs_by_name(task) or _with_named_labels(search) or _with_guessed_labels(search, findings)
        pairs = without_other_quantities(task, pairs)
        findings.add(note_on_left_out(task, pairs))
        findings.add(note_on_unmarked(task, pairs))
    for pair in pairs:
        if not task.has_two_tables and set(pair.pred) & set(pair.labels) and not task.loss.needs_no_labels:
            raise NoLabels(error(Code.USAGE, "--pred and --label overlap: a column cannot be both"))
        if len(pair.pred) > 1 and not task.pred_table.named:
            from lossctl.bind.stray_columns import require_no_stray_column

            require_no_stray_column(task, pair)
    if task.loss.is_scorecard:
        from lossctl.bind.scorecard import target_by_target

        return [single for pair in pairs for single in target_by_target(task, pair)]
    return pairs


def _for_a_filter(task: Task) -> list[Pair]:
    """Returns the columns that a filter such as softmax works on. Any labels only help to find the classes."""
    table = task.pred_table
    if len(table.usable) == 1 and not task.given_pred:
        return [Pair(tuple(table.usable), (), Output.CLASS_SCORES)]
    labels = task.given_labels or next(iter(label_columns(table)), ())
    if pairs := models_of(task, labels):
        return pairs
    from lossctl.bind.stops import no_predictions

    raise no_predictions(task, labels)


def _with_named_labels(search: LabelSearch) -> list[Pair]:
    """Returns the models of the labels that the surest rule finds, or nothing if no name speaks for any column."""
    task = search.task
    refuted = set()
    for candidates in search.by_evidence():
        models = _models_of_each(search, candidates)
        refuted |= {labels for labels, pairs in models.items() if is_refuted(search, pairs)}
        if models := {labels: pairs for labels, pairs in models.items() if labels not in refuted}:
            pairs = pairs_by_subject(task, models) or _proven_by_a_residual(search, models)
            return pairs + _of_further_targets(search, pairs)
    # Labels that are surely named, or given by the user, are not given up for a guess because they have no model.
    sure = [labels for labels in search.named if task.label_table.clues[labels[0]].is_sure]
    sure = [labels for labels in sure or search.named_in_a_prediction() if labels not in refuted]
    if _predicts_other_amounts(task, sure):
        return []
    is_their_only_column = task.has_two_tables and len(search.candidates) <= 1
    if sure or task.given_labels or is_their_only_column:
        from lossctl.bind.stops import no_predictions

        raise no_predictions(task, sure[0] if sure else task.given_labels or tuple(search.candidates))
    return []


def _predicts_other_amounts(task: Task, named_labels: list[Choice]) -> bool:
    """Says whether a scorecard's table surely predicts decimals, which labels with a lesser name have not suited."""
    table = task.pred_table
    amounts = [column for column in table.of_kind("decimal", among=table.predictions) if not table.clues[column].scale]
    if not task.loss.is_scorecard or task.given_labels or not any(table.clues[column].is_sure for column in amounts):
        return False
    return all(task.label_table.clues[labels[0]].strength < Strength.CERTAIN for labels in named_labels)


def _of_further_targets(search: LabelSearch, pairs: list[Pair]) -> list[Pair]:
    """Pairs the predictions that are left with the columns that they are named after, as pred_day is after day.

    Only the scorecard does so, since a single loss may not suit a second target.
    """
    task = search.task
    if not task.loss.is_scorecard or task.given_labels or task.given_pred:
        return []
    settled = {spelling for pair in pairs for spelling in (pair.labels, *search.other_spellings(pair.labels))}
    taken = {column for pair in pairs for column in pair.pred}
    taken.update(column for labels in settled for (column,) in named_classes(Target(task, labels)))
    readings = [pair for labels in set(search.named_in_any_prediction()) - settled for pair in models_of(task, labels)]
    readings = [pair for pair in readings if taken.isdisjoint(pair.pred) and is_named_after_its_labels(task, pair)]
    target_counts = Counter(pair.pred for pair in readings)
    return sorted((pair for pair in readings if target_counts[pair.pred] == 1), key=lambda pair: pair.pred)


def _proven_by_a_residual(search: LabelSearch, models: dict[Choice, list[Pair]]) -> list[Pair]:
    """Of several possible labels, returns the models of the one that a column of errors proves, or else stops."""
    proven = [labels for labels in models if search.has_a_residual(labels[0])]
    if len(proven) == 1:
        return models[proven[0]]
    from lossctl.bind.stops import open_labels

    raise open_labels(search.task, models, "several columns could be the labels")


def _models_of_each(search: LabelSearch, candidates: list[Choice]) -> dict[Choice, list[Pair]]:
    """Returns the models of each candidate that has any. If some have named models, it returns only those."""
    models: dict[Choice, list[Pair]] = {}
    tried: set[Choice] = set()
    for labels in candidates:
        if labels in tried:
            continue
        spellings = [labels, *search.other_spellings(labels)]
        tried.update(spellings)
        readings = list(filter(None, (models_of(search.task, spelling) for spelling in spellings)))
        if len(readings) > 1:
            readings.sort(key=lambda pairs: _usefulness(search.task, pairs[0]), reverse=True)
        if readings:
            models[readings[0][0].labels] = readings[0]
    return _with_named_models(models) or models


def _with_named_models(models: dict[Choice, list[Pair]]) -> dict[Choice, list[Pair]]:
    return {labels: pairs for labels, pairs in models.items() if not pairs[0].is_guessed}


def _usefulness(task: Task, pair: Pair) -> tuple[bool, bool, bool]:
    """Ranks a target's spellings: named models first, then scores over classes, then the model's own spelling."""
    has_scores = pair.output in (Output.CLASS_SCORES, Output.PROBABILITY)
    seen_labels = task.label_table.distinct_values(pair.labels)
    is_matched = len(pair.pred) > 1 and bool(names.matching_names(task.pred_table.names(pair.pred), seen_labels))
    prefers_names = is_matched or not has_scores  # scores that are not named after the classes need indices
    are_names = task.label_table.fields[pair.labels[0]].kind == "text"
    return not pair.is_guessed, has_scores, are_names == prefers_names


def _with_guessed_labels(search: LabelSearch, findings: Findings) -> list[Pair]:
    """Where no name speaks for any column, returns the models of the only one that could be the labels, or stops."""
    task, table = search.task, search.task.pred_table
    models = {labels: pairs for labels in search.guesses() if (pairs := models_of(task, labels))}
    if any(table.clues[column].is_sure for column in table.predictions):  # the labels must be what those predict
        models = _with_named_models(models)
    readings = list(models.values())
    if len(readings) == 1 and _is_a_safe_guess(search, readings[0]):
        return readings[0]
    if len(readings) == 2 and _differ_only_by_a_swap(task, *readings):
        (pair,) = models[max(models)]  # the later column is taken for the labels
        both = " and ".join(map(quoted, table.names((*pair.pred, *pair.labels))))
        message = f"{task.loss.name} is the same whichever of the columns {both} holds the labels"
        findings.add(note(Code.COLUMNS, message))
        return [pair]
    from lossctl.bind.stops import unnamed_labels

    raise unnamed_labels(search, models)


def _is_a_safe_guess(search: LabelSearch, pairs: list[Pair]) -> bool:
    """Says whether these models' labels suit them, and are either the only column left or clearly related to them."""
    task, labels = search.task, pairs[0].labels
    if not any(values.suits_its_labels(task, pair) for pair in pairs):
        return False
    if set(search.unnamed) <= set(labels):
        return True
    # Among many columns of its kind, one may suit the predictions by chance, or since the model was given it.
    rivals = search.unnamed
    if pairs[0].output is not Output.VALUE:
        rivals = task.label_table.of_kind(task.label_table.fields[labels[0]].kind, among=rivals)
    is_related = any(values.strength_of_relation(task, pair) > values.RELATED for pair in pairs)
    return is_related and len(rivals) <= _FEW_FEATURES


def _differ_only_by_a_swap(task: Task, pairs: list[Pair], other_pairs: list[Pair]) -> bool:
    """Says whether two readings have the same two columns in opposite roles, which does not change this loss."""
    may_swap = task.loss.symmetric and not task.has_two_tables and not task.options.grad
    if not may_swap or len(pairs) != 1 or len(other_pairs) != 1:
        return False
    pair, other = pairs[0], other_pairs[0]
    return (pair.pred, pair.labels) == (other.labels, other.pred) and values.suits_its_labels(task, pair)


def holds_both(request: Request, container: Container) -> bool:
    """Says whether a file has labels and predictions of its own, so that another like it is a further part."""
    if not container.named or len(container.fields) < 2:
        return False
    table = Columns(container)
    try:
        task = Task(request, table, table)
        pairs = _with_named_labels(LabelSearch(task))
    except LossError as problem:  # it lacks what --pred or --label names, or leaves open which column is the labels
        return problem.cause.code is not Code.USAGE and bool(table.predictions and label_columns(table))
    has_class_scores = task.loss.takes_indices and any(len(pair.pred) > 1 for pair in pairs)
    has_sure_labels = any(table.clues[pair.labels[0]].strength > Strength.USUAL for pair in pairs)
    pairs = [pair for pair in pairs if has_class_scores or has_sure_labels or not pair.is_guessed]
    return any(set(pair.pred).isdisjoint(pair.labels) for pair in pairs)
