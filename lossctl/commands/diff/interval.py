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
_WEIGHT, _FIRST_LOSS = 0, 1  # the first two entries of an observation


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
    """Judges a model by the interval around its loss minus the first model's loss. Below 0 is better."""
    if interval is None:
        return Standing.UNKNOWN
    low, high = interval
    if high < 0:
        return Standing.BETTER
    if low > 0:
        return Standing.WORSE
    return Standing.SAME if low == high else Standing.TOO_CLOSE


class PairedSums:
    """Keeps the sums and cross-products from which the interval between any two models follows.

    A unit is what can be taken for independent: a row, or all the tokens of a sequence. Each gives one observation,
    whose entries are its weight, the first model's loss, and each other model's difference from that loss.
    Observations are held as (entries, columns, units). Only a reduction by column has several columns.
    """

    def __init__(self, reduction: Reduction) -> None:
        self._reduction = reduction
        self.unit_count = 0  # in the sums
        self._open_unit = -1  # the number of the latest unit, which the next rows may continue
        self._open_observation: Array | None = None  # of that unit, which is not in the sums yet
        # These get their shapes from the first observations.
        self._centres: Array = np.zeros(())  # (entries, columns): see `_rough_means`
        self._sums: Array = np.zeros(())  # (entries, columns), of the centred observations
        self._products: Array = np.zeros(())  # of each of their values with each: a square of side entries × columns

    def add(self, units: Array, weights: Array, losses: list[Array]) -> None:
        """Adds the next rows. A unit's rows must follow one another, but may go on from one call to the next.

        `units` has each row's unit, as (rows,). The weights, and each model's losses, have the shape (rows, columns).
        """
        observations = _observations_of(units, weights, losses)
        if self._open_observation is not None and self._open_unit == units[0]:
            observations[..., :1] += self._open_observation
        else:
            self._close_unit()
        self._open_unit = int(units[-1])
        self._open_observation = observations[..., -1:].copy()
        self._add_complete(observations[..., :-1])

    def _close_unit(self) -> None:
        if self._open_observation is not None:
            self._add_complete(self._open_observation)
            self._open_observation = None

    def _add_complete(self, observations: Array) -> None:
        """Adds complete units to the sums and the cross-products. It overwrites `observations`, to save a copy."""
        has_weight = observations[_WEIGHT].any(axis=0)
        if not has_weight.all():  # a unit of weight 0 is no observation, just as a masked one is none
            observations = observations[..., has_weight]
        count = observations.shape[2]
        if not count:
            return
        if not self._reduction.averages:
            # The losses have their weights in them already. A sum divides by no weight, so it varies as their plain
            # mean does, and the formulas for a weighted mean serve if every weight is 1.
            observations[_WEIGHT] = 1
        if not self.unit_count:
            self._centres = _rough_means(observations)
        weights = observations[_WEIGHT]  # (columns, units)
        for entry in range(_FIRST_LOSS, len(observations)):  # each loss is weighted, so its centre must be too
            observations[entry] -= self._centres[entry, :, None] * weights

        flat = observations.reshape(-1, count)
        self.unit_count += count
        self._sums = self._sums + observations.sum(axis=2)
        self._products = self._products + np.einsum("in,jn->ij", flat, flat)  # flat @ flat.T

    def half_width(self, model: int, against: int = 0) -> float | None:
        """Returns half the width of the interval for the loss of `model` minus the loss of `against`, or else None.

        A weighted mean is a ratio of sums, and a root or an exp may follow it. So this is the delta method: the
        variance is that of each observation's first-order influence on the difference. Call it after the last rows,
        since it closes the unit that they belong to.
        """
        self._close_unit()
        if self.unit_count < 2:
            return None
        factors = (self._influence_factors(model) - self._influence_factors(against)).ravel()
        sum_of_squares = float(factors @ self._products @ factors)  # of the influences, whose mean is 0
        variance = sum_of_squares * self.unit_count / (self.unit_count - 1)  # with Bessel's correction
        if not math.isfinite(variance):
            return None
        return t_quantile(self.unit_count - 1) * math.sqrt(max(variance, 0))

    def _influence_factors(self, model: int) -> Array:
        """Returns, as (entries, columns), what to multiply an observation by for its influence on a model's value.

        An observation's influence is slope × (loss - mean × weight). The slope is the derivative of the model's value
        with respect to its total loss. Centring lowers `loss` and `mean × weight` equally, so only the slope needs the
        centre added back.
        """
        loss_entries = _entries_of(model)
        weight = self._sums[_WEIGHT]
        centred_total = self._sums[loss_entries].sum(axis=0)
        centre = self._centres[loss_entries].sum(axis=0)
        slope = self._reduction.derivative(centred_total + centre * weight, weight)
        factors = np.zeros_like(self._sums)
        factors[loss_entries] = slope
        factors[_WEIGHT] = -slope * centred_total / weight
        return factors


def _observations_of(units: Array, weights: Array, losses: list[Array]) -> Array:
    """Adds up the rows of each unit, and returns the observations as (entries, columns, units)."""
    by_row = np.stack([weights.T, *(loss.T for loss in losses)])
    by_row[_FIRST_LOSS + 1 :] -= by_row[_FIRST_LOSS]  # the other models' losses become differences
    starts_a_unit = np.insert(units[1:] != units[:-1], 0, True)
    if starts_a_unit.all():
        return by_row
    return np.add.reduceat(by_row, np.flatnonzero(starts_a_unit), axis=2)


def _rough_means(observations: Array) -> Array:
    """Returns each entry's mean per weight, as (entries, columns), or 0 where it has none.

    The losses are centred on these, since a variance from the products of values far from 0 would lose its digits.
    """
    totals = observations.sum(axis=2)
    return np.asarray(np.nan_to_num(totals / totals[_WEIGHT], posinf=0, neginf=0))


def _entries_of(model: int) -> list[int]:
    """Returns the entries of an observation that add up to a model's loss: the first model's, and any difference."""
    return [_FIRST_LOSS] if model == 0 else [_FIRST_LOSS, _FIRST_LOSS + model]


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
