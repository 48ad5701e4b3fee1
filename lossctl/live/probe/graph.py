"""The autograd graph behind a tensor, as plain data. No saved activation is unpacked: that can rerun a checkpoint."""

from __future__ import annotations

from typing import Any

from .tensors import Tensor, torch

MOST_TOKENS = 1 << 18
_MOST_NODES = 50_000
_ARGUMENTS = {
    "PermuteBackward0": ("dims",),
    "TransposeBackward0": ("dim0", "dim1"),
    "SliceBackward0": ("dim", "start", "step"),
    "SoftmaxBackward0": ("dim",),
    "LogSoftmaxBackward0": ("dim",),
    "ClampBackward1": ("min", "max"),
    "ClampMinBackward0": ("min",),
    "HardtanhBackward0": ("min_val", "max_val"),
}


def graph_of(tensor: Tensor) -> list[dict[str, Any]]:
    """The first node made the tensor. `parents` are places in the list. It is empty where there is no graph."""
    if tensor.grad_fn is None:
        return [_leaf(tensor)] if tensor.requires_grad else []
    nodes, places = [tensor.grad_fn], {tensor.grad_fn: 0}
    described: list[dict[str, Any]] = []
    for node in nodes:
        parents = [parent for parent, _ in node.next_functions]
        if len(nodes) > _MOST_NODES:
            described.append({"name": "unknown"})
            continue
        for parent in parents:
            if parent is not None and parent not in places:
                places[parent] = len(nodes)
                nodes.append(parent)
        described.append({**_described(node), "parents": [places.get(parent) for parent in parents]})
    described[0]["shape"] = list(tensor.shape)
    return described


def _leaf(tensor: Tensor) -> dict[str, Any]:
    name = "Parameter" if isinstance(tensor, torch.nn.Parameter) else "Leaf"
    return {"name": name, "shape": list(tensor.shape), "stepped": tensor._version > 0 and tensor.is_leaf}


def _described(node: Any) -> dict[str, Any]:
    """These attributes are private. Where one is missing, the rules that need it say nothing."""
    name = node.name()
    if name.endswith("AccumulateGrad"):
        return _leaf(node.variable)
    found: dict[str, Any] = {"name": name, "call": node.metadata.get("lossctl")}
    try:
        found["arguments"] = [getattr(node, f"_saved_{argument}") for argument in _ARGUMENTS.get(name, ())]
        if hasattr(node, "_saved_self_sym_sizes"):
            found["input_shape"] = list(map(int, node._saved_self_sym_sizes))
        found["shape"] = [int(size) for size in node._input_metadata[0].shape]
        if name == "EmbeddingBackward0" and node._raw_saved_indices.unpack_hook is None:
            tokens = node._saved_indices
            found["tokens"] = tokens.tolist() if tokens.numel() <= MOST_TOKENS else None
    except (AttributeError, IndexError, RuntimeError):
        pass
    return found
