"""Finds samples of one batch that mix, in a layer that is not meant to mix them.

The commonest cause is a sequence layer without `batch_first`, which takes the batch for time. The model still learns a
little, and gives other answers with every other batch.
"""

import math
from collections.abc import Iterator

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Fix, warning
from lossctl.live.probe.events import RowDependence
from lossctl.live.probe.nodes import Node, Shape
from lossctl.live.probe.operations import RECURRENT, Kind
from lossctl.live.rules.finding import Finding
from lossctl.live.rules.future_leak import layers_between, token_dependences
from lossctl.live.training import Training


def find(training: Training) -> Iterator[Finding]:
    """Warns of the first view that mixes samples or, without one, of the first layer or softmax that does."""
    nodes = (node for _, total in training.totals for node in _nodes_of_its_batch(total))
    views = list(filter(_stands_for_a_transpose, nodes))
    culprits = views or [
        *_under_one_row_each(training),
        *_in_language_models(training),
        *_after_a_data_loader(training),
    ]
    if not culprits:
        return
    culprit = culprits[0]
    if views:
        what = f"the {culprit.name} from {culprit.operands[0].shape} to {culprit.shape} keeps the values in their order"
        advice = "swap the axes first, with transpose(0, 1)"
    elif culprit.kind is Kind.SOFTMAX:
        what, advice = f"the {culprit.name} runs along axis 0 of {culprit.shape}", "give it another dim"
    else:
        what, advice = f"the {culprit.name} layer takes axis 0 of {culprit.shape} for time", "give it batch_first=True"
    message = f"one sample's output depends on the other samples of its batch: {what}"
    yield Finding(warning(Code.BATCH_LEAK, message, Fix(advice)), culprit.site.user_frame, explains=[Code.FUTURE_LEAK])


def _nodes_of_its_batch(total: Node) -> Iterator[Node]:
    return total.upstream(lambda node: node.batch != total.batch)


def _stands_for_a_transpose(view: Node) -> bool:
    """Says whether a view is meant to move the batch, as from (B, T, F) to (T, B, F)."""
    if view.name not in ("view", "reshape") or not view.operands or len(view.operands[0].shape) != 3:
        return False
    first, second, features = view.operands[0].shape
    if min(first, second) < 2 or first == second:  # nothing would mix, or the sizes cannot tell
        return False
    if view.shape[:1] != (second,):
        return False
    source = view.operands[0].producer()
    is_a_final_state = source.name in RECURRENT and source.result_index > 0 and source.shape[1:] == (second, features)
    swaps_the_sizes = view.shape == (second, first, features)
    return is_a_final_state or swaps_the_sizes or _has_moved_the_batch(view.operands[0], view.shape)


def _has_moved_the_batch(node: Node, flat: Shape) -> bool:
    """Says whether a tensor's batch has gone from axis 0 to axis 1, before it is flattened as if it had not."""
    while node.kind is Kind.COPY and node.operands:
        node = node.operands[0]
    return len(flat) == 2 and node.kind is Kind.TRANSPOSE and node.operands[0].shape[:1] == flat[:1]


def _under_one_row_each(training: Training) -> Iterator[Node]:
    """Yields the layers that run along axis 0, where that is the batch: each output row has one index on it."""
    for dependence in training.records.of(RowDependence):
        layer, features = dependence.source, dependence.head.computed_operand
        if not layer.runs_along_axis_0 or not features or layer.shape[1] == 1:
            continue
        on_axis_0, on_axis_1 = dependence.indices_read
        has_one_row_each = math.prod(features.shape[:-1]) == layer.shape[0] and on_axis_0 == (dependence.row,)
        if has_one_row_each and on_axis_1 != (dependence.row,):  # on the diagonal, either axis could be the batch
            yield layer


def _in_language_models(training: Training) -> Iterator[Node]:
    """Yields the layers that run along axis 0 in a language model, if one position has read several sequences."""
    for loss in training.classifications:
        if alignment := loss.next_token_alignment:
            batch_axis = 1 - alignment.time_axis
            dependences = token_dependences(alignment, training)
            if any(len(dependence.indices_read[batch_axis]) > 1 for dependence in dependences):
                yield from (node for node in layers_between(alignment) if node.runs_along_axis_0)


def _after_a_data_loader(training: Training) -> Iterator[Node]:
    """Yields the layers that run along the axis on which a DataLoader has stacked the samples."""
    for _, total in training.totals:
        for node in total.upstream_with_gradient():
            is_a_sequence_layer = node.runs_along_axis_0 and node.kind is Kind.LAYER
            if is_a_sequence_layer and node.shape[0] > 1 and _has_samples_on_axis_0(node):
                yield node


def _has_samples_on_axis_0(layer: Node) -> bool:
    """Says whether a layer's input comes from a DataLoader, and nothing on the way has moved or resized axis 0."""
    node = layer.operands[0]
    while node.shape[:1] == layer.shape[:1] and node.kind is not Kind.TRANSPOSE and node.operands:
        if node.name == "stack" and node.site.torch_function.startswith("dataloader."):
            return True
        node = node.operands[0]
    return False
