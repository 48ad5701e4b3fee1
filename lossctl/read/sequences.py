"""Rows that are lists of different lengths, such as one sentence a line, read as one row for each position."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np

from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.words import counted, quoted
from lossctl.read.columnar import arrays_from, field_from
from lossctl.read.container import SAMPLE_ROWS, Container, FieldSelection, PythonRows
from lossctl.read.table import Batch, Table


class Sequences(Table):
    """`lists` are the fields with a value for each position. Any other value is repeated, and other lists dropped."""

    def __init__(self, inner: Container, lists: Sequence[str]) -> None:
        self.name, self.named, self._lists = inner.name, inner.named, lists
        self._keys = [
            field.name for field in inner.fields if field.name in lists or not (field.cell or field.kind == "other")
        ]
        self.counters = (len(self._keys), len(self._keys) + 1)
        self._batches = self._flattened(inner.python_rows(self._keys))
        self._first = columns, _ = next(self._batches)
        names = [*self._keys, "(sequence)", "(position)"]
        self.fields = [field_from(name, column[:SAMPLE_ROWS]) for name, column in zip(names, columns)]

    def _flattened(self, batches: Iterator[PythonRows]) -> Generator[tuple[list[list[Any]], list[int] | None]]:
        start = 0
        for columns, lines in batches:
            leader = columns[self._lists[0]]
            lengths = [
                self._length(columns, row, f"line {lines[row]}" if lines else f"row {start + row}")
                for row in range(len(leader))
            ]
            each: list[Iterable[Iterable[object]]] = [
                columns[key] if key in self._lists else map(repeat, columns[key], lengths) for key in self._keys
            ]
            each += [map(repeat, range(start, start + len(lengths)), lengths), map(range, lengths)]
            start += len(lengths)
            yield (
                [list(chain.from_iterable(one)) for one in each],
                np.repeat(lines, lengths).tolist() if lines else None,
            )

    def _length(self, columns: dict[str, list[Any]], row: int, place: str) -> int:
        lengths = {key: len(columns[key][row]) if isinstance(columns[key][row], list) else None for key in self._lists}
        first = lengths[self._lists[0]]
        if first is None or len(set(lengths.values())) > 1:
            found = (
                f"{quoted(key)} has {'no list' if count is None else counted(count, 'value')}"
                for key, count in lengths.items()
            )
            raise failure(Code.BAD_CELL, f"{self.name} {place}: {', but '.join(found)}")
        return first

    def read_batches(self, selections: Sequence[FieldSelection]) -> Generator[Batch]:
        for columns, lines in chain([self._first], self._batches):

            def place(row: int, sequences: list[int] = columns[-2], lines: list[int] | None = lines) -> str:
                return f"{self.name} line {lines[row]}" if lines else f"{self.name} row {sequences[row]}"

            if columns[0]:
                yield Batch(arrays_from(selections, self.fields, columns.__getitem__, place), lines)
