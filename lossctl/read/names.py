"""What a column's name says about it."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Sequence

from lossctl.read.cells import label_number, loose

UNNAMED = "unnamed"  # stands in for the empty header of pandas' index and R's row names

_LABEL = (
    r"(y_?)?(true|truth|gold|actual|obs|observed|ground_?truth|gt|target|label|expected)s?"
    r"(_?(label|class|value|id|idx|index|y)s?)?|y|y_(test|val|valid)|class(_(id|idx|index|label))?"
    r"|(label|class)_true|outcome|(test|val|valid|eval)_(label|target|y)s?"
)
_PROBABILITY = r"p|pr|probs?|probas?|probability|probabilities|softmax|sigmoid"
_PREDICTION = (
    rf"{_PROBABILITY}|logits?|log_?probs?|logp|preds?|predict|predictions?|predicted|scores?|outputs?|out|y_?hat"
    r"|y_?(pred|prob|proba|score)s?|forecast|estimate|fitted|mean_?pred|mu"
)
_PREDICTED_CLASS = r"(y_)?(pred|predict|predicted|prediction)_?(label|class|id|idx|index|name)s?|argmax|top_?1|assigned"
_ID = (
    r"(.+_)?(id|uid|uuid|guid)|ids|id_.+|idx|index"
    r"|row|row_?(id|num|names?)|instance|key|(file_?)?(name|path)|file|image|sample"
)
_BOOKKEEPING = (
    r"(.+_)?(fold|kfold|split|epoch|step|seed|loss|error|residual|entropy|confidence|conf|weight|correct|margin)"
    r"|timestamp|time|date|group|rank|level_0"
    r"|.*_(std|sd|sigma|var|variance|lower|upper)|.*_(max|top1)|(max|top1?)_.*"
)


def _spelled(name: str) -> str:
    """`.pred_class`, `Pred Class` and `predClass` all become pred_class."""
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()).strip("_")


def _is(pattern: str, name: str) -> bool:
    return re.fullmatch(pattern, _spelled(name)) is not None


def is_label(name: str) -> bool:
    return _is(_LABEL, name)


def is_prediction(name: str) -> bool:
    """Also with a qualifier, as in logits_epoch_0 and test_probs."""
    qualified = rf"({_PREDICTION})(_.+)?|.+_(logits?|probs?|probas?|preds?|predictions?|probability|probabilities)"
    return _is(f"{qualified}|mean", name) and not is_aside(name)


def is_probability(name: str) -> bool:
    return _is(rf"(.+_)?({_PROBABILITY})(_.+|\d+)?", name) and "log" not in name.lower()


def is_index(name: str) -> bool:
    return _is(rf"{UNNAMED}(_\d+)*|index_level_\d+", name)


def is_id(name: str) -> bool:
    return is_index(name) or (_is(_ID, name) and not is_label(name) and not is_predicted_class(name))


def is_predicted_class(name: str) -> bool:
    return _is(_PREDICTED_CLASS, name)


def is_confidence(name: str) -> bool:
    return _is(r"(.+_)?(confidence|conf)|(max|top1?)_(prob|proba|probability|score)|(prob|p)_max", name)


def is_statistic(name: str) -> bool:
    """A figure worked out from a family, and no member of it."""
    return _is(r".+_(mean|avg|std|var|diff|sum|min|max|norm|margin|entropy)", name)


def has_role(name: str, role: str) -> bool:
    """var and variance_0 are variances, and variant is not."""
    return _is(rf"{role}(s|iances?)?(_.+|\d+)?", name)


def is_aside(name: str) -> bool:
    """An id, a predicted class or bookkeeping: never a class of its own."""
    return is_id(name) or is_predicted_class(name) or _is(_BOOKKEEPING, name)


def is_usual(name: str) -> bool:
    return is_label(name) or is_prediction(name) or is_aside(name)


def numbered(name: str) -> tuple[str, float] | None:
    """Splits p_3 into its stem, p_#, and its number. True and False count as 1 and 0."""
    head = name.rstrip("0123456789")
    if head != name and not head.endswith((".", "-")):
        return head + "#", float(name[len(head) :])
    match = re.fullmatch(r"(?i)(.*?)((?:(?<![^\W_])-)?\d+(?:\.0)?|true|false)(\D*)", name, re.ASCII)
    value = label_number(match[2]) if match else None
    return (f"{match[1]}#{match[3]}", value) if match and value is not None else None


def stem(name: str, words: str) -> str | None:
    """What a family shares around one of the words: p_# from p_cat, and #_prob from cat_prob."""
    if match := re.match(rf"(?i)(?:.*?[\W_])??(?:{words})(?:[\W_]+(?=[^\W_])|(?-i:(?<=[a-z])(?=[A-Z])))", name):
        return match[0] + "#"
    match = re.search(rf"(?i)[\W_]+(?:{words})\W*$", name)
    return "#" + match[0] if match and match.start() else None


def marks_predictions(name: str) -> str | None:
    return stem(name, f"{_PREDICTION}|hat")


def marks_labels(name: str) -> str | None:
    return stem(name, "y_true|true|truth|gold|actual|obs|targets?|labels?|is")


def prediction_stem(name: str) -> str | None:
    return None if _is(_PREDICTION, name) else marks_predictions(name)


def label_stem(name: str) -> str | None:
    return None if is_label(name) else marks_labels(name)


def matching_names(columns: Sequence[str], values: Collection[str]) -> list[str] | None:
    """The class of each column, with as much of their common prefix and suffix cut off as the labels ask for."""
    known = set(map(loose, values))
    prefix = os.path.commonprefix(list(columns))
    suffix = os.path.commonprefix([name[len(prefix) :][::-1] for name in columns])

    def cuts(shared: str) -> list[int]:
        return sorted({0, len(shared), *(match.end() for match in re.finditer(r"[\W_]", shared))})

    readings = ([name[start : len(name) - end] for name in columns] for start in cuts(prefix) for end in cuts(suffix))
    best = max(readings, key=lambda classes: len(known.intersection(map(loose, classes))))
    return best if known.intersection(map(loose, best)) else None


def class_names(columns: Sequence[str]) -> list[str]:
    """What is left of each name without the prefix and suffix that all share: cat from p_cat or prob(cat)."""
    if len(columns) < 2:
        return list(columns)
    numbers = [numbered(name) for name in columns]
    if all(numbers) and len({found[0] for found in numbers if found}) == 1:
        return [f"{found[1]:.0f}" for found in numbers if found]
    prefix = re.sub(r"[^\W_]*$", "", os.path.commonprefix(list(columns)))
    suffix = re.sub(r"[^\W_]*$", "", os.path.commonprefix([name[len(prefix) :][::-1] for name in columns]))
    stripped = [name[len(prefix) : len(name) - len(suffix)] for name in columns]
    return stripped if all(stripped) else list(columns)
