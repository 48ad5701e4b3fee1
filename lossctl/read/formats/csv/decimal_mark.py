"""Finds whether a table writes one and a half as 1.5 or as 1,5.

Most cells that have a mark are numbers with only one of the two: 0.125, 12,5 and 1.250.000 are sure. Cells such as
1.200 and 1,250 are ambiguous, since their mark may as well set off thousands.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Fix
from lossctl.core.errors import LossError, failure
from lossctl.core.options import Decimal, Options
from lossctl.core.words import quoted
from lossctl.read.cells import StoredNumber, parse_number
from lossctl.read.container import SAMPLE_ROWS
from lossctl.read.formats.csv.formatted import formatted_number
from lossctl.read.formats.csv.records import Record
from lossctl.read.options import ReadOptions

# The mark of a table that has shown only whole numbers so far. No cell has it, so no converter accepts 1.5 or 1,5.
UNKNOWN_MARK = "\x01"
MARK_NAMES = {".": Decimal.POINT, ",": Decimal.COMMA}

_CELLS_AT_A_TIME = 1000  # so many outvote any slip, and take about a millisecond
_LOOKAHEAD_CHARACTERS = 2 << 20  # the rows that are searched for a sure cell wait in memory
_HALFWAY_TO_THOUSANDS = 30  # as a ratio, this lies midway between 1 and 1,000
_ONE_GROUP_OF_THREE = re.compile(r"\D{0,5}?[1-9]\d{0,2}[.,]\d{3}\D{0,3}")  # as in 1.200 and $1,250
_HUNDREDS = re.compile(r"\D*[1-9]\d\d")  # how a number starts that could stand among thousands
_UNGROUPED_HUNDREDS = re.compile(r"-?[1-9]\d\d")


class MarkNeeded(Exception):
    """This line has the first cell whose value depends on the decimal mark."""

    def __init__(self, line: int) -> None:
        self.line = line


class Notation:
    """How the columns that are read write their numbers."""

    def __init__(self, mark: str, evidence: Sequence[Record] = ()) -> None:
        """`evidence` has the rows from which the mark was found. There are none if the user gave it."""
        self.mark, self._evidence = mark, evidence
        self._allows_thousands: dict[int, bool] = {}

    def value(self, cell: str, line: int, column: int) -> float | None:
        """Returns the cell's value, NaN if it is missing, and None if it is no number in this notation."""
        plain = parse_number(cell, self.mark)
        if plain is not None:
            return plain
        if self.mark == UNKNOWN_MARK and has_mark(cell) and possible_marks(cell):
            raise MarkNeeded(line)
        if _is_ambiguous(cell) and not self._may_have_thousands(column):
            return None
        return formatted_number(cell, self.mark)

    def _may_have_thousands(self, column: int) -> bool:
        """In a column of plain decimals such as 1.5, a cell of 1,250 is as likely a slip for 1.250."""
        if column not in self._allows_thousands:
            cells = [row.cells[column] for row in self._evidence]
            not_plain = (cell for cell in cells if parse_number(cell, self.mark) is None)
            is_formatted = any(self.mark in possible_marks(cell) and not _is_ambiguous(cell) for cell in not_plain)
            self._allows_thousands[column] = is_formatted or not any(self.mark in cell for cell in cells)
        return self._allows_thousands[column]


def _is_ambiguous(cell: str) -> bool:
    return _ONE_GROUP_OF_THREE.fullmatch(cell) is not None and possible_marks(cell) == ".,"


def given_mark(options: ReadOptions) -> str | None:
    return next((mark for mark, name in MARK_NAMES.items() if name is options.decimal), None)


def has_mark(cell: str) -> bool:
    return ("." in cell or "," in cell) and not isinstance(cell, StoredNumber)


def possible_marks(cell: str) -> str:
    """Returns the decimal marks with which the cell is a number: neither, one, or both."""
    if "," not in cell and parse_number(cell) is not None:
        is_sure = has_mark(cell) and not _ONE_GROUP_OF_THREE.fullmatch(cell)
        return "." if is_sure else ".,"
    marks = "".join(mark for mark in ".," if formatted_number(cell, mark) is not None)
    if marks == ".," and "," in cell and re.search("[$£]", cell):  # those who pay in these write a decimal point
        return "."
    return marks


def has_decimal_commas(cells: Sequence[str]) -> bool:
    """Whether most of a column is surely written with decimal commas, and the rest of it could be."""
    sure = sum("," in cell and possible_marks(cell) == "," for cell in cells)
    return 2 * sure > len(cells) and all("," in possible_marks(cell) for cell in cells)


class Votes:
    """What the cells of some columns say about the decimal mark."""

    def __init__(self, columns: Sequence[int], point_is_usual: bool) -> None:
        """With `point_is_usual`, a plain 12.345 has decimals unless these columns give a reason to doubt it."""
        self._columns, self.point_is_usual = columns, point_is_usual
        self.rows: list[Record] = []
        self._sure: dict[str, list[str]] = {".": [], ",": []}
        self.ambiguous: list[tuple[int, str]] = []  # each cell after its line

    def add(self, rows: Sequence[Record]) -> None:
        self.rows += rows
        cells = ((row.line, row.cells[column]) for row in rows for column in self._columns)
        marked = ((line, cell) for line, cell in cells if has_mark(cell))
        for line, cell in islice(marked, _CELLS_AT_A_TIME):
            marks = possible_marks(cell)
            if marks == ".,":
                self.ambiguous.append((line, cell))
            elif marks:
                self._sure[marks].append(cell)

    @property
    def were_cast(self) -> bool:
        """Whether any cell has been a number with a mark."""
        return bool(self.ambiguous) or any(self._sure.values())

    def mark(self, final: bool = True) -> str | None:
        """Returns the mark, or None if the cells leave it open. Unless this is `final`, more rows can be asked for."""
        points, commas = self._sure["."], self._sure[","]
        if len(points) > len(commas):
            return "."
        plain_points = [cell for _, cell in self.ambiguous if parse_number(cell) is not None]
        if commas:
            # One stray 3,5 must not turn every 12.345 into 12345. With the point, it is refused as a bad cell.
            return "." if plain_points and not self._commas_suit_thousands() else ","
        all_are_plain_points = bool(plain_points) and len(plain_points) == len(self.ambiguous)
        if not (self.point_is_usual and all_are_plain_points):
            return None
        beside_hundreds = self._points_beside_hundreds()
        # No program writes decimals both padded, as 1.200, and bare, as 990.
        if beside_hundreds and (not final or any(cell.endswith("0") for cell in beside_hundreds)):
            return None
        return "."

    def comma_beside_points(self) -> tuple[int, str] | None:
        """Finds a cell such as 10,377 in a column with no point, where the other columns hold numbers such as 9.12.

        Those are too small to show that the comma marks thousands, and each column may have a mark of its own.
        """
        points = self._sure["."] or [cell for _, cell in self.ambiguous if "." in cell]
        if not points or not any("," in cell for _, cell in self.ambiguous):
            return None
        largest = max(abs(parse_number(cell) or formatted_number(cell, ".") or 0) for cell in points)
        for column in self._columns:
            marked = [(row.line, row.cells[column]) for row in self.rows if has_mark(row.cells[column])]
            if marked and all("," in cell and _is_ambiguous(cell) for _, cell in marked):
                sizes = sorted(abs(formatted_number(cell, ".") or 0) for _, cell in marked)
                ratio = sizes[len(sizes) // 2] / (largest or 1)
                points_may_be_thousands = not self._sure["."] and ratio > 1000 * _HALFWAY_TO_THOUSANDS  # 1.200; 950,125
                if ratio > _HALFWAY_TO_THOUSANDS and not points_may_be_thousands:
                    return marked[0]
        return None

    def thousands_beside_points(self) -> tuple[int, str] | None:
        """Finds a cell such as 5.126 in a column of nothing else, where all the others hold numbers such as 5039.5."""
        if self.point_is_usual or not self.ambiguous:
            return None
        sizes, suspects = {}, {}
        for column in self._columns:
            marked = [(row.line, row.cells[column]) for row in self.rows if has_mark(row.cells[column])]
            if marked:
                sizes[column] = sorted(abs(formatted_number(cell, ".") or 0) for _, cell in marked)[len(marked) // 2]
            if marked and all("." in cell and _is_ambiguous(cell) for _, cell in marked):
                suspects[column] = marked[0]
        if len(sizes) < 2:
            return None
        smallest, runner_up, *_ = sorted(sizes, key=sizes.__getitem__)
        return suspects.get(smallest) if sizes[runner_up] > _HALFWAY_TO_THOUSANDS * sizes[smallest] else None

    def _commas_suit_thousands(self) -> bool:
        """Whether the cells with a sure decimal comma are large enough to stand beside thousands such as 1.200."""
        commas = self._sure[","]
        if any("." in cell for cell in commas):
            return True
        in_the_hundreds = any(map(_HUNDREDS.match, commas)) or bool(self._points_beside_hundreds())
        return in_the_hundreds and not self.point_is_usual

    def _points_beside_hundreds(self) -> list[str]:
        """Returns the cells with a point, of the columns that also have whole numbers from 100 to 999."""
        columns = ([row.cells[column] for row in self.rows] for column in self._columns)
        with_hundreds = (cells for cells in columns if any(map(_UNGROUPED_HUNDREDS.fullmatch, cells)))
        return [cell for cells in with_hundreds for cell in cells if has_mark(cell)]


def find_notation(name: str, votes: Votes, later: Iterator[Record], options: ReadOptions) -> Notation:
    """Adds later rows to the votes until they settle the mark, and stops the run if they do not."""
    groups = _groups(later)
    while votes.mark(final=False) is None and (rows := next(groups, None)):
        votes.add(rows)
    mark = votes.mark()
    if mark != "," and (found := votes.comma_beside_points()):
        line, cell = found
        raise failure(
            Code.AMBIGUOUS_TABLE,
            f"{name} line {line}: {quoted(cell)} seems to have a decimal comma, but another column has decimal points",
            Fix("save all the columns with one decimal mark"),
            Fix("if the comma does mark thousands, say so with --decimal point"),
        )
    if mark == "." and (found := votes.thousands_beside_points()):
        line, cell = found
        raise failure(
            Code.AMBIGUOUS_TABLE,
            f"{name} line {line}: the point in {quoted(cell)} seems to mark thousands, but elsewhere it marks decimals",
            Fix("save that column with no mark for thousands"),
            Fix("if the point does mark decimals, say so with --decimal point"),
        )
    if mark is None and votes.ambiguous:
        raise _decimals_or_thousands(name, votes, options)
    return Notation(mark or ".", votes.rows)


def _groups(rows: Iterator[Record]) -> Iterator[list[Record]]:
    """Yields the rows within the lookahead. Each group is twice as long as the last, as all are weighed after each."""
    group: list[Record] = []
    length, characters = SAMPLE_ROWS, 0
    for row in rows:
        group.append(row)
        characters += len(row.cells) + sum(map(len, row.cells))
        if characters > _LOOKAHEAD_CHARACTERS:
            break
        if len(group) == length:
            yield group
            group, length = [], 2 * length
    yield group


def _decimals_or_thousands(name: str, votes: Votes, options: ReadOptions) -> LossError:
    with_commas = [(line, cell) for line, cell in votes.ambiguous if "," in cell]
    line, cell = (with_commas or votes.ambiguous)[0]
    mark, other = (Decimal.COMMA, Decimal.POINT) if with_commas else (Decimal.POINT, Decimal.COMMA)
    fixes = [options.fix("thousands", Options.decimal, other), options.fix("decimals", Options.decimal, mark)]
    if with_commas and not votes.point_is_usual:  # the likelier reading comes first
        fixes.reverse()
    message = f"{name} line {line}: the {mark} in {quoted(cell)} may mark decimals or thousands"
    return failure(Code.AMBIGUOUS_TABLE, message, *fixes)
