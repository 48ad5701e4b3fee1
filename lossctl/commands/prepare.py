"""From a request to a job: open the operands, and settle how their shapes fit."""

from __future__ import annotations

import math

from lossctl.bind.operands import Inputs, overrides_for
from lossctl.checks import pairing
from lossctl.checks.shapes.arrange import arrange, fits_cleanly
from lossctl.checks.shapes.misfits import OperandPreview
from lossctl.core import limits
from lossctl.core.arrays import Shape
from lossctl.core.diagnostics import Diagnostic, Findings, Fix, LossError, failure, fix, note
from lossctl.core.stored import UNKNOWN
from lossctl.core.words import counted
from lossctl.engine.plan import Job
from lossctl.engine.tiles import streams_suffice
from lossctl.losses.shape_rules import Fit
from lossctl.request import Request


def prepare(request: Request, inputs: Inputs, findings: Findings) -> Job:
    findings.add(pairing.first_ids(inputs))
    findings.add(pairing.text_labels(request, inputs))
    # A table's length is unknown until its end, so it is taken on trust, and `confirm` checks it afterwards.
    lengths = [inputs.operands[spec.role].shape[:1] for spec in request.loss.inputs]
    length = next((found[0] for found in lengths if found not in ((), (1,), (UNKNOWN,))), UNKNOWN)
    fit = fits_cleanly(request, _seen(request, inputs, length))
    if fit is None or request["shift"] or not streams_suffice(Job(request, inputs, fit)):
        for operand in (*inputs.operands.values(), *inputs.asides.values()):
            operand.materialize()
        fit = _arranged(request, inputs, findings)
    _check_options(request, inputs, fit)
    _check_whole_pairs(request, inputs, fit, findings)
    for role, aside in list(inputs.asides.items()):
        if fit.axis == 0 or not fit.shape or (aside.shape[:1] not in (fit.shape[:1], (UNKNOWN,))):
            if role == "group":
                raise failure("usage", "--by needs one value for each row of the predictions")
            if role != "kept" or fit.shape != aside.shape[:1]:
                del inputs.asides[role]
    return Job(request, inputs, fit)


def confirm(job: Job, findings: Findings) -> Job:
    """The same job once every operand has been read to its end, and so has its true shape."""
    for operand in job.operands.values():
        operand.finish()
    _add_notes(job.inputs, findings)
    findings.add(pairing.blank_lines(job.inputs))
    if all(math.prod(job.operands[role].shape) == math.prod(shape) for role, shape in job.fit.read_as.items()):
        return job
    return Job(job.request, job.inputs, _arranged(job.request, job.inputs, Findings(force=False)))


def _add_notes(inputs: Inputs, findings: Findings) -> None:
    for container in inputs.containers:
        for found in container.notes:
            findings.add(found)


def _seen(request: Request, inputs: Inputs, length: int = UNKNOWN) -> dict[str, OperandPreview]:
    def readings(role: str) -> list[Shape]:
        found = [
            (length, *shape[1:]) if shape[:1] == (UNKNOWN,) else shape for shape in inputs.operands[role].readings()
        ]
        return (
            [(math.prod(found[0]), 1)]
            if request.as_column and role == "pred"
            else found[:1]
            if request.as_column
            else found
        )

    return {
        role: OperandPreview(operand.name, readings(role), operand.sample, operand.selector)
        for role, operand in inputs.operands.items()
    }


def _arranged(request: Request, inputs: Inputs, findings: Findings) -> Fit:
    try:
        return arrange(request, _seen(request, inputs), findings)
    except LossError as error:
        # The way a table was read may be the cause, and the shapes only its echo.
        _add_notes(inputs, findings)
        raise LossError(_with_table_hints(request, inputs, error.cause)) from None


def _with_table_hints(request: Request, inputs: Inputs, found: Diagnostic) -> Diagnostic:
    from lossctl.read.formats.csv.separators import decimal_commas

    sides = list(zip(inputs.containers, ("pred", "label")))
    for container, side in sides:
        if container.whole_pairs and found.code in ("shape-mismatch", "index-labels", "broadcast"):
            return decimal_commas(container.name, overrides_for(request, side)).cause
    lengths = [
        operand.shape[0] for role in ("pred", "labels") if (operand := inputs.operands.get(role)) and operand.shape
    ]
    if found.code != "shape-mismatch" or len(set(lengths)) < 2:
        return found
    hints: list[Fix] = [Fix(f"--on {inputs.on} lists the ids that are missing")] * (inputs.on is not None)
    for (container, side), own, other in zip(sides, lengths, lengths[::-1]):
        if container.blank_lines and own + len(container.blank_lines) == other:
            text = f"if the blank lines of {container.name} are missing values"
            hints.append(overrides_for(request, side).fix(text, keep_blank_lines=True))
        if container.is_table and own - other == (-1 if container.named else 1):
            text = f"if the first line of {container.name} is {'data' if container.named else 'a header'}"
            hints.append(overrides_for(request, side).fix(text, header=not container.named))
    return found._replace(fixes=(*hints, *found.fixes))


def _check_options(request: Request, inputs: Inputs, fit: Fit) -> None:
    if fit.width > limits.ROW_VALUES and (fit.axis is not None or request["skip_missing"]):
        raise failure("too-large", f"a row has {fit.width:,} values, and the limit is {limits.ROW_VALUES:,}")
    if request["classes"] is not None and len(inputs.classes.names) != fit.width:
        named = counted(len(inputs.classes.names), "class", "classes")
        raise failure("usage", f"--classes names {named}, but the predictions have {fit.width:,}")
    if request["one_based"] and inputs.classes.vocabulary:
        raise failure("usage", "--one-based is for numbers, and these labels are names")
    one_label_a_term = request.loss.label_pair and (fit.axis is None or fit.aligned["labels"][fit.axis] == 1)
    if request["by"] == "class" and not (request.loss.takes_indices or one_label_a_term):
        raise failure("usage", f"{request.loss.name} has no one class for each loss; give --by a column")
    if request.loss.takes_indices and not fit.indexed:
        ignoring = any(label >= 0 for label in request["ignore_index"])
        for name, given in (("ignore_index", ignoring), ("one_based", request["one_based"])):
            if given:
                message = f"{request.options[name].flag} is for class indices, and these labels are one-hot or soft"
                raise failure("usage", message, fix("leave it out", None, **{name: None}))


def _check_whole_pairs(request: Request, inputs: Inputs, fit: Fit, findings: Findings) -> None:
    if fit.axis is None and all(container.whole_pairs for container in inputs.containers):
        names = " and ".join(container.name for container in inputs.containers)
        found = note(
            "ambiguous-table",
            f"each line of {names} may be two whole numbers, or one with a decimal comma; say which with --delimiter",
            fix("one column with decimal commas", delimiter=";"),
            fix("two columns", delimiter=","),
        )
        findings.add(found._replace(level="error", forceable=True) if fit.shape[0] > 2 else found)
