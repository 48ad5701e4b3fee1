"""The paired interval of each model against the best, which is not known until the pass has ended."""

from collections import deque
from collections.abc import Sequence

from lossctl.commands.diff.interval import PairedSums
from lossctl.commands.diff.pairing import mismatch_between
from lossctl.commands.diff.rows import ModelRows, RowNames, Rows, rows_of
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import ScoredBlock


def losses_of(scored: ScoredBlock) -> Rows | None:
    """Returns a block's rows with their losses, or None if no row counts.

    A model that predicts classes has no loss of its own, so a wrong prediction counts as 1 and a right one as 0.
    """
    rows = rows_of(scored, with_predictions=False)
    if rows is None or not scored.plan.loss.predicts_classes:
        return rows
    is_wrong = scored.block.pred != scored.block.labels  # (rows, predictions in a row)
    error_rate = is_wrong.mean(axis=1, keepdims=True)
    weighted_loss = error_rate * rows.weight  # `Rows.loss` always includes the row's weight
    return rows._replace(loss=weighted_loss)


class PairedIntervals:
    """Holds the sums of the models of one target. A model's rows wait here until all the others have come as far."""

    def __init__(self, plans: Sequence[Plan]) -> None:
        assert plans[0].reduction is not None
        self._sums = PairedSums(plans[0].reduction)
        self._waiting: list[deque[ModelRows]] = [deque() for _ in plans]
        self._row_names = RowNames()
        self._rows_agree = True

    def add(self, model: int, plan: Plan, rows: Rows) -> None:
        """Queues a model's next rows, and adds to the sums all the rows that every model has now delivered."""
        if not self._rows_agree:
            return
        self._row_names.add(plan)
        self._waiting[model].append(ModelRows(plan.binding.model.name, plan, rows))
        while self._rows_agree and all(self._waiting):
            count = min(len(waiting[0].rows.number) for waiting in self._waiting)
            first, *others = (_pop_rows(waiting, count) for waiting in self._waiting)
            self._rows_agree = not any(mismatch_between(first, other, self._row_names) for other in others)
            self._sums.add(first.rows.unit, first.rows.weight, [scored.rows.loss for scored in (first, *others)])

    def half_width(self, model: int, best: int) -> float | None:
        """Returns half the width of the interval, or None if the models were not scored on the same rows."""
        return self._sums.half_width(model, best) if self._rows_agree and not any(self._waiting) else None


def _pop_rows(waiting: deque[ModelRows], count: int) -> ModelRows:
    """Takes `count` rows from the front of a model's queue. The first entry must have at least that many."""
    front = waiting.popleft()
    if len(front.rows.number) > count:
        waiting.appendleft(front._replace(rows=front.rows.take(slice(count, None))))
    return front._replace(rows=front.rows.take(slice(count)))
