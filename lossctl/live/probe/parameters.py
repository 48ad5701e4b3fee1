"""Follows the parameters from pass to pass: which have a gradient, and which have changed."""

from __future__ import annotations

import math
import statistics
import weakref
from collections import Counter
from collections.abc import Iterable
from typing import Any

from .events import EndOfText, Optimiser, Parameter
from .log import Log
from .models import Models, Named
from .nodes import Site
from .tensors import Tensor, is_dense, sample_of, torch

_MOST_SEARCHES = 5  # for the names of new parameters. Each goes through every object of the process
_MOST_FINGERPRINTS = 20_000
_SAMPLE = 256  # values of a tensor, which show what share of them has moved
_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


class Parameters:
    """Keeps track of the parameters, by their ids, and of the optimisers that hold them."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._tensors: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self._checksums: dict[int, int | None] = {}
        self._settled: set[int] = set()  # an optimiser has changed them, so they need no more checksums
        self._stepped: set[int] = set()
        self._optimisers: dict[int, tuple[int, ...]] = {}
        self._all_optimisers: weakref.WeakSet[Any] = weakref.WeakSet()  # in the process
        self._named: dict[int, Parameter] = {}
        self._random_fingerprints: set[object] = set()  # of the tensors that were drawn at random
        self._initialised: dict[int, tuple[int, Site]] = {}  # since the last pass, each with its version
        self._first_values: dict[int, Tensor] = {}  # a sample of each parameter in half precision
        self._searches = 0

    def note_random(self, tensor: Tensor) -> None:
        """Remembers a tensor's random values. A parameter that still has them was not loaded from a checkpoint."""
        if len(self._random_fingerprints) < _MOST_FINGERPRINTS and is_dense(tensor) and tensor.numel():
            self._random_fingerprints.add(_fingerprint(tensor))

    def note_initialised(self, parameter: Tensor, site: Site) -> None:
        self._initialised[id(parameter)] = parameter._version, site

    def made_anew(self, leaves: list[Tensor]) -> Site | None:
        """Returns where one of a graph's leaves was initialised since the last pass, unless an optimiser holds it."""
        initialised, self._initialised = self._initialised, {}
        for leaf in leaves:
            version, site = initialised.get(id(leaf), (None, None))
            is_as_initialised = version == leaf._version  # loading weights into it would have raised its version
            if is_as_initialised and not any(id(leaf) in ids for ids in self._optimisers.values()):
                return site
        return None

    def share_moved(self) -> float | None:
        """Returns how much of a typical parameter in half precision has changed since it was first stepped."""
        shares = []
        for key, tensor in list(self._tensors.items()):
            if key in self._stepped and tensor.element_size() == 2 and tensor.dim() > 1 and _is_readable(tensor):
                sample = sample_of(tensor, _SAMPLE).clone()
                shares.append((sample != self._first_values.setdefault(key, sample)).float().mean())
        return statistics.median(map(float, shares)) if shares else None

    def among(self, leaves: list[Tensor]) -> list[Tensor]:
        """Returns the parameters among a graph's leaves, and follows them from now on.

        A plain tensor is one if an optimiser holds it, or if there is no optimiser and the graph has no others.
        """
        if not self._searches or any(_is_a_parameter(leaf) and id(leaf) not in self._named for leaf in leaves):
            self._search(leaves)
        ids_of_leaves = set(map(id, leaves))
        for optimiser in list(self._all_optimisers):  # any other may be left from an earlier model, as in a notebook
            if not ids_of_leaves.isdisjoint(map(id, _held_by(optimiser))):
                self.note_optimiser(optimiser)
        held = {key for ids in self._optimisers.values() for key in ids}
        parameters = [leaf for leaf in leaves if _is_a_parameter(leaf) or id(leaf) in held]
        if not parameters and not held:
            parameters = leaves
        for parameter in filter(is_dense, parameters):
            key = id(parameter)
            if key in self._checksums and self._tensors.get(key) is not parameter:
                self._checksums[key] = None  # a new tensor has got a dead one's id, which counts as a change
            self._tensors[key] = parameter
        return parameters

    def _search(self, leaves: list[Tensor]) -> None:
        """Looks through the process for models and optimisers, and writes down each new parameter with its name."""
        if self._searches >= _MOST_SEARCHES:
            return
        self._searches += 1
        models = Models()
        held = [tensor for optimiser in models.optimisers for tensor in _held_by(optimiser)]
        outside_modules = [Named(tensor, models.path_of(tensor), is_in_training=True) for tensor in (*held, *leaves)]
        trainable: dict[int, Named] = {}
        for named in (*models.parameters(), *outside_modules):  # the first name for a tensor stays
            if named.tensor.requires_grad:
                trainable.setdefault(id(named.tensor), named)
        fingerprints = {
            key: _fingerprint(named.tensor) for key, named in trainable.items() if _is_readable(named.tensor)
        }
        copies = Counter(fingerprints.values())
        for key, (tensor, path, is_in_training) in trainable.items():
            if key not in self._named:
                fingerprint = fingerprints.get(key)
                # A copy of other random weights, such as a target network, may be meant to stay as it is.
                is_untrained = fingerprint in self._random_fingerprints and copies[fingerprint] == 1 and is_in_training
                shape = tuple(tensor.shape) if key in fingerprints else ()
                self._named[key] = Parameter(key, path, shape, _is_a_parameter(tensor), is_untrained)
                self._log.write(self._named[key], later=True)
        self._all_optimisers.update(models.optimisers)
        self._log.write(EndOfText(models.end_of_text_tokens()))

    def note_optimiser(self, optimiser: Any) -> None:
        """Writes down an optimiser's parameters if they are new or have changed, and follows them from now on."""
        trainable = [tensor for tensor in _held_by(optimiser) if tensor.requires_grad]
        ids = tuple(map(id, trainable))
        if self._optimisers.get(id(optimiser)) != ids:
            # A checkpoint's parameters are in no graph that the probe sees, and still get gradients.
            self._tensors.update({id(tensor): tensor for tensor in trainable if _is_readable(tensor)})
            self._optimisers[id(optimiser)] = ids
            self._log.write(Optimiser(id(optimiser), ids), later=True)

    def used_by(self, optimiser: Any) -> tuple[int, ...]:
        """Returns the parameters that an optimiser is about to find a gradient on."""
        self.note_optimiser(optimiser)
        self._stepped.update(self._optimisers[id(optimiser)])
        return tuple(gradient_sizes(_held_by(optimiser)))

    def gradient_sizes(self) -> dict[int, float]:
        return gradient_sizes(list(self._tensors.values()))

    def changed(self) -> tuple[int, ...]:
        """Returns the parameters that have changed since the last call. One that an optimiser moves is given once."""
        changed = []
        for key, tensor in list(self._tensors.items()):
            if key not in self._settled and _is_readable(tensor):
                checksum = _checksum(tensor)
                if self._checksums.setdefault(key, checksum) != checksum:
                    self._checksums[key] = checksum
                    changed.append(key)
        self._settled.update(self._stepped.intersection(changed))
        return tuple(changed)


def gradient_sizes(tensors: Iterable[Tensor]) -> dict[int, float]:
    """Returns the largest magnitude in each gradient that is not all 0, by its parameter's id."""
    by_device: dict[object, dict[int, Tensor]] = {}
    sizes = {}
    for tensor in tensors:
        gradient = tensor.grad if tensor.is_leaf else None
        if gradient is not None and _is_readable(gradient):
            extremes = torch.stack(tuple(torch.aminmax(gradient.detach()))).float()
            by_device.setdefault(gradient.device, {})[id(tensor)] = extremes
        elif gradient is not None:  # a sparse one, for instance
            sizes[id(tensor)] = 1.0
    for extremes in by_device.values():  # a GPU is waited for only once
        sizes.update(zip(extremes, torch.stack(list(extremes.values())).abs().amax(1).tolist()))
    return {key: size for key, size in sizes.items() if size or math.isnan(size)}


def _held_by(optimiser: Any) -> list[Tensor]:
    return [tensor for group in optimiser.param_groups for tensor in group["params"]]


def _is_a_parameter(tensor: Tensor) -> bool:
    return isinstance(tensor, torch.nn.Parameter)


def _is_readable(tensor: Tensor) -> bool:
    return not torch.nn.parameter.is_lazy(tensor) and is_dense(tensor) and bool(tensor.numel())


def _fingerprint(tensor: Tensor) -> object:
    """Returns a tensor's shape with its first and last value, which is enough to know random values again."""
    return tuple(tensor.shape), *(tensor.detach()[(end,) * tensor.dim()].item() for end in (0, -1))


def _checksum(tensor: Tensor) -> int:
    """Adds up a tensor's bits as whole numbers, so that the least change shows."""
    integers = _INTEGERS[tensor.element_size()]
    return int(tensor.detach().view(integers).sum(dtype=integers if tensor.element_size() > 2 else torch.int32))
