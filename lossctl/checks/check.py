"""What a value check is: a statistic that rides on the pass, and a diagnosis at its end."""

from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix
from lossctl.engine.block import Block
from lossctl.engine.labels import LabelCensus
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import Statistic
from lossctl.engine.totals import Totals

THIN_EVIDENCE = 4  # fewer rows than this are a typed example


class Run(NamedTuple):
    """A finished pass."""

    plan: Plan
    totals: Totals
    labels: LabelCensus
    reported: Sequence[Diagnostic]  # by earlier checks

    @property
    def is_tiny(self) -> bool:
        return (self.totals.rows if self.plan.fit.axes else self.totals.terms) < THIN_EVIDENCE


class Check(Statistic):
    """Its fields are its state. A statistic that several checks need is a field of each, and is taken once."""

    code: ClassVar[Code | None] = None  # if set, it applies only to the losses that list this code

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return cls.code is None or cls.code in plan.loss.checks

    def diagnose(self, run: Run) -> Diagnostic | None:
        raise NotImplementedError


def error_unless_tiny(run: Run, code: Code, message: str, *fixes: Fix) -> Diagnostic:
    """An error that --force overrides, and only a warning on a typed example."""
    return Diagnostic(code, message, fixes, "warning" if run.is_tiny else "error", forceable=True)


def sampled_rows(block: Block) -> int:
    """How many of its first rows a check that rests on a sample looks at. The first blocks may all be padding."""
    number = block.first // block.size + block.plan.part_number
    return min(len(block.pred), 2048) if number < 8 or number % 16 == 0 else 0


def all_hold(values: Array, test: Callable[[Array], Array]) -> bool:
    """Healthy data fails such a test within a few values, so those go first."""
    return bool(test(values[:16, :16]).all() and test(values).all())


def in_unit(values: Array) -> Array:
    """Whether each value is in [0, 1], or NaN."""
    return ~((values < 0) | (values > 1))
