"""`lossctl explain` describes a loss, a diagnostic or a word of the tables."""

from lossctl import losses
from lossctl.cli import terminal
from lossctl.cli.commands import JSON
from lossctl.cli.invocation import Invocation
from lossctl.cli.parsing import Command, Flag
from lossctl.core.codes import Code
from lossctl.core.errors import LossError, failure
from lossctl.losses.listing import LISTED, LOSSES, METRICS

_SUMMARY = "Describe a loss, the code of an error or a warning, or a word such as logit. With no name, list them all."
_EXAMPLES = ["explain ce", "explain softmax-twice"]


def command() -> Command:
    topics = [*(loss.name for loss in LISTED), *Code]
    return Command("explain", "[LOSS | CODE]", _SUMMARY, _EXAMPLES, [Flag(JSON)], _run, topics)


def _run(call: Invocation) -> int:
    """Prints the facts about one topic or, if none is named, the list of all topics."""
    from lossctl.report import explain

    as_json = call.take(JSON)
    if len(call.operands) > 1:
        raise _too_many_operands(call)
    if call.operands:
        topic = explain.find_topic(call.operands[0])
        if as_json:
            terminal.write_json(topic.facts)
        else:
            terminal.show(explain.topic_page(topic))
    elif as_json:
        loss_names, metric_names = [loss.name for loss in LOSSES], [metric.name for metric in METRICS]
        terminal.write_json({"losses": loss_names, "metrics": metric_names, "codes": list(Code)})
    else:
        terminal.show(explain.index_page())
    return 0


def _too_many_operands(call: Invocation) -> LossError:
    """Returns the error for a loss with values, as in `explain ce 2,1 0`, or for two names, as in `explain ce bce`."""
    first, second, *_ = call.operands
    if losses.is_known(first) and not losses.is_known(second):
        from lossctl.cli.guesses import explain_with_values

        return explain_with_values(call.args)
    return failure(Code.USAGE, "explain takes one name at a time")
