"""Reads Parquet, Feather and Arrow streams, a few rows at a time."""

import io
import math
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import groupby, islice
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.stored import Stored
from lossctl.core.threads import ordered_map
from lossctl.core.words import quoted
from lossctl.read import arrow
from lossctl.read.columnar import field_from_values, selected_arrays
from lossctl.read.container import (
    SAMPLE_ROWS,
    Field,
    FieldSelection,
    PythonRows,
    RowIndex,
    field_from_array,
    fields_of_numbers,
)
from lossctl.read.names import UNNAMED
from lossctl.read.source import Source
from lossctl.read.table import Batch, Table

if TYPE_CHECKING:
    from lossctl.read.formats.column_copies import ColumnCopies

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
_BATCH_VALUES = 1 << 19  # 4 MB of float64
_LEAST_ROW_VALUES = 8  # even a narrow row takes this much room on its way through the engine
_BUFFER_BYTES = 1 << 18  # for each column; with its default, pyarrow holds whole row groups in memory
_THREADED_ROWS = 10_000  # with fewer, starting pyarrow's threads takes longer than decoding
_MANY_COLUMNS = 200  # beyond this, the fields' samples would take megabytes, and are kept shorter
_SAMPLE_ROWS_OF_MANY_COLUMNS = 32
_MOST_OPEN_BYTES = 64 << 20  # that pyarrow may hold for the open columns of a Parquet file
_OPEN_COLUMN_BYTES = 16 << 10  # what it holds for each of them, whatever its length
_OPEN_ROW_BYTES = 16  # and for each row, in the column's dictionary and page, both compressed and not
_FULL_PAGE_ROWS = 300_000  # by about this row, those have stopped growing
_MOST_IN_A_GROUP = 100  # columns, of a table that is too wide to have them all open
_COPYING_THREADS = 2  # each needs a reader of its own, which takes megabytes for a wide table
_COPIED_WHEN_OPENED = 1000  # a table with more columns is one matrix, and will nearly always be read whole


class ArrowTable(Table):
    """A table that pyarrow decodes. Each format says how to find its schema and how to read its record batches."""

    length: int

    def __init__(self, name: str) -> None:
        self.name = name
        schema, self.length = self._schema_and_length()
        self._columns: list[str] = schema.names
        self._types: list[Any] = schema.types
        self.index = _range_index(schema, self.length)
        self._index_field = len(self._columns)  # pandas' range index is not stored, and is the field after the columns
        del schema  # the schema of a wide table takes megabytes
        if not self.length:
            raise failure(Code.UNREADABLE, f"{self.name} has no rows of data")

        self._list_lengths: dict[str, list[int]] = {}
        is_one_wide_matrix = len(self._columns) > _COPIED_WHEN_OPENED and self._is_too_wide
        fields = self._describe_by_copying() if is_one_wide_matrix else {}
        for column, first_rows in self._samples(left_out=fields):
            title = self._columns[column]
            fields[column] = _field(title, first_rows)
            if hasattr(first_rows, "offsets"):  # a column of lists, with the offset at which each starts
                self._list_lengths[title] = np.diff(first_rows.offsets.to_pylist()).tolist()
        self.fields = [fields[column] for column in range(len(self._columns))]

    def _describe_by_copying(self) -> dict[int, Field]:
        """Copies every column of floats, and returns their fields. Sampling them would take as long as the copy."""
        from pyarrow import types

        fields: dict[int, Field] = {}
        floats = [column for column, kind in enumerate(self._types) if types.is_floating(kind)]
        for group, copy in self._copy(floats):
            first_rows = copy[:_SAMPLE_ROWS_OF_MANY_COLUMNS, :]
            fields.update(zip(group, fields_of_numbers([self._columns[column] for column in group], first_rows)))
        return fields

    def _samples(self, left_out: Collection[int]) -> Iterator[tuple[int, Any]]:
        """Yields the position and the first rows of each column. `left_out` is empty unless the table is too wide."""
        rows = SAMPLE_ROWS if len(self._columns) <= _MANY_COLUMNS else _SAMPLE_ROWS_OF_MANY_COLUMNS
        if not self._is_too_wide:
            yield from enumerate(next(self._record_batches(None, rows)).columns)
            return
        columns = [column for column in range(len(self._columns)) if column not in left_out]
        for group in self._groups(columns):
            yield from zip(group, next(self._record_batches(group, rows)).columns)

    def _schema_and_length(self) -> tuple[Any, int]:
        """Returns the table's schema and its number of rows."""
        raise NotImplementedError

    def _record_batches(self, columns: Sequence[int] | None, rows: int) -> Iterator[Any]:
        """Yields these columns, or all of them, in record batches of at most that many rows."""
        raise NotImplementedError

    def _expect_repeats(self, columns: Sequence[int]) -> None:
        """Tells the format that these columns repeat a few names, so that it may read them as dictionaries."""

    @property
    def _most_open_columns(self) -> int:
        """How many columns can be read side by side in little memory."""
        return len(self._columns)

    @cached_property
    def _is_too_wide(self) -> bool:
        """Whether the columns must be read in groups. pyarrow can pick some of them only if their names all differ."""
        return len(self._columns) > self._most_open_columns and len(set(self._columns)) == len(self._columns)

    def _groups(self, columns: Sequence[int]) -> Iterator[list[int]]:
        """Splits the columns into groups that have one type and are small enough to be read at once."""
        size = min(self._most_open_columns, _MOST_IN_A_GROUP)
        for _, of_one_type in groupby(columns, key=self._types.__getitem__):
            while group := list(islice(of_one_type, size)):
                yield group

    @cached_property
    def _copies(self) -> "ColumnCopies":
        from lossctl.read.formats.column_copies import ColumnCopies

        return ColumnCopies(self.length)

    def _copy(self, columns: Sequence[int]) -> list[tuple[list[int], Stored]]:
        """Copies the columns a group at a time, and returns each group with its copy.

        Two threads save 19% of a run on 500 × 20,000 values. Each thread holds a group open, so a second thread is
        used only if two groups fit in memory.
        """
        copies = self._copies  # created here, before the threads could each create their own
        groups = list(self._groups(columns))
        groups_that_fit = max(self._most_open_columns // _MOST_IN_A_GROUP, 1)
        threads = min(groups_that_fit, _COPYING_THREADS)

        def copy(group: list[int]) -> Stored:
            return copies.add(group, self._record_batches(group, _BATCH_VALUES // len(group)))

        return list(zip(groups, ordered_map(copy, groups, most=threads)))

    def list_lengths(self) -> dict[str, list[int]]:
        return {name: lengths for name, lengths in self._list_lengths.items() if len(set(lengths)) > 1}

    def python_rows(self, names: Sequence[str]) -> Iterator[PythonRows]:
        columns = sorted(map(self._columns.index, names))
        for batch in self._record_batches(columns, SAMPLE_ROWS):
            yield batch.to_pydict(), None

    def read_batches(self, selections: Sequence[FieldSelection]) -> Generator[Batch]:
        """Yields the rows in batches. Too many columns to read side by side are first copied to a temporary file."""
        columns = self._file_columns(selections)
        self._require_distinct_names(columns)
        row_values = max(sum(_values_per_row(self.fields[column]) for column in columns), _LEAST_ROW_VALUES)
        batch_rows = max(_BATCH_VALUES // row_values, 1)
        copy_readers = self._copy_matrices(selections) if len(columns) > self._most_open_columns else {}
        uncopied = [selection for number, selection in enumerate(selections) if number not in copy_readers]
        open_columns = self._file_columns(uncopied) if copy_readers else columns
        label_columns = {column for selection in selections if selection.vocabulary for column in selection.fields}
        self._expect_repeats([column for column in open_columns if column in label_columns])

        first_row = 0
        for batch in self._record_batches(open_columns or [0], batch_rows):  # one column at least, to count the rows
            rows = slice(first_row, first_row + len(batch))
            arrays = []
            for number, selection in enumerate(selections):
                if number in copy_readers:
                    arrays.append(copy_readers[number](rows))
                else:
                    arrays.append(self._array(batch, selection, first_row))
            yield Batch(arrays)
            first_row = rows.stop

    def _copy_matrices(self, selections: Sequence[FieldSelection]) -> dict[int, Callable[[slice], Array]]:
        """Copies each selection that is a matrix. Returns {position in `selections`: function that reads its rows}."""
        return {
            number: self._reader_of_copies(selection.fields)
            for number, selection in enumerate(selections)
            if self._is_a_matrix(selection)
        }

    def _file_columns(self, selections: Iterable[FieldSelection]) -> list[int]:
        """Returns the columns of the file that the selections need, in the file's order."""
        selected = {position for selection in selections for position in selection.fields}
        return sorted(selected - {self._index_field})

    def _is_a_matrix(self, selection: FieldSelection) -> bool:
        """Whether a selection is several columns of the file, each of floats or of integers."""
        from pyarrow import types

        if not selection.numeric or len(selection.fields) < 2 or self._index_field in selection.fields:
            return False
        kinds = {self._types[column] for column in selection.fields}
        return all(types.is_floating(kind) or types.is_integer(kind) for kind in kinds)

    def _reader_of_copies(self, columns: Sequence[int]) -> Callable[[slice], Array]:
        """Copies those of the columns that have no copy yet, and returns a function that reads their rows."""
        self._copy([column for column in columns if column not in self._copies])
        return self._copies.reader(columns)

    def _require_distinct_names(self, columns: Sequence[int]) -> None:
        """Stops if one of these columns shares its name with another, since pyarrow finds them by name."""
        if len(set(self._columns)) == len(self._columns):
            return
        for name in (self._columns[column] for column in columns):
            if self._columns.count(name) > 1:
                raise failure(Code.UNREADABLE, f"{self.name} has several columns named {quoted(name)}; rename them")

    def _array(self, batch: Any, selection: FieldSelection, first_row: int) -> Array:
        """Returns one selection's values in a record batch."""
        column = partial(self._column, batch, first_row)
        return selected_arrays([selection], self.fields, column, lambda row: self._place(first_row + row))[0]

    def _place(self, row: int) -> str:
        return f"{self.name} row {row}"

    def _column(self, batch: Any, first_row: int, position: int) -> Any:
        """Returns a field's values in the batch, which starts at `first_row` of the table."""
        if self.index and position == self._index_field:
            return arrow.range_array(self.index.values[first_row : first_row + len(batch)])
        return batch.column(self._columns[position])


class _ArrowFile(ArrowTable):
    """One file in any of pyarrow's formats."""

    source: Source
    title: str  # the format, as a message names it

    def __init__(self, source: Source) -> None:
        if not arrow.available():
            raise failure(
                Code.UNREADABLE, f"{source.name} is {self.title}, and reading it needs pyarrow: pip install pyarrow"
            )
        self.source = source
        super().__init__(source.name)


class Parquet(_ArrowFile):
    title = "Parquet"

    def _open(self, **options: Any) -> Any:
        from pyarrow import parquet

        return parquet.ParquetFile(
            self._file, pre_buffer=False, buffer_size=_BUFFER_BYTES, page_checksum_verification=True, **options
        )

    def _schema_and_length(self) -> tuple[Any, int]:
        self._file = _open_for_arrow(self.source)
        reader = self._open()
        self._metadata, self._dictionary_names = reader.metadata, list[str]()
        self._idle_readers = [reader]  # a reader serves one thread at a time
        return reader.schema_arrow, reader.metadata.num_rows

    @property
    def _most_open_columns(self) -> int:
        return _MOST_OPEN_BYTES // (_OPEN_COLUMN_BYTES + _OPEN_ROW_BYTES * min(self.length, _FULL_PAGE_ROWS))

    def _expect_repeats(self, columns: Sequence[int]) -> None:
        # Keeping Parquet's own codes saves 29% of a run's instructions on 1,000,000 rows with text labels.
        if columns:
            self._dictionary_names = [self._columns[column] for column in columns]
            self._idle_readers.clear()  # they were opened without the dictionaries

    def _record_batches(self, columns: Sequence[int] | None, rows: int) -> Iterator[Any]:
        names = None if columns is None else [self._columns[column] for column in columns]
        is_long = rows > SAMPLE_ROWS and self.length > _THREADED_ROWS
        try:
            reader = self._idle_readers.pop()
        except IndexError:
            reader = self._open(metadata=self._metadata, read_dictionary=self._dictionary_names)
        try:
            yield from reader.iter_batches(rows, columns=names, use_threads=is_long)
        finally:
            self._idle_readers.append(reader)


class Feather(_ArrowFile):
    title = "Feather"

    def _open(self, columns: Sequence[int] | None) -> Any:
        from pyarrow import ipc

        return ipc.open_file(self._file, options=_options_for_columns(columns))

    def _schema_and_length(self) -> tuple[Any, int]:
        self._file = _open_for_arrow(self.source)
        first_column = self._open(columns=[0])
        rows = sum(len(first_column.get_batch(number)) for number in range(first_column.num_record_batches))
        return self._open(columns=None).schema, rows

    def _record_batches(self, columns: Sequence[int] | None, rows: int) -> Iterator[Any]:
        reader = self._open(columns)
        return _sliced(map(reader.get_batch, range(reader.num_record_batches)), rows)


class ArrowStream(_ArrowFile):
    """Arrow's streaming format, in which Hugging Face's datasets are saved. It has no index of its batches."""

    title = "an Arrow stream"

    def _open(self, file: IO[bytes], columns: Sequence[int] | None) -> Any:
        from pyarrow import ipc

        return ipc.open_stream(file, options=_options_for_columns(columns))

    def _schema_and_length(self) -> tuple[Any, int]:
        file = self.source.open_seekable()
        reader = self._open(file, columns=None)
        rows = sum(map(len, reader))
        # pyarrow objects neither to a stream that was cut between two batches, nor to a second one after it.
        if file.read(1):
            raise failure(Code.UNREADABLE, f"{self.name} goes on after its table; were several saved to one file?")
        file.seek(-len(_END_OF_STREAM), io.SEEK_END)
        if file.read() != _END_OF_STREAM:
            raise failure(Code.UNREADABLE, f"{self.name} is cut short, or its writer was never closed")
        return reader.schema, rows

    def _record_batches(self, columns: Sequence[int] | None, rows: int) -> Iterator[Any]:
        return _sliced(self._open(self.source.open_seekable(), columns), rows)


def _open_for_arrow(source: Source) -> Any:
    """Opens the source for pyarrow, which reads a file of its own without Python's interpreter lock."""
    import pyarrow as pa

    if source.direct_path is None:
        return pa.PythonFile(source.open_seekable(), "r")  # this has the lock by which two readers take turns
    file = pa.OSFile(source.direct_path)
    source.on_close(file.close)
    return file


def _options_for_columns(columns: Sequence[int] | None) -> Any:
    """Returns the options with which pyarrow reads only these columns, or else all."""
    from pyarrow import ipc

    return ipc.IpcReadOptions(included_fields=list(columns or ()))


def _sliced(batches: Iterable[Any], rows: int) -> Iterator[Any]:
    """Cuts record batches into slices of at most that many rows."""
    for batch in batches:
        batch.validate(full=True)  # its buffers are taken as they stand in the file
        yield from (batch.slice(start, rows) for start in range(0, len(batch), rows))


def _values_per_row(field: Field) -> int:
    """Returns how many float64 values would take as much room as one row of the field."""
    if field.kind == "text" and field.sample:
        mean_length = sum(map(len, field.sample)) // len(field.sample)
        return 1 + mean_length // 8
    return math.prod(field.row_shape)


def _range_index(schema: Any, rows: int) -> RowIndex | None:
    """Returns the RangeIndex that pandas saved as its start, stop and step, if there is one.

    Other libraries keep that metadata even after filtering the rows. So the index must have the table's length.
    """
    try:
        (index,) = schema.pandas_metadata["index_columns"]
        numbers = range(index["start"], index["stop"], index["step"])
        return RowIndex(str(index["name"] or UNNAMED), numbers) if len(numbers) == rows else None
    except (TypeError, KeyError, ValueError, OverflowError):
        return None


def _field(name: str, column: Any) -> Field:
    """Describes a column by its first rows."""
    from pyarrow import types

    numbers = None if column.null_count else arrow.numbers(column)
    if numbers is not None:
        return field_from_array(name, numbers, row_shape=())
    if arrow.is_time(column.type):  # times can only be keys, and so count as text
        return field_from_values(name, arrow.as_strings(column).to_pylist())
    item_type = column.type
    while hasattr(item_type, "value_type"):  # goes into lists and dictionaries, down to what they hold
        item_type = item_type.value_type
    if types.is_temporal(item_type) or types.is_nested(item_type):  # such as lists of times, or structs
        return Field(name, "other")
    if types.is_nested(column.type):
        column = column.slice(0, 2)  # each list may be long, and the first shows their shape
    return field_from_values(name, column.to_pylist())
