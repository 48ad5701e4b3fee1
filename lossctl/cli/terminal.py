"""Standard output and standard error."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from lossctl.core.cleanup import undone_by
from lossctl.core.diagnostics import Diagnostic

if TYPE_CHECKING:
    from lossctl.report.console import Page
    from lossctl.report.progress import ProgressBar


def write(pieces: Iterable[bytes | memoryview]) -> None:
    """To standard output, as they are."""
    sys.stdout.flush()
    sys.stdout.buffer.writelines(pieces)
    sys.stdout.buffer.flush()


def write_json(document: Mapping[str, object]) -> None:
    from lossctl.report.documents import encode

    write(encode(document))


def show(page: Page) -> None:
    from lossctl.report import console

    console.show(page, sys.stdout)
    sys.stdout.flush()


def complain(diagnostics: Sequence[Diagnostic], notes: bool = False) -> None:
    """Warnings and errors, and the notes too if they have been shown nowhere else."""
    found = [diagnostic for diagnostic in diagnostics if notes or diagnostic.level != "note"]
    if found and sys.stderr.isatty():
        from lossctl.report import console

        console.show(
            console.Page(lambda width: [line for one in found for line in console.diagnostic_lines(one, width)]),
            sys.stderr,
        )
    elif found:
        from lossctl.core.messages import as_text

        print(*map(as_text, found), sep="\n", file=sys.stderr)
    sys.stderr.flush()


@contextmanager
def progress() -> Iterator[ProgressBar | None]:
    """A bar on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from lossctl.report.progress import ProgressBar

    bar = ProgressBar()
    with undone_by(bar.close):
        yield bar
