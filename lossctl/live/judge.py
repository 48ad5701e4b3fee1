"""The verdict on a run: the table of each total, each call of a loss, what the rules find, and what was not checked."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from lossctl.core.arrays import Shape
from lossctl.core.diagnostics import Diagnostic
from lossctl.core.place import Place as CodePlace
from lossctl.core.result import Result
from lossctl.live.coverage import Gap, checked_in, gaps_in
from lossctl.live.objectives import Objective, objective_of
from lossctl.live.probe.events import Crash, FailedPass, NotFinite, Place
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
        return [*(found for call in self.calls for found in call.diagnostics), *self.diagnostics]

    def at_level(self, level: str) -> list[Diagnostic]:
        return [found for found in self.every_diagnostic if found.level == level]


def judge(folder: Path, keep: Path | None, strict: bool, outcome: Outcome) -> Verdict:
    """Judges the records in a folder. The batches move to `keep`, and `strict` makes warnings errors."""
    everyone = [records for records in read_records(folder) if records.events]
    everyone.sort(key=lambda records: (not _went_wrong(records), not records.batches))
    with np.errstate(all="ignore"):
        verdicts = [_verdict_on(Training(records, keep, outcome), strict) for records in everyone[:_MOST_PROCESSES]]
    return _merged(verdicts)._replace(batches=max((records.batches for records in everyone), default=0))


def _went_wrong(records: Records) -> bool:
    return bool(records.of(NotFinite) or records.of(FailedPass) or any(one.is_fatal for one in records.of(Crash)))


def _verdict_on(training: Training, strict: bool) -> Verdict:
    findings, script = findings_in(training), training.script
    diagnostics: dict[Place | None, list[Diagnostic]] = {}
    places = [place for place in training.places if place in training.evidence or _is_by_hand(place, training)]
    for finding in findings:
        place = finding.about if finding.about in places else None
        diagnostics.setdefault(place, []).append(_at_its_cause(finding, training, strict))
    objectives = (
        objective_of(place, passes, training.caller_apart(place, training.twins_of(place)), training.ledger, script)
        for place, passes in training.passes.items()
    )
    return Verdict(
        calls=[_call(place, diagnostics.get(place, []), training) for place in places],
        diagnostics=diagnostics.get(None, []),
        batches=training.records.batches,
        objectives=list(filter(None, objectives)),
        checked=checked_in(training),
        gaps=gaps_in(training),
        sources=[script.line(finding.cause) for finding in findings],
    )


def _is_by_hand(place: Place, training: Training) -> bool:
    """Says whether a place starts backward passes that no loss of torch.nn is a part of."""
    return place in training.passes and not any(one.losses for one in training.passes[place])


def _at_its_cause(finding: Finding, training: Training, strict: bool) -> Diagnostic:
    line, found = training.script.line(finding.cause), finding.diagnostic
    level = "error" if strict and found.level == "warning" else found.level
    return found._replace(level=level, cause=CodePlace(line.name, line=line.number))


def _call(place: Place, diagnostics: list[Diagnostic], training: Training) -> Call:
    lines, times = _lines(place, training), training.records.count(place)
    if place not in training.evidence:
        first = training.passes[place][0]
        return Call(lines, times, diagnostics, in_words(lineage(first.total)) if first.total else [], batch=first.batch)
    kinds = training.evidence[place]
    reported = next((found for found in diagnostics if found.level != "note"), None)
    unspoilt = min(kinds, key=lambda kind: kind.first.is_fault and not kind.first.raised)
    evidence = next((kind for kind in kinds if reported and kind.has_found(reported.code)), unspoilt)
    batch = evidence.batch_of(reported) if reported else evidence.first
    pred = next(filter(None, (kind.pred for kind in (evidence, *kinds))), None)
    return Call(
        lines=lines,
        times=times,
        diagnostics=diagnostics,
        operations=[*in_words(lineage(pred)), place.function] if pred else [],
        loss=evidence.loss,
        shapes=batch.shapes,
        batch=batch.batch,
        is_sample=batch.start is not None,
        result=evidence.result(batch),
        pytorch_value=batch.value,
    )


def _lines(place: Place, training: Training) -> list[Line]:
    """Returns the place's own line, and the first of the user's lines that tells it from the others."""
    own = place.site.frames[0]
    caller = training.caller_apart(place, training.twins_of(place)) or place.site.frame
    return [training.script.line(frame) for frame in dict.fromkeys((own, caller))]


def _merged(verdicts: list[Verdict]) -> Verdict:
    """Joins the verdicts on several processes. What they have in common is given once."""
    calls: dict[object, Call] = {}
    objectives: dict[object, Objective] = {}
    for verdict in verdicts:
        for key, call in _keyed(verdict.calls, [(call.loss and call.loss.name, *call.lines) for call in verdict.calls]):
            earlier = calls.get(key, call._replace(times=0))
            worse = max(earlier, call, key=lambda one: sum(found.level != "note" for found in one.diagnostics))
            calls[key] = worse._replace(times=earlier.times + call.times)
        for key, objective in _keyed(verdict.objectives, [objective.line for objective in verdict.objectives]):
            objectives.setdefault(key, objective)
    diagnostics = {(found.code, found.cause): found for verdict in verdicts[::-1] for found in verdict.diagnostics}
    return Verdict(
        calls=list(calls.values()),
        diagnostics=list(diagnostics.values()),
        batches=0,
        objectives=list(objectives.values()),
        checked=next((verdict.checked for verdict in verdicts if verdict.checked), ()),
        gaps=list(dict.fromkeys(gap for verdict in verdicts for gap in verdict.gaps)),
        sources=[line for verdict in verdicts for line in verdict.sources],
    )


Item = TypeVar("Item")


def _keyed(items: Sequence[Item], keys: Sequence[object]) -> list[tuple[object, Item]]:
    """Pairs each item with its key, and with how many before it have that key, as two calls on one line do."""
    return [((key, keys[:position].count(key)), item) for position, (key, item) in enumerate(zip(keys, items))]
