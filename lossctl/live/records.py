"""Reads back what the probe wrote in each process. probe/log.py has the format."""

import json
from array import array
from collections import defaultdict
from pathlib import Path
from typing import Any, TypeVar

from lossctl.live.probe import events
from lossctl.live.probe.events import BATCH_SLOT
from lossctl.live.probe.nodes import WRITTEN_FIELDS, Frame, Node, Site

Event = TypeVar("Event")
_RECORD_TYPES = {name: kind for name, kind in vars(events).items() if hasattr(kind, "_fields")} | {"Frame": Frame}


class Records:
    """The events of one process, by their type."""

    def __init__(self, log: Path) -> None:
        """Reads a process's log, and the counts of its calls from the file beside that."""
        self._nodes: dict[int, Node] = {}
        self._sites: dict[int, Site] = {}
        *whole_lines, _ = log.read_text("ascii").split("\n")  # the process may have been killed within the last
        decoded = (json.loads(line, object_hook=self._decoded) for line in whole_lines)
        self.events = [event for event in decoded if event is not None]
        self._by_type: dict[type, list[Any]] = defaultdict(list)
        for event in self.events:
            self._by_type[type(event)].append(event)
        counts = log.with_suffix(".counts")
        self._counts = array("q", counts.read_bytes() if counts.exists() else b"")

    def of(self, kind: type[Event]) -> list[Event]:
        return self._by_type[kind]

    def count(self, place: events.Place) -> int:
        """Returns how often a place was called."""
        return self._counts[place.slot] if self._counts else 0

    @property
    def batches(self) -> int:
        return self._counts[BATCH_SLOT] if self._counts else 0

    def _decoded(self, record: dict[str, Any]) -> object:
        """Turns one JSON object of the log, which is {type: content}, back into what the probe wrote.

        "=Site" and "=Node" define a site or a node and give None. "Site" and "Node" refer to one by its number.
        """
        ((name, content),) = record.items()
        match name:
            case "Node":
                return self._node(content)
            case "Site":
                return self._sites[content]
            case "dict":
                return {key: _with_tuples(value) for key, value in content}
            case "=Site":
                site = Site(*_with_tuples(content))
                self._sites[site.number] = site
            case "=Node":
                number, *values = content
                node = self._node(number)
                for field, value in zip(WRITTEN_FIELDS, values):
                    stays_a_list = field in ("values", "operands")
                    setattr(node, field, value if stays_a_list else _with_tuples(value))
            case _:
                return _RECORD_TYPES[name](*_with_tuples(content))
        return None

    def _node(self, number: int) -> Node:
        """Returns a node, which stays a hidden one unless the log describes it."""
        return self._nodes.setdefault(number, Node(number))


def _with_tuples(value: Any) -> Any:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


def read_records(folder: Path) -> list[Records]:
    """Returns the records of each process, in the order in which they started."""
    return [Records(log) for log in sorted(folder.glob("*.jsonl"))]
