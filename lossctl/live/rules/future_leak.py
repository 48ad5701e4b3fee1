"""Finds a language model whose output at one position depends on the next token, which is its label.

The loss soon falls to nearly 0, in validation too, and the model cannot generate anything.
"""

import math
from collections.abc import Iterator

import numpy as np

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Fix, error
from lossctl.live.language import Alignment
from lossctl.live.probe.events import RowDependence
from lossctl.live.probe.nodes import Node, in_call_order
from lossctl.live.probe.operations import ATTENTION, CONVOLUTIONS, RECURRENT
from lossctl.live.rules.finding import Finding
from lossctl.live.training import Training

_ADVICE = {
    "scaled_dot_product_attention": "give the attention is_causal=True, or a mask that hides later positions",
    ATTENTION: "give the attention a mask that hides later positions",
    "softmax": "hide later positions before this softmax, with -inf above the diagonal",
    **dict.fromkeys(RECURRENT, "use a layer that is not bidirectional"),
    **dict.fromkeys(CONVOLUTIONS, "pad the convolution on the left only"),
}


def find(training: Training) -> Iterator[Finding]:
    """Reports each next-token loss whose gradient shows that a position has read the token after it."""
    for loss in training.classifications:
        alignment = loss.next_token_alignment
        if alignment is None or _has_an_encoder(alignment):
            continue
        for dependence in token_dependences(alignment, training):
            position = alignment.positions(np.array([dependence.row]))
            assert position is not None
            time = int(position[alignment.time_axis, 0])
            if time + 1 in dependence.indices_read[alignment.time_axis]:
                culprit = next(filter(_may_look_ahead, layers_between(alignment)), loss.node)
                next_token = f"the token at position {time + 1}, which is its label"
                message = f"the output at position {time} depends on {next_token}"
                advice = _ADVICE.get(culprit.name, "let each position read only the earlier ones")
                yield Finding(error(Code.FUTURE_LEAK, message, Fix(advice)), culprit.site.user_frame, loss.place)
                break


def token_dependences(alignment: Alignment, training: Training) -> list[RowDependence]:
    """Returns the probe's measurements of which of this embedding's tokens one row of the last layer depends on."""
    head, embedding = alignment.head, alignment.embedding

    def holds_the_tokens(node: Node) -> bool:
        return not node.runs_along_axis_0 and node.shape[:2] == embedding.shape[:2] and embedding in node.upstream()

    of_this_head = (dependence for dependence in training.records.of(RowDependence) if dependence.head is head)
    return [dependence for dependence in of_this_head if holds_the_tokens(dependence.source)]


def layers_between(alignment: Alignment) -> list[Node]:
    """Returns the nodes that lie between the embedding and the head, in the order of their calls."""
    between = {alignment.embedding: None}  # as an ordered set
    for node in in_call_order(alignment.head.upstream(lambda node: not node.is_from_the_model)):
        if any(operand in between for operand in node.operands):
            between[node] = None
    return list(between)


def _has_an_encoder(alignment: Alignment) -> bool:
    """Says whether the model sums each text up in one vector, as an autoencoder does, which may read all of it."""
    batch_and_time = alignment.embedding.shape[:2]
    for node in layers_between(alignment):
        is_a_final_state = node.name in RECURRENT and node.result_index > 0
        is_an_inner_layer = node.name == "linear" and node is not alignment.head
        if is_a_final_state or (is_an_inner_layer and math.prod(node.shape[:-1]) in batch_and_time):
            return True
    return False


def _may_look_ahead(node: Node) -> bool:
    """Says whether an operation can carry a later position's values to an earlier one."""
    if node.name in RECURRENT:
        *_, is_bidirectional, _batch_first = node.arguments
        return bool(is_bidirectional)
    return node.name in _ADVICE and not node.keywords.get("is_causal")
