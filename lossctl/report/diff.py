"""Several models side by side, with their intervals drawn."""

import math
from collections.abc import Iterator

from rich.text import Text

from lossctl.commands.diff.interval import Standing
from lossctl.commands.diff.models import Difference, Model
from lossctl.core.result import Result
from lossctl.core.words import counted, listed, shortened, shortened_at_start
from lossctl.report.console import (
    GAP,
    Cell,
    Page,
    footnote,
    grid,
    grid_width,
    note_lines,
    number,
    prose,
    signed_number,
    text,
)

_STYLES: dict[Standing | None, str] = {Standing.BETTER: "bold green4", Standing.WORSE: "bold red"}
_MOST_GROUPS = 30  # about a screenful
_LONGEST_ID, _LONGEST_GROUP_NAME = 20, 24
_MOST_DIGITS = 9  # that are shown unasked, to make a narrow interval visible
_NUMBERS_WIDTH, _SHORTEST_NAME = 66, 12  # a model's name gets what the table's numbers leave, but no less than this
_SHORTEST_HALF, _LONGEST_HALF = 9, 24  # of the drawing, on either side of 0; the shortest fits "← better"


def difference_page(comparison: Difference, digits: int = 4) -> Page:
    """Lays out the page of `diff`: its title, the notes, and each section that has something to show."""

    def lay_out(width: int) -> Iterator[Cell]:
        page = _Sections(comparison, digits, width)
        rows = counted(page.rows_counted, "row")
        yield text(comparison.typed_name, "bold") + text(f" of {len(comparison.models)} models, on {rows}")
        yield from note_lines(comparison.diagnostics, width)
        for section in (page.table(), page.intervals(), page.changes(), *page.moved_rows(), page.group_table()):
            if section:
                yield from [Text(), *section]

    return Page(lay_out)


class _Sections:
    """Lays out each section of the page as lines. A section with nothing to show has none."""

    def __init__(self, comparison: Difference, digits: int, width: int) -> None:
        self.comparison, self.width = comparison, width
        self.first, *self.others = comparison.models
        self.rows_counted = comparison.results[0].rows_counted
        self.digits = max(digits, _digits_to_show(self.others))

    def _name(self, model: Model) -> str:
        """Shortens a name from the front, since paths differ at their ends."""
        room = max(self.width - _NUMBERS_WIDTH, _SHORTEST_NAME)
        return shortened_at_start(model.name, room)

    def _number(self, value: float) -> str:
        return number(value, self.digits)

    def _signed(self, value: float) -> str:
        return signed_number(value, self.digits)

    def table(self) -> list[Text]:
        """Lists each model's loss, and its difference from the first model's with the interval and the verdict."""
        rows: list[list[Cell]] = [["model", "loss", "difference", "95% interval", ""]]
        for model in self.comparison.models:
            interval = " to ".join(map(self._signed, model.interval or ()))
            difference = "" if model.difference is None else self._signed(model.difference)
            verdict = text(model.verdict or "", _STYLES.get(model.verdict, ""))
            rows.append([self._name(model), self._number(model.value), difference, interval, verdict])
        lines = grid(rows, align="<>>><", header=True)
        for remark in self._footnotes():
            lines += footnote(remark, self.width)
        return lines

    def _footnotes(self) -> Iterator[str]:
        """Yields the remarks under the table: how many samples the intervals rest on, and the best constant's loss."""
        samples = self.comparison.units  # a sample, such as a sequence, may have many rows
        if samples == 1:
            yield "an interval takes two or more samples along axis 0"
        elif 1 < samples < self.rows_counted:
            yield f"paired over {samples:,} samples, since the rows of one are not independent"
        baseline = self.comparison.constant
        if baseline is None or baseline == 0:  # 0 means that the labels never vary, so no model could beat it
            return
        beaten = [self._name(model) for model in self.comparison.models if _is_worse(model.value, baseline)]
        clause = f", which is better than {listed(beaten)}" if beaten else ""
        yield f"the best constant prediction gives {self._number(baseline)}{clause}"

    def intervals(self) -> list[Text]:
        """Draws every interval on one scale, with 0 in the middle."""
        drawn = [(model, model.interval) for model in self.others if model.interval]
        furthest_end = max((abs(end) for _, interval in drawn for end in interval), default=0)
        if furthest_end == 0:  # no model has an interval, or all the models are the same
            return []
        room = self.width - grid_width([[self._name(model)] for model, _ in drawn]) - 2 * GAP
        half = max(min(room // 2, _LONGEST_HALF), _SHORTEST_HALF)
        rows: list[list[Cell]] = []
        for model, (low, high) in drawn:
            drawing = _bar(low / furthest_end, high / furthest_end, half)
            rows.append([self._name(model), text(drawing, _STYLES.get(model.verdict, ""))])
        axis = "← better".ljust(half) + "0" + "worse →".rjust(half)
        return grid([*rows, ["", text(axis, "dim")]], align="<<")

    def changes(self) -> list[Text]:
        """Says how many predictions became right and wrong, and how far the distributions moved."""
        lines = []
        for model in self.others:
            facts = []
            if model.became_right is not None:
                facts.append(
                    f"{counted(model.became_right, 'prediction')} became right and {model.became_wrong:,} wrong"
                )
            if model.kl is not None:
                sample = f", on a sample of {model.kl_rows:,} rows" if model.kl_rows < self.rows_counted else ""
                facts.append(f"the mean KL from {self._name(self.first)} is {self._number(model.kl)}{sample}")
            if facts:
                lines += prose(f"{self._name(model)}: {'; '.join(facts)}", self.width, indent=" ")
        return lines

    def moved_rows(self) -> Iterator[list[Text]]:
        """Yields the tables of --worst: for each model, the rows that gained most and those that lost most."""
        for model in self.others:
            for title, moved in (("gained most", model.gained), ("lost most", model.lost)):
                rows: list[list[Cell]] = [[title, "", self._name(self.first), self._name(model), "difference"]]
                for index, row in moved:
                    row_id = text(shortened(row.id or "", _LONGEST_ID), "magenta")
                    losses = self._number(row.before), self._number(row.after), self._signed(row.after - row.before)
                    rows.append([f"row {index}", row_id, *losses])
                if moved:
                    yield grid(rows, align="<<>>>", header=True)

    def group_table(self) -> list[Text]:
        """Lists the first model's loss in each group of --by, and each other model's difference from it."""
        first_result, *other_results = self.comparison.results
        groups, layout = first_result.groups, first_result.layout
        if not groups or not layout:
            return []
        first_name = self._name(self.first)
        headings = [first_name, *(f"{self._name(model)} - {first_name}" for model in self.others)]
        rows: list[list[Cell]] = [[shortened(layout.by or "", _LONGEST_GROUP_NAME), "count", *headings]]
        other_models_losses = [_losses_by_group(result) for result in other_results]
        for group in groups[:_MOST_GROUPS]:
            row: list[Cell] = [shortened(group.name, _LONGEST_GROUP_NAME), f"{group.rows:,}", self._number(group.value)]
            for losses in other_models_losses:
                row.append(self._signed(losses[group.name] - group.value) if group.name in losses else "-")
            rows.append(row)
        lines = grid(rows, align="<" + ">" * (len(rows[0]) - 1), header=True)
        if len(groups) > _MOST_GROUPS:
            more = f"… the first {_MOST_GROUPS} of {len(groups):,} groups; --json lists them all"
            lines += footnote(more, self.width)
        return lines


def _is_worse(loss: float, baseline: float) -> bool:
    """Tells whether a loss is above the baseline by more than rounding."""
    return loss > baseline and not math.isclose(loss, baseline)


def _losses_by_group(result: Result) -> dict[str, float]:
    return dict(zip(result.groups.names, result.groups.values.tolist())) if result.groups else {}


def _digits_to_show(models: list[Model]) -> int:
    """Returns the decimals that give two significant digits to the interval that lies nearest to 0."""
    smallest_extent = min((max(map(abs, model.interval)) for model in models if model.interval), default=0)
    if not 0 < smallest_extent < 1:
        return 0
    first_significant_decimal = -math.floor(math.log10(smallest_extent))
    return min(first_significant_decimal + 1, _MOST_DIGITS)


def _bar(low: float, high: float, half: int) -> str:
    """Draws an interval whose ends lie from -1 to 1, with `half` characters on either side of 0."""

    def column(end: float) -> int:
        offset = round(end * half)
        if offset == 0 and end != 0:  # an end that is off 0 is never drawn on it
            offset = 1 if end > 0 else -1
        return half + offset

    left, right = column(low), column(high)
    line = [" "] * left + ["─"] * (right - left + 1) + [" "] * (2 * half - right)
    line[half] = "┼" if left <= half <= right else "│"
    line[(left + right) // 2] = "●"
    return "".join(line)
