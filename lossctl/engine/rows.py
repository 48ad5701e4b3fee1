"""The rows on show. Their steps are the kernel's own intermediates, so they cannot drift from the number."""

from typing import cast

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.result import Row
from lossctl.core.roles import Role
from lossctl.core.shapes import squeezed, unravel
from lossctl.core.steps import StepKind
from lossctl.engine.block import Block
from lossctl.engine.histogram import Histogram
from lossctl.engine.plan import Plan
from lossctl.engine.totals import sum_by_row
from lossctl.losses.record import Rule, Whole
from lossctl.losses.reductions import SUM
from lossctl.losses.terms import Step, Terms
from lossctl.read.cells import texts_of
from lossctl.read.operand import Stream

_MOST_COLUMNS = 12
_CONTEXT_TOKENS = 12


def row_is_mean(plan: Plan) -> bool:
    """A row's loss is on the scale of the whole loss: the mean of its terms, or their sum."""
    summed = plan.reduction is SUM or (plan.reduction and plan.reduction.by_sample)
    return (plan.loss.shape.per_class or not plan.fit.axes) and not summed and plan.shown_width > 1


class ShownRows:
    """The first rows or the worst ones, and a histogram of all. It takes the blocks in order."""

    def __init__(self, plan: Plan, histogram: bool) -> None:
        self._worst, self._asked = plan.options.worst, plan.options.worst or plan.options.rows
        self._usual = 10 if plan.shown_width == 1 else 3
        self._wanted = self._usual + 1 if self._asked is None else self._asked
        self._rows: list[Row] = []
        self.histogram = Histogram() if histogram else None
        self._started: Block | None = None  # the first piece of a row that is too long for one block
        self._so_far = np.zeros(1)

    def add(self, block: Block, loss: Array, rows_before: int) -> None:
        """`rows_before` are those of the input's earlier parts."""
        if not self._worst and not self.histogram and len(self._rows) >= self._wanted:
            return
        losses, width = sum_by_row(loss), block.plan.fit.width
        if block.pred.shape[1] < width:
            if not block.offset:
                self._started, self._so_far = block, np.zeros(1)
            self._so_far += losses
            if block.offset + block.pred.shape[1] < width:
                return
            block, losses = self._started or block, self._so_far
        if row_is_mean(block.plan):
            masked = block.plan.masks_values and block.arrays[Role.MASK].shape[1] == block.plan.shown_width
            losses = losses / (np.count_nonzero(block.arrays[Role.MASK], axis=1) if masked else block.plan.shown_width)
        if self.histogram:
            self.histogram.add(losses)
        places = self._worst_places(losses) if self._worst else np.arange(self._wanted - len(self._rows))[: len(losses)]
        if len(places):
            self._rows += _capture(block.select(places), losses[places], rows_before)
        if self._worst and len(places):
            self._rows = sorted(self._rows, key=lambda row: -_severity(row.loss))[: self._worst]

    def _worst_places(self, losses: Array) -> Array:
        places = np.arange(len(losses))
        if len(self._rows) == self._worst:
            places = np.flatnonzero(~(losses <= _severity(self._rows[-1].loss)))
        order = np.argsort(-np.nan_to_num(losses[places], nan=np.inf, posinf=np.inf), kind="stable")
        return places[order[: self._worst]]

    def rows(self, counted: int) -> list[Row]:
        """One more than usual is shown only where it is the last."""
        return self._rows[: self._usual] if self._asked is None and counted > len(self._rows) else self._rows


def _severity(loss: float) -> float:
    return np.inf if loss != loss else loss


def _steps(block: Block, terms: Terms) -> dict[str, Step]:
    plan = block.plan
    steps = {name: step if isinstance(step, Step) else Step(step) for name, step in terms.steps().items()}
    for role in (Role.POS_WEIGHT, Role.WEIGHT, Role.SAMPLE_WEIGHT):
        if role in block.arrays and plan.rules[role] is not Rule.CLASSES:
            steps[role.replace("_", " ")] = Step(block.arrays[role])
    if (
        (not plan.fit.axes or plan.loss.shape.whole is Whole.SEQUENCE)
        and plan.reduction
        and terms.loss is not list(steps.values())[-1].values
    ):
        steps["loss"] = Step(terms.loss, StepKind.LOSS)
    if plan.options.grad and not plan.loss.shape.by_sample:
        steps["gradient"] = Step(terms.grad(), StepKind.GRADIENT)
    return steps


def _capture(block: Block, losses: Array, rows_before: int) -> list[Row]:
    """Scores a few rows again, and keeps their steps."""
    plan, terms = block.plan, block.score()
    steps = _steps(block, terms)
    kinds = {name: step.kind for name, step in steps.items()}
    id_column = plan.binding.metadata.id
    ids = texts_of(block.by_row(id_column)) if id_column else [None] * len(losses)
    width = min(block.pred.shape[1], plan.shown_width)
    columns = _columns(block, terms.loss, width)
    values = {name: _at_columns(step.values, columns) for name, step in steps.items()}
    picked = {name: step.picked[:, 0].tolist() for name, step in steps.items() if step.picked is not None}
    labels = block.labels.tolist() if plan.fit.indexed else [None] * len(losses)
    shown = (block.offset + columns).tolist()
    names = {column: _column_name(plan, column) for column in set().union(*shown)}
    rows = []
    for place, (loss, label) in enumerate(zip(losses.tolist(), labels)):
        row = block.row(place)
        rows.append(
            Row(
                row=rows_before + row,
                file=plan.part,
                context=_context(plan, row),
                position=plan.row_index(row),
                id=ids[place],
                label=None if label is None else plan.class_name(label),
                label_column=label,
                columns=shown[place],
                column_names=[names[column] for column in shown[place]],
                steps={name: by_row[place] for name, by_row in values.items()},
                kinds=kinds,
                marked=frozenset(name for name, by_row in picked.items() if by_row[place]),
                loss=loss,
            )
        )
    return rows


def _context(plan: Plan, row: int) -> str | None:
    """The tokens before a row's label, where the classes are tokens and the labels can be read again."""
    labels, joiner = plan.operands.get(Role.LABELS), plan.classes.joiner
    if joiner is None or labels is None or isinstance(labels.values, Stream) or not plan.fit.indexed:
        return None
    *sequence, position = plan.row_index(row)
    if squeezed(labels.shape) != squeezed(plan.fit.positions) or len(sequence) > 1:
        return None
    end = position + plan.options.shift
    parts = [*(slice(at, at + 1) for at in sequence), slice(max(end - _CONTEXT_TOKENS, 0), end)]
    sized = iter([part for part, size in zip(parts, plan.fit.positions) if size != 1])
    before = labels.read(tuple(slice(None) if size == 1 else next(sized) for size in labels.shape)).ravel()[:end]
    tokens = [plan.class_name(int(label)) for label in before.tolist() if 0 <= label < plan.fit.width]
    return ("…" if end > _CONTEXT_TOKENS else "") + "".join(token + joiner for token in tokens)


def _column_name(plan: Plan, column: int) -> str:
    row_shape = plan.fit.row_shape
    return (
        ",".join(map(str, unravel(column, row_shape)))
        if len(row_shape) > 1 and not plan.fit.axes
        else plan.class_name(column)
    )


def _columns(block: Block, loss: Array, width: int) -> Array:
    """For each row, the columns most worth showing, the most important first."""
    plan, rows = block.plan, np.arange(len(block.pred))
    if plan.loss.by_class:
        interest = block.pred.copy()
        if Role.LABELS in block.arrays:
            interest[rows, block.labels if plan.fit.indexed else block.labels.argmax(axis=1)] = np.inf
    elif plan.options.worst and loss.ndim == 2:
        interest = loss
    else:
        return np.arange(min(width, _MOST_COLUMNS))[None].repeat(len(rows), axis=0)
    if interest.shape[1] <= _MOST_COLUMNS:
        return (-interest).argsort(axis=1, kind="stable")
    top = np.sort(np.argpartition(-interest, _MOST_COLUMNS, axis=1)[:, :_MOST_COLUMNS], axis=1)
    return top[rows[:, None], (-interest[rows[:, None], top]).argsort(axis=1, kind="stable")]


def _at_columns(values: Array, columns: Array) -> list[list[float] | float]:
    """A step's values in each row's columns, or its one value a row. One row or column may stand for them all."""
    rows = np.arange(len(columns)) if len(values) > 1 else np.zeros(len(columns), np.intp)
    if values.ndim == 1:
        found = values[rows].astype(np.float64)
    else:
        found = values[rows[:, None], columns if values.shape[1] > 1 else np.zeros_like(columns)]
    return cast(list[list[float] | float], found.tolist())
