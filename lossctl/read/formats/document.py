"""Text that is read whole: a JSON document, or an array typed or pasted from Python."""

import json
from typing import Any

import numpy as np

from lossctl.core import limits
from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.errors import LossError, failure
from lossctl.read import arrow, literal
from lossctl.read.container import SAMPLE_ROWS, Arrays, LazyArray, array_in_memory, refused_array
from lossctl.read.formats.json_arrays import EXACT_INTEGERS, parse_with_numpy_arrays
from lossctl.read.formats.mappings import from_mapping
from lossctl.read.lines import as_utf8, not_utf8
from lossctl.read.nested import Malformed, columns_of, to_array
from lossctl.read.operand import UNTYPED
from lossctl.read.options import ReadOptions
from lossctl.read.source import Source

_LARGEST_INT64 = 2**63 - 1
_GLANCE = 100  # this many characters or rows show what kind of thing a value is meant to be


def read_document(source: Source, options: ReadOptions) -> Arrays:
    """Opens a JSON file, or a file with an array pasted into it. A large one is first tried in a faster way."""
    too_large = f"{source.name} is over {limits.DOCUMENT_BYTES >> 30} GB, and JSON is read whole: save JSONL or NPY"
    data = bytearray()
    if (source.size or 0) > limits.DOCUMENT_BYTES:
        raise failure(Code.TOO_LARGE, too_large)
    for piece in as_utf8(source.open(), options.encoding):
        data += piece
        if len(data) > limits.DOCUMENT_BYTES:  # a pipe or a compressed file shows its size only now
            raise failure(Code.TOO_LARGE, too_large)
    if len(data) > arrow.WORTH_LOADING and arrow.available():
        document = parse_with_numpy_arrays(data)
        if document is not None:
            return from_python(source.name, document)
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        raise not_utf8(source.name, bytes(data), error.start, first_line=1, options=options) from None
    del data  # frees the bytes before parsing takes more memory
    return parse_text(source.name, text)


def parse_text(name: str, text: str) -> Arrays:
    """Parses JSON or, failing that, values as Python prints them."""
    try:
        return from_python(name, json.loads(text), lacks_brackets=not text.lstrip().startswith(("[", "{")))
    except LossError:  # this is a ValueError too, but not one of syntax
        raise
    except RecursionError:
        raise failure(Code.TOO_LARGE, f"{name}: lists are nested more than {limits.NESTING} deep") from None
    except ValueError as error:
        could_be_pasted = "{" not in text[:_GLANCE] and len(text) <= limits.LINE_BYTES
        if not could_be_pasted:
            raise failure(Code.UNREADABLE, f"{name} is not valid JSON: {error}") from None
    try:
        value = literal.parse(text)
    except Malformed as error:
        raise _malformed_error(name, error) from None
    return from_python(name, value, lacks_brackets=isinstance(value, tuple))


def from_python(name: str, value: Any, lacks_brackets: bool = False) -> Arrays:
    """Opens parsed values: records or a dict as named columns, and nested lists as one array.

    `lacks_brackets` says that the text was like 1,2,3. Such values are read as one row, though they may mean a column.
    """
    content = _without_wrapper(value)
    if _are_records(content):
        return from_mapping(name, columns_of(content), array_from_lists)
    if isinstance(content, dict):
        return from_mapping(name, content, array_from_lists)
    return _from_nested_lists(name, content, lacks_brackets)


def _without_wrapper(value: Any) -> Any:
    """Returns the records in a dict that only wraps them, with a schema or a few remarks. Any other value stays."""
    is_pandas_table = isinstance(value, dict) and value.keys() == {"schema", "data"}  # from orient="table"
    content = value["data"] if is_pandas_table else value
    if isinstance(content, dict):
        return _records_within(content) or content
    return content


def _from_nested_lists(name: str, value: Any, lacks_brackets: bool) -> Arrays:
    """Opens nested lists, or a lone value, as one array under the name ''."""
    try:
        array = to_array(value)
    except Malformed as error:
        first_rows = value[:SAMPLE_ROWS] if isinstance(value, list) else []
        row_lengths = {len(row) for row in first_rows if isinstance(row, list)}
        if len(row_lengths) < 2:
            raise _malformed_error(name, error) from None
        # Lists of different lengths make no array, but are kept, since a loss over sequences can take them.
        return Arrays(name, [("", _lists_that_make_no_array(name, value, error))])
    if lacks_brackets and array.ndim < 2:
        return Arrays(name, [("", _untyped_array(array.reshape(1, -1)))], lacks_brackets=True)
    return Arrays(name, [("", _untyped_array(array))])


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(record, dict) for record in value)


def _records_within(document: dict[str, Any]) -> Any:
    """Returns the records in a document such as {"model": "a", "rows": [{…}, {…}]}, or None if it is not like that.

    There must be one list of records, and it must be longer than any other list.
    """
    record_lists = [value for value in document.values() if _are_records(value)]
    if len(record_lists) != 1:
        return None
    (records,) = record_lists
    others = (value for value in document.values() if isinstance(value, list | np.ndarray) and value is not records)
    return records if all(len(other) < len(records) for other in others) else None


def array_from_lists(name: str, value: Any) -> LazyArray:
    """Returns a Python value as an array. One that makes no array is an error only if it is chosen."""
    try:
        array = to_array(value)
    except Malformed as error:
        return _lists_that_make_no_array(name, value, error)
    if _are_long_ids(value, array):
        return array_in_memory(np.array(value), UNTYPED)
    return _untyped_array(array)


def _lists_that_make_no_array(name: str, value: Any, error: Malformed) -> LazyArray:
    """Returns an entry that raises the error if it is opened as an array, and keeps the lists as they are."""
    # Rows of different lengths have no true shape. They get (rows, 1), so that they show as a column of lists.
    shape = (len(value), 1) if _are_rows_of_numbers(value) else ()
    return refused_array(_malformed_error(name, error), shape, lists=value)


def _untyped_array(array: Array) -> LazyArray:
    return array_in_memory(array, "str" if array.dtype == object else UNTYPED)


def _are_long_ids(value: Any, array: Array) -> bool:
    """Says whether a list holds integers that fit in int64, but are too long for `array`, its copy in float64."""
    if not isinstance(value, list) or array.ndim != 1 or array.dtype == object:
        return False
    if not (abs(array) >= EXACT_INTEGERS).any():
        return False
    return all(type(item) is int and abs(item) <= _LARGEST_INT64 for item in value)


def _are_rows_of_numbers(value: Any) -> bool:
    """Says whether a value that makes no array is a list of lists, none of which starts with text."""
    if not (isinstance(value, list) and value and isinstance(value[0], list)):
        return False
    first_items = (row[0] for row in value[:_GLANCE] if isinstance(row, list) and row)
    return not any(isinstance(item, str) for item in first_items)


def _malformed_error(name: str, error: Malformed) -> LossError:
    where = f" at {list(error.index)}" if error.index else ""
    return failure(Code.UNREADABLE, f"{name}{where}: {error}")
