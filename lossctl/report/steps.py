"""The step table. It shows as many columns as fit, and never cuts a number.

It has two forms. The flat one has a line for each row, with the steps from left to right, and serves where a row has
one value. The stacked one has a line for each step of each row, with the row's values from left to right.
"""

import re
from itertools import islice
from typing import NamedTuple

from rich.text import Text

from lossctl.core.result import PageLayout, Result, Row
from lossctl.core.steps import StepKind
from lossctl.core.words import counted, printable, shortened, shortened_at_start
from lossctl.report.console import HUGE, Cell, footnote, grid, grid_width, number, text

_LONGEST_ID_IN_A_COLUMN = 12  # in the stacked form, a longer id gets a line of its own
_LONGEST_FLAT_ID = 36
_LONGEST_CLASS_NAME = 16
_SHORTEST_CONTEXT = 8  # characters that are kept of the text before a token
_MEASURED_ROWS = 50  # enough to tell how many columns fit
_IN_THE_LABELS_COLUMN = (StepKind.AT_LABEL, StepKind.PICK, StepKind.NEGATED)
_LABEL_STYLE = "deep_sky_blue3"
PICK_MARK = "▸"  # stands before the value that the label picks


class _StepLine(NamedTuple):
    """One line of the stacked form."""

    title: Cell
    values: list[Cell]
    total: Cell = ""  # in the last column
    kind: StepKind = StepKind.PLAIN


def step_table(result: Result, width: int) -> list[Text]:
    """Lays out the steps of the result's rows: flat where a row has one value and that fits, and otherwise stacked."""
    if not result.rows or not result.layout:
        return []
    table = _StepTable(result, result.layout)
    if result.layout.width == 1:
        cells = table.flat_cells()
        if grid_width(cells) <= width:
            alignment = "><" if table.has_ids else ">"  # only the ids are aligned to the left
            return [*grid(cells, align=alignment.ljust(len(cells[0]), ">"), header=True), *table.flat_footnotes(width)]
    columns = table.columns_that_fit(width)
    return [*table.stacked_lines(columns, width), *table.left_out(columns, width)]


def step_cells(result: Result, width: int) -> tuple[list[list[Cell]], list[Text]]:
    """Returns the table as cells for HTML and Markdown, the header first, and the line that says what was left out."""
    if not result.rows or not result.layout:
        return [], []
    table = _StepTable(result, result.layout, long_ids_in_column=True)  # a grid has no lines between its rows
    if result.layout.width == 1:
        return table.flat_cells(), table.flat_footnotes(width)
    columns = table.columns_that_fit(width)
    return table.stacked_cells(columns, result.rows), table.left_out(columns, width)


class _StepTable:
    """Builds the cells of one result's step table, which must have at least one row."""

    def __init__(self, result: Result, layout: PageLayout, long_ids_in_column: bool = False) -> None:
        first = result.rows[0]
        self.result, self.layout = result, layout
        self.has_ids = bool(first.file) or first.id is not None
        short_ids = (len(_id(row)) <= _LONGEST_ID_IN_A_COLUMN for row in result.rows)
        self.has_id_column = self.has_ids and (long_ids_in_column or all(short_ids))
        self.id_title = "file" if first.id is None else "id"
        self.has_loss = result.reduction is not None
        # A last column holds the loss, and each step that is one number for the whole row.
        self.has_totals = self.has_loss or any(isinstance(step, float) for step in first.steps.values())
        # A line "negate" leads from the last step to the loss, as from -0.36 to 0.36. It is left out if a step
        # already negates, or if the row's loss is a mean, which negating alone would not give.
        has_a_negated_step = StepKind.NEGATED in first.kinds.values()
        self.adds_negation = layout.negates and not has_a_negated_step and not layout.row_is_mean

    def _number(self, kind: StepKind, value: float, style: str = "") -> Text:
        """Writes one value of a step. Labels and counts get no decimals, and a loss is bold."""
        if kind is StepKind.LOSS:
            style = style or "bold"
        if kind is StepKind.INTEGER and value.is_integer() and abs(value) < HUGE:
            return text(f"{value:.0f}", style)
        return text(number(value, self.layout.digits), style)

    def flat_cells(self) -> list[list[Cell]]:
        """Returns the flat form: a header that names the steps, and a line for each row."""
        rows = self.result.rows
        kinds = {name: kind for row in rows for name, kind in row.kinds.items()}
        # A choice or a pick would only repeat the value that is marked in an earlier column.
        shown = {name: kind for name, kind in kinds.items() if kind not in (StepKind.CHOICE, StepKind.PICK)}
        cells: list[list[Cell]] = [["row", self.id_title, *shown] if self.has_ids else ["row", *shown]]
        for row in rows:
            line: list[Cell] = [row.name]
            if self.has_ids:
                line.append(text(shortened(_id(row), _LONGEST_FLAT_ID), "magenta"))
            line += [self._flat_cell(row, name, kind) for name, kind in shown.items()]
            cells.append(line)
        return cells

    def _flat_cell(self, row: Row, name: str, kind: StepKind) -> Text:
        """Writes one step of a row that has a single value. A row that lacks the step shows its loss there."""
        step = row.steps.get(name, row.loss)
        value = step[0] if isinstance(step, list) else step
        cell = self._number(kind, value)
        return _marked(cell) if name in row.marked else cell

    def flat_footnotes(self, width: int) -> list[Text]:
        """Says which rows the flat form shows, and what its marks mean, since no line of it is named "pick"."""
        lines = self.left_out(columns=1, width=width)
        if self.layout.negates and any(row.marked for row in self.result.rows):
            lines += footnote(f"{PICK_MARK} marks the log that the label picks. It is negated to give the loss.", width)
        return lines

    def columns_that_fit(self, width: int) -> int:
        """Returns how many of a row's values the stacked form can show in this width, and at least 1."""
        rows = self.result.rows[:_MEASURED_ROWS]
        columns = len(rows[0].columns)
        while columns > 1 and grid_width(self.stacked_cells(columns, rows)) > width:
            columns -= 1
        return columns

    def stacked_cells(self, columns: int, rows: list[Row]) -> list[list[Cell]]:
        """Returns the stacked form as one grid of cells, the header first."""
        header, blocks = self._header_and_blocks(columns, rows)
        return [header, *(line for block in blocks for line in block)]

    def stacked_lines(self, columns: int, width: int) -> list[Text]:
        """Lays out the stacked form, with a blank line between rows, and a long id or a token's context above each."""
        rows = self.result.rows
        header, blocks = self._header_and_blocks(columns, rows)
        # All the blocks are laid out as one grid, so that their columns line up, and are then taken apart again.
        cells = [header, *(line for block in blocks for line in block)]
        header_line, rule, *body = grid(cells, align=self._stacked_alignment(len(header)), header=True)
        remaining = iter(body)
        lines = [header_line, rule]
        for position, (row, block) in enumerate(zip(rows, blocks)):
            if position:
                lines.append(Text())
            if self.has_ids and not self.has_id_column:
                lines.append(text(f" {_id(row)}", "magenta"))
            if row.context is not None:
                lines.append(_in_context(row, width))
            lines += islice(remaining, len(block))
        return lines

    def _stacked_alignment(self, cell_count: int) -> str:
        """Returns `align` for `grid`: the id and the step's name to the left, and all else to the right."""
        number_side, step_side = ">", "<"
        id_side = "<" if self.has_id_column else ""
        label_side = "" if self.result.rows[0].label is None else ">"
        return (number_side + id_side + label_side + step_side).ljust(cell_count, ">")

    def _header_and_blocks(self, columns: int, rows: list[Row]) -> tuple[list[Cell], list[list[list[Cell]]]]:
        """Returns the stacked form's header and, for each row, a block: the cells of its lines.

        If all rows show the same classes, the header names them. Otherwise each block starts with a line of names.
        """
        names = [_column_names(row, columns) for row in rows]
        if all(row_names == names[0] for row_names in names):
            header = self._header(rows[0], columns, column_names=names[0])
            return header, [self._block(row, columns, column_names=[]) for row in rows]
        header = self._header(rows[0], columns, column_names=[])
        return header, [self._block(row, columns, column_names=row_names) for row, row_names in zip(rows, names)]

    def _header(self, first_row: Row, columns: int, column_names: list[str]) -> list[Cell]:
        """Returns the titles of the stacked form's columns."""
        total_title = ""
        if self.has_loss:
            total_title = "mean" if self.layout.row_is_mean else "loss"
        leading_titles: list[Cell] = [*self._leading_cells(first_row).keys()]
        return self._cells(leading_titles, _StepLine("step", list(column_names), total_title), columns)

    def _block(self, row: Row, columns: int, column_names: list[str]) -> list[list[Cell]]:
        """Returns the cells of a row's lines, under any `column_names`. Only the first line says which row it is."""
        lines = self._step_lines(row, _shown_places(row, columns))
        if column_names:
            title = text("class" if self.layout.by_class else "column", "dim")
            lines.insert(0, _StepLine(title, [text(name, "bold") for name in column_names]))
        leading = list(self._leading_cells(row).values())
        blank: list[Cell] = [""] * len(leading)
        first, *rest = lines
        return [self._cells(leading, first, columns), *(self._cells(blank, line, columns) for line in rest)]

    def _leading_cells(self, row: Row) -> dict[str, Cell]:
        """Returns the cells that say which row this is, by their titles: its number, its id and its label."""
        cells: dict[str, Cell] = {"row": row.name}
        if self.has_id_column:
            cells[self.id_title] = text(_id(row), "magenta")
        if row.label is not None:
            cells["label"] = _class_name(row.label)
        return cells

    def _cells(self, leading: list[Cell], line: _StepLine, columns: int) -> list[Cell]:
        """Returns all the cells of one line, with blanks where it has fewer values than the table has columns."""
        blanks = [""] * (columns - len(line.values))
        cells = [*leading, line.title, *line.values, *blanks]
        return [*cells, line.total] if self.has_totals else cells

    def _step_lines(self, row: Row, places: list[int]) -> list[_StepLine]:
        """Returns a line for each step of a row, with its values at these places in `row.columns`.

        The row's loss stands beside the last step before the gradient.
        """
        lines = [self._step_line(row, name, places) for name in row.steps]
        if not self.has_loss:
            return lines
        loss = self._number(StepKind.LOSS, row.loss)
        last = max(index for index, line in enumerate(lines) if line.kind is not StepKind.GRADIENT)
        if self.adds_negation:
            lines.insert(last + 1, _StepLine(text("negate", "dim"), [], loss))
        elif lines[last].total:  # that line's last column holds a value of its own
            lines.insert(last + 1, _StepLine(text("loss", "dim"), [], loss))
        else:
            lines[last] = lines[last]._replace(total=loss)
        return lines

    def _step_line(self, row: Row, name: str, places: list[int]) -> _StepLine:
        """Returns the line of one step: a value in each column, one in the label's column, or one for the whole row."""
        step, kind = row.steps[name], row.kinds[name]
        title = text(name, "dim")
        at_label = [row.columns[place] == row.label_column for place in places]
        if isinstance(step, list):
            styles = [_LABEL_STYLE if is_label else "" for is_label in at_label]
            values: list[Cell] = [self._number(kind, step[place], style) for place, style in zip(places, styles)]
            return _StepLine(title, values, kind=kind)
        if kind in _IN_THE_LABELS_COLUMN:
            cell = self._number(kind, step, _LABEL_STYLE)
            if kind is StepKind.PICK:
                cell = _marked(cell)
            return _StepLine(title, [cell if is_label else "" for is_label in at_label], kind=kind)
        return _StepLine(title, [], total=self._number(kind, step), kind=kind)

    def left_out(self, columns: int, width: int) -> list[Text]:
        """Says which rows and columns the table shows, unless it shows them all."""
        result, layout = self.result, self.layout
        parts = []
        if len(result.rows) < result.rows_counted:
            which = "worst" if layout.shows_worst else "first"
            parts.append(f"the {which} {len(result.rows):,} of {counted(result.rows_counted, 'row')}")
        if columns < layout.width and layout.by_class:
            shown = ["the label"] if layout.has_labels else []
            top_classes = columns - 1 if layout.has_labels else columns  # the label's class takes one column
            if top_classes:
                shown.append(f"the top {top_classes}")
            parts.append(f"{' and '.join(shown)} of {layout.width:,} classes")
        elif columns < layout.width:
            parts.append(f"{columns} of the {layout.width:,} values in each row")
        return footnote("… " + "; ".join(parts), width) if parts else []


def _shown_places(row: Row, columns: int) -> list[int]:
    """Returns which entries of `row.columns` to show, ordered from left to right as they are in the input."""
    most_important = range(min(columns, len(row.columns)))  # `row.columns` lists the most important first
    return sorted(most_important, key=lambda place: row.columns[place])


def _column_names(row: Row, columns: int) -> list[str]:
    return [_class_name(row.column_names[place]) for place in _shown_places(row, columns)]


def _id(row: Row) -> str:
    """Returns a row's file and id, or whichever of them it has."""
    return " ".join(filter(None, (row.file, row.id)))


def _class_name(name: str) -> str:
    """Fits a class's name into a column. A space at either end of a token is shown as a dot."""
    return shortened(re.sub(r"^ | $", "·", name), _LONGEST_CLASS_NAME)


def _in_context(row: Row, width: int) -> Text:
    """Returns the text up to a token, the token, and what the model would have written in its place."""
    scores = next(step for step in row.steps.values() if isinstance(step, list))  # the first step is the model's output
    predicted = row.column_names[scores.index(max(scores))]
    tokens = text(f"[{row.label}]", f"bold {_LABEL_STYLE}")
    if predicted != row.label:
        tokens += text("  expected ", "dim") + text(f"[{predicted}]", "bold")
    room = max(width - tokens.cell_len - 1, _SHORTEST_CONTEXT)
    return text(" " + shortened_at_start(printable(row.context or ""), room)) + tokens


def _marked(cell: Text) -> Text:
    """Marks the value that the label picks, so that it shows without colour too."""
    return text(PICK_MARK + cell.plain, f"bold {_LABEL_STYLE}")
