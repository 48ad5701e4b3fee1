"""Text that is read whole: a JSON document, or an array typed or pasted from Python."""

import json
from itertools import chain
from typing import Any

import numpy as np

from lossctl.core import limits
from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.errors import LossError, failure
from lossctl.read import arrow, literal
from lossctl.read.container import Arrays, Member, member, ragged_lengths, unusable
from lossctl.read.formats.json_arrays import with_arrays
from lossctl.read.formats.mappings import from_mapping
from lossctl.read.lines import as_utf8, not_utf8
from lossctl.read.nested import Malformed, to_array
from lossctl.read.operand import UNTYPED
from lossctl.read.options import ReadOptions
from lossctl.read.source import Source


def read_document(source: Source, options: ReadOptions) -> Arrays:
    """A JSON file, or a pasted array in a file."""
    too_large = f"{source.name} is over {limits.DOCUMENT_BYTES >> 30} GB, and JSON is read whole: save JSONL or NPY"
    data = bytearray()
    if (source.size or 0) > limits.DOCUMENT_BYTES:
        raise failure(Code.TOO_LARGE, too_large)
    for piece in as_utf8(source.open(), options.encoding):
        data += piece
        if len(data) > limits.DOCUMENT_BYTES:
            raise failure(Code.TOO_LARGE, too_large)
    if len(data) > arrow.WORTH_LOADING and arrow.available() and (document := with_arrays(data)) is not None:
        return from_python(source.name, document)
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        raise not_utf8(source.name, bytes(data), error.start, 1, options) from None
    del data
    return parse_text(source.name, text)


def parse_text(name: str, text: str) -> Arrays:
    """JSON, or values as Python prints them."""
    try:
        return from_python(name, json.loads(text), bare=not text.lstrip().startswith(("[", "{")))
    except LossError:
        raise
    except RecursionError:
        raise failure(Code.TOO_LARGE, f"{name}: lists are nested more than {limits.NESTING} deep") from None
    except ValueError as error:
        if "{" in text[:100] or len(text) > limits.LINE_BYTES:
            raise failure(Code.UNREADABLE, f"{name} is not valid JSON: {error}") from None
    try:
        value = literal.parse(text)
    except Malformed as error:
        raise _refusal(name, error) from None
    return from_python(name, value, bare=isinstance(value, tuple))


def from_python(name: str, value: Any, bare: bool = False) -> Arrays:
    """With `bare`, the values had no brackets, and so state no shape."""
    if isinstance(value, dict) and value.keys() == {"schema", "data"}:  # pandas' orient="table"
        value = value["data"]
    if isinstance(value, list) and value and all(isinstance(record, dict) for record in value):
        value = {key: [record.get(key) for record in value] for key in dict.fromkeys(chain.from_iterable(value))}
    if isinstance(value, dict):
        return from_mapping(name, value, member_of)
    try:
        array = to_array(value)
    except Malformed as error:
        if not (isinstance(value, list) and ragged_lengths({"": value})):
            raise _refusal(name, error) from None
        return Arrays(name, [("", member_of(name, value))])
    bare = bare and array.ndim < 2
    return Arrays(name, [("", held(array.reshape(1, -1) if bare else array))], bare)


def held(array: Array) -> Member:
    return member(array, "str" if array.dtype == object else UNTYPED)


def member_of(name: str, value: Any) -> Member:
    """A key that holds no array matters only if it is chosen."""
    try:
        array = to_array(value)
    except Malformed as error:
        refusal = _refusal(name, error)
    else:
        # float64 would merge long ids.
        exact = array.ndim == 1 and array.dtype != object and bool((abs(array) >= 2**53).any())
        if exact and isinstance(value, list) and all(type(item) is int and abs(item) < 2**63 for item in value):
            return member(np.array(value), UNTYPED)
        return held(array)

    nested = isinstance(value, list) and bool(value) and isinstance(value[0], list)
    nested = nested and not any(isinstance(row, list) and row and isinstance(row[0], str) for row in value[:100])
    return unusable(refusal, (len(value), 1) if nested else (), value)


def _refusal(name: str, error: Malformed) -> LossError:
    where = f" at {list(error.index)}" if error.index else ""
    return failure(Code.UNREADABLE, f"{name}{where}: {error}")
