"""Follows the model's values that leave PyTorch, through `item()` or NumPy, to where they come back."""

from __future__ import annotations

import math
from collections import deque

from .nodes import Site
from .taped import TapedNode
from .tensors import is_round

_LATEST_FLOATS = 32
_FEW = 16  # values: a tensor that is made of results of item() has no more


class Escapes:
    def __init__(self) -> None:
        self._floats: deque[TapedNode] = deque(maxlen=_LATEST_FLOATS)
        self._latest: TapedNode | None = None

    def add_float(self, value: float, tensor: TapedNode, site: Site, batch: int) -> None:
        if value and math.isfinite(value):
            self._latest = TapedNode.of_number("item", value, site, batch, [tensor])
            self._floats.append(self._latest)

    def add_array(self, tensor: TapedNode, site: Site, batch: int) -> None:
        self._latest = TapedNode("numpy", site, batch, [tensor])

    def node_of_float(self, number: float, site: Site, batch: int) -> TapedNode | None:
        """Returns a node for a float that seems to come from `item()`, and None for one that seems typed.

        Such a float is known by its value, even after a factor such as 0.1. Otherwise its source is only a guess.
        """
        if is_round(number):
            return None
        for item in reversed(self._floats):
            factor = number / item.value
            if factor == 1:
                return item
            if is_round(factor):
                node = TapedNode.of_number("mul", number, site, batch, [item])
                node.arguments = (item, float(f"{factor:.4g}"))
                return node
        sources = self.likely_source(1, site, batch)
        return TapedNode.of_number("number", number, site, batch, sources) if sources else None

    def likely_source(self, size: int, site: Site, batch: int) -> list[TapedNode]:
        """Returns the last values to leave PyTorch, if `size` new ones turn up later in the same function."""
        latest = self._latest
        if latest is None or latest.operands[0].batch != batch or (latest.name == "item" and size > _FEW):
            return []
        left, came = latest.site.innermost_frame, site.innermost_frame
        is_later = left.is_in_function_of(came) and left.line <= came.line
        return [latest] if is_later else []
