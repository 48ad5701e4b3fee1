"""The id columns: read to join two tables, to show rows by, or to confirm that tables are in the same order."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from lossctl.bind.candidates import Choice, Survey, is_hard
from lossctl.bind.plan import Plan
from lossctl.bind.selectors import select
from lossctl.core.diagnostics import failure
from lossctl.read import names
from lossctl.read.cells import as_text
from lossctl.read.container import Container, Field, FieldSelection, RowIndex
from lossctl.read.operand import Operand
from lossctl.request import Request

_JOIN_VALUES = 1 << 18
_MOST_PAIRS = 4


def add_indexes(containers: Collection[Container], joining: bool) -> None:
    """An index that a file keeps outside its columns becomes one, where another table has its counterpart."""

    def alike(*ids: Sequence[Any]) -> bool:
        return len({as_text(first).isdecimal() for some in ids for first in some[:1]}) == 1

    def is_rival(index: RowIndex, other: Container) -> bool:
        if other.index:
            return other.index != index
        return any(
            field.name.lower() == index.name.lower() or (names.is_id(field.name) and alike(field.sample, index.values))
            for field in other.fields
        )

    for container in containers:
        if (index := container.index) and index.name not in container.names:
            others = (other for other in containers if other is not container)
            if any(joining or is_rival(index, other) for other in others):
                container.add_index(index)


def join_keys(request: Request, first: Container, second: Container) -> dict[Container, Choice]:
    if request["on"] is None:
        return {}
    if first is second or len(request.operands) > 2:
        raise failure("usage", "--on pairs the rows of two tables, so it needs two operands")
    left, equals, right = request["on"].partition("=")
    keys = {first: select(first, left, "--on"), second: select(second, right if equals else left, "--on")}
    if len(keys[first]) != len(keys[second]):
        raise failure("usage", "--on needs as many columns on one side as on the other")
    return keys


def want(plan: Plan, surveys: list[Survey], keys: Mapping[Container, Choice], shown: bool) -> str | None:
    """Asks for the join's keys, an id to show, and each pair of columns that should agree row by row.

    Returns what --on would say, where there are just two tables and they share ids.
    """
    for role, (container, key) in zip(("key", "label_key"), keys.items()):
        plan.want(role, container, FieldSelection(key, "ids"))
    titles = [(survey.container, at) for survey in surveys for at in plan.unscored(survey.container, survey.ids)]
    if shown and titles:
        plan.want("id", titles[0][0], FieldSelection((titles[0][1],), "ids"))
    first = surveys[0].container
    pairs = [
        (ours, other.container, theirs)
        for other in surveys[1:]
        if other.container not in keys
        for ours, theirs in _counterparts(plan, surveys[0], other)
    ]
    for number, (ours, container, theirs) in enumerate(pairs):
        plan.want(f"id {number}", first, FieldSelection((ours,), "ids"))
        plan.want(f"id {number} rival", container, FieldSelection((theirs,), "ids"))
    on = [
        (first.names[ours], other.names[theirs])
        for ours, other, theirs in pairs
        if not names.is_label(first.names[ours])
    ]
    named = [pair for pair in on if not names.is_index(pair[0])] or on
    likely = [
        pair for pair in named if any(first.names[at] == pair[0] and first.fields[at].distinct for at in surveys[0].ids)
    ]
    left, right = (",".join(side) for side in zip(*(likely[:1] or named or [("", "")])))
    return None if len(surveys) != 2 or not left else left if left == right else f"{left}={right}"


def _counterparts(plan: Plan, first: Survey, second: Survey) -> list[tuple[int, int]]:
    """The columns of the same name that neither table has scored. Failing an id among them, the likeliest ids."""
    pairs = []
    if first.container.named and second.container.named:
        ours, theirs = (
            {survey.fields[at].name.lower(): at for at in plan.unscored(survey.container, range(len(survey.fields)))}
            for survey in (first, second)
        )
        alike = [(ours[name], theirs[name]) for name in ours if name in theirs]
        pairs = [(a, b) for a, b in alike if a in first.ids or _could_be_keys(first.fields[a], second.fields[b])]
        pairs.sort(key=lambda pair: first.ids.index(pair[0]) if pair[0] in first.ids else len(first.ids))
    if not any(a in first.ids for a, _ in pairs):
        own, other = (
            [at for at in plan.unscored(s.container, s.ids) if not _is_prose(s.fields[at])] for s in (first, second)
        )
        pairs[:0] = list(zip(own[:1], other[:1]))
    if not pairs:  # a copy of the labels beside the predictions shows their order too
        copies = [(a[0], b[0]) for a in first.labels() for b in second.labels() if len(a) == len(b) == 1]
        copies = [(a, b) for a, b in copies if plan.unscored(first.container, [a])]
        pairs = [(a, b) for a, b in copies if _could_be_keys(first.fields[a], second.fields[b])]
    return pairs[:_MOST_PAIRS]


def _could_be_keys(ours: Field, theirs: Field) -> bool:
    """Values that vary, and that the two tables have in common."""
    values = set(ours.sample), set(theirs.sample)
    if ours.cell or theirs.cell or ours.kind != theirs.kind or max(map(len, values)) < 2 or is_hard(ours):
        return False
    return ours.kind != "decimal" or values[0] == values[1]


def _is_prose(field: Field) -> bool:
    return field.kind == "text" and not names.is_id(field.name) and all(" " in text for text in field.sample)


def join(operands: dict[str, Operand], label_roles: list[str]) -> None:
    from lossctl.bind.join import in_order_of

    pred_ids, label_ids = operands.pop("key"), operands.pop("label_key")
    step = max(_JOIN_VALUES // max(math.prod(operands["pred"].shape[1:]), 1), 1)
    in_order_of(pred_ids, label_ids, [operands[role] for role in label_roles if role in operands], step)
