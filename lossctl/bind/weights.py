"""Weights that have names are matched by name."""

from collections.abc import Sequence
from typing import NamedTuple

from lossctl.bind.classes import Classes, places_of
from lossctl.bind.columns import Columns
from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.words import listed
from lossctl.read import names
from lossctl.read.cells import normalized_name, texts_of
from lossctl.read.container import SAMPLE_ROWS, Container, FieldSelection
from lossctl.read.names import Meaning
from lossctl.read.operand import UNTYPED, Operand


def weights_by_name(container: Container, classes: Classes, first_index: int, are_for_classes: bool) -> Operand | None:
    """Reads weights that are listed by their classes' names or indices, and returns them in the classes' order.

    It returns None if they have no names or, unless they surely `are_for_classes`, names that are no classes.
    """
    layout = _layout_of(Columns(container))
    if layout is None:
        return None
    are_all_indices = all(map(str.isdecimal, layout.first_names)) and len(layout.first_names) < SAMPLE_ROWS
    are_numbered = (container.named or container.index) and are_all_indices
    are_classes = set(map(normalized_name, layout.first_names)) <= set(map(normalized_name, classes.names))
    if not (are_for_classes or are_numbered or are_classes):
        return None
    weight_names, weights = _read(container, layout)
    indices = [str(first_index + position) for position in range(len(weight_names))]
    if order := places_of(classes.names, weight_names) or places_of(indices, weight_names):
        return Operand(container.name, weights[order], UNTYPED)
    known = f"the classes are {listed(classes.names)}"
    if not classes.names:
        known = "the classes have no names; give them with --classes"
    raise failure(Code.WEIGHT_SHAPE, f"the weights in {container.name} are for {listed(weight_names)}, but {known}")


class _Layout(NamedTuple):
    """Where a file of weights has its names, and where its numbers."""

    first_names: Sequence[str]
    name_column: int | None  # None where the header or an index has the names
    weight_columns: tuple[int, ...]


def _layout_of(columns: Columns) -> _Layout | None:
    """Finds the names of the weights: in an index, in a column beside them, or in the header above a single row."""
    container, numbers = columns.container, tuple(columns.numbers)
    if container.index and not isinstance(container.index.values, range) and len(numbers) == 1:
        return _Layout(texts_of(container.index.values).tolist(), None, numbers)
    if in_a_column := _names_in_a_column(columns):
        return in_a_column
    one_row = len(numbers) > 1 and all(len(container.fields[column].sample) == 1 for column in numbers)
    if columns.named and one_row and not container.guesses.numbered_header:  # 0,1,2 may be weights too
        return _Layout(names.class_names(columns.names(numbers)), None, numbers)
    return None


def _names_in_a_column(columns: Columns) -> _Layout | None:
    """Finds a column of distinct names or class indices beside a column of weights."""
    fields = columns.container.fields
    candidates = _name_and_weight_candidates(columns)
    if len(candidates) != 2 or len(fields[candidates[0]].sample) < 2:
        return None

    def looks_like_weights(column: int) -> bool:
        is_named_so = columns.meanings[column] is Meaning.DERIVED  # as weight and class_weight are
        return is_named_so or fields[column].kind == "decimal"

    key, weight = sorted(candidates, key=looks_like_weights)
    only_counts_rows = columns.meanings[key] is Meaning.INDEX and list(fields[key].sample[:3]) in ([0, 1], [0, 1, 2])
    if fields[key].kind == "decimal" or not fields[key].distinct or only_counts_rows:
        return None
    return _Layout(columns.distinct_values((key,)), key, (weight,))


def _name_and_weight_candidates(columns: Columns) -> list[int]:
    """Returns the columns of single values. Of a table such as class, count, weight, it keeps the two that matter."""
    container = columns.container
    filled = [column for column, field in enumerate(container.fields) if not field.row_shape and not field.is_empty]
    weights = [column for column in filled if "weight" in container.names[column].lower()]
    if len(filled) <= 2 or len(weights) != 1:
        return filled
    others = [column for column in filled if column not in weights]
    # Text is likeliest to name the classes, and a table's index is least likely.
    key = min(
        others, key=lambda column: (container.fields[column].kind != "text", columns.meanings[column] is Meaning.INDEX)
    )
    return [key, *weights]


def _read(container: Container, layout: _Layout) -> tuple[list[str], Array]:
    """Reads all the names and their weights."""
    selections = [FieldSelection(layout.weight_columns)]
    if layout.name_column is not None:
        selections.append(FieldSelection((layout.name_column,), "strings"))
    arrays = [operand.rows(slice(None)).ravel() for operand in container.open(selections)]
    weights = arrays[0]
    if layout.name_column is not None:
        return arrays[1].tolist(), weights
    return list(layout.first_names), weights  # a header or an index has given all the names already
