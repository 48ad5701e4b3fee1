"""Text that is read whole: a JSON document, or an array typed or pasted from Python."""

from __future__ import annotations

import json
from itertools import chain
from typing import Any

import numpy as np

from lossctl.core import limits
from lossctl.core.arrays import Array
from lossctl.core.diagnostics import LossError, failure
from lossctl.core.words import quoted
from lossctl.read import arrow, literal
from lossctl.read.container import Arrays, Member, RowIndex, member
from lossctl.read.formats.json_arrays import with_arrays
from lossctl.read.lines import ReadOptions, as_utf8, not_utf8
from lossctl.read.names import UNNAMED
from lossctl.read.nested import Malformed, to_array
from lossctl.read.source import Source


def read_document(source: Source, options: ReadOptions) -> Arrays:
    too_large = f"{source.name} is over {limits.DOCUMENT_BYTES >> 30} GB, and JSON is read whole: save JSONL or NPY"
    data = bytearray()
    if (source.size or 0) > limits.DOCUMENT_BYTES:
        raise failure("too-large", too_large)
    for piece in as_utf8(source.open(), options.encoding):
        data += piece
        if len(data) > limits.DOCUMENT_BYTES:
            raise failure("too-large", too_large)
    if len(data) > arrow.WORTH_LOADING and arrow.available() and (document := with_arrays(data)) is not None:
        return from_python(source.name, document)
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        raise not_utf8(source.name, bytes(data), error.start, 1, options) from None
    del data
    return parse_text(source.name, text)


def parse_text(name: str, text: str) -> Arrays:
    try:
        return from_python(name, json.loads(text), bare=not text.lstrip().startswith(("[", "{")))
    except LossError:
        raise
    except RecursionError:
        raise failure("too-large", f"{name}: lists are nested more than {limits.NESTING} deep") from None
    except ValueError as error:
        if "{" in text[:100] or len(text) > limits.LINE_BYTES:
            raise failure("unreadable", f"{name} is not valid JSON: {error}") from None
    try:
        value = literal.parse(text)
    except Malformed as error:
        raise _refusal(name, error) from None
    return from_python(name, value, bare=isinstance(value, tuple))


def from_python(name: str, value: Any, bare: bool = False) -> Arrays:
    """With `bare`, the values had no brackets, and so state no shape."""
    if isinstance(value, list) and value and all(isinstance(record, dict) for record in value):
        value = {key: [record.get(key) for record in value] for key in dict.fromkeys(chain.from_iterable(value))}
    if isinstance(value, dict):
        columns, index = _columns(value)
        arrays = Arrays(name, {key: _member(f"{name} {quoted(key)}", item) for key, item in columns.items()})
        arrays.index = RowIndex(UNNAMED, list(index)) if isinstance(index, list | np.ndarray) and len(index) else None
        return arrays
    try:
        array = to_array(value)
    except Malformed as error:
        raise _refusal(name, error) from None
    bare = bare and array.ndim < 2
    return Arrays(name, {"": held(array.reshape(1, -1) if bare else array)}, bare)


def _columns(document: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    """The columns and any index. pandas' to_json by default writes each column as an object keyed by the index."""
    if {"columns", "data"} <= document.keys() <= {"columns", "data", "index"}:
        try:
            values = map(list, zip(*document["data"], strict=True))
            return dict(zip(map(str, document["columns"]), values, strict=True)), document.get("index")
        except (TypeError, ValueError):
            return document, None
    columns = list(document.values())
    if columns and all(isinstance(column, dict) and list(column) == list(columns[0]) for column in columns):
        return {key: list(column.values()) for key, column in document.items()}, list(columns[0])
    return document, None


def held(array: Array) -> Member:
    return member(array, "str" if array.dtype == object else "json")


def _member(name: str, value: Any) -> Member:
    """A key that holds no array matters only if it is chosen."""
    try:
        array = to_array(value)
    except Malformed as error:
        refusal = _refusal(name, error)
    else:
        # float64 would merge long ids.
        exact = array.ndim == 1 and array.dtype != object and bool((abs(array) >= 2**53).any())
        if exact and isinstance(value, list) and all(type(item) is int and abs(item) < 2**63 for item in value):
            return member(np.array(value), "json")
        return held(array)

    def refuse() -> Array:
        raise refusal

    rows = isinstance(value, list) and bool(value)
    return Member((len(value), 1) if rows and isinstance(value[0], list) else (), "unusable", refuse)


def _refusal(name: str, error: Malformed) -> LossError:
    where = f" at {list(error.index)}" if error.index else ""
    return failure("unreadable", f"{name}{where}: {error}")
