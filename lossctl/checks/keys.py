"""Whether two tables' rows belong together as they stand."""

import os
import re
import sys
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from lossctl.bind.binding import Binding, KeyPair
from lossctl.checks.check import Check, Run
from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, fix, note, overridable_error
from lossctl.core.options import By, Options
from lossctl.core.roles import Role
from lossctl.core.words import quoted
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import Each, First, ScoredBlock, Statistic
from lossctl.read.cells import DATE, MISSING, as_text, label_number, texts_of
from lossctl.read.names import Meaning, meaning_of
from lossctl.read.operand import Operand

_NAME_OF_A_RUN = r"(?i)(?<![a-z])(run|model|exp|experiment|seed|trial|v)[\W_]?\d"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NANOSECONDS = (1, 10**3, 10**6, 10**9)  # in each unit in which a time since 1970 is saved
_FLOAT32_ERROR = 2e-7  # relative to the value
_LARGEST_FLOAT32_KEY = 1e5  # above it, that error would hide a difference of a few hundredths, as between two times
_CELLS_TRIED_FIRST, _CELLS_FOR_DECIMALS = 8, 50  # few enough to cost nothing, and nearly always enough to tell

# Two parts are taken for two models if their first labels are the same, and too many and too disorderly for chance.
_MOST_LABELS, _FEWEST_LABELS, _FEWEST_DESCENTS = 400, 20, 3


class Disagreement(NamedTuple):
    """A row on which two key columns differ, with what each of them holds there."""

    row: int
    first_cell: str
    second_cell: str


class Agreement(Statistic):
    """How two key columns compare, row by row."""

    disagreement: First[Disagreement] = First()
    hash_difference: int = 0  # the sum of one column's hashes less the other's, so 0 for the same values in any order
    first_varies: bool = False
    second_varies: bool = False

    @property
    def conflict(self) -> Disagreement | None:
        """The first disagreement, unless a column has only one value and so says nothing of the order."""
        return self.disagreement.value if self.first_varies and self.second_varies else None

    @property
    def same_values(self) -> bool:
        """Whether the columns hold the same values, if perhaps in another order."""
        return self.hash_difference == 0


class Keys(Check):
    """Finds a row on which two tables disagree in a column that they share, such as an id."""

    needs_rows = False  # the keys of rows that do not count must agree too
    pairs: Each[Agreement] = Each()

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return bool(plan.binding.metadata.keys)

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        """Compares each pair of key columns on the block's rows."""
        block, pairs = scored.block, scored.plan.binding.metadata.keys
        first_table_row = block.tile[0].start if block.tile else 0  # a lone row has no axes, so its tile is ()
        row_numbers = range(first_table_row, sys.maxsize)  # `compare_keys` takes only as many as it has cells
        cells = block.metadata
        return cls(pairs=Each(compare_keys(pair, cells[pair.first], cells[pair.second], row_numbers) for pair in pairs))

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Returns an error for the first pair of keys that disagree, or a note if one of them only numbers its rows."""
        binding = run.plan.binding
        is_paired_by_position = False
        for pair, agreement in zip(binding.metadata.keys, self.pairs.items):
            if not agreement.conflict:
                continue
            has_row_numbers = has_row_counter(pair)
            # An index that only numbers the rows may differ from real ids, unless those are the same numbers reordered.
            if has_row_numbers and not agreement.same_values:
                is_paired_by_position = True
                continue
            seen = _describe_disagreement(pair, agreement.conflict)
            return key_mismatch_error(seen, binding.on, has_row_numbers, is_reordered=agreement.same_values)
        if is_paired_by_position:
            return note(Code.COLUMNS, "one table's index is just the row number, so the rows are paired by position")
        return None


def early_key_mismatch(binding: Binding) -> Diagnostic | None:
    """Returns an error if the shared columns disagree in their first rows, which are known before the pass."""
    for pair in binding.metadata.keys:
        first, second = pair.first.sample, pair.second.sample
        conflict = compare_keys(pair, first, second, row_numbers=range(first.size)).conflict
        if conflict and not has_row_counter(pair):  # an index of row numbers can be judged only on all the rows
            return key_mismatch_error(_describe_disagreement(pair, conflict), binding.on)
    return None


def _look_like_two_models(first: Plan, second: Plan) -> bool:
    """Whether two parts have one shape and start with the same labels, beyond chance, but with other predictions."""
    if Role.LABELS not in first.operands or first.fit.pred_shape != second.fit.pred_shape:
        return False
    first_labels, second_labels = (plan.operands[Role.LABELS].sample.ravel()[:_MOST_LABELS] for plan in (first, second))
    if not np.array_equal(first_labels, second_labels) or _could_be_in_any_fold(first_labels):
        return False
    return not np.array_equal(first.operands[Role.PRED].sample, second.operands[Role.PRED].sample)


def two_models_as_parts(first: Plan, second: Plan) -> Diagnostic | None:
    """Returns a diagnostic if two files that are scored as one input seem to be two models' predictions instead."""
    is_scored_by_file = first.options.by == By.FILE  # then each part has its own value anyway
    if is_scored_by_file:
        return None
    if not _look_like_two_models(first, second):
        return _note_on_pooling(first, second)
    both = f"{first.part_name} and {second.part_name}"
    message = f"{both} have the same labels, so they look like different models, and not parts of one"
    together = fix("score their rows together", Options.force.to(True))
    each = fix("give a line for each file", Options.by.to(By.FILE))
    if first.loss.metric or first.part_count > 2:  # diff takes no metric, and the names of only two files are known
        return overridable_error(Code.AMBIGUOUS_TABLE, message, each, together)
    as_diff = Fix("compare them", args=["diff", first.loss.name, first.part_name or "", second.part_name or ""])
    return overridable_error(Code.AMBIGUOUS_TABLE, message, as_diff, together)


def _note_on_pooling(first: Plan, second: Plan) -> Diagnostic | None:
    """Says that several files give one metric together, unless they are numbered like parts, as fold1 and fold2 are."""
    name, other_name = (os.path.basename(plan.part_name or "") for plan in (first, second))
    differ_only_in_digits = re.sub(r"\d", "", name) == re.sub(r"\d", "", other_name)
    are_numbered_parts = differ_only_in_digits and not re.search(_NAME_OF_A_RUN, name)  # run1 and run2 are no parts
    gives_a_metric = first.loss.metric or first.binding.is_on_scorecard
    if are_numbered_parts or not gives_a_metric:
        return None
    message = f"the {first.part_count:,} files are scored together, as one input; --by file gives each its own score"
    return note(Code.COLUMNS, message)._replace(is_shown_in_pipes=True)


def _could_be_in_any_fold(labels: Array) -> bool:
    """Whether these labels are so few, so nearly sorted or so regular that two folds might share them."""
    descents = np.count_nonzero(labels[1:] < labels[:-1])
    if len(labels) < _FEWEST_LABELS or descents < _FEWEST_DESCENTS:
        return True
    # Labels that repeat with some period, as 0, 1, 2, 0, 1, 2 do, were laid out and not drawn.
    return any(np.array_equal(labels[period:], labels[:-period]) for period in range(1, len(labels) // 2))


def compare_keys(
    pair: KeyPair, first_cells: Array, second_cells: Array, row_numbers: Sequence[int] | Array
) -> Agreement:
    """Compares the cells of two key columns, which are bytes, as far as the shorter of the two arrays goes.

    If the columns disagree, it also sums the hashes of each. Equal sums mean the same cells in another order.
    """
    length = min(first_cells.size, second_cells.size)
    first, second = first_cells.ravel()[:length], second_cells.ravel()[:length]
    first_varies, second_varies = _has_several_values(pair.first, first), _has_several_values(pair.second, second)
    differing = np.flatnonzero(first != second)
    index = _first_real_difference(pair, first, second, differing)
    if index is None:
        return Agreement(first_varies=first_varies, second_varies=second_varies)
    disagreement = Disagreement(int(row_numbers[index]), as_text(first[index]), as_text(second[index]))
    return Agreement(
        disagreement=First(disagreement),
        hash_difference=_sum_of_hashes(first[differing]) - _sum_of_hashes(second[differing]),
        first_varies=first_varies,
        second_varies=second_varies,
    )


def _sum_of_hashes(cells: Array) -> int:
    return sum(map(hash, cells.tolist()))


def _first_real_difference(pair: KeyPair, first: Array, second: Array, differing: Array) -> int | None:
    """Returns the first of the `differing` rows whose two cells are not just one value written in two ways."""
    second_texts = set(second[differing].tolist())
    for index in map(int, differing):
        # Cells such as 1.1 and 1.10 agree, unless the second column has a 1.1 too: then they are ids, and reordered.
        is_on_another_row = first[index] in second_texts
        if is_on_another_row or not _mean_the_same(pair, first[index], second[index]):
            return index
    return None


def _describe_disagreement(pair: KeyPair, disagreement: Disagreement) -> str:
    """Says what each of the two columns holds on the row where they differ."""
    index = [disagreement.row, 0]  # a column has the shape (rows,) or (rows, 1)
    first_place, second_place = (column.place(index[: len(column.shape)]) for column in pair)
    first_cell, second_cell = quoted(disagreement.first_cell), quoted(disagreement.second_cell)
    return f"{first_place} is {first_cell}, but {second_place} is {second_cell}"


def _has_several_values(column: Operand, cells: Array) -> bool:
    """Whether any of the cells differs from the column's first. A few are tried first, which nearly always tell."""
    first = column.sample.flat[0]
    return bool((cells[:_CELLS_TRIED_FIRST] != first).any() or (cells != first).any())


def _mean_the_same(pair: KeyPair, first_cell: bytes, second_cell: bytes) -> bool:
    """Whether two cells are one value written in two ways: as missing values, as dates, or as numbers."""
    first, second = as_text(first_cell), as_text(second_cell)
    if first in MISSING and second in MISSING:
        return True
    first_is_iso, second_is_iso = bool(DATE.match(first)), bool(DATE.match(second))
    if first_is_iso and not second_is_iso:
        return _is_that_date(first, second)
    if second_is_iso and not first_is_iso:
        return _is_that_date(second, first)
    return _are_the_same_number(pair, first, second)


def _are_the_same_number(pair: KeyPair, first: str, second: str) -> bool:
    """Whether two different texts are one number, as 1 and 1.0 are, or differ only by how they were rounded."""
    both_are_integers = first.lstrip("-").isdecimal() and second.lstrip("-").isdecimal()
    if both_are_integers:  # as an id, 007 is not 7
        return False
    a, b = label_number(first), label_number(second)
    if a is None or b is None:
        return False
    float32_error = _FLOAT32_ERROR * abs(a) if abs(a) < _LARGEST_FLOAT32_KEY else 0  # one may have been a float32
    return abs(a - b) <= max(_rounding_tolerance(pair), float32_error)


def _rounding_tolerance(pair: KeyPair) -> float:
    """Returns how far apart equal values may be, where one column was written with fewer decimals than the other."""
    fewer, more = sorted(map(_decimals, pair))
    half_a_unit = 0.5001 * 10.0**-fewer  # of the last decimal, with a margin for float error
    return half_a_unit if 0 < fewer < more else 0


def _decimals(column: Operand) -> int:
    """Returns the most digits after the point in a column's first cells."""
    from_the_point = np.strings.lstrip(column.sample.ravel()[:_CELLS_FOR_DECIMALS], b"-0123456789")  # -3.25 leaves .25
    return int(np.strings.str_len(from_the_point).max()) - 1


def _is_that_date(date: str, other: str) -> bool:
    """Whether the other text is the ISO date in another order, as mere digits, or as a time since 1970."""
    if not other.isdecimal():
        return _date_and_time(date) == _date_and_time(other)
    if re.sub(r"\D", "", date).rstrip("0") == other.rstrip("0"):  # 2024-03-05 00:00 is 20240305
        return True
    try:
        nanoseconds = int(np.datetime64(date, "ns").astype(np.int64))
    except ValueError:
        return False
    return any(nanoseconds // unit == int(other) for unit in _NANOSECONDS)


def _date_and_time(text: str) -> tuple[list[int], list[int]]:
    """Returns a date's three numbers, sorted since their order varies by country, and its hour, minute and second."""
    named_month = [number for number, month in enumerate(_MONTHS, 1) if month in text.lower()]
    numbers = named_month + [int(digits) for digits in re.findall(r"\d{1,9}", text)]
    date, time = numbers[:3], numbers[3:6]
    hour, minute, second = time + [0] * (3 - len(time))  # those that are not given are 0
    if am_or_pm := re.search(r"\b[ap]m\b", text.lower()):
        hour = hour % 12 + (12 if am_or_pm[0] == "pm" else 0)
    return sorted(date), [hour, minute, second]


def has_row_counter(pair: KeyPair) -> bool:
    """Whether either column is an unnamed index that only counts the rows."""
    return _is_row_counter(pair.first) or _is_row_counter(pair.second)


def _is_row_counter(ids: Operand) -> bool:
    first_ids = texts_of(ids.sample.ravel()).tolist()
    counts_from_0_or_1 = any(first_ids == [str(start + step) for step in range(len(first_ids))] for start in (0, 1))
    return counts_from_0_or_1 and meaning_of(ids.columns[0]) is Meaning.INDEX


def key_mismatch_error(
    seen: str, on: str | None, has_row_numbers: bool = False, is_reordered: bool = False
) -> Diagnostic:
    """Returns the error for keys that disagree as `seen` says. `on` is the value for --on, if a key is unique.

    `has_row_numbers` says that one of the keys only numbers its rows, and `is_reordered` that the keys hold the same
    values in another order.
    """
    if on:
        fixes = [fix("pair the rows by id", Options.on.to(on))]
        if has_row_numbers:
            fixes.append(fix("pair them by position, since one index is just the row number", Options.force.to(True)))
    else:
        fixes = [Fix("save the tables in the same order")]
        if not is_reordered:
            fixes.append(Fix("if the rows do belong together as they stand, --force pairs them by position"))
    message = f"the tables disagree, so their rows cannot be paired by position: {seen}"
    return overridable_error(Code.ID_MISMATCH, message, *fixes)
