"""Arrays, tensors, frames and lists from Python. Arrays are viewed, never copied whole, and nothing is imported."""

import sys
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.errors import LossError, failure
from lossctl.read.container import Arrays, LazyArray, RowIndex, array_in_memory, refused_array
from lossctl.read.formats.document import array_from_lists
from lossctl.read.formats.mappings import from_mapping
from lossctl.read.formats.npy import require_usable
from lossctl.read.names import UNNAMED


def from_memory(name: str, value: Any) -> Arrays:
    """Opens whatever a caller in Python passed as an operand."""
    if isinstance(value, Mapping):
        return from_mapping(name, value, _array_or_refusal)
    if hasattr(type(value), "collect") or hasattr(type(value), "compute"):  # as polars' LazyFrame and Dask have
        raise failure(Code.UNREADABLE, f"{name} is a lazy {type(value).__name__}: collect or compute it first")
    if hasattr(value, "columns"):  # a data frame
        columns = [(str(key), _array_or_refusal(f"{name}[{key!r}]", column)) for key, column in _named_columns(value)]
        arrays = Arrays(name, columns)
    else:
        arrays = Arrays(name, [("", _as_array(name, value))])
    if _is_from_pandas(value) and len(value.index):
        arrays.index = _pandas_index(value.index)
    return arrays


def _is_from_pandas(value: object) -> bool:
    return hasattr(value, "iloc")


def _named_columns(frame: Any) -> Iterable[tuple[object, object]]:
    """Returns the name and values of each column of a pandas, Arrow or polars table. Names may repeat."""
    if _is_from_pandas(frame):
        return list(frame.items())
    if hasattr(frame, "column_names"):  # Arrow
        return zip(frame.column_names, frame.columns)
    return ((key, frame[key]) for key in frame.columns)


def _pandas_index(index: Any) -> RowIndex:
    values = range(index.start, index.stop, index.step) if hasattr(index, "step") else np.asarray(index)
    return RowIndex(UNNAMED if index.name is None else str(index.name), values)


def _array_or_refusal(name: str, value: object) -> LazyArray:
    """Returns a column as an array. One that cannot be read is an error only if it is chosen."""
    try:
        return _as_array(name, value)
    except LossError as refusal:
        return refused_array(refusal)


def _as_array(name: str, value: Any) -> LazyArray:
    """Returns a list, an array, a series or a tensor as an array of numbers or text."""
    if isinstance(value, list | tuple | int | float):
        return _from_lists(name, value)
    if isinstance(value, Set):
        raise failure(Code.UNREADABLE, f"{name} is a set, which has no order: pass a list")
    torch = sys.modules.get("torch")  # whoever passes a tensor has imported it
    try:
        if torch and isinstance(value, torch.Tensor):
            value = value.detach().cpu().resolve_neg()  # NumPy cannot view a tensor whose minus sign is pending
            if value.dtype == torch.bfloat16:  # NumPy has no such dtype, so its bits are kept as uint16
                return array_in_memory(value.view(torch.int16).numpy().view(np.uint16), "bfloat16")
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:  # sparse, meta and float8 tensors, and arrays on a GPU
        raise failure(Code.UNREADABLE, f"{name} is not a dense array of numbers: {error}") from None
    return _from_numpy(name, value, array)


def _from_numpy(name: str, value: Any, array: Array) -> LazyArray:
    """Reads NumPy's view of `value` according to its dtype. `value` itself still knows which items are missing."""
    if array.dtype.kind == "V" and array.dtype.name == "bfloat16":  # as JAX has
        return array_in_memory(array.view(np.uint16), "bfloat16")
    if array.dtype.kind in "Mm":  # times and durations can only be keys
        return array_in_memory(array, "str")
    if array.dtype.kind in "OT":  # objects, and strings of any length
        return _from_objects(name, value, array.astype(object, copy=False))
    require_usable(array.dtype, name)
    if hasattr(value, "filled"):  # a masked array, whose masked values count as missing
        is_text = array.dtype.kind in "US"
        return array_in_memory(value.filled("") if is_text else value.astype(np.float64).filled(np.nan))
    return array_in_memory(array)


def _from_objects(name: str, value: Any, array: Array) -> LazyArray:
    """Reads `array`, which NumPy made from `value` with dtype object, as text or numbers. Its first item decides."""
    if not array.ndim and not isinstance(array.item(), str | int | float):  # NumPy only wrapped an unknown object
        raise failure(Code.UNREADABLE, f"{name} is a {type(value).__name__}, not a dense array of numbers")
    if hasattr(value, "isna"):  # pandas has several kinds of missing value
        array = array.copy()
        array[np.asarray(value.isna())] = None
    first = next((item for item in array.flat if item is not None), None)
    is_text = isinstance(first, str) or hasattr(first, "isoformat")  # dates and times count as text
    return array_in_memory(array, "str") if is_text else _from_lists(name, array.tolist())


def _from_lists(name: str, value: Any) -> LazyArray:
    """Reads a number or nested lists. The items of the outermost list may be arrays or tensors."""
    try:
        if isinstance(value, list | tuple):
            value = [item.tolist() if hasattr(item, "tolist") else item for item in value]
        return array_from_lists(name, value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise failure(Code.UNREADABLE, f"{name} is not an array of numbers: {error}") from None
