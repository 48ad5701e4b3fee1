"""Which values of each operand lie outside its range."""

from typing import Self

import numpy as np

from lossctl.core.roles import Role
from lossctl.engine.block import Block
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import Fault, ScoredBlock, Span, Statistic
from lossctl.losses.record import SAMPLE_WEIGHT, Input, Range


class RangeScan(Statistic):
    inside: Span = Span()
    outside: Fault = Fault()
    irregular_blocks: int = 0  # with a value outside, or NaN


class Ranges(Statistic):
    pred: RangeScan = RangeScan()
    labels: RangeScan = RangeScan()
    others: RangeScan = RangeScan()  # variances and sample weights

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        scans = {spec.role: _scan(scored.block, spec.role, valid) for spec, valid in ranged_inputs(scored.plan)}
        pred, labels = scans.pop(Role.PRED, RangeScan()), scans.pop(Role.LABELS, RangeScan())
        return cls(pred=pred, labels=labels, others=sum(scans.values(), RangeScan()))

    @property
    def regular(self) -> bool:
        return not (self.pred.irregular_blocks or self.labels.irregular_blocks or self.others.irregular_blocks)


def ranged_inputs(plan: Plan) -> list[tuple[Input, Range]]:
    """The operands that may not hold just any value."""
    specs = (*plan.loss.inputs, SAMPLE_WEIGHT)
    return [(spec, valid) for spec in specs if spec.role in plan.operands and (valid := plan.valid(spec))]


def _scan(block: Block, role: Role, valid: Range) -> RangeScan:
    values = block.arrays[role]
    low, high = values.min(), values.max()
    if valid.low <= low and high <= valid.high and not (valid.ends_only and (np.abs(values) != 1).any()):
        return RangeScan(inside=Span(low, high))
    inside = np.abs(values) == 1 if valid.ends_only else (values >= valid.low) & (values <= valid.high)
    outside = Fault.where(~inside & ~np.isnan(values), values, block, role)
    return RangeScan(inside=Span.of(values[inside]), outside=outside, irregular_blocks=1)
