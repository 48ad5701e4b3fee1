"""The Python API: two thin callers of what the command line runs."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, Literal, TypedDict, Unpack

from lossctl.commands import check as checkup
from lossctl.commands.score import run
from lossctl.core.diagnostics import Diagnostic, LossError, LossWarning
from lossctl.core.result import Result
from lossctl.engine.stream import Detail, RunOptions
from lossctl.losses import find
from lossctl.request import Request

Operand = Any  # an array, a tensor, nested lists, a table or mapping of them, or a path
Names = str | Sequence[str | int]


class _Overrides(TypedDict, total=False):
    format: str
    delimiter: str
    header: bool
    skip_lines: int
    drop_line: int | Sequence[int]
    keep_blank_lines: bool
    encoding: str
    pred_format: str
    pred_delimiter: str
    pred_header: bool
    pred_skip_lines: int
    pred_drop_line: int | Sequence[int]
    pred_keep_blank_lines: bool
    pred_encoding: str
    label_format: str
    label_delimiter: str
    label_header: bool
    label_skip_lines: int
    label_drop_line: int | Sequence[int]
    label_keep_blank_lines: bool
    label_encoding: str


class Keywords(_Overrides, total=False):
    """The flags' names. A test keeps this list the same as the registry's."""

    reduction: Literal["mean", "sum", "none", "batchmean"]
    weight: Operand
    pos_weight: Operand
    sample_weight: Operand
    ignore_index: int | Sequence[int]
    label_smoothing: float
    from_: Literal["logits", "probs", "log-probs"]
    class_axis: int
    shift: bool
    one_based: bool
    squeeze: bool
    temperature: float
    clip: float
    normalize: bool
    bits: bool
    force: bool
    strict: bool
    pred: Names
    label: Names
    classes: Names
    positive: str | float
    on: str
    skip_missing: bool
    rows: int
    worst: int
    digits: int
    by: str
    grad: bool
    expect: str | float
    tolerance: float
    alpha: float
    beta: float
    delta: float
    eps: float
    full: bool
    gamma: float
    log_input: bool
    log_target: bool
    margin: float
    p: float
    swap: bool


def compute(loss: str, /, *operands: Operand, **keywords: Unpack[Keywords]) -> Result:
    """The loss of the operands, in PyTorch's order. Raises LossError instead of giving a doubtful number."""
    result = run(Request(find(loss), operands, keywords), RunOptions(Detail.ROWS, arrays_in_memory=True))
    _warn(result.diagnostics)
    return result


def check(loss: str, /, *operands: Operand, **keywords: Unpack[Keywords]) -> checkup.Checkup:
    """Raises LossError unless the operands fit the loss. A tuple is a shape; anything else has its values checked."""
    found = checkup.check(find(loss), operands, keywords, inventory=False)
    if not found.fits:
        raise LossError(*found.diagnostics)
    _warn(found.diagnostics)
    return found


def _warn(diagnostics: Sequence[Diagnostic]) -> None:
    for found in diagnostics:
        if found.level == "warning":
            from lossctl.core.messages import as_python

            warnings.warn(as_python(found), LossWarning, stacklevel=3)
