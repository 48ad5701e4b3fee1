"""Tables arrive in batches of rows. One reading of the file feeds every operand that is drawn from it."""

import zlib
from bisect import bisect_right
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple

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


class TextColumn(NamedTuple):
    """A column of text: each row's text or, with `codes`, the distinct texts and each row's index among them."""

    texts: Sequence[str] | Array  # an array holds UTF-8 bytes, which cost no Python objects
    codes: Array | None = None

    def for_each_row(self, values: Array) -> Array:
        """Turns a value for each of the texts into a value for each row."""
        return values if self.codes is None else values[self.codes]

    def first_row_with(self, position: int) -> int:
        """Returns the first row that has the text at this position."""
        return position if self.codes is None else int(np.argmax(self.codes == position))

    def strings(self) -> Sequence[str]:
        """Returns the texts as Python's strings."""
        return list(map(bytes.decode, self.texts.tolist())) if isinstance(self.texts, np.ndarray) else self.texts


def stack_text_columns(selection: FieldSelection, columns: list[TextColumn]) -> Array:
    """Returns columns of text as (rows, columns), in the form that the selection asks for: codes, ids or strings."""
    arrays = []
    for column in columns:
        if selection.vocabulary:
            values = selection.vocabulary.encode(column.strings())
        elif selection.text == "ids":
            values = as_ids(column.texts)
        else:
            values = np.fromiter(map(str.strip, column.strings()), object)
        arrays.append(column.for_each_row(values))
    return side_by_side(arrays)


def text_column_of(values: Sequence[object]) -> TextColumn:
    return TextColumn(texts_of(values).tolist())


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
        """Starts to read the table, and returns an operand for each selection. They all share that one reading."""
        batches = self.read_batches(selections)
        if self.source:
            self.source.on_close(batches.close)  # stops any threads that read ahead
        feed = Feed(self.name, batches, len(selections))
        if not feed.rows:
            raise failure(Code.UNREADABLE, f"{self.name} has no rows of data")
        line_of_row = feed.line if feed.has_lines else None
        operands = []
        for selection, values in zip(selections, feed.columns()):
            has_lists = bool(self.fields[selection.fields[0]].row_shape)  # lists state their shape, unlike columns
            operands.append(Operand(self.name, values, from_table=not has_lists, line=line_of_row))
        return operands


class _LineNumbers(NamedTuple):
    """The lines on which a batch's rows start, as the steps between them, which are small and nearly all the same."""

    first: int
    compressed_steps: bytes
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, lines: Sequence[int]) -> "_LineNumbers":
        steps = np.diff(np.asarray(lines, np.int64), prepend=lines[0])
        longest_step = np.abs(steps).max()
        dtype = np.min_scalar_type(-longest_step - 1)  # a signed dtype that holds -n - 1 also holds n, as int8 does 127
        is_shuffled = steps.min() < 0  # as after a join; then compressing would only cost time
        return cls(lines[0], zlib.compress(steps.astype(dtype).tobytes(), level=0 if is_shuffled else 1), dtype)

    def of_row(self, row: int) -> int:
        steps = np.frombuffer(zlib.decompress(self.compressed_steps), self.dtype)
        return self.first + int(steps[: row + 1].sum())


class Feed:
    """Draws batches from a table as they are needed, and queues each of their arrays for its own operand."""

    def __init__(self, name: str, batches: Iterator[Batch], operand_count: int) -> None:
        """Queues the first few batches, which shows whether the table is short enough to be held whole."""
        self.rows = 0  # queued so far
        self.ended = False
        self.queues: list[deque[Array]] = [deque() for _ in range(operand_count)]
        self.temporary_files: list[Stored | None] = [None] * operand_count
        self._name, self._batches = name, batches
        self._first_rows: list[int] = []  # of each batch
        self._lines: list[range | _LineNumbers] = []  # the line numbers of each batch, compressed
        while len(self.queues[0]) < _FIRST_BATCHES and not self.ended:
            self.queue_next_batch()

    @property
    def has_lines(self) -> bool:
        return bool(self._lines)

    def columns(self) -> list[Array | Stream]:
        """Returns each operand's values: as an array if the table has ended, and otherwise as a stream."""
        if self.ended:
            return [np.concatenate(queue) for queue in self.queues]
        return [Queued(self, position) for position in range(len(self.queues))]

    def queue_next_batch(self) -> bool:
        """Adds each array of the next batch to its operand's queue. Returns False if the table has ended."""
        with reporting_damage(self._name):
            batch = next(self._batches, None)
        if batch is None:
            self.ended = True
            return False
        if row_count := len(batch.arrays[0]):
            if batch.lines is not None:
                self._first_rows.append(self.rows)
                self._lines.append(batch.lines if isinstance(batch.lines, range) else _LineNumbers.of(batch.lines))
            for queue, array in zip(self.queues, batch.arrays):
                queue.append(array)
            self.rows += row_count
        return True

    def line(self, row: int) -> int:
        """Returns the line of the file on which a row starts."""
        batch = bisect_right(self._first_rows, row) - 1
        lines, row_in_batch = self._lines[batch], row - self._first_rows[batch]
        return lines[row_in_batch] if isinstance(lines, range) else lines.of_row(row_in_batch)

    def move_to_temporary_files(self) -> None:
        """Reads the table to its end, and moves each operand's numbers or ids from its queue to a temporary file."""
        rows_written = [0] * len(self.queues)
        while True:
            for position, queue in enumerate(self.queues):
                while queue and queue[0].dtype != object:  # Python's strings stay in the queue
                    array = queue.popleft()
                    self._write_rows(position, array, first_row=rows_written[position])
                    rows_written[position] += len(array)
            if not self.queue_next_batch():
                return

    def _write_rows(self, position: int, array: Array, first_row: int) -> None:
        """Writes rows to the temporary file of the operand at this position, which the first rows create."""
        storage = StoredIds if array.dtype.kind == "S" else Stored
        file = self.temporary_files[position] or storage.temporary((UNKNOWN, *array.shape[1:]))
        other_axes = [slice(None)] * (array.ndim - 1)
        file[(slice(first_row, first_row + len(array)), *other_axes)] = array
        self.temporary_files[position] = file


class Queued(Stream):
    """One operand's rows of a table."""

    def __init__(self, feed: Feed, position: int) -> None:
        self._feed, self._position = feed, position
        self._queue = feed.queues[position]
        self._first_batch = self._queue[0]

    @property
    def shape(self) -> Shape:  # type: ignore[override]
        return (self._feed.rows if self._feed.ended else UNKNOWN, *self._first_batch.shape[1:])

    def __getitem__(self, index: Index) -> Array:
        """Takes the next rows off the queue, as many as the index spans or as are left. They come only in order."""
        pieces = []
        rows_wanted = len(range(*index[0].indices(UNKNOWN)))  # UNKNOWN is larger than any real number of rows
        while rows_wanted and self._fill_queue():
            batch = self._queue.popleft()
            piece = batch[:rows_wanted]
            if len(batch) > rows_wanted:  # the rest waits for the next read
                self._queue.appendleft(batch[rows_wanted:])
            pieces.append(piece)
            rows_wanted -= len(piece)
        if not pieces:
            return self._first_batch[:0]  # no rows, of the right dtype and width
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def _fill_queue(self) -> bool:
        """Draws batches until some rows are queued. Returns False if the table ends first."""
        while not self._queue:
            if not self._feed.queue_next_batch():
                return False
        return True

    def peek(self, index: Index) -> Array:
        return self._first_batch[index]

    def finish(self) -> None:
        while self._feed.queue_next_batch():
            for queue in self._feed.queues:
                queue.clear()

    def materialized(self) -> Array | Stored:
        """Reads the table to its end, and returns all the rows: in a temporary file, unless they are strings."""
        self._feed.move_to_temporary_files()
        file = self._feed.temporary_files[self._position]
        if file is None:  # Python's strings have stayed in the queue
            return np.concatenate(self._queue)
        file.shape = self.shape  # only now is the number of rows known
        return file
