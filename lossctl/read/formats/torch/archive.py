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
_LOCAL_HEADER_BYTES = 30  # before each entry of a zip file


def read_torch(name: str, file: IO[bytes], archive: zipfile.ZipFile) -> Arrays:
    """Opens the arrays in a file of torch.save's.

    Nested keys are joined by dots. A list of batches is joined along axis 0, and can also be taken batch by batch.
    """
    pickle_path = next((path for path in archive.namelist() if path.partition("/")[2] == "data.pkl"), None)
    if pickle_path is None:
        raise failure(Code.UNREADABLE, f"{name} was not written by torch.save")
    try:
        batches_by_path = _TorchFile(name, file, archive, folder=pickle_path.removesuffix("data.pkl")).find_arrays()
    except TooManyObjects:
        most = f"{limits.PICKLE_OBJECTS:,} objects, or is nested over {limits.NESTING} deep"
        raise failure(Code.TOO_LARGE, f"{name} holds over {most}; save its lists as tensors") from None
    if not batches_by_path:
        raise failure(Code.UNREADABLE, f"{name} holds no tensor")
    members = [(path, joined(f"{path or 'the list'} in {name}", batches)) for path, batches in batches_by_path.items()]
    arrays = Arrays(name, members)
    arrays.set_batches({path: batches for path, batches in batches_by_path.items() if len(batches) > 1})
    return arrays


def _data_offset(file: IO[bytes], entry: zipfile.ZipInfo) -> int:
    """Returns where a zip entry's data starts: after its local header, its name and its extra field."""
    file.seek(entry.header_offset + _LOCAL_HEADER_BYTES - 4)  # the header ends in two lengths, of 2 bytes each
    name_length, extra_length = struct.unpack("<HH", file.read(4))
    return int(entry.header_offset + _LOCAL_HEADER_BYTES + name_length + extra_length)


class _TorchFile:
    """Finds the arrays in the zip file, all of whose entries are in `folder`."""

    def __init__(self, name: str, file: IO[bytes], archive: zipfile.ZipFile, folder: str) -> None:
        """Notes the file's size and byte order. `name` is what messages call it."""
        self._name, self._file, self._archive, self._folder = name, file, archive, folder
        self._file_size = file.seek(0, io.SEEK_END)
        self._budget = Budget()
        try:
            byte_order = self._read_entry(archive.getinfo(folder + "byteorder"), len("little"))
        except (KeyError, NotImplementedError, RuntimeError, struct.error):  # older files do not state it
            byte_order = b"little"
        self._byte_order: Literal["<", ">"] = ">" if byte_order == b"big" else "<"

    def find_arrays(self) -> dict[str, list[LazyArray]]:
        """Returns a list for each path, such as `outputs.logits`: its one array, or its array in each batch."""
        paths_and_values = leaves("", [self._read_saved_object()], self._budget)
        return {path: [self._as_array(path, value) for value in values] for path, values in paths_and_values}

    def _read_saved_object(self) -> object:
        """Reads the pickle, which describes what was saved and holds everything but the tensors' values."""
        entry = self._archive.getinfo(self._folder + "data.pkl")
        if entry.file_size > limits.PICKLE_BYTES:
            size = f"over {limits.PICKLE_BYTES >> 20} MB of Python objects"
            raise failure(Code.TOO_LARGE, f"{self._name} holds {size}; save its arrays and lists as tensors")
        try:
            return read_pickle(self._read_entry(entry, entry.file_size))
        except (ValueError, NotImplementedError, RuntimeError, struct.error):
            raise failure(Code.UNREADABLE, f"{self._name} has a damaged description of its tensors") from None

    def _read_entry(self, entry: zipfile.ZipInfo, size: int) -> bytes:
        """Returns up to `size` bytes from the start of an entry."""
        lacks_checksum = entry.CRC == 0  # torch.save can be told to write none, and zipfile refuses that
        if lacks_checksum and entry.compress_type == zipfile.ZIP_STORED:
            self._file.seek(_data_offset(self._file, entry))
            return self._file.read(min(size, entry.file_size))
        with self._archive.open(entry) as stream:
            return stream.read(size)

    def _as_array(self, path: str, value: object) -> LazyArray:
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
        """Rebuilds a NumPy array, which a pickle describes as a call of one of two functions, and refuses all else."""
        unnamed = Name(module="", name="Python")  # so that the message says "a Python object"
        module, name = instance.constructor if isinstance(instance.constructor, Name) else unnamed
        if not module.startswith("numpy") or name not in ("_reconstruct", "_frombuffer"):
            message = f"{title} is a {shortened(name)} object, which lossctl never runs; save plain tensors"
            raise failure(Code.UNREADABLE, message)
        description: Any = instance.state or instance.args  # _reconstruct has it in its state, _frombuffer in its args
        try:
            array = ndarrays.from_state(description) if name == "_reconstruct" else ndarrays.from_buffer(*description)
        except ndarrays.UnsupportedDtype:
            raise failure(Code.UNREADABLE, f"{title} holds no plain numbers or text") from None
        if array.dtype == object:  # as pandas gives its text
            return array_from_lists(title, as_nested_lists(array.tolist(), self._budget))
        self._budget.spend(array.nbytes // BYTES_PER_OBJECT)  # a pickle can have the same bytes copied many times
        return array_in_memory(array)

    def _tensor(self, title: str, tensor: Tensor) -> LazyArray:
        """Returns a tensor unread, after checking that it lies within its storage and is of a sane size."""
        torch_type = (tensor.dtype or tensor.storage.kind).name
        if torch_type not in _DTYPES:
            raise failure(Code.UNREADABLE, f"{title} holds {shortened(torch_type)} values; save it with .float()")
        dtype_name = _DTYPES[torch_type]
        numpy_name = "uint16" if dtype_name == "bfloat16" else dtype_name  # NumPy can only hold bfloat16's bits
        dtype = np.dtype(numpy_name).newbyteorder(self._byte_order)

        storage_start, storage_bytes = self._locate_storage(tensor.storage.key)
        _require_to_fit_storage(title, tensor, dtype.itemsize, storage_bytes)
        offset = storage_start + tensor.offset * dtype.itemsize
        open_values = partial(self._open_tensor, tensor.shape, dtype, offset, tensor.strides)
        return LazyArray(tensor.shape, dtype_name, open_values)

    def _locate_storage(self, key: str) -> tuple[int, int]:
        """Returns where a storage's bytes start in the file, and how many there are."""
        entry = self._archive.getinfo(f"{self._folder}data/{key}")
        if entry.compress_type != zipfile.ZIP_STORED:
            raise failure(Code.UNREADABLE, f"{self._name} was compressed after torch.save wrote it")
        start = _data_offset(self._file, entry)
        if start + entry.file_size > self._file_size:
            raise ValueError("the storage reaches beyond the file")
        return start, entry.file_size

    def _open_tensor(self, shape: Shape, dtype: np.dtype[Any], offset: int, strides: Shape) -> Values:
        """Opens a tensor whose first value is `offset` bytes into the file. Its strides count values."""
        if 0 in shape:
            return np.empty(shape, dtype)
        if isinstance(self._file, io.BytesIO):  # the file came through a short pipe, and is in memory
            return np.ndarray(shape, dtype, self._file.getvalue(), offset, [step * dtype.itemsize for step in strides])
        is_scalar = not shape  # Stored needs an axis, so a scalar is left to Strided
        if not is_scalar and _is_contiguous(shape, strides):
            return Stored(self._file, shape, dtype, offset)
        if not is_scalar and _is_contiguous(shape[::-1], strides[::-1]):  # transposed, and so in Fortran order
            return Slabs(Stored(self._file, shape, dtype, offset, fortran=True))
        return Strided(self._file, shape, dtype, offset, strides)


def _require_to_fit_storage(title: str, tensor: Tensor, value_bytes: int, storage_bytes: int) -> None:
    """Raises ValueError if a tensor reaches beyond its storage, and refuses one that is far larger than its storage."""
    shape = tensor.shape
    value_count = math.prod(shape)
    last_index = tensor.offset + sum((length - 1) * stride for length, stride in zip(shape, tensor.strides))
    if value_count > 0 and (last_index + 1) * value_bytes > storage_bytes:
        raise ValueError("the tensor reaches beyond its storage")
    # A stride of 0 repeats values, so a tensor within its storage can still have any size.
    most_values = max(limits.BROADCAST_VALUES, _MOST_VALUES_PER_BYTE * storage_bytes)
    if value_count > most_values or max(shape, default=0) >= _LONGEST_AXIS:
        raise failure(Code.TOO_LARGE, f"{title} repeats a few values {value_count:,} times")


def _is_contiguous(shape: Shape, strides: Shape) -> bool:
    """Says whether the values follow each other in C order, with no gaps."""
    return all(size == 1 or strides[axis] == math.prod(shape[axis + 1 :]) for axis, size in enumerate(shape))
