"""Runs a script's captured batches through the ordinary engine, as the parts of one input."""

import math
import shutil
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from itertools import count
from pathlib import Path

import numpy as np

from lossctl import losses
from lossctl.bind.parts import Part
from lossctl.checks.shapes.arrange import arrange
from lossctl.checks.shapes.misfits import OperandPreview
from lossctl.commands.score import with_fixes
from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix
from lossctl.core.errors import Findings, LossError
from lossctl.core.options import Options, Reduce
from lossctl.core.result import Result
from lossctl.core.roles import Role
from lossctl.engine.gather import Detail, RunOptions
from lossctl.live.probe.events import LossCall
from lossctl.live.probe.nodes import Node
from lossctl.live.probe.operations import Kind
from lossctl.live.script import LONGEST_NAME
from lossctl.live.source import Line
from lossctl.losses.record import Loss
from lossctl.pipeline.evaluate import evaluate
from lossctl.pipeline.reruns import Reruns
from lossctl.read.container import Arrays, array_in_memory
from lossctl.read.source import Sources
from lossctl.request import Request

_TENSOR_NAMES = {Role.PRED: "the prediction tensor", Role.LABELS: "the label tensor"}


class Evidence:
    """Batches of one kind, from one place. With `kept`, their files stay, so fixes are commands too."""

    def __init__(self, loss: Loss, line: Line, batches: Sequence[LossCall], kept: bool) -> None:
        first = batches[0]
        self.loss, self.first, self._line, self._kept = loss, first, line, kept
        self.batches = [
            batch
            for batch in batches
            if batch.operands and (batch.options, batch.unflattened) == (first.options, first.unflattened)
        ]
        self.is_unreduced = first.options.get(Options.reduction.name) == Reduce.NONE
        self.obstacle: str | None = None  # why the engine could not take them
        self.nodes = next((batch.nodes for batch in batches if batch.nodes), ())  # of the operands, where one was taped

    @property
    def pred(self) -> Node | None:
        """The node of the predictions, if the tape shows how the model made them."""
        is_known = self.nodes and self.nodes[0].is_from_the_model and self.nodes[0].kind is not Kind.HIDDEN
        return self.nodes[0] if is_known else None

    def has_found(self, code: Code) -> bool:
        return self.first.is_fault or any(found.code is code for found in self.suspicions)

    @cached_property
    def suspicions(self) -> list[Diagnostic]:
        """All that the engine finds. It is forced on, since the graph may rule out the first."""
        return self._suspicions_in(self._distinct_batches())

    def findings(self, ruled_out: Collection[Code]) -> list[Diagnostic]:
        """The first error or, without one, the warnings and notes."""
        found = [one for one in self.suspicions if one.code not in ruled_out]
        return [one for one in found if one.level == "error"][:1] or found

    def batch_of(self, found: Diagnostic) -> LossCall:
        """Returns the batch in which a finding has its place, or else the first."""
        number = found.place and found.place.batch
        return next((batch for batch in self.batches if batch.batch == number), self.first)

    def result(self, batch: LossCall) -> Result | None:
        """Returns lossctl's own loss of that batch, whatever is wrong with it."""
        if not batch.operands:
            return None
        unreduced = {Options.reduction.name: Reduce.NONE} if self.is_unreduced else {}
        try:
            result = self._evaluate([batch], RunOptions(Detail.SUMMARY), unreduced)
        except LossError:
            return None
        if result.values is not None and result.sum is not None:
            result = result._replace(number=result.sum / max(math.prod(result.values.shape), 1))
        layout = result.layout and result.layout._replace(
            operands=[line._replace(name="") for line in result.layout.operands]
        )
        return result._replace(layout=layout, diagnostics=[])

    def with_fixes(self, found: Diagnostic) -> Diagnostic:
        """Works out a finding's fixes on the batch that it is reported for, in the script's own names."""
        batch = self.batch_of(found)
        if found.code is Code.KL_REDUCTION and batch.operands:  # it quotes losses, which must be that batch's too
            found = next((one for one in self._suspicions_in([batch]) if one.code is found.code), found)
        if batch.operands and any(fix.change for fix in found.fixes):
            request = self._request_for_fixes(batch)
            found = found._replace(fixes=tuple(fix for fix in found.fixes if _changes_the_script(fix, request)))
            with Sources() as sources:
                (found,) = with_fixes([found], request, Reruns(sources), notes=True)
        fixes = [self._for_the_script(fix, found.code) for fix in found.fixes if fix.pytorch or not fix.call]
        return found._replace(fixes=tuple(fixes))

    def _distinct_batches(self) -> list[LossCall]:
        """Leaves out a batch that comes again. The checks weigh evidence, and the same rows are none the second time.

        Labels that are all alike, as a discriminator's are, do not show that the rows are the same.
        """
        distinct: dict[object, LossCall] = {}
        for batch in self.batches:
            labels = _load(batch, batch.operands[min(len(batch.operands), len(self.loss.inputs)) - 1])
            are_varied = labels.size and (labels != labels.flat[0]).any()
            distinct.setdefault(hash(labels.tobytes()) if are_varied else batch.operands[0], batch)
        return list(distinct.values())

    def _suspicions_in(self, batches: Sequence[LossCall]) -> list[Diagnostic]:
        found = Findings(force=True)
        try:
            if not batches or self.first.start is not None:  # a sample's shapes are not the script's
                self._check_the_shapes(found)
            if batches:
                found += self._evaluate(batches, RunOptions(every_finding=True), {}).diagnostics
        except LossError as error:
            if error.exit_code == 2:  # it is past one of lossctl's limits, which is no mistake of the script's
                self.obstacle = error.cause.message
            else:
                found += error.diagnostics
        # PyTorch's own default scales the loss, and does no further harm.
        return [
            one._replace(level="error") if one.forceable and one.code is not Code.KL_REDUCTION else one for one in found
        ]

    def _check_the_shapes(self, findings: Findings) -> None:
        shapes = zip(self._names, self.first.shapes)
        previews = {role: OperandPreview(self._names[role], [shape]) for role, shape in shapes}
        request = Request.of(
            self.loss, tuple(self.first.shapes), self._settings(self.first._replace(unflattened=False))
        )
        arrange(request, previews, findings)

    def _evaluate(self, batches: Sequence[LossCall], run: RunOptions, settings: Mapping[str, object]) -> Result:
        forced = {Options.force.name: True, **settings}
        parts = (
            Part(self._request(batch, forced), None, number, len(batches), batch.batch, tuple(batch.start or ()))
            for number, batch in enumerate(batches)
        )
        with Sources() as sources:
            return evaluate(self._request(batches[0], forced), run, sources, parts).result

    def _settings(self, batch: LossCall) -> dict[str, object]:
        """Returns the call's arguments as lossctl's options, but for its weights."""
        declared = {option.name: option for option in self.loss.all_options()}
        settings = {
            name: value
            for name, value in batch.options.items()
            if name in declared and declared[name].parse(value) != declared[name].default
        }
        if self.is_unreduced:
            settings[Options.reduction.name] = Reduce.SUM
        if batch.unflattened:
            settings[Options.class_axis.name] = -1
        return settings

    def _request(self, batch: LossCall, settings: Mapping[str, object]) -> Request:
        """Returns the request for one batch, with its tensors opened under the names that messages give them."""

        def opened(name: str, file: str) -> Arrays:
            return Arrays(name, [("", array_in_memory(_load(batch, file)))])

        operands = tuple(map(opened, self._names.values(), batch.operands))
        weights = {name: opened(f"the {name} tensor", file) for name, file in batch.weights}
        return Request.of(self.loss, operands, {**self._settings(batch), **weights, **settings})

    def _request_for_fixes(self, batch: LossCall) -> Request:
        """Returns the request for one batch, on its files where they are kept, so that it is a command too."""
        request = self._request(batch, {})
        if not self._kept:
            return request
        weights = {Role(name): str(Path(batch.folder, file)) for name, file in batch.weights}
        return request.with_operands([str(Path(batch.folder, file)) for file in batch.operands], weights)

    @cached_property
    def _names(self) -> dict[Role, str]:
        """What to call each operand: the script's own expression for it, where that is known and short."""
        roles = [spec.role for spec in (*self.loss.inputs, *self.loss.optional)]
        names = {role: _TENSOR_NAMES.get(role, f"the {role} tensor") for role in roles}
        for role, code in zip(roles, self._line.operands(self.first.unflattened) or ()):
            if len(code) <= LONGEST_NAME:
                names[role] = f"`{code}`"
        return names

    def _for_the_script(self, fix: Fix, code: Code) -> Fix:
        unflattened = self.first.unflattened or code is Code.SCRAMBLED_AXES
        line = fix.pytorch and self._line.with_own_names(fix.pytorch, unflattened, swapped=code is Code.SWAPPED)
        return Fix(fix.text, args=fix.args, value=fix.value, pytorch=line)


def evidence_of(calls: Sequence[LossCall], line: Line, keep: Path | None) -> list[Evidence]:
    """Sorts one place's calls by their kind, with any that went wrong first. Their files move to `keep`."""
    kinds: dict[str, list[LossCall]] = {}
    for call in sorted(calls, key=lambda call: not call.is_fault):
        kinds.setdefault(call.folder, []).append(call)
    loss = losses.find(calls[0].place.function)
    return [Evidence(loss, line, _kept(own, keep) if keep else own, bool(keep)) for own in kinds.values()]


def _kept(calls: list[LossCall], keep: Path) -> list[LossCall]:
    """Moves the calls' files to a folder that is named after the user's line, and never over an earlier one."""
    if not any(call.operands for call in calls):
        return calls
    frame = calls[0].place.site.frame
    stem = f"{Path(frame.file).stem.strip('<>')}-{frame.line}"
    names = (keep / (stem if number == 1 else f"{stem}.{number}") for number in count(1))
    folder = next(name for name in names if not name.exists())
    folder.mkdir()
    for call in calls:
        for file in (*call.operands, *dict(call.weights).values()):
            shutil.move(Path(call.folder, file), folder)
    return [call._replace(folder=str(folder)) for call in calls]


def _load(batch: LossCall, file: str) -> Array:
    return np.asarray(np.load(Path(batch.folder, file), mmap_mode="r"))


def _changes_the_script(fix: Fix, request: Request) -> bool:
    """Says whether a fix is more than a way to tell lossctl that the call is meant as it stands."""
    change = fix.change
    if change is None or change.swap or change.loss not in (None, request.loss.name):
        return True
    as_called = {name: request.options.value(option) for name, option in request.options.declared.items()}
    as_called |= {Options.from_.name: request.scale, Options.force.name: True}
    return any(as_called.get(name) != value for name, value in change.settings)
