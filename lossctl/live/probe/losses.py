"""Records the calls of torch.nn's losses: the first few of each place, and the first that goes wrong."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from .calls import LossArguments
from .events import LossCall, Place
from .graph import LOSS_SLOT, Graph
from .recorder import FIRST_BATCHES, Recorder
from .tensors import Tensor, first_line, is_on_a_gpu, plain_tensor, torch

FIRST_VALUES, LATER_VALUES = 1 << 24, 1 << 20  # that are saved of a place's first call, and of each later one
DISK_BYTES = 256 << 20  # of a process. Beyond it, only a call that goes wrong is still saved
_BYTES_FOR_A_VALUE = 32  # of the predictions, with room for the labels and weights that go with it
_FEWEST_FIRST_VALUES = 1 << 16  # that are saved of a first call even beyond that
_MOST_KINDS = 4  # at one place
_MOST_FAULTS = 3
_TAPED_CALLS = 2  # of each kind, that are written with all that led to them


class Pending(NamedTuple):
    """A call of a loss that is about to be made. `captured` is None if its values have not been saved."""

    place: Place
    arguments: LossArguments
    captured: LossCall | None


class Losses:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._kinds: dict[int, dict[object, int]] = {}  # how many calls of each kind have been captured, by slot
        self._taped: Counter[str] = Counter()  # by folder
        self._failed: set[int] = set()
        self._bytes = 0
        self._suspect: Pending | None = None  # a call with values that are not finite, which the script may yet mask

    def before(self, function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Pending | None:
        """Counts a call of a loss and, if it is one of the first of its kind, saves its tensors.

        Returns None if nothing more is to be done about the call.
        """
        arguments = LossArguments(function, args, keywords)
        if not torch.is_tensor(arguments.pred) or not (place := self._recorder.place(arguments.name)):
            return None
        if self._recorder.log.count(place.slot) <= _TAPED_CALLS:
            self._recorder.wake()
        pending = Pending(place, arguments, None)
        kinds, kind = self._kinds.setdefault(place.slot, {}), arguments.kind()
        if len(kinds) < _MOST_KINDS:
            kinds.setdefault(kind, 0)
        calls_saved = kinds.get(kind, FIRST_BATCHES)  # a kind too many is treated like one that has had its turn
        if calls_saved >= FIRST_BATCHES:
            return None if is_on_a_gpu(arguments.pred) else pending  # reading its value would wait for the GPU
        if is_on_a_gpu(arguments.pred) and arguments.trips_an_assert():
            self._record_fault(pending, raised="a value is out of range", value=None)
            self._recorder.log.has_complained = True  # whatever fails from here on is the assert's echo
            return None

        kinds[kind] += 1
        affordable = max((DISK_BYTES - self._bytes) // _BYTES_FOR_A_VALUE, 0)
        is_first = calls_saved == 0
        values = min(FIRST_VALUES, max(affordable, _FEWEST_FIRST_VALUES)) if is_first else min(LATER_VALUES, affordable)
        folder = self._folder(place, list(kinds).index(kind))
        captured = arguments.capture(place, self._recorder.batch, folder, calls_saved + 1, values, is_fault=False)
        self._bytes += arguments.saved_bytes
        return pending._replace(captured=captured)

    def after(self, pending: Pending, result: Tensor) -> None:
        """Writes a call of a loss down with its value, or as a fault if that is not finite."""
        place, call, recorder = pending.place, pending.captured, self._recorder
        if result.grad_fn is not None:  # so that a backward pass knows which losses it goes through
            result.grad_fn.metadata[LOSS_SLOT] = place.slot
        value = _mean_of(result)
        if not math.isfinite(value):
            if result.dim():  # it is unreduced, and the script may yet mask those values
                self._suspect = pending
            else:
                self._record_fault(pending, raised=None, value=value)
                recorder.finiteness.check_loss(place, recorder.batch, result, value, recorder.tape.find(result))
        elif call:
            if not call.sample_start:  # a sample has a value of its own
                call = call._replace(value=value)
            recorder.log.write(self._with_its_nodes(call, result))

    def _with_its_nodes(self, call: LossCall, result: Tensor) -> LossCall:
        """Adds the tape's nodes to the first few taped calls of each kind, and logs all that led to them."""
        recorder = self._recorder
        node = recorder.tape.find(result) if self._taped[call.folder] < _TAPED_CALLS else None
        if node is None:
            return call
        self._taped[call.folder] += 1
        recorder.log.add_history(node)
        recorder.finiteness.remember_graph(call.place, Graph([result], node))
        return call._replace(nodes=tuple(node.operands), result=node)

    def after_error(self, pending: Pending, error: Exception) -> None:
        self._record_fault(pending, raised=first_line(error), value=None)

    def check_suspect(self, total: Tensor) -> None:
        """Records the last unreduced loss that was not finite as a fault, if it has spoilt this total too."""
        suspect, self._suspect = self._suspect, None
        if suspect and total.numel() == 1 and not math.isfinite(value := total.item()):
            self._record_fault(suspect, raised=None, value=value)

    def _record_fault(self, pending: Pending, raised: str | None, value: float | None) -> None:
        """Saves and writes down a call that has raised or is not finite, once for each place."""
        place, arguments, _ = pending
        if place.slot in self._failed or len(self._failed) >= _MOST_FAULTS:
            return
        self._failed.add(place.slot)
        recorder, folder = self._recorder, self._folder(place, "fault")
        call = arguments.capture(place, recorder.batch, folder, 1, FIRST_VALUES // 2, is_fault=True)
        given = [arguments.arguments[name] for name in arguments.operands]
        tensors = [operand for operand in given if torch.is_tensor(operand)] if recorder.is_taping else []
        nodes = tuple(recorder.tape.node_of(tensor, place.site) for tensor in tensors)
        for node in nodes:
            recorder.log.add_history(node)
        recorder.log.write(call._replace(raised=raised, value=call.value if call.sample_start else value, nodes=nodes))

    def _folder(self, place: Place, kind: object) -> str:
        return os.path.join(self._recorder.folder, f"{self._recorder.log.name}-{place.slot}-{kind}")


def _mean_of(losses: Tensor) -> float:
    if not losses.numel():
        return 0.0
    return float((plain_tensor(losses).double().mean() if losses.dim() else losses).item())
