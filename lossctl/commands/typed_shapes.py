"""Shapes as people type and paste them: 32x10, (32, 10), torch.Size([32, 10]), B,T,V."""

import os
import re
from collections.abc import Sequence

from lossctl.core.arrays import Shape
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.shapes import NamedAxis
from lossctl.core.words import quoted

_WRAPPED = r"(?:shape\s*=\s*)?(?:(?:torch\.Size|TensorShape)\(\s*\[(.*)\]\s*\)|\((.*)\)|\[(.*)\])"
_AXIS = r"(?:(?P<name>[^\W\d]\w*|\?|-1)(?:\s*=\s*(?=\d)|$))?(?P<size>[0-9]{1,15})?"


def typed_shapes(operands: Sequence[object]) -> list[Shape | None]:
    """The shape that each operand of `check` stands for, or None for one that is data."""
    sizes: dict[str, int] = {}
    texts = [spec if isinstance(spec, str) and not is_file(spec) else None for spec in operands]
    shapes = [None if text is None else parse_shape(text, sizes) for text in texts]
    for position, spec in enumerate(operands):
        if isinstance(spec, tuple) and all(isinstance(size, int) and size >= 0 for size in spec):
            shapes[position] = tuple(spec)
    if any(text is not None and shape is None for text, shape in zip(texts, shapes)):  # some are typed values
        return [None if text and could_be_values(text) else shape for text, shape in zip(texts, shapes)]
    for text, shape in zip(texts, shapes) if None in shapes else ():
        if text and shape and could_be_values(text):
            as_shape = "x".join(map(str, shape)) if len(shape) > 1 else f"'({shape[0]},)'"
            as_values = ",".join([f"{size}.0" for size in shape[:3]] + (["…"] if len(shape) > 3 else []))
            advice = f"write {as_shape} for a shape, or {as_values} for values"
            raise failure(Code.USAGE, f"beside a file, {quoted(text)} is ambiguous: {advice}")
    return shapes


def is_file(text: str) -> bool:
    return (
        text == "-"
        or os.path.isfile(text)
        or (os.path.isdir(text) and len(text) > 1)
        or re.search(r"[/\\]|\.[A-Za-z]\w*$", text) is not None
    )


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
    return sizes.get(name or "", NamedAxis(name or ""))
