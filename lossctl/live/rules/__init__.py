"""The rules. Each is a function from one process's training to its findings, in a module that says why it matters."""

from collections.abc import Callable, Iterable

from lossctl.live.rules import (
    accumulation_scale,
    batch_leak,
    broadcast,
    by_hand,
    constant_loss,
    discarded_gradient,
    eos_ignored,
    future_leak,
    graph_reuse,
    loss_calls,
    no_gradient,
    not_finite,
    not_updated,
    shape_mismatch,
    shifts,
    stale_gradient,
    target_gradient,
    unbounded_loss,
    unreachable_labels,
    unused_loss,
)
from lossctl.live.rules.finding import Finding
from lossctl.live.training import Training

# Causes stand before their consequences, since a finding can only explain those of later rules.
RULES: tuple[Callable[[Training], Iterable[Finding]], ...] = (
    graph_reuse.find,
    broadcast.find,
    shifts.find,
    no_gradient.find,
    unbounded_loss.find,
    stale_gradient.find,
    not_finite.find,
    loss_calls.find,
    shape_mismatch.find,
    by_hand.find,
    unreachable_labels.find,
    batch_leak.find,
    future_leak.find,
    eos_ignored.find,
    target_gradient.find,
    unused_loss.find,
    not_updated.find,
    discarded_gradient.find,
    accumulation_scale.find,
    constant_loss.find,
)
_LEVELS = ("error", "warning", "note")


def findings_in(training: Training) -> list[Finding]:
    """Runs each rule, and keeps one finding for each code and line, the gravest first."""
    by_cause: dict[object, list[Finding]] = {}
    for rule in RULES:
        explained = {code for duplicates in by_cause.values() for code in duplicates[0].explains}
        for finding in rule(training):
            if finding.diagnostic.code not in explained:
                cause = finding.diagnostic.code, finding.cause.file, finding.cause.line
                by_cause.setdefault(cause, []).append(finding)
    findings = (_one_for_all(duplicates, training) for duplicates in by_cause.values())
    return sorted(findings, key=lambda finding: _LEVELS.index(finding.diagnostic.level))


def _one_for_all(duplicates: list[Finding], training: Training) -> Finding:
    """Returns the first of several findings on one line. If a loss there is wrong for only one caller, it is blamed."""
    finding, place = duplicates[0], duplicates[0].about
    if place is None or place not in training.captures or finding.cause != place.site.user_frame:
        return finding
    faulty = [duplicate.about for duplicate in duplicates]
    sound = [other for other in training.places_sharing_the_call(place) if other not in faulty]
    return finding._replace(cause=training.distinguishing_caller(place, sound) or finding.cause)
