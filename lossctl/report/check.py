"""The page of `check`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import zip_longest
from typing import TYPE_CHECKING

from rich.text import Text

from lossctl.commands.check import Checkup, Verdict
from lossctl.core.arrays import Shape
from lossctl.core.messages import command
from lossctl.core.words import plain, shortened
from lossctl.losses import LOSSES, MAIN
from lossctl.losses import shape_rules as rules
from lossctl.losses.record import Input
from lossctl.report.console import Cell, Page, grid, prose, text

if TYPE_CHECKING:
    from lossctl.commands.contents import Contents

_YES, _NO = ("✓", "bold green"), ("✗", "bold red")


def checkup_page(checkup: Checkup) -> Page:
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
            yield from [Text(), text("run  ", "dim") + text(command(checkup.command), "green")]

    return Page(lay_out)


def _contents(contents: Contents, width: int) -> list[Text]:
    rows: list[list[Cell]] = []
    for part in contents.parts:
        span = " to ".join(f"{end:.4g}" if end % 1 else plain(end) for end in part.span) if part.span else ""
        span += f", {part.missing:,} missing" * bool(part.missing)
        name = [shortened(part.name, 30)] * any(other.name for other in contents.parts)
        rows.append([*name, str(part.shape or ""), text(part.dtype, "dim"), span])
    lines = [text(contents.name, "bold")]
    for line, part in zip(grid(rows, "<<<<", indent="  "), contents.parts):
        beside = line + text(f"  {part.looks}" * bool(part.looks), "cyan")
        lines += [beside] if beside.cell_len <= width else [line, *prose(part.looks, width, "cyan", "    ")]
    return lines


def _one_loss(verdict: Verdict, width: int) -> list[Text]:
    loss, fit, error = verdict.request.loss, verdict.fit, verdict.error
    lines = [*_lined_up(verdict), Text()] if "pred" in verdict.shapes else []
    if error or fit is None:
        return [*lines, text(*_NO) + text(f" {loss.name} cannot take these: {error.code if error else ''}")]
    rule = "the class-index rule: one label for each position" if fit.indexed else "the same-shape rule"
    reduced = verdict.request["reduction"] not in (None, "none")
    result = (
        f"one number, the {verdict.request['reduction']} of losses of shape {verdict.result_shape}"
        if reduced
        else f"shape {verdict.result_shape}"
    )
    value = f": {verdict.value:.8g}" if verdict.value is not None and reduced else ""
    return [
        *lines,
        text(*_YES) + text(f" {loss.name} takes these, by {rule}"),
        *prose(f"The result is {result}{value}", width, "", "  "),
    ]


def _lined_up(verdict: Verdict) -> list[Text]:
    """The shapes axis by axis, with a mark under each size that is wrong."""
    loss, pred = verdict.request.loss, verdict.shapes["pred"]
    axis = verdict.fit.axis if verdict.fit else rules.axis_of(loss, len(pred), verdict.request["class_axis"])
    rows: list[list[Cell]] = [
        [
            text("axis", "dim"),
            *(text(name, "bold") for name in rules.axis_names(len(pred), axis, rules.row_letter(loss))),
        ],
        [text("predictions", "dim"), *map(_size, pred)],
    ]
    for spec in loss.inputs[1:]:
        if spec.role in verdict.shapes:
            rows += _under(spec, verdict.shapes[spec.role], pred, axis, verdict.fit is not None)
    code = verdict.error.code if verdict.error else None
    if code in ("one-class", "flat-scores", "class-axis") and len(rows) == 3 and axis is not None:
        doubt = {
            "one-class": "^ one class",
            "flat-scores": "^ read as classes",
            "class-axis": "^ the classes?",
        }[code]
        rows.append(["", *[""] * axis, text(doubt, "bold red")])
    padded = list(zip(*zip_longest(*rows, fillvalue="")))
    return grid(padded, "<" * len(padded[0]), indent="")


def _size(size: int | None) -> str:
    return "?" if size is None else str(size)


def _under(spec: Input, shape: Shape, pred: Shape, axis: int | None, fits: bool) -> list[list[Cell]]:
    per_row = spec.rule in ("index", "row") or (spec.rule == "index-or-same" and len(shape) != len(pred))
    per_row = per_row or (spec.rule == "index-or-same" and axis is not None and shape != pred and shape[axis] == 1)
    wanted: list[int | None] = [None if place == axis and per_row else size for place, size in enumerate(pred)]
    found: list[int | None] = list(shape)
    if per_row and axis is not None and len(shape) != len(pred):
        found.insert(axis, None)
    pairs = list(zip_longest(found, wanted))
    row: list[Cell] = [
        text(spec.role, "dim"),
        *(text("·", "dim") if own is None else str(own) for own, _ in pairs),
    ]
    if fits or None in pred or rules.align(spec.rule, shape, pred, axis) is not None:
        return [row]
    marks = ["" if own == size else "^ extra" if size is None else f"^ should be {size}" for own, size in pairs]
    return [row, ["", *(text(mark, "bold red") for mark in marks)]]


def _every_loss(verdicts: list[Verdict], width: int) -> list[Text]:
    shapes = next((verdict.shapes for verdict in verdicts if verdict.shapes), {})
    lines = [text(" against ".join(map(str, shapes.values())), "bold")] * bool(shapes)
    main = [verdict for verdict in verdicts if verdict.request.loss in MAIN] or verdicts
    margin = max(len(verdict.request.loss.name) for verdict in main) + 4
    for verdict in main:
        said = verdict.error or next((found for found in verdict.diagnostics if found.level == "warning"), None)
        if verdict.error or not verdict.fit:
            reason = f"{said.code}: {said.message}" if said else ""
        else:
            reason = "class-index rule" if verdict.fit.indexed else "same-shape rule"
            reason += f", gives {verdict.value:.8g}" if verdict.value is not None else ""
            reason += f", with the warning {said.code}" if said else ""
        first, *rest = prose(reason, width, "dim" if verdict.error else "", " " * margin)
        lines += [
            text(*(_NO if verdict.error else _YES))
            + text(f" {verdict.request.loss.name}".ljust(margin - 1))
            + first[margin:],
            *rest,
        ]
    others = [verdict.request.loss.name for verdict in verdicts if verdict not in main and not verdict.error]
    return lines + prose("These fit too: " + ", ".join(others), width) * bool(others)


def _label_shapes(checkup: Checkup, pred: Shape, width: int) -> list[Text]:
    takers = defaultdict(list)
    for loss in [checkup.loss] if checkup.loss else LOSSES:
        for shape, _ in (
            rules.label_shapes(loss, pred, checkup.class_axis) if len(loss.inputs) == 2 or checkup.loss else ()
        ):
            indices = loss.takes_indices and shape != pred
            takers[shape, "class indices" if indices else "the same shape" if shape == pred else "one a row"].append(
                loss
            )
    if not takers:
        return prose(
            f"{checkup.loss.name if checkup.loss else 'No loss'} cannot take predictions of shape {pred}",
            width,
        )
    lines = [text(f"for predictions of shape {pred}, the labels may be", "bold")]
    for (shape, meaning), losses in takers.items():
        lines.append(text(f"  {shape}", "bold green") + text(f"  {meaning}"))
        names = [loss.name + " (one-hot or soft)" * (loss.takes_indices and shape == pred) for loss in losses]
        lines += prose("for " + ", ".join(names), width, "", "    ")
    return lines
