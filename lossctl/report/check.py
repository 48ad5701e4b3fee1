"""The page of `check`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING

from rich.text import Text

from lossctl.commands.check import Checkup, Verdict
from lossctl.core.arrays import Shape
from lossctl.core.codes import Code
from lossctl.core.messages import command
from lossctl.core.roles import Role
from lossctl.core.shapes import UNKNOWN
from lossctl.core.words import plain, shortened
from lossctl.losses import LOSSES, MAIN
from lossctl.losses.record import Input, Rule
from lossctl.losses.reductions import NONE
from lossctl.losses.shape_rules import align, whole_axes
from lossctl.losses.shape_words import axis_names, label_shapes
from lossctl.report.console import Cell, Page, grid, prose, text

if TYPE_CHECKING:
    from lossctl.commands.contents import Contents

_YES, _NO = ("✓", "bold green4"), ("✗", "bold red")
_DOUBTS = {Code.ONE_CLASS: "^ one class", Code.FLAT_SCORES: "^ read as classes", Code.CLASS_AXIS: "^ the classes?"}


def checkup_page(checkup: Checkup) -> Page:
    """What the files hold, how the shapes line up, and the command to run."""

    def lay_out(width: int) -> Iterator[Cell]:
        for contents in checkup.contents:
            yield from [*_contents(contents, width), Text()]
        if checkup.pred is not None:
            yield from _label_shapes(checkup, checkup.pred, width)
        elif checkup.loss:
            yield from _one_loss(checkup.verdicts[0], width)
        else:
            yield from _every_loss(checkup.verdicts, width)
        if checkup.command:
            yield from [Text(), text("run  ", "dim") + text(command(checkup.command), "green4")]

    return Page(lay_out)


def _contents(contents: Contents, width: int) -> list[Text]:
    rows: list[list[Cell]] = []
    for part in contents.parts:
        span = " to ".join(f"{end:.4g}" if end % 1 else plain(end) for end in part.span or ())
        span += f", {part.missing:,} missing" if part.missing else ""
        name = [shortened(part.name, 30)] if any(other.name for other in contents.parts) else []
        rows.append([*name, str(part.shape or ""), text(part.dtype, "dim"), span])
    lines = [text(contents.name, "bold")]
    for line, part in zip(grid(rows, "<<<<", indent="  "), contents.parts):
        beside = line + text(f"  {part.looks}", "deep_sky_blue3") if part.looks else line
        lines += [beside] if beside.cell_len <= width else [line, *prose(part.looks, width, "deep_sky_blue3", "    ")]
    return lines


def _one_loss(verdict: Verdict, width: int) -> list[Text]:
    loss, reduction, fit, error = verdict.request.loss, verdict.request.reduction, verdict.fit, verdict.error
    lines = [*_lined_up(verdict), Text()] if Role.PRED in verdict.shapes else []
    if error or fit is None:
        return [*lines, text(*_NO) + text(f" {loss.name} cannot take these: {error.code if error else ''}")]
    rule = "the class-index rule: one label for each position" if fit.indexed else "the same-shape rule"
    rule = "its own rule" if loss.shape.by_sample else rule
    result = f"shape {verdict.result_shape}"
    if reduction and reduction is not NONE:
        finish = f"{reduction.finish.name} of the " if reduction.finish else ""
        result = f"one number, the {finish}{'mean' if finish else reduction.name} of losses of {result}"
        result += "" if verdict.value is None else f": {verdict.value:.8g}"
    return [
        *lines,
        text(*_YES) + text(f" {loss.name} takes these, by {rule}"),
        *prose(f"The result is {result}", width, "", "  "),
    ]


def _known(shape: Sequence[int | None]) -> Shape:
    return tuple(UNKNOWN if size is None else size for size in shape)


def _size(size: int) -> str:
    return "?" if size == UNKNOWN else str(size)


def _lined_up(verdict: Verdict) -> list[Text]:
    """The shapes axis by axis, with a mark under each size that is wrong."""
    loss, pred = verdict.request.loss, _known(verdict.shapes[Role.PRED])
    axes = verdict.fit.axes if verdict.fit else whole_axes(loss, len(pred), verdict.request.axis)
    rows: list[list[Cell]] = [
        [text("axis", "dim"), *(text(name, "bold") for name in axis_names(loss, len(pred), axes))],
        [text("predictions", "dim"), *map(_size, pred)],
    ]
    for spec in loss.inputs[1:]:
        if spec.role in verdict.shapes:
            rows += _under(spec, _known(verdict.shapes[spec.role]), pred, axes, verdict.fit is not None)
    if verdict.error and verdict.error.code in _DOUBTS and len(rows) == 3 and axes:
        rows.append([*[""] * (axes.start + 1), text(_DOUBTS[verdict.error.code], "bold red")])
    padded = list(zip(*zip_longest(*rows, fillvalue="")))
    return grid(padded, "<" * len(padded[0]), indent="")


def _under(spec: Input, shape: Shape, pred: Shape, axes: range, fits: bool) -> list[list[Cell]]:
    if spec.rule in (Rule.SEGMENTS, Rule.TARGETS) and (aligned := align(spec.rule, shape, pred, axes)):
        return [
            [
                text(spec.role, "dim"),
                *(text("·", "dim") if size == 1 != own else _size(size) for size, own in zip(aligned, pred)),
            ]
        ]
    per_row = spec.rule in (Rule.INDEX, Rule.ROW)
    if spec.rule is Rule.INDEX_OR_SAME:
        per_row = len(shape) != len(pred) or (bool(axes) and shape != pred and shape[axes.start] == 1)
    wanted = [None if per_row and axis in axes else size for axis, size in enumerate(pred)]
    found: list[int | None] = list(shape)
    if per_row and axes and len(shape) != len(pred):
        found.insert(axes.start, None)
    pairs = list(zip_longest(found, wanted))
    row: list[Cell] = [text(spec.role, "dim"), *(text("·", "dim") if own is None else _size(own) for own, _ in pairs)]
    if fits or UNKNOWN in pred or align(spec.rule, shape, pred, axes) is not None:
        return [row]
    marks = ["" if own == size else "^ extra" if size is None else f"^ should be {size}" for own, size in pairs]
    return [row, ["", *(text(mark, "bold red") for mark in marks)]]


def _every_loss(verdicts: list[Verdict], width: int) -> list[Text]:
    shapes = next((verdict.shapes for verdict in verdicts if verdict.shapes), None)
    lines = [text(" against ".join(map(str, shapes.values())), "bold")] if shapes else []
    main = [verdict for verdict in verdicts if verdict.request.loss in MAIN] or verdicts
    margin = max(len(verdict.request.loss.name) for verdict in main) + 4
    for verdict in main:
        first, *rest = prose(_reason(verdict), width, "dim" if verdict.error else "", " " * margin)
        name = text(f" {verdict.request.loss.name}".ljust(margin - 1))
        lines += [text(*(_NO if verdict.error else _YES)) + name + first[margin:], *rest]
    shown = {verdict.request.loss.name for verdict in main}
    others = [one.request.loss.name for one in verdicts if one.request.loss.name not in shown and not one.error]
    return lines + (prose("These fit too: " + ", ".join(others), width) if others else [])


def _reason(verdict: Verdict) -> str:
    if verdict.error or not verdict.fit:
        return f"{verdict.error.code}: {verdict.error.message}" if verdict.error else ""
    reason = "class-index rule" if verdict.fit.indexed else "same-shape rule"
    if verdict.value is not None:
        reason += f", gives {verdict.value:.8g}"
    warned = next((found for found in verdict.diagnostics if found.level == "warning"), None)
    return f"{reason}, with the warning {warned.code}" if warned else reason


def _label_shapes(checkup: Checkup, pred: Shape, width: int) -> list[Text]:
    takers = defaultdict(list)
    for loss in [checkup.loss] if checkup.loss else (loss for loss in LOSSES if len(loss.inputs) == 2):
        for shape in label_shapes(loss, pred, checkup.class_axis):
            if shape == pred:
                takers[shape, "the same shape"].append(
                    f"{loss.name} (one-hot or soft)" if loss.takes_indices else loss.name
                )
            else:
                takers[shape, "class indices" if loss.takes_indices else "one a row"].append(loss.name)
    if not takers:
        return prose(
            f"{checkup.loss.name if checkup.loss else 'No loss'} cannot take predictions of shape {pred}", width
        )
    lines = [text(f"for predictions of shape {pred}, the labels may be", "bold")]
    for (shape, meaning), names in takers.items():
        lines.append(text(f"  {shape}", "bold green4") + text(f"  {meaning}"))
        lines += prose("for " + ", ".join(names), width, "", "    ")
    return lines
