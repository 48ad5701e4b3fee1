"""Whether a language model's labels are its input tokens, and how far ahead of them they run."""

import math
from typing import NamedTuple

import numpy as np

from lossctl.core.arrays import Array, Shape
from lossctl.live.probe.nodes import Node
from lossctl.live.probe.operations import PRODUCTS
from lossctl.live.tracing import trace

_FEWEST_LABELS = 12  # fewer could match the tokens by chance
_LEAST_VARIED = 0.05  # the share of labels that must differ from the commonest, since padding matches at any offset


class Alignment(NamedTuple):
    """A way in which the labels are an embedding's tokens."""

    head: Node  # the last layer
    scored_rows: Array  # of its output, with all axes but the last flattened
    embedding: Node
    shift: int  # how many positions a label is ahead of its token: 1 for the next token
    time_axis: int  # of the tokens
    is_swapped: bool  # the model has swapped batch and time on the way

    @property
    def tokens(self) -> Array:
        return np.array(self.embedding.operands[0].values)

    def positions(self, rows: Array) -> Array | None:
        """Returns the indices of the tokens that stand at these rows of the head, with the shape (2, rows)."""
        token_shape, features = self.embedding.shape[:2], self.head.computed_operand
        if features is None:
            return None
        if _row_count(features) != math.prod(token_shape):  # as where the last position is cut off before the head
            first_feature_of_each_row = np.array([*np.unravel_index(rows, features.shape[:-1]), np.zeros_like(rows)])
            features, indices = trace(features, first_feature_of_each_row)
            if _row_count(features) != math.prod(token_shape):
                return None
            rows = _rows_at(indices, features)
        if self.is_swapped:
            return np.array(np.unravel_index(rows, token_shape[::-1]))[::-1]
        return np.array(np.unravel_index(rows, token_shape))


def _row_count(node: Node) -> int:
    return math.prod(node.shape[:-1])


def _rows_at(indices: Array, node: Node) -> Array:
    """Turns indices of the shape (axes, values) into row numbers. A row runs along the node's last axis."""
    return np.asarray(np.ravel_multi_index(tuple(indices[:-1]), node.shape[:-1]))


def find_alignments(scores: Node, class_axis: int, labels: Array, ignore_index: int) -> list[Alignment]:
    """Returns each way in which a loss's labels equal the tokens that went into an embedding behind its scores."""
    scored = np.array(np.nonzero(labels != ignore_index))
    first_class_of_each = np.insert(scored, class_axis, 0, axis=0)
    head, indices = trace(scores, first_class_of_each)
    if head.name not in PRODUCTS or len(head.shape) < 2:
        return []
    rows, scored_labels = _rows_at(indices, head), labels[tuple(scored)]
    alignments = []
    for embedding in filter(_embeds_known_tokens, head.upstream(lambda node: not node.is_from_the_model)):
        candidates = (
            Alignment(head, rows, embedding, shift, time_axis, is_swapped)
            for is_swapped in (False, True)
            for time_axis in (1, 0)
            for shift in (0, 1, 2)
        )
        matching = [candidate for candidate in candidates if _labels_match(candidate, scored_labels)]
        predicts_the_next_token = any(alignment.shift == 1 for alignment in matching)
        # An autoencoder is meant to give its input back, through a code in which no position has a place of its own.
        if predicts_the_next_token or (matching and _keeps_positions_apart(head, embedding)):
            alignments += matching
    return alignments


def _embeds_known_tokens(node: Node) -> bool:
    return node.name == "embedding" and len(node.shape) == 3 and node.operands[0].values is not None


def _labels_match(alignment: Alignment, labels: Array) -> bool:
    """Says whether each label is the token that the alignment expects, and they are too varied to match by chance."""
    positions = alignment.positions(alignment.scored_rows)
    if positions is None:
        return False
    tokens, time_axis = alignment.tokens, alignment.time_axis
    positions[time_axis] += alignment.shift
    has_a_token = positions[time_axis] < tokens.shape[time_axis]  # the last labels lie past the input's end
    labels, expected = labels[has_a_token], tokens[tuple(positions[:, has_a_token])]
    _, counts = np.unique(labels, return_counts=True)
    unlike_the_commonest = len(labels) - counts.max(initial=0)
    are_varied = unlike_the_commonest >= max(_FEWEST_LABELS // 2, math.ceil(_LEAST_VARIED * len(labels)))
    return len(labels) >= _FEWEST_LABELS and are_varied and bool((expected == labels).all())


def _keeps_positions_apart(head: Node, embedding: Node) -> bool:
    """Says whether some path from the embedding to the head has a vector for each token all the way."""
    token_shape = embedding.shape[:2]
    queue, seen = [head], {head}
    for node in queue:
        has_an_operand_for_each_position = len(node.operands) > 2 and len(node.operands) in token_shape
        joins_a_loop = node.name in ("stack", "cat") and has_an_operand_for_each_position
        for source in _input_of_one_step(node, token_shape) if joins_a_loop else node.operands:
            if source not in seen and (_has_every_token(source, token_shape) or node is head):
                seen.add(source)
                queue.append(source)
    return embedding in seen


def _has_every_token(node: Node, token_shape: Shape) -> bool:
    """Says whether a node is (batch, time, features) in any order, or that with its first two axes joined."""
    without_features = (sorted(node.shape[:axis] + node.shape[axis + 1 :]) for axis in range(len(node.shape)))
    return any(rest in (sorted(token_shape), [math.prod(token_shape)]) for rest in without_features)


def _input_of_one_step(stack: Node, token_shape: Shape) -> list[Node]:
    """Steps over a recurrent layer that runs as a loop, to the sequence that it takes one position of at each step.

    A decoder's first step depends on all the positions of the encoder's input instead, and nothing is returned.
    """
    first_step = stack.operands[0].upstream(
        lambda node: _has_every_token(node, token_shape) or not node.is_from_the_model
    )
    inputs = [source for node in first_step if not _has_every_token(node, token_shape) for source in node.operands]
    sequences = [source for source in inputs if source.is_from_the_model and _has_every_token(source, token_shape)]
    return sequences if len(sequences) == 1 else []
