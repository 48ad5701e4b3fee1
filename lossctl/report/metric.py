"""A metric's part of the page: the counts or the curve behind it, and its formula on those numbers."""

from collections.abc import Sequence
from itertools import pairwise

from rich.text import Text

from lossctl.core.metric_steps import Curve, MetricSteps, Workings
from lossctl.core.words import shortened
from lossctl.report.confusion import confusion_lines, count
from lossctl.report.console import Cell, grid, number, prose, text

_MOST_LINES = 20
_SHORT_NAME = 16
_PLOT_COLUMNS, _PLOT_LINES = 24, 6  # low enough that the whole page fits on a screen
_EMPTY_BRAILLE = 0x2800  # a Braille character's code is this, plus a bit for each of its dots
_DOTS_ACROSS, _DOTS_DOWN = 2, 4
_DOT_BITS = ((0x01, 0x02, 0x04, 0x40), (0x08, 0x10, 0x20, 0x80))  # of each column, from the top down


def metric_lines(steps: MetricSteps, width: int, digits: int) -> list[Text]:
    """Lays out the confusion matrix, the workings and the curve, as far as the metric has them."""
    sections = []
    if steps.confusion:
        sections.append(confusion_lines(steps.confusion, width, digits))
    if steps.workings:
        sections.append(_workings(steps.workings, digits))
    if steps.curve:
        sections.append(_plot(steps.curve))
    return [line for section in sections for line in (Text(), *section)]


def formula_lines(steps: MetricSteps, width: int, digits: int) -> list[Text]:
    """Writes the metric's formula, then the formula with its numbers filled in, and what a guess would score."""
    lines = prose(", ".join(filter(None, [steps.formula, steps.subject])), width)
    if steps.filled_in:
        lines.append(text("= " + steps.filled_in.format(*(count(value, digits) for value in steps.numbers))))
    if steps.baseline:
        guess, its_value = steps.baseline
        lines += prose(f"{guess} gives {number(its_value, digits)}", width, "dim")
    return lines


def _workings(workings: Workings, digits: int) -> list[Text]:
    """Lays out a metric's table of intermediate values. Columns of counts get no decimals."""
    count_columns = range(1, 1 + workings.count_columns)  # they follow the column that names each line

    def cell(column: int, value: str | float) -> str:
        if isinstance(value, str):
            return shortened(value, _SHORT_NAME)
        return count(value, digits) if column in count_columns else number(value, digits)

    cells: list[Sequence[Cell]] = [workings.header]
    cells += [[cell(column, value) for column, value in enumerate(line)] for line in workings.lines[:_MOST_LINES]]
    lines = grid(cells, align=">" * len(workings.header), header=True)
    if len(workings.lines) > _MOST_LINES:
        lines.append(text(f" … the first {_MOST_LINES} of {len(workings.lines):,}", "dim"))
    return lines


def _plot(curve: Curve) -> list[Text]:
    """Draws a curve in the unit square, with both axes and their names."""
    ticks = {0: "1┤", _PLOT_LINES - 1: "0┤"}
    lines = [text(f" {curve.y_name}", "dim")]
    for line, drawn in enumerate(_in_braille(curve)):
        lines.append(text(" " + ticks.get(line, " │"), "dim") + text(drawn, "deep_sky_blue3"))
    axis = ["  └" + "─" * _PLOT_COLUMNS, "   0" + curve.x_name.center(_PLOT_COLUMNS - 2) + "1"]
    return [*lines, *(text(line, "dim") for line in axis)]


def _in_braille(curve: Curve) -> list[str]:
    """Joins a curve's points with straight lines of Braille dots, and returns the lines of text from the top down."""
    last_dot_across, last_dot_down = _DOTS_ACROSS * _PLOT_COLUMNS - 1, _DOTS_DOWN * _PLOT_LINES - 1
    bits = [[0] * _PLOT_COLUMNS for _ in range(_PLOT_LINES)]
    for (x0, y0), (x1, y1) in pairwise(curve.points):
        steps = int(abs(x1 - x0) * last_dot_across + abs(y1 - y0) * last_dot_down) + 1  # enough to skip no dot
        for step in range(steps + 1):
            x, y = x0 + (x1 - x0) * step / steps, y0 + (y1 - y0) * step / steps
            column, dot_column = divmod(round(x * last_dot_across), _DOTS_ACROSS)
            line, dot_line = divmod(round((1 - y) * last_dot_down), _DOTS_DOWN)
            bits[line][column] |= _DOT_BITS[dot_column][dot_line]
    return ["".join(chr(_EMPTY_BRAILLE + dots) if dots else " " for dots in line).rstrip() for line in bits]
