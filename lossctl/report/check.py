"""The page of `check`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING

from rich.text import Text

from lossctl.commands.check import Checkup, LossCheck
from lossctl.core.arrays import Shape
from lossctl.core.codes import Code
from lossctl.core.messages import command
from lossctl.core.roles import Role
from lossctl.core.shapes import UNKNOWN
from lossctl.core.words import format_number, shortened
from lossctl.losses.listing import LOSSES, MAIN
from lossctl.losses.record import Input, Loss, Rule
from lossctl.losses.reductions import NONE
from lossctl.losses.shape_rules import align, reduced_axes_of
from lossctl.losses.shape_words import axis_names, label_shapes
from lossctl.report.console import GAP, Cell, Page, grid, prose, text

if TYPE_CHECKING:
    from lossctl.commands.contents import Contents

_YES, _NO = ("✓", "bold green4"), ("✗", "bold red")
_SAME_SHAPE = (Rule.SAME, Rule.INDEX_OR_SAME)
_LONGEST_NAME = 30
# Where every size is right and the loss still refuses, this stands under the class axis.
_CLASS_AXIS_MARKS = {
    Code.ONE_CLASS: "^ one class",
    Code.FLAT_SCORES: "^ read as classes",
    Code.CLASS_AXIS: "^ the classes?",
}


def checkup_page(checkup: Checkup) -> Page:
    """Lays out what the files hold, how the shapes line up, and the command to run."""

    def lay_out(width: int) -> Iterator[Cell]:
        for contents in checkup.contents:
            yield from [*_contents_lines(contents, width), Text()]
        if checkup.pred is not None:  # only the predictions were given
            yield from _label_shape_lines(checkup, checkup.pred, width)
        elif checkup.loss:
            yield from _one_loss_lines(checkup.loss_checks[0], width)
        else:
            yield from _every_loss_lines(checkup.loss_checks, width)
        if checkup.command:
            yield from [Text(), text("run  ", "dim") + text(command(checkup.command), "green4")]

    return Page(lay_out)


def _contents_lines(contents: Contents, width: int) -> list[Text]:
    """Lists a file's columns or keys, each with its shape, its dtype, its range and what its values look like."""
    has_names = any(part.name for part in contents.parts)
    rows = []
    for part in contents.parts:
        values = " to ".join(map(_short_number, part.span or ()))
        if part.missing:
            values += f", {part.missing:,} missing"
        row: list[Cell] = [str(part.shape or ""), text(part.dtype, "dim"), values]
        rows.append([shortened(part.name, _LONGEST_NAME), *row] if has_names else row)
    lines = [text(contents.name, "bold")]
    for line, part in zip(grid(rows, align="<<<<", indent="  "), contents.parts):
        on_one_line = line + text(f"  {part.looks}", "deep_sky_blue3") if part.looks else line
        if on_one_line.cell_len <= width:
            lines.append(on_one_line)
        else:
            lines += [line, *prose(part.looks, width, "deep_sky_blue3", indent="    ")]
    return lines


def _short_number(value: float) -> str:
    """Writes an integer in full, and any other to four digits."""
    return f"{value:.4g}" if value % 1 else format_number(value)


def _one_loss_lines(loss_check: LossCheck, width: int) -> list[Text]:
    """Lines up the shapes for the one loss that was named, and says whether it takes them and what it would give."""
    loss = loss_check.request.loss
    lines = [*_aligned_shapes(loss_check), Text()] if Role.PRED in loss_check.shapes else []
    if loss_check.error or loss_check.fit is None:
        code = loss_check.error.code if loss_check.error else ""
        return [*lines, text(*_NO) + text(f" {loss.name} cannot take these: {code}")]
    rule = _rule_in_words(loss, loss_check.fit.labels_are_indices)
    lines.append(text(*_YES) + text(f" {loss.name} takes these{rule}"))
    return lines + prose(f"The result is {_describe_result(loss_check)}", width, indent="  ")


def _rule_in_words(loss: Loss, labels_are_indices: bool) -> str:
    """Returns the clause that says how the labels go with the predictions, or nothing if no short one is true."""
    if loss.shape.row_is_a_sample:  # its labels go with whole samples, and neither clause below describes that
        return ""
    if labels_are_indices:
        return ": the labels are class indices, one for each position"
    if loss.labels and loss.labels.rule in _SAME_SHAPE:
        return ": each prediction has a label of its own"
    return ""


def _describe_result(loss_check: LossCheck) -> str:
    """Describes what the loss would give, as in "one number, the mean of losses of shape (32,)"."""
    reduction = loss_check.request.reduction
    if reduction is None or reduction is NONE:
        return f"an array of shape {loss_check.result_shape}"
    how = f"{reduction.finish.name} of the mean" if reduction.finish else reduction.name
    result = "one number"
    if not loss_check.request.loss.metric:
        result += f", the {how} of the losses, which have the shape {loss_check.result_shape}"
    return result if loss_check.value is None else f"{result}: {loss_check.value:.8g}"


def _as_shape(sizes: Sequence[int | None]) -> Shape:
    """Returns the sizes with UNKNOWN for the length of a table that was not read to its end."""
    return tuple(UNKNOWN if size is None else size for size in sizes)


def _size_cell(size: int | None) -> Cell:
    """Writes the size of an axis. None stands for an axis that this operand does not have."""
    if size is None:
        return text("·", "dim")
    return "?" if size == UNKNOWN else str(size)


def _aligned_shapes(loss_check: LossCheck) -> list[Text]:
    """Lays out the operands' shapes axis by axis, with a mark under each size that is wrong."""
    loss = loss_check.request.loss
    pred = _as_shape(loss_check.shapes[Role.PRED])
    if loss_check.fit:
        class_axes = loss_check.fit.reduced_axes
    else:
        class_axes = reduced_axes_of(loss, len(pred), loss_check.request.axis)
    under_pred: list[list[Cell]] = []
    for spec in loss.inputs[1:]:
        if spec.role in loss_check.shapes:
            shape = _as_shape(loss_check.shapes[spec.role])
            under_pred += _operand_rows(spec, shape, pred, class_axes, fits=loss_check.fit is not None)
    has_only_unmarked_labels = len(under_pred) == 1
    if has_only_unmarked_labels:  # every size is right, so an error may be about the class axis
        under_pred += _class_axis_mark(loss_check, class_axes)
    rows: list[list[Cell]] = [
        [text("axis", "dim"), *(text(name, "bold") for name in axis_names(loss, len(pred), class_axes))],
        [text("predictions", "dim"), *map(_size_cell, pred)],
        *under_pred,
    ]
    columns = max(map(len, rows))
    return grid([row + [""] * (columns - len(row)) for row in rows], align="<" * columns, indent="")


def _class_axis_mark(loss_check: LossCheck, class_axes: range) -> list[list[Cell]]:
    """Returns a row that points at the class axis if the error is about that axis, and otherwise no row."""
    mark = _CLASS_AXIS_MARKS.get(loss_check.error.code) if loss_check.error else None
    if not mark or not class_axes:
        return []
    blanks = [""] * (1 + class_axes.start)  # under the operands' names, and under the earlier axes
    return [[*blanks, text(mark, "bold red")]]


def _operand_rows(spec: Input, shape: Shape, pred: Shape, class_axes: range, fits: bool) -> list[list[Cell]]:
    """Returns an operand's sizes, each under its axis of the predictions, and a row of marks if any is wrong.

    `fits` says that the loss takes all the operands, in which case none is marked.
    """
    role = text(spec.role, "dim")
    aligned = align(spec.rule, shape, pred, class_axes)  # None if the operand breaks its rule
    if spec.rule in (Rule.SEGMENTS, Rule.TARGETS) and aligned:
        # Such labels may lack several axes of the predictions, and `align` has put a 1 for each.
        sizes = [None if size == 1 and pred_size != 1 else size for size, pred_size in zip(aligned, pred)]
        return [[role, *map(_size_cell, sizes)]]

    pairs = _actual_and_wanted_sizes(spec, shape, pred, class_axes)
    row = [role, *(_size_cell(actual) for actual, _ in pairs)]
    is_known_to_be_wrong = not fits and aligned is None and UNKNOWN not in pred
    if not is_known_to_be_wrong:
        return [row]
    marks = [text(_mark(actual, wanted), "bold red") for actual, wanted in pairs]
    return [row, ["", *marks]]


def _actual_and_wanted_sizes(
    spec: Input, shape: Shape, pred: Shape, class_axes: range
) -> list[tuple[int | None, int | None]]:
    """Pairs an operand's size on each axis with the size that it should have there. None stands for no axis.

    Class indices (31,) beside logits (32, 10) give [(31, 32), (None, None)].
    """
    if not _has_one_value_a_row(spec, shape, pred, class_axes):
        return list(zip_longest(shape, pred))
    wanted = [None if axis in class_axes else size for axis, size in enumerate(pred)]
    actual: list[int | None] = list(shape)
    if class_axes and len(shape) != len(pred):  # a gap under the classes keeps the later axes in line
        actual.insert(class_axes.start, None)
    return list(zip_longest(actual, wanted))


def _has_one_value_a_row(spec: Input, shape: Shape, pred: Shape, class_axes: range) -> bool:
    """Tells whether the operand is meant to have no class axis, as class indices have none."""
    if spec.rule is not Rule.INDEX_OR_SAME:
        return spec.rule in (Rule.INDEX, Rule.ROW)
    # This rule allows either form, so the shape must show which one was meant.
    if len(shape) != len(pred):  # as in (32,) against (32, 10)
        return True
    has_one_column = bool(class_axes) and shape[class_axes.start] == 1
    return has_one_column and shape != pred  # as in (32, 1) against (32, 10)


def _mark(actual: int | None, wanted: int | None) -> str:
    """Returns what stands under the size of an axis: nothing if it is right, and otherwise what is wrong."""
    if actual == wanted:
        return ""
    return "^ extra" if wanted is None else f"^ should be {wanted}"


def _every_loss_lines(loss_checks: list[LossCheck], width: int) -> list[Text]:
    """Says for each of the main losses whether it takes the operands, and then names the others that do."""
    shapes = next((loss_check.shapes for loss_check in loss_checks if loss_check.shapes), None)
    lines = [text(" against ".join(map(str, shapes.values())), "bold")] if shapes else []
    by_name = {loss_check.request.loss.name: loss_check for loss_check in loss_checks}
    main_names = [name for name, loss_check in by_name.items() if loss_check.request.loss in MAIN]
    in_full = main_names or list(by_name)  # no main loss is tried on three operands, for instance
    margin = len("✓ ") + max(map(len, in_full)) + GAP
    for name in in_full:
        lines += _fit_lines(by_name[name], margin, width)
    others = [name for name, loss_check in by_name.items() if not loss_check.error and name not in in_full]
    if others:
        lines += prose("These fit too: " + ", ".join(others), width)
    return lines


def _fit_lines(loss_check: LossCheck, margin: int, width: int) -> list[Text]:
    """Sets a tick or a cross and the loss's name in the margin, and the reason beside them."""
    mark = text(*_NO) if loss_check.error else text(*_YES)
    name = text(f" {loss_check.request.loss.name}".ljust(margin - len(mark)))
    style = "dim" if loss_check.error else ""
    first, *rest = prose(_describe_fit(loss_check), width, style, indent=" " * margin)
    return [mark + name + first[margin:], *rest]  # the mark and the name replace the first line's indent


def _describe_fit(loss_check: LossCheck) -> str:
    """Says why a loss refuses the operands, or by which rule it takes them and what it gives."""
    if loss_check.error:
        return f"{loss_check.error.code}: {loss_check.error.message}"
    if loss_check.fit is None:
        return ""
    reason = "fits, with class indices" if loss_check.fit.labels_are_indices else "fits, with the same shape"
    if loss_check.value is not None:
        reason += f", and gives {loss_check.value:.8g}"
    warning = next((diagnostic for diagnostic in loss_check.diagnostics if diagnostic.level == "warning"), None)
    return f"{reason}, with the warning {warning.code}" if warning else reason


def _meaning_and_name(loss: Loss, is_same_shape: bool) -> tuple[str, str]:
    """Returns what the labels are and the loss's name in the list, as in ("class indices", "ce")."""
    if is_same_shape:
        name = f"{loss.name} (one-hot or soft)" if loss.takes_indices else loss.name
        return "the same shape", name
    meaning = "class indices" if loss.takes_indices else "one per row"
    return meaning, loss.name


def _label_shape_lines(checkup: Checkup, pred: Shape, width: int) -> list[Text]:
    """Lists the shapes that labels may have for these predictions, each with the losses that take it."""
    losses = [checkup.loss] if checkup.loss else [loss for loss in LOSSES if len(loss.inputs) == 2]
    names_by_labels = defaultdict(list)
    for loss in losses:
        for shape in label_shapes(loss, pred, checkup.class_axis):
            meaning, name = _meaning_and_name(loss, is_same_shape=shape == pred)
            names_by_labels[shape, meaning].append(name)
    if not names_by_labels:
        subject = checkup.loss.name if checkup.loss else "No loss"
        return prose(f"{subject} cannot take predictions of shape {pred}", width)
    lines = [text(f"for predictions of shape {pred}, the labels may be", "bold")]
    for (shape, meaning), names in names_by_labels.items():
        lines.append(text(f"  {shape}", "bold green4") + text(f"  {meaning}"))
        lines += prose("for " + ", ".join(names), width, indent="    ")
    return lines
