"""JSON Lines: one record, or one bare list, a line."""

import json
from collections.abc import Generator, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.threads import ordered_map
from lossctl.read import arrow
from lossctl.read.columnar import arrays_from, field_from
from lossctl.read.container import FieldSelection, PythonRows, ragged_lengths
from lossctl.read.lines import Chunk, chunks
from lossctl.read.names import UNNAMED
from lossctl.read.options import ReadOptions
from lossctl.read.source import Source
from lossctl.read.table import Batch, Table

_SAMPLE_RECORDS = 200
_SAMPLE_BYTES = 8 << 20


class JsonLines(Table):
    source: Source

    def __init__(self, source: Source, options: ReadOptions) -> None:
        self.source, self.name = source, source.name
        rest = (chunk for chunk in chunks(source, options, quoting=False) if not chunk.data.isspace())
        head: list[Chunk] = []
        for chunk in rest:  # it takes a few lines to show whether their lists differ in length
            head.append(chunk)
            if sum(len(one.lines) for one in head) >= 16 or sum(len(one.data) for one in head) > _SAMPLE_BYTES:
                break
        if not head:
            raise failure(Code.UNREADABLE, f"{self.name} is empty")
        self._chunks = chain(head, rest)
        records = [record for _, record in islice(chain(*map(self._records, head)), _SAMPLE_RECORDS)]
        self._sample = {key: [record.get(key) for record in records] for key in dict.fromkeys(chain(*records))}
        self.fields = [field_from(key, values) for key, values in self._sample.items()]
        self._keys = list(self._sample)
        self.named = self._keys != [""]
        if self.named:
            self.fields = [field._replace(name=field.name or UNNAMED) for field in self.fields]

    def _records(self, chunk: Chunk) -> Generator[tuple[int, dict[str, Any]]]:
        for line, text in zip(chunk.lines, chunk.texts()):
            if text.strip():
                try:
                    record = json.loads(text)
                except (ValueError, RecursionError) as error:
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
        fast = self.named and self.source.weight > arrow.WORTH_LOADING and arrow.available()
        schema = self._schema(selections) if fast else None
        parse = partial(self._parse, selections=selections, schema=schema)
        most = None if fast else 1  # json holds the interpreter lock
        yield from ordered_map(parse, self._chunks, most, ahead=2)

    def _schema(self, selections: Sequence[FieldSelection]) -> Any:
        import pyarrow as pa

        as_text = {position for selection in selections if not selection.numeric for position in selection.fields}
        types = {}
        for position in {position for selection in selections for position in selection.fields}:
            field, key = self.fields[position], self._keys[position]
            first = next((value for value in self._sample[key] if value is not None), None)
            kinds = {
                str: pa.string(),
                bool: pa.bool_(),
                int: pa.int64() if position in as_text else pa.float64(),
            }
            types[key] = kinds.get(type(first), pa.float64())
            for _ in field.cell:
                types[key] = pa.list_(types[key])
        return pa.schema(types)

    def _parse(self, chunk: Chunk, selections: Sequence[FieldSelection], schema: Any) -> Batch:
        lines: Sequence[int] = chunk.lines
        table = _with_arrow(chunk, schema) if schema else None
        if table is None:
            lines, records = zip(*self._records(chunk))
            lines = chunk.lines if len(lines) == len(chunk.lines) else lines

        def column(position: int) -> Any:
            name = self._keys[position]
            return [record.get(name) for record in records] if table is None else arrow.single(table[name])

        return Batch(arrays_from(selections, self.fields, column, lambda row: f"{self.name} line {lines[row]}"), lines)


def _with_arrow(chunk: Chunk, schema: Any) -> Any:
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
