"""Explains autograd's two common errors, by the two lines that each is about.

PyTorch's own messages point at `backward`, where nothing is wrong.
"""

from collections.abc import Iterator

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Fix, error
from lossctl.live.probe.events import FailedPass
from lossctl.live.rules.finding import Finding
from lossctl.live.training import Training


def find(training: Training) -> Iterator[Finding]:
    """Explains each backward pass that has raised one of the two errors, which only PyTorch's words tell apart."""
    for failed in training.failed_passes:
        if "second time" in failed.message:
            yield _freed(failed, training)
        elif "inplace operation" in failed.message:
            yield _changed(failed, training)


def _freed(failed: FailedPass, training: Training) -> Finding:
    """Explains a pass through a graph that another loss's pass, or an earlier batch's, has freed."""
    script, this_pass = training.script, failed.place.site.user_frame
    tensor = "a tensor"
    if failed.needed:
        name, frame = script.variable(failed.needed) or (f"the {failed.needed.name}", failed.needed.site.user_frame)
        tensor = f"{name} from {script.where(frame)}"
    opening = f"the backward pass on {script.where(this_pass)} goes through {tensor}"
    if failed.freed_at and failed.freed_at.frames != failed.place.site.frames:
        message = f"{opening}, whose graph the pass on {script.where(failed.freed_at.user_frame)} has freed"
        fixes = [
            Fix("detach it, if this loss should not train what made it"),
            Fix("add the two losses up for one pass, or give the first pass retain_graph=True"),
        ]
        return Finding(error(Code.GRAPH_REUSE, message, *fixes), failed.freed_at.user_frame)
    reader = failed.reader.site.user_frame if failed.reader else this_pass
    message = f"{opening}, which is left from an earlier batch and is used again on {script.where(reader)}"
    advice = Fix("detach it before the next batch, as with a hidden state, or compute it anew in each batch")
    return Finding(error(Code.GRAPH_REUSE, message, advice), reader)


def _changed(failed: FailedPass, training: Training) -> Finding:
    """Explains a pass that needs a tensor which a step or an in-place operation has changed."""
    script, this_pass = training.script, failed.place.site.user_frame
    operation = f"the {failed.needed.name} on {training.where(failed.needed)}" if failed.needed else "an operation"
    opening = f"the backward pass on {script.where(this_pass)} needs a tensor of {operation}"
    cause = (failed.changed_at or failed.place.site).user_frame
    if any(step.update.site == failed.changed_at for step in training.ledger.steps):
        message = f"{opening}, whose weights the step on {script.where(cause)} has changed since"
        advice = "run this backward pass before that step, or the forward pass again after it"
    else:
        message = f"{opening}, which {script.where(cause) if failed.changed_at else 'something'} has changed in place"
        advice = "make a new tensor there, as with x = x + y for x += y, or with inplace=False"
    return Finding(error(Code.GRAPH_REUSE, message, Fix(advice)), cause)
