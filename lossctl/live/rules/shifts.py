"""Finds a language model whose labels are its input tokens at the wrong offset.

Unshifted, the model only has to copy its input, and the loss soon looks excellent. Shifted twice, it learns to skip.
"""

from collections.abc import Iterator

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, error, fix
from lossctl.core.options import Options
from lossctl.live.classifications import Classification
from lossctl.live.rules.finding import Finding
from lossctl.live.training import Training

SHIFTS = (Code.UNSHIFTED, Code.SHIFTED_TWICE)


def find(training: Training) -> Iterator[Finding]:
    """Reports each loss whose labels are the input tokens, but not the next ones."""
    losses = training.classifications
    trains_on_the_next_token = any(loss.next_token_alignment and loss.node.has_gradient for loss in losses)
    for loss in losses:
        is_a_further_head = trains_on_the_next_token and loss.node.has_gradient  # as in multi-token prediction
        if loss.alignments and not loss.next_token_alignment and not is_a_further_head:
            is_unshifted = any(alignment.shift == 0 for alignment in loss.alignments)
            diagnostic = _unshifted(loss, training) if is_unshifted else _shifted_twice()
            yield Finding(diagnostic, loss.node.site.user_frame, loss.place, explains=(*SHIFTS, Code.PADDING))


def _unshifted(loss: Classification, training: Training) -> Diagnostic:
    """Words the error. For a loss of torch.nn, its fix comes with the value that shifted labels would give."""
    message = "each label is the input token at its own position, so the model only has to copy it"
    advice = "score each position against the next label"
    if loss.is_by_hand:
        return error(Code.UNSHIFTED, message, Fix(advice))
    capture = next(capture for capture in training.captures[loss.place] if capture.pred)
    return capture.with_fixes(error(Code.UNSHIFTED, message, fix(advice, Options.shift.to(True))))


def _shifted_twice() -> Diagnostic:
    advice = Fix("shift only once: a model that takes `labels` shifts them itself, so give it its input")
    return error(Code.SHIFTED_TWICE, "each label is the input token two positions ahead, and not the next one", advice)
