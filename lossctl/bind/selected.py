"""The fields that are read beside the predictions and the labels, and how all of them are opened at once."""

import os
import re
from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from lossctl.bind import keys, sequences
from lossctl.bind.binding import RowChoice
from lossctl.bind.classes import Classes, places_of
from lossctl.bind.columns import Choice, Columns
from lossctl.bind.files import partitions_of
from lossctl.bind.selectors import by_number, position_of, select_one, unknown_column
from lossctl.bind.task import Task
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.options import By, Options
from lossctl.core.roles import Role
from lossctl.core.words import listed
from lossctl.read import names
from lossctl.read.cells import GroupNames, OneName
from lossctl.read.container import Arrays, Container, FieldSelection, array_in_memory
from lossctl.read.names import Meaning
from lossctl.read.opening import open_operand
from lossctl.read.operand import Operand, Stream
from lossctl.read.options import ReadOptions
from lossctl.read.source import Sources, reporting_damage
from lossctl.request import Request


class PendingOperand:
    """Fields that are to be read. `open_together` sets `operand`, which reads them."""

    operand: Operand

    def __init__(self, container: Container, selection: FieldSelection) -> None:
        self.container, self.selection = container, selection


def fields_of(container: Container, selected: Iterable[PendingOperand]) -> set[int]:
    """Returns the positions of the container's fields that are among those selected."""
    return {column for pending in selected if pending.container is container for column in pending.selection.fields}


def as_numbers(container: Container, *fields: int) -> PendingOperand:
    return PendingOperand(container, FieldSelection(fields))


def as_ids(container: Container, *fields: int) -> PendingOperand:
    return PendingOperand(container, FieldSelection(fields, "ids"))


def open_together(selected: list[PendingOperand]) -> None:
    """Gives each selection its operand, from one reading of each container."""
    for container in dict.fromkeys(pending.container for pending in selected):
        in_container = [pending for pending in selected if pending.container is container]
        with reporting_damage(container.name):
            for pending, operand in zip(in_container, container.open([pending.selection for pending in in_container])):
                pending.operand = operand
        _share_streams(in_container)


def _share_streams(selected: list[PendingOperand]) -> None:
    """Loads each array that several models read from a pipe, which can be read only once, and gives it to them all."""
    by_stream: dict[Stream, list[PendingOperand]] = {}
    for pending in selected:
        if isinstance(pending.operand.values, Stream):
            by_stream.setdefault(pending.operand.values, []).append(pending)
    for sharing in by_stream.values():
        if len(sharing) > 1:
            values = sharing[0].operand.materialized().values
            for pending in sharing:
                pending.operand = replace(pending.operand, values=values)


def _find_column(name: str, containers: dict[Role, Container]) -> tuple[Container, int] | None:
    """Returns the first container that has a column of this name, and that column's position."""
    for container in containers.values():
        if container.named and (column := position_of(container, name)) is not None:
            return container, column
    return None


def other_operands(
    request: Request, sources: Sources, containers: dict[Role, Container]
) -> tuple[dict[Role, PendingOperand], dict[Role, Container]]:
    """Finds the inputs beside the predictions and the labels, and the weights.

    Returns those that are columns of the operands, and those that are files of their own, which it opens.
    """
    pred = containers[Role.PRED]
    further_inputs: list[Role] = [role for role in containers if role not in (Role.PRED, Role.LABELS)]
    files = {role: containers[role] for role in further_inputs if containers[role] is not pred}
    selected = {role: _required_columns(pred, role) for role in further_inputs if role not in files}
    if len(request.operands) == 1:
        selected |= _optional_columns(request, pred)
    for role, spec in request.optional_operands().items():
        files[role] = open_operand(spec, role.value, sources, ReadOptions())
    for role, spec in request.weights().items():
        if column := _weight_column(request, role, spec, containers):
            selected[role] = column
            continue
        files[role] = open_operand(spec, role.value, sources, ReadOptions())
        if role in (Role.SAMPLE_WEIGHT, Role.MASK):  # these go row by row, so their index must agree with the others'
            for other in dict.fromkeys(containers.values()):
                keys.add_indexes([other, files[role]], joining=request.options.on is not None)
    return selected, files


def _named_after(container: Container, role: str) -> list[int]:
    return [column for column, name in enumerate(container.names) if names.has_role(name, role)]


def _required_columns(container: Container, role: Role) -> PendingOperand:
    """Selects the columns that are named after an input, and stops if there are none."""
    fields = _named_after(container, role)
    if not fields:
        message = f"{container.name} has no column or key '{role}', so give each input as a file of its own"
        raise failure(Code.USAGE, message)
    return as_numbers(container, *fields)


def _optional_columns(request: Request, container: Container) -> dict[Role, PendingOperand]:
    """Selects the first column that is named after each optional input, where there is one."""
    selected = {}
    for spec in request.loss.optional:
        singular = spec.role.removesuffix("s")
        if fields := _named_after(container, singular):
            selected[spec.role] = as_numbers(container, fields[0])
    return selected


def _weight_column(
    request: Request, role: Role, spec: object, containers: dict[Role, Container]
) -> PendingOperand | None:
    """Selects the column that a weight's option names. Returns None if the option gives a file or the numbers."""
    if not isinstance(spec, str) or spec.isdecimal():  # here 2 is a weight, and no column's position
        return None
    if found := _find_column(spec, containers):
        return as_numbers(*found)
    pred = containers[Role.PRED]
    if pred.named and spec.isidentifier() and not os.path.exists(spec):  # a bare word was meant as a column
        raise unknown_column(pred, spec, request.options.declared[role].flag)
    return None


def select_numbers(file: Container, role: Role, classes: Classes, join_key: Choice) -> PendingOperand:
    """Selects the numbers in a file of weights or of a further input, in the classes' order if they are named so."""
    columns = Columns(file, join_key)
    fields = by_number(file, _fields_for(role, columns))
    if not fields:
        raise failure(Code.USAGE, f"{file.name} has no column of numbers; it has {listed(file.names)}")
    if file.named and (order := places_of(classes.names, names.class_names(columns.names(fields)))):
        fields = tuple(fields[place] for place in order)
    return as_numbers(file, *fields)


def _fields_for(role: Role, columns: Columns) -> list[int]:
    """Returns a file's fields that are named after the role, or else its numbers, or else all that are usable."""
    file = columns.container
    named = _named_after(file, role)
    if not named and role is Role.MASK:
        named = [column for column, name in enumerate(file.names) if name.lower().endswith("mask")]
    if named:
        return named
    if not file.is_table and len(columns.usable) > 1:  # unlike columns, its arrays make no one operand
        raise failure(Code.USAGE, f"{file.name} has no key '{role}'; it has {listed(file.names)}")
    return [column for column in columns.usable if columns.fields[column].numeric] or columns.usable


def group_column(request: Request, containers: dict[Role, Container]) -> PendingOperand | None:
    """Selects what --by groups the rows by: a column, a counter of flattened lists, or a folder such as fold=1.

    Returns None for the groups that are computed from the scored values, such as classes and bins of confidence.
    """
    by, pred = request.options.by, containers[Role.PRED]
    if by is None or by == By.CLASS:
        return None
    if found := _find_column(by, containers):
        container, column = found
        if by == By.CONFIDENCE and container.fields[column].kind == "decimal":
            return None  # a column of confidences would make a group of each row
        return _as_groups(container, column)
    if pred.counters and by in (By.SEQUENCE, By.POSITION):
        sequence, position = pred.counters
        return _as_groups(pred, position if by == By.POSITION else sequence)
    if pred.length and (group := partitions_of(pred.name).get(by)):
        same_on_every_row = array_in_memory(np.broadcast_to(group, pred.length), "str")
        return _as_groups(Arrays(pred.name, [(by, same_on_every_row)]), 0)
    if by in list(By):
        return None
    return _as_groups(pred, select_one(pred, by, Options.by.flag))


def _as_groups(container: Container, column: int) -> PendingOperand:
    return PendingOperand(container, FieldSelection((column,), vocabulary=GroupNames()))


def select_row_masks(container: Container, rows: RowChoice) -> dict[Role, PendingOperand]:
    """Selects the masks that leave only one model's or target's rows. Each is 1 where a column has a given value."""
    masks = {}
    for role, name, value in rows:
        column = select_one(container, name, Options.pred.flag)
        masks[role] = PendingOperand(container, FieldSelection((column,), vocabulary=OneName(value)))
    return masks


def implied_masks(task: Task, labels: Choice, given: Collection[Role]) -> dict[Role, PendingOperand]:
    """Selects the masks that are read though the user did not ask for them. `given` are the roles already filled."""
    container, masks = task.label_table.container, {}
    if container.counters and task.options.shift:  # the position shows where each flattened list starts
        _, position = container.counters
        masks[Role.POSITION] = as_numbers(container, position)
    may_be_padded = Code.PADDING in task.loss.checks and Role.MASK not in given and Role.SAMPLE_WEIGHT not in given
    if may_be_padded and (mask := sequences.unused_mask(task.label_table, labels)) is not None:
        masks[Role.UNUSED_MASK] = as_numbers(container, mask)  # only the check for padding looks at it
    return masks


def input_ids(task: Task, labels: Choice) -> PendingOperand | None:
    """Selects a language model's input, so that a check can tell whether the labels are an unshifted copy of it."""
    tables = dict.fromkeys((task.label_table.container, task.pred_table.container))
    if Code.UNSHIFTED not in task.loss.checks:
        return None
    if any("decoder" in name for table in tables for name in table.names):
        return None  # a decoder's labels may rightly repeat the encoder's input
    label = task.label_table.fields[labels[0]]
    for table in tables:
        for column, field in enumerate(table.fields):
            is_like_the_labels = field.kind == "integer" and field.row_shape == label.row_shape and field is not label
            if is_like_the_labels and re.fullmatch(names.INPUT_IDS, field.name):
                return as_numbers(table, column)
    return None


def passthrough_columns(columns: Columns, pred: Choice, labels: Choice) -> Choice:
    """Returns the columns that a filter such as softmax copies to its output: all but what the model gave."""
    if not columns.container.is_table and len(pred) == 1:
        return ()  # the output is one array
    outputs = (Meaning.PREDICTION, Meaning.PREDICTED_CLASS, Meaning.CONFIDENCE)
    others = keys.plain_columns(columns, without=set(pred), without_meanings=outputs)
    if columns.named:
        return tuple(others)
    return tuple(column for column in others if column in columns.ids or column in labels)
