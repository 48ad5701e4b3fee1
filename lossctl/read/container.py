"""What every format opens into: named fields, of which some are then asked for."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from lossctl.core.arrays import Array, Shape
from lossctl.core.diagnostics import Diagnostic, failure
from lossctl.core.words import quoted
from lossctl.read.cells import Vocabulary, texts_of
from lossctl.read.operand import Operand, Values

Kind = Literal["whole", "decimal", "text", "other"]


class Field(NamedTuple):
    """A column or a key, as its first rows show it."""

    name: str
    kind: Kind
    cell: Shape = ()  # the shape of one row's value
    sample: Sequence[Any] = ()  # floats or strings, where a cell is one value

    @property
    def numeric(self) -> bool:
        return self.kind in ("whole", "decimal")

    @property
    def distinct(self) -> bool:
        return len(set(self.sample)) == len(self.sample)


def field_of(name: str, first_rows: Array, cell: Shape) -> Field:
    flat = first_rows.ravel()
    if flat.dtype.kind in "OUS":
        return Field(name, "text", cell, [str(item) for item in flat.tolist()])
    whole = flat.dtype.kind in "biu" or bool(((flat == np.floor(flat)) | np.isnan(flat)).all())
    return Field(name, "whole" if whole else "decimal", cell, () if cell else flat.astype(float).tolist())


class FieldSelection(NamedTuple):
    """Fields to read side by side: as numbers, as ids, as strings, or as the codes of a vocabulary."""

    fields: tuple[int, ...]
    text: Literal["ids", "strings"] | None = None
    vocabulary: Vocabulary | None = None

    @property
    def numeric(self) -> bool:
        return not self.text and self.vocabulary is None


class RowIndex(NamedTuple):
    """pandas' index, where a file keeps it outside its columns."""

    name: str
    values: Sequence[Any]


class Container:
    name: str
    fields: list[Field]
    named = True  # without a header, the fields are named by their positions from 1
    is_table = False  # whether its fields are columns
    numbered_header = False  # pandas' 0,1,2 was taken for its header
    counting_first_row = False  # its first row is 0,1,2, and was taken for data
    whole_pairs = False  # every line is two whole numbers, which might be one with a decimal comma
    empty_columns: frozenset[int] = frozenset()  # the columns with no name and no values
    blank_lines: tuple[int, ...] = ()  # of a table with one column, counted from its first row
    notes: Sequence[Diagnostic] = ()  # complete once it has been read to its end
    index: RowIndex | None = None
    index_added = False  # as the last field

    @cached_property
    def names(self) -> list[str]:
        return [field.name for field in self.fields]

    def add_index(self, index: RowIndex) -> None:
        self.names.append(index.name)
        self.fields.append(Field(index.name, "text", (), texts_of(index.values[:32]).tolist()))
        self.index_added = True

    def values(self, wants: Sequence[FieldSelection]) -> list[Operand]:
        raise NotImplementedError

    def open(self, wants: Sequence[FieldSelection]) -> list[Operand]:
        for want in wants:
            chosen = [self.fields[position] for position in want.fields]
            nested = next((field for field in chosen if field.cell), None)
            if nested and len(chosen) > 1:
                raise failure("usage", f"{quoted(nested.name)} in {self.name} holds lists, so choose it alone")
        operands = self.values(wants)
        for want, operand in zip(wants, operands):
            operand.columns = [name for position in want.fields if (name := self.names[position])]
            operand.selector = self.selector(want.fields)
            operand.vocabulary, operand.as_text = want.vocabulary, want.text
        return operands

    def selector(self, fields: Sequence[int]) -> str:
        """The shortest --pred or --label that chooses these fields."""
        names = [self.names[position] for position in fields]
        if (
            len(names) > 2
            and not any(":" in name for name in names)
            and list(fields) == list(range(fields[0], fields[-1] + 1))
        ):
            return f"{names[0]}:{names[-1]}"
        return ",".join(f'"{name}"' if "," in name and len(names) > 1 else name for name in names)


class Member(NamedTuple):
    """An array that is opened only if it is wanted."""

    shape: Shape
    dtype: str
    open: Callable[[], Values]


def member(array: Array, dtype: str | None = None) -> Member:
    return Member(array.shape, array.dtype.name if dtype is None else dtype, lambda: array)


class Arrays(Container):
    """Named arrays: NPZ, safetensors, a JSON document, or a lone array under the name ''."""

    def __init__(self, name: str, members: Mapping[str, Member], unshaped: bool = False) -> None:
        self.name = name
        self.members = members
        self.named = "" not in members
        self._unshaped = unshaped
        self.fields = [self._field(key, found) for key, found in members.items()]

    def _field(self, key: str, found: Member) -> Field:
        cell = found.shape[1:]
        if found.dtype == "unusable":
            return Field(key, "other", cell)
        text = found.dtype.startswith(("str", "bytes"))
        if cell and not text:
            return Field(key, "whole" if "int" in found.dtype else "decimal", cell)
        operand = Operand(self.name, found.open(), found.dtype)
        operand.as_text = "strings" if text else None
        return field_of(key, operand.sample, cell)

    def add_index(self, index: RowIndex) -> None:
        super().add_index(index)
        self.members = {**self.members, index.name: member(texts_of(index.values), "str")}

    def values(self, wants: Sequence[FieldSelection]) -> list[Operand]:
        return [self._operand(want) for want in wants]

    def _operand(self, want: FieldSelection) -> Operand:
        members = [self.members[self.names[position]] for position in want.fields]
        for field in (self.fields[position] for position in want.fields):
            if want.numeric and field.kind == "text":
                what = f"{quoted(field.name)} in {self.name}" if field.name else self.name
                raise failure("unreadable", f"{what} holds text where numbers belong")
        operands = [Operand(self.name, found.open(), found.dtype) for found in members]
        if len(operands) == 1:
            operands[0].from_table = self._unshaped
            return operands[0]
        if len({found.shape for found in members}) > 1:
            raise failure("unreadable", f"the chosen keys of {self.name} differ in length")
        for part in operands:
            part.as_text = want.text
        columns = np.stack([part.rows(slice(None)).ravel() for part in operands]).T
        if want.text:
            return Operand(self.name, columns)
        stacked = Operand(self.name, columns, "json")
        stacked.from_table = True
        return stacked
