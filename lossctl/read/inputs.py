"""Opens a request's operands, and finds in them everything that the loss needs."""

from __future__ import annotations

import math
import os
from collections import defaultdict
from typing import Any, NamedTuple

from lossctl.diagnostics import Findings, failure, fix, note
from lossctl.options import OVERRIDES
from lossctl.read import choose, names
from lossctl.read.candidates import Survey
from lossctl.read.cells import Vocabulary, split_names
from lossctl.read.classes import Classes, find_classes
from lossctl.read.container import Container, Want
from lossctl.read.formats import open_operand
from lossctl.read.lines import Overrides
from lossctl.read.operand import Operand
from lossctl.read.selectors import position_of, select_one, unknown_column
from lossctl.read.source import Sources, reading
from lossctl.request import Request
from lossctl.stored import UNKNOWN
from lossctl.words import listed, quoted

_JOIN_VALUES = 1 << 18


class Inputs(NamedTuple):
    operands: dict[str, Operand]  # by role: the loss's inputs and weights
    asides: dict[str, Operand]  # one value for each index of axis 0: id, label_id, group, kept
    classes: Classes
    containers: list[Container]
    guessed: bool = False
    on: str | None = None  # what --on would say, for two tables that both have ids
    order: tuple[int, ...] = ()  # for a filter: where its result and then the kept columns stood

    def shapes(self) -> dict[str, tuple[int | None, ...]]:
        """As far as they are known."""
        return {
            "predictions" if role == "pred" else role: tuple(
                None if size == UNKNOWN else size for size in operand.readings()[0]
            )
            for role, operand in self.operands.items()
        }


class _Plan:
    """What is wanted of each container, so that each is read once."""

    def __init__(self) -> None:
        self._wants: dict[Container, dict[str, Want]] = defaultdict(dict)

    def want(self, role: str, container: Container, want: Want) -> None:
        self._wants[container][role] = want

    def roles(self, container: Container) -> list[str]:
        return list(self._wants[container])

    def reserved(self, container: Container) -> list[int]:
        """The fields that serve another purpose, and so are no predictions. Rows may be grouped by their label."""
        wants = self._wants.get(container, {}).values()
        fields = [position for want in wants for position in want.fields]
        return [
            position
            for position in fields
            if len(container.fields) > 1 and not names.is_label(container.names[position])
        ]

    def open(self) -> dict[str, Operand]:
        opened: dict[str, Operand] = {}
        for container, wants in self._wants.items():
            with reading(container.name):
                opened |= zip(wants, container.open(list(wants.values())))
        return opened


def gather(request: Request, sources: Sources, findings: Findings, with_ids: bool) -> Inputs:
    """With `with_ids`, rows will be shown, so their ids are read too."""
    loss, plan = request.loss, _Plan()
    containers = open_containers(request, sources)
    first, second = containers["pred"], containers.get("labels", containers["pred"])
    keys = _join_keys(request, first, second)
    surveys = [Survey(first, keys[0]), Survey(second, keys[1])]
    _check_headers(first, second, request)

    for spec in loss.inputs[1:]:
        if spec.role != "labels":
            container = containers[spec.role]
            fields = (
                _own_fields(container, spec.role)
                if container is first
                else choose.numbers_of(Survey(container), spec.role)
            )
            plan.want(spec.role, container, Want(fields))
    _want_weights(request, sources, plan, first, second)
    if request["by"] not in (None, "class"):
        container, position = _column(request["by"], first, second) or _no_column(first, request["by"])
        plan.want("group", container, Want((position,), vocabulary=Vocabulary(labels=False)))
    reserved = [plan.reserved(container) for container in (first, second)]

    if loss.labels is None:
        chosen = choose.alone(surveys[0], request, findings, reserved[0])
    elif first is second:
        chosen = choose.from_one(surveys[0], request, findings, reserved[0])
    else:
        chosen = choose.from_two(surveys[0], surveys[1], request, findings, reserved)
    plan.want("pred", first, Want(chosen.pred))
    columns = [first.names[position] for position in chosen.pred] if first.named else []
    if len(set(columns)) < len(columns) and request["pred"] is None:
        raise failure("ambiguous-columns", f"{first.name} has several columns of the same name: {listed(columns)}")
    classes = Classes(names.class_names(columns) if len(columns) > 1 else ())
    if loss.labels:
        single = len(chosen.labels) == 1 or request["positive"] is not None
        field = second.fields[chosen.labels[0]]
        if single or request["classes"] is not None:
            found = find_classes(request, columns, field, surveys[1].values(chosen.labels))
            classes = found if found.names or found.vocabulary else found._replace(names=classes.names)
        plan.want("labels", second, Want(chosen.labels, vocabulary=classes.vocabulary))

    on = _want_ids(plan, surveys, chosen, keys, with_ids)
    kept = _kept_fields(surveys[0], chosen) if loss.is_filter else ()
    if kept:
        plan.want("kept", first, Want(kept, "strings"))
    opened = plan.open()
    if keys[0] is not None:
        from lossctl.read.join import in_order_of

        parts = [opened[role] for role in plan.roles(second) if role != "label_key"]
        step = max(_JOIN_VALUES // math.prod(opened["pred"].shape[1:]), 1)
        in_order_of(opened.pop("key"), opened.pop("label_key"), parts, step)
    asides: dict[str, Operand] = {
        role: opened.pop(role) for role in ("id", "label_id", "group", "kept") if role in opened
    }
    _note_choices(opened, classes, first, second, findings)
    distinct = list(dict.fromkeys(containers.values()))
    return Inputs(opened, asides, classes, distinct, chosen.guessed, on, (*sorted(chosen.pred), *kept))


def overrides_for(request: Request, side: str) -> Overrides:
    """An option aimed at this operand beats one for all of them."""
    values: dict[str, Any] = {}
    for option in OVERRIDES:
        aimed = request[f"{side}_{option.name}"]
        values[option.name] = request[option.name] if aimed is None else aimed
    return Overrides(f"{side}_" if len(request.operands) > 1 and side else "", **values)


def open_containers(request: Request, sources: Sources) -> dict[str, Container]:
    roles = [spec.role for spec in request.loss.inputs]
    if len(request.operands) not in (1, len(roles)):
        wanted = " ".join(map(str.upper, roles)) + ", or one operand that holds them all" * (len(roles) > 1)
        raise failure("usage", f"{request.loss.name} takes {wanted}; it was given {len(request.operands)} operands")
    arrays = request.array_options().values()
    if sum(isinstance(spec, str) and spec == "-" for spec in (*request.operands, *arrays)) > 1:
        raise failure("usage", "only one operand can be standard input")
    containers: dict[str, Container] = {}
    known = [*split_names(request["classes"] or ""), request["positive"] or ""]
    for role, spec in zip(roles, request.operands):
        side = {"pred": "pred", "labels": "label"}.get(role, "")
        containers[role] = opened = open_operand(spec, role, sources, overrides_for(request, side), known)
        if role == "pred" and opened.named and len(opened.names) <= 1000:
            scores = [field.name for field in opened.fields if field.kind == "decimal"]
            known += [name for name in names.class_names(scores) if not names.is_usual(name)]
    return {role: containers.get(role, containers["pred"]) for role in roles}


def _own_fields(container: Container, role: str) -> tuple[int, ...]:
    fields = tuple(position for position, name in enumerate(container.names) if name.lower().startswith(role))
    if not fields:
        raise failure("usage", f"{container.name} has no column or key {role!r}, so give each operand on its own")
    return fields


def _column(name: Any, *containers: Container) -> tuple[Container, int] | None:
    for container in containers if isinstance(name, str) else ():
        if container.named and (position := position_of(container, name)) is not None:
            return container, position
    return None


def _no_column(container: Container, name: str) -> tuple[Container, int]:
    return container, select_one(container, name, "--by")


def _want_weights(request: Request, sources: Sources, plan: _Plan, first: Container, second: Container) -> None:
    for role, spec in request.array_options().items():
        typed_number = isinstance(spec, str) and spec.isdecimal()
        if not typed_number and (found := _column(spec, first, second)):
            plan.want(role, found[0], Want((found[1],)))
        elif first.named and isinstance(spec, str) and spec.isidentifier() and not os.path.exists(spec):
            raise unknown_column(first, spec, request.options[role].flag)
        else:
            container = open_operand(spec, role, sources, Overrides())
            plan.want(role, container, Want(choose.numbers_of(Survey(container), role)))


def _join_keys(request: Request, first: Container, second: Container) -> tuple[int | None, int | None]:
    if request["on"] is None:
        return None, None
    if first is second or len(request.operands) > 2:
        raise failure("usage", "--on pairs the rows of two tables, so it needs two operands")
    left, equals, right = request["on"].partition("=")
    return select_one(first, left, "--on"), select_one(second, right if equals else left, "--on")


def _want_ids(
    plan: _Plan,
    surveys: list[Survey],
    chosen: choose.Chosen,
    keys: tuple[int | None, int | None],
    shown: bool,
) -> str | None:
    first, second = (survey.container for survey in surveys)
    ours, theirs = (
        [
            position
            for position in survey.ids
            if position not in chosen.pred * (survey.container is first) + chosen.labels * (survey.container is second)
        ]
        for survey in surveys
    )
    if keys[0] is not None and keys[1] is not None:
        plan.want("key", first, Want((keys[0],), "ids"))
        plan.want("label_key", second, Want((keys[1],), "ids"))
    elif first is not second and ours and theirs:
        alike = [(a, b) for a in ours for b in theirs if first.names[a].lower() == second.names[b].lower()]
        a, b = alike[0] if alike and first.named else (ours[0], theirs[0])
        plan.want("id", first, Want((a,), "ids"))
        plan.want("label_id", second, Want((b,), "ids"))
        return first.names[a] if first.names[a] == second.names[b] else f"{first.names[a]}={second.names[b]}"
    if shown and (ours or theirs):
        plan.want("id", first if ours else second, Want(((ours or theirs)[0],), "ids"))
    return None


def _kept_fields(survey: Survey, chosen: choose.Chosen) -> tuple[int, ...]:
    """A filter passes on a table's ids and labels."""
    if not survey.container.is_table and len(chosen.pred) == 1:
        return ()
    kept = {*survey.ids, *chosen.labels} - set(chosen.pred)
    return tuple(position for position in sorted(kept) if not survey.fields[position].cell)


def _check_headers(first: Container, second: Container, request: Request) -> None:
    for headed, other, side in ((first, second, "label"), (second, first, "pred")):
        if headed.numbered_header and other.counting_first_row:
            raise failure(
                "ambiguous-table",
                f"{headed.name} starts with pandas' header 0,1,…, so the like first line of {other.name} "
                "may be a header too, or data",
                fix("both are headers", header=True),
                fix("neither is a header", header=False),
                fix(f"only {headed.name} has one", None, **{f"{side}_header": False}),
            )


def _note_choices(
    operands: dict[str, Operand], classes: Classes, first: Container, second: Container, findings: Findings
) -> None:
    chosen = [
        f"{word} from {listed([quoted(name) if container.named else name for name in operands[role].columns], 6)}"
        for role, word, container in (("pred", "predictions", first), ("labels", "labels", second))
        if role in operands and len(container.fields) > len(operands[role].columns) > 0
    ]
    if chosen:
        findings.add(note("columns", "read " + ", and ".join(chosen)))
    if classes.matched:
        findings.add(note("columns", f"the classes, in the columns' order, are {listed(classes.names)}"))
