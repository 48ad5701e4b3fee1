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


class Capture:
    """The batches that one place has given a loss, all with the same rank and classes, and their faults.

    With `kept`, their files stay on disk, so each fix can be given as a command too.
    """

    def __init__(self, loss: Loss, line: Line, batches: Sequence[LossCall], kept: bool) -> None:
        first = batches[0]
        self.loss, self.first_call, self._line, self._kept = loss, first, line, kept
        self.batches = [  # those that were saved, and can be the parts of one input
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
        """Says whether a diagnostic with this code may be about these batches. Any may, if the call went wrong."""
        return self.first_call.is_fault or any(diagnostic.code is code for diagnostic in self.suspicions)

    @cached_property
    def suspicions(self) -> list[Diagnostic]:
        """All that the engine finds. It is forced to go on after an error, since the tape may rule that one out."""
        return self._suspicions_in(self._distinct_batches())

    def findings(self, ruled_out: Collection[Code]) -> list[Diagnostic]:
        """Returns the first error that is not ruled out or, without one, the warnings and notes."""
        remaining = [diagnostic for diagnostic in self.suspicions if diagnostic.code not in ruled_out]
        errors = [diagnostic for diagnostic in remaining if diagnostic.level == "error"]
        return [errors[0]] if errors else remaining

    def batch_of(self, diagnostic: Diagnostic) -> LossCall:
        """Returns the call in whose batch a diagnostic has its place, or else the first."""
        number = diagnostic.place.batch if diagnostic.place else None
        return next((call for call in self.batches if call.batch == number), self.first_call)

    def result(self, batch: LossCall) -> Result | None:
        """Returns lossctl's own loss of that batch, whatever is wrong with it."""
        if not batch.operands:
            return None
        unreduced = {Options.reduction.name: Reduce.NONE} if self.is_unreduced else {}
        try:
            result = self._evaluate([batch], RunOptions(Detail.SUMMARY), unreduced)
        except LossError:
            return None
        if result.values is not None and result.sum is not None:  # PyTorch's unreduced losses were averaged too
            result = result._replace(number=result.sum / max(math.prod(result.values.shape), 1))
        if result.layout:  # the script's line stands above the page, and names the operands
            nameless = [operand._replace(name="") for operand in result.layout.operands]
            result = result._replace(layout=result.layout._replace(operands=nameless))
        return result._replace(diagnostics=[])

    def with_fixes(self, diagnostic: Diagnostic) -> Diagnostic:
        """Works out a finding's fixes on the batch that it is reported for, in the script's own names."""
        batch = self.batch_of(diagnostic)
        if diagnostic.code is Code.KL_REDUCTION and batch.operands:  # it quotes losses, which must be that batch's too
            of_that_batch = (other for other in self._suspicions_in([batch]) if other.code is Code.KL_REDUCTION)
            diagnostic = next(of_that_batch, diagnostic)
        if batch.operands and any(fix.change for fix in diagnostic.fixes):
            request = self._request_for_fixes(batch)
            diagnostic = diagnostic._replace(
                fixes=tuple(fix for fix in diagnostic.fixes if _changes_the_script(fix, request))
            )
            with Sources() as sources:
                (diagnostic,) = with_fixes([diagnostic], request, Reruns(sources), notes=True)
        # A fix that is only a command for lossctl is of no use in a script.
        fixes = [self._for_the_script(fix, diagnostic.code) for fix in diagnostic.fixes if fix.pytorch or not fix.call]
        return diagnostic._replace(fixes=tuple(fixes))

    def _distinct_batches(self) -> list[LossCall]:
        """Leaves out a batch that comes again. The checks weigh evidence, and the same rows are none the second time.

        Labels that are all alike, as a discriminator's are, do not show that the rows are the same.
        """
        distinct: dict[object, LossCall] = {}
        for batch in self.batches:
            labels_file = batch.operands[: len(self.loss.inputs)][-1]
            labels = _load(batch, labels_file)
            are_varied = labels.size and (labels != labels.flat[0]).any()
            distinct.setdefault(hash(labels.tobytes()) if are_varied else batch.operands[0], batch)
        return list(distinct.values())

    def _suspicions_in(self, batches: Sequence[LossCall]) -> list[Diagnostic]:
        """Runs every check on these batches. If the engine cannot take them, `obstacle` says why."""
        findings = Findings(force=True)
        try:
            is_a_sample = self.first_call.sample_start is not None
            if not batches or is_a_sample:  # the engine will not see the script's own shapes
                self._check_the_shapes(findings)
            if batches:
                findings += self._evaluate(batches, RunOptions(every_finding=True), {}).diagnostics
        except LossError as error:
            if error.exit_code == 2:  # it is past one of lossctl's limits, which is no mistake of the script's
                self.obstacle = error.cause.message
            else:
                findings += error.diagnostics
        return list(map(_as_if_not_forced, findings))

    def _check_the_shapes(self, findings: Findings) -> None:
        """Adds what is wrong with the shapes of the first call, as the script gave them."""
        shapes = self.first_call.shapes
        previews = {role: OperandPreview(name, [shape]) for (role, name), shape in zip(self._names.items(), shapes)}
        settings = self._settings(self.first_call._replace(unflattened=False))
        arrange(Request.of(self.loss, tuple(shapes), settings), previews, findings)

    def _evaluate(self, batches: Sequence[LossCall], run: RunOptions, settings: Mapping[str, object]) -> Result:
        """Computes the loss of these batches as one input, and goes on past any error that can be forced."""
        forced = {Options.force.name: True, **settings}
        parts = (
            Part(self._request(batch, forced), None, number, len(batches), batch.batch, tuple(batch.sample_start or ()))
            for number, batch in enumerate(batches)
        )
        with Sources() as sources:
            return evaluate(self._request(batches[0], forced), run, sources, parts).result

    def _settings(self, batch: LossCall) -> dict[str, object]:
        """Returns those of a call's arguments that are not the default as lossctl's options, without the weights."""
        declared = {option.name: option for option in self.loss.all_options()}
        settings = {
            name: value
            for name, value in batch.options.items()
            if name in declared and declared[name].parse(value) != declared[name].default
        }
        if self.is_unreduced:  # the checks need no array of losses
            settings[Options.reduction.name] = Reduce.SUM
        if batch.unflattened:  # it was saved as (batch, time, classes)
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
        """Returns the request for one batch. If its files are kept it names them, so a fix can be a command."""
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
        for role, code in zip(roles, self._line.operands(self.first_call.unflattened) or ()):
            if len(code) <= LONGEST_NAME:
                names[role] = f"`{code}`"
        return names

    def _for_the_script(self, fix: Fix, code: Code) -> Fix:
        """Rewrites a fix's line of PyTorch with the script's own names for the operands."""
        unflattened = self.first_call.unflattened or code is Code.SCRAMBLED_AXES
        line = fix.pytorch and self._line.with_own_names(fix.pytorch, unflattened, swapped=code is Code.SWAPPED)
        return Fix(fix.text, args=fix.args, value=fix.value, pytorch=line)


def _as_if_not_forced(diagnostic: Diagnostic) -> Diagnostic:
    """Makes an error again of what --force has lowered. kl_div's default reduction only scales the loss, and stays."""
    if diagnostic.forceable and diagnostic.code is not Code.KL_REDUCTION:
        return diagnostic._replace(level="error")
    return diagnostic


def captures_of(calls: Sequence[LossCall], line: Line, keep: Path | None) -> list[Capture]:
    """Groups one place's calls as the probe has saved them, with any that went wrong first.

    With `keep`, their files move into that folder.
    """
    by_folder: dict[str, list[LossCall]] = {}
    for call in sorted(calls, key=lambda call: not call.is_fault):
        by_folder.setdefault(call.folder, []).append(call)
    loss = losses.find(calls[0].place.function)
    return [Capture(loss, line, _moved(group, keep) if keep else group, bool(keep)) for group in by_folder.values()]


def _moved(calls: list[LossCall], keep: Path) -> list[LossCall]:
    """Moves the calls' files to a folder that is named after the user's line, and never over an earlier one."""
    if not any(call.operands for call in calls):
        return calls
    frame = calls[0].place.site.user_frame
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
