"""Puts the probe around torch's losses, backward passes and optimisers. No fault of the probe reaches the script."""

from __future__ import annotations

import sys
import threading
from collections import Counter
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

from .compiling import can_leave_the_graph, hide_from_the_compiler, is_compiling
from .graph import Graph, leaves_behind
from .losses import Losses
from .mode import Mode
from .operations import LOSSES
from .passes import Passes
from .patching import Diversion, Function
from .recorder import FIRST_BATCHES, Recorder
from .stopping import Stopper
from .tensors import COMPILED, Tensor, obstacle_to_reading, tensors_in, torch

# A script may train in a way that looks like no backward pass, as with torch.func. It is stopped after this many
# gradients in a row for each batch that was asked for. An attack or a penalty takes far fewer between two passes.
_GRADIENTS_PER_BATCH = 10


class _Start(NamedTuple):
    """What a backward pass starts from."""

    losses: list[Tensor]
    seeds: list[Tensor]  # their gradients, where the script gives any
    is_by_autograd_grad: bool


class Hooks:
    """Installs the probe, whose records go into `folder`. Without a stopper, the script runs to its end."""

    def __init__(self, folder: str, stopper: Stopper | None = None) -> None:
        self._folder, self._stopper = folder, stopper
        self._thread = threading.local()
        self._other_gradients = 0  # since the last backward pass
        self._updates: Counter[int] = Counter()  # of each optimiser, since then
        self._start_records()
        self._mode = Mode(self._recorder, self._safely)
        self._diversions = [
            *(Diversion(getattr(torch.nn.functional, name), self._loss) for name in LOSSES),
            Diversion(torch.Tensor.backward, self._outside_the_mode),
            Diversion(torch.autograd.backward, lambda original: self._outside_the_mode(self._backward(original))),
            Diversion(torch.autograd.grad, lambda original: self._outside_the_mode(self._grad(original))),
        ]
        optimisers = import_module("torch.optim.optimizer")
        self._handles = [
            optimisers.register_optimizer_step_pre_hook(self._before_update),
            optimisers.register_optimizer_step_post_hook(self._after_update),
        ]
        self._is_hidden = False
        self._compile_diversion = Diversion(torch.compile, self._compile)
        if "torch._dynamo" in sys.modules:
            self._safely(self._hide)

    def _start_records(self) -> None:
        self._recorder = Recorder(self._folder, self._stopper.batches if self._stopper else None)
        self._losses, self._passes = Losses(self._recorder), Passes(self._recorder)

    def start_afresh(self) -> None:
        """Gives a forked process records of its own. Most only load data, so its tape waits for a loss."""
        self._start_records()
        self._mode.listener = self._recorder
        self._mode.is_wanted = self._recorder.is_taping = False

    def finish(self, error: BaseException | None) -> None:
        """Takes the exception that ended the script, if one did, and puts everything back."""
        self._mode.close()
        self._safely(self._recorder.finish, error)
        for diversion in (*self._diversions, self._compile_diversion):
            diversion.undo()
        for handle in self._handles:
            handle.remove()

    @property
    def _is_in_a_watched_call(self) -> bool:
        """Says whether this thread is within a call that is being recorded, or a checkpoint is recomputing."""
        return bool(getattr(self._thread, "is_busy", False) or torch._C._current_graph_task_id() != -1)

    def _without_recording(self, function: Function, *args: Any) -> Any:
        """Runs a function during which the losses and passes of this thread are not recorded."""
        self._thread.is_busy = True
        try:
            return function(*args)
        finally:
            self._thread.is_busy = False

    def _loss(self, original: Function) -> Function:
        """Returns the stand-in for a loss of torch.nn.functional."""

        def watched(*args: Any, **keywords: Any) -> Any:
            """Calls the loss, and records that unless it is nested in another or its tensors cannot be read."""
            if self._is_in_a_watched_call:
                return original(*args, **keywords)
            if obstacle := obstacle_to_reading(tensors_in([*args, *keywords.values()])):
                self._leave_unchecked(original.__name__, obstacle)
                return original(*args, **keywords)
            if self._stopper:
                self._stopper.stop_if_sealed()
            return self._without_recording(self._record_loss, original, args, keywords)

        return watched

    def _record_loss(self, loss: Function, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Calls a loss with the recording around it. A loss at a new place switches the tape back on."""
        pending = self._safely(self._losses.before, loss, args, keywords)
        if pending is None:
            return loss(*args, **keywords)
        try:
            result = loss(*args, **keywords)
        except Exception as error:
            self._safely(self._losses.after_error, pending, error)
            raise
        self._safely(self._losses.after, pending, result)
        if self._recorder.is_taping and not self._mode.is_wanted:
            self._mode.wake()
        return result

    def _leave_unchecked(self, name: str, obstacle: str) -> None:
        """Notes that a loss could not be watched, unless the compiler can be made to run it in Python."""
        if obstacle == COMPILED and self._stopper and can_leave_the_graph(name):
            # The compiler takes this to mean that it must run the call in Python, where it can then be watched. A
            # script that runs to its end keeps its graph, and so its speed and its exact weights.
            raise NotImplementedError("lossctl run watches this loss outside the compiled graph")
        self._safely(self._recorder.note_unchecked, name, obstacle)

    def _outside_the_mode(self, function: Function) -> Function:
        """Wraps a backward pass so that it is not taped, and the tape is switched on or off after it."""

        def outside(*args: Any, **keywords: Any) -> Any:
            if self._is_in_a_watched_call:
                return function(*args, **keywords)
            with self._mode.aside(may_switch=True):
                return function(*args, **keywords)

        return outside

    def _backward(self, original: Function) -> Function:
        """Returns the stand-in for `autograd.backward`."""

        def watched(tensors: Any, *args: Any, **keywords: Any) -> Any:
            """Records the backward pass, unless it is nested in a call that is being recorded."""
            if self._is_in_a_watched_call:
                return original(tensors, *args, **keywords)
            grad_tensors = [*args[:1], keywords.get("grad_tensors")]  # by position or by name
            start = _Start(tensors_in([tensors]), tensors_in(grad_tensors), is_by_autograd_grad=False)
            return self._record_pass(start, lambda: original(tensors, *args, **keywords))

        return watched

    def _grad(self, original: Function) -> Function:
        """Returns the stand-in for `autograd.grad`."""

        def watched(
            outputs: Any,
            inputs: Any,
            grad_outputs: Any = None,
            retain_graph: Any = None,
            create_graph: bool = False,
            *args: Any,
            **keywords: Any,
        ) -> Any:
            """Records the call as a backward pass if the model trains on its gradient, and otherwise tapes it."""
            if hasattr(inputs, "__next__"):  # as from model.parameters(), which can be read only once
                inputs = tuple(inputs)

            def differentiate() -> Any:
                return original(outputs, inputs, grad_outputs, retain_graph, create_graph, *args, **keywords)

            losses = tensors_in([outputs])
            obstacle = obstacle_to_reading(losses)
            if self._is_in_a_watched_call or obstacle == COMPILED:
                return differentiate()
            if not create_graph and self._safely(_is_for_training, losses, tensors_in([inputs])):
                start = _Start(losses, tensors_in([grad_outputs]), is_by_autograd_grad=True)
                return self._record_pass(start, differentiate)
            self._count_another_gradient()
            gradients = self._without_recording(differentiate)
            if self._recorder.is_taping and not obstacle:
                self._safely(self._tape_gradients, losses, gradients)
            return gradients

        return watched

    def _tape_gradients(self, outputs: list[Tensor], gradients: Any) -> None:
        """Tapes a gradient that the script computes with, as for a penalty."""
        call = self._recorder.tape.before("autograd.grad", None, (outputs,), {})
        self._recorder.tape.after(call, gradients)
        self._passes.note_differentiated(Graph(outputs, None), call.site)

    def _record_pass(self, start: _Start, run_the_pass: Callable[[], Any]) -> Any:
        """Runs a backward pass, ends the batch with it, and stops the script if that batch was its last."""
        obstacle = obstacle_to_reading(start.losses)
        if obstacle == COMPILED:  # it is only being traced
            return run_the_pass()
        if obstacle:
            self._safely(self._recorder.note_unchecked, "backward", obstacle)
        result = self._without_recording(self._run_pass, None if obstacle else start, run_the_pass)
        self._safely(self._recorder.end_batch)
        self._mode.is_wanted, self._other_gradients = self._recorder.is_taping, 0
        self._updates.clear()
        if self._stopper:
            self._stopper.after_pass(self._recorder.batch - 1)
        return result

    def _run_pass(self, start: _Start | None, run_the_pass: Callable[[], Any]) -> Any:
        """Runs a backward pass, with the recording around it if `start` says what it starts from."""
        pending = self._safely(self._passes.before, *start) if start and start.losses else None
        if pending is None:
            return run_the_pass()
        self._safely(self._losses.check_suspect, pending.loss)
        try:
            result = run_the_pass()
        except Exception as error:
            self._safely(self._passes.after_error, pending, error)
            raise
        self._safely(self._passes.after, pending)
        return result

    def _count_another_gradient(self) -> None:
        """Stops a script that takes gradients on and on with no backward pass."""
        self._other_gradients += 1
        if self._stopper and self._other_gradients >= _GRADIENTS_PER_BATCH * max(self._stopper.batches, FIRST_BATCHES):
            reason = f"it took {self._other_gradients} gradients in a row with no backward pass, and was stopped there"
            self._safely(self._recorder.note_unchecked, "autograd.grad", reason)
            self._stopper.stop()

    def _before_update(self, optimiser: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        """Is called by PyTorch before each optimiser's step. `args` starts with the optimiser itself."""
        if not is_compiling():
            has_a_closure = any(map(callable, (*args[1:], *keywords.values())))
            self._safely(self._passes.before_update, optimiser, has_a_closure)

    def _after_update(self, optimiser: Any, args: object, keywords: object) -> None:
        if not is_compiling():
            self._safely(self._passes.after_update, optimiser)
            self._count_an_update(optimiser)

    def _count_an_update(self, optimiser: Any) -> None:
        """Stops a script that steps on and on with no backward pass."""
        self._updates[id(optimiser)] += 1
        if self._stopper and self._updates[id(optimiser)] >= _GRADIENTS_PER_BATCH * self._stopper.batches:
            self._stopper.stop()

    def _compile(self, original: Function) -> Function:
        """Returns the stand-in for `torch.compile`, which first gets the probe out of the compiler's way."""

        def compile_around_the_probe(*args: Any, **keywords: Any) -> Any:
            self._safely(self._hide)
            if not self._mode.can_avoid_compiled_code:
                self._mode.close()
            return original(*args, **keywords)

        return compile_around_the_probe

    def _hide(self) -> None:
        """Hides the stand-ins from the compiler. It is called only once that is in use, since it is slow to import."""
        if not self._is_hidden:
            self._is_hidden = True
            for diversion in self._diversions:
                hide_from_the_compiler(diversion)

    def _safely(self, function: Function, *args: object) -> Any:
        """Runs a part of the probe, unseen by tensor subclasses and by modes such as `torch.device`."""
        try:
            with torch._C.DisableTorchFunction():
                return function(*args)
        except Exception as error:
            self._recorder.log.complain(error)
            return None


def _is_for_training(losses: list[Tensor], inputs: list[Tensor]) -> bool:
    """Says whether a gradient is for the model's parameters, or for plain tensors where there are no parameters."""
    if any(isinstance(tensor, torch.nn.Parameter) for tensor in inputs):
        return True
    return not any(isinstance(leaf, torch.nn.Parameter) for loss in losses for leaf in leaves_behind(loss.grad_fn))
