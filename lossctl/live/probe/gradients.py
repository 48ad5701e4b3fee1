"""Backward passes of the probe's own, before the script's: how strong each term is, and what one row has read.

They go through `autograd.grad` and keep the graph, so no `.grad` changes and no random number is drawn.
"""

from __future__ import annotations

import math
from typing import Any

from .events import RowDependence
from .graph import Graph, leaves_behind
from .nodes import Node, in_call_order
from .operations import PRODUCTS, Kind
from .tensors import Tensor, is_dense, torch
from .terms import Addend

_MOST_EARLY_TENSORS = 8  # under LoRA, the first few get no gradient until the adapter has trained
_FAINTEST = 1e-7  # of the strongest gradient: anything fainter is rounding


def _gradients(outputs: list[Any], inputs: list[Any], seeds: list[Tensor]) -> tuple[Tensor | None, ...]:
    return tuple(torch.autograd.grad(outputs, inputs, seeds, retain_graph=True, allow_unused=True))


def _seed(node: Any, value: float) -> Tensor:
    return torch.full(node.shape, value, dtype=getattr(torch, node.dtype), device=node.device)


def trained_by(addends: list[Addend], graph: Graph) -> list[Tensor]:
    """Returns the tensors that a term's gradient ends at. Of a term from a loop, the first and the last part tell."""
    functions = (graph.function_of(addend.node) for addend in (addends[0], addends[-1]))
    return list({id(tensor): tensor for function in functions for tensor in leaves_behind(function)}.values())


def gradient_norm(addends: list[Addend], graph: Graph, parameters: list[Tensor]) -> float | None:
    """Returns the length of a term's gradient, with its weight, over all the parameters."""
    weights: dict[Node, float] = {}
    for addend in addends:
        if graph.function_of(addend.node):
            weights[addend.node] = weights.get(addend.node, 0) + addend.weight
    if not weights or not parameters:
        return 0.0
    seeds = [_seed(node, weight / node.size) for node, weight in weights.items()]
    gradients = _gradients(list(map(graph.edge_of, weights)), parameters, seeds)
    dense = (grad.coalesce().values() if grad.is_sparse else grad for grad in gradients if grad is not None)
    # Half precision could overflow in the sum.
    norms = (float(gradient.norm(dtype=torch.promote_types(gradient.dtype, torch.float32))) for gradient in dense)
    norm = math.sqrt(sum(part**2 for part in norms))
    return norm if math.isfinite(norm) else None


def leak_suspects(total: Node) -> tuple[Node, list[Node]] | None:
    """Returns the last layer, and the tensors behind it whose rows should not all be read by each of its rows."""
    heads = [layer for layer in total.last_layers() if layer.name in PRODUCTS and layer.computed_operand]
    if not heads:
        return None
    head = max(heads, key=lambda node: (node.size, node.number))
    assert head.computed_operand
    model = in_call_order(head.computed_operand.upstream(lambda node: not node.is_from_the_model))
    along_axis_0 = [node for node in model if node.runs_along_axis_0 and node.has_gradient]
    suspects = along_axis_0[-1:] + _token_vectors(model)  # the last of the former is enough
    return (head, suspects) if suspects and head.computed_operand.has_gradient else None


def _token_vectors(nodes: list[Node]) -> list[Node]:
    """Returns the first tensors with a gradient that have a vector for each input token, and have mixed none."""
    embeddings = [node for node in nodes if node.name == "embedding" and len(node.shape) == 3]
    if not embeddings:
        return []
    # Of several, the tokens' has the most rows in its output and the largest table. Another may be of positions.
    embedding = max(embeddings, key=lambda node: (math.prod(node.shape[:2]), node.weights and node.weights[0].shape))
    vectors = {embedding: None}
    for node in nodes:
        keeps_tokens = node.shape[:-1] == embedding.shape[:2] and node.kind is not Kind.TRANSPOSE
        if keeps_tokens and any(operand in vectors for operand in node.operands):
            vectors[node] = None
    if embedding.has_gradient:
        return [embedding]
    return [node for node in vectors if node.has_gradient][:_MOST_EARLY_TENSORS]


def row_dependences(total: Node, head: Node, suspects: list[Node], graph: Graph) -> list[RowDependence]:
    """Sends the gradient of one scored row back from the last layer, and sees where it arrives."""
    features = head.computed_operand
    suspects = [node for node in suspects if graph.function_of(node)]
    if features is None or not suspects or not graph.function_of(features):
        return []
    (gradient,) = _gradients([graph.edge_of(total)], [graph.edge_of(features)], [_seed(total, 1.0)])
    if gradient is None or not is_dense(gradient):
        return []
    rows = gradient.reshape(-1, features.shape[-1])
    scored = rows.ne(0).any(1).nonzero().flatten().tolist()  # an ignored row has no gradient
    if len(scored) < 2:
        return []
    row = _inner_row(scored, suspects[-1].shape[1])
    seed = torch.zeros_like(rows)
    seed[row] = rows[row] / rows[row].abs().max()
    arrived = _gradients([graph.edge_of(features)], list(map(graph.edge_of, suspects)), [seed.view(features.shape)])
    reached = ((node, grad) for node, grad in zip(suspects, arrived) if grad is not None)
    return [RowDependence(head, row, node, _indices_read(grad)) for node, grad in reached]


def _inner_row(scored: list[int], length: int) -> int:
    """Picks a row near the middle that has scored neighbours on both sides, so that it is no sequence's last."""
    known = set(scored)
    inner = [row for row in scored if {row - 1, row + 1} <= known and 0 < row % length < length - 1] or scored
    return inner[len(inner) // 2]


def _indices_read(gradient: Tensor) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Returns the indices on axis 0, and those on axis 1, at which a gradient is more than rounding."""
    strength = gradient.float().abs().reshape(*gradient.shape[:2], -1).amax(2)
    is_read = strength > _FAINTEST * strength.max()
    first, second = (tuple(is_read.any(axis).nonzero().flatten().tolist()) for axis in (1, 0))
    return first, second
