"""What the parts of the probe share in one process, and the rules for when the tape runs."""

from __future__ import annotations

import weakref
from types import FrameType
from typing import Any

from .crashes import is_of_interest, uncaught
from .events import BATCH_SLOT, Crash, GradientRead, Place, Survival, Unchecked
from .finite import Finiteness
from .log import MOST_PLACES, Log
from .nodes import NOWHERE, Site
from .operations import Kind, traits_of
from .parameters import Parameters
from .sites import Sites, owner_of
from .tape import Call, Tape
from .tensors import Tensor, first_line, is_dense, tensors_in, torch

FIRST_BATCHES = 20
# A taped call costs about 40 microseconds. These budgets are in calls.
_BUDGET_OF_THE_FIRST_BATCHES = 100_000
_BUDGET_OF_A_SHORT_RUN, _SHORT_RUN = 15_000, 200  # a small script is taped to its end, up to so many batches
_MOST_CALLS_IN_A_BATCH = 200_000
_MOST_IDLE_CALLS = 20_000  # in a row with no gradient, as while data is prepared
_BATCHES_IN_A_ROW = 3  # that are taped, so that each of a GAN's passes is among them
_MOST_CRASHES, _MOST_OPERANDS = 8, 4  # that are written, and of each
_HOOKS = ("register_hook", "retain_grad")
_INSPECTIONS = ("norm", "isfinite", "isnan", "isinf", "max", "min", "mean", "sum", "std", "any", "all", "zero", "repr")


class Recorder:
    """Holds the log and the tape, and decides what is taped. The script is stopped after `last_batch`."""

    def __init__(self, folder: str, last_batch: int | None) -> None:
        self.folder, self._last_batch = folder, last_batch
        self.sites = Sites()
        self.log, self.tape = Log(folder, self.sites), Tape(self.sites)
        self.parameters, self.finiteness = Parameters(self.log), Finiteness(self.log)
        self._places: dict[object, Place] = {}
        self._unchecked: set[object] = set()
        self.is_taping = True
        self.is_in_an_update = False
        self._idle_calls, self._cost_before_this_batch = 0, 0.0
        self._crashes = 0
        self._last_crash: Crash | None = None
        self.cleared_at: Site | None = None  # where gradients were zeroed since the last backward pass
        self._gradients: dict[int, tuple[weakref.ref[Tensor], int]] = {}  # that the script has taken, by address
        self._reads: set[GradientRead] = set()

    @property
    def batch(self) -> int:
        """The number of the batch that is under way. It ends with its backward pass."""
        return self.tape.batch

    def place(self, function: str) -> Place | None:
        """Returns the place from which a function is being called, unless no frame shows it or there are too many."""
        site = self.sites.here()
        key = function, site.number
        if key not in self._places and len(self._places) < MOST_PLACES and site is not NOWHERE:
            self._places[key] = Place(slot=len(self._places) + 1, function=function, site=site)
            self.log.write(self._places[key])
        return self._places.get(key)

    def note_unchecked(self, subject: str, reason: str) -> None:
        """Writes down, once for each site, that something could not be watched."""
        site = self.sites.here()
        if (subject, site.number) not in self._unchecked:
            self._unchecked.add((subject, site.number))
            self.log.write(Unchecked(subject, site, reason))

    def end_batch(self) -> None:
        """Moves on to the next batch, and decides whether to tape it."""
        self.tape.batch += 1
        self.log.count(BATCH_SLOT)
        self.cleared_at = None
        self._idle_calls, self._cost_before_this_batch = 0, self.tape.cost
        was_taping, self.is_taping = self.is_taping, self._is_worth_taping()
        if was_taping and not self.is_taping:
            self.tape.forget()

    def _is_worth_taping(self) -> bool:
        """Says whether to tape this batch.

        The first batches are taped, the last ones before a stop, and a few from each power of 2 on.
        """
        batch, cost = self.batch, self.tape.cost
        if self._last_batch and batch > self._last_batch - _BATCHES_IN_A_ROW:
            return True
        if batch <= FIRST_BATCHES:
            return batch <= _BATCHES_IN_A_ROW or cost < _BUDGET_OF_THE_FIRST_BATCHES
        last_power_of_2 = 1 << (batch.bit_length() - 1)
        is_after_a_doubling = batch - last_power_of_2 < _BATCHES_IN_A_ROW
        return is_after_a_doubling or (batch <= _SHORT_RUN and cost < _BUDGET_OF_A_SHORT_RUN)

    def wake(self) -> None:
        """Tapes from here on, since a loss has turned up that the tape has not seen, as in the first evaluation."""
        self.is_taping, self._idle_calls = True, 0

    # The mode calls the next four.

    def before_call(self, name: str, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Call | None:
        """Starts to tape a call, unless it is an optimiser's own, only prepares data, or is over the budget."""
        if name in _HOOKS:
            self.tape.has_seen_hooks = True
        is_grad_enabled = torch.is_grad_enabled()
        if self.is_in_an_update and not is_grad_enabled:
            return None
        is_preparing_data = self._idle_calls > _MOST_IDLE_CALLS
        if is_preparing_data and not (is_grad_enabled and any(map(_is_the_models, tensors_in(args)))):
            return None
        if self.tape.cost - self._cost_before_this_batch > _MOST_CALLS_IN_A_BATCH:
            return None
        return self.tape.before(name, function, args, keywords)

    def after_call(self, call: Call, result: Any) -> None:
        """Tapes a call's result, and notes a use of gradients, a random initialisation, or a crash that is over."""
        if self._gradients:
            self._note_use_of_gradients(call)
        nodes = self.tape.after(call, result)
        is_training = torch.is_grad_enabled() and any(node.is_from_the_model for node in nodes)
        self._idle_calls = 0 if is_training else self._idle_calls + 1
        traits = traits_of(call.name)
        if traits.is_random and self.batch == 1 and isinstance(result, torch.Tensor):
            self.parameters.note_random(result)
        elif traits.is_random and isinstance(result, torch.nn.Parameter):
            self.parameters.note_initialised(result, call.site)
        if self._last_crash and traits.kind in (Kind.LAYER, Kind.LOSS):  # the model runs again
            self._last_crash = None
            self.log.write(Survival())

    def after_error(self, call: Call, error: Exception) -> None:
        """Writes down a call that has raised. The script may yet catch the exception."""
        if is_of_interest(error) and call.operands and self._crashes < _MOST_CRASHES:
            self._crashes += 1
            operands = tuple(call.operands[:_MOST_OPERANDS])
            self._write_crash(Crash(call.name, call.site, self.batch, first_line(error), operands, is_fatal=False))

    def on_gradient_access(self, tensor: Tensor, caller: FrameType) -> None:
        """Notes that `.grad` is being read, unless that is only to clear it, clip it or step with it."""
        if caller.f_code.co_name == "zero_grad":
            self.cleared_at = self.cleared_at or self.sites.here()
        elif owner_of(caller.f_code.co_filename) != "torch" and not self.is_in_an_update and tensor.is_leaf:
            gradient, last_batch = tensor.grad, self.batch - 1
            if gradient is None:
                return
            can_be_followed = is_dense(gradient)  # any other is taken to be used
            if can_be_followed:
                self._gradients[gradient.data_ptr()] = weakref.ref(gradient), last_batch
            self._note_read(GradientRead(last_batch, is_used=not can_be_followed))

    def _note_use_of_gradients(self, call: Call) -> None:
        """Notes a call that computes with a `.grad` that the script has read. Inspecting it does not count."""
        only_looks = call.name in _INSPECTIONS or call.name in ("data", "detach")
        if only_looks or call.site.torch_function.startswith("clip_grad."):
            return
        for tensor in filter(is_dense, call.tensors):
            reference, batch = self._gradients.get(tensor.data_ptr(), (None, 0))
            if reference and reference() is not None:
                self._note_read(GradientRead(batch, is_used=True))

    def _note_read(self, read: GradientRead) -> None:
        if read not in self._reads:
            self._reads.add(read)
            self.log.write(read, later=True)

    def _write_crash(self, crash: Crash) -> None:
        self._last_crash = crash
        for operand in crash.operands:
            self.log.add_history(operand)
        self.log.write(crash)

    def finish(self, error: BaseException | None) -> None:
        """Writes down what is pending, and whether `error`, which has ended the script, is its last crash or new."""
        self.finiteness.check_readings()
        if self._last_crash and error is not None and self._last_crash.message in str(error):
            self.log.write(self._last_crash._replace(is_fatal=True))
        elif isinstance(error, Exception) and is_of_interest(error):
            self._write_crash(uncaught(error, self.tape, self.sites))
        elif self._last_crash and error is not None:
            self.log.write(Survival())
        self.tape.forget()


def _is_the_models(tensor: Any) -> bool:
    return bool(tensor.requires_grad) or isinstance(tensor, torch.nn.Parameter)
