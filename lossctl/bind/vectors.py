"""Tells a saved list with one vector for each sample from a list of batches with one number for each sample.

A reader joins either kind end to end. Only the loss and the other operands can show that the vectors are rows.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from lossctl.core.arrays import Shape
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.losses.record import ReducedAxes
from lossctl.read.batches import stacked
from lossctl.read.container import UNUSABLE, Arrays, Container, LazyArray
from lossctl.read.names import Meaning, meaning_of
from lossctl.read.operand import Operand
from lossctl.request import Request

Lists = Mapping[str, Sequence[LazyArray]]  # the vectors of each field

_VECTORS_TRIED = 20  # batches will not sum to 1 this many times by chance
_SUM_TOLERANCE = 0.02  # allows for probabilities in bfloat16


def with_vectors_as_rows(request: Request, containers: Sequence[Container]) -> list[Container]:
    """Returns the operands' containers, with their lists of vectors stacked if each vector is a sample."""
    # Only the longest lists can have a vector for each sample.
    count = max(len(pieces) for container in containers for pieces in container.pieces.values())
    lists = [_vector_lists(container, count) for container in containers]
    if any(lists) and _are_samples(request, containers, lists):
        return list(map(_stacked, containers, lists))
    if _needs_rows(request):
        _require_no_ragged_vectors(predictions=containers[0])
    return list(containers)


def _vector_lists(container: Container, count: int) -> Lists:
    """Returns the fields that were saved as lists of that many vectors, all of one length."""
    lists = {}
    for key, pieces in container.pieces.items():
        shape = pieces[0].shape
        is_a_vector = len(shape) == 1 and shape[0] > 1
        if is_a_vector and len(pieces) == count and all(piece.shape == shape for piece in pieces):
            lists[key] = pieces
    return lists


def _are_samples(request: Request, containers: Sequence[Container], lists: Sequence[Lists]) -> bool:
    """Says whether each vector is one sample, and not a batch. `lists` has each container's lists of vectors."""
    vectors = [(key, pieces) for fields in lists for key, pieces in fields.items()]
    others = [other for container, fields in zip(containers, lists) for other in _other_shapes(container, fields)]
    by_shapes = _are_samples_by_shapes(vectors, others)
    if by_shapes is not None:
        return by_shapes

    if all(map(_are_labels, lists[0])):
        return False  # the predictions are no list of vectors, so the labels' vectors are batches
    if request.loss.takes_indices and any(_are_labels(key) and not _sum_to_one(pieces) for key, pieces in vectors):
        return False  # a vector of class indices is a batch
    return _needs_rows(request) or any(_sum_to_one(pieces) for _, pieces in vectors)


def _are_samples_by_shapes(
    vectors: list[tuple[str, Sequence[LazyArray]]], others: list[tuple[str, Shape]]
) -> bool | None:
    """Returns True if the other arrays have a row for each vector, False if one for each number, and else None.

    `vectors` has the key and the vectors of each list, and `others` the key and the shape of each other array.
    """
    _, pieces = vectors[0]
    count, length = len(pieces), pieces[0].shape[0]
    if any(shape == (count, length) for _, shape in others):
        return True
    if any(len(shape) > 1 and shape[0] == count * length for _, shape in others):
        return False
    is_a_lone_pair = len(vectors) == len(others) == 1  # then the other array is taken for the labels, whatever its key
    labels = [shape for key, shape in others if _are_labels(key) or is_a_lone_pair]
    if (count * length,) in labels:
        return False
    return True if (count,) in labels else None


def _are_labels(key: str) -> bool:
    return meaning_of(key) is Meaning.LABEL


def _other_shapes(container: Container, lists: Lists) -> list[tuple[str, Shape]]:
    """Returns the keys and shapes of the arrays beside the lists. A table's length is not known yet."""
    if not isinstance(container, Arrays):
        return []
    return [(key, member.shape) for key, member in zip(container.names, container.members) if key not in lists]


def _needs_rows(request: Request) -> bool:
    """Says whether one long vector would make no sense to the loss."""
    loss, reduction = request.loss, request.reduction
    if loss.shape.reduces in (ReducedAxes.CLASS_AXIS, ReducedAxes.LAST_AXIS):
        return loss.of_one_column is None
    return reduction is not None and (reduction.divides_by_samples or reduction.by_column)


def _sum_to_one(vectors: Sequence[LazyArray]) -> bool:
    """Says whether the vectors are distributions or one-hot labels."""
    if vectors[0].dtype.startswith(("str", "bytes", UNUSABLE)):
        return False
    values = (Operand("", vector.open(), vector.dtype).rows(slice(None)) for vector in vectors[:_VECTORS_TRIED])
    return all(abs(np.sum(vector, dtype=np.float64) - 1) < _SUM_TOLERANCE for vector in values)


def _stacked(container: Container, lists: Lists) -> Container:
    """Returns the container with each of these lists as one array, with a row for each vector."""
    if not lists or not isinstance(container, Arrays):
        return container
    members = dict(zip(container.names, container.members))
    members |= {key: stacked(f"{key or 'the list'} in {container.name}", pieces) for key, pieces in lists.items()}
    return Arrays(container.name, members.items())


def _require_no_ragged_vectors(predictions: Container) -> None:
    """Stops where the predictions can only be a list of vectors that make no rows."""
    keys = [key for key in predictions.names if not _are_labels(key)]
    pieces = predictions.pieces.get(keys[0], ()) if len(keys) == 1 else ()
    shapes = {piece.shape for piece in pieces}
    if len(shapes) > 1 and all(len(shape) == 1 for shape in shapes):
        message = (
            f"{predictions.name} is a list of vectors of different lengths, and this loss needs rows of one length"
        )
        raise failure(Code.SHAPE_MISMATCH, message)
