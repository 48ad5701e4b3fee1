"""The Python API keeps the promise that files get: the right number, or a LossError."""

import csv
import gc
import pickle
import weakref

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import ce, ce_rows, classifier, write

import lossctl

X, Y = classifier(60, 3)
NAMES = np.array(["owl", "cat", "dog"])
FRAME = pd.DataFrame({**dict(zip(NAMES, X.T)), "label": Y})


def test_indexes_pair_the_rows_unless_one_only_counts_them():
    pred, labels = pd.Series(X[:, 0], index=np.arange(60) * 3), pd.Series(X[:, 1], index=np.arange(60) * 3)
    right = pytest.approx(np.mean((X[:, 0] - X[:, 1]) ** 2))
    assert lossctl.compute("mse", pred, labels).value == right
    assert lossctl.compute("mse", pred.reset_index(drop=True), labels).value == right
    assert lossctl.compute("mse", pred, labels.sort_values()).value == right
    with pytest.raises(lossctl.LossError, match="id-mismatch"):
        lossctl.compute("ce", FRAME[NAMES], FRAME["label"].sample(frac=1, random_state=0))


@pytest.mark.parametrize("labels", [pd.Series(Y), pd.Series(NAMES[Y]), pd.Series(NAMES[Y], dtype="category")])
def test_weights_from_value_counts(labels):
    right = pytest.approx(np.average(ce_rows(X, Y), weights=1 / np.bincount(Y)[Y]))
    for weight in (1 / labels.value_counts(ascending=True), 1 / labels.value_counts(), dict(1 / labels.value_counts())):
        assert lossctl.compute("ce", FRAME[NAMES], labels, weight=weight).value == right


@pytest.mark.parametrize("classes", [{"cat": 1, "dog": 2, "owl": 0}, {2: "dog", 0: "owl", 1: "cat"}, NAMES])
def test_classes_as_a_mapping(classes):
    assert lossctl.compute("ce", X, NAMES[Y], classes=classes).value == pytest.approx(ce(X, Y))


def test_what_has_no_order_or_no_one_name_is_refused():
    for operands, keywords in (
        ((X, NAMES[Y]), {"classes": set(NAMES)}),
        ((X[:3], {0, 1, 2}), {}),
        ((FRAME.set_axis(["p", "p", "q", "label"], axis=1),), {}),
    ):
        with pytest.raises(lossctl.LossError):
            lossctl.compute("ce", *operands, **keywords)


def test_unused_columns_and_other_kinds_of_frame():
    extras = {"day": pd.date_range("2031-01-01", periods=60), "tags": [["a"] * (n % 3) for n in range(60)], "note": "x"}
    frame = FRAME.assign(**extras, zoned=lambda frame: frame["day"].dt.tz_localize("UTC"))
    for table in (frame, frame.convert_dtypes(), pa.Table.from_pandas(frame), pl.from_pandas(frame)):
        assert lossctl.compute("ce", table).value == pytest.approx(ce(X, Y))
    with pytest.raises(lossctl.LossError, match="missing-value"):
        lossctl.compute("ce", X[:2], pd.Series([1, None], dtype="Int64"))


def test_what_cannot_be_read_raises_a_loss_error():
    torch = pytest.importorskip("torch")
    x = torch.tensor(X)
    for operand in (
        pl.from_pandas(FRAME).lazy(),
        x.to_sparse(),
        x.to("meta"),
        x.to(torch.float8_e4m3fn),
        object(),
        iter(X),
        None,
    ):
        with pytest.raises(lossctl.LossError, match="unreadable"):
            lossctl.compute("ce", operand, Y)


def test_a_loss_module_and_its_tensor():
    torch = pytest.importorskip("torch")
    x, y = torch.tensor(X, dtype=torch.float32, requires_grad=True), torch.tensor(Y)
    criterion = torch.nn.CrossEntropyLoss(torch.tensor([1.0, 2, 4]), ignore_index=1, label_smoothing=0.1)
    assert lossctl.compute(criterion, x, y, expect=criterion(x, y)).value == pytest.approx(criterion(x, y).item())
    for other in (torch.nn.HuberLoss(delta=0.3), torch.nn.PoissonNLLLoss(full=True), torch.nn.functional.l1_loss):
        assert lossctl.compute(other, x, x * x).value == pytest.approx(other(x, x * x).item(), rel=1e-5)
    with pytest.raises(lossctl.LossError, match="unexpected-value"):
        lossctl.compute("mse", [0.0], [0.7], expect=torch.tensor(0.5))
    with pytest.raises(lossctl.LossError, match="what Mine computes"):
        lossctl.compute(type("Mine", (torch.nn.MSELoss,), {"__module__": __name__})(), x, x)


@pytest.mark.parametrize("keywords", [{"worst": 2, "by": "class"}, {"reduction": "none", "grad": True}])
def test_a_result_pickles_and_keeps_no_input_alive(keywords, any_size):
    x, weight = X.copy(), np.ones(3)
    alive = [weakref.ref(array) for array in (x, weight)]
    result = lossctl.compute("ce", x, Y.astype(np.int32), weight=weight, **keywords)
    del x, weight
    gc.collect()
    copy = pickle.loads(pickle.dumps(result))
    assert [reference() for reference in alive] == [None, None]
    assert np.array_equal(copy.value, result.value) and copy._repr_html_() == result._repr_html_()


def test_a_long_cell_leaves_the_csv_module_alone():
    limit = csv.field_size_limit()
    write("t.csv", f"text,pred,label\n{'a' * (limit + 9)},1.5,2\nb,2.5,2\n")
    assert (lossctl.compute("mse", "t.csv").value, csv.field_size_limit()) == (0.25, limit)


def test_a_masked_name_is_a_missing_one():
    predicted = np.ma.array(["a", "b", "a"], mask=[0, 1, 0])
    assert lossctl.compute("accuracy", predicted, np.array(["a", "b", "b"]), skip_missing=True).value == 0.5
