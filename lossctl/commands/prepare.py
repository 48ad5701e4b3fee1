"""From opened operands to a plan: settles how their shapes fit."""

import math

import numpy as np

from lossctl.bind.binding import Binding, RowMetadata
from lossctl.checks.keys import first_keys
from lossctl.checks.shapes import tables
from lossctl.checks.shapes.arrange import arrange, fits_cleanly
from lossctl.checks.shapes.misfits import OperandPreview, Previews
from lossctl.core import limits
from lossctl.core.arrays import Shape
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, error, fix
from lossctl.core.errors import Findings, LossError, failure
from lossctl.core.options import BY_CLASS, AnyOption, Options
from lossctl.core.roles import Role
from lossctl.core.shapes import UNKNOWN
from lossctl.core.words import counted, listed, quoted
from lossctl.engine.plan import Plan
from lossctl.engine.tiles import streams_suffice
from lossctl.losses.shape_rules import Fit
from lossctl.read.operand import Operand
from lossctl.request import Request


def prepare(request: Request, binding: Binding, findings: Findings) -> Plan:
    """A table's length is unknown until its end, so it is taken on trust, and `confirm` checks it afterwards."""
    findings.add(first_keys(binding))
    findings.add(_unmatched_names(request, binding))
    lengths = [binding.operands[spec.role].shape[:1] for spec in request.loss.inputs]
    length = next((found[0] for found in lengths if found not in ((), (1,), (UNKNOWN,))), UNKNOWN)
    fit = fits_cleanly(request, _previews(request, binding, length))
    if fit is None or request.options.shift or not streams_suffice(Plan(request, binding, fit)):
        for operand in (*binding.operands.values(), *binding.metadata.all()):
            operand.materialize()
        fit = _arranged(request, binding, findings)
    _require_usable_options(request, binding, fit)
    findings.add(tables.whole_pairs(binding, fit))
    return Plan(request, binding._replace(metadata=_fitting_metadata(binding.metadata, fit)), fit)


def confirm(plan: Plan, findings: Findings) -> Plan:
    """The same plan once every operand has been read to its end, and so has its true shape."""
    for operand in plan.operands.values():
        operand.finish()
    _add_notes(plan.binding, findings)
    findings.add(tables.blank_lines(plan.binding))
    if all(math.prod(plan.operands[role].shape) == math.prod(shape) for role, shape in plan.fit.read_as.items()):
        return plan
    return Plan(plan.request, plan.binding, _arranged(plan.request, plan.binding, Findings(force=False)))


def _add_notes(binding: Binding, findings: Findings) -> None:
    for container in binding.containers:
        for found in container.notes:
            findings.add(found)


def _previews(request: Request, binding: Binding, length: int = UNKNOWN) -> Previews:
    def readings(role: Role, operand: Operand) -> list[Shape]:
        found = [(length, *shape[1:]) if shape[:1] == (UNKNOWN,) else shape for shape in operand.readings()]
        if not request.as_column:
            return found
        return [(math.prod(found[0]), 1)] if role is Role.PRED else found[:1]

    return {
        role: OperandPreview(operand.name, readings(role, operand), operand.sample, operand.selector)
        for role, operand in binding.operands.items()
    }


def _arranged(request: Request, binding: Binding, findings: Findings) -> Fit:
    try:
        return arrange(request, _previews(request, binding), findings)
    except LossError as misfit:
        _add_notes(binding, findings)
        raise LossError(tables.with_table_hints(request, binding, misfit.cause)) from None


def _fitting_metadata(metadata: RowMetadata, fit: Fit) -> RowMetadata:
    """Without what has no entry for each index of axis 0."""

    def fits(operand: Operand | None) -> bool:
        return (
            operand is not None
            and fit.axis != 0
            and bool(fit.shape)
            and operand.shape[:1] in (fit.shape[:1], (UNKNOWN,))
        )

    if metadata.group and not fits(metadata.group):
        raise failure(Code.USAGE, "--by needs one value for each row of the predictions")
    passes = fits(metadata.passthrough) or (metadata.passthrough and metadata.passthrough.shape[:1] == fit.shape)
    return metadata._replace(
        id=metadata.id if fits(metadata.id) else None,
        passthrough=metadata.passthrough if passes else None,
        keys=[pair for pair in metadata.keys if all(map(fits, pair))],
    )


def _unmatched_names(request: Request, binding: Binding) -> Diagnostic | None:
    labels, classes = binding.operands.get(Role.LABELS), binding.classes
    if labels is None or labels.vocabulary is None or classes.matched or classes.positive is not None:
        return None
    codes = dict.fromkeys(labels.sample[~np.isnan(labels.sample)].tolist())
    values = [labels.vocabulary.names[int(code)] for code in codes]
    seen = f"{labels.title()} holds names ({listed(values)})"
    if request.loss.takes_indices:
        advice = "name the class of each column with --classes A,B,…, in the columns' order"
        return error(Code.TEXT_LABELS, f"{seen}, and no prediction column is named after them: {advice}")
    fixes = (fix(f"the predictions are for {quoted(value)}", Options.positive.to(value)) for value in values[:2])
    return error(Code.TEXT_LABELS, f"{seen}; say which one counts as 1 with --positive", *fixes)


def _require_usable_options(request: Request, binding: Binding, fit: Fit) -> None:
    loss, options = request.loss, request.options
    if fit.width > limits.ROW_VALUES and (fit.axes or options.skip_missing):
        raise failure(Code.TOO_LARGE, f"a row has {fit.width:,} values, and the limit is {limits.ROW_VALUES:,}")
    if options.classes is not None and len(binding.classes.names) != fit.width:
        named = counted(len(binding.classes.names), "class", "classes")
        raise failure(Code.USAGE, f"--classes names {named}, but the predictions have {fit.width:,}")
    if options.one_based and binding.classes.vocabulary:
        raise failure(Code.USAGE, "--one-based is for numbers, and these labels are names")
    one_label_a_term = loss.label_pair and all(fit.aligned[Role.LABELS][axis] == 1 for axis in fit.axes)
    if options.by == BY_CLASS and not (loss.takes_indices or one_label_a_term):
        raise failure(Code.USAGE, f"{loss.name} has no one class for each loss; give --by a column")
    for_indices: list[tuple[AnyOption, bool]] = [
        (Options.ignore_index, any(label >= 0 for label in options.ignore_index)),
        (Options.one_based, options.one_based),
    ]
    for option, given in for_indices:
        if given and not fit.indexed:
            message = f"{option.flag} is for class indices, and these labels are one-hot or soft"
            raise failure(Code.USAGE, message, fix("leave it out", option.to(None)))
