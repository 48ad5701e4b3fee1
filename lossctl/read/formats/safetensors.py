"""safetensors: a JSON header, then raw little-endian arrays."""

import io
import json
from functools import partial
from typing import IO, Any

import numpy as np

from lossctl.core import limits
from lossctl.core.codes import Code
from lossctl.core.errors import LossError, failure
from lossctl.core.stored import Stored
from lossctl.read.container import Arrays, LazyArray, refused_array
from lossctl.read.formats.npy import ArrayHeader
from lossctl.read.operand import Values
from lossctl.read.source import Source

_DTYPES = {
    **{f"{kind.upper()}{size * 8}": f"<{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)},
    **{f"F{size * 8}": f"<f{size}" for size in (2, 4, 8)},
    "BOOL": "?",
    "BF16": "<u2",  # NumPy has no bfloat16, so its bits are read as integers
}


def read_safetensors(source: Source) -> Arrays:
    """Opens a safetensors file. Its first 8 bytes give the length of its header."""
    file = source.open_seekable()
    header_size = int.from_bytes(file.read(8), "little")
    data_start = 8 + header_size
    data_bytes = file.seek(0, io.SEEK_END) - data_start
    if header_size > limits.HEADER_BYTES or data_bytes < 0:
        raise failure(Code.UNREADABLE, f"{source.name} is cut short, or is not a safetensors file")
    file.seek(8)
    members = {}
    try:
        for key, entry in json.loads(file.read(header_size)).items():
            if key != "__metadata__":
                members[key] = _described_array(file, f"{key!r} in {source.name}", entry, data_start, data_bytes)
    except LossError:  # this is a ValueError too, but says more
        raise
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise failure(Code.UNREADABLE, f"{source.name} has a damaged safetensors header") from None
    return Arrays(source.name, members.items())


def _described_array(file: IO[bytes], name: str, entry: dict[str, Any], data_start: int, data_bytes: int) -> LazyArray:
    """Returns the array that one entry of the header describes, unread. Its offsets count from `data_start`."""
    shape = tuple(map(int, entry["shape"]))
    begin, end = map(int, entry["data_offsets"])
    if entry["dtype"] not in _DTYPES:
        return refused_array(failure(Code.UNREADABLE, f"{name} holds {entry['dtype']} values; save it as F32"), shape)
    header = ArrayHeader(shape, fortran=False, dtype=np.dtype(_DTYPES[entry["dtype"]]))
    has_negative_size = min(shape, default=0) < 0
    lies_within_the_data = begin >= 0 and end <= data_bytes
    if has_negative_size or not lies_within_the_data or end - begin != header.nbytes:
        raise failure(Code.UNREADABLE, f"{name} is cut short, or its header claims more than the file holds")
    dtype = "bfloat16" if entry["dtype"] == "BF16" else header.dtype.name
    return LazyArray(shape, dtype, partial(_open_values, file, header, data_start + begin))


def _open_values(file: IO[bytes], header: ArrayHeader, offset: int) -> Values:
    """Opens the array at this offset. A scalar or a piped array is loaded, and any other is read by position."""
    is_scalar = not header.shape
    came_through_a_pipe = isinstance(file, io.BytesIO)  # a short pipe is held in memory
    if not is_scalar and not came_through_a_pipe:
        return Stored(file, header.shape, header.dtype, offset)
    file.seek(offset)
    return np.frombuffer(file.read(header.nbytes), header.dtype).reshape(header.shape)
