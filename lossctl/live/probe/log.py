"""Writes one process's events to its log. live/records.py reads them back."""

from __future__ import annotations

import json
import mmap
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

from .events import Complaint, Source
from .nodes import WRITTEN_FIELDS, Node, Site
from .sites import Sites
from .taped import TapedNode

MOST_PLACES = 255
_MOST_NODES = 30_000  # behind one tensor
_OLDEST = 8  # batches: data that was made longer ago is not followed back any further


class Log:
    def __init__(self, folder: str, sites: Sites) -> None:
        self.name = f"{time.time_ns()}-{os.getpid()}"
        self._path, self._sites = os.path.join(folder, self.name), sites
        self._counts: Any = None
        self._lines: list[str] = []
        self._known_sites: set[int] = set()
        self._known_files: set[str] = set()
        self.has_complained = False

    def write(self, event: tuple[Any, ...], later: bool = False) -> None:
        """Writes an event, after any sites and sources that it is the first to name.

        With `later`, it waits in memory until another event is written.
        """
        self._add(self._encoded(event))
        if later:
            return
        lines, self._lines = self._lines, []
        with suppress(OSError), open(self._path + ".jsonl", "a", encoding="ascii") as file:
            file.writelines(lines)

    def add_nodes(self, nodes: Iterable[Node]) -> None:
        """Has these nodes written with the next event. Of one that never is, the judge knows only the number."""
        for node in nodes:
            if isinstance(node, TapedNode) and not node.is_written:
                node.is_written = True
                node.read_values()
                self._add({"=Node": [node.number, *(self._encoded(getattr(node, field)) for field in WRITTEN_FIELDS)]})

    def add_history(self, node: Node, whole: bool = False) -> None:
        """Has a node written with the next event, and all that led to it. Old data counts only with `whole`."""

        def is_old(earlier: Node) -> bool:
            return not whole and not earlier.has_gradient and earlier.batch < node.batch - _OLDEST

        self.add_nodes(islice(node.upstream(is_old), _MOST_NODES))

    def complain(self, error: Exception) -> None:
        """Writes down the first fault of the probe itself."""
        if not self.has_complained:
            self.has_complained = True
            self.write(Complaint(repr(error)[:300]))

    def count(self, slot: int) -> int:
        """Counts a call, and returns the count. It is kept in a mapped file, to outlast any end of the process."""
        if self._counts is None:
            with open(self._path + ".counts", "w+b") as file:
                file.write(bytes(8 * (MOST_PLACES + 1)))  # an int64 for each slot
                file.flush()
                self._counts = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        self._counts[slot] += 1
        return int(self._counts[slot])

    def _add(self, encoded: object) -> None:
        self._lines.append(json.dumps(encoded) + "\n")

    def _encoded(self, value: Any) -> object:
        """Returns a value as JSON can hold it. A record is an object with one key, which is its type."""
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, Node):
            return {"Node": value.number}
        if isinstance(value, Site):
            self._add_site(value)
            return {"Site": value.number}
        if isinstance(value, dict):
            return {"dict": [[key, self._encoded(item)] for key, item in value.items()]}
        if not isinstance(value, (tuple, list, set)):
            return None
        items = [self._encoded(item) for item in value]
        return {type(value).__name__: items} if hasattr(value, "_fields") else items

    def _add_site(self, site: Site) -> None:
        """Has a site written once, after the source of each of its files that is new."""
        if site.number in self._known_sites:
            return
        self._known_sites.add(site.number)
        for file in {frame.file for frame in site.frames} - self._known_files:
            self._known_files.add(file)
            text = "".join(self._sites.source_of.get(file, ()))
            self._add(self._encoded(Source(file, text)))
        self._add({"=Site": self._encoded(tuple(site))})
