"""Losses on pairs and triplets: ranking and embeddings."""

import math

from lossctl.core import option
from lossctl.core.arrays import Array, np
from lossctl.core.option import POSITIVE, Bounds, Option
from lossctl.core.roles import Role
from lossctl.losses.binary import EPS
from lossctl.losses.numerics.activations import row_dots
from lossctl.losses.record import (
    BROADCAST,
    MOST_AXES,
    SIGNED,
    Broadcasting,
    Family,
    Input,
    Loss,
    ReducedAxes,
    Rule,
    ShapeRule,
)
from lossctl.losses.terms import Steps, Terms, integer_step


def hinge_embedding(distance: Array, y: Array, *, margin: float) -> Terms:
    """Gives the distance of a like pair, or how far an unlike pair falls short of the margin. All are (rows, width)."""
    shortfall = np.maximum(margin - distance, 0)
    alike, unlike = y != -1, y != 1  # as in PyTorch, any other label counts as both

    def grad() -> Array:
        is_too_near = unlike & (distance <= margin)
        return np.subtract(alike, is_too_near, dtype=np.float64)  # 1 for a like pair, and -1 for one that is too near

    return Terms(
        distance * alike + shortfall * unlike,
        grad,
        steps=lambda: {"distance": distance, "label": integer_step(y), "shortfall": shortfall},
    )


def margin_ranking(a: Array, b: Array, y: Array, *, margin: float) -> Terms:
    """Gives how far the score that should lead falls short of leading by the margin. All are (rows, width)."""
    lead = y * (a - b)
    return Terms(
        np.maximum(margin - lead, 0),
        grad=lambda: -y * (lead <= margin),  # 0 where the lead is enough
        steps=lambda: {"first": a, "second": b, "label": integer_step(y), "lead": lead},
    )


def cosine_embedding(a: Array, b: Array, y: Array, *, margin: float) -> Terms:
    """Gives 1 - cosine for a like pair, or how far the cosine of an unlike pair passes the margin.

    The embeddings are (rows, dimensions), and the labels (rows,). A label other than 1 or -1 costs nothing.
    """
    dot = row_dots(a, b)
    a_squared, b_squared = row_dots(a, a) + EPS, row_dots(b, b) + EPS
    lengths = np.sqrt(a_squared * b_squared)
    cosine = dot / lengths
    alike, unlike = y == 1, y == -1
    loss = np.select([alike, unlike], [1 - cosine, np.maximum(cosine - margin, 0)])

    def grad() -> Array:
        # The loss's slope in the cosine, times the cosine's gradient for a, which is b / lengths - a · cosine / |a|².
        slope = np.select([alike, unlike & (cosine >= margin)], [-1.0, 1.0])
        return b * (slope / lengths)[:, None] - a * (slope * cosine / a_squared)[:, None]

    return Terms(
        loss,
        grad,
        steps=lambda: {
            "first": a,
            "second": b,
            "dot": dot,
            "lengths": lengths,
            "cosine": cosine,
            "label": integer_step(y),
        },
    )


def triplet_margin(
    anchor: Array, positive: Array, negative: Array, *, margin: float, p: float, eps: float, swap: bool
) -> Terms:
    """Gives how far the negative falls short of being a margin further from the anchor than the positive is.

    All three are (rows, dimensions). With `swap`, the negative is measured from the positive where that is nearer.
    """
    to_positive, to_negative = anchor - positive + eps, anchor - negative + eps
    positive_distance, negative_distance = _norm(to_positive, p), _norm(to_negative, p)
    swapped_distance = _norm(positive - negative + eps, p) if swap else np.inf
    nearest_negative = np.minimum(negative_distance, swapped_distance)
    excess = margin + positive_distance - nearest_negative

    def grad() -> Array:
        # This is 1 where the anchor's distance was used, 0 where the positive's was, and 1/2 in a tie, as in PyTorch.
        anchor_share = (np.sign(swapped_distance - negative_distance) + 1) / 2
        pull = _norm_gradient(to_positive, positive_distance, p)
        push = _norm_gradient(to_negative, negative_distance, p) * anchor_share[:, None]
        return (pull - push) * (excess >= 0)[:, None]  # 0 where the margin is kept

    def steps() -> Steps:
        embeddings: Steps = {"anchor": anchor, "positive": positive, "negative": negative}
        return embeddings | {"to pos": positive_distance, "to neg": nearest_negative}

    return Terms(np.maximum(excess, 0), grad, steps)


def _norm(z: Array, p: float) -> Array:
    """Gives the p-norm of each row."""
    return np.sqrt(row_dots(z, z)) if p == 2 else np.linalg.norm(z, p, axis=1)


def _norm_gradient(z: Array, norm: Array, p: float) -> Array:
    """Gives the gradient of each row's p-norm, in the shape of `z`."""
    ratio = np.abs(z) / norm[:, None]
    if p == math.inf:  # the gradient is shared among the largest values
        is_largest = ratio == 1
        magnitude = is_largest / is_largest.sum(axis=1, keepdims=True)
    else:
        magnitude = ratio ** (p - 1)
    return np.where(z == 0, 0, np.sign(z) * magnitude)


_SIGNS = Input(Role.LABELS, "-1 or 1", Rule.SAME, SIGNED)


def _margin(default: float, meaning: str) -> Option[float]:
    return option.number(meaning, "M", default, name="margin")


HINGE_EMBEDDING = Loss(
    name="hinge-embedding",
    title="hinge embedding",
    family=Family.PAIRS,
    pytorch="F.hinge_embedding_loss",
    inputs=(Input(Role.PRED, "distances"), _SIGNS),
    kernel=hinge_embedding,
    steps="distance, or its shortfall",
    formula="x for label 1, max(0, margin - x) for label -1",
    use="Distances within pairs that are alike (1) or not (-1).",
    example="0.3,0.4,1.5 1,-1,-1",
    options=(_margin(1.0, "How far apart unlike pairs should be."),),
    shape=BROADCAST,
)

MARGIN_RANKING = Loss(
    name="margin-ranking",
    title="margin ranking",
    family=Family.PAIRS,
    pytorch="F.margin_ranking_loss",
    inputs=(Input(Role.PRED, "scores"), Input(Role.OTHER, "scores"), _SIGNS),
    kernel=margin_ranking,
    steps="lead → hinge",
    formula="max(0, margin - y (a - b))",
    use="Pairs of scores, where the label says whether the first (1) or the second (-1) should be higher.",
    example="0.8,0.2,0.5 0.3,0.6,0.1 1,1,-1",
    options=(_margin(0.0, "How far the right one should lead."),),
    shape=ShapeRule(broadcasting=Broadcasting.AT_EQUAL_RANK),
)

COSINE_EMBEDDING = Loss(
    name="cosine-embedding",
    title="cosine embedding",
    family=Family.PAIRS,
    pytorch="F.cosine_embedding_loss",
    inputs=(Input(Role.PRED, "embeddings"), Input(Role.OTHER, "embeddings"), _SIGNS._replace(rule=Rule.ROW)),
    kernel=cosine_embedding,
    steps="cosine → 1 - cosine, or hinge",
    formula="1 - cos(a, b) for label 1, max(0, cos(a, b) - margin) for label -1",
    use="Pairs of embeddings that should point the same way (1) or not (-1).",
    example="'[[1,0],[1,1]]' '[[1,1],[0,1]]' 1,-1",
    options=(_margin(0.0, "The cosine that unlike pairs should stay below."),),
    shape=ShapeRule(ReducedAxes.LAST_AXIS, (1, 2), Broadcasting.AT_EQUAL_RANK, "D"),
)

TRIPLET_MARGIN = Loss(
    name="triplet-margin",
    title="triplet margin",
    family=Family.PAIRS,
    pytorch="F.triplet_margin_loss",
    inputs=(Input(Role.PRED, "anchor"), Input(Role.POSITIVE, "embeddings"), Input(Role.NEGATIVE, "embeddings")),
    kernel=triplet_margin,
    steps="distances → hinge",
    formula="max(0, margin + |anchor - positive| - |anchor - negative|)",
    use="Embeddings, where each anchor should be nearer its positive than its negative.",
    example="'[[0,0]]' '[[1,0]]' '[[1,1]]'",
    options=(
        option.number("How much nearer the positive should be.", "M", 1.0, POSITIVE, name="margin"),
        option.number("The norm of the distance.", "P", 2.0, Bounds("above 0", lambda value: value > 0), name="p"),
        option.number("Added to each difference.", "EPS", 1e-6, name="eps"),
        option.flag("Use the positive's distance to the negative where it is smaller.", name="swap"),
    ),
    shape=ShapeRule(ReducedAxes.LAST_AXIS, (1, MOST_AXES), Broadcasting.AT_EQUAL_RANK, "D"),
)

LOSSES = (HINGE_EMBEDDING, MARGIN_RANKING, COSINE_EMBEDDING, TRIPLET_MARGIN)
