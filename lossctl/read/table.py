"""Tables arrive in batches of rows. One reading of the file feeds every operand that is drawn from it."""

import zlib
from bisect import bisect_right
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lossctl.core.arrays import Array, Index, Shape
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.shapes import UNKNOWN
from lossctl.core.stored import Stored, StoredIds
from lossctl.read.cells import as_ids, texts_of
from lossctl.read.container import Container, FieldSelection
from lossctl.read.operand import Operand, Stream
from lossctl.read.source import Source, reporting_damage

_FIRST_BATCHES = 3  # a table with fewer is read at once, and its operands are ordinary arrays


class Batch(NamedTuple):
    arrays: list[Array]  # one for each selection
    lines: Sequence[int] | None = None  # each row's line in the file


class Names(NamedTuple):
    """A column of text: each row's name or, with `codes`, each row's place among the names."""

    names: Sequence[str] | Array  # an array holds UTF-8 bytes, which cost no Python objects
    codes: Array | None = None

    def for_each_row(self, values: Array) -> Array:
        """Turns a value for each of the names into a value for each row."""
        return values if self.codes is None else values[self.codes]

    def distinct(self) -> Sequence[str]:
        """Returns the names as strings. Only with `codes` is each of them there just once."""
        return list(map(bytes.decode, self.names.tolist())) if isinstance(self.names, np.ndarray) else self.names


def gather_names(selection: FieldSelection, columns: list[Names]) -> Array:
    """Returns columns of text as (rows, columns), in the form that the selection asks for: codes, ids or strings."""
    arrays = []
    for column in columns:
        if selection.vocabulary:
            values = selection.vocabulary.encode(column.distinct())
        elif selection.text == "ids":
            values = as_ids(column.names)
        else:
            values = np.fromiter(map(str.strip, column.distinct()), object)
        arrays.append(column.for_each_row(values))
    return side_by_side(arrays)


def names_of(values: Sequence[object]) -> Names:
    return Names(texts_of(values).tolist())


def side_by_side(columns: list[Array]) -> Array:
    """Stacks columns as (rows, columns). A lone column of lists keeps its own shape."""
    if len(columns) == 1:
        return columns[0] if columns[0].ndim > 1 else columns[0][:, None]
    return np.stack(columns).T


class Table(Container):
    """A container that is read once, from its first row to its last."""

    is_table = True
    source: Source | None = None

    def read_batches(self, selections: Sequence[FieldSelection]) -> Generator[Batch]:
        """Yields the rows in order, with an array for each selection."""
        raise NotImplementedError

    def values(self, selections: Sequence[FieldSelection]) -> list[Operand]:
        batches = self.read_batches(selections)
        if self.source:
            self.source.on_close(batches.close)
        feed = Feed(self.name, batches, len(selections))
        if not feed.rows:
            raise failure(Code.UNREADABLE, f"{self.name} has no rows of data")
        operands = []
        for selection, column in zip(selections, feed.columns()):
            has_lists = bool(self.fields[selection.fields[0]].row_shape)
            line = feed.line if feed.has_lines else None
            operands.append(Operand(self.name, column, from_table=not has_lists, line=line))
        return operands


def _compress_line_numbers(lines: Sequence[int]) -> bytes:
    """Stores line numbers as the steps between them, which are nearly all the same and so take next to no room."""
    steps = np.diff(np.asarray(lines, np.int64), prepend=0)
    is_shuffled = steps.min() < 0  # as after a join; then compressing would only cost time
    return zlib.compress(steps.tobytes(), level=0 if is_shuffled else 1)


class Feed:
    """Draws batches from a table as they are needed, and queues each of their arrays for its own operand."""

    def __init__(self, name: str, batches: Iterator[Batch], operands: int) -> None:
        self.rows = 0
        self.ended = False
        self.queues: list[deque[Array]] = [deque() for _ in range(operands)]
        self.spools: list[Stored | None] = [None] * operands
        self._name, self._batches = name, batches
        self._starts: list[int] = []  # the first row of each batch
        self._lines: list[range | bytes] = []  # the lines of each batch
        while len(self.queues[0]) < _FIRST_BATCHES and self.pull():
            pass

    @property
    def has_lines(self) -> bool:
        return bool(self._lines)

    def columns(self) -> list[Array | Stream]:
        """Returns each operand's values: as an array if the table has ended, and otherwise as a stream."""
        if self.ended:
            return [np.concatenate(queue) for queue in self.queues]
        return [Queued(self, position) for position in range(len(self.queues))]

    def pull(self) -> bool:
        """Queues the next batch, and says whether there was one."""
        with reporting_damage(self._name):
            batch = next(self._batches, None)
        self.ended = batch is None
        if batch and len(batch.arrays[0]):
            if batch.lines is not None:
                self._starts.append(self.rows)
                self._lines.append(
                    batch.lines if isinstance(batch.lines, range) else _compress_line_numbers(batch.lines)
                )
            for queue, array in zip(self.queues, batch.arrays):
                queue.append(array)
            self.rows += len(batch.arrays[0])
        return not self.ended

    def line(self, row: int) -> int:
        """Returns the line of the file on which a row starts."""
        batch = bisect_right(self._starts, row) - 1
        lines, row_in_batch = self._lines[batch], row - self._starts[batch]
        if isinstance(lines, range):
            return lines[row_in_batch]
        steps = np.frombuffer(zlib.decompress(lines), np.int64)
        return int(steps[: row_in_batch + 1].sum())

    def spool(self) -> None:
        """Reads to the end, and moves the numbers and the ids to temporary files."""
        rows_written = [0] * len(self.queues)
        while True:
            for position, queue in enumerate(self.queues):
                while queue and queue[0].dtype != object:  # Python's strings stay in the queue
                    array = queue.popleft()
                    self._write_to_spool(position, array, first_row=rows_written[position])
                    rows_written[position] += len(array)
            if not self.pull():
                return

    def _write_to_spool(self, position: int, array: Array, first_row: int) -> None:
        """Writes rows to the temporary file of the operand at this position, which the first rows create."""
        storage = StoredIds if array.dtype.kind == "S" else Stored
        spool = self.spools[position] or storage.temporary((UNKNOWN, *array.shape[1:]))
        rows = slice(first_row, first_row + len(array))
        spool[(rows, *[slice(None)] * (array.ndim - 1))] = array
        self.spools[position] = spool


class Queued(Stream):
    """One operand's rows of a table."""

    def __init__(self, feed: Feed, position: int) -> None:
        self._feed, self._position = feed, position
        self._queue = feed.queues[position]
        self._first = self._queue[0]

    @property
    def shape(self) -> Shape:  # type: ignore[override]
        return (self._feed.rows if self._feed.ended else UNKNOWN, *self._first.shape[1:])

    def __getitem__(self, index: Index) -> Array:
        """Takes the next rows, as many as the index spans. They must be asked for in order."""
        pieces = []
        rows_left = len(range(*index[0].indices(UNKNOWN)))
        while rows_left and (self._queue or self._feed.pull()):
            if self._queue:
                piece = self._queue.popleft()
                if len(piece) > rows_left:
                    self._queue.appendleft(piece[rows_left:])
                pieces.append(piece[:rows_left])
                rows_left -= len(pieces[-1])
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces or [self._first[:0]])

    def peek(self, index: Index) -> Array:
        return self._first[index]

    def finish(self) -> None:
        while self._feed.pull():
            for queue in self._feed.queues:
                queue.clear()

    def materialized(self) -> Array | Stored:
        """Reads the table to its end, and returns all the rows: in a temporary file, unless they are strings."""
        self._feed.spool()
        spool = self._feed.spools[self._position]
        if spool is None:
            return np.concatenate(self._queue)
        spool.shape = self.shape
        return spool
