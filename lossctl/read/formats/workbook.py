"""Excel workbooks. A sheet's header and totals are found as a CSV file's are, but its cells keep their types."""

from collections.abc import Callable, Collection, Iterator
from itertools import islice
from typing import Any
from zipfile import ZipFile

from lossctl.core import limits
from lossctl.core.codes import Code
from lossctl.core.errors import LossError, failure
from lossctl.core.options import Options
from lossctl.core.words import listed, quoted
from lossctl.read import names
from lossctl.read.cells import StoredNumber, UncomputedFormula, as_text
from lossctl.read.container import SAMPLE_ROWS
from lossctl.read.formats.csv.dialect import dialect_of, take_sample
from lossctl.read.formats.csv.grid import Grid
from lossctl.read.formats.csv.records import Record
from lossctl.read.formats.workbook_xml import Survey, WorkbookXml
from lossctl.read.options import ReadOptions
from lossctl.read.source import Source

try:
    from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum
except ImportError:
    raise failure(
        Code.UNREADABLE, "reading a workbook needs python-calamine: pip install 'python-calamine>=0.12'"
    ) from None

_PIECE_ROWS = 2000  # only so many rows at a time are held a second time, as records
_OFFERED_SHEETS = 8  # each fix reads the workbook again, to show its value


class Sheet(Grid[list[Record]]):
    """The table on one sheet. A row's number serves as its line."""

    def __init__(self, name: str, rows: list[list[Any]], options: ReadOptions, classes: Collection[str]) -> None:
        """Finds the header and the columns in the first rows. `classes` are known to be labels, and so no header."""
        first_rows = islice((record for record in _records_of(rows, options) if record.cells), SAMPLE_ROWS)
        sample = take_sample(name, first_rows, options)
        dialect = dialect_of(sample, *sample.header_and_body(classes))
        body = (record for record in _records_of(rows, options) if record.line >= dialect.start)
        pieces = iter(lambda: list(islice(body, _PIECE_ROWS)), [])  # lists of records, until one comes back empty
        super().__init__(name, dialect, options, pieces)

    def records(self, piece: list[Record]) -> Iterator[Record]:
        """Yields the piece's records, without any remark that stands to the right of the named columns."""
        width = len(self.fields)
        for record in piece:
            # In CSV, an extra cell is an error, since it may have shifted the others. On a sheet, it shifts nothing.
            has_remark = self.named and any(record.cells[width:]) and any(record.cells[:width])
            yield record._replace(cells=record.cells[:width]) if has_remark else record

    def cells_at(self, piece: list[Record], line: int) -> list[str]:
        return piece[line - piece[0].line].cells

    def lines_like(self, header: Record, piece: list[Record]) -> list[int]:
        return [record.line for record in piece if record.cells == header.cells]


def read_workbook(source: Source, archive: ZipFile, options: ReadOptions, classes: Collection[str]) -> Sheet:
    """Opens the sheet that the user named, or else the visible one that holds the predictions."""
    if sum(entry.file_size for entry in archive.infolist()) > limits.WORKBOOK_BYTES:
        raise failure(Code.TOO_LARGE, f"{source.name} is too large as a workbook; save the sheet as CSV")
    book = CalamineWorkbook.from_filelike(source.open_seekable())
    xml = WorkbookXml(source.name, archive)
    worksheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    titles = [sheet.name for sheet in worksheets]
    visible = [sheet.name for sheet in worksheets if sheet.visible == SheetVisibleEnum.Visible] or titles
    if not titles:  # it has only charts
        raise failure(Code.UNREADABLE, f"{source.name} has no sheet with cells")

    def open_sheet(title: str) -> Sheet:
        name = f"{source.name}, sheet {quoted(title)}" if len(titles) > 1 else source.name
        return Sheet(name, _load_rows(name, book, xml, title), options, classes)

    if options.sheet is not None:
        return open_sheet(_title_like(options.sheet, titles, source.name))
    if len(visible) == 1:
        return open_sheet(visible[0])
    return _choose_sheet(source.name, _open_each(open_sheet, visible), options)


def _title_like(wanted: str, titles: list[str], workbook: str) -> str:
    """Returns the title that the user typed, in whatever case, and stops if no sheet has it."""
    for title in titles:
        if title.lower() == wanted.lower():
            return title
    raise failure(Code.USAGE, f"{workbook} has no sheet {quoted(wanted)}; it has {listed(titles)}")


def _open_each(open_sheet: Callable[[str], Sheet], titles: list[str]) -> dict[str, Sheet | LossError]:
    """Returns each sheet, or the error in opening it. A sheet of notes must not stop the run."""
    opened: dict[str, Sheet | LossError] = {}
    for title in titles:
        try:
            opened[title] = open_sheet(title)
        except LossError as error:
            opened[title] = error
    return opened


def _choose_sheet(name: str, opened: dict[str, Sheet | LossError], options: ReadOptions) -> Sheet:
    """Takes the only sheet with numbers or, among several, the only one with names such as y_true and y_pred."""
    with_numbers = [title for title, sheet in opened.items() if _may_hold_numbers(sheet)]
    with_known_names = [title for title in with_numbers if _may_have_known_names(opened[title])]
    candidates = with_known_names or with_numbers
    if len(candidates) != 1:
        offered = candidates[:_OFFERED_SHEETS]
        fixes = (options.fix(f"read the sheet {quoted(title)}", Options.sheet, title) for title in offered)
        message = f"{name} has the sheets {listed(list(opened))}; choose with --sheet"
        raise failure(Code.AMBIGUOUS_TABLE, message, *fixes)
    chosen = opened[candidates[0]]
    if isinstance(chosen, LossError):
        raise chosen
    return chosen


def _may_hold_numbers(sheet: Sheet | LossError) -> bool:
    """Says whether a sheet has a column of numbers, or might have if it could be opened."""
    if isinstance(sheet, LossError):  # an error with a fix, or a sheet that is too large, suggests a real table
        return bool(sheet.cause.fixes) or sheet.cause.code is Code.TOO_LARGE
    return any(field.numeric for field in sheet.fields)


def _may_have_known_names(sheet: Sheet | LossError) -> bool:
    """Says whether a sheet has two names such as y_true and y_pred. One that failed to open cannot be ruled out."""
    return isinstance(sheet, LossError) or sum(map(names.is_known_column_name, sheet.names)) >= 2


def _load_rows(name: str, book: CalamineWorkbook, xml: WorkbookXml, title: str) -> list[list[Any]]:
    """Returns a sheet's cells from A1 on, as Python's values. An empty cell is an empty string."""
    survey = xml.survey(title)
    # calamine holds the whole rectangle around the cells in memory, however few they are.
    if survey.height * survey.width > limits.WORKBOOK_CELLS:
        extent = f"{survey.height:,} rows and {survey.width:,} columns"
        raise failure(Code.TOO_LARGE, f"{name} is too large, with cells in {extent}; save the table alone, or as CSV")
    sheet = book.get_sheet_by_name(title, load_merged_cells=True)
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    _mark_uncomputed_formulas(rows, survey)
    _fill_merged_cells(rows, sheet.merged_cell_ranges)
    return rows


def _mark_uncomputed_formulas(rows: list[list[Any]], survey: Survey) -> None:
    """Puts a mark in the place of each formula with no result, which calamine takes for an empty cell."""
    # calamine trims such cells off the edges, so the rows are first padded to the sheet's true size.
    rows += [[] for _ in range(survey.height - len(rows))]
    width = max(survey.width, len(rows[0])) if rows else 0
    for cells in rows:
        cells += [""] * (width - len(cells))
    for row, column in survey.uncomputed:
        rows[row][column] = UncomputedFormula("=")


def _fill_merged_cells(rows: list[list[Any]], merged_ranges: Any) -> None:
    """Copies the value of a merged cell, such as a group's name, into each row that it spans, except blank rows."""
    for (top, left), (bottom, _right) in merged_ranges:
        for cells in rows[top + 1 : bottom + 1]:
            is_blank_row = cells.count("") == len(cells)
            if left < len(cells) and not is_blank_row:  # an empty merged cell may lie to the right of all the values
                cells[left] = rows[top][left]


def _records_of(rows: list[list[Any]], options: ReadOptions) -> Iterator[Record]:
    """Yields a record for each row. One that is empty, or that the user left out, has no cells."""
    skipped, dropped = options.skip_lines or 0, set(options.dropped_lines)
    for line, values in enumerate(rows, 1):
        cells = list(map(_cell_text, values))
        is_kept = any(cells) and line > skipped and line not in dropped
        yield Record(line, cells if is_kept else [])


def _cell_text(value: Any) -> str:
    """Returns a cell's value as text. Stored numbers and uncomputed formulas keep a type that marks them."""
    if isinstance(value, UncomputedFormula):
        return value
    if isinstance(value, str):
        return " ".join(value.split())  # a title may be wrapped over several lines
    if isinstance(value, CellError):
        return value.value
    if type(value) in (float, int):  # isinstance would take in True and False
        return StoredNumber(as_text(value))
    return as_text(value)
