"""The verdict on a run: the table of each total, each call of a loss, what the rules find, and what was not checked."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lossctl.core.arrays import Shape
from lossctl.core.diagnostics import Diagnostic
from lossctl.core.place import Place as CodePlace
from lossctl.core.result import Result
from lossctl.live.coverage import Gap, checked_in, gaps_in
from lossctl.live.objectives import Objective, objective_of
from lossctl.live.probe.events import Crash, FailedPass, NotFinite, Place
from lossctl.live.probe.nodes import Frame
from lossctl.live.records import Records, read_records
from lossctl.live.rules import findings_in
from lossctl.live.rules.finding import Finding
from lossctl.live.source import Line
from lossctl.live.tracing import in_words, lineage
from lossctl.live.training import Outcome, Training
from lossctl.losses.record import Loss

_MOST_PROCESSES = 4  # beside any in which something went wrong, since the ranks of one job are alike


class Call(NamedTuple):
    """One place that calls a loss. The values are those of the batch that was reported, or else of the first."""

    lines: list[Line]  # the call and, where that is in a library or has several callers, the user's line that led to it
    times: int
    diagnostics: list[Diagnostic]
    operations: list[str]  # that made the predictions
    loss: Loss | None = None  # None where it is written by hand
    shapes: tuple[Shape, ...] = ()
    batch: int = 1
    is_sample: bool = False
    result: Result | None = None
    pytorch_value: float | None = None


class Verdict(NamedTuple):
    calls: list[Call]
    diagnostics: list[Diagnostic]  # of the training step, or of the run as a whole
    batches: int
    objectives: Sequence[Objective] = ()
    checked: Sequence[str] = ()
    gaps: Sequence[Gap] = ()
    sources: Sequence[Line] = ()  # the lines that the diagnostics have their causes on
    script_exit: int | None = None  # None where lossctl stopped the script

    @property
    def every_diagnostic(self) -> list[Diagnostic]:
        return [*(diagnostic for call in self.calls for diagnostic in call.diagnostics), *self.diagnostics]

    def at_level(self, level: str) -> list[Diagnostic]:
        return [diagnostic for diagnostic in self.every_diagnostic if diagnostic.level == level]


def judge(folder: Path, keep: Path | None, strict: bool, outcome: Outcome) -> Verdict:
    """Judges the records in a folder. The batches move to `keep`, and `strict` makes warnings errors."""
    processes = [records for records in read_records(folder) if records.events]
    processes.sort(key=lambda records: (not _went_wrong(records), not records.batches))  # the most telling first
    with np.errstate(all="ignore"):
        verdicts = [_verdict_on(Training(records, keep, outcome), strict) for records in processes[:_MOST_PROCESSES]]
    return _merged(verdicts, batches=max((records.batches for records in processes), default=0))


def _went_wrong(records: Records) -> bool:
    return bool(records.of(NotFinite) or records.of(FailedPass) or any(crash.is_fatal for crash in records.of(Crash)))


def _verdict_on(training: Training, strict: bool) -> Verdict:
    """Runs the rules on one process, and puts each finding with the call that it is about, if it is about one."""
    findings, script = findings_in(training), training.script
    loss_places = [place for place in training.places if place in training.captures or _is_by_hand(place, training)]
    diagnostics: dict[Place | None, list[Diagnostic]] = {}
    for finding in findings:
        about = finding.about if finding.about in loss_places else None
        diagnostics.setdefault(about, []).append(_at_its_cause(finding, training, strict))
    objectives = (
        objective_of(passes, _caller(place, training), training.ledger, script)
        for place, passes in training.passes.items()
    )
    return Verdict(
        calls=[_call(place, diagnostics.get(place, []), training) for place in loss_places],
        diagnostics=diagnostics.get(None, []),
        batches=training.records.batches,
        objectives=list(filter(None, objectives)),
        checked=checked_in(training),
        gaps=gaps_in(training),
        sources=[script.line(finding.cause) for finding in findings],
    )


def _is_by_hand(place: Place, training: Training) -> bool:
    """Says whether a place starts backward passes that no loss of torch.nn is a part of."""
    return place in training.passes and not any(backward.losses for backward in training.passes[place])


def _at_its_cause(finding: Finding, training: Training, strict: bool) -> Diagnostic:
    """Returns a finding's diagnostic, with the file and the line to change."""
    line, diagnostic = training.script.line(finding.cause), finding.diagnostic
    level = "error" if strict and diagnostic.level == "warning" else diagnostic.level
    return diagnostic._replace(level=level, cause=CodePlace(line.name, line=line.number))


def _call(place: Place, diagnostics: list[Diagnostic], training: Training) -> Call:
    """Describes a place's calls by one batch: that of its first error or warning, or else an ordinary one."""
    frames = dict.fromkeys((place.site.innermost_frame, _caller(place, training) or place.site.user_frame))
    lines, times = list(map(training.script.line, frames)), training.records.count(place)
    if place not in training.captures:  # the loss is written by hand
        first = training.passes[place][0]
        return Call(lines, times, diagnostics, in_words(lineage(first.total)) if first.total else [], batch=first.batch)
    captures = training.captures[place]
    not_nan = (capture for capture in captures if capture.first_call.raised or not capture.first_call.is_fault)
    shown = next(not_nan, captures[0])
    batch = shown.first_call
    if alarm := next((diagnostic for diagnostic in diagnostics if diagnostic.level != "note"), None):
        shown = next((capture for capture in captures if capture.has_found(alarm.code)), shown)
        batch = shown.batch_of(alarm)
    pred = next((capture.pred for capture in (shown, *captures) if capture.pred), None)
    return Call(
        lines=lines,
        times=times,
        diagnostics=diagnostics,
        operations=[*in_words(lineage(pred)), place.function] if pred else [],
        loss=shown.loss,
        shapes=batch.shapes,
        batch=batch.batch,
        is_sample=batch.sample_start is not None,
        result=shown.result(batch),
        pytorch_value=batch.value,
    )


def _caller(place: Place, training: Training) -> Frame | None:
    """Returns the user's frame that tells a place from the others that reach the same call, if there are any."""
    return training.distinguishing_caller(place, training.places_sharing_the_call(place))


def _merged(verdicts: list[Verdict], batches: int) -> Verdict:
    """Joins the verdicts on several processes. What they have in common is given once."""
    calls: dict[object, Call] = {}
    objectives: dict[object, Objective] = {}
    for verdict in verdicts:
        call_keys = _made_distinct([(call.loss and call.loss.name, *call.lines) for call in verdict.calls])
        for key, call in zip(call_keys, verdict.calls):
            calls[key] = _joined(calls[key], call) if key in calls else call
        objective_keys = _made_distinct([objective.line for objective in verdict.objectives])
        for key, objective in zip(objective_keys, verdict.objectives):
            objectives.setdefault(key, objective)
    diagnostics = {  # in reverse, so that the first process's wording stays
        (diagnostic.code, diagnostic.cause): diagnostic
        for verdict in reversed(verdicts)
        for diagnostic in verdict.diagnostics
    }
    return Verdict(
        calls=list(calls.values()),
        diagnostics=list(diagnostics.values()),
        batches=batches,
        objectives=list(objectives.values()),
        checked=next((verdict.checked for verdict in verdicts if verdict.checked), ()),
        gaps=list(dict.fromkeys(gap for verdict in verdicts for gap in verdict.gaps)),
        sources=[line for verdict in verdicts for line in verdict.sources],
    )


def _joined(first: Call, second: Call) -> Call:
    """Joins what two processes saw of one call: the account with more alarms, and the sum of their counts."""
    worse = max(first, second, key=lambda call: sum(diagnostic.level != "note" for diagnostic in call.diagnostics))
    return worse._replace(times=first.times + second.times)


def _made_distinct(keys: Sequence[object]) -> list[object]:
    """Pairs each key with how often it has come before, so that two calls on one line stay two."""
    return [(key, keys[:position].count(key)) for position, key in enumerate(keys)]
