"""In a table with no header, finds a column that stands among a model's own and may be an id."""

from lossctl.bind import values
from lossctl.bind.columns import Choice, counts_rows
from lossctl.bind.stops import offer
from lossctl.bind.task import Pair, Task
from lossctl.core.codes import Code
from lossctl.core.diagnostics import fix
from lossctl.core.errors import failure
from lossctl.core.options import Options
from lossctl.read.container import Field

_FEWEST_COUNTS = 4  # in fewer rows, a class's scores may be integers by chance


def require_no_stray_column(task: Task, pair: Pair) -> None:
    """Stops if one of a model's columns may be an id, and offers the reading without it and the one with it."""
    strays = _stray_columns(task, pair)
    if not strays:
        return
    pred = tuple(column for column in pair.pred if column not in strays)
    labels = pair.labels
    if len(labels) == len(pair.pred) and not task.label_table.named:
        labels = tuple(column for column in labels if column not in strays)
    without_it = offer(task, pred, labels if len(pair.labels) > 1 else ())
    with_it = offer(task, pair.pred, pair.labels if len(labels) > 1 else ())

    message = f"{task.pred_table.container.name} has no header, and its column {strays[0] + 1} may be an id"
    both_have_it = task.has_two_tables and labels != pair.labels
    if not both_have_it or task.options.on is not None:
        raise failure(Code.AMBIGUOUS_COLUMNS, f"{message}; choose with --pred", without_it, with_it)
    key = task.pred_table.container.selector(strays)
    join = fix(f"pair the rows by column {key}", Options.on.to(key))
    by_position = without_it._replace(text=f"{without_it.text}, only if the rows are in the same order")
    raise failure(Code.AMBIGUOUS_COLUMNS, f"{message}; pair the rows with --on", join, by_position, with_it)


def _stray_columns(task: Task, pair: Pair) -> Choice:
    """Returns those of a model's columns that are unlike the rest."""
    table = task.pred_table
    if task.given_pred or task.loss.shape.per_class:  # an image has no key columns
        return ()
    if keys := _also_in_the_labels(task, pair):
        return keys
    if not table.of_kind("decimal", among=pair.pred):
        return ()
    if task.loss.by_class:  # among the classes' scores, integers other than a flag are out of place
        integers = table.of_kind("integer", among=pair.pred)
        return tuple(column for column in integers if _holds_counts(table.fields[column]))
    both_start_with_ids = 0 in pair.labels and _holds_ids(table.fields[0]) and _holds_ids(task.label_table.fields[0])
    return (0,) if 0 in pair.pred and (counts_rows(table.fields[0]) or both_start_with_ids) else ()


def _holds_counts(field: Field) -> bool:
    """Says whether a column of integers has more values than a flag has."""
    return len(field.sample) >= _FEWEST_COUNTS and len(set(field.sample)) > 2


def _holds_ids(field: Field) -> bool:
    return field.kind == "integer" and field.distinct and len(field.sample) >= values.FEWEST_ROWS


def _also_in_the_labels(task: Task, pair: Pair) -> Choice:
    """Returns the columns that hold the same values as their labels do, in any order, unless all of them do."""
    if len(pair.pred) != len(pair.labels) or task.loss.takes_indices:
        return ()
    shared = []
    for column, label_column in zip(pair.pred, pair.labels):
        sample, labels = task.pred_table.fields[column].sample, task.label_table.fields[label_column].sample
        if len(set(sample)) > 1 and sorted(sample) == sorted(labels):
            shared.append(column)
    return tuple(shared) if len(shared) < len(pair.pred) else ()
