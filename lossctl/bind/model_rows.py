"""A table may stack its models, or its targets, with a column that says which one each row is for."""

from collections import Counter
from itertools import count

import numpy as np

from lossctl.bind.binding import RowChoice
from lossctl.bind.clues import Strength, clues_of, words_of
from lossctl.bind.operands import open_containers
from lossctl.bind.parts import parts_of
from lossctl.bind.selectors import position_of, select_one
from lossctl.bind.values import agreement
from lossctl.core.codes import Code
from lossctl.core.diagnostics import fix
from lossctl.core.errors import failure
from lossctl.core.options import Options
from lossctl.core.roles import Role
from lossctl.core.words import joined_names, quoted
from lossctl.read.cells import GroupNames, split_names
from lossctl.read.container import Arrays, Container, Field, FieldSelection
from lossctl.read.names import Meaning
from lossctl.read.source import Sources, reporting_damage
from lossctl.request import Request

_MODEL_WORDS = {
    "model",
    "modelo",
    "modele",
    "method",
    "algorithm",
    "algo",
    "classifier",
    "regressor",
    "estimator",
    "learner",
    "approach",
    "arm",
}
_TARGET_WORDS = {"target", "variable"}
_FILLERS = {"name", "id", "type", "key", "label", "column", "col", "forecast", "ml"}
_MAKES = {"make", "brand", "manufacturer", "marca"}  # beside these, a model is a car's or a phone's
_MOST_UNEVEN = 30  # more names than this are models only if each has as many rows
_ROWS_AT_ONCE = 1 << 18


def row_choices(request: Request, table: Container, sources: Sources) -> tuple[str | None, list[RowChoice]]:
    """Returns what is left of --pred without its choice of rows, and the rows of each model.

    `table` is the first part of the input. To list the models, the column that names them is read beforehand.
    """
    stacking = _stacking_columns(request, table)
    items = _items_of(request.options.pred, table)
    told = _conditions(items, table)
    told_rows = _with_roles(told, stacking)
    untold = {role: column for role, column in stacking.items() if column not in told}
    found: list[RowChoice] = _stacked(request, untold, sources) if untold else [()]

    # An item of --pred that is neither a condition nor a column may name a model, as in --pred xgboost.
    others = [item for item in items if not _is_a_condition(item, table)]
    stacked_names = {value for rows in found for _, _, value in rows}
    named_models = {item for item in others if position_of(table, item) is None} & stacked_names
    if not told and not named_models:
        return request.options.pred, found
    if named_models:
        found = [rows for rows in found if named_models.intersection(value for _, _, value in rows)]
    columns = joined_names(item for item in others if item not in named_models)
    return columns or None, [(*told_rows, *rows) for rows in found]


def _conditions(items: list[str], table: Container) -> dict[str, str]:
    """Returns the value that each item such as model=xgboost asks for, by the table's own name for the column."""
    as_typed = dict(item.split("=", 1) for item in items if _is_a_condition(item, table))
    return {table.names[select_one(table, name, Options.pred.flag)]: value for name, value in as_typed.items()}


def _with_roles(conditions: dict[str, str], stacking: dict[Role, str]) -> RowChoice:
    """Gives each condition the role of its column or, if the column has none, a role that no column has taken."""
    roles = {column: role for role, column in stacking.items()}
    spare_roles = [role for role in (Role.MODEL_ROWS, Role.TARGET_ROWS) if role not in stacking]
    without_role = [column for column in conditions if column not in roles]
    if len(without_role) > len(spare_roles):
        raise failure(Code.USAGE, "--pred can choose the rows by one column for the model, and one for the target")
    roles.update(zip(without_role, spare_roles))
    return tuple((roles[column], column, value) for column, value in conditions.items())


def _items_of(pred: str | None, table: Container) -> list[str]:
    if pred is None:
        return []
    return [pred] if pred in table.names else split_names(pred)


def _is_a_condition(item: str, table: Container) -> bool:
    return "=" in item and item not in table.names and item.partition("=")[0].lower() in table.positions


def _stacking_columns(request: Request, table: Container) -> dict[Role, str]:
    """Finds the columns that name each row's model and target. One that an option names has another job."""
    found: dict[Role, str] = {}
    told = (request.options.by, request.options.label, *_items_of(request.options.pred, table))
    jobs = {name.lower() for name in told if name}
    for position, field in enumerate(table.fields):
        if (
            field.kind not in ("text", "integer")
            or field.row_shape
            or field.name.lower() in jobs
            or _holds_answers(field, table)
        ):
            continue
        if isinstance(table, Arrays) and not table.members[position].shape:
            continue  # a single value, as in {"model": "resnet", "logits": …}, tells no rows apart
        if role := _stacking_role(field, table):
            found.setdefault(role, field.name)
    return found


def _stacking_role(field: Field, table: Container) -> Role | None:
    """Says whether a column names each row's model, as model_name does, its target, or neither."""
    words = set(words_of(field.name)) - _FILLERS
    if len(words) != 1:
        return None
    # Whole numbers that vary under the name `model` may be that model's predictions.
    holds_names = field.kind == "text" or "id" in words_of(field.name) or len(set(field.sample)) == 1
    if words <= _MODEL_WORDS and holds_names and _MAKES.isdisjoint(table.positions):
        return Role.MODEL_ROWS
    if words <= _TARGET_WORDS and field.kind == "text" and _has_true_values(table):
        return Role.TARGET_ROWS
    return None


def _holds_answers(field: Field, table: Container) -> bool:
    """Whether a column such as `classifier` has the labels' classes in it, and so is a model's answer."""
    if field.kind != "text" or _MODEL_WORDS.isdisjoint(words_of(field.name)):
        return False
    labels = [one for one in table.fields if one.kind == "text" and clues_of(one.name).meaning is Meaning.LABEL]
    return any(0 < agreement(field, one) < 1 for one in labels)


def _has_true_values(table: Container) -> bool:
    """Whether the labels stand in a column of numbers, so that a `target` of text says what those are."""
    clues = [clues_of(field.name) for field in table.fields if field.numeric]
    return any(
        one.meaning is Meaning.LABEL and (one.strength is Strength.CERTAIN or one.subject == {"y"}) for one in clues
    )


def _stacked(request: Request, columns: dict[Role, str], sources: Sources) -> list[RowChoice]:
    """Returns the rows of each model and target, in the order of their first rows."""
    if not sources.rereadable():
        name = next(iter(columns.values()))
        message = (
            f"the column {quoted(name)} may name several models, and this pipe is too long to list them; "
            f"save it to a file, or choose one with --pred {name}=NAME"
        )
        raise failure(Code.AMBIGUOUS_COLUMNS, message, fix("give each its own loss", Options.by.to(name)))
    sizes = _count_rows(request, list(columns.values()), sources)
    is_even = len(set(sizes.values())) == 1
    if len(sizes) < 2 or min(sizes.values()) < 2 or (len(sizes) > _MOST_UNEVEN and not is_even):
        return [()]  # the column names no models, so all the rows are one choice
    return [tuple(zip(columns, columns.values(), names)) for names in sizes]


def _count_rows(request: Request, columns: list[str], sources: Sources) -> Counter[tuple[str, ...]]:
    """Counts the rows of each combination of these columns' values, over all the parts of the input."""
    sizes: Counter[tuple[str, ...]] = Counter()
    with Sources(pipes_from=sources) as own:
        for part in parts_of(request, own):
            table, names = open_containers(part.request, own)[Role.PRED], GroupNames()
            fields = tuple(select_one(table, name, Options.pred.flag) for name in columns)
            with reporting_damage(table.name):
                operands = table.open([FieldSelection((position,), vocabulary=names) for position in fields])
            for start in count(0, _ROWS_AT_ONCE):
                codes = [one.rows(slice(start, start + _ROWS_AT_ONCE)).ravel().astype(np.int64) for one in operands]
                if not len(codes[0]):
                    break
                combined = np.ravel_multi_index(codes, [len(names.names)] * len(codes))
                _, firsts, counts = np.unique(combined, return_index=True, return_counts=True)
                for first, rows in sorted(zip(firsts.tolist(), counts.tolist())):
                    sizes[tuple(names.names[column[first]] for column in codes)] += rows
            own.release(table.name)
    return sizes
