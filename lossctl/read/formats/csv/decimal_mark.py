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
_EITHER_MARK = ".,"
_LineAndCell = tuple[int, str]

_CELLS_AT_A_TIME = 1000  # so many outvote any slip, and take about a millisecond
_LOOKAHEAD_CHARACTERS = 2 << 20  # the rows that are searched for a sure cell wait in memory
_SUSPECT_RATIO = 30  # columns whose sizes differ by more are nearer to a factor of 1,000 than to a factor of 1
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
        unformatted = parse_number(cell, self.mark)
        if unformatted is not None:
            return unformatted
        if self.mark == UNKNOWN_MARK and has_point_or_comma(cell) and possible_marks(cell):
            raise MarkNeeded(line)  # the table has had only integers so far, and its mark must now be found
        if _is_ambiguous(cell) and not self._may_have_thousands(column):  # such as 1,250 where the mark is the point
            return None
        return formatted_number(cell, self.mark)

    def _may_have_thousands(self, column: int) -> bool:
        """Says whether a cell such as 1,250 can be read as 1250 in this column, going by the column's other cells.

        It can among integers, or among formatted numbers such as 1,250.5. Among plain decimals such as 1.5, it is as
        likely a slip for 1.250.
        """
        if column not in self._allows_thousands:
            cells = [row.cells[column] for row in self._evidence]
            has_decimals = any(self.mark in cell for cell in cells)
            self._allows_thousands[column] = not has_decimals or any(map(self._is_surely_formatted, cells))
        return self._allows_thousands[column]

    def _is_surely_formatted(self, cell: str) -> bool:
        """Says whether the cell is a formatted number such as 1,250.5 or $3.5. A cell like 1,250 could be a slip."""
        is_plain = parse_number(cell, self.mark) is not None
        return not is_plain and self.mark in possible_marks(cell) and not _is_ambiguous(cell)


def _is_ambiguous(cell: str) -> bool:
    """Says whether the cell is like 1.200 or 1,250, whose mark may set off decimals or thousands."""
    return _ONE_GROUP_OF_THREE.fullmatch(cell) is not None and possible_marks(cell) == _EITHER_MARK


def given_mark(options: ReadOptions) -> str | None:
    return next((mark for mark, name in MARK_NAMES.items() if name is options.decimal), None)


def has_point_or_comma(cell: str) -> bool:
    return ("." in cell or "," in cell) and not isinstance(cell, StoredNumber)


def possible_marks(cell: str) -> str:
    """Returns the decimal marks with which the cell is a number: "." for 0.5, ".," for 7 or 1.200, and "" for text."""
    if "," not in cell and parse_number(cell) is not None:  # most cells are plain, and spared the patterns below
        # Only a point before one group of three digits, as in 1.200, could set off thousands instead.
        needs_the_point = has_point_or_comma(cell) and not _ONE_GROUP_OF_THREE.fullmatch(cell)
        return "." if needs_the_point else _EITHER_MARK
    marks = "".join(mark for mark in _EITHER_MARK if formatted_number(cell, mark) is not None)
    # $1,250 is in the thousands, since countries with dollars or pounds write a decimal point.
    if marks == _EITHER_MARK and "," in cell and re.search("[$£]", cell):
        return "."
    return marks


def has_decimal_commas(cells: Sequence[str]) -> bool:
    """Says whether most of a column is surely written with decimal commas, and the rest of it could be."""
    sure_count = sum("," in cell and possible_marks(cell) == "," for cell in cells)
    return sure_count > len(cells) / 2 and all("," in possible_marks(cell) for cell in cells)


class MarkVotes:
    """What the cells of some columns say about the decimal mark."""

    def __init__(self, columns: Sequence[int], expects_point: bool) -> None:
        """Starts with no votes. With `expects_point`, 12.345 has decimals unless there is a reason to doubt it."""
        self._columns, self.expects_point = columns, expects_point
        self.rows: list[Record] = []
        self._sure_points: list[str] = []  # cells such as 0.5, which are numbers only with a decimal point
        self._sure_commas: list[str] = []  # cells such as 0,5
        self.ambiguous: list[_LineAndCell] = []  # cells such as 1.200 and 1,250

    def add(self, rows: Sequence[Record]) -> None:
        """Counts the first cells with a point or a comma in these rows, each for the mark that makes it a number."""
        self.rows += rows
        cells = ((row.line, row.cells[column]) for row in rows for column in self._columns)
        marked = ((line, cell) for line, cell in cells if has_point_or_comma(cell))
        for line, cell in islice(marked, _CELLS_AT_A_TIME):
            marks = possible_marks(cell)
            if marks == ".":
                self._sure_points.append(cell)
            elif marks == ",":
                self._sure_commas.append(cell)
            elif marks == _EITHER_MARK:
                self.ambiguous.append((line, cell))

    @property
    def has_votes(self) -> bool:
        return bool(self._sure_points or self._sure_commas or self.ambiguous)

    def mark(self, has_more_rows: bool = False) -> str | None:
        """Returns the decimal mark, or None if the cells leave it open.

        With `has_more_rows`, even a slight doubt leaves it open, since a later row may settle it.
        """
        if len(self._sure_points) > len(self._sure_commas):
            return "."
        ambiguous_points = [cell for _, cell in self.ambiguous if parse_number(cell) is not None]  # such as 12.345
        if self._sure_commas:
            # One stray 3,5 must not turn every 12.345 into 12345. With the point, it is refused as a bad cell.
            commas_are_strays = bool(ambiguous_points) and not self._commas_suit_thousands()
            return "." if commas_are_strays else ","

        # No cell is sure. If all are like 12.345, they are decimals wherever the point is expected.
        all_have_points = bool(ambiguous_points) and len(ambiguous_points) == len(self.ambiguous)
        if self.expects_point and all_have_points and not self._points_may_mark_thousands(has_more_rows):
            return "."
        return None

    def _points_may_mark_thousands(self, has_more_rows: bool) -> bool:
        """Says whether cells such as 1.200 share a column with cells such as 990, and so could mean 1200."""
        beside_hundreds = self._points_beside_hundreds()
        if has_more_rows:  # any such cell is a reason to read on
            return bool(beside_hundreds)
        # A program that drops the zeros of 990.000 would write the decimal 1.200 as 1.2. So a final 0 is suspect.
        return any(cell.endswith("0") for cell in beside_hundreds)

    def decimal_comma_beside_points(self) -> _LineAndCell | None:
        """Finds a column that seems to have decimal commas though others have points, and returns its first cell.

        Beside numbers such as 9.12, a column of cells such as 10,377 would be far too large if read as thousands.
        """
        cells_with_points = self._sure_points or [cell for _, cell in self.ambiguous if "." in cell]
        has_ambiguous_commas = any("," in cell for _, cell in self.ambiguous)
        if not cells_with_points or not has_ambiguous_commas:
            return None
        largest_with_a_point = max(map(_size_with_decimal_point, cells_with_points)) or 1  # 0 cannot be divided by
        for column in self._columns:
            cells = self._marked_cells(column)
            if _are_all_ambiguous(cells, ",") and self._is_suspect_ratio(_median_size(cells) / largest_with_a_point):
                return cells[0]
        return None

    def _is_suspect_ratio(self, ratio: float) -> bool:
        """Says whether a column this many times the size of the others was likely read 1,000 times too large."""
        # With decimal points, 950,125 is almost a million times 1.200. Such a ratio suggests that both are misread, and
        # mean 950.125 and 1200. A sure decimal point elsewhere rules that out.
        points_may_be_thousands = not self._sure_points and ratio > 1000 * _SUSPECT_RATIO
        return ratio > _SUSPECT_RATIO and not points_may_be_thousands

    def thousands_beside_points(self) -> _LineAndCell | None:
        """Finds a column whose points seem to mark thousands though others mark decimals, and returns its first cell.

        Beside numbers such as 5039.5, a column of cells such as 5.126 would be far too small if read as decimals.
        """
        if self.expects_point or not self.ambiguous:
            return None
        marked_columns = [marked for marked in map(self._marked_cells, self._columns) if marked]
        if len(marked_columns) < 2:
            return None
        smallest, next_smallest, *_ = sorted(marked_columns, key=_median_size)
        is_far_smaller = _median_size(next_smallest) > _SUSPECT_RATIO * _median_size(smallest)
        return smallest[0] if is_far_smaller and _are_all_ambiguous(smallest, ".") else None

    def _marked_cells(self, column: int) -> list[_LineAndCell]:
        return [(row.line, row.cells[column]) for row in self.rows if has_point_or_comma(row.cells[column])]

    def _commas_suit_thousands(self) -> bool:
        """Says whether the numbers with a sure decimal comma are so large that 1.200 beside them would mean 1200."""
        if any("." in cell for cell in self._sure_commas):  # 1.200,5 is in the thousands itself
            return True
        has_hundreds = any(map(_HUNDREDS.match, self._sure_commas)) or bool(self._points_beside_hundreds())
        # 950,5 or 990 only comes near the thousands. That is too little proof where the point is expected.
        return has_hundreds and not self.expects_point

    def _points_beside_hundreds(self) -> list[str]:
        """Returns the cells with a point or a comma in those columns that also have integers from 100 to 999."""
        columns = ([row.cells[column] for row in self.rows] for column in self._columns)
        with_hundreds = (cells for cells in columns if any(map(_UNGROUPED_HUNDREDS.fullmatch, cells)))
        return [cell for cells in with_hundreds for cell in cells if has_point_or_comma(cell)]


def _size_with_decimal_point(cell: str) -> float:
    return abs(formatted_number(cell, ".") or 0)


def _median_size(cells: list[_LineAndCell]) -> float:
    return sorted(_size_with_decimal_point(cell) for _, cell in cells)[len(cells) // 2]


def _are_all_ambiguous(cells: list[_LineAndCell], mark: str) -> bool:
    return bool(cells) and all(mark in cell and _is_ambiguous(cell) for _, cell in cells)


def find_notation(name: str, votes: MarkVotes, later_rows: Iterator[Record], options: ReadOptions) -> Notation:
    """Adds later rows to the votes until they settle the decimal mark. Stops if they do not, or if columns disagree."""
    if votes.mark(has_more_rows=True) is None:
        for rows in _growing_groups(later_rows):
            votes.add(rows)
            if votes.mark(has_more_rows=True):
                break
    mark = votes.mark()
    _require_columns_to_agree(name, votes, mark)
    if mark is None and votes.ambiguous:
        raise _decimals_or_thousands_error(name, votes, options)
    return Notation(mark or ".", votes.rows)  # where no cell has a mark, either will do


def _require_columns_to_agree(name: str, votes: MarkVotes, mark: str | None) -> None:
    """Stops if one column seems to use its point or comma otherwise than the rest, which voted for `mark`."""
    if mark != "," and (suspect := votes.decimal_comma_beside_points()):
        line, cell = suspect
        raise failure(
            Code.AMBIGUOUS_TABLE,
            f"{name} line {line}: {quoted(cell)} seems to have a decimal comma, but another column has decimal points",
            Fix("save all the columns with one decimal mark"),
            Fix("if the comma does mark thousands, say so with --decimal point"),
        )
    if mark == "." and (suspect := votes.thousands_beside_points()):
        line, cell = suspect
        raise failure(
            Code.AMBIGUOUS_TABLE,
            f"{name} line {line}: the point in {quoted(cell)} seems to mark thousands, but elsewhere it marks decimals",
            Fix("save that column with no mark for thousands"),
            Fix("if the point does mark decimals, say so with --decimal point"),
        )


def _growing_groups(rows: Iterator[Record]) -> Iterator[list[Record]]:
    """Yields the rows in groups, until they would take too much memory.

    Each group is twice as long as the last, since all the rows so far are weighed again after each.
    """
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
    if group:
        yield group


def _decimals_or_thousands_error(name: str, votes: MarkVotes, options: ReadOptions) -> LossError:
    """Returns the error for cells such as 1,250 when nothing shows what their mark means, with a fix for each way."""
    with_commas = [(line, cell) for line, cell in votes.ambiguous if "," in cell]
    if with_commas:
        line, cell = with_commas[0]
        mark, other_mark = Decimal.COMMA, Decimal.POINT
    else:
        line, cell = votes.ambiguous[0]
        mark, other_mark = Decimal.POINT, Decimal.COMMA
    as_decimals = options.fix("decimals", Options.decimal, mark)
    as_thousands = options.fix("thousands", Options.decimal, other_mark)  # with --decimal point, 1,250 is 1250
    decimals_are_likelier = bool(with_commas) and not votes.expects_point  # such as 1,250 between semicolons
    fixes = (as_decimals, as_thousands) if decimals_are_likelier else (as_thousands, as_decimals)
    message = f"{name} line {line}: the {mark} in {quoted(cell)} may mark decimals or thousands"
    return failure(Code.AMBIGUOUS_TABLE, message, *fixes)
