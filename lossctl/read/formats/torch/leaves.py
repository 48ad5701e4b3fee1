"""Finds the arrays in what torch.save was given: nested dicts, tuples of fields, and lists of batches."""

from collections.abc import Iterator, Sequence
from typing import Any

from lossctl.core import limits
from lossctl.read.formats.torch.pickles import Instance, Tensor, TooManyObjects

_MOST_FIELDS = 20  # a longer tuple is a list of batches
_GLANCE_DEPTH, _GLANCE_ITEMS = 4, 2  # this much of nested lists shows whether they hold arrays or plain values


class Budget:
    """Limits a walk through the saved objects, since a pickle can name one list many times over, or within itself."""

    def __init__(self) -> None:
        self._objects = limits.PICKLE_OBJECTS

    def spend(self, objects: int, depth: int = 0) -> None:
        self._objects -= objects
        if self._objects < 0 or depth > limits.NESTING:
            raise TooManyObjects


def leaves(path: str, values: list[Any], budget: Budget, depth: int = 0) -> Iterator[tuple[str, list[object]]]:
    """Walks down through dicts, tuples and lists of batches, and yields each array's path and its value in each batch.

    `values` has what stands at `path` in each batch, or just one value where there are no batches. For example,
    the batches [{"y": a}, {"y": b}] give ("y", [a, b]), and the fields (a, b) give ("0", [a]) and ("1", [b]).
    """
    budget.spend(len(values), depth)
    contents: list[Any] = [value.contents() if isinstance(value, Instance) else value for value in values]
    first = contents[0]  # the batches are taken to be laid out alike, so the first stands for them all
    types = set(map(type, contents))
    are_dicts = types == {dict}
    are_lists_of_arrays = types <= {list, tuple} and _is_a_list_of_arrays(first)
    if are_dicts:
        for key in first:
            value_in_each = [mapping.get(key) for mapping in contents]
            yield from leaves(_child_path(path, key), value_in_each, budget, depth + 1)
    elif are_lists_of_arrays:
        yield from _leaves_of_lists(path, contents, budget, depth)
    else:  # arrays, or lists of plain values
        yield path, contents


def _leaves_of_lists(path: str, lists: list[Any], budget: Budget, depth: int) -> Iterator[tuple[str, list[object]]]:
    """Walks into lists or tuples, whose items are either batches or fields. Fields are named by their positions."""
    if _are_batches(lists[0]):
        budget.spend(sum(map(len, lists)), depth)  # before they are joined, since the result may be huge
        all_batches = [batch for batches in lists for batch in batches]
        yield from leaves(path, all_batches, budget, depth + 1)
    else:
        for position in range(min(map(len, lists))):
            field_in_each = [fields[position] for fields in lists]
            yield from leaves(_child_path(path, position), field_in_each, budget, depth + 1)


def as_nested_lists(value: object, budget: Budget, depth: int = 0) -> object:
    """Copies nested lists and tuples of numbers and text. Any other item becomes bytes, which no array accepts."""
    budget.spend(1, depth)
    if isinstance(value, list) or type(value) is tuple:  # a Tensor is a named tuple, and must not count
        return [as_nested_lists(item, budget, depth + 1) for item in value]
    return value if isinstance(value, str | int | float | None) else b"an object"


def _child_path(path: str, key: object) -> str:
    return f"{path}.{key}".removeprefix(".")


def _is_a_list_of_arrays(items: Sequence[Any]) -> bool:
    """Tells a list or tuple with arrays in it from one of plain values, which is itself one array."""
    return bool(items) and isinstance(items[0], Tensor | Instance | dict | tuple | list) and _holds_arrays(items)


def _holds_arrays(value: Any, depth: int = 0) -> bool:
    """Says whether there is a tensor, an object or a dict among the first items of nested lists."""
    if isinstance(value, Tensor | Instance | dict):
        return True
    if not isinstance(value, list | tuple) or depth >= _GLANCE_DEPTH:
        return False
    return any(_holds_arrays(item, depth + 1) for item in value[:_GLANCE_ITEMS])


def _are_batches(items: Sequence[Any]) -> bool:
    """Says whether the items are batches, which are all alike, and not fields such as (logits, labels)."""
    if isinstance(items, tuple) and len(items) <= _MOST_FIELDS:  # a short tuple always holds fields
        return False
    return len(set(map(_batch_signature, items[:_MOST_FIELDS]))) == 1  # the first few are enough to tell


def _batch_signature(value: object) -> object:
    """Returns what all batches have in common: a tensor's rank and dtype, a NumPy array's rank, or else the type."""
    if isinstance(value, Tensor):
        return len(value.shape), value.storage.kind
    if not isinstance(value, Instance):
        return type(value)
    match value.state:
        case (_version, tuple() as shape, _dtype, _is_fortran, _data):  # how NumPy pickles an array
            return len(shape)
    return None  # all other objects count as alike
