"""Runs captured batches through the ordinary engine, and words what it finds for a script."""

import filecmp
import glob
import math
import re
from collections.abc import Collection, Sequence
from functools import cached_property, partial

from lossctl.commands.check import check
from lossctl.commands.evaluate import evaluate
from lossctl.commands.reruns import Reruns
from lossctl.commands.score import with_fixes
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix
from lossctl.core.errors import LossError
from lossctl.core.options import Options, Reduce
from lossctl.core.result import Result
from lossctl.core.roles import Role
from lossctl.engine.gather import Detail, RunOptions
from lossctl.live.records import Batch
from lossctl.live.source import Line
from lossctl.losses.record import Loss, Rule
from lossctl.read.source import Sources
from lossctl.request import Request


class Evidence:
    """Batches of one kind, from one place. With `kept`, their files stay, so fixes are commands too."""

    def __init__(self, loss: Loss, line: Line, batches: Sequence[Batch], kept: bool) -> None:
        first = batches[0]
        self.loss, self.first, self._line, self._kept = loss, first, line, kept
        self.batches = [
            one
            for one in batches
            if one.operands and (one.options, one.unflattened) == (first.options, first.unflattened)
        ]
        self.is_unreduced = first.options.get(Options.reduction.name) == Reduce.NONE

    def _given(self, batches: Sequence[Batch]) -> dict[str, object]:
        """The call's settings as options. Weights that change from batch to batch are left out."""
        first, declared = batches[0], {option.name: option for option in self.loss.all_options()}
        given = {
            name: value
            for name, value in first.options.items()
            if name in declared and declared[name].parse(value) != declared[name].default
        }
        if self.is_unreduced:
            given[Options.reduction.name] = Reduce.SUM
        if first.unflattened:
            given[Options.class_axis.name] = -1
        for name, file in first.weights.items():
            same = (
                filecmp.cmp(first.folder / file, one.folder / one.weights.get(name, file), False) for one in batches
            )
            if name in declared and all(same):
                given[name] = str(first.folder / file)
        return given

    def _request(self, batches: Sequence[Batch], force: bool = False) -> Request:
        first = batches[0]
        operands = [str(first.folder / file) for file in first.operands]
        given = self._given(batches)
        if len(batches) > 1:
            operands = [glob.escape(path.rpartition("-")[0]) + "-*.npy" for path in operands]
            rules = self.loss.weight_rules()
            by_row = [name for name in first.weights if rules.get(Role(name)) not in (Rule.CLASSES, Rule.TRAILING)]
            given = {name: value for name, value in given.items() if name not in by_row}
        return Request.of(self.loss, tuple(operands), given | ({Options.force.name: True} if force else {}))

    @cached_property
    def suspicions(self) -> list[Diagnostic]:
        """All that the engine finds. It is forced on, since the graph may rule out the first."""
        found = []
        try:
            if not self.batches or self.first.start is not None:  # a sample's shapes are not the script's
                given = {} if self.first.unflattened else self._given([self.first._replace(weights={})])
                found = list(check(self.loss, tuple(self.first.shapes), given, inventory=False).diagnostics)
            if self.batches:
                with Sources(keep_pipes=False) as sources:
                    found += evaluate(
                        self._request(self.batches, force=True), RunOptions(every_finding=True), sources
                    ).result.diagnostics
        except LossError as error:
            found += error.diagnostics
        # PyTorch's own default scales the loss, and does no further harm.
        return [
            one._replace(level="error") if one.forceable and one.code is not Code.KL_REDUCTION else one for one in found
        ]

    def findings(self, ruled_out: Collection[Code]) -> list[Diagnostic]:
        """The first error or, without one, the warnings and notes."""
        found = [one for one in self.suspicions if one.code not in ruled_out]
        return [one for one in found if one.level == "error"][:1] or found

    def batch_of(self, found: Diagnostic) -> Batch:
        """The batch in which it names a place, or else the first."""
        files = re.findall(r"([a-z_\d]+-\d+\.npy)(?= row | at )", found.message)
        return next((one for one in self.batches if set(files) & set(one.operands)), self.first)

    def result(self, batch: Batch) -> Result | None:
        """lossctl's own loss of that batch, whatever is wrong with it."""
        if not batch.operands:
            return None
        try:
            request = self._request([batch], force=True)
            if self.is_unreduced:
                request = Request.of(
                    self.loss, request.operands, request.options.given | {Options.reduction.name: Reduce.NONE}
                )
            with Sources(keep_pipes=False) as sources:
                result = evaluate(request, RunOptions(Detail.SUMMARY), sources).result
        except LossError:
            return None
        if result.values is not None and result.sum is not None:
            result = result._replace(number=result.sum / max(math.prod(result.values.shape), 1))
        layout = result.layout and result.layout._replace(
            operands=[line._replace(name="") for line in result.layout.operands]
        )
        return result._replace(layout=layout, diagnostics=[])

    def worded(self, found: Diagnostic) -> Diagnostic:
        """With its fixes worked out, and the script's own words for the operands."""
        batches = [self.batch_of(found)] if self.batches else []
        if batches and any(fix.change for fix in found.fixes):
            with Sources(keep_pipes=False) as sources:
                (found,) = with_fixes([found], self._request(batches), Reruns(sources, None, 0), notes=True)
        fixes = [self._fix(fix, found.code) for fix in found.fixes if _suits_a_script(fix)]
        details = tuple((label, self._without_files(text)) for label, text in found.details)
        return found._replace(message=self._without_files(found.message), fixes=tuple(fixes), details=details)

    def _fix(self, fix: Fix, code: Code) -> Fix:
        line, own = fix.pytorch, self._line.operands(self.first.unflattened or code is Code.SCRAMBLED_AXES)
        if line and own:
            line = re.sub(
                r"(?<![\w.])(logits|probs|log_probs|pred|labels)\b(?!=)",
                lambda name: own[(name[0] == "labels") != (code is Code.SWAPPED)],
                line,
            )
        return Fix(self._without_files(fix.text), None, fix.args if self._kept else None, None, fix.value, line)

    def _without_files(self, text: str) -> str:
        names = [spec.role.key.replace("_", " ") for spec in (*self.loss.inputs, *self.loss.optional)]
        for batch in self.batches:
            for name, file in (*zip(names, batch.operands), *batch.weights.items()):
                path = re.escape(str(batch.folder / file))
                text = re.sub(path + _PLACE, partial(_place_in, batch, name), text)
                text = re.sub(path, f"the {name}", re.sub(rf"^{path}  ", "", text))
        text = re.sub(r"(?<!of )(the (?:predictions|labels)) (has|holds)", _as_plural, text)
        return (
            text.replace("empty or NaN", "NaN")
            .replace("pipe them through the log filter", "take their log")
            .removeprefix("choose a --reduction: ")
        )


_PLACE = r"(?: row (\d+)| at \[([\d, ]+)\])"


def _place_in(batch: Batch, name: str, place: re.Match[str]) -> str:
    """A place in a saved sample, as one in the whole batch."""
    index = list(map(int, (place[1] or place[2]).split(",")))
    start = list(batch.start or [0] * len(index))
    if len(index) < len(start):
        del start[-1 if batch.unflattened else 1]
    row, *rest = (own + offset for own, offset in zip(index, start))
    where = f"row {row}" + (f" at {[row, *rest]}" if rest else "")
    return f"{where} of the {name}" + ("" if batch.is_fault else f" in batch {batch.number}")


def _as_plural(match: re.Match[str]) -> str:
    return f"{match[1]} {'have' if match[2] == 'has' else 'hold'}"


def _suits_a_script(fix: Fix) -> bool:
    """A flag that only tells lossctl how to read or what to overlook changes nothing in PyTorch."""
    changes_nothing = 'reduction="mean"' in (fix.pytorch or "")
    return (
        "--" not in fix.text
        and not changes_nothing
        and (fix.args is None or (fix.pytorch is not None and Options.force.flag not in fix.args))
    )
