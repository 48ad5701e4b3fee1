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
        self.held_by = {optimiser.id: set(optimiser.parameters) for optimiser in records.of(Optimiser)}
        self.passes = [backward for backward in records.of(Pass) if backward.follows_parameters]
        self.steps: list[Step] = []

        self.held: set[int] = set().union(*self.held_by.values())
        self.changed: set[int] = set()
        self.reached: set[int] = set()  # in some pass's graph, even if their gradient was 0
        self.fed: set[int] = set()
        self.fed_by: dict[int, set[int]] = {}  # the same for each batch
        self.trained_by: dict[int, set[int]] = defaultdict(set)  # the parameters stepped on a place's gradient, by slot

        self.times_fed: Counter[int] = Counter()  # that is finite, and that the script does not use itself
        self.times_cleared: Counter[int] = Counter()
        self.waiting: dict[int, list[Pass]] = {}  # for each parameter, whose gradients are in its `.grad`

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
        return backward.reaches_inputs or backward.is_returned or backward.place in self._places_used

    def is_read_by_hand(self, backward: Pass) -> bool:
        """Says whether the script so much as looks at a pass's gradient."""
        return backward.is_returned or backward.place in self._places_read

    def _clear(self, parameters: set[int]) -> None:
        for parameter in parameters & self.waiting.keys():
            del self.waiting[parameter]
            self.times_cleared[parameter] += 1

    def _add_pass(self, backward: Pass) -> None:
        """Notes which gradients were zeroed before a backward pass, and which parameters it gave one."""
        had_gradient, in_graph = set(backward.carried), set(backward.reached or ())
        self._clear(self.waiting.keys() - had_gradient)
        self.changed.update(backward.changed)
        self.reached.update(in_graph, backward.fed)
        left_from_earlier = had_gradient - in_graph
        receivers = in_graph if backward.is_returned else set(backward.fed) - left_from_earlier
        self.fed |= receivers
        self.fed_by[backward.batch] = receivers
        if backward.is_returned:  # autograd.grad leaves nothing in `.grad`
            return
        for parameter in receivers:
            self.waiting.setdefault(parameter, []).append(backward)
        if backward.is_finite and not self.is_used_by_hand(backward):
            self.times_fed.update(receivers)

    def _add_update(self, update: Update) -> None:
        """Notes an optimiser's step, with the backward passes whose gradients it has used."""
        parameters = self.held_by.get(update.optimiser, set())
        self._clear(parameters - set(update.used))  # a gradient that the step does not find has been zeroed
        self.fed.update(update.used)
        passes = {}
        for parameter in update.used:
            for backward in self.waiting.get(parameter, ()):
                passes[backward.batch] = backward
                self.trained_by[backward.place.slot].add(parameter)
        self.steps.append(Step(update, [passes[batch] for batch in sorted(passes)]))

    def updates_of(self, optimiser: int) -> list[Update]:
        return [step.update for step in self.steps if step.update.optimiser == optimiser]
