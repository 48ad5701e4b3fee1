"""The verdict on a script."""

from collections.abc import Iterable, Iterator, Sequence

from rich.text import Text

from lossctl.core.options import Reduce
from lossctl.core.steps import Figure
from lossctl.core.words import counted
from lossctl.live.judge import Call, Verdict
from lossctl.live.objectives import Objective
from lossctl.live.source import Line
from lossctl.losses.shape_rules import reduced_axes_of
from lossctl.losses.shape_words import describe
from lossctl.report.console import Cell, Page, diagnostic_lines, number, prose, text
from lossctl.report.objectives import operations_table, terms_table
from lossctl.report.page import result_page

_MOST_FULL_CALLS = 2  # where there are more, one with nothing to report gets a single line

Section = tuple[list[Line], Iterable[Cell]]  # the lines of code that it is about, and what it says


def verdict_page(verdict: Verdict, steps: bool = False, is_a_block: bool = False) -> Page:
    """Lays out each total with its terms, each call of a loss, the findings, and one line that sums up."""

    def lay_out(width: int) -> Iterator[Cell]:
        if not is_a_block:
            yield Text()  # the script may have been stopped within a line
        yield from _under_headings(_sections(verdict, steps, width), width)
        for gap in verdict.gaps:
            yield from prose(gap.sentence, width, "dim")
        for found in verdict.diagnostics:
            if not found.cause:
                yield from prose(found.message, width, "bold red" if found.level == "error" else "")
        if verdict.calls or verdict.gaps or verdict.sources:
            yield _summary(verdict, is_a_block)

    return Page(lay_out)


def _heading(line: Line, width: int, prefix: str = "") -> list[Text]:
    place = text(prefix, "dim") + text(f"{line.name}:{line.number}", "bold")
    if len(place) + 2 + len(line.source) <= width:
        return [place + text(f"  {line.source}")]
    return [place, *prose(line.source, width, "", "    ")]


def _under_headings(sections: Iterable[Section], width: int) -> Iterator[Cell]:
    """Sets each section under its lines of code. One that is about the same line as the last goes on from it."""
    last: list[Line] = []
    for lines, body in sections:
        if last:
            yield Text()
        for position, line in enumerate(lines):
            yield from [] if set(lines) <= set(last) else _heading(line, width, "  from " * position)
        yield from body
        last = lines or [Line("", 0, "")]
    yield from [Text()] if last else []


def _sections(verdict: Verdict, steps: bool, width: int) -> Iterator[Section]:
    for objective in verdict.objectives:
        yield list(dict.fromkeys(filter(None, (objective.line, objective.caller)))), _objective(objective, steps, width)
    calls = [call for call in verdict.calls if call.loss]
    is_brief = len(calls) > _MOST_FULL_CALLS and not steps
    if brief := [call for call in calls if is_brief and not call.diagnostics]:
        sentences = (f"{call.lines[-1].name}:{call.lines[-1].number}  {_called_on(call)}" for call in brief)
        yield [], [line for sentence in dict.fromkeys(sentences) for line in prose(sentence, width, "dim")]
    for call in calls:
        if call.diagnostics or not is_brief:
            yield call.lines, _call(call, steps, width)
    for found in verdict.every_diagnostic:
        if found.cause:
            cause = found.cause.name, found.cause.line
            yield (
                [line for line in verdict.sources if (line.name, line.number) == cause][:1],
                diagnostic_lines(found, width),
            )


def _objective(objective: Objective, steps: bool, width: int) -> Iterator[Text]:
    yield from [Text(), *terms_table(objective, width)]
    for term in objective.terms if steps else ():
        if term.operations:
            yield from [Text(), *operations_table(term, objective)]


def _call(call: Call, steps: bool, width: int) -> Iterator[Cell]:
    yield from prose(_called_on(call), width, "", "  ")
    if len(call.operations) > 1:
        yield from _unbroken(call.operations, " → ", width)
    if figures := _figures(call):
        yield from _unbroken(figures, "  ·  ", width)
    if steps and call.result:
        yield from [Text(), *result_page(call.result).lay_out(width)]


def _called_on(call: Call) -> str:
    assert call.loss
    pred, *others = call.shapes
    shapes = ", ".join([describe(call.loss, pred, reduced_axes_of(call.loss, len(pred), None)), *map(str, others)])
    return f"{call.loss.name} on {shapes}, called {counted(call.times, 'time')}"


def _unbroken(pieces: list[str], separator: str, width: int) -> list[Text]:
    """Joins the pieces, and wraps only between them."""
    lines = prose(separator.join(piece.replace(" ", "\xa0") for piece in pieces), width, "", "  ")
    return [text(line.plain.replace("\xa0", " "), "dim") for line in lines]


def _figures(call: Call) -> list[str]:
    result = call.result
    values = [
        ("lossctl", result and result.number),
        ("PyTorch", call.pytorch_value),
        ("uniform guess", result and result.reduction is not Reduce.SUM and result.figures.get(Figure.UNIFORM_GUESS)),
    ]
    figures = [f"{name} {number(value, 4)}" for name, value in values if isinstance(value, float)]
    batch = f"a sample of batch {call.batch}" if call.is_sample else f"batch {call.batch}"
    return [f"{batch}: {figures[0]}", *figures[1:]] if figures else []


def _summary(verdict: Verdict, is_a_block: bool) -> Text:
    batches = counted(verdict.batches, "batch", "batches")
    if is_a_block:
        ending = f"watched {batches}"
    elif verdict.script_exit is None:
        ending = f"stopped after {batches}"
    else:
        ending = f"the script ended after {batches}"
    outcome, style = _outcome(verdict)
    unchecked = list(dict.fromkeys(gap.subject for gap in verdict.gaps))
    gaps = f"; not checked: {_with_and(unchecked)}" if unchecked else ""
    return text(outcome, style) + text(f"{gaps}; {ending}")


def _outcome(verdict: Verdict) -> tuple[str, str]:
    """Returns what was found, or in what nothing was, and its style."""
    counts = {level: len(verdict.found(level)) for level in ("error", "warning")}
    found = " and ".join(counted(count, level) for level, count in counts.items() if count)
    if counts["error"]:
        return f"✗ {found}", "bold red"
    if found or not verdict.checked:
        return f"! {found or 'nothing was checked'}", "bold dark_orange3"
    if verdict.gaps or verdict.script_exit:
        return f"· nothing wrong in {_with_and(verdict.checked)}", "bold"
    return f"✓ no mistake found in {_with_and(verdict.checked)}", "bold green4"


def _with_and(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
