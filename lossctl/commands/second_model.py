"""Two models that were given to one loss are pointed to `diff`."""

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix
from lossctl.core.errors import LossError
from lossctl.core.options import Options
from lossctl.core.roles import Role
from lossctl.request import Request

_OF_CONTINUOUS_LABELS = (Code.SOFT_LABELS, Code.FRACTIONAL_LABELS, Code.LABEL_RANGE)


def pointing_to_diff(error: LossError, request: Request) -> list[Diagnostic]:
    """The error's diagnostics, with one more fix where its operands may be several models."""
    cause, loss = error.cause, request.loss
    name = loss.name if loss.name != "compare" else "ce"
    are_alike = len(request.operands) == 2 and error.shapes.get(Role.PRED.key) == error.shapes.get(Role.LABELS.key)
    columns = [fix.text for fix in cause.fixes if fix.text.startswith("predictions")]
    if loss.is_filter or len(loss.inputs) > 2 or loss.optional:
        return error.diagnostics
    if (
        are_alike
        and cause.code in _OF_CONTINUOUS_LABELS
        and not any(fix.args and Options.force.flag not in fix.args for fix in cause.fixes)
    ):
        advice = f"if these are two models: lossctl diff {name} A B --labels LABELS"
    elif len(request.operands) == 3:
        advice = f"if the first two are models: lossctl diff {name} A B --labels LABELS"
    elif cause.code is Code.AMBIGUOUS_COLUMNS and len(columns) > 1 and "of the predictions" in cause.message:
        advice = f"to compare several models: lossctl diff {name} FILE --pred A,B"
    else:
        return error.diagnostics
    return [one._replace(fixes=(*one.fixes, Fix(advice))) if one is cause else one for one in error.diagnostics]
