"""scikit-learn's scores go by their input: one column or several, its dtype, and a column beside a vector."""

import numpy as np

from lossctl.bind.binding import Binding
from lossctl.core.options import Options
from lossctl.core.roles import Role, Scale
from lossctl.read.container import Arrays, Container
from lossctl.request import Request


def has_one_column(containers: dict[Role, Container]) -> bool | None:
    """Whether the predictions are the probabilities of label 1, and not one column a class. None leaves it to names."""
    first, second = containers[Role.PRED], containers[Role.LABELS]
    decimals = [field for field in second.fields if field.kind == "decimal"]
    is_a_matrix = len(decimals) > 1 or any(field.row_shape > (1,) for field in decimals)
    if first is not second and is_a_matrix and not (second.named or second.lacks_brackets):
        return False  # if the operands are swapped, the rule for classes will say so
    if not (isinstance(first, Arrays) and len(first.fields) == 1):
        return None
    # Typed numbers have no shape. Beside a single label they are its classes' scores, and otherwise one for each row.
    is_a_list = first.lacks_brackets and (
        len(second.fields[0].sample) > 1 or second.fields[0].row_shape == first.fields[0].row_shape
    )
    return is_a_list or first.fields[0].row_shape in ((), (1,))


def with_defaults(request: Request, binding: Binding) -> Request:
    """The request with what scikit-learn would do unasked."""
    if not request.loss.follows_sklearn:
        return request
    if request.loss.metric:
        from lossctl.bind.metrics import with_scale

        request = with_scale(request, binding)
    pred, labels = binding.operands[Role.PRED], binding.operands[Role.LABELS]
    if request.options.takes(Options.clip) and request.scale is Scale.PROBS:
        dtype = pred.stored_dtype if pred.stored_dtype in ("float16", "float32") else "float64"
        request = request.with_default(Options.clip, float(np.finfo(dtype).eps))
    ranks = sorted(operand.possible_shapes()[0][1:] for operand in (pred, labels))
    is_column = ranks == [(), (1,)] or (request.loss.by_class and labels.possible_shapes()[0][1:] == (1,))
    return (
        request.with_default(Options.squeeze, True)
        if is_column and not (pred.from_table and labels.from_table)
        else request
    )
