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


def weights_by_name(container: Container, classes: Classes, first_index: int, required: bool) -> Operand | None:
    """One weight a class, in the classes' order. None if they have no names or, unless `required`, other names."""
    keys = _keys(Columns(container))
    if keys is None:
        return None
    are_all_indices = all(map(str.isdecimal, keys.first_names)) and len(keys.first_names) < SAMPLE_ROWS
    are_numbered = (container.named or container.index) and are_all_indices
    are_classes = set(map(normalized_name, keys.first_names)) <= set(map(normalized_name, classes.names))
    if not (required or are_numbered or are_classes):
        return None
    found, values = _read(container, keys.name_column, keys.weight_columns)
    positions = [str(first_index + position) for position in range(len(found))]
    for wanted in (classes.names, positions):
        if order := places_of(wanted, found):
            return Operand(container.name, values[order], UNTYPED)
    known = (
        f"the classes are {listed(classes.names)}"
        if classes.names
        else "the classes have no names; give them with --classes"
    )
    raise failure(Code.WEIGHT_SHAPE, f"the weights in {container.name} are for {listed(found)}, but {known}")


class _Keys(NamedTuple):
    """Where a file of weights has its names, and where its numbers."""

    first_names: Sequence[str]
    name_column: int | None  # None where the header or an index has the names
    weight_columns: tuple[int, ...]


def _keys(columns: Columns) -> _Keys | None:
    """Finds the names of the weights: in an index, in a column beside them, or in the header above a single row."""
    container, numbers = columns.container, tuple(columns.numbers)
    if container.index and not isinstance(container.index.values, range) and len(numbers) == 1:
        return _Keys(texts_of(container.index.values).tolist(), None, numbers)
    if in_a_column := _keys_in_a_column(columns):
        return in_a_column
    one_row = len(numbers) > 1 and all(len(container.fields[column].sample) == 1 for column in numbers)
    if columns.named and one_row and not container.guesses.numbered_header:  # 0,1,2 may be weights too
        return _Keys(names.class_names(columns.names(numbers)), None, numbers)
    return None


def _keys_in_a_column(columns: Columns) -> _Keys | None:
    """Finds a column of distinct names or class indices beside a column of weights."""
    fields = columns.container.fields
    candidates = _name_and_weight_candidates(columns)
    if len(candidates) != 2 or len(fields[candidates[0]].sample) < 2:
        return None

    def looks_like_weights(column: int) -> bool:
        return (
            columns.meanings[column] is Meaning.DERIVED or fields[column].kind == "decimal"
        )  # DERIVED: named weight or the like

    key, weight = sorted(candidates, key=looks_like_weights)
    only_counts_rows = columns.meanings[key] is Meaning.INDEX and list(fields[key].sample[:3]) in ([0, 1], [0, 1, 2])
    if fields[key].kind == "decimal" or not fields[key].distinct or only_counts_rows:
        return None
    return _Keys(columns.distinct_values((key,)), key, (weight,))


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


def _read(container: Container, key: int | None, fields: tuple[int, ...]) -> tuple[list[str], Array]:
    """Reads all the names and their weights. Without a `key` column, the header or the index has the names."""
    selections = (
        [FieldSelection(fields)] if key is None else [FieldSelection(fields), FieldSelection((key,), "strings")]
    )
    values, *keys = (operand.rows(slice(None)).ravel() for operand in container.open(selections))
    if keys:
        return keys[0].tolist(), values
    if len(fields) > 1:
        return names.class_names([container.names[column] for column in fields]), values
    return texts_of(container.index.values if container.index else ()).tolist(), values
