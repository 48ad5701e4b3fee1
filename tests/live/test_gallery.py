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
    return [
        (call.lines[0].number, found.code) for call in seen.calls for found in call.diagnostics if found.level != "note"
    ]


@each("mistakes")
def test_a_mistake_is_named_at_its_line(script):
    lines = enumerate(script.read_text().splitlines(), 1)
    marked = [(number, mark[1]) for number, line in lines if (mark := re.search(r"# ([a-z\d-]+)$", line))]
    with contextlib.suppress(lossctl.LossError), lossctl.watch() as seen:
        runpy.run_path(str(script))
    assert alarms(seen) == marked, seen
    assert ".npy" not in repr(seen)


@each("healthy")
def test_a_healthy_script_raises_no_alarm(script):
    with lossctl.watch(strict=True) as seen:
        runpy.run_path(str(script))
    assert seen.batches == 20 and seen.calls
    for call in (call for call in seen.calls if call.loss):
        assert call.result.number == pytest.approx(call.pytorch_value, rel=1e-4, abs=1e-6)
