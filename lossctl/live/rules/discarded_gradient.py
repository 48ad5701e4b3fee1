"""Finds backward passes whose whole gradient is zeroed before any step uses it.

Their batches, or their loss, teach the model nothing, though the others make it look as if all were well.
"""

from collections.abc import Iterator

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Fix, warning
from lossctl.live.rules.finding import Finding
from lossctl.live.training import Training

_FEWEST_LOST = 3
_LEAST_SHARE = 0.25  # of a place's passes. A script may skip the step of a bad batch now and then


def find(training: Training) -> Iterator[Finding]:
    """Warns of each place that loses the gradients of many passes, and blames the zero_grad() after the first."""
    ledger = training.ledger
    learning = ledger.in_optimisers & ledger.changed
    used = {backward.batch for step in ledger.steps for backward in step.passes}
    still_in_grad = {backward.batch for parameter in learning for backward in ledger.passes_in_grad.get(parameter, ())}
    in_closures = {backward.batch for backward in ledger.passes if backward.is_in_a_closure}
    kept = used | still_in_grad | in_closures
    for_a_step = [backward for backward in ledger.passes if backward.is_finite and not ledger.is_used_by_hand(backward)]
    for place in training.passes:
        batches = [backward.batch for backward in for_a_step if backward.place == place]
        lost = [batch for batch in batches if batch not in kept and ledger.got_gradient_in_batch[batch] & learning]
        if len(lost) < max(_FEWEST_LOST, _LEAST_SHARE * len(batches)):
            continue
        clearings = (later.cleared_at for later in ledger.passes if later.batch > lost[0] and later.cleared_at)
        cause = next(clearings, place.site).user_frame
        passes = f"{len(lost)} of the {len(batches)} backward passes on {training.script.where(place.site.user_frame)}"
        message = f"the gradients of {passes} are zeroed before any step"
        yield Finding(warning(Code.DISCARDED_GRADIENT, message, Fix("call zero_grad() only after a step")), cause)
