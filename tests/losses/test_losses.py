"""Known values, accuracy beyond PyTorch's, and what must hold for every loss in the registry."""

import math
import shlex

import mpmath
import numpy as np
import pytest
from helpers import (
    ce,
    ce_rows,
    classifier,
    cli,
    log_softmax,
    problem,
    report,
    save,
    softmax,
    typed,
    value,
    write,
)

import lossctl
from lossctl.losses.listing import FILTERS, LOSSES
from lossctl.losses.record import Rule

LOGITS = "[[0.5,0.1],[0.3,0.8],[0.6,0.1]]"
BY_ROW = [loss for loss in LOSSES if loss.name not in ("dice", "ctc")]  # those two have a file of their own
each_loss = pytest.mark.parametrize("loss", BY_ROW, ids=lambda loss: loss.name)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (f"mse '{typed(np.ones((2, 5, 5)))}' '{typed(np.zeros((2, 5, 5)))}'", 1),
        ("ce [[1,2,3],[3,4,5],[6,6,6]] 0,0,1", 1.9713),
        ("ce [[1,2,3],[3,4,5],[6,6,6]] 0,0,1 --reduction sum", 5.9138),
        ("nll [[-2.4076,-1.4076,-0.4076],[-2.4076,-1.4076,-0.4076],[-1.0986,-1.0986,-1.0986]] 0,0,1", 1.9713),
        (f"ce {LOGITS} 0,1,0", 0.4871),
        (f"ce {LOGITS} [[1,0],[0,1],[1,0]]", 0.4871),
        ("bce [[0.8,0.2]] [[1,0]]", 0.2231),
        ("bce [[0.6,0.4]] [[1,0]]", 0.5108),
        ("bce-logits [[1.8,0.2]] [[1,0]]", 0.4756),
        ("bce-logits [[1],[2],[3]] [[0],[1],[1]] --reduction sum", 1.4888),
        ("ce 1,2,3 2", 0.4076),
        ("ce [1,2,3] [2]", 0.4076),
        ("bce-logits -8 1", 8.0003),
        ("mse -1e-3,-.5 -1e-3,-1.5", 0.5),
    ],
)
def test_known_values(command, expected):
    assert value(*shlex.split(command)) == pytest.approx(expected, abs=5e-5)


def test_a_typed_example_with_a_mistake_only_warns():
    done = cli("nll", "[[1,2,3]]", "[2]")
    assert (done.status, float(done.out)) == (0, -3)
    assert "warning[not-log-probs]" in done.err
    assert cli("nll", "[[1,2,3]]", "[2]", "--strict").status == 1


def through(*commands):
    piped = ""
    for command in commands:
        done = cli(*command, stdin=piped)
        assert (done.status, done.err) == (0, "")
        piped = done.out
    return piped


def test_cross_entropy_in_one_two_and_three_steps():
    expected = ce([[0.5, 0.1], [0.3, 0.8], [0.6, 0.1]], [0, 1, 0])
    nll = ("nll", "-", "0,1,0")
    for commands in ([("log-softmax", LOGITS), nll], [("softmax", LOGITS), ("log",), nll]):
        assert float(through(*commands)) == pytest.approx(expected, rel=1e-14)
    assert float(through(("sigmoid", "[[1.8,0.2]]"), ("bce", "-", "[[1,0]]"))) == pytest.approx(0.4756, abs=5e-5)


@pytest.mark.parametrize(("name", "expected"), [("sigmoid", [0.2805, 0.8748]), ("softmax", [0.0529, 0.9471])])
def test_a_filter_writes_a_vector_as_one_row(name, expected):
    (row,) = through((name, "[-0.9419267177581787,1.944047451019287]")).splitlines()
    assert list(map(float, row.split(","))) == pytest.approx(expected, abs=5e-5)


def test_softmax_reads_a_lone_column_as_one_vector():
    row = cli("softmax", stdin="1.5\n2.5\n3.5\n").out
    assert list(map(float, row.split(","))) == pytest.approx(softmax([1.5, 2.5, 3.5], 0))


def test_a_filter_keeps_the_header_ids_and_labels(any_size):
    x, y = classifier(300, 3)
    rows = [f"img{row},{a},{b},{c},{'xyz'[label]},0.5" for row, ((a, b, c), label) in enumerate(zip(x, y))]
    write("t.csv", "\n".join(["id,logit_x,logit_y,logit_z,label,confidence", *rows]))
    header, first, *_ = through(("softmax", "t.csv")).splitlines()
    assert header == "id,logit_x,logit_y,logit_z,label"
    assert first.startswith("img0,") and first.endswith("xyz"[y[0]])
    assert float(through(("softmax", "t.csv"), ("log",), ("nll",))) == pytest.approx(ce(x, y))


def test_filters_pipe_many_axes_and_masks_as_json(any_size):
    x = np.random.default_rng(0).normal(size=(3, 20, 5))
    x[..., 4] = -np.inf
    y = np.random.default_rng(1).integers(4, size=(3, 20))
    commands = [
        ("log-softmax", save("x.npy", x), "--class-axis", -1),
        ("nll", "-", save("y.npy", y), "--class-axis", -1),
    ]
    assert float(through(*commands)) == pytest.approx(ce(x, y, 2))


def exact_ce(row, label):
    with mpmath.workdps(400):
        return float(mpmath.log(mpmath.fsum(mpmath.exp(mpmath.mpf(x)) for x in row)) - row[label])


@pytest.mark.parametrize("scale", [1, 30, 300, 3000])
@pytest.mark.parametrize("one_hot", [False, True])
def test_cross_entropy_keeps_its_digits_on_confident_rows(scale, one_hot):
    x = np.random.default_rng(scale).normal(size=(60, 5)) * scale
    y = np.where(np.arange(60) % 2, x.argmax(1), 0)
    found = lossctl.compute("ce", x, np.eye(5)[y] if one_hot else y, reduction="none").value
    np.testing.assert_allclose(found, [exact_ce(row, label) for row, label in zip(x.tolist(), y)], 2e-13, 1e-200)


@pytest.mark.parametrize("offset", [0, -225, -235, 225, 235, 708, -800, 3000])
def test_the_gradient_is_the_same_at_any_offset_of_the_logits(offset):
    x, y = np.random.default_rng(0).integers(-8, 3, (40, 6)).astype(float), np.arange(40) % 6
    found = lossctl.compute("ce", x + offset, y, reduction="sum", grad=True).grad
    np.testing.assert_allclose(found, softmax(x) - np.eye(6)[y], rtol=1e-11)


def test_where_pytorch_rounds_to_zero():
    assert value("ce", "[[37,0]]", "[0]") == pytest.approx(math.log1p(math.exp(-37)), rel=1e-14, abs=0)
    assert value("bce-logits", "-40", "0") == pytest.approx(math.exp(-40), rel=1e-14, abs=0)
    assert report("ce", "[[40,0]]", "[0]", "--grad")["grad"][0][0] == pytest.approx(-math.exp(-40), rel=1e-14, abs=0)
    assert value("soft-margin", "-710", "1") == 710


@pytest.mark.parametrize("label", [0, 1])
def test_bce_keeps_its_digits_near_both_ends(label):
    small = 10.0 ** np.linspace(-40, -0.4, 200)
    p = np.concatenate([small, 1 - small[small > 1e-15]])
    found = lossctl.compute("bce", p, np.full(len(p), label), reduction="none", force=True).value
    exact = [float(-mpmath.log(one) if label else -mpmath.log1p(-one)) for one in p.tolist()]
    np.testing.assert_allclose(found, exact, rtol=1e-15)


def example(loss):
    return [loss.name, *shlex.split(loss.example)]


@pytest.mark.parametrize("loss", LOSSES + FILTERS, ids=lambda loss: loss.name)
def test_every_example_passes_and_has_a_table_help_and_an_explanation(loss):
    table = cli(*example(loss), "--steps")
    assert (table.status, table.doubts) == (0, "")
    assert loss.title in table.out and max(map(len, table.out.splitlines())) <= 80
    assert loss.example in cli(loss.name, "--help").out
    assert report("explain", loss.name)["formula"] == loss.formula
    by_row = [loss.name, *map(typed, operands_for(loss, 6)), *["--reduction=mean"] * (not loss.is_filter)]
    assert cli("check", *(by_row if loss in BY_ROW or loss.is_filter else example(loss))).status == 0


def operands_for(loss, rows, dtype=np.float64):
    """Healthy operands of shape (rows, 5)."""
    rng = np.random.default_rng(0)
    shape = (rows, 5)

    def make(spec):
        if spec.rule in (Rule.INDEX, Rule.INDEX_OR_SAME):
            return rng.integers(5, size=rows)
        if spec.integers:
            return rng.integers(-1, 5, size=shape)
        if loss.name in ("rmsle", "mape"):
            return rng.uniform(1, 9, shape).astype(dtype)
        if spec.role == "labels" and loss.label_pair:
            return rng.choice(loss.label_pair, size=shape[:1] if spec.rule is Rule.ROW else shape).astype(dtype)
        x = rng.normal(size=shape) * 2
        positive = spec.valid is not None or spec.description in ("probs", "probabilities")
        return (softmax(x) if positive else log_softmax(x) if spec.description == "log-probs" else x).astype(dtype)

    return [make(spec) for spec in loss.inputs]


@each_loss
def test_the_gradient_is_the_slope_of_the_value(loss):
    x, *rest = operands_for(loss, 4)
    direction = np.random.default_rng(1).normal(size=x.shape) * 1e-7

    def at(pred, **options):
        return lossctl.compute(loss.name, pred, *rest, reduction="mean", **options)

    slope = (at(x + direction).value - at(x - direction).value) / 2
    assert (at(x, grad=True).grad * direction).sum() == pytest.approx(slope, rel=1e-5, abs=1e-14)


@each_loss
@pytest.mark.parametrize("order", ["C", "F"])
def test_float32_is_widened_before_any_arithmetic(loss, order, monkeypatch):
    monkeypatch.setattr("lossctl.engine.tiles.FEW_COLUMNS", 0)
    narrow = [np.asarray(operand, order=order) for operand in operands_for(loss, 50, np.float32)]
    wide = [operand.astype(np.float64) if operand.dtype.kind == "f" else operand for operand in narrow]
    variants = [{}]
    if loss.name == "ce":
        variants += [
            {"temperature": 1.3},
            {"label_smoothing": 0.1},
            {"clip": 0.01},
            {"from_": "log-probs", "force": True},
        ]
    for options in variants:
        with pytest.warns(lossctl.LossWarning) if "force" in options else np.errstate():
            ours, exact = (
                lossctl.compute(loss.name, *arrays, reduction="mean", grad=True, **options) for arrays in (narrow, wide)
            )
        assert ours.value == pytest.approx(exact.value, rel=1e-14)
        np.testing.assert_allclose(ours.grad, exact.grad, 1e-13, 1e-16)


@pytest.mark.parametrize("options", [{}, {"normalize": True}, {"label_smoothing": 0.1}])
@pytest.mark.parametrize("soft", [False, True])
def test_float32_probabilities_are_widened_too(options, soft):
    x, y = classifier(20, 40)
    p, labels = softmax(x).astype(np.float32), softmax(x * 2).astype(np.float32) if soft else y
    ours, exact = (
        lossctl.compute("ce", pred, labels, from_="probs", grad=True, **options) for pred in (p, p.astype(float))
    )
    assert ours.value == pytest.approx(exact.value, rel=1e-14)
    np.testing.assert_allclose(ours.grad, exact.grad, 1e-13)


@each_loss
@pytest.mark.long_rows
def test_every_loss_streams_from_tables_and_finds_a_late_nan(loss, small_blocks):
    operands = operands_for(loss, 200)
    names = [f"{position}.csv" for position in range(len(operands))]
    for name, operand in zip(names, operands):
        np.savetxt(name, operand, delimiter=",")
    whole = lossctl.compute(loss.name, *operands, reduction="mean").value
    assert value(loss.name, *names, "--reduction", "mean") == pytest.approx(whole, rel=1e-12)
    operands[0][-1, 4] = np.nan
    np.savetxt(names[0], operands[0], delimiter=",")
    found = problem(loss.name, *names, "--reduction", "mean")
    assert found["code"] == "missing-value" and "0.csv line 200, column 5" in found["message"]


@each_loss
def test_sample_weights_repeat_rows(loss):
    operands, weights = operands_for(loss, 6), np.array([1, 0, 2, 3, 1, 1])
    repeated = [np.repeat(operand, weights, axis=0) for operand in operands]
    reduction = {"kl": "batchmean", "rmse": "columns"}.get(loss.name, "mean")
    weighted = lossctl.compute(loss.name, *operands, sample_weight=weights, reduction=reduction)
    assert weighted.value == pytest.approx(lossctl.compute(loss.name, *repeated, reduction=reduction).value)


def test_skipped_rows_keep_their_place_in_unreduced_output():
    x, y = classifier(4, 3)
    expected = ce_rows(x, y) * [1, np.nan, 0, 1]
    x[1, 0] = np.nan
    found = lossctl.compute("ce", x, [y[0], y[1], -100, y[3]], skip_missing=True, reduction="none").value
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize(
    ("alias", "name"),
    [
        ("CrossEntropyLoss", "ce"),
        ("cross_entropy", "ce"),
        ("Cross-Entropy", "ce"),
        ("BCEWithLogitsLoss", "bce-logits"),
        ("torch.nn.MSELoss", "mse"),
        ("KLDivLoss", "kl"),
        ("GaussianNLLLoss", "gaussian"),
        ("PoissonNLLLoss", "poisson"),
        ("MultiLabelSoftMarginLoss", "multilabel-soft-margin"),
        ("sigmoid_focal_loss", "focal"),
    ],
)
def test_pytorch_names_are_aliases(alias, name):
    assert f"Usage: lossctl {alias} " in cli(alias, "--help").out
    assert lossctl.losses.find(alias).name == name


def test_every_loss_class_of_torch_nn_gets_an_answer():
    nn = pytest.importorskip("torch").nn
    for name in (name for name in dir(nn) if "Loss" in name):
        done = cli(name, "--help")
        assert done.status == 0 or (done.err.count("\n") == 1 and "lossctl does not have" in done.err), name
