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
    """Returns the shape with these axes left out."""
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def collapsed(shape: Shape, axes: range) -> Shape:
    """Returns the shape with size 1 on these axes."""
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def padded(shape: Shape, rank: int) -> Shape:
    """Returns the shape with leading axes of size 1 up to `rank` axes, as broadcasting adds them."""
    return (1,) * (rank - len(shape)) + shape


def squeezed(shape: Shape) -> Shape:
    """Returns the shape without its axes of size 1."""
    return tuple(size for size in shape if size != 1)


def broadcast(*shapes: Shape) -> Shape | None:
    """Returns the shape that these shapes broadcast to, or None if they do not."""
    rank = max(map(len, shapes))
    result = []
    for sizes in zip(*(padded(shape, rank) for shape in shapes)):
        other_than_one = set(sizes) - {1}
        if len(other_than_one) > 1:
            return None
        result.append(other_than_one.pop() if other_than_one else 1)
    return tuple(result)


def unravel(number: Number, shape: Shape) -> list[Number]:
    """Turns a flat position into an index, as 7 in the shape (2, 5) is [1, 2].

    Unlike np.unravel_index, it does not need the length of axis 0, which may still be unknown.
    """
    index: list[Number] = []
    for size in reversed(shape[1:]):
        number, entry = divmod(number, size)
        index.insert(0, entry)
    index.insert(0, number)
    return index[: len(shape)]  # a scalar's index is empty
