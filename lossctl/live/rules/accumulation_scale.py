"""Finds a step that adds up the mean losses of several batches, and divides none of them by their number.

The gradient is then that many times a large batch's, which changes what clipping and the learning rate do.
"""

import statistics
from collections.abc import Iterator

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Fix, warning
from lossctl.live.probe.events import Pass, Term
from lossctl.live.probe.operations import Kind
from lossctl.live.rules.finding import Finding
from lossctl.live.training import Training


def find(training: Training) -> Iterator[Finding]:
    """Warns of each place whose mean loss, undivided, usually goes into one step several times."""
    ledger = training.ledger
    for first in training.measured_passes:
        passes_of_steps = [[other for other in step.passes if other.place == first.place] for step in ledger.steps]
        sizes = [len(passes) for passes in passes_of_steps if passes]
        if not sizes or ledger.is_used_by_hand(first):
            continue
        size = statistics.mode(sizes)
        taped = [backward for passes in passes_of_steps for backward in passes if backward.terms]
        are_mostly_undivided = sum(map(_is_undivided, taped)) > len(taped) / 2
        if size > 1 and are_mostly_undivided and all(map(_is_a_mean_of_rows, _unweighted_terms(first))):
            message = f"each step adds up the mean losses of {size} batches, so its gradient is {size} times too large"
            advice = Fix(f"divide each loss by {size} before backward()")
            yield Finding(warning(Code.ACCUMULATION_SCALE, message, advice), first.place.site.user_frame)


def _unweighted_terms(backward: Pass) -> list[Term]:
    """Returns the terms with a gradient whose weight in the total is 1 or -1."""
    return [term for term in backward.terms if term.leaf.has_gradient and abs(term.leaf_weight) == 1]


def _is_a_mean_of_rows(term: Term) -> bool:
    """Says whether a term averages two or more rows. The losses of single samples may be meant to add up."""
    leaf = term.leaf
    if leaf.size > 1:  # it is averaged together with other terms
        return True
    is_a_mean_loss = leaf.kind is Kind.LOSS and leaf.keywords.get("reduction") in ("mean", "batchmean")
    if leaf.name != "mean" and not is_a_mean_loss:
        return False
    shape = leaf.operands[0].shape
    return bool(shape) and shape[0] > 1


def _is_undivided(backward: Pass) -> bool:
    """Says whether some term has its full weight, and the total as a whole has no factor other than 1."""
    total = backward.total
    is_scaled = total is not None and total.name in ("mul", "div") and 1 not in total.arguments
    return bool(_unweighted_terms(backward)) and not is_scaled
