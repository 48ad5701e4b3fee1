"""The bare result at full precision: one number, or an array as CSV, JSON or NPY."""

import csv
import io
import math
import re
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from lossctl.core.arrays import Array, Index
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.result import CsvLayout, Result
from lossctl.core.scorecard import Scorecard, Scores
from lossctl.core.stored import NPY_HEADER_BYTES, Stored, StoredCells, load, tiles
from lossctl.core.words import printable
from lossctl.report import digits

OutputFormat = Literal["npy", "csv", "json"]
_NPY_TILE_VALUES = 1 << 18  # written to an NPY file at a time


def pieces(result: Result, form: OutputFormat | None = None) -> Iterator[bytes | memoryview]:
    """Yields the bytes of the result, or of its gradient. Without `form`, an array is CSV up to two axes, else JSON."""
    output = result.values if result.gradient is None else result.gradient
    if output is None or result.csv is None:  # it is one number: only an array has a layout for CSV
        yield _number_bytes(result.number or 0.0, form)  # `or` turns -0.0 into 0.0
    elif form == "npy":
        yield from _npy_pieces(output)
    elif form == "csv" and len(output.shape) > 2:
        message = f"the result has the shape {output.shape}, but CSV can hold only two axes; write .npy or .json"
        raise failure(Code.USAGE, message)
    elif form == "json" or len(output.shape) > 2:
        yield from json_array(output)
        yield b"\n"
    else:
        yield from _csv_pieces(output, result.csv)


def model_lines(card: Scorecard) -> bytes:
    """Returns CSV with a line for each model or, with --by, for each group of each model."""
    is_of_one_loss = card.task is None  # as for `lossctl mse`, and not for `lossctl score`
    group_heading = None if is_of_one_loss else card.by  # the bare result of a loss never has its groups
    shows_labels = len(card.targets) > 1

    def score_cells(scores: Scores) -> list[str]:
        values = (scores.get(name) for name in card.score_names)
        return ["" if value is None else repr(value) for value in values]

    header = ["model", "labels"] if shows_labels else ["model"]
    if group_heading:
        header.append(group_heading)
    header += ["value"] if is_of_one_loss else card.score_names
    rows = [header]
    for model in card.models:
        names = [model.name, model.labels] if shows_labels else [model.name]
        if group_heading:
            rows += [[*names, group.name, *score_cells(group.scores)] for group in model.groups]
        else:
            rows.append([*names, *score_cells(model.scores)])
    return _text_rows(rows)


def json_number(value: float) -> str:
    """Writes a number as JSON. It has no numbers for inf and nan, so those are strings."""
    return repr(value) if math.isfinite(value) else f'"{value}"'


def json_numbers(values: Array, span: slice) -> list[str]:
    """Writes a slice of a vector as JSON numbers, one text for each value."""
    write_list = digits.list_writer(len(values))
    without_brackets = write_list(np.ravel(values[span]))[1:-1]
    return _quote_inf_and_nan(without_brackets).decode().split(",")


def _quote_inf_and_nan(text: bytes) -> bytes:
    """Puts quotes around each inf and nan in a list of numbers, since JSON has no numbers for them."""
    if b"n" not in text:  # both words have one, and this search is far faster than the pattern
        return text
    return re.sub(rb"-?inf|nan", rb'"\g<0>"', text)


def _number_bytes(value: float, form: OutputFormat | None) -> bytes:
    """Writes a single number as a line of text, or as an NPY file."""
    if form == "npy":
        file = io.BytesIO()
        np.save(file, value)
        return file.getvalue()
    written = json_number(value) if form == "json" else repr(value)
    return f"{written}\n".encode()


def _npy_pieces(output: Array | Stored) -> Iterator[bytes | memoryview]:
    """Yields an array as the bytes of an NPY file, or only its header if the values are in that file already."""
    magic = np.lib.format.magic(1, 0)
    length = NPY_HEADER_BYTES - len(magic) - 2  # two bytes hold this length
    description = {"descr": np.dtype(np.float64).str, "fortran_order": False, "shape": tuple(map(int, output.shape))}
    padded_description = repr(description).ljust(length - 1).encode() + b"\n"
    header = magic + length.to_bytes(2, "little") + padded_description
    # The pass may have written the values straight into the output file. Only then has it left room for a header.
    if isinstance(output, Stored) and output.offset > 0:
        output.file.seek(0)
        yield header
        return
    yield header
    for tile in tiles(output.shape, _NPY_TILE_VALUES):
        yield np.ascontiguousarray(output[tile]).reshape(-1).view(np.uint8).data


def json_array(output: Array | Stored) -> Iterator[bytes]:
    """Yields an array as JSON's nested lists, piece by piece."""
    shape = output.shape
    if not shape:
        yield json_number(float(load(output))).encode()
        return
    if 0 in shape:
        yield str(np.zeros(shape).tolist()).encode()
        return
    # A row is an innermost list. In the shape (2, 3, 4), a list closes after every row, and another after every third.
    row_count = math.prod(shape[:-1])
    rows_per_list = [math.prod(shape[axis:-1]) for axis in range(1, len(shape))]  # [3, 1] for that shape
    yield b"[" * len(shape)
    rows_done = 0
    for text in digits.lines(output, shape[-1]):  # each row is a line, and a piece may end within one
        *finished_rows, unfinished_row = _quote_inf_and_nan(text).split(b"\n")
        parts = []
        for row in finished_rows:
            rows_done += 1
            if rows_done == row_count:
                parts += [row, b"]" * len(shape)]
            else:
                lists_ended = sum(rows_done % count == 0 for count in rows_per_list)
                parts += [row, b"]" * lists_ended + b"," + b"[" * lists_ended]
        yield b"".join([*parts, unfinished_row])


def _csv_pieces(output: Array | Stored, layout: CsvLayout) -> Iterator[bytes]:
    """Yields an array as CSV, under its header. A filter also passes on the input's other columns, such as ids."""
    if layout.header:
        names_before = layout.passthrough_names[: layout.before]
        names_after = layout.passthrough_names[layout.before :]
        yield _text_rows([[*names_before, *layout.header, *names_after]])
    if layout.passthrough is None:
        yield from digits.lines(output, layout.width)
    else:
        yield from _beside_other_columns(output, layout, layout.passthrough)


def _beside_other_columns(output: Array | Stored, layout: CsvLayout, passthrough: StoredCells) -> Iterator[bytes]:
    """Yields the rows of numbers as CSV, each between the cells of text that stood around it in the input."""
    text_columns = len(layout.passthrough_names)
    waiting: deque[list[str]] = deque()  # the cells of the tiles whose numbers are being written on other threads

    def tiles_of_the_same_rows() -> Iterator[Index]:
        """Yields the index of the output's rows for each block of text cells, and puts those cells aside."""
        start = 0
        for cells in passthrough.blocks():
            waiting.append(cells)
            stop = start + len(cells) // text_columns
            yield (slice(start, stop), *(slice(0, size) for size in output.shape[1:]))
            start = stop

    # Numbers hold no %, so their lines can be the template that the other cells are put into, as in "%s,0.2,0.8,%s".
    line_start = b"%s," * layout.before
    line_end = b",%s" * (text_columns - layout.before) + b"\n"
    for numbers in digits.lines(output, layout.width, tiles_of_the_same_rows()):
        template = line_start + numbers[:-1].replace(b"\n", line_end + line_start) + line_end
        yield template % _csv_cells(waiting.popleft())


def _csv_cells(texts: Sequence[str]) -> tuple[bytes, ...]:
    """Writes each text as a cell of CSV. Usually none needs quotes or escapes, which one search of them all shows."""
    has_special_character = re.search(r"[^\w ./:-]", "".join(texts)) is not None
    has_leading_minus = "\n-" in "\n".join(["", *texts])  # a spreadsheet may take that for a formula
    if not has_special_character and not has_leading_minus:
        return tuple(map(str.encode, texts))
    harmless = re.compile(r"(-?\d+|\w[\w ./:-]*)?")  # an integer, plain words, or nothing
    return tuple(
        text.encode() if harmless.fullmatch(text) else _text_rows([[text]]).removesuffix(b"\n") for text in texts
    )


def _text_rows(rows: list[list[str]]) -> bytes:
    """Writes rows of text as CSV, with quotes where they are needed."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([map(_escape_cell, row) for row in rows])
    return text.getvalue().encode(errors="replace")


def _escape_cell(text: str) -> str:
    """Returns a cell that neither a spreadsheet would run as a formula, nor a terminal obey as an escape."""
    is_a_number = re.fullmatch(r"[-+][\d.]+(e[-+]\d+)?|-inf", text)
    if len(text) > 1 and text[0] in "=+-@" and not is_a_number:
        text = "'" + text
    return "\n".join(map(printable, text.split("\n")))
