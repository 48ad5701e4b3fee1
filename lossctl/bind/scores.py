"""scikit-learn's scores go by their input: one column or several, its dtype, and a column beside a vector."""

import numpy as np

from lossctl.bind.binding import Binding
from lossctl.core.options import Options
from lossctl.core.roles import Role, Scale
from lossctl.read.container import Arrays, Container
from lossctl.request import Request


def has_one_column(pred: Container, labels: Container) -> bool | None:
    """Says whether the predictions are the probability of label 1, and not a column for each class.

    It returns None for a table, where each model's own columns will show that.
    """
    decimals = [field for field in labels.fields if field.kind == "decimal"]
    labels_are_a_matrix = len(decimals) > 1 or any(field.row_shape > (1,) for field in decimals)
    if pred is not labels and labels_are_a_matrix and not (labels.named or labels.lacks_brackets):
        return False  # if the operands are swapped, the rule for classes will say so
    if not (isinstance(pred, Arrays) and len(pred.fields) == 1):
        return None
    row_shape = pred.fields[0].row_shape
    if row_shape in ((), (1,)):
        return True
    # Typed numbers have no shape. Beside a single label they are its classes' scores, and otherwise one for each row.
    return pred.lacks_brackets and (len(labels.fields[0].sample) > 1 or labels.fields[0].row_shape == row_shape)


def with_defaults(request: Request, binding: Binding) -> Request:
    """Returns the request with what scikit-learn does unasked: it clips probabilities, and takes (n, 1) for (n,)."""
    if not request.loss.follows_sklearn:
        return request
    if request.loss.metric:
        from lossctl.bind.metrics import with_scale

        request = with_scale(request, binding)
    pred, labels = binding.operands[Role.PRED], binding.operands[Role.LABELS]
    if request.options.takes(Options.clip) and request.scale is Scale.PROBS:
        dtype = pred.stored_dtype if pred.stored_dtype in ("float16", "float32") else "float64"
        request = request.with_default(Options.clip, float(np.finfo(dtype).eps))
    if pred.from_table and labels.from_table:
        return request
    pred_row, label_row = (operand.possible_shapes()[0][1:] for operand in (pred, labels))
    is_a_column_beside_a_vector = {pred_row, label_row} == {(), (1,)}
    if is_a_column_beside_a_vector or (request.loss.by_class and label_row == (1,)):
        return request.with_default(Options.squeeze, True)
    return request
