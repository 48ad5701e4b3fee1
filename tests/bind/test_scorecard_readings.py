"""Tables as people publish them, in which the scorecard must find every model and nothing else."""

import numpy as np
import pandas as pd
import pytest
from helpers import bce, cli, problem

RNG = np.random.default_rng(11)
N = 900
P = RNG.uniform(0.02, 0.98, N).round(3)
Y = 1 * (RNG.uniform(size=N) < P)
ANSWER = 1 * (P > 0.5)
RIVAL = np.where(RNG.uniform(size=N) < 0.8, Y, 1 - Y)
AMOUNT = RNG.normal(50, 8, N).round(2)
ESTIMATE = (AMOUNT + RNG.normal(0, 2, N)).round(2)
RMSE = np.sqrt(np.mean((ESTIMATE - AMOUNT) ** 2))
KINDS = np.array(["ash", "birch", "cedar", "elm", "fir"])
KIND = RNG.integers(5, size=N)


def saved(columns, name="t.csv", sorted_by=None):
    frame = pd.DataFrame(columns)
    if sorted_by:
        frame = frame.sort_values(sorted_by, ascending=False)
    frame.to_parquet(name, index=False) if name.endswith("parquet") else frame.to_csv(name, index=False)
    return name


def first_scores(*args, stdin=b""):
    done = cli("score", *args, "--json", stdin=stdin)
    assert done.status == 0, done.out
    return {model["name"]: next(iter(model["scores"].values())) for model in done.json["models"]}


def noisy(classes, share):
    return np.where(RNG.uniform(size=N) < share, RNG.integers(5, size=N), classes)


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_every_model_of_a_table_that_is_sorted_by_its_labels(name):
    models = {"Alder": noisy(KIND, 0.1), "Brook": noisy(KIND, 0.5), "Cove": noisy(KIND, 0.3)}
    columns = {model: KINDS[classes] for model, classes in {**models, "expected": KIND}.items()}
    accuracy = {model: np.mean(classes == KIND) for model, classes in models.items()}
    assert first_scores(saved(columns, name, sorted_by="expected")) == pytest.approx(accuracy)


def test_a_probability_is_found_though_the_first_rows_have_one_class():
    p = np.where(Y, 0.5 + P / 2, P / 2)
    path = saved({"actual": Y, "predicted": Y, "fraud_probability": p}, sorted_by="actual")
    assert first_scores(path) == pytest.approx({"fraud_probability": bce(p, Y)})
    with open(path, "rb") as file:
        assert first_scores(stdin=file.read()) == pytest.approx({"fraud_probability": bce(p, Y)})


def test_two_probabilities_that_sum_to_one_are_one_model():
    columns = {"truth": Y, "sound_probability_a": (1 - P).round(3), "probability_of_a_fault": P}
    assert list(first_scores(saved(columns)).values()) == pytest.approx([bce(P, Y)])


@pytest.mark.parametrize("flag", [ANSWER == Y, ANSWER != RIVAL])
def test_a_flag_of_agreement_is_no_model(flag):
    columns = {"label": Y, "old_pred": ANSWER, "new_pred": RIVAL, "prediction_holds": flag}
    assert first_scores(saved(columns)).keys() == {"old_pred", "new_pred"}


@pytest.mark.parametrize(
    "extra",
    [
        {"is_under_prediction": ESTIMATE < AMOUNT},
        {"forecast_id": [f"F{row}" for row in range(N)]},
        {"P&L": P},
    ],
    ids=",".join,
)
def test_what_only_looks_like_a_prediction_of_amounts(extra):
    assert first_scores(saved({"actual": AMOUNT, "forecast": ESTIMATE, **extra})) == pytest.approx({"forecast": RMSE})


def test_a_score_on_another_scale_gives_way_to_a_column_on_the_labels_scale():
    columns = {"actual": AMOUNT, "panel": ESTIMATE, "critic_score": 40 * ESTIMATE}
    assert first_scores(saved(columns)) == pytest.approx({"panel": RMSE})


def test_shares_of_other_classes_give_way_to_the_predicted_class():
    predicted = noisy(KIND, 0.2)
    columns = {"actual": KINDS[KIND], "predicted": KINDS[predicted], "sunny": P, "shady": (1 - P).round(3)}
    assert first_scores(saved(columns)) == pytest.approx({"predicted": np.mean(predicted == KIND)})


def test_a_column_with_a_models_name_stands_beside_predicted_classes():
    columns = {"true": Y, "pred": ANSWER, "xgb": RIVAL, "urban": RNG.integers(2, size=N)}
    assert first_scores(saved(columns)) == pytest.approx({"pred": np.mean(ANSWER == Y), "xgb": np.mean(RIVAL == Y)})


@pytest.mark.parametrize("names", [("label", "bert_label"), ("human_label", "label")])
def test_two_columns_of_labels_of_which_one_is_a_models(names):
    assert first_scores(saved(dict(zip(names, (Y, RIVAL))))) == pytest.approx({names[1]: np.mean(RIVAL == Y)})


def test_the_value_before_is_not_what_is_predicted():
    columns = {"price before": AMOUNT[::-1], "price after": AMOUNT, "price prediction": ESTIMATE}
    assert first_scores(saved(columns)) == pytest.approx({"price prediction": RMSE})


def test_the_first_fix_has_the_classes_that_are_predicted():
    features = {name: RNG.integers(2, size=N) for name in ("urban", "owner", "married", "retired", "online")}
    columns = {"rating": (300 + 500 * P).astype(int), **features, "approved": Y, "predicted": ANSWER, "probability": P}
    assert problem("score", saved(columns))["fixes"][0]["args"][-2:] == ["--label", "approved"]


def test_no_feature_on_another_scale_is_offered_as_the_labels():
    columns = {"age": RNG.integers(20, 70, N), "height": 3 * AMOUNT[::-1], "predicted_charges": 900 * ESTIMATE}
    assert not any(fix["args"] for fix in problem("score", saved(columns))["fixes"])


def test_features_are_no_models_of_labels_that_the_user_names():
    features = {f"gauge {name}": RNG.normal(50, 8, N).round(2) for name in "abcdefg"}
    assert (
        "no column holds predictions" in problem("score", saved({**features, "x": AMOUNT}), "--label", "x")["message"]
    )


def test_predictions_of_0_and_1_beside_two_names_have_a_fix():
    found = problem("score", saved({"label": np.where(Y, "fake", "genuine"), "prediction": ANSWER}))
    assert found["fixes"][0]["value"] == pytest.approx(np.mean(ANSWER == Y))


def test_each_group_that_sums_to_one_is_a_model():
    q = (0.5 + 0.6 * (P - 0.5)).round(3)
    columns = {"wide_p0": 1 - P, "wide_p1": P, "deep_p0": 1 - q, "deep_p1": q, "target": Y}
    assert list(first_scores(saved(columns)).values()) == pytest.approx([bce(P, Y), bce(q, Y)])


def test_numbered_targets_that_the_predictions_are_named_after():
    columns = {"age": KIND, "dose_1": AMOUNT, "dose_2": 3 * AMOUNT}
    columns |= {"rf_pred_dose_1": ESTIMATE, "rf_pred_dose_2": 3 * ESTIMATE}
    assert first_scores(saved(columns)) == pytest.approx({"rf_pred_dose_1": RMSE, "rf_pred_dose_2": 3 * RMSE})


def test_a_prediction_that_is_left_out_is_named_in_a_pipe_too():
    done = cli("score", saved({"price": AMOUNT, "pred_price": ESTIMATE, "pred_final": ESTIMATE, "pred_rent": P}))
    assert "left out 'pred_rent'" in done.err and "pred_final" in done.out


def test_a_second_target_that_only_its_predictions_name_marks():
    predicted = noisy(KIND, 0.2)
    columns = {"true_score": AMOUNT, "pred_score": ESTIMATE, "first_grade": KINDS[KIND], "pred_grade": KINDS[predicted]}
    assert first_scores(saved(columns)) == pytest.approx({"pred_score": RMSE, "pred_grade": np.mean(predicted == KIND)})


def test_a_score_among_many_features_is_no_model_unless_it_follows_the_labels():
    features = {f"gauge {name}": RNG.normal(size=N).round(2) for name in "abcdefghijklmnopq"}
    assert cli("score", saved({**features, "prestige_score": RNG.integers(3, size=N), "target": Y})).status == 1


@pytest.mark.parametrize("as_words", ["churn", "predicted_churn"])
def test_yes_and_no_are_1_and_0(as_words):
    columns = {"senior": RIVAL, "churn": Y, "predicted_churn": ANSWER}
    columns[as_words] = np.where(columns[as_words], "Yes", "No")
    assert first_scores(saved(columns)) == pytest.approx({"predicted_churn": np.mean(ANSWER == Y)})


@pytest.mark.parametrize(
    "others",
    [
        {"expected_value": AMOUNT, "rfm_score": ESTIMATE},
        {"gold_close": AMOUNT, "gold_above_mean": RIVAL, "oil_close": ESTIMATE},
    ],
    ids=",".join,
)
def test_a_weak_name_for_labels_gives_way_to_what_the_named_prediction_is_for(others):
    assert first_scores(saved({**others, "churned": Y, "churn_probability": P})) == pytest.approx(
        {"churn_probability": bce(P, Y)}
    )


def test_stacked_forecasts_with_a_target_date_and_bounds():
    days = np.tile(pd.date_range("2031-01-01", periods=N // 2), 2)
    columns = {"target": days, "model": np.repeat(["ets", "naive"], N // 2), "y_true": AMOUNT, "centre": ESTIMATE}
    by_model = np.sqrt(((ESTIMATE - AMOUNT) ** 2).reshape(2, -1).mean(axis=1))
    found = first_scores(saved({**columns, "q10": ESTIMATE - 3, "q90": ESTIMATE + 3}))
    assert found == pytest.approx(dict(zip(["ets", "naive"], by_model)))


def test_a_column_that_may_be_a_model_is_not_left_out_in_silence():
    done = cli("score", saved({"observed": AMOUNT, "predicted": ESTIMATE, "physical": ESTIMATE + 1, "rain": P}))
    assert "left out 'physical'," in done.err


def test_a_first_row_with_one_odd_cell_is_no_row_of_units():
    scores = ["0.2;0.4", *P[1:]]
    path = saved({"image": [f"{row}.png" for row in range(N)], "sizes": scores, "true": Y, "pred": ANSWER})
    assert first_scores(path) == pytest.approx({"pred": np.mean(ANSWER == Y)})


def test_where_the_predictions_follow_no_column_the_labels_are_likely_elsewhere():
    features = {name: RNG.integers(2, size=N) for name in ("urban", "owner")}
    fixes = problem("score", saved({**features, "prediction": ANSWER}))["fixes"]
    assert [bool(fix["args"]) for fix in fixes] == [False, True, True]


def test_two_targets_that_the_predictions_name_in_part():
    columns = {"gross_US": 3 * AMOUNT, "critic_score": AMOUNT[::-1]}
    columns |= {"predicted_grossing": 3 * ESTIMATE, "predicted_score": ESTIMATE[::-1]}
    assert first_scores(saved(columns)) == pytest.approx({"predicted_grossing": 3 * RMSE, "predicted_score": RMSE})


def test_a_model_that_is_far_off_has_its_line():
    found = first_scores(saved({"actual": AMOUNT, "ARIMA": ESTIMATE, "Prophet": AMOUNT + 900}))
    assert found == pytest.approx({"ARIMA": RMSE, "Prophet": 900})


def test_a_flag_with_a_word_for_labels_gives_way_to_the_amount_that_is_predicted():
    assert first_scores(saved({"on_target": Y, "usage": AMOUNT, "forecast": ESTIMATE})) == pytest.approx(
        {"forecast": RMSE}
    )


def test_the_names_of_numbered_labels_may_have_no_word_for_labels():
    predicted = noisy(KIND, 0.2)
    found = first_scores(saved({"wood": KINDS[KIND], "wood_label": KIND, "predicted": KINDS[predicted]}))
    assert found == pytest.approx({"predicted": np.mean(predicted == KIND)})


def test_a_last_column_with_no_name_may_be_the_labels():
    assert first_scores(saved({"id": range(N), "svm_prob": P, "": Y})) == pytest.approx({"svm_prob": bce(P, Y)})


def test_a_prediction_with_a_doubtful_word_is_named_if_it_follows_the_labels():
    table = {"actual": AMOUNT, "predicted": ESTIMATE, "predicted_case_count": AMOUNT + 3}
    table["pred_time"] = RNG.uniform(0.01, 0.02, N)
    assert first_scores(saved(table)) == pytest.approx({"predicted": RMSE})
    assert "left out 'predicted_case_count', which" in cli("t.csv").err


@pytest.mark.parametrize("name", ["pred_loss", "pred_rank", "pred_margin", "pred_weight"])
def test_a_column_about_a_prediction_is_no_second_model(name):
    table = saved({"label": Y, "prob": P, name: np.where(Y, 0.7, 0.1) + P / 5})
    assert list(first_scores(table)) == ["prob"]
    assert cli("bce", table).err == "" and float(cli("bce", table).out) == pytest.approx(bce(P, Y))


def test_lags_beside_named_models_are_their_features():
    table = {"actual": AMOUNT, "xgb": ESTIMATE, "xgb_lag": AMOUNT + 3, "lag_1": np.roll(AMOUNT, 1)}
    table["mean_2"] = (AMOUNT + np.roll(AMOUNT, 1)) / 2
    assert first_scores(saved(table)) == pytest.approx({"xgb": RMSE, "xgb_lag": 3})


def test_the_probability_of_the_actual_class_is_no_further_class():
    probs, outcome = RNG.dirichlet(np.ones(3), N), RNG.integers(3, size=N)
    classes, picked = np.array(["home", "draw", "away"]), probs[np.arange(N), outcome]
    table = {"actual": classes[outcome], **dict(zip("p_" + classes, probs.T)), "p_actual": picked}
    assert list(first_scores(saved(table)).values()) == pytest.approx([-np.log(picked).mean()])


def test_variants_of_y_beside_y_true_are_models():
    table = {"y_true": Y, "y_raw": P, "y_cal": P / 2 + 0.25}
    expected = {name: -np.log(np.where(Y, table[name], 1 - table[name])).mean() for name in ("y_raw", "y_cal")}
    assert first_scores(saved(table)) == pytest.approx(expected)


def test_no_named_probability_is_dropped_in_silence():
    table = {"label": Y, "oof_lgb": P, "oof_equal_weight": P / 2 + 0.25, "oof_logit_average": P / 4 + 0.4}
    done = cli(saved(table))
    assert [line.split(",")[0] for line in done.out.splitlines()[1:]] == ["oof_lgb"]
    assert "left out 'oof_logit_average'" in done.err and "left out 'oof_equal_weight'" in done.err
