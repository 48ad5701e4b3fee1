"""Tells a table's titles, its header and its data apart."""

from collections.abc import Collection, Sequence
from itertools import dropwhile
from typing import NamedTuple

from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.options import Options
from lossctl.core.words import quoted
from lossctl.read import names
from lossctl.read.cells import MISSING, normalized_name
from lossctl.read.formats.csv.decimal_mark import possible_marks
from lossctl.read.formats.csv.kinds import JUDGED_COLUMNS, has_fraction, looks_numeric
from lossctl.read.formats.csv.records import Record
from lossctl.read.options import ReadOptions

LAST_ROWS = 8  # the last rows of a sample: they lie below any title, and are enough to outvote a typo
_SHOWN_CELLS = 6


class Sample(NamedTuple):
    """The first records of a file, in which the header is looked for."""

    name: str
    records: list[Record]
    width: int  # the usual number of cells in a row
    number_columns: list[int]
    options: ReadOptions

    def header_and_body(self, classes: Collection[str]) -> tuple[Record | None, list[Record]]:
        """Returns the header, if there is one, and the rows of data. `classes` are names known to be labels.

        The body starts at the first record that looks like data, and the header is usually among those above it.
        """
        above, body = self._split_at_first_data()
        candidates = self._possible_headers(above)
        if self.options.header is False:  # with --no-header, what looks like a header is the first row of data
            full_rows = [record for record in _without_comments(candidates) if self._is_full(record)]
            return None, (self._starting_at(full_rows[0]) if full_rows else body)

        # A header that looks like data is the body's first row: 0,1,2 above numbers, or any words above words.
        if body and self.number_columns and self._first_number_row_is_header(candidates, body):
            return body[0], body[1:]
        # Above words, only a header such as `,species` stands out from the rows, by its empty cell.
        if body and not self.number_columns and not any(map(self._is_header_over_an_index, candidates)):
            body = self._below_titles(body)
            if self.options.header or self._first_text_row_is_header(body, classes):
                return body[0], body[1:]

        header = self._choose_header(candidates, body)
        damaged_row = self._first_damaged_row(above, header)  # kept, so that it is reported and not silently lost
        return header, (self._starting_at(damaged_row) if damaged_row else body)

    def _split_at_first_data(self) -> tuple[list[Record], list[Record]]:
        """Returns the records above the first one that looks like data, and the rest."""
        for position, record in enumerate(self.records):
            if self._is_data(record):
                return self.records[:position], self.records[position:]
        return self.records, []

    def _first_damaged_row(self, above: list[Record], header: Record | None) -> Record | None:
        """Among the records above the first sound row, finds the first that is data with missing or mistyped cells."""
        records = _without_comments(above)
        if header:  # no title stands below the header
            return next((record for record in records if record.line > header.line), None)
        return next(filter(self._is_damaged_row, records), None)

    def counts_from_zero(self, record: Record) -> bool:
        """Says whether the record's numbers are 0, 1, 2 and so on, as pandas names columns that have no names."""
        cells = self._number_cells(record)
        if cells and cells[0] == "":  # pandas gives its index no name
            cells = cells[1:]
        return bool(cells) and all(cell == str(position) for position, cell in enumerate(cells))

    def _starting_at(self, record: Record) -> list[Record]:
        return self.records[self.records.index(record) :]

    def _is_full(self, record: Record) -> bool:
        return len(record.cells) == self.width

    def _number_cells(self, record: Record) -> list[str]:
        """Returns the record's cells in the columns that hold numbers."""
        return [record.cells[column] for column in self.number_columns if column < len(record.cells)]

    def _is_data(self, record: Record) -> bool:
        """Says whether the record looks like the rows further down, and so is no title."""
        return self._is_row_of_numbers(record) if self.number_columns else self._is_row_of_text(record)

    def _is_row_of_text(self, record: Record) -> bool:
        """Tells a row of a table with no numbers from a comment, and from a title with padding, as in `Results,,`."""
        usually_filled = max(map(_count_filled_cells, self.records[-LAST_ROWS:]))
        is_mostly_filled = _count_filled_cells(record) > usually_filled / 2
        return self._is_full(record) and is_mostly_filled and not record.commented

    def _is_row_of_numbers(self, record: Record) -> bool:
        """Says whether the record has numbers where the table does. A row with a slip in it counts too."""
        present = [cell for cell in self._number_cells(record)[:JUDGED_COLUMNS] if cell not in MISSING]
        has_about_the_width = abs(len(record.cells) - self.width) <= 1  # a separator may have been lost or added
        if not present or not has_about_the_width:
            return False
        is_full = self._is_full(record)
        if all(map(looks_numeric, present)):
            return is_full or not record.commented  # a full row is data even if it starts with #, as an id may
        # Decimals beside words make a row with a typo, unless a word is a column's name, as in `label,0.0,1.0`.
        return is_full and any(map(has_fraction, present)) and not _count_known_names(record)

    def _is_damaged_row(self, record: Record) -> bool:
        """Says whether a record at the top of a table with no header is a row with a fault, and not a title."""
        is_all_numbers = all(map(possible_marks, record.cells))
        if is_all_numbers:  # a title would have words, so this is a row with too few cells or too many
            return True
        # A spreadsheet pads a title to the table's width, as in `My results,,`. But `a.png,,` is a row with gaps.
        first_column_holds_text = 0 not in self.number_columns
        could_be_an_id = first_column_holds_text and " " not in record.cells[0]
        is_padded_title = self.width > 1 and not any(record.cells[1:]) and not could_be_an_id
        return self._is_full(record) and not is_padded_title

    def _possible_headers(self, above: list[Record]) -> list[Record]:
        """Returns those records above the data that could name its columns."""
        candidates = [record for record in above if self._has_names(record) and self._fits_as_header(record)]
        # --header says that there is a header. So a full row will do, even with no names above the columns of numbers.
        if self.options.header and not candidates:
            for record in above:
                if self._is_full(record) and any(record.cells[1:]):
                    return [record]
        return candidates

    def _has_names(self, record: Record) -> bool:
        """Says whether the record has words where a header must: above the numbers, if there are any."""
        if self.number_columns and self._is_full(record):
            names_a_number_column = any(cell not in MISSING for cell in self._number_cells(record))
            return names_a_number_column or self._is_header_over_an_index(record)
        return any(cell not in MISSING for cell in record.cells)

    def _fits_as_header(self, record: Record) -> bool:
        """Says whether the record has about as many names as the table has columns."""
        rows_end_in_a_separator = not self.records[-1].cells[-1]
        fills_only_its_first_cell = len(record.cells) > 1 and not any(record.cells[1:])
        # `Results,,` is a title with padding. But where the rows are like `0.3,`, the header is like `score,`.
        if fills_only_its_first_cell and self.width > 1 and not rows_end_in_a_separator:
            return False
        if len(record.cells) == self.width - 1:  # a header is one cell short if the rows have an extra cell at one end
            return rows_end_in_a_separator or self._has_row_names(header=record)
        return len(record.cells) >= self.width and _count_filled_cells(record) <= self.width

    def _has_row_names(self, header: Record) -> bool:
        """Says whether the first column could be the row names of R's write.table, which have no header cell."""
        # A single row cannot show that it has a row name. Then the header must prove itself by a name such as `label`.
        if len(self.records) <= 2 and not _count_known_names(header):
            return False
        if self.width == 2 and all(map(_is_integer, self.records[-1].cells)):
            return True  # 3,5 is a row name and a value, or else one decimal. Either way, a header of one name fits.
        first_cells = [record.cells[0] for record in self.records if self._is_full(record)]
        are_distinct = len(set(first_cells)) == len(first_cells)
        return are_distinct and not has_fraction(first_cells[-1])  # decimals are distinct too, but are data

    def _is_header_over_an_index(self, record: Record) -> bool:
        """Says whether the record is a header such as `,0` or `,species`, in which pandas gives its index no name.

        It has to be told from a row of data whose first cell is missing, such as `,cat`.
        """
        if not self._is_full(record) or record.cells[0] or record.blank:
            return False
        titles = list(dropwhile(lambda cell: not cell, record.cells))
        first_titled_column = self.width - len(titles)  # an index of several levels has a column for each
        rows_below = [row.cells for row in self.records if row.line > record.line and self._is_full(row)]
        index = [cells[first_titled_column - 1] for cells in rows_below]
        if not index or "" in index:  # an index has no gaps
            return False
        if titles[0] == "0" or any(map(names.is_known_column_name, titles)):  # pandas calls an unnamed column 0
            return True
        title_is_a_value = any(cells[first_titled_column] == titles[0] for cells in rows_below)  # as `cat` would be
        return not title_is_a_value and not any(map(has_fraction, index))  # decimals are data, and no index

    def _first_number_row_is_header(self, candidates: list[Record], body: list[Record]) -> bool:
        """Says whether the body's first row is the header. `candidates` are the possible headers above it."""
        candidates = _without_comments(candidates)
        if self.options.header and not candidates:  # --header says that there is one, and no other line will do
            return True
        has_a_better_header = any(map(self._names_every_column, candidates))
        return not has_a_better_header and self._is_numbered_header(body[0], body[1:])

    def _names_every_column(self, record: Record) -> bool:
        """Says whether the record has a name for each column, except perhaps for an index in front."""
        if not self._is_full(record) or not all(record.cells[1:]):
            return False
        # A title with one comma in it has two cells too. So of only two names, one must be known, as `label` is.
        return self.width > 2 or _count_known_names(record) > 0

    def _is_numbered_header(self, first: Record, below: list[Record]) -> bool:
        """Says whether a row with integers over the columns of numbers is their header, and not data."""
        has_only_integers = all(_is_integer(cell) for cell in self._number_cells(first) if cell)
        if not below or not has_only_integers:
            return False
        words = [cell for cell in first.cells if cell and not _is_integer(cell)]
        if words:  # `0,1,label` is a header, and `0,1,cat` is data
            return all(map(names.is_known_column_name, words))
        if not first.cells[0] and self.width > 1:  # `,3,7` is a header over an index, or a row with a missing cell
            names_are_distinct = len(set(first.cells)) == len(first.cells)
            index_has_no_gaps = all(row.cells[0] for row in below)
            return names_are_distinct and index_has_no_gaps
        # `0,1,2` stands out as a header above decimals. Above integers, it is a row like any other.
        return self.counts_from_zero(first) and any(has_fraction(cell) for row in below for cell in row.cells)

    def _below_titles(self, body: list[Record]) -> list[Record]:
        """Drops the titles of a single column of text: lines with spaces that stand above a name such as `label`."""
        if self.width > 1:
            return body
        while len(body) > 2 and " " in body[0].cells[0] and _count_known_names(body[1]):  # a header and a row must stay
            body = body[1:]
        return body

    def _first_text_row_is_header(self, body: list[Record], classes: Collection[str]) -> bool:
        """Says whether the first row of a table with no numbers is its header.

        It is data if it has one of the `classes`, or a cell that comes again in its column. Otherwise it is the header
        if something sets it apart from the rows below.
        """
        first = body[0]
        rows_below = [row.cells for row in body[1:] if self._is_full(row)]
        columns = list(zip(*rows_below))
        class_names = set(map(normalized_name, classes))
        comes_again = any(cell in column for cell, column in zip(first.cells, columns))
        if comes_again or _has_a_class(first.cells, class_names):
            return False
        others_repeat = any(len(set(column)) <= len(column) / 2 for column in columns)  # `animal` over cat, cat, …
        next_row_has_a_class = bool(rows_below) and _has_a_class(rows_below[0], class_names)
        has_a_known_name = _count_known_names(first) > 0  # such as `label`
        return others_repeat or next_row_has_a_class or has_a_known_name

    def _choose_header(self, candidates: list[Record], body: list[Record]) -> Record | None:
        """Returns the candidate nearest to the data, and a comment only if there is no other. Stops at a tie."""
        if not candidates:
            return None
        headers = self._without_mistyped_rows(candidates, body)
        uncommented = _without_comments(headers)
        if not uncommented:
            return headers[-1]
        if len(uncommented) == 1:
            return uncommented[0]
        # The last two are a title and the header, or else the header and a row of units.
        upper, lower = uncommented[-2:]
        upper_is_a_title = _count_known_names(lower) > _count_known_names(upper) or len(lower.cells) > len(upper.cells)
        if upper_is_a_title:
            return lower
        raise failure(
            Code.AMBIGUOUS_TABLE,
            f"{self.name} has two lines that could be its header: line {lower.line} "
            f"({quoted(', '.join(lower.cells[:_SHOWN_CELLS]))}) may be a row of units, or the header under a title",
            self.options.fix_by_dropping(lower.line),
            self.options.fix(f"line {lower.line} is the header", Options.skip_lines, lower.line - 1),
        )

    def _without_mistyped_rows(self, candidates: list[Record], body: list[Record]) -> list[Record]:
        """Drops the candidates below the topmost that are rows of data, with a typo in place of a number."""
        topmost, *others = candidates
        others = [record for record in others if not self._repeats_a_text_value(record, body)]
        # With a name such as `label`, the topmost is the header, so a candidate with mostly numbers is data. Without
        # one, it may be a title, and a line such as `animal,0,1,truth` below it may be the header.
        if _count_known_names(topmost):
            others = [record for record in others if not self._is_mostly_numbers(record)]
        return [topmost, *others]

    def _is_mostly_numbers(self, record: Record) -> bool:
        """Says whether a record has numbers in most of the columns of numbers, and no name such as `label`."""
        cells = self._number_cells(record)
        numbers = [cell for cell in cells if possible_marks(cell)]
        return len(numbers) > len(cells) / 2 and not _count_known_names(record)

    def _repeats_a_text_value(self, record: Record, body: list[Record]) -> bool:
        """Says whether one of the record's cells comes again in its column of text. Then it is a row of data."""
        if _count_known_names(record):  # a name such as `label` outweighs that
            return False
        rows = [row.cells for row in body if len(row.cells) == len(record.cells) and self._is_data(row)]
        for column, cell in enumerate(record.cells[:JUDGED_COLUMNS]):
            if cell and column not in self.number_columns and any(cells[column] == cell for cells in rows):
                return True
        return False


def _without_comments(records: list[Record]) -> list[Record]:
    return [record for record in records if not record.commented]


def _count_filled_cells(record: Record) -> int:
    return sum(map(bool, record.cells))


def _count_known_names(record: Record) -> int:
    """Counts the cells that are names such as label, y_pred and id."""
    return sum(map(names.is_known_column_name, record.cells[:JUDGED_COLUMNS]))


def _has_a_class(cells: Sequence[str], normalized_classes: set[str]) -> bool:
    return any(normalized_name(cell) in normalized_classes for cell in cells)


def _is_integer(cell: str) -> bool:
    return cell.lstrip("-").isdecimal()
