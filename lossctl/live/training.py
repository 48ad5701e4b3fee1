"""One process's training, as the rules see it."""

from collections.abc import Collection
from enum import Enum, auto
from functools import cached_property
from pathlib import Path

from lossctl.live.classifications import Classification, find_classifications
from lossctl.live.ledger import Ledger
from lossctl.live.objectives import naming
from lossctl.live.parts import in_a_few_words, part_names
from lossctl.live.probe.events import Crash, FailedPass, LossCall, Pass, Place, Source, Survival, Term
from lossctl.live.probe.nodes import Frame, Node
from lossctl.live.probe.operations import Kind
from lossctl.live.records import Records
from lossctl.live.script import Script
from lossctl.live.values import Capture, captures_of


class Outcome(Enum):
    """How the watched code came to an end."""

    STOPPED = auto()  # by lossctl
    FINISHED = auto()
    FAILED = auto()
    LEFT = auto()  # the block under `watch` is over, or a signal came, and the training may have had more to do


class Training:
    """What one process has recorded, sorted for the rules. The captured batches move to the folder `keep`."""

    def __init__(self, records: Records, keep: Path | None, outcome: Outcome) -> None:
        self.records, self.outcome = records, outcome
        self.ledger = Ledger(records)
        self.places = records.of(Place)
        self.failed_passes = records.of(FailedPass)
        sites = [*(place.site for place in self.places), *(crash.site for crash in records.of(Crash))]
        users_files = (frame.file for site in sites for frame in site.frames if frame.is_users)
        self.script = Script(records.of(Source), main_file=next(users_files, ""))

        self.passes: dict[Place, list[Pass]] = {}
        for backward in records.of(Pass):
            self.passes.setdefault(backward.place, []).append(backward)
        calls: dict[Place, list[LossCall]] = {}
        for call in records.of(LossCall):
            calls.setdefault(call.place, []).append(call)
        self.captures: dict[Place, list[Capture]] = {
            place: captures_of(calls_there, self.script.line(place.site.innermost_frame), keep)
            for place, calls_there in calls.items()
        }

    @cached_property
    def measured_passes(self) -> list[Pass]:
        """The backward passes that were written with all that led to their totals: each place's first, at least."""
        return [backward for backward in self.records.of(Pass) if backward.terms and backward.terms[0].is_measured]

    @cached_property
    def totals(self) -> list[tuple[Pass, Node]]:
        """Each of the measured passes, with the node of the total loss that it starts from."""
        return [(backward, backward.total) for backward in self.measured_passes if backward.total]

    @cached_property
    def classifications(self) -> list[Classification]:
        return list(find_classifications(self.records.of(LossCall), self.totals))

    @cached_property
    def fatal_crash(self) -> Crash | None:
        """The exception that the script did not get over. A launcher or a test runner may have caught it."""
        last = next((event for event in reversed(self.records.events) if isinstance(event, Crash | Survival)), None)
        if isinstance(last, Crash) and (last.is_fatal or self.outcome is Outcome.FAILED):
            return last
        return None

    def places_sharing_the_call(self, place: Place) -> list[Place]:
        """Returns the other places that reach the same call as this one, as two callers of one function do."""
        call = place.site.innermost_frame
        return [other for other in self.places if other != place and other.site.innermost_frame == call]

    def distinguishing_caller(self, place: Place, others: list[Place]) -> Frame | None:
        """Returns the innermost of the user's frames that tells a place from these others."""
        for frame in place.site.frames:
            if frame.is_users and any(frame not in other.site.frames for other in others):
                return frame
        return None

    def history_of(self, term: Term, place: Place) -> list[Term]:
        """Returns a term as each of the place's backward passes has it."""
        return [other for backward in self.passes[place] for other in backward.terms if other.key == term.key]

    def name_of(self, term: Term) -> str:
        return naming(term, self.script).name

    def where(self, node: Node) -> str:
        return self.script.where(node.site.user_frame)

    def name_of_parts(self, parameters: Collection[int]) -> str:
        """Names the parts of the model that these parameters make up."""
        in_use = {*self.ledger.in_graphs, *self.ledger.in_optimisers, *parameters}
        return in_a_few_words(part_names(parameters, self.ledger.described(in_use))) or "the model"

    def place_of(self, node: Node, backward: Pass) -> Place:
        """Returns the place of the loss of torch.nn that a scalar comes from, or else that of the backward pass."""
        scalars = node.upstream(lambda earlier: earlier.size > 1)
        frames_of_the_loss = next((earlier.site.frames for earlier in scalars if earlier.kind is Kind.LOSS), None)
        return next((place for place in self.captures if place.site.frames == frames_of_the_loss), backward.place)


def parameters_behind(node: Node) -> set[int]:
    """Returns the parameters that a node's gradient would reach, as far as the tape shows."""
    return {earlier.parameter_id for earlier in node.upstream_with_gradient() if earlier.parameter_id}
