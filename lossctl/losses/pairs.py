"""Losses on pairs and triplets: ranking and embeddings."""

import math

from lossctl.core import option
from lossctl.core.arrays import Array, np
from lossctl.core.option import POSITIVE, Bounds, Option
from lossctl.core.roles import Role
from lossctl.losses.binary import EPS
from lossctl.losses.numerics.activations import at_least, row_dots
from lossctl.losses.record import (
    BROADCAST,
    SIGNED,
    Broadcasting,
    Family,
    Input,
    Loss,
    Rule,
    ShapeRule,
    Whole,
)
from lossctl.losses.terms import Terms, whole


def hinge_embedding(x: Array, y: Array, *, margin: float) -> Terms:
    """The distance of a like pair, or how far an unlike pair falls short of the margin."""
    shortfall = at_least(margin - x, 0)
    pulled, pushed = y != -1, y != 1
    return Terms(
        x * pulled + shortfall * pushed,
        lambda: 1.0 * pulled - (pushed & (x <= margin)),
        lambda: {"distance": x, "label": whole(y), "shortfall": shortfall},
    )


def margin_ranking(a: Array, b: Array, y: Array, *, margin: float) -> Terms:
    """How far the score that should lead falls short of leading by the margin."""
    lead = y * (a - b)
    return Terms(
        at_least(margin - lead, 0),
        lambda: -y * (lead <= margin),
        lambda: {"first": a, "second": b, "label": whole(y), "lead": lead},
    )


def cosine_embedding(a: Array, b: Array, y: Array, *, margin: float) -> Terms:
    """1 - cosine for a like pair, or how far the cosine of an unlike pair passes the margin."""
    dot, square = row_dots(a, b), row_dots(a, a) + EPS
    lengths = np.sqrt(square * (row_dots(b, b) + EPS))
    cosine = dot / lengths

    def grad() -> Array:
        sign = 1.0 * ((y == -1) & (cosine >= margin)) - (y == 1)
        return b * (sign / lengths)[:, None] - a * (sign * cosine / square)[:, None]

    return Terms(
        np.where(y == 1, 1 - cosine, np.where(y == -1, np.maximum(cosine - margin, 0), 0)),
        grad,
        lambda: {"first": a, "second": b, "dot": dot, "lengths": lengths, "cosine": cosine, "label": whole(y)},
    )


def triplet_margin(
    anchor: Array, positive: Array, negative: Array, *, margin: float, p: float, eps: float, swap: bool
) -> Terms:
    """How far the negative falls short of being a margin further from the anchor than the positive."""
    to_positive, to_negative = anchor - positive + eps, anchor - negative + eps
    near, far = _norm(to_positive, p), _norm(to_negative, p)
    across = _norm(positive - negative + eps, p) if swap else np.inf
    hardest = np.minimum(far, across)
    excess = margin + near - hardest

    def grad() -> Array:
        share = (np.sign(across - far) + 1) / 2  # a tie is split, as PyTorch does
        slope = _norm_slope(to_positive, near, p) - share[:, None] * _norm_slope(to_negative, far, p)
        return slope * (excess >= 0)[:, None]

    return Terms(
        np.maximum(excess, 0),
        grad,
        lambda: {
            "anchor": anchor,
            "positive": positive,
            "negative": negative,
            "to pos": near,
            "to neg": hardest,
        },
    )


def _norm(z: Array, p: float) -> Array:
    return np.sqrt(row_dots(z, z)) if p == 2 else np.linalg.norm(z, p, axis=1)


def _norm_slope(z: Array, norm: Array, p: float) -> Array:
    ratio = np.abs(z) / norm[:, None]
    size = (ratio == 1) / (ratio == 1).sum(axis=1, keepdims=True) if p == math.inf else ratio ** (p - 1)
    return np.where(z == 0, 0, np.sign(z) * size)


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
    shape=ShapeRule(Whole.LAST_AXIS, (1, 2), Broadcasting.AT_EQUAL_RANK, "D"),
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
    shape=ShapeRule(Whole.LAST_AXIS, (1, 64), Broadcasting.AT_EQUAL_RANK, "D"),
)

LOSSES = (HINGE_EMBEDDING, MARGIN_RANKING, COSINE_EMBEDDING, TRIPLET_MARGIN)
