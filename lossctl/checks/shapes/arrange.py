"""Chooses the reading of the operands' shapes that fits, and lines the weights up with it."""

import math

from lossctl.checks.shapes.misfits import Misfits, OperandPreview, Previews
from lossctl.core import limits
from lossctl.core.arrays import Shape
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Fix, fix, note, overridable_error
from lossctl.core.errors import Findings, LossError, failure
from lossctl.core.options import AnyOption, MaskLayout, Options
from lossctl.core.roles import Role
from lossctl.core.shapes import padded
from lossctl.losses import shape_rules as rules
from lossctl.losses.record import Broadcasting, Input, Rule
from lossctl.losses.shape_rules import Fit
from lossctl.losses.shape_words import describe, either, expected
from lossctl.request import Request

_WITH_A_VALUE_PER_PIXEL = (Role.PRED, Role.LABELS, Role.MASK)
_MOST_TYPED_WEIGHTS = 100  # a fix types the weights out in their new shape, and more would fill the screen
_NUMBER_STARTS = tuple("-.0123456789")


def arrange(request: Request, previews: Previews, findings: Findings) -> Fit:
    """Returns how the operands fit the loss. If they do not, it raises the mistake behind that."""
    if lacks_class_axis(request, previews[Role.PRED].shape):
        previews = _with_class_axis(request, previews, findings)
    fit = _choose_fit(Misfits(request, previews), findings)
    if request.options.shift and not fit.positions_shape:
        raise failure(Code.USAGE, "--shift needs a sequence of predictions")
    for spec in request.loss.further_inputs():
        if spec.role in previews:
            _add_weight(request, fit, spec, previews[spec.role], findings)
    return fit


def fits_cleanly(request: Request, previews: Previews) -> Fit | None:
    """Returns the fit, or None where `arrange` would raise."""
    try:
        return arrange(request, previews, Findings(force=False))
    except LossError:
        return None


def lacks_class_axis(request: Request, pred_shape: Shape) -> bool:
    """Whether these are the predictions of a segmentation with one class, and with no axis for it."""
    if request.options.label_maps or request.options.channels_last:  # binding has put the classes on axis 1
        return False
    fewest_axes, _ = request.loss.shape.ranks
    user_says_so = request.options.layout is not None  # --layout is only for masks with no class axis
    has_too_few_axes = 0 < len(pred_shape) < fewest_axes  # as (height, width); a single number is no image
    return request.loss.shape.per_class and (user_says_so or has_too_few_axes)


def _with_class_axis(request: Request, previews: Previews, findings: Findings) -> Previews:
    """Gives a segmentation with one class the axes that it lacks, so that its shape is (samples, 1, pixels…)."""
    shape, labels = previews[Role.PRED].shape, previews[Role.LABELS]
    is_a_batch = request.options.layout is MaskLayout.BATCH and shape != ()
    full_shape = (shape[0], 1, *shape[1:]) if is_a_batch else (1, 1, *shape)
    if request.options.layout is None:
        findings.add(note(Code.COLUMNS, f"{shape} is read as one image with one class"))
    if labels.shape != shape:
        message = f"{labels.name} has the shape {labels.shape}, but with no class axis it must be {shape} too"
        raise failure(Code.SHAPE_MISMATCH, message)
    reshaped = dict(previews)
    for role in _WITH_A_VALUE_PER_PIXEL:
        if role in previews and previews[role].shape == shape:
            reshaped[role] = previews[role]._replace(possible_shapes=[full_shape])
    return reshaped


def _choose_fit(misfits: Misfits, findings: Findings) -> Fit:
    """Returns the fit of the likeliest shapes that obey the loss's rule and are not doubtful, or else raises."""
    request = misfits.request
    attempts = (rules.fit(request.loss, shapes, misfits.class_axis) for shapes in misfits.candidates)
    fits = [fit for fit in attempts if fit]
    if trusted := _trusted_fits(misfits, fits):
        return _settle_on_one(request, misfits.previews[Role.PRED].name, trusted)
    squeezed = misfits.squeezed() if request.options.squeeze else None
    if squeezed:
        return squeezed
    if fits:
        return _raise_or_force_doubtful(misfits, fits[0], findings)
    return _raise_or_force_misfit(misfits, findings)


def _trusted_fits(misfits: Misfits, fits: list[Fit]) -> list[Fit]:
    """Returns the fits that raise no doubt. If the likeliest fit is doubtful it returns none, to let the doubt show."""
    if not fits:
        return []
    likeliest = fits[0]
    # A fit with one class may be passed over: it comes from taking a table's single column for (rows, 1).
    if likeliest.width != 1 and misfits.doubt_about(likeliest):
        return []
    return [fit for fit in fits if not misfits.doubt_about(fit)]


def _settle_on_one(request: Request, name: str, fits: list[Fit]) -> Fit:
    """Returns the flattest fit under --squeeze, or else the likeliest. It raises if another gives a different loss."""
    if request.options.squeeze:
        return min(fits, key=_axis_count)
    if not request.options.force:
        _require_agreement(request, name, fits)
    return fits[0]


def _axis_count(fit: Fit) -> int:
    return len(fit.pred_shape)


def _raise_or_force_doubtful(misfits: Misfits, fit: Fit, findings: Findings) -> Fit:
    """Raises the doubt about a fit that obeys the loss's rule but is seldom meant. Under --force it returns the fit."""
    if doubt := misfits.doubt_about(fit):
        findings.add(doubt._replace(details=misfits.details(fit.operand_shapes), forceable=True))
    return fit


def _raise_or_force_misfit(misfits: Misfits, findings: Findings) -> Fit:
    """Raises the mistake behind shapes that break the loss's rule. Under --force it returns PyTorch's fit, if any."""
    loss = misfits.request.loss
    fit = rules.fit_as_pytorch_does(loss, misfits.shapes)
    if fit is None:
        mistake = misfits.diagnose(broadcast_fit=None)
        raise LossError(mistake._replace(details=misfits.details(misfits.shapes), forceable=False))
    is_broadcast = loss.shape.broadcasting is not Broadcasting.SCALARS  # SCALARS only reads 3 as [3]
    mistake = misfits.diagnose(broadcast_fit=fit if is_broadcast else None)
    findings.add(mistake._replace(details=misfits.details(fit.operand_shapes), forceable=True))
    if is_broadcast and math.prod(fit.pred_shape) > limits.BROADCAST_VALUES:
        size = f"{math.prod(fit.pred_shape):,} values, and the limit is {limits.BROADCAST_VALUES:,}"
        raise failure(Code.TOO_LARGE, f"broadcasting to {fit.pred_shape} would make {size}")
    return fit


def _require_agreement(request: Request, name: str, fits: list[Fit]) -> None:
    """Raises unless the fits give the same loss. A table with one row or one column fits in two ways."""
    term_counts = {math.prod(fit.positions_shape) for fit in fits}
    sample_counts = {fit.pred_shape[0] if fit.pred_shape else 1 for fit in fits}
    divides_by_samples = request.reduction is not None and request.reduction.divides_by_samples
    denominators_differ = divides_by_samples and len(sample_counts) > 1
    if len(term_counts) > 1 or denominators_differ:
        raise _ambiguous_shape_error(request, name, fits)


def _ambiguous_shape_error(request: Request, name: str, fits: list[Fit]) -> LossError:
    """Returns the error for a table that may be a vector or a matrix, with a way to ask for each."""
    are_typed_numbers = all(isinstance(text, str) and text.startswith(_NUMBER_STARTS) for text in request.operands)
    flat, table = min(fits, key=_axis_count), max(fits, key=_axis_count)
    fixes = [fix(f"read it as {flat.pred_shape}", Options.squeeze.to(True))]
    if fits[0] is not flat:  # --force takes the first fit
        fixes.append(fix(f"read it as {fits[0].pred_shape}", Options.force.to(True)))
    elif are_typed_numbers:
        fixes.append(Fix(f"for {table.pred_shape}, write each input as [[…]]"))
    message = f"{name} may have the shape {flat.pred_shape} or {table.pred_shape}, and the two give different losses"
    return failure(Code.AMBIGUOUS_SHAPE, f"{message}; brackets, JSON or NPY would make the shape clear", *fixes)


def _add_weight(request: Request, fit: Fit, spec: Input, preview: OperandPreview, findings: Findings) -> None:
    """Lines a weight, a mask or ctc's lengths up with the predictions, and records that in the fit.

    It takes the first reading of the operand's shape that suits `spec.rule`, and raises if none does.
    """
    for shape in preview.possible_shapes:
        aligned = rules.align(spec.rule, shape, _shape_to_match(fit, spec), fit.reduced_axes)
        if aligned is not None:
            fit.operand_shapes[spec.role] = shape
            fit.aligned_shapes[spec.role] = padded(aligned, len(fit.pred_shape))
            _report_ambiguous_axis(request, fit, spec, preview, findings)
            return
    if spec.role is not Role.UNUSED_MASK:  # the user did not ask for that one, so it need not fit
        raise _weight_shape_error(request, fit, spec, preview)


def _shape_to_match(fit: Fit, spec: Input) -> Shape:
    """Returns the predictions' shape as it was read if the operand must have the same, or else as it is broadcast."""
    return fit.operand_shapes[Role.PRED] if spec.rule is Rule.SAME else fit.pred_shape


def _option_for(request: Request, role: Role) -> AnyOption:
    """Returns the option that gives a weight. It is --mask for an operand that has no option of its own."""
    return request.options.declared.get(role, Options.mask)


def _is_meant_for_channels(spec: Input, preview: OperandPreview, pred_shape: Shape) -> bool:
    """Whether the weight is a vector as long as axis 1 of an image, though PyTorch lays it along the last axis."""
    return spec.rule is Rule.TRAILING and len(pred_shape) > 2 and preview.shape == pred_shape[1:2]


def _report_ambiguous_axis(
    request: Request, fit: Fit, spec: Input, preview: OperandPreview, findings: Findings
) -> None:
    """Adds an error if a weight for the channels fits only because the last axis happens to be just as long."""
    pred_shape = _shape_to_match(fit, spec)
    if not (fit.is_elementwise and _is_meant_for_channels(spec, preview, pred_shape)):
        return
    channels = pred_shape[1]
    if channels != 1 and channels == pred_shape[-1]:
        option = _option_for(request, spec.role)
        message = f"{option.flag} fits both axis 1 and the last axis of {pred_shape}, and PyTorch would use the last"
        along_last_axis = _reshaping_fix(option, preview, "the last axis", (1, channels))
        fixes = _fix_for_axis_1(option, preview, pred_shape), along_last_axis
        findings.add(overridable_error(Code.WEIGHT_AXIS, message, *fixes))


def _weight_shape_error(request: Request, fit: Fit, spec: Input, preview: OperandPreview) -> LossError:
    """Returns the error for a weight that does not fit, which lists the shapes that would."""
    option, pred_shape = _option_for(request, spec.role), _shape_to_match(fit, spec)
    name = option.flag if spec.role in request.weights() else preview.name
    choices = either(expected(spec.rule, pred_shape, fit.reduced_axes))
    needed = f"predictions {describe(request.loss, pred_shape, fit.reduced_axes)} need {choices}"
    fixes = [_fix_for_axis_1(option, preview, pred_shape)] if _is_meant_for_channels(spec, preview, pred_shape) else []
    return failure(Code.WEIGHT_SHAPE, f"{name} has the shape {preview.shape}, but {needed}", *fixes)


def _fix_for_axis_1(option: AnyOption, preview: OperandPreview, pred_shape: Shape) -> Fix:
    """Returns the fix that lays a vector of weights along axis 1, as (3, 1, 1) lies beside (8, 3, 32, 32)."""
    axes_after = len(pred_shape) - 2
    return _reshaping_fix(option, preview, "axis 1", (pred_shape[1],) + (1,) * axes_after)


def _reshaping_fix(option: AnyOption, preview: OperandPreview, axis_name: str, shape: Shape) -> Fix:
    """Returns the fix that gives a vector of weights this shape. If they are known and few, it types them out."""
    text = f"for {axis_name}, give it the shape {shape}"
    if preview.sample is None or math.prod(shape) > _MOST_TYPED_WEIGHTS:
        return Fix(text)
    typed = str(preview.sample.reshape(shape).tolist()).replace(" ", "")
    return fix(text, option.to(typed))
