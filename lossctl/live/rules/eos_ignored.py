"""Finds a language model whose end-of-text token is never a label, as where that token is also the padding.

The loss looks fine, but the model never learns to stop.
"""

from collections.abc import Iterator

import numpy as np

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Fix, warning
from lossctl.live.classifications import Classification
from lossctl.live.probe.events import EndOfText
from lossctl.live.rules.finding import Finding
from lossctl.live.training import Training

_FEWEST_ENDS = 2  # of texts


def find(training: Training) -> Iterator[Finding]:
    """Warns if the end-of-text token follows the scored part of the texts, and no loss has it as a label."""
    end_tokens = [token for event in training.records.of(EndOfText) for token in event.tokens]
    losses = [loss for loss in training.classifications if loss.node.has_gradient and not loss.is_by_hand]
    if not end_tokens or any(loss.labels is not None and np.isin(loss.labels, end_tokens).any() for loss in losses):
        return
    ends = [token for loss in losses for token in _tokens_after_the_texts(loss) if token in end_tokens]
    if len(ends) >= _FEWEST_ENDS:
        message = f"the end-of-text token, {ends[0]}, follows the texts in the input, and is never scored"
        advice = Fix("pad with a token of its own, and end each text with the end-of-text token")
        yield Finding(warning(Code.EOS_IGNORED, message, advice), losses[0].node.site.user_frame, losses[0].place)


def _tokens_after_the_texts(loss: Classification) -> Iterator[int]:
    """Yields the input token that follows the last label that each sequence scores."""
    batch_first = (alignment for alignment in loss.alignments if alignment.shift == 1 and alignment.time_axis == 1)
    alignment = next(batch_first, None)
    positions = alignment.positions(alignment.scored_rows) if alignment else None
    if alignment is None or positions is None:
        return
    scored_sequences, scored_times = positions
    for sequence, tokens in enumerate(alignment.tokens):
        times = scored_times[scored_sequences == sequence]
        if times.size:
            last_label_at = times.max() + 1
            if last_label_at + 1 < len(tokens):
                yield int(tokens[last_label_at + 1])
