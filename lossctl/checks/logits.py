"""Logits that went through another activation, or whose columns stand for other classes. Judged on a sample."""

import math
from collections import Counter
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from lossctl.checks.check import Check, Run, sampled_rows
from lossctl.checks.offsets import Trial
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, fix, warning
from lossctl.core.options import Options
from lossctl.core.roles import Role, Scale
from lossctl.core.words import joined_names, listed, plain
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import ScoredBlock, Span

_SAMPLED_VALUES = 1 << 13


class SquashedLogits(Check):
    """Values pile up where an activation has cut them off."""

    code: ClassVar[Code] = Code.SQUASHED_LOGITS
    values: int = 0
    rows: int = 0
    span: Span = Span()
    fractions: int = 0
    distinct: int = 0
    zeros: int = 0
    near_minus_one: int = 0
    near_one: int = 0
    at_the_top: Counter[float] = Counter()

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return super().applies(plan) and plan.scale is Scale.LOGITS and not plan.options.from_

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        if not (count := sampled_rows(scored.block)):
            return cls()
        x = scored.block.pred[:count, :1024]
        x = x[: max(_SAMPLED_VALUES // x.shape[1], 1)]
        span = Span.of(x)
        return cls(
            values=x.size,
            rows=len(x),
            span=span,
            fractions=int(np.count_nonzero(np.rint(2 * x) != 2 * x)),
            distinct=len(set(x.flat[:256].tolist())) if not scored.block.first else 0,
            zeros=int(np.count_nonzero(x == 0)),
            near_minus_one=int(np.count_nonzero(x < -0.95)),
            near_one=int(np.count_nonzero(x > 0.95)),
            at_the_top=Counter({span.high: int(np.count_nonzero(x == span.high))}),
        )

    def _cause(self, plan: Plan) -> tuple[str, str] | None:
        low, high = self.span.ends
        # One zero a row is a reference class, or the row's minimum taken off.
        if (
            low == 0
            and high > 1
            and self.zeros > 0.15 * self.values
            and not (plan.fit.width > 1 and self.zeros == self.rows)
        ):
            return f"none is negative, and {self.zeros / self.values:.0%} are exactly 0", "ReLU"
        piled = min(self.near_minus_one, self.near_one) > 0.02 * self.values
        ends = (self.near_minus_one + self.near_one) / self.values
        if low >= -1 and high <= 1 and piled and ends > 0.12 and plan.options.temperature >= 0.5:
            return f"all lie in [-1, 1], and {ends:.0%} are near an end", "tanh"
        if high > 1 and high % 0.5 == 0 and self.at_the_top[high] >= max(0.02 * self.values, 10):
            return (
                f"none is above {plain(high)}, and {self.at_the_top[high] / self.values:.0%} are exactly that",
                "clamp",
            )
        return None

    def diagnose(self, run: Run) -> Diagnostic | None:
        are_measured = self.values >= 64 and self.distinct >= 16 and self.fractions >= 0.1 * self.values
        if not are_measured or not (cause := self._cause(run.plan)):
            return None
        seen, activation = cause
        message = (
            f"the logits of {run.plan.operands[Role.PRED].title()} seem to have gone through a {activation}: {seen}"
        )
        return warning(self.code, message, Fix(f"drop the model's last {activation}"))


class ClassOrder(Check):
    code: ClassVar[Code] = Code.CLASS_ORDER
    answers: tuple[int, ...] = ()  # for each row, its label × classes + the column with the highest score
    best: Trial = Trial()  # of the rows that the model gets wrong, against its own answers

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return super().applies(plan) and plan.fit.indexed and plan.fit.width <= 2000

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        block = scored.block
        # Sorted labels show few classes in a block's first rows, so the sample is spread over it.
        step = len(block.pred) // count if (count := min(sampled_rows(block), 512)) else 0
        if not step or block.first // block.size + block.plan.part_number > 128:
            return cls()
        labels, answers = block.labels[::step], block.pred[::step].argmax(axis=1)
        wrong = np.flatnonzero(labels != answers)
        pairs = tuple((labels * scored.plan.fit.width + answers).tolist())
        return cls(answers=pairs, best=Trial.with_labels(scored, wrong * step, answers[wrong]))

    @cached_property
    def pairs(self) -> Counter[int]:
        return Counter(self.answers)

    def _better_columns(self, classes: int) -> dict[int, int]:
        """For each label whose rows mostly go to one column, that column, where no other label has it already."""
        rows: Counter[int] = Counter()
        for pair, count in self.pairs.items():
            rows[pair // classes] += count
        columns: dict[int, int] = {}
        for pair, count in self.pairs.most_common():
            label, column = divmod(pair, classes)
            if count > rows[label] / 2:
                columns.setdefault(column, label)
        return {label: column for column, label in columns.items()}

    def diagnose(self, run: Run) -> Diagnostic | None:
        plan, classes, rows = run.plan, run.plan.fit.width, len(self.answers)
        # An untrained model sorts the classes into columns too, but is never sure of them.
        if rows < 30 or self.best.gain < self.best.rows:
            return None
        columns = self._better_columns(classes)
        moved = {label: column for label, column in columns.items() if label != column}
        gained = [self.pairs[label * classes + column] for label, column in moved.items()]
        lost = sum(self.pairs[label * (classes + 1)] for label in moved)
        # A constant model sends one class to its column, and a class with one row always goes somewhere.
        gain = sum(gained) - max(gained, default=0) / 2 - len(moved) - lost
        if sum(count >= 3 for count in gained) < 2 or gain < max(0.1 * rows, 3 * math.sqrt(sum(gained) + lost)):
            return None
        if sum(gained) < 4 * lost:
            return None
        right = sum(self.pairs[label * (classes + 1)] for label in range(classes))
        accuracy = f"from {right / rows:.0%} to {(right - lost + sum(gained)) / rows:.0%}"
        examples = listed(
            [f"{plan.class_name(label)} in column {column}" for label, column in sorted(moved.items())], 4
        )
        message = (
            f"the model is far better with the classes in other columns ({examples}): its accuracy rises {accuracy}"
        )
        return warning(self.code, message, *self._reordering(plan, columns))

    def _reordering(self, plan: Plan, columns: dict[int, int]) -> list[Fix]:
        classes = range(plan.fit.width)
        labels = {column: label for label, column in columns.items()}
        spare = [label for label in classes if label not in columns]
        labels |= {label: label for label in spare if label not in labels}
        rest = iter([label for label in spare if labels.get(label) != label])
        order = [labels[column] if column in labels else next(rest) for column in classes]
        names = [
            plan.class_name(label) if plan.classes.matched else str(label + plan.options.one_based) for label in order
        ]
        if len(names) > 200:
            return [Fix("check the order of the classes, which many loaders sort as text")]
        return [
            fix(
                "read the columns in the order that the answers suggest",
                Options.classes.to(joined_names(names)),
                Options.one_based.to(None),
            )
        ]
