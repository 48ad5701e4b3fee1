"""exp and softplus in float64, from a table and a cubic, where that is faster than NumPy's own.

With AVX2 but no AVX-512, NumPy takes a float64 exp one value at a time, and that is most of a run. A table's nearest
entry and three terms of the Taylor series need only vector arithmetic, and are as accurate: the next term is 1.5e-16.
"""

import math
from collections.abc import Callable
from functools import cache

from lossctl.core.arrays import Array, np

_STEP = 2.0**-11
_EXP_REACH, _TAIL_REACH = 128, 40  # the tables end here
_FEWEST_VALUES = 1 << 15  # fewer would not repay building a table
_MOST_VALUES = 1 << 17  # the intermediates of more would leave the cache


def exp(x: Array) -> Array:
    if _repays_a_table(x) and x.min() >= -_EXP_REACH and x.max() <= _EXP_REACH:
        return _in_pieces(_exp, x)
    wide = x.astype(np.float64, copy=False)
    return np.exp(wide, out=None if wide is x else wide)


def softplus_tail(x: Array) -> Array:
    """log(1 + exp(-|x|))."""
    size = np.abs(x)
    if _repays_a_table(x) and size.max() <= _TAIL_REACH:
        return _in_pieces(_tail, size)
    tail: Array = np.negative(size, dtype=np.float64)
    return np.log1p(np.exp(tail, out=tail), out=tail)


@cache
def numpy_is_slow() -> bool:
    target = np.lib.introspect.opt_func_info("^exp$").get("exp", {}).get("dd", {}).get("current", "")
    return "AVX2" in target or target == "X86_V3"


def _repays_a_table(x: Array) -> bool:
    return x.size >= _FEWEST_VALUES and numpy_is_slow()


def _in_pieces(function: Callable[[Array, Array], None], x: Array) -> Array:
    """A block that is stored by column stays so."""
    flat, out = x.ravel("A"), np.empty_like(x, np.float64, "A")
    step = math.ceil(x.size / math.ceil(x.size / _MOST_VALUES))
    for start in range(0, x.size, step):
        function(flat[start : start + step], out.ravel("A")[start : start + step])
    return out


def _grid(low: int, high: int) -> Array:
    return np.arange(low, high + _STEP, _STEP)


def _nearest(x: Array, low: int) -> tuple[Array, Array]:
    """Each value's place on the grid that starts at `low`, and its exact distance from there."""
    # Beside this number a float has no digit below the step. So adding it rounds, and the low bits count the steps.
    rounder = x.dtype.type(1.5 * _STEP / np.finfo(x.dtype).eps)
    rounded, bits = x + rounder, f"i{x.itemsize}"
    places = (rounded.view(bits) - x.dtype.type(rounder + low).view(bits)).astype(np.intp, copy=False)
    rounded -= rounder
    return places, np.subtract(x, rounded, out=rounded).astype(np.float64, copy=False)


@cache
def _exp_sixths() -> Array:
    sixths = _grid(-_EXP_REACH, _EXP_REACH)
    np.exp(sixths, out=sixths)
    sixths /= 6
    return sixths


def _exp(x: Array, out: Array) -> None:
    places, s = _nearest(x, -_EXP_REACH)
    _exp_sixths().take(places, out=out, mode="wrap")  # the default mode would go through a buffer
    s += 1  # with s = 1 + r, 6 + 6r + 3r² + r³ is (s² + 3)s + 2
    cubic = np.square(s, out=places.view(np.float64))
    cubic += 3
    cubic *= s
    cubic += 2
    out *= cubic


@cache
def _tail_series() -> list[Array]:
    """Its Taylor coefficients at each point of the grid, from the third order down."""
    exps = np.exp(-_grid(0, _TAIL_REACH))
    p = exps / (1 + exps)
    return [p * (1 - p) * (2 * p - 1) / 6, p * (1 - p) / 2, -p, np.log1p(exps)]


def _tail(x: Array, out: Array) -> None:
    places, distance = _nearest(x, 0)
    highest, *others = _tail_series()
    highest.take(places, out=out, mode="wrap")
    for coefficients in others:
        out *= distance
        out += coefficients.take(places, mode="wrap")
