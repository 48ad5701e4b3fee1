"""Rows that are lists of different lengths, such as one sentence a line, read as one row for each position."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.words import counted, quoted
from lossctl.read.columnar import field_from_values, selected_arrays
from lossctl.read.container import SAMPLE_ROWS, Container, FieldSelection, PythonRows
from lossctl.read.table import Batch, Table


class _Rows(NamedTuple):
    """Some rows of the flattened table."""

    columns: list[list[Any]]  # the last two have each row's sequence and its position in it
    lines: list[int] | None


class Sequences(Table):
    """A table with a row for each position of another container's lists.

    `list_names` are the fields that have a value for each position. Single values are repeated for each position of
    their sequence, and any other lists are dropped.
    """

    def __init__(self, container: Container, list_names: Sequence[str]) -> None:
        """Flattens the first batch, to describe the fields: the container's own, then the sequence and position."""
        self.name, self.named = container.name, container.named
        self._list_names = list_names
        scalar_names = {field.name for field in container.fields if not field.row_shape and field.kind != "other"}
        self._kept_names = [name for name in container.names if name in list_names or name in scalar_names]
        names = [*self._kept_names, "(sequence)", "(position)"]
        self.counters = (len(names) - 2, len(names) - 1)
        self._later_batches = self._flattened(container.python_rows(self._kept_names))
        self._first_batch = next(self._later_batches)
        samples = (column[:SAMPLE_ROWS] for column in self._first_batch.columns)
        self.fields = list(map(field_from_values, names, samples))

    def _flattened(self, batches: Iterator[PythonRows]) -> Iterator[_Rows]:
        """Turns each batch of sequences into the rows of their positions.

        A sequence {"id": "a", "tokens": [7, 9]} gives the rows ("a", 7, 0, 0) and ("a", 9, 0, 1).
        """
        first_sequence = 0
        for columns, lines in batches:
            sequence_count = len(columns[self._list_names[0]])
            sequences = range(first_sequence, first_sequence + sequence_count)
            lengths = self._lengths(columns, sequences, lines)
            flat_columns = [
                _chained(columns[name]) if name in self._list_names else _repeated(columns[name], lengths)
                for name in self._kept_names
            ]
            sequence_column = _repeated(sequences, lengths)
            position_column = _chained(map(range, lengths))
            flat_lines = _repeated(lines, lengths) if lines else None
            yield _Rows([*flat_columns, sequence_column, position_column], flat_lines)
            first_sequence = sequences.stop

    def _lengths(self, columns: Mapping[str, list[Any]], sequences: range, lines: Sequence[int] | None) -> list[int]:
        """Returns the length of each sequence in a batch, and stops at one whose lists differ in length."""
        lengths = []
        for row, sequence in enumerate(sequences):
            lists = {name: columns[name][row] for name in self._list_names}
            place = self._place(sequence, lines[row] if lines else None)
            lengths.append(_common_length(lists, place))
        return lengths

    def _place(self, sequence: int, line: int | None) -> str:
        return f"{self.name} line {line}" if line else f"{self.name} row {sequence}"

    def read_batches(self, selections: Sequence[FieldSelection]) -> Generator[Batch]:
        for rows in chain([self._first_batch], self._later_batches):
            if rows.columns[0]:  # a batch of empty lists has no rows
                yield self._batch(rows, selections)

    def _batch(self, rows: _Rows, selections: Sequence[FieldSelection]) -> Batch:
        """Converts the selected columns of these rows to arrays."""
        *_, sequences, _positions = rows.columns

        def describe_row(row: int) -> str:
            return self._place(sequences[row], rows.lines[row] if rows.lines else None)

        return Batch(selected_arrays(selections, self.fields, rows.columns.__getitem__, describe_row), rows.lines)


def _common_length(lists: Mapping[str, object], place: str) -> int:
    """Returns the length of one sequence's lists, by field. Stops if they differ, or if a field has no list."""
    lengths = {name: len(values) if isinstance(values, list) else None for name, values in lists.items()}
    first_length = next(iter(lengths.values()))
    if first_length is not None and len(set(lengths.values())) == 1:
        return first_length
    clauses = []
    for name, length in lengths.items():
        clauses.append(f"{quoted(name)} has " + ("no list" if length is None else counted(length, "value")))
    raise failure(Code.BAD_CELL, f"{place}: {', but '.join(clauses)}")


def _chained(lists: Iterable[Iterable[Any]]) -> list[Any]:
    return list(chain.from_iterable(lists))


def _repeated(values: Iterable[Any], counts: Iterable[int]) -> list[Any]:
    return _chained(map(repeat, values, counts))
