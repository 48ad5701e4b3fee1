"""The parts that operands play, and what predictions may be."""

from enum import StrEnum


class Role(StrEnum):
    PRED = "pred"
    LABELS = "labels"
    VAR = "var"
    OTHER = "other"
    POSITIVE = "positive"
    NEGATIVE = "negative"
    WEIGHT = "weight"
    POS_WEIGHT = "pos_weight"
    SAMPLE_WEIGHT = "sample_weight"

    @property
    def key(self) -> str:
        """Its name in JSON, and in the `shapes` of a result."""
        return "predictions" if self is Role.PRED else self.value


class Scale(StrEnum):
    """What a classifier's outputs are."""

    LOGITS = "logits"
    PROBS = "probs"
    LOG_PROBS = "log-probs"
