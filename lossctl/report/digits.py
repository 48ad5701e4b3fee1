"""Large arrays as lines of text, each value with the fewest digits that read back as the same float64."""

import math
from collections.abc import Callable, Iterator
from importlib.util import find_spec

import numpy as np

from lossctl.core.arrays import Array, Index
from lossctl.core.stored import Stored, start_of, tiles
from lossctl.core.threads import ordered_map

TILE_VALUES = 1 << 16


def lines(output: Array | Stored, width: int, pieces: Iterator[Index] | None = None) -> Iterator[bytes]:
    """For each tile, its values with commas between them, and a line end after each `width`."""
    write = list_writer(math.prod(output.shape))

    def render(tile: Index) -> bytes:
        start = start_of(tile, output.shape)
        characters = np.frombuffer(write(np.ravel(output[tile])), np.uint8)[1:].copy()
        characters[-1] = ord(",")
        ends = np.flatnonzero(characters == ord(","))
        characters[ends[(width - 1 - start) % width :: width]] = ord("\n")
        return characters.tobytes()

    return ordered_map(render, pieces or tiles(output.shape, TILE_VALUES))


def list_writer(total: int) -> Callable[[Array], bytes]:
    """What writes a vector in brackets, for an output of that many values in all."""
    return _with_orjson if total > TILE_VALUES and find_spec("orjson") else _with_repr


def _with_repr(values: Array) -> bytes:
    return f"[{','.join(map(repr, values.tolist()))}]".encode()


def _with_orjson(values: Array) -> bytes:
    """Twenty times faster than repr. It writes null for what JSON has no number for."""
    import orjson

    text = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)
    not_finite = values[~np.isfinite(values)]
    return text.replace(b"null", b"%a") % tuple(not_finite.tolist()) if len(not_finite) else text
