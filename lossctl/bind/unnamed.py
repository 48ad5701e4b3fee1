"""In a data set where no name marks the labels or the predictions, finds the readings that are worth offering."""

from itertools import takewhile

from lossctl.bind import values
from lossctl.bind.clues import names_a_model
from lossctl.bind.columns import Choice
from lossctl.bind.task import Pair, Task

_FEW_COLUMNS = 7  # a narrower table has no room for many features beside a model and its labels


def is_a_data_set(task: Task, models: dict[Choice, list[Pair]]) -> bool:
    """Says whether a wide table is mostly features, which a guess at the labels alone would rank as models.

    It is if no name marks a label or a model, and no possible labels in `models` are followed by half of the columns.
    """
    table = task.pred_table
    if task.has_two_tables or task.given_pred or not table.named or len(table.usable) <= _FEW_COLUMNS:
        return False
    if any(table.clues[column].is_sure for column in table.usable):
        return False
    for pairs in models.values():
        if any(not pair.is_guessed or names_a_model(table.fields[pair.pred[0]].name) for pair in pairs):
            return False
        following_columns = sum(len(pair.pred) for pair in pairs if _follows_its_labels(task, pair))
        if following_columns >= len(table.usable) / 2:
            return False
    return True


def _follows_its_labels(task: Task, pair: Pair) -> bool:
    if len(pair.pred) > 1 or len(pair.labels) > 1:
        return (values.correlation(task, pair.pred, pair.labels) or 0) > values.RELATED
    return _go_together(task, pair.pred[0], pair.labels[0])


def appended_readings(task: Task) -> list[tuple[Choice, Choice]]:
    """Returns the likely (predictions, labels) of a data set to which predictions were appended as the last columns."""
    *others, last = task.pred_table.usable
    alike = [column for column in reversed(others) if _go_together(task, last, column)]
    neighbours = list(takewhile(lambda column: column in alike, reversed(others)))
    if not neighbours:
        return [((last,), (column,)) for column in alike]
    # The table ends with a run of like columns, and the labels are its first or its last.
    run = (*reversed(neighbours), last)
    labels_first, labels_last = (run[1:], (run[0],)), (run[:-1], (last,))
    first_has_decimals, last_has_decimals = (task.pred_table.fields[end].kind == "decimal" for end in (run[0], last))
    if first_has_decimals and not last_has_decimals:  # labels are likelier than predictions to be whole
        return [labels_last, labels_first]
    return [labels_first, labels_last]


def _go_together(task: Task, column: int, other_column: int) -> bool:
    """Says whether two columns have the same classes or the same scale, and follow each other."""
    field, other = task.pred_table.fields[column], task.pred_table.fields[other_column]
    if not (field.numeric and other.numeric):
        return values.agreement(field, other) > 1 / 2
    is_related = (values.correlation(task, (column,), (other_column,)) or 0) > values.RELATED
    return is_related and values.on_one_scale(field, other) and values.on_one_scale(other, field)
