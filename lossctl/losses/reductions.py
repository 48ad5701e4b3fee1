"""How a loss's totals become its value. The totals themselves only add, over blocks and over groups."""

from collections.abc import Callable
from typing import NamedTuple

from lossctl.core.arrays import Array, np
from lossctl.core.options import Reduce


class Finish(NamedTuple):
    """A function of the mean, with its derivative."""

    name: str
    written: str  # the mean stands for {}
    function: Callable[[Array], Array]
    derivative: Callable[[Array], Array]


ROOT = Finish("root", "√({})", lambda mean: np.sqrt(mean), lambda mean: 0.5 / np.sqrt(mean))
EXP = Finish("exp", "exp({})", lambda mean: np.exp(mean), lambda mean: np.exp(mean))


class Reduction(NamedTuple):
    """One way to turn totals into a value. Their last axis is the columns with `by_column`, and otherwise of size 1."""

    name: Reduce
    averages: bool = True
    divides_by_samples: bool = False  # the denominator counts the indices of axis 0, and not the terms
    by_column: bool = False  # each column is finished on its own, and the results are averaged
    finish: Finish | None = None

    def value(self, sums: Array, denominators: Array) -> Array:
        """Turns totals of shape (…, columns) into the loss, of shape (…)."""
        values = sums / denominators if self.averages else sums
        if self.finish:  # such as the root, in RMSE
            values = self.finish.function(values)
        return values.mean(axis=-1)

    def derivative(self, sums: Array, denominators: Array) -> Array:
        """Gives the value's derivative for each sum. It turns the gradient of the terms into that of the loss."""
        derivative = 1 / denominators if self.averages else np.ones_like(sums)
        if self.finish:  # the chain rule
            derivative = derivative * self.finish.derivative(sums / denominators)
        return derivative / sums.shape[-1]  # the value is the mean of the columns


MEAN = Reduction(Reduce.MEAN)
SUM = Reduction(Reduce.SUM, averages=False)
NONE = Reduction(Reduce.NONE, averages=False)
BATCHMEAN = Reduction(Reduce.BATCHMEAN, divides_by_samples=True)

# The first of a loss's reductions is its default.
USUAL = (MEAN, SUM, NONE)
ROOTS = (Reduction(Reduce.MEAN, finish=ROOT), Reduction(Reduce.COLUMNS, by_column=True, finish=ROOT))
