"""What is wanted of each container, so that each is read once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from lossctl.read import names
from lossctl.read.container import Container, FieldSelection
from lossctl.read.operand import Operand
from lossctl.read.source import reading


class Plan:
    def __init__(self) -> None:
        self._wants: dict[Container, dict[str, FieldSelection]] = defaultdict(dict)

    def want(self, role: str, container: Container, want: FieldSelection) -> None:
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

    def unscored(self, container: Container, fields: Iterable[int]) -> list[int]:
        """Those of the fields that the loss itself does not read."""
        wants = [want for role, want in self._wants[container].items() if not want.text and role != "group"]
        scored = {position for want in wants for position in want.fields}
        return [position for position in fields if position not in scored]

    def open(self) -> dict[str, Operand]:
        opened: dict[str, Operand] = {}
        for container, wants in self._wants.items():
            with reading(container.name):
                opened |= zip(wants, container.open(list(wants.values())))
        return opened
