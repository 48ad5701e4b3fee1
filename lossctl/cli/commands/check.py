"""`lossctl check` says whether shapes or files fit a loss."""

import os

from lossctl import losses
from lossctl.cli import terminal
from lossctl.cli.commands import JSON, or_standard_input
from lossctl.cli.invocation import Invocation
from lossctl.cli.parsing import Command, Flag, flags_of_every_loss
from lossctl.core.option import Purpose
from lossctl.core.options import Options
from lossctl.core.words import nearest
from lossctl.losses.listing import LOSSES

_SUMMARY = (
    "Do these fit the loss? It lines up shapes, or looks inside files and checks their values.\n\n"
    "Whatever is not a file is read as a shape: 32x10, 32,10, '(32, 10)', 'torch.Size([32, 10])' or B,T,V. "
    "Without LOSS, it tries every loss. With predictions alone, it shows the labels that would fit. "
    "It takes the loss's own options too."
)
_EXAMPLES = ["check ce 32x10 32", "check ce B,T,V B,T --class-axis -1", "check 32x1 32"]
_SHOWN = (Options.class_axis, Options.squeeze, Options.pred, Options.label, Options.on, Options.from_, Options.classes)
_MOST_OPERANDS = 3  # that a loss takes, as triplet-margin does


def command() -> Command:
    flags = [flag for flag in flags_of_every_loss(_SHOWN) if flag.option.purpose is not Purpose.SHOWING]
    return Command("check", "[LOSS] PRED [LABELS]", _SUMMARY, _EXAMPLES, [*flags, Flag(JSON)], _run)


def _run(call: Invocation) -> int:
    """Prints the checkup, and returns 1 unless the operands fit."""
    from lossctl.commands.check import check

    as_json = call.take(JSON)
    loss, operands = None, call.operands
    if operands and _starts_with_a_loss(operands):
        loss, operands = losses.find(operands[0]).called(operands[0]), operands[1:]
    checkup = check(loss, or_standard_input(operands, "check"), call.given)
    if as_json:
        from lossctl.report.documents import of_checkup

        terminal.write_json(of_checkup(checkup))
    else:
        from lossctl.report.check import checkup_page

        terminal.show(checkup_page(checkup))
        terminal.print_diagnostics(checkup.diagnostics, with_notes=True)
    return 0 if checkup.fits else 1


def _starts_with_a_loss(operands: tuple[str, ...]) -> bool:
    """Tells whether the first operand is meant as a loss. A mistyped loss must not pass for the name of an axis."""
    first = operands[0]
    has_a_suffix = "." in first.removeprefix("torch.").removeprefix("nn.").removeprefix("F.")
    if has_a_suffix or os.path.isfile(first):  # out.log is a file, but the dot in nn.MSELoss starts no suffix
        return False
    if losses.is_known(first):
        return True
    if len(operands) > _MOST_OPERANDS:  # no loss takes them all, so the first must be its name
        return True
    is_a_word = first.replace("-", "_").isidentifier() and len(first) > 1  # unlike the shapes 32x10 and B
    return is_a_word and nearest(first, [loss.name for loss in LOSSES]) is not None  # a typo, such as hubber
