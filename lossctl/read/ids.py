"""The id columns: read to join two tables, to show rows by, or to confirm that tables are in the same order."""

from __future__ import annotations

import math
from collections.abc import Mapping

from lossctl.diagnostics import failure
from lossctl.read.candidates import Survey
from lossctl.read.container import Container, Want
from lossctl.read.operand import Operand
from lossctl.read.plan import Plan
from lossctl.read.selectors import select_one
from lossctl.request import Request

_JOIN_VALUES = 1 << 18


def join_keys(request: Request, first: Container, second: Container) -> dict[Container, int]:
    if request["on"] is None:
        return {}
    if first is second or len(request.operands) > 2:
        raise failure("usage", "--on pairs the rows of two tables, so it needs two operands")
    left, equals, right = request["on"].partition("=")
    return {first: select_one(first, left, "--on"), second: select_one(second, right if equals else left, "--on")}


def want(plan: Plan, surveys: list[Survey], keys: Mapping[Container, int], shown: bool) -> str | None:
    """Returns what --on would say, where there are just two tables and both have ids."""
    for role, (container, key) in zip(("key", "label_key"), keys.items()):
        plan.want(role, container, Want((key,), "ids"))
    tables = [
        (survey.container, found)
        for survey in surveys
        if survey.container not in list(keys)[1:] and (found := plan.unscored(survey.container, survey.ids))
    ]
    if not tables or (len(tables) == 1 and not shown):
        return None
    first, ours = tables[0]
    theirs = {container.names[position].lower() for container, found in tables[1:] for position in found}
    own = next((position for position in ours if first.named and first.names[position].lower() in theirs), ours[0])
    plan.want("id", first, Want((own,), "ids"))
    name = other = first.names[own]
    for number, (container, found) in enumerate(tables[1:]):
        position = next((position for position in found if container.names[position].lower() == name.lower()), found[0])
        plan.want(f"id {number}", container, Want((position,), "ids"))
        other = container.names[position]
    return (name if name == other else f"{name}={other}") if len(tables) == len(surveys) == 2 else None


def join(operands: dict[str, Operand], label_roles: list[str]) -> None:
    from lossctl.read.join import in_order_of

    pred_ids, label_ids = operands.pop("key"), operands.pop("label_key")
    step = max(_JOIN_VALUES // max(math.prod(operands["pred"].shape[1:]), 1), 1)
    in_order_of(pred_ids, label_ids, [operands[role] for role in label_roles if role in operands], step)
