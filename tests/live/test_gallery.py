"""Each script with a mistake is named at the line that its comment marks, and no healthy one raises an alarm."""

import contextlib
import re
import runpy
from pathlib import Path

import pytest

import lossctl

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore")
GALLERY = Path(__file__).with_name("gallery")


def each(folder):
    return pytest.mark.parametrize("script", sorted((GALLERY / folder).glob("*.py")), ids=lambda path: path.stem)


@pytest.fixture(autouse=True)
def seeded_with_the_toys(monkeypatch):
    monkeypatch.syspath_prepend(GALLERY)
    torch.manual_seed(0)


def alarms(seen):
    return [(found.cause.line, found.code) for found in seen.diagnostics if found.level != "note"]


@each("mistakes")
def test_a_mistake_is_named_at_its_line(script):
    lines = enumerate(script.read_text().splitlines(), 1)
    marked = [(number, mark[1]) for number, line in lines if (mark := re.search(r"# ([a-z\d-]+)$", line))]
    with contextlib.suppress(lossctl.LossError), lossctl.watch() as seen:
        runpy.run_path(str(script))
    assert alarms(seen) == marked, repr(seen)
    assert ".npy" not in repr(seen)


@each("healthy")
@pytest.mark.parametrize("feeding", ["fresh batches", "one batch again", "a short last batch"])
def test_a_healthy_script_raises_no_alarm(script, feeding, monkeypatch):
    monkeypatch.setattr("toys.FEEDING", feeding)
    with lossctl.watch(strict=True) as seen:
        runpy.run_path(str(script))
    assert seen.batches >= 20 and seen.calls and not any("recorded" in sentence for sentence in seen.unchecked)
    for call in (call for call in seen.calls if call.loss):
        assert call.result.number == pytest.approx(call.pytorch_value, rel=1e-4, abs=1e-6)


X = torch.randn(64, 5, generator=torch.Generator().manual_seed(0))
Y, BITS = torch.arange(64) % 5, (torch.arange(320) % 3 == 0).float().view(64, 5)


@pytest.mark.parametrize(
    ("function", "pred", "labels", "code"),
    [
        ("cross_entropy", X, Y + 1, "one-based"),
        ("cross_entropy", X[0], Y[0] + 9, "label-range"),
        ("cross_entropy", X, Y.masked_fill(Y == 2, -100), None),
        ("nll_loss", X.log_softmax(1), Y - 1, "void-label"),
        ("multi_margin_loss", X, Y + 1, "one-based"),
        ("multi_margin_loss", X, Y, None),
        ("binary_cross_entropy", X, BITS, "not-probs"),
        ("binary_cross_entropy", X.sigmoid(), BITS * 255, "label-range"),
        ("binary_cross_entropy", X.log().sigmoid(), BITS, "missing-value"),
        ("binary_cross_entropy", X.sigmoid(), BITS, None),
    ],
)
def test_what_a_gpu_would_assert_on_is_recorded_beforehand(function, pred, labels, code, monkeypatch):
    """The CPU raises where a GPU asserts. Here nothing can be recorded after the call, as there."""
    monkeypatch.setattr("lossctl.live.probe.losses.is_on_a_gpu", lambda tensor: True)
    if code:
        with pytest.raises((RuntimeError, IndexError)):
            getattr(torch.nn.functional, function)(pred, labels)
        monkeypatch.setattr("lossctl.live.probe.losses.Losses.after_error", None)
    with contextlib.suppress(lossctl.LossError), lossctl.watch() as seen:
        getattr(torch.nn.functional, function)(pred, labels)
    assert [found for _, found in alarms(seen)] == ([code] if code else [])


def test_the_fix_for_labels_that_are_all_ignored_does_not_hide_them():
    with pytest.raises(lossctl.LossError) as raised, lossctl.watch():
        torch.nn.functional.cross_entropy(X, Y * 0 - 100)
    (found,) = raised.value.diagnostics
    assert found.code == "all-ignored" and [fix.value for fix in found.fixes] == [None]


def test_kl_reduction_quotes_the_values_of_the_batch_that_its_fix_is_for():
    batches = [((X * scale).log_softmax(1), X.flip(0).softmax(1)) for scale in (1, 3)]
    with lossctl.watch() as seen:
        for batch in batches:
            torch.nn.functional.kl_div(*batch)
    (found,) = seen.diagnostics
    right = torch.nn.functional.kl_div(*batches[0], reduction="batchmean").item()
    quoted = float(re.search(r"\d\.\d+", found.message)[0])
    assert [found.fixes[0].value, quoted] == pytest.approx([right, right], rel=1e-5)
