"""The tables that break a loss down: by group, by confidence, and by the size of a row's loss."""

import math

from rich.text import Text

from lossctl.core.options import By
from lossctl.core.result import Bin, Group, Groups, PageLayout
from lossctl.core.words import shortened, shortened_at_start
from lossctl.report.console import GAP, Cell, bar, footnote, grid, grid_width, number, text

_MOST_GROUPS = 40  # of more, only half this many are shown: those with the largest share of the loss
_NAME_WIDTH = 24
_LONGEST_BAR = 32
_LARGE_NUMBERS = ((1e6, "million"), (1e9, "billion"), (1e12, "trillion"))
_NARROWEST_PLOT, _WIDEST_PLOT = 10, 40


def group_table(groups: Groups, layout: PageLayout, width: int, is_a_metric: bool) -> list[Text]:
    """Lays out each group's value, its number of rows, and its share of the summed loss, with a bar.

    A metric is no sum over rows, so it has no shares, and its bar shows the metric itself.
    """
    if groups.calibration is not None:
        return _calibration_table(groups, layout, width)
    shown = _groups_to_show(groups)
    rows: list[list[Cell]] = [[shortened(layout.by or "", _NAME_WIDTH), layout.value_name, "count", "share"]]
    for group in shown:
        share = "-" if math.isnan(group.share) else f"{group.share:.1%}"
        rows.append([_group_name(group, layout), number(group.value, layout.digits), f"{group.rows:,}", share])
    if is_a_metric:
        sizes = [max(group.value, 0) for group in shown]
        without_shares = [row[:-1] for row in rows]
        lines = _with_bars(without_shares, sizes, align="<>>", width=width)
    else:
        lines = _with_bars(rows, [group.share for group in shown], align="<>>>", width=width)
    if len(shown) < len(groups):
        most = "rows" if is_a_metric else "loss"
        remark = f"… the {len(shown)} of {len(groups):,} groups with the most {most}; --json lists them all"
        lines += footnote(remark, width)
    if layout.by_file and len(groups) > 1:
        lines += footnote(_spread_of_files(groups, layout.digits), width)
    return lines


def _groups_to_show(groups: Groups) -> list[Group]:
    """Returns all the groups in their order or, of too many, those with the largest shares."""
    if len(groups) <= _MOST_GROUPS:
        return groups[:]
    largest_first = (-groups.shares).argsort(kind="stable")
    return [groups[index] for index in largest_first[: _MOST_GROUPS // 2]]


def _spread_of_files(files: Groups, digits: int) -> str:
    """Says how the files' results vary, as is usual for the folds of a cross-validation."""
    mean = number(float(files.values.mean()), digits)
    deviation = number(float(files.values.std(ddof=1)), digits)
    return f"the mean of the {len(files):,} files' results is {mean}, with a standard deviation of {deviation}"


def _group_name(group: Group, layout: PageLayout) -> str:
    """Fits a group's name into its column. A path is shortened at its start, since paths differ at their ends."""
    if not group.name:
        return "(empty)"
    if layout.by in (By.FILE, By.SEQUENCE):
        return shortened_at_start(group.name, _NAME_WIDTH)
    return shortened(group.name, _NAME_WIDTH)


def _calibration_table(groups: Groups, layout: PageLayout, width: int) -> list[Text]:
    """Lays out each range of confidence, with a plot of the predicted probability against the observed frequency."""
    rows: list[list[Cell]] = [["confidence", "loss", "count", "predicted", "observed"]]
    for group in groups:
        loss = number(group.value, layout.digits)
        rows.append([group.name, loss, f"{group.rows:,}", f"{group.predicted:.1%}", f"{group.observed:.1%}"])
    # The plot is a last column, whose positions run from 0 to `room`.
    room = max(min(width - grid_width(rows) - GAP - 1, _WIDEST_PLOT), _NARROWEST_PLOT)
    rows[0].append("0%" + "100%".rjust(room - 1))
    for row, group in zip(rows[1:], groups):
        row.append(_joined_marks(_position(group.predicted, room), _position(group.observed, room), room))
    return [*grid(rows, align="<>>>><", header=True), text(" ○ predicted  ● observed", "dim")]


def _position(share: float | None, room: int) -> int:
    """Returns where a share from 0 to 1 lies on an axis from 0 to `room`."""
    if share is None or math.isnan(share):
        return 0
    return round(min(max(share, 0), 1) * room)


def _joined_marks(predicted: int, observed: int, room: int) -> Text:
    """Draws ○ and ● at these positions, with a line between them."""
    line = [" "] * (room + 1)
    for position in range(min(predicted, observed), max(predicted, observed)):
        line[position] = "─"
    line[predicted] = "○"
    line[observed] = "●"
    return text("".join(line), "deep_sky_blue3")


def histogram(bins: list[Bin], layout: PageLayout, width: int) -> list[Text]:
    """Lays out how many rows have a loss in each range. Squared errors are shown as errors, in the labels' own unit."""
    edges = [math.sqrt(bucket.below) if layout.is_squared_error else bucket.below for bucket in bins]
    rows: list[list[Cell]] = [["size of the error" if layout.is_squared_error else "loss of a row", "rows"]]
    for position, (upper, bucket) in enumerate(zip(edges, bins)):
        if upper == math.inf:
            name = "not finite"
        elif position == 0:
            name = f"below {_format_edge(upper)}"
        else:
            name = f"{_format_edge(edges[position - 1])} to {_format_edge(upper)}"
        rows.append([name, f"{bucket.rows:,}"])
    return _with_bars(rows, [bucket.rows for bucket in bins], align=">>", width=width)


def _format_edge(value: float) -> str:
    """Writes the edge of a bin to three digits, as people say it: 0.25, 16,400 or 268 million."""
    rounded = float(f"{value:.3g}")
    for size, word in _LARGE_NUMBERS:
        if size <= rounded < 1000 * size:
            return f"{rounded / size:.3g} {word}"
    return f"{rounded:,.0f}" if 1e3 <= rounded < 1e6 else f"{rounded:.3g}"


def _with_bars(rows: list[list[Cell]], sizes: list[float], align: str, width: int) -> list[Text]:
    """Lays out a table with a header, and a bar at the end of each row. The largest size gets the longest bar."""
    room = max(min(width - grid_width(rows) - GAP, _LONGEST_BAR), 0)
    largest = max((size for size in sizes if not math.isnan(size)), default=0) or 1
    bars: list[Cell] = ["", *(bar(size / largest, room) for size in sizes)]
    return grid([[*row, drawn] for row, drawn in zip(rows, bars)], align=align + "<", header=True)
