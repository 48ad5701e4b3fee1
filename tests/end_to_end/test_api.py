import io
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ce, ce_rows, classifier, save, softmax
from rich.console import Console

import lossctl
from lossctl.api import Keywords
from lossctl.losses.listing import LISTED

X, Y = classifier(50, 4)


def test_operands_of_every_kind():
    names = np.array(list("abcd"))
    table = pd.DataFrame({"label": names[Y], **dict(zip(names, X.T))})
    for operands in (
        (X, Y),
        (X.tolist(), Y.tolist()),
        (list(X), list(Y)),
        (Path(save("x.npy", X)), save("y.npy", Y)),
        (table,),
        (table[names], table["label"]),
        (pd.DataFrame(X), pd.Series(Y)),
        ({"logits": X, "labels": Y},),
    ):
        assert lossctl.compute("ce", *operands).value == pytest.approx(ce(X, Y))
    assert lossctl.compute("ce", X, names[Y].tolist(), classes=names).value == pytest.approx(ce(X, Y))


def test_tensors():
    torch = pytest.importorskip("torch")
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        x = torch.tensor(X, dtype=dtype, requires_grad=True)
        assert lossctl.compute("ce", x.T.contiguous().T, torch.tensor(Y)).value == pytest.approx(
            ce(x.detach().double().numpy(), Y)
        )
    assert lossctl.check("ce", x.shape, torch.Size([50])).fits


def test_a_result():
    result = lossctl.compute("ce", X, Y, reduction="none", grad=True)
    np.testing.assert_allclose(result.value, ce_rows(X, Y))
    np.testing.assert_allclose(result.grad, softmax(X) - np.eye(4)[Y])
    assert (result.sum, result.denominator, result.diagnostics) == (pytest.approx(ce(X, Y) * 50), 50, [])
    console = Console(file=io.StringIO(), width=80)
    console.print(result)
    assert "▸" in console.file.getvalue() and "▸" in result._repr_html_()


def test_errors_are_worded_as_keywords():
    with pytest.raises(lossctl.LossError) as caught:
        lossctl.check("ce", (8, 128, 50257), (8, 128))
    assert caught.value.diagnostics[0].code == "class-axis"
    assert "lossctl.check('ce', logits, labels, class_axis=-1)" in str(caught.value)
    with pytest.raises(lossctl.LossError) as caught:
        lossctl.check("ce", softmax(X), Y)
    fix = caught.value.diagnostics[0].fixes[0]
    assert eval(fix.call, {"lossctl": lossctl, "probs": softmax(X), "labels": Y}).value == fix.value
    assert "--" not in str(caught.value)
    with pytest.raises(lossctl.LossError, match="did you mean 'class_axis'"):
        lossctl.compute("ce", X, Y, classaxis=1)


def test_warnings_are_python_warnings():
    with pytest.warns(lossctl.LossWarning, match="not-log-probs"):
        assert lossctl.compute("nll", [[1, 2, 3]], [2]).value == -3


def test_a_masked_value_is_missing():
    with pytest.raises(lossctl.LossError, match="missing-value"):
        lossctl.compute("mse", np.ma.array([1, 2], mask=[0, 1]), [1, 5])


def test_the_keywords_are_the_flags():
    assert set(Keywords.__annotations__) == {option.name for loss in LISTED for option in loss.all_options()}


@pytest.mark.parametrize("order", ["C", "F"])
def test_input_is_neither_changed_nor_copied_whole(order, monkeypatch):
    monkeypatch.setenv("LOSSCTL_THREADS", "2")
    x = np.zeros((50_000, 1000), np.float32, order)
    x.flags.writeable = False
    tracemalloc.start()
    result = lossctl.compute("ce", x, np.zeros(50_000, np.int64))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.value == pytest.approx(np.log(1000)) and peak < x.nbytes / 2


def python(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout


def test_importing_loads_nothing_and_computing_changes_nothing():
    script = """
import csv, gc, os, signal, sys, threading
import lossctl
assert "numpy" not in sys.modules
import numpy as np
def state():
    return dict(os.environ), gc.isenabled(), signal.getsignal(signal.SIGINT), np.geterr(), threading.active_count()
before = state()
lossctl.compute("ce", np.zeros((100_000, 10)), np.zeros(100_000, int))
print(state() == before, sorted({"torch", "rich", "click"} & set(sys.modules)))
"""
    assert python(script).strip() == "True []"


@pytest.mark.parametrize(
    ("args", "unused"),
    [
        ("--help", "numpy"),
        ("ce --help", "numpy"),
        ("check ce 3x2 3", "numpy"),
        ("ce t.csv", "rich"),
        ("ce t.csv", "click"),
        ("ce t.csv", "lossctl.losses.pairs"),
        ("ce t.csv", "pyarrow"),
        ("ce t.csv", "lossctl.report"),
        ("ce t.csv", "lossctl.cli.guesses"),
    ],
)
def test_start_up_loads_only_what_it_needs(args, unused):
    Path("t.csv").write_text("p0,p1,label\n0.5,2,1\n")
    script = f"import sys; from lossctl.cli.main import run; assert run({args.split()}) == 0; "
    script += f"print({unused!r} in sys.modules)"
    assert python(script).endswith("False\n")
