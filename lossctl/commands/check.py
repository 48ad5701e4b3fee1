"""`check`: will these fit? It works on bare shapes, and looks inside files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from lossctl.checks.shapes.arrange import arrange
from lossctl.checks.shapes.misfits import OperandPreview
from lossctl.commands.fixes import Outcome, resolve
from lossctl.commands.typed_shapes import could_be_values, is_file, parse_shape
from lossctl.core.arrays import Shape
from lossctl.core.diagnostics import Diagnostic, Findings, LossError, failure
from lossctl.core.words import quoted
from lossctl.losses import LOSSES, MAIN
from lossctl.losses.filters import SIGMOID
from lossctl.losses.record import Loss
from lossctl.losses.shape_rules import Fit
from lossctl.request import Request

if TYPE_CHECKING:
    from lossctl.commands.contents import Contents
    from lossctl.read.source import Sources


class Verdict(NamedTuple):
    """How one loss takes the operands."""

    request: Request
    shapes: Mapping[str, Any]  # by role
    fit: Fit | None = None
    diagnostics: Sequence[Diagnostic] = ()
    value: float | None = None

    @property
    def error(self) -> Diagnostic | None:
        return next((found for found in self.diagnostics if found.level == "error"), None)

    @property
    def result_shape(self) -> Shape | None:
        if self.fit is None:
            return None
        if self.request.loss.is_filter:
            return self.fit.shape
        positions = self.fit.positions
        return (
            (*positions[:-1], positions[-1] - 1) if self.request["shift"] and type(positions[-1]) is int else positions
        )


class Checkup(NamedTuple):
    loss: Loss | None
    verdicts: list[Verdict]  # none, if there are only predictions
    pred: Shape | None = None
    class_axis: int | None = None
    contents: Sequence[Contents] = ()

    @property
    def fits(self) -> bool:
        return not self.verdicts or any(verdict.error is None for verdict in self.verdicts)

    @property
    def diagnostics(self) -> Sequence[Diagnostic]:
        return self.verdicts[0].diagnostics if self.loss and self.verdicts else ()

    @property
    def command(self) -> list[str] | None:
        return self.next_run() if self.contents else None

    def next_run(self) -> list[str] | None:
        """A loss that passes with the least to say, or else a fix."""
        passing = [verdict for verdict in self.verdicts if verdict.error is None]
        passing.sort(
            key=lambda verdict: any(found.fixes and found.code != "label-dtype" for found in verdict.diagnostics)
        )
        fixes = [fix.args for verdict in self.verdicts if verdict.error for fix in verdict.error.fixes if fix.args]
        return passing[0].request.args() if passing else next(iter(fixes), None)

    def __rich__(self) -> Any:
        from lossctl.report.check import checkup_page

        return checkup_page(self)


def check(loss: Loss | None, operands: Sequence[Any], options: Mapping[str, Any], inventory: bool = True) -> Checkup:
    shapes = _typed_shapes(operands)
    names = [spec.role.upper() for spec in (loss or MAIN[0]).inputs] + ["OTHER"] * len(operands)
    if all(shape is not None for shape in shapes) and not any(key.endswith("weight") for key in options):
        return _on_shapes(
            loss,
            operands,
            options,
            [OperandPreview(name, [shape or ()]) for name, shape in zip(names, shapes)],
            {},
        )

    from lossctl.read.source import Sources

    with Sources(keep_pipes=True) as sources:
        probe = _request(loss or SIGMOID, operands, options, lenient=loss is None)
        files = [(spec, side) for spec, shape, side in zip(operands, shapes, ("pred", "label", "")) if shape is None]
        contents = [_contents(probe, spec, side, sources) for spec, side in files] if inventory else []
        if any(shape is not None for shape in shapes):
            seen = [
                OperandPreview(name, [shape]) if shape is not None else _seen(spec, options, sources)
                for name, spec, shape in zip(names, operands, shapes)
            ]
            weights = {key: _seen(value, {}, sources) for key, value in options.items() if key.endswith("weight")}
            return _on_shapes(loss, operands, options, seen, weights)._replace(contents=contents)
        return _on_data(loss, operands, options, sources)._replace(contents=contents)


def _typed_shapes(operands: Sequence[Any]) -> list[Shape | None]:
    """None for each operand that is data."""
    sizes: dict[str, int] = {}
    shapes: list[Shape | None] = []
    for spec in operands:
        if isinstance(spec, tuple) and all(isinstance(size, int) and size >= 0 for size in spec):
            shapes.append(tuple(spec))
        else:
            shapes.append(parse_shape(spec, sizes) if isinstance(spec, str) and not is_file(spec) else None)
    if any(shape is None and isinstance(spec, str) and not is_file(spec) for spec, shape in zip(operands, shapes)):
        return [
            None if isinstance(spec, str) and could_be_values(spec) else shape for spec, shape in zip(operands, shapes)
        ]
    if None in shapes:
        for spec, shape in zip(operands, shapes):
            if shape is not None and isinstance(spec, str) and could_be_values(spec):
                as_shape, as_values = (
                    "x".join(map(str, shape)) if len(shape) > 1 else f"'({shape[0]},)'",
                    ",".join(f"{size}.0" for size in shape[:3]),
                )
                advice = f"write {as_shape} for a shape, or {as_values}{',…' * (len(shape) > 3)} for values"
                raise failure("usage", f"beside a file, {quoted(spec)} is ambiguous: {advice}")
    return shapes


def _request(loss: Loss, operands: Sequence[Any], options: Mapping[str, Any], lenient: bool) -> Request:
    """With `lenient`, options that this loss does not take are meant for the others."""
    takes = {option.name for option in loss.all_options()}
    if lenient and loss.name == "kl":
        options = {"reduction": "batchmean", **options}
    return Request(loss, tuple(operands), {key: value for key, value in options.items() if key in takes or not lenient})


def _candidates(loss: Loss | None, operands: int) -> Sequence[Loss]:
    return [loss] if loss else [other for other in LOSSES if len(other.inputs) == operands]


def _on_shapes(
    loss: Loss | None,
    operands: Sequence[Any],
    options: Mapping[str, Any],
    seen: list[OperandPreview],
    weights: dict[str, OperandPreview],
) -> Checkup:
    if len(seen) == 1 and not (loss and loss.is_filter):
        request = _request(loss or MAIN[0], operands, options, loss is None)
        return Checkup(loss, [], seen[0].readings[0], request["class_axis"])
    if loss and len(seen) != len(loss.inputs):
        wanted = " ".join(spec.role.upper() for spec in loss.inputs)
        raise failure("usage", f"{loss.name} takes {wanted}, and {len(seen)} were given")

    def attempt(request: Request, findings: Findings | None = None) -> Outcome:
        ordered = seen if request.operands[0] is operands[0] else seen[::-1]  # a fix may swap them
        roles = {spec.role: found for spec, found in zip(request.loss.inputs, ordered)}
        given = {key: value for key, value in weights.items() if key in request.given}
        fit = arrange(request, roles | given, Findings(bool(request["force"])) if findings is None else findings)
        return Outcome(None, fit, {role: found.readings[0] for role, found in roles.items()})

    def verdict(request: Request) -> Verdict:
        shapes = {spec.role: found.readings[0] for spec, found in zip(request.loss.inputs, seen)}
        findings, fit = Findings(bool(request["force"])), None
        try:
            fit = attempt(request, findings).fit
        except LossError as error:
            findings += error.diagnostics
        resolved = [resolve(found, request, attempt, "check") for found in findings] if loss else findings
        return Verdict(request, fit.read_as if fit else shapes, fit, resolved)

    return Checkup(
        loss,
        [verdict(_request(one, operands, options, loss is None)) for one in _candidates(loss, len(seen))],
    )


def _contents(request: Request, spec: Any, side: str, sources: Sources) -> Contents:
    from lossctl.bind.operands import overrides_for
    from lossctl.commands.contents import contents_of
    from lossctl.read.opening import open_operand

    return contents_of(open_operand(spec, side or "operand", sources, overrides_for(request, side)))


def _seen(spec: Any, options: Mapping[str, Any], sources: Sources) -> OperandPreview:
    """A file as predictions with nothing to pair them with."""
    from lossctl.bind.operands import gather

    operand = gather(_request(SIGMOID, [spec], options, lenient=True), sources, Findings(force=True), False).operands[
        "pred"
    ]
    sample = operand.sample
    operand.finish()
    return OperandPreview(operand.name, operand.readings(), sample)


def _on_data(loss: Loss | None, operands: Sequence[Any], options: Mapping[str, Any], sources: Sources) -> Checkup:
    from lossctl.commands.score import evaluate, run
    from lossctl.engine.stream import RunOptions

    def verdict(request: Request, with_fixes: bool) -> Verdict:
        try:
            result = (run if with_fixes else evaluate)(request, RunOptions(notes=True), sources)
        except LossError as error:
            shapes = {"pred" if role == "predictions" else role: shape for role, shape in error.shapes.items()}
            if error.exit_code == 2 and (loss or error.cause.code in ("too-large", "unwritable")):
                raise
            return Verdict(request, shapes, None, error.diagnostics)
        return Verdict(request, result.job.fit.read_as, result.job.fit, result.diagnostics, result.number)

    if len(operands) == 1 and not (loss and loss.is_filter) and not _holds_labels(operands[0], options, sources):
        return _on_shapes(loss, operands, options, [_seen(operands[0], options, sources)], {})
    request = partial(_request, operands=operands, options=options, lenient=loss is None)
    losses = [loss] if loss else MAIN if len(operands) < 3 else _candidates(None, len(operands))
    checkup = Checkup(loss, [verdict(request(one), with_fixes=loss is not None) for one in losses])
    # Working out fixes takes reruns, so among several losses it is done only until there is a command to offer.
    for position, found in enumerate(checkup.verdicts):
        if loss or checkup.next_run():
            break
        checkup.verdicts[position] = verdict(found.request, with_fixes=True)
    return checkup


def _holds_labels(spec: Any, options: Mapping[str, Any], sources: Sources) -> bool:
    from lossctl.bind.candidates import Survey
    from lossctl.bind.operands import overrides_for
    from lossctl.read.opening import open_operand

    container = open_operand(spec, "operand", sources, overrides_for(_request(SIGMOID, [spec], options, True), ""))
    several_keys = not container.is_table and len(container.fields) > 1
    return "label" in options or several_keys or (len(container.fields) > 1 and bool(Survey(container).labels()))
