"""`lossctl compare` shows the same logits under each activation and loss."""

import os

from lossctl import losses
from lossctl.cli import terminal
from lossctl.cli.commands import JSON, or_standard_input
from lossctl.cli.invocation import Invocation
from lossctl.cli.parsing import Command, Flag
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Fix
from lossctl.core.errors import LossError, failure
from lossctl.losses.pairings import COMPARE, COMPARE_ONE_LOGIT

_SUMMARY = (
    "The same logits under each activation and loss: softmax with ce, sigmoid with bce, and each with mse.\n\n"
    "The labels are class indices, or 0 and 1 in the logits' shape."
)
_EXAMPLES = [f"compare {COMPARE.example}", "compare -8 1"]
_NOT_FOR_MODELS = "compare shows one model's logits under several losses, and does not compare models"
_USUAL_LOSSES = ("logloss", "ce", "rmse")  # for probabilities, logits and real values


def command() -> Command:
    options = {option.name: option for option in (*COMPARE.all_options(), *COMPARE_ONE_LOGIT.all_options())}
    flags = [*map(Flag, options.values()), Flag(JSON)]
    return Command("compare", "PRED [LABELS]", _SUMMARY, _EXAMPLES, flags, _run)


def _run(call: Invocation) -> int:
    """Prints the comparison, as JSON or as a page."""
    from lossctl.commands.compare import compare
    from lossctl.engine.gather import RunOptions

    as_json = call.take(JSON)
    operands = or_standard_input(call.operands, "compare")
    starts_with_a_loss = losses.is_known(operands[0]) and not os.path.exists(operands[0])
    if starts_with_a_loss and len(operands) > 1:  # as in `compare ce a.npy b.npy`
        raise _meant_for_diff(call.args)
    try:
        with terminal.progress() as progress:
            comparison = compare(operands, call.given, RunOptions(progress=progress))
    except LossError:
        # The files are no logits with their labels. They may be several models, as in `compare a.csv b.csv`.
        if loss := _loss_for_models(operands, call.given):
            raise _meant_for_diff([loss, *call.args]) from None
        raise
    if as_json:
        from lossctl.report.documents import of_comparison

        terminal.write_json(of_comparison(comparison))
    else:
        from lossctl.report.compare import comparison_page

        terminal.show(comparison_page(comparison))
        terminal.print_diagnostics(comparison.result.diagnostics)
    return 0


def _meant_for_diff(args: list[str]) -> LossError:
    return failure(Code.USAGE, _NOT_FOR_MODELS, Fix("use diff for that", args=["diff", *args]))


def _loss_for_models(operands: tuple[str, ...], given: dict[str, object]) -> str | None:
    """Names a loss by which `diff` can compare the operands, if they are files of predictions with their labels."""
    from lossctl.commands.diff.models import diff
    from lossctl.engine.gather import RunOptions

    if len(operands) < 2 or not all(map(os.path.isfile, operands)):
        return None
    for name in _USUAL_LOSSES:
        try:
            diff(losses.find(name), operands, labels=None, given=given, run=RunOptions())
        except LossError:
            continue
        return name
    return None
