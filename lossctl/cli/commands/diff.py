"""`lossctl diff` says which of several models is better on the same rows."""

import os

from lossctl import losses
from lossctl.cli import terminal
from lossctl.cli.commands import JSON, or_standard_input
from lossctl.cli.invocation import Invocation
from lossctl.cli.parsing import Command, Flag, flags_of_every_loss
from lossctl.core import option
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.options import Options

_SUMMARY = (
    "Which model is better, and is the difference real? Gives each loss, and its difference from the first with a "
    "paired 95% interval.\n\nThe models are files of predictions for the same rows, or the columns of one table. "
    "The loss's own options apply to all."
)
_EXAMPLES = ["diff ce a.npy b.npy --labels y.npy", "diff logloss oof.csv --pred lr,lgb,xgb"]
_SHOWN = (Options.pred, Options.label, Options.on, Options.worst, Options.by, Options.mask, Options.sample_weight)

LABELS = option.operand("The labels, unless each model's file holds its own.", "LABELS", "labels")


def command() -> Command:
    flags = [Flag(LABELS), *flags_of_every_loss(_SHOWN), Flag(JSON)]
    return Command("diff", "LOSS A B [C…]", _SUMMARY, _EXAMPLES, flags, _run)


def _run(call: Invocation) -> int:
    """Prints how each model differs from the first, as JSON or as a page."""
    from lossctl.commands.diff.models import diff
    from lossctl.engine.gather import RunOptions

    if not call.operands or (os.path.exists(call.operands[0]) and not losses.is_known(call.operands[0])):
        raise failure(Code.USAGE, "name the loss first, as in lossctl diff ce a.pt b.pt")
    loss = losses.find(call.operands[0]).called(call.operands[0])
    as_json, labels, digits = call.take(JSON), call.take(LABELS), call.take(Options.digits)
    models = or_standard_input(call.operands[1:], "diff")
    with terminal.progress() as progress:
        difference = diff(loss, models, labels, call.given, RunOptions(progress=progress))
    if as_json:
        from lossctl.report.documents import of_difference

        terminal.write_json(of_difference(difference))
    else:
        from lossctl.report.diff import difference_page

        terminal.show(difference_page(difference, digits))
        terminal.print_diagnostics(difference.diagnostics)
    return 0
