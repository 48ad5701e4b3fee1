"""R²: the share of the labels' variation that the predictions account for."""

import sys

from lossctl.core.arrays import Array, np
from lossctl.losses.metrics import Undefined
from lossctl.losses.numerics.activations import weighted
from lossctl.losses.numerics.spread import Spread

# Equal labels still deviate from their mean, by its rounding. This much of the mean allows for a sum of many.
_ROUNDING = 64 * sys.float_info.epsilon


class Residuals:
    """For each column, the sum of the squared errors, and the spread of the labels about their mean."""

    def __init__(self, squared_errors: Array | float = 0.0, labels: Spread | None = None) -> None:
        self.squared_errors, self.labels = squared_errors, labels or Spread()

    @classmethod
    def of(cls, x: Array, y: Array, weight: Array | None) -> "Residuals":
        """Takes (rows, columns) predictions and labels, and weights that broadcast to them."""
        y = np.asarray(y, np.float64, order="F")  # NumPy sums a column pairwise only if it is stored as one
        return cls(weighted((x - y) ** 2, weight).sum(axis=0), Spread.of(y, weight, axis=0))

    def update(self, later: "Residuals") -> None:
        """Adds the sums of further rows."""
        self.squared_errors = self.squared_errors + later.squared_errors
        self.labels += later.labels


def r2_by_column(residuals: Residuals) -> Array:
    """Gives 1 - Σ (x - y)² / Σ (y - mean y)² for each column."""
    labels = residuals.labels
    if not np.all(np.greater(labels.weight, 0)):
        raise Undefined("no row has any weight")
    squares_from_rounding = labels.weight * (_ROUNDING * labels.mean) ** 2
    is_constant = np.atleast_1d(labels.squares <= squares_from_rounding)
    if is_constant.any():
        which = "the labels" if len(is_constant) == 1 else f"the labels in column {is_constant.argmax()}"
        raise Undefined(f"{which} are all the same, so there is no variation to account for")
    return np.atleast_1d(1 - residuals.squared_errors / labels.squares)


def r2(residuals: Residuals) -> float:
    """Gives the mean of the columns' R², as scikit-learn does."""
    return float(r2_by_column(residuals).mean())
