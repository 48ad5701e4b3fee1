"""Chooses the reading of the operands' shapes that fits, and lines the weights up with it."""

from __future__ import annotations

import math
from collections.abc import Mapping

from lossctl.checks.shapes.misfits import Misfits, OperandPreview
from lossctl.core import limits
from lossctl.core.arrays import Shape
from lossctl.core.diagnostics import Findings, Fix, LossError, failure, fix, overridable_error
from lossctl.losses import shape_rules as rules
from lossctl.losses.record import SAMPLE_WEIGHT, Input
from lossctl.losses.shape_rules import Fit, describe, either, expected
from lossctl.request import Request


def arrange(request: Request, seen: Mapping[str, OperandPreview], findings: Findings) -> Fit:
    found = _choose(Misfits(request, seen), findings)
    if request["shift"] and not found.positions:
        raise failure("usage", "--shift needs a sequence of predictions")
    for spec in (*request.loss.weights, SAMPLE_WEIGHT):
        if spec.role in seen:
            _add_weight(request, found, spec, seen[spec.role], findings)
    return found


def fits_cleanly(request: Request, seen: Mapping[str, OperandPreview]) -> Fit | None:
    try:
        return arrange(request, seen, Findings(force=False))
    except LossError:
        return None


def _choose(misfits: Misfits, findings: Findings) -> Fit:
    request = misfits.request
    fits = [found for shapes in misfits.readings if (found := rules.fit(request.loss, shapes, misfits.class_axis))]
    clean = [found for found in fits if not misfits.doubt_about(found)]
    if clean and (clean[0] is fits[0] or fits[0].width == 1):  # as one row, flat scores are flat scores still
        if not (request["squeeze"] or request["force"]):
            _require_agreement(request, misfits.seen["pred"].name, clean)
        return min(clean, key=lambda found: len(found.shape)) if request["squeeze"] else clean[0]
    if request["squeeze"] and (squeezed := misfits.squeezed()):
        return squeezed
    found = fits[0] if fits else rules.fit_by_broadcasting(request.loss, misfits.shapes)
    problem = (misfits.doubt_about(fits[0]) if fits else None) or misfits.misfit(found)
    details = misfits.details(found.read_as if found else misfits.shapes)
    findings.add(problem._replace(details=details, forceable=found is not None))
    assert found is not None
    if not fits and math.prod(found.shape) > limits.BROADCAST_VALUES:
        size = f"{math.prod(found.shape):,} values, and the limit is {limits.BROADCAST_VALUES:,}"
        raise failure("too-large", f"broadcasting to {found.shape} would make {size}")
    return found


def _require_agreement(request: Request, name: str, fits: list[Fit]) -> None:
    def meaning(found: Fit) -> tuple[int, ...]:
        batch = found.shape[:1] if request["reduction"] == "batchmean" else ()
        return (math.prod(found.positions), math.prod(batch))

    if len(set(map(meaning, fits))) > 1:
        flat, table = (
            min(fits, key=lambda found: len(found.shape)),
            max(fits, key=lambda found: len(found.shape)),
        )
        message = (
            f"{name} may have the shape {flat.shape} or {table.shape}, and the two give "
            "different losses; brackets, JSON and NPY state a shape"
        )
        fixes = [fix(f"read it as {flat.shape}", squeeze=True)]
        if fits[0] is not flat:
            fixes.append(fix(f"read it as {fits[0].shape}", force=True))
        elif all(isinstance(typed, str) and typed[0] in "-.0123456789" for typed in request.operands):
            fixes.append(Fix(f"for {table.shape}, write each operand as [[…]]"))
        raise failure("ambiguous-shape", message, *fixes)


def _add_weight(request: Request, found: Fit, spec: Input, seen: OperandPreview, findings: Findings) -> None:
    flag = request.options[spec.role].flag
    pred = found.read_as["pred"] if spec.rule == "same" else found.shape
    for shape in seen.readings:
        if (aligned := rules.align(spec.rule, shape, pred, found.axis)) is not None:
            found.read_as[spec.role] = shape
            found.aligned[spec.role] = rules.padded(aligned, len(found.shape))
            break
    else:
        options = either(expected(spec.rule, pred, found.axis))
        described = describe(request.loss, pred, found.axis)
        message = f"{flag} has the shape {seen.readings[0]}, but predictions {described} need {options}"
        on_axis_1 = spec.rule == "trailing" and len(pred) > 2 and seen.readings[0] == pred[1:2]
        raise failure("weight-shape", message, *_reshaped(spec, seen, pred)[:1] if on_axis_1 else ())
    if spec.rule == "trailing" and len(pred) > 2 and shape == pred[1:2] == pred[-1:] != (1,) and found.axis is None:
        message = f"{flag} fits both axis 1 and the last axis of {pred}, and PyTorch would use the last"
        findings.add(overridable_error("weight-axis", message, *_reshaped(spec, seen, pred)))


def _reshaped(spec: Input, seen: OperandPreview, pred: Shape) -> list[Fix]:
    sample, size = seen.sample, pred[1]
    fixes = []
    for where, shape in (("axis 1", (size,) + (1,) * (len(pred) - 2)), ("the last axis", (1, size))):
        text = f"for {where}, give it the shape {shape}"
        if sample is None or size > 100:
            fixes.append(Fix(text))
        else:
            fixes.append(fix(text, None, **{spec.role: str(sample.reshape(shape).tolist()).replace(" ", "")}))
    return fixes
