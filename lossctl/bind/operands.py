"""Opens a request's operands, and finds in them everything that the loss needs."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from lossctl.bind import choose, ids
from lossctl.bind.candidates import Chosen, Survey
from lossctl.bind.classes import Classes, find_classes
from lossctl.bind.plan import Plan
from lossctl.bind.selectors import position_of, select_one, unknown_column
from lossctl.core.diagnostics import Findings, failure, fix, note
from lossctl.core.options import OVERRIDES
from lossctl.core.stored import UNKNOWN
from lossctl.core.words import listed, quoted
from lossctl.read import names
from lossctl.read.cells import Vocabulary, split_names
from lossctl.read.container import Container, FieldSelection
from lossctl.read.lines import ReadOptions
from lossctl.read.opening import open_operand
from lossctl.read.operand import Operand
from lossctl.read.source import Sources
from lossctl.request import Request


class Inputs(NamedTuple):
    operands: dict[str, Operand]  # by role: the loss's inputs and weights
    asides: dict[str, Operand]  # one value for each index of axis 0: ids, group, kept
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


def gather(request: Request, sources: Sources, findings: Findings, with_ids: bool) -> Inputs:
    """With `with_ids`, rows will be shown, so their ids are read too."""
    plan, containers = Plan(), _open_containers(request, sources)
    first, second = containers["pred"], containers.get("labels", containers["pred"])
    _check_headers(first, second, request)
    ids.add_indexes(containers.values(), request["on"] is not None)
    keys = ids.join_keys(request, first, second)
    surveys = {container: Survey(container, keys.get(container, ())) for container in containers.values()}

    _want_the_rest(request, sources, plan, containers, surveys)
    chosen = _choose(request, surveys[first], surveys[second], plan, findings)
    classes = _classes(request, first, surveys[second], chosen)
    plan.want("pred", first, FieldSelection(chosen.pred))
    if request.loss.labels:
        plan.want("labels", second, FieldSelection(chosen.labels, vocabulary=classes.vocabulary))
    if kept := _kept_fields(surveys[first], chosen) if request.loss.is_filter else ():
        plan.want("kept", first, FieldSelection(kept, "strings"))
    on = ids.want(plan, list(surveys.values()), keys, with_ids)

    operands = plan.open()
    if keys:
        ids.join(operands, plan.roles(second))
    asides = {role: operands.pop(role) for role in list(operands) if role.startswith(("id", "group", "kept"))}
    _note_choices(operands, classes, first, second, findings)
    return Inputs(operands, asides, classes, list(surveys), chosen.guessed, on, (*sorted(chosen.pred), *kept))


def _choose(request: Request, first: Survey, second: Survey, plan: Plan, findings: Findings) -> Chosen:
    reserved = [plan.reserved(survey.container) for survey in (first, second)]
    if request.loss.labels is None:
        return choose.alone(first, request, findings, reserved[0])
    if first is second:
        return choose.from_one(first, request, findings, reserved[0])
    return choose.from_two(first, second, request, findings, reserved)


def _classes(request: Request, first: Container, second: Survey, chosen: Chosen) -> Classes:
    columns = [first.names[position] for position in chosen.pred] if first.named else []
    if len(set(columns)) < len(columns) and request["pred"] is None:
        raise failure("ambiguous-columns", f"{first.name} has several columns of the same name: {listed(columns)}")
    shown = names.class_names(columns) if len(columns) > 1 else ()
    told = request["positive"] is not None or request["classes"] is not None
    if request.loss.labels is None or (len(chosen.labels) > 1 and not told):
        return Classes(shown)
    found = find_classes(request, columns, second.fields[chosen.labels[0]], second.values(chosen.labels))
    return found if found.names or found.vocabulary else found._replace(names=shown)


def overrides_for(request: Request, side: str) -> ReadOptions:
    """An option aimed at this operand beats one for all of them."""
    values: dict[str, Any] = {}
    for option in OVERRIDES:
        aimed = request[f"{side}_{option.name}"]
        values[option.name] = request[option.name] if aimed is None else aimed
    return ReadOptions(f"{side}_" if len(request.operands) > 1 and side else "", **values)


def _open_containers(request: Request, sources: Sources) -> dict[str, Container]:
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
    fields = tuple(position for position, name in enumerate(container.names) if names.has_role(name, role))
    if not fields:
        raise failure("usage", f"{container.name} has no column or key {role!r}, so give each operand on its own")
    return fields


def _column(name: Any, *containers: Container) -> tuple[Container, int] | None:
    for container in containers if isinstance(name, str) else ():
        if container.named and (position := position_of(container, name)) is not None:
            return container, position
    return None


def _want_the_rest(
    request: Request, sources: Sources, plan: Plan, containers: dict[str, Container], surveys: dict[Container, Survey]
) -> None:
    """A third operand, weights, and the column to group by."""
    first = containers["pred"]
    for role, container in containers.items():
        if role not in ("pred", "labels"):
            fields = _own_fields(first, role) if container is first else choose.numbers_of(surveys[container], role)
            plan.want(role, container, FieldSelection(fields))
    for role, spec in request.array_options().items():
        typed_number = isinstance(spec, str) and spec.isdecimal()
        if not typed_number and (found := _column(spec, *containers.values())):
            plan.want(role, found[0], FieldSelection((found[1],)))
        elif first.named and isinstance(spec, str) and spec.isidentifier() and not os.path.exists(spec):
            raise unknown_column(first, spec, request.options[role].flag)
        else:
            survey = Survey(open_operand(spec, role, sources, ReadOptions()))
            if role == "sample_weight":
                ids.add_indexes([first, survey.container], joining=False)
                surveys[survey.container] = survey
            plan.want(role, survey.container, FieldSelection(choose.numbers_of(survey, role)))
    if (by := request["by"]) not in (None, "class"):
        container, position = _column(by, *containers.values()) or (first, select_one(first, by, "--by"))
        plan.want("group", container, FieldSelection((position,), vocabulary=Vocabulary(labels=False)))


def _kept_fields(survey: Survey, chosen: Chosen) -> tuple[int, ...]:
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
