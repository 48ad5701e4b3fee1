"""Rebuilds NumPy's arrays and scalars from their description in a pickle, which is never run."""

from typing import Any

import numpy as np

from lossctl.core.arrays import Array


class UnsupportedDtype(Exception):
    """The values are neither numbers nor text."""


def from_state(state: Any) -> Array:
    """Rebuilds an array as pickle protocols 2 to 4 describe it. An array of objects holds the pickle's own values."""
    _, shape, dtype, is_fortran, data = state
    if dtype.args[0] in ("O4", "O8"):  # the dtype's code: objects
        return np.fromiter(data, object).reshape(tuple(shape))
    return _vector_from_bytes(dtype, data).reshape(tuple(shape), order="F" if is_fortran is True else "C")


def from_buffer(data: Any, dtype: Any, shape: Any, order: str, axis_order: Any = None) -> Array:
    """Rebuilds an array as protocol 5 describes it. With `axis_order`, `shape` is the one that it has in memory."""
    array = _vector_from_bytes(dtype, data).reshape(tuple(shape), order="F" if order == "F" else "C")
    return array if axis_order is None else array.transpose(axis_order)


def scalar(dtype: Any, data: Any) -> object:
    """Returns a NumPy scalar as Python's own number or text."""
    if dtype.args[0] in ("U0", "S0"):  # the dtype's code: text of no length
        return ""
    value = _vector_from_bytes(dtype, data).item()
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _vector_from_bytes(dtype: Any, data: Any) -> Array:
    """Returns the bytes as a vector. `dtype` is the pickle's record of a call such as numpy.dtype("f8")."""
    code, byte_order = dtype.args[0], dtype.state[1]
    is_number_or_text = isinstance(code, str) and code[0] in "biufUS" and code[1:].isdecimal()
    if not is_number_or_text or byte_order not in ("<", ">", "|", "="):
        raise UnsupportedDtype
    raw = data.encode("latin-1") if isinstance(data, str) else data  # protocol 2 gives bytes as text
    return np.frombuffer(raw, byte_order + code)
