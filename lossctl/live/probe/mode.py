"""Shows each call of PyTorch to the probe, through a TorchFunctionMode, and steps aside where that would matter."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, Protocol

from .operations import usual_name
from .patching import when_imported
from .tensors import obstacle_in_context, torch

# These only ask about a tensor. They are by far the commonest calls, and pass straight through.
_QUESTIONS = {
    *("size", "dim", "numel", "nelement", "ndimension", "stride", "len", "hash", "data_ptr", "element_size"),
    *("storage_offset", "untyped_storage", "get_device", "set_grad_enabled", "reduce_ex", "deepcopy", "setstate"),
}
_ATTRIBUTES = ("data", "T", "mT", "grad")  # the only ones that are more than such a question
# In evaluation, these modules take a faster path that rounds differently, but only if no mode is active.
_WITH_FAST_PATHS = (torch.nn.MultiheadAttention, torch.nn.TransformerEncoderLayer, torch.nn.TransformerEncoder)


class Listener(Protocol):
    def before_call(self, name: str, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any: ...
    def after_call(self, pending: Any, result: Any) -> None: ...
    def after_error(self, pending: Any, error: Exception) -> None: ...
    def on_gradient_access(self, tensor: Any, caller: Any) -> None: ...


class Mode(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Tells a listener of each call. `safely` runs a part of the probe so that no fault of it reaches the script."""

    def __init__(self, listener: Listener, safely: Callable[..., Any]) -> None:
        super().__init__()
        self.listener, self._safely = listener, safely
        self._thread = threading.local()
        self._is_closed = False
        self.is_wanted = True
        self._context_class: Any = None
        self._call_off = when_imported("torch._dynamo.eval_frame", self._avoid_compiled_code)
        self._insert(len(_stack()))

    def __torch_function__(self, function: Any, types: object, args: Any = (), keywords: Any = None) -> Any:
        """Makes a call that PyTorch has handed over, and tells the listener before and after it."""
        keywords = keywords or {}
        name = getattr(function, "__name__", "")
        if name == "__get__":  # an attribute is being read, such as `x.shape`
            name = getattr(function.__self__, "__name__", "")
            if name not in _ATTRIBUTES:
                return function(*args)
        name, is_reflected = _taped_name(name)
        if name == "grad" and self.is_wanted:
            self._safely(self.listener.on_gradient_access, args[0], sys._getframe(1))
        if name in ("", "grad") or not self.is_wanted or obstacle_in_context():
            return function(*args, **keywords)

        # `1 - x` comes as x.__rsub__(1), and is taped with its operands in the written order.
        as_taped = (partial(_reflected, function), args[::-1]) if is_reflected else (function, args)
        pending = self._safely(self.listener.before_call, name, *as_taped, keywords)
        if pending is None:
            return function(*args, **keywords)
        try:
            result = function(*args, **keywords)
        except Exception as error:
            self._safely(self.listener.after_error, pending, error)
            raise
        self._safely(self.listener.after_call, pending, result)
        return result

    @contextmanager
    def aside(self, may_switch: bool = False) -> Iterator[None]:
        """Takes the mode off PyTorch's stack for a while.

        With `may_switch`, it comes back only if it is wanted then, and even if it was off before.
        """
        is_nested = getattr(self._thread, "is_aside", False)
        depth = self._remove()
        self._thread.is_aside = True
        try:
            yield
        finally:
            self._thread.is_aside = is_nested
            if may_switch and not is_nested:
                self._switch(depth)
            elif depth is not None:
                self._insert(depth)

    def wake(self) -> None:
        self.is_wanted = True
        with self.aside(may_switch=True):
            pass

    def _switch(self, depth: int | None) -> None:
        """Puts the mode on the stack if it is wanted: at the depth where it was, or else on top if that is safe."""
        others = _stack()
        if depth is None and others in ([], [_default_device()]):  # a `with` block's mode must stay on top
            depth = len(others)
        if self.is_wanted and depth is not None:
            self._insert(depth)

    def close(self) -> None:
        """Takes the mode off for good, and undoes its changes to the compiler."""
        self.is_wanted, self._is_closed = False, True
        self._remove()
        self._call_off()
        if self._context_class:
            del self._context_class.enter_exit_hooks
            self._context_class = None

    def _insert(self, depth: int) -> None:
        """Puts the mode on PyTorch's stack at this depth, and keeps it out of the way of the fast paths."""
        if self._is_closed:
            return
        modes = _stack()
        modes.insert(depth, self)
        _restack(modes)
        for kind in _WITH_FAST_PATHS:
            kind.__call__ = self._call_aside_in_evaluation()

    def _remove(self) -> int | None:
        """Takes the mode off the stack, and returns where it was."""
        modes = _stack()
        if self not in modes:
            return None
        _restack([mode for mode in modes if mode is not self])
        for kind in _WITH_FAST_PATHS:
            if "__call__" in vars(kind):
                del kind.__call__
        return modes.index(self)

    def _call_aside_in_evaluation(self) -> Callable[..., Any]:
        """Returns a `__call__` for modules with a fast path, which takes the mode off in evaluation."""

        def call(module: Any, *args: Any, **keywords: Any) -> Any:
            """Calls the module, and hides that from the mode if it could take its fast path."""
            needs_gradients = torch.is_grad_enabled() and any(weight.requires_grad for weight in module.parameters())
            if module.training or needs_gradients:
                return torch.nn.Module.__call__(module, *args, **keywords)
            with self.aside():
                return torch.nn.Module.__call__(module, *args, **keywords)

        return call

    def _avoid_compiled_code(self, eval_frame: Any) -> None:
        """Steps aside whenever compiled code runs, since the compiler would trace the probe into the script's graph.

        A compiled function calls each of its `enter_exit_hooks` on entry, and what that returns on exit.
        """
        context = getattr(eval_frame, "_TorchDynamoContext", None)
        if context is None or "enter_exit_hooks" not in context.__init__.__code__.co_names:
            return

        def hooks_of(instance: Any) -> list[Any]:
            hooks: list[Any] = vars(instance)["enter_exit_hooks"]
            if _step_aside not in hooks:
                hooks.append(_step_aside)
            return hooks

        self._context_class = eval_frame.OptimizeContext
        self._context_class.enter_exit_hooks = property(
            hooks_of, lambda instance, hooks: vars(instance).update(enter_exit_hooks=hooks)
        )

    @property
    def can_avoid_compiled_code(self) -> bool:
        return self._context_class is not None


def _step_aside() -> Callable[[], object]:
    """Takes any mode of the probe off the stack, and returns what puts it back."""
    blocks = [mode.aside() for mode in _stack() if isinstance(mode, Mode)]
    for block in blocks:
        block.__enter__()
    return lambda: [block.__exit__(None, None, None) for block in reversed(blocks)]


@cache
def _taped_name(name: str) -> tuple[str, bool]:
    """Returns `usual_name` of a function, but with an empty name if its calls are not taped."""
    usual, is_reflected = usual_name(name)
    is_a_question = usual in _QUESTIONS or usual.startswith(("is_", "foreach_", "fused_")) or name == "__set__"
    return "" if is_a_question else usual, is_reflected


def _reflected(function: Any, first: Any, second: Any) -> Any:
    return function(second, first)


def _stack() -> list[Any]:
    return list(torch.overrides._get_current_function_mode_stack())


def _restack(modes: list[Any]) -> None:
    """Replaces PyTorch's stack of modes with these."""
    while torch._C._len_torch_function_stack():
        torch._C._pop_torch_function_stack()
    for mode in modes:
        torch._C._push_on_torch_function_stack(mode)


def _default_device() -> Any:
    """Returns the mode of `torch.set_default_device`, if the script has called that."""
    context = torch._GLOBAL_DEVICE_CONTEXT
    return getattr(context, "device_context", context)
