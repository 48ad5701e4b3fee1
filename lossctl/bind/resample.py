"""Draws a second sample from a table whose first rows hide some of its classes, as those of a sorted table do."""

from itertools import pairwise

import numpy as np

from lossctl.bind.clues import clues_of
from lossctl.bind.columns import LEADING_ROWS
from lossctl.bind.operands import open_containers
from lossctl.bind.parts import parts_of
from lossctl.core.arrays import Array
from lossctl.core.errors import LossError
from lossctl.core.roles import Role
from lossctl.read.cells import GroupNames
from lossctl.read.container import SAMPLE_ROWS, Container, Field, FieldSelection, field_from_array
from lossctl.read.names import Meaning
from lossctl.read.source import Sources, reporting_damage
from lossctl.request import Request

_MOST_ROWS, _MOST_COLUMNS = 50_000, 200  # reading this much again adds little to a large run
_ROWS_OF_EACH_CLASS = 3  # these are added, so that a rare class is seen too


def resampled_fields(request: Request, table: Container, sources: Sources) -> dict[int, Field]:
    """Returns fields with samples from all over the table, by their positions, or none if the first rows will do."""
    sorted_by = _sorted_column(table) if table.is_table and len(table.fields) <= _MOST_COLUMNS else None
    if sorted_by is None or not sources.rereadable():
        return {}
    try:
        values = _read_again(request, sources)
    except LossError:  # a bad cell may stand in a column that is not scored; the pass reports any other
        return {}
    rows = _spread_rows(values[sorted_by])
    return {column: field_from_array(table.fields[column].name, read[rows], ()) for column, read in values.items()}


def _sorted_column(table: Container) -> int | None:
    """Finds labels or predicted classes that have each of their first values in a single run, as in 0, 0, 0, 1, 1."""
    for meanings in ((Meaning.LABEL,), (Meaning.PREDICTION, Meaning.PREDICTED_CLASS)):
        for column, field in enumerate(table.fields):
            may_be_sorted = len(field.sample) > LEADING_ROWS and _may_hold_classes(field)
            if may_be_sorted and clues_of(field.name).meaning in meanings:
                runs = 1 + sum(value != following for value, following in pairwise(field.sample))
                if runs == len(set(field.sample)):
                    return column
    return None


def _may_hold_classes(field: Field) -> bool:
    return field.kind in ("integer", "text") and not field.distinct


def _read_again(request: Request, sources: Sources) -> dict[int, Array]:
    """Reads the start of the input's first part: its columns of numbers, and those of text that repeats."""
    names = GroupNames()
    with Sources(pipes_from=sources) as second_reading:
        part = next(parts_of(request, second_reading))
        table = open_containers(part.request, second_reading)[Role.PRED]
        selections = {
            column: FieldSelection((column,), vocabulary=None if field.numeric else names)
            for column, field in enumerate(table.fields)
            if field.sample and (field.numeric or _may_hold_classes(field))
        }
        with reporting_damage(table.name):
            operands = table.open(list(selections.values()))
        values = {column: operand.rows(slice(0, _MOST_ROWS)).ravel() for column, operand in zip(selections, operands)}
    texts = np.array(names.names, object)
    return {
        column: read if selections[column].numeric else texts[read.astype(np.intp)] for column, read in values.items()
    }


def _spread_rows(classes: Array) -> Array:
    """Chooses the rows of the sample: the leading ones, others at even steps, and the first few of each class."""
    leading = np.arange(min(LEADING_ROWS, len(classes)))
    spread = np.linspace(0, len(classes) - 1, SAMPLE_ROWS).astype(np.intp)
    distinct = np.unique(classes)[:SAMPLE_ROWS]
    of_each_class = [np.flatnonzero(classes == value)[:_ROWS_OF_EACH_CLASS] for value in distinct]
    return np.unique(np.concatenate([leading, spread, *of_each_class]))
