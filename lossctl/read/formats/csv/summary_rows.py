"""Finds rows that read as data but are none: totals, means, and pandas' header over again."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, fix, overridable_error
from lossctl.core.options import Options
from lossctl.core.words import listed
from lossctl.read import names
from lossctl.read.cells import normalized_name, parse_number
from lossctl.read.container import SAMPLE_ROWS, Field
from lossctl.read.formats.csv.kinds import JUDGED_COLUMNS
from lossctl.read.formats.csv.subtotals import MOST_SUBTOTALS, Subtotals
from lossctl.read.options import ReadOptions

_TOTAL = r"(grand )?totals?"
_TOTAL_OR_MEAN = rf"{_TOTAL}|subtotals?|summe?|gesamt|mean|average|avg|overall"
_STATISTIC = rf"{_TOTAL_OR_MEAN}|all|std|stdev|sd|median|min|max"  # the rest are too common to count on their own
_FOOTER_ROWS = 8  # as many as pandas' describe() has
_REPORTED_HEADERS = 1000  # the fix lists each line, and must still fit on a command line
_FEWEST_ROWS_TO_ADD = 5  # among fewer, a row is often the sum of the others by chance
_SUM_TOLERANCE, _MEAN_TOLERANCE = 1e-5, 1e-3  # relative; a mean is usually rounded to fewer digits
_MOST_DECIMALS = 6  # no more decimals are compared, since a mean may have been taken in float32
_FLOAT32_ERROR = 1e-6  # of such a mean, relative to its size
_CHANCE = 1e-4  # a row of data must be less likely than this to match as closely
_CHANCE_WITH_A_CAPTION = 0.05  # the same for a row that has a word, in any language, in a column of numbers


class PieceSummary(NamedTuple):
    """What the detector needs to know of some consecutive rows."""

    lines: Sequence[int]
    cells_at: Callable[[int], list[str]]  # gives the cells on one of those lines
    sums: Array  # of each column of numbers that is read
    numbers: Array  # those columns, as (rows, columns)
    headers: list[int]  # the lines that repeat a numbered header


class SummaryRowDetector:
    """Is told of each piece of a table in turn, and then says whether any rows look like no data."""

    def __init__(self, name: str, fields: list[Field], options: ReadOptions) -> None:
        """Starts with no rows. `name` and `options` serve for its errors and their fixes."""
        self._name, self._fields, self._options = name, fields, options
        self._first_piece: PieceSummary | None = None
        self._last_two_pieces: list[PieceSummary] = []  # a footer may begin in the piece before the last
        self._header_lines: list[int] = []
        self._subtotals = Subtotals()
        self._row_count, self._sums = 0, np.zeros(())  # the first piece turns this zero into a sum for each column

    def add(self, piece: PieceSummary) -> None:
        """Takes in the next piece: it adds up its rows, and keeps it if it is the first or one of the last two."""
        self._first_piece = self._first_piece or piece
        self._last_two_pieces = [*self._last_two_pieces[-1:], piece]
        self._header_lines += piece.headers[: _REPORTED_HEADERS - len(self._header_lines)]
        self._subtotals.add(piece.numbers, piece.lines, piece.cells_at)
        self._row_count += len(piece.lines)
        with np.errstate(all="ignore"):
            self._sums = self._sums + piece.sums

    def diagnostics(self) -> list[Diagnostic]:
        """Returns an error for any repeated headers, or else for any rows of totals."""
        if self._header_lines:
            return [self._error(self._header_lines, "the header again")]
        subtotals = self._subtotals.lines
        if len(subtotals) > MOST_SUBTOTALS:  # too many for a fix to list
            message = f"{self._name} has many subtotals, from line {subtotals[0]} on, which would count as data"
            advice, override = Fix("save the table without them"), fix("they are data", Options.force.to(True))
            return [overridable_error(Code.AMBIGUOUS_TABLE, message, advice, override)]
        lines = sorted({*subtotals, *self._lines_of_totals()})
        return [self._error(lines, "a row of totals")] if lines else []

    def _lines_of_totals(self) -> list[int]:
        """Looks in turn for a captioned footer, a total on top, and a sum at the end. Returns the lines found."""
        if self._first_piece is None or self._row_count <= 2:  # a total needs two other rows
            return []
        if footer := self._lines_of_captioned_footer():
            return footer
        first_line = self._first_piece.lines[0]
        if _any_caption_is(_TOTAL, self._captions(self._first_piece, first_line)):
            return [first_line]
        last_piece = self._last_two_pieces[-1]
        return [last_piece.lines[-1]] if self._last_row_adds_up(self._first_piece, last_piece) else []

    def _lines_of_captioned_footer(self) -> list[int]:
        """Returns the lines at the end that have captions such as `mean`, `std` and `max`.

        One of them must be a total or a mean, since a word such as `max` is too common to count on its own.
        """
        last_rows = [(piece, line) for piece in self._last_two_pieces for line in piece.lines[-_FOOTER_ROWS:]]
        footer: dict[int, tuple[str, ...]] = {}  # the captions on each line
        for piece, line in reversed(last_rows[-_FOOTER_ROWS:]):
            captions = self._captions(piece, line)
            if not _any_caption_is(_STATISTIC, captions):
                break
            footer[line] = captions
        # A footer has each caption once. Several last rows that all say `average` are data, sorted by that column.
        each_stands_once = len(set(footer.values())) == len(footer)
        has_total_or_mean = any(_any_caption_is(_TOTAL_OR_MEAN, captions) for captions in footer.values())
        return sorted(footer) if each_stands_once and has_total_or_mean else []

    def _has_a_word_among_numbers(self, piece: PieceSummary, line: int) -> bool:
        """Says whether a row has a word in a column whose other cells are numbers, such as ids."""
        cells = (cell for cell, field in zip(piece.cells_at(line), self._fields) if field.kind == "integer")
        return any(cell[:1].isalpha() and parse_number(cell) is None for cell in cells)

    def _captions(self, piece: PieceSummary, line: int) -> tuple[str, ...]:
        """Returns the cells that set a row apart from data: empty ones, and rare words such as `Total`."""
        captions = []
        for cell, field in zip(piece.cells_at(line), self._fields[:JUDGED_COLUMNS]):  # captions stand on the left
            is_text = field.kind == "text" or parse_number(cell) is None  # a word may close a column of row numbers
            is_rare_text = is_text and field.sample.count(cell) <= 1  # a short table's sample has this row too
            if not cell or (is_rare_text and not self._is_a_class_name(cell)):
                captions.append(cell)
        return tuple(captions)

    def _is_a_class_name(self, word: str) -> bool:
        """Says whether a word such as `average` is a class here, and not the caption of a summary.

        It is a class if the labels are `average` and `good`, say, and the scores are in `p_average` and `p_good`.
        """
        if not _any_caption_is(_STATISTIC, [word]):  # for other words it does not matter
            return False
        score_columns = [field.name for field in self._fields if field.kind == "decimal"]
        classes = set(map(normalized_name, names.class_names(score_columns)))
        other_labels = (cell for field in self._fields if field.kind == "text" for cell in field.sample if cell != word)
        return normalized_name(word) in classes and any(normalized_name(label) in classes for label in other_labels)

    def _last_row_adds_up(self, first_piece: PieceSummary, last_piece: PieceSummary) -> bool:
        """Says whether the last row is the sum or the mean of the others, in every column that is read."""
        row, line = last_piece.numbers[-1], last_piece.lines[-1]
        if self._row_count < _FEWEST_ROWS_TO_ADD or not row.size:
            return False
        other_rows = self._row_count - 1
        most_chance = _CHANCE_WITH_A_CAPTION if self._has_a_word_among_numbers(last_piece, line) else _CHANCE
        with np.errstate(all="ignore"):
            sums = self._sums - row
            means = sums / other_rows
            spreads = first_piece.numbers[: min(other_rows, SAMPLE_ROWS)].std(axis=0)
            is_exact = any(_matches_beyond_chance(row, summary, spreads, most_chance) for summary in (sums, means))
            return is_exact or self._last_row_roughly_adds_up(last_piece, sums, means)

    def _last_row_roughly_adds_up(self, last_piece: PieceSummary, sums: Array, means: Array) -> bool:
        """Says whether the last row is near the others' sums or means, as it is if they were rounded afterwards."""
        row, line = last_piece.numbers[-1], last_piece.lines[-1]
        is_a_lone_integer = np.count_nonzero(row) <= 1 and not (row % 1 > 0).any()  # such as 0,7,0
        could_be_probabilities = abs(row).max() <= 1
        if is_a_lone_integer or could_be_probabilities:  # these often come near by chance
            return False
        if np.allclose(sums, row, rtol=_SUM_TOLERANCE, atol=0):
            return True
        # Any typical row is near the mean. So a row of means must also have an empty cell, as where others have an id.
        has_empty_cell = "" in self._captions(last_piece, line)
        return has_empty_cell and np.allclose(means, row, rtol=_MEAN_TOLERANCE, atol=0)

    def _error(self, lines: list[int], likeness: str) -> Diagnostic:
        message = f"{self._name} line {listed(list(map(str, lines)))} looks like {likeness}, which would count as data"
        fixes = self._options.fix_by_dropping(*lines), fix("it is data", Options.force.to(True))
        return overridable_error(Code.AMBIGUOUS_TABLE, message, *fixes)


def _matches_beyond_chance(row: Array, summary: Array, spreads: Array, most_chance: float) -> bool:
    """Says whether the row equals the summary to its last digits, and has so many digits that this is no accident.

    Each array has a value for each column. `spreads` are the standard deviations of the data.
    """
    last_digit = np.full(len(row), 10.0**-_MOST_DECIMALS)  # the unit of each value's last decimal: 0.01 for 1.25
    for places in reversed(range(_MOST_DECIMALS)):
        last_digit[row.round(places) == row] = 10.0**-places
    last_digit = np.maximum(last_digit, _FLOAT32_ERROR * abs(row))  # in a large value, the last decimals are noise
    # An ordinary value hits a given last digit about once in spread / last_digit tries, and every column must.
    chance = np.minimum(last_digit / spreads, 1).prod()
    is_rounded_summary = (abs(row - summary) <= 0.501 * last_digit).all()  # half a digit, and room for float error
    return bool(is_rounded_summary and chance < most_chance)


def _any_caption_is(pattern: str, captions: Sequence[str]) -> bool:
    """Says whether a caption is one of the pattern's words, in any letter case and with any punctuation after it."""
    return any(re.fullmatch(rf"(?i)({pattern})\W*", caption) for caption in captions)
