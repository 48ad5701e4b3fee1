"""Finding the columns, matching names with classes, and pairing rows by id."""

import itertools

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

X, Y = classifier(150, 3)
P, RIGHT = softmax(X), ce(X, Y)
NAMES = np.array(["dog", "cat", "bird"])  # not in sorted order
IDS = [f"img_{row}.png" for row in range(150)]
EXTRAS = {"path": IDS, "fold": np.arange(150) % 3, "pred": X.argmax(1), "confidence": P.max(1)}


def csv(columns, name="t.csv", **options):
    pd.DataFrame(columns).to_csv(name, **{"index": False, **options})
    return name


def family(pattern, names=range(3), values=X):
    return {pattern.format(name): column for name, column in zip(names, values.T)}


@pytest.mark.parametrize(
    "label", ["label", "Target", "y_true", "TRUTH", "gold", "actual", "obs", "label_ids", "True Label"]
)
def test_labels_by_their_usual_names(label):
    assert value("ce", csv({**EXTRAS, label: Y, **family("p{}")}, index=True)) == pytest.approx(RIGHT)


@pytest.mark.parametrize("pattern", ["p{}", "logit_{}", "class {}", "V{}", "{}", "out[{}]", "c{}_logit"])
def test_numbered_families_are_ordered_by_number(pattern):
    x, y = classifier(100, 12)
    columns = {"id": range(100), "label": y, **family(pattern, range(12), x)}
    assert value("ce", csv(dict(sorted(columns.items())))) == pytest.approx(ce(x, y))


@pytest.mark.parametrize(
    "pattern", ["{}", "p_{}", "prob({})", ".pred_{}", "{}_prob", "class_{}", "y_pred_{}", "prob{}"]
)
@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
@pytest.mark.long_rows
def test_text_labels_match_columns_by_name(pattern, suffix, any_size, monkeypatch):
    names = np.char.title(NAMES) if pattern == "prob{}" else NAMES
    table = pd.DataFrame({**EXTRAS, ".pred_class": NAMES[X.argmax(1)], "truth": NAMES[Y], **family(pattern, names, P)})
    if suffix == "parquet":
        monkeypatch.setattr("lossctl.read.arrow.available", lambda: True)
    {"csv": table.to_csv, "parquet": table.to_parquet}.get(
        suffix, lambda path: table.to_json(path, orient="records", lines=True)
    )(f"t.{suffix}")
    document = report("ce", f"t.{suffix}", "--from", "probs")
    assert document["value"] == pytest.approx(RIGHT)
    assert any(", ".join(names) in found["message"] for found in document["diagnostics"])


@pytest.mark.parametrize(
    "names",
    [
        ["NA", "EU", "None"],
        ["猫", "犬", "鳥"],
        ["Iris-setosa", "Iris-x", "Iris-y"],
        ["C", "C++", "C#"],
        ["win", "loss", "error"],
        ["1", "2", "other"],
    ],
)
@pytest.mark.parametrize("pattern", ["{}", "p_{}"])
def test_awkward_class_names(names, pattern, any_size):
    order = np.argsort(Y, kind="stable") if "loss" not in names else np.arange(150)
    columns = {"label": np.array(names)[Y[order]], **family(pattern, names, X[order])}
    assert value("ce", csv(columns)) == pytest.approx(RIGHT)


def test_a_class_that_no_label_names_still_counts():
    assert value("ce", csv({"label": NAMES[Y % 2], **family("logit_{}", NAMES)})) == pytest.approx(ce(X, Y % 2))
    bare = csv({"label": NAMES[Y % 2], **family("{}", NAMES)})
    assert fix_values(problem("ce", bare)) == pytest.approx([ce(X[:, :2], Y % 2), ce(X, Y % 2)])


def test_a_stray_column_is_not_taken_for_a_class():
    columns = {**family("{}", NAMES), "brightness": P[:, 0], "label": Y}
    assert fix_values(problem("ce", csv(columns)))[0] == pytest.approx(RIGHT)
    assert value("ce", csv({**family("{}", NAMES), "age": Y * 7 + 1, "label": NAMES[Y]})) == pytest.approx(RIGHT)


def test_columns_named_after_numeric_labels():
    assert value("ce", csv({"label": np.array([3, 5, 9])[Y], **family("p_{}", [3, 5, 9])})) == pytest.approx(RIGHT)
    assert value("ce", csv({"label": Y + 1, **family("p{}", [1, 2, 3])})) == pytest.approx(RIGHT)
    assert value("ce", csv({"label": Y, **family("p{}", [1, 2, 3])})) == pytest.approx(RIGHT)
    either = problem("ce", csv({"label": Y % 2 + 1, **family("p{}", [1, 2, 3])}))
    assert fix_values(either) == pytest.approx([ce(X, Y % 2), ce(X, Y % 2 + 1)])


def test_text_labels_with_nothing_to_match(any_size):
    files = save("x.npy", X), write("y.txt", "\n".join(NAMES[Y]))
    assert "--classes" in problem("ce", *files)["message"]
    for labels in (files[1], save("y.npy", NAMES[Y]), csv({"species": NAMES[Y]})):
        assert value("ce", "x.npy", labels, "--classes", "dog,cat,bird") == pytest.approx(RIGHT)
    assert "'bird', which is none of the classes" in problem("ce", *files, "--classes", "dog,cat,fish")["message"]


def test_binary_labels(any_size):
    p, y = P[:, 0], Y == 0
    assert value("bce", csv({"y_true": y, "y_pred": p > 0.5, "y_prob": p})) == pytest.approx(bce(p, y))
    assert value("ce", csv({"y": y, "p_True": p, "p_False": 1 - p}), "--from", "probs") == pytest.approx(bce(p, y))
    named = csv({"label": np.where(y, "spam", "ham"), "score": p})
    assert sorted(fix_values(problem("bce", named))) == pytest.approx([bce(p, y), bce(p, ~y)])
    assert "no label is 'junk'" in problem("bce", named, "--positive", "junk")["message"]
    assert (
        "labels with two values" in problem("bce", csv({"label": NAMES[Y], "score": p}), "--positive", "dog")["message"]
    )


def test_label_families():
    one_hot = np.eye(3, dtype=bool)[Y]
    for pattern in ("label_{}", "true_{}"):
        names = range(3) if pattern == "label_{}" else NAMES
        columns = family("logit_{}", names) | family(pattern, names, one_hot)
        assert value("ce", csv(columns)) == pytest.approx(RIGHT)
    reordered = family("logit_{}", NAMES) | family("true_{}", NAMES[::-1], one_hot[:, ::-1])
    assert fix_values(problem("ce", csv(reordered))) == pytest.approx([RIGHT])


def test_several_models_each_get_a_line():
    found = by_model("ce", csv({"label": Y, **family("a_logit_{}"), **family("b_logit_{}", values=X * 2)}))
    assert found == pytest.approx({"a_logit_0:a_logit_2": RIGHT, "b_logit_0:b_logit_2": ce(X * 2, Y)})
    found = by_model("mse", csv({"y": X[:, 0], "pred_a": X[:, 1], "pred_b": X[:, 2]}))
    assert list(found.values()) == pytest.approx(np.mean((X[:, 1:] - X[:, :1]) ** 2, axis=0))
    np.savez("t.npz", X, Y)
    assert value("ce", "t.npz") == pytest.approx(RIGHT)


def test_a_table_with_no_header():
    np.savetxt("t.csv", np.c_[X, Y], delimiter=",")
    assert value("ce", "t.csv") == pytest.approx(RIGHT)
    assert value("ce", "t.csv", "--label", 4) == value("ce", "t.csv", "--pred", ":3") == pytest.approx(RIGHT)


@pytest.mark.parametrize("columns", ["dog,cat,bird", "DOG:bird", "dog, cat:bird", "???,b*", "2:4"])
def test_choosing_columns(columns):
    table = csv({"kind": Y, **family("{}", NAMES), "weight": P[:, 0]})
    assert value("ce", table, "--pred", columns, "--label", "kind") == pytest.approx(RIGHT)


def test_a_mistyped_column_gets_the_real_names():
    message = problem("ce", csv({"label": Y, **family("p{}")}), "--label", "lable", status=2)["message"]
    assert "label, p0, p1, p2; did you mean 'label'?" in message


@pytest.mark.parametrize("loss", ["ce", "bce"])
@pytest.mark.parametrize("columns", [{"pred_label": X.argmax(1), "confidence": P.max(1)}, {"y_pred": X.argmax(1) % 2}])
def test_predicted_classes_have_no_log_loss(loss, columns):
    assert problem(loss, csv({"true_label": Y % 2, **columns}))["code"] == "no-probabilities"


def test_a_sample_weight_column(any_size):
    table = csv({"label": Y, **family("{}", NAMES), "w": P[:, 0]})
    assert value("ce", table, "--sample-weight", "w") == pytest.approx(np.average(ce_rows(X, Y), weights=P[:, 0]))


ORDER = np.random.default_rng(0).permutation(150)


def two_tables(order, ids=IDS, name="id"):
    labels = {name: np.array(ids)[order], "species": NAMES[Y[order]]}
    return csv({name: ids, **family("{}", NAMES)}, "x.csv"), csv(labels, "y.csv")


@pytest.mark.parametrize("order", [ORDER, [*range(148), 149, 148]])
@pytest.mark.parametrize(
    ("ids", "name"),
    [
        (IDS, "id"),
        (IDS, "photo"),
        ([f"{n:03}" for n in range(150)], "sample_id"),
        ([f"{'x' * 300}{n}" for n in range(150)], "id"),
    ],
)
def test_the_same_ids_in_another_order_are_joined(order, ids, name, any_size):
    assert joined("ce", *two_tables(order, ids, name)) == pytest.approx(RIGHT)
    assert value("ce", *two_tables(range(150), ids, name)) == pytest.approx(RIGHT)


def test_a_join_across_formats_keeps_long_ids_apart(any_size, monkeypatch):
    ids = 2**60 + np.arange(150)
    pd.DataFrame({"guid": ids, "logits": X.tolist()}).to_json("x.jsonl", orient="records", lines=True)
    np.savez("y.npz", key=ids[ORDER], labels=Y[ORDER])
    pd.DataFrame({"key": ids[ORDER], "label": Y[ORDER]}).to_json("y.json", orient="records")
    for labels in ("y.npz", "y.json", csv({"key": ids[ORDER], "label": Y[ORDER]})):
        assert value("ce", "x.jsonl", labels, "--on", "guid=key") == pytest.approx(RIGHT)


@pytest.mark.parametrize(
    ("order", "said"),
    [
        (range(149), "1 id is in x.csv but missing from y.csv ('img_149.png')"),
        ([*range(150), 7], "1 id is repeated in y.csv ('img_7.png')"),
    ],
)
def test_a_join_drops_nothing(order, said, any_size):
    x, y = two_tables(list(order))
    assert said in problem("ce", x, y, "--on", "id")["message"]
    x, y = two_tables(range(150))
    pd.read_csv(x).iloc[list(order)].to_csv(x, index=False)
    mirrored = said.replace("x.csv", "z").replace("y.csv", "x.csv").replace("z", "y.csv")
    assert mirrored in problem("ce", x, y, "--on", "id")["message"]


def test_a_bad_label_is_placed_in_its_own_file_after_a_join(any_size):
    x, _ = two_tables(ORDER)
    y = csv({"id": np.array(IDS)[ORDER], "label": np.where(np.arange(150) == 40, 9, Y[ORDER])}, "y.csv")
    assert "y.csv line 42" in problem("ce", x, y, "--on", "id")["message"]


def test_the_ids_of_a_third_operand_and_of_weights_must_agree_too(any_size):
    x, y = (csv({"id": IDS, "value": X[:, column]}, f"{column}.csv") for column in (0, 1))
    shuffled = csv({"id": np.array(IDS)[ORDER], "value": P[ORDER, 0]})
    assert problem("gaussian", x, y, shuffled)["code"] == "id-mismatch"
    weighted = np.average((X[:, 0] - X[:, 1]) ** 2, weights=P[:, 0])
    assert report("mse", x, y, "--sample-weight", shuffled)["value"] == pytest.approx(weighted)


def test_pandas_indexes(any_size):
    pd.DataFrame(X).to_csv("x.csv")
    pd.Series(Y, index=ORDER * 3, name="label").to_csv("held_out.csv")
    assert value("ce", "x.csv", "held_out.csv") == pytest.approx(RIGHT)
    pd.Series(Y[ORDER], index=ORDER, name="label").to_csv("shuffled.csv")
    assert fix_values(problem("ce", "x.csv", "shuffled.csv"))[0] == pytest.approx(RIGHT)


SAVERS = {
    "csv": pd.DataFrame.to_csv,
    "parquet": lambda frame, path: frame.to_parquet(path, row_group_size=40),
    "json": lambda frame, path: frame.to_json(path, double_precision=15),
    "split.json": lambda frame, path: frame.to_json(path, orient="split", double_precision=15),
}
SCORES, TRUTH = pd.DataFrame(family("p{}")), pd.DataFrame({"label": Y})


def saved_by_pandas(frames, suffixes):
    paths = [f"{side}.{suffix}" for side, suffix in zip("xy", suffixes)]
    for frame, suffix, path in zip(frames, suffixes, paths):
        SAVERS[suffix](frame, path)
    return paths


each_pair_of_formats = pytest.mark.parametrize("suffixes", list(itertools.product(SAVERS, repeat=2)), ids="+".join)


@each_pair_of_formats
@pytest.mark.parametrize("blocks", ["whole", "streamed"])
@pytest.mark.parametrize("order", [ORDER, slice(None, None, -1)], ids=["shuffled", "reversed"])
@pytest.mark.parametrize("index", [pd.RangeIndex(150), pd.RangeIndex(50, 200, name="id"), pd.Index(IDS, name="id")])
def test_an_index_outside_the_columns_is_an_id_too(suffixes, blocks, order, index, request):
    if blocks == "streamed":
        request.getfixturevalue("small_blocks")
    paths = saved_by_pandas((SCORES.set_axis(index), TRUTH.set_axis(index).iloc[order]), suffixes)
    if index.name:
        assert joined("ce", *paths) == pytest.approx(RIGHT)
    else:  # an index that only counts the rows may have been reset
        found = problem("ce", *paths)
        assert found["code"] == "id-mismatch" and fix_values(found)[0] == pytest.approx(RIGHT)


@each_pair_of_formats
@pytest.mark.parametrize("index", [pd.RangeIndex(150), pd.RangeIndex(600, 750), ORDER * 3])
def test_a_fresh_index_is_no_rival_and_no_class(suffixes, index):
    paths = saved_by_pandas((SCORES, TRUTH.set_axis(index)), suffixes)
    assert value("ce", *paths) == value("ce", *paths, "--pred", "p0:") == pytest.approx(RIGHT)


@pytest.mark.parametrize("suffix", ["parquet", "json"])
def test_row_numbers_are_no_rival_to_names(suffix):
    frames = SCORES.set_axis(pd.RangeIndex(600, 750)), TRUTH.set_axis(pd.Index(IDS, name="id"))
    assert value("ce", *saved_by_pandas(frames, (suffix, "csv"))) == pytest.approx(RIGHT)


@pytest.mark.parametrize("suffix", SAVERS)
def test_the_index_of_sample_weights_must_agree_too(suffix):
    paths, weights = saved_by_pandas((SCORES, TRUTH), (suffix, suffix)), pd.DataFrame({"w": P[:, 0]})
    args = "ce", *paths, "--sample-weight", f"w.{suffix}"
    SAVERS[suffix](weights, args[-1])
    assert value(*args) == pytest.approx(np.average(ce_rows(X, Y), weights=P[:, 0]))
    SAVERS[suffix](weights.iloc[::-1], args[-1])
    assert problem(*args)["code"] == "id-mismatch"


def test_the_same_columns_in_another_order():
    names = ["height", "weight", "y"]
    x = csv({"id": IDS, **family("{}", names)}, "x.csv")
    y = csv({"id": IDS, **family("{}", names[::-1], X[:, ::-1] + 1)}, "y.csv")
    assert by_model("mse", x, y) == pytest.approx(dict.fromkeys(names, 1))
    (only,) = problem("rmse", x, y, "--reduction", "columns")["fixes"]
    assert only["args"][-2:] == ["--label", "height,weight,y"] and only["value"] == pytest.approx(1)


def test_a_column_with_the_same_values_in_both_tables_is_a_key():
    x = csv({"store": Y + 1, "fold": Y, "sales": X[:, 0]}, "x.csv")
    y = csv({"store": Y + 1, "fold": Y, "sales": X[:, 0] + 3}, "y.csv")
    assert value("mse", x, y) == pytest.approx(9)


def test_the_table_says_what_was_chosen():
    shown = cli("ce", csv({**EXTRAS, "label": Y, **family("p{}")}), "--steps").out
    assert "read predictions from 'p0', 'p1', 'p2', and labels from 'label'" in shown


def test_three_operands_in_one_file():
    np.savez("t.npz", pred=X, target=P, var=P)
    assert value("gaussian", "t.npz") == pytest.approx(np.mean(np.log(P) + (X - P) ** 2 / P) / 2)
    np.savez("t.npz", anchor=X, positive=X, negative=X + 9)
    assert value("triplet-margin", "t.npz") == 0


def scored(shown):
    return {line.split(",")[0] for line in shown.out.splitlines()[1:]}


def test_a_prediction_of_something_else_is_left_out():
    close = dict.fromkeys(("pred_price", "pred_xgb", "pred_v2", "pred_rent", "tau_hat_price"), X[:, 0] + P[:, 1])
    shown = cli(csv({"price": X[:, 0], **close}))
    assert scored(shown) == {"pred_price", "pred_xgb", "pred_v2"}
    assert "left out 'pred_rent', 'tau_hat_price'" in shown.err
    assert value("mae", "t.csv", "--label", "price", "--pred", "pred_rent") == pytest.approx(P[:, 1].mean())


def test_a_fix_names_both_unmarked_columns_and_a_model_comes_first():
    table = csv({"cost": X[:, 1] + 900, "points": X[:, 0], "LR": X[:, 0] + 0.5, "minutes": X[:, 2] + 900})
    first, *others = [one["args"] for one in problem("score", table)["fixes"] if one["args"]]
    assert first[-4:] == ["--pred", "LR", "--label", "points"]
    assert others and all("--pred" in args and "--label" in args for args in others)


def test_a_column_with_a_models_name_is_scored_beside_named_predictions():
    close = dict.fromkeys(("rf_pred", "avg_ensemble", "trend", "nearby"), X[:, 0] + P[:, 1])
    assert scored(cli(csv({"actual": X[:, 0], **close, "forest_area": X[:, 1]}))) == {"rf_pred", "avg_ensemble"}


def test_a_list_of_metrics_says_which_are_lacking():
    assert "lossctl does not have kappa" in cli("accuracy,f1,kappa", csv({"label": Y, "pred": X.argmax(1)})).err
