"""The step table. It shows as many columns as fit, and never cuts a number."""

from __future__ import annotations

from rich.text import Text

from lossctl.core.result import Result, Row
from lossctl.core.words import counted, shortened
from lossctl.engine.rows import class_name, row_mean_divisor
from lossctl.report.console import Cell, grid, grid_width, number, prose, text

_WHOLE_STEPS = ("label", "count", "listed")
_SHORT_ID, _SHORT_NAME = 12, 16


def step_table(result: Result, width: int) -> list[Text]:
    if not result.rows:
        return []
    table = _Table(result)
    if result.job.fit.width == 1 and grid_width(flat := table.flat()) <= width:
        alignment = (">" + "<" * table.has_ids).ljust(len(flat[0]), ">")
        return [*grid(flat, alignment, header=True), *table.left_out(1, width)]
    shown = len(result.rows[0].columns)
    while shown > 1 and grid_width(table.stacked(shown, result.rows[:50])[0]) > width:
        shown -= 1
    cells, starts = table.stacked(shown, result.rows)
    alignment = (">" + "<" * table.short_ids + ">" * table.has_labels + "<").ljust(len(cells[0]), ">")
    lines = grid(cells, alignment, header=True)
    for row, start in reversed(list(zip(result.rows, starts))):
        long_id = [text(f" {row.id}", "magenta")] if table.has_ids and not table.short_ids else []
        lines[start + 1 : start + 1] = [Text()] * (start > 1) + long_id
    return [*lines, *table.left_out(shown, width)]


class _Table:
    def __init__(self, result: Result) -> None:
        self.result, self.job = result, result.job
        self.digits: int = self.job.request["digits"]
        self.has_ids = result.rows[0].id is not None
        self.short_ids = self.has_ids and all(len(row.id or "") <= _SHORT_ID for row in result.rows)
        self.has_labels = result.rows[0].label is not None
        self.has_loss = self.job.loss.reduction is not None

    def _number(self, name: str, value: float, style: str = "") -> Text:
        whole = (
            name in _WHOLE_STEPS
            and self.job.holds not in ("values", "means")
            and value.is_integer()
            and abs(value) < 1e9
        )
        return text(
            f"{value:.0f}" if whole else number(value, self.digits),
            style or ("bold" if name == "loss" else ""),
        )

    def flat(self) -> list[list[Cell]]:
        """One value a row, so the steps run from left to right."""
        rows = self.result.rows
        names = list(dict.fromkeys(name for row in rows for name in row.steps if name not in ("pick", "mix")))
        cells: list[list[Cell]] = [["row", *["id"] * self.has_ids, *names]]
        for row in rows:
            picked = (
                "pick" in row.steps and ("log p" if row.steps["label"][0] else "log(1-p)")
                if "log p" in row.steps
                else None
            )
            line: list[Cell] = [row.name, *[text(shortened(row.id or "", 36), "magenta")] * self.has_ids]
            for name in names:
                value = row.steps.get(name, row.loss)
                cell = self._number(name, value[0] if isinstance(value, list) else value)
                line.append(_marked(cell) if name == picked else cell)
            cells.append(line)
        return cells

    def stacked(self, shown: int, rows: list[Row]) -> tuple[list[list[Cell]], list[int]]:
        """The steps run from top to bottom. Also gives the line at which each row starts."""
        chosen = [sorted(range(min(shown, len(row.columns))), key=row.columns.__getitem__) for row in rows]
        names = [[self._column_name(row.columns[place]) for place in places] for row, places in zip(rows, chosen)]
        alike = all(found == names[0] for found in names)
        lead = ["row", *["id"] * self.short_ids, *["label"] * self.has_labels]
        by_row = self.has_loss or any(isinstance(step, float) for step in rows[0].steps.values())
        last = ["loss" if row_mean_divisor(self.job) == 1 else "mean"] * by_row
        cells: list[list[Cell]] = [[*lead, "step", *(names[0] if alike else [""] * shown), *last]]
        starts = []
        for row, places, titles in zip(rows, chosen, names):
            lines: list[list[Cell]] = (
                []
                if alike
                else [
                    [
                        text("class" if self.job.loss.axis == "class" else "column", "dim"),
                        *(text(title, "bold") for title in titles),
                        *[""] * by_row,
                    ]
                ]
            )
            lines += self._steps(row, places, by_row)
            starts.append(len(cells))
            heading: list[Cell] = [row.name, *[text(row.id or "", "magenta")] * self.short_ids]
            heading += [shortened(row.label or "", _SHORT_NAME)] * self.has_labels
            for position, line in enumerate(lines):
                padded = [
                    *line[: len(line) - by_row],
                    *[""] * (shown - len(places)),
                    *line[len(line) - by_row :],
                ]
                cells.append([*(heading if not position else [""] * len(lead)), *padded])
        return cells, starts

    def _steps(self, row: Row, places: list[int], by_row: bool) -> list[list[Cell]]:
        lines: list[list[Cell]] = []
        for name, step in row.steps.items():
            own = [row.columns[place] == row.label_column for place in places]
            values: list[Cell]
            if isinstance(step, list):
                values = [self._number(name, step[place], "cyan" * is_own) for place, is_own in zip(places, own)]
            elif name in row.picked:
                cell = self._number(name, step, "cyan")
                values = [(_marked(cell) if name == "pick" else cell) if is_own else "" for is_own in own]
            else:
                lines.append([text(name, "dim"), *[""] * len(places), self._number(name, step)])
                continue
            lines.append([text(name, "dim"), *values, *[""] * by_row])
        if self.has_loss:
            end = next(line for line, name in zip(lines[::-1], list(row.steps)[::-1]) if name != "gradient")
            if end[-1]:
                end = [text("loss", "dim"), *[""] * (len(places) + 1)]
                lines.insert(len(lines) - ("gradient" in row.steps), end)
            end[-1] = self._number("loss", row.loss)
        return lines

    def _column_name(self, column: int) -> str:
        from lossctl.engine.plan import unravel

        fit = self.job.fit
        if fit.axis is None and len(fit.shape) > 2:
            return ",".join(map(str, unravel(column, fit.shape[1:])))
        return shortened(class_name(self.job, column), _SHORT_NAME)

    def left_out(self, shown: int, width: int) -> list[Text]:
        result, total, parts = self.result, self.job.fit.width, []
        if len(result.rows) < result.rows_counted:
            which = "worst" if self.job.request["worst"] else "first"
            parts.append(f"the {which} {len(result.rows):,} of {counted(result.rows_counted, 'row')}")
        if shown < total and self.job.loss.axis == "class":
            own = not self.job.loss.is_filter
            kept = ["the label"] * own + [f"the top {shown - own}"] * (shown > own)
            parts.append(f"{' and '.join(kept)} of {total:,} classes")
        elif shown < total:
            parts.append(f"{shown} of {total:,} values a row")
        return prose("… " + "; ".join(parts), width, "dim", " ") if parts else []


def _marked(cell: Text) -> Text:
    """The pick shows without colour too."""
    return text("▸" + cell.plain, "bold cyan")
