"""Finds a total that is the same in every batch, although the weights or the batches change.

The model's output then cancels out of the loss, as where a reference model is the model itself.
"""

import math
from collections.abc import Iterator

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Fix, warning
from lossctl.live.objectives import total_frame
from lossctl.live.probe.events import Pass
from lossctl.live.probe.nodes import Node
from lossctl.live.probe.operations import DISTANCES
from lossctl.live.rules.finding import Finding
from lossctl.live.training import Training

_FEWEST_PASSES = 6
_ROUNDING = 1.5e-7  # one step of float32, as the means of batches of different sizes may differ by
_ZERO = 1e-6
_LEAST_TRAINING = 1e-4  # the sum of the learning rates. Less may not show in the loss, as in a warm-up


def find(training: Training) -> Iterator[Finding]:
    """Warns of each total that never changes, and of each term that is always 0."""
    for first, total in training.totals:
        yield from _terms_that_are_zero(first, training)
        passes = [backward for backward in training.passes[first.place] if backward.follows_parameters]
        values = [backward.value for backward in passes if backward.value is not None]
        is_constant = all(math.isclose(value, values[0], rel_tol=_ROUNDING) for value in values)
        if len(values) < _FEWEST_PASSES or not is_constant:
            continue
        has_gradient = any(training.ledger.got_gradient_in_batch[backward.batch] for backward in passes)
        if values[0] == 0 and (has_gradient or _may_rest_at_zero(total)):  # a policy's loss can be 0, and still train
            continue
        if has_gradient and not _has_trained(passes, training):
            continue
        reason = "while the weights change" if has_gradient else "and its gradient is 0"
        message = f"the loss is {values[0]:.4f} in each of {len(values)} batches, {reason}"
        advice = "look with --steps for the operation whose range is one value, as when a model is compared with itself"
        yield Finding(warning(Code.CONSTANT_LOSS, message, Fix(advice)), total_frame(first), first.place)


def _terms_that_are_zero(first: Pass, training: Training) -> Iterator[Finding]:
    """Finds a loss of torch.nn that compares two things with no gradient, and finds them the same."""
    for term in first.terms:
        if term.leaf.name not in (*DISTANCES, "kl_div") or term.leaf.has_gradient:
            continue
        values = [later.leaf.mean for later in training.history_of(term, first.place)]
        if len(values) >= _FEWEST_PASSES and all(value is not None and abs(value) < _ZERO for value in values):
            name = training.name_of(term)
            message = f"{name} is 0 in every batch and has no gradient, as if it compared a tensor with itself"
            advice = Fix("give it the output of the model that is being trained")
            place = training.place_of(term.leaf, first)
            yield Finding(warning(Code.CONSTANT_LOSS, message, advice), term.leaf.site.user_frame, place)


def _may_rest_at_zero(total: Node) -> bool:
    """Says whether a loss has a margin that may be met, or a factor that is 0 for now."""
    nodes = total.back_to_last_layers()
    factors = (factor for node in nodes if node.name == "mul" for factor in node.arguments)
    return any(map(_is_a_constant_zero, factors)) or any(node.traits.is_a_hinge for node in nodes)


def _is_a_constant_zero(factor: object) -> bool:
    if isinstance(factor, Node):
        return not factor.has_gradient and factor.value_range == (0, 0)
    return factor == 0


def _has_trained(passes: list[Pass], training: Training) -> bool:
    """Says whether the weights behind these passes have changed, by steps that are large enough to show in the loss."""
    ledger = training.ledger
    steps = [step for step in ledger.steps if step.update.batch < passes[-1].batch and step.passes]
    has_changed = any(ledger.got_gradient_in_batch[backward.batch] & ledger.changed for backward in passes)
    return has_changed and (not steps or sum(step.update.rate or 0 for step in steps) >= _LEAST_TRAINING)
