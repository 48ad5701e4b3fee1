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
    "BF16": "<u2",
}


def read_safetensors(source: Source) -> Arrays:
    """Opens a safetensors file. Its first 8 bytes give the length of its header."""
    file = source.open_seekable()
    header_size = int.from_bytes(file.read(8), "little")
    start = 8 + header_size
    available = file.seek(0, io.SEEK_END) - start
    if header_size > limits.HEADER_BYTES or available < 0:
        raise failure(Code.UNREADABLE, f"{source.name} is cut short, or is not a safetensors file")
    file.seek(8)
    members = {}
    try:
        for key, entry in json.loads(file.read(header_size)).items():
            if key != "__metadata__":
                members[key] = _member(file, f"{key!r} in {source.name}", entry, start, available)
    except LossError:
        raise
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise failure(Code.UNREADABLE, f"{source.name} has a damaged safetensors header") from None
    return Arrays(source.name, members.items())


def _member(file: IO[bytes], name: str, entry: dict[str, Any], start: int, available: int) -> LazyArray:
    """Returns the array that one entry of the header describes. The data has `available` bytes, from `start` on."""
    shape = tuple(map(int, entry["shape"]))
    first, last = map(int, entry["data_offsets"])
    if entry["dtype"] not in _DTYPES:
        return refused_array(failure(Code.UNREADABLE, f"{name} holds {entry['dtype']} values; save it as F32"), shape)
    header = ArrayHeader(shape, fortran=False, dtype=np.dtype(_DTYPES[entry["dtype"]]))
    if min([first, *shape]) < 0 or last - first != header.nbytes or last > available:
        raise failure(Code.UNREADABLE, f"{name} is cut short, or its header claims more than the file holds")
    dtype = "bfloat16" if entry["dtype"] == "BF16" else header.dtype.name
    return LazyArray(shape, dtype, partial(_values, file, header, start + first))


def _values(file: IO[bytes], header: ArrayHeader, offset: int) -> Values:
    """Returns an array that is read by position if it is in a real file, and else one in memory."""
    if header.shape and not isinstance(file, io.BytesIO):
        return Stored(file, header.shape, header.dtype, offset)
    file.seek(offset)
    return np.frombuffer(file.read(header.nbytes), header.dtype).reshape(header.shape)
