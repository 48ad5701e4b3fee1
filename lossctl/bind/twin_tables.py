"""Two tables with the same columns, one of predictions and one of labels, pair off by name."""

from lossctl.bind import values
from lossctl.bind.labels import label_columns
from lossctl.bind.predictions import as_one_model
from lossctl.bind.predictions.target import Target
from lossctl.bind.selectors import by_number
from lossctl.bind.task import Output, Pair, Task
from lossctl.read import names
from lossctl.read.cells import normalized_name
from lossctl.read.names import Meaning

_FEWEST_IDS = 20  # fewer integers may all differ by chance


def pairs_by_name(task: Task) -> list[Pair]:
    """Returns a pair for each column that the two tables share, or a single one if those columns belong together."""
    counterparts = same_columns(task)
    if not counterparts:
        return []
    pred = task.given_pred or by_number(task.pred_table.container, counterparts)
    labels = task.given_labels or by_number(task.label_table.container, sorted(counterparts.values()))
    are_numbered = any(set(pred) == set(family) for family in task.pred_table.numbered.values())
    are_classes = task.takes(Output.CLASS_SCORES) and values.sum_to_one(task.label_table, labels)
    if are_numbered or are_classes or task.pools_targets or task.given_pred or task.given_labels:
        return [as_one_model(Target(task, labels), pred)]
    return [as_one_model(Target(task, (label,)), (column,)) for column, label in counterparts.items()]


def same_columns(task: Task) -> dict[int, int]:
    """Returns the labels' column for each of the predictions', or nothing unless every one has a namesake there."""
    pred_table, label_table = task.pred_table, task.label_table
    if not (task.has_two_tables and pred_table.named and label_table.named):
        return {}
    holds_its_own_labels = pred_table.predictions and label_columns(pred_table)
    if holds_its_own_labels or any(field.row_shape for field in pred_table.fields):
        return {}
    by_name = {normalized_name(label_table.fields[column].name): column for column in label_table.numbers}
    namesakes = {column: by_name.get(normalized_name(pred_table.fields[column].name)) for column in pred_table.numbers}
    given = [column for column in namesakes if column in task.given_pred or namesakes[column] in task.given_labels]
    has_decimals = bool(pred_table.of_kind("decimal", among=pred_table.numbers))
    to_score = given or [column for column in namesakes if not _is_a_key(task, column, has_decimals)]
    counterparts = {column: label for column in to_score if (label := namesakes[column]) is not None}
    if len(counterparts) < len(to_score):
        return {}
    needs_a_column_for_each_class = task.takes_only(Output.CLASS_SCORES) and task.takes_classes
    if needs_a_column_for_each_class and len(counterparts) == 1 and len(label_table.usable) > 1 and not given:
        return {}  # so the labels are another column
    return counterparts


def _is_a_key(task: Task, column: int, has_decimals: bool) -> bool:
    """Says whether a column of numbers in the predictions' table says which row this is, and so is not scored."""
    table, field = task.pred_table, task.pred_table.fields[column]
    is_a_class_never_predicted = names.numbered(field.name) is not None and not any(field.sample)
    if len(table.numbers) == 1 or is_a_class_never_predicted:
        return False
    leads_and_never_repeats = column == table.numbers[0] and len(field.sample) >= _FEWEST_IDS and field.distinct
    may_be_an_id = field.kind == "integer" and (has_decimals or leads_and_never_repeats)
    return may_be_an_id or field.name in task.shared_keys or table.meanings[column] is Meaning.KEY
