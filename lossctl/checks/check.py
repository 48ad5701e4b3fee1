"""What a value check is: a statistic that rides on the pass, and a diagnosis at its end."""

from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix
from lossctl.engine.block import Block
from lossctl.engine.labels import LabelCensus
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import Statistic, Tally
from lossctl.engine.totals import Totals

_FEWEST_REAL_ROWS = 4  # fewer rows than this are a typed example, which proves little
# Logits in [0, 1] or [-1, 1] give a confident softmax once they are divided by less than this, as cosines are.
LOW_TEMPERATURE = 0.5
# Probabilities of a trained model cover more of [0, 1] than this. Logits early in training cover less.
WIDE_SPREAD = 0.5

# A sample costs little beside the pass if it takes a few rows from each of the first blocks, and then from few blocks.
_SAMPLED_ROWS = 2048
_FIRST_BLOCKS = 8
_LATER_BLOCK_STEP = 16  # later blocks are needed too, since the first ones may be all padding
_CORNER = 16  # rows and columns, which are nearly always enough to show that healthy data fails a test


class Run(NamedTuple):
    """What a check may consult once the pass is over."""

    plan: Plan
    tally: Tally  # every statistic, summed over all the blocks
    reported: Sequence[Diagnostic]  # by earlier checks

    @property
    def totals(self) -> Totals:
        return self.tally[Totals]

    @property
    def label_census(self) -> LabelCensus:
        return self.tally[LabelCensus]

    @property
    def is_tiny(self) -> bool:
        """Whether the input is as small as a typed example, so that a suspicion should not stop the run."""
        count = self.totals.terms if self.plan.fit.is_elementwise else self.totals.rows
        return count < _FEWEST_REAL_ROWS


class Check(Statistic):
    """Looks for one mistake. `of` gathers its evidence from each block, and `diagnose` judges the sum of that.

    Its fields are the evidence. They are added over the blocks, so a flag ends up true if any block has set it.
    """

    code: ClassVar[Code | None] = None  # if set, it applies only to the losses that list this code
    shared: ClassVar[tuple[type[Statistic], ...]] = ()  # evidence that other checks need too; it is in `Run.tally`

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        """Tells whether the mistake is possible with this loss, these shapes and these options."""
        return cls.code is None or cls.code in plan.loss.checks

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Returns what is wrong, or None if the evidence shows nothing."""
        raise NotImplementedError


def error_unless_tiny(run: Run, code: Code, message: str, *fixes: Fix) -> Diagnostic:
    """Returns an error that --force overrides or, on a typed example, only a warning."""
    return Diagnostic(code, message, fixes, "warning" if run.is_tiny else "error", forceable=True)


def block_number(block: Block) -> int:
    """Returns roughly how many blocks came before this one. Each earlier part of the input counts as one."""
    return block.first_row // block.tile_rows + block.plan.part_number


def sampled_rows(block: Block) -> int:
    """Returns how many of a block's first rows belong to the sample on which some checks rest. It may be none."""
    number = block_number(block)
    is_sampled = number < _FIRST_BLOCKS or number % _LATER_BLOCK_STEP == 0
    return min(len(block.pred), _SAMPLED_ROWS) if is_sampled else 0


def corner(values: Array) -> Array:
    """Returns the first few rows and columns of a block."""
    return values[:_CORNER, :_CORNER]


def all_hold(values: Array, test: Callable[[Array], Array]) -> bool:
    """Tells whether all values of a (rows, width) block pass a test. It tries a corner first, to fail quickly."""
    return bool(test(corner(values)).all() and test(values).all())


def in_unit_interval(values: Array) -> Array:
    """Tells for each value whether it is in [0, 1]. NaN passes, since another check reports it."""
    return ~((values < 0) | (values > 1))
