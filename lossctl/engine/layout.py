"""Describes a plan in plain data, so that a result can be shown once its input is gone."""

from collections.abc import Mapping

from lossctl.core import limits
from lossctl.core.arrays import Shape
from lossctl.core.result import CsvLayout, Layout, OperandLine
from lossctl.core.roles import Role, Scale
from lossctl.core.shapes import NamedAxis, without
from lossctl.core.stored import StoredCells
from lossctl.engine.plan import Plan
from lossctl.engine.rows import row_is_mean
from lossctl.losses.reductions import NONE
from lossctl.losses.shape_words import axis_names, named
from lossctl.read.names import UNNAMED

_SPELLED = {Scale.LOGITS: "logits", Scale.PROBS: "probabilities", Scale.LOG_PROBS: "log-probabilities"}


def table_layout(plan: Plan, shapes: Mapping[str, tuple[int | None, ...]]) -> Layout:
    loss, options, finish = plan.loss, plan.options, plan.reduction and plan.reduction.finish
    return Layout(
        title=loss.title,
        steps=_headline(plan),
        operands=[_operand_line(plan, role, shapes.get(role.key, ())) for role in plan.fit.read_as if role.is_given],
        width=plan.shown_width,
        by_class=loss.by_class,
        has_labels=not loss.is_filter,
        row_is_mean=row_is_mean(plan),
        finish=finish.written if finish else None,
        digits=options.digits,
        bits=options.bits,
        by=options.by,
        by_file=plan.grouped_by_file,
        shows_worst=bool(options.worst),
    )


def _headline(plan: Plan) -> str:
    """The steps, as the options have changed them."""
    options, reduction, steps = plan.options, plan.reduction, plan.loss.steps.split(" → ")
    if steps[0] == "softmax" and options.from_ in (Scale.PROBS, Scale.LOG_PROBS):
        steps = steps[1 if options.from_ is Scale.PROBS else 2 :]
    if plan.loss.takes_soft_labels and (not plan.fit.indexed or options.label_smoothing):
        steps = ["× target" if step == "pick" else step for step in steps]
    if plan.loss.scale is not Scale.LOGITS and options.from_ is Scale.LOGITS:
        steps.insert(0, "softmax" if plan.fit.axes and plan.shown_width > 1 else "sigmoid")
    if options.bits:
        steps.append("÷ ln 2")
    if reduction and reduction.by_column:
        steps += ["column mean", *([reduction.finish.name] if reduction.finish else []), "mean"]
    elif reduction and reduction is not NONE:
        steps += [reduction.name, *([reduction.finish.name] if reduction.finish else [])]
    return " → ".join(steps)


def _operand_line(plan: Plan, role: Role, whole: tuple[int | None, ...]) -> OperandLine:
    fit, name = plan.fit, plan.operands[role].name
    shape, names = fit.read_as[role], axis_names(plan.loss, len(fit.shape), fit.axes)
    meaning = next((spec.description.partition(",")[0] for spec in plan.loss.inputs if spec.role is role), "")
    sizes = tuple(NamedAxis("…") if size is None else size for size in whole)
    shown = str(sizes)
    if meaning and shape == fit.shape:
        shown = named(sizes, names)
    elif meaning and shape == without(fit.shape, fit.axes):
        shown = named(sizes, [name for axis, name in enumerate(names) if axis not in fit.axes])
    if role is Role.PRED and plan.scale:
        meaning = _SPELLED[plan.scale]
    elif role is Role.LABELS and plan.loss.takes_indices and not fit.indexed:
        meaning = "one value a class"
    elif role is Role.LABELS and plan.classes.vocabulary:
        meaning = "names"
    if plan.parts > 1:
        name += f" and {plan.parts - 1:,} more"
    return OperandLine(role, "" if name.lower() == role else name, shown, meaning)


def csv_layout(plan: Plan, shape: Shape, passthrough: StoredCells | None) -> CsvLayout:
    """A filter writes a table as it came, with its header. It writes a vector as one row, so that it reads back."""
    if not plan.loss.is_filter:
        return CsvLayout(shape[-1] if len(shape) == 2 else 1)
    pred, header = plan.operands[Role.PRED], []
    if plan.binding.containers[0].named and (pred.from_table or passthrough):
        header = list(pred.columns)
        if not pred.from_table and len(shape) == 2:
            header = [f"{pred.columns[0]}_{column}" for column in range(shape[-1])]
    from_column = pred.from_table and pred.line is not None and pred.shape[1:] == (1,)
    as_column = passthrough or (from_column and (header or not plan.fit.axes))
    as_row = len(shape) == 1 and shape[0] <= limits.COLUMNS and not as_column
    columns = plan.binding.metadata.passthrough
    names = ["" if name == UNNAMED else name for name in (columns.columns if columns else ())]
    return CsvLayout(shape[-1] if len(shape) == 2 or as_row else 1, header, passthrough, names, plan.binding.before)
