"""Finds a table's separator from its first lines."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.options import Decimal
from lossctl.core.words import quoted
from lossctl.read.container import SAMPLE_ROWS
from lossctl.read.formats.csv.decimal_mark import possible_marks
from lossctl.read.formats.csv.records import SPACES, Record, split
from lossctl.read.lines import Chunk
from lossctl.read.options import ReadOptions

ONE_COLUMN = "\x1f"  # the delimiter of a table that has none, since no text has this character
_NAMED = {
    "tab": "\t",
    "\\t": "\t",
    "space": SPACES,
    "spaces": SPACES,
    "comma": ",",
    "semicolon": ";",
    "pipe": "|",
}
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d+|\.)?|[.,]\d+)([eE][-+]?\d+)?")
_DECIMAL_POINT = re.compile(r"[-+]?\d*\.\d+([eE][-+]?\d+)?")
_DECIMAL_COMMA = re.compile(r"-?\d+(,\d+([eE][-+]?\d+)?)?")
_JUDGED_CELLS, _JUDGED_CHARACTERS = 50, 1 << 16  # the start of a long line shows as much as the whole
_FEWEST_JUDGED_ROWS = 3
_ROWS_AGAINST_A_RIVAL = 5  # spaces compete with another separator only if this many rows are all numbers
_COMMA_WEIGHT = 0.8  # 0,5;2,5 gives two numbers at its commas and two at its semicolon, which must win


def usual_width(records: Sequence[Record]) -> int:
    """Returns the commonest number of cells. Titles stand at the top, so later rows settle a tie."""
    rows = [record for record in records if not record.commented] or records
    return Counter(len(record.cells) for record in reversed(rows)).most_common(1)[0][0]


def find_delimiter(lines: Sequence[str], options: ReadOptions) -> str:
    """Returns the user's delimiter, or else the one that splits the most numbers out of the lines."""
    if options.delimiter is not None:
        return _given_delimiter(options.delimiter)
    lines = [line[:_JUDGED_CHARACTERS] for line in lines]
    if options.decimal is Decimal.COMMA and _are_single_numbers(lines):
        return ONE_COLUMN
    scores: dict[str, float] = {}
    for delimiter in ("\t", ";", ",", "|", SPACES):  # the earlier one wins a tie
        score = _score(delimiter, lines, has_rival=bool(scores))
        if score is not None:
            scores[delimiter] = score
    return max(scores, key=lambda delimiter: scores[delimiter], default=ONE_COLUMN)


def _given_delimiter(given: str) -> str:
    """Returns the character that the value of --delimiter stands for."""
    delimiter = _NAMED.get(given.lower(), given)
    if len(delimiter) != 1 or delimiter in '"\r\n' or not delimiter.isascii():
        raise failure(Code.USAGE, f"--delimiter takes one character, 'tab' or 'space', not {quoted(delimiter)}")
    return delimiter


def _score(delimiter: str, lines: Sequence[str], has_rival: bool) -> float | None:
    """Counts the numbers that the delimiter splits out of the lines. Returns None if it does not separate cells.

    `has_rival` says that another delimiter splits the lines too.
    """
    if not any(delimiter in line for line in lines):
        return None
    records = _later_records(lines, delimiter)
    if not records or usual_width(records) == 1:
        return None
    rows = [record.cells[:_JUDGED_CELLS] for record in records if len(record.cells) > 1]
    number_counts = [sum(map(_is_a_number, cells)) for cells in rows]
    if delimiter == SPACES and not _spaces_separate(records, number_counts, has_rival):
        return None
    weight = _COMMA_WEIGHT if delimiter == "," else 1  # a comma may be a decimal mark, and so counts for less
    return weight * sum(number_counts)


def _are_single_numbers(lines: Sequence[str]) -> bool:
    """Says whether each line with a comma could be one number with a decimal comma."""
    with_commas = [line.strip() for line in lines if "," in line]
    return bool(with_commas) and all(map(_DECIMAL_COMMA.fullmatch, with_commas))


def _later_records(lines: Sequence[str], delimiter: str) -> list[Record]:
    """Splits the lines, and returns the later half of the records. Those lie below any title."""
    records = [record for record in split(lines, 1, delimiter) if record.cells]
    records = [record for record in records if not record.commented] or records
    return records[-max(len(records) // 2, _FEWEST_JUDGED_ROWS) :]


def _is_a_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or (re.search(r"\d", cell) and possible_marks(cell)))


def _spaces_separate(records: list[Record], number_counts: list[int], has_rival: bool) -> bool:
    """Says whether spaces separate cells here, and do not just stand inside names such as `class 1`.

    `number_counts` counts the numbers in each row, and `has_rival` says that another delimiter splits the lines too.
    """
    last_row = records[-1].cells[:_JUDGED_CELLS]
    if has_rival:  # `class 1,0.5` splits at its space too, so only rows of nothing but numbers are proof
        return all(count == len(last_row) for count in number_counts[-_ROWS_AGAINST_A_RIVAL:])
    number_count = number_counts[-1]
    is_all_numbers = number_count == len(last_row)
    has_a_decimal = any(map(_DECIMAL_POINT.fullmatch, last_row))
    if is_all_numbers or number_count > 1 or has_a_decimal:  # a name has a word, and at most one integer
        return True
    # A word and an integer are two cells if the word is an id, as in `a.png 1`. The word in `class 1` repeats.
    starts_with_ids = len(records) > 1 and len({record.cells[0] for record in records}) == len(records)
    return number_count == 1 and starts_with_ids


def with_quotes_as_text(chunks: Iterator[Chunk], options: ReadOptions) -> Iterator[Chunk]:
    """Adds proper quoting to a table that was saved with none, so that every reader takes its quotes as plain text."""
    delimiter = b""
    for chunk in chunks:
        if not delimiter and chunk.data.strip():  # the first chunk with any text shows it
            first_lines = [line.replace('"', "") for line in chunk.texts()[:SAMPLE_ROWS]]
            delimiter = find_delimiter(first_lines, options).encode()
        lines = (_with_quoting(line, delimiter) if b'"' in line else line for line in chunk.data.split(b"\n"))
        yield chunk._replace(data=b"\n".join(lines))


def _with_quoting(line: bytes, delimiter: bytes) -> bytes:
    """Puts quotes around each cell that has a quote in it, and doubles the quotes inside, as CSV requires."""
    cells = line.removesuffix(b"\r").split(delimiter)
    return delimiter.join(b'"%s"' % cell.replace(b'"', b'""') if b'"' in cell else cell for cell in cells)


def are_integer_pairs(records: Sequence[Record]) -> bool:
    """Says whether lines such as `3,5`, split at their commas, could as well be one column with decimal commas."""
    rows = [record.cells for record in records if not record.blank]
    pairs = [cells for cells in rows if len(cells) == 2]
    if not pairs or not all(_DECIMAL_COMMA.fullmatch(",".join(cells)) for cells in rows):
        return False
    are_flags = all(cell in ("0", "1") for cells in pairs for cell in cells)
    if are_flags:  # 0,1 and 1,1 are far likelier two columns of labels than the decimals 0.1 and 1.1
        return False
    second_cells = [second for _, second in pairs]
    has_leading_zero = any(re.match(r"0\d", cell) for cell in second_cells)  # in 3,05 the 05 is hardly an integer
    has_bare_zero = "0" in second_cells  # 3,0 is hardly a decimal, since a spreadsheet writes that as 3
    return has_leading_zero or not has_bare_zero


def look_like_decimals(records: Sequence[Record]) -> bool:
    """Says whether lines such as `3,5`, split at their commas, show a sign of being one column of decimals."""
    rows = [record.cells for record in records if not record.blank]
    if any(len(cells) != 2 for cells in rows):  # a line with no comma is a number with no decimals
        return True
    # In -0,5 and in 3,05, one half is not how anybody writes an integer.
    if any(integer == "-0" or fraction.startswith("0") for integer, fraction in rows):
        return True
    return len(rows) > 1 and all(integer == "0" for integer, _ in rows)  # probabilities, as in 0,25 above 0,7
