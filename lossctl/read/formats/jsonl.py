"""JSON Lines: one record, or one bare list, a line."""

import json
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.threads import ordered_map
from lossctl.read import arrow
from lossctl.read.columnar import field_from_values, selected_arrays
from lossctl.read.container import SAMPLE_ROWS, FieldSelection, PythonRows, ragged_lengths
from lossctl.read.lines import Chunk, chunks
from lossctl.read.names import UNNAMED
from lossctl.read.nested import columns_of
from lossctl.read.options import ReadOptions
from lossctl.read.source import Source
from lossctl.read.table import Batch, Table

_LEAST_SAMPLE_LINES = 16  # it takes a few lines to show whether their lists differ in length
_MOST_SAMPLE_BYTES = 8 << 20  # unless they are so long that they would fill the memory


class JsonLines(Table):
    """A table whose fields are the keys of its first records."""

    source: Source

    def __init__(self, source: Source, options: ReadOptions) -> None:
        """Reads the first records, and describes a field for each of their keys."""
        self.source, self.name = source, source.name
        unread = (chunk for chunk in chunks(source, options, quoting=False) if not chunk.data.isspace())
        sample_chunks = _take_sample_chunks(unread)
        if not sample_chunks:
            raise failure(Code.UNREADABLE, f"{self.name} is empty")
        self._chunks = chain(sample_chunks, unread)
        records = (record for chunk in sample_chunks for _line, record in self._records(chunk))
        self._sample = columns_of(list(islice(records, SAMPLE_ROWS)))
        self._keys = list(self._sample)
        self.named = self._keys != [""]  # `_records` gives a bare value, such as [1, 2], the key ""
        self.fields = [field_from_values(key, values) for key, values in self._sample.items()]
        if self.named:  # a key "" among other keys needs a name, so that the user can choose it
            self.fields = [field._replace(name=field.name or UNNAMED) for field in self.fields]

    def _records(self, chunk: Chunk) -> Generator[tuple[int, dict[str, Any]]]:
        """Yields each line's number and its record. A bare value becomes a record with the key ''."""
        for line, text in zip(chunk.lines, chunk.texts()):
            if text.strip():
                try:
                    record = json.loads(text)
                except (ValueError, RecursionError) as error:
                    # json saw only this line, so of the place that it names, only the column is right.
                    cause = str(error).replace("line 1 column", "column").partition(" (char")[0]
                    raise failure(Code.UNREADABLE, f"{self.name} line {line} is not valid JSON: {cause}") from None
                yield line, record if isinstance(record, dict) else {"": record}

    def list_lengths(self) -> dict[str, list[int]]:
        return ragged_lengths(self._sample)

    def python_rows(self, names: Sequence[str]) -> Iterator[PythonRows]:
        for chunk in self._chunks:
            lines, records = zip(*self._records(chunk))
            yield {name: [record.get(name) for record in records] for name in names}, lines

    def read_batches(self, selections: Sequence[FieldSelection]) -> Generator[Batch]:
        """Yields a batch for each chunk of lines. Records in a large file are parsed by pyarrow, on several threads."""
        if self.named and self.source.estimated_bytes > arrow.WORTH_LOADING and arrow.available():
            parse = partial(self._parse_with_arrow, selections=selections, schema=self._schema(selections))
            yield from ordered_map(parse, self._chunks, ahead=2)
        else:  # json holds the interpreter lock, so threads would not help it
            yield from (self._parse_with_json(chunk, selections) for chunk in self._chunks)

    def _schema(self, selections: Sequence[FieldSelection]) -> Any:
        """Returns pyarrow's types for the selected keys, going by the first value of each."""
        import pyarrow as pa

        selected = {position for selection in selections for position in selection.fields}
        as_text = {position for selection in selections if not selection.numeric for position in selection.fields}
        types = {}
        for position in selected:
            key = self._keys[position]
            first_value = next((value for value in self._sample[key] if value is not None), None)
            integer_type = pa.int64() if position in as_text else pa.float64()  # an id must keep all its digits
            arrow_types = {str: pa.string(), bool: pa.bool_(), int: integer_type}
            types[key] = arrow_types.get(type(first_value), pa.float64())
            for _axis in self.fields[position].row_shape:
                types[key] = pa.list_(types[key])
        return pa.schema(types)

    def _parse_with_arrow(self, chunk: Chunk, selections: Sequence[FieldSelection], schema: Any) -> Batch:
        table = _arrow_table(chunk, schema)
        if table is None:
            return self._parse_with_json(chunk, selections)
        return self._batch(selections, lambda position: arrow.as_one_array(table[self._keys[position]]), chunk.lines)

    def _parse_with_json(self, chunk: Chunk, selections: Sequence[FieldSelection]) -> Batch:
        """Parses a chunk line by line with Python's json, which is slow but names the line of any fault."""
        lines, records = zip(*self._records(chunk))

        def column(position: int) -> list[Any]:
            key = self._keys[position]
            return [record.get(key) for record in records]

        # With no blank lines, chunk.lines has the same numbers as a range, which takes less memory than a tuple.
        has_blank_lines = len(lines) < len(chunk.lines)
        return self._batch(selections, column, lines if has_blank_lines else chunk.lines)

    def _batch(self, selections: Sequence[FieldSelection], column: Callable[[int], Any], lines: Sequence[int]) -> Batch:
        return Batch(
            selected_arrays(selections, self.fields, column, lambda row: f"{self.name} line {lines[row]}"), lines
        )


def _take_sample_chunks(unread: Iterator[Chunk]) -> list[Chunk]:
    """Takes chunks off the iterator until they have enough lines, or bytes, to describe the fields."""
    taken, line_count, byte_count = [], 0, 0
    for chunk in unread:
        taken.append(chunk)
        line_count += len(chunk.lines)
        byte_count += len(chunk.data)
        if line_count >= _LEAST_SAMPLE_LINES or byte_count > _MOST_SAMPLE_BYTES:
            break
    return taken


def _arrow_table(chunk: Chunk, schema: Any) -> Any:
    """Parses a chunk with pyarrow. It returns None unless each line is one record that fits the schema."""
    import pyarrow as pa
    from pyarrow import json as arrow_json

    try:
        table = arrow_json.read_json(
            pa.BufferReader(chunk.data),
            arrow_json.ReadOptions(use_threads=False, block_size=len(chunk.data) + 1),
            arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
        )
    except pa.ArrowInvalid:
        return None
    return table if table.num_rows == len(chunk.lines) else None
