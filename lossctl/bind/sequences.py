"""Lists of different lengths, and the masks that go with padded ones."""

import re

from lossctl.bind.columns import Choice, Columns
from lossctl.core.roles import Role
from lossctl.read.container import Container
from lossctl.read.names import Meaning, meaning_of

_MASK = r"(?i)(.*\.)?((attention|attn|loss|labels?|token|valid)_?)?masks?"
_COMPARED_ROWS = 32  # every format's sample has this many, and lengths do not agree so often by chance


def flattened(containers: dict[Role, Container]) -> dict[Role, Container]:
    """Gives each position a row of its own, where predictions and labels are both lists of different lengths."""
    pred, labels = containers[Role.PRED], containers.get(Role.LABELS)
    if labels is None or not pred.list_lengths():
        return containers
    label_lengths = _lengths_of_labels(labels)
    if label_lengths is None:
        return containers
    lists = {container: _lists_of_lengths(container, label_lengths) for container in (pred, labels)}
    if pred is labels and len(lists[pred]) < 2:  # only the labels are such lists
        return containers
    if not lists[pred]:  # none of the predictions' lists has the labels' lengths
        if len(pred.list_lengths()) > 1:  # and it is open which of them are meant
            return containers
        lists[pred] = list(pred.list_lengths())  # the check of the keys will say where the lengths differ
    from lossctl.read.sequences import Sequences

    sequences = {container: Sequences(container, names) for container, names in lists.items()}
    return {role: sequences.get(container, container) for role, container in containers.items()}


def _lengths_of_labels(container: Container) -> list[int] | None:
    """Returns the lengths of the first lists of labels, if they differ. With no name to go by, any such lists count."""
    lengths = container.list_lengths()
    labels = [name for name in container.names if meaning_of(name) is Meaning.LABEL] or list(lengths)
    return next((lengths[name] for name in labels if name in lengths), None)


def _lists_of_lengths(container: Container, wanted: list[int]) -> list[str]:
    """Returns the names of the fields whose first lists have the wanted lengths."""
    by_name = container.list_lengths()
    return [name for name, lengths in by_name.items() if lengths[:_COMPARED_ROWS] == wanted[:_COMPARED_ROWS]]


def unused_mask(columns: Columns, labels: Choice) -> int | None:
    """Returns the position of a mask that stands beside sequences of labels, in their shape, if there is one."""
    label_row_shape = columns.fields[labels[0]].row_shape
    if not label_row_shape:
        return None
    mask_shapes = (label_row_shape, label_row_shape[:-1])  # one-hot labels have an axis more than their mask
    for position, field in enumerate(columns.fields):
        has_their_shape = field.row_shape and field.row_shape in mask_shapes
        if has_their_shape and position not in labels and re.fullmatch(_MASK, field.name):
            return position
    return None
