"""Large arrays as lines of text, each value with the fewest digits that read back as the same float64."""

import math
from collections.abc import Callable, Iterator
from importlib.util import find_spec

import numpy as np

from lossctl.core.arrays import Array, Index
from lossctl.core.stored import Stored, start_of, tiles
from lossctl.core.threads import ordered_map

TILE_VALUES = 1 << 16


def lines(output: Array | Stored, width: int, own_tiles: Iterator[Index] | None = None) -> Iterator[bytes]:
    """Yields an array as lines of `width` values with commas between, one tile at a time.

    The tiles are written on several threads. A caller that needs certain rows together gives `own_tiles`.
    """
    write_list = list_writer(math.prod(output.shape))

    def text_of(tile: Index) -> bytes:
        as_a_list = write_list(np.ravel(output[tile]))
        values_in_open_line = start_of(tile, output.shape) % width  # a tile may begin within a line
        return _broken_into_lines(as_a_list, width, first_width=width - values_in_open_line)

    return ordered_map(text_of, own_tiles or tiles(output.shape, TILE_VALUES))


def _broken_into_lines(as_a_list: bytes, width: int, first_width: int) -> bytes:
    r"""Turns a list of numbers into lines of `width` values. The first line has only `first_width` values.

    With width=3 and first_width=1, b"[1,2,3,4,5]" gives b"1\n2,3,4\n5,". The next tile finishes the last line.
    """
    characters = np.frombuffer(as_a_list, np.uint8)[1:].copy()  # without the opening bracket
    characters[-1] = ord(",")  # in place of the closing one, so that a comma follows every value
    commas = np.flatnonzero(characters == ord(","))
    line_ends = commas[first_width - 1 :: width]
    characters[line_ends] = ord("\n")
    return characters.tobytes()


def list_writer(value_count: int) -> Callable[[Array], bytes]:
    """Chooses the function that writes a vector as [1.0,2.0]. orjson is worth loading only for many values."""
    return _with_orjson if value_count > TILE_VALUES and find_spec("orjson") else _with_repr


def _with_repr(values: Array) -> bytes:
    return f"[{','.join(map(repr, values.tolist()))}]".encode()


def _with_orjson(values: Array) -> bytes:
    """Writes a vector with orjson, twenty times faster than repr, and then puts inf and nan where it wrote null."""
    import orjson

    text = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)
    not_finite = values[~np.isfinite(values)]
    if not len(not_finite):
        return text
    template = text.replace(b"null", b"%a")  # %a writes a value's repr
    return template % tuple(not_finite.tolist())
