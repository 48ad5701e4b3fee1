"""The pass, with a loss of the test's own that PyTorch has no function for."""

import numpy as np
import pytest

from lossctl.commands.score import score
from lossctl.core.roles import Role
from lossctl.core.stored import load
from lossctl.engine.gather import Detail, RunOptions
from lossctl.engine.statistic import Fault, Span, Statistic
from lossctl.losses.record import Family, Input, Loss, ReducedAxes, ShapeRule
from lossctl.losses.terms import Terms
from lossctl.request import Request


def overlap(x, y):
    x, y = x.reshape(len(x), -1), y.reshape(len(y), -1)
    shared, total = (x * y).sum(axis=1), (x + y).sum(axis=1)
    return Terms(
        1 - 2 * shared / total,
        lambda: (2 * shared / total**2)[:, None] - 2 * y / total[:, None],
        lambda: {"shared": shared, "total": total},
    )


OVERLAP = Loss(
    name="overlap",
    title="overlap",
    family=Family.BINARY,
    inputs=(Input(Role.PRED, "probabilities"), Input(Role.LABELS, "masks")),
    shape=ShapeRule(ReducedAxes.SAMPLE, (2, 64)),
    kernel=overlap,
    steps="",
    formula="",
    use="",
    example="",
)


def test_the_axes_that_a_shape_rule_names_stay_in_one_block(any_size):
    x, y = np.random.default_rng(0).uniform(size=(2, 5, 2, 20, 30))
    shared, total = (values.sum(axis=(1, 2, 3), keepdims=True) for values in (x * y, x + y))
    result = score(Request.of(OVERLAP, (x, y), {"grad": True}), RunOptions(Detail.SUMMARY)).result
    assert result.number == pytest.approx(np.mean(1 - 2 * shared / total))
    np.testing.assert_allclose(load(result.gradient), (2 * shared / total**2 - 2 * y / total) / 5)


class Seen(Statistic):
    rows: int = 0
    span: Span = Span()
    large: Fault = Fault()

    @classmethod
    def of(cls, scored):
        x = scored.block.pred
        return cls(rows=len(x), span=Span.of(x), large=Fault.where(x > 2500, x, scored.block, Role.PRED))


def test_a_statistic_is_the_same_at_any_block_size(any_size):
    x = np.arange(3000.0).reshape(300, 10)
    seen = score(Request.of(OVERLAP, (x, x), {}), RunOptions(statistics=[Seen])).tally[Seen]
    assert (seen.rows, seen.span.ends, seen.large.place) == (
        300,
        (0, 2999),
        "pred at [250, 1] (the first of 499 such values)",
    )
