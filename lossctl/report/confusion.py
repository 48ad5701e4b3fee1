"""A classifier's confusion matrix or, where that would not fit, its commonest confusions."""

from heapq import nlargest

from rich.text import Text

from lossctl.core.metric_steps import ConfusionTable
from lossctl.core.words import counted, shortened
from lossctl.report.console import Cell, footnote, grid, grid_width, number, text

_MOST_CLASSES = 20  # no terminal has room for a matrix of more
_MOST_CONFUSIONS = 10
_SHORT_NAME = 16


def confusion_lines(table: ConfusionTable, width: int, digits: int) -> list[Text]:
    """Lays out the matrix, with a row for each true class, if it fits the width."""
    if len(table.classes) <= _MOST_CLASSES:
        cells = _matrix(table, digits)
        if grid_width(cells) <= width:
            return grid(cells, align="<" + ">" * len(table.classes), header=True)
    return _commonest_confusions(table, width, digits)


def count(weight: float, digits: int) -> str:
    """Writes a number of rows, or the sum of their weights."""
    return f"{weight:,.0f}" if float(weight).is_integer() else number(weight, digits)


def _matrix(table: ConfusionTable, digits: int) -> list[list[Cell]]:
    """Returns the cells of the matrix, with its diagonal in green and its zeros dimmed."""
    names = [shortened(name, _SHORT_NAME) for name in table.classes]
    cells: list[list[Cell]] = [["label \\ predicted", *names]]
    for actual, name in enumerate(names):
        cells.append([text(name, "bold")])
        for predicted in range(len(names)):
            weight = table.cells.get((actual, predicted), 0)
            style = "green4" if actual == predicted else ""
            cells[-1].append(text(count(weight, digits), style if weight else "dim"))
    return cells


def _commonest_confusions(table: ConfusionTable, width: int, digits: int) -> list[Text]:
    """Lists the pairs of classes that are most often taken for each other."""
    mistakes = [
        (actual, predicted, weight)
        for (actual, predicted), weight in table.cells.items()
        if actual != predicted and weight
    ]
    classes = counted(len(table.classes), "class", "classes")
    if not mistakes:
        return footnote(f"none of the {classes} is taken for another", width)
    commonest = nlargest(_MOST_CONFUSIONS, mistakes, key=lambda mistake: mistake[-1])
    cells: list[list[Cell]] = [["label", "predicted", "count"]]
    for actual, predicted, weight in commonest:
        names = [shortened(table.classes[index], _SHORT_NAME) for index in (actual, predicted)]
        cells.append([*names, count(weight, digits)])
    caption = f"… the {len(commonest)} commonest of {counted(len(mistakes), 'confusion')} among {classes}"
    return [*grid(cells, align="<<>", header=True), *footnote(caption, width)]
