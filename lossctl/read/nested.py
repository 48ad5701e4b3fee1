"""Turns nested Python lists into an array, and refuses what np.array would let through in silence."""

import math
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from lossctl.core import limits
from lossctl.core.arrays import Array, Shape
from lossctl.core.words import counted, quoted, shortened
from lossctl.read.cells import texts_of

_SPELLED = ("inf", "-inf", "nan")  # as lossctl's own JSON writes them


class Malformed(ValueError):
    """A value that cannot be part of an array, and its index."""

    def __init__(self, problem: str, index: Shape = ()) -> None:
        super().__init__(problem)
        self.index = index


def to_array(value: Any) -> Array:
    """Floats, with NaN for null, or strings if there is no number at all."""
    if isinstance(value, np.ndarray):
        return value
    shape: list[int] = []
    level = [value]

    def refuse(problem: Callable[[Any], str], offends: Callable[[Any], bool]) -> Malformed:
        position = next(position for position, item in enumerate(level) if offends(item))
        return Malformed(problem(level[position]), tuple(map(int, np.unravel_index(position, shape))))

    while (types := set(map(type, level))) & {list, tuple}:
        width = next(len(item) for item in level if isinstance(item, list | tuple))
        if type(None) in types:
            level = [[None] * width if item is None else item for item in level]
        if types - {list, tuple, type(None)}:
            raise refuse(lambda item: f"{_show(item)} stands where a list belongs", _is_scalar)
        if len(set(map(len, level))) > 1:
            raise refuse(partial(_ragged, len(level[0])), partial(_differs, len(level[0])))
        shape.append(width)
        if len(shape) > limits.NESTING:
            raise Malformed(f"lists are nested more than {limits.NESTING} deep")
        level = list(chain.from_iterable(level))

    types.discard(type(None))
    if types == {str} and not all(item in _SPELLED or item is None for item in level):
        return texts_of(level).reshape(shape)
    if types != {bool} and not types <= {int, float} and any(map(_is_foreign, level)):
        raise refuse(lambda item: f"{_show(item)} is not a number", _is_foreign)
    try:
        return np.array(level, np.float64).reshape(shape)
    except OverflowError:
        raise Malformed("a number is too large for float64") from None


def _differs(length: int, item: Any) -> bool:
    return len(item) != length


def _ragged(length: int, item: Any) -> str:
    return f"a list of {counted(len(item), 'value')} stands among lists of {length:,}"


def _is_scalar(item: Any) -> bool:
    return not isinstance(item, list | tuple)


def _is_foreign(item: Any) -> bool:
    if isinstance(item, str):
        return item not in _SPELLED
    return item is not None and (isinstance(item, bool) or not hasattr(item, "__float__"))


def _show(item: Any) -> str:
    return quoted(item) if isinstance(item, str) else shortened(str(item))


def rows_to_array(rows: list[Any], cell: Shape) -> Array:
    """One field of many records, which must all have the field's shape."""
    if all(row is None for row in rows):
        return np.full((len(rows), *cell), math.nan)
    template = np.zeros(cell).tolist()
    if not cell and all(isinstance(row, bool | None) for row in rows):
        template = False
    try:
        return to_array([template, *rows])[1:]
    except Malformed as error:
        raise Malformed(str(error), (max(error.index[0] - 1, 0),) if error.index else (0,)) from None
