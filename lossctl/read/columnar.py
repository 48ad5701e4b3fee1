"""Typed columns, from JSON records or from pyarrow, as fields and as arrays."""

from collections.abc import Callable, Sequence
from typing import Any

from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.words import quoted
from lossctl.read import arrow
from lossctl.read.container import Field, FieldSelection, field_of
from lossctl.read.nested import Malformed, rows_to_array, to_array
from lossctl.read.table import gather_names, names_of, side_by_side


def field_from(name: str, values: list[Any]) -> Field:
    """Judged by the first value, so that a later one that differs is reported with its place."""
    present = [value for value in values if value is not None]
    try:
        first = to_array(present[0] if present else None)
    except Malformed:
        return Field(name, "decimal", (len(present[0]),)) if isinstance(present[0], list) else Field(name, "other")
    if first.dtype == object and first.shape:
        return Field(name, "other", first.shape)
    if first.shape:
        return field_of(name, first, first.shape)
    alike = [value for value in present if isinstance(value, str) == (first.dtype == object)]
    try:
        return field_of(name, to_array(alike), ())
    except Malformed:
        return Field(name, "decimal")


def arrays_from(
    selections: Sequence[FieldSelection],
    fields: Sequence[Field],
    column: Callable[[int], Any],
    place: Callable[[int], str],
) -> list[Array]:
    """`column` gives a field's values as a list or as a pyarrow array, and `place` names a row."""

    def numbers(position: int) -> Array:
        field, values = fields[position], column(position)
        if not isinstance(values, list):
            if (converted := arrow.numbers(values, field.cell)) is not None:
                return converted
            values = values.to_pylist()
        try:
            return rows_to_array(values, field.cell)
        except Malformed as error:
            raise failure(Code.BAD_CELL, f"{place(error.index[0])}, {quoted(field.name or 'list')}: {error}") from None

    def gathered(selection: FieldSelection) -> Array:
        if selection.numeric:
            return side_by_side([numbers(position) for position in selection.fields])
        columns = [column(position) for position in selection.fields]
        if selection.vocabulary:
            columns = [one if isinstance(one, list) else one.dictionary_encode() for one in columns]
        return gather_names(
            selection, [names_of(one) if isinstance(one, list) else arrow.names(one) for one in columns]
        )

    return [gathered(selection) for selection in selections]
