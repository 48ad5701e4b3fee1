"""A table may stack its models, or its targets, with a column that says which one each row is for."""

from collections import Counter
from collections.abc import Sequence
from itertools import count

import numpy as np

from lossctl.bind.binding import RowChoice
from lossctl.bind.clues import Strength, clues_of, words_of
from lossctl.bind.operands import open_containers
from lossctl.bind.parts import parts_of
from lossctl.bind.selectors import position_of, select_one
from lossctl.bind.values import agreement
from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.diagnostics import fix
from lossctl.core.errors import failure
from lossctl.core.options import Options
from lossctl.core.roles import Role
from lossctl.core.words import joined_names, quoted
from lossctl.read.cells import DATE, GroupNames, split_names
from lossctl.read.container import Arrays, Container, Field, FieldSelection
from lossctl.read.names import Meaning
from lossctl.read.source import Sources, reporting_damage
from lossctl.request import Request

_MODEL_WORDS = {"model", "modelo", "modele", "method", "algorithm", "algo", "approach", "arm"}
_MODEL_WORDS |= {"classifier", "regressor", "estimator", "learner"}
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
    items = _items_in_pred(request.options.pred, table)
    conditions = _conditions(items, table)
    given_rows = _with_roles(conditions, stacking)
    open_columns = {role: column for role, column in stacking.items() if column not in conditions}
    choices: list[RowChoice] = _list_models(request, open_columns, sources) if open_columns else [()]

    # An item of --pred that is neither a condition nor a column may name a model, as in --pred xgboost.
    others = [item for item in items if not _is_a_condition(item, table)]
    stacked_names = {value for rows in choices for _, _, value in rows}
    named_models = {item for item in others if position_of(table, item) is None} & stacked_names
    if not conditions and not named_models:
        return request.options.pred, choices
    if named_models:
        choices = [rows for rows in choices if named_models.intersection(value for _, _, value in rows)]
    columns = joined_names(item for item in others if item not in named_models)
    return columns or None, [(*given_rows, *rows) for rows in choices]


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


def _items_in_pred(pred: str | None, table: Container) -> list[str]:
    """Splits --pred at its commas, unless the whole of it is a column's name."""
    if pred is None:
        return []
    return [pred] if pred in table.names else split_names(pred)


def _is_a_condition(item: str, table: Container) -> bool:
    """Says whether an item of --pred chooses rows, as model=xgboost does."""
    return "=" in item and item not in table.names and item.partition("=")[0].lower() in table.positions


def _stacking_columns(request: Request, table: Container) -> dict[Role, str]:
    """Finds the columns that name each row's model and target. One that an option names has another job."""
    columns: dict[Role, str] = {}
    in_options = (request.options.by, request.options.label, *_items_in_pred(request.options.pred, table))
    taken = {name.lower() for name in in_options if name}
    for position, field in enumerate(table.fields):
        may_hold_names = field.kind in ("text", "integer") and not field.row_shape
        if not may_hold_names or field.name.lower() in taken or _holds_answers(field, table):
            continue
        if isinstance(table, Arrays) and not table.members[position].shape:
            continue  # a single value, as in {"model": "resnet", "logits": …}, tells no rows apart
        if role := _stacking_role(field, table):
            columns.setdefault(role, field.name)
    return columns


def _stacking_role(field: Field, table: Container) -> Role | None:
    """Says whether a column names each row's model, as model_name does, its target, or neither."""
    words = set(words_of(field.name)) - _FILLERS
    if len(words) != 1:
        return None
    # Whole numbers that vary under the name `model` may be that model's predictions.
    holds_names = field.kind == "text" or "id" in words_of(field.name) or len(set(field.sample)) == 1
    if words <= _MODEL_WORDS and holds_names and _MAKES.isdisjoint(table.positions):
        return Role.MODEL_ROWS
    holds_text = field.kind == "text" and not any(map(DATE.match, field.sample[:1]))  # a target may be a date too
    if words <= _TARGET_WORDS and holds_text and _has_true_values(table):
        return Role.TARGET_ROWS
    return None


def _holds_answers(field: Field, table: Container) -> bool:
    """Whether a column such as `classifier` has the labels' classes in it, and so is a model's answer."""
    if field.kind != "text" or _MODEL_WORDS.isdisjoint(words_of(field.name)):
        return False
    labels = [other for other in table.fields if other.kind == "text" and clues_of(other.name).meaning is Meaning.LABEL]
    return any(0 < agreement(field, other) < 1 for other in labels)


def _has_true_values(table: Container) -> bool:
    """Says whether numbers are named as labels, as actual or y is. A `target` of text then says what they measure."""
    of_numbers = (clues_of(field.name) for field in table.fields if field.numeric)
    of_labels = [clues for clues in of_numbers if clues.meaning is Meaning.LABEL]
    return any(clues.strength is Strength.CERTAIN or clues.subject == {"y"} for clues in of_labels)


def _list_models(request: Request, columns: dict[Role, str], sources: Sources) -> list[RowChoice]:
    """Returns the rows of each model and target, in the order of their first rows."""
    if not sources.rereadable():
        name = next(iter(columns.values()))
        message = (
            f"the column {quoted(name)} may name several models, and this pipe is too long to list them; "
            f"save it to a file, or choose one with --pred {name}=NAME"
        )
        raise failure(Code.AMBIGUOUS_COLUMNS, message, fix("give each its own loss", Options.by.to(name)))
    sizes = _count_rows(request, list(columns.values()), sources)
    are_many_and_uneven = len(sizes) > _MOST_UNEVEN and len(set(sizes.values())) > 1
    if len(sizes) < 2 or min(sizes.values()) < 2 or are_many_and_uneven:
        return [()]  # the column names no models, so all the rows are one choice
    return [tuple(zip(columns.keys(), columns.values(), names)) for names in sizes]


def _count_rows(request: Request, columns: list[str], sources: Sources) -> Counter[tuple[str, ...]]:
    """Counts the rows of each combination of these columns' values, over all the parts of the input."""
    sizes: Counter[tuple[str, ...]] = Counter()
    with Sources(pipes_from=sources) as second_reading:
        for part in parts_of(request, second_reading):
            table, vocabulary = open_containers(part.request, second_reading)[Role.PRED], GroupNames()
            fields = [select_one(table, name, Options.pred.flag) for name in columns]
            with reporting_damage(table.name):
                operands = table.open([FieldSelection((field,), vocabulary=vocabulary) for field in fields])
            for start in count(0, _ROWS_AT_ONCE):
                rows = slice(start, start + _ROWS_AT_ONCE)
                codes = [operand.rows(rows).ravel().astype(np.int64) for operand in operands]
                if not len(codes[0]):
                    break
                sizes.update(_count_combinations(codes, vocabulary.names))
            second_reading.release(table.name)
    return sizes


def _count_combinations(codes: list[Array], names: Sequence[str]) -> dict[tuple[str, ...], int]:
    """Counts each combination of names, in the order of their first rows. Each array has a column's codes."""
    one_code_a_row = np.ravel_multi_index(codes, [len(names)] * len(codes))
    _, first_rows, counts = np.unique(one_code_a_row, return_index=True, return_counts=True)
    in_order = sorted(zip(first_rows.tolist(), counts.tolist()))
    return {tuple(names[column[row]] for column in codes): size for row, size in in_order}
