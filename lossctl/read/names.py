"""What a column's name says about it."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from lossctl.read.cells import label_number, normalized_name

INPUT_IDS = r"(?i)(.*\.)?input_ids"  # the key of a language model's input
UNNAMED = "unnamed"  # stands in for the empty header of pandas' index and R's row names


class Meaning(Enum):
    """What a column of a certain name usually holds."""

    INDEX = auto()
    ID = auto()
    KEY = auto()  # a time, a fold, a split
    LABEL = auto()
    PREDICTION = auto()
    PREDICTED_CLASS = auto()
    CONFIDENCE = auto()
    DERIVED = auto()  # a loss, a weight, a bound


# The patterns below match whole names. bind/clues.py looks for these same words, and more, anywhere in a name.
TRUTH_WORDS = "true truth groundtruth gt gold actual observed"
HELD_OUT_WORDS = "test val valid eval"
PREDICTION_WORDS = "pred preds predict predicted prediction predictions forecast fitted"
PERHAPS_PREDICTION_WORDS = "score scores output outputs out estimate"
PROBABILITY_WORDS = "prob probs proba probas probability probabilities softmax sigmoid"
LOGIT_WORDS = "logit logits"
LOG_PROB_WORDS = "logprob logprobs logp"
CONFIDENCE_WORDS = "confidence conf"
SPREAD_WORDS = "std sd sigma var variance lower upper"
TIME_WORDS = "date datetime timestamp"
RUN_WORDS = "fold split seed"


def _either(*words: str) -> str:
    """Returns a pattern for any of these words, which spaces separate."""
    return "|".join(words).replace(" ", "|")


_PROBABILITY = _either("p pr", PROBABILITY_WORDS)
_PREDICTION = (
    rf"{_PROBABILITY}|{_either(LOGIT_WORDS, LOG_PROB_WORDS, PREDICTION_WORDS, PERHAPS_PREDICTION_WORDS)}"
    r"|log_probs?|y_?hat|y_?(pred|prob|proba|score)s?|mean_?pred|mu"
)
# A whole name, in snake case, has the meaning of the first pattern that it matches.
_MEANINGS = {
    Meaning.INDEX: rf"{UNNAMED}(_\d+)*|index_level_\d+",
    Meaning.LABEL: rf"(y_?)?({_either(TRUTH_WORDS)}|obs|ground_truth|target|label|expected)s?"
    r"(_?(label|class|value|id|idx|index|y)s?)?|y|y_(test|val|valid)|class(_(id|idx|index|label))?"
    rf"|(label|class)_true|outcome|({_either(HELD_OUT_WORDS)})_(label|target|y)s?|teacher_logits",
    Meaning.PREDICTED_CLASS: r"(y_)?(pred|predict|predicted|prediction)_?(label|class|id|idx|index|name)s?"
    r"|argmax|top_?1|assigned",
    Meaning.ID: r"(.+_)?(id|uid|uuid|guid)|ids|id_.+|idx|index|row|row_?(id|num|names?)|instance|key"
    r"|(file_?)?(name|path)|file|image|sample",
    Meaning.KEY: rf"(.+_)?({_either(RUN_WORDS)}|kfold|epoch|step)|{_either(TIME_WORDS)}|time|group|level_0",
    Meaning.CONFIDENCE: rf"(.+_)?({_either(CONFIDENCE_WORDS)})|(max|top1?)_(prob|proba|probability|score)|(prob|p)_max",
    Meaning.DERIVED: r"(.+_)?(loss|error|residual|entropy|weight|correct)|rank|.+_margin"
    rf"|.*_({_either(SPREAD_WORDS)}|max|top1)|(max|top1?)_.*",
    Meaning.PREDICTION: rf"({_PREDICTION})(_.+)?|mean|margin"
    r"|.+_(logits?|probs?|probas?|preds?|predictions?|probability|probabilities)",
}


def _snake_case(name: str) -> str:
    """Returns pred_class for `.pred_class`, `Pred Class` and `predClass` alike."""
    words_apart = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    return re.sub(r"[\W_]+", "_", words_apart.lower()).strip("_")


def _matches(pattern: str, name: str) -> bool:
    return re.fullmatch(pattern, _snake_case(name)) is not None


@lru_cache(maxsize=1 << 10)
def meaning_of(name: str) -> Meaning | None:
    """Returns what a column of this name usually holds, or None if the name says nothing."""
    snake_case = _snake_case(name)
    for meaning, pattern in _MEANINGS.items():
        if re.fullmatch(pattern, snake_case):
            return meaning
    is_nested_label = re.search(r"\.(labels?|targets?)$", name)  # such as batch.labels
    return Meaning.LABEL if is_nested_label else None


def is_known_column_name(name: str) -> bool:
    """Says whether the name has a meaning of its own, as `label` and `id` do."""
    return meaning_of(name) is not None


def is_probability(name: str) -> bool:
    """Says whether the name is one such as prob, p_cat or y_proba. log_prob is not."""
    return _matches(rf"(.+_)?({_PROBABILITY})(_.+|\d+)?", name) and "log" not in name.lower()


def is_statistic(name: str) -> bool:
    """Says whether the name is one such as p_max: a figure worked out from a family of columns, and no member of it."""
    return _matches(r".+_(mean|avg|std|sd|var|diff|sum|min|max|norm|margin|entropy|lower|upper|conf|confidence)", name)


def are_token_log_probs(name: str) -> bool:
    """Says whether a column holds the log-probability that a language model gave to each token of a text."""
    return _matches(r"(.+_)?tokens?_(log_?probs?|logps?|log_probabilities)", name)


def are_yes_and_no(name: str, other: str) -> bool:
    """Says whether the first name is a positive class and the second its opposite, as spam and not_spam are."""
    yes, no = _snake_case(name), _snake_case(other)
    opposites = {"yes": "no", "y": "n", "pos": "neg", "positive": "negative"}
    return no in (opposites.get(yes), f"not_{yes}", f"no_{yes}", f"non_{yes}")


def quantile_of(name: str) -> float | None:
    """Returns the quantile in a name: 0.9 for q90, p90, q_0.9 or pred_quantile_0.90, and 0.975 for q975."""
    match = re.fullmatch(r"(?i)(?:.*[\W_])?(?:q|p|quantile)_?(?:0\.(\d+)|(\d\d5?))", name)
    return None if match is None else float("0." + (match[1] or match[2]))


def has_role(name: str, role: str) -> bool:
    """Says whether a column is named after the role. For var, the names var and variance_0 are, and variant is not."""
    return _matches(rf"{role}(s|iances?)?(_.+|\d+)?", name)


class Numbered(NamedTuple):
    """A name with a number in it. Its stem is what its family shares, with # where the members differ."""

    stem: str
    number: float


@lru_cache(maxsize=1 << 17)
def numbered(name: str) -> Numbered | None:
    """Splits p_3 into its stem, p_#, and its number. True and False count as 1 and 0."""
    head = name.rstrip("0123456789")  # the usual case needs no pattern, which spares wide tables
    if head != name and not head.endswith((".", "-")):  # the digits are no fraction, and have no sign
        return Numbered(head + "#", float(name[len(head) :]))
    minus = r"(?<![^\W_])-"  # a sign in p_-1, but not after a letter or a digit, as in p-1
    number_pattern = rf"(?:{minus})?\d+(?:\.0)?|true|false"  # such as 3, -1 or 1.0
    match = re.fullmatch(rf"(?i)(.*?)({number_pattern})(\D*)", name, re.ASCII)  # the last number in the name
    if match is None:
        return None
    before, number, after = match.groups()
    value = label_number(number)
    return None if value is None else Numbered(f"{before}#{after}", value)


def _stem(name: str, words: str) -> str | None:
    """Returns the stem of a name that starts or ends with one of the words: p_# for p_cat, and #_prob for cat_prob."""
    any_earlier_words = r"(?:.*?[\W_])??"  # as few as will do: model_ in model_p_cat
    separator = r"[\W_]+(?=[^\W_])"  # with a letter or a digit after it, as in p_cat
    camel_case_break = r"(?-i:(?<=[a-z])(?=[A-Z]))"  # as in probCat
    if prefix := re.match(rf"(?i){any_earlier_words}(?:{words})(?:{separator}|{camel_case_break})", name):
        return prefix[0] + "#"
    suffix = re.search(rf"(?i)[\W_]+(?:{words})\W*$", name)
    return "#" + suffix[0] if suffix and suffix.start() > 0 else None  # in _prob, nothing is left for the #


def prediction_stem(name: str) -> str | None:
    """Returns the stem around any word for predictions, such as score_# for score_cat."""
    return _stem(name, f"{_PREDICTION}|hat")


def stems(name: str, among: Collection[str] | None = None) -> Iterator[str]:
    """Cuts the name at each separator, and yields a stem for either side: class_cat gives class_# and #_cat.

    `among` holds normalized names. If it is given, the part that # replaces must be one of those names, and must not
    start with a digit, since `numbered` finds families such as class_0.
    """
    for separator in re.finditer(r"[\W_]+", name):
        before, after = name[: separator.start()], name[separator.end() :]
        if not before or not after:
            continue
        if among is None or _is_word_among(after, among):
            yield f"{before}{separator[0]}#"
        if among is None or _is_word_among(before, among):
            yield f"#{separator[0]}{after}"


def _is_word_among(text: str, normalized_names: Collection[str]) -> bool:
    return normalized_name(text) in normalized_names and not text[0].isdigit()


def within(name: str, stem: str) -> str:
    """Returns what stands in the name for the stem's #, such as cat for p_cat and p_#."""
    before, _, after = stem.rpartition("#")
    return name[len(before) : len(name) - len(after)].rstrip(")]")  # prob(cat) has the stem prob(#


def matching_names(columns: Sequence[str], values: Collection[str]) -> list[str] | None:
    """Returns the class of each column, or None if no column is named after any of the labels' values.

    It tries each way to cut the prefix and the suffix that the columns share, and keeps the one that matches the most
    values. With the values cat and dog, p_cat and p_dog give cat and dog.
    """
    labels = set(map(normalized_name, values))
    prefix = os.path.commonprefix(list(columns))
    suffix = _reversed_suffix(columns, len(prefix))

    def count_matches(classes: list[str]) -> int:
        return len(labels.intersection(map(normalized_name, classes)))

    candidates = (_trimmed(columns, start, end) for start in _cut_positions(prefix) for end in _cut_positions(suffix))
    best = max(candidates, key=count_matches)
    return best if count_matches(best) else None


def name_every_class(columns: Sequence[str], values: Collection[str]) -> bool:
    """Says whether each of the labels' values has a column that is named after it."""
    classes = matching_names(columns, values) or []
    return set(map(normalized_name, values)) <= set(map(normalized_name, classes))


def class_names(columns: Sequence[str]) -> list[str]:
    """Returns each name without the words that all share at either end: cat for p_cat or prob(cat)."""
    if len(columns) < 2:
        return list(columns)
    numbered_names = list(filter(None, map(numbered, columns)))
    are_one_family = len(numbered_names) == len(columns) and len({name.stem for name in numbered_names}) == 1
    if are_one_family:  # p0 and p1 give 0 and 1, although they have no separator to cut at
        return [f"{name.number:.0f}" for name in numbered_names]
    # Only whole words are cut off, so that p_cat and p_cow keep their c.
    prefix_length = _after_last_separator(os.path.commonprefix(list(columns)))
    suffix_length = _after_last_separator(_reversed_suffix(columns, prefix_length))
    classes = _trimmed(columns, prefix_length, suffix_length)
    return classes if all(classes) else list(columns)


def _reversed_suffix(names: Sequence[str], start: int) -> str:
    """Returns what the names all end with, last character first. It never reaches back before `start`."""
    return os.path.commonprefix([name[start:][::-1] for name in names])


def _cut_positions(shared: str) -> list[int]:
    """Returns the places where shared text may be cut: at either end, and after each separator."""
    return sorted({0, len(shared), *(separator.end() for separator in re.finditer(r"[\W_]", shared))})


def _after_last_separator(shared: str) -> int:
    """Returns the place after the last separator, or 0 if there is none."""
    return max((separator.end() for separator in re.finditer(r"[\W_]", shared)), default=0)


def _trimmed(names: Sequence[str], start: int, end: int) -> list[str]:
    """Cuts that many characters off the start and the end of each name."""
    return [name[start : len(name) - end] for name in names]
