"""What gives a loss its scale: the loss of the best constant prediction, and the temperature that would fit best."""

import math
from collections.abc import Callable

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.options import Options
from lossctl.core.roles import Role, Scale
from lossctl.core.steps import Figure
from lossctl.engine.block import Block
from lossctl.engine.label_sums import LabelSums, has_column_constants
from lossctl.engine.plan import Plan
from lossctl.engine.sample import Sample
from lossctl.engine.statistic import Statistic, Tally
from lossctl.engine.totals import Totals
from lossctl.losses.record import Constant

_FEWEST_SAMPLED_TERMS = 200  # a smaller sample would give a figure that is mostly noise
_ROWS_PER_CLASS, _FEW_CLASSES = 10, 10  # with fewer rows a class, the best constant would merely overfit
_GOLDEN = (math.sqrt(5) - 1) / 2
_CONSTANT_STEPS, _TEMPERATURE_STEPS = 40, 20  # these narrow a search to 4e-9 and 7e-5 of its range
_LOG_TEMPERATURE_REACH = 3.0  # so temperatures from 0.05 to 20 are tried
_LOG_TEMPERATURE_EDGE = 2.9  # a search that ends beyond this found no minimum


def statistics_for(plan: Plan) -> list[type[Statistic]]:
    """Lists the statistics that `figures_of` needs the pass to take."""
    kinds: list[type[Statistic]] = []
    constant_has_a_formula = plan.loss.constant not in (None, Constant.SEARCHED)
    if constant_has_a_formula:
        kinds.append(LabelSums)
    if plan.loss.constant is Constant.SEARCHED or _has_temperature(plan):
        kinds.append(Sample)
    return kinds


def _has_temperature(plan: Plan) -> bool:
    """Says whether a best temperature can be sought: the predictions are logits, and the loss takes one."""
    return plan.scale is Scale.LOGITS and plan.options.takes(Options.temperature) and plan.loss.constant is not None


def figures_of(plan: Plan, tally: Tally) -> dict[Figure, float]:
    """Works out the best constant's loss, the commonest class's share and the best temperature, where each applies."""
    totals = tally[Totals]
    if not _has_baseline(plan, totals):
        return {}
    figures: dict[Figure, float] = {}
    if plan.loss.constant is not Constant.SEARCHED:
        figures |= _figures_from_sums(plan, totals, tally[LabelSums])
    if sample := tally[Sample].as_block():
        figures |= _figures_from_sample(plan, totals, sample)
    return figures


def _has_baseline(plan: Plan, totals: Totals) -> bool:
    """Says whether the run has one finite loss, over several terms, to compare with that of a constant prediction."""
    if plan.reduction is None or plan.loss.constant is None:
        return False
    if plan.reduces_by_column and not has_column_constants(plan):  # too many columns to find a constant for each
        return False
    return totals.terms > 1 and totals.denominator > 0 and math.isfinite(totals.sum)


def _reduce_like_the_run(plan: Plan, totals: Totals, column_sums: Array) -> float:
    """Reduces another prediction's summed losses as the run's own were."""
    assert plan.reduction is not None
    _, denominators = totals.sums_and_denominators(plan)
    sums = column_sums if plan.reduces_by_column else np.atleast_1d(column_sums.sum())
    return float(plan.reduction.value(sums, denominators))


def _figures_from_sums(plan: Plan, totals: Totals, labels: LabelSums) -> dict[Figure, float]:
    """Works out the best constant's loss and the commonest class's share from the sums of the labels."""
    figures = {}
    class_weights = np.asarray(labels.class_weights)
    most_classes = max(totals.rows / _ROWS_PER_CLASS, _FEW_CLASSES)
    would_overfit = plan.loss.by_class and np.count_nonzero(class_weights) > most_classes
    if not would_overfit:
        figures[Figure.CONSTANT] = _reduce_like_the_run(plan, totals, labels.constant_loss(plan) * plan.unit_factor)
    class_weights_are_counts = not plan.request.weights()
    if plan.loss.constant is Constant.SHARES and class_weights_are_counts:
        commonest = class_weights.max(axis=0)  # with yes-or-no labels, each column has its own commonest label
        figures[Figure.COMMONEST] = float(commonest.sum() / class_weights.sum())
    return figures


def _figures_from_sample(plan: Plan, totals: Totals, sample: Block) -> dict[Figure, float]:
    """Searches a sample of the rows for the best constant and the best temperature, and scales up their losses."""
    figures: dict[Figure, float] = {}
    sampled_terms = sample.pred.size if plan.fit.is_elementwise else len(sample.pred)
    has_every_term = sampled_terms >= totals.terms
    if not has_every_term:
        if sampled_terms < _FEWEST_SAMPLED_TERMS:
            return {}
        figures[Figure.SAMPLED] = sampled_terms  # tells the reader that the figures are estimates
    if plan.loss.constant is Constant.SEARCHED:
        estimated_sums = _best_constant_loss(sample) * totals.terms / sampled_terms
        figures[Figure.CONSTANT] = _reduce_like_the_run(plan, totals, estimated_sums)
    best = _best_temperature(sample) if _has_temperature(plan) else None
    if best:
        divisor, loss_ratio = best
        sums, _ = totals.sums_and_denominators(plan)
        figures[Figure.TEMPERATURE] = divisor * plan.options.temperature  # the search ran on top of --temperature
        figures[Figure.AT_TEMPERATURE] = _reduce_like_the_run(plan, totals, sums * loss_ratio)
    return figures


def _best_constant_loss(block: Block) -> Array:
    """Searches each column for the constant with the least loss, and gives those summed losses."""
    y = np.asarray(block.labels, np.float64)
    takes_logs = block.plan.kernel_options.get("log_input")  # as poisson does by default

    def loss(constant: Array) -> Array:
        prediction = np.log(constant) if takes_logs else constant
        return block.with_array(Role.PRED, np.broadcast_to(prediction, y.shape)).score().loss.sum(axis=0)

    return loss(_golden_section_search(loss, y.min(axis=0), y.max(axis=0), _CONSTANT_STEPS))


def _best_temperature(block: Block) -> tuple[float, float] | None:
    """Returns the best divisor for the logits, and the loss with it as a share of the loss without it.

    Returns None if the loss has no minimum in the range that is searched, as when every row is right.
    """

    def loss(log_divisor: Array) -> Array:
        return np.asarray(block.with_array(Role.PRED, block.pred / np.exp(log_divisor)).score().loss.sum())

    reach = np.array(_LOG_TEMPERATURE_REACH)
    best_log_divisor = _golden_section_search(loss, -reach, reach, _TEMPERATURE_STEPS)
    least_loss = loss(best_log_divisor)
    if abs(best_log_divisor) < _LOG_TEMPERATURE_EDGE and least_loss > 0:
        return math.exp(best_log_divisor), float(least_loss / loss(np.array(0.0)))
    return None


def _golden_section_search(function: Callable[[Array], Array], low: Array, high: Array, steps: int) -> Array:
    """Finds where a function with one dip is lowest between `low` and `high`, for each of their entries at once."""
    left, right = high - _GOLDEN * (high - low), low + _GOLDEN * (high - low)
    left_value, right_value = function(left), function(right)
    for _ in range(steps):
        # The interval shrinks towards the lower of its two inner points, which is kept, and one new point is tried.
        go_left = left_value <= right_value
        low, high = np.where(go_left, low, left), np.where(go_left, right, high)
        new = np.where(go_left, high - _GOLDEN * (high - low), low + _GOLDEN * (high - low))
        new_value = function(new)
        left, right = np.where(go_left, new, right), np.where(go_left, left, new)
        left_value, right_value = np.where(go_left, new_value, right_value), np.where(go_left, left_value, new_value)
    return (low + high) / 2
