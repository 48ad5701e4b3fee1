"""Describes and converts columns whose values have types: those of JSON records, and pyarrow's."""

from collections.abc import Callable, Sequence
from typing import Any

from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.words import quoted
from lossctl.read import arrow
from lossctl.read.container import Field, FieldSelection, field_from_array
from lossctl.read.nested import Malformed, rows_to_array, to_array
from lossctl.read.table import TextColumn, side_by_side, stack_text_columns, text_column_of


def field_from_values(name: str, values: list[Any]) -> Field:
    """Describes a column of Python's values. The first one that is present decides its kind and shape.

    A value that is faulty or of another kind is no error here. It is reported with its row when the column is read.
    """
    present = [value for value in values if value is not None]
    first_value = present[0] if present else None
    try:
        first = to_array(first_value)
    except Malformed:
        if isinstance(first_value, list):  # such as [1, "x"]: taken for numbers, so that reading it names the fault
            return Field(name, "decimal", (len(first_value),))
        return Field(name, "other")  # such as a nested record
    is_text = first.dtype == object
    if first.shape:  # a list, which is of use only if it holds numbers
        return Field(name, "other", first.shape) if is_text else field_from_array(name, first, first.shape)
    of_the_same_kind = [value for value in present if isinstance(value, str) == is_text]
    try:
        return field_from_array(name, to_array(of_the_same_kind), row_shape=())
    except Malformed:  # a number and then, say, a list: again it is the reading that names the fault
        return Field(name, "decimal")


def selected_arrays(
    selections: Sequence[FieldSelection],
    fields: Sequence[Field],
    column_at: Callable[[int], Any],
    describe_row: Callable[[int], str],
) -> list[Array]:
    """Returns an array for each selection.

    `column_at` gives a field's values, as a list or a pyarrow array. `describe_row` names a row for a message.
    """

    def numbers_in(position: int) -> Array:
        """Converts a field's values to numbers, and stops at the first row that holds anything else."""
        field, values = fields[position], column_at(position)
        if not isinstance(values, list):
            converted = arrow.numbers(values, field.row_shape)
            if converted is not None:
                return converted
            values = values.to_pylist()  # the slow way finds the row that is at fault
        try:
            return rows_to_array(values, field.row_shape)
        except Malformed as error:
            place = f"{describe_row(error.index[0])}, {quoted(field.name or 'list')}"
            raise failure(Code.BAD_CELL, f"{place}: {error}") from None

    def texts_in(position: int, as_codes: bool) -> TextColumn:
        values = column_at(position)
        if isinstance(values, list):
            return text_column_of(values)
        return arrow.text_column(values.dictionary_encode() if as_codes else values)

    def array_of(selection: FieldSelection) -> Array:
        if selection.numeric:
            return side_by_side([numbers_in(position) for position in selection.fields])
        as_codes = selection.vocabulary is not None  # then each distinct text need be looked up only once
        return stack_text_columns(selection, [texts_in(position, as_codes) for position in selection.fields])

    return [array_of(selection) for selection in selections]
