"""Finds parameters that get gradients and never change.

No step is taken, or the optimiser holds other parameters, or its steps are too small for the weights' precision.
"""

from collections.abc import Iterator

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, error, note, warning
from lossctl.live.probe.events import LateUpdate, LossCall
from lossctl.live.probe.nodes import Frame
from lossctl.live.rules.finding import Finding
from lossctl.live.training import Outcome, Training

_FEWEST_TRIES = 3  # passes or steps, before anything is said never to happen
_MANY_TRIES = 10  # the same, where the signs are weaker
_STEPS_OF_OTHERS = 9  # one optimiser may step only after several steps of another, as a WGAN's generator does
_HARDLY_ANY = 0.05  # of the weights
_CONSEQUENCES = (Code.CONSTANT_LOSS, Code.DISCARDED_GRADIENT)


def find(training: Training) -> Iterator[Finding]:
    """Reports each reason for which weights stay as they are or, without one, weights that hardly move."""
    ledger = training.ledger
    unchanged = {
        parameter for parameter, times in ledger.gradient_counts.items() if times >= _FEWEST_TRIES
    } - ledger.changed
    findings = [
        _of_optimiser(optimiser, parameters & unchanged, training)
        for optimiser, parameters in ledger.parameters_of.items()
        if parameters & unchanged
    ]
    if ledger.parameters_of:
        findings.append(_left_out_of_the_optimisers(unchanged - ledger.in_optimisers, training))
    else:
        findings.append(_with_no_optimiser(unchanged, training))
    findings += [_made_anew(training), _with_no_pass(training)]
    if not any(findings):
        findings = [_mostly_rounded_away(training)]
    for finding in filter(None, findings):
        yield finding._replace(explains=_CONSEQUENCES)


def _never_change(parameters: set[int], reason: str, advice: str, training: Training) -> Diagnostic:
    """Words the finding. It is an error only if nothing at all learns, since a part may be left alone on purpose."""
    level = warning if training.ledger.changed else error
    message = f"the weights of {training.name_of_parts(parameters)} get gradients and never change: {reason}"
    return level(Code.NOT_UPDATED, message, Fix(advice))


def _of_optimiser(optimiser: int, unchanged: set[int], training: Training) -> Finding | None:
    """Explains why an optimiser has changed none of its parameters."""
    ledger = training.ledger
    if ledger.parameters_of[optimiser] & ledger.changed:
        return None
    updates = ledger.updates_of(optimiser)
    if not updates and LateUpdate(optimiser) not in training.records.of(LateUpdate):
        stepped_by_another = {parameter for step in ledger.steps for parameter in step.update.with_gradient}
        return _never_stepped(unchanged - stepped_by_another, training)
    updates = [update for update in updates if update.batch < ledger.passes[-1].batch]  # a change shows a pass later
    if len(updates) < _FEWEST_TRIES:
        return None
    step = updates[0].site.user_frame
    if not any(update.with_gradient for update in updates):
        clearings = (backward.cleared_at.user_frame for backward in ledger.passes[1:] if backward.cleared_at)
        reason = f"they are zeroed before the step on {training.script.where(step)}"
        advice = "call zero_grad() before backward(), or after step()"
        return Finding(_never_change(unchanged, reason, advice, training), next(clearings, step))
    rates = [update.rate for update in updates if update.rate is not None]
    if rates and not any(rates):
        return Finding(note(Code.NOT_UPDATED, f"the learning rate is 0 in each of the first {len(rates)} steps"), step)
    if rates and rates[-1] > rates[0]:  # a warm-up
        return None
    advice = "keep the weights in float32, or raise the learning rate"
    return Finding(_never_change(unchanged, "each step is so small that it rounds away", advice, training), step)


def _never_stepped(unchanged: set[int], training: Training) -> Finding | None:
    """Reports an optimiser that takes no step, unless the gradients may still be adding up for its first."""
    has_had_its_chance = training.outcome is Outcome.FINISHED or len(training.ledger.steps) >= _STEPS_OF_OTHERS
    if not unchanged or not (has_had_its_chance or _are_cleared(unchanged, training)):
        return None
    advice = "call its step() after backward()"
    diagnostic = _never_change(unchanged, "their optimiser takes no step", advice, training)
    return Finding(diagnostic, _first_pass(unchanged, training))


def _with_no_optimiser(unchanged: set[int], training: Training) -> Finding | None:
    """Reports gradients that are computed and zeroed, while nothing steps on them or reads them."""
    ledger = training.ledger
    if ledger.changed or not _are_cleared(unchanged, training) or any(map(ledger.is_read_by_hand, ledger.passes)):
        return None
    advice = "give an optimiser the parameters, and step it"
    diagnostic = _never_change(unchanged, "nothing uses the gradients", advice, training)
    return Finding(diagnostic, _first_pass(unchanged, training))


def _left_out_of_the_optimisers(unchanged: set[int], training: Training) -> Finding | None:
    """Reports parameters that no optimiser holds, where something shows that this is not meant."""
    ledger = training.ledger
    if not unchanged or len(ledger.steps) < _FEWEST_TRIES:
        return None
    step = ledger.steps[0].update.site.user_frame
    held_but_unused = ledger.described(ledger.in_optimisers - ledger.in_graphs)
    # A pretrained part, or a target network, may be left out of the optimiser on purpose. Random weights are not.
    random_layers = {parameter.path[:-1] for parameter in ledger.described(unchanged) if parameter.is_untrained}
    if not ledger.changed and not ledger.in_optimisers & ledger.in_graphs:
        reason = f"the optimiser on {training.script.where(step)} holds other parameters"
    elif any(parameter.is_in_a_module and len(parameter.path) == 1 for parameter in held_but_unused):  # in no model
        reason = "the optimiser still holds the layer that they have replaced"
    elif random_layers:
        reason = "they are in no optimiser, and keep their random first values"
        unchanged = {parameter.id for parameter in ledger.described(unchanged) if parameter.path[:-1] in random_layers}
    else:
        return None
    advice = "build the optimiser once the model is complete, from all its parameters"
    return Finding(_never_change(unchanged, reason, advice, training), step)


def _made_anew(training: Training) -> Finding | None:
    """Reports a layer that is initialised again in each batch, as one that is built in `forward` is."""
    ledger = training.ledger
    for_a_step = (backward for backward in ledger.passes if not ledger.is_used_by_hand(backward))
    frames = [backward.made_anew.user_frame for backward in for_a_step if backward.made_anew]
    trains_a_model = any(parameter.is_in_a_module for parameter in ledger.described(ledger.in_optimisers))
    if (
        len(frames) < _MANY_TRIES or not trains_a_model
    ):  # a random network in each batch may serve to train something else
        return None
    message = f"the layer on {training.script.where(frames[0])} is made anew in each batch, with random weights"
    return Finding(warning(Code.NOT_UPDATED, message, Fix("make it once, before the optimiser is built")), frames[0])


def _with_no_pass(training: Training) -> Finding | None:
    """Reports a script that computes a loss and steps, and never calls backward()."""
    updates = [step.update for step in training.ledger.steps]
    has_a_loss = any(call.result and call.result.has_gradient for call in training.records.of(LossCall))
    has_had_a_gradient = training.records.batches > 0 or any(update.with_gradient for update in updates)
    if not has_a_loss or has_had_a_gradient or len(updates) < _FEWEST_TRIES:
        return None
    message = f"the optimiser steps {len(updates)} times with no gradient, since no backward pass is made"
    advice = Fix("call loss.backward() before the step")
    return Finding(error(Code.NOT_UPDATED, message, advice), updates[0].site.user_frame)


def _mostly_rounded_away(training: Training) -> Finding | None:
    """Reports weights in half precision of which only a few move: those nearest to 0, where it is finest."""
    ledger = training.ledger
    updates = [step.update for step in ledger.steps if step.update.with_gradient]
    moved = ledger.passes[-1].moved if ledger.passes else None
    if moved is None or moved > _HARDLY_ANY or len(updates) < _MANY_TRIES:
        return None
    if (updates[-1].rate or 0) > (updates[0].rate or 0):  # a warm-up
        return None
    message = f"only {moved:.0%} of the weights have changed in {len(updates)} steps: the rest round away"
    advice = Fix("keep the weights in float32 and use autocast, or raise the learning rate")
    return Finding(warning(Code.NOT_UPDATED, message, advice), updates[0].site.user_frame)


def _are_cleared(parameters: set[int], training: Training) -> bool:
    """Says whether the gradient of any of these parameters has been zeroed between several passes."""
    return any(training.ledger.times_cleared[parameter] >= _FEWEST_TRIES - 1 for parameter in parameters)


def _first_pass(parameters: set[int], training: Training) -> Frame:
    """Returns the line of the first backward pass that gave any of these parameters a gradient."""
    ledger = training.ledger
    first = next(backward for backward in ledger.passes if ledger.got_gradient_in_batch[backward.batch] & parameters)
    return first.place.site.user_frame
