"""Recognizes compressed data by its first bytes, and decompresses it as it is read."""

import io
import re
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import IO, Any, cast

Decompress = Callable[[IO[bytes]], IO[bytes]]


def without_compression_suffix(path: str) -> str:
    """Returns a.csv for a.csv.gz."""
    return re.sub(r"(?i)\.(gz|bz2|xz|zstd?|lz4)$", "", path)


def decompressor_for(start: bytes) -> Decompress | None:
    """Returns the function that decompresses data with these first bytes, or None if it is not compressed."""
    if start.startswith(b"\x1f\x8b"):  # gzip
        # isal saves 39% of a run on 2,000,000 rows of CSV.
        module = import_module("isal.igzip" if find_spec("isal") else "gzip")
        return cast(Decompress, module.open)
    if re.match(rb"BZh\d(1AY&SY|\x17rE8P\x90)", start):  # bz2, with a first block or an empty stream
        from bz2 import BZ2Decompressor

        return lambda file: io.BufferedReader(_ConcatenatedStreams(file, BZ2Decompressor))
    if start.startswith(b"\xfd7zXZ\0"):
        from lzma import FORMAT_XZ, LZMADecompressor

        return lambda file: io.BufferedReader(_ConcatenatedStreams(file, lambda: LZMADecompressor(FORMAT_XZ)))
    if start.startswith((b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")):  # zstd, or the skippable frame of pzstd
        return lambda file: _with_pyarrow(file, "zstd")
    if start.startswith(b"\x04\x22\x4d\x18"):
        return lambda file: _with_pyarrow(file, "lz4")
    return None


class _ConcatenatedStreams(io.RawIOBase):
    """Reads every stream of a bz2 or xz file. `cat` and the parallel compressors write several.

    Python's own readers take a damaged later stream, or the zeros that xz allows between two, for the end of the file.
    """

    def __init__(self, file: IO[bytes], new_decompressor: Callable[[], Any]) -> None:
        self._file = file
        self._new_decompressor = new_decompressor
        self._decompressor = new_decompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Fills the buffer with decompressed bytes, going on to the next stream where one ends. Returns how many."""
        data = b""
        while not data:
            if self._decompressor.eof:
                compressed = self._start_of_next_stream()
                if not compressed:
                    return 0
                self._decompressor = self._new_decompressor()
            elif self._decompressor.needs_input:
                compressed = self._file.read(io.DEFAULT_BUFFER_SIZE)
                if not compressed:
                    raise EOFError("it ends in the middle of its compressed data")
            else:  # the decompressor still holds output that did not fit the last buffer
                compressed = b""
            data = self._decompressor.decompress(compressed, len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _start_of_next_stream(self) -> bytes:
        """Returns the first bytes after any padding of zeros, or none at the end of the file."""
        start: bytes = self._decompressor.unused_data.lstrip(b"\0")
        while not start and (more := self._file.read(io.DEFAULT_BUFFER_SIZE)):
            start = more.lstrip(b"\0")
        return start


def _with_pyarrow(file: IO[bytes], codec: str) -> IO[bytes]:
    """Decompresses with one of pyarrow's codecs, which Python itself lacks."""
    from lossctl.read import arrow

    if not arrow.available():
        raise OSError(f"it is compressed with {codec}; unpack it with {codec} -d, or pip install pyarrow")
    import pyarrow

    return io.BufferedReader(pyarrow.CompressedInputStream(file, codec))
