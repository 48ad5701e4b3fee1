"""NPY and NPZ. Nothing is ever unpickled."""

import math
import posixpath
from collections.abc import Iterator
from functools import partial
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from lossctl.core.arrays import Array, Index, Shape
from lossctl.core.codes import Code
from lossctl.core.errors import LossError, failure
from lossctl.core.stored import Stored, extent
from lossctl.read.container import UNUSABLE, Arrays, LazyArray
from lossctl.read.operand import Stream, Values
from lossctl.read.slabs import Slabs
from lossctl.read.source import Source

if TYPE_CHECKING:
    import zipfile

_LOADED_BYTES = 1 << 20  # smaller arrays are simply read whole
_IMPOSSIBLE_BYTES = 1 << 60  # no file is this large, and offsets beyond it would overflow


class ArrayHeader(NamedTuple):
    """What a file says about the array whose bytes follow."""

    shape: Shape
    fortran: bool
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def read_npy(source: Source) -> Arrays:
    """Opens an NPY file, as one array under the name ''."""
    stream = source.open()
    header = _read_header(stream, source.name)
    require_usable(header.dtype, source.name)
    if source.size is not None and not source.is_compressed:  # otherwise the size is checked as it is read
        _require_size(header, source.size - stream.tell(), source.name)
    values = _values_of(stream, header, source.name, is_file=source.is_file)
    return Arrays(source.name, [("", LazyArray(header.shape, header.dtype.name, lambda: values))])


def read_npz(source: Source, archive: "zipfile.ZipFile", entries: list[str]) -> Arrays:
    """Opens the arrays among these entries of a zip file. The name of a zipped folder is no part of their keys."""

    def open_entry(entry: "zipfile.ZipInfo", name: str) -> tuple[IO[bytes], ArrayHeader]:
        """Returns a stream that stands at the start of the entry's values, and the header that it has read."""
        try:
            stream = archive.open(entry)  # streamed, so that its checksum is verified
        except (NotImplementedError, RuntimeError, ValueError) as error:
            raise failure(Code.UNREADABLE, f"cannot read {name}: {error}") from None
        return stream, _read_header(stream, name)

    def open_values(entry: "zipfile.ZipInfo", name: str) -> Values:
        """Opens the array in an entry, once it has been chosen. Only then is a bad dtype or size an error."""
        stream, header = open_entry(entry, name)
        if header.dtype.kind != "M":  # an array of times is no operand, but can be a key
            require_usable(header.dtype, name)
        _require_size(header, entry.file_size - stream.tell(), name)
        return _values_of(stream, header, name, is_file=False)

    npy_entries = [entry for entry in entries if entry.endswith(".npy")]
    is_zipped_folder = source.suffix == ".zip" and len(set(map(posixpath.dirname, npy_entries))) == 1
    members = {}
    for entry in map(archive.getinfo, npy_entries):
        key = (posixpath.basename(entry.filename) if is_zipped_folder else entry.filename).removesuffix(".npy")
        name = f"{key!r} in {source.name}"
        _stream, header = open_entry(entry, name)  # the values get a stream of their own, if this array is chosen
        members[key] = LazyArray(header.shape, _dtype_name(header.dtype), partial(open_values, entry, name))
    if not members:
        raise failure(Code.UNREADABLE, f"{source.name} is a zip file with no NumPy arrays or tensors in it")
    return Arrays(source.name, members.items())


def _dtype_name(dtype: np.dtype[Any]) -> str:
    """Returns the name of the dtype that an array is read as. Times are read as text, since they can only be keys."""
    if dtype.kind == "M":
        return "str"
    return dtype.name if _is_number_or_text(dtype) else UNUSABLE


def _is_number_or_text(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufUS" and dtype.itemsize > 0


def _read_header(stream: IO[bytes], name: str) -> ArrayHeader:
    """Reads an NPY header, and stops if it cannot be parsed or states an impossible shape."""
    from tokenize import TokenError

    try:
        version = npy_format.read_magic(stream)
        read = npy_format.read_array_header_1_0 if version == (1, 0) else npy_format.read_array_header_2_0
        header = ArrayHeader(*read(stream))
    except (ValueError, TypeError, SyntaxError, TokenError, MemoryError):
        header = None
    if header is None or min(header.shape, default=0) < 0 or header.nbytes >= _IMPOSSIBLE_BYTES:
        raise failure(Code.UNREADABLE, f"{name} has a damaged NPY header")
    return header


def require_usable(dtype: np.dtype[Any], name: str) -> None:
    """Stops unless the dtype is one of real numbers, booleans or text."""
    if dtype.kind == "O":
        advice = "save it with .astype(str) for names, or .astype(float) for numbers"
        raise failure(Code.UNREADABLE, f"{name} holds Python objects, which need pickle: {advice}")
    if not _is_number_or_text(dtype):
        raise failure(Code.UNREADABLE, f"{name} holds {dtype.name} values, and a loss needs real numbers")


def _require_size(header: ArrayHeader, available: int, name: str) -> None:
    """Stops unless exactly as many bytes follow the header as it promises."""
    if available < header.nbytes:
        raise _truncated_error(name, header, available)
    if available > header.nbytes:
        raise _overlong_error(name)


def _truncated_error(name: str, header: ArrayHeader, available: int) -> LossError:
    promised = f"shape {header.shape} needs {header.nbytes:,} bytes"
    return failure(Code.UNREADABLE, f"{name} is cut short: {promised}, and it holds {available:,}")


def _overlong_error(name: str) -> LossError:
    return failure(Code.UNREADABLE, f"{name} goes on after its array; were several arrays saved to one file?")


def _values_of(stream: IO[bytes], header: ArrayHeader, name: str, is_file: bool) -> Values:
    """Opens the array that comes next in the stream.

    A small array is loaded. A large array is read by position if the stream is a real file. From any other stream it
    is read in order or, if it is in Fortran order, from a temporary copy.
    """
    is_large = header.nbytes > _LOADED_BYTES
    if is_large and is_file and header.shape:  # with no axes, there are no positions to read by
        stored = Stored(stream, header.shape, header.dtype, stream.tell(), header.fortran)
        return Slabs(stored) if header.fortran else stored
    sequential = _Sequential(stream, header, name)
    if not is_large:
        return sequential.materialized()
    if not header.fortran:
        return sequential
    copy = sequential.materialized()  # in Fortran order, even the first row is spread over the whole stream
    assert isinstance(copy, Stored)
    return Slabs(copy)


class _Sequential(Stream):
    """An array that can only be read in order, as from a pipe or a compressed file."""

    splits_rows = True

    def __init__(self, stream: IO[bytes], header: ArrayHeader, name: str) -> None:
        self.shape = header.shape
        self._stream, self._header, self._name = stream, header, name
        self._peeked = np.empty(0, np.uint8)  # bytes that were peeked at, and will be read again
        self._bytes_read = 0

    def _take(self, size: int) -> Array:
        """Returns the next `size` bytes, starting with any that were peeked at. Stops if the stream ends first."""
        peeked, self._peeked = self._peeked[:size], self._peeked[size:]
        fresh = np.frombuffer(self._stream.read(size - len(peeked)), np.uint8)
        self._bytes_read += len(fresh)
        if len(peeked) + len(fresh) < size:
            raise _truncated_error(self._name, self._header, self._bytes_read)
        return np.concatenate([peeked, fresh]) if len(peeked) else fresh

    def __getitem__(self, index: Index) -> Array:
        sizes, dtype = extent(index, self.shape), self._header.dtype
        return self._take(math.prod(sizes) * dtype.itemsize).view(dtype).reshape(sizes)

    def peek(self, index: Index) -> Array:
        values = self[index]
        self._peeked = np.concatenate([values.reshape(-1).view(np.uint8), self._peeked])
        return values

    def _remaining_bytes(self) -> Iterator[Array]:
        """Yields the bytes that are left, in pieces, and then makes sure that nothing follows them."""
        while bytes_left := self._header.nbytes - self._bytes_read + len(self._peeked):
            yield self._take(min(bytes_left, _LOADED_BYTES))
        if self._stream.read(1):
            raise _overlong_error(self._name)

    def finish(self) -> None:
        for _ in self._remaining_bytes():
            pass

    def materialized(self) -> Array | Stored:
        """Reads all the values: into memory if they are few, and otherwise into a temporary file."""
        shape, fortran, dtype = self._header
        if self._header.nbytes <= _LOADED_BYTES:
            values = self._take(self._header.nbytes).view(dtype).reshape(shape, order="F" if fortran else "C")
            self.finish()  # checks that nothing follows
            return values
        stored = Stored.temporary(shape, dtype, fortran)
        for piece in self._remaining_bytes():
            stored.file.write(piece.data)
        return stored
