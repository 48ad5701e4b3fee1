"""The Python API: thin callers of what the command line runs."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal, SupportsFloat, TypedDict, Unpack

from lossctl import losses
from lossctl.commands import check as checking
from lossctl.commands.diff import models
from lossctl.commands.score import score as score_one
from lossctl.core import result, scorecard
from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic
from lossctl.core.errors import LossError, LossWarning, failure
from lossctl.core.messages import as_text
from lossctl.core.stored import load
from lossctl.engine.gather import Detail, RunOptions
from lossctl.losses.record import Loss
from lossctl.request import Request

if TYPE_CHECKING:
    from lossctl.live.judge import Call
    from lossctl.live.objectives import Objective
    from lossctl.report.console import Page

Operand = Any  # an array, a tensor, nested lists, a table or mapping of them, or a path
Names = str | Sequence[str | int]
LossName = str | Callable[..., Any]  # or one of PyTorch's loss modules or functions
_REPR_WIDTH = 100  # columns
_KNOWN_LIBRARIES = ("torch.", "torchvision.", "sklearn.metrics")


class _ReadingKeywords(TypedDict, total=False):
    format: str
    delimiter: str
    header: bool
    skip_lines: int
    drop_line: int | str | Sequence[int | str]
    keep_blank_lines: bool
    quotes: bool
    encoding: str
    decimal: Literal["point", "comma"]
    sheet: str
    pred_format: str
    pred_delimiter: str
    pred_header: bool
    pred_skip_lines: int
    pred_drop_line: int | str | Sequence[int | str]
    pred_keep_blank_lines: bool
    pred_quotes: bool
    pred_encoding: str
    pred_decimal: Literal["point", "comma"]
    pred_sheet: str
    label_format: str
    label_delimiter: str
    label_header: bool
    label_skip_lines: int
    label_drop_line: int | str | Sequence[int | str]
    label_keep_blank_lines: bool
    label_quotes: bool
    label_encoding: str
    label_decimal: Literal["point", "comma"]
    label_sheet: str


class Keywords(_ReadingKeywords, total=False):
    """The options, under their flags' names. A test keeps this list the same as the registry's."""

    reduction: Literal["mean", "sum", "none", "batchmean", "columns"]
    weight: Operand
    pos_weight: Operand
    sample_weight: Operand
    mask: Operand
    ignore_index: int | Sequence[int]
    label_smoothing: float
    from_: Literal["logits", "probs", "log-probs"]
    class_axis: int
    shift: bool
    one_based: bool
    layout: Literal["batch", "single"]
    channels_last: bool
    label_maps: bool
    squeeze: bool
    temperature: float
    clip: float
    normalize: bool
    bits: bool
    force: bool
    strict: bool
    pred: Names
    label: Names
    classes: Names | os.PathLike[str] | Mapping[str, int] | Mapping[int, str]
    positive: str | float
    on: str
    skip_missing: bool
    rows: int
    worst: int
    digits: int
    by: str
    grad: bool
    expect: str | SupportsFloat
    min: float
    max: float
    tolerance: float
    threshold: float
    top: int
    average: Literal["macro", "micro", "weighted"]
    alpha: float
    batch_first: bool
    beta: float
    blank: int
    zero_infinity: bool
    delta: float
    eps: float
    full: bool
    gamma: float
    log_input: bool
    log_target: bool
    margin: float
    p: float
    power: float
    swap: bool


class Result(result.Result):
    """A loss, how it came about, and what there is to say about the input. It pickles, and keeps no input alive."""

    __slots__ = ()

    @property
    def value(self) -> Any:
        """A float, or an array for a filter and with `reduction="none"`."""
        return self.number if self.values is None else load(self.values)

    @property
    def grad(self) -> Array | None:
        """The gradient for the predictions, in their shape, if `grad=True` was given."""
        return None if self.gradient is None else load(self.gradient)

    @property
    def worst(self) -> list[result.Row] | None:
        """The rows with the highest loss, if `worst=K` was given."""
        return self.rows if self.layout and self.layout.shows_worst else None

    def __float__(self) -> float:
        return float(self.value)

    def __repr__(self) -> str:
        value = self.number if self.values is None else f"array of shape {self.values.shape}"
        return f"<Result {self.loss}: {value}>"

    def __rich__(self) -> Page:
        from lossctl.report.page import result_page

        return result_page(self)

    def _repr_html_(self) -> str:
        from lossctl.report.export import as_html, sheet_of

        return as_html(sheet_of(self))


class Checkup(checking.Checkup):
    """How the operands fit the loss."""

    __slots__ = ()

    def __rich__(self) -> Page:
        from lossctl.report.check import checkup_page

        return checkup_page(self)


def compute(loss: LossName, /, *operands: Operand, **keywords: Unpack[Keywords]) -> Result:
    """Computes the loss of the operands, in PyTorch's order. It raises LossError in place of a doubtful number."""
    record, settings = _find_loss(loss)
    request = Request.of(record, operands, {**settings, **keywords})
    computed = score_one(request, RunOptions(Detail.ROWS, arrays_in_memory=True)).result
    _warn(computed.diagnostics)
    # The arrays are loaded, so that the result holds no temporary file and can be pickled.
    values = None if computed.values is None else load(computed.values)
    gradient = None if computed.gradient is None else load(computed.gradient)
    return Result(*computed._replace(values=values, gradient=gradient, csv=None))


def check(loss: LossName, /, *operands: Operand, **keywords: Unpack[Keywords]) -> Checkup:
    """Raises LossError unless the operands fit the loss. A tuple is a shape; anything else has its values checked."""
    record, settings = _find_loss(loss)
    checkup = checking.check(record, operands, {**settings, **keywords}, inventory=False)
    if not checkup.fits:
        raise LossError(*checkup.diagnostics)
    _warn(checkup.diagnostics)
    return Checkup(*checkup)


class Difference(models.Difference):
    """Each of `models` has its name, value, difference from the first, interval and verdict."""

    __slots__ = ()

    def __rich__(self) -> Page:
        from lossctl.report.diff import difference_page

        return difference_page(self)

    def __repr__(self) -> str:
        return _page_text(self.__rich__())


def diff(loss: LossName, /, *predictions: Operand, labels: Operand = None, **keywords: Unpack[Keywords]) -> Difference:
    """Compares several models' predictions for the same rows. Without `labels`, each must hold its own."""
    record, settings = _find_loss(loss)
    difference = models.diff(record, predictions, labels, {**settings, **keywords}, RunOptions())
    _warn(difference.diagnostics)
    return Difference(*difference)


class Scorecard(scorecard.Scorecard):
    """Each of `models` has its name, its labels, its `scores` by name, and its difference from the best."""

    __slots__ = ()

    def __rich__(self) -> Page:
        from lossctl.report.scorecard import scorecard_page

        return scorecard_page(self)

    def __repr__(self) -> str:
        return _page_text(self.__rich__())

    def _repr_html_(self) -> str:
        from lossctl.report.export import as_html, sheet_of

        return as_html(sheet_of(self))


def score(*operands: Operand, **keywords: Unpack[Keywords]) -> Scorecard:
    """Gives every model the usual scores for its task, with the best first. The predictions come before the labels."""
    from lossctl.commands.scorecard.card import scorecard as scorecard_of

    card = scorecard_of(operands, keywords)
    _warn(card.diagnostics)
    return Scorecard(*card)


class Seen:
    """What `watch` saw. It is filled in as the block ends, and shows the report."""

    def __init__(self) -> None:
        from lossctl.live.judge import Verdict

        self._verdict = Verdict([], [], 0)

    @property
    def calls(self) -> list[Call]:
        return self._verdict.calls

    @property
    def objectives(self) -> list[Objective]:
        return list(self._verdict.objectives)

    @property
    def batches(self) -> int:
        return self._verdict.batches

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return self._verdict.every_diagnostic

    @property
    def unchecked(self) -> list[str]:
        return [gap.sentence for gap in self._verdict.gaps]

    def __rich__(self) -> Page:
        from lossctl.report.run import verdict_page

        return verdict_page(self._verdict, is_a_block=True)

    def __repr__(self) -> str:
        return _page_text(self.__rich__()).strip() or "no loss was called"

    def _repr_html_(self) -> str:
        from lossctl.report.console import as_html

        return as_html(self.__rich__())


def watch(*, strict: bool = False) -> AbstractContextManager[Seen]:
    """Checks the PyTorch losses that the block calls, and raises LossError at its end if one is mistaken."""
    if find_spec("torch") is None:
        raise failure(Code.USAGE, "watch is for PyTorch, which is not installed: pip install torch")
    return _watching(strict)


@contextmanager
def _watching(strict: bool) -> Iterator[Seen]:
    """Hooks PyTorch while the block runs, then judges what was recorded, and raises or warns of each finding."""
    from lossctl.live.judge import judge
    from lossctl.live.probe.hooks import Hooks
    from lossctl.live.run import scratch_folder
    from lossctl.live.training import Outcome

    seen = Seen()
    raised = None
    with scratch_folder() as folder:
        hooks = Hooks(str(folder))
        try:
            yield seen
        except Exception as error:  # it is raised again below, unless a finding explains it
            raised = error
        finally:
            hooks.finish(raised)
        outcome = Outcome.FAILED if raised else Outcome.LEFT  # not FINISHED, since training may go on after the block
        verdict = judge(folder, keep=None, strict=strict, outcome=outcome)
        seen._verdict = verdict
    with_file_and_line = [
        finding._replace(message=f"{finding.cause.name}:{finding.cause.line}: {finding.message}")
        for finding in verdict.every_diagnostic
        if finding.cause
    ]
    if verdict.at_level("error"):
        raise LossError(*with_file_and_line) from raised
    if raised:
        raise raised
    _warn(with_file_and_line)


def _page_text(page: Page) -> str:
    return "\n".join(map(str, page.lay_out(_REPR_WIDTH)))


def _find_loss(loss: LossName) -> tuple[Loss, dict[str, object]]:
    """Returns the loss that a name, a function, a class or a module of torch.nn stands for, and its settings."""
    if isinstance(loss, str):
        return losses.find(loss).called(loss), {}
    is_instance = not hasattr(loss, "__name__")
    definition = type(loss) if is_instance else loss
    if not definition.__module__.startswith(_KNOWN_LIBRARIES):  # a user's own subclass may compute anything
        message = f"lossctl cannot tell what {definition.__name__} computes; name a loss, such as 'ce'"
        raise failure(Code.USAGE, message)
    record = losses.find(definition.__name__)
    settings = _settings_of(loss, record) if is_instance else {}
    return record, settings


def _settings_of(module: object, record: Loss) -> dict[str, object]:
    """Returns the options that a loss module of torch.nn was made with, except those at their default."""
    settings = {}
    for option in record.all_options():
        value = getattr(module, option.name, None)
        is_tensor = hasattr(value, "shape")  # such as a weight, which is never a default
        if value is not None and (is_tensor or option.parse(value) != option.default):
            settings[option.name] = value
    return settings


def _warn(diagnostics: Sequence[Diagnostic]) -> None:
    """Issues each warning among the diagnostics as a LossWarning, at the line of the user's call."""
    for diagnostic in diagnostics:
        if diagnostic.level == "warning":
            warnings.warn(as_text(diagnostic, python=True), LossWarning, stacklevel=3)
