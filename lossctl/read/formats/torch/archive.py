"""The zip file around a pickle and its storages. A storage is read by position, so memory stays flat."""

import io
import math
import struct
import zipfile
from functools import partial
from typing import IO, Any, Literal

import numpy as np

from lossctl.core import limits
from lossctl.core.arrays import Shape
from lossctl.core.codes import Code
from lossctl.core.errors import LossError, failure
from lossctl.core.stored import Stored, Strided
from lossctl.core.words import shortened
from lossctl.read.batches import joined
from lossctl.read.container import Arrays, LazyArray, array_in_memory, refused_array
from lossctl.read.formats.document import array_from_lists
from lossctl.read.formats.torch import ndarrays
from lossctl.read.formats.torch.leaves import Budget, as_nested_lists, leaves
from lossctl.read.formats.torch.pickles import BYTES_PER_OBJECT, Instance, Name, Tensor, TooManyObjects, read_pickle
from lossctl.read.operand import Values
from lossctl.read.slabs import Slabs

_DTYPES = {
    "DoubleStorage": "float64",
    "FloatStorage": "float32",
    "HalfStorage": "float16",
    "BFloat16Storage": "bfloat16",
    "BoolStorage": "bool",
    "LongStorage": "int64",
    "IntStorage": "int32",
    "ShortStorage": "int16",
    "CharStorage": "int8",
    "ByteStorage": "uint8",
    # These have no storage class, and so the tensor names its dtype.
    "uint16": "uint16",
    "uint32": "uint32",
    "uint64": "uint64",
}
# An expanded tensor repeats what is stored. Beyond these, a tiny file would take hours to score.
_MOST_VALUES_PER_BYTE = 1000
_LONGEST_AXIS = 1 << 40


def read_torch(name: str, file: IO[bytes], archive: zipfile.ZipFile) -> Arrays:
    """Opens the arrays in a file of torch.save's.

    Nested keys are joined by dots. A list of batches is joined along axis 0, and can also be taken batch by batch.
    """
    entry = next((entry for entry in archive.infolist() if entry.filename.partition("/")[2] == "data.pkl"), None)
    if entry is None:
        raise failure(Code.UNREADABLE, f"{name} was not written by torch.save")
    try:
        saved = _read_saved_objects(name, file, archive, entry)
        by_path = _Reader(name, file, archive, entry.filename.removesuffix("data.pkl")).arrays_in(saved)
    except TooManyObjects:
        most = f"{limits.PICKLE_OBJECTS:,} objects, or is nested over {limits.NESTING} deep"
        raise failure(Code.TOO_LARGE, f"{name} holds over {most}; save its lists as tensors") from None
    if not by_path:
        raise failure(Code.UNREADABLE, f"{name} holds no tensor")
    arrays = Arrays(
        name, [(path, joined(f"{path or 'the list'} in {name}", pieces)) for path, pieces in by_path.items()]
    )
    arrays.set_batches({path: pieces for path, pieces in by_path.items() if len(pieces) > 1})
    return arrays


def _read_saved_objects(name: str, file: IO[bytes], archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> object:
    """Reads the pickle, which describes what was saved and holds everything but the tensors' values."""
    if entry.file_size > limits.PICKLE_BYTES:
        size = f"over {limits.PICKLE_BYTES >> 20} MB of Python objects"
        raise failure(Code.TOO_LARGE, f"{name} holds {size}; save its arrays and lists as tensors")
    try:
        return read_pickle(_read_entry(file, archive, entry, entry.file_size))
    except (ValueError, NotImplementedError, RuntimeError, struct.error):
        raise failure(Code.UNREADABLE, f"{name} has a damaged description of its tensors") from None


def _read_entry(file: IO[bytes], archive: zipfile.ZipFile, entry: zipfile.ZipInfo, size: int) -> bytes:
    """Returns an entry's first bytes. torch.save can be told to write 0 for each checksum, which zipfile refuses."""
    if entry.CRC == 0 and entry.compress_type == zipfile.ZIP_STORED:
        file.seek(_data_offset(file, entry))
        return file.read(min(size, entry.file_size))
    with archive.open(entry) as stream:
        return stream.read(size)


def _data_offset(file: IO[bytes], entry: zipfile.ZipInfo) -> int:
    """Returns where an entry's data starts: after a header of 30 bytes, which ends with the lengths of two fields."""
    file.seek(entry.header_offset + 26)
    name_length, extra_length = struct.unpack("<HH", file.read(4))
    return int(entry.header_offset + 30 + name_length + extra_length)


class _Reader:
    """Turns the pickle's stand-ins into arrays. `folder` is the one in the zip file that holds all its entries."""

    def __init__(self, name: str, file: IO[bytes], archive: zipfile.ZipFile, folder: str) -> None:
        self._name, self._file, self._archive, self._folder = name, file, archive, folder
        self._size = file.seek(0, io.SEEK_END)
        self._budget = Budget()
        try:
            byte_order = _read_entry(file, archive, archive.getinfo(folder + "byteorder"), len("little"))
        except (KeyError, NotImplementedError, RuntimeError, struct.error):
            byte_order = b"little"
        self._byte_order: Literal["<", ">"] = ">" if byte_order == b"big" else "<"

    def arrays_in(self, saved: object) -> dict[str, list[LazyArray]]:
        """Returns the array at each path or, in a list of batches, the array of each batch."""
        return {
            path: [self._member(path, value) for value in values] for path, values in leaves("", [saved], self._budget)
        }

    def _member(self, path: str, value: object) -> LazyArray:
        """Turns one saved value into an array. One that is refused is an error only if it is chosen."""
        title = f"'{shortened(path)}' in {self._name}" if path else self._name
        try:
            if isinstance(value, Tensor):
                return self._tensor(title, value)
            if isinstance(value, Instance):
                return self._numpy_array(title, value)
        except LossError as refusal:
            return refused_array(refusal)
        except (TypeError, ValueError, KeyError, IndexError, AttributeError, OverflowError, struct.error):
            raise failure(Code.UNREADABLE, f"{title} is damaged") from None
        return array_from_lists(title, as_nested_lists(value, self._budget))

    def _numpy_array(self, title: str, instance: Instance) -> LazyArray:
        """Rebuilds a NumPy array, and refuses any other object."""
        module, name = instance.constructor if isinstance(instance.constructor, Name) else ("", "Python")
        if not module.startswith("numpy") or name not in ("_reconstruct", "_frombuffer"):
            message = f"{title} is a {shortened(name)} object, which lossctl never runs; save plain tensors"
            raise failure(Code.UNREADABLE, message)
        description: Any = instance.state or instance.args
        try:
            array = ndarrays.from_state(description) if name == "_reconstruct" else ndarrays.from_buffer(*description)
        except ndarrays.UnsupportedDtype:
            raise failure(Code.UNREADABLE, f"{title} holds no plain numbers or text") from None
        if array.dtype == object:  # as pandas gives its text
            return array_from_lists(title, as_nested_lists(array.tolist(), self._budget))
        self._budget.spend(array.nbytes // BYTES_PER_OBJECT)
        return array_in_memory(array)

    def _tensor(self, title: str, tensor: Tensor) -> LazyArray:
        """Checks that a tensor lies within its storage, and returns it unread."""
        shape, strides = tensor.shape, tensor.strides
        kind = (tensor.dtype or tensor.storage.kind).name
        if kind not in _DTYPES:
            raise failure(Code.UNREADABLE, f"{title} holds {shortened(kind)} values; save it with .float()")
        dtype = np.dtype("uint16" if _DTYPES[kind] == "bfloat16" else _DTYPES[kind]).newbyteorder(self._byte_order)
        start, stored_bytes = self._storage(tensor.storage.key)
        last_value = tensor.offset + sum((length - 1) * stride for length, stride in zip(shape, strides))
        if all(shape) and (last_value + 1) * dtype.itemsize > stored_bytes:
            raise ValueError("the tensor reaches beyond its storage")
        most_values = max(limits.BROADCAST_VALUES, _MOST_VALUES_PER_BYTE * stored_bytes)
        if math.prod(shape) > most_values or max(shape, default=0) >= _LONGEST_AXIS:
            raise failure(Code.TOO_LARGE, f"{title} repeats a few values {math.prod(shape):,} times")
        offset = start + tensor.offset * dtype.itemsize
        return LazyArray(shape, _DTYPES[kind], partial(self._values, shape, dtype, offset, strides))

    def _storage(self, key: str) -> tuple[int, int]:
        """Returns where a storage's bytes start in the file, and how many there are."""
        entry = self._archive.getinfo(f"{self._folder}data/{key}")
        if entry.compress_type != zipfile.ZIP_STORED:
            raise failure(Code.UNREADABLE, f"{self._name} was compressed after torch.save wrote it")
        start = _data_offset(self._file, entry)
        if start + entry.file_size > self._size:
            raise ValueError("the storage reaches beyond the file")
        return start, entry.file_size

    def _values(self, shape: Shape, dtype: np.dtype[Any], offset: int, strides: Shape) -> Values:
        """Opens a tensor whose first value is `offset` bytes into the file. Its strides count values."""
        if not all(shape):
            return np.empty(shape, dtype)
        if isinstance(self._file, io.BytesIO):
            return np.ndarray(shape, dtype, self._file.getvalue(), offset, [step * dtype.itemsize for step in strides])
        if shape and _is_contiguous(shape, strides):
            return Stored(self._file, shape, dtype, offset)
        if shape and _is_contiguous(shape[::-1], strides[::-1]):
            return Slabs(Stored(self._file, shape, dtype, offset, fortran=True))
        return Strided(self._file, shape, dtype, offset, strides)


def _is_contiguous(shape: Shape, strides: Shape) -> bool:
    """Says whether the values follow each other in C order, with no gaps."""
    return all(size == 1 or strides[axis] == math.prod(shape[axis + 1 :]) for axis, size in enumerate(shape))
