"""The step table for slides, notes and notebooks. Users' text stays text in each."""

import io
import re
from collections.abc import Callable
from html import escape

from rich.console import Console
from rich.terminal_theme import DEFAULT_TERMINAL_THEME

from lossctl.core.result import Result
from lossctl.report.console import Cell, text
from lossctl.report.page import above_the_table, result_page, under_the_table
from lossctl.report.steps import step_cells

_WIDTH = 100


def _plain(cell: Cell) -> str:
    return (text(cell) if isinstance(cell, str) else cell).plain


def _parts(result: Result) -> tuple[str, list[list[str]], str]:
    """What stands above the table, its cells with the header first, and what stands under it."""
    cells, left_out = step_cells(result, _WIDTH)
    above, under = above_the_table(result, _WIDTH), [*left_out, *under_the_table(result, _WIDTH)]
    return (
        "\n".join(map(_plain, above)),
        [list(map(_plain, row)) for row in cells],
        "\n".join(map(_plain, under)).strip("\n"),
    )


def as_html(result: Result) -> str:
    """A fragment, as a notebook takes it."""
    above, cells, under = _parts(result)

    def cell(tag: str, content: str) -> str:
        weight = ";font-weight:bold;color:#0087d7" if content.startswith("▸") else ""
        return f'<{tag} style="text-align:right;padding:0.15em 0.7em{weight}">{escape(content)}</{tag}>'

    rows = ["".join(cell("td" if at else "th", content) for content in row) for at, row in enumerate(cells)]
    table = "".join(f"<tr>{row}</tr>\n" for row in rows)
    style = "border-collapse:collapse;font-variant-numeric:tabular-nums"
    return f'<pre>{escape(above)}</pre>\n<table style="{style}">\n{table}</table>\n<pre>{escape(under)}</pre>\n'


def as_markdown(result: Result) -> str:
    above, cells, under = _parts(result)
    rows = [[re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", content) for content in row] for row in cells]
    rows[1:1] = [["--:"] * len(row) for row in rows[:1]]
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", above + under)))
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return f"{fence}text\n{above}\n{fence}\n\n{table}\n{fence}text\n{under}\n{fence}\n"


def as_svg(result: Result) -> str:
    lines = list(result_page(result).lay_out(_WIDTH))
    console = Console(
        file=io.StringIO(), record=True, width=max(len(_plain(line)) for line in lines) + 2, force_jupyter=False
    )
    for line in lines:
        console.print(text(line) if isinstance(line, str) else line, no_wrap=True)
    svg = console.export_svg(title="", theme=DEFAULT_TERMINAL_THEME).replace("<svg ", '<svg xml:space="preserve" ', 1)
    return re.sub(
        r"@font-face \{[^}]*\}\s*(?=.*</style>)", "", svg, flags=re.DOTALL
    )  # it would fetch a font from the web


PAGES: dict[str, Callable[[Result], str]] = {
    ".svg": as_svg,
    ".md": as_markdown,
    ".html": lambda result: f'<!doctype html>\n<meta charset="utf-8">\n<title>{result.loss}</title>\n{as_html(result)}',
}
