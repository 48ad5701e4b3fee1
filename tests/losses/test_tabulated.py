"""The tables stand in for NumPy's exp on some processors only, so they are switched on here for all."""

import mpmath
import numpy as np
import pytest
from helpers import ce_rows

import lossctl
from lossctl.losses.numerics import tabulated

EXACT = {
    tabulated.exp: (128, mpmath.exp),
    tabulated.softplus_tail: (40, lambda x: mpmath.log1p(mpmath.exp(-abs(x)))),
}


@pytest.fixture(autouse=True)
def with_tables(monkeypatch):
    monkeypatch.setattr(tabulated, "numpy_is_slow", lambda: True)
    monkeypatch.setattr(tabulated, "_FEWEST_VALUES", 1)
    monkeypatch.setattr(tabulated, "_MOST_VALUES", 100)


def exactly(function, x):
    with mpmath.workdps(40):
        return np.reshape([float(EXACT[function][1](mpmath.mpf(one))) for one in x.ravel().tolist()], x.shape)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("function", EXACT)
def test_every_digit_is_kept_over_the_whole_table(function, dtype):
    random, reach = np.random.default_rng(0), EXACT[function][0]
    midpoints = (random.integers(-reach * 2048, reach * 2048, 500) + 0.5) / 2048
    tiny = random.normal(size=500) * 10.0 ** random.uniform(-30, 0, 500)
    x = np.concatenate([random.uniform(-reach, reach, 2000), midpoints, tiny, [-reach, reach, 0]]).astype(dtype)
    np.testing.assert_allclose(function(x), exactly(function, x), rtol=1e-15)


@pytest.mark.parametrize("beyond", [40.01, -40.01, 128.01, -128.01, 700, -1e9, np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("function", EXACT)
def test_values_beyond_the_table(function, beyond):
    x = np.array([0.3, beyond], "f4")
    np.testing.assert_allclose(function(x), exactly(function, x), rtol=1e-15)


@pytest.mark.parametrize(
    "view",
    [np.transpose, lambda x: x[::-1], lambda x: x.T[::2, 1:], lambda x: np.broadcast_to(x[:, :1], x.shape)],
)
@pytest.mark.parametrize("function", EXACT)
def test_each_value_keeps_its_place_in_any_memory_order(function, view):
    x = view(np.random.default_rng(1).normal(size=(30, 11)))
    np.testing.assert_allclose(function(x), exactly(function, x), rtol=1e-15)


def test_exp_is_1_at_0_and_no_more_below():
    """log_softmax finds a row's maximum by that."""
    exps = tabulated.exp(np.append(0, -(10.0 ** np.linspace(-20, 0, 5000))))
    assert exps[0] == exps.max() == 1


@pytest.mark.parametrize("classes", [3, 100])
@pytest.mark.parametrize("one_hot", [False, True])
def test_cross_entropy(classes, one_hot):
    random = np.random.default_rng(classes)
    x, y = random.normal(size=(50, classes)).astype("f4"), random.integers(classes, size=50)
    found = lossctl.compute("ce", x, np.eye(classes)[y] if one_hot else y, reduction="none").value
    np.testing.assert_allclose(found, ce_rows(x.astype("f8"), y), rtol=1e-13)
