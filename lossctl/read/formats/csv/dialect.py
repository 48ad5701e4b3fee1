"""Finds where a table's data starts and what its columns are. Decided once, whatever converts the digits."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from lossctl.core import limits
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.words import counted
from lossctl.read.container import Field
from lossctl.read.formats.csv.decimal_mark import Votes, given_mark, has_decimal_commas
from lossctl.read.formats.csv.header import SURE_ROWS, Sample
from lossctl.read.formats.csv.kinds import MANY_COLUMNS, fields_of, holds_literals, holds_numbers
from lossctl.read.formats.csv.records import SPACES, Record, split
from lossctl.read.formats.csv.separators import are_integer_pairs, find_delimiter, look_like_decimals, usual_width
from lossctl.read.names import UNNAMED
from lossctl.read.options import ReadOptions, one_column_or_two_error


class Dialect(NamedTuple):
    """How a table is laid out, in text or on a sheet."""

    start: int  # the first line of data
    fields: list[Field]
    first_rows: list[Record]  # of data, each with a cell for every column
    padding: int  # the empty cells that a trailing separator adds to each row
    empty_columns: frozenset[int]  # the columns with no name and no values, the padding among them
    literal_columns: frozenset[int]  # the columns whose numbers are written as True and False, or as lists
    point_is_usual: bool  # nothing suggests that it comes from a country with decimal commas
    header: Record | None
    title_lines: list[int]  # those above the header
    counts_from_zero: bool  # the first row is 0,1,2…, and no option says whether it is the header
    delimiter: str = ""  # a sheet has none
    integer_pairs: bool = False  # each line is two whole numbers, or else one number with a decimal comma


def sniff(name: str, lines: Sequence[str], first: int, options: ReadOptions, classes: Collection[str]) -> Dialect:
    """Finds a text's dialect from its lines, numbered from `first`. `classes` are names known to be labels."""
    delimiter = find_delimiter(lines, options)
    records = (_with_hash_joined(record, delimiter) for record in split(lines, first, delimiter) if record.cells)
    sample = take_sample(name, records, options)
    header, body = sample.split(classes)
    has_one_name_at_most = header is None or len(header.cells) == 1
    integer_pairs = delimiter == "," and options.delimiter is None and has_one_name_at_most and are_integer_pairs(body)
    if integer_pairs and (header or look_like_decimals(body)):
        raise one_column_or_two_error(name, options)
    dialect = describe(sample, header, body, has_semicolons=delimiter == ";")
    return dialect._replace(delimiter=delimiter, integer_pairs=integer_pairs)


def take_sample(name: str, first_records: Iterable[Record], options: ReadOptions) -> Sample:
    """Finds the table's width, and which of its columns hold numbers."""
    # A row of separators alone is dropped. In a single column, though, a blank cell may be a missing value.
    records = [record for record in first_records if not record.blank or len(record.cells) == 1]
    if len(records) > 2 and not records[-1].closed:  # the sample ends inside a quoted cell
        records.pop()
    if not records:
        raise failure(Code.UNREADABLE, f"{name} is empty")
    width = usual_width(records)
    if width > limits.COLUMNS:
        raise failure(Code.TOO_LARGE, f"{name} has over {limits.COLUMNS:,} columns; save it as NPY")
    return Sample(name, records, width, _numeric_columns(records, width), options)


def _numeric_columns(records: list[Record], width: int) -> list[int]:
    """Returns the columns that hold numbers in the later half of the records."""
    # Titles and the header stand at the top, so the later rows tell which columns hold numbers.
    later = [record for record in records[len(records) // 2 :] if len(record.cells) == width] or records[-1:]
    columns = zip(*(row.cells[:width] for row in later[-SURE_ROWS:]))
    assumed_numeric = range(MANY_COLUMNS + 1, width - MANY_COLUMNS)  # a wide table has its text at the edges
    return [column for column, cells in enumerate(columns) if column in assumed_numeric or holds_numbers(cells)]


def describe(sample: Sample, header: Record | None, body: list[Record], has_semicolons: bool = False) -> Dialect:
    """Names and describes the columns, once the header has been told from the rows of data."""
    rows = _rows_of_data(sample, header, body)
    columns = list(zip(*(row.cells for row in rows)))
    has_header = header is not None
    titles = _column_titles(sample.name, header, columns) if header else [""] * len(columns)
    field_count, empty_columns = _empty_columns(titles, columns, has_header)

    numeric = [column for column in sample.numeric[:MANY_COLUMNS] if column < field_count]
    # Spreadsheets separate cells with semicolons in the countries where the comma is the decimal mark.
    point_is_usual = not has_semicolons and not any(has_decimal_commas(columns[column]) for column in numeric)
    mark = given_mark(sample.options) or _likely_mark(rows, numeric, point_is_usual)
    fields = fields_of(_field_names(titles[:field_count], has_header), columns[:field_count], mark)
    fields = _with_empty_marked(fields, empty_columns)

    top = header or body[0]  # the table's first record; anything above it is a title or a comment
    return Dialect(
        start=header.line + header.span if header else top.line,
        fields=fields,
        first_rows=rows,
        padding=len(columns) - field_count,
        empty_columns=empty_columns,
        literal_columns=_literal_columns(fields, columns),
        point_is_usual=point_is_usual,
        header=header,
        title_lines=[record.line for record in sample.records if record.line < top.line and not record.commented],
        counts_from_zero=_may_be_header_or_data(sample, top),
    )


def _rows_of_data(sample: Sample, header: Record | None, body: list[Record]) -> list[Record]:
    """Returns the rows that have a cell for every column, without the header's repeats that joined files have."""
    rows = [row for row in body if len(row.cells) == sample.width]
    if header and not sample.counts_from_zero(header):  # under the header 0,1,2, a line 0,1,2 may well be data
        rows = [row for row in rows if row.cells != header.cells]
    if not rows:
        raise failure(Code.UNREADABLE, f"{sample.name} has no rows of data")
    return rows


def _may_be_header_or_data(sample: Sample, top: Record) -> bool:
    """Says whether the first record is 0,1,2…, as pandas names columns, and the user has not said which it is."""
    return sample.counts_from_zero(top) and sample.options.header is None


def _with_empty_marked(fields: list[Field], empty_columns: frozenset[int]) -> list[Field]:
    """Returns the fields, with those of the empty columns marked as holding neither numbers nor text."""
    marked = list(fields)
    for column in empty_columns.intersection(range(len(fields))):  # the padding is empty too, but has no field
        marked[column] = fields[column]._replace(kind="other", is_empty=True)
    return marked


def _literal_columns(fields: list[Field], columns: list[tuple[str, ...]]) -> frozenset[int]:
    """Returns the columns whose numbers are written as True and False, or as lists."""
    return frozenset(column for column, field in enumerate(fields) if field.numeric and holds_literals(columns[column]))


def _likely_mark(rows: list[Record], numeric: list[int], point_is_usual: bool) -> str:
    """Guesses the decimal mark, only to tell the columns' kinds. The columns that are read settle it later."""
    votes = Votes(numeric, point_is_usual)
    votes.add(rows)
    return votes.mark() or ("." if point_is_usual else ",")


def _empty_columns(titles: list[str], columns: list[tuple[str, ...]], named: bool) -> tuple[int, frozenset[int]]:
    """Returns the number of fields, which trailing separators do not add to, and the columns with no name or values."""
    used = [column for column, (title, cells) in enumerate(zip(titles, columns)) if title or any(cells)] or [0]
    field_count = used[-1] + 1
    if len(columns[0]) == 1:  # in a single row, an empty cell is as likely a missing value
        kept: Iterable[int] = range(field_count)
    elif named:
        kept = used
    else:  # between other columns, an empty one may be a class whose values are all missing
        kept = range(used[0], field_count)
    return field_count, frozenset(range(len(columns))).difference(kept)


def _field_names(titles: list[str], named: bool) -> list[str]:
    """Gives each column a name: its title, or else one that is made from its position."""
    if not named:
        return [str(position) for position in range(1, len(titles) + 1)]
    later = [title or f"{UNNAMED}_{position}" for position, title in enumerate(titles[1:], 2)]
    return [titles[0] or UNNAMED, *later]


def _with_hash_joined(record: Record, delimiter: str) -> Record:
    """Joins a leading # to the cell after it, since numpy.savetxt writes the header of two columns as `# a b`."""
    if delimiter == SPACES and record.cells[0] == "#" and len(record.cells) > 1:
        return record._replace(cells=["# " + record.cells[1], *record.cells[2:]])
    return record


def _column_titles(name: str, header: Record, columns: list[tuple[str, ...]]) -> list[str]:
    """Returns the header's title for each column, which is empty above R's row names or a trailing separator."""
    titles = [re.sub(r"^#+\s*", "", header.cells[0]), *map(str, header.cells[1:])]
    missing = len(columns) - len(titles)
    if missing == 1 and any(columns[-1]):
        return ["", *titles]
    if missing > 1 or any(titles[len(columns) :]):
        counts = f"{counted(len(titles), 'name')}, and the rows have {counted(len(columns), 'cell')}"
        raise failure(Code.UNREADABLE, f"{name} line {header.line}: the header has {counts}")
    return [*titles, *[""] * missing]
