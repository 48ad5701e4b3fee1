"""Pairs the rows of two tables by id. The labels are held in memory, and the predictions stream."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from itertools import count

import numpy as np

from lossctl.core.arrays import Array, Shape
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, fix, note
from lossctl.core.errors import LossError, failure
from lossctl.core.options import Options
from lossctl.core.words import counted, listed, quoted
from lossctl.read.cells import as_text
from lossctl.read.operand import Operand
from lossctl.read.table import Batch, Feed

_EXAMPLES = 3  # of ids, in a message
_STEP_VALUES = 1 << 18  # the ids of this many predicted values are looked up at once
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, the usual multiplier for hashing


class _Index:
    """Finds ids by a sorted hash, several times faster than a dict. Every match is confirmed on the id itself."""

    def __init__(self, ids: Array) -> None:
        """Indexes ids that are bytes, and lists in `repeated` those that occur twice."""
        self.ids = ids
        for seed in count(1):  # another is tried until no two different ids have the same hash
            self._seed = seed
            hashes = self._hashed(ids)
            self._order = np.argsort(hashes)
            self._hashes = hashes[self._order]
            ties = np.flatnonzero(self._hashes[1:] == self._hashes[:-1])
            tied_ids, following_ids = ids[self._order[ties]], ids[self._order[ties + 1]]
            if (tied_ids == following_ids).all():
                self.repeated = np.unique(tied_ids)
                return

    def _hashed(self, ids: Array) -> Array:
        """Returns a 64-bit hash of each id, which it pads or cuts to the indexed ids' width in whole 8-byte words."""
        width = 8 * math.ceil(self.ids.itemsize / 8)
        words = ids.astype(f"S{width}").view(np.uint64).reshape(len(ids), -1)
        hashes = np.full(len(ids), self._seed, np.uint64)
        for word in words.T:
            hashes = (hashes ^ word) * _MIXER
            hashes ^= hashes >> np.uint64(29)  # a product mixes only upwards, so the high bits are folded down
        return hashes

    def rows(self, wanted: Array) -> Array:
        """Returns the row of each wanted id, or -1 where there is none."""
        hashes = self._hashed(wanted)
        order = np.argsort(hashes)  # in order, the search stays in the cache
        rows = np.empty(len(wanted), np.intp)
        rows[order] = self._order.take(self._hashes.searchsorted(hashes[order]), mode="clip")
        return np.where(self.ids[rows] == wanted, rows, -1)


def in_order_of(
    pred_ids: Operand, label_ids: Operand, operands: list[Operand], pred_shape: Shape, notes: list[Diagnostic] | None
) -> list[Operand]:
    """Returns `operands`, whose rows have the `label_ids`, with their rows in the order of `pred_ids`.

    With `notes`, an id that only one table has is a missing value, and is counted there.
    """
    ids = joined_ids(label_ids.rows(slice(None)))
    arrays = [operand.rows(slice(None)) for operand in operands]
    if not len(ids) or any(array.shape[:1] != ids.shape for array in arrays):
        raise _mismatch([f"{label_ids.name} does not have one id for each row of labels"])
    index = _unique_index(ids, label_ids.name)
    row_width = max(math.prod(pred_shape[1:]), 1)
    step = max(_STEP_VALUES // row_width, 1)
    feed = Feed(pred_ids.name, _batches(pred_ids, label_ids.name, index, arrays, step, notes), len(operands))
    return [
        replace(operand, values=column, dtype="", line=_file_lines(feed, operand.line))
        for operand, column in zip(operands, feed.columns())
    ]


def matching_rows(ids: Array, other_ids: Array, name: str, other_name: str) -> Array:
    """Returns the row of `other_ids` that has each of `ids`. Both must hold the same ids, each of them once."""
    index = _unique_index(other_ids, other_name)
    rows = index.rows(ids)
    if problems := _unmatched_ids(index, rows, ids[rows < 0], name, other_name):
        raise _mismatch(problems)
    return rows


def _unique_index(ids: Array, name: str) -> _Index:
    index = _Index(ids)
    if len(index.repeated):
        raise _mismatch([_describe(len(index.repeated), index.repeated, f"repeated in {name}")])
    return index


def _unmatched_ids(index: _Index, rows: Array, unknown: Array, name: str, indexed_name: str) -> list[str]:
    """Describes the ids that only one table has. It raises if ids repeat, or if the tables have none in common.

    `rows` has the index's row for each id of the table `name`, or -1. `unknown` has examples of the latter.
    """
    counts = np.bincount(rows + 1, minlength=len(index.ids) + 1)
    unknown_count, uses = int(counts[0]), counts[1:]
    unused, reused = index.ids[uses == 0], index.ids[uses > 1]
    problems = []
    if unknown_count:
        problems.append(_describe(unknown_count, unknown, f"in {name} but missing from {indexed_name}"))
    if len(unused):
        problems.append(_describe(len(unused), unused, f"in {indexed_name} but missing from {name}"))
    if len(reused):
        problems.append(_describe(len(reused), reused, f"repeated in {name}"))
    if len(reused) or len(unused) == len(index.ids):
        raise _mismatch(problems)
    return problems


def joined_ids(ids: Array) -> Array:
    """Makes one id of each row of (rows, columns), with tabs between the columns. A vector stays as it is."""
    return ids if ids.ndim == 1 else reduce(lambda a, b: np.strings.add(np.strings.add(a, b"\t"), b), ids.T)


def _file_lines(feed: Feed, line: Callable[[int], int] | None) -> Callable[[int], int] | None:
    """Returns a function from a reordered row to its line in the labels' file. The feed knows its original row."""
    return (lambda row: line(feed.line(row))) if line else None


def _batches(
    pred_ids: Operand, labels_name: str, index: _Index, arrays: list[Array], step: int, notes: list[Diagnostic] | None
) -> Iterator[Batch]:
    """Yields the rows of the labels' `arrays` for `step` predictions at a time, and then reports unmatched ids."""
    all_rows, unknown = [np.empty(0, np.intp)], np.empty(0, "S")
    for start in count(0, step):
        wanted = joined_ids(pred_ids.rows(slice(start, start + step)))
        if not len(wanted):
            break
        rows = index.rows(wanted)
        all_rows.append(rows)
        unknown = np.append(unknown, wanted[rows < 0])[:_EXAMPLES]
        will_fail = len(unknown) > 0 and notes is None  # the rest is then read only to count such ids
        if not will_fail:
            yield Batch([_rows_or_nan(array, rows) for array in arrays], rows.clip(0))  # type: ignore[arg-type]
    problems = _unmatched_ids(index, np.concatenate(all_rows), unknown, pred_ids.name, labels_name)
    if not problems:
        return
    if notes is None:
        raise _mismatch(problems, fix("score only the ids that both have", Options.skip_missing.to(True)))
    notes.append(note(Code.SKIPPED, f"only the ids that both tables have are scored: {'; '.join(problems)}"))


def _rows_or_nan(array: Array, rows: Array) -> Array:
    """Returns these rows of an array. In one of numbers, row -1 stands for a missing row, and gives NaN."""
    if rows.min() >= 0 or array.dtype.kind in "OS":
        return array[rows]
    taken = array[rows].astype(np.float64)
    taken[rows < 0] = np.nan
    return taken


def _describe(total: int, examples: Array, where: str) -> str:
    """Returns words such as: 2 ids are repeated in a.csv ('x', 'y')."""
    shown = listed([quoted(as_text(name)) for name in examples[:_EXAMPLES]]) + (", …" if total > _EXAMPLES else "")
    return f"{counted(total, 'id is', 'ids are')} {where} ({shown})"


def _mismatch(problems: list[str], *fixes: Fix) -> LossError:
    return failure(Code.ID_MISMATCH, "; ".join(problems), *fixes)
