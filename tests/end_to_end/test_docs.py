"""The docs' examples run, and show what the program shows today."""

import functools
import html
import importlib.util
import re
import runpy
import sys
from pathlib import Path

import pytest

from lossctl import LossError
from lossctl.core import limits
from lossctl.core.catalogue import CATALOGUE
from lossctl.core.codes import Code
from lossctl.losses.listing import LOSSES

ROOT = Path(__file__).resolve().parents[2]
specification = importlib.util.spec_from_file_location("generate", ROOT / "docs" / "generate.py")
generate = importlib.util.module_from_spec(specification)
specification.loader.exec_module(generate)

output_of = functools.cache(generate.output_of)  # two pages show the same training run

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the examples are for POSIX shells")
each_page = pytest.mark.parametrize("page", generate.PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def rounded(text):
    """The last digits depend on the processor."""
    return re.sub(r"\d\.\d{13,}", lambda match: f"{float(match[0]):.11g}", text)


@each_page
def test_the_page_is_current(page, monkeypatch):
    monkeypatch.setattr(generate, "output_of", output_of)
    assert rounded(page.read_text("utf-8")) == rounded(generate.current(page)), "run python docs/generate.py"


@each_page
def test_its_python_runs_and_prints_what_it_says(page, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    for script in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if "import torch" in script:
            pytest.importorskip("torch")
        exec(script, {"__name__": "__main__"})
        assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*  # (.*)", script)


@each_page
def test_its_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([^):#]+)(?:#[^)]*)?\)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize("name", generate.PICTURES)
def test_the_picture_is_current(name):
    def lettering(svg):
        return "".join(html.unescape("".join(re.findall(r"<text[^>]*>([^<]*)", svg))).split())

    assert lettering((ROOT / "docs" / name).read_text("utf-8")) == lettering(generate.picture(generate.PICTURES[name]))


def test_every_flag_and_limit_is_documented():
    manual = "".join(page.read_text("utf-8") for page in generate.PAGES)
    flags = {option.flag for loss in LOSSES for option in loss.all_options() if not option.hidden}
    assert [flag for flag in flags if flag not in manual] == []
    for limit in (limits.COLUMNS, limits.ROW_VALUES, limits.BROADCAST_VALUES, limits.DISTINCT_NAMES):
        assert f"| {limit:,}" in manual
    assert f"| {limits.LINE_BYTES >> 20} MB" in manual and f"| {limits.DOCUMENT_BYTES >> 30} GB" in manual


def test_every_code_is_in_the_catalogue_and_in_use():
    source = "".join(
        path.read_text("utf-8") for path in (ROOT / "lossctl").rglob("*.py") if path.name != "catalogue.py"
    )
    assert set(re.findall(r"\bCode\.([A-Z\d_]+)", source)) == {code.name for code in Code}
    assert set(CATALOGUE) == set(Code)


def test_the_training_example(monkeypatch, capsys):
    pytest.importorskip("torch")
    script = str(ROOT / "examples" / "first_batch.py")
    monkeypatch.setattr(sys, "argv", [script])
    with pytest.raises(LossError, match="softmax-twice"):
        runpy.run_path(script)
    monkeypatch.setattr(sys, "argv", [script, "--fixed"])
    runpy.run_path(script)
    fixed = capsys.readouterr()
    assert fixed.err == "" and float(fixed.out.split()[-1]) < 0.3
