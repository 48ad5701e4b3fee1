"""Turns pyarrow's arrays into NumPy's by way of their buffers: .to_numpy() would import pandas."""

from functools import cache
from typing import Any

import numpy as np

from lossctl.core.arrays import Array, Shape
from lossctl.read.cells import ID_BYTES
from lossctl.read.table import TextColumn, text_column_of

WORTH_LOADING = 2 << 20  # below this many bytes, parsing takes less time than importing pyarrow
_PROBED_SPANS = 512  # enough to show text that is no numbers, and quick even then
_VALIDITY, _VALUES, _CHARACTERS = range(3)  # the buffers of an array


@cache
def available() -> bool:
    """Says whether pyarrow, which is optional, can be imported."""
    try:
        import pyarrow  # noqa: F401
    except ImportError:
        return False
    return True


def as_one_array(column: Any) -> Any:
    """Returns a table's column as one array, and copies it only if it is in several chunks."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _view_values(array: Any, dtype: Any, length: int) -> Array:
    """Views the buffer that holds an array's values or, for lists and strings, their offsets."""
    return np.frombuffer(array.buffers()[_VALUES], dtype, array.offset + length)[array.offset :]


def _unpack_bits(array: Any, buffer: int) -> Array:
    """Unpacks a buffer that has one bit for each row."""
    packed = np.frombuffer(array.buffers()[buffer], np.uint8)
    return np.unpackbits(packed, bitorder="little")[array.offset : array.offset + len(array)].view(bool)


def numbers(array: Any, row_shape: Shape = ()) -> Array | None:
    """Returns a pyarrow array as (rows, *row_shape), with NaN for null, or None unless it is numbers of that shape."""
    from pyarrow import types

    arrow_type, rows = array.type, len(array)
    if not rows:
        return np.empty((0, *row_shape))
    if row_shape:
        return _list_values(array, row_shape)
    if types.is_boolean(arrow_type):
        values = _unpack_bits(array, _VALUES)
    elif types.is_floating(arrow_type):
        values = _view_values(array, f"float{arrow_type.bit_width}", rows)
    elif types.is_integer(arrow_type):
        values = _view_values(array, str(arrow_type), rows)  # NumPy has the same names, from int8 to uint64
    else:
        return None
    return np.where(_unpack_bits(array, _VALIDITY), values, np.nan) if array.null_count else values


def _list_values(array: Any, row_shape: Shape) -> Array | None:
    """Returns an array of lists as (rows, *row_shape), or None unless every list has that shape."""
    from pyarrow import types

    arrow_type, rows, length = array.type, len(array), row_shape[0]
    if array.null_count:
        return None
    # The items of all the lists lie end to end in `array.values`, and those of the first row begin at `start`.
    if types.is_fixed_size_list(arrow_type) and arrow_type.list_size == length:
        start = array.offset * length
    elif types.is_list(arrow_type) or types.is_large_list(arrow_type):
        offsets = _view_values(array, np.int32 if types.is_list(arrow_type) else np.int64, rows + 1)
        if (np.diff(offsets) != length).any():
            return None
        start = int(offsets[0])
    else:
        return None
    items = numbers(array.values.slice(start, rows * length), row_shape[1:])
    return None if items is None else items.reshape(rows, *row_shape)


def floats(text: bytes | memoryview, spans: Array) -> Array | None:
    """Parses spans of the text as floats, without copying them. Returns None if one is not a number.

    `spans` has the shape (spans, 2): the start and the end of each, in bytes.
    """
    import pyarrow as pa

    # Spans and the gaps between them alternate as strings, and the gaps are marked as null.
    offsets = np.ascontiguousarray(spans, np.int32).reshape(-1)
    every_other_bit = np.full(len(offsets) // 8 + 1, 0b01010101, np.uint8)
    buffers = [pa.py_buffer(buffer) for buffer in (every_other_bit, offsets, text)]  # validity comes first
    strings = pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)
    try:
        _cast(strings[:_PROBED_SPANS], pa.float64())  # a short trial, since pyarrow goes on slowly past each bad span
        numbers_and_gaps = _view_values(_cast(strings, pa.float64()), np.float64, len(strings))
        return numbers_and_gaps[::2]
    except pa.ArrowInvalid:
        return None


def _cast(array: Any, arrow_type: Any) -> Any:
    """Casts by way of a record batch, since Array.cast would import pyarrow.compute, which is slow to load."""
    import pyarrow as pa

    batch = pa.RecordBatch.from_arrays([array], [""])
    return next(pa.RecordBatchReader.from_batches(batch.schema, [batch]).cast(pa.schema({"": arrow_type}))).column(0)


def range_array(values: Any) -> Any:
    """Returns a range as an array of pyarrow's. pyarrow.array would import pandas."""
    import pyarrow as pa

    integers = np.arange(values.start, values.stop, values.step, dtype=np.int64)
    return pa.Array.from_buffers(pa.int64(), len(integers), [None, pa.py_buffer(integers)])


def is_time(arrow_type: Any) -> bool:
    from pyarrow import types

    return bool(types.is_temporal(arrow_type) and not types.is_interval(arrow_type))


def as_strings(array: Any) -> Any:
    """Casts a pyarrow array of times or numbers to text. Unlike Python's times, this keeps any nanoseconds."""
    import pyarrow as pa

    if pa.types.is_timestamp(array.type):  # drops the time zone, which would need a database of them
        array = array.view(pa.timestamp(array.type.unit))
    elif pa.types.is_float16(array.type):  # pyarrow would write a float16 with as many digits as a float64
        array = array.cast("float32")
    return array.cast("string")


def text_column(array: Any) -> TextColumn:
    """Returns a pyarrow array of any type as a column of text."""
    from pyarrow import types

    if types.is_dictionary(array.type) and not array.null_count:  # a null has no index into the dictionary
        return TextColumn(text_column(array.dictionary).texts, codes=numbers(array.indices))
    if is_time(array.type) or types.is_integer(array.type) or types.is_floating(array.type):
        return text_column(as_strings(array))
    if types.is_string(array.type) and len(array) and not array.null_count:
        return _fixed_width_texts(array)
    return text_column_of(array.to_pylist())  # the slow way, through Python's values


def _fixed_width_texts(array: Any) -> TextColumn:
    """Pads pyarrow's strings into one NumPy array of bytes. If one is very long, all become Python's strings."""
    offsets = _view_values(array, np.int32, len(array) + 1)
    lengths = np.diff(offsets)
    longest = lengths.max()
    if not 0 < longest <= ID_BYTES:  # 0 means that all are empty, and NumPy cannot view bytes as a width of 0
        return TextColumn(array.to_pylist())
    text = np.frombuffer(array.buffers()[_CHARACTERS], np.uint8)[offsets[0] : offsets[-1]]
    if lengths.min() < longest:
        padded = np.zeros((len(array), longest), np.uint8)
        is_within_string = np.arange(longest) < lengths[:, None]
        padded[is_within_string] = text
        text = padded
    return TextColumn(text.reshape(-1).view(f"S{longest}"))
