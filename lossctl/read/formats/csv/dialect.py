"""Finds where a table's data starts and what its columns are. Decided once, whatever converts the digits."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from lossctl.core import limits
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.words import counted
from lossctl.read.container import Field
from lossctl.read.formats.csv.decimal_mark import MarkVotes, given_mark, has_decimal_commas
from lossctl.read.formats.csv.header import LAST_ROWS, Sample
from lossctl.read.formats.csv.kinds import JUDGED_COLUMNS, describe_columns, holds_literals, holds_numbers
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
    expects_point: bool  # nothing suggests that it comes from a country with decimal commas
    header: Record | None
    title_lines: list[int]  # those above the header
    starts_with_column_numbers: bool  # the first row is 0,1,2…, and no option says whether it is the header
    delimiter: str = ""  # a sheet has none
    integer_pairs: bool = False  # each line is two whole numbers, or else one number with a decimal comma

    @property
    def repeatable_header(self) -> Record | None:
        """Returns the header, if a later line like it is surely no data. A line of 0,1,2 may well be data."""
        return None if self.starts_with_column_numbers else self.header


def sniff(name: str, lines: Sequence[str], first_line: int, options: ReadOptions, classes: Collection[str]) -> Dialect:
    """Finds a text's dialect from its lines, numbered from `first_line`. `classes` are names known to be labels."""
    delimiter = find_delimiter(lines, options)
    records = (_with_hash_joined(record, delimiter) for record in split(lines, first_line, delimiter) if record.cells)
    sample = take_sample(name, records, options)
    header, body = sample.header_and_body(classes)

    # Lines such as 3,5 are two integers, or one decimal. Only an option or a header of two names settles which.
    comma_is_a_guess = delimiter == "," and options.delimiter is None and (header is None or len(header.cells) == 1)
    integer_pairs = comma_is_a_guess and are_integer_pairs(body)
    # They are read as two columns, unless a header of one name or their own digits suggest that they are one.
    if integer_pairs and (header or look_like_decimals(body)):
        raise one_column_or_two_error(name, options)
    dialect = dialect_of(sample, header, body, has_semicolons=delimiter == ";")
    return dialect._replace(delimiter=delimiter, integer_pairs=integer_pairs)


def take_sample(name: str, first_records: Iterable[Record], options: ReadOptions) -> Sample:
    """Returns the records in which to look for a header, with the table's width and its columns of numbers."""
    # A row of separators alone is dropped. In a single column, though, a blank cell may be a missing value.
    records = [record for record in first_records if not record.blank or len(record.cells) == 1]
    # The sample may end inside a quoted cell. That record is dropped, as long as a header and a row are left.
    if len(records) > 2 and not records[-1].closed:
        records.pop()
    if not records:
        raise failure(Code.UNREADABLE, f"{name} is empty")
    width = usual_width(records)
    if width > limits.COLUMNS:
        raise failure(Code.TOO_LARGE, f"{name} has over {limits.COLUMNS:,} columns; save it as NPY")
    return Sample(name, records, width, _number_columns(records, width), options)


def _number_columns(records: list[Record], width: int) -> list[int]:
    """Returns the columns that hold numbers in the last full rows, which lie below any title or header."""
    later_half = records[len(records) // 2 :]
    full_rows = [record for record in later_half if len(record.cells) == width] or [records[-1]]
    columns = zip(*(row.cells[:width] for row in full_rows[-LAST_ROWS:]))
    assumed_numeric = range(JUDGED_COLUMNS + 1, width - JUDGED_COLUMNS)  # a wide table has its text at the edges
    return [column for column, cells in enumerate(columns) if column in assumed_numeric or holds_numbers(cells)]


def dialect_of(sample: Sample, header: Record | None, body: list[Record], has_semicolons: bool = False) -> Dialect:
    """Names and describes a table's columns, once the sample's header has been told from its rows of data."""
    rows = _rows_of_data(sample, header, body)
    columns = list(zip(*(row.cells for row in rows)))
    titles = _column_titles(sample.name, header, columns) if header else [""] * len(columns)
    kept_columns = _columns_to_keep(titles, columns, has_header=header is not None)
    empty_columns = frozenset(range(len(columns))).difference(kept_columns)
    field_count = kept_columns[-1] + 1  # any columns after these come from trailing separators

    # The columns' kinds depend on the decimal mark, so guess it first.
    number_columns = [column for column in sample.number_columns[:JUDGED_COLUMNS] if column < field_count]
    # Spreadsheets separate cells with semicolons in the countries where the comma is the decimal mark.
    expects_point = not has_semicolons and not any(has_decimal_commas(columns[column]) for column in number_columns)
    mark = given_mark(sample.options) or _likely_mark(rows, number_columns, expects_point)
    field_names = _field_names(titles[:field_count], has_header=header is not None)
    fields = describe_columns(field_names, columns[:field_count], mark)
    _mark_as_empty(fields, empty_columns)

    top = header or body[0]  # the table's first record; anything above it is a title or a comment
    return Dialect(
        start=header.line + header.span if header else top.line,
        fields=fields,
        first_rows=rows,
        padding=len(columns) - field_count,
        empty_columns=empty_columns,
        literal_columns=_literal_columns(fields, columns),
        expects_point=expects_point,
        header=header,
        title_lines=[record.line for record in sample.records if record.line < top.line and not record.commented],
        starts_with_column_numbers=sample.counts_from_zero(top) and sample.options.header is None,
    )


def _rows_of_data(sample: Sample, header: Record | None, body: list[Record]) -> list[Record]:
    """Returns the rows that have a cell for every column, without the header's repeats that joined files have."""
    rows = [row for row in body if len(row.cells) == sample.width]
    if header and not sample.counts_from_zero(header):  # under the header 0,1,2, a line 0,1,2 may well be data
        rows = [row for row in rows if row.cells != header.cells]
    if not rows:
        raise failure(Code.UNREADABLE, f"{sample.name} has no rows of data")
    return rows


def _mark_as_empty(fields: list[Field], empty_columns: frozenset[int]) -> None:
    """Marks the fields of the empty columns, in place. They are not removed, so that later ones keep their position."""
    for column in empty_columns:
        if column < len(fields):  # the others are padding, and have no field
            fields[column] = fields[column]._replace(kind="other", is_empty=True)


def _literal_columns(fields: list[Field], columns: list[tuple[str, ...]]) -> frozenset[int]:
    """Returns the columns whose numbers are written as True and False, or as lists."""
    return frozenset(column for column, field in enumerate(fields) if field.numeric and holds_literals(columns[column]))


def _likely_mark(rows: list[Record], number_columns: list[int], expects_point: bool) -> str:
    """Guesses the decimal mark, only to tell the columns' kinds. The columns that are read settle it later."""
    votes = MarkVotes(number_columns, expects_point)
    votes.add(rows)
    return votes.mark() or ("." if expects_point else ",")


def _columns_to_keep(titles: list[str], columns: list[tuple[str, ...]], has_header: bool) -> Sequence[int]:
    """Returns the columns that are not skipped as empty, in order. There is always at least one."""
    filled = [column for column, (title, cells) in enumerate(zip(titles, columns)) if title or any(cells)]
    if not filled:
        return [0]
    row_count = len(columns[0])
    if row_count == 1:  # one empty cell is as likely a missing value as an empty column, unless it ends the row
        return range(filled[-1] + 1)
    if has_header:  # a column that was meant to have values would have a title
        return filled
    # With no titles, a gap may be a class whose scores are all missing. So only the margins are skipped.
    return range(filled[0], filled[-1] + 1)


def _field_names(titles: list[str], has_header: bool) -> list[str]:
    """Gives each column a name: its title, or else one that is made from its position."""
    if not has_header:
        return [str(position) for position in range(1, len(titles) + 1)]
    later = [title or f"{UNNAMED}_{position}" for position, title in enumerate(titles[1:], 2)]
    return [titles[0] or UNNAMED, *later]  # an untitled first column is an index, and needs no number


def _with_hash_joined(record: Record, delimiter: str) -> Record:
    """Joins a leading # to the cell after it, since numpy.savetxt writes the header of two columns as `# a b`."""
    if delimiter == SPACES and record.cells[0] == "#" and len(record.cells) > 1:
        return record._replace(cells=["# " + record.cells[1], *record.cells[2:]])
    return record


def _column_titles(name: str, header: Record, columns: list[tuple[str, ...]]) -> list[str]:
    """Returns a title for each column, which is empty where the header has none. Stops if the header does not fit."""
    first_title = re.sub(r"^#+\s*", "", header.cells[0])  # numpy.savetxt writes the header as a comment
    titles = [first_title, *map(str, header.cells[1:])]
    missing_titles = len(columns) - len(titles)
    if missing_titles == 1:
        rows_end_in_a_separator = not any(columns[-1])
        return [*titles, ""] if rows_end_in_a_separator else ["", *titles]  # R gives its row names no title
    has_extra_titles = any(titles[len(columns) :])
    if missing_titles > 1 or has_extra_titles:
        counts = f"{counted(len(titles), 'name')}, and the rows have {counted(len(columns), 'cell')}"
        raise failure(Code.UNREADABLE, f"{name} line {header.line}: the header has {counts}")
    return titles
