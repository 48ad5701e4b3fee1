"""What became of each pass's gradient: which steps used it, and whether it was cleared before any did."""

from collections import Counter, defaultdict
from typing import NamedTuple

from lossctl.live.probe.events import GradientRead, Optimiser, Parameter, Pass, Update
from lossctl.live.records import Records


class Step(NamedTuple):
    update: Update
    passes: list[Pass]  # whose gradients it used


class Ledger:
    """Follows the gradients from pass to step. Parameters and optimisers go by their ids, and passes by batch."""

    def __init__(self, records: Records) -> None:
        self.parameters = {parameter.id: parameter for parameter in records.of(Parameter)}
        self.parameters_of = {optimiser.id: set(optimiser.parameters) for optimiser in records.of(Optimiser)}
        self.passes = [backward for backward in records.of(Pass) if backward.follows_parameters]
        self.steps: list[Step] = []

        self.in_optimisers: set[int] = set().union(*self.parameters_of.values())
        self.changed: set[int] = set()
        self.in_graphs: set[int] = set()  # in some pass's graph, even if their gradient was 0
        self.got_gradient: set[int] = set()
        self.got_gradient_in_batch: dict[int, set[int]] = {}  # the same for each pass
        self.trained_by: dict[int, set[int]] = defaultdict(set)  # the parameters stepped on a place's gradient, by slot

        self.gradient_counts: Counter[int] = Counter()  # that are finite, and that the script does not use itself
        self.times_cleared: Counter[int] = Counter()
        self.passes_in_grad: dict[int, list[Pass]] = {}  # for each parameter, those that its `.grad` sums

        batches_read = {read.batch for read in records.of(GradientRead)}
        batches_used = {read.batch for read in records.of(GradientRead) if read.is_used}
        self._places_read = {backward.place for backward in self.passes if backward.batch in batches_read}
        self._places_used = {backward.place for backward in self.passes if backward.batch in batches_used}

        for event in records.events:
            if isinstance(event, Pass) and event.follows_parameters:
                self._add_pass(event)
            elif isinstance(event, Update):
                self._add_update(event)

    def described(self, ids: set[int]) -> list[Parameter]:
        """Returns the records of those of these parameters that the probe has described."""
        return [parameter for parameter in self.parameters.values() if parameter.id in ids]

    def is_used_by_hand(self, backward: Pass) -> bool:
        """Says whether the script takes a pass's gradient itself, so that no optimiser has to."""
        return backward.reaches_inputs or backward.is_by_autograd_grad or backward.place in self._places_used

    def is_read_by_hand(self, backward: Pass) -> bool:
        """Says whether the script so much as looks at a pass's gradient."""
        return backward.is_by_autograd_grad or backward.place in self._places_read

    def _note_zeroed(self, parameters: set[int]) -> None:
        for parameter in parameters & self.passes_in_grad.keys():
            del self.passes_in_grad[parameter]
            self.times_cleared[parameter] += 1

    def _add_pass(self, backward: Pass) -> None:
        """Notes which gradients were zeroed before a backward pass, and which parameters it gave one."""
        had_gradient, in_graph = set(backward.with_gradient_before), set(backward.in_graph or ())
        self._note_zeroed(self.passes_in_grad.keys() - had_gradient)
        self.changed.update(backward.changed)
        self.in_graphs.update(in_graph, backward.with_gradient_after)  # a checkpoint hides some from the graph
        left_from_earlier = had_gradient - in_graph
        new_in_grad = set(backward.with_gradient_after) - left_from_earlier
        receivers = in_graph if backward.is_by_autograd_grad else new_in_grad
        self.got_gradient |= receivers
        self.got_gradient_in_batch[backward.batch] = receivers
        if backward.is_by_autograd_grad:  # autograd.grad leaves nothing in `.grad`
            return
        for parameter in receivers:
            self.passes_in_grad.setdefault(parameter, []).append(backward)
        if backward.is_finite and not self.is_used_by_hand(backward):
            self.gradient_counts.update(receivers)

    def _add_update(self, update: Update) -> None:
        """Notes an optimiser's step, with the backward passes whose gradients it has used."""
        parameters = self.parameters_of.get(update.optimiser, set())
        self._note_zeroed(
            parameters - set(update.with_gradient)
        )  # a gradient that the step does not find has been zeroed
        self.got_gradient.update(update.with_gradient)
        passes = {}
        for parameter in update.with_gradient:
            for backward in self.passes_in_grad.get(parameter, ()):
                passes[backward.batch] = backward
                self.trained_by[backward.place.slot].add(parameter)
        self.steps.append(Step(update, [passes[batch] for batch in sorted(passes)]))

    def updates_of(self, optimiser: int) -> list[Update]:
        return [step.update for step in self.steps if step.update.optimiser == optimiser]
