"""The metrics as commands, against scikit-learn."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import classifier, cli, fix_values, problem, report, save, softmax, value, write
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import lossctl
from lossctl.losses.listing import METRICS

RATIOS = {
    "precision": metrics.precision_score,
    "recall": metrics.recall_score,
    "f1": metrics.f1_score,
    "iou": metrics.jaccard_score,
}
OF_CLASSES = {"accuracy": metrics.accuracy_score, **RATIOS}
OF_SCORES = {"auc": metrics.roc_auc_score, "average-precision": metrics.average_precision_score}

RANDOM = np.random.default_rng(0)
X, Y = classifier(400, 4)
YES = RANDOM.integers(2, size=400)
LOGIT = (RANDOM.normal(size=400) + 2 * YES - 1).round(1)  # with ties, and some at 0
P = 1 / (1 + np.exp(-LOGIT))
WEIGHT = RANDOM.choice([0, 0.25, 1, 3], 400)
FOLD = RANDOM.choice(["a", "b", "c"], 400)


def near(expected):
    return pytest.approx(expected, rel=1e-12)


def of_two_classes(name, rows=slice(None), weight=None):
    reference = (OF_CLASSES | OF_SCORES)[name]
    return reference(YES[rows], (P if name in OF_SCORES else P > 0.5)[rows], sample_weight=weight)


def table(name="t.csv", rows=slice(None)):
    pd.DataFrame({"label": YES, "prob": P, "w": WEIGHT, "fold": FOLD})[rows].to_csv(name, index=False)
    return name


@pytest.mark.parametrize("name", OF_CLASSES | OF_SCORES)
@pytest.mark.parametrize("weight", [None, WEIGHT])
def test_two_classes_in_every_form(name, weight, whole_or_streamed):
    forms = [P, LOGIT, P[:, None], np.stack([1 - P, P], 1), np.stack([0 * LOGIT, LOGIT], 1)]
    forms += [1 * (P > 0.5), P > 0.5] if name in OF_CLASSES else []
    found = [lossctl.compute(name, pred, YES, sample_weight=weight).value for pred in forms]
    assert found == near([of_two_classes(name, weight=weight)] * len(forms))


@pytest.mark.parametrize("name", RATIOS)
@pytest.mark.parametrize("average", [None, "macro", "micro", "weighted"])
def test_several_classes(name, average, small_blocks):
    expected = RATIOS[name](Y, X.argmax(1), average=average or "macro", sample_weight=WEIGHT)
    for pred, labels in [(X, Y), (softmax(X), np.eye(4)[Y]), (X.argmax(1), Y), (7 - 5 * X.argmax(1), 7 - 5 * Y)]:
        assert lossctl.compute(name, pred, labels, average=average, sample_weight=WEIGHT).value == near(expected)


@pytest.mark.parametrize("name", OF_SCORES)
@pytest.mark.parametrize("pred", [X, softmax(X), np.log(softmax(X)), X.astype("f4")])
def test_each_class_is_ranked_against_the_rest(name, pred, small_blocks):
    expected = OF_SCORES[name](np.eye(4)[Y], softmax(X), average=None, sample_weight=WEIGHT)
    compute = partial(lossctl.compute, name, pred, Y, sample_weight=WEIGHT)
    assert compute().value == near(expected.mean())
    assert compute(positive=2).value == near(expected[2])
    assert [group.value for group in compute(by="class").groups] == near(expected.tolist())


@given(st.integers(0, 10**6), st.integers(1, 4))
def test_top_k_breaks_ties_as_scikit_learn_does(seed, top):
    random = np.random.default_rng(seed)
    x, y, weight = random.integers(3, size=(3, 5)) / 2, random.integers(5, size=3), random.uniform(1, 2, 3)
    expected = metrics.top_k_accuracy_score(y, x, k=top, labels=range(5), sample_weight=weight)
    assert lossctl.compute("accuracy", x, y, top=top, sample_weight=weight).value == near(expected)


@pytest.mark.parametrize("pred", [P, LOGIT, np.stack([1 - P, P], 1), np.stack([0 * LOGIT, LOGIT], 1)])
def test_a_threshold_is_on_the_probability(pred):
    assert lossctl.compute("recall", pred, YES, threshold=0.3).value == near(metrics.recall_score(YES, P > 0.3))


def test_scikit_learns_functions_are_aliases():
    for name, function in (OF_CLASSES | OF_SCORES).items():
        assert lossctl.compute(function, P, YES).value == near(of_two_classes(name))
    assert lossctl.compute(metrics.top_k_accuracy_score, X, Y).value == near(metrics.top_k_accuracy_score(Y, X))
    assert lossctl.compute(metrics.r2_score, P, YES).value == near(metrics.r2_score(YES, P))


@pytest.mark.parametrize("name", OF_CLASSES | OF_SCORES)
def test_tables_pipes_parts_masks_and_groups(name, small_blocks):
    expected = near(of_two_classes(name))
    with open(table(), "rb") as file:
        assert value(name, stdin=file.read()) == expected
    parts = table("p1.csv", slice(150)), table("p2.csv", slice(150, None))
    assert value(name, "p?.csv", "--true", "label") == expected
    assert value(name, "t.csv", "--sample-weight", "w") == near(of_two_classes(name, weight=WEIGHT))
    assert value(name, "t.csv", "--mask", "w") == near(of_two_classes(name, WEIGHT != 0))
    groups = report(name, "p?.csv", "--by", "fold")["groups"]
    assert [(one["group"], one["value"], one["count"]) for one in groups] == [
        (fold, near(of_two_classes(name, fold == FOLD)), (fold == FOLD).sum()) for fold in "abc"
    ]
    groups = report(name, "p?.csv", "--by", "file")["groups"]
    assert {one["group"]: one["value"] for one in groups} == near(
        dict(zip(parts, [of_two_classes(name, slice(150)), of_two_classes(name, slice(150, None))]))
    )


@pytest.mark.parametrize("shape", [(400,), (100, 4)])
def test_r2(shape, any_size):
    x, y, weight = P.reshape(shape) + 1000, YES.reshape(shape) + 1000.0, WEIGHT[: shape[0]]
    found = lossctl.compute("r2", x, y, sample_weight=weight).value
    assert found == pytest.approx(metrics.r2_score(y, x, sample_weight=weight), rel=1e-9)


def test_r2_by_group_and_under_a_mask(small_blocks):
    groups = report("r2", table(), "--pred", "prob", "--mask", "w", "--by", "fold")["groups"]
    rows = [(fold == FOLD) & (WEIGHT != 0) for fold in "abc"]
    assert [one["value"] for one in groups] == near([metrics.r2_score(YES[own], P[own]) for own in rows])


def test_masks_and_tokens_are_scored_value_by_value(small_blocks):
    images, truth = P.reshape(4, 10, 10), YES.reshape(4, 10, 10)
    assert lossctl.compute("iou", images, truth).value == near(of_two_classes("iou"))
    assert lossctl.compute("iou", images[:, None], truth[:, None]).value == near(of_two_classes("iou"))
    counted = WEIGHT != 0
    assert lossctl.compute("iou", images, truth, mask=counted.reshape(4, 10, 10)).value == near(
        of_two_classes("iou", counted)
    )
    labels = np.where(counted, Y, -100).reshape(40, 10)
    expected = near(metrics.f1_score(Y[counted], X.argmax(1)[counted], average="macro"))
    assert lossctl.compute("f1", X.argmax(1).reshape(40, 10), labels).value == expected
    assert lossctl.compute("f1", X.reshape(40, 10, 4), labels, class_axis=-1).value == expected


def test_labels_of_minus_one_and_one():
    for name in ("auc", "f1"):
        assert lossctl.compute(name, LOGIT, 2 * YES - 1).value == near(of_two_classes(name))
    assert lossctl.compute("f1", np.where(P > 0.5, 1, -1), 2 * YES - 1).value == near(of_two_classes("f1"))


def test_probabilities_whose_first_rows_are_all_0_or_1(small_blocks):
    p, y = np.append(np.zeros(20_000), P), np.append(np.zeros(20_000), YES)
    assert lossctl.compute("f1", p, y).value == near(metrics.f1_score(y, p > 0.5))


def test_two_classes_with_no_plain_positive():
    x, y = 2 + 2 * (P > 0.5), 2 + 2 * YES
    expected = [metrics.f1_score(y, x, pos_label=2), of_two_classes("f1"), metrics.f1_score(y, x, average="macro")]
    assert fix_values(problem("f1", save("x.npy", x), save("y.npy", y))) == near(expected)


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("auc 0.1,0.7 1,1", "every label is '1'"),
        ("auc [[2,1,0],[0,3,1]] 0,1", "no label is '2'"),
        ("average-precision 0.1,0.7 0,0", "no label is '1'"),
        ("precision 0.1,0.2 0,1", "no row is predicted to be '1'"),
        ("recall 0.1,0.7 0,0", "no label is '1'"),
        ("f1 0,0 0,0", "neither a label nor a prediction"),
        ("r2 1,2,3 0.1,0.1,0.1", "the labels are all the same"),
        ("auc 0.1,nan,0.3 0,1,1 --force", "missing or infinite"),
        ("accuracy [[1,nan],[1,2]] 0,1 --force", "missing or infinite"),
    ],
)
def test_no_defined_value(command, reason):
    found = [one for one in report(*command.split())["diagnostics"] if one["level"] == "error"]
    assert [(one["code"], reason in one["message"]) for one in found] == [("undefined-metric", True)]


def test_a_class_or_a_group_without_a_value_is_a_note():
    document = report("precision", "0,1,1,0", "0,1,2,2")
    assert document["value"] == near(
        metrics.precision_score([0, 1, 2, 2], [0, 1, 1, 0], average="macro", zero_division=0)
    )
    assert ("undefined-metric", "note") in [(one["code"], one["level"]) for one in document["diagnostics"]]
    assert all(one["level"] == "note" for one in document["diagnostics"])
    document = report("auc", write("t.csv", "label,prob,g\n0,.2,a\n1,.4,a\n1,.1,b\n"), "--by", "g")
    assert [one["value"] for one in document["groups"]] == [1, "nan"]


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("accuracy 12.5,80.1,33.3 0,1,0", "not-probs"),
        ("accuracy 0.2,0.7,0.4 0,1,2", "label-range"),
        ("accuracy 0,1,2 0.5,1,2", "fractional-labels"),
        ("accuracy 0,1,0,1 2,3,2,3", "label-range"),
        ("accuracy 0,1,nan 0,1,1", "missing-value"),
        ("auc 0.2,nan,0.4 0,1,1", "missing-value"),
        ("auc 0,1,1,0 0.2,0.7,0.6,0.1", "swapped"),
        ("accuracy [[0.9,0.8],[0.1,0.7]] [[1,1],[0,1]] --top 1", "label-range"),
        ("f1 0,1,2 0,1,2 --positive 5", "label-range"),
        ("auc 0.2,0.7 0,1 --sample-weight 1,-2", "negative-weight"),
    ],
)
def test_what_would_give_a_wrong_number(command, code):
    assert problem(*command.split())["code"] == code


@pytest.mark.parametrize(
    "command",
    [
        "auc 0.2,0.7 0,1 --grad",
        "accuracy 0.2,0.7 0,1 --top 2",
        "f1 [[1,2,3],[3,2,1]] 0,1 --threshold 0.3",
        "diff auc 0.2,0.7 0.3,0.6 --labels 0,1",
        "r2 1,2 1,3 --by class",
    ],
)
def test_what_a_metric_does_not_take(command):
    assert problem(*command.split(), status=2)["code"] == "usage"


def test_a_ranking_of_predicted_classes_warns():
    with pytest.warns(lossctl.LossWarning, match="predict_proba"):
        assert lossctl.compute("auc", P > 0.5, YES).value == near(metrics.roc_auc_score(YES, P > 0.5))


def test_min_and_expect():
    assert value("accuracy", "1,0,1,1", "1,0,0,1", "--min", "0.75") == 0.75
    assert "below --min 0.8" in problem("accuracy", "1,0,1,1", "1,0,0,1", "--min", "0.8")["message"]
    assert "below --min 3" in problem("mse", "1,2", "1,4", "--min", "3")["message"]
    weighted = metrics.f1_score(Y, X.argmax(1), average="weighted")
    found = problem("f1", save("x.npy", X), save("y.npy", Y), "--expect", f"{weighted:.7f}")
    assert [fix["args"][-2:] for fix in found["fixes"]] == [["--average", "weighted"]]


def test_the_steps_are_the_confusion_matrix_and_the_curve():
    (tn, fp), (fn, tp) = metrics.confusion_matrix(YES, P > 0.5)
    page = " ".join(cli("f1", table(), "--steps").out.split())
    assert f"0 {tn} {fp} 1 {fn} {tp}" in page
    assert page.endswith(f"= 2·{tp} / (2·{tp} + {fp} + {fn}) f1 = {of_two_classes('f1'):.4f}")
    fpr, tpr, _ = metrics.roc_curve(YES, P, drop_intermediate=False)
    np.testing.assert_allclose(report("auc", "t.csv", "--steps")["steps"]["curve"], np.stack([fpr, tpr], 1))


@pytest.mark.parametrize("metric", METRICS, ids=lambda metric: metric.name)
def test_help_explain_and_pages(metric):
    assert metric.formula.split()[0] in cli("explain", metric.name).out
    assert "--min" in cli(metric.name, "--help").out
    number = f"{value(metric.name, *metric.example.split()):.4f}"
    for page in ("t.md", "t.html", "t.svg"):
        assert cli(metric.name, *metric.example.split(), "-o", page).status == 0
        with open(page, encoding="utf-8") as file:
            assert number in file.read()


NAMES = np.array(["owl", "cat", "eel", "dog"])


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_classes_that_are_names(suffix, small_blocks):
    order = np.argsort(Y, kind="stable")  # so that the first rows show just one label
    frame = pd.DataFrame({"actual": NAMES[Y], "predicted": NAMES[X.argmax(1)], "fold": FOLD}).iloc[order]
    writers = {
        "csv": partial(frame.to_csv, index=False),
        "parquet": partial(frame.to_parquet, index=False),
        "jsonl": partial(frame.to_json, orient="records", lines=True),
    }
    writers[suffix](name := f"t.{suffix}")
    by_class = metrics.recall_score(frame.actual, frame.predicted, average=None)
    assert value("accuracy", name) == near(metrics.accuracy_score(frame.actual, frame.predicted))
    assert value("recall", name) == near(by_class.mean())
    assert value("recall", name, "--positive", "dog") == near(by_class[1])
    groups = report("recall", name, "--by", "class")["groups"]
    assert {one["group"]: one["value"] for one in groups} == near(dict(zip(sorted(NAMES), by_class)))


def test_names_in_python_and_in_parts():
    x, y = NAMES[X.argmax(1)], NAMES[Y]
    expected = near(metrics.f1_score(y, x, average="macro"))
    assert lossctl.compute("f1", x, y).value == expected
    assert lossctl.compute("f1", x.tolist(), y.tolist()).value == expected
    for part, rows in enumerate((Y < 2, Y >= 2)):
        pd.DataFrame({"label": y, "pred": x})[rows].to_csv(f"p{part}.csv", index=False)
    assert value("f1", "p?.csv") == expected


def test_two_names():
    frame = pd.DataFrame({"label": np.where(YES, "yes", "no"), "pred": np.where(P > 0.5, "yes", "no")})
    assert lossctl.compute("precision", frame).value == near(of_two_classes("precision"))
    frame = pd.DataFrame({"label": np.where(YES, "cat", "dog"), "score": P})
    for name in ("precision", "auc"):
        assert lossctl.compute(name, frame, positive="cat").value == near(of_two_classes(name))
    frame = pd.DataFrame({"label": frame.label, "p_cat": P, "p_dog": 1 - P})
    assert lossctl.compute("auc", frame).value == near(of_two_classes("auc"))
    assert lossctl.compute("average-precision", frame, positive="cat").value == near(
        of_two_classes("average-precision")
    )


def test_a_short_last_part_keeps_the_scale_of_the_first():
    x = np.vstack([X, [[0.9, 0.1, 0.2, 0.3]]])
    y = np.append(Y, 0)
    for part, rows in enumerate((slice(400), slice(400, None))):
        np.savez(f"p{part}.npz", outputs=x[rows], labels=y[rows])
    assert value("auc", "p?.npz") == near(metrics.roc_auc_score(y, softmax(x), multi_class="ovr"))


def test_several_models_get_a_line_each():
    pd.DataFrame({"label": YES, "prob_a": P, "prob_b": P.round(1)}).to_csv("t.csv", index=False)
    expected = [of_two_classes("auc"), metrics.roc_auc_score(YES, P.round(1))]
    assert [model["value"] for model in report("auc", "t.csv")["models"]] == near(expected)
    assert problem("auc", "t.csv", "--min", "0.1")["code"] == "ambiguous-columns"


TAGS = np.random.default_rng(7).integers(2, size=(300, 4))
TAG_LOGITS = 2.0 * TAGS - 1 + np.random.default_rng(8).normal(size=TAGS.shape)
TAG_WEIGHTS = np.random.default_rng(9).uniform(0.5, 2, 300)


@pytest.mark.parametrize(
    ("command", "reference", "keywords"),
    [
        ("accuracy", metrics.accuracy_score, {}),
        ("f1", metrics.f1_score, {"average": "macro"}),
        ("f1 --average micro", metrics.f1_score, {"average": "micro"}),
        ("precision --average weighted", metrics.precision_score, {"average": "weighted"}),
        ("iou", metrics.jaccard_score, {"average": "macro"}),
        ("auc", metrics.roc_auc_score, {}),
        ("average-precision", metrics.average_precision_score, {}),
    ],
)
@pytest.mark.parametrize("form", ["logits", "probabilities", "classes"])
def test_several_labels_a_row(command, reference, keywords, form, small_blocks):
    pred = {"logits": TAG_LOGITS, "probabilities": 1 / (1 + np.exp(-TAG_LOGITS)), "classes": 1 * (TAG_LOGITS > 0)}[form]
    is_ranked = reference in (metrics.roc_auc_score, metrics.average_precision_score)
    expected = reference(TAGS, pred if is_ranked else TAG_LOGITS > 0, sample_weight=TAG_WEIGHTS, **keywords)
    np.savez("both.npz", pred=pred, labels=TAGS)
    for operands in (["both.npz"], [save("x.npy", pred), save("y.npy", TAGS)]):
        args = (*command.split(), *operands, "--sample-weight", save("w.npy", TAG_WEIGHTS))
        assert report(*args, "--steps")["value"] == near(expected)
