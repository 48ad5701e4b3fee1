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

StyledLine = list[tuple[str, str]]  # pieces of text, each with its style

_STYLES = {"error": "bold red", "warning": "bold dark_orange3", "note": "bold deep_sky_blue3"}
_MARGIN = 11  # the column at which the text beside "why" and "fix" starts
_NARROWEST = 40  # prose is never wrapped to fewer columns


def command(args: Sequence[str]) -> str:
    """Returns the arguments as a lossctl command that can be pasted into a shell."""
    return " ".join(["lossctl", *map(_shell_word, args)])


def _shell_word(arg: str) -> str:
    """Quotes one argument so that the shell passes it on unchanged."""
    if sys.platform == "win32":
        return _windows_word(arg)
    if printable(arg) != arg:  # only $'…' quotes can spell out a control character
        return "$'" + "".join(map(_escaped_byte, os.fsencode(arg))) + "'"
    if arg.startswith("="):  # zsh expands a leading =, which shlex does not quote
        return "'" + arg.replace("'", "'\"'\"'") + "'"
    return shlex.quote(arg)


def _windows_word(arg: str) -> str:
    """Puts an argument in double quotes if it needs any, since those suit both cmd.exe and PowerShell."""
    if re.fullmatch(r"[\w./\\:-]+", arg):
        return arg
    return '"' + printable(arg).replace('"', '""') + '"'


def _escaped_byte(byte: int) -> str:
    """Writes one byte as it may stand inside the shell's $'…' quotes."""
    character = chr(byte)
    is_safe = character.isascii() and character.isprintable() and character not in "'\\"
    return character if is_safe else f"\\x{byte:02x}"


def lines(diagnostic: Diagnostic, width: int | None = None, python: bool = False) -> list[StyledLine]:
    """Lays out a diagnostic: its message, its details, why it matters, and its fixes.

    Prose is wrapped to `width`, if there is one. With `python`, options and fixes are written as in the Python API.
    """
    reword = _as_keywords if python else str  # `str` leaves a text as it is
    styled = _message_lines(diagnostic, reword(diagnostic.message), width)
    for label, text in diagnostic.details:
        styled.append([(f"  {label:<12} ", "dim"), (printable(text), "")])
    why = CATALOGUE[diagnostic.code].why
    if why and diagnostic.level != "note":
        styled += _prose_lines("why", reword(why), width)
    for position, fix in enumerate(diagnostic.fixes):
        label = "fix" if position == 0 else "or"
        styled += _prose_lines(label, reword(_text_with_value(fix)), width)
        styled += _code_lines(fix, python)
    return styled


def _message_lines(diagnostic: Diagnostic, message: str, width: int | None) -> list[StyledLine]:
    """Returns the wrapped message, headed by the diagnostic's level and code."""
    head = f"{diagnostic.level}[{diagnostic.code}]: "
    first, *rest = _wrapped(message, start=len(head), indent=2, width=width)
    style = "" if diagnostic.level == "note" else "bold"
    first_line = [(head, _STYLES[diagnostic.level]), (first, style)]
    return [first_line] + [[(line, style)] for line in rest]


def _code_lines(fix: Fix, python: bool) -> list[StyledLine]:
    """Returns the code that applies a fix: a Python call or a command, and then any change to a PyTorch script."""
    styled = []
    if python and fix.call:
        styled.append(_code_line("", fix.call))
    elif fix.args and not python:
        styled.append(_code_line("", command(fix.args)))
    if fix.pytorch:
        styled.append(_code_line("PyTorch", fix.pytorch))
    return styled


def _text_with_value(fix: Fix) -> str:
    """Returns a fix's text, followed by the loss that it gives if that is one number."""
    return f"{fix.text}: gives {fix.value:.8g}" if isinstance(fix.value, float) else fix.text


def _wrapped(text: str, start: int, indent: int, width: int | None) -> list[str]:
    """Wraps text that begins at column `start`. The lines after the first are indented by `indent`."""
    text = printable(text)
    if not width or not text.strip():
        return [text]
    first, *rest = textwrap.wrap(
        text,
        max(width, _NARROWEST),
        initial_indent=" " * start,
        subsequent_indent=" " * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [first[start:], *rest]  # the caller writes what stands before `start`


def _prose_lines(label: str, text: str, width: int | None) -> list[StyledLine]:
    """Returns wrapped text with a label in the margin."""
    first, *rest = _wrapped(text, start=_MARGIN, indent=_MARGIN, width=width)
    first_line = [(f"  {label}".ljust(_MARGIN), "dim"), (first, "")]
    return [first_line] + [[(line, "")] for line in rest]


def _code_line(label: str, code: str) -> StyledLine:
    """Returns code with a label in the margin. It is never wrapped, so that it can be pasted."""
    return [(f"  {label}".ljust(_MARGIN), "dim"), (printable(code), "green4")]


def as_text(diagnostic: Diagnostic, python: bool = False) -> str:
    """Returns the diagnostic as plain text. With `python`, its fixes give keywords in place of flags."""
    return "\n".join("".join(text for text, _ in line) for line in lines(diagnostic, python=python))


def _as_keywords(text: str) -> str:
    """Rewrites each flag in the text as its Python keyword, such as --class-axis as class_axis."""

    def keyword(match: re.Match[str]) -> str:
        name = match[1].replace("-", "_")
        return "from_" if name == "from" else name  # Python reserves the word `from`

    text = text.replace("--from probs", 'from_="probs"').replace("--force", "force=True")
    return re.sub(r"(?<![\w'-])--([a-z][a-z-]*)", keyword, text)
