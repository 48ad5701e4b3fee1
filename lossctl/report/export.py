"""The step table for slides, notes and notebooks. Users' text stays text in each."""

import io
import re
from collections.abc import Callable
from html import escape
from typing import NamedTuple

from rich.console import Console
from rich.terminal_theme import DEFAULT_TERMINAL_THEME

from lossctl.core.result import Result
from lossctl.core.scorecard import Scorecard
from lossctl.report import scorecard
from lossctl.report.console import GAP, Cell, Page, as_text
from lossctl.report.page import above_the_table, result_page, under_the_table
from lossctl.report.steps import PICK_MARK, step_cells

_WIDTH = 100  # characters, which fit a slide or a notebook's cell


def _unstyled(cell: Cell) -> str:
    return as_text(cell).plain


class Sheet(NamedTuple):
    """A page with one table in it. `cells` has the header first."""

    title: str
    above: str
    cells: list[list[str]]
    under: str
    page: Page


def sheet_of(shown: Result | Scorecard, digits: int = 4) -> Sheet:
    """Splits the page of a loss or a scorecard into its table's cells, and the text above and under that."""
    if isinstance(shown, Scorecard):
        title, page = "lossctl", scorecard.scorecard_page(shown, digits)
        cells = scorecard.table_cells(shown, digits, shown.targets)
        above, under = scorecard.above_the_table(shown, _WIDTH), scorecard.under_the_table(shown, digits, _WIDTH)
    else:
        title, page = shown.loss, result_page(shown)
        cells, left_out = step_cells(shown, _WIDTH)
        above, under = above_the_table(shown, _WIDTH), [*left_out, *under_the_table(shown, _WIDTH)]
    unstyled_cells = [list(map(_unstyled, row)) for row in cells]
    text_above, text_under = "\n".join(map(_unstyled, above)), "\n".join(map(_unstyled, under))
    return Sheet(title, text_above, unstyled_cells, text_under.strip("\n"), page)


def as_html(sheet: Sheet) -> str:
    """Returns the page as a fragment of HTML, as a notebook takes it."""

    def cell(tag: str, content: str) -> str:
        weight = ";font-weight:bold;color:#0087d7" if content.startswith(PICK_MARK) else ""
        return f'<{tag} style="text-align:right;padding:0.15em 0.7em{weight}">{escape(content)}</{tag}>'

    table = ""
    for number, row in enumerate(sheet.cells):
        tag = "th" if number == 0 else "td"
        table += f"<tr>{''.join(cell(tag, content) for content in row)}</tr>\n"
    style = "border-collapse:collapse;font-variant-numeric:tabular-nums"
    above, under = escape(sheet.above), escape(sheet.under)
    return f'<pre>{above}</pre>\n<table style="{style}">\n{table}</table>\n<pre>{under}</pre>\n'


def as_markdown(sheet: Sheet) -> str:
    """Returns the page as a Markdown table between two blocks of plain text."""
    above, under = sheet.above, sheet.under
    markup = r"([\\`*_\[\]<>|&~$])"  # each of these gets a backslash
    rows = [[re.sub(markup, r"\\\1", content) for content in row] for row in sheet.cells]
    if rows:
        rows.insert(1, ["--:"] * len(rows[0]))  # every column is aligned to the right
    most_backticks = max(map(len, re.findall("`*", above + under)))
    fence = "`" * max(3, most_backticks + 1)  # so that no text of the user's can close it
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return f"{fence}text\n{above}\n{fence}\n\n{table}\n{fence}text\n{under}\n{fence}\n"


def as_svg(sheet: Sheet) -> str:
    """Returns the page as a picture of a terminal."""
    lines = list(sheet.page.lay_out(_WIDTH))
    longest_line = max(len(_unstyled(line)) for line in lines)
    console = Console(file=io.StringIO(), record=True, width=longest_line + GAP, force_jupyter=False)
    for line in lines:
        console.print(as_text(line), no_wrap=True)
    svg = console.export_svg(title="", theme=DEFAULT_TERMINAL_THEME)
    svg = svg.replace("<svg ", '<svg xml:space="preserve" ', 1)  # spaces align the columns
    web_fonts = r"@font-face \{[^}]*\}\s*(?=.*</style>)"  # a viewer would fetch these
    return re.sub(web_fonts, "", svg, flags=re.DOTALL)


PAGES: dict[str, Callable[[Sheet], str]] = {
    ".svg": as_svg,
    ".md": as_markdown,
    ".html": lambda sheet: f'<!doctype html>\n<meta charset="utf-8">\n<title>{sheet.title}</title>\n{as_html(sheet)}',
}
