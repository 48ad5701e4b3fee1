"""A result as a page: what was read, the steps, the total, and figures that give it a scale."""

from __future__ import annotations

from collections.abc import Iterator

from rich.text import Text

from lossctl.core.diagnostics import Diagnostic
from lossctl.core.result import Result
from lossctl.core.words import counted, shortened
from lossctl.engine.plan import Job
from lossctl.losses.shape_rules import axis_names, named, row_letter, without
from lossctl.report.console import Cell, Page, bar, diagnostic_lines, grid, grid_width, number, prose, text
from lossctl.report.steps import step_table

_MOST_GROUPS = 40
_SPELLED = {"probs": "probabilities", "log-probs": "log-probabilities"}


def result_page(result: Result) -> Page:
    def lay_out(width: int) -> Iterator[Cell]:
        yield from _title(result.job, width)
        yield from heading(result, width)
        for section in (
            step_table(result, width),
            _total(result, width),
            _groups(result, width),
            _histogram(result, width),
        ):
            yield from [Text(), *section] if section else []

    return Page(lay_out)


def _title(job: Job, width: int) -> list[Text]:
    request, steps = job.request, job.loss.steps
    if request["from_"] in ("probs", "log-probs"):
        steps = "log → pick" if request["from_"] == "probs" else "pick"
    if job.loss.takes_indices and (not job.fit.indexed or request["label_smoothing"]):
        steps = steps.replace("pick", "× target")
    steps += " → ÷ ln 2" * bool(request["bits"])
    steps += f" → {request['reduction']}" * (request["reduction"] not in (None, "none"))
    if len(job.loss.title) + 3 + len(steps) > width:
        return [text(job.loss.title, "bold"), *prose(f"= {steps}", width, "", "  ")]
    return [text(job.loss.title, "bold") + text(f" = {steps}")]


def heading(result: Result, width: int) -> list[Text]:
    """Each operand with its shape and meaning, and then the notes."""
    job, fit = result.job, result.job.fit
    names = axis_names(len(fit.shape), fit.axis, row_letter(job.loss))
    meanings = {spec.role: spec.holds.partition(",")[0] for spec in job.loss.inputs}
    meanings["pred"] = _SPELLED.get(job.holds, job.holds)
    if job.loss.takes_indices and not fit.indexed:
        meanings["labels"] = "one value a class"
    elif job.inputs.classes.vocabulary:
        meanings["labels"] = "names"
    rows: list[list[Cell]] = []
    for role in fit.read_as:
        shape = fit.read_as[role]
        own = names if shape == fit.shape else [name for axis, name in enumerate(names) if axis != fit.axis]
        shown = (
            named(shape, own) if shape in (fit.shape, without(fit.shape, fit.axis)) and role in meanings else str(shape)
        )
        label = (
            "predictions"
            if role == "pred" and not job.loss.is_filter
            else "input"
            if role == "pred"
            else role.replace("_", " ")
        )
        name = job.operands[role].name
        rows.append(
            [
                text(label, "dim"),
                "" if name.lower() == role else name,
                shown,
                text(meanings.get(role, ""), "dim"),
            ]
        )
    if not any(row[1] for row in rows):
        rows = [row[:1] + row[2:] for row in rows]
    elif (excess := grid_width(rows) - width) > 0:
        longest = max(len(str(row[1])) for row in rows)
        for row in rows:
            row[1] = shortened(str(row[1])[::-1], max(longest - excess, 12))[::-1]
    notes = [line for found in result.diagnostics if found.level == "note" for line in _note(found, width)]
    return grid(rows, "<<<<", indent="") + notes


def _note(found: Diagnostic, width: int) -> list[Text]:
    return diagnostic_lines(found, width) if found.fixes else prose(f"note: {found.message}", width, "dim")


def _total(result: Result, width: int) -> list[Text]:
    request, digits = result.job.request, result.job.request["digits"]
    if result.number is None or result.sum is None or result.denominator is None:
        return []
    total, value = (
        number(result.sum, digits),
        text(number(result.number, digits) + " bits" * bool(request["bits"]), "bold green"),
    )
    denominator = (
        f"{result.denominator:,}" if isinstance(result.denominator, int) else number(result.denominator, digits)
    )
    if result.values:
        line = text(
            f"{counted(result.values.size, 'loss', 'losses')} of shape {result.values.shape}, with the sum {total}"
        )
    elif request["reduction"] == "sum":
        line = text("sum = ", "bold") + value
    else:
        line = text(request["reduction"], "bold") + text(f" = {total} / {denominator} = ") + value
    if result.rows_ignored:
        line += text(f"   ({result.rows_ignored:,} ignored)", "dim")
    figures = []
    for name, score in result.scores.items():
        shown = f"{score:.1%}" if name == "accuracy" else number(score, digits)
        if name == "uniform guess":
            classes = result.job.fit.width if result.job.loss.axis == "class" else 2
            shown = f"{'log₂' if request['bits'] else 'ln'} {classes} = {shown}"
        figures.append(f"{name} {shown}".replace(" ", "\xa0"))
    figures.sort(key=lambda figure: not figure.startswith("uniform"))
    return [
        line,
        *(text(found.plain.replace("\xa0", " "), "dim") for found in prose("  ·  ".join(figures), width)),
    ]


def _with_bars(rows: list[list[Cell]], shares: list[float], align: str, width: int) -> list[Text]:
    room = max(min(width - grid_width(rows) - 2, 32), 0)
    tallest = max((share for share in shares if share == share), default=0) or 1
    bars: list[Cell] = ["", *(bar(share / tallest, room) for share in shares)]
    return grid([[*row, drawn] for row, drawn in zip(rows, bars)], align + "<", header=True)


def _groups(result: Result, width: int) -> list[Text]:
    if not (groups := result.groups):
        return []
    request = result.job.request
    shown = (
        groups if len(groups) <= _MOST_GROUPS else sorted(groups, key=lambda group: -group.share)[: _MOST_GROUPS // 2]
    )
    rows: list[list[Cell]] = [[shortened(request["by"], 24), "loss", "count", "share"]]
    for group in shown:
        share = f"{group.share:.1%}" if group.share == group.share else "-"
        rows.append(
            [
                shortened(group.name, 24) or "(empty)",
                number(group.value, request["digits"]),
                f"{group.rows:,}",
                share,
            ]
        )
    rest = f"… the {len(shown)} largest shares of {len(groups):,} groups; --json lists them all"
    return _with_bars(rows, [group.share for group in shown], "<>>>", width) + prose(rest, width, "dim", " ") * (
        shown is not groups
    )


def _histogram(result: Result, width: int) -> list[Text]:
    if len(bins := result.histogram) < 2:
        return []
    rows: list[list[Cell]] = [["loss of a row", "rows"]]
    for below, found in zip([None, *bins], bins):
        span = f"{below.below:.3g} to {found.below:.3g}" if below else f"below {found.below:.3g}"
        rows.append([span if found.below < float("inf") else "not finite", f"{found.rows:,}"])
    return _with_bars(rows, [found.rows for found in bins], ">>", width)
