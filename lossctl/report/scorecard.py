"""A line for each model, with its scores."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from lossctl.core.result import Result
from lossctl.core.scorecard import Scorecard, ScoredModel, Scores
from lossctl.core.words import counted, quoted, shortened
from lossctl.report.confusion import confusion_lines
from lossctl.report.console import (
    Cell,
    Page,
    footnote,
    grid,
    grid_width,
    note_lines,
    number,
    prose,
    signed_number,
    text,
)
from lossctl.report.page import result_page

_MOST_GROUPS = 30
_SHORTEST_NAME, _LONGEST_NAME = 12, 24


def scorecard_page(card: Scorecard, digits: int = 4) -> Page:
    """Lays out the title, a table of the models' scores for each task, and any confusions and groups."""

    def lay_out(width: int) -> Iterator[Cell]:
        yield from above_the_table(card, width)
        for same_task in _by_task(card):
            rows = table_cells(same_task, digits, card.targets)
            if grid_width(rows) > width:
                rows = _with_shorter_names(table_cells(same_task, digits, card.targets, with_intervals=False), width)
            yield from [Text(), *grid(rows, align=_alignment(same_task, card.targets, rows), header=True)]
        yield from under_the_table(card, digits, width)

    return Page(lay_out)


def _by_task(card: Scorecard) -> list[Scorecard]:
    """Splits off the models of real values from the classifiers, since the two have no score in common."""
    first_score_names = card.models[0].scores.keys()
    like_the_first = [model for model in card.models if not first_score_names.isdisjoint(model.scores)]
    others = [model for model in card.models if first_score_names.isdisjoint(model.scores)]
    return [card._replace(models=models) for models in (like_the_first, others) if models]


def steps_page(model: ScoredModel, result: Result) -> Page:
    """Returns the step table of one of several models, under its name."""
    page = result_page(result._replace(diagnostics=[], groups=None))
    return Page(lambda width: [Text(), text(f"{model.name}:", "bold"), *page.lay_out(width)])


def above_the_table(card: Scorecard, width: int) -> list[Text]:
    """Says what was predicted and on how many rows, and then gives the notes."""
    targets, sizes = card.targets, sorted({model.rows for model in card.models})
    names = {model.name for model in card.models}
    rows = counted(sizes[0], "row") if len(sizes) == 1 else f"{sizes[0]:,} to {sizes[-1]:,} rows"
    kind = f" ({card.labels_are})" if card.labels_are else ""
    if len(targets) > 1:
        title = f"{len(card.models)} sets of predictions for {len(targets)} targets, on {rows}"
    else:
        title = f"{counted(len(names), 'model predicts', 'models predict')} {quoted(targets[0])}{kind}, on {rows}"
    return prose(title, width, "bold") + note_lines(card.diagnostics, width)


def table_cells(card: Scorecard, digits: int, targets: Sequence[str], with_intervals: bool = True) -> list[list[Cell]]:
    """Returns the header, a row for each model, and one for the best constant prediction."""
    last_heading = "against the best" if with_intervals else "vs the best"
    rows: list[list[Cell]] = [[*_name_headings(targets), *card.score_names, last_heading]]
    for model in card.models:
        standing = _standing(model, digits, with_intervals)
        rows.append([*_name_cells(targets, model), *_score_cells(card, model.scores, digits), standing])
    if card.constant:
        rows.append([text(cell, "dim") for cell in ("constant", *_score_cells(card, card.constant, digits), "")])
    if not any(model.verdict for model in card.models):  # the last column would be empty
        return [row[:-1] for row in rows]
    return rows


def _standing(model: ScoredModel, digits: int, with_interval: bool) -> Text:
    """Says whether a model is worse than the best, and by how much its first score differs."""
    equals_the_best = model.interval == (0, 0)
    if not with_interval or model.interval is None or equals_the_best:
        return text(model.verdict or "")
    low, high = (signed_number(end, digits) for end in model.interval)
    return text(f"{model.verdict}: ") + text(f"{low} to {high}", "dim")


def _name_cells(targets: Sequence[str], model: ScoredModel) -> list[str]:
    """Returns a model's name and, if the models predict different targets, the name of its labels."""
    return [model.name, model.labels] if len(targets) > 1 else [model.name]


def _name_headings(targets: Sequence[str]) -> list[str]:
    return ["model", "labels"] if len(targets) > 1 else ["model"]


def _score_cells(card: Scorecard, scores: Scores, digits: int) -> list[str]:
    """Writes a cell for each of the card's scores: "-" if it is undefined, and nothing if it does not apply."""
    formatted = {name: "-" if value is None else number(value, digits) for name, value in scores.items()}
    return [formatted.get(name, "") for name in card.score_names]


def _alignment(card: Scorecard, targets: Sequence[str], rows: Sequence[Sequence[Cell]]) -> str:
    """Returns `align` for `grid`: the scores to the right, and the names and the last column to the left."""
    return ("<" * len(_name_headings(targets)) + ">" * len(card.score_names)).ljust(len(rows[0]), "<")


def _with_shorter_names(rows: list[list[Cell]], width: int) -> list[list[Cell]]:
    """Shortens the models' names in the middle to fit the width, unless two names would then look the same."""
    names = [str(row[0]) for row in rows]
    excess = grid_width(rows) - width
    room = max(max(map(len, names)) - excess, _SHORTEST_NAME)
    half = room // 2
    short = [name if len(name) <= room else f"{name[: half - 1]}…{name[-half:]}" for name in names]
    if len(set(short)) < len(set(names)):
        return rows
    # A row whose name is whole stays as it is, and so keeps its style.
    return [row if name == str(row[0]) else [name, *row[1:]] for name, row in zip(short, rows)]


def under_the_table(card: Scorecard, digits: int, width: int) -> list[Text]:
    """Returns the confusion matrix and the table of groups, as far as the scorecard has them."""
    confusion = [Text(), *confusion_lines(card.confusion, width, digits)] if card.confusion else []
    return confusion + _group_table(card, digits, width)


def _group_table(card: Scorecard, digits: int, width: int) -> list[Text]:
    """Gives each model's scores in each group, with the models of one group together."""
    shows_names = len(card.models) > 1
    headings = _name_headings(card.targets) if shows_names else []
    by_group: dict[str, list[list[Cell]]] = {}
    for model in card.models:
        names = [shortened(name, _LONGEST_NAME) for name in _name_cells(card.targets, model)] if shows_names else []
        for group in model.groups:
            row: list[Cell] = [*names, *_score_cells(card, group.scores, digits), f"{group.rows:,}"]
            by_group.setdefault(group.name, []).append(row)
    if not by_group:
        return []
    rows: list[list[Cell]] = [[shortened(card.by or "", _LONGEST_NAME), *headings, *card.score_names, "count"]]
    for group_name in list(by_group)[:_MOST_GROUPS]:
        first, *others = by_group[group_name]
        rows.append([shortened(group_name, _LONGEST_NAME), *first])  # only a group's first row names it
        rows += [["", *row] for row in others]
    names_to_the_left = "<" * (1 + len(headings))
    lines = [Text(), *grid(rows, align=names_to_the_left.ljust(len(rows[0]), ">"), header=True)]
    if len(by_group) > _MOST_GROUPS:
        lines += footnote(f"… the first {_MOST_GROUPS} of {len(by_group):,} groups; --json lists them all", width)
    return lines
