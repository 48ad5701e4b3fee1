"""Finds what each column of a table holds, from its first cells."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

import numpy as np

from lossctl.read import literal
from lossctl.read.cells import BOOLEANS, FORMULA_ERROR, MISSING, UncomputedFormula, parse_number
from lossctl.read.container import Field, field_from_array, fields_of_numbers
from lossctl.read.formats.csv.decimal_mark import has_point_or_comma, possible_marks
from lossctl.read.formats.csv.formatted import formatted_number
from lossctl.read.nested import Malformed, to_array

_BIN = r"\([^][(),]+,[^][(),]+\]|\[[^][(),]+,[^][(),]+\)"  # R and pandas write (0,5] or [0,5) for a range of values
_LIST = re.compile(rf"(?!{_BIN})(?:\[\s*[-+.\d\[nNiI]|\([-+.\d]+,|{literal.WRAPPER})")
# These are refused where they do not suit the table's decimal mark, but their column must not pass for text.
_ALMOST_A_NUMBER = r"[-+]?\d{1,3}(\W\d{3})+([.,]\d+)?|[-+]?[\d.,]+ ?%"
JUDGED_COLUMNS = 200  # a wider table is nearly all numbers, so only this many columns are judged cell by cell
_SURE_CELLS = 5  # enough to outvote a slip or two


def _is_list(cell: str) -> bool:
    """Says whether the cell starts as a list or a tuple does. (1,520.50) is an accountant's negative number instead."""
    return bool(_LIST.match(cell)) and not possible_marks(cell)


def _is_value(cell: str) -> bool:
    """Says whether the cell is a number, a missing value, True or False, or a list."""
    return bool(possible_marks(cell)) or cell.lower() in BOOLEANS or bool(_LIST.match(cell))


def looks_numeric(cell: str) -> bool:
    """Says whether the cell is a number with either decimal mark, or stands where one was meant to be."""
    if _is_value(cell) or isinstance(cell, UncomputedFormula):
        return True
    return bool(re.fullmatch(_ALMOST_A_NUMBER, cell) or FORMULA_ERROR.fullmatch(cell))


def holds_literals(cells: Sequence[str]) -> bool:
    """Says whether a column's numbers are written as Python writes them: as True and False, or as lists."""
    if cells[0] and cells[0][-1].isdigit():  # an ordinary number, which settles most columns quickly
        return False
    present = [cell for cell in cells if cell not in MISSING]
    literals = [cell for cell in present if cell.lower() in BOOLEANS or _is_list(cell)]
    return len(literals) > len(present) / 2


def has_fraction(cell: str) -> bool:
    """Says whether the cell is a number that is not written as an integer, such as 0.5, 2.0 or 1e-3."""
    marks = possible_marks(cell)
    if not marks:
        return False
    mark = marks[0]  # the point, where either would do
    value = formatted_number(cell, mark)
    return value is not None and math.isfinite(value) and (mark in cell or not value.is_integer())


def holds_numbers(cells: Sequence[str]) -> bool:
    """Says whether a column starts and ends with a number, or else has mostly numbers."""
    if _are_classes_with_true_or_false(cells):
        return False
    ends_in_a_value = cells[-1] not in MISSING and _is_value(cells[-1])
    if ends_in_a_value and _is_value(cells[0]):  # this settles most columns without a look at each cell
        return True
    present = [cell for cell in cells if cell not in MISSING]
    number_count = sum(map(looks_numeric, present))
    half = len(present) / 2
    # Only a cell such as 0.5 breaks a tie. 3 may be the name of a class, and 3,5 may be a list of tags.
    if number_count == half:
        return any("." in cell and parse_number(cell) is not None for cell in present)
    return number_count > half


def _are_classes_with_true_or_false(cells: Sequence[str]) -> bool:
    """Says whether True and False stand among other names, such as Unclear. One such cell alone may be a typo."""
    if BOOLEANS.keys().isdisjoint(map(str.lower, cells)):
        return False
    others = [cell for cell in cells if cell not in MISSING and cell.lower() not in BOOLEANS]
    return len(others) > 1 and not any(map(looks_numeric, others))


def describe_columns(titles: list[str], columns: list[tuple[str, ...]], likely_mark: str) -> list[Field]:
    """Describes each column by its first cells. `likely_mark` is the decimal mark of those whose cells show none."""
    if len(columns) > JUDGED_COLUMNS:
        with suppress(ValueError):  # tens of thousands of plain numbers take too long one by one
            return fields_of_numbers(titles, np.array(columns, np.float64).T)
    return [_describe_column(title, cells, likely_mark) for title, cells in zip(titles, columns)]


def _describe_column(title: str, cells: Sequence[str], likely_mark: str) -> Field:
    """Describes one column as text, lists, integers or decimals, and keeps its first values as a sample."""
    first = next((cell for cell in cells if cell not in MISSING), "")
    if first and not holds_numbers(cells):  # a column with no value at all counts as numbers that are missing
        return Field(title, "text", (), cells)
    if _is_list(first):
        return _list_field(title, first)
    mark = _commonest_mark(cells) or likely_mark
    return _number_field(title, cells, mark)


def _number_field(title: str, cells: Sequence[str], mark: str) -> Field:
    """Describes a column of integers or decimals with this decimal mark. True and False count as 1 and 0."""
    values = [BOOLEANS.get(cell.lower(), formatted_number(cell, mark)) for cell in cells]
    sample = [math.nan if value is None else value for value in values]  # a typo is reported later, with its line
    present = [value for value in sample if not math.isnan(value)]
    are_integers = bool(present) and all(value.is_integer() for value in present)
    return Field(title, "integer" if are_integers else "decimal", (), sample)


def _list_field(title: str, first_cell: str) -> Field:
    """Describes a column of lists, all of which are taken to have the shape of the first."""
    try:
        values = to_array(literal.parse(first_cell))
    except Malformed:
        return Field(title, "decimal", row_shape=(1,))  # any shape will do: the fault is reported later, with its line
    return field_from_array(title, values, values.shape) if values.shape else Field(title, "decimal")


def _commonest_mark(cells: Sequence[str]) -> str | None:
    """Returns the decimal mark that most of a column's first sure cells have. 0,5 is sure, and 1,250 is not."""
    marks_by_cell = (possible_marks(cell) for cell in cells if has_point_or_comma(cell))
    sure_marks = list(islice((marks for marks in marks_by_cell if len(marks) == 1), _SURE_CELLS))
    return max(sure_marks, key=sure_marks.count, default=None)
