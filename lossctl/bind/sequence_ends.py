"""Finds where the sequences end in a table with a row for each position, so that --shift stays within each."""

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lossctl.bind.selected import PendingOperand, as_ids, as_numbers
from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.stored import Stored, tiles
from lossctl.read.container import Container, Field
from lossctl.read.operand import Operand

_NUMBER = r"(id|idx|index|no|nr|num|number)"
_SEQUENCE = rf"(seq|sequence|sent|sentence|doc|document){_NUMBER}?"
_POSITION = rf"(token|tok|seq)?position({_NUMBER}s?)?"
# These names may mean something else, such as a token's id or its part of speech, so the values must bear them out.
_PERHAPS_SEQUENCE = (
    r"(text|paragraph|passage|article|story|example|sample|instance|prompt|request|question|conversation|dialog"
    rf"|dialogue|utterance|episode|trajectory|series|session|batch|user|item|row|line|file){_NUMBER}?|id|uid|uuid"
)
_PERHAPS_POSITION = rf"(token|tok|seq)?pos({_NUMBER}s?)?|(token|tok)(idx|index)|t|(time)?step"
_ROWS_AT_ONCE = 1 << 16


class SequenceColumns(NamedTuple):
    """The columns of one table that say which sequence a row belongs to, and where in it."""

    container: Container
    sequence: tuple[int, ...]
    position: int | None

    def select(self) -> list[PendingOperand]:
        """Selects the columns, with the position last."""
        ids = [as_ids(self.container, column) for column in self.sequence]
        return ids if self.position is None else [*ids, as_numbers(self.container, self.position)]


def sequence_columns(tables: Iterable[tuple[Container, Collection[int]]]) -> SequenceColumns | None:
    """Finds the columns that give each row's sequence and position, in each table apart from its scored fields."""
    for container, scored in tables:
        sequence, positions = [], []
        for column, field in enumerate(container.fields):
            if column in scored or field.row_shape or len(field.sample) < 2:
                continue
            if _names_sequences(field):
                sequence.append(column)
            elif _counts_positions(field):
                positions.append(column)
        if sequence or positions:
            return SequenceColumns(container, tuple(sequence), positions[0] if positions else None)
    return None


def _names_sequences(field: Field) -> bool:
    """Says whether a column names the sequence of each row, as sentence_id does."""
    if _is_named(_SEQUENCE, field):
        return not field.distinct  # one that never repeats numbers the rows
    return _is_named(_PERHAPS_SEQUENCE, field) and _mostly(
        [earlier == later for earlier, later in pairwise(field.sample)]
    )


def _counts_positions(field: Field) -> bool:
    """Says whether a column gives each row's position within its sequence."""
    if field.kind != "integer":
        return False
    rises = _mostly([later == earlier + 1 for earlier, later in pairwise(field.sample)])
    return _is_named(_POSITION, field) or (_is_named(_PERHAPS_POSITION, field) and rises)


def _is_named(pattern: str, field: Field) -> bool:
    return re.fullmatch(pattern, re.sub(r"[\W_]", "", field.name.lower())) is not None


def _mostly(conditions: list[bool]) -> bool:
    """Says whether at least half hold, as they do between neighbouring rows even in sequences of two."""
    return 2 * sum(conditions) >= len(conditions)


def continuing_rows(columns: SequenceColumns, operands: Sequence[Operand]) -> Operand:
    """Returns a mask of the rows that follow on from the row before. `operands` are what `columns` selected."""
    operands = [operand.materialized() for operand in operands]
    ids = operands[: len(columns.sequence)]
    position = None if columns.position is None else operands[-1]
    order = _OrderCheck(operands)
    mask = Stored.temporary(operands[0].shape[:1], np.bool_)
    for (rows,) in tiles(mask.shape, _ROWS_AT_ONCE):
        with_previous = slice(max(rows.start - 1, 0), rows.stop)  # a tile's first row is compared with the one before
        overlap = rows.start - with_previous.start
        names = [operand.rows(with_previous).ravel() for operand in ids]
        positions = position.rows(with_previous).ravel().astype(np.float64) if position else None
        continues, starts = _compare_neighbours(names, positions, with_previous.stop - with_previous.start)
        order.require(starts[starts >= overlap], names, positions, with_previous.start)
        mask[(rows,)] = continues[overlap:]
    return Operand(operands[0].name, mask, "bool")


def _compare_neighbours(names: list[Array], positions: Array | None, rows: int) -> tuple[Array, Array]:
    """Returns a mask of the rows that follow on from the row before, and the indices of those that start a sequence.

    A row whose position skips ahead does neither: the rows between were left out.
    """
    is_same_sequence = np.ones(rows, bool)
    is_same_sequence[0] = False
    for name in names:
        is_same_sequence[1:] &= name[1:] == name[:-1]
    if positions is None:
        return is_same_sequence, np.flatnonzero(~is_same_sequence)
    steps = np.diff(positions, prepend=np.nan)
    continues, skips_ahead = is_same_sequence & (steps == 1), is_same_sequence & (steps > 1)
    return continues, np.flatnonzero(~continues & ~skips_ahead)


class _OrderCheck:
    """Checks that each sequence's rows stand together and in order."""

    def __init__(self, columns: Sequence[Operand]) -> None:
        self._columns = columns
        self._seen: set[int] = set()  # hashes take less room than names
        self._first_position: float | None = None

    def require(self, starts: Array, names: list[Array], positions: Array | None, offset: int) -> None:
        """Stops unless each sequence starts under a new name, or else from the position at which the first one did.

        `starts` are indices into a tile's `names` and `positions`, and `offset` is that tile's first row.
        """
        for start in starts.tolist():
            name = hash(tuple(column[start] for column in names))
            is_new = name not in self._seen
            self._seen.add(name)
            if positions is not None and self._first_position is None:
                self._first_position = positions[start]
            starts_over = positions is not None and positions[start] == self._first_position
            if not is_new and not starts_over:
                table = self._columns[0]
                place = f"line {table.line(offset + start)}" if table.line else f"row {offset + start}"
                titles = " and ".join(column.columns[0] for column in self._columns)
                raise failure(
                    Code.USAGE,
                    f"--shift needs the rows of each sequence together and in order, but by {titles}, "
                    f"{table.name} {place} is out of place; sort the rows by sequence, and then by position",
                )
