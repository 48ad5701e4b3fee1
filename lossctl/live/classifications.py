"""Every cross-entropy on the tape, whether it is torch.nn's or picks from a log-softmax by hand."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lossctl.core.arrays import Array
from lossctl.live.language import Alignment, find_alignments
from lossctl.live.probe.events import LossCall, Pass, Place
from lossctl.live.probe.nodes import Node
from lossctl.live.probe.operations import CLASS_LOSSES, IGNORE_INDEX, Kind


class Classification(NamedTuple):
    place: Place
    node: Node  # the loss, or the pick
    scores: Node
    axis: int  # of the classes
    labels: Array | None  # with the shape of the scores but for that axis, where they are known
    alignments: list[Alignment]  # of the labels with the input tokens, if it is a language model's

    @property
    def is_by_hand(self) -> bool:
        return self.node.kind is not Kind.LOSS

    @property
    def next_token_alignment(self) -> Alignment | None:
        """The first way in which each label is the token that follows its position."""
        return next((alignment for alignment in self.alignments if alignment.shift == 1), None)


class _Pick(NamedTuple):
    """The operands of an operation that takes the label's score from each row."""

    scores: Node
    axis: int
    labels: Node


def find_classifications(calls: list[LossCall], totals: list[tuple[Pass, Node]]) -> Iterator[Classification]:
    """Yields the taped calls of cross_entropy and nll_loss, and then the picks from log-probabilities in each total."""
    for call in calls:
        if call.result and call.result.name in CLASS_LOSSES and len(call.nodes[0].shape) > 1:
            pick = _Pick(scores=call.nodes[0], axis=1, labels=call.nodes[1])
            yield _classification(call.place, call.result, pick, call.options.get("ignore_index", IGNORE_INDEX))
    for backward, total in totals:
        one_for_each_site = {node.site.number: node for node in total.back_to_last_layers()}
        for node in one_for_each_site.values():
            by_hand = _as_pick(node)
            if by_hand and _are_log_probs(by_hand.scores):
                yield _classification(backward.place, node, by_hand, IGNORE_INDEX)


def _classification(place: Place, node: Node, pick: _Pick, ignore_index: int) -> Classification:
    """Reads a pick's labels, if they are class indices that the tape has kept, and aligns them with the tokens."""
    scores, axis, labels = pick
    shape = scores.shape[:axis] + scores.shape[axis + 1 :]
    if labels.values is None or labels.is_float or not labels.size or labels.size != np.prod(shape):
        return Classification(place, node, scores, axis, labels=None, alignments=[])
    indices = np.reshape(labels.values, shape)
    return Classification(place, node, scores, axis, indices, find_alignments(scores, axis, indices, ignore_index))


def _as_pick(node: Node) -> _Pick | None:
    """Recognises `x.gather(1, labels)`, `x[rows, labels]` and `x * one_hot(labels)`."""
    if len(node.operands) < 2 or len(node.operands[0].shape) < 2:
        return None
    scores, indices = node.operands[0], node.operands[-1]
    if node.name in ("gather", "take_along_dim"):
        axis = node.argument(1 if node.name == "gather" else 2, "dim")
        if isinstance(axis, int) and node.shape[axis] == 1:
            return _Pick(scores, axis % len(scores.shape), indices)
    elif node.name == "index":
        takes_one_from_each_row = len(scores.shape) == 2 and node.shape == scores.shape[:1]
        if takes_one_from_each_row and indices.dtype != "bool":
            return _Pick(scores, 1, indices)
    elif node.name == "mul":
        for scores, mask in (node.operands, node.operands[::-1]):
            one_hot = mask.producer()
            if one_hot.name == "one_hot" and one_hot.shape == scores.shape:
                return _Pick(scores, len(scores.shape) - 1, one_hot.operands[0])
    return None


def _are_log_probs(scores: Node) -> bool:
    """Says whether scores come from log_softmax, or from the log of a softmax, perhaps with an epsilon or a clamp."""
    last = scores.producer("add", "clamp")
    if last.name == "log":
        return last.producer("log", "add", "clamp").name == "softmax"
    return last.name == "log_softmax"
