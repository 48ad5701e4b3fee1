"""What a newcomer may rely on: mypy catches a misspelling."""

import subprocess
import sys
from pathlib import Path

import pytest
from helpers import write

ROOT = Path(__file__).resolve().parents[2]
PRELUDE = """
from lossctl.checks.labels import SoftLabels
from lossctl.core.codes import Code
from lossctl.core.diagnostics import error, fix
from lossctl.core.options import Options
from lossctl.core.roles import Role
from lossctl.engine.plan import Plan

def use(plan: Plan, check: SoftLabels) -> None:
"""
RIGHT_AND_WRONG = [
    ("print(plan.options.one_based)", "print(plan.options.onebased)"),
    ("fix('', Options.shift.to(True))", "fix('', Options.shfit.to(True))"),
    ("fix('', Options.class_axis.to(-1))", "fix('', Options.class_axis.to('last'))"),
    ("print(plan.operands[Role.LABELS])", "print(plan.operands[Role.LABEL])"),
    ("print(plan.operands[Role.PRED])", "print(plan.operands['pred'])"),
    ("error(Code.SOFT_LABELS, '')", "error(Code.SOFT_LABEL, '')"),
    ("error(Code.SWAPPED, '')", "error('swapped', '')"),
    ("print(check.wrong_sums)", "print(check.wrong_sum)"),
    ("SoftLabels(has_fractions=True)", "SoftLabels(has_fraction=True)"),
]


def test_a_misspelling_fails_mypy():
    pytest.importorskip("mypy")
    script = write("use.py", PRELUDE + "".join(f"    {line}\n" for pair in RIGHT_AND_WRONG for line in pair))
    done = subprocess.run(
        [sys.executable, "-m", "mypy", Path(script).resolve()], cwd=ROOT, capture_output=True, text=True
    )
    lines = Path(script).read_text().splitlines()
    flagged = {lines[int(found.split(":")[1]) - 1].strip() for found in done.stdout.splitlines() if ": error:" in found}
    assert flagged == {wrong for _, wrong in RIGHT_AND_WRONG}
