"""Notices the first loss or gradient that is not finite, in any batch, and finds the operation behind it.

A tape would cost too much for batch 5,000. But autograd saves the operands of nearly every operation that can give a
NaN, and its functions come in the same order in each batch, so a taped batch has their lines.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from .events import NotFinite, Place
from .graph import Function, Graph, functions_behind, saved_names, unpack
from .log import Log
from .nodes import Node, Shape, Span
from .taped import TapedNode
from .tensors import Tensor, is_dense, is_on_a_gpu, lowest_and_highest, torch, version_of

_NEAR = 64  # functions behind the loss, whose operands are kept until its gradient has been seen
_LAYERS = ("Addmm", "Mm", "Convolution", "Embedding")
_LARGEST_ON_A_GPU = 1 << 22  # values in such an operand, since there they are kept for a few batches
_MOST_BATCHES_AHEAD = 4  # of the GPU
_LARGEST_SENTINEL = 1 << 17  # values in a gradient that is checked in every batch


class _Pole(NamedTuple):
    """How to see from a saved tensor that a function has met a point where it or its derivative is not finite."""

    saved_name: str
    value: Any  # a formula on that tensor, which is finite wherever the function's value is
    derivative: Any  # the same for its derivative


_POLES = {
    **dict.fromkeys(("Log", "Log2", "Log10"), _Pole("self", torch.log, torch.reciprocal)),
    "Log1P": _Pole("self", torch.log1p, lambda x: 1 / (1 + x)),
    "Div": _Pole("other", torch.reciprocal, torch.reciprocal),
    "Sqrt": _Pole("result", torch.abs, torch.reciprocal),
    "Std": _Pole("result", torch.abs, torch.abs),
    **dict.fromkeys(("Acos", "Asin"), _Pole("self", torch.acos, lambda x: 1 / (1 - x * x))),
    "Atanh": _Pole("self", torch.atanh, lambda x: 1 / (1 - x * x)),
}


class SavedTensors(NamedTuple):
    """What one function of the graph has saved."""

    position: int  # in the graph's order
    sequence: int  # in the order of the calls
    name: str
    tensors: dict[str, tuple[Tensor, int]]  # each with its version
    exponent: float | None
    is_empty: bool  # it is the mean of no values


class _Reading(NamedTuple):
    """A pass whose loss and gradient are on their way from the device."""

    place: Place
    batch: int
    numbers: Tensor  # the loss, and the sum of each gradient that is checked
    arrival: Any  # a CUDA event
    saved: list[SavedTensors]


class Finiteness:
    """Checks each loss and each gradient, and reports the first of either that is not finite."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._taped_graphs: dict[int, list[tuple[str, Node | None]]] = {}  # each function's name and node, by slot
        self._sentinels: dict[int, list[Tensor]] = {}  # the parameters whose gradients are checked in every batch
        self._totals: dict[int, list[float]] = {}
        self._readings: deque[_Reading] = deque()
        self._has_reported_a_loss = self._has_reported_a_gradient = False
        self.is_scaled = False  # a GradScaler's gradients overflow on purpose

    def remember_graph(self, place: Place, graph: Graph) -> None:
        """Remembers a place's taped graph, whose nodes give the lines of the same functions in its untaped batches."""
        self._taped_graphs[place.slot] = [(_name(function), graph.node_of(function)) for function in graph.functions]
        small = [leaf for leaf in graph.leaves if leaf.numel() <= _LARGEST_SENTINEL and is_dense(leaf)]
        self._sentinels[place.slot] = small[:1] + small[-1:]  # a NaN spreads from the last layer to the first

    def check_loss(self, place: Place, batch: int, loss: Tensor, value: float, node: TapedNode | None) -> None:
        """Reports a loss that is not finite, while its graph is still there."""
        if math.isfinite(value):
            self._remember_total(place, value)
        elif self.is_scaled and node is None and math.isinf(value):  # only the scaled loss may have overflowed
            return
        elif not self._has_reported_a_loss:
            saved = [] if node else _saved_tensors(enumerate(functions_behind(loss.grad_fn)))
            self._report_loss(place, batch, value, saved, node, loss)

    def _remember_total(self, place: Place, value: float) -> None:
        """Keeps a place's first total and its last three, which show whether it was diverging."""
        totals = self._totals.setdefault(place.slot, [])
        totals.append(value)
        del totals[1:-3]

    def keep_operands(self, loss: Tensor, graph: Graph | None) -> list[SavedTensors]:
        """Returns what is saved near the loss and, given its whole graph, at each pole. The pass will free it."""
        if self._has_reported_a_loss or self._has_reported_a_gradient:
            return []
        functions = graph.functions if graph else list(islice(functions_behind(loss.grad_fn), _NEAR))
        near = set(islice(functions_behind(loss.grad_fn, lambda function: _name(function) in _LAYERS), _NEAR))
        chosen = ((index, node) for index, node in enumerate(functions) if node in near or _has_a_pole(node))
        return _saved_tensors(chosen, _LARGEST_ON_A_GPU if is_on_a_gpu(loss) else math.inf)

    def check_gradient(
        self, place: Place, batch: int, value: float, is_finite: bool, saved: list[SavedTensors]
    ) -> None:
        """Reports the first gradient that is not finite although its loss, `value`, is."""
        if is_finite or not math.isfinite(value) or self._has_reported_a_loss or self._has_reported_a_gradient:
            return
        culprit = _first_with_no_derivative(saved)
        # Under a GradScaler, only a pole tells a mistake from an overflow.
        if self.is_scaled and not (culprit and culprit.name in (*_POLES, "Pow")):
            return
        self._has_reported_a_gradient = True
        event = NotFinite(place, batch, value, loss=None, earlier=tuple(self._totals.get(place.slot, ())))
        self._write(event._replace(is_masked=bool(culprit and _is_masked(culprit))), culprit)

    def check_later(self, place: Place, batch: int, loss: Tensor, saved: list[SavedTensors]) -> None:
        """Checks an untaped pass, by its loss and two small gradients. A GPU is not waited for."""
        gradients = [leaf.grad for leaf in self._sentinels.get(place.slot, ()) if leaf.grad is not None]
        dense = (grad for grad in gradients if grad.device == loss.device and not grad.is_sparse)
        sums = [grad.sum(dtype=torch.float32) for grad in dense]
        if not is_on_a_gpu(loss):
            self.check_gradient(place, batch, loss.item(), all(math.isfinite(total.item()) for total in sums), saved)
            return
        numbers = torch.stack([loss.detach().float().reshape(()), *sums]).to("cpu", non_blocking=True)
        arrival = torch.cuda.current_stream(loss.device).record_event()
        self._readings.append(_Reading(place, batch, numbers, arrival, saved))
        self.check_readings(_MOST_BATCHES_AHEAD)

    def check_readings(self, most_waiting: int = 0) -> None:
        """Checks the losses and gradients that have arrived from the GPU, and waits for more if too many have not."""
        while self._readings:
            oldest = self._readings[0]
            if len(self._readings) <= most_waiting and not oldest.arrival.query():
                return
            self._readings.popleft()
            oldest.arrival.synchronize()
            value, *gradient_sums = oldest.numbers.tolist()
            if math.isfinite(value):
                self._remember_total(oldest.place, value)
                is_finite = all(map(math.isfinite, gradient_sums))
                self.check_gradient(oldest.place, oldest.batch, value, is_finite, oldest.saved)
            elif not self._has_reported_a_loss:
                self._report_loss(oldest.place, oldest.batch, value, oldest.saved, node=None, loss=None)

    def _report_loss(
        self,
        place: Place,
        batch: int,
        value: float,
        saved: list[SavedTensors],
        node: TapedNode | None,
        loss: Tensor | None,
    ) -> None:
        """Writes down a loss that is not finite, with its tape if it has a `node`, or else by what is `saved`."""
        self._has_reported_a_loss = True
        if node and loss is not None:
            _measure_parameters(Graph([loss], node))
            self._log.add_history(node, whole=True)
        culprit = _first_with_no_value(saved)
        event = NotFinite(place, batch, value, loss=node, earlier=tuple(self._totals.get(place.slot, ())))
        self._write(event._replace(comes_in=bool(culprit and _has_a_bad_operand(culprit))), culprit)

    def _write(self, event: NotFinite, culprit: SavedTensors | None) -> None:
        """Writes an event with the function that is to blame, if any: its name, its taped node and its operands."""
        if culprit:
            taped_graph = self._taped_graphs.get(event.place.slot, [])
            name, node = taped_graph[culprit.position] if culprit.position < len(taped_graph) else ("", None)
            node = node if name == culprit.name else None  # this batch's graph may be another
            if node:
                self._log.add_history(node)
            operands = tuple((key, *_described(tensor)) for key, tensor in _intact(culprit).items())
            event = event._replace(operation=culprit.name.lower(), node=node, operands=operands)
        self._log.write(event)


def _name(function: Function) -> str:
    """Returns "Log" for a LogBackward0."""
    return str(function.name().rpartition("Backward")[0])


def _has_a_pole(function: Function) -> bool:
    name = _name(function)
    return name in _POLES or (name == "Pow" and (_exponent(function) or 1) < 1)


def _exponent(function: Function) -> float | None:
    return function._saved_exponent if function.name() == "PowBackward0" else None


def _saved_tensors(functions: Iterable[tuple[int, Function]], largest: float = math.inf) -> list[SavedTensors]:
    """Collects the tensors of floats that each function has saved. Each comes with its position."""
    collected = []
    for position, function in functions:
        tensors = {}
        for name in saved_names(function):
            with suppress(RuntimeError):
                tensor = unpack(function, name)
                if tensor is not None and tensor.is_floating_point() and 0 < tensor.numel() <= largest:
                    tensors[name] = tensor, version_of(tensor)
        is_empty = _name(function) == "Mean" and 0 in getattr(function, "_saved_self_sym_sizes", ())
        if tensors or is_empty:
            collected.append(
                SavedTensors(position, function._sequence_nr(), _name(function), tensors, _exponent(function), is_empty)
            )
    return collected


def _intact(saved: SavedTensors) -> dict[str, Tensor]:
    """Leaves out the tensors that have changed since, as a parameter has after the optimiser's step."""
    tensors = saved.tensors.items()
    return {name: tensor for name, (tensor, version) in tensors if version_of(tensor) == version and is_dense(tensor)}


def _described(tensor: Tensor) -> tuple[Shape, Span]:
    low, high = lowest_and_highest(tensor)
    return tuple(tensor.shape), (float(low), float(high))


def _has_nan_or_inf(tensor: Tensor) -> bool:
    """Says whether a tensor has a NaN or +inf. A mask's -inf is meant."""
    _, highest = lowest_and_highest(tensor)
    return not float(highest) < math.inf


def _has_a_bad_operand(saved: SavedTensors) -> bool:
    return any(_has_nan_or_inf(tensor) for name, tensor in _intact(saved).items() if not name.startswith("result"))


def _is_at_a_pole(saved: SavedTensors, derivative: bool) -> bool:
    """Says whether a function's value or, with `derivative`, its derivative is not finite on what it has saved."""
    tensors = _intact(saved)
    if saved.exponent is not None and "self" in tensors:
        exponent = saved.exponent - 1 if derivative else saved.exponent
        return not tensors["self"].pow(exponent).isfinite().all()
    pole = _POLES.get(saved.name)
    if pole is None or pole.saved_name not in tensors:
        return False
    formula = pole.derivative if derivative else pole.value
    return not formula(tensors[pole.saved_name]).isfinite().all()


def _first_with_no_value(functions: list[SavedTensors]) -> SavedTensors | None:
    """Returns the earliest function that took or gave a value which is not finite."""
    for saved in sorted(functions, key=lambda saved: saved.sequence):
        has_a_bad_tensor = any(map(_has_nan_or_inf, _intact(saved).values()))
        if saved.is_empty or has_a_bad_tensor or _is_at_a_pole(saved, derivative=False):
            return saved
    return None


def _is_masked(saved: SavedTensors) -> bool:
    """Says whether a function behind a finite loss has saved values that are not finite, and so masked.

    Their gradient is then 0 times NaN. A softmax's -inf does no such harm.
    """
    return "Softmax" not in saved.name and not all(tensor.isfinite().all() for tensor in _intact(saved).values())


def _first_with_no_derivative(functions: list[SavedTensors]) -> SavedTensors | None:
    """Returns the earliest function whose gradient cannot be finite."""
    for saved in sorted(functions, key=lambda saved: saved.sequence):
        if _is_masked(saved) or _is_at_a_pole(saved, derivative=True):
            return saved
    return None


def _measure_parameters(graph: Graph) -> None:
    """Takes the ranges of the parameters, which the tape leaves out."""
    leaves = {id(leaf): leaf for leaf in graph.leaves}
    for node in graph.nodes:
        for operand in node.operands:
            if operand.name == "parameter" and operand.parameter_id in leaves:
                operand.is_written = False
                operand.measure(leaves[operand.parameter_id])
