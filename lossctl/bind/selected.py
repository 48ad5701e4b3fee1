"""The fields that are read beside the predictions and the labels, and how all of them are opened at once."""

import os
import re
from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from lossctl.bind import keys, sequences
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
from lossctl.losses.record import Rule
from lossctl.read import names
from lossctl.read.cells import GroupNames
from lossctl.read.container import Arrays, Container, FieldSelection, array_in_memory
from lossctl.read.names import Meaning
from lossctl.read.opening import open_operand
from lossctl.read.operand import Operand, Stream
from lossctl.read.options import ReadOptions
from lossctl.read.source import Sources, reporting_damage
from lossctl.request import Request


class Selected:
    """Fields that are to be read, and then the operand that they became."""

    operand: Operand

    def __init__(self, container: Container, selection: FieldSelection) -> None:
        self.container, self.selection = container, selection


def fields_of(container: Container, selected: Iterable[Selected]) -> set[int]:
    return {column for one in selected if one.container is container for column in one.selection.fields}


def as_ids(container: Container, *fields: int) -> Selected:
    return Selected(container, FieldSelection(fields, "ids"))


def open_together(asked: list[Selected]) -> None:
    """Gives each selection its operand, from one reading of each container."""
    for container in dict.fromkeys(one.container for one in asked):
        own = [one for one in asked if one.container is container]
        with reporting_damage(container.name):
            for one, operand in zip(own, container.open([one.selection for one in own])):
                one.operand = operand
        _share_streams(own)


def _share_streams(selected: list[Selected]) -> None:
    """An array on a pipe can be read only once, so several models get a copy of it."""
    by_stream: dict[Stream, list[Selected]] = {}
    for one in selected:
        if isinstance(one.operand.values, Stream):
            by_stream.setdefault(one.operand.values, []).append(one)
    for sharing in by_stream.values():
        if len(sharing) > 1:
            values = sharing[0].operand.materialized().values
            for one in sharing:
                one.operand = replace(one.operand, values=values)


def _column(name: object, containers: dict[Role, Container]) -> tuple[Container, int] | None:
    for container in containers.values():
        if isinstance(name, str) and container.named and (column := position_of(container, name)) is not None:
            return container, column
    return None


def other_operands(
    request: Request, sources: Sources, containers: dict[Role, Container]
) -> tuple[dict[Role, Selected], dict[Role, Container]]:
    """Finds the inputs beside the predictions and the labels, and the weights.

    Returns those that are columns of the operands, and those that are files of their own, which it opens.
    """
    first = containers[Role.PRED]
    further: list[Role] = [role for role in containers if role not in (Role.PRED, Role.LABELS)]
    files = {role: containers[role] for role in further if containers[role] is not first}
    selected = {role: _required_columns(first, role) for role in further if role not in files}
    if len(request.operands) == 1:
        selected |= _optional_columns(request, first)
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


def _required_columns(container: Container, role: Role) -> Selected:
    """Selects the columns that are named after an input, and stops if there are none."""
    fields = tuple(column for column, name in enumerate(container.names) if names.has_role(name, role))
    if not fields:
        message = f"{container.name} has no column or key '{role}', so give each input as a file of its own"
        raise failure(Code.USAGE, message)
    return Selected(container, FieldSelection(fields))


def _optional_columns(request: Request, container: Container) -> dict[Role, Selected]:
    """Selects the first column that is named after each optional input, where there is one."""
    selected = {}
    for spec in request.loss.optional:
        singular = spec.role.removesuffix("s")
        if fields := tuple(column for column, name in enumerate(container.names) if names.has_role(name, singular)):
            selected[spec.role] = Selected(container, FieldSelection(fields[:1]))
    return selected


def _weight_column(request: Request, role: Role, spec: object, containers: dict[Role, Container]) -> Selected | None:
    """Selects the column that a weight's option names. Returns None if the option gives a file or the numbers."""
    if not isinstance(spec, str) or spec.isdecimal():  # here 2 is a weight, and no column's position
        return None
    if found := _column(spec, containers):
        container, column = found
        return Selected(container, FieldSelection((column,)))
    first = containers[Role.PRED]
    if first.named and spec.isidentifier() and not os.path.exists(spec):  # a bare word was meant as a column
        raise unknown_column(first, spec, request.options.declared[role].flag)
    return None


def select_files(
    request: Request,
    files: dict[Role, Container],
    classes: Classes,
    selected: dict[Role, Selected],
    named: dict[Role, Operand],
    joined_on: dict[Container, Choice],
) -> dict[Role, Operand]:
    """Adds the numbers of each of the `files` to `selected`.

    Weights that are listed by their classes' names are read at once, and added to `named`, which is returned.
    """
    rules = request.loss.weight_rules()
    for role, container in files.items():
        if role in named:
            continue
        if rules.get(role) in (Rule.CLASSES, Rule.TRAILING):
            from lossctl.bind.weights import weights_by_name

            if weights := weights_by_name(container, classes, request.options.one_based, rules[role] is Rule.CLASSES):
                named[role] = weights
                continue
        columns = Columns(container, joined_on.get(container, ()))
        selected[role] = Selected(container, FieldSelection(_fields_for(role, columns, classes)))
    return named


def _fields_for(role: Role, columns: Columns, classes: Classes) -> Choice:
    """Returns a file's fields that are named after the role, or else its numbers, in the classes' order if it can."""
    container = columns.container
    own = [column for column, name in enumerate(container.names) if names.has_role(name, role)]
    if not own and role is Role.MASK:
        own = [column for column, name in enumerate(container.names) if name.lower().endswith("mask")]
    if not own and not container.is_table and len(columns.usable) > 1:  # unlike columns, its arrays make no one operand
        raise failure(Code.USAGE, f"{container.name} has no key '{role}'; it has {listed(container.names)}")
    fields = by_number(
        container, own or [column for column in columns.usable if columns.fields[column].numeric] or columns.usable
    )
    if not fields:
        raise failure(Code.USAGE, f"{container.name} has no column of numbers; it has {listed(container.names)}")
    if container.named and (order := places_of(classes.names, names.class_names(columns.names(fields)))):
        return tuple(fields[place] for place in order)
    return fields


def group_column(request: Request, containers: dict[Role, Container]) -> Selected | None:
    """Selects what --by groups the rows by: a column, a counter of flattened lists, or a folder such as fold=1.

    Returns None for the groups that are computed from the scored values, such as classes and bins of confidence.
    """
    by, first = request.options.by, containers[Role.PRED]
    if by is None or by == By.CLASS:
        return None
    found = _column(by, containers)
    if found and by == By.CONFIDENCE and found[0].fields[found[1]].kind == "decimal":
        return None  # a column of confidences would make a group of each row
    if not found and first.counters and by in (By.SEQUENCE, By.POSITION):
        sequence, position = first.counters
        found = first, position if by == By.POSITION else sequence
    if not found and first.length and (group := partitions_of(first.name).get(by)):
        found = Arrays(first.name, [(by, array_in_memory(np.broadcast_to(group, first.length), "str"))]), 0
    if not found and by in list(By):
        return None
    container, column = found or (first, select_one(first, by, Options.by.flag))
    return Selected(container, FieldSelection((column,), vocabulary=GroupNames()))


def masks_found(task: Task, labels: Choice, given: Collection[Role]) -> dict[Role, Selected]:
    """Selects the masks that the user did not ask for."""
    container, found = task.label_table.container, {}
    if container.counters and task.options.shift:
        found[Role.POSITION] = container.counters[1]
    may_be_padded = Code.PADDING in task.loss.checks and Role.MASK not in given and Role.SAMPLE_WEIGHT not in given
    if may_be_padded and (mask := sequences.unused_mask(task.label_table, labels)) is not None:
        found[Role.UNUSED_MASK] = mask
    return {role: Selected(container, FieldSelection((column,))) for role, column in found.items()}


def input_ids(task: Task, labels: Choice) -> Selected | None:
    """Selects the model's input, which the labels may copy. A decoder's labels may repeat an encoder's input too."""
    tables = dict.fromkeys((task.label_table.container, task.pred_table.container))
    if Code.UNSHIFTED not in task.loss.checks or any("decoder" in name for table in tables for name in table.names):
        return None
    label = task.label_table.fields[labels[0]]
    for table in tables:
        for column, field in enumerate(table.fields):
            is_like_the_labels = field is not label and field.numeric and field.row_shape == label.row_shape
            if is_like_the_labels and re.fullmatch(names.INPUT_IDS, field.name):
                return Selected(table, FieldSelection((column,)))
    return None


def passthrough(columns: Columns, pred: Choice, labels: Choice) -> Choice:
    """A filter passes on whatever may be a key or the labels, and drops what the model gave beside its input."""
    if not columns.container.is_table and len(pred) == 1:
        return ()
    outputs = (Meaning.PREDICTION, Meaning.PREDICTED_CLASS, Meaning.CONFIDENCE)
    left_out = set(pred)
    return tuple(
        column
        for column, field in enumerate(columns.fields)
        if column not in left_out
        and not field.row_shape
        and field.kind != "other"
        and columns.meanings[column] not in outputs
        if columns.named or column in columns.ids or column in labels
    )
