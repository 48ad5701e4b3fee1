"""Describes and converts columns whose values have types: those of JSON records, and pyarrow's."""

from collections.abc import Callable, Sequence
from typing import Any

from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.words import quoted
from lossctl.read import arrow
from lossctl.read.container import Field, FieldSelection, field_of
from lossctl.read.nested import Malformed, rows_to_array, to_array
from lossctl.read.table import Names, gather_names, names_of, side_by_side


def field_from(name: str, values: list[Any]) -> Field:
    """Describes a column by its first value, so that a later one that differs is reported with its place."""
    present = [value for value in values if value is not None]
    try:
        first = to_array(present[0] if present else None)
    except Malformed:
        if isinstance(present[0], list):
            return Field(name, "decimal", (len(present[0]),))  # the fault is reported later, with its row
        return Field(name, "other")
    is_text = first.dtype == object
    if first.shape:
        return Field(name, "other", first.shape) if is_text else field_of(name, first, first.shape)
    like_the_first = [value for value in present if isinstance(value, str) == is_text]
    try:
        return field_of(name, to_array(like_the_first), ())
    except Malformed:
        return Field(name, "decimal")


def arrays_from(
    selections: Sequence[FieldSelection],
    fields: Sequence[Field],
    column_at: Callable[[int], Any],
    describe_row: Callable[[int], str],
) -> list[Array]:
    """Returns an array for each selection.

    `column_at` gives a field's values, as a list or a pyarrow array. `describe_row` names a row for a message.
    """

    def numbers_in(position: int) -> Array:
        field, values = fields[position], column_at(position)
        if not isinstance(values, list):
            converted = arrow.numbers(values, field.row_shape)
            if converted is not None:
                return converted
            values = values.to_pylist()  # the slow way finds the row that is at fault
        try:
            return rows_to_array(values, field.row_shape)
        except Malformed as error:
            raise failure(
                Code.BAD_CELL, f"{describe_row(error.index[0])}, {quoted(field.name or 'list')}: {error}"
            ) from None

    def names_in(position: int, as_codes: bool) -> Names:
        values = column_at(position)
        if isinstance(values, list):
            return names_of(values)
        return arrow.names(values.dictionary_encode() if as_codes else values)

    def array_of(selection: FieldSelection) -> Array:
        if selection.numeric:
            return side_by_side([numbers_in(position) for position in selection.fields])
        as_codes = selection.vocabulary is not None
        return gather_names(selection, [names_in(position, as_codes) for position in selection.fields])

    return [array_of(selection) for selection in selections]
