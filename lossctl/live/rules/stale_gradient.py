"""Finds a gradient that is used by more than one step, because nothing zeroes it between them.

Each step then follows the sum of all gradients so far, which grows without end and points where the model once was.
"""

from collections import Counter
from collections.abc import Iterator

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Fix, error
from lossctl.live.probe.events import Pass
from lossctl.live.rules.finding import NOT_FINITE, Finding
from lossctl.live.training import Training

_FEWEST_STALE_PASSES = 2  # one may be left over from setting up


def find(training: Training) -> Iterator[Finding]:
    for optimiser in training.ledger.parameters_of:
        yield from _under_an_optimiser(optimiser, training)
    if not training.ledger.steps:
        yield from _in_updates_by_hand(training)


def _under_an_optimiser(optimiser: int, training: Training) -> Iterator[Finding]:
    """Reports an optimiser that uses the gradient of one backward pass in several steps."""
    ledger = training.ledger
    steps = [step for step in ledger.steps if step.update.optimiser == optimiser]
    uses = Counter(backward.batch for step in steps for backward in step.passes)
    stale = [backward for backward in ledger.passes if uses[backward.batch] > 1]
    if len(stale) < _FEWEST_STALE_PASSES:
        return
    uncleared = {
        parameter
        for parameter in ledger.parameters_of[optimiser]
        if stale[-1] in ledger.passes_in_grad.get(parameter, ())
    }
    whose = f" of {training.name_of_parts(uncleared)}" if uncleared else ""
    where = training.script.where(steps[0].update.site.user_frame)
    message = f"the gradients{whose} are never zeroed, so the step on {where} uses all the earlier ones again"
    yield _finding(message, "call zero_grad() once for each step", stale[0])


def _in_updates_by_hand(training: Training) -> Iterator[Finding]:
    """Reports backward passes that add to the gradient of a parameter which has been updated since the last."""
    stale = [
        backward
        for backward in training.ledger.passes
        if set(backward.changed) & set(backward.with_gradient_before) & set(backward.in_graph or ())
    ]
    if len(stale) >= _FEWEST_STALE_PASSES and not stale[0].is_by_autograd_grad:
        message = "the weights are updated by hand, and each gradient is added to the earlier ones"
        yield _finding(message, "zero each .grad after the update", stale[0])


def _finding(message: str, advice: str, backward: Pass) -> Finding:
    diagnostic = error(Code.STALE_GRADIENT, message, Fix(advice))
    return Finding(diagnostic, backward.place.site.user_frame, explains=(*NOT_FINITE, Code.ACCUMULATION_SCALE))
