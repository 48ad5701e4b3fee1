"""Command lines whose meaning is plain, though the shell or a habit made something else of them."""

import os
import re
import sys

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Change, Fix
from lossctl.core.errors import failure
from lossctl.core.options import Options
from lossctl.read.source import Sources
from lossctl.request import Request


def require_no_slip(request: Request, sources: Sources) -> None:
    """Raises an error whose fix is the command that was meant."""
    words = [word for word in request.operands if isinstance(word, str)]
    if len(words) < len(request.operands):
        return
    if len(joined := _rejoined(words)) < len(words) and joined[-1].count("[") == joined[-1].count("]"):
        quoting = Fix("put each list in quotes", Change(operands=tuple(joined)))
        raise failure(Code.USAGE, "the shell has split a list at its spaces", quoting)
    pred, label = request.options.pred, request.options.label
    if words != ["-"] or not (pred and label):
        return
    are_files = os.path.isfile(pred) and os.path.isfile(label)
    if are_files or sys.stdin is None or sys.stdin.isatty() or not sources.get("-").head(1):
        bare = Change((Options.pred.to(None), Options.label.to(None)), operands=(pred, label))
        message = "--pred and --label choose the columns of a file, and none was given"
        raise failure(Code.USAGE, message, Fix("give the predictions and the labels with no flag", bare))


def _rejoined(words: list[str]) -> list[str]:
    joined: list[str] = []
    for word in words:
        last = joined[-1] if joined and not os.path.exists(joined[-1]) else ""
        if last.count("[") > last.count("]") or re.fullmatch(r"[-+.\de, ]+,", last):
            joined[-1] += f" {word}"
        else:
            joined.append(word)
    return joined
