"""How the losses of the rows are spread, on a log scale."""

import math

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.result import Bin

# The top bits of a positive float64, its exponent and two more, number the quarter of an octave in which it lies.
_QUARTERS, _LOWER_BITS = 1 << 13, 50
_PER_OCTAVE = 4
_MOST_BINS = 7  # and one more for the losses that are not finite
_BIN_WIDTHS = (1, 2, 4, 8, 12)  # in quarters
_TAIL_SHARE = 0.1  # the smallest losses, which trail off towards 0, all go into the lowest bin


class Histogram:
    """Counts losses in fine bins of fixed edges, and merges those into a few once the range is known."""

    def __init__(self) -> None:
        self._counts = np.zeros(_QUARTERS, np.int64)

    def add(self, losses: Array) -> None:
        """Counts (rows,) float64 losses. Negative ones count as 0."""
        bits = np.maximum(losses, 0).view(np.int64)
        quarters = (bits >> _LOWER_BITS) & (_QUARTERS - 1)  # the mask drops the sign bit, which NaN may have
        self._counts += np.bincount(quarters, minlength=_QUARTERS)

    def bins(self) -> list[Bin]:
        """Gives the bins to show, the lowest first."""
        counts = self._counts[:-_PER_OCTAVE]
        not_finite = int(self._counts[-_PER_OCTAVE:].sum())  # the highest exponent is that of infinity and NaN
        if not counts.any():
            return []
        edges = _upper_edges(counts)
        # Shifting a quarter's number back up gives the bits of the float at which it starts.
        limits = (np.minimum(edges, len(counts) - 1) << _LOWER_BITS).view(np.float64).tolist()
        bins = [Bin(limit, int(counts[low:high].sum())) for limit, low, high in zip(limits, [0, *edges], edges)]
        return [*bins, Bin(np.inf, not_finite)] if not_finite else bins


def _upper_edges(counts: Array) -> list[int]:
    """Chooses where the shown bins end. The bins are equally wide, and as narrow as `_MOST_BINS` of them can be.

    `counts` has the number of losses in each quarter of an octave. Each edge is an index into `counts`.
    """
    cumulative = np.cumsum(counts)
    top = int(np.flatnonzero(counts)[-1]) + 1
    end_of_tail = int(np.searchsorted(cumulative, _TAIL_SHARE * cumulative[-1]))
    reach_of_widest_bins = top - _MOST_BINS * _BIN_WIDTHS[-1]
    bottom = max(end_of_tail, reach_of_widest_bins, 1)  # quarter 0 starts at a loss of 0, where no bin can end
    width = next(width for width in _BIN_WIDTHS if top - bottom <= _MOST_BINS * width)
    step = min(width, _PER_OCTAVE)
    highest_edge = math.ceil(top / step) * step  # so that powers of two are among the edges
    lower_edges = range(highest_edge - width, bottom, -width)
    return [*reversed(lower_edges), highest_edge]
