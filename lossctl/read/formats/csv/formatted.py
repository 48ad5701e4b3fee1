"""Reads numbers as spreadsheets format them: 12.5%, $1,520.50, 1.520,5, 1 520,5 and (1.06)."""

import re

from lossctl.read.cells import parse_number

_CURRENCY = r"(?:(?:US|R|C|A)?\$|[€£¥₹₩₽])"
# An accountant's brackets mean a minus. Either may stand outside the currency or inside it: ($4), $(4), -$4, $-4.
_FORMATTED = rf"""(?x)
    (?P<outer_bracket>\()? (?P<sign>[-+−]?) (?:{_CURRENCY}\s?)?
    (?P<inner_bracket>\()? (?P<inner_minus>-?)
    (?P<digits>[\d.,](?:[\d.,'’\s]*\d)?)
    (?(inner_bracket)\))
    (?:\s?(?:(?P<percent>%)|{_CURRENCY}))? (?(outer_bracket)\))
"""
# Bare digits, or groups that one separator sets off: 1,250,000, or 12,50,000 as in India.
_INTEGER_PART = r"[0-9]*|[1-9][0-9]{0,2}(?:(\D)(?:[0-9]{2}\1)*[0-9]{3}(?:\1[0-9]{3})*)"
_LONGEST = 40  # characters; a longer cell is prose, and not worth matching


def formatted_number(cell: str, mark: str) -> float | None:
    """Returns the value of a cell such as 12.5%, $1,520.50 or (1.06): NaN if it is missing, and None if no number.

    `mark` is the decimal mark. Any other separator must set off groups of thousands.
    """
    unformatted = parse_number(cell, mark)
    if unformatted is not None or len(cell) > _LONGEST:
        return unformatted
    parts = re.fullmatch(_FORMATTED, cell)
    if not parts:
        return None
    magnitude = _magnitude(parts["digits"], mark, exponent=-2 if parts["percent"] else 0)
    if magnitude is None:
        return None
    has_minus = parts["sign"] in ("-", "−") or parts["inner_minus"]
    in_brackets = parts["outer_bracket"] or parts["inner_bracket"]  # an accountant's minus
    return -magnitude if has_minus or in_brackets else magnitude


def _magnitude(digits: str, mark: str, exponent: int) -> float | None:
    """Returns digits such as 1,520.50 times 10 ** exponent, or None if their separators stand in the wrong places."""
    integer_part, has_mark, fraction = digits.partition(mark)
    if not re.fullmatch(_INTEGER_PART, integer_part):
        return None
    if has_mark and not re.fullmatch("[0-9]+", fraction):
        return None
    integer_digits = re.sub("[^0-9]", "", integer_part)
    return float(f"{integer_digits}.{fraction}e{exponent}")  # dividing by 100 afterwards would round a second time
