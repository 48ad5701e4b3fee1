"""The tape: a node for each tensor that the script computes, with its call, its line and its range.

Autograd's graph has no values, no lines, and nothing that was detached. The tape has them, and holds none of that
graph and few tensors, so the script's memory is freed as ever.
"""

from __future__ import annotations

import weakref
from collections import deque
from numbers import Integral, Real
from typing import Any

from .escapes import Escapes
from .nodes import LAYOUT, Site
from .operations import Kind, traits_of
from .sites import Sites
from .taped import TapedNode
from .tensors import Tensor, gradient_function, has_gradient, torch, version_of

_HELD_BYTES = 32 << 20  # of the latest labels, masks and other constants
_LARGEST_HELD = 8 << 20  # bytes
_LEAST_HELD = 4096  # bytes that a sample or a tiny tensor counts as, so that their number is bounded too
_LARGEST_INPUT = 1 << 24  # values: a larger tensor may be a whole data set on disk, which must not be read
_LARGEST_SLICE = 1 << 20  # values: the range of a larger part of a tensor is not worth a pass of its own
_LONGEST_OPTION = 16  # items: a longer list is data, unless it holds tensors
_VALUES_PER_CALL = 50_000  # taking the range of so many costs as much as taping a call
_READS = ("item", "tolist", "numpy")
_TAKE_FLOATS = ("add", "sub", "tensor", "as_tensor")  # through which a float can come back into a total
_PLAIN = (bool, int, float, str, type(None), type(...), slice, torch.dtype, torch.device)


class Call:
    """A call that is about to be made, with a node in place of each tensor."""

    def __init__(self, name: str, function: Any, site: Site) -> None:
        self.name, self.function, self.site = name, function, site
        self.arguments: tuple[Any, ...] = ()
        self.keywords: dict[str, Any] = {}
        self.operands: list[TapedNode] = []
        self.tensors: list[Tensor] = []


class Tape:
    """Knows the node of each living tensor. `before` and `after` are called around each call of PyTorch."""

    def __init__(self, sites: Sites) -> None:
        self._sites = sites
        self._nodes: dict[int, tuple[weakref.ref[Tensor], TapedNode]] = {}  # by the id of the tensor
        self._held: deque[tuple[TapedNode, int]] = deque()
        self._held_bytes = 0
        self._escapes = Escapes()
        self.batch = 1
        self.cost = 0.0  # of all the taping so far, in calls
        self.scalars: deque[TapedNode] = deque(maxlen=2000)  # those with a gradient, any of which may be a loss
        self.has_seen_hooks = False  # on tensors, which a backward pass of the probe's would call

    def forget(self) -> None:
        for collection in (self._nodes, self._held, self.scalars):
            collection.clear()
        self._held_bytes, self._escapes = 0, Escapes()

    def find(self, tensor: Tensor) -> TapedNode | None:
        """Returns a tensor's node, if a call on the tape made it."""
        return self.node_of(tensor, self._nodes[id(tensor)][1].site) if id(tensor) in self._nodes else None

    def node_of(self, tensor: Tensor, site: Site) -> TapedNode:
        """Returns a tensor's node, and makes one if the tensor is new or has changed out of the tape's sight."""
        if isinstance(tensor, torch.nn.Parameter):  # it gets no weak reference, which would keep it from being swapped
            node = TapedNode("parameter", site, self.batch, []).describe(tensor)
            node.parameter_id, node.is_from_the_model = id(tensor), True
            return node
        known = self._nodes[id(tensor)][1] if id(tensor) in self._nodes else None
        is_unchanged = known is not None and known.version == version_of(tensor)
        if known and is_unchanged and (known.has_gradient == has_gradient(tensor) or not torch.is_grad_enabled()):
            return known
        if gradient_function(tensor) is not None:  # something that the tape cannot see has computed it
            name = "hidden"
        elif is_unchanged:  # only its `requires_grad` has been set
            name = "requires_grad" if tensor.requires_grad else "detach"
        else:
            name, known = "input", None
        operands = [known] if known else self._likely_source(tensor, site)
        node = TapedNode(name, known.site if known else site, self.batch, operands).describe(tensor)
        if node.has_gradient and name != "hidden":  # a leaf that needs a gradient may be trained like a parameter
            node.parameter_id = id(tensor)
        if node.size <= _LARGEST_INPUT:
            node.measure(tensor)
        self._remember(tensor, node)
        return node

    def _likely_source(self, tensor: Tensor, site: Site) -> list[TapedNode]:
        """Returns the `item()` or `numpy()` that a new tensor of floats has probably been made of, if there is one."""
        is_new = tensor.is_floating_point() and gradient_function(tensor) is None
        return self._escapes.likely_source(tensor.numel(), site, self.batch) if is_new else []

    def _remember(self, tensor: Tensor, node: TapedNode) -> None:
        key, nodes = id(tensor), self._nodes
        nodes[key] = weakref.ref(tensor, lambda _: nodes.pop(key, None)), node

    def before(self, name: str, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Call:
        """Describes a call before it is made, since it may change its operands in place."""
        call = Call(name, function, self._sites.here())
        call.arguments = tuple(self._taped(argument, call) for argument in args)
        call.keywords = {key: self._taped(argument, call) for key, argument in keywords.items()}
        return call

    def _taped(self, argument: Any, call: Call) -> Any:
        """Returns an argument with a node for each tensor. Whatever else could be large becomes NotImplemented."""
        if isinstance(argument, torch.Tensor):
            call.tensors.append(argument)
            call.operands.append(self.node_of(argument, call.site))
            return call.operands[-1]
        if isinstance(argument, Real) and not isinstance(argument, Integral):  # NumPy's floats too
            number = float(argument)
            if call.name in _TAKE_FLOATS and (from_item := self._escapes.node_of_float(number, call.site, self.batch)):
                call.operands.append(from_item)
                return from_item
            return number
        if isinstance(argument, (list, tuple)):
            if len(argument) <= _LONGEST_OPTION or isinstance(argument[0], torch.Tensor):
                items = [self._taped(item, call) for item in argument]
                return items if isinstance(argument, list) else tuple(items)
            return NotImplemented
        return argument if isinstance(argument, _PLAIN) else NotImplemented

    def after(self, call: Call, result: Any) -> list[TapedNode]:
        """Tapes a call that has returned, and gives the nodes of its results."""
        self.cost += 1
        if call.name == "setitem":
            result = call.tensors[0]
        results = result if isinstance(result, (tuple, list)) and call.name not in _READS else [result]
        nodes = [
            self._result(call, tensor, position)
            for position, tensor in enumerate(results)
            if isinstance(tensor, torch.Tensor) and not _is_left_alone(call, tensor)
        ]
        self._note_operands(call, is_differentiable=any(node.has_gradient for node in nodes))
        if call.name == "item" and call.operands[0].is_from_the_model and isinstance(result, float):
            self._escapes.add_float(result, call.operands[0], call.site, self.batch)
        elif call.name in ("numpy", "tolist") and call.operands[0].is_from_the_model:
            self._escapes.add_array(call.operands[0], call.site, self.batch)
        return nodes

    def _note_operands(self, call: Call, is_differentiable: bool) -> None:
        """Marks how a call has used its operands, and holds on to those that may be labels, tokens or masks."""
        nodes_of_tensors = (operand for operand in call.operands if operand.device)  # a Python number has none
        for operand, tensor in zip(nodes_of_tensors, call.tensors):
            if is_differentiable:
                operand.has_a_differentiable_use = True
            else:
                operand.was_read = True
            is_a_constant = not operand.has_gradient and not operand.parameter_id
            if is_a_constant and (is_differentiable or not operand.is_float):
                self._hold(operand, tensor)

    def _sources_of(self, call: Call, result: Tensor, position: int) -> list[TapedNode]:
        """Returns those of a call's operands that the values of one of its results come from."""
        if call.name == "broadcast_tensors":
            return call.operands[position : position + 1]
        if call.name.endswith("_like") or call.name.startswith("new"):  # it takes only the shape or the dtype
            return []
        if call.name.endswith("_as") or call.name == "to":  # and so does this, of its second operand
            return call.operands[:1]
        is_made_of_values = call.name in ("tensor", "as_tensor") and not call.operands
        if is_made_of_values and not isinstance(call.arguments[0], (int, float)):  # but of a list or an array
            return self._likely_source(result, call.site)
        return call.operands

    def _result(self, call: Call, tensor: Tensor, position: int) -> TapedNode:
        """Makes the node of the tensor at this position among a call's results."""
        operands = self._sources_of(call, tensor, position)
        node = TapedNode(call.name, call.site, self.batch, operands).describe(tensor)
        node.function, node.result_index = call.function, position
        node.arguments, node.keywords = call.arguments, call.keywords
        if call.tensors and tensor is call.tensors[0]:  # the call was in place
            self._note_overwritten(call.operands[0], call.site)
        elif node.kind in LAYOUT and node.offset_and_strides and call.tensors and operands[0].offset_and_strides:
            source = call.tensors[position if len(operands) < len(call.operands) else 0]
            node.is_a_view = _share_memory(tensor, source)
        if node.has_gradient and not node.edge:  # a leaf, which may be trained like a parameter
            node.parameter_id = id(tensor)
        self._measure(node, tensor)
        if node.edge and node.size == 1:
            self.scalars.append(node)
        self._remember(tensor, node)
        return node

    def _measure(self, node: TapedNode, tensor: Tensor) -> None:
        """Takes the range of a result, unless that is known already, costs too much, or is of uninitialised memory."""
        is_a_large_view = node.is_a_view and node.size > _LARGEST_SLICE
        if node.is_a_view and node.size >= node.operands[0].size:
            node.share_range(node.operands[0])
        elif not is_a_large_view and "empty" not in node.name:
            node.measure(tensor)
            self.cost += node.size / _VALUES_PER_CALL

    def _note_overwritten(self, node: TapedNode, site: Site) -> None:
        """Marks a tensor, and those that it is a view of, as changed in place."""
        node.overwritten_at = site
        while node.is_a_view:
            node = node.operands[0]
            node.overwritten_at = site

    def _hold(self, node: TapedNode, tensor: Tensor) -> None:
        """Keeps a constant tensor on its node, or a sample of a large one. Past a budget, the oldest are let go."""
        if node.kept_tensor is not None or not node.offset_and_strides or not 0 < node.size <= _LARGEST_INPUT:
            return
        if version_of(tensor) != node.version:  # this very call has overwritten it
            return
        stored_bytes = tensor.untyped_storage().nbytes()
        is_held_whole = stored_bytes <= _LARGEST_HELD
        node.keep(tensor, whole=is_held_whole)
        size = max(stored_bytes, _LEAST_HELD) if is_held_whole else _LEAST_HELD
        self._held.append((node, size))
        self._held_bytes += size
        while self._held_bytes > _HELD_BYTES:
            oldest, size = self._held.popleft()
            oldest.kept_tensor = None
            self._held_bytes -= size


def _is_left_alone(call: Call, result: Tensor) -> bool:
    """Says whether the call gave back a parameter, or its operand as it was, as `contiguous` may."""
    if isinstance(result, torch.nn.Parameter):
        return True
    if not call.tensors or result is not call.tensors[0]:
        return False
    return traits_of(call.name).kind is not Kind.RESHAPE and version_of(result) == call.operands[0].version


def _share_memory(first: Tensor, second: Tensor) -> bool:
    return bool(first.untyped_storage()._cdata == second.untyped_storage()._cdata)
