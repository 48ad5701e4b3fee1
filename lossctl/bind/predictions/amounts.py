"""Finds the models that predict a real value."""

from lossctl.bind import values
from lossctl.bind.clues import is_a_models_own_name, names_a_model, words_of
from lossctl.bind.columns import Choice
from lossctl.bind.predictions.target import Target
from lossctl.losses.scores import QUANTILE
from lossctl.read import names
from lossctl.read.container import Field

_MOST_QUANTILES = 30  # columns whose names are searched for a quantile


def named_amounts(target: Target) -> list[Choice]:
    """Returns columns such as forecast or price_pred_lgb. For a quantile, it returns a column such as q90."""
    task, table, labels = target.task, target.table, target.label_field
    if labels is None or not labels.numeric:
        return []
    quantiles = {column: names.quantile_of(table.fields[column].name) for column in target.numbers[:_MOST_QUANTILES]}
    of_the_quantile = [column for column in quantiles if quantiles[column] == task.options.value(QUANTILE)]
    if of_the_quantile and QUANTILE in task.loss.options:
        return [(column,) for column in of_the_quantile]

    point_forecasts = [column for column in target.named_numbers if quantiles.get(column) is None]
    amounts = [column for column in point_forecasts if not table.clues[column].scale]  # no probabilities or logits
    if task.takes_several_kinds:
        are_soft_labels = labels.kind == "decimal" and values.in_unit_interval(labels)
        probabilities = point_forecasts if are_soft_labels else []
        named = amounts or probabilities or of_the_quantile
    else:  # the loss takes nothing else, so any named column is better than none
        named = amounts or point_forecasts or of_the_quantile or target.named_numbers
    return target.surest(_without_misfits(target, labels, named), unnamed_amounts)


def _without_misfits(target: Target, labels: Field, named: list[int]) -> list[int]:
    """Drops a flag such as is_under_prediction, and a weak name such as critic_score on another scale than the labels.

    They stay if there is nothing better to score.
    """
    table = target.table
    sure = [column for column in named if table.clues[column].is_sure]
    flags = [column for column in sure if values.is_a_flag_beside_amounts(table.fields[column], labels)]
    if sure:
        return named if flags == sure else [column for column in named if column not in flags]
    on_scale = [column for column in named if values.on_one_scale(table.fields[column], labels)]
    has_unnamed_models = len(target.remaining) > len(named) and bool(unnamed_amounts(target))
    return on_scale if on_scale or has_unnamed_models else named


def unnamed_amounts(target: Target) -> list[Choice]:
    """Returns each remaining column that lies on the labels' scale."""
    task, labels, remaining = target.task, target.label_field, target.remaining
    if labels is None or not labels.numeric:
        return []
    if len(remaining) == 1 and not task.takes_several_kinds:
        return [remaining]
    has_a_column_for_each_class = labels.kind == "integer" and len(target.seen_labels) == len(remaining) > 1
    if has_a_column_for_each_class and task.takes_several_kinds:
        return []
    on_scale = {column for column in remaining if values.on_one_scale(target.table.fields[column], labels)}
    bounds = {column for column in on_scale if names.quantile_of(target.table.fields[column].name) not in (None, 0.5)}
    if bounds != on_scale:
        on_scale -= bounds
    if any(is_a_models_own_name(name) for name in target.table.names(on_scale)):
        on_scale = _beside_named_models(target, on_scale)
    for family in target.table.numbered.values():
        if len(on_scale.intersection(family)) > len(family) / 2:  # the rest are poor models, such as constant ones
            on_scale.update(family)
    return target.one_model_each(column for column in remaining if column in on_scale)


def _beside_named_models(target: Target, on_scale: set[int]) -> set[int]:
    """Returns the models of a table in which some of the columns on the labels' scale have a model's name, as xgb."""
    name_of = dict(zip(target.remaining, target.table.names(target.remaining)))
    named = {column for column, name in name_of.items() if is_a_models_own_name(name)}
    plainly_named = {column for column in named if len(words_of(name_of[column])) <= 2}  # a poor one may be far off
    has_lags = any("lag" in words_of(name) and not names_a_model(name) for name in name_of.values())
    if has_lags:  # the table holds the models' inputs too, and those lie on the labels' scale as well
        return {column for column in on_scale if names_a_model(name_of[column])} | plainly_named
    # Beside named models, a column of integers such as round_number is no estimate of anything.
    has_decimal_models = bool(target.table.of_kind("decimal", among=sorted(on_scale & named)))
    counts = target.table.of_kind("integer", among=sorted(on_scale - named)) if has_decimal_models else []
    return (on_scale | plainly_named) - {column for column in counts if not target.is_followed_by((column,))}
