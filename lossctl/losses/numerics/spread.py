"""Weighted squares about a mean, in a form that adds from block to block with no loss of digits."""

from lossctl.core.arrays import Array, np
from lossctl.losses.numerics.activations import weighted


class Spread:
    """The total weight of some values, their mean, and the weighted sum of their squared distances from it."""

    def __init__(self, weight: Array | float = 0.0, mean: Array | float = 0.0, squares: Array | float = 0.0) -> None:
        self.weight, self.mean, self.squares = weight, mean, squares

    @classmethod
    def of(cls, values: Array, weight: Array | None, axis: int | None) -> "Spread":
        """Measures (rows, columns) values: each column on its own if `axis` is 0, and all together if it is None."""
        if weight is None:
            total = np.float64(values.size if axis is None else len(values))
        else:
            total = np.broadcast_to(weight, values.shape).sum(axis, dtype=np.float64)
        mean = _share(weighted(values, weight).sum(axis), total)
        return cls(total, mean, weighted((values - mean) ** 2, weight).sum(axis))

    def __add__(self, later: "Spread") -> "Spread":
        """Merges two spreads by Chan's formula: the squares add, with a term for the gap between the two means."""
        weight = np.add(self.weight, later.weight)
        later_share = _share(later.weight, weight)
        gap = later.mean - self.mean
        squares = self.squares + later.squares + self.weight * later_share * gap * gap
        return Spread(weight, self.mean + later_share * gap, squares)


def _share(part: Array | float, total: Array | float) -> Array:
    """Divides, and gives 0 where nothing has any weight."""
    return np.where(total == 0, 0, part / np.where(total == 0, 1, total))
