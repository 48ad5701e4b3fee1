"""Checks on the mean and what it divides by."""

from typing import Self

import numpy as np

from lossctl.checks.check import Check, Run, all_hold
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, fix, note, overridable_error, warning
from lossctl.core.options import Options, Reduce
from lossctl.core.roles import Role
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import ScoredBlock
from lossctl.engine.totals import weights_of
from lossctl.losses.numerics.activations import zero_or_one
from lossctl.losses.reductions import MEAN

_KEEP_SOME_LABELS = Fix(
    "check whether truncation cuts off the part that is scored, or the ignored label is a real class"
)


class AllIgnored(Check):
    """Finds an input in which nothing counts, so that a mean would divide by 0."""

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Says why nothing counts: as an error where a mean is taken, and otherwise only if the input is empty."""
        if run.totals.denominator != 0:
            return None
        cause, fixes = _why_nothing_counts(run)
        takes_a_mean = run.plan.reduction and run.plan.reduction.averages
        if takes_a_mean:
            return overridable_error(Code.ALL_IGNORED, f"{cause}, so the mean divides by 0", *fixes)
        if run.totals.rows or run.label_census.ignored:  # a sum of 0 is then what was asked for
            return None
        return warning(Code.ALL_IGNORED, cause)


def _why_nothing_counts(run: Run) -> tuple[str, list[Fix]]:
    """Returns the cause of a denominator of 0, with the fixes for it."""
    if run.totals.rows:
        return "the weights sum to 0", []
    if run.label_census.ignored:
        return "every row is ignored", [_KEEP_SOME_LABELS]
    if run.label_census.skipped:
        return "every row has a missing value", []
    return "there are no rows", []


class KlReduction(Check):
    """Asks for kl's --reduction, since PyTorch's default is not the KL divergence."""

    code = Code.KL_REDUCTION

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Unless --reduction is given, returns an error that quotes the value of each choice."""
        plan, total = run.plan, run.totals.sum
        if plan.options.has(Options.reduction) or not run.totals.denominator:
            return None
        batch_size = plan.fit.pred_shape[0] if plan.fit.pred_shape else 1
        rows = run.totals.rows if plan.part_count > 1 else batch_size  # of several files, the plan knows only one
        by_batch = total / rows
        fixes = [
            fix("the KL divergence of a batch", Options.reduction.to(Reduce.BATCHMEAN)),
            fix("PyTorch's default", Options.reduction.to(Reduce.MEAN)),
        ]
        if len(plan.fit.pred_shape) < 2:
            fixes.insert(0, fix("the KL divergence of one distribution", Options.reduction.to(Reduce.SUM)))
            right = f"for one distribution, sum is the KL divergence ({total:.6g})"
            wrong = f"batchmean and mean divide by its length ({by_batch:.6g})"
        else:
            right = f"batchmean is the KL divergence ({by_batch:.6g})"
            wrong = f"PyTorch's default, mean, divides by every element ({total / run.totals.denominator:.6g})"
        return overridable_error(self.code, f"choose a --reduction: {right}, while {wrong}", *fixes)


class RootReduction(Check):
    """Asks for the --reduction of a root on several columns, since tools differ in where they take the root."""

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        has_two_readings = plan.fit.width > 1 and any(reduction.by_column for reduction in plan.loss.reductions)
        return has_two_readings and not plan.options.has(Options.reduction)

    def diagnose(self, run: Run) -> Diagnostic | None:
        return overridable_error(
            Code.ROOT_REDUCTION,
            f"choose a --reduction: on {run.plan.fit.width:,} columns, the root can be taken of each, or of all",
            fix("the mean of the columns' roots, as in scikit-learn", Options.reduction.to(Reduce.COLUMNS)),
            fix("the root of the overall mean", Options.reduction.to(Reduce.MEAN)),
        )


class WeightedMean(Check):
    """Notes that a mean with --weight divides by the count. PyTorch divides by the weights only for class indices."""

    code = Code.WEIGHTED_MEAN
    has_soft_labels: bool = False
    weights: float = 0.0  # their sum

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        is_weighted_mean = Role.WEIGHT in plan.operands and plan.reduction is MEAN
        return super().applies(plan) and is_weighted_mean and not plan.fit.labels_are_indices

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        """Sums the weights that --weight gives a block's terms. A one-hot row has the weight of its class."""
        block, weight = scored.block, scored.block.arrays[Role.WEIGHT]
        other_weights = weights_of(scored)  # from --sample-weight and --mask
        if not scored.plan.loss.by_class:
            return cls(weights=float((weight * other_weights).sum()))
        weights = (block.labels * weight).sum(axis=1) * other_weights
        return cls(has_soft_labels=not all_hold(block.labels, zero_or_one), weights=float(weights.sum()))

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Quotes the mean under both denominators, the count and the sum of the weights, if they differ."""
        if self.has_soft_labels:  # they cannot be written as class indices, so there is no second mean to quote
            return None
        if not self.weights or np.isclose(self.weights, run.totals.denominator):
            return None
        by_count, by_weights = np.divide(run.totals.sum, [run.totals.denominator, self.weights])
        if run.plan.loss.by_class:
            as_scored = f"with one-hot labels the weighted mean divides by the rows ({by_count:.6g})"
            with_indices = f"with class indices it would divide by their weights ({by_weights:.6g})"
            return note(self.code, f"{as_scored}; {with_indices}")
        as_scored = f"with --weight the mean still divides by the count, as in PyTorch ({by_count:.6g})"
        in_sklearn = f"scikit-learn divides by the weights' sum ({by_weights:.6g}), as --sample-weight does"
        return note(self.code, f"{as_scored}; {in_sklearn}")
