"""`lossctl score` gives every model of a file the usual scores for its task. `lossctl FILE` is the same."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from lossctl.cli import terminal
from lossctl.cli.commands import JSON, or_standard_input
from lossctl.cli.invocation import Invocation
from lossctl.core import option
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.options import Options
from lossctl.losses.scorecard import SCORECARD

if TYPE_CHECKING:
    from lossctl.cli.parsing import Command
    from lossctl.core.scorecard import Scorecard

_SUMMARY = (
    "Finds the labels, and gives every model the usual scores for its task: rmse, mae and r2 for real values, and "
    "logloss, brier, auc, accuracy and f1 for classes, as far as they apply. The best model stands first, and each "
    "other one is compared with it.\n\nThe word score can be left out before a file."
)
_EXAMPLES = ["score predictions.csv", "score submission.csv solution.csv --by region"]
_STEPS = option.flag("Show the table, in a pipe too.", name="steps").for_showing()
_QUIET = option.flag("Print CSV, on a terminal too.", name="quiet").for_showing()
_OUTPUT = option.text("Write the scores to .csv or .json, or the table to .svg, .html or .md.", "FILE", name="output")
_SUFFIXES = (".csv", ".json", ".svg", ".html", ".md")


def command() -> Command:
    from lossctl.cli.parsing import Command, Flag

    flags = [*map(Flag, SCORECARD.all_options()), Flag(_STEPS), Flag(_QUIET, "-q"), Flag(JSON)]
    flags.append(Flag(_OUTPUT.for_showing(), "-o", paths=True))
    return Command("score", "[PRED [LABELS]]", _SUMMARY, _EXAMPLES, flags, run_scorecard)


def run_scorecard(call: Invocation) -> int:
    """Prints the scorecard as JSON, as a table on a terminal, or as CSV in a pipe."""
    steps, quiet, as_json, output = call.take(_STEPS), call.take(_QUIET), call.take(JSON), call.take(_OUTPUT)
    if quiet and (steps or as_json):
        raise failure(Code.USAGE, f"-q and {'--steps' if steps else '--json'} ask for different output: give one")
    operands = or_standard_input(call.operands, "score")
    digits = call.take(Options.digits)
    card = _score_into_file(operands, call, output, digits) if output else _compute_scorecard(operands, call)
    if as_json:
        from lossctl.report.documents import of_scorecard

        terminal.write_json(of_scorecard(card))
        return 0
    if not quiet and (steps or sys.stdout.isatty()):
        from lossctl.report.scorecard import scorecard_page

        terminal.show(scorecard_page(card, digits))
        terminal.print_diagnostics(card.diagnostics)
        return 0
    if not output:
        from lossctl.report.bare import model_lines

        terminal.write([model_lines(card)])
    terminal.print_beside_bare_output(card.diagnostics)
    return 0


def _compute_scorecard(operands: tuple[str, ...], call: Invocation) -> Scorecard:
    from lossctl.commands.scorecard.card import scorecard

    with terminal.progress() as progress:
        return scorecard(operands, call.given, progress)


def _score_into_file(operands: tuple[str, ...], call: Invocation, path: str, digits: int) -> Scorecard:
    """Writes the scorecard to the file that -o names. A failed run leaves an old file as it was."""
    from lossctl.report import bare, documents, files
    from lossctl.request import Request

    if not path.lower().endswith(_SUFFIXES):
        raise failure(Code.USAGE, f"-o writes a scorecard to {', '.join(_SUFFIXES)}, and {path} is none of them")
    files.require_no_input(path, Request.of(SCORECARD, operands, call.given))
    with files.replacing(path) as file:
        card = _compute_scorecard(operands, call)
        if path.lower().endswith(".json"):
            file.writelines(documents.encode(documents.of_scorecard(card)))
        else:
            file.write(bare.model_lines(card) if path.lower().endswith(".csv") else files.page_of(card, path, digits))
    return card
