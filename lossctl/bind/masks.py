"""Turns segmentations that are channels-last, or maps of class indices, into (samples, classes, places…)."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from lossctl.bind.binding import Binding
from lossctl.core.arrays import Array, Index
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.options import MaskLayout
from lossctl.core.roles import Role
from lossctl.core.stored import tiles
from lossctl.read.operand import Operand, Stream
from lossctl.request import Request

_VOID = 255  # it marks a position with no label, and would make 256 classes
_SCANNED_VALUES = 1 << 20


class _Converted(Stream):
    """An operand whose samples are converted as they are read. With `is_single`, all of it is one sample."""

    def __init__(self, operand: Operand, convert: Callable[[Array], Array], is_single: bool) -> None:
        self._operand, self._convert, self._is_single = operand, convert, is_single
        samples, *places = (1, *operand.shape) if is_single else operand.shape
        no_samples = convert(np.empty((0, *places)))  # converting none shows a sample's shape, without any reading
        self.shape = (samples, *no_samples.shape[1:])

    def __getitem__(self, index: Index) -> Array:
        samples = self._operand.rows(slice(None))[None] if self._is_single else self._operand.rows(index[0])
        return self._convert(samples)[(slice(None), *index[1:])]

    def peek(self, index: Index) -> Array:
        return self[index]

    def materialized(self) -> Array:
        return self[(slice(None),)]


def with_classes_on_axis_1(request: Request, binding: Binding) -> Binding:
    """Applies --channels-last or --label-maps to the predictions, the labels and the mask."""
    if request.options.grad:
        raise failure(Code.USAGE, "--grad needs probabilities or logits, with the classes on axis 1")
    binding = binding.materialized()
    pred, labels = binding.operands[Role.PRED], binding.operands[Role.LABELS]
    is_single = request.options.layout is MaskLayout.SINGLE or len(pred.shape) < 3
    classes = np.arange(1 + max(map(_highest_class, (pred, labels)))) if request.options.label_maps else None
    operands = dict(binding.operands)
    for role, operand in binding.operands.items():
        if role not in (Role.PRED, Role.LABELS, Role.MASK) or not operand.shape:
            continue
        convert: Callable[[Array], Array] = _with_one_channel
        if classes is None and len(operand.shape) == len(pred.shape):
            convert = _channels_first
        elif classes is not None and role is not Role.MASK:
            convert = partial(_one_hot, classes)
        converted = _Converted(operand, convert, is_single)
        operands[role] = replace(operand, values=converted, dtype="", from_table=False, line=None)
    return binding._replace(operands=operands)


def _with_one_channel(samples: Array) -> Array:
    return samples[:, None]


def _channels_first(samples: Array) -> Array:
    return np.moveaxis(samples, -1, 1)


def _one_hot(classes: Array, label_maps: Array) -> Array:
    return np.asarray(_channels_first(label_maps[..., None] == classes), np.uint8)


def _highest_class(operand: Operand) -> int:
    """Returns the highest class in a label map, and stops if it holds anything but class indices."""
    highest = 0
    for tile in tiles(operand.shape, _SCANNED_VALUES):
        values = operand.read(tile).astype(np.float64)
        if not ((values >= 0) & (values < _VOID) & (values % 1 == 0)).all():
            raise failure(Code.LABEL_RANGE, f"with --label-maps, {operand.name} must hold whole numbers from 0 to 254")
        highest = max(highest, int(values.max(initial=0)))
    return highest
