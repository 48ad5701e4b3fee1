"""Rows that are lists of different lengths, such as one sentence a line, read as one row for each position."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.words import counted, quoted
from lossctl.read.columnar import arrays_from, field_from
from lossctl.read.container import SAMPLE_ROWS, Container, FieldSelection, PythonRows
from lossctl.read.table import Batch, Table


class _Rows(NamedTuple):
    """Some rows of the flattened table."""

    columns: list[list[Any]]  # the last two have each row's sequence and its position in it
    lines: list[int] | None


class Sequences(Table):
    """A table with a row for each position of another container's lists.

    `lists` names the fields that have a value for each position. Single values are repeated for each position of their
    sequence, and any other lists are dropped.
    """

    def __init__(self, inner: Container, lists: Sequence[str]) -> None:
        self.name, self.named, self._lists = inner.name, inner.named, lists
        scalar_fields = {field.name for field in inner.fields if not field.row_shape and field.kind != "other"}
        self._keys = [name for name in inner.names if name in lists or name in scalar_fields]
        self.counters = (len(self._keys), len(self._keys) + 1)
        self._later = self._flattened(inner.python_rows(self._keys))
        self._first = next(self._later)
        names = [*self._keys, "(sequence)", "(position)"]
        self.fields = [field_from(name, column[:SAMPLE_ROWS]) for name, column in zip(names, self._first.columns)]

    def _flattened(self, batches: Iterator[PythonRows]) -> Iterator[_Rows]:
        """Turns each batch of sequences into the rows of their positions."""
        first_sequence = 0
        for columns, lines in batches:
            sequences = range(first_sequence, first_sequence + len(columns[self._lists[0]]))
            lengths = []
            for row, sequence in enumerate(sequences):
                lists = {key: columns[key][row] for key in self._lists}
                lengths.append(_common_length(lists, self._place(sequence, lines[row] if lines else None)))
            values = [
                _chained(columns[key]) if key in self._lists else _repeated(columns[key], lengths) for key in self._keys
            ]
            positions = _chained(map(range, lengths))
            yield _Rows([*values, _repeated(sequences, lengths), positions], _repeated(lines or (), lengths) or None)
            first_sequence = sequences.stop

    def _place(self, sequence: int, line: int | None) -> str:
        return f"{self.name} line {line}" if line else f"{self.name} row {sequence}"

    def read_batches(self, selections: Sequence[FieldSelection]) -> Generator[Batch]:
        for rows in chain([self._first], self._later):
            if rows.columns[0]:
                yield self._batch(rows, selections)

    def _batch(self, rows: _Rows, selections: Sequence[FieldSelection]) -> Batch:
        sequences = rows.columns[-2]

        def place(row: int) -> str:
            return self._place(sequences[row], rows.lines[row] if rows.lines else None)

        return Batch(arrays_from(selections, self.fields, rows.columns.__getitem__, place), rows.lines)


def _common_length(lists: Mapping[str, object], place: str) -> int:
    """Returns the length of one sequence's lists, and stops unless they all have it."""
    lengths = {key: len(values) if isinstance(values, list) else None for key, values in lists.items()}
    length = next(iter(lengths.values()))
    if length is not None and len(set(lengths.values())) == 1:
        return length
    clauses = (
        f"{quoted(key)} has {'no list' if count is None else counted(count, 'value')}" for key, count in lengths.items()
    )
    raise failure(Code.BAD_CELL, f"{place}: {', but '.join(clauses)}")


def _chained(lists: Iterable[Iterable[Any]]) -> list[Any]:
    return list(chain.from_iterable(lists))


def _repeated(values: Iterable[Any], counts: Iterable[int]) -> list[Any]:
    return _chained(map(repeat, values, counts))
