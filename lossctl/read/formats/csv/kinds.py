"""What a column of text holds, as its first cells show."""

import math
import re
from collections.abc import Sequence

import numpy as np

from lossctl.read import literal
from lossctl.read.cells import BOOLEANS, MISSING, number
from lossctl.read.container import Field, field_of
from lossctl.read.formats.csv.dressed import TWO_READINGS, cell_number
from lossctl.read.nested import Malformed, to_array

_LIST = re.compile(rf"\[\s*[-+.\d\[nNiI]|\([-+.\d]+,|{literal.WRAPPER}")
# These are refused where they do not suit the table's decimal mark, but their column must not pass for text.
_DRESSED = r"[-+]?\d{1,3}(\W\d{3})+([.,]\d+)?|[-+]?[\d.,]+ ?%"
MANY_COLUMNS = 200


def _is_list(cell: str) -> bool:
    """(1,520.50) is an accountant's negative number."""
    return bool(_LIST.match(cell)) and all(cell_number(cell, decimal) is None for decimal in ".,")


def _is_value(cell: str, decimal: str) -> bool:
    return cell_number(cell, decimal) is not None or cell.lower() in BOOLEANS or bool(_LIST.match(cell))


def looks_numeric(cell: str, decimal: str) -> bool:
    return _is_value(cell, decimal) or re.fullmatch(_DRESSED, cell) is not None


def is_spelled(cells: Sequence[str]) -> bool:
    """Whether its numbers are written as True and False, or as lists."""
    if cells[0][-1:].isdigit():
        return False
    present = [cell for cell in cells if cell not in MISSING]
    return 2 * sum(cell.lower() in BOOLEANS or _is_list(cell) for cell in present) > len(present)


def is_dressed(cells: Sequence[str], decimal: str, told: bool) -> bool:
    """Whether it shows thousands or units. One such cell among plain decimals is likelier a slip."""
    unusual = [cell for cell in cells if number(cell, decimal) is None and cell_number(cell, decimal) is not None]
    if told or not all(map(TWO_READINGS.fullmatch, unusual)):
        return True
    return bool(unusual) and not any(decimal in cell for cell in cells)


def has_fraction(cell: str, decimal: str) -> bool:
    value = cell_number(cell, decimal)
    return value is not None and math.isfinite(value) and (decimal in cell or not value.is_integer())


def holds_numbers(cells: Sequence[str], decimal: str) -> bool:
    if cells[-1] not in MISSING and _is_value(cells[-1], decimal) and _is_value(cells[0], decimal):
        return True
    present = [cell for cell in cells if cell not in MISSING]
    values = sum(looks_numeric(cell, decimal) for cell in present)
    return 2 * values > len(present) or any(decimal in cell and _is_value(cell, decimal) for cell in present)


def fields_of(titles: list[str], columns: list[tuple[str, ...]], decimal: str) -> list[Field]:
    try:  # tens of thousands of columns take too long one by one
        values = np.array(columns, np.float64) if len(columns) > MANY_COLUMNS else None
    except ValueError:
        values = None
    if values is None:
        return [_field(title, cells, decimal) for title, cells in zip(titles, columns)]
    kinds = np.where((values == np.floor(values)).all(axis=1), "whole", "decimal").tolist()
    return list(map(Field, titles, kinds, [()] * len(titles), values.tolist()))


def _field(title: str, cells: Sequence[str], decimal: str) -> Field:
    first = next((cell for cell in cells if cell not in MISSING), "")
    if first and not holds_numbers(cells, decimal):
        return Field(title, "text", (), cells)
    if _is_list(first):
        try:
            cell = to_array(literal.parse(first))
        except Malformed:
            return Field(title, "decimal", (1,))  # reading it names the fault and its line
        return field_of(title, cell, cell.shape) if cell.shape else Field(title, "decimal")
    values = [BOOLEANS.get(cell.lower(), cell_number(cell, decimal)) for cell in cells]
    sample = [np.nan if value is None else value for value in values]
    whole = bool(first) and all(value.is_integer() or value != value for value in sample)
    return Field(title, "whole" if whole else "decimal", (), sample)
