"""The table of a total's terms, and each term's operations."""

from collections.abc import Iterator
from pathlib import PurePath

from rich.text import Text

from lossctl.core.words import shortened
from lossctl.live.objectives import NamedTerm, Objective
from lossctl.live.operands import span_in_words
from lossctl.live.parts import in_a_few_words
from lossctl.live.source import Line
from lossctl.report.console import Cell, footnote, grid, grid_width, number, text

_DIGITS = 4
_MOST_TERMS = 24  # about a screenful
_ROUNDS_TO_ZERO = 0.005  # in whole percent
_LONGEST_NAME = 24  # characters, which leaves an 80-column terminal room for the numbers


def terms_table(objective: Objective, width: int) -> Iterator[Text]:
    """Lays out each term of a total: its weight, its first and last value, its gradient, and the parts it trains."""
    rows = _term_rows(objective, longest_name=max(_LONGEST_NAME, width // 3))
    numeric_columns = len(rows[0]) - 2  # all but the first, for the name, and the last, for what the term trains
    is_too_wide = grid_width(rows) >= width
    if is_too_wide:  # what each term trains then moves from the last column to the remarks
        rows = [row[:-1] for row in rows]
    yield from grid(rows, align="<" + ">" * numeric_columns + "<", header=True)
    for remark in _remarks(objective, with_parts=is_too_wide):
        yield from footnote(remark, width)


def _term_rows(objective: Objective, longest_name: int) -> list[list[Cell]]:
    """Returns the header, a row for each term, and one for the total."""
    batches = dict.fromkeys([objective.first_batch, objective.last_batch])  # only one, if they are the same

    def value_cells(first: float | None, last: float | None) -> list[str]:
        values = [first, last] if len(batches) == 2 else [first]
        return ["" if value is None else number(value, _DIGITS) for value in values]

    batch_headings = [f"batch {batch}" for batch in batches]
    rows: list[list[Cell]] = [["term", "line", "weight", *batch_headings, "gradient", "trains"]]
    terms = objective.terms[:_MOST_TERMS]
    for term in terms:
        name = shortened(term.name, longest_name) + (f" ×{term.parts}" if term.parts > 1 else "")
        numbers = [_weight(term), *value_cells(term.first, term.last), _share(term)]
        rows.append([name, _line(term.line, objective), *numbers, in_a_few_words(term.trains)])
    total_is_its_only_term = len(terms) == 1 and terms[0].weight == 1
    if not total_is_its_only_term:
        totals = [text(cell, "bold") for cell in value_cells(objective.first, objective.last)]
        rows.append([text("total", "bold"), "", "", *totals, "", ""])
    return rows


def _remarks(objective: Objective, with_parts: bool) -> Iterator[str]:
    """Yields the sentences under the table. `with_parts` adds which parts of the model the terms train."""
    if len(objective.terms) > _MOST_TERMS:
        yield f"{len(objective.terms) - _MOST_TERMS} more terms are in the total, and in --json"
    names_by_parts: dict[str, list[str]] = {}
    for term in objective.terms[:_MOST_TERMS]:
        if term.summed:
            first, last = number(term.summed.first, _DIGITS), number(term.summed.last, _DIGITS)
            yield f"{term.name} sums over {term.summed.unit}s: for each, it goes from {first} to {last}"
        if term.trains and with_parts:
            names_by_parts.setdefault(in_a_few_words(term.trains), []).append(term.name)
    for parts, names in names_by_parts.items():
        yield f"{', '.join(names)} {'trains' if len(names) == 1 else 'train'} {parts}"


def _line(line: Line, objective: Objective) -> str:
    """Writes a line's number, with its file's name if that is not the file of the total."""
    return str(line.number) if line.file == objective.line.file else f"{PurePath(line.file).name}:{line.number}"


def _weight(term: NamedTerm) -> str:
    """Writes a term's weight, as "0.1 → 0.5" if it has changed during the run."""
    if term.weight is None or term.last_weight is None:  # the term sums parts of a loop, and their weights differ
        return "varies"
    first, last = f"{term.weight:.3g}", f"{term.last_weight:.3g}"
    return first if first == last else f"{first} → {last}"


def _share(term: NamedTerm) -> Cell:
    """Writes a term's share of the gradient: "none" if it has no gradient, and "?" if that was not measured."""
    if not term.has_gradient:
        return text("none", "bold dark_orange3")
    if term.gradient_share is None:
        return "?"
    return "<1%" if 0 < term.gradient_share < _ROUNDS_TO_ZERO else f"{term.gradient_share:.0%}"


def operations_table(term: NamedTerm, objective: Objective) -> Iterator[Text]:
    """Lists the operations that compute a term, each with its line, its shape and its range of values."""
    rows: list[list[Cell]] = [[shortened(term.name, _LONGEST_NAME), "line", "shape", "range"]]
    rows += [
        [name, _line(line, objective), str(shape), span_in_words(span)] for name, line, shape, span in term.operations
    ]
    yield from grid(rows, "<><<", header=True)
