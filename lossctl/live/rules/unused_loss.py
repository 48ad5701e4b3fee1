"""Finds a loss that is computed and never trained on, and a term that is added twice.

Both come of editing a long sum. The script runs, and one of its aims is quietly dropped or doubled.
"""

from collections import Counter
from collections.abc import Iterator

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, warning
from lossctl.core.words import counted
from lossctl.live.probe.events import Unused
from lossctl.live.probe.nodes import Node
from lossctl.live.probe.operations import Kind
from lossctl.live.rules.finding import Finding
from lossctl.live.training import Training, parameters_behind

_FEWEST_BATCHES = 3


def find(training: Training) -> Iterator[Finding]:
    if repeated := next(_repeated(training), None):
        yield repeated  # where one term is pasted in for another, that explains why the other is unused
    else:
        yield from _unused(training)


def _repeated(training: Training) -> Iterator[Finding]:
    """Warns of each total that adds one tensor twice."""
    for backward in training.measured_passes:
        if terms := [term for term in backward.terms if term.is_repeated and term.addition]:
            names = " and ".join(map(training.name_of, terms))
            message = f"{names} {'is' if len(terms) == 1 else 'are each'} added to the total twice"
            advice = Fix("see whether another term was meant in one of the two places")
            assert terms[0].addition
            cause = terms[0].addition.site.user_frame
            yield Finding(warning(Code.REPEATED_TERM, message, advice), cause, backward.place)


def _unused(training: Training) -> Iterator[Finding]:
    """Warns of each line of the user's whose scalar reaches no backward pass in several batches, if that matters."""
    by_site: dict[int, list[Unused]] = {}
    for unused in training.records.of(Unused):
        by_site.setdefault(unused.node.site.number, []).append(unused)
    for left_out in by_site.values():
        node = left_out[0].node
        if len({unused.node.batch for unused in left_out}) < _FEWEST_BATCHES or not node.site.innermost_frame.is_users:
            continue
        if diagnostic := _why_it_matters(node, left_out, training):
            yield Finding(diagnostic, node.site.user_frame, explains=[Code.NOT_UPDATED])


def _why_it_matters(node: Node, left_out: list[Unused], training: Training) -> Diagnostic | None:
    """Warns of a loss that seems forgotten, and not computed for the log or for a later epoch."""
    script, ledger = training.script, training.ledger
    name, frame = script.variable(node) or ("", node.site.user_frame)
    subject = name or f"the {node.name}"
    was_read = any(unused.was_read for unused in left_out)

    in_terms = [used for backward in training.measured_passes for term in backward.terms for used in term.path]
    if any(node.site == used.site for used in in_terms):
        return _overwritten_in_a_loop(subject, left_out, was_read)
    trained_on = [*in_terms, *(total for _, total in training.totals)]
    on_later_lines = (used for used in trained_on if used.site.user_frame.line > frame.line)
    assigned_later = filter(None, map(script.variable, on_later_lines))
    if not was_read and any(later.name == name and later.frame.function == frame.function for later in assigned_later):
        return _warning(f"{subject} is overwritten before anything uses it", "add the later value to it, with +=")
    if name and script.is_an_addend(name, frame.file):  # a branch that has not run yet may add it
        return None
    if starved := parameters_behind(node) & (ledger.in_optimisers - ledger.got_gradient):
        parts = training.name_of_parts(starved)
        return _warning(f"{subject} never reaches backward(), so nothing trains {parts}", "add it to the total")
    is_a_loss = "loss" in name.lower() or any(earlier.kind is Kind.LOSS for earlier in node.back_to_last_layers())
    is_a_plain_variable = name.isidentifier() and name != "_"
    if is_a_loss and is_a_plain_variable and not was_read and not script.is_read(name, frame.file):
        return _warning(f"{subject} is computed with a gradient, and never used", "add it to the total")
    return None


def _overwritten_in_a_loop(subject: str, left_out: list[Unused], was_read: bool) -> Diagnostic | None:
    """Warns if a line computes equally many losses in each batch, and only one is trained on."""
    *counts, _ = Counter(unused.node.batch for unused in left_out).values()  # the last batch may be cut short
    count = counts[0]
    may_be_validation = count == 1 and was_read
    if len(set(counts)) > 1 or may_be_validation:
        return None
    message = f"{subject} is computed {counted(count + 1, 'time')} for each backward pass, and only one is used"
    return _warning(message, "add them up, or call backward() inside the loop")


def _warning(message: str, advice: str) -> Diagnostic:
    return warning(Code.UNUSED_LOSS, message, Fix(advice))
