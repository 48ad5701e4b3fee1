"""Files that once gave a wrong number with exit 0, or a refusal, by the kind of mistake."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import (
    bce,
    by_model,
    ce,
    ce_rows,
    classifier,
    cli,
    fix_values,
    joined,
    problem,
    report,
    save,
    softmax,
    value,
    write,
)

RNG = np.random.default_rng(1)
N = 500
TRUTH = RNG.normal(200, 40, N).round(2)
FORECAST = (TRUTH + RNG.normal(0, 9, N)).round(2)
MSE = np.mean((FORECAST - TRUTH) ** 2)
NOISE = RNG.normal(size=(4, N)).round(3)
X, Y = classifier(N, 3)
P = 1 / (1 + np.exp(X[:, 0] - X[:, 1]))
B = (RNG.uniform(size=N) < P).astype(int)
CLASSES = dict(zip(["red", "green", "blue"], X.T))


def saved(name, columns, rows=slice(None)):
    frame = pd.DataFrame(columns).iloc[rows].reset_index(drop=True)
    frame.to_parquet(name) if name.endswith("parquet") else frame.to_csv(name, index=False)
    return name


def first_fix(*args, **settings):
    return fix_values(problem(*args, **settings))[0]


KEYS = {
    "times": pd.date_range("2031-01-01", periods=N, freq="1001ns"),
    "days": pd.date_range("2031-01-01", periods=N),
    "zoned": pd.date_range("2031-01-01", periods=N, freq="h", tz="UTC"),
    "decimals": np.arange(N) * 0.37,
    "float32": (np.arange(N) * 0.37).astype(np.float32),
    "sorted": np.repeat(["north", "south"], N // 2),
    "flags": np.arange(N) < N // 2,
}


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("formats", [("csv", "csv"), ("parquet", "parquet"), ("parquet", "csv")])
def test_a_shared_column_of_any_dtype_must_agree(key, formats):
    pred, labels = saved(f"p.{formats[0]}", {"at": KEYS[key], "pred": FORECAST}), {"at": KEYS[key], "actual": TRUTH}
    assert value("mse", pred, saved(f"y.{formats[1]}", labels)) == pytest.approx(MSE)
    backwards = saved(f"y.{formats[1]}", labels, slice(None, None, -1))
    if key in ("sorted", "flags"):
        found = problem("mse", pred, backwards)
        assert found["code"] == "id-mismatch" and not fix_values(found)
    else:
        assert joined("mse", pred, backwards) == pytest.approx(MSE)


@pytest.mark.parametrize("key", [np.arange(N) // 250, np.arange(N) * 60 + 10**9, np.arange(N) / 8])
def test_a_key_is_never_scored(key):
    files = [
        saved(f"{name}.csv", {"k": key, "n": column.round().astype(int)})
        for name, column in zip("py", (FORECAST, TRUTH))
    ]
    assert value("mse", *files) == pytest.approx(np.mean((FORECAST.round() - TRUTH.round()) ** 2))


def test_keys_under_other_names_and_in_other_spellings():
    days, stores = pd.date_range("2031-01-01", periods=N // 2).repeat(2), ["north", "south"] * (N // 2)
    pred = saved("p.csv", {"series": stores, "ds": days, "size": NOISE[0], "pred": FORECAST})
    labels = saved("y.csv", {"store": stores, "date": days, "y": TRUTH}, RNG.permutation(N))
    assert (
        joined("mse", pred, labels) == value("mse", pred, labels, "--on", "series=store,ds=date") == pytest.approx(MSE)
    )
    for spelled in (days.strftime("%d/%m/%Y"), days.as_unit("ms").astype("int64")):
        labels = saved("y.csv", {"ds": spelled, "size": NOISE[0].round(2), "y": TRUTH})
        assert value("mse", pred, labels) == pytest.approx(MSE)


def test_a_feature_named_score_does_not_hide_the_model():
    table = saved("t.csv", {"score": RNG.uniform(size=N), "label": B, "xgb": P})
    assert by_model("bce", table)["xgb"] == pytest.approx(bce(P, B))


def test_logits_that_balance_are_offered_whole_though_a_class_is_absent():
    x, y = (X - X.mean(axis=1, keepdims=True))[Y < 2], Y[Y < 2]
    assert first_fix("ce", saved("t.csv", {**dict(zip(CLASSES, x.T)), "label": y})) == pytest.approx(ce(x, y))


def test_a_filter_passes_keys_on():
    piped = cli("softmax", saved("p.csv", {"week": np.arange(N), "logit_0": X[:, 0], "logit_1": X[:, 1]})).out
    labels = saved("y.csv", {"week": np.arange(N), "label": B}, slice(None, None, -1))
    assert joined("ce", "-", labels, "--from", "probs", stdin=piped) == pytest.approx(ce(X[:, :2], B))


@pytest.mark.parametrize("place", [0, 1, 3])
@pytest.mark.parametrize("order", [slice(None), np.argsort(Y, kind="stable")[::-1]], ids=["mixed", "sorted"])
@pytest.mark.long_rows
def test_a_stray_column_is_no_class(place, order, any_size):
    columns = list(CLASSES.items())
    columns.insert(place, ("millis", NOISE[0] + 9))
    found = fix_values(problem("ce", saved("t.csv", {**dict(columns), "label": Y}, order)))
    assert pytest.approx(ce(X, Y)) in (found[:1] if isinstance(order, slice) else found[:3])


def test_numbered_features_and_ids_are_no_classes():
    assert first_fix(
        "ce", saved("t.csv", {"f1": NOISE[0], "f2": NOISE[1], "f3": NOISE[2], **CLASSES, "y": Y})
    ) == pytest.approx(ce(X, Y))
    np.savetxt("x.csv", np.c_[RNG.permutation(9000)[:N], X], delimiter=",")
    assert first_fix("ce", "x.csv", save("y.npy", Y)) == pytest.approx(ce(X, Y))


def test_a_filter_takes_no_stray_column_for_a_class():
    found = problem("softmax", saved("t.csv", {**CLASSES, "millis": NOISE[0] + 9, "label": Y}))
    assert found["fixes"][0]["args"][-2:] == ["--pred", "red:blue"]


@pytest.mark.parametrize("name", ["error", "loss", "average", "total", "margin"])
@pytest.mark.long_rows
def test_a_class_may_have_any_name(name, any_size):
    names, order = np.array(["good", "fair", name]), np.argsort(Y, kind="stable")
    assert value("ce", saved("t.csv", {**dict(zip(names, X.T)), "label": names[Y]}, order)) == pytest.approx(ce(X, Y))
    assert value("ce", saved("p.csv", dict(zip(names, X.T))), save("y.npy", Y)) == pytest.approx(ce(X, Y))


@pytest.mark.parametrize("feature", [{"y": NOISE[0]}, {"class": Y}, {"OBS": np.arange(N) + 1}, {"age": NOISE[0]}])
def test_a_weak_name_loses(feature):
    assert value("mse", saved("t.csv", {**feature, "z": NOISE[1], "rent": TRUTH, "pred": FORECAST})) == pytest.approx(
        MSE
    )
    assert value("mse", saved("t.csv", {**feature, "rent": TRUTH, "rent_pred": FORECAST})) == pytest.approx(MSE)
    pred = saved("p.csv", {"id": np.arange(N), "pred": FORECAST})
    labels = saved("y.csv", {"id": np.arange(N), **feature, "z": NOISE[1], "rent": TRUTH}, RNG.permutation(N))
    assert first_fix("mse", pred, labels, "--on", "id") == pytest.approx(MSE)


def test_columns_on_other_scales_cannot_be_the_labels():
    table = saved("t.csv", {**dict(zip("abcd", NOISE)), "rent": TRUTH, "pred": FORECAST})
    assert value("mse", table) == pytest.approx(MSE)


@pytest.mark.parametrize("flags", [(), ("--pred", "Score")])
def test_a_predicted_class_is_not_the_truth(flags):
    table = saved("t.csv", {"age": NOISE[0], "churn": B, "Label": (P > 0.5) * 1, "Score": P})
    assert first_fix("bce", table, *flags) == pytest.approx(bce(P, B))
    assert problem("bce", saved("t.csv", {"label": (P > 0.5) * 1, "Score": P}), *flags)["code"] == "ambiguous-columns"


def test_a_flawless_model_is_healthy():
    x, y = classifier(N, 3, skill=9)
    assert value("ce", saved("t.csv", {**{f"p{k}": x[:, k] for k in range(3)}, "label": y})) == pytest.approx(ce(x, y))


@pytest.mark.parametrize("flags", [(), ("--pred", "Score", "--label", "churn")])
def test_a_confidence_is_no_probability(flags):
    columns = {"churn": B, "Label": (P > 0.5) * 1, "Score": np.maximum(P, 1 - P)}
    assert problem("bce", saved("t.csv", columns), *flags)["code"] == "no-probabilities"


def test_high_probabilities_may_be_right():
    likely = RNG.uniform(0.5, 1, N)
    labels = (RNG.uniform(size=N) < likely) * 1
    assert value("bce", saved("t.csv", {"sex": B, "label": labels, "score": likely})) == pytest.approx(
        bce(likely, labels)
    )
    ranked = saved("t.csv", {"label": B, "pred": (P > 0.7) * 1, "prob": P}, np.argsort(-P))
    assert value("bce", ranked) == pytest.approx(bce(P, B))


@pytest.mark.parametrize("header", [[1990, 2000], [0.05, 0.95], [0, 1], [7]])
@pytest.mark.parametrize("decimals", [0, 2])
def test_numbers_for_a_header(header, decimals):
    pred, labels = ((np.c_[column, column * 2][:, : len(header)]).round(decimals) for column in (FORECAST, TRUTH))
    for name, values in (("p.csv", pred), ("y.csv", labels)):
        saved(name, pd.DataFrame(values if decimals else values.astype(int), columns=header))
    found = report("mse", "p.csv", "y.csv")
    assert (found["value"] or fix_values(found["diagnostics"][-1])[0]) == pytest.approx(np.mean((pred - labels) ** 2))


def test_a_first_row_may_agree_by_chance():
    counts = np.vstack([[0, 0], RNG.poisson(0.5, (99, 2))])
    files = [write(f"{side}.csv", "\n".join(map(str, counts[:, side]))) for side in (0, 1)]
    assert value("l1", *files) == pytest.approx(np.abs(np.diff(counts)).mean())


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("w.csv", "class,weight\nblue,4\nred,1\ngreen,2"),
        ("w.csv", "weight,class\n4,2\n1,0\n2,1"),
        ("w.csv", "blue,4\nred,1\ngreen,2"),
        ("w.csv", "blue,red,green\n4,1,2"),
        ("w.csv", ",0\n0,1.0\n1,2.0\n2,4.0"),
        ("w.json", '{"blue": 4, "red": 1, "green": 2}'),
        ("w.json", '{"2": 4, "0": 1, "1": 2}'),
    ],
)
def test_class_weights_go_by_name(name, text):
    table, right = saved("t.csv", {**CLASSES, "label": Y}), np.average(ce_rows(X, Y), weights=2.0**Y)
    assert value("ce", table, "--weight", write(name, text)) == pytest.approx(right)


def test_named_weights_need_named_classes():
    args = "ce", save("x.npy", X), save("y.npy", Y), "--weight", write("w.csv", "blue,4\nred,1\ngreen,2")
    assert "--classes" in problem(*args)["message"]
    assert value(*args, "--classes", "red,green,blue") == pytest.approx(np.average(ce_rows(X, Y), weights=2.0**Y))


@pytest.mark.parametrize("orient", ["columns", "index", "split", "records", "table"])
@pytest.mark.parametrize("index", [range(N), [f"img{row}.png" for row in range(N)]], ids=["numbers", "names"])
def test_json_in_each_of_pandas_orients(orient, index):
    pd.DataFrame(CLASSES, index).to_json("p.json", orient=orient, double_precision=15)
    pd.Series(Y, index, name="y").to_json("y.json", orient=orient)
    assert value("ce", "p.json", "y.json") == pytest.approx(ce(X, Y))


def test_mappings_keyed_by_row():
    write("p.json", json.dumps(dict(zip("abc", X.tolist()))))
    write("y.json", json.dumps({"c": 2, "a": 0, "b": 0}))
    assert joined("ce", "p.json", "y.json") == pytest.approx(ce(X[:3], [0, 0, 2]))
    pd.DataFrame(CLASSES).head(3).to_json("p.json", orient="index")
    assert "square" in problem("ce", "p.json", "0,0,2")["message"]


def test_probabilities_among_features():
    columns = {"age": NOISE[0], **dict(zip(CLASSES, softmax(X).T)), "share": P, "label": Y}
    assert value("ce", saved("t.csv", columns), "--from", "probs") == pytest.approx(ce(X, Y))


@pytest.mark.parametrize(
    ("classes", "weights"),
    [
        (("cat", "dog"), "class,count,weight\ndog,1,5\ncat,2,1\n"),
        (("a", "A"), '{"A": 5, "a": 1}'),
    ],
)
def test_class_weights_go_by_name_beside_other_columns_and_in_either_case(classes, weights):
    first, second = classes
    write("p.csv", f"{first},{second},label\n.9,.1,{first}\n.2,.8,{second}\n.7,.3,{first}\n")
    found = value("ce", "p.csv", "--from", "probs", "--weight", write("w.txt", weights))
    assert found == pytest.approx(-np.log([0.9, 0.8, 0.7]) @ [1, 5, 1] / 7)


@pytest.mark.parametrize("weights", ['{"1": 5, "0": 1}', "class,weight\n0,1\n1,5\n"])
def test_positive_weights_go_by_their_numbers(weights):
    found = value("bce-logits", "[[2,-1],[-2,1]]", "[[1,0],[0,1]]", "--pos-weight", write("w.txt", weights))
    assert found == pytest.approx(np.logaddexp(0, [-2, -1, -2, -1]) @ [1, 1, 1, 5] / 4)


@pytest.mark.parametrize(
    ("key", "ours", "theirs"),
    [
        ("id", ("1.1", "1.10"), ("1.10", "1.1")),
        ("lat", ("51.50001", "51.50003"), ("51.50003", "51.50001")),
        ("t", ("2024-01-01 01:02", "2024-01-01 02:01"), ("2024/01/01 02:01", "2024/01/01 01:02")),
    ],
)
def test_keys_that_are_nearly_alike_still_show_swapped_rows(key, ours, theirs):
    write("p.csv", f"{key},pred\n{ours[0]},1\n{ours[1]},2\n")
    write("y.csv", f"{key},label\n{theirs[0]},2\n{theirs[1]},1\n")
    if key == "lat":
        assert joined("mse", "p.csv", "y.csv") == 0
    else:
        assert problem("mse", "p.csv", "y.csv")["code"] == "id-mismatch"


@pytest.mark.parametrize("spelling", ["2024010{}", "{} Jan 2024", "1/{}/2024 12:00 AM"])
def test_a_date_in_another_spelling_is_the_same_key(spelling):
    write("p.csv", "date,pred\n2024-01-02,1\n2024-01-03,2\n")
    write("y.csv", f"date,label\n{spelling.format(2)},1\n{spelling.format(3)},4\n")
    assert value("mse", "p.csv", "y.csv") == 2


def test_a_high_base_rate_with_its_own_threshold_is_no_confidence():
    rng = np.random.default_rng(0)
    p = rng.uniform(0.5, 1, 200)
    y = rng.random(200) < p
    rows = (f"{one},{int(one > 0.75)},{int(label)}" for one, label in zip(p, y))
    assert value("bce", write("p.csv", "\n".join(["prob,pred,label", *rows]))) == pytest.approx(bce(p, y))


def test_weights_without_a_number():
    found = problem("mse", "1,2", "1,3", "--sample-weight", write("w.csv", "id,file\na,x\nb,y\n"), status=2)
    assert "no column of numbers" in found["message"]


def test_digits_in_the_names_of_classes():
    x, y = classifier(200, 40)
    classes = np.array([f"sp_{number:x}z" for number in range(40)])
    pd.DataFrame(x, columns=classes).add_prefix("logit_").assign(label=classes[y]).to_csv("t.csv", index=False)
    assert value("ce", "t.csv") == pytest.approx(ce(x, y))


def test_a_missing_value_in_one_row_that_is_read_as_a_vector():
    assert "p.csv line 2" in cli("ce", write("p.csv", "p0,p1\n1,\n"), "[0,0]", "--force").err
