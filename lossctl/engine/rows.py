"""The rows on show. Their steps are the kernel's own intermediates, so they cannot drift from the number."""

import math

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.result import Row
from lossctl.core.roles import Role
from lossctl.core.shapes import squeezed, unravel
from lossctl.core.steps import StepKind
from lossctl.engine.block import Block
from lossctl.engine.histogram import Histogram
from lossctl.engine.plan import Plan, reindexed
from lossctl.engine.totals import sum_by_row
from lossctl.losses.record import ReducedAxes
from lossctl.losses.reductions import BATCHMEAN, SUM
from lossctl.losses.terms import Step, Terms
from lossctl.read.cells import texts_of
from lossctl.read.operand import Stream

_MOST_COLUMNS = 12  # more would fit no terminal
_CONTEXT_TOKENS = 12
# A typed example is shown whole, and of a file only a few rows.
_FLAT_ROWS_SHOWN_WHOLE, _STACKED_ROWS_SHOWN_WHOLE = 11, 4
_FEW_FLAT_ROWS, _FEW_STACKED_ROWS = 5, 2


def row_is_mean(plan: Plan) -> bool:
    """Whether a row is shown with the mean of its several terms, to be on the scale of the whole loss."""
    each_column_is_a_term = plan.loss.shape.per_class or plan.fit.is_elementwise
    is_summed = plan.reduction is SUM or plan.reduction is BATCHMEAN
    return each_column_is_a_term and plan.shown_width > 1 and not is_summed


class ShownRows:
    """The first rows or the worst ones, and a histogram of all. It takes the blocks in order."""

    def __init__(self, plan: Plan, histogram: bool) -> None:
        """Settles how many rows to keep. Without --rows or --worst, it keeps enough to show a small input whole."""
        self._worst_count = plan.options.worst
        self._rows_asked_for = plan.options.worst or plan.options.rows
        is_flat = plan.shown_width == 1  # a row then takes one line, and otherwise a line for each step
        self._rows_of_a_large_input = _FEW_FLAT_ROWS if is_flat else _FEW_STACKED_ROWS
        shown_whole = _FLAT_ROWS_SHOWN_WHOLE if is_flat else _STACKED_ROWS_SHOWN_WHOLE
        self._rows_to_keep = shown_whole if self._rows_asked_for is None else self._rows_asked_for
        self._rows: list[Row] = []
        self.histogram = Histogram() if histogram else None
        # A row that is too long for one block comes in pieces. Its first piece is shown, with the loss of all of them.
        self._first_piece: Block | None = None
        self._loss_so_far = np.zeros(1)

    def add(self, block: Block, loss: Array, rows_before: int) -> None:
        """Keeps those of a block's rows that are to be shown. `rows_before` counts the rows of the earlier parts."""
        needs_every_row = self._worst_count or self.histogram
        if not needs_every_row and len(self._rows) >= self._rows_to_keep:
            return
        losses = sum_by_row(loss)
        is_a_piece_of_one_row = block.pred.shape[1] < block.plan.fit.width
        if is_a_piece_of_one_row:
            whole_row = self._add_piece(block, losses)
            if whole_row is None:
                return
            block, losses = whole_row
        if row_is_mean(block.plan):
            losses = losses / _terms_per_row(block)
        if self.histogram:
            self.histogram.add(losses)
        self._keep_rows(block, losses, rows_before)

    def _add_piece(self, piece: Block, losses: Array) -> tuple[Block, Array] | None:
        """Adds up the pieces of a long row. At the last, it gives the first piece and the whole row's loss."""
        if piece.first_column == 0:
            self._first_piece, self._loss_so_far = piece, np.zeros(1)
        self._loss_so_far += losses
        if piece.first_column + piece.pred.shape[1] < piece.plan.fit.width:
            return None
        assert self._first_piece is not None
        return self._first_piece, self._loss_so_far

    def _keep_rows(self, block: Block, losses: Array, rows_before: int) -> None:
        """Keeps the worst rows so far under --worst, and otherwise the first rows until there are enough."""
        if self._worst_count:
            indices = self._worst_indices(losses)
        else:
            indices = np.arange(min(self._rows_to_keep - len(self._rows), len(losses)))
        if not len(indices):
            return
        self._rows += _rows_with_steps(block.select(indices), losses[indices], rows_before)
        if self._worst_count:
            self._rows = sorted(self._rows, key=lambda row: -_severity(row.loss))[: self._worst_count]

    def _worst_indices(self, losses: Array) -> Array:
        """Finds the rows that may be among the worst, the worst first."""
        indices = np.arange(len(losses))
        if len(self._rows) == self._worst_count:
            to_beat = _severity(self._rows[-1].loss)
            indices = np.flatnonzero(~(losses <= to_beat))  # unlike >, this lets NaN through
        severities = np.nan_to_num(losses[indices], nan=np.inf, posinf=np.inf)
        return indices[np.argsort(-severities, kind="stable")[: self._worst_count]]

    def rows(self, counted: int) -> list[Row]:
        """Gives the rows to show, of `counted` in all: those asked for, all of a small input, or else a few."""
        if self._rows_asked_for is None and counted > len(self._rows):
            return self._rows[: self._rows_of_a_large_input]
        return self._rows


def _severity(loss: float) -> float:
    """Ranks NaN as the worst of losses."""
    return math.inf if math.isnan(loss) else loss


def _terms_per_row(block: Block) -> Array | int:
    """Counts the terms of each row that no mask leaves out."""
    plan = block.plan
    if not plan.masks_values:
        return plan.shown_width
    mask = block.arrays[Role.MASK]
    # Two masks do not line up with the terms: dice's is by pixel, and a very long row has only its first piece here.
    # Every term is counted then.
    mask_matches_terms = mask.shape[1] == plan.shown_width
    return np.count_nonzero(mask, axis=1) if mask_matches_terms else plan.shown_width


def _steps(block: Block, terms: Terms) -> dict[str, Step]:
    """Gives the kernel's own steps, followed by any weights, the loss of each term and the gradient."""
    plan = block.plan
    steps = {name: step if isinstance(step, Step) else Step(step) for name, step in terms.steps().items()}
    for role in (Role.POS_WEIGHT, Role.WEIGHT, Role.SAMPLE_WEIGHT):
        if role in block.row_arrays:  # class weights are left to the kernel's own steps
            steps[role.replace("_", " ")] = Step(block.arrays[role])
    last_step = list(steps.values())[-1]
    is_shown_already = last_step.values is terms.loss  # as the square is in mse
    if _loss_is_a_step(plan) and not is_shown_already:
        steps["loss"] = Step(terms.loss, StepKind.LOSS)
    if plan.options.grad and not plan.loss.shape.row_is_a_sample:  # dice and ctc show no single predictions
        steps["gradient"] = Step(terms.grad(), StepKind.GRADIENT)
    return steps


def _loss_is_a_step(plan: Plan) -> bool:
    """Whether the loss has a value for each shown column, as in mse and ctc. Otherwise it stands beside the steps."""
    if plan.reduction is None:  # a filter has no loss
        return False
    return plan.fit.is_elementwise or plan.loss.shape.reduces is ReducedAxes.SEQUENCE


def _rows_with_steps(block: Block, losses: Array, rows_before: int) -> list[Row]:
    """Scores a few rows again, and keeps their steps as plain data. `rows_before` counts earlier parts' rows."""
    plan = block.plan
    terms = block.score()
    steps = _steps(block, terms)
    kinds = {name: step.kind for name, step in steps.items()}

    # Everything from `columns` to `labels` has an entry for each row.
    columns = _columns_to_show(block, terms.loss)
    column_numbers = (block.first_column + columns).tolist()
    step_values = {name: _at_columns(step.values, columns) for name, step in steps.items()}
    marked_steps = _marked_steps(steps, len(losses))
    ids = _ids(block)
    labels = block.labels.tolist() if plan.fit.labels_are_indices else [None] * len(losses)

    column_names = {column: _column_name(plan, column) for column in set().union(*column_numbers)}
    rows = []
    for index, loss in enumerate(losses.tolist()):
        row = block.row_number(index)
        label = labels[index]
        rows.append(
            Row(
                row=rows_before + row,
                file=plan.part_name,
                context=_text_before_label(plan, row),
                position=plan.row_index(row),
                id=ids[index],
                label=None if label is None else plan.class_name(label),
                label_column=label,
                columns=column_numbers[index],
                column_names=[column_names[column] for column in column_numbers[index]],
                steps={name: by_row[index] for name, by_row in step_values.items()},
                kinds=kinds,
                marked=marked_steps[index],
                loss=loss,
            )
        )
    return rows


def _marked_steps(steps: dict[str, Step], rows: int) -> list[frozenset[str]]:
    """Names, for each row, the steps that its first label picks. In bce, that is either log p or log(1-p)."""
    is_picked = {name: step.picked[:, 0].tolist() for name, step in steps.items() if step.picked is not None}
    return [frozenset(name for name in is_picked if is_picked[name][row]) for row in range(rows)]


def _ids(block: Block) -> Array | list[None]:
    """Gives each row's id, or None for each if the input has no ids."""
    id_column = block.plan.binding.metadata.id
    return texts_of(block.metadata_by_row(id_column)) if id_column else [None] * len(block.pred)


def _text_before_label(plan: Plan, row: int) -> str | None:
    """Gives the text before a row's label, where the classes are tokens and the labels can be read again."""
    if not plan.classes.are_tokens or not _can_reread_label_sequences(plan):
        return None
    *sequence, position = plan.row_index(row)
    label_position = position + 1 if plan.options.shift else position
    labels = _labels_before(plan, sequence, label_position)
    tokens = [plan.class_name(int(label)) for label in labels if 0 <= label < plan.fit.width]  # not the -100 of padding
    text = "".join(f"{token}{plan.classes.joiner}" for token in tokens)
    return "…" + text if label_position > _CONTEXT_TOKENS else text


def _can_reread_label_sequences(plan: Plan) -> bool:
    """Whether the labels are class indices of shape (T,) or (N, T), in an array that can be read at any place."""
    if not plan.fit.labels_are_indices or len(plan.rows_shape) > 2:
        return False
    labels = plan.operands[Role.LABELS]
    has_one_label_a_position = squeezed(labels.shape) == squeezed(plan.fit.positions_shape)
    return has_one_label_a_position and not isinstance(labels.values, Stream)


def _labels_before(plan: Plan, sequence: list[int], position: int) -> list[float]:
    """Reads the last few labels before a position. `sequence` is [n] for labels (N, T), and empty for labels (T,)."""
    if position == 0:
        return []
    labels = plan.operands[Role.LABELS]
    index = [slice(number, number + 1) for number in sequence]
    index.append(slice(max(position - _CONTEXT_TOKENS, 0), position))
    index_as_stored = reindexed(index, plan.fit.positions_shape, labels.shape, for_size_one=slice(None))
    return labels.read(index_as_stored).ravel().tolist()


def _column_name(plan: Plan, column: int) -> str:
    """Names a column by its class or, in a row with several axes, by its index there."""
    row_shape = plan.fit.row_shape
    if len(row_shape) > 1 and plan.fit.is_elementwise:
        return ",".join(map(str, unravel(column, row_shape)))
    return plan.class_name(column)


def _columns_to_show(block: Block, loss: Array) -> Array:
    """Chooses which columns to show of each row, as (rows, shown columns).

    A class loss shows the label and the top classes. Other losses show their first columns, or their worst if asked.
    """
    plan = block.plan
    if plan.loss.by_class:
        return _label_and_top_classes(block)
    each_column_has_a_loss = loss.ndim == 2
    if plan.options.worst and each_column_has_a_loss:
        return _largest_first(loss)
    width = min(block.pred.shape[1], plan.shown_width, _MOST_COLUMNS)  # the block may have only a piece of a row
    return np.tile(np.arange(width), (len(block.pred), 1))


def _label_and_top_classes(block: Block) -> Array:
    """Gives the column of each row's label, and then those of its highest predictions."""
    importance = block.pred.copy()
    if Role.LABELS in block.arrays:  # a filter has none
        label_columns = block.labels if block.plan.fit.labels_are_indices else block.labels.argmax(axis=1)
        importance[np.arange(len(importance)), label_columns] = np.inf
    return _largest_first(importance)


def _largest_first(values: Array) -> Array:
    """Gives the columns of each row's largest values, in falling order, without sorting a whole vocabulary."""
    if values.shape[1] <= _MOST_COLUMNS:
        return (-values).argsort(axis=1, kind="stable")
    columns = np.sort(np.argpartition(-values, _MOST_COLUMNS, axis=1)[:, :_MOST_COLUMNS], axis=1)
    order = _largest_first(np.take_along_axis(values, columns, axis=1))
    return np.take_along_axis(columns, order, axis=1)


def _at_columns(values: Array, columns: Array) -> list[list[float] | float]:
    """Gives a step's values in each row's shown columns or, if the step has one value a row, that value.

    `columns` is (rows, shown columns). As in broadcasting, a single row or column of `values` stands for all.
    """
    rows = np.arange(len(columns)) if len(values) > 1 else np.zeros(len(columns), np.intp)
    if values.ndim == 1:
        return values[rows].astype(np.float64).tolist()
    if values.shape[1] == 1:
        columns = np.zeros_like(columns)
    return values[rows[:, None], columns].tolist()
