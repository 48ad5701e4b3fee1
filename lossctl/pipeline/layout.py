"""Describes a plan in plain data, so that a result can be shown once its input is gone."""

from collections.abc import Mapping

from lossctl.core import limits
from lossctl.core.arrays import Shape
from lossctl.core.options import Reduce
from lossctl.core.result import CsvLayout, OperandLine, PageLayout, Result
from lossctl.core.roles import Role, Scale
from lossctl.core.shapes import NamedAxis
from lossctl.core.stored import StoredCells
from lossctl.engine.gather import Detail, Gathered
from lossctl.engine.plan import Plan
from lossctl.engine.rows import row_is_mean
from lossctl.losses.record import Constant
from lossctl.losses.reductions import NONE, Reduction
from lossctl.losses.shape_words import axis_names, named
from lossctl.read.names import UNNAMED

_SCALE_NAMES = {Scale.LOGITS: "logits", Scale.PROBS: "probabilities", Scale.LOG_PROBS: "log-probabilities"}
# Cross-entropy begins with softmax and log. Predictions on these scales have been through that many of its steps.
_STEPS_DONE = {Scale.LOGITS: 0, Scale.PROBS: 1, Scale.LOG_PROBS: 2}


def with_layouts(result: Result, gathered: Gathered, detail: Detail) -> Result:
    """Adds what the step table needs, if rows were asked for, and what CSV needs, if the result is an array."""
    if detail > Detail.NUMBER:
        result = result._replace(layout=_table_layout(gathered.plan, result.shapes))
    written = result.values if result.gradient is None else result.gradient
    if written is not None:
        result = result._replace(csv=_csv_layout(gathered.plan, written.shape, gathered.passthrough))
    return result


def _table_layout(plan: Plan, shapes: Mapping[str, tuple[int | None, ...]]) -> PageLayout:
    """Copies from the plan what the step table needs. `shapes` are the operands', over all the parts together."""
    loss, options = plan.loss, plan.options
    given_roles = [role for role in plan.fit.operand_shapes if role.is_given]
    finish = plan.reduction.finish if plan.reduction else None
    return PageLayout(
        name=loss.name,
        title=loss.title,
        steps=_headline(plan),
        operands=[_operand_line(plan, role, shapes.get(role.key, ())) for role in given_roles],
        width=plan.shown_width,
        by_class=loss.by_class,
        has_labels=not loss.is_filter,
        row_is_mean=row_is_mean(plan),
        negates=loss.negates,
        finish=finish.written if finish else None,
        constant=_constant_name(plan),
        is_squared_error=loss.constant is Constant.MEAN and not plan.scale and not plan.request.weights(),
        digits=options.digits,
        bits=options.bits,
        by=options.by,
        by_file=plan.grouped_by_file,
        value_name=loss.name if loss.metric else "loss",
        shows_worst=bool(options.worst),
        is_a_share=loss.own_name == "mape" and options.reduction is not Reduce.SUM,
    )


def _constant_name(plan: Plan) -> str:
    """Names the best constant prediction for this loss, such as "the mean", for the table's baseline."""
    if plan.scale:  # the predictions are a classifier's logits or probabilities
        return "each class's frequency"
    if plan.loss.constant is Constant.MEAN:
        return "the mean"
    return plan.loss.constant_name or "the best single value"


def _headline(plan: Plan) -> str:
    """Writes the steps from the predictions to the value, as in "softmax → log → pick → mean", under these options."""
    loss, options = plan.loss, plan.options
    if loss.metric:
        return loss.steps
    steps = _steps_from_scale(plan)
    has_soft_targets = loss.takes_soft_labels and (not plan.fit.labels_are_indices or options.label_smoothing)
    if has_soft_targets:  # then every class counts, and no single one is picked
        steps = [step.replace("pick", "× target") for step in steps]
    if options.bits:
        steps.append("÷ ln 2")
    return " → ".join([*steps, *_reduction_steps(plan.reduction)])


def _steps_from_scale(plan: Plan) -> list[str]:
    """Returns the loss's steps, adjusted for --from.

    `ce --from probs` skips the softmax. A loss of probabilities with `--from logits` starts with an activation.
    """
    steps = plan.loss.steps.split(" → ")
    takes_logits, given_scale = plan.loss.scale is Scale.LOGITS, plan.options.from_
    if takes_logits and given_scale:
        return steps[_STEPS_DONE[given_scale] :]
    if not takes_logits and given_scale is Scale.LOGITS:
        has_class_axis = bool(plan.fit.reduced_axes)
        has_several_classes = has_class_axis and plan.class_count > 1
        return ["softmax" if has_several_classes else "sigmoid", *steps]
    return steps


def _reduction_steps(reduction: Reduction | None) -> list[str]:
    """Names a reduction's steps: ["mean"], say, or the mean and then the root or exp that finishes it."""
    if reduction is None or reduction is NONE:
        return []
    finish = [reduction.finish.name] if reduction.finish else []
    if reduction.by_column:
        return ["column mean", *finish, "mean"]
    return [reduction.name, *finish]


def _operand_line(plan: Plan, role: Role, total_shape: tuple[int | None, ...]) -> OperandLine:
    """Describes an operand by its name, shape and meaning. `total_shape` is that of all the parts together."""
    name = plan.operands[role].name
    if plan.part_count > 1:
        name += f" and {plan.part_count - 1:,} more"
    if name.lower() == role:  # typed values are named after their role, which the line shows already
        name = ""
    return OperandLine(role, name, _shape_text(plan, role, total_shape), _meaning(plan, role))


def _shape_text(plan: Plan, role: Role, total_shape: tuple[int | None, ...]) -> str:
    """Writes an operand's shape, and names the axes that it shares with the predictions.

    Logits give (N=32, C=10), their class indices (N=32), and a weight just (10,). A size that is None is written as ….
    """
    sizes = tuple(NamedAxis("…") if size is None else size for size in total_shape)
    is_a_weight_or_mask = role not in [spec.role for spec in plan.loss.inputs]
    if is_a_weight_or_mask:
        return str(sizes)
    fit, shape = plan.fit, plan.fit.operand_shapes[role]
    names = axis_names(plan.loss, len(fit.pred_shape), fit.reduced_axes)
    if shape == fit.pred_shape:
        return named(sizes, names)
    if shape == fit.positions_shape:  # the predictions' shape without the class axis
        return named(sizes, [name for axis, name in enumerate(names) if axis not in fit.reduced_axes])
    return str(sizes)


def _meaning(plan: Plan, role: Role) -> str:
    """Says what an operand's values were taken for."""
    if role is Role.PRED and plan.scale:
        return _SCALE_NAMES[plan.scale]
    if role is Role.LABELS and plan.loss.takes_indices and not plan.fit.labels_are_indices:
        return "one-hot or soft labels"
    if role is Role.LABELS and plan.classes.vocabulary:
        return "class names"
    descriptions = {spec.role: spec.description for spec in plan.loss.inputs}
    return descriptions.get(role, "").partition(",")[0]  # what follows a comma is detail for the help


def _csv_layout(plan: Plan, shape: Shape, passthrough: StoredCells | None) -> CsvLayout:
    """Returns the width and the header with which a result of this shape is written as CSV.

    A filter, such as softmax, keeps the layout of its input, and copies the `passthrough` columns, such as ids.
    """
    if not plan.loss.is_filter:
        return CsvLayout(shape[-1] if len(shape) == 2 else 1)
    header = _filter_header(plan, shape, has_passthrough=bool(passthrough))
    needs_a_row_each = bool(passthrough) or _stays_a_column(plan, has_header=bool(header))
    width = _filter_width(shape, needs_a_row_each)
    return CsvLayout(width, header, passthrough, _passthrough_names(plan), plan.binding.passthrough_before)


def _filter_width(shape: Shape, needs_a_row_each: bool) -> int:
    """Returns how many values to write on each line. A vector goes on one line, to be read back as one sample."""
    if len(shape) == 2:
        return shape[1]
    fits_one_line = len(shape) == 1 and shape[0] <= limits.COLUMNS
    return shape[0] if fits_one_line and not needs_a_row_each else 1


def _filter_header(plan: Plan, shape: Shape, has_passthrough: bool) -> list[str]:
    """Returns the names of a filter's columns. There are none unless the input is written back as a named table."""
    pred = plan.operands[Role.PRED]
    is_written_as_table = pred.from_table or has_passthrough
    if not (plan.binding.containers[0].named and is_written_as_table):
        return []
    if not pred.from_table and len(shape) == 2:  # one column of lists becomes several columns
        return [f"{pred.columns[0]}_{column}" for column in range(shape[-1])]
    return list(pred.columns)


def _stays_a_column(plan: Plan, has_header: bool) -> bool:
    """Whether a filter's input was one column of text that should be written back as a column, and not on one line.

    It should if it has a header, or if each value is a sample of its own, as under sigmoid but not under softmax.
    """
    pred = plan.operands[Role.PRED]
    is_text_table = pred.from_table and pred.line is not None  # only text has line numbers
    return is_text_table and pred.shape[1:] == (1,) and (has_header or plan.fit.is_elementwise)


def _passthrough_names(plan: Plan) -> list[str]:
    """Returns the names of the columns that a filter copies. One that had no name gets none."""
    copied = plan.binding.metadata.passthrough
    if not copied:
        return []
    return ["" if name == UNNAMED else name for name in copied.columns]
