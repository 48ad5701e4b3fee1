"""Excel workbooks. A sheet becomes text, so that its titles, blank rows and totals are read as in CSV."""

import csv
import io
import re
import zipfile
from collections.abc import Collection
from importlib.util import find_spec
from typing import Any

from lossctl.core import limits
from lossctl.core.codes import Code
from lossctl.core.errors import LossError, failure
from lossctl.core.options import Options
from lossctl.core.words import listed, quoted
from lossctl.read import names
from lossctl.read.cells import as_text
from lossctl.read.formats.csv.delimited import Delimited
from lossctl.read.options import ReadOptions
from lossctl.read.source import Source


def read_workbook(
    source: Source, archive: zipfile.ZipFile, options: ReadOptions, classes: Collection[str]
) -> Delimited:
    """The sheet that was named, or else the only one that holds a table of numbers, or one with usual names."""
    if find_spec("python_calamine") is None:
        raise failure(Code.UNREADABLE, f"{source.name} is a workbook, which needs: pip install python-calamine")
    from python_calamine import CalamineWorkbook

    _require_small(source.name, archive)
    book = CalamineWorkbook.from_filelike(source.seekable())
    titles = book.sheet_names

    def table(title: str) -> Delimited:
        name = f"{source.name}, sheet {quoted(title)}" if len(titles) > 1 else source.name
        rows = book.get_sheet_by_name(title).to_python(skip_empty_area=False)
        return Delimited(source.holding(name, _as_text(rows)), options, classes)

    if options.sheet is not None or len(titles) == 1:
        wanted = [title for title in titles if options.sheet is None or title.lower() == options.sheet.lower()]
        if not wanted:
            raise failure(
                Code.USAGE, f"{source.name} has no sheet {quoted(options.sheet or '')}; it has {listed(titles)}"
            )
        return table(wanted[0])
    tables: dict[str, Delimited | None] = {}
    for title in titles:
        try:
            found = table(title)
            if any(field.numeric for field in found.fields):
                tables[title] = found
        except LossError as error:
            if error.cause.fixes:
                tables[title] = None  # it may be the one, once it can be read
    fitting = [title for title, found in tables.items() if not found or sum(map(names.is_usual, found.names)) >= 2]
    if len(tables) == 1 or len(fitting) == 1:
        title = next(iter(fitting or tables))
        return tables[title] or table(title)
    fixes = (
        options.fix(f"read the sheet {quoted(title)}", Options.sheet, title) for title in (fitting or list(tables))[:8]
    )
    raise failure(Code.AMBIGUOUS_TABLE, f"{source.name} has the sheets {listed(titles)}; choose with --sheet", *fixes)


def _as_text(rows: list[list[Any]]) -> bytes:
    """One line for each row, so that a line's number is that of the row."""
    text = io.StringIO()
    cells = (
        [repr(cell) if isinstance(cell, float) and cell % 1 else " ".join(as_text(cell).split()) for cell in row]
        for row in rows
    )
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(row if any(row) else [] for row in cells)
    return text.getvalue().encode(errors="replace")


def _require_small(name: str, archive: zipfile.ZipFile) -> None:
    """A sheet is held in memory as the whole rectangle around its cells, however few they are."""
    too_large = failure(Code.TOO_LARGE, f"{name} is too large as a workbook; save the sheet as CSV")
    if sum(entry.file_size for entry in archive.infolist()) > limits.WORKBOOK_BYTES:
        raise too_large
    for entry in (entry for entry in archive.infolist() if "sheet" in entry.filename):
        rows = columns = 1
        with archive.open(entry) as sheet:
            tail = b""
            while piece := sheet.read(1 << 20):
                for letters, row in set(re.findall(rb' r="([A-Z]{2,9}|[A-Z](?=\d{6}))(\d{1,12})"', tail + piece)):
                    columns = max(columns, sum((letter - 64) * 26**at for at, letter in enumerate(letters[::-1])))
                    rows = max(rows, int(row))
                tail = piece[-32:]
        if rows * columns > limits.WORKBOOK_CELLS:
            raise too_large
