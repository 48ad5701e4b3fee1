"""What every format opens into: named fields, of which some are then asked for."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np

from lossctl.core.arrays import Array, Shape
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic
from lossctl.core.errors import LossError, failure
from lossctl.core.stored import Stored, tiles
from lossctl.core.words import joined_names, quoted
from lossctl.read.cells import Vocabulary, texts_of
from lossctl.read.operand import UNTYPED, Operand, TextForm, Values
from lossctl.read.slabs import Slabs

Kind = Literal["integer", "decimal", "text", "other"]
SAMPLE_ROWS = 200  # these decide what a field is
_HELD_VALUES = 1 << 18  # more than this go to a temporary file, to keep memory flat
UNUSABLE = "unusable"  # in place of a dtype


class Field(NamedTuple):
    """A column or a key, as its first rows show it."""

    name: str
    kind: Kind
    row_shape: Shape = ()  # the shape of one row's value
    sample: Sequence[Any] = ()  # floats or strings, where a row holds one value
    is_empty: bool = False  # a column with no name and no values, which only separates others

    @property
    def numeric(self) -> bool:
        return self.kind in ("integer", "decimal")

    @property
    def distinct(self) -> bool:
        """Says whether no value occurs twice among the first rows."""
        return len(set(self.sample)) == len(self.sample)


def field_from_array(name: str, first_rows: Array, row_shape: Shape) -> Field:
    """Describes a field by its first values. Floats such as 1.0 count as integers, even beside missing values."""
    flat = first_rows.ravel()
    if flat.dtype.kind in "OUS":  # objects, strings or bytes
        return Field(name, "text", row_shape, [str(item) for item in flat.tolist()])
    has_integer_dtype = flat.dtype.kind in "biu"  # booleans, signed or unsigned
    are_integers = has_integer_dtype or ((flat == np.floor(flat)) | np.isnan(flat)).all()
    sample = () if row_shape else flat.astype(float).tolist()
    return Field(name, "integer" if are_integers else "decimal", row_shape, sample)


def fields_of_numbers(names: Sequence[str], first_rows: Array) -> list[Field]:
    """Describes many columns of numbers at once, from their first values as (rows, columns)."""
    from array import array

    is_missing = np.isnan(first_rows)
    has_no_fractions = ((first_rows == np.floor(first_rows)) | is_missing).all(axis=0)
    are_integers = has_no_fractions & ~is_missing.all(axis=0)  # a column with no values yet may hold any number
    kinds = np.where(are_integers, "integer", "decimal").tolist()
    # A table may have many thousands of columns, and an `array` of floats takes a third of a list's memory.
    samples = (array("d", column.tobytes()) for column in first_rows.T.astype(np.float64))
    return [Field(name, kind, (), sample) for name, kind, sample in zip(names, kinds, samples)]


class FieldSelection(NamedTuple):
    """Fields to read side by side: as numbers, as ids, as strings, or as the codes of a vocabulary."""

    fields: tuple[int, ...]
    text: TextForm | None = None
    vocabulary: Vocabulary | None = None

    @property
    def numeric(self) -> bool:
        return not self.text and self.vocabulary is None


class RowIndex(NamedTuple):
    """pandas' index or a mapping's keys: names for the rows, kept outside the columns."""

    name: str
    values: Sequence[object] | Array

    def equals(self, other: RowIndex) -> bool:
        if isinstance(self.values, np.ndarray) or isinstance(other.values, np.ndarray):
            return self.name == other.name and np.array_equal(np.asarray(self.values), np.asarray(other.values))
        return self == other


# Some rows as Python's values: each column, and each row's line if the file has lines.
PythonRows = tuple[dict[str, list[Any]], Sequence[int] | None]


def ragged_lengths(columns: Mapping[str, Sequence[object]]) -> dict[str, list[int]]:
    """Returns the lengths in the first rows of each column that holds lists of different lengths."""
    ragged = {}
    for name, rows in columns.items():
        lengths = [len(row) for row in rows[:SAMPLE_ROWS] if isinstance(row, list)]
        if len(set(lengths)) > 1:
            ragged[name] = lengths
    return ragged


class Guesses(NamedTuple):
    """What the reader of a table had to guess. Later stages see the other operands too, and may find a guess wrong."""

    numbered_header: bool = False  # a first line of 0,1,2 was taken for pandas' header
    integer_pairs: bool = False  # lines such as 1,5 were taken for two integers, and not for one and a half
    blank_lines: tuple[int, ...] = ()  # those skipped in a table of one column, counted from its first row


class Container:
    """An opened operand. Its fields are known, and their values are read only once they are asked for."""

    name: str
    fields: list[Field]
    named = True  # without a header, the fields are named by their positions from 1
    lacks_brackets = False  # typed without brackets, as 1,2,3 is
    is_table = False  # whether its fields are columns
    notes: Sequence[Diagnostic] = ()  # complete once it has been read to its end
    guesses = Guesses()  # likewise; only CSV and workbooks leave anything to guess
    index: RowIndex | None = None
    length: int | None = None  # its number of rows, where a table's file states that
    index_added = False  # the index has been made its last field
    counters: tuple[int, int] | None = None  # in flattened lists, the fields that number the sequence and position
    batches: Sequence[Callable[[], Arrays]] = ()  # each opens one batch, where a list of them was saved
    pieces: Mapping[str, Sequence[LazyArray]] = {}  # by field, the list of arrays that the field was joined from
    ragged = False  # its batches make no one array
    keyed_by_row: Callable[[], Container] | None = None  # the same mapping, with its keys naming the rows

    @cached_property
    def names(self) -> list[str]:
        return [field.name for field in self.fields]

    @cached_property
    def positions(self) -> dict[str, list[int]]:
        """Returns the positions of the fields that have each name, in lower case."""
        by_name: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            by_name.setdefault(name.lower(), []).append(position)
        return by_name

    def list_lengths(self) -> dict[str, list[int]]:
        """Returns the lengths in the first rows of each field that holds lists of different lengths."""
        return {}

    def python_rows(self, names: Sequence[str]) -> Iterator[PythonRows]:
        """Yields these fields as Python's values. Only a container with lists of different lengths is asked to."""
        raise NotImplementedError

    def add_index(self, index: RowIndex) -> None:
        """Makes the index a field, so that it can be read like one."""
        self.positions.setdefault(index.name.lower(), []).append(len(self.fields))  # this and `names` are cached
        self.names.append(index.name)
        self.fields.append(Field(index.name, "text", (), texts_of(index.values[:SAMPLE_ROWS]).tolist()))
        self.index_added = True

    def values(self, selections: Sequence[FieldSelection]) -> list[Operand]:
        """Returns an operand for each selection, with its values only. `open` adds its names."""
        raise NotImplementedError

    def open(self, selections: Sequence[FieldSelection]) -> list[Operand]:
        """Returns an operand for each selection, all from one reading of the input."""
        for selection in selections:
            list_names = [self.names[position] for position in selection.fields if self.fields[position].row_shape]
            if list_names and len(selection.fields) > 1:
                problem = "holds lists, so it cannot be combined with other columns"
                raise failure(Code.USAGE, f"{quoted(list_names[0])} in {self.name} {problem}")
        return list(map(self._with_names, self.values(selections), selections))

    def _with_names(self, operand: Operand, selection: FieldSelection) -> Operand:
        """Returns the operand with the names of its fields, and with the form in which they were asked for."""
        return replace(
            operand,
            columns=[self.names[position] for position in selection.fields if self.names[position]],
            selector=self.selector(selection.fields),
            vocabulary=selection.vocabulary,
            as_text=selection.text,
        )

    def selector(self, fields: Sequence[int]) -> str:
        """Returns the shortest --pred or --label that chooses these fields: `3:`, `first:last` or `a,b,c`."""
        names = [self.names[position] for position in fields]
        if len(names) < 2:
            return "".join(names)  # the one name, or nothing
        are_adjacent = list(fields) == list(range(fields[0], fields[-1] + 1))
        reach_the_end = fields[-1] == len(self.fields) - 1
        if are_adjacent and reach_the_end and not self.named:  # with no header, the names are positions
            return f"{names[0]}:"
        is_long_range = are_adjacent and len(names) > 2  # a:b would be no shorter than a,b
        if is_long_range and not any(":" in name for name in names):  # a name's own colon would be misread
            return f"{names[0]}:{names[-1]}"
        return joined_names(names)


class LazyArray(NamedTuple):
    """An array that is opened only if it is wanted."""

    shape: Shape
    dtype: str
    open: Callable[[], Values]
    ragged_lists: list[Any] | None = None  # the saved lists, where they make no array
    is_in_memory: bool = False


def array_in_memory(array: Array, dtype: str | None = None) -> LazyArray:
    """Wraps an array that is in memory already. `dtype` overrides the name of its own."""
    return LazyArray(array.shape, array.dtype.name if dtype is None else dtype, lambda: array, is_in_memory=True)


def refused_array(refusal: LossError, shape: Shape = (), lists: object = None) -> LazyArray:
    """Returns a stand-in for something that is no array. It raises `refusal` only if it is opened."""

    def refuse() -> Values:
        raise refusal

    return LazyArray(shape, UNUSABLE, refuse, lists if isinstance(lists, list) else None)


class Arrays(Container):
    """Named arrays: NPZ, safetensors, a JSON document, a frame, or a lone array under the name ''."""

    def __init__(self, name: str, members: Iterable[tuple[str, LazyArray]], lacks_brackets: bool = False) -> None:
        """Describes each array as a field. A lone array has the name ''."""
        self.name, self.lacks_brackets = name, lacks_brackets
        self.fields, self.members = [], []
        for key, stored in members:
            self.fields.append(self._describe(key, stored))
            self.members.append(stored)
        self.named = self.names != [""]

    def set_batches(self, pieces: Mapping[str, Sequence[LazyArray]]) -> None:
        """Records the pieces that each array was joined from.

        If every array has the same number of pieces, the first piece of each makes batch 0, and so on.
        """
        self.pieces = pieces
        batch_counts = set(map(len, pieces.values()))
        if len(batch_counts) == 1:
            self.batches = [partial(self._batch, number) for number in range(batch_counts.pop())]
            self.ragged = _are_ragged(pieces)

    def _batch(self, number: int) -> Arrays:
        return Arrays(f"{self.name}[{number}]", [(key, pieces[number]) for key, pieces in self.pieces.items()])

    def list_lengths(self) -> dict[str, list[int]]:
        named_arrays = zip(self.names, self.members)
        return ragged_lengths({name: array.ragged_lists for name, array in named_arrays if array.ragged_lists})

    def python_rows(self, names: Sequence[str]) -> Iterator[PythonRows]:
        """Yields these arrays as Python's lists, all in one batch. They have no line numbers."""
        by_name = dict(zip(self.names, self.members))
        row_count = max(len(by_name[name].ragged_lists or ()) for name in names)  # at least one of them is ragged
        columns = {}
        for name in names:
            array = by_name[name]
            values = array.ragged_lists or Operand(self.name, array.open()).rows(slice(None)).tolist()
            is_scalar = not isinstance(values, list)  # then the one value is repeated for every row
            columns[name] = [values] * row_count if is_scalar else values
        yield columns, None

    def _describe(self, key: str, array: LazyArray) -> Field:
        """Describes an array as a field. Vectors and text are sampled, and matrices of numbers go by their dtype."""
        row_shape = array.shape[1:]
        if array.dtype == UNUSABLE:
            return Field(key, "other", row_shape)
        is_text = array.dtype.startswith(("str", "bytes"))
        if row_shape and not is_text:
            are_integers = "int" in array.dtype or array.dtype == "bool"
            return Field(key, "integer" if are_integers else "decimal", row_shape)
        sample = Operand(self.name, array.open(), array.dtype, as_text="strings" if is_text else None).sample
        first_rows = sample[:SAMPLE_ROWS] if array.shape else sample  # a scalar cannot be sliced
        return field_from_array(key, first_rows, row_shape)

    def add_index(self, index: RowIndex) -> None:
        super().add_index(index)
        values = np.asarray(index.values) if isinstance(index.values, range | np.ndarray) else texts_of(index.values)
        self.members.append(array_in_memory(values, "str"))

    def values(self, selections: Sequence[FieldSelection]) -> list[Operand]:
        return [self._operand(selection) for selection in selections]

    def _operand(self, selection: FieldSelection) -> Operand:
        """Opens the selected arrays as one operand, and stops if one has text where numbers were asked for."""
        for position in selection.fields:
            field = self.fields[position]
            if selection.numeric and field.kind == "text":
                what = f"{quoted(field.name)} in {self.name}" if field.name else self.name
                raise failure(Code.UNREADABLE, f"{what} holds text where numbers belong")
        members = [self.members[position] for position in selection.fields]
        if len(members) > 1:
            return self._side_by_side(members, selection.text)
        # Like a table's row, a typed 1,2,3 does not say whether it is a vector or a matrix of one row.
        return Operand(self.name, members[0].open(), members[0].dtype, from_table=self.lacks_brackets)

    def _side_by_side(self, vectors: Sequence[LazyArray], as_text: TextForm | None) -> Operand:
        """Returns several vectors as the columns of one operand, of the shape (rows, vectors)."""
        first = vectors[0]
        if any(vector.shape != first.shape for vector in vectors):
            raise failure(Code.UNREADABLE, f"the chosen keys of {self.name} differ in length")
        columns = (Operand(self.name, vector.open(), vector.dtype, as_text=as_text) for vector in vectors)
        shape = (math.prod(first.shape), len(vectors))
        if as_text:  # each column has decoded its own text, and an Operand with no dtype decodes nothing again
            return Operand(self.name, _stack_in_memory(columns))
        are_vectors_on_disk = not first.is_in_memory and len(first.shape) == 1
        if are_vectors_on_disk and math.prod(shape) > _HELD_VALUES:
            numbers = _copy_to_temporary_file(columns, shape)
        else:
            numbers = _stack_in_memory(columns)
        return Operand(self.name, numbers, UNTYPED, from_table=True)


def _are_ragged(pieces: Mapping[str, Sequence[LazyArray]]) -> bool:
    """Says whether batches must be scored one by one, as they cannot be joined. `pieces` lists them for each field."""
    non_tensor_dtypes = (UNUSABLE, UNTYPED, "str")  # arbitrary objects, Python's numbers, and text
    tensor_fields = [batches for batches in pieces.values() if batches[0].dtype not in non_tensor_dtypes]
    if not all(map(_differ_only_in_length, tensor_fields)):
        return True
    # A field of scalars suggests that each batch is a single sample, with no axis of rows to join along.
    # Scalars beside matrices alone do not: they are more likely a figure for the whole batch, such as its loss.
    ranks = {len(batches[0].shape) for batches in tensor_fields}
    has_scalars_beside_vectors = {0, 1} <= ranks  # such as a sample's label and its logits
    has_only_scalars = 0 in ranks and len(pieces) == 1  # such as labels, with the logits in another file
    return has_scalars_beside_vectors or has_only_scalars


def _differ_only_in_length(batches: Sequence[LazyArray]) -> bool:
    """Says whether the batches agree in all but the size of axis 0, as (32, 10) and (7, 10) do."""
    ranks_and_row_shapes = {(len(batch.shape), batch.shape[1:]) for batch in batches}
    return len(ranks_and_row_shapes) == 1


def _stack_in_memory(columns: Iterable[Operand]) -> Array:
    return np.stack([column.rows(slice(None)).ravel() for column in columns]).T


def _copy_to_temporary_file(columns: Iterable[Operand], shape: Shape) -> Values:
    """Copies the columns side by side into a temporary file. Only one is open at a time."""
    table = Stored.temporary(shape, fortran=True)  # so that each column is written in one run
    for position, column in enumerate(columns):
        for (rows,) in tiles((shape[0],), _HELD_VALUES):
            table[rows, slice(position, position + 1)] = column.rows(rows)[:, None]
        column.finish()
    return Slabs(table)
