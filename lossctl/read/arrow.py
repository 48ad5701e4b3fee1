"""pyarrow's arrays as NumPy's, by way of their buffers: .to_numpy() would import pandas."""

from functools import cache
from typing import Any

import numpy as np

from lossctl.core.arrays import Array, Shape
from lossctl.read.cells import ID_BYTES
from lossctl.read.table import Names, names_of

WORTH_LOADING = 2 << 20  # below this many bytes, parsing takes less time than importing pyarrow
_PROBED_SPANS = 512


@cache
def available() -> bool:
    try:
        import pyarrow  # noqa: F401
    except ImportError:
        return False
    return True


def single(column: Any) -> Any:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _view(array: Any, dtype: Any, length: int) -> Array:
    return np.frombuffer(array.buffers()[1], dtype, array.offset + length)[array.offset :]


def _bits(array: Any, buffer: int) -> Array:
    packed = np.frombuffer(array.buffers()[buffer], np.uint8)
    return np.unpackbits(packed, bitorder="little")[array.offset : array.offset + len(array)].view(bool)


def numbers(array: Any, cell: Shape = ()) -> Array | None:
    """The values, with NaN for null. None means that Python must look: ragged or null lists, or odd types."""
    from pyarrow import types

    kind, rows = array.type, len(array)
    if not rows:
        return np.empty((0, *cell))
    if cell:
        if array.null_count:
            return None
        if types.is_fixed_size_list(kind) and kind.list_size == cell[0]:
            start = array.offset * cell[0]
        elif types.is_list(kind) or types.is_large_list(kind):
            offsets = _view(array, np.int32 if types.is_list(kind) else np.int64, rows + 1)
            if (np.diff(offsets) != cell[0]).any():
                return None
            start = int(offsets[0])
        else:
            return None
        inner = numbers(array.values.slice(start, rows * cell[0]), cell[1:])
        return None if inner is None else inner.reshape(rows, *cell)
    if types.is_boolean(kind):
        values = _bits(array, 1)
    elif types.is_floating(kind) or types.is_integer(kind):
        letter = "f" if types.is_floating(kind) else "i" if types.is_signed_integer(kind) else "u"
        values = _view(array, f"{letter}{kind.bit_width // 8}", rows)
    else:
        return None
    return np.where(_bits(array, 0), values, np.nan) if array.null_count else values


def floats(text: bytes | memoryview, spans: Array) -> Array | None:
    """Converts spans of the text without copying them. None if one is no plain number.

    The last axis of `spans` has the start and the end of each.
    """
    import pyarrow as pa

    # Spans and the gaps between them alternate as strings, and the gaps are marked as null.
    offsets = np.ascontiguousarray(spans, np.int32).reshape(-1)
    valid = np.full(len(offsets) // 8 + 1, 0b01010101, np.uint8)
    strings = pa.Array.from_buffers(pa.string(), len(offsets) - 1, list(map(pa.py_buffer, (valid, offsets, text))))
    try:
        _cast(strings[:_PROBED_SPANS], pa.float64())  # a cast goes on after a failure, and each one is slow
        return _view(_cast(strings, pa.float64()), np.float64, len(strings))[::2]
    except pa.ArrowInvalid:
        return None


def _cast(array: Any, kind: Any) -> Any:
    """Array.cast would import pyarrow.compute, which takes longer than pyarrow itself."""
    import pyarrow as pa

    batch = pa.RecordBatch.from_arrays([array], [""])
    return next(pa.RecordBatchReader.from_batches(batch.schema, [batch]).cast(pa.schema({"": kind}))).column(0)


def of_range(values: Any) -> Any:
    import pyarrow as pa

    integers = np.arange(values.start, values.stop, values.step, dtype=np.int64)
    return pa.Array.from_buffers(pa.int64(), len(integers), [None, pa.py_buffer(integers)])


def is_time(kind: Any) -> bool:
    from pyarrow import types

    return bool(types.is_temporal(kind) and not types.is_interval(kind))


def as_strings(array: Any) -> Any:
    """Times and numbers as text. Python's own times have no nanoseconds, and a time zone would need its database."""
    import pyarrow as pa

    if pa.types.is_timestamp(array.type):
        array = array.view(pa.timestamp(array.type.unit))
    elif pa.types.is_float16(array.type):
        array = array.cast("float32")
    return array.cast("string")


def names(array: Any) -> Names:
    from pyarrow import types

    if types.is_dictionary(array.type) and not array.null_count:
        return Names(names(array.dictionary).names, numbers(array.indices))
    if is_time(array.type) or types.is_integer(array.type) or types.is_floating(array.type):
        return names(as_strings(array))
    if not types.is_string(array.type) or array.null_count or not len(array):
        return names_of(array.to_pylist())
    offsets = _view(array, np.int32, len(array) + 1)
    lengths = np.diff(offsets)
    if not 0 < (longest := lengths.max()) <= ID_BYTES:
        return Names(array.to_pylist())
    text = np.frombuffer(array.buffers()[2], np.uint8)[offsets[0] : offsets[-1]]
    if lengths.min() < longest:
        padded = np.zeros((len(array), longest), np.uint8)
        padded[np.arange(longest) < lengths[:, None]] = text
        text = padded
    return Names(text.reshape(-1).view(f"S{longest}"))
