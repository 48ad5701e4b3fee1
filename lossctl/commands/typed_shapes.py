"""Shapes as people type and paste them: 32x10, (32, 10), torch.Size([32, 10]), B,T,V."""

from __future__ import annotations

import os
import re

from lossctl.core.arrays import Shape

_WRAPPED = r"(?:shape\s*=\s*)?(?:(?:torch\.Size|TensorShape)\(\s*\[(.*)\]\s*\)|\((.*)\)|\[(.*)\])"
_AXIS = r"(?:(?P<name>[^\W\d]\w*|\?|-1)(?:\s*=\s*(?=\d)|$))?(?P<size>[0-9]{1,15})?"
_FIRST_STAND_IN = 1_000_003


class Named(int):
    """An axis with a name. Equal names have equal sizes, and that is all that a shape rule asks."""

    name: str

    def __repr__(self) -> str:
        return self.name

    def __format__(self, spec: str) -> str:
        return self.name

    __str__ = __repr__


def is_file(text: str) -> bool:
    return text == "-" or os.path.isfile(text) or re.search(r"[/\\]|\.[A-Za-z]\w*$", text) is not None


def could_be_values(text: str) -> bool:
    return re.fullmatch(r"\[?[-\d\s]+(,[-\d\s]+)+\]?|\[[\d\s]+\]", text) is not None


def parse_shape(text: str, sizes: dict[str, int]) -> Shape | None:
    """None if it is no shape. `sizes` holds the names met so far."""
    text = text.strip()
    if wrapped := re.fullmatch(_WRAPPED, text):
        text = next(group for group in wrapped.groups() if group is not None).strip()
        if not text:
            return ()
    parts = re.split(r"\s*,\s*|\s*[×*]\s*|\s*(?<![a-z_])x\s*(?=[\dA-Z])|(?<![=\s])\s+(?![=\s])", text.removesuffix(","))
    axes = [re.fullmatch(_AXIS, part.strip()) if part.strip() else None for part in parts]
    if not all(axes) or len(axes) > 32:
        return None
    return tuple(_size(axis["name"], axis["size"], sizes) for axis in axes if axis)


def _size(name: str | None, size: str | None, sizes: dict[str, int]) -> int:
    if size is not None:
        sizes[name or ""] = int(size)
        return int(size)
    key = name or ""
    if key not in sizes:
        named = Named(_FIRST_STAND_IN + len(sizes))
        named.name = key
        sizes[key] = named
    return sizes[key]
