"""Shapes as people type and paste them: 32x10, (32, 10), torch.Size([32, 10]), B,T,V."""

import os
import re
from collections.abc import Sequence

from lossctl.core.arrays import Shape
from lossctl.core.codes import Code
from lossctl.core.errors import LossError, failure
from lossctl.core.shapes import NamedAxis
from lossctl.core.words import quoted

_WRAPPED = r"(?:shape\s*=\s*)?(?:(?:torch\.Size|TensorShape)\(\s*\[(.*)\]\s*\)|\((.*)\)|\[(.*)\])"
# Between two axes stands a comma, a times sign, an x that ends no name, or a space that is beside no =.
_SEPARATOR = r"\s*,\s*|\s*[×*]\s*|\s*(?<![a-z_])x\s*(?=[\dA-Z])|(?<![=\s])\s+(?![=\s])"
_AXIS = r"(?:(?P<name>[^\W\d]\w*|\?|-1)(?:\s*=\s*(?=\d)|$))?(?P<size>[0-9]{1,15})?"  # 32, B or B=32
_MOST_AXES = 32  # a longer list of numbers is data


def typed_shapes(operands: Sequence[object]) -> list[Shape | None]:
    """Returns the shape that each operand of `check` stands for, or None for one that is data."""
    axis_sizes: dict[str, int] = {}  # shared, so that B=32 in one shape also settles B in the next
    shapes, texts = [], {}
    for index, operand in enumerate(operands):
        if isinstance(operand, str) and not _is_file(operand):
            texts[index] = operand
            shapes.append(_parse_shape(operand, axis_sizes))
        else:
            shapes.append(_as_shape(operand))
    return _with_ambiguous_texts_settled(shapes, texts)


def _with_ambiguous_texts_settled(shapes: list[Shape | None], texts: dict[int, str]) -> list[Shape | None]:
    """Decides whether text such as 3,4 is a shape or values. `texts` holds the typed operands by their index.

    None in `shapes` means that the operand is data. The other operands decide what 3,4 is: in `3,4 0.5,1.5` it is
    values, in `3,4 3x4` it is a shape, and `3,4 labels.csv` is an error.
    """
    ambiguous = [index for index, text in texts.items() if _could_be_values(text)]
    some_are_typed_values = any(shapes[index] is None for index in texts)
    if some_are_typed_values:
        return [None if index in ambiguous else shape for index, shape in enumerate(shapes)]
    some_are_files = None in shapes
    for index in ambiguous:
        shape = shapes[index]
        if shape and some_are_files:
            raise _ambiguity_error(texts[index], shape)
    return shapes


def _as_shape(operand: object) -> Shape | None:
    """Returns a tuple of sizes as a shape, or None for any other operand."""
    if isinstance(operand, tuple) and all(isinstance(size, int) and size >= 0 for size in operand):
        return tuple(operand)
    return None


def _ambiguity_error(text: str, shape: Shape) -> LossError:
    as_shape = "x".join(map(str, shape)) if len(shape) > 1 else f"'({shape[0]},)'"
    as_values = ",".join(f"{size}.0" for size in shape[:3]) + (",…" if len(shape) > 3 else "")
    advice = f"write {as_shape} for a shape, or {as_values} for values"
    return failure(Code.USAGE, f"beside a file, {quoted(text)} is ambiguous: {advice}")


def _is_file(text: str) -> bool:
    """Whether the text names a file, even one that is missing. A folder of one letter is more likely an axis."""
    is_folder = os.path.isdir(text) and len(text) > 1
    looks_like_a_path = re.search(r"[/\\]|\.[A-Za-z]\w*$", text) is not None
    return text == "-" or os.path.isfile(text) or is_folder or looks_like_a_path


def _could_be_values(text: str) -> bool:
    """Whether the text is a list of whole numbers, with commas or in square brackets."""
    return re.fullmatch(r"\[?[-\d\s]+(,[-\d\s]+)+\]?|\[[\d\s]+\]", text) is not None


def _parse_shape(text: str, sizes: dict[str, int]) -> Shape | None:
    """Reads a shape, or returns None for any other text. `sizes` holds the sizes of the axes named so far."""
    if not text.strip():
        return None
    axes_text = _without_brackets(text.strip())
    if not axes_text:  # empty brackets are the shape of a scalar
        return ()
    parts = re.split(_SEPARATOR, axes_text.removesuffix(","))
    if len(parts) > _MOST_AXES:
        return None
    matches = [re.fullmatch(_AXIS, part.strip()) for part in parts]
    axes = [match for match in matches if match and match[0]]  # the pattern also matches an empty part
    if len(axes) < len(parts):
        return None
    return tuple(_size(axis["name"], axis["size"], sizes) for axis in axes)


def _without_brackets(text: str) -> str:
    """Returns the 32, 10 of (32, 10) or of torch.Size([32, 10]), and any other text as it is."""
    wrapped = re.fullmatch(_WRAPPED, text)
    if wrapped is None:
        return text
    return next(inside for inside in wrapped.groups() if inside is not None).strip()  # each kind has its own group


def _size(name: str | None, size: str | None, sizes: dict[str, int]) -> int:
    """Returns the size of an axis such as 32, B=32 or B. It records B=32 in `sizes`, where a later B finds it."""
    if size is None:
        assert name is not None
        return sizes.get(name, NamedAxis(name))  # a name with no known size stands for itself
    if name is not None:
        sizes[name] = int(size)
    return int(size)
