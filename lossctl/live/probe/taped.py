"""A node as the probe holds it, with what only makes sense inside the script's process."""

from __future__ import annotations

from itertools import count
from typing import Any

from .nodes import Node, Site
from .tensors import (
    Tensor,
    dtype_of,
    gradient_function,
    has_gradient,
    has_memory,
    is_dense,
    lowest_and_highest,
    sample_of,
    version_of,
)

MOST_TOKENS = 1 << 18
_SAMPLE = 256  # values of a tensor of floats, which is enough to tell the range of labels
_numbers = count(1)


class TapedNode(Node):
    function: Any = None  # that made it
    device: Any = None
    version = 0  # of the tensor, which an in-place call raises
    edge: tuple[int, int] | None = None  # its place in autograd's graph: a sequence number, and which result
    kept_tensor: Tensor = None  # for a while, if it has no gradient. Of a large one, a sample
    overwritten_at: Site | None = None
    is_written = has_a_differentiable_use = was_read = False
    _extremes: tuple[Tensor, ...] | None = None  # with the mean, where that is taken

    def __init__(self, name: str, site: Site, batch: int, operands: list[TapedNode]) -> None:
        super().__init__(next(_numbers))
        self.name, self.site, self.batch, self.operands = name, site, batch, operands
        self.is_from_the_model = any(operand.is_from_the_model for operand in operands)

    @classmethod
    def of_number(cls, name: str, value: float, site: Site, batch: int, operands: list[TapedNode]) -> TapedNode:
        """Makes the node of a Python number."""
        node = cls(name, site, batch, operands)
        node.value_range, node.mean, node.dtype = (value, value), value, "float"
        return node

    def describe(self, tensor: Tensor) -> TapedNode:
        """Fills in a tensor's dtype, shape, layout and place in autograd's graph, and returns the node."""
        self.dtype, self.device, self.version = dtype_of(tensor), tensor.device, version_of(tensor)
        self.has_gradient = has_gradient(tensor)
        self.is_from_the_model = self.is_from_the_model or self.has_gradient
        if not tensor.is_nested:
            self.shape = tuple(tensor.shape)
        if is_dense(tensor):
            self.offset_and_strides = (tensor.storage_offset(), *tensor.stride())
        if (grad_fn := gradient_function(tensor)) is not None:
            self.edge = grad_fn._sequence_nr(), tensor.output_nr
        return self

    def measure(self, tensor: Tensor) -> None:
        """Takes the tensor's range. A GPU's answer is not waited for until it is needed."""
        if self.offset_and_strides and self.size:
            self._extremes = lowest_and_highest(tensor)
            if self.has_gradient and self.size > 1 and self.has_one_value_a_row:
                self._extremes += (tensor.detach().mean(),)
            if tensor.is_cpu:
                self._read_range()

    def share_range(self, other: TapedNode) -> None:
        self.value_range, self.mean, self._extremes = other.value_range, other.mean, other._extremes

    def _read_range(self) -> None:
        """Reads the range and the mean that `measure` has asked for as numbers, which waits for a GPU."""
        if self._extremes is not None:
            low, high, *mean = map(float, self._extremes)
            self.value_range, self._extremes = (low, high), None
            if self.size == 1:
                self.mean = low
            else:
                self.mean = mean[0] if mean else None

    @property
    def value(self) -> float:
        """The value of a scalar, or the mean of one value a row."""
        self._read_range()
        return float("nan") if self.mean is None else self.mean

    def unchanged_tensor(self) -> Tensor | None:
        """Returns the tensor, if it is kept whole and nothing has changed it."""
        tensor = self.kept_tensor
        is_whole = tensor is not None and tuple(tensor.shape) == self.shape
        return tensor if is_whole and version_of(tensor) == self.version and has_memory(tensor) else None

    def read_values(self) -> None:
        """Fills in the range and the values that are to be written: a sample of floats, or all the whole numbers."""
        self._read_range()
        whole = self.unchanged_tensor()
        if whole is None:
            is_a_sample = self.kept_tensor is not None and tuple(self.kept_tensor.shape) != self.shape
            self.values = self.kept_tensor.tolist() if is_a_sample and self.is_float else None
        elif self.is_float:
            self.values = sample_of(whole, _SAMPLE).tolist()
        elif self.dtype != "bool" and self.size <= MOST_TOKENS:
            self.values = whole.tolist()

    def keep(self, tensor: Tensor, whole: bool) -> None:
        self.kept_tensor = tensor.detach() if whole else sample_of(tensor, _SAMPLE)
