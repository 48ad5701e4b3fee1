"""`check`: will these fit? It works on bare shapes, and looks inside files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from lossctl.checks.shapes.arrange import arrange
from lossctl.checks.shapes.misfits import OperandPreview
from lossctl.commands.typed_shapes import typed_shapes
from lossctl.core.arrays import Shape
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic
from lossctl.core.errors import Findings, LossError, failure
from lossctl.core.options import Options, Reduce
from lossctl.core.roles import Role
from lossctl.core.shapes import NamedAxis
from lossctl.losses.classes import CE
from lossctl.losses.filters import SIGMOID
from lossctl.losses.listing import LOSSES, MAIN
from lossctl.losses.record import Loss
from lossctl.losses.reductions import BATCHMEAN
from lossctl.losses.shape_rules import Fit
from lossctl.pipeline.fixes import Command, Outcome, resolve
from lossctl.pipeline.pytorch import Tensor
from lossctl.request import Request

if TYPE_CHECKING:
    from lossctl.commands.contents import Contents
    from lossctl.read.source import Sources

Given = Mapping[str, object]
_WEIGHTS = (Role.WEIGHT, Role.POS_WEIGHT, Role.SAMPLE_WEIGHT, Role.MASK)


class LossCheck(NamedTuple):
    """How one loss takes the operands."""

    request: Request
    shapes: Mapping[Role, Sequence[int | None]]  # None for the length of a table that was not read to its end
    fit: Fit | None = None
    diagnostics: Sequence[Diagnostic] = ()
    value: float | None = None

    @property
    def error(self) -> Diagnostic | None:
        return next((diagnostic for diagnostic in self.diagnostics if diagnostic.level == "error"), None)

    @property
    def has_advice(self) -> bool:
        """Whether it has a fix to offer, other than a cast that only PyTorch needs."""
        return any(diagnostic.fixes and diagnostic.code is not Code.LABEL_DTYPE for diagnostic in self.diagnostics)

    @property
    def result_shape(self) -> Shape | None:
        """The shape of the unreduced loss, or of a filter's result."""
        if self.fit is None:
            return None
        if self.request.loss.is_filter:
            return self.fit.pred_shape
        if self.request.loss.shape.per_class:
            return self.fit.pred_shape[:2]  # (samples, classes)
        if not self.request.options.shift:
            return self.fit.positions_shape
        *others, last = self.fit.positions_shape  # the last position of a sequence has no next label
        return (*others, NamedAxis(f"{last}-1") if isinstance(last, NamedAxis) else last - 1)


class Checkup(NamedTuple):
    """What `check` found. `loss` is None where the user named none, and each was tried."""

    loss: Loss | None
    loss_checks: list[LossCheck]  # none, if there are only predictions
    pred: Shape | None = None  # set if there are only predictions
    class_axis: int | None = None
    contents: Sequence[Contents] = ()

    @property
    def fits(self) -> bool:
        return not self.loss_checks or any(loss_check.error is None for loss_check in self.loss_checks)

    @property
    def diagnostics(self) -> Sequence[Diagnostic]:
        return self.loss_checks[0].diagnostics if self.loss and self.loss_checks else ()

    @property
    def command(self) -> list[str] | None:
        return self.next_run() if self.contents else None

    def next_run(self) -> list[str] | None:
        """Returns the command to suggest: the first loss that passes, and if possible one that needs no advice.

        If no loss passes, it returns the first fix that has a command.
        """
        passing = [loss_check for loss_check in self.loss_checks if loss_check.error is None]
        flawless = [loss_check for loss_check in passing if not loss_check.has_advice]
        if passing:
            return (flawless or passing)[0].request.args()
        fixes = (fix for loss_check in self.loss_checks if loss_check.error for fix in loss_check.error.fixes)
        return next((fix.args for fix in fixes if fix.args), None)


def check(loss: Loss | None, operands: Sequence[object], given: Given, inventory: bool = True) -> Checkup:
    """Says whether the operands fit the loss or, without one, which losses they fit.

    Each operand is a shape or data, and `given` holds the options. With `inventory`, it also says what the data holds.
    """
    shapes = typed_shapes(operands)
    weights = {role: given[role] for role in _WEIGHTS if given.get(role) is not None}
    bare_shapes = [shape for shape in shapes if shape is not None]
    if len(bare_shapes) == len(operands) and not weights:  # this needs neither the readers nor NumPy
        previews = [_preview_of_shape(loss, index, shape) for index, shape in enumerate(bare_shapes)]
        return _checkup_of_shapes(loss, operands, given, previews, weights={})

    from lossctl.read.source import Sources

    with Sources(keep_pipes=True) as sources:
        # Without a loss, a filter's request carries the options for reading, since a filter needs no labels.
        request = _make_request(loss or SIGMOID, operands, given, lenient=loss is None)
        contents = _inventory(request, shapes, sources) if inventory else []
        if bare_shapes:  # a loss cannot be run on a bare shape, so any files are also checked by shape alone
            previews = _previews_of(loss, operands, shapes, given, sources)
            weight_previews = {role: _preview_of_file(weight, {}, sources) for role, weight in weights.items()}
            checkup = _checkup_of_shapes(loss, operands, given, previews, weight_previews)
        else:
            checkup = _checkup_of_data(loss, operands, given, sources)
        return checkup._replace(contents=contents)


def _previews_of(
    loss: Loss | None, operands: Sequence[object], shapes: list[Shape | None], given: Given, sources: Sources
) -> list[OperandPreview]:
    """Describes each operand: by its bare shape or, where `shapes` has None, by reading it."""
    return [
        _preview_of_file(operand, given, sources) if shape is None else _preview_of_shape(loss, index, shape)
        for index, (operand, shape) in enumerate(zip(operands, shapes))
    ]


def _preview_of_shape(loss: Loss | None, index: int, shape: Shape) -> OperandPreview:
    """Describes a bare shape, and names it after its role: PRED for the operand at index 0, say."""
    inputs = (loss or CE).inputs  # with no loss named, the roles are the usual ones, as in ce
    role = inputs[index].role if index < len(inputs) else Role.OTHER
    return OperandPreview(role.upper(), [shape])


def _inventory(request: Request, shapes: list[Shape | None], sources: Sources) -> list[Contents]:
    """Says what each operand holds, unless it is a bare shape. For an operand of several files, it reads the first."""
    from lossctl.bind.files import files_of
    from lossctl.commands.contents import contents_of

    roles = (Role.PRED, Role.LABELS, None)  # the first two have reading options of their own, such as --pred-header
    operands = zip(request.operands, shapes, roles)
    return [contents_of(request, files_of(data)[0], role, sources) for data, shape, role in operands if shape is None]


def _make_request(loss: Loss, operands: Sequence[object], given: Given, lenient: bool) -> Request:
    """Makes the request for one loss. With `lenient`, options that this loss does not take are dropped."""
    if lenient:
        takes = {option.name for option in loss.all_options()}
        # kl would stop to ask for its reduction, which says nothing about whether the data suits it.
        usual = {Options.reduction.name: Reduce.BATCHMEAN} if BATCHMEAN in loss.reductions else {}
        given = {**usual, **{name: value for name, value in given.items() if name in takes}}
    return Request.of(loss, tuple(operands), given)


def _losses_taking(operands: int) -> list[Loss]:
    """Lists the losses that take this many operands.

    It leaves out ctc, the loss with optional operands. Its labels may have any length, so nearly any shape would fit.
    """
    return [loss for loss in LOSSES if len(loss.inputs) == operands and not loss.optional]


def _checkup_of_shapes(
    loss: Loss | None,
    operands: Sequence[object],
    given: Given,
    previews: list[OperandPreview],
    weights: dict[Role, OperandPreview],
) -> Checkup:
    """Fits the shapes to the loss or, without one, to each loss that takes so many operands. No value is read."""
    pred = previews[0].shape
    lacks_labels = len(previews) == 1 and not (loss and loss.is_filter)
    if lacks_labels:  # so there is nothing to fit, and the checkup holds just the predictions' shape
        # The request only parses --class-axis. With no loss named, ce serves, since it takes that option.
        request = _make_request(loss or CE, operands, given, lenient=loss is None)
        return Checkup(loss, loss_checks=[], pred=pred, class_axis=request.options.class_axis)
    if loss:
        _require_operand_count(loss, len(previews))
    candidates = [loss] if loss else _losses_taking(len(previews))
    is_one_column = pred[1:] in ((), (1,))  # as in (N,) and (N, 1)

    loss_checks = []
    for candidate in candidates:
        request = _make_request(candidate, operands, given, lenient=loss is None)
        if candidate.of_one_column and is_one_column:  # such a loss has another form for one column of predictions
            request = request._replace(loss=candidate.of_one_column)
        loss_checks.append(_check_shapes(request, previews, weights, with_fixes=loss is not None))
    return Checkup(loss, loss_checks)


def _require_operand_count(loss: Loss, count: int) -> None:
    """Raises unless the loss takes so many operands. Optional ones, such as ctc's lengths, come all or none."""
    if count not in (len(loss.inputs), len(loss.inputs) + len(loss.optional)):
        wanted = " ".join(spec.role.upper() for spec in loss.inputs)
        raise failure(Code.USAGE, f"{loss.name} takes {wanted}, and {count} were given")


def _check_shapes(
    request: Request, previews: list[OperandPreview], weights: dict[Role, OperandPreview], with_fixes: bool
) -> LossCheck:
    """Fits the shapes to one loss. A fix is tried on the shapes too, so it has a command and no value."""

    def attempt(changed: Request) -> Outcome:
        fix_has_swapped_operands = changed.operands[0] is not request.operands[0]
        in_order = previews[::-1] if fix_has_swapped_operands else previews
        return _fit_previews(changed, in_order, weights, Findings(changed.options.force))

    findings = Findings(request.options.force)
    try:
        fit = _fit_previews(request, previews, weights, findings).fit
    except LossError as error:
        fit = None
        findings += error.diagnostics
    diagnostics: Sequence[Diagnostic] = findings
    if with_fixes:
        diagnostics = [resolve(diagnostic, request, attempt, _as_check_command) for diagnostic in findings]
    as_given = {spec.role: preview.shape for spec, preview in zip(request.loss.inputs, previews)}
    return LossCheck(request, fit.operand_shapes if fit else as_given, fit, diagnostics)


def _fit_previews(
    request: Request, previews: list[OperandPreview], weights: dict[Role, OperandPreview], findings: Findings
) -> Outcome:
    """Fits the operands, and the weights that the request uses, to its loss. It raises if they do not fit."""
    roles = [spec.role for spec in (*request.loss.inputs, *request.loss.optional)]
    by_role = dict(zip(roles, previews))
    weights_in_use = {role: preview for role, preview in weights.items() if role in request.weights()}
    fit = arrange(request, by_role | weights_in_use, findings)
    return Outcome(fit=fit, tensors={role: Tensor(preview.shape) for role, preview in by_role.items()})


def _as_check_command(request: Request) -> Command:
    args = request.args()
    return Command(None if args is None else ["check", *args], request.call("check"))


def _preview_of_file(file: object, given: Given, sources: Sources) -> OperandPreview:
    """Describes a file for the shape checks, by reading it as a filter would: as predictions with no labels."""
    from lossctl.bind.binding import Wanted
    from lossctl.bind.models import bind

    request = _make_request(SIGMOID, [file], given, lenient=True)
    operand = bind(request, sources, Findings(force=True), Wanted())[0].operands[Role.PRED]
    sample = operand.sample  # taken first, since a stream's first rows are gone after `finish`
    operand.finish()  # reads to the end, to learn the number of rows
    return OperandPreview(operand.name, operand.possible_shapes(), sample)


def _checkup_of_data(loss: Loss | None, operands: Sequence[object], given: Given, sources: Sources) -> Checkup:
    """Runs the loss on the data or, without one, each of the likely losses."""
    needs_labels = not (loss and loss.is_filter)
    if needs_labels and len(operands) == 1 and not _holds_labels(operands[0], given, sources):
        return _checkup_of_shapes(loss, operands, given, [_preview_of_file(operands[0], given, sources)], weights={})
    if loss:
        request = _make_request(loss, operands, given, lenient=False)
        return Checkup(loss, [_check_data(request, sources, with_fixes=True, is_named=True)])
    return _checkup_of_likely_losses(operands, given, sources)


def _checkup_of_likely_losses(operands: Sequence[object], given: Given, sources: Sources) -> Checkup:
    """Runs each of the likely losses on the data. If none passes, it looks for a fix to suggest."""
    losses = _likely_losses(len(operands))
    requests = (_make_request(candidate, operands, given, lenient=True) for candidate in losses)
    checkup = Checkup(None, [_check_data(request, sources, with_fixes=False) for request in requests])
    # Working out fixes takes reruns, so it is done only until there is a command to offer.
    for index, loss_check in enumerate(checkup.loss_checks):
        if checkup.next_run():
            break
        checkup.loss_checks[index] = _check_data(loss_check.request, sources, with_fixes=True)
    return checkup


def _likely_losses(operand_count: int) -> Sequence[Loss]:
    """Returns the main losses or, for three or more operands, those that take so many."""
    if operand_count <= 2:
        return MAIN
    return _losses_taking(operand_count) or MAIN  # if none does, the operands may be the parts of one input


def _check_data(request: Request, sources: Sources, with_fixes: bool, is_named: bool = False) -> LossCheck:
    """Runs one loss on the data, and records its value or its error.

    An error about unusable input is raised only if the user named this loss (`is_named`). Otherwise it is recorded
    like any other error, since another loss might be able to read that input.
    """
    from lossctl.commands.score import score
    from lossctl.engine.gather import RunOptions
    from lossctl.pipeline.evaluate import evaluate

    run = score if with_fixes else evaluate  # `score` is `evaluate`, and then a rerun for each fix
    try:
        evaluation = run(request, RunOptions(notes=True), sources)
    except LossError as error:
        would_stop_any_loss = error.cause.code in (Code.TOO_LARGE, Code.UNWRITABLE)
        input_is_unusable = error.exit_code == 2
        if would_stop_any_loss or (is_named and input_is_unusable):
            raise
        shapes = {role: error.shapes[role.key] for role in Role if role.key in error.shapes}
        return LossCheck(request, shapes, diagnostics=error.diagnostics)
    fit, result = evaluation.plan.fit, evaluation.result
    return LossCheck(request, fit.operand_shapes, fit, result.diagnostics, result.number)


def _holds_labels(operand: object, given: Given, sources: Sources) -> bool:
    """Whether a lone operand seems to hold labels beside its predictions, so that a loss can be run on it."""
    from lossctl.bind.columns import Columns
    from lossctl.bind.files import files_of
    from lossctl.bind.labels import label_columns
    from lossctl.bind.operands import read_options
    from lossctl.read.opening import open_operand

    request = _make_request(SIGMOID, [operand], given, lenient=True)  # a filter's request, for its reading options
    files = files_of(operand)
    container = open_operand(files[0], "operand", sources, read_options(request, None))
    if request.options.has(Options.label) or len(files) > 1:  # among several files, one may be the labels
        return True
    if len(container.fields) <= 1:  # one array or one column has room only for the predictions
        return False
    if container.is_table:  # its columns may all be class scores, so one must look like labels
        return bool(label_columns(Columns(container)))
    return True  # several arrays, as in an .npz file, are probably the predictions and the labels
