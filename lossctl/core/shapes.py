"""Arithmetic on shapes, which are plain tuples."""

from __future__ import annotations

from typing import TypeVar

from lossctl.core.arrays import Array, Shape

Number = TypeVar("Number", int, Array)

UNKNOWN = 1 << 62  # the length of a table that has not been read to its end


class NamedAxis(int):
    """A size that is known only by its name, such as B. It equals no other size.

    Beyond equality, a shape rule asks only whether a size is 0 or 1, so in arithmetic it counts as 2.
    """

    name: str

    def __new__(cls, name: str) -> NamedAxis:
        axis = super().__new__(cls, 2)
        axis.name = name
        return axis

    def __getnewargs__(self) -> tuple[str]:  # type: ignore[override]
        return (self.name,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NamedAxis) and other.name == self.name

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return self.name

    def __format__(self, spec: str) -> str:
        return self.name

    __str__ = __repr__


def without(shape: Shape, axes: range) -> Shape:
    """The shape with these axes left out."""
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def collapsed(shape: Shape, axes: range) -> Shape:
    """The shape with size 1 on these axes."""
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def padded(shape: Shape, rank: int) -> Shape:
    """The shape with leading axes of size 1, as broadcasting adds them."""
    return (1,) * (rank - len(shape)) + shape


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def broadcast(*shapes: Shape) -> Shape | None:
    """What the shapes broadcast to, if they do."""
    rank = max(map(len, shapes))
    sizes = [set(column) - {1} for column in zip(*(padded(shape, rank) for shape in shapes))]
    if any(len(found) > 1 for found in sizes):
        return None
    return tuple(max(found, default=1) for found in sizes)


def unravel(number: Number, shape: Shape) -> list[Number]:
    """Like np.unravel_index, but the length of axis 0 may be unknown."""
    index: list[Number] = []
    for size in reversed(shape[1:]):
        number, place = divmod(number, size)
        index.insert(0, place)
    index.insert(0, number)
    return index[: len(shape)]
