"""Finds the script's models and optimisers, and the names that it gives them."""

from __future__ import annotations

import gc
import sys
from collections import Counter
from collections.abc import Iterator
from inspect import CO_OPTIMIZED
from typing import Any, NamedTuple

from .sites import owner_of, stack
from .tensors import Tensor, torch

_WRAPPERS = ("module", "_orig_mod", "base_model")  # of DistributedDataParallel, torch.compile and PEFT
_LONGEST_LIST = 200  # of parameters or layers. A longer one is data


class Named(NamedTuple):
    tensor: Tensor
    path: tuple[str, ...]
    is_in_training: bool


class Models:
    """Every module and optimiser in the process, as of now."""

    def __init__(self) -> None:
        """Finds them among all the objects that the garbage collector knows."""
        # Objects go by their type, since isinstance would wake lazy proxies.
        everything = gc.get_objects()
        wanted = {torch.nn.Module, torch.optim.Optimizer}
        kinds = {
            kind for kind in set(map(type, everything)) if wanted.intersection(type.__getattribute__(kind, "__mro__"))
        }
        instances = [item for item in everything if type(item) in kinds]
        self.optimisers = [item for item in instances if "param_groups" in vars(item)]
        self._modules = [item for item in instances if isinstance(vars(item).get("_modules"), dict)]
        self._variables = _variable_names()

    def parameters(self) -> Iterator[Named]:
        """Yields each parameter with its path, those of named models first. One may come twice."""
        children = {id(child) for module in self._modules for child in module._modules.values()}
        roots = [module for module in self._modules if id(module) not in children]
        roots.sort(key=lambda module: id(module) not in self._variables)
        models_called: Counter[str] = Counter()
        for root in roots:
            root = self._unwrapped(root)
            parameters = list(self._within(root, (), set()))
            if not parameters:
                continue
            name = self._variables.get(id(root), type(root).__name__)
            models_called[name] += 1
            if models_called[name] > 1:
                name = f"{name} {models_called[name]}"
            for named in parameters:
                has_its_own_root = named.path[0] == ""
                yield named._replace(path=named.path[1:] if has_its_own_root else (name, *named.path))

    def _unwrapped(self, module: Any) -> Any:
        """Returns the model within a module that only holds it, such as a loss, if the script has a name for it."""
        children = [child for child in module._modules.values() if child is not None and _has_parameters(child)]
        is_a_wrapper = len(children) == 1 and not module._parameters and not isinstance(module, torch.nn.Sequential)
        return children[0] if is_a_wrapper and id(children[0]) in self._variables else module

    def _within(self, module: Any, path: tuple[str, ...], seen: set[int]) -> Iterator[Named]:
        """Yields the parameters of a module and its children, each with its path.

        A member of a bare ModuleList goes by the script's variable for it, and its path starts with "" to show that.
        """
        seen.add(id(module))
        for name, tensor in module._parameters.items():
            if tensor is not None:
                yield Named(tensor, (*path, name), bool(vars(module).get("training", True)))
        for name, child in module._modules.items():
            if child is None or id(child) in seen:
                continue
            if not path and type(module) is torch.nn.ModuleList and id(child) in self._variables:
                yield from self._within(child, ("", self._variables[id(child)]), seen)
            else:
                yield from self._within(child, path if name in _WRAPPERS else (*path, name), seen)

    def path_of(self, tensor: Tensor) -> tuple[str, ...]:
        """Names a tensor that is no module's parameter, by a variable, a list or an attribute that holds it."""
        if id(tensor) in self._variables:
            return (self._variables[id(tensor)],)
        attributes = (name for module in self._modules for name, value in vars(module).items() if value is tensor)
        return (next(attributes, f"a tensor {tuple(tensor.shape)}"),)

    def end_of_text_tokens(self) -> tuple[int, ...]:
        """Returns the ids that the configurations of Hugging Face models give for the end of a text."""
        tokens: set[object] = set()
        for module in self._modules:
            for config in filter(None, map(vars(module).get, ("config", "generation_config"))):
                ids = getattr(config, "__dict__", {}).get("eos_token_id")
                tokens.update(ids if isinstance(ids, list) else [ids])
        return tuple(token for token in tokens if isinstance(token, int))


def _has_parameters(module: Any) -> bool:
    return next(module.parameters(), None) is not None


def _variable_names() -> dict[int, str]:
    """Returns the name that the user's running code has for each object. The outermost name wins."""
    names: dict[int, str] = {}
    for frame, _ in stack():
        if owner_of(frame.f_code.co_filename) != "user":
            continue
        variables = frame.f_locals
        for scope in (variables, frame.f_globals):
            names.update({id(obj): name for name, obj in reversed(list(scope.items())) if name not in ("self", "_")})
            # An item of a short list goes by the list's name, unless it has one of its own.
            lists = ((name, obj) for name, obj in list(scope.items()) if type(obj) is list and len(obj) < _LONGEST_LIST)
            names = {id(item): name for name, items in lists for item in items} | names
        del scope, lists  # so that the count below is only of this function's `variables`, the call and the frame
        # Before Python 3.13, a function's frame keeps this copy of its variables, and so their tensors, until it ends.
        is_a_private_copy = type(variables) is dict and sys.getrefcount(variables) == 3
        if frame.f_code.co_flags & CO_OPTIMIZED and is_a_private_copy:
            variables.clear()
    return names
