"""`lossctl run` watches the training step of a script."""

from lossctl.cli import terminal
from lossctl.cli.commands import JSON, STEPS
from lossctl.cli.invocation import Invocation
from lossctl.cli.parsing import Command, Flag
from lossctl.core import option
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.options import Options
from lossctl.core.words import quoted

_SUMMARY = (
    "Show the loss of a PyTorch script, and check its training step.\n\n"
    "It takes SCRIPT.py, -m MODULE, or any command, such as torchrun or pytest, with no edits. "
    "Its own options come first."
)
_EXAMPLES = ["run train.py --lr 0.1", "run --batches all torchrun --nproc-per-node 2 train.py"]
_MOST_DIGITS = 15  # of --batches, which is far more than any run reaches

BATCHES = option.text(
    "Stop the script after N backward passes, 20 when omitted. all lets it finish.", "N|all", "batches"
)
KEEP = option.text("Keep the captured batches, so that the fixes are commands too.", "DIR", "keep")


def command() -> Command:
    flags = [Flag(BATCHES), Flag(KEEP, paths=True), Flag(Options.strict), Flag(STEPS), Flag(JSON)]
    run = Command("run", "SCRIPT.py|COMMAND [ARGS…]", _SUMMARY, _EXAMPLES, flags, _run)
    # Its own options end where the user's command begins.
    run.allow_interspersed_args = False
    run.ignore_unknown_options = True
    return run


def _batch_limit(typed: str) -> int | None:
    """Returns the number that --batches gives, or None for all."""
    if typed == "all":
        return None
    if not typed.isdecimal() or len(typed) > _MOST_DIGITS or int(typed) == 0:
        raise failure(Code.USAGE, f"--batches takes a number from 1 up, or all, not {quoted(typed)}")
    return int(typed)


def _run(call: Invocation) -> int:
    """Runs the user's script, prints what was found in it, and returns the exit status."""
    from lossctl.live.run import run

    as_json, steps = call.take(JSON), call.take(STEPS)
    limit = _batch_limit((call.take(BATCHES) or "20").lower())
    verdict, status = run(call.operands, limit, call.take(KEEP), call.take(Options.strict), as_json)
    if as_json:
        from lossctl.report.documents import of_verdict

        terminal.write_json(of_verdict(verdict, steps))
    else:
        from lossctl.report.run import verdict_page

        terminal.show(verdict_page(verdict, steps))
    return status
