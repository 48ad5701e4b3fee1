"""Finds a gradient that is cut off on its way to the weights: from a whole loss, from one term, or from a part.

The loss still shows a number, and nothing is raised, but what lies behind the cut learns nothing from it.
"""

from collections.abc import Iterator
from typing import NamedTuple

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, error, note, warning
from lossctl.live.probe.events import Pass, Place, Term
from lossctl.live.probe.nodes import Node
from lossctl.live.probe.operations import Kind
from lossctl.live.rules.finding import Finding
from lossctl.live.training import Training, parameters_behind

_CONSEQUENCES = (
    Code.NOT_UPDATED,
    Code.CONSTANT_LOSS,
    Code.DISCARDED_GRADIENT,
    Code.UNUSED_LOSS,
    Code.NO_GRADIENT,
    Code.ZERO_PROBABILITY,
)
_FEWEST_PASSES = 3  # before a part is said to get no gradient
_KEEP_THE_TENSOR = "use the tensor itself"
_WAYS_OUT_OF_THE_GRAPH = {
    "item": (".item()", _KEEP_THE_TENSOR),
    "numpy": ("NumPy", "compute it with torch's own functions"),
    "tensor": ("a new tensor", f"{_KEEP_THE_TENSOR}, or torch.stack for several"),
    "autograd.grad": ("autograd.grad without create_graph", "give autograd.grad create_graph=True"),
}


class Cut(NamedTuple):
    """Where a gradient ends, in the words of a message."""

    node: Node
    through: str  # completes "the loss comes through …"
    advice: str
    may_be_meant: bool = False  # it has no other use than to stop a gradient

    @property
    def parameters(self) -> set[int]:
        """The parameters that the gradient would reach without this cut."""
        return {parameter for operand in self.node.operands for parameter in parameters_behind(operand)}


def find(training: Training) -> Iterator[Finding]:
    """Explains each backward pass that had no gradient at all, and then looks for cuts behind each total."""
    ledger = training.ledger
    for failed in training.failed_passes:
        if "does not require grad" in failed.message:
            yield _nothing_to_train(failed.total, failed.place, training)
    # A GAN's generator is cut off on purpose in the discriminator's pass, so the passes that no step uses come first.
    stepped_on = {backward.place for step in ledger.steps for backward in step.passes}
    passes = sorted(training.measured_passes, key=lambda backward: (backward.place in stepped_on, -backward.batch))
    starved = ledger.in_optimisers - ledger.got_gradient - ledger.changed
    for backward in passes:
        total = backward.total
        if total and total.has_gradient:
            findings = [
                *_cut_off_terms(backward, training),
                *_starved_parts(backward, total, starved, training),
                *_samples_and_derivatives(backward, total, training),
            ]
            yield from findings or _loose_ends(backward, total, training)


def _finding(diagnostic: Diagnostic, cause: Node, backward: Pass, training: Training, about: Node) -> Finding:
    """Blames the line of `cause`, and files the finding under the pass's loss that the scalar `about` comes from."""
    place = training.place_of(about, backward)
    if place.slot not in backward.losses:
        place = backward.place
    explains = () if diagnostic.level == "note" else _CONSEQUENCES
    return Finding(diagnostic, cause.site.user_frame, place, explains)


def _most_suspect(cuts: list[Cut]) -> Cut:
    """Returns the first cut that cannot be meant, or else the first."""
    return next((cut for cut in cuts if not cut.may_be_meant), cuts[0])


def _cuts(node: Node) -> list[Cut]:
    """Returns where the gradient ends behind a node, the nearest first. A custom function has its own gradient."""
    nodes = list(node.upstream(lambda earlier: earlier.kind is Kind.HIDDEN or not earlier.is_from_the_model))
    readers = {operand: reader for reader in nodes for operand in reader.operands}
    return [_described(cut, readers) for cut in nodes if cut.cuts_gradient or _is_flat(cut)]


def _described(cut: Node, readers: dict[Node, Node]) -> Cut:
    """Says by what means a node cuts the gradient, and how to avoid that. `readers` has each node's consumer."""
    later = cut
    # In .detach().numpy(), the detach cuts the gradient, but NumPy is the reason.
    while later.name not in _WAYS_OUT_OF_THE_GRAPH and later.kind is Kind.COPY and later in readers:
        later = readers[later]
    if later.name in _WAYS_OUT_OF_THE_GRAPH:
        return Cut(cut, *_WAYS_OUT_OF_THE_GRAPH[later.name])
    if cut.traits.is_flat and cut.has_gradient:
        return Cut(cut, f"{cut.name}, whose gradient is 0 everywhere,", f"use the values from before the {cut.name}")
    if _is_flat(cut):
        return Cut(cut, f"a {cut.name} over one value", f"give the {cut.name} another dim, or use a sigmoid")
    if cut.name in ("detach", "data"):
        return Cut(cut, ".detach()" if cut.name == "detach" else ".data", _KEEP_THE_TENSOR, may_be_meant=True)
    if not cut.is_float:
        return Cut(cut, f"{cut.name}, which has no gradient,", f"use the values from before the {cut.name}")
    if cut.site.is_checkpointed:
        return Cut(cut, "a checkpoint whose inputs need no gradient", "give checkpoint use_reentrant=False")
    if cut.site.torch_function.endswith(".sample"):
        return Cut(cut, ".sample()", "use .rsample()", may_be_meant=True)
    return Cut(cut, "torch.no_grad()", "compute it outside torch.no_grad()", may_be_meant=True)


def _dead_activations(total: Node) -> list[Cut]:
    """Returns each ReLU that passes nothing of a layer's output on."""
    if not total.mean:  # at a loss of 0, there is nothing left to learn
        return []
    dead = [node for node in total.upstream_with_gradient() if node.name == "relu" and node.value_range == (0, 0)]
    advice = "initialise the layer before it otherwise, or use leaky_relu"
    through = "a relu whose inputs are all 0 or below"
    return [Cut(node, through, advice) for node in dead if node.operands[0].producer().is_a_layer]


def _is_flat(node: Node) -> bool:
    """Says whether a node is in the graph, but has the gradient 0 everywhere, as round() has."""
    is_over_one_value = node.kind is Kind.SOFTMAX and bool(node.shape) and node.shape[node.softmax_axis] == 1
    return node.has_gradient and (node.traits.is_flat or is_over_one_value)


def _nothing_to_train(total: Node | None, place: Place, training: Training) -> Finding:
    """Explains why `backward` has raised on a total that has no gradient."""
    about = training.place_of(total, training.passes[place][-1]) if total else place
    cuts = _cuts(total) if total else []
    if cuts:
        cut = cuts[0]
        message = f"the loss comes through {cut.through} on {training.where(cut.node)}, so backward() fails"
        diagnostic = error(Code.NO_GRADIENT, message, Fix(cut.advice))
        return Finding(diagnostic, cut.node.site.user_frame, about, _CONSEQUENCES)
    if total and total.is_from_the_model:
        message, advice = "every parameter behind the loss is frozen", "set requires_grad on those that should learn"
    else:
        message = "the loss is not connected to any parameter"
        advice = "give the loss the model's own output, with no NumPy, item() or new tensor between"
    diagnostic = error(Code.NO_GRADIENT, f"{message}, so backward() fails", Fix(advice))
    return Finding(diagnostic, (total or place).site.user_frame, about, _CONSEQUENCES)


def _cut_off_terms(backward: Pass, training: Training) -> Iterator[Finding]:
    """Finds the terms that train nothing. A constant, such as a teacher's entropy, is no mistake."""
    trainable = training.ledger.got_gradient | training.ledger.in_optimisers
    with_gradient = {term.leaf for term in backward.terms if not _is_cut_off(term)}
    cut_off = [term for term in backward.terms if _is_cut_off(term) and term.weights[0] != 0]
    # x - x.detach() has x's gradient, and lends the total some other value.
    scalars_behind = (node for term in cut_off for node in term.leaf.upstream(lambda node: node.size > 1))
    if not with_gradient.isdisjoint(scalars_behind):
        return
    for term in cut_off:
        cuts = [cut for cut in _cuts(term.leaf) if cut.parameters & trainable]
        if not cuts or _is_a_constant(term, backward.place, training):
            continue
        cut = _most_suspect(cuts)
        verb = "is added" if cut.node.size == 1 and term.addition else "comes"
        name, where = training.name_of(term), training.where(cut.node)
        message = f"{name} {verb} through {cut.through} on {where}, so it trains nothing"
        level = warning if cut.may_be_meant else error
        yield _finding(level(Code.NO_GRADIENT, message, Fix(cut.advice)), cut.node, backward, training, term.leaf)


def _is_a_constant(term: Term, place: Place, training: Training) -> bool:
    """Says whether a term hardly changes, and the tape has only guessed that it comes from the model."""
    nodes = term.leaf.upstream(lambda node: node.cuts_gradient)
    has_a_guessed_source = any(node.kind is Kind.SOURCE and node.operands for node in nodes)
    values = [later.leaf.mean for later in training.history_of(term, place)]
    mostly_repeats = len(set(values)) <= max(len(values) // 2, 1)
    return has_a_guessed_source and mostly_repeats


def _is_cut_off(term: Term) -> bool:
    """Says whether a term has no gradient, or only one that is 0 on every path."""
    nodes = term.leaf.upstream_with_gradient(_is_flat)
    return not any(node.parameter_id or node.kind is Kind.HIDDEN for node in nodes if not _is_flat(node))


def _starved_parts(backward: Pass, total: Node, starved: set[int], training: Training) -> Iterator[Finding]:
    """Finds a cut between the total and some of the `starved`, and removes those from the set, to report them once.

    They are the parameters that an optimiser holds, and that get no gradient from any pass.
    """
    ledger = training.ledger
    if not starved or len(ledger.passes) < _FEWEST_PASSES:
        return
    cuts = [cut for cut in (*_cuts(total), *_dead_activations(total)) if cut.parameters & starved]
    is_reported_as_a_term = any(term.leaf.is_from_the_model and _is_cut_off(term) for term in backward.terms)
    if not cuts or is_reported_as_a_term:
        return
    cut = _most_suspect(cuts)
    cut_off = starved & {parameter for other in cuts if other.through == cut.through for parameter in other.parameters}
    parts, where = training.name_of_parts(cut_off), training.where(cut.node)
    message = f"no gradient reaches {parts}: it ends at {cut.through} on {where}"
    steps_in_vain = any(
        parameters <= starved and parameters & cut_off and len(ledger.updates_of(optimiser)) > 1
        for optimiser, parameters in ledger.parameters_of.items()
    )
    if steps_in_vain:
        diagnostic = error(Code.NO_GRADIENT, f"{message}, so its optimiser steps in vain", Fix(cut.advice))
    elif cut.may_be_meant:
        diagnostic = note(Code.NO_GRADIENT, message)
    else:
        diagnostic = error(Code.NO_GRADIENT, message, Fix(cut.advice))
    starved -= cut_off
    yield _finding(diagnostic, cut.node, backward, training, total)


def _samples_and_derivatives(backward: Pass, total: Node, training: Training) -> Iterator[Finding]:
    """Finds a sample or a derivative that the loss goes on to compute with, as if it had a gradient."""
    trained = {parameter for term in backward.terms for parameter in term.trains or ()}
    cuts = _cuts(total)
    read_by_layers = {
        operand for node in total.upstream_with_gradient() if node.is_a_layer for operand in _constants_of(node)
    }
    in_the_loss = {
        operand for node in total.back_to_last_layers() if not node.is_a_layer for operand in _constants_of(node)
    }
    for cut in cuts:
        if cut.node.batch != total.batch or not cut.parameters & trained:
            continue
        where = training.where(cut.node)
        is_from_a_normal = cut.node.site.torch_function == "normal.sample"
        is_a_sample = is_from_a_normal or (cut.through == ".sample()" and cut.node.is_float)
        # REINFORCE weighs the sample's log-probability by what came of it, and cuts that off too.
        if is_a_sample and cut.node in read_by_layers and not any(_follows(other.node, cut.node) for other in cuts):
            parts = training.name_of_parts(cut.parameters)
            message = f"the layers after .sample() on {where} send no gradient back to {parts}"
        elif cut.node.name == "autograd.grad" and cut.node in in_the_loss and backward.reaches_inputs:
            message = f"the loss has a derivative from {cut.through} on {where}, and trains nothing through it"
        else:
            continue
        yield _finding(warning(Code.NO_GRADIENT, message, Fix(cut.advice)), cut.node, backward, training, total)


def _constants_of(node: Node) -> Iterator[Node]:
    """Yields the nodes behind a node's operands that have no gradient, back to where that was cut."""

    def ends(earlier: Node) -> bool:
        is_explicit = earlier.name in ("detach", "data", "sign")
        return earlier.has_gradient or earlier.cuts_gradient or is_explicit or not earlier.is_from_the_model

    for operand in node.operands:
        if not operand.has_gradient:
            yield from operand.upstream(ends)


def _follows(later: Node, sample: Node) -> bool:
    """Says whether a node was computed from a sample, by another call than the one that drew it."""
    is_apart = later.number > sample.number and later.site.frames != sample.site.frames
    return is_apart and sample in later.upstream(lambda node: node.number < sample.number)


def _loose_ends(backward: Pass, total: Node, training: Training) -> Iterator[Finding]:
    """Finds a loss that has a gradient only because a tensor on the way was told to need one, anew in each batch."""
    ledger = training.ledger
    in_modules = {parameter.id for parameter in ledger.parameters.values() if parameter.is_in_a_module}
    ends = [node for node in total.upstream_with_gradient() if node.parameter_id]
    no_module_is_reached = in_modules and in_modules.isdisjoint(ledger.in_graphs)
    if not ends or not no_module_is_reached or len(ledger.passes) < 2:
        return
    # A plain tensor may be what the script means to train.
    outlasts_a_batch = any(set(later.with_gradient_before) & set(later.in_graph or ()) for later in ledger.passes)
    is_optimised = ledger.changed or ledger.in_optimisers & ledger.in_graphs
    is_read = any(map(ledger.is_read_by_hand, ledger.passes))
    if outlasts_a_batch or is_optimised or is_read or total.last_layers():
        return
    message = f"the gradient ends at a tensor that is made on {training.where(ends[0])}, and reaches no parameter"
    advice = Fix("give the loss the model's own output, with no detach, NumPy, item() or new tensor between")
    yield _finding(error(Code.NO_GRADIENT, message, advice), ends[0], backward, training, total)
