"""Gives a loss that is written by hand the checks that torch.nn's get: on its activations, its axes and its labels."""

from collections.abc import Iterator

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, error, warning
from lossctl.live.classifications import Classification
from lossctl.live.probe.nodes import LAYOUT, Node
from lossctl.live.probe.operations import Kind
from lossctl.live.rules import activations, axes
from lossctl.live.rules.finding import Finding
from lossctl.live.tracing import trace
from lossctl.live.training import Training

_LEAST_PADDING = 0.1  # of the labels
_FEWEST_CLASSES = 8  # with fewer, a run of one class at the end of a sequence is no sign of padding


def find(training: Training) -> Iterator[Finding]:
    """Reports an activation that is applied twice, and the wrong axes or labels of a cross-entropy written by hand."""
    for backward, total in training.totals:
        for node in total.upstream_with_gradient(lambda node: node.kind in (Kind.LOSS, Kind.LAYER, Kind.HIDDEN)):
            proof = activations.repeated(node)
            if proof and proof.diagnostic.code in activations.TWICE:
                yield Finding(proof.diagnostic, proof.cause.site.user_frame, backward.place)
    for loss in training.classifications:
        if not loss.is_by_hand:
            continue
        if proof := axes.wrong_axes(loss.scores, loss.axis):
            in_words_only = Fix(proof.diagnostic.fixes[0].text)  # the rest of the fix is for a loss of torch.nn
            yield Finding(proof.diagnostic._replace(fixes=(in_words_only,)), proof.cause.site.user_frame, loss.place)
        elif loss.labels is not None and _is_averaged_as_it_is(loss, training):
            diagnostic = _negative_labels(loss.labels) or _unmasked_padding(loss.labels, loss.scores)
            if diagnostic:
                yield Finding(diagnostic, loss.node.site.user_frame, loss.place)


def _is_averaged_as_it_is(loss: Classification, training: Training) -> bool:
    """Says whether every picked value counts in a term, with no mask or weight between."""

    def is_plain(node: Node) -> bool:
        return (node.kind in LAYOUT and node.kind is not Kind.PICK) or node.name in ("neg", "mean", "sum")

    leaves = (term.leaf for backward in training.measured_passes for term in backward.terms)
    return any(loss.node in leaf.upstream(lambda node: not is_plain(node)) for leaf in leaves)


def _negative_labels(labels: Array) -> Diagnostic | None:
    if labels.min() >= 0:
        return None
    message = f"some labels are {labels.min()}, which as an index picks a class from the end and is not ignored"
    return error(Code.VOID_LABEL, message, Fix("mask those rows out before the mean"))


def _unmasked_padding(labels: Array, scores: Node) -> Diagnostic | None:
    """Finds a label that stands only at the ends of sequences, in runs of several lengths."""
    any_index = np.zeros((len(scores.shape), 1), int)
    output, _ = trace(scores, any_index)  # of the model, before it was flattened for the loss
    if len(output.shape) != 3:
        return None
    batch, time, classes = output.shape
    if labels.size != batch * time or classes < _FEWEST_CLASSES:
        return None
    sequences = labels.reshape(batch, time)
    commonest_last_label = np.bincount(sequences[:, -1]).argmax()
    is_padding = sequences == commonest_last_label
    is_only_at_the_end = (is_padding[:, 1:] >= is_padding[:, :-1]).all() and not is_padding[:, 0].any()
    has_many_lengths = len(set(is_padding.sum(axis=1))) > 2
    if not (is_only_at_the_end and has_many_lengths and is_padding.mean() > _LEAST_PADDING):
        return None
    message = f"{is_padding.mean():.0%} of the labels are a {commonest_last_label} that only fills sequences up"
    return warning(Code.PADDING, message, Fix("mask the padding out before the mean"))
