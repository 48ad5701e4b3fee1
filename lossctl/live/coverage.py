"""What a run has checked, and what it could not."""

from collections.abc import Iterator
from typing import NamedTuple

from lossctl.core.words import counted
from lossctl.live.objectives import total_frame
from lossctl.live.probe.events import Complaint, LossCall, Unchecked
from lossctl.live.probe.nodes import Frame
from lossctl.live.probe.operations import Kind
from lossctl.live.training import Outcome, Training

_SIGNS_OF_EVALUATION = (".eval()", "validation_step", "eval_dataset", "def evaluate", "def validate", "def test")


class Gap(NamedTuple):
    subject: str  # in a few words, for the last line
    sentence: str


def checked_in(training: Training) -> list[str]:
    """Lists what the rules have been able to check, as in ["3 terms", "the gradients", "20 updates"]."""
    ledger = training.ledger
    terms = {
        term.key
        for backward in training.measured_passes
        for term in backward.terms
        if term.leaf.kind is not Kind.HIDDEN
    }
    checked = []
    if len(terms) > 1:
        checked.append(counted(len(terms), "term"))
    elif terms or training.captures:
        checked.append("the loss" if len(training.captures) < 2 else "the losses")
    if ledger.got_gradient:
        checked.append("the gradients")
    if ledger.steps:
        updates = counted(len(ledger.steps), "update")
        followed_every_batch = len(ledger.passes) >= training.records.batches
        checked.append(updates if followed_every_batch else f"the first {updates}")
    if _has_an_evaluation(training) and _has_evaluated(training):
        checked.append("evaluation")
    return checked


def gaps_in(training: Training) -> list[Gap]:
    """Lists what could not be checked, each with the reason."""
    was_stopped = training.outcome is Outcome.STOPPED
    gaps = [*_unread_calls(training), *_hidden_totals(training)]
    ledger = training.ledger
    if ledger.got_gradient and not ledger.steps and not ledger.changed:
        sentence = f"no weight was updated in {counted(len(ledger.passes), 'batch', 'batches')}"
        advice = "; if gradients add up for longer than that, give --batches a higher number" if was_stopped else ""
        gaps.append(Gap("the updates", sentence + advice))
    if was_stopped and _has_an_evaluation(training) and not _has_evaluated(training):
        gaps.append(Gap("evaluation", "no evaluation had computed a loss by the stop; --batches all gets that far"))
    for complaint in training.records.of(Complaint):
        gaps.append(Gap("some calls", f"some calls could not be recorded: {complaint.message}"))
    return gaps


def _has_an_evaluation(training: Training) -> bool:
    """Says whether the script's source looks as if it evaluates the model somewhere."""
    frames = [frame for place in training.places for frame in place.site.frames]
    return training.script.mentions(_SIGNS_OF_EVALUATION, frames)


def _has_evaluated(training: Training) -> bool:
    """Says whether some loss is computed that no pass trains on."""
    slots_trained_on = {slot for passes in training.passes.values() for backward in passes for slot in backward.losses}
    calls = training.records.of(LossCall)
    return any(call.result and not (call.result.has_gradient and call.place.slot in slots_trained_on) for call in calls)


def _gap(subject: str, frame: Frame, reason: str, training: Training) -> Gap:
    return Gap(subject, f"{subject} at {training.script.line(frame).location} could not be checked: {reason}")


def _unread_calls(training: Training) -> Iterator[Gap]:
    """Yields a gap for each call that the probe could not read, or whose values the engine could not take."""
    for unchecked in training.records.of(Unchecked):
        yield _gap(unchecked.subject, unchecked.site.user_frame, unchecked.reason, training)
    for place, captures in training.captures.items():
        obstacles = [capture.obstacle for capture in captures if capture.obstacle]
        if obstacles:
            yield _gap(place.function, place.site.innermost_frame, obstacles[0], training)


def _hidden_totals(training: Training) -> Iterator[Gap]:
    """Yields a gap for each total that could not be split into its terms."""
    for passes in training.passes.values():
        first = next((backward for backward in passes if backward.terms), passes[0])
        if first.value is None:
            reason = "the backward pass starts from a tensor of several values"
        elif all(term.leaf.kind is Kind.HIDDEN for backward in passes for term in backward.terms):
            reason = "the total comes out of compiled code, a custom function or another thread"
        else:
            continue
        yield _gap("the terms of the loss", total_frame(first), reason, training)
