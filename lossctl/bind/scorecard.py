"""Tells a model's task from its values, and so which score ranks it on a scorecard."""

import numpy as np

from lossctl.bind import values
from lossctl.bind.binding import Binding
from lossctl.bind.clues import clues_of
from lossctl.bind.doubts import column_order
from lossctl.bind.metrics import ROUNDING, glimpse
from lossctl.bind.scores import has_one_column
from lossctl.bind.task import Output, Pair, Task
from lossctl.core.arrays import Array
from lossctl.core.diagnostics import Setting
from lossctl.core.options import Options
from lossctl.core.roles import Role, Scale
from lossctl.losses.metrics.records import ACCURACY
from lossctl.losses.numerics.activations import zero_or_one
from lossctl.losses.record import Loss
from lossctl.losses.scores import LOGLOSS, RMSE

_RANKING_SCORES = {
    Output.VALUE: RMSE,
    Output.CLASS_SCORES: LOGLOSS,
    Output.PROBABILITY: LOGLOSS.of_one_column,
    Output.CLASS: ACCURACY.of_classes,
}


def with_output_by_values(task: Task, pair: Pair) -> Pair:
    """Returns the pair with the output that its values show, where the labels are an array or several columns."""
    if len(pair.labels) == 1 and not task.label_table.fields[pair.labels[0]].row_shape:
        return pair
    return pair._replace(output=_output_by_values(task, pair))


def _output_by_values(task: Task, pair: Pair) -> Output:
    """Tells from their first values whether predictions are class scores, classes, probabilities or real values."""
    pred, labels = glimpse(task.pred_table, pair.pred), glimpse(task.label_table, pair.labels)
    if _are_class_scores(task, pair, labels.values):
        return Output.CLASS_SCORES
    if not labels.field.numeric:  # the labels are the names of classes
        return Output.CLASS if pred.is_whole or not pred.field.numeric else Output.PROBABILITY
    if labels.is_whole and pred.is_whole and values.are_classes(pred.values, labels.values):
        return Output.CLASS
    is_binary = labels.is_whole and bool(zero_or_one(labels.values).all())
    return Output.PROBABILITY if is_binary else Output.VALUE


def _are_class_scores(task: Task, pair: Pair, labels: Array) -> bool:
    """Says whether a row has another number of predictions than of labels, or labels that are a distribution."""
    pred_container = task.pred_table.container
    if pred_container.lacks_brackets and has_one_column(pred_container, task.label_table.container):
        return False  # numbers that were typed have no shape, and these are one for each label
    if task.pred_table.width(pair.pred) != task.label_table.width(pair.labels):
        return True
    has_several_columns = labels.ndim > 1 and labels.shape[1] > 1
    return has_several_columns and labels.min() >= 0 and np.allclose(labels.sum(axis=1), 1)


def target_by_target(task: Task, pair: Pair) -> list[Pair]:
    """Splits a pair with several columns of real values into a pair for each, since their units may differ."""
    has_several = len(pair.pred) == len(pair.labels) > 1 and with_output_by_values(task, pair).output is Output.VALUE
    if not has_several or column_order(task, pair.pred, pair.labels):
        return [pair]
    return [Pair((pred,), (labels,), Output.VALUE, pair.is_guessed) for pred, labels in zip(pair.pred, pair.labels)]


def ranking_score(task: Task, pair: Pair) -> tuple[Loss, list[Setting]]:
    """Returns the loss that ranks this model, with the settings that its columns imply."""
    loss, options = _RANKING_SCORES[pair.output], task.options
    assert loss is not None
    settings = []
    if pair.output is not Output.PROBABILITY:
        settings.append(Options.positive.to(None))  # only F1 needs it, once the classes are counted
    elif options.positive is None and set(task.label_table.distinct_values(pair.labels)) == {"-1", "1"}:
        settings.append(Options.positive.to("1"))
    if loss.scale is None:
        settings.append(Options.from_.to(None))
    elif options.from_ is None and task.pred_table.clues[pair.pred[0]].scale in (Scale.LOGITS, Scale.LOG_PROBS):
        settings.append(Options.from_.to(Scale.LOGITS))
    return loss, settings


def with_scale_by_values(binding: Binding) -> Binding:
    """Takes a classifier's outputs for logits if their first values cannot be probabilities, nor percentages."""
    request, pred = binding.request, binding.operands[Role.PRED]
    if request.scale is None or request.options.from_ or request.options.normalize:
        return binding
    is_named_as_probability = bool(pred.columns) and clues_of(pred.columns[0]).scale is Scale.PROBS
    # Rows of percentages or of votes all have the same sum, but for rounding.
    may_be_percentages = pred.sample.ndim < 2 or is_named_as_probability or np.ptp(pred.sample.sum(axis=1)) <= 1
    are_too_high = request.loss.by_class and (pred.sample > 1 + ROUNDING).any() and not may_be_percentages
    if are_too_high or (pred.sample < -ROUNDING).any():
        return binding._replace(request=request.with_default(Options.from_, Scale.LOGITS))
    return binding
