"""Turns nested Python lists into an array, and refuses what np.array would let through in silence."""

import math
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from lossctl.core import limits
from lossctl.core.arrays import Array, Shape
from lossctl.core.words import counted, quoted, shortened
from lossctl.read.cells import texts_of

_NOT_FINITE = ("inf", "-inf", "nan")  # as lossctl's own JSON writes them


class Malformed(ValueError):
    """A value that cannot be part of an array, and its index."""

    def __init__(self, problem: str, index: Shape = ()) -> None:
        super().__init__(problem)
        self.index = index


def to_array(value: Any) -> Array:
    """Returns nested lists as an array of floats, with NaN for null, or of strings if they hold no number at all."""
    if isinstance(value, np.ndarray):
        return value
    items, shape, types = _flattened(value)
    types.discard(type(None))
    is_text = types == {str} and not all(map(_fits_among_numbers, items))  # strings such as "inf" are numbers
    if is_text:
        return texts_of(items).reshape(shape)
    are_surely_numbers = types == {bool} or types <= {int, float}  # booleans count only where all items are booleans
    if not are_surely_numbers:
        _require_all(_fits_among_numbers, items, shape, lambda item: f"{_show(item)} is not a number")
    try:
        return np.array(items, np.float64).reshape(shape)
    except OverflowError:
        raise Malformed("a number is too large for float64") from None


def _flattened(value: Any) -> tuple[list[Any], Shape, set[type]]:
    """Returns the innermost items of nested lists, the shape that they make, and their types.

    [[1, 2], None] gives [1, 2, None, None], (2, 2) and {int, NoneType}.
    """
    items, types = [value], {type(value)}
    shape: Shape = ()
    while list in types or tuple in types:  # each round removes one level of nesting
        lists = _as_equal_lists(items, types, shape)
        shape += (len(lists[0]),)
        if len(shape) > limits.NESTING:
            raise Malformed(f"lists are nested more than {limits.NESTING} deep")
        items = list(chain.from_iterable(lists))
        types = set(map(type, items))
    return items, shape, types


def _as_equal_lists(items: list[Any], types: set[type], shape: Shape) -> list[Any]:
    """Returns the items of one level as lists of one length, or raises Malformed. A null becomes a list of nulls.

    Checking each item is slow, so that is done only once the set of their types or lengths shows a fault.
    """
    length = next(len(item) for item in items if _is_list(item))  # the first list sets it
    if type(None) in types:
        items = [[None] * length if item is None else item for item in items]
    if not types <= {list, tuple, type(None)}:
        _require_all(_is_list, items, shape, lambda item: f"{_show(item)} was found where a list was expected")
    if len(set(map(len, items))) > 1:
        _require_length(length, items, shape)
    return items


def _require_all(fits: Callable[[Any], bool], items: list[Any], shape: Shape, problem: Callable[[Any], str]) -> None:
    """Raises Malformed at the first item that does not fit, with `problem(item)` and the item's index in the shape."""
    for position, item in enumerate(items):
        if not fits(item):
            raise Malformed(problem(item), tuple(map(int, np.unravel_index(position, shape))))


def _require_length(length: int, lists: list[Any], shape: Shape) -> None:
    def problem(item: Any) -> str:
        return f"a list of {counted(len(item), 'value')} was found among lists of {length:,}"

    _require_all(lambda item: len(item) == length, lists, shape, problem)


def _is_list(item: Any) -> bool:
    return isinstance(item, list | tuple)


def _fits_among_numbers(item: Any) -> bool:
    if isinstance(item, str):
        return item in _NOT_FINITE
    return item is None or (hasattr(item, "__float__") and not isinstance(item, bool))


def _show(item: Any) -> str:
    return quoted(item) if isinstance(item, str) else shortened(str(item))


def rows_to_array(rows: list[Any], row_shape: Shape) -> Array:
    """Returns a value for each row as an array of (rows, *row_shape), or raises Malformed with the row at fault."""
    if all(row is None for row in rows):  # a shortcut, which builds no list of nulls for each row
        return np.full((len(rows), *row_shape), math.nan)
    # `to_array` holds every row to the shape of the first, so a template row goes in front and is then dropped.
    # Among booleans it must be a boolean too, since `to_array` refuses a mix of booleans and numbers.
    are_booleans = not row_shape and all(isinstance(row, bool | None) for row in rows)
    template_row = False if are_booleans else np.zeros(row_shape).tolist()
    try:
        return to_array([template_row, *rows])[1:]
    except Malformed as error:
        row_with_template = error.index[0] if error.index else 0  # an overflow, for one, has no index
        raise Malformed(str(error), (max(row_with_template - 1, 0),)) from None


def columns_of(records: Sequence[dict[str, Any]]) -> dict[str, list[Any]]:
    """Returns a column for each key of the records, with None where a record lacks it."""
    keys = dict.fromkeys(chain.from_iterable(records))
    return {key: [record.get(key) for record in records] for key in keys}
