"""The paired 95% interval of a difference between two losses, from sums that only add."""

import math
from enum import StrEnum

import numpy as np

from lossctl.core.arrays import Array
from lossctl.losses.reductions import Reduction

_LEVEL = 0.95
_NORMAL_QUANTILE = 1.959963984540054  # the z within which the normal distribution holds that level
_SERIES_DEGREES = 300  # above so many degrees of freedom, Cornish and Fisher's series for t is exact to 1e-10
MOST_COLUMNS = 300  # of a reduction by column, whose columns' covariances are all kept
_WEIGHT_ENTRY, _FIRST_LOSS_ENTRY = 0, 1  # of an observation; each other model's difference from the first follows


class Standing(StrEnum):
    """How a model compares with the first."""

    BETTER = "better"
    WORSE = "worse"
    SAME = "the same"
    TOO_CLOSE = "too close to call"
    UNKNOWN = "no interval"

    __repr__ = str.__repr__


def interval_around(difference: float, half_width: float | None) -> tuple[float, float] | None:
    return None if half_width is None else (difference - half_width, difference + half_width)


def verdict_of(interval: tuple[float, float] | None) -> Standing:
    """Judges a model by the interval of its loss less the first model's."""
    if interval is None:
        return Standing.UNKNOWN
    low, high = interval
    if high < 0:
        return Standing.BETTER
    if low > 0:
        return Standing.WORSE
    return Standing.SAME if low == high else Standing.TOO_CLOSE


class PairedSums:
    """Keeps the sums and cross-products from which each model's interval against the first follows.

    It takes the rows in order. Those of one unit, such as the tokens of a sequence, are added up into one observation.
    Observations are held in the shape (1 + models, columns, observations). Along axis 0 stand the weight, the first
    model's loss, and each other model's difference from that. Only a reduction by column has several columns.
    """

    def __init__(self, reduction: Reduction) -> None:
        self._reduction, self.units = reduction, 0
        self._last_unit = -1
        self._unfinished: Array | None = None  # that unit's observation, which the next rows may add to
        self._centre: Array | None = None  # the first observations' mean, subtracted to keep the products precise
        self._sums: Array = np.zeros(())
        self._products: Array = np.zeros(())

    def add(self, units: Array, weights: Array, losses: list[Array]) -> None:
        """Adds the next rows, as one observation for each unit, such as a sequence.

        `units` has the shape (rows,). The weights, and each model's losses, have the shape (rows, columns).
        """
        observations = np.stack([weights.T, *(loss.T for loss in losses)])
        observations[_FIRST_LOSS_ENTRY + 1 :] -= observations[_FIRST_LOSS_ENTRY]  # the others become differences
        starts_a_unit = np.insert(units[1:] != units[:-1], 0, True)
        if not starts_a_unit.all():
            observations = np.add.reduceat(observations, np.flatnonzero(starts_a_unit), axis=2)
        # A unit may go on from one call to the next, so the last observation is held back until it is complete.
        if self._unfinished is not None and self._last_unit == units[0]:
            observations[..., :1] += self._unfinished
        else:
            self._finish_unit()
        self._last_unit, self._unfinished = int(units[-1]), observations[..., -1:].copy()
        self._observe(observations[..., :-1])

    def _finish_unit(self) -> None:
        if self._unfinished is not None:
            self._observe(self._unfinished)
            self._unfinished = None

    def _observe(self, observations: Array) -> None:
        """Adds finished observations, as (1 + models, columns, observations), to the sums and the cross-products."""
        has_weight = observations[_WEIGHT_ENTRY].any(axis=0)
        if not has_weight.all():  # a unit of weight 0 is no observation, just as a masked one is none
            observations = observations[..., has_weight]
        count = observations.shape[2]
        if not count:
            return
        weights, losses = observations[_WEIGHT_ENTRY], observations[_FIRST_LOSS_ENTRY:]
        if not self._reduction.averages:  # a sum is the number of observations times their unweighted mean
            weights[:] = 1
        if self._centre is None:  # products of values near 0 lose no digits, so the losses are taken less a rough mean
            self._centre = np.nan_to_num(losses.sum(axis=2) / weights.sum(axis=1), posinf=0, neginf=0)
        losses -= self._centre[..., None] * weights
        flat = observations.reshape(-1, count)
        self.units += count
        self._sums = self._sums + observations.sum(axis=2)
        self._products = self._products + np.einsum("in,jn->ij", flat, flat)

    def half_width(self, model: int, against: int = 0) -> float | None:
        """Returns half the width of the interval for that model's loss less another's, if there is an interval.

        A weighted mean is a ratio of sums, and a root or an exp may follow it. So this is the delta method: the
        variance is that of each observation's first-order influence on the difference. Call it after the last rows,
        since it closes the unit that they belong to.
        """
        self._finish_unit()
        if self.units < 2 or self._centre is None:
            return None
        influence = self._influence(model, against, self._centre).ravel()
        sum_of_squares = float(influence @ self._products @ influence)
        variance = sum_of_squares * self.units / (self.units - 1)  # with Bessel's correction
        if not math.isfinite(variance):
            return None
        return t_quantile(self.units - 1) * math.sqrt(max(variance, 0))

    def _influence(self, model: int, against: int, centres: Array) -> Array:
        """Returns the gradient of `model`'s value less `against`'s, with respect to the sums: (1 + models, columns).

        A model's mean is total / weight. So an observation moves it in proportion to its loss less mean × its weight.
        `centres` is what was subtracted from the losses before they were summed.
        """
        weight, influence = self._sums[_WEIGHT_ENTRY], np.zeros_like(self._sums)
        for sign, number in ((1, model), (-1, against)):
            entries = _entries_of(number)
            centred_total = self._sums[entries].sum(axis=0)
            centre = centres[np.subtract(entries, _FIRST_LOSS_ENTRY)].sum(axis=0)  # the weight has no centre
            total = centred_total + centre * weight
            slope = sign * self._reduction.derivative(total, weight)  # of the difference, with respect to that total
            influence[entries] += slope
            influence[_WEIGHT_ENTRY] -= slope * centred_total / weight
        return influence


def _entries_of(model: int) -> list[int]:
    """Returns the entries of an observation that add up to a model's loss: the first model's, and any difference."""
    return [_FIRST_LOSS_ENTRY] if model == 0 else [_FIRST_LOSS_ENTRY, _FIRST_LOSS_ENTRY + model]


def t_quantile(degrees: int) -> float:
    """Returns the t within which Student's distribution holds 95%: by a series, or else by bisection."""
    if degrees > _SERIES_DEGREES:  # Cornish and Fisher's expansion around the normal quantile
        z = _NORMAL_QUANTILE
        terms = (
            z,
            (z**3 + z) / 4,
            (5 * z**5 + 16 * z**3 + 3 * z) / 96,
            (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        )
        return sum(term / degrees**power for power, term in enumerate(terms))
    low, high = 0.0, math.pi / 2  # t is √degrees · tan(angle), and an angle has bounds to bisect between
    for _ in range(50):  # each step gives one bit of a float's 53
        angle = (low + high) / 2
        if _share_within(angle, degrees) < _LEVEL:
            low = angle
        else:
            high = angle
    return math.sqrt(degrees) * math.tan(low)


def _share_within(angle: float, degrees: int) -> float:
    """Returns the share of Student's distribution within ±√degrees · tan(angle).

    With integer degrees of freedom, that is a finite series in the angle's cosine: in its odd powers for odd degrees,
    and in its even powers for even ones.
    """
    is_odd, cosine = degrees % 2 == 1, math.cos(angle)
    first_power = 1 if is_odd else 0
    series, term = 0.0, cosine**first_power
    for power in range(first_power, degrees - 1, 2):
        series += term
        term *= cosine**2 * (power + 1) / (power + 2)
    if is_odd:
        return (angle + math.sin(angle) * series) * 2 / math.pi
    return math.sin(angle) * series
