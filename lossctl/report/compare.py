"""The page of `compare`."""

from collections.abc import Iterator

import numpy as np
from rich.text import Text

from lossctl.commands.compare import Comparison
from lossctl.core.arrays import Array
from lossctl.losses.pairings import DIFFERENCE, SIGMOID_BCE, SIGMOID_MSE, losses_and_gradients
from lossctl.report.console import Cell, Page, grid, number, prose, text
from lossctl.report.page import heading
from lossctl.report.steps import step_table

_LARGEST_LOGIT = 8  # the plot runs from its negative up to it
_HEIGHT = 8  # lines, from a gradient of 0 to one of 1
_TICKS = 4  # the intervals on the axis of the logits
_NARROWEST_TICK, _WIDEST_TICK = 4, 14  # characters in one such interval
_MARGINS = 10  # characters beside the plot, for the numbers of its axes
_BCE_MARK, _MSE_MARK = ("●", "deep_sky_blue3"), ("○", "magenta")


def comparison_page(comparison: Comparison) -> Page:
    """Lays out the steps, each pairing of an activation and a loss with its gradient, and the plot."""
    result, layout = comparison.result, comparison.result.layout
    assert layout is not None

    def lay_out(width: int) -> Iterator[Cell]:
        yield text(layout.title, "bold")
        yield from [*heading(result, layout, width), Text(), *step_table(result, width), Text()]
        yield from [*_pairings_table(comparison, layout.digits), Text()]
        for lesson in _lessons(comparison, layout.by_class):
            yield from prose(lesson, width)
        yield from [Text(), *_plot(width)]

    return Page(lay_out)


def _pairings_table(comparison: Comparison, digits: int) -> list[Text]:
    """Lays out the value and the gradient of each pairing. One that these labels rule out is dimmed."""
    rows: list[list[Cell]] = [["activation", "loss", "value", "gradient", ""]]
    for (activation, loss), value, gradient, _ in comparison.outcomes:
        if value is None or gradient is None:
            rows.append([text(activation, "dim"), text(loss, "dim"), "-", "-", text("ruled out", "dim")])
        else:
            rows.append([activation, loss, text(number(value, digits), "bold"), number(gradient, digits), ""])
    return grid(rows, align="<<>><", header=True)


def _lessons(comparison: Comparison, by_class: bool) -> Iterator[str]:
    """Yields the sentences under the table that apply to this input."""
    yield "The gradient shown is the length of each row's gradient for its logits, averaged over the rows."
    if by_class:
        yield "Sigmoid outputs are independent. Softmax outputs sum to 1."
    if comparison.outcomes and comparison.outcomes[0].ruled_out:  # the first pairing is one with a softmax
        yield f"Softmax does not apply here: {comparison.outcomes[0].ruled_out}."
    if any(outcome.pairing is DIFFERENCE for outcome in comparison.outcomes):
        yield "Softmax over two logits is the sigmoid of their difference: the same loss."


def _plot(width: int) -> list[Text]:
    """Plots the gradients of cross-entropy and of mse against the logit, from the same kernels as the table."""
    tick_width = max(min((width - _MARGINS) // _TICKS, _WIDEST_TICK), _NARROWEST_TICK)
    logits = np.linspace(-_LARGEST_LOGIT, _LARGEST_LOGIT, _TICKS * tick_width + 1)[:, None]
    by_pairing = losses_and_gradients(logits, np.ones_like(logits))
    _, bce_gradients = by_pairing[SIGMOID_BCE]
    _, mse_gradients = by_pairing[SIGMOID_MSE]
    bce, mse = np.abs(bce_gradients).ravel(), np.abs(mse_gradients).ravel()
    bce_legend = f" cross-entropy stays at |p − y|: {bce[0]:.4f} at logit -{_LARGEST_LOGIT}"
    mse_legend = f" mse fades where the model is confidently wrong: {mse[0]:.4f} at logit -{_LARGEST_LOGIT}"
    return [
        text("size of the gradient against the logit, for label 1", "bold"),
        *_curves(bce, mse),
        *_logit_axis(tick_width),
        text(" ") + text(*_BCE_MARK) + text(bce_legend),
        text(" ") + text(*_MSE_MARK) + text(mse_legend),
    ]


def _curves(bce: Array, mse: Array) -> list[Text]:
    """Draws both curves beside an axis from 0 to 1. Each has a value for every column of the plot."""
    canvas = [[text(" ")] * len(bce) for _ in range(_HEIGHT + 1)]
    for gradients, mark in ((mse, _MSE_MARK), (bce, _BCE_MARK)):
        for column, gradient in enumerate(gradients):
            canvas[_HEIGHT - round(gradient * _HEIGHT)][column] = text(*mark)
    ticks = {0: "1.0 ┤", _HEIGHT // 2: "0.5 ┤", _HEIGHT: "0.0 ┤"}
    lines = []
    for from_top, row in enumerate(canvas):
        line = text(f" {ticks.get(from_top, '│'):>5}", "dim") + Text().join(row)
        line.rstrip()
        lines.append(line)
    return lines


def _logit_axis(tick_width: int) -> list[Text]:
    """Draws the horizontal axis, with its numbers and what its two ends mean."""
    logits = range(-_LARGEST_LOGIT, _LARGEST_LOGIT + 1, 2 * _LARGEST_LOGIT // _TICKS)
    axis = "└" + "┬".ljust(tick_width, "─") * _TICKS + "┬"
    numbers = "".join(str(logit).ljust(tick_width) for logit in logits).rstrip()
    right_end = "confidently right"
    ends = "confidently wrong".ljust(_TICKS * tick_width + 1 - len(right_end)) + right_end
    return [text(f"     {axis}", "dim"), text(f"      {numbers}", "dim"), text(f"      {ends}", "dim")]
