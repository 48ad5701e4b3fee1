"""The bare result at full precision: one number, or an array as CSV, JSON or NPY."""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from lossctl.core.arrays import Array, Index
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.result import CsvLayout, Result
from lossctl.core.stored import NPY_HEADER_BYTES, Stored, StoredCells, load, tiles
from lossctl.core.words import printable
from lossctl.report import digits

Form = Literal["npy", "csv", "json"]
_BINARY_VALUES = 1 << 18


def pieces(result: Result, form: Form | None = None) -> Iterator[bytes | memoryview]:
    """Without `form`, an array is CSV up to two axes, and JSON above."""
    output = result.values if result.gradient is None else result.gradient
    if output is None or result.csv is None:
        yield _number(result.number or 0.0, form)
    elif form == "npy":
        yield from _npy(output)
    elif form == "csv" and len(output.shape) > 2:
        raise failure(
            Code.USAGE, f"the result has the shape {output.shape}, and CSV holds two axes: write .npy or .json"
        )
    elif form == "json" or len(output.shape) > 2:
        yield from json_array(output)
        yield b"\n"
    else:
        yield from _csv(output, result.csv)


def json_number(value: float) -> str:
    return repr(value) if math.isfinite(value) else f'"{value}"'


def json_numbers(values: Array, some: slice) -> list[str]:
    return _with_quoted_words(digits.list_writer(len(values))(np.ravel(values[some]))[1:-1]).decode().split(",")


def _with_quoted_words(text: bytes) -> bytes:
    """JSON has no numbers for inf and nan."""
    return re.sub(rb"-?inf|nan", rb'"\g<0>"', text) if b"n" in text else text


def _number(value: float, form: Form | None) -> bytes:
    if form != "npy":
        return (json_number(value) if form == "json" else repr(value)).encode() + b"\n"
    file = io.BytesIO()
    np.save(file, value)
    return file.getvalue()


def _npy(output: Array | Stored) -> Iterator[bytes | memoryview]:
    magic = np.lib.format.magic(1, 0)
    length = NPY_HEADER_BYTES - len(magic) - 2
    description = {"descr": np.dtype(np.float64).str, "fortran_order": False, "shape": tuple(map(int, output.shape))}
    header = magic + length.to_bytes(2, "little") + repr(description).ljust(length - 1).encode() + b"\n"
    if isinstance(output, Stored) and output.offset:  # the values are in place already
        output.file.seek(0)
        yield header
        return
    yield header
    for tile in tiles(output.shape, _BINARY_VALUES):
        yield np.ascontiguousarray(output[tile]).reshape(-1).view(np.uint8).data


def json_array(output: Array | Stored) -> Iterator[bytes]:
    """The array as nested lists."""
    shape = output.shape
    if not shape or not all(shape):
        yield (json_number(float(load(output))) if not shape else str(np.zeros(shape).tolist())).encode()
        return
    rows = math.prod(shape[:-1])
    periods = [math.prod(shape[axis:-1]) for axis in range(1, len(shape))]
    yield b"[" * len(shape)
    row = 0
    for text in digits.lines(output, shape[-1]):
        *ended, rest = _with_quoted_words(text).split(b"\n")
        parts = []
        for line in ended:
            row += 1
            depth = sum(row % period == 0 for period in periods)
            parts += [line, b"]" * depth + b"," + b"[" * depth if row < rows else b"]" * len(shape)]
        yield b"".join([*parts, rest])


def _csv(output: Array | Stored, layout: CsvLayout) -> Iterator[bytes]:
    names, before = list(layout.passthrough_names), layout.before
    if layout.header:
        yield _text_rows([[*names[:before], *layout.header, *names[before:]]])
    if layout.passthrough is None:
        yield from digits.lines(output, layout.width)
        return
    blocks: list[list[str]] = []

    def matching_tiles(passthrough: StoredCells) -> Iterator[Index]:
        stop = 0
        for cells in passthrough.blocks():
            blocks.append(cells)
            start, stop = stop, stop + len(cells) // len(names)
            yield (slice(start, stop), *(slice(0, size) for size in output.shape[1:]))

    # Numbers hold no %, so their lines can be the template that the other cells are put into.
    head, tail = b"%s," * before, b",%s" * (len(names) - before) + b"\n"
    for text in digits.lines(output, layout.width, matching_tiles(layout.passthrough)):
        template = head + text[:-1].replace(b"\n", tail + head) + tail
        yield template % _cells(blocks.pop(0))


def _cells(texts: Sequence[str]) -> tuple[bytes, ...]:
    """Most blocks need no quoting at all, and that is quick to see."""
    if re.search(r"[^\w ./:-]", "".join(texts)) is None and "\n-" not in "\n".join(["", *texts]):
        return tuple(map(str.encode, texts))
    plain = re.compile(r"(-?\d+|\w[\w ./:-]*)?")
    return tuple(text.encode() if plain.fullmatch(text) else _text_rows([[text]])[:-1] for text in texts)


def _text_rows(rows: list[list[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([map(_inert, row) for row in rows])
    return text.getvalue().encode(errors="replace")


def _inert(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, and a terminal obeys escapes."""
    formula = len(text) > 1 and text[0] in "=+-@" and not re.fullmatch(r"[-+][\d.]+", text)
    return ("'" if formula else "") + "\n".join(map(printable, text.split("\n")))
