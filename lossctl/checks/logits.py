"""Logits that went through another activation, or whose columns stand for other classes. Judged on a sample."""

import math
from collections import Counter
from typing import Self

import numpy as np

from lossctl.checks.check import LOW_TEMPERATURE, Check, Run, block_number, sampled_rows
from lossctl.checks.offsets import Rescoring
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, fix, warning
from lossctl.core.options import Options
from lossctl.core.roles import Role, Scale
from lossctl.core.words import format_number, joined_names, listed
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import ScoredBlock, Span

# The sample for SquashedLogits, which is small enough to cost nothing beside the pass.
_SAMPLED_VALUES = 1 << 13
_SAMPLED_COLUMNS = 1024
_VALUES_FOR_DISTINCT = 256
# Values pile up by hand too, in typed or constant logits. A model's are many, varied, and mostly not round.
_FEWEST_VALUES = 64
_FEWEST_DISTINCT = 16
_LEAST_SHARE_NOT_ROUND = 0.1
_RELU_ZEROS = 0.15  # a ReLU zeroes about half of its inputs, and nothing else gives this share of exact zeros
_NEAR_ONE = 0.95
_TANH_AT_EACH_END = 0.02  # the share near -1, and that near 1
_TANH_AT_BOTH_ENDS = 0.12  # over twice the 5% that an even spread over [-1, 1] has there
_CLAMP_STEP = 0.5  # people clamp at round numbers
_CLAMPED_SHARE, _FEWEST_CLAMPED = 0.02, 10  # more equal maxima than rounding would give

# The sample for ClassOrder, which keeps one number for each row and so must stay small.
_MOST_CLASSES = 2000  # with more, the sample has too few rows of each
_SAMPLED_ROWS = 512
_LAST_SAMPLED_BLOCK = 128
_FEWEST_ROWS = 30  # on fewer, some other order of the classes fits well by chance
_FEWEST_ROWS_OF_A_CLASS = 3  # that must go to another column, in each of at least two classes
_SURE_MARGIN = 1  # in nats a row, by which a trained model prefers its answer to a misnumbered label
_LEAST_ACCURACY_GAIN = 0.1  # a smaller rise could be the ordinary confusion of two similar classes
_STANDARD_DEVIATIONS = 3  # by which the rise must exceed chance
_GAINED_PER_LOST = 4  # a wrong order makes nearly all of a class's rows wrong, and a weak model only some
_MOST_CLASSES_IN_A_FIX = 200  # with more, the command would be too long to read


class SquashedLogits(Check):
    """Finds logits that went through a ReLU, a tanh or a clamp, since values pile up where those cut them off."""

    code = Code.SQUASHED_LOGITS
    values: int = 0
    rows: int = 0
    span: Span = Span()
    not_round: int = 0
    distinct: int = 0  # among the input's first values
    zeros: int = 0
    near_minus_one: int = 0
    near_one: int = 0
    maxima: Counter[float] = Counter()  # each block's highest value, with how often it occurs

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return super().applies(plan) and plan.scale is Scale.LOGITS and not plan.options.from_

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        """Counts, in a sample of the block, the values at the places where a ReLU, a tanh or a clamp would put them."""
        rows = sampled_rows(scored.block)
        if not rows:
            return cls()
        x = scored.block.pred[:rows, :_SAMPLED_COLUMNS]
        x = x[: max(_SAMPLED_VALUES // x.shape[1], 1)]  # of wide rows, fewer are enough
        span = Span.of(x)
        is_first_block = scored.block.first_row == 0
        return cls(
            values=x.size,
            rows=len(x),
            span=span,
            not_round=int(np.count_nonzero(np.rint(2 * x) != 2 * x)),  # no multiple of 0.5, so hardly typed by hand
            distinct=len(set(x.flat[:_VALUES_FOR_DISTINCT].tolist())) if is_first_block else 0,
            zeros=int(np.count_nonzero(x == 0)),
            near_minus_one=int(np.count_nonzero(x < -_NEAR_ONE)),
            near_one=int(np.count_nonzero(x > _NEAR_ONE)),
            maxima=Counter({span.high: int(np.count_nonzero(x == span.high))}),
        )

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Warns of the first activation that shows in the values. Logits that may have been typed are not judged."""
        come_from_a_model = (
            self.values >= _FEWEST_VALUES
            and self.distinct >= _FEWEST_DISTINCT
            and self.not_round >= _LEAST_SHARE_NOT_ROUND * self.values
        )
        if not come_from_a_model:
            return None
        signs = {
            "ReLU": self._sign_of_relu(run.plan),
            "tanh": self._sign_of_tanh(run.plan),
            "clamp": self._sign_of_clamp(),
        }
        title = run.plan.operands[Role.PRED].title()
        for activation, seen in signs.items():
            if seen:
                message = f"the logits of {title} seem to have gone through a {activation}: {seen}"
                return warning(self.code, message, Fix(f"drop the model's last {activation}"))
        return None

    def _sign_of_relu(self, plan: Plan) -> str | None:
        """Says what shows a ReLU, if anything: no negative values, and many exact zeros."""
        has_its_range = self.span.low == 0 and self.span.high > 1  # values that end at 1 are likelier probabilities
        has_many_zeros = self.zeros > _RELU_ZEROS * self.values
        if not (has_its_range and has_many_zeros):
            return None
        if plan.fit.width > 1 and self.zeros == self.rows:  # one 0 a row is a reference class or a subtracted minimum
            return None
        return f"none is negative, and {self.zeros / self.values:.0%} are exactly 0"

    def _sign_of_tanh(self, plan: Plan) -> str | None:
        """Says what shows a tanh, if anything: all values in [-1, 1], and many near each end."""
        may_be_cosines = plan.options.temperature < LOW_TEMPERATURE  # which lie in [-1, 1] too
        if self.span.low < -1 or self.span.high > 1 or may_be_cosines:
            return None
        at_each_end = min(self.near_minus_one, self.near_one) / self.values
        at_both_ends = (self.near_minus_one + self.near_one) / self.values
        if at_each_end <= _TANH_AT_EACH_END or at_both_ends <= _TANH_AT_BOTH_ENDS:
            return None
        return f"all lie in [-1, 1], and {at_both_ends:.0%} are near an end"

    def _sign_of_clamp(self) -> str | None:
        """Says what shows a clamp, if anything: the highest value is a round number, and occurs often."""
        highest = self.span.high
        is_round = highest > 1 and highest % _CLAMP_STEP == 0
        if not is_round or self.maxima[highest] < max(_CLAMPED_SHARE * self.values, _FEWEST_CLAMPED):
            return None
        return f"none is above {format_number(highest)}, and {self.maxima[highest] / self.values:.0%} are exactly that"


class ClassOrder(Check):
    """Finds labels that number the classes in another order than the model's columns do.

    The sign is a model that is sure of its answers, and gives most rows of some classes to one other column each.
    """

    code = Code.CLASS_ORDER
    answers: tuple[tuple[int, int], ...] = ()  # for each sampled row, its label and the column with the highest score
    against_own_answers: Rescoring = Rescoring()  # the rows that the model gets wrong, scored as if it were right

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return super().applies(plan) and plan.fit.labels_are_indices and plan.fit.width <= _MOST_CLASSES

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        """Records the label and the model's answer for a sample of rows, and how sure it is of its wrong answers."""
        block = scored.block
        count = min(sampled_rows(block), _SAMPLED_ROWS)
        if not count or block_number(block) > _LAST_SAMPLED_BLOCK:
            return cls()
        # Sorted labels show few classes in a block's first rows, so the sample is spread over it.
        step = len(block.pred) // count
        labels, answers = block.labels[::step], block.pred[::step].argmax(axis=1)
        wrong = np.flatnonzero(labels != answers)
        return cls(
            answers=tuple(zip(labels.tolist(), answers.tolist())),
            against_own_answers=Rescoring.with_labels(scored, wrong * step, answers[wrong]),
        )

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Warns if matching each label with the column that its rows mostly go to would raise the accuracy a lot."""
        rows = len(self.answers)
        # An untrained model may also send each class to one column, but its answer barely outscores the label.
        is_sure = self.against_own_answers.gain >= _SURE_MARGIN * self.against_own_answers.rows
        if rows < _FEWEST_ROWS or not is_sure:
            return None
        confusion = Counter(self.answers)  # the number of rows for each (label, column)
        usual_column = _usual_columns(confusion)
        moved = {label: column for label, column in usual_column.items() if label != column}
        gained = [confusion[label, column] for label, column in moved.items()]
        lost = sum(confusion[label, label] for label in moved)
        if not _is_beyond_chance(gained, lost, rows):
            return None
        right_before = sum(label == column for label, column in self.answers)
        right_after = right_before + sum(gained) - lost
        rise = f"its accuracy rises from {right_before / rows:.0%} to {right_after / rows:.0%}"
        message = f"the model is far better with the classes in other columns ({_list_moves(run.plan, moved)}): {rise}"
        return warning(self.code, message, _reordering_fix(run.plan, usual_column))


def _list_moves(plan: Plan, column_of_label: dict[int, int]) -> str:
    moves = [f"{plan.class_name(label)} in column {column}" for label, column in sorted(column_of_label.items())]
    return listed(moves, 4)


def _usual_columns(confusion: Counter[tuple[int, int]]) -> dict[int, int]:
    """Maps each label to the column that more than half of its rows go to, if there is one.

    `confusion` counts the rows by (label, column). If two labels want one column, the label with more rows wins.
    """
    rows_of_label: Counter[int] = Counter()
    for (label, _), count in confusion.items():
        rows_of_label[label] += count
    label_of_column: dict[int, int] = {}
    for (label, column), count in confusion.most_common():
        if count > rows_of_label[label] / 2:
            label_of_column.setdefault(column, label)
    return {label: column for column, label in label_of_column.items()}


def _is_beyond_chance(gained: list[int], lost: int, rows: int) -> bool:
    """Tells whether moving classes to other columns helps too much for chance.

    For each class that moves, `gained` counts the rows that become right. `lost` counts all rows that become wrong.
    """
    classes_with_evidence = sum(count >= _FEWEST_ROWS_OF_A_CLASS for count in gained)
    if classes_with_evidence < 2 or sum(gained) < _GAINED_PER_LOST * lost:
        return False
    # Moving classes helps even a useless model, so two parts of the gain do not count.
    half_of_the_best_class = max(gained) / 2  # a model that always gives one answer gains a whole class
    one_row_a_class = len(gained)  # whatever column a row goes to, its class can be moved there
    net_gain = sum(gained) - lost - half_of_the_best_class - one_row_a_class
    standard_deviation = math.sqrt(sum(gained) + lost)  # if each changed row were as likely to be gained as lost
    return net_gain >= _LEAST_ACCURACY_GAIN * rows and net_gain >= _STANDARD_DEVIATIONS * standard_deviation


def _reordering_fix(plan: Plan, columns: dict[int, int]) -> Fix:
    """Returns the fix that puts each label in the column that `columns` gives for it."""
    if plan.fit.width > _MOST_CLASSES_IN_A_FIX:
        return Fix("check the order of the classes, which many loaders sort as text")
    order = _label_of_each_column(columns, range(plan.fit.width))
    if plan.classes.matched:
        names = [plan.class_name(label) for label in order]
    else:
        first_label = 1 if plan.options.one_based else 0
        names = [str(first_label + label) for label in order]
    settings = Options.classes.to(joined_names(names)), Options.one_based.to(None)  # the names now do the numbering
    return fix("read the columns in the order that the answers suggest", *settings)


def _label_of_each_column(columns: dict[int, int], classes: range) -> list[int]:
    """Lists the labels in the order of their columns, where `columns` gives the column of only some labels.

    Any other label keeps its own column if that is free, and otherwise takes the first one that is left.
    """
    label_of_column = {column: label for label, column in columns.items()}
    displaced = []
    for label in classes:
        if label in columns:
            continue
        if label in label_of_column:  # another label has taken the column with its number
            displaced.append(label)
        else:
            label_of_column[label] = label
    free_columns = [column for column in classes if column not in label_of_column]
    label_of_column.update(zip(free_columns, displaced))
    return [label_of_column[column] for column in classes]
