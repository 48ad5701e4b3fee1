"""Writes to standard output and standard error. rich is loaded only where something is laid out."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from lossctl.core.cleanup import undone_by
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, note

if TYPE_CHECKING:
    from lossctl.report.console import Page
    from lossctl.report.progress import ProgressBar


def write(pieces: Iterable[bytes | memoryview]) -> None:
    """Writes bytes to standard output, after any text that is waiting there."""
    sys.stdout.flush()
    sys.stdout.buffer.writelines(pieces)
    sys.stdout.buffer.flush()


def write_json(document: Mapping[str, object]) -> None:
    """Writes one JSON object to standard output."""
    from lossctl.report.documents import encode

    write(encode(document))


def show(page: Page) -> None:
    """Prints a page to standard output, laid out for the terminal's width."""
    from lossctl.report import console

    console.show(page, sys.stdout)
    sys.stdout.flush()


def print_diagnostics(diagnostics: Sequence[Diagnostic], with_notes: bool = False, after_a_page: bool = False) -> None:
    """Prints the warnings and errors to standard error, and the notes too if they have been shown nowhere else."""
    shown = [diagnostic for diagnostic in diagnostics if with_notes or diagnostic.level != "note"]
    if shown and sys.stderr.isatty():
        from lossctl.report import console

        if after_a_page:
            print(file=sys.stderr)
        console.show(console.diagnostics_page(shown), sys.stderr)
    elif shown:
        from lossctl.core.messages import as_text

        for diagnostic in shown:
            print(as_text(diagnostic), file=sys.stderr)
    sys.stderr.flush()


def print_beside_bare_output(diagnostics: Sequence[Diagnostic]) -> None:
    """Prints the warnings to standard error, and those notes that a bare result needs."""
    print_diagnostics([item for item in diagnostics if item.level != "note" or item.is_shown_in_pipes], with_notes=True)


def print_note(message: str) -> None:
    """Says on standard error how a guessed word was understood."""
    print_diagnostics([note(Code.USAGE, message)], with_notes=True)


@contextmanager
def progress() -> Iterator[ProgressBar | None]:
    """Gives a progress bar that is erased when the block ends, or None unless standard error is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from lossctl.report.progress import ProgressBar

    bar = ProgressBar()
    with undone_by(bar.close):
        yield bar
