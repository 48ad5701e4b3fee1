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
from lossctl.read.container import Arrays, Member, RowIndex

Columns = Mapping[str, object]
Keys: TypeAlias = "Sequence[object] | Array"


def from_mapping(name: str, mapping: Mapping[Any, Any], member_of: Callable[[str, object], Member]) -> Arrays:
    """The mapping's columns, with any row keys as their index. `member_of` turns a value into an array."""

    def arrays_of(columns: Columns, index: Keys | None) -> Arrays:
        members = [(key, member_of(f"{name} {quoted(key)}", values)) for key, values in columns.items()]
        arrays = Arrays(name, members)
        arrays.index = RowIndex(names.UNNAMED, index) if index is not None and len(index) else None
        return arrays

    arrays = arrays_of(*_columns(name, mapping))
    if arrays.index is None:
        arrays.keyed_by_row = lambda: arrays_of({"": list(mapping.values())}, list(mapping))
    return arrays


def _columns(name: str, mapping: Mapping[Any, Any]) -> tuple[Columns, Keys | None]:
    keys, values = [str(key) or names.UNNAMED for key in mapping], list(mapping.values())
    if split := _pandas_split(mapping):
        return split
    if values and all(isinstance(value, Mapping) and value.keys() == values[0].keys() for value in values):
        inner = list(values[0])
        if _name_rows(name, keys, list(map(str, inner))):
            return {str(column): [row[column] for row in values] for column in inner}, keys
        return {key: [column[row] for row in inner] for key, column in zip(keys, values)}, inner
    if len(keys) > 1 and _look_like_ids(keys):
        lengths = {len(value) if isinstance(value, list) else None for value in values}
        scalars = all(isinstance(value, str | int | float | None) for value in values)
        if scalars or (len(lengths) == 1 and (length := lengths.pop()) and _name_rows(name, keys, [""] * length)):
            return {"": values}, keys
    return dict(zip(keys, values)), None


def _pandas_split(mapping: Mapping[Any, Any]) -> tuple[Columns, Keys | None] | None:
    """What to_json(orient="split") writes for a frame or a series."""
    index = mapping.get("index")
    index = index if isinstance(index, list | np.ndarray) else None
    if {"name", "data"} <= mapping.keys() <= {"name", "data", "index"}:
        return {"": mapping["data"]}, index
    if not {"columns", "data"} <= mapping.keys() <= {"columns", "data", "index"}:
        return None
    try:
        values = map(list, zip(*mapping["data"], strict=True))
        return dict(zip(map(str, mapping["columns"]), values, strict=True)), index
    except (TypeError, ValueError):
        return None


def _name_rows(name: str, outer: Sequence[str], inner: Sequence[str]) -> bool:
    """Whether the outer keys name the rows. pandas writes either nesting, and columns first by default."""
    usual_outer, usual_inner = (any(map(names.is_usual, keys[:200])) for keys in (outer, inner))
    if usual_outer or usual_inner:
        return not usual_outer
    if _look_like_ids(inner):
        return len(outer) > 2 * len(inner) and not all(map(str.isdecimal, outer)) and _look_like_ids(outer)
    if not _look_like_ids(outer):
        return len(outer) > 2 * len(inner)
    if len(outer) == len(inner) > 1:
        message = f"{name} is square, and its keys ({listed(outer, 4)}) may name its rows or its columns"
        raise failure(Code.AMBIGUOUS_TABLE, f"{message}; save it as a list of rows")
    return len(outer) > len(inner)


def _look_like_ids(keys: Collection[str]) -> bool:
    """Numbers, or names with a number or a file's suffix in them, but for p0, label_1 and the like."""
    first = next(iter(keys), "")
    family = names.numbered(first)
    if names.is_usual(first) or (family and names.is_usual(family.stem.replace("#", ""))):
        return False
    return all(re.search(r"\d|\.\w+$", key) for key in keys)
