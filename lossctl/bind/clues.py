"""What the words in a column's name say about it, wherever in the name they stand."""

import re
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from lossctl.core.roles import Scale
from lossctl.read import names
from lossctl.read.names import Meaning


class Strength(IntEnum):
    """How surely a name means what it seems to."""

    WEAK = 0  # y may be a coordinate, and score a feature
    USUAL = 1  # some tools write their own answer under `label`
    STRONG = 2
    CERTAIN = 3


class Clues(NamedTuple):
    """`subject` holds the words that say what is predicted, or by which model: price and lgb in price_pred_lgb."""

    meaning: Meaning | None
    strength: Strength = Strength.WEAK
    subject: frozenset[str] = frozenset()
    scale: Scale | None = None

    @property
    def is_sure(self) -> bool:
        """Whether the name can be relied on, as pred and label can, and score and y cannot."""
        return self.strength > Strength.WEAK


def _any_of(*words: str) -> frozenset[str]:
    return frozenset(" ".join(words).split())


_TRUTH = _any_of(
    names.TRUTH_WORDS,
    "actuals measured realized realised experimental verdadero reel réel vrai aktual gercek gerçek thực 真实 实际",
    "実際 実測 실제 реальные реальное фактические факт истинные",
)
_TARGET = _any_of("target targets")
_LABEL = _any_of("label labels")
_VOUCHING = _any_of("real human manual expert original asli")  # these mark the truth only beside a word such as label
_PERHAPS_LABEL = _any_of("y class outcome obs observation expected real reference ref answer")
_HELD_OUT = _any_of(names.HELD_OUT_WORDS, "validation")
_PREDICTION = _any_of(
    names.PREDICTION_WORDS,
    "predicts forecasts forecasted fcst estimated hat oof scored guess guessed prediccion predicción predicho predito",
    "previsto previsao previsão prevision prévision predit prédit prédiction prediksi tahmin vorhersage prognose",
    "đoán 预测 予測 예측 предсказанные предсказание прогноз",
)
_PROBABILITY = _any_of(names.PROBABILITY_WORDS, "probabilidad probabilidade 概率 확률")
_LOG_PROB = _any_of(names.LOG_PROB_WORDS)
_LOGIT = _any_of(names.LOGIT_WORDS)
_PERHAPS_PREDICTION = _any_of(names.PERHAPS_PREDICTION_WORDS)
_WHOLE_PREDICTIONS = _any_of("mean mu margin point")  # these are predictions only as a column's whole name
_CONFIDENCE = _any_of(names.CONFIDENCE_WORDS, "certainty")
_ERRORS = _any_of("error errors err residual residuals resid residuo ae erro erreur 误差 残差")
_DERIVED = _ERRORS | _any_of(
    names.SPREAD_WORDS,
    "ape se diff difference delta deviation bias correct incorrect wrong match matches misclassified lo hi lb ub ci",
    "bound interval uncertainty entropy threshold rmse mse mae mape smape",
)
# One may predict a weight or a time. Beside a plain prediction, though, such a column is about that prediction.
_PERHAPS_DERIVED = _any_of("loss weight rank margin min max low high time day week month year count")
_KEYS = _any_of(names.TIME_WORDS, names.RUN_WORDS, "at horizon origin source scenario note")
_FILLERS = _any_of("value values is ground of") | _HELD_OUT
_SCALES = _PROBABILITY | _LOG_PROB | _LOGIT
# These say what part a column plays. The rest of its name is its subject.
_MARKS = _TRUTH | _TARGET | _LABEL | _PREDICTION | _SCALES | _FILLERS | {"class", "real", "obs"}
# A column that is named after a well-known model, or after the past, is never guessed to be the labels.
_MODELS = _any_of(
    "model baseline naive persistence ensemble blend stack stacking linear logistic logreg lr ridge lasso elasticnet "
    "tree forest rf gbm gbdt xgb xgboost lgb lgbm lightgbm catboost svm svr knn nn mlp cnn rnn lstm gru transformer "
    "bert arima sarima sarimax ets theta prophet trend seasonal "
    "boost boosting bayes regressor regression classifier hybrid hgb histgb gbr adaboost resnet roberta gpt llm ai"
)
_PAST = _any_of("lag lagged lags shifted prev previous prior last before yesterday")
# These tell one model's outputs apart, and name no other quantity.
_VERSIONS = _any_of("final raw base best tuned calibrated mean avg new old train")
_P_QUANTITIES = r"(?<![A-Za-z])p(H|K[abdi]?|[A-Z]+50|C?O2)(?![A-Za-z])"  # the p of pH or pIC50 is no probability


@lru_cache(maxsize=1 << 12)
def words_of(name: str) -> tuple[str, ...]:
    """Splits a name into its words in lower case, as PredictedPrice_2 into predicted, price and 2."""
    name = name.replace("&", "and")  # so that P&L has no word p, which would stand for a probability
    name = re.sub(_P_QUANTITIES, lambda quantity: quantity[0].lower(), name)  # so that pH stays one word
    between_camel_case = r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})"  # as in yPred and XGBPred
    # Chinese, Japanese and Korean names may have no spaces, so the known words are cut out.
    unspaced_word = r"(预测|真实|实际|概率|误差|残差|予測|実際|実測|예측|실제|확률)[值値값]?"
    spaced = re.sub(f"{between_camel_case}|{unspaced_word}", r" \1 ", name).lower().replace("_", " ")
    spaced = re.sub(r"\by(?=true|test|pred|hat|prob|score|obs)", "y ", spaced)  # ytrue is y and true
    return tuple(re.findall(r"[^\W\d]+|\d+", spaced))


@lru_cache(maxsize=1 << 12)
def clues_of(name: str) -> Clues:
    """Returns what a column of this name holds, how surely, what it is about, and on which scale."""
    in_order = words_of(name)
    words, scale = frozenset(in_order), _scale_of(in_order)
    by_whole_name = names.meaning_of(name)  # if it is a well-known one, such as y_true
    meaning = _meaning_as_an_extra(in_order, by_whole_name, scale)
    strength = Strength.WEAK
    if meaning is None:
        meaning, strength = _meaning_as_scored(words, by_whole_name, scale)
    subject = words - _MARKS
    if scale:
        subject -= {"p"}  # in p_cat it stands for probability
    return Clues(meaning, strength, frozenset(map(_stem, subject)), scale)


def _meaning_as_an_extra(
    in_order: tuple[str, ...], by_whole_name: Meaning | None, scale: Scale | None
) -> Meaning | None:
    """Returns the meaning of a column that is not to be scored, such as an id or pred_error, or else None."""
    words = frozenset(in_order)
    is_marked = bool(scale or words & (_PREDICTION | _TRUTH | _TARGET))
    if by_whole_name is Meaning.INDEX or (by_whole_name in (Meaning.ID, Meaning.KEY) and not is_marked):
        return by_whole_name
    if is_marked and in_order[-1] in _KEYS:
        return Meaning.KEY  # as forecast_date is
    is_the_highest_score = scale and words & {"max", "top"}
    if words & _CONFIDENCE or by_whole_name is Meaning.CONFIDENCE or is_the_highest_score:
        return Meaning.CONFIDENCE
    if words & _DERIVED and by_whole_name is not Meaning.LABEL and not _is_correct_label(words):
        return Meaning.DERIVED
    if scale and words & _TRUTH and words & (_LABEL | {"class"}):
        return Meaning.DERIVED  # the probability that was given to the true class
    return None


def _meaning_as_scored(
    words: frozenset[str], by_whole_name: Meaning | None, scale: Scale | None
) -> tuple[Meaning | None, Strength]:
    """Returns whether the words name labels or predictions, and how surely. predicted_label is a prediction."""
    if by_whole_name is Meaning.LABEL and scale:
        return Meaning.LABEL, Strength.STRONG  # a teacher's logits
    is_a_models_label = len(words) == 2 and words & (_LABEL | {"answer"}) and words & _MODELS  # as bert_label is
    if scale or words & _PREDICTION or by_whole_name is Meaning.PREDICTED_CLASS or is_a_models_label:
        return _meaning_as_a_prediction(words, by_whole_name, scale)
    strength = _strength_as_labels(words)
    may_be_a_prediction = bool(words & _PERHAPS_PREDICTION)  # true_score is a label, but y_score is none
    if strength is not None and (strength > Strength.USUAL or not may_be_a_prediction):
        return Meaning.LABEL, strength
    if may_be_a_prediction or (len(words) == 1 and words <= _WHOLE_PREDICTIONS):
        return Meaning.PREDICTION, Strength.WEAK
    if by_whole_name is Meaning.DERIVED:
        return Meaning.DERIVED, Strength.WEAK
    return None, Strength.WEAK


def _meaning_as_a_prediction(
    words: frozenset[str], by_whole_name: Meaning | None, scale: Scale | None
) -> tuple[Meaning, Strength]:
    """Tells a predicted class from other predictions. A bare `p`, or a name such as pred_time, is weak evidence."""
    is_weak = bool(words & _PERHAPS_DERIVED) or words <= {"p", "pr"}
    strength = Strength.WEAK if is_weak else Strength.USUAL
    is_a_class = not scale and (by_whole_name is Meaning.PREDICTED_CLASS or words & (_LABEL | {"class"}))
    return Meaning.PREDICTED_CLASS if is_a_class else Meaning.PREDICTION, strength


def _stem(word: str) -> str:
    """Gives score, scores and scored one spelling. It need not be a word, since it is only compared."""
    return re.sub(r"(?<=\w{3})(ing|ed|es|e|(?<!s)s)$", "", word)


def _scale_of(words: tuple[str, ...]) -> Scale | None:
    """Returns the scale that a name's words state. `p` stands for probability, but not in p_value or group_p."""
    starts_with_p = bool(words) and words[0] in ("p", "pr")
    has_a_p = (starts_with_p or "p" in words[:-1]) and words[-1] not in ("value", "val")
    is_a_probability = has_a_p or bool(_PROBABILITY.intersection(words))
    if _LOG_PROB.intersection(words) or (is_a_probability and "log" in words):
        return Scale.LOG_PROBS
    if is_a_probability:
        return Scale.PROBS
    return Scale.LOGITS if _LOGIT.intersection(words) else None


def _is_correct_label(words: frozenset[str]) -> bool:
    """Tells correct_label, which is the truth, from is_correct and label_correct_rate."""
    return len(words) == 2 and "correct" in words and bool(words & {"label", "class", "answer"})


def _strength_as_labels(words: frozenset[str]) -> Strength | None:
    """Returns how surely these words name the labels, or None if they do not, as in prev_target and label_count."""
    if words & _PAST:
        return None
    if words & _TRUTH == {"gold"} and words - _MARKS - {"answer", "standard"}:
        return Strength.WEAK  # gold_close is a price
    if words & _TRUTH or _is_correct_label(words) or ("y" in words and words & _HELD_OUT):
        return Strength.CERTAIN
    if words & _PERHAPS_DERIVED:
        return Strength.WEAK if words & (_TARGET | {"real"}) else None
    is_vouched_for = words & _VOUCHING and words & (_LABEL | {"y", "class", "value"}) and len(words) <= 3
    if words & _TARGET or is_vouched_for:
        return Strength.STRONG
    if words & _LABEL:
        return Strength.USUAL
    return Strength.WEAK if words & _PERHAPS_LABEL else None


def is_marked_as_a_prediction(name: str) -> bool:
    """Says whether a name has a word such as predicted or prob. A mere `score` may be what is predicted."""
    words = words_of(name)
    return bool(_scale_of(words) or (_PREDICTION | _CONFIDENCE).intersection(words))


def names_a_model(name: str) -> bool:
    """Says whether a name has that of a well-known model in it. A long one need not stand alone, as in AutoARIMA."""
    words = words_of(name)
    return any(model in words or (len(model) > 5 and model in "".join(words)) for model in _MODELS)


def names_another_quantity(name: str, subject: frozenset[str]) -> bool:
    """Says whether a prediction is named after something else than this subject, and not after a model or a version."""
    words = words_of(name)
    if "hat" in words:  # the hat sits on the word before it, as in tau_hat_price
        words = words[: words.index("hat")]
    topics = {_stem(word) for word in set(words) - _MARKS - _VERSIONS if len(word) > 1 and word.isalpha()}
    return bool(topics) and topics.isdisjoint(subject) and not names_a_model(name)


def is_a_models_own_name(name: str) -> bool:
    """Says whether a name is a model's, and not that of a past value or of a part of a forecast, as Prophet's trend."""
    words = words_of(name)
    is_a_component = "trend" in words or ("seasonal" in words and "naive" not in words)
    return names_a_model(name) and not is_a_component and not names_the_past(name)


def names_the_past(name: str) -> bool:
    return bool(_PAST.intersection(words_of(name)))


def names_a_difference(name: str) -> bool:
    """Says whether a name has a word for something that is worked out from a prediction, such as diff or lower."""
    return bool(_DERIVED.intersection(words_of(name)))


def names_an_error(name: str) -> bool:
    return bool(_ERRORS.intersection(words_of(name)))
