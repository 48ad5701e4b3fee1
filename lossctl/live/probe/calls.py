"""The arguments of one call of a loss, and their capture as NPY files."""

from __future__ import annotations

import inspect
import os
import warnings
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

from .events import LossCall, Place
from .operations import CLASS_LOSSES, IGNORE_INDEX
from .tensors import Tensor, dtype_of, first_true, plain_tensor, save, torch, window

_WEIGHTS = ("weight", "pos_weight")
_signature = cache(inspect.signature)


class LossArguments:
    """The arguments of one call of a loss of torch.nn.functional, by their names."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self.function, self.name, self._args, self._keywords = function, function.__name__, args, keywords
        self.pred: Tensor = args[0] if args else keywords.get(next(iter(_signature(function).parameters)))
        self.saved_bytes = 0

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """Each argument that is not None, with the deprecated `size_average` and `reduce` as a `reduction`."""
        bound = _signature(self.function).bind(*self._args, **self._keywords).arguments
        legacy = bound.pop("size_average", None), bound.pop("reduce", None)
        if legacy != (None, None):
            bound["reduction"] = torch.nn._reduction.legacy_get_string(*legacy, emit_warning=False)
        if bound.get("reduction") == "elementwise_mean":
            bound["reduction"] = "mean"
        return {name: value for name, value in bound.items() if value is not None}

    @cached_property
    def operands(self) -> list[str]:
        """The names of the required arguments, such as "input" and "target"."""
        parameters = _signature(self.function).parameters.values()
        return [parameter.name for parameter in parameters if parameter.default is parameter.empty]

    @property
    def _class_axis(self) -> int | None:
        """The axis of the predictions that a sample must keep whole."""
        if self.name in CLASS_LOSSES:
            return 1
        return self.pred.dim() - 1 if self.pred.dim() > 1 else None

    def kind(self) -> tuple[object, ...]:
        """Returns what calls must share to be judged as one input: the rank, the classes, and whether they train."""
        axis = self._class_axis
        classes = () if axis is None else self.pred.shape[axis : axis + 1]
        return self.pred.dim(), classes, self.pred.requires_grad

    def _stray_labels(self) -> Tensor | None:
        """Returns a mask of the class indices that are out of range, or None if the labels are no class indices."""
        labels = self.arguments.get("target")
        if self.name not in CLASS_LOSSES or not torch.is_tensor(labels) or self.pred.dim() < 2:
            return None
        labels = plain_tensor(labels)
        if labels.is_floating_point() or labels.shape != self.pred.shape[:1] + self.pred.shape[2:]:
            return None
        return self._are_stray(labels)

    def trips_an_assert(self) -> bool:
        """Says whether a GPU's kernel would assert on these values. That ends all access to the tensors."""
        if self.name == "binary_cross_entropy":
            pred, labels = (plain_tensor(self.arguments[name]) for name in self.operands)
            return not (_are_probabilities(pred) & _are_probabilities(labels).to(pred.device))
        if self.name not in (*CLASS_LOSSES, "multi_margin_loss"):
            return False
        labels = self.arguments.get("target")
        if not isinstance(labels, torch.Tensor) or not self.pred.dim() or labels.is_floating_point():
            return False
        return bool(self._are_stray(plain_tensor(labels)).any())

    def _are_stray(self, labels: Tensor) -> Tensor:
        """Returns a mask of the labels that are neither a class nor ignored."""
        labels = labels.long()  # in uint8, 256 classes would be none
        classes = self.pred.shape[1 if self.pred.dim() > 1 else 0]
        outside = (labels < 0) | (labels >= classes)
        return outside & self._are_counted(labels) if self.name in CLASS_LOSSES else outside

    def _are_counted(self, labels: Tensor) -> Tensor:
        return labels != self.arguments.get("ignore_index", IGNORE_INDEX)

    def capture(self, place: Place, batch: int, folder: str, number: int, values: int, is_fault: bool) -> LossCall:
        """Describes the call, and saves about that many of its values in the folder, under that number."""
        given = self.arguments
        tensors = {name: plain_tensor(given[name]) for name in given if name in (*self.operands, *_WEIGHTS)}
        options = {name: _as_python(value) for name, value in given.items() if name not in tensors}
        shapes = tuple(tuple(tensors[name].shape) for name in self.operands)
        dtypes = tuple(dtype_of(tensors[name]) for name in self.operands)
        call = LossCall(place, batch, shapes, dtypes, options, folder, is_fault=is_fault)

        class_axis = self._class_axis
        if sequences := self._sequences(tensors):
            tensors, class_axis, call = sequences, 2, call._replace(unflattened=True)
        if self.pred.numel() > values and self.name != "ctc_loss":
            has_class_weights = "weight" in tensors and self.name in CLASS_LOSSES
            kept_whole = {"weight": tensors.pop("weight")} if has_class_weights else {}
            tensors, start = window(tensors, class_axis, self._focus(tensors, class_axis, is_fault), values)
            tensors.update(kept_whole)
            call = call._replace(sample_start=tuple(start), value=self._value_of(tensors, call))
        if max(tensor.numel() for tensor in tensors.values()) > 2 * values:  # no window was small enough
            return call

        os.makedirs(folder, exist_ok=True)
        files = {name: f"{name}-{number}.npy" for name in tensors}
        self.saved_bytes = sum(save(tensor, os.path.join(folder, files[name])) for name, tensor in tensors.items())
        operands = tuple(files.pop(name) for name in self.operands)
        return call._replace(operands=operands, weights=tuple(files.items()))

    def _sequences(self, tensors: dict[str, Tensor]) -> dict[str, Tensor] | None:
        """Returns the tensors as they were before a `view(-1, C)`, if any, since padding shows only in sequences."""
        shape_before: Any = getattr(self.pred.grad_fn, "_saved_self_sym_sizes", ())
        if self.name not in CLASS_LOSSES or len(shape_before) != 3:
            return None
        batch, time, classes = shape_before
        if self.pred.shape != (batch * time, classes) or tensors["target"].shape != (batch * time,):
            return None
        return {
            **tensors,
            "input": tensors["input"].reshape(shape_before),
            "target": tensors["target"].reshape(batch, time),
        }

    def _focus(self, tensors: dict[str, Tensor], class_axis: int | None, is_fault: bool) -> list[int]:
        """Returns the index in the predictions where a sample should start: at whatever is wrong, if anything is."""
        pred, labels = (tensors[name] for name in self.operands[:2])
        stray = self._stray_labels()
        if stray is None:  # the labels are no class indices
            not_finite = [~tensor.isfinite() for tensor in (pred, labels) if is_fault and tensor.shape == pred.shape]
            return _first_marked(not_finite, pred.dim())
        are_counted = self._are_counted(labels)
        masks = [stray.reshape(labels.shape)]
        if is_fault:
            masks.append(~pred.amax(class_axis).isfinite() & are_counted)
        masks.append(are_counted)  # a sample of ignored rows would show nothing
        row = _first_marked(masks, labels.dim())
        return [*row[:class_axis], 0, *row[class_axis:]]

    def _value_of(self, tensors: dict[str, Tensor], call: LossCall) -> float | None:
        """Returns PyTorch's loss on a sample. It is taken on the CPU, where a stray label is only an exception."""
        sample = {}
        for name, tensor in tensors.items():
            is_half_precision = tensor.is_floating_point() and tensor.element_size() < 4
            sample[name] = tensor.cpu().float() if is_half_precision else tensor.cpu()
        if call.unflattened:
            sample.update(input=sample["input"].flatten(0, 1), target=sample["target"].flatten())
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return float(self.function(**sample, **call.options).mean())
        except (RuntimeError, ValueError, IndexError):
            return None


def _first_marked(masks: list[Tensor], rank: int) -> list[int]:
    """Returns the index of the first true value in the first mask that has one, or else all zeros."""
    return next(filter(None, map(first_true, masks)), [0] * rank)


def _are_probabilities(tensor: Tensor) -> Tensor:
    return ((tensor >= 0) & (tensor <= 1)).all()


def _as_python(option: Any) -> object:
    """Returns an option as a plain number. PyTorch also takes a tensor of one value, or a NumPy scalar."""
    return option.item() if hasattr(option, "item") else option
