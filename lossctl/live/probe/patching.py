"""Two ways into other people's code: standing in for a function, and acting once a module has been imported."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import update_wrapper
from importlib import util
from types import FunctionType
from typing import Any

Function = Callable[..., Any]


class Diversion:
    """Sends the calls of a function elsewhere, by changing its code in place.

    The function stays the same object. So every name for it is diverted, a model that holds it still pickles, and
    torch.compile still recognises it.
    """

    def __init__(self, function: Any, stand_in: Callable[[Function], Function]) -> None:
        """`stand_in` takes the function as it was, and returns what to call in its place."""
        self.function = function
        self._before = function.__code__, function.__kwdefaults__, dict(vars(function))
        original = FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__)
        original.__kwdefaults__ = function.__kwdefaults__
        update_wrapper(original, function)
        del vars(original)["__wrapped__"]

        self.target = stand_in(original)
        self.send_to(self.target)
        function.__code__ = _forward.__code__.replace(co_name=function.__name__)
        function.__wrapped__ = original  # for inspect, which shows its signature and its source
        function.__prepare_scriptable__ = lambda: original  # for TorchScript, which compiles that source

    def send_to(self, target: Function) -> None:
        self.function.__kwdefaults__ = {"_target": target}

    def undo(self) -> None:
        self.function.__code__, self.function.__kwdefaults__, self.function.__dict__ = self._before


def _forward(*args: Any, _target: Function, **keywords: Any) -> Any:
    """The code of a diverted function. It runs with that function's globals, so its target is a default argument."""
    return _target(*args, **keywords)


def when_imported(name: str, callback: Callable[[Any], None]) -> Callable[[], None]:
    """Calls back with the module of that name, now or as soon as it is loaded. Returns a way to call that off."""
    watcher = _ImportWatcher(name, callback)
    if name in sys.modules:
        callback(sys.modules[name])
    else:
        sys.meta_path.insert(0, watcher)
    return watcher.leave


class _ImportWatcher:
    """A finder that leaves the finding to the others, and adds a callback to the loader that they give."""

    def __init__(self, name: str, callback: Callable[[Any], None]) -> None:
        self._name, self._callback = name, callback
        self._is_finding = False

    def leave(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        """Returns the watched module's usual spec, with a loader that calls back once the module has run."""
        if name != self._name or self._is_finding:
            return None
        self._is_finding = True
        try:
            spec: Any = util.find_spec(name)  # which asks this finder again
        finally:
            self._is_finding = False
        if spec and spec.origin:
            execute = spec.loader.exec_module

            def execute_and_call_back(module: object) -> None:
                execute(module)
                self.leave()
                self._callback(module)

            spec.loader.exec_module = execute_and_call_back
        return spec
