"""Two models that were given to one loss are pointed to `diff`."""

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix
from lossctl.core.errors import LossError
from lossctl.core.options import Options
from lossctl.core.roles import Role
from lossctl.request import Request

_OF_CONTINUOUS_LABELS = (Code.SOFT_LABELS, Code.FRACTIONAL_LABELS, Code.LABEL_RANGE)
_OF_THREE_FILES = (Code.USAGE, Code.ID_MISMATCH, Code.AMBIGUOUS_COLUMNS)  # when they are taken for parts


def with_advice_to_use_diff(error: LossError, request: Request) -> list[Diagnostic]:
    """Returns the error's diagnostics, with one more fix where its operands may be several models."""
    advice = _advice_to_use_diff(error, request)
    if advice is None:
        return error.diagnostics
    advised = error.cause._replace(fixes=(*error.cause.fixes, Fix(advice)))
    return [advised if diagnostic is error.cause else diagnostic for diagnostic in error.diagnostics]


def _advice_to_use_diff(error: LossError, request: Request) -> str | None:
    """Returns the advice if the error is one that a second model's predictions would cause, or else None."""
    loss = request.loss
    is_a_loss_of_two_operands = not (loss.is_filter or loss.metric or len(loss.inputs) > 2 or loss.optional)
    if not is_a_loss_of_two_operands:
        return None
    is_compare = not loss.reductions  # of what is left, only `lossctl compare` has no reduction
    name = "ce" if is_compare else loss.name  # `diff` does not take compare
    if len(request.operands) == 2 and _labels_may_be_predictions(error):
        return f"if these are two models: lossctl diff {name} A B --labels LABELS"
    if len(request.operands) == 3 and error.cause.code in _OF_THREE_FILES:  # as in `lossctl ce a.csv b.csv labels.csv`
        return f"if the first two are models: lossctl diff {name} A B --labels LABELS"
    return None


def _labels_may_be_predictions(error: LossError) -> bool:
    """Whether the labels look like a second model: shaped like the predictions, with values that no option mends."""
    have_one_shape = error.shapes.get(Role.PRED.key) == error.shapes.get(Role.LABELS.key)
    has_a_remedy = any(fix.args and Options.force.flag not in fix.args for fix in error.cause.fixes)
    return have_one_shape and error.cause.code in _OF_CONTINUOUS_LABELS and not has_a_remedy
