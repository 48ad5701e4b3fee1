"""Diagnostics as text. This needs no rich, so a failing pipeline stays quick."""

import os
import re
import shlex
import sys
import textwrap
from collections.abc import Sequence

from lossctl.core.catalogue import CATALOGUE
from lossctl.core.diagnostics import Diagnostic, Fix
from lossctl.core.words import printable

Line = list[tuple[str, str]]  # pieces of text, each with its style

_STYLES = {"error": "bold red", "warning": "bold dark_orange3", "note": "bold deep_sky_blue3"}
_MARGIN = 11


def command(args: Sequence[str]) -> str:
    """The arguments as a command that can be pasted into a shell."""
    return " ".join(["lossctl", *map(_shell_word, args)])


def _shell_word(arg: str) -> str:
    if sys.platform == "win32":  # double quotes suit both cmd.exe and PowerShell
        return arg if re.fullmatch(r"[\w./\\:-]+", arg) else '"' + printable(arg).replace('"', '""') + '"'
    if printable(arg) == arg:
        return shlex.quote(arg) if not arg.startswith("=") else "'" + arg.replace("'", "'\"'\"'") + "'"
    safe = (chr(byte) if 32 <= byte < 127 and chr(byte) not in "'\\" else f"\\x{byte:02x}" for byte in os.fsencode(arg))
    return "$'" + "".join(safe) + "'"


def _gives(value: object) -> str:
    return f": gives {value:.8g}" if isinstance(value, float) else ""


def lines(found: Diagnostic, width: int | None = None, python: bool = False) -> list[Line]:
    """Prose is wrapped to `width`. Commands never are, so that they can be pasted."""

    def prose(text: str) -> str:
        return printable(_as_keywords(text) if python else text)

    def wrapped(head: str, style: str, text: str, indent: int, text_style: str = "") -> list[Line]:
        pieces = [prose(text)]
        if width:
            padded = " " * len(head) + pieces[0]
            pieces = textwrap.wrap(
                padded,
                max(width, 40),
                subsequent_indent=" " * indent,
                break_long_words=False,
                break_on_hyphens=False,
            )
            pieces[:1] = ["".join(pieces[:1])[len(head) :]]
        return [[(head, style), (pieces[0], text_style)], *([(piece, text_style)] for piece in pieces[1:])]

    def labelled(label: str, text: str) -> list[Line]:
        return wrapped(f"  {label}".ljust(_MARGIN), "dim", text, _MARGIN)

    def code(label: str, text: str) -> Line:
        return [(f"  {label}".ljust(_MARGIN), "dim"), (printable(text), "green4")]

    def of_fix(fix: Fix, first: bool) -> list[Line]:
        runnable = fix.call if python else fix.args and command(fix.args)
        shown = labelled("fix" if first else "or", fix.text + _gives(fix.value))
        if runnable:
            shown.append(code("", runnable))
        if fix.pytorch:
            shown.append(code("PyTorch", fix.pytorch))
        return shown

    style = "" if found.level == "note" else "bold"
    shown = wrapped(f"{found.level}[{found.code}]: ", _STYLES[found.level], found.message, 2, style)
    for label, text in found.details:
        shown.append([(f"  {label:<12} ", "dim"), (printable(text), "")])
    if found.level != "note" and (why := CATALOGUE[found.code].why):
        shown += labelled("why", why)
    for position, fix in enumerate(found.fixes):
        shown += of_fix(fix, not position)
    return shown


def as_text(found: Diagnostic, python: bool = False) -> str:
    return "\n".join("".join(text for text, _ in line) for line in lines(found, None, python))


def as_python(found: Diagnostic) -> str:
    """As text, with flags worded as keywords."""
    return as_text(found, python=True)


def _as_keywords(text: str) -> str:
    def keyword(match: re.Match[str]) -> str:
        name = match[1].replace("-", "_")
        return "from_" if name == "from" else name

    text = text.replace("--from probs", 'from_="probs"').replace("--force", "force=True")
    return re.sub(r"(?<![\w'-])--([a-z][a-z-]*)", keyword, text)
