"""The bytes behind an operand: a file, a pipe or standard input, compressed or not."""

import io
import math
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from typing import IO, Any

from lossctl.core.codes import Code
from lossctl.core.errors import LossError, failure
from lossctl.core.stored import SEEKING
from lossctl.read.compression import Decompress, decompressor_for, without_compression_suffix

HELD_BYTES = 4 << 20  # a pipe that ends within this stays in memory, so it can be read again
START_BYTES = 1 << 12  # enough to tell any binary format
_PIECE_BYTES = 1 << 20  # moved at a time; also the largest pipe that Linux allows by default
_COMPRESSION_RATIO = 4  # usual for numbers written as text
# Any error that one of these libraries defines means a damaged file.
_LIBRARIES = ("zlib", "zipfile", "tarfile", "pyarrow", "_lzma", "igzip_lib", "python_calamine")


@contextmanager
def reporting_damage(name: str) -> Iterator[None]:
    """Turns a library's complaint about a damaged file into an error that names the file. Other errors pass through."""
    try:
        yield
    except LossError:
        raise
    except Exception as error:
        is_from_library = type(error).__module__.partition(".")[0] in _LIBRARIES
        if not is_from_library and not isinstance(error, OSError | EOFError | UnicodeError):
            raise
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise failure(Code.UNREADABLE, f"cannot read {name}: {cause}") from error


class _RewoundPipe(io.RawIOBase):
    """Reads a pipe from its start: first the bytes that were already taken from it, and then the rest.

    While `peeking`, whatever more is taken from the pipe joins those bytes, so that the next reader gets it too.
    """

    def __init__(self, taken: bytearray, pipe: Any, peeking: bool) -> None:
        self._taken, self._rest, self._peeking = taken, pipe, peeking
        self._offset = 0  # in the bytes that were taken

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Fills the buffer from the bytes already taken or, once past them, from the pipe. Returns how many bytes."""
        if self._offset == len(self._taken):
            if not self._peeking:
                return int(self._rest.readinto(buffer))
            self._taken += self._rest.read(len(buffer))
        data = self._taken[self._offset : self._offset + len(buffer)]
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)


class _Cursor(io.RawIOBase):
    """Reads a file that others read too, and keeps a place of its own in it."""

    def __init__(self, file: Any) -> None:
        self._file, self._offset = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def fileno(self) -> int:
        return int(self._file.fileno())

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._offset, io.SEEK_END: os.fstat(self.fileno()).st_size}
        self._offset = origins[whence] + offset
        return self._offset

    def readinto(self, buffer: Any) -> int:
        """Fills the buffer from this cursor's place, and returns how many bytes it got."""
        with SEEKING:  # this lock keeps other threads from moving the file between the seek and the read
            self._file.seek(self._offset)
            count = int(self._file.readinto(buffer))
        self._offset += count
        return count


class Source:
    """One input, whose readers get its bytes decompressed.

    The stored bytes are in one of four places: the file at its path, memory (a short pipe), a long pipe, which can be
    read only once, or an open file that stands in for the path, such as the temporary copy of a long pipe.
    """

    def __init__(self, path: str, exit_stack: ExitStack) -> None:
        """Opens the path, or standard input for `-`. Whatever it opens is closed with `exit_stack`."""
        self.name = "standard input" if path == "-" else path
        self.suffix = _suffix(path)
        self.size: int | None = None  # of the stored bytes; that of a long pipe is not known
        self.is_regular = False  # it is a file on disk, which can be opened again
        self.is_in_archive = False
        self._path, self._exit_stack = path, exit_stack
        self._short_pipe_bytes: bytes | None = None
        self._long_pipe: IO[bytes] | None = None
        self._taken = bytearray()  # what has been read of the long pipe so far
        self._open_file: IO[bytes] | None = None  # read in place of the path
        self._latest_stream: IO[bytes] | None = None  # its position shows the progress
        with reporting_damage(self.name):
            self._find_stored_bytes()
            self._first_bytes = self._stored_bytes(peek=True).read(START_BYTES)
            self._decompress = decompressor_for(self._first_bytes)

    def _find_stored_bytes(self) -> None:
        """Finds out whether the path is a file or a pipe, and reads the start of a pipe."""
        if self._path == "-":
            if sys.stdin is None:
                raise failure(Code.UNREADABLE, "standard input is closed")
            self._start_reading_pipe(sys.stdin.buffer)
            return
        status = os.stat(self._path)
        if not stat.S_ISREG(status.st_mode):
            self._start_reading_pipe(self._open_path())
            return
        self.size, self.is_regular = status.st_size, True
        # On macOS, opening /dev/stdin again would not start at byte 0. So it is opened once, and read with cursors.
        if self._path.startswith("/dev/"):
            self._open_file = self._open_path()

    def _start_reading_pipe(self, pipe: IO[bytes]) -> None:
        """Reads the start of a pipe. A short pipe is then held in memory, and a long one is left to be streamed."""
        start = pipe.read(HELD_BYTES)
        if len(start) < HELD_BYTES:
            self._short_pipe_bytes, self.size = start, len(start)
        else:
            self._long_pipe, self._taken = pipe, bytearray(start)
            _enlarge_pipe_buffer(pipe)

    def archive_entry(self, entry: str, extract: Decompress) -> "Source":
        """Returns the source of one file in this archive. `extract` opens that file, given the archive's bytes."""
        self._make_seekable()
        entry_source = copy(self)  # it has the same stored bytes, and extracting takes the place of decompressing
        entry_source._decompress, entry_source.suffix, entry_source.is_in_archive = extract, _suffix(entry), True
        return entry_source

    @property
    def is_compressed(self) -> bool:
        return self._decompress is not None

    @property
    def is_file(self) -> bool:
        """Says whether `open` gives a real file, which can be read by position."""
        return self._short_pipe_bytes is None and not self._long_pipe and not self.is_compressed

    @property
    def direct_path(self) -> str | None:
        """Returns the path at which a library can read the same bytes by itself, if there is one."""
        return self._path if self.is_file and not self._open_file else None

    @property
    def estimated_bytes(self) -> float:
        """Returns roughly how many bytes it holds once decompressed. A long pipe may hold any number."""
        if self.size is None:
            return math.inf
        return self.size * _COMPRESSION_RATIO if self.is_compressed else self.size

    def head(self, size: int) -> bytes:
        """Returns the first bytes, without using them up."""
        if size <= START_BYTES and not self.is_compressed:
            return self._first_bytes[:size]
        return self._decompressed(self._stored_bytes(peek=True)).read(size)

    def open(self) -> IO[bytes]:
        """Opens it for reading from start to end."""
        self._latest_stream = self._stored_bytes()
        return self._decompressed(self._latest_stream)

    def open_seekable(self) -> IO[bytes]:
        """Opens it for reading in any order."""
        self._make_seekable()
        return self.open()

    def copy_long_pipe(self) -> None:
        """Copies a long pipe to a temporary file, so that it can be read again."""
        if self._long_pipe:
            self._replace_with_copy(self._stored_bytes())

    def close(self) -> None:
        self._exit_stack.close()

    def on_close(self, callback: Callable[[], object]) -> None:
        self._exit_stack.callback(callback)

    def progress(self) -> float | None:
        """Returns the share of it that has been read, where that is known."""
        if not self.size or not self._latest_stream or self._latest_stream.closed:
            return None
        return self._latest_stream.tell() / self.size

    def _make_seekable(self) -> None:
        """Copies compressed data, or a long pipe, to a temporary file that can be read in any order."""
        if self.is_compressed:
            self._replace_with_copy(self.open())
            self._decompress = None
        self.copy_long_pipe()

    def _replace_with_copy(self, stream: IO[bytes]) -> None:
        """Writes the stream to a temporary file, which from then on holds the stored bytes."""
        import shutil
        import tempfile

        file = self._exit_stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(stream, file, _PIECE_BYTES)
        file.flush()
        self._open_file, self.size = file, file.tell()
        self._long_pipe, self._short_pipe_bytes, self._taken = None, None, bytearray()
        self._first_bytes = self._stored_bytes().read(START_BYTES)

    def _stored_bytes(self, peek: bool = False) -> IO[bytes]:
        """Opens the bytes as they are stored. With `peek`, what is read of a long pipe is kept for the next reader."""
        if self._open_file:
            return io.BufferedReader(_Cursor(self._open_file))
        if self._long_pipe:
            return io.BufferedReader(_RewoundPipe(self._taken, self._long_pipe, peek))
        if self._short_pipe_bytes is not None:
            return io.BytesIO(self._short_pipe_bytes)
        return self._open_path()

    def _open_path(self) -> IO[bytes]:
        return self._exit_stack.enter_context(open(self._path, "rb"))

    def _decompressed(self, stream: IO[bytes]) -> IO[bytes]:
        return self._decompress(stream) if self._decompress else stream


def _suffix(path: str) -> str:
    """Returns .csv for a.csv and for a.CSV.gz."""
    return os.path.splitext(without_compression_suffix(path))[1].lower()


def _enlarge_pipe_buffer(pipe: IO[bytes]) -> None:
    """Enlarges a pipe's buffer. With Linux's default of 64 KB, the writer would stall while each block is computed."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(pipe.fileno(), fcntl.F_SETPIPE_SZ, _PIECE_BYTES)


class Sources(ExitStack):
    """The sources of one run, shared with the reruns that work out its fixes."""

    def __init__(self, keep_pipes: bool = False, pipes_from: "Sources | None" = None) -> None:
        """Starts with no source open. With `keep_pipes`, each long pipe will be copied so that it can be read again.

        With `pipes_from`, pipes are taken from those sources, so that several runs at once can read the same one.
        """
        super().__init__()
        self._keep_pipes, self._pipes_from = keep_pipes, pipes_from
        self._opened: dict[str, Source] = {}

    def get(self, path: str) -> Source:
        """Returns the source at this path, and opens it if this is the first time."""
        if path not in self._opened:
            self._opened[path] = self._open(path)
        return self._opened[path]

    def _open(self, path: str) -> Source:
        """Opens a new source, unless it is a pipe that is shared with another run."""
        if self._pipes_from and (path == "-" or not os.path.isfile(path)):
            return self._pipes_from.get(path)
        source = Source(path, self.enter_context(ExitStack()))  # a stack of its own lets it be closed early
        if self._keep_pipes:
            with reporting_damage(source.name):
                source.copy_long_pipe()
        return source

    def release(self, path: str) -> None:
        """Closes a file that has been read, since there may be thousands. It can be opened again."""
        if path in self._opened and self._opened[path].is_regular:
            self._opened.pop(path).close()

    def rereadable(self) -> bool:
        """Says whether another run could read the same sources. A long pipe can be read only once."""
        has_long_pipe = any(source.size is None for source in self._opened.values())  # nothing else lacks a size
        return not has_long_pipe

    def progress(self) -> float | None:
        """Returns the share of the first source that has been read, where that is known."""
        return next((source.progress() for source in self._opened.values()), None)
