"""Pairs the rows of two tables by id. The labels are held in memory, and the predictions stream."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import count, repeat

import numpy as np

from lossctl.arrays import Array
from lossctl.diagnostics import LossError, failure
from lossctl.read.operand import Operand
from lossctl.read.table import Batch, Feed
from lossctl.words import counted, listed, quoted

_EXAMPLES = 3


def in_order_of(pred_ids: Operand, label_ids: Operand, parts: list[Operand], step: int) -> None:
    """Rearranges the operands of the labels' table so that their rows follow `pred_ids`."""
    ids = label_ids.rows(slice(None)).ravel().tolist()
    arrays = [part.rows(slice(None)) for part in parts]
    if any(len(array) != len(ids) for array in arrays):
        raise failure("id-mismatch", f"{label_ids.name} does not have one id for each row of labels")
    feed = Feed(pred_ids.name, _batches(pred_ids, label_ids, ids, arrays, step), len(parts))
    for part, column in zip(parts, feed.columns()):
        part.values, part.dtype, part.line = column, "", _through(feed, part.line)


def _through(feed: Feed, line: Callable[[int], int] | None) -> Callable[[int], int] | None:
    return (lambda row: line(feed.line(row))) if line else None


def _batches(
    pred_ids: Operand, label_ids: Operand, ids: list[str], arrays: list[Array], step: int
) -> Iterator[Batch]:
    row_of = dict(zip(ids, range(len(ids))))
    if len(row_of) < len(ids):
        repeated = dict.fromkeys(name for row, name in enumerate(ids) if row_of[name] != row)
        raise _mismatch([_some(len(repeated), list(repeated), f"repeated in {label_ids.name}")])
    uses = np.zeros(len(ids) + 1, np.int64)  # the last place counts the unknown ids
    unknown: list[str] = []
    for start in count(0, step):
        wanted = pred_ids.rows(slice(start, start + step)).ravel()
        if not len(wanted):
            break
        rows = np.fromiter(map(row_of.get, wanted, repeat(-1)), np.intp, len(wanted))
        np.add.at(uses, rows, 1)
        unknown += wanted[rows < 0][: _EXAMPLES - len(unknown)].tolist()
        if not unknown:
            yield Batch([array[rows] for array in arrays], rows)  # type: ignore[arg-type]
    problems = [_some(uses[-1], unknown, f"in {pred_ids.name} but missing from {label_ids.name}")] * bool(
        unknown
    )
    for mask, where in (
        (uses[:-1] == 0, f"in {label_ids.name} but missing from {pred_ids.name}"),
        (uses[:-1] > 1, f"repeated in {pred_ids.name}"),
    ):
        if mask.any():
            problems.append(_some(mask.sum(), [ids[row] for row in np.flatnonzero(mask)[:_EXAMPLES]], where))
    if problems:
        raise _mismatch(problems)


def _some(total: int, examples: list[str], where: str) -> str:
    shown = listed([quoted(name) for name in examples[:_EXAMPLES]]) + ", …" * bool(total > _EXAMPLES)
    return f"{counted(total, 'id is', 'ids are')} {where} ({shown})"


def _mismatch(problems: list[str]) -> LossError:
    return failure("id-mismatch", "; ".join(problems))
