"""Printing with rich. Users' text goes in as Text, so it is never read as markup."""

import io
import math
from collections.abc import Callable, Iterable, Sequence
from typing import IO

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from lossctl.core import messages
from lossctl.core.diagnostics import Diagnostic
from lossctl.core.words import printable

Cell = str | Text
GAP = 2  # spaces between two columns
HUGE = 1e9  # from here on, a number is written with an exponent
_NARROWEST_PROSE = 30  # characters: narrower text is harder to read than text that runs over
_EIGHTHS = ("", "▏", "▎", "▍", "▌", "▋", "▊", "▉")


class Page:
    """Lines laid out for the width at hand. One that is still too long is not wrapped, so no number is cut."""

    def __init__(self, lay_out: Callable[[int], Iterable[Cell]]) -> None:
        self.lay_out = lay_out

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for line in self.lay_out(options.max_width):
            yield from as_text(line).render(console, end="\n")


def show(page: Page, file: IO[str]) -> None:
    """Prints a page to a file, in the terminal's width and with its colours if the file is a terminal."""
    console = Console(file=file, highlight=False)
    if console.legacy_windows:  # it takes no escape codes, so rich must write to it itself
        console.print(page, crop=False)
        return
    with console.capture() as captured:
        console.print(page, crop=False)
    file.write(captured.get())


def as_html(page: Page) -> str:
    """Returns a page as preformatted HTML with its colours, for a notebook."""
    console = Console(file=io.StringIO(), record=True, width=100, force_jupyter=False)
    console.print(page, crop=False)
    return console.export_html(inline_styles=True, code_format='<pre style="line-height:1.3">{code}</pre>')


def text(content: str, style: str = "") -> Text:
    """Returns styled text in which nothing is read as markup, and nothing can act on a terminal."""
    return Text.assemble((printable(content), style))


def as_text(cell: Cell) -> Text:
    return cell if isinstance(cell, Text) else text(cell)


def prose(content: str, width: int, style: str = "", indent: str = "") -> list[Text]:
    """Wraps text to the width, and returns its lines, each of which starts with `indent`."""
    import textwrap

    lines = textwrap.wrap(
        printable(content),
        max(width, _NARROWEST_PROSE),
        initial_indent=indent,
        subsequent_indent=indent,
        break_on_hyphens=False,
    )
    return [text(line, style) for line in lines]


def footnote(content: str, width: int) -> list[Text]:
    """Wraps a quiet remark that stands under a table."""
    return prose(content, width, "dim", indent=" ")


def note_lines(diagnostics: Sequence[Diagnostic], width: int) -> list[Text]:
    """Lays out each note among the diagnostics as one quiet sentence."""
    notes = [diagnostic for diagnostic in diagnostics if diagnostic.level == "note"]
    return [line for note in notes for line in prose(f"note: {note.message}", width, "dim")]


def diagnostic_lines(diagnostic: Diagnostic, width: int) -> list[Text]:
    """Lays out a diagnostic with its fixes, in colour."""
    return [Text.assemble(*line) for line in messages.lines(diagnostic, width)]


def diagnostics_page(diagnostics: Sequence[Diagnostic]) -> Page:
    """Lays out several diagnostics, one after the other."""
    return Page(lambda width: [line for diagnostic in diagnostics for line in diagnostic_lines(diagnostic, width)])


def number(value: float, digits: int) -> str:
    """Writes a number with `digits` decimals, or with an exponent where that would show only zeros or run very long."""
    would_vanish = digits > 0 and 0 < abs(value) < 10.0**-digits / 2
    is_huge = HUGE <= abs(value) < math.inf
    if would_vanish or is_huge:
        return f"{value:.{max(digits - 1, 0)}e}"
    return f"{value + 0.0:.{digits}f}"  # adding 0.0 turns -0.0 into 0.0


def signed_number(value: float, digits: int) -> str:
    """Writes a difference, with a plus sign if it is above 0."""
    return f"+{number(value, digits)}" if value > 0 else number(value, digits)


def widths(rows: Sequence[Sequence[Cell]]) -> list[int]:
    """Returns the width of each column, which is that of its widest cell on a terminal."""
    return [max(map(_cell_width, column)) for column in zip(*rows)]


def _cell_width(cell: Cell) -> int:
    return cell_len(printable(cell) if isinstance(cell, str) else cell.plain)


def grid_width(rows: Sequence[Sequence[Cell]]) -> int:
    """Returns how wide `grid` lays these rows out, with its usual indent."""
    return sum(width + GAP for width in widths(rows)) - 1


def grid(rows: Sequence[Sequence[Cell]], align: str, header: bool = False, indent: str = " ") -> list[Text]:
    """Lays out rows of cells in columns. `align` has a character for each column: < for left, and > for right.

    With `header`, the first row is bold and gets a rule under it.
    """
    column_widths = widths(rows)
    lines = []
    for position, row in enumerate(rows):
        style = "bold" if header and position == 0 else ""
        cells = [cell.copy() if isinstance(cell, Text) else text(cell, style) for cell in row]
        for cell, column_width, side in zip(cells, column_widths, align):
            if side == "<":
                cell.pad_right(column_width - cell.cell_len)
            else:
                cell.pad_left(column_width - cell.cell_len)
        line = Text(indent) + Text(" " * GAP).join(cells)
        line.rstrip()
        lines.append(line)
    if header:
        lines.insert(1, text(indent + "─" * (grid_width(rows) - 1), "dim"))
    return lines


def bar(share: float, width: int) -> Text:
    """Draws a bar that is `width` characters long at a share of 1. Any share above 0 shows at least a sliver."""
    eighths = round(min(max(share, 0), 1) * width * 8) if math.isfinite(share) else 0
    if share > 0:
        eighths = max(eighths, 1)
    full_blocks, rest = divmod(eighths, 8)
    return text("█" * full_blocks + _EIGHTHS[rest], "deep_sky_blue3")
