"""Sums over the labels, from which the loss of the best constant prediction follows with no search."""

from typing import Self

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.roles import Role
from lossctl.engine.block import Block
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import ScoredBlock, Statistic
from lossctl.engine.tiles import positions_per_tile
from lossctl.losses.numerics.activations import weighted
from lossctl.losses.numerics.spread import Spread
from lossctl.losses.record import Constant

_MOST_COLUMNS = 1024  # a wider row is hardly a list of separate targets


def has_column_constants(plan: Plan) -> bool:
    """Whether each column gets a best constant of its own, as a table's targets do and an image's pixels do not."""
    # Several arrays may be batches of sequences, each of another length, whose columns would not line up.
    has_fixed_width = plan.part_name is None or plan.operands[Role.PRED].from_table
    is_a_table = len(plan.fit.pred_shape) == 2 and has_fixed_width
    row_fits_one_block = plan.fit.width <= min(_MOST_COLUMNS, positions_per_tile(plan))
    return (is_a_table or plan.reduces_by_column) and row_fits_one_block


class LabelSums(Statistic):
    """The weight of each class or, for real values, their spread about their mean."""

    class_weights: Array | float = 0.0  # (classes,), or (2, columns) for yes-or-no labels
    spread: Spread = Spread()

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        """Sums one block's labels, in the form that this loss's best constant needs."""
        plan, block = scored.plan, scored.block
        if plan.loss.by_class:
            return cls(class_weights=_class_weights(block))
        y = np.asarray(block.labels, np.float64)
        weight = block.term_weights()
        if Role.WEIGHT in block.arrays:
            weight = weighted(block.arrays[Role.WEIGHT], weight)
        axis = 0 if has_column_constants(plan) else None  # each column is summed on its own, or all together
        if plan.loss.constant is Constant.SHARES:  # yes-or-no labels
            negatives = weighted(1 - y, weight)
            positives = weighted(weighted(y, block.arrays.get(Role.POS_WEIGHT)), weight)
            return cls(class_weights=np.stack([negatives.sum(axis), positives.sum(axis)]).reshape(2, -1))
        if plan.loss.constant is Constant.MEAN_OF_LOGS:
            y = np.log1p(y)
        return cls(spread=Spread.of(y, weight, axis))

    def constant_loss(self, plan: Plan) -> Array:
        """Gives the summed loss of the best constant prediction, for each column."""
        weights = np.asarray(self.class_weights)
        if plan.loss.constant is Constant.SHARES:  # the entropy of the classes
            by_class = np.where(weights > 0, weights * np.log(weights.sum(axis=0) / weights), 0)
            return np.atleast_1d(by_class.sum(axis=0))
        if plan.loss.by_class:  # the Brier score: the Gini impurity of the classes, halved if there are two
            impurity = weights.sum() - weights @ weights / weights.sum()
            return np.atleast_1d(impurity / 2 if len(weights) == 2 else impurity)
        return np.atleast_1d(self.spread.squares)  # the squared error of predicting the mean


def _class_weights(block: Block) -> Array:
    """Sums each class's share of the labels, after smoothing and weights, into shape (classes,)."""
    plan, row_weight = block.plan, block.arrays.get(Role.SAMPLE_WEIGHT)
    if plan.fit.labels_are_indices:
        weights = None if row_weight is None else row_weight[:, 0]
        sums = np.bincount(block.labels, weights, minlength=plan.fit.width)
    else:
        sums = weighted(block.labels, row_weight).sum(axis=0, dtype=np.float64)
    smoothing = plan.options.label_smoothing
    smoothed = (1 - smoothing) * sums + smoothing * sums.mean()
    return weighted(smoothed, block.arrays.get(Role.WEIGHT)).ravel()  # the class weights are (1, classes)
