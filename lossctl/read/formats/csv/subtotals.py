"""Finds subtotals: rows that are called a total, and hold the sum of the rows since the last such row."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from lossctl.core.arrays import Array

_WORD = r"(sub.?)?totals?|totaal|totale|sum|(zwischen)?summe|(gesamt|teil)?ergebnis|gesamt"
_CAPTION = rf"(?i)({_WORD})(\W.*)?|.*\W({_WORD})\W*"  # as in East Total, and Total for May
_LONGEST_GROUP = 20_000  # the search ends after so many rows without a subtotal, and so costs a large table nothing
_MOST_CHANCE_SUMS = 20  # it also ends after so many sums in a row with no caption, since cells are slow to look up
_COMPARED_COLUMNS = 4  # so many rule out chance, and a wide table has thousands
_TOLERANCE = 5e-3  # relative; the rows may have been rounded after they were added
MOST_SUBTOTALS = 1000  # a fix lists each line, and must still fit on a command line


class Subtotals:
    """Is given the rows of a table in order, and keeps the sum of the group that they are in."""

    def __init__(self) -> None:
        self._lines: list[int] = []
        self._subtotals: list[Array] = []  # of each group so far
        self._start_a_group()

    def _start_a_group(self) -> None:
        self._group_sum: Array = np.zeros(())
        self._group_rows = self._chance_sums = 0

    @property
    def lines(self) -> list[int]:
        """The lines of the subtotals. A table that has any has several, and a single one may be chance."""
        return self._lines if len(self._subtotals) > 1 else []

    def add(self, numbers: Array, lines: Sequence[int], cells_at: Callable[[int], list[str]]) -> None:
        """Searches the next rows for subtotals. `numbers` is (rows, columns), and `cells_at` gives a line's cells.

        Cells are slow to look up, so only a row whose numbers add up is checked for a word such as `total`.
        """

        def is_called_a_total(row: int) -> bool:
            return any(re.fullmatch(_CAPTION, cell) for cell in cells_at(lines[row]))

        start = 0
        while start < len(lines) and self._is_searching():
            rows = np.nan_to_num(numbers[start : start + _LONGEST_GROUP, :_COMPARED_COLUMNS])  # a sum skips empty cells
            starts_a_group = self._group_rows == 0
            if starts_a_group and self._is_sum_of_last_subtotals(rows[0]) and is_called_a_total(start):
                self._lines.append(lines[start])  # a total of a higher level, right below a subtotal
                start += 1
                continue
            added_count, ends_in_a_sum = self._add_until_a_sum(rows)
            last = start + added_count - 1
            if ends_in_a_sum and is_called_a_total(last):
                # If the row above says `total` too, that word is an ordinary value in this table, and no caption.
                word_is_a_value = last > 0 and is_called_a_total(last - 1)
                if not word_is_a_value:
                    self._close_group(lines[last], subtotal=rows[added_count - 1])
            start += added_count

    def _close_group(self, line: int, subtotal: Array) -> None:
        self._lines.append(line)
        self._subtotals.append(subtotal.copy())  # a view would keep all the other rows in memory
        self._start_a_group()

    def _is_sum_of_last_subtotals(self, row: Array) -> bool:
        """Says whether the row is the sum of the last subtotal, or of the last two, or three, and so on."""
        if not self._subtotals:
            return False
        with np.errstate(all="ignore"):
            is_close = abs(np.cumsum(self._subtotals[::-1], axis=0) - row) <= _TOLERANCE * abs(row)
        return bool(is_close.all(axis=1).any())

    def _is_searching(self) -> bool:
        is_hopeful = self._group_rows < _LONGEST_GROUP and self._chance_sums < _MOST_CHANCE_SUMS
        return is_hopeful and len(self._lines) <= MOST_SUBTOTALS

    def _add_until_a_sum(self, rows: Array) -> tuple[int, bool]:
        """Adds rows to the group, and stops after the first row that is the sum of the group's rows above it.

        Returns how many rows it added, and whether the last of them is such a sum.
        """
        with np.errstate(all="ignore"):
            running_sums = self._group_sum + rows.cumsum(axis=0)
            sums_above = running_sums - rows
            is_sum = (abs(sums_above - rows) <= _TOLERANCE * abs(rows)).all(axis=1)
        is_sum &= ((rows != 0) & (rows != 1)).any(axis=1)  # zeros and ones add up by chance
        has_sum = bool(is_sum.any())
        count = int(is_sum.argmax()) + 1 if has_sum else len(rows)
        self._group_sum = running_sums[count - 1]
        self._group_rows += count
        if has_sum:
            self._chance_sums += 1  # if it proves to be a subtotal, a new group starts and this is reset
        return count, has_sum
