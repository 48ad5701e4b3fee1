"""A fast way through a JSON document's large arrays of numbers. It gives up, with None, on anything else."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from lossctl.core import limits
from lossctl.core.arrays import Array, Shape
from lossctl.core.threads import ordered_map
from lossctl.read import arrow, lines

_MOST_STRINGS = 1000


def with_arrays(data: bytearray) -> Any:
    """The document, which must be one array or an object, with each large array already in NumPy."""
    quotes = [-1]
    while (quote := data.find(b'"', quotes[-1] + 1)) >= 0:
        quotes.append(quote)
        if len(quotes) > 2 * _MOST_STRINGS or data[quote - 1] == ord("\\"):
            return None
    arrays: dict[str, Array] = {}
    rest, done = b"", 0
    for after, before in zip(quotes[::2], [*quotes[1::2], len(data)]):
        start, stop = data.find(b"[", after + 1, before), data.rfind(b"]", after + 1, before) + 1
        if start >= 0 and stop - start > lines.CHUNK_BYTES // 16:
            if (array := _array(data, start, stop)) is None:
                return None
            stand_in = f"\0{len(arrays)}"
            arrays[stand_in] = array
            rest, done = rest + data[done:start] + json.dumps(stand_in).encode(), stop
    try:
        document = json.loads(rest + data[done:])
    except (ValueError, RecursionError):
        return None
    if isinstance(document, dict):
        document = {key: arrays.pop(item, item) if isinstance(item, str) else item for key, item in document.items()}
    elif isinstance(document, str):
        document = arrays.pop(document, None)
    return None if arrays else document


def _array(data: bytearray, start: int, stop: int) -> Array | None:
    def pieces() -> Iterator[memoryview]:
        position = start
        while position < stop:
            end = data.find(b",", position + lines.CHUNK_BYTES, stop) + 1 or stop
            yield memoryview(data)[position:end]
            position = end

    numbers, outlines = zip(*ordered_map(_split, pieces()))
    shape = _shape(b"".join(outlines))
    if shape is None or any(part is None for part in numbers):
        return None
    array = np.concatenate(numbers).reshape(shape)
    return None if array.ndim == 1 and (np.abs(array) >= 2**53).any() else array  # long ids need exact integers


def _split(piece: memoryview) -> tuple[Array | None, bytes]:
    """The numbers, and the outline: the brackets and commas, with a 0 for each number."""
    text = np.frombuffer(piece, np.uint8)
    marks = (text == ord(",")) | (text == ord("[")) | (text == ord("]"))
    edges = np.flatnonzero(np.diff(marks | (text <= ord(" ")), prepend=True, append=True))
    outline = text * marks
    outline[edges[::2]] = ord("0")
    numbers = arrow.floats(piece, edges.reshape(-1, 2)) if len(edges) else np.empty(0)
    return numbers, outline[outline > 0].tobytes()


def _shape(outline: bytes) -> Shape | None:
    """The shape that the first lists suggest, if the whole outline has it."""
    depth = len(outline) - len(outline.lstrip(b"["))
    shape: Shape = ()
    expected = b"0"
    for level in range(1, min(depth, limits.NESTING) + 1):
        length = outline.find(b"]" * level) + level - (depth - level)
        shape = (max((length - 1) // (len(expected) + 1), 1), *shape)
        expected = b"[" + (expected + b",") * (shape[0] - 1) + expected + b"]"
    return shape if expected == outline else None
