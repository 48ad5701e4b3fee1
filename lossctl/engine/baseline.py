"""What gives a loss its scale: the loss of the best constant prediction, and the temperature that would fit best."""

import math
from collections.abc import Callable
from typing import Self

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.options import Options
from lossctl.core.roles import Role, Scale
from lossctl.core.steps import Figure
from lossctl.engine.block import Block
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import ScoredBlock, Statistic, Tally
from lossctl.engine.tiles import positions_per_tile
from lossctl.engine.totals import Totals
from lossctl.losses.record import Constant, Rule

_SAMPLED_LABELS, _SAMPLED_LOGITS = 1 << 17, 1 << 19
_MOST_COLUMNS = 1024
_GOLDEN = (math.sqrt(5) - 1) / 2


def statistics_for(plan: Plan) -> list[type[Statistic]]:
    constant = plan.loss.constant
    sums: list[type[Statistic]] = [LabelSums] if constant not in (None, Constant.SEARCHED) else []
    return [*sums, *[Sample] * (constant is Constant.SEARCHED or _has_a_temperature(plan))]


def _has_a_temperature(plan: Plan) -> bool:
    return plan.scale is Scale.LOGITS and plan.options.takes(Options.temperature) and plan.loss.constant is not None


def _by_column(plan: Plan) -> bool:
    """Whether each column has a constant of its own, as the outputs of a table do and the pixels of an image do not."""
    is_a_table = plan.part is None or plan.operands[Role.PRED].from_table
    is_wanted = (len(plan.fit.shape) == 2 and is_a_table) or bool(plan.reduction and plan.reduction.by_column)
    return is_wanted and plan.fit.width <= min(_MOST_COLUMNS, positions_per_tile(plan))


class LabelSums(Statistic):
    """The weight of each class or, for real values, each column's weighted squares about its mean."""

    sums: Array | float = 0.0
    centres: tuple[Array, ...] = ()  # the mean that each block's squares are taken from, beside its weight

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        plan, arrays, y = scored.plan, scored.block.arrays, scored.block.labels
        weight = arrays.get(Role.SAMPLE_WEIGHT)
        if plan.loss.by_class:
            return cls(sums=_class_sums(plan, y, weight, arrays.get(Role.WEIGHT)))
        y = np.log1p(y) if plan.loss.constant is Constant.MEAN_OF_LOGS else np.asarray(y, np.float64)
        for role in (Role.WEIGHT, Role.MASK):
            if role in arrays:
                factor = arrays[role] != 0 if role is Role.MASK else arrays[role]
                weight = factor if weight is None else weight * factor
        axis = 0 if _by_column(plan) else None

        def total(values: Array | float) -> Array:
            weighted = np.broadcast_to(values if weight is None else values * weight, y.shape)
            return np.atleast_1d(weighted.sum(axis=axis))

        count = (
            total(1.0)
            if weight is not None
            else np.full(y.shape[1] if axis == 0 else 1, float(len(y) if axis == 0 else y.size))
        )
        if plan.loss.constant is Constant.SHARES:
            positives = total(y)
            return cls(
                sums=np.stack(
                    [count - positives, total(y * arrays[Role.POS_WEIGHT]) if Role.POS_WEIGHT in arrays else positives]
                )
            )
        mean = np.nan_to_num(total(y) / count)
        return cls(sums=total(np.square(y - mean)), centres=(np.stack([count, mean]),))

    def __add__(self, later: Self) -> Self:
        """Squares about two means add, with the square of the distance between those."""
        if not (self.centres and later.centres):
            return type(self)(sums=self.sums + later.sums, centres=self.centres or later.centres)
        (ours, our_mean), (theirs, their_mean) = self.centres[0], later.centres[0]
        share, gap = np.nan_to_num(theirs / (ours + theirs)), their_mean - our_mean
        centres = (np.stack([ours + theirs, our_mean + share * gap]),)
        return type(self)(sums=self.sums + later.sums + ours * share * gap * gap, centres=centres)

    def constant_loss(self, plan: Plan) -> Array:
        """Its sum, for each column."""
        sums = np.asarray(self.sums)
        if plan.loss.constant is Constant.SHARES:
            return np.atleast_1d(np.where(sums > 0, sums * np.log(sums.sum(axis=0) / sums), 0).sum(axis=0))
        if plan.loss.by_class:
            return np.atleast_1d((sums.sum() - sums @ sums / sums.sum()) / (2 if len(sums) == 2 else 1))
        return sums


def _class_sums(plan: Plan, y: Array, row_weight: Array | None, class_weight: Array | None) -> Array:
    if plan.fit.indexed:
        sums = np.bincount(y, None if row_weight is None else row_weight[:, 0], plan.fit.width).astype(np.float64)
    else:
        sums = (y if row_weight is None else y * row_weight).sum(axis=0, dtype=np.float64)
    smoothing = plan.options.label_smoothing
    sums = (1 - smoothing) * sums + smoothing * sums.mean()
    return sums if class_weight is None else sums * class_weight[0]


class Sample(Statistic):
    """Every row of a small input, and every `step`-th of a large one."""

    blocks: tuple[Block, ...] = ()
    step: int = 1

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        block, plan = scored.block, scored.plan
        if not (plan.fit.axes or _by_column(plan)):  # each value is then a row
            block = block._replace(
                arrays={
                    role: np.broadcast_to(one, block.pred.shape).reshape(-1, 1) for role, one in block.arrays.items()
                }
            )
        step = 1 << max(math.prod(plan.fit.shape) // _most_values(plan) if not plan.open_ended else 0, 0).bit_length()
        return cls(blocks=(_thinned(block._replace(metadata={}), step),), step=step)

    def __add__(self, later: Self) -> Self:
        step = max(self.step, later.step)
        blocks = [_thinned(block, step // one.step) for one in (self, later) for block in one.blocks]
        blocks = [block for block in blocks if len(block.pred)]
        while len(blocks) > 1 and sum(block.pred.size for block in blocks) > _most_values(blocks[0].plan):
            blocks, step = [_thinned(_joined(blocks), 2)], 2 * step
        return type(self)(blocks=tuple(blocks), step=step)


def _most_values(plan: Plan) -> int:
    return _SAMPLED_LOGITS if plan.scale else _SAMPLED_LABELS


def _thinned(block: Block, step: int) -> Block:
    """Which of every `step` rows it keeps varies from block to block, since a block may have fewer."""
    if step == 1:
        return block
    rows = slice(hash((block.first, block.offset, block.plan.part_number, step)) % step, None, step)
    return block._replace(
        arrays={
            role: one if block.plan.rules[role] is Rule.CLASSES else one[rows].copy()
            for role, one in block.arrays.items()
        }
    )


def _joined(blocks: list[Block]) -> Block:
    first = blocks[0]
    return first._replace(
        arrays={
            role: one
            if first.plan.rules[role] is Rule.CLASSES
            else np.concatenate([block.arrays[role] for block in blocks])
            for role, one in first.arrays.items()
        }
    )


def _minimum(function: Callable[[Array], Array], low: Array, high: Array, steps: int) -> Array:
    """Where each of several functions with one dip is lowest, by golden sections."""
    left, right = high - _GOLDEN * (high - low), low + _GOLDEN * (high - low)
    at_left, at_right = function(left), function(right)
    for _ in range(steps):
        to_left = at_left <= at_right
        low, high = np.where(to_left, low, left), np.where(to_left, right, high)
        fresh = np.where(to_left, high - _GOLDEN * (high - low), low + _GOLDEN * (high - low))
        value = function(fresh)
        left, right = np.where(to_left, fresh, right), np.where(to_left, left, fresh)
        at_left, at_right = np.where(to_left, value, at_right), np.where(to_left, at_left, value)
    return (low + high) / 2


def figures_of(plan: Plan, tally: Tally) -> dict[Figure, float]:
    totals, sample, reduction = tally[Totals], tally[Sample], plan.reduction
    if (
        not (reduction and plan.loss.constant and totals.denominator > 0 and math.isfinite(totals.sum))
        or totals.terms < 2
    ):
        return {}
    if reduction.by_column and not _by_column(plan):
        return {}
    sums, denominators = totals.quotient(plan)

    def value(of: Array) -> float:
        return float(reduction.value(of if reduction.by_column else np.atleast_1d(of.sum()), denominators))

    figures: dict[Figure, float] = {}
    block = _joined(list(sample.blocks)) if sample.blocks else None
    count = 0 if block is None else len(block.pred) * (1 if plan.fit.axes else block.pred.shape[1])
    block = block if count == totals.terms or count >= 200 else None
    if block and count < totals.terms:
        figures[Figure.SAMPLED] = count
    if plan.loss.constant is not Constant.SEARCHED:
        shares = np.asarray(tally[LabelSums].sums)
        # With many classes and few rows, the commonest labels cannot be known beforehand.
        if not plan.loss.by_class or np.count_nonzero(shares) <= max(totals.rows / 10, 10):
            figures[Figure.CONSTANT] = value(tally[LabelSums].constant_loss(plan) * plan.unit)
        if plan.loss.constant is Constant.SHARES and not plan.request.weights():
            figures[Figure.COMMONEST] = float(shares.max(axis=0).sum() / shares.sum())
    elif block:
        figures[Figure.CONSTANT] = value(_best_constant(block) * totals.terms / count)
    if block and _has_a_temperature(plan) and (found := _best_temperature(block)):
        factor, ratio = found
        figures |= {Figure.TEMPERATURE: factor * plan.options.temperature, Figure.AT_TEMPERATURE: value(sums * ratio)}
    return figures


def _best_constant(block: Block) -> Array:
    """The sum of its losses, for each column."""
    y = np.asarray(block.labels, np.float64)
    as_prediction = np.log if block.plan.parameters.get("log_input") else np.asarray

    def loss(constant: Array) -> Array:
        return block.with_array(Role.PRED, np.broadcast_to(as_prediction(constant), y.shape)).score().loss.sum(axis=0)

    return loss(_minimum(loss, y.min(axis=0), y.max(axis=0), 40))


def _best_temperature(block: Block) -> tuple[float, float] | None:
    """What to divide the logits by, and what that does to the loss. None where the loss falls without end."""

    def loss(log_factor: Array) -> Array:
        return np.asarray(block.with_array(Role.PRED, block.pred / np.exp(log_factor)).score().loss.sum())

    best = _minimum(loss, np.array(-3.0), np.array(3.0), 20)
    return (math.exp(best), float(loss(best) / loss(np.array(0.0)))) if abs(best) < 2.9 and loss(best) > 0 else None
