"""One operand, whatever its format: its shape, its names, and its values a tile at a time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, cast

import numpy as np

from lossctl.core.arrays import Array, Index, Shape
from lossctl.core.place import Place
from lossctl.core.stored import Stored
from lossctl.core.words import format_number, listed, quoted
from lossctl.read.cells import Vocabulary, as_ids, texts_of
from lossctl.read.source import reporting_damage

SAMPLE_VALUES = 1 << 12  # enough to judge an operand by, and quick to read
_MOST_ROUNDED_DECIMALS = 7  # float32 has no more digits than this
_FLOAT32_ERROR = 1e-7
UNTYPED = "json"  # the dtype of numbers that were written out or passed as lists
TextForm = Literal["ids", "strings"]


class Stream:
    """Values that must be read in order, on one thread."""

    shape: Shape
    splits_rows = False  # whether a read may end inside an index of axis 0

    def __getitem__(self, index: Index) -> Array:
        raise NotImplementedError

    def peek(self, index: Index) -> Array:
        """Returns the first values, or fewer than asked for, without using them up."""
        raise NotImplementedError

    def materialized(self) -> Array | Stored:
        """Returns the same values with a known shape, to read in any order. This uses the stream up."""
        raise NotImplementedError

    def finish(self) -> None:
        """Reads to the end, which fixes the shape and reports any damage."""


Values = Array | Stored | Stream


@dataclass(frozen=True, eq=False)
class Operand:
    """The values that play one role in a loss, with all that is needed to decode them and to name their places."""

    name: str
    values: Values
    dtype: str = ""  # as stored; a table's reader has converted its values already, and gives none
    columns: Sequence[str] = ()  # the names of its columns, or its key
    selector: str = ""  # what --pred or --label would say to choose it
    from_table: bool = False  # a table cannot state its shape, and neither can 1,2,3
    line: Callable[[int], int] | None = None  # gives a row's line in the file
    vocabulary: Vocabulary | None = None  # for names, which are read as their codes
    as_text: TextForm | None = None

    @property
    def shape(self) -> Shape:
        return self.values.shape

    @property
    def stored_dtype(self) -> str | None:
        """Returns the dtype in the file, or None where the format has no dtypes."""
        return None if self.dtype in ("", UNTYPED) else self.dtype

    def possible_shapes(self) -> list[Shape]:
        """Returns the shapes that it may be taken for, likeliest first. One row or one column may be a vector."""
        if not self.from_table or len(self.shape) != 2:
            return [self.shape]
        matrix = self.shape
        rows, width = matrix
        if matrix == (1, 1):  # a column with one value is likely one row, and a typed value is likely a scalar
            return [(1,), matrix, ()] if self.columns else [(), (1,), matrix]
        if width == 1:
            return [(rows,), matrix]
        if rows == 1:  # a file's one row is likely one sample, and a typed 1,2,3 is likely a vector
            was_typed = not self.line and not self.columns  # a file has line numbers or column names
            return [(width,), matrix] if was_typed else [matrix, (width,)]
        return [matrix]

    def read(self, index: Index) -> Array:
        """Returns the values at the index. Names come as the codes of its vocabulary."""
        with reporting_damage(self.name):
            return self._decoded(np.asarray(self.values[index]))

    def rows(self, rows: slice) -> Array:
        """Returns a slice of axis 0. An operand with no axes gives its one value."""
        index = (rows, *[slice(None)] * (len(self.shape) - 1)) if self.shape else ()
        return self.read(index)

    def _decoded(self, raw: Array) -> Array:
        """Turns stored values into the numbers, the text or the codes that were asked for."""
        if self.dtype == "bfloat16":  # the upper half of a float32
            return np.left_shift(raw, 16, dtype=np.uint32).view(np.float32)
        if not self.dtype:  # a table's reader has converted them already
            return raw
        if raw.dtype.kind in "Mm":  # times and durations
            raw = raw.astype(str)
        if self.as_text:
            return _as_text(raw, self.as_text)
        if self.vocabulary:
            return _as_codes(raw, self.vocabulary)
        return raw

    @cached_property
    def sample(self) -> Array:
        """Returns its first few thousand values, without using up a stream.

        The last axes stay whole as far as that allows: of (5000, 1000) it takes (4, 1000).
        """
        index: Index = ()
        room = SAMPLE_VALUES  # how many entries of the next axis still fit
        for size in reversed(self.shape):
            taken = min(size, max(room, 1))
            index = (slice(taken), *index)
            room //= max(size, 1)
        with reporting_damage(self.name):
            raw = self.values.peek(index) if isinstance(self.values, Stream) else self.values[index]
        values = self._decoded(np.asarray(raw))
        return values if self.as_text else values.astype(np.float64)

    @cached_property
    def rounding(self) -> float:
        """Returns the most that rounding can have changed a value, such as 0.005 if all values have two decimals.

        Values with more decimals than a float32 holds count as not rounded, and give 0.
        """
        finite = self.sample[np.isfinite(self.sample)]
        for decimals in range(1, _MOST_ROUNDED_DECIMALS + 1):
            if np.allclose(finite.round(decimals), finite, rtol=_FLOAT32_ERROR, atol=0):
                return 0.5 * 10.0**-decimals
        return 0

    def materialized(self) -> "Operand":
        """Returns an operand of the same values, which has its true shape and can be read in any order."""
        return self._materialized if isinstance(self.values, Stream) else self

    @cached_property  # a stream can be read only once
    def _materialized(self) -> "Operand":
        with reporting_damage(self.name):
            return replace(self, values=cast(Stream, self.values).materialized())

    def finish(self) -> None:
        """Reads a stream to its end, which fixes the shape and reports any damage."""
        if isinstance(self.values, Stream):
            with reporting_damage(self.name):
                self.values.finish()

    def title(self) -> str:
        """Returns its file and its columns, as a message names them."""
        has_column_names = self.columns and not self.columns[0].isdecimal()  # with no header, they are 1, 2, 3…
        return f"{self.name} ({listed(self.columns, 4)})" if has_column_names else self.name

    def place(self, index: Sequence[int]) -> Place:
        """Returns where the value at this index is, as the user sees it: a line and a column, or a key and indices."""
        if not index:
            return Place(self.name)
        row, column = index[0], index[-1]
        line = self.line(row) if self.line else None
        if self.from_table and self.columns:
            return Place(self.name, line=line, row=(row,), column=self.columns[column])
        if self.from_table:  # typed without brackets, as one row
            return Place(self.name, indices=(column,))
        key = self.columns[0] if self.columns else None  # outside a table, `columns` holds only the array's key
        indices = index if line is None else index[1:]  # a line stands for the first index
        return Place(self.name, key, line, indices=tuple(indices))

    def show(self, value: float) -> str:
        """Returns a value as the user wrote it."""
        if self.vocabulary and not math.isnan(value):
            return quoted(self.vocabulary.names[int(value)])
        return format_number(value)


def _as_text(raw: Array, form: TextForm) -> Array:
    """Returns the values as ids, which are bytes, or as Python's strings."""
    if form == "ids" and raw.dtype.kind in "iu":  # NumPy spells integers much faster than Python does
        return raw.astype("S")
    # `tolist` makes spelling quicker, but floats must skip it: it would turn float32's 0.1 into 0.10000000149011612.
    values = raw.ravel() if raw.dtype.kind == "f" else raw.ravel().tolist()
    texts = as_ids(texts_of(values)) if form == "ids" else texts_of(values)
    return texts.reshape(raw.shape)


def _as_codes(raw: Array, vocabulary: Vocabulary) -> Array:
    """Returns each value's code in the vocabulary."""
    if raw.dtype == object:  # values of mixed types cannot be sorted
        return vocabulary.encode(texts_of(raw.ravel().tolist())).reshape(raw.shape)
    distinct, index_in_distinct = np.unique(raw, return_inverse=True)
    return vocabulary.encode(texts_of(distinct.tolist()))[index_in_distinct].reshape(raw.shape)
