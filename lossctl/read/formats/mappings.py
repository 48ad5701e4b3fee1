"""JSON objects and Python dicts, whose keys name either the columns or the rows."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.words import listed, quoted
from lossctl.read import names
from lossctl.read.container import SAMPLE_ROWS, Arrays, LazyArray, RowIndex

RowKeys: TypeAlias = "Sequence[object] | Array | None"  # None where the rows have no keys

_ROWS_PER_COLUMN = 2  # where names do not tell, the keys that outnumber the others by more than this name the rows


def from_mapping(name: str, mapping: Mapping[Any, Any], as_array: Callable[[str, object], LazyArray]) -> Arrays:
    """Opens a mapping as named columns, with any keys of rows as their index. `as_array` converts one column."""

    def open_columns(columns: Mapping[str, object], row_keys: RowKeys) -> Arrays:
        arrays = Arrays(name, [(key, as_array(f"{name} {quoted(key)}", values)) for key, values in columns.items()])
        if row_keys is not None and len(row_keys):
            arrays.index = RowIndex(names.UNNAMED, row_keys)
        return arrays

    arrays = open_columns(*_columns_and_row_keys(name, mapping))
    # With no index, the keys were read as columns. If another operand shows that they are ids, it is read again by row.
    if arrays.index is None:
        arrays.keyed_by_row = lambda: open_columns({"": list(mapping.values())}, row_keys=list(mapping))
    return arrays


def _columns_and_row_keys(name: str, mapping: Mapping[Any, Any]) -> tuple[Mapping[str, object], RowKeys]:
    """Works out whether the mapping's keys name columns or rows, and returns the columns and the rows' keys."""
    if columns_and_row_keys := _from_pandas_split(mapping):
        return columns_and_row_keys
    keys = [str(key) or names.UNNAMED for key in mapping]
    values = list(mapping.values())
    if _are_mappings_with_the_same_keys(values):
        return _from_nested_mappings(name, keys, values)
    if _has_a_value_for_each_id(name, keys, values):  # {row: value}
        return {"": values}, keys
    return dict(zip(keys, values)), None  # {column: values}


def _are_mappings_with_the_same_keys(values: Sequence[Any]) -> bool:
    return bool(values) and all(isinstance(value, Mapping) and value.keys() == values[0].keys() for value in values)


def _from_nested_mappings(
    name: str, outer_keys: list[str], mappings: Sequence[Mapping[Any, Any]]
) -> tuple[Mapping[str, object], RowKeys]:
    """Returns the columns and the rows' keys of {row: {column: value}} or of {column: {row: value}}."""
    inner_keys = list(mappings[0])
    if _outer_keys_name_rows(name, outer_keys, list(map(str, inner_keys))):
        return {str(column): [row[column] for row in mappings] for column in inner_keys}, outer_keys
    return {key: [column[row] for row in inner_keys] for key, column in zip(outer_keys, mappings)}, inner_keys


def _has_a_value_for_each_id(name: str, keys: Sequence[str], values: Sequence[Any]) -> bool:
    """Says whether a mapping is like {"a.png": 0.3, "b.png": 0.9}, or like that with a list for each id."""
    if len(keys) < 2 or not _look_like_ids(keys):
        return False
    if all(isinstance(value, str | int | float | None) for value in values):
        return True
    are_lists_of_one_length = all(isinstance(value, list) and len(value) == len(values[0]) for value in values)
    if not are_lists_of_one_length or not values[0]:
        return False
    # Each list may be a row or a column. That is decided as for nested mappings, with a blank key for each item.
    blank_keys = [""] * len(values[0])
    return _outer_keys_name_rows(name, outer=keys, inner=blank_keys)


def _from_pandas_split(mapping: Mapping[Any, Any]) -> tuple[Mapping[str, object], RowKeys] | None:
    """Returns the columns and the index that pandas' to_json(orient="split") wrote, or None for any other mapping."""
    index = mapping.get("index")
    if not isinstance(index, list | np.ndarray):
        index = None
    keys = mapping.keys() - {"index"}
    if keys == {"name", "data"}:  # a series
        return {"": mapping["data"]}, index
    if keys != {"columns", "data"}:
        return None
    try:
        columns = map(list, zip(*mapping["data"], strict=True))  # a frame's data is a list of rows
        return dict(zip(map(str, mapping["columns"]), columns, strict=True)), index
    except (TypeError, ValueError):
        return None


def _outer_keys_name_rows(name: str, outer: Sequence[str], inner: Sequence[str]) -> bool:
    """Says whether the outer keys of a mapping of mappings name its rows. pandas writes it either way round.

    The level that has a name such as `label` is the columns. If neither has one, the rows are the level whose keys
    look like ids, or far outnumber the keys of the other level.
    """
    if any(map(names.is_known_column_name, outer[:SAMPLE_ROWS])):
        return False
    if any(map(names.is_known_column_name, inner[:SAMPLE_ROWS])):
        return True
    has_far_more_outer = len(outer) > _ROWS_PER_COLUMN * len(inner)
    if _look_like_ids(inner):
        # pandas puts the rows inside by default. Only many more ids outside, as in {"a.png": {"0": …}}, overrule that.
        are_column_numbers = all(map(str.isdecimal, outer))  # pandas numbers the columns that have no names
        return has_far_more_outer and _look_like_ids(outer) and not are_column_numbers
    if not _look_like_ids(outer):  # both are plain words, as in {"anna": {"cat": …}}, so only their counts can tell
        return has_far_more_outer
    # Only the outer keys look like ids. They could still be columns, such as "fold1", so they must be the majority.
    if len(outer) == len(inner) > 1:
        message = f"{name} is square, and its keys ({listed(outer, 4)}) may name its rows or its columns"
        raise failure(Code.AMBIGUOUS_TABLE, f"{message}; save it as a list of rows")
    return len(outer) > len(inner)


def _look_like_ids(keys: Sequence[str]) -> bool:
    """Says whether each key has a digit or a file's suffix in it. Column names such as p0 and label_1 do not count."""
    first = keys[0] if keys else ""
    if names.is_known_column_name(first):
        return False
    if numbered := names.numbered(first):
        without_number = numbered.stem.replace("#", "")  # the stem has a # in place of the number
        if names.is_known_column_name(without_number):
            return False
    return all(re.search(r"\d|\.\w+$", key) for key in keys)
