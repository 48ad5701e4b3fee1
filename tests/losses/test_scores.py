"""scikit-learn's scores give its numbers, on the files and the words that its users have."""

import json
import re
import zipfile
from xml.etree import ElementTree

import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import by_model, classifier, cli, fix_values, problem, problems, report, save, softmax, value, write
from sklearn import metrics

import lossctl

RNG = np.random.default_rng(0)
WEIGHTS = RNG.uniform(0.1, 2, 300)
TRUTH = RNG.gamma(5, 10, (300, 3))
GUESS = TRUTH * RNG.lognormal(0, 0.2, TRUTH.shape)
P = RNG.uniform(0.01, 0.99, 300)
Y = (RNG.random(300) < P).astype(int)
LOG_LOSS = metrics.log_loss(Y, P)


@pytest.mark.parametrize(
    ("function", "options"),
    [
        *((name, {}) for name in ("root_mean_squared_error", "root_mean_squared_log_error", "mean_squared_log_error")),
        *((name, {}) for name in ("mean_absolute_percentage_error", "mean_squared_error", "mean_absolute_error")),
        *((name, {}) for name in ("mean_poisson_deviance", "mean_gamma_deviance")),
        *(("mean_pinball_loss", {"alpha": alpha}) for alpha in (0, 0.5, 0.9)),
        *(("mean_tweedie_deviance", {"power": power}) for power in (-1, 0, 1, 1.5, 2, 3)),
    ],
)
@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_real_values(function, options, weights, whole_or_streamed):
    oracle = getattr(metrics, function)
    for columns in (0,) if "deviance" in function else (0, slice(None)):
        x, y = GUESS[:, columns], TRUTH[:, columns]
        roots = {"reduction": "columns"} if "root" in function else {}
        found = lossctl.compute(function, x, y, sample_weight=weights, **options, **roots)
        assert found.value == pytest.approx(oracle(y, x, sample_weight=weights, **options), rel=1e-11)


@pytest.mark.parametrize("power", [-1, 1, 1.5, 2, 3])
def test_the_gradient_of_tweedie(power):
    x, y = GUESS[:5, 0], TRUTH[:5, 0]
    slope = [metrics.mean_tweedie_deviance(y, x + step, power=power) for step in (1e-5, -1e-5)] @ np.array([5e4, -5e4])
    assert lossctl.compute("tweedie", x, y, power=power, grad=True).grad.sum() == pytest.approx(slope, rel=1e-6)


@pytest.mark.parametrize("function", ["log_loss", "brier_score_loss"])
@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_probabilities_in_one_two_or_more_columns(function, weights, whole_or_streamed):
    oracle, (logits, classes) = getattr(metrics, function), classifier(300, 4)
    for p, y in ((P, Y), (P[:, None], Y), (P, Y[:, None]), (np.c_[1 - P, P], Y), (softmax(logits), classes)):
        found = lossctl.compute(function, p, y, sample_weight=weights).value
        if p.shape[1:] > (1,) and function != "log_loss":  # scikit-learn takes these only from 1.7 on
            expected = np.average(((p - np.eye(p.shape[1])[y]) ** 2).sum(1), weights=weights) / (1 + (p.shape[1] == 2))
        else:
            expected = oracle(y, p.ravel() if p.shape[1:] == (1,) else p, sample_weight=weights)
        assert found == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_logloss_clips_by_the_dtype_and_says_so(dtype):
    p = np.array([0, 0.8, 0.3, 0.9], dtype)
    document = report("logloss", save("p.npy", p), "1,1,0,1")
    assert document["value"] == pytest.approx(metrics.log_loss([1, 1, 0, 1], p))
    assert [found["code"] for found in problems(document)] == ["zero-probability"]


def test_mistakes_with_scores():
    files = save("p.npy", P), save("y.npy", Y)
    for wrong in ((save("z.npy", np.log(P / (1 - P))), files[1]), files[::-1]):
        assert fix_values(problem("logloss", *wrong))[0] == pytest.approx(LOG_LOSS)
    assert problem("logloss", save("hard.npy", P.round()), files[1])["code"] == "no-probabilities"
    labels = problem("logloss", save("ps.npy", P.reshape(-1, 3)), save("ys.npy", Y.reshape(-1, 3)))
    assert labels["fixes"][0]["args"][0] == "bce" and fix_values(labels)[0] == pytest.approx(LOG_LOSS)
    yes_or_no = report("logloss", files[0], save("answers.npy", np.where(Y, "yes", "no")))
    assert (yes_or_no["value"], problems(yes_or_no)) == (pytest.approx(LOG_LOSS), [])
    named = problem("logloss", files[0], save("names.npy", np.where(Y, "dog", "cat")))
    assert fix_values(named)[0] == pytest.approx(LOG_LOSS)
    swapped = problem("mape", save("y_true.npy", TRUTH), save("y_pred.npy", GUESS))
    assert fix_values(swapped) == [pytest.approx(metrics.mean_absolute_percentage_error(TRUTH, GUESS))]
    assert "above 0" in problem("tweedie", "1,-2", "1,2", "--power", 1)["message"]
    assert "above -1" in problem("rmsle", "1,-2", "1,2")["message"]


@pytest.mark.parametrize("scaling", [np.log1p, lambda y: (y - 50) / 22, lambda y: y / 100, lambda y: y + 273])
def test_labels_that_were_left_scaled(scaling):
    (found,) = problems(report("rmse", save("x.npy", GUESS[:, 0]), save("y.npy", scaling(TRUTH[:, 0]))))
    assert found["code"] == "scale-mismatch"


@pytest.mark.parametrize("model", [lambda x: 50 + (x - 50) / 8, lambda x: x * 1.5, lambda x: x[::-1] / 100])
def test_a_shrunk_biased_or_useless_model_is_on_no_other_scale(model):
    x, y = model(GUESS[:, 0]), TRUTH[:, 0]
    assert value("rmse", save("x.npy", x), save("y.npy", y)) == pytest.approx(np.sqrt(np.mean((x - y) ** 2)))


def test_a_join_on_some_of_the_ids(any_size):
    pd.DataFrame({"id": range(300), "prob": P})[:250].to_csv("p.csv", index=False)
    pd.DataFrame({"id": range(300), "target": Y})[20:].sample(frac=1, random_state=0).to_csv("y.csv", index=False)
    expected = metrics.log_loss(Y[20:250], P[20:250])
    assert fix_values(problem("logloss", "p.csv", "y.csv", "--on", "id")) == [pytest.approx(expected)]
    notes = json.dumps(report("logloss", "p.csv", "y.csv", "--on", "id", "--skip-missing")["diagnostics"])
    assert "20 ids" in notes and "50 ids" in notes


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save("book.xlsx")
    return "book.xlsx"


def test_the_sheets_of_a_workbook():
    table = [["Out-of-fold scores"], [], [None, "y_true", "y_prob"], *([None, *row] for row in zip(Y.tolist(), P))]
    assert value("logloss", workbook(settings=[["depth", 3], ["rate", 0.1]], oof=table)) == pytest.approx(LOG_LOSS)
    either = problem("logloss", workbook(first=table, second=table[:103]))
    assert fix_values(either) == pytest.approx([LOG_LOSS, metrics.log_loss(Y[:100], P[:100])])
    totals = problem("logloss", workbook(oof=[*table, ["Total", int(Y.sum()), P.sum()]]), status=2)
    assert "line 304" in totals["message"] and fix_values(totals) == [pytest.approx(LOG_LOSS)]


def test_a_workbook_with_one_far_cell_is_refused():
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save("book.xlsx")
    assert problem("mse", "book.xlsx", status=2)["code"] == "too-large"


def test_any_format_in_a_zip_file():
    np.savez("t.npz", y_prob=P, y_true=Y)
    pd.DataFrame({"y_prob": P, "y_true": Y}).to_parquet("t.parquet")
    for names in (["t.npz"], ["t.parquet"], ["t.npz", "t.parquet"]):
        with zipfile.ZipFile("t.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for name in names:
                archive.write(name)
        done = cli("logloss", "t.zip")
        assert "unpack it" in done.err if len(names) > 1 else float(done.out) == pytest.approx(LOG_LOSS)


@pytest.mark.parametrize(
    ("typed", "answer"),
    [
        ("l2 1,2 1,4", "2.0"),
        ("hinge 0.5,-3 1,-1", "0.25"),
        ("help", "Usage: lossctl LOSS"),
        ("help rmse", "Usage: lossctl rmse"),
        ("explain logits", "raw score"),
        ("explain pick", "true class"),
        ("logcosh 1 1", "huber is the nearest"),
        ("sparse_categorical_crossentropy --help", "Cross-entropy"),
        ("ce [2, 1, 0.1] 0", "0.41703"),
        ("mse --pred 1,2,3 --label 1,2,4", "took --pred for the predictions"),
        ("mse 1 1 --ignore-index 3", "only for ce, nll"),
        ("ce 1 1 --tokenizer t.json", "lossctl ce 1 1 --classes t.json"),
        ("ce 1 1 --shfit", "did you mean --shift"),
        ("spearman", "lists what it has"),
    ],
)
def test_words_that_people_type(typed, answer):
    done = cli(*typed.split())
    assert answer in done.out + done.err


def test_the_table_for_slides_and_notes():
    name = "<b>*a|b*</b>&"
    write("t.csv", f"id,logit_0,logit_1,label\n{name},1,2,0\nplain,3,1,0\n")
    for suffix in ("svg", "html", "md"):
        assert cli("ce", "t.csv", "-o", f"steps.{suffix}").status == 0
    assert name in "".join(ElementTree.parse("steps.svg").getroot().itertext())
    with open("steps.html", encoding="utf-8") as page, open("steps.md", encoding="utf-8") as notes:
        table = ElementTree.fromstring(re.search(r"(?s)<table.*</table>", page.read())[0])
        assert {name, "▸-1.3133", "1.3133"} <= {cell.text for cell in table.iter("td")}
        assert r"| \<b\>\*a\|b\*\</b\>\& |" in notes.read()
    assert "<table" in lossctl.compute("ce", "t.csv")._repr_html_()
    assert re.search(r"exp +2.7183 +7.3891 *\n *sum +10.1073", cli("softmax", "1,2", "--steps").out)


def test_points_that_may_mark_thousands():
    found = problem("mae", write("t.csv", "actual;predicted\n" + "1.057;1.447\n525;439\n987;1.237\n" * 3))
    assert fix_values(found)[0] == pytest.approx((390 + 86 + 250) / 3)


def test_a_fresh_index_beside_a_shuffled_one_is_offered_both_ways():
    pd.Series(GUESS[:, 0], name="pred").to_csv("p.csv")
    pd.Series(TRUTH[:, 0], RNG.permutation(300), name="target").to_csv("y.csv")
    assert fix_values(problem("mae", "p.csv", "y.csv"))[0] == pytest.approx(np.abs(GUESS - TRUTH)[:, 0].mean())


def test_the_labels_first_as_in_scikit_learn():
    logits, classes = classifier(300, 3)
    found = problem("logloss", save("y.npy", classes), save("p.npy", softmax(logits)))
    assert fix_values(found)[0] == pytest.approx(metrics.log_loss(classes, softmax(logits)))
    assert problem("mape", save("y_test.npy", TRUTH), save("lgb.npy", GUESS))["code"] == "swapped"


def test_numbered_models_are_no_classes():
    pd.DataFrame({"target": Y, "model_1": P, "model_2": P**1.2}).to_csv("t.csv", index=False)
    assert by_model("logloss", "t.csv") == pytest.approx({"model_1": LOG_LOSS, "model_2": metrics.log_loss(Y, P**1.2)})
