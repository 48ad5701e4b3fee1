"""Numbers as spreadsheets write them: 12.5%, $1,520.50, 1.520,5, 1 520,5 and (1.06)."""

import re

from lossctl.read.cells import number

_CURRENCY = r"(?:(?:US|R|C|A)?\$|[€£¥₹₩₽])"
_DRESS = (
    rf"(?P<open>\()?(?P<sign>[-+−]?)(?:{_CURRENCY}\s?)?(?P<inner>\()?(?P<late>-?)(?P<digits>[\d.,](?:[\d.,'’\s]*\d)?)"
    rf"(?(inner)\))(?:\s?(?:(?P<percent>%)|{_CURRENCY}))?(?(open)\))"
)
TWO_READINGS = re.compile(r"\D{0,5}?[1-9]\d{0,2}([.,])\d{3}\D{0,3}")  # as decimals, and as thousands


def cell_number(cell: str, decimal: str) -> float | None:
    """The cell's value, NaN if it is missing, and None if it is no number, dressed or plain."""
    plain = number(cell, decimal)
    if plain is not None or len(cell) > 40 or not (found := re.fullmatch(_DRESS, cell)):
        return plain
    whole, mark, fraction = found["digits"].partition(decimal)
    if not re.fullmatch(r"[0-9]*|[1-9][0-9]{0,2}(?:(\D)(?:[0-9]{2}\1)*[0-9]{3}(?:\1[0-9]{3})*)", whole):
        return None
    if (mark and not re.fullmatch("[0-9]+", fraction)) or not (whole or mark):
        return None
    negative = found["open"] or found["inner"] or found["late"] or found["sign"] in ("-", "−")
    return float(f"{'-' if negative else ''}{re.sub('[^0-9]', '', whole)}.{fraction}0e{-2 if found['percent'] else 0}")
