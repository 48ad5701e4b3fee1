"""The scorecard, held to scikit-learn."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from helpers import classifier, cli, fix_values, problem, problems, report, save, softmax, write
from scipy import stats
from sklearn import metrics

import lossctl

RNG = np.random.default_rng(5)
N = 400
TRUTH = RNG.normal(50, 9, N).round(2)
NEAR, FAR = (TRUTH + RNG.normal(0, [[2], [4]], (2, N))).round(2)
SHARP = RNG.uniform(0.02, 0.98, N).round(2)  # rounded, so that there are ties
Y = 1 * (RNG.uniform(size=N) < SHARP)
BLUNT = (0.5 + (SHARP - 0.5) / 4 + RNG.uniform(-0.2, 0.2, N)).round(2)
LOGITS, CLASS = classifier(N, 4)
PETS = np.array(["dog", "cat", "owl", "eel"])
WEIGHT, FOLD = RNG.uniform(0, 2, N).round(2), np.arange(N) % 3


def table(columns, name="t.csv"):
    pd.DataFrame(columns).to_csv(name, index=False)
    return name


def card(*args, stdin=b""):
    document = report("score", *args, stdin=stdin)
    assert not problems(document)
    return document


def of_values(y, x, w=None):
    scores = metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
    return pytest.approx({name: score(y, x, sample_weight=w) for name, score in zip(("rmse", "mae", "r2"), scores)})


def of_classes(y, x, w=None, **f1):
    f1 = metrics.f1_score(y, x, sample_weight=w, **(f1 or {"average": "macro"}))
    return {"accuracy": metrics.accuracy_score(y, x, sample_weight=w), "f1": f1}


def of_probabilities(y, p, w=None):
    scores = {"logloss": metrics.log_loss, "brier": metrics.brier_score_loss, "auc": metrics.roc_auc_score}
    found = {name: score(y, p, sample_weight=w) for name, score in scores.items()}
    return pytest.approx(found | of_classes(y, p > 0.5, w, average="binary"))


def of_logits(y, x, w=None):
    return pytest.approx({"logloss": metrics.log_loss(y, softmax(x), sample_weight=w)} | of_classes(y, x.argmax(1), w))


def scores(document):
    return {model["name"]: model["scores"] for model in document["models"]}


@pytest.mark.parametrize("w", [None, WEIGHT], ids=["plain", "weighted"])
def test_each_task(w, any_size):
    def found(columns):
        document = card(table({**columns, "w": WEIGHT}), *([] if w is None else ["--sample-weight", "w"]))
        return document["task"], [model["scores"] for model in document["models"]]

    both = [of_values(TRUTH, NEAR, w), of_values(TRUTH, FAR, w)]
    assert found({"actual": TRUTH, "pred_a": FAR, "pred_b": NEAR}) == ("regression", both)
    both = [of_probabilities(Y, SHARP, w), of_probabilities(Y, BLUNT, w)]
    assert found({"target": Y, "oof_a": BLUNT, "oof_b": SHARP}) == ("binary", both)
    assert found({"label": Y, "p0": 1 - SHARP, "p1": SHARP}) == ("binary", both[:1])
    columns = {"label": PETS[CLASS], **{f"logit_{name}": column for name, column in zip(PETS, LOGITS.T)}}
    assert found(columns) == ("multiclass", [of_logits(CLASS, LOGITS, w)])
    right = pytest.approx(of_classes(CLASS, LOGITS.argmax(1), w))
    assert found({"true": PETS[CLASS], "pred": PETS[LOGITS.argmax(1)]}) == ("classes", [right])
    assert found({"true": CLASS, "pred": LOGITS.argmax(1), "confidence": SHARP}) == ("classes", [right])


def test_the_constant_predictions():
    constant = card(table({"actual": TRUTH, "pred": NEAR}))["constant"]
    assert constant == pytest.approx({"rmse": TRUTH.std(), "mae": np.abs(TRUTH - np.median(TRUTH)).mean(), "r2": 0})
    assert card(table({"y": Y, "prob": SHARP}))["constant"] == of_probabilities(Y, np.full(N, Y.mean()))


def test_each_model_is_compared_with_the_best(any_size):
    best, *others = card(table({"y": Y, "prob_a": BLUNT, "prob_b": SHARP, "prob_c": SHARP.clip(0.1, 0.9)}))["models"]
    assert (best["difference"], best["interval"], best["verdict"]) == (None, None, None)
    for other in others:
        _, diffed = report("diff", "logloss", "t.csv", "--pred", f"{best['name']},{other['name']}")["models"]
        assert other["interval"] == pytest.approx(diffed["interval"]) and other["verdict"] == diffed["verdict"]


@pytest.mark.parametrize("stacked", [False, True])
def test_the_interval_of_an_accuracy(stacked, any_size):
    labels, good, poor = PETS[CLASS], PETS[LOGITS.argmax(1)], PETS[np.where(FOLD, LOGITS.argmax(1), 0)]
    columns = {"true": labels, "pred_poor": poor, "pred_good": good}
    if stacked:
        columns = {"model": np.repeat(["poor", "good"], N), "true": np.tile(labels, 2), "pred": np.r_[poor, good]}
    _, worse = card(table(columns))["models"]
    interval = stats.ttest_rel(1.0 * (poor == labels), 1.0 * (good == labels)).confidence_interval()
    assert worse["interval"] == pytest.approx(list(interval)) and worse["verdict"] == "worse"


def test_models_on_other_rows_have_no_interval():
    path = table({"actual": TRUTH, "pred_a": NEAR, "pred_b": np.r_[np.nan, FAR[1:]]})
    document = card(*problem(path)["fixes"][0]["args"][1:])
    assert scores(document)["pred_b"] == of_values(TRUTH[1:], FAR[1:])
    assert (document["models"][1]["interval"], document["models"][1]["verdict"]) == (None, "no interval")


def test_a_model_that_gives_only_its_class_is_listed_too():
    columns = {"y_true": Y, "lr_prob": SHARP, "lr_pred": 1 * (SHARP > 0.5), "svm_pred": 1 * (BLUNT > 0.5)}
    svm = pytest.approx(of_classes(Y, BLUNT > 0.5, average="binary"))
    assert scores(card(table(columns))) == {"lr_prob": of_probabilities(Y, SHARP), "svm_pred": svm}


def test_targets_are_ranked_apart():
    document = card(table({"true_a": TRUTH, "pred_a": NEAR, "true_b": TRUTH / 90, "pred_b": FAR / 90}))
    assert scores(document) == {"pred_a": of_values(TRUTH, NEAR), "pred_b": of_values(TRUTH / 90, FAR / 90)}
    assert [model["verdict"] for model in document["models"]] == [None, None]


def test_a_predicted_class_stays_with_its_own_target():
    columns = {"actual_gain": TRUTH / 90, "pred_gain": NEAR / 90, "actual_up": Y, "pred_prob": SHARP}
    columns["pred_up"] = 1 * (SHARP > 0.5)
    found = [(model["name"], model["labels"]) for model in card(table(columns))["models"]]
    assert found == [("pred_gain", "actual_gain"), ("pred_prob", "actual_up")]


def test_a_forecast_with_no_labels_gets_no_score():
    found = problem(
        table({"trend": FAR, "yhat_lower": NEAR - 3, "yhat": NEAR, "shop": PETS[CLASS], "till": PETS[CLASS]})
    )
    assert [fix["args"] for fix in found["fixes"]] == [None]


@pytest.mark.parametrize(
    "columns",
    [
        {"Naive Bayes": Y, "AutoXGBoost": 1 * (SHARP > 0.5), "SVM": 1 * (BLUNT > 0.5)},
        {"hours": TRUTH / 10, "predicted_marks": NEAR},
        {"label": Y, "rate": SHARP, **{name: TRUTH + place for place, name in enumerate("abcdef")}},
    ],
    ids=["only models", "a feature on another scale", "a data set"],
)
def test_no_score_without_labels_and_predictions(columns):
    assert problem(table(columns))["code"] == "ambiguous-columns"


@pytest.mark.parametrize(
    "columns",
    [
        {"label": np.array(["ham", "spam"])[Y], "words_p_spam": SHARP},
        {"y_true": Y, "y_pred": 1 * (SHARP > 0.5), "y_score": SHARP},
        {"actual": Y + 1, "predicted": 1 + (SHARP > 0.5), "probability": SHARP},
        {"actual_kind": np.array(["fine", "worn"])[Y], "actual_fault": Y, "probability": SHARP},
    ],
    ids=",".join,
)
def test_the_class_of_a_probability(columns):
    assert card(table(columns))["models"][0]["scores"] == of_probabilities(Y, SHARP)


@pytest.mark.parametrize("skill", [2, 9])
def test_a_confidence_in_a_table_that_is_sorted_by_its_labels(skill):
    logits, labels = classifier(900, 3, skill)
    columns = {"label": labels, "pred": logits.argmax(1), "prob": softmax(logits).max(1)}
    found = scores(card(table(pd.DataFrame(columns).sort_values("label"))))
    assert found == {"pred": pytest.approx(of_classes(labels, logits.argmax(1)))}


def test_a_probability_of_label_0():
    found = card(table({"y_true": Y, "y_pred": 1 * (SHARP > 0.5), "prob": 1 - SHARP}))["models"][0]["scores"]
    assert found["logloss"] == pytest.approx(metrics.log_loss(Y, SHARP))


def test_two_columns_that_run_against_their_labels():
    p = SHARP + 0.001  # so that the two never tie
    columns = {"label": Y, "prob_fake": p, "prob_real": 1 - p, "pred": 1 * (p > 0.5)}
    assert card(table(columns))["models"][0]["scores"] == of_probabilities(Y, p)
    found = problem(table({"label": Y, "prob_fake": SHARP, "prob_real": 1 - SHARP}))
    assert fix_values(found)[0] == pytest.approx(metrics.log_loss(Y, SHARP))


def test_a_label_beside_a_target_is_the_models_answer():
    columns = {"target": Y, "Label": 1 * (SHARP > 0.5), "Score": np.maximum(SHARP, 1 - SHARP)}
    assert scores(card(table(columns))) == {"Label": pytest.approx(of_classes(Y, SHARP > 0.5, average="binary"))}


def test_a_name_points_to_its_plural():
    path = table({"Hours": FAR, "Scores": TRUTH, "Predicted_Score": NEAR})
    assert scores(card(path)) == {"Predicted_Score": of_values(TRUTH, NEAR)}


def test_every_way_in_gives_one_answer(any_size):
    frame = pd.DataFrame({"id": np.arange(N), "target": Y, "oof_a": SHARP, "oof_b": BLUNT})
    right = {"oof_a": of_probabilities(Y, SHARP), "oof_b": of_probabilities(Y, BLUNT)}
    frame.to_json("t.jsonl", orient="records", lines=True)
    np.savez("t.npz", **frame)
    parts = [table(frame[:150], "fold0.csv"), table(frame[150:], "fold1.csv")]
    joined = [table(frame.drop(columns="target"), "p.csv"), table(frame[["id", "target"]][::-1], "y.csv")]
    for operands in (["t.jsonl"], ["t.npz"], parts, joined):
        assert scores(card(*operands)) == right
    assert scores(card(stdin=frame.to_csv(index=False))) == right
    assert {model.name: model.scores for model in lossctl.score(frame).models} == right


def test_arrays():
    def only(pred, labels):
        return card(save("x.npy", pred), save("y.npy", labels))["models"][0]["scores"]

    assert only(LOGITS, CLASS) == only(LOGITS + 20, np.eye(4)[CLASS]) == of_logits(CLASS, LOGITS)
    assert only(SHARP, Y) == only(np.log(SHARP / (1 - SHARP)), Y) == of_probabilities(Y, SHARP)
    assert only(NEAR, TRUTH) == of_values(TRUTH, NEAR)
    assert only(NEAR.round(), TRUTH.round()) == of_values(TRUTH.round(), NEAR.round())
    assert only(PETS[LOGITS.argmax(1)], PETS[CLASS]) == pytest.approx(of_classes(CLASS, LOGITS.argmax(1)))
    assert card("0.9,0.2", "1,0")["models"][0]["scores"] == of_probabilities(np.array([1, 0]), np.array([0.9, 0.2]))
    assert card("2.5,1,7", "3,1.5,6")["models"][0]["scores"] == of_values([3, 1.5, 6], [2.5, 1, 7])


def test_groups(any_size):
    for model in card(table({"fold": FOLD, "y": Y, "prob_a": SHARP, "prob_b": BLUNT}), "--by", "fold")["models"]:
        p = SHARP if model["name"] == "prob_a" else BLUNT
        right = [of_probabilities(Y[fold == FOLD], p[fold == FOLD]) for fold in range(3)]
        assert [group["scores"] for group in model["groups"]] == right
    lines = pd.read_csv(io.StringIO(cli("t.csv", "--by", "fold").out))
    assert list(lines.columns[:3]) == ["model", "fold", "logloss"] and len(lines) == 6


def test_a_score_with_no_value_is_left_empty():
    assert card(table({"y_true": 0 * Y, "prob": SHARP}))["models"][0]["scores"]["auc"] is None


def test_f1_of_two_names():
    labels, pred = PETS[Y], PETS[1 * (SHARP > 0.5)]
    path = table({"true": labels, "pred": pred})
    assert scores(card(path))["pred"] == pytest.approx(of_classes(labels, pred))
    assert scores(card(path, "--positive", "dog"))["pred"] == pytest.approx(of_classes(labels, pred, pos_label="dog"))


def test_ratings_name_the_other_reading():
    found, _ = card(table({"true": CLASS + 1, "pred": LOGITS.argmax(1) + 1}))["diagnostics"]
    assert "lossctl rmse t.csv" in found["message"]


def test_a_stop_offers_scorecards():
    found = problem(table({"smokes": FOLD % 2, "relapsed": Y, "oof": SHARP}))
    assert found["fixes"][0]["args"] == ["score", "t.csv", "--label", "relapsed"]
    assert fix_values(found)[0] == pytest.approx(metrics.log_loss(Y, SHARP))
    with pytest.raises(lossctl.LossError, match=r"lossctl\.score\(data, label='relapsed'\)"):
        lossctl.score(pd.read_csv("t.csv"))


def test_a_file_is_scored_unless_it_is_named_like_a_command():
    text = pd.DataFrame({"actual": TRUTH, "pred": NEAR}).to_csv(index=False)
    assert cli(write("out.log", text)).out.startswith("model,rmse,mae,r2\npred,")
    assert cli(write("mae", text), "1,2", "1,4").out == "1.0\n"


def test_the_page_and_its_files():
    path = table({"y": Y, "prob <b>": SHARP})
    page = cli(path, "--steps").out
    assert "1 model predicts 'y' (0 or 1), on 400 rows" in page and "label \\ predicted" in page
    assert all(cli(path, "-o", f"out.{suffix}").status == 0 for suffix in ("csv", "json", "html", "md", "svg"))
    with open("out.json") as document, open("out.html") as html:
        assert json.load(document) == card(path) and "prob &lt;b&gt;" in html.read()
    assert cli(path, "-o", path).status == 2
