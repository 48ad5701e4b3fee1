"""Cuts text into chunks of whole lines, as UTF-8, and keeps count of the lines."""

from __future__ import annotations

import codecs
import io
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np

from lossctl.core import limits
from lossctl.core.codes import Code
from lossctl.core.errors import LossError, failure
from lossctl.core.options import Options
from lossctl.read.options import ReadOptions
from lossctl.read.source import Source

CHUNK_BYTES = 1 << 20
_QUOTED_BYTES = 4 << 20  # how far to look for the end of a quoted cell


class Chunk(NamedTuple):
    data: bytes  # each line ends in \n or \r\n
    lines: range

    def texts(self) -> list[str]:
        """Returns the lines, without their endings."""
        data = self.data.replace(b"\r\n", b"\n") if b"\r" in self.data else self.data
        return data.decode().split("\n")[:-1]

    def starting_at(self, line: int) -> Chunk:
        """Returns the chunk without the lines above this one."""
        if line <= self.lines.start:
            return self
        skipped = min(line - self.lines.start, len(self.lines))
        *_above, rest = self.data.split(b"\n", maxsplit=skipped)
        return Chunk(rest, self.lines[skipped:])


def as_utf8(stream: IO[bytes], encoding: str | None) -> Iterator[bytes]:
    """Yields the stream's text as UTF-8, in pieces of about CHUNK_BYTES and without a byte order mark."""
    if not encoding:  # the bytes are taken to be UTF-8 already
        # A piece that ends with a whole line needs no cutting and joining later, so a little more is read to get there.
        most_extra_bytes = CHUNK_BYTES // 256
        pieces = iter(lambda: stream.read(CHUNK_BYTES) + stream.readline(most_extra_bytes), b"")
        yield next(pieces, b"").removeprefix(codecs.BOM_UTF8)
        yield from pieces
        return
    try:
        text = io.TextIOWrapper(stream, encoding)
    except LookupError:
        raise failure(Code.USAGE, f"there is no text encoding {encoding!r}") from None
    try:
        yield text.read(CHUNK_BYTES).removeprefix("\ufeff").encode()
        yield from iter(lambda: text.read(CHUNK_BYTES).encode(), b"")
    finally:
        if not stream.closed:
            text.detach()  # or else the wrapper would close the stream when it is collected


def chunks(source: Source, options: ReadOptions, quoting: bool) -> Iterator[Chunk]:
    """Yields the text in chunks, without the lines of --skip-lines, and with the lines of --drop-line left blank.

    With `quoting`, a chunk does not end at a line break inside a quoted cell.
    """
    first_line = (options.skip_lines or 0) + 1
    for as_read in _cut_into_chunks(source, options.encoding, quoting):
        chunk = _with_lines_emptied(as_read.starting_at(first_line), options.dropped_lines)
        _require_text(chunk, source.name, options)
        if chunk.lines:
            yield chunk


def _cut_into_chunks(source: Source, encoding: str | None, quoting: bool) -> Iterator[Chunk]:
    """Yields the text in chunks that end with a line, each with its line numbers. Stops at an over-long line."""
    line = 1
    pending = b""  # what has been read, but not yet yielded
    for piece in as_utf8(source.open(), encoding):
        pending = _with_newlines(pending + piece)
        cut = pending.rfind(b"\n") + 1  # after the last complete line, or 0 if there is none
        # Only the first line can be too long. The others lie within the last few pieces, far below the limit.
        first_line_bytes = pending.find(b"\n") if cut else len(pending)
        if first_line_bytes > limits.LINE_BYTES:
            raise failure(Code.TOO_LARGE, f"{source.name} line {line} is longer than {limits.LINE_BYTES >> 20} MB")
        if quoting and len(pending) < _QUOTED_BYTES:  # beyond that, a quote is taken to be never closed
            cut = _cut_outside_quotes(pending, cut)
        if cut:
            data, pending = pending[:cut], pending[cut:]
            chunk = Chunk(data, range(line, line + count_byte(data, b"\n")))
            line = chunk.lines.stop
            yield chunk
    if pending:
        data = pending if pending.endswith(b"\n") else pending + b"\n"
        yield Chunk(data, range(line, line + count_byte(data, b"\n")))


def count_byte(data: bytes, byte: bytes, end: int = -1) -> int:
    """Counts a byte before `end`, or everywhere. This is ten times faster than bytes.count, and lets threads run."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8, end) == ord(byte)))


def _with_newlines(data: bytes) -> bytes:
    """Turns each \\r that has no \\n after it into \\n. One at the very end stays, since its \\n may yet come."""
    if b"\r" not in data:
        return data
    view = np.frombuffer(data, np.uint8)
    is_lone_return = (view[:-1] == ord("\r")) & (view[1:] != ord("\n"))  # for each byte but the last
    if not is_lone_return.any():
        return data
    return np.where(np.append(is_lone_return, False), np.uint8(ord("\n")), view).tobytes()


def _cut_outside_quotes(data: bytes, cut: int) -> int:
    """Moves a cut back to the start of a line that is in no quoted cell, and so has an even number of quotes above."""
    quotes = count_byte(data, b'"', cut) if b'"' in data else 0
    while quotes % 2:
        last_quote = data.rfind(b'"', 0, cut)
        line_start = data.rfind(b"\n", 0, last_quote) + 1
        quotes -= data.count(b'"', line_start, cut)
        cut = line_start
    return cut


def _with_lines_emptied(chunk: Chunk, dropped: tuple[int, ...]) -> Chunk:
    """Empties the dropped lines, so that the others keep their numbers."""
    if not any(line in chunk.lines for line in dropped):
        return chunk
    kept = (b"" if line in dropped else text for line, text in zip(chunk.lines, chunk.data.split(b"\n")))
    return Chunk(b"\n".join(kept) + b"\n", chunk.lines)


def _require_text(chunk: Chunk, name: str, options: ReadOptions) -> None:
    """Stops the run at a NUL, or at bytes that are not UTF-8."""
    bad_offset = _find_bad_byte(chunk.data)
    if bad_offset >= 0:
        raise not_utf8(name, chunk.data, bad_offset, chunk.lines.start, options)


def _find_bad_byte(data: bytes) -> int:
    """Returns the offset of the first byte that is not UTF-8, or else that of the first NUL, or else -1."""
    try:
        if not data.isascii():  # much quicker than decoding
            data.decode()  # only to see whether it fails
    except UnicodeDecodeError as error:
        return error.start
    return data.find(b"\0")


def not_utf8(name: str, data: bytes, offset: int, first_line: int, options: ReadOptions) -> LossError:
    """Returns the error for a bad byte at this offset, with a fix that tries a likely encoding."""
    line = first_line + data.count(b"\n", 0, offset)
    likely = "utf-16" if b"\0" in data else "cp1252"  # UTF-16 writes a NUL beside each ASCII character
    message = f"{name} line {line} is not UTF-8 text; if it is text, name its encoding with --encoding"
    return failure(Code.UNREADABLE, message, options.fix(f"read it as {likely}", Options.encoding, likely))
