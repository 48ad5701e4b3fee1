"""The verdict on a script."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rich.text import Text

from lossctl.core.options import Reduce
from lossctl.core.steps import Figure
from lossctl.core.words import counted
from lossctl.live.judge import Call, Verdict
from lossctl.live.objectives import Objective
from lossctl.live.source import Line
from lossctl.losses.shape_rules import reduced_axes_of
from lossctl.losses.shape_words import describe
from lossctl.report.console import GAP, Cell, Page, diagnostic_lines, number, prose, text
from lossctl.report.objectives import operations_table, terms_table
from lossctl.report.page import result_page

_MOST_FULL_CALLS = 2  # where there are more, one with nothing to report gets a single line


class _Section(NamedTuple):
    code: list[Line]  # the line that it is about, and perhaps that line's caller
    body: Iterable[Cell]


def verdict_page(verdict: Verdict, steps: bool = False, is_a_block: bool = False) -> Page:
    """Lays out each total with its terms, each call of a loss, the findings, and one line that sums up.

    `is_a_block` says that the code ran under `with lossctl.watch()`, and not as a script.
    """

    def lay_out(width: int) -> Iterator[Cell]:
        if not is_a_block:
            yield Text()  # the script may have been stopped within a line
        yield from _under_headings(_sections(verdict, steps, width), width)
        for gap in verdict.gaps:
            yield from prose(gap.sentence, width, "dim")
        for diagnostic in verdict.diagnostics:
            if not diagnostic.cause:
                yield from prose(diagnostic.message, width, "bold red" if diagnostic.level == "error" else "")
        if verdict.calls or verdict.gaps or verdict.sources:
            yield from _summary(verdict, is_a_block, width)

    return Page(lay_out)


def _heading(line: Line, width: int, prefix: str) -> list[Text]:
    """Returns "train.py:12" with the code of that line, beside it if there is room and otherwise under it."""
    place = text(prefix, "dim") + text(line.location, "bold")
    if len(place) + GAP + len(line.source) <= width:
        return [place + text(" " * GAP + line.source)]
    return [place, *prose(line.source, width, indent="    ")]


def _under_headings(sections: Iterable[_Section], width: int) -> Iterator[Cell]:
    """Lays out the sections, each headed by its lines of code. A heading that was just shown is not repeated."""
    previous_code: set[Line] = set()
    for section in sections:
        if not previous_code.issuperset(section.code):
            for position, line in enumerate(section.code):
                yield from _heading(line, width, prefix="  from " if position > 0 else "")
        yield from [*section.body, Text()]
        previous_code = set(section.code)


def _sections(verdict: Verdict, steps: bool, width: int) -> Iterator[_Section]:
    """Yields a section for each total, for each call of a loss, and for each diagnostic that has a line to blame."""
    for objective in verdict.objectives:
        code = [objective.line]
        if objective.caller and objective.caller != objective.line:
            code.append(objective.caller)
        yield _Section(code, _objective_lines(objective, steps, width))
    yield from _call_sections([call for call in verdict.calls if call.loss], steps, width)
    for diagnostic in verdict.every_diagnostic:
        if cause := diagnostic.cause:
            blamed = [line for line in verdict.sources if (line.name, line.number) == (cause.name, cause.line)]
            yield _Section(blamed[:1], diagnostic_lines(diagnostic, width))  # `sources` may repeat a line


def _call_sections(calls: list[Call], steps: bool, width: int) -> Iterator[_Section]:
    """Yields a section for each call. If there are many calls, those with no finding get only a sentence each."""
    shows_all_in_full = steps or len(calls) <= _MOST_FULL_CALLS
    in_brief, in_full = [], []
    for call in calls:
        if shows_all_in_full or call.diagnostics:
            in_full.append(call)
        else:
            in_brief.append(f"{call.lines[-1].location}  {_describe_call(call)}")
    if in_brief:
        sentences = dict.fromkeys(in_brief)  # without repeats
        yield _Section(code=[], body=[line for sentence in sentences for line in prose(sentence, width, "dim")])
    for call in in_full:
        yield _Section(call.lines, _call_lines(call, steps, width))


def _objective_lines(objective: Objective, steps: bool, width: int) -> Iterator[Text]:
    """Yields the table of a total's terms and, with `steps`, that of each term's operations."""
    yield from [Text(), *terms_table(objective, width)]
    for term in objective.terms:
        if steps and term.operations:
            yield from [Text(), *operations_table(term, objective)]


def _call_lines(call: Call, steps: bool, width: int) -> Iterator[Cell]:
    """Yields what a loss is called on, the operations that lead to it, its values and, with `steps`, its step table."""
    yield from prose(_describe_call(call), width, indent="  ")
    if len(call.operations) > 1:
        yield from _unbroken(call.operations, " → ", width)
    if figures := _figures(call):
        yield from _unbroken(figures, "  ·  ", width)
    if steps and call.result:
        yield from [Text(), *result_page(call.result).lay_out(width)]


def _describe_call(call: Call) -> str:
    """Names a call's loss and its operands' shapes, and says how often it was made."""
    assert call.loss
    pred, *others = call.shapes
    class_axes = reduced_axes_of(call.loss, len(pred), None)
    shapes = ", ".join([describe(call.loss, pred, class_axes), *map(str, others)])
    return f"{call.loss.name} on {shapes}, called {counted(call.times, 'time')}"


def _unbroken(pieces: list[str], separator: str, width: int) -> list[Text]:
    """Joins the pieces, and wraps only between them."""
    no_break_space = "\xa0"
    joined = separator.join(piece.replace(" ", no_break_space) for piece in pieces)
    return [text(line.plain.replace(no_break_space, " "), "dim") for line in prose(joined, width, indent="  ")]


def _figures(call: Call) -> list[str]:
    """Gives the values of one batch that are known, as in ["batch 1: lossctl 2.3104", "PyTorch 2.3104"]."""
    result = call.result
    values = {"lossctl": result.number if result else None, "PyTorch": call.pytorch_value}
    if result and result.reduction is not Reduce.SUM:  # the guess is the loss of one row, so it is no match for a sum
        values["uniform guess"] = result.figures.get(Figure.UNIFORM_GUESS)
    figures = [f"{name} {number(value, digits=4)}" for name, value in values.items() if isinstance(value, float)]
    batch = f"a sample of batch {call.batch}" if call.is_sample else f"batch {call.batch}"
    return [f"{batch}: {figures[0]}", *figures[1:]] if figures else []


def _summary(verdict: Verdict, is_a_block: bool, width: int) -> list[Text]:
    """Returns the last line: what was found, what was not checked, and how the run ended."""
    batches = counted(verdict.batches, "batch", "batches")
    if is_a_block:
        ending = f"watched {batches}"
    elif verdict.script_exit is None:
        ending = f"stopped after {batches}"
    else:
        ending = f"the script ended after {batches}"
    unchecked = list(dict.fromkeys(gap.subject for gap in verdict.gaps))
    rest = f"not checked: {_with_and(unchecked)}; {ending}" if unchecked else ending
    outcome = _outcome(verdict)
    if len(f"{outcome.plain}; {rest}") <= width:
        return [outcome + text(f"; {rest}")]
    return [*prose(f"{outcome.plain};", width, str(outcome.style)), *prose(rest, width, indent="  ")]


def _outcome(verdict: Verdict) -> Text:
    """Counts the errors and warnings or, if there are none, says what was checked."""
    counts = {level: len(verdict.at_level(level)) for level in ("error", "warning")}
    alarms = " and ".join(counted(count, level) for level, count in counts.items() if count)
    if counts["error"]:
        return text(f"✗ {alarms}", "bold red")
    if counts["warning"]:
        return text(f"! {alarms}", "bold dark_orange3")
    if not verdict.checked:
        return text("! nothing was checked", "bold dark_orange3")
    if verdict.gaps or verdict.script_exit:
        return text(f"· nothing wrong in {_with_and(verdict.checked)}", "bold")
    return text(f"✓ no mistake found in {_with_and(verdict.checked)}", "bold green4")


def _with_and(items: Sequence[str]) -> str:
    """Joins one or more items, as in "a, b and c"."""
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last
