"""JSON objects and Python dicts, whose keys name either the columns or the rows."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.words import listed, quoted
from lossctl.read import names
from lossctl.read.container import SAMPLE_ROWS, Arrays, LazyArray, RowIndex

Keys: TypeAlias = "Sequence[object] | Array"
Reading = tuple[Mapping[str, object], "Keys | None"]  # the columns, and the rows' keys if there are any

_ROWS_PER_COLUMN = 2  # where names do not tell, the keys that outnumber the others by more than this name the rows


def from_mapping(name: str, mapping: Mapping[Any, Any], array_from_lists: Callable[[str, object], LazyArray]) -> Arrays:
    """Opens the mapping's columns, with any row keys as their index. `array_from_lists` turns a value into an array."""

    def arrays_of(columns: Mapping[str, object], index: Keys | None) -> Arrays:
        members = [(key, array_from_lists(f"{name} {quoted(key)}", values)) for key, values in columns.items()]
        arrays = Arrays(name, members)
        if index is not None and len(index):
            arrays.index = RowIndex(names.UNNAMED, index)
        return arrays

    arrays = arrays_of(*_columns(name, mapping))
    if arrays.index is None:
        arrays.keyed_by_row = lambda: arrays_of({"": list(mapping.values())}, list(mapping))
    return arrays


def _columns(name: str, mapping: Mapping[Any, Any]) -> Reading:
    """Works out whether the keys name columns or rows, and returns the columns either way."""
    if split := _pandas_split(mapping):
        return split
    keys, values = [str(key) or names.UNNAMED for key in mapping], list(mapping.values())
    all_have_the_same_keys = all(isinstance(value, Mapping) and value.keys() == values[0].keys() for value in values)
    if values and all_have_the_same_keys:
        inner_keys = list(values[0])
        if _outer_keys_name_rows(name, keys, list(map(str, inner_keys))):
            return {str(column): [row[column] for row in values] for column in inner_keys}, keys
        return {key: [column[row] for row in inner_keys] for key, column in zip(keys, values)}, inner_keys
    if _has_a_value_for_each_id(name, keys, values):
        return {"": values}, keys
    return dict(zip(keys, values)), None


def _has_a_value_for_each_id(name: str, keys: Sequence[str], values: Sequence[object]) -> bool:
    """Says whether a mapping is like {"a.png": 0.3, "b.png": 0.9}, or like that with a list for each id."""
    if len(keys) < 2 or not _look_like_ids(keys):
        return False
    if all(isinstance(value, str | int | float | None) for value in values):
        return True
    lengths = {len(value) if isinstance(value, list) else 0 for value in values}
    if len(lengths) > 1 or lengths == {0}:
        return False
    return _outer_keys_name_rows(name, outer=keys, inner=[""] * lengths.pop())  # a list's items have no keys


def _pandas_split(mapping: Mapping[Any, Any]) -> Reading | None:
    """Reads what to_json(orient="split") writes for a frame or a series. Any other mapping gives None."""
    index = mapping.get("index")
    if not isinstance(index, list | np.ndarray):
        index = None
    keys = mapping.keys() - {"index"}
    if keys == {"name", "data"}:
        return {"": mapping["data"]}, index
    if keys != {"columns", "data"}:
        return None
    try:
        columns = map(list, zip(*mapping["data"], strict=True))
        return dict(zip(map(str, mapping["columns"]), columns, strict=True)), index
    except (TypeError, ValueError):
        return None


def _outer_keys_name_rows(name: str, outer: Sequence[str], inner: Sequence[str]) -> bool:
    """Says whether the outer keys of a mapping of mappings name its rows. pandas writes it either way round.

    Names such as `label` are columns. Failing those, keys that look like ids, or far outnumber the others, are rows.
    """
    if any(map(names.is_known_column_name, outer[:SAMPLE_ROWS])):
        return False
    if any(map(names.is_known_column_name, inner[:SAMPLE_ROWS])):
        return True
    has_far_more_outer = len(outer) > _ROWS_PER_COLUMN * len(inner)
    if _look_like_ids(inner):
        return has_far_more_outer and _look_like_ids(outer) and not all(map(str.isdecimal, outer))
    if not _look_like_ids(outer):
        return has_far_more_outer
    if len(outer) == len(inner) > 1:
        message = f"{name} is square, and its keys ({listed(outer, 4)}) may name its rows or its columns"
        raise failure(Code.AMBIGUOUS_TABLE, f"{message}; save it as a list of rows")
    return len(outer) > len(inner)


def _look_like_ids(keys: Collection[str]) -> bool:
    """Says whether each key has a digit or a file's suffix in it. Column names such as p0 and label_1 do not count."""
    first = next(iter(keys), "")
    numbered = names.numbered(first)
    if names.is_known_column_name(first) or (numbered and names.is_known_column_name(numbered.stem.replace("#", ""))):
        return False
    return all(re.search(r"\d|\.\w+$", key) for key in keys)
