"""Finds a term that rewards the model's outputs for running away, in whichever direction.

That is what a wrong sign does. The loss falls nicely, without end, and the model learns nothing of use.
"""

from collections.abc import Iterator

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Fix, warning
from lossctl.live.objectives import naming, total_frame
from lossctl.live.probe.events import Pass, Term
from lossctl.live.rules.finding import NOT_FINITE, Finding
from lossctl.live.training import Training


def find(training: Training) -> Iterator[Finding]:
    """Warns of each total that, by the probe's replay, has no floor, and names the term to blame."""
    for backward in training.measured_passes:
        terms = [term for term in backward.terms if term.is_unbounded and _is_minimised(term, backward, training)]
        if not terms:
            continue
        # Each term that reads the same outputs sees the total fall. The one to blame is subtracted, or negative.
        term = min(terms, key=lambda term: term.contribution)
        _, name, frame = naming(term, training.script)
        if len(terms) == len(backward.terms) > 1 and all(other.contribution < 0 for other in terms):
            name, frame = "each term", total_frame(backward)
        message = f"{name} makes the loss fall without end, the further the model's outputs run off in either direction"
        diagnostic = warning(Code.UNBOUNDED_LOSS, message, Fix(f"check the sign of {name}"))
        yield Finding(diagnostic, frame, training.place_of(term.leaf, backward), NOT_FINITE)


def _is_minimised(term: Term, first: Pass, training: Training) -> bool:
    """Says whether an optimiser steps the layers behind a term so as to lower it, as it does not an adversary's."""
    ledger = training.ledger
    last_parameters = {weight.parameter_id for layer in term.leaf.last_layers() for weight in layer.weights}
    factors = {later.leaf_weight for later in training.history_of(term, first.place)}
    has_one_sign = all(factor * term.leaf_weight >= 0 for factor in factors)
    is_a_reward = len(factors) > 1 and not term.addition  # a factor that changes, on the only term
    is_stepped = not last_parameters.isdisjoint(ledger.trained_by[first.place.slot])
    return is_stepped and has_one_sign and not is_a_reward and not any(step.update.maximizes for step in ledger.steps)
