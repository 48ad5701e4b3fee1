"""The bare result at full precision: one number, or an array as CSV, JSON or NPY."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from lossctl.core import limits
from lossctl.core.arrays import Index
from lossctl.core.diagnostics import failure
from lossctl.core.result import Result
from lossctl.core.words import printable
from lossctl.report import digits

if TYPE_CHECKING:
    from lossctl.engine.outputs import Output

_BINARY_VALUES = 1 << 18


def pieces(result: Result, form: str | None = None) -> Iterator[bytes | memoryview]:
    """`form` is csv, json or npy. Without it, an array is CSV up to two axes, and JSON above."""
    output = result.gradient or result.values
    if form == "npy":
        yield from _npy(output) if output else _npy_number(result.value)
    elif output is None:
        yield (json_number(result.value) if form == "json" else repr(result.value)).encode() + b"\n"
    elif form == "csv" and len(output.shape) > 2:
        raise failure("usage", f"the result has the shape {output.shape}, and CSV holds two axes: write .npy or .json")
    elif form == "json" or len(output.shape) > 2:
        yield from json_array(output)
        yield b"\n"
    else:
        yield from _csv(result, output)


def json_number(value: float) -> str:
    return repr(value) if math.isfinite(value) else f'"{value}"'


def _npy_number(value: float) -> Iterator[bytes]:
    file = io.BytesIO()
    np.save(file, value)
    yield file.getvalue()


def _npy(output: Output) -> Iterator[bytes | memoryview]:
    from lossctl.engine.outputs import NPY_HEADER_BYTES

    magic = np.lib.format.magic(1, 0)
    length = NPY_HEADER_BYTES - len(magic) - 2
    description = {
        "descr": np.dtype(np.float64).str,
        "fortran_order": False,
        "shape": tuple(map(int, output.shape)),
    }
    if output.file:  # the values are in place already
        output.file.seek(0)
    yield magic + length.to_bytes(2, "little") + repr(description).ljust(length - 1).encode() + b"\n"
    for tile in () if output.file else output.tiles(_BINARY_VALUES):
        yield np.ascontiguousarray(output[tile]).reshape(-1).view(np.uint8).data


def json_array(output: Output) -> Iterator[bytes]:
    shape = output.shape
    if not shape or not all(shape):
        yield (json_number(float(output.array())) if not shape else str(np.zeros(shape).tolist())).encode()
        return
    rows = math.prod(shape[:-1])
    periods = [math.prod(shape[axis:-1]) for axis in range(1, len(shape))]
    yield b"[" * len(shape)
    row = 0
    for text in digits.lines(output, shape[-1]):
        if b"n" in text:
            text = re.sub(rb"-?inf|nan", rb'"\g<0>"', text)
        *ended, rest = text.split(b"\n")
        parts = []
        for line in ended:
            row += 1
            depth = sum(row % period == 0 for period in periods)
            parts += [line, b"]" * depth + b"," + b"[" * depth if row < rows else b"]" * len(shape)]
        yield b"".join([*parts, rest])


def _csv(result: Result, output: Output) -> Iterator[bytes]:
    job, shape = result.job, output.shape
    pred = job.operands["pred"]
    from_column = pred.from_table and pred.line is not None and pred.shape[1:] == (1,)
    as_row = job.loss.is_filter and len(shape) == 1 and shape[0] <= limits.COLUMNS  # so that it can be read back
    header = _header(result, output) if job.loss.is_filter else []
    if from_column and (header or result.kept or job.fit.axis is None):
        as_row = False
    width = shape[-1] if len(shape) == 2 or as_row else 1
    if result.kept is None:
        yield _text_rows([header]) if header else b""
        yield from digits.lines(output, width)
        return
    yield from _with_kept_columns(result, output, header, width)


def _header(result: Result, output: Output) -> list[str]:
    """The names of a filter's own columns, if its table had any."""
    inputs, pred = result.job.inputs, result.job.operands["pred"]
    if not inputs.containers[0].named or not (pred.from_table or result.kept):
        return []
    if pred.from_table:
        return list(pred.columns)
    return (
        [f"{pred.columns[0]}_{column}" for column in range(output.shape[-1])]
        if len(output.shape) == 2
        else list(pred.columns)
    )


def _with_kept_columns(result: Result, output: Output, header: list[str], width: int) -> Iterator[bytes]:
    from lossctl.read.names import UNNAMED

    assert result.kept is not None
    inputs = result.job.inputs
    names = ["" if name == UNNAMED else name for name in inputs.asides["kept"].columns]
    # The kept columns that stood before the predictions stay before them.
    before = sum(position < inputs.order[0] for position in inputs.order[-len(names) :])
    if header:
        yield _text_rows([names[:before] + header + names[before:]])
    blocks: list[list[str]] = []

    def tiles() -> Iterator[Index]:
        stop = 0
        for cells in result.kept.blocks():  # type: ignore[union-attr]
            blocks.append(cells)
            start, stop = stop, stop + len(cells) // len(names)
            yield (slice(start, stop), *(slice(0, size) for size in output.shape[1:]))

    # Numbers hold no %, so their lines can be the template that the kept cells are put into.
    head, tail = b"%s," * before, b",%s" * (len(names) - before) + b"\n"
    for text in digits.lines(output, width, tiles()):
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
    return "'" * formula + "\n".join(map(printable, text.split("\n")))
