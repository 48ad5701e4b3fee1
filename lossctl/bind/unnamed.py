"""In a data set where no name marks the labels or the predictions, finds the readings that are worth offering."""

from itertools import takewhile

from lossctl.bind import values
from lossctl.bind.clues import names_a_model
from lossctl.bind.columns import Choice
from lossctl.bind.task import Pair, Task

_FEW_COLUMNS = 7  # a narrower table has no room for many features beside a model and its labels


def is_a_data_set(task: Task, models: dict[Choice, list[Pair]]) -> bool:
    """Says whether a wide table is mostly features, which a guess at the labels alone would rank as models."""
    table = task.pred_table
    if table is not task.label_table or task.given_pred or not table.named or len(table.usable) <= _FEW_COLUMNS:
        return False
    pairs = [pair for own in models.values() for pair in own]
    has_names = any(table.clues[column].strength for column in table.usable) or any(
        not pair.is_guessed or names_a_model(table.fields[pair.pred[0]].name) for pair in pairs
    )
    if has_names:
        return False
    followers = ([pair for pair in own if _follows(task, pair)] for own in models.values())
    return all(sum(len(pair.pred) for pair in own) < len(table.usable) / 2 for own in followers)


def _follows(task: Task, pair: Pair) -> bool:
    if len(pair.pred) > 1 or len(pair.labels) > 1:
        return (values.correlation(task, pair.pred, pair.labels) or 0) > values.RELATED
    return _go_together(task, pair.pred[0], pair.labels[0])


def appended_readings(task: Task) -> list[tuple[Choice, Choice]]:
    """Returns predictions with their labels. Predictions are appended to a data set, so one of them stands last."""
    *others, last = task.pred_table.usable
    alike = [column for column in reversed(others) if _go_together(task, last, column)]
    neighbours = list(takewhile(alike.__contains__, reversed(others)))
    if not neighbours:
        return [((last,), (column,)) for column in alike]
    run = (*reversed(neighbours), last)
    readings: list[tuple[Choice, Choice]] = [(run[1:], run[:1]), (run[:-1], run[-1:])]
    return sorted(readings, key=lambda reading: task.pred_table.fields[reading[1][0]].kind == "decimal")


def _go_together(task: Task, one: int, other: int) -> bool:
    """Says whether two columns have the same classes or the same scale, and follow each other."""
    first, second = task.pred_table.fields[one], task.pred_table.fields[other]
    if not (first.numeric and second.numeric):
        return values.agreement(first, second) > 1 / 2
    is_related = (values.correlation(task, (one,), (other,)) or 0) > values.RELATED
    return is_related and values.on_one_scale(first, second) and values.on_one_scale(second, first)
