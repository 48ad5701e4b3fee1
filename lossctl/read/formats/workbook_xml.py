"""Finds in a workbook's XML what calamine does not report: a sheet's size before it is loaded, and its formulas."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree
from zipfile import ZipFile

from lossctl.core.codes import Code
from lossctl.core.errors import failure

# A cell is written as <c r="B2" t="n"><f>A2*2</f><v>3</v></c>. One that only has a style has nothing inside.
_CELL = rb"""<(?:\w+:)?c\b(?=[^<>]*?\sr=["'](?P<letters>[A-Z]{1,7})(?P<row>[1-9]\d{0,9})["'])"""
_FILLED_CELL = re.compile(_CELL + rb"[^<>]*(?<!/)>\s*<(?!/)")
_FORMULA = re.compile(
    _CELL
    + rb"(?P<attributes>[^<>]*)>\s*<(?:\w+:)?f\b[^<>]*(?:/>|>[^<]*</[\w:]+>)\s*(?:<[\w:]+[^<>]*>(?P<result>[^<]*))?"
)
_FORMULA_TAG = re.compile(rb"[<:]f[\s>/]")
_PIECE_BYTES = 1 << 20


class Survey(NamedTuple):
    """What is known of a sheet before it is loaded."""

    height: int
    width: int
    uncomputed: list[tuple[int, int]]  # the row and column, from 0, of each formula that has no result


class WorkbookXml:
    def __init__(self, name: str, archive: ZipFile) -> None:
        """Reads the workbook's table of contents, to find which entry of the zip file has each sheet."""
        self._name, self._archive = name, archive
        # Some programs write the entries' names with backslashes, or in another case.
        self._entries = {entry.replace("\\", "/").lower(): entry for entry in archive.namelist()}
        book, links = self._parse("xl/workbook.xml"), self._parse("xl/_rels/workbook.xml.rels")
        path_by_link_id = {link.get("Id"): link.get("Target", "") for link in links}
        self._sheet_paths = {}
        for sheet in book.iterfind("{*}sheets/{*}sheet"):  # {*} is any namespace
            link_id = next((value for key, value in sheet.items() if key.endswith("}id")), None)
            relative_path = path_by_link_id.get(link_id, "").removeprefix("/").removeprefix("xl/")
            self._sheet_paths[sheet.get("name")] = f"xl/{relative_path}"
        # A library that cannot compute formulas asks the spreadsheet program to do so when it opens the file.
        settings = book.iterfind("{*}calcPr")
        self._awaits_computing = any(setting.get("fullCalcOnLoad") in ("1", "true") for setting in settings)

    def survey(self, title: str) -> Survey:
        """Scans a sheet's XML for its size, and for the formulas that were never computed."""
        height = width = 0
        uncomputed = []
        zeros = defaultdict(list)  # for each column, the cells whose formula has the result 0
        computed_columns = set()  # those in which a formula has any other result
        path = self._sheet_paths.get(title, title)  # for an unknown title, `_entry` then says "it has no <title>"
        for piece in self._pieces(path):
            last_row, last_column = _extent(piece)
            height, width = max(height, last_row), max(width, last_column)
            for row, column, result in _formulas(piece):
                if result is None:
                    uncomputed.append((row, column))
                elif result == b"0":
                    zeros[column].append((row, column))
                else:
                    computed_columns.add(column)
        # XlsxWriter stores 0 in place of an unknown result. So a column whose formulas all give 0 was never computed.
        if self._awaits_computing:
            for column in zeros.keys() - computed_columns:
                uncomputed += zeros[column]
        return Survey(height, width, uncomputed)

    def _pieces(self, path: str) -> Iterator[bytes]:
        """Yields a sheet's XML in pieces, none of which ends inside a row."""
        pending: list[bytes] = []
        with self._archive.open(self._entry(path)) as file:
            while piece := file.read(_PIECE_BYTES):
                complete_rows, end_of_row, rest = piece.rpartition(b"row><")  # as in </row><row>
                if end_of_row:
                    yield b"".join([*pending, complete_rows])
                    pending = [b"<"]  # the start of the next tag, which the split took away
                pending.append(rest)
        yield b"".join(pending)

    def _parse(self, path: str) -> ElementTree.Element:
        try:
            return ElementTree.fromstring(self._archive.read(self._entry(path)))
        except (ElementTree.ParseError, LookupError, ValueError) as error:  # the last two for an unknown encoding
            raise failure(Code.UNREADABLE, f"cannot read {self._name}: {error}") from None

    def _entry(self, path: str) -> str:
        if path.lower() not in self._entries:
            raise failure(Code.UNREADABLE, f"cannot read {self._name}: it has no {path}")
        return self._entries[path.lower()]


def _extent(xml: bytes) -> tuple[int, int]:
    """Returns the highest row and the highest column, from 1, that have a filled cell. Both are 0 if there is none."""
    addresses = _FILLED_CELL.findall(xml)  # such as (b"B", b"2")
    if not addresses:
        return 0, 0
    column_letters, row_numbers = zip(*addresses)
    return max(map(int, set(row_numbers))), max(map(_column_number, set(column_letters)))


def _formulas(xml: bytes) -> Iterator[tuple[int, int, bytes | None]]:
    """Yields each formula's row and column, from 0, and its stored result, which is None if it has none."""
    if not _FORMULA_TAG.search(xml):  # much quicker than the full pattern
        return
    for formula in _FORMULA.finditer(xml):
        result = (formula["result"] or b"").strip()
        has_result = result or b"str" in formula["attributes"].lower()  # a formula of the type str may give ""
        yield int(formula["row"]) - 1, _column_number(formula["letters"]) - 1, result if has_result else None


def _column_number(letters: bytes) -> int:
    """Counts as a spreadsheet does: A is 1, Z is 26, and AA is 27."""
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number
