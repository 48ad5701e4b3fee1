"""Which values of each operand lie outside its range."""

from typing import Self

import numpy as np

from lossctl.core.roles import Role
from lossctl.engine.block import Block
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import Fault, ScoredBlock, Span, Statistic
from lossctl.losses.record import SAMPLE_WEIGHT, Input, Range


class RangeScan(Statistic):
    """The span of one operand's valid values, and the values that are out of range."""

    inside: Span = Span()
    outside: Fault = Fault()
    has_invalid: bool = False  # a value outside, or NaN


class Ranges(Statistic):
    """The scans of all operands that have a valid range."""

    pred: RangeScan = RangeScan()
    labels: RangeScan = RangeScan()
    others: RangeScan = RangeScan()  # variances and sample weights

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        scans = {spec.role: _scan(scored.block, spec.role, valid) for spec, valid in ranged_inputs(scored.plan)}
        pred, labels = scans.pop(Role.PRED, RangeScan()), scans.pop(Role.LABELS, RangeScan())
        return cls(pred=pred, labels=labels, others=sum(scans.values(), RangeScan()))

    @property
    def all_valid(self) -> bool:
        """Whether every value of those operands is in its range, and none is NaN."""
        return not (self.pred.has_invalid or self.labels.has_invalid or self.others.has_invalid)


def ranged_inputs(plan: Plan) -> list[tuple[Input, Range]]:
    """Returns the operands that may not hold just any value, each with its valid range."""
    specs = (*plan.loss.inputs, SAMPLE_WEIGHT)
    ranges = [(spec, plan.valid_range(spec)) for spec in specs if spec.role in plan.operands]
    return [(spec, valid) for spec, valid in ranges if valid]


def _scan(block: Block, role: Role, valid: Range) -> RangeScan:
    """Returns the span of one operand's values in a block that are in range, and those that are not.

    The minimum and maximum are tested first, which is quick. A NaN makes both NaN, and so fails that test.
    """
    values = block.arrays[role]
    low, high = values.min(), values.max()
    all_valid = valid.low <= low and high <= valid.high
    if all_valid and valid.ends_only:  # only -1 and 1 are valid
        all_valid = (np.abs(values) == 1).all()
    if all_valid:
        return RangeScan(inside=Span(low, high))
    inside = np.abs(values) == 1 if valid.ends_only else (values >= valid.low) & (values <= valid.high)
    outside = Fault.where(~inside & ~np.isnan(values), values, block, role)
    return RangeScan(inside=Span.of(values[inside]), outside=outside, has_invalid=True)
