"""A result as a page: what was read, the steps, figures that give the loss a scale, and last the answer."""

import math

from rich.text import Text

from lossctl.core.options import Reduce
from lossctl.core.result import OperandLine, PageLayout, Result
from lossctl.core.roles import Role
from lossctl.core.steps import Figure
from lossctl.core.words import counted, shortened_at_start
from lossctl.report.breakdown import group_table, histogram
from lossctl.report.console import Cell, Page, diagnostic_lines, grid, grid_width, note_lines, number, prose, text
from lossctl.report.steps import step_table

_SHORTEST_PATH = 12  # characters that are kept of a file's name, however narrow the terminal
_ROWS_FOR_A_TEMPERATURE = 30  # on fewer, the best temperature is mostly chance
_LISTED_FIGURES = (Figure.ACCURACY, Figure.COMMONEST, Figure.PERPLEXITY, Figure.RMSE, Figure.UNIFORM_GUESS)


def result_page(result: Result) -> Page:
    """Lays out the whole page, with the answer on its last line."""
    return Page(lambda width: [*working_page(result).lay_out(width), *answer_page(result).lay_out(width)])


def working_page(result: Result) -> Page:
    """Lays out all that leads up to the answer: what was read, the step table, the groups and the figures."""

    def lay_out(width: int) -> list[Text]:
        table = _after_a_blank_line(step_table(result, width))
        return [*above_the_table(result, width), *table, *_between_table_and_answer(result, width)]

    return Page(lay_out)


def answer_page(result: Result) -> Page:
    """Lays out the answer alone. It is a page of its own, so that warnings can be printed before it."""
    return Page(lambda width: _after_a_blank_line(_answer(result)))


def above_the_table(result: Result, width: int) -> list[Text]:
    """Returns the title with the loss's steps, the operands, and the notes."""
    assert result.layout is not None
    return [*_title(result.layout, width), *heading(result, result.layout, width)]


def under_the_table(result: Result, width: int) -> list[Text]:
    """Returns all that follows the step table, down to the answer."""
    return [*_between_table_and_answer(result, width), *_after_a_blank_line(_answer(result))]


def _between_table_and_answer(result: Result, width: int) -> list[Text]:
    """Returns the groups, the histogram and the summary, each after a blank line."""
    assert result.layout is not None
    lines = []
    if result.metric and not (result.groups and result.metric.curve):  # a curve would bury the groups
        from lossctl.report.metric import metric_lines

        lines += metric_lines(result.metric, width, result.layout.digits)
    if result.groups:
        lines += _after_a_blank_line(group_table(result.groups, result.layout, width, bool(result.metric)))
    if len(result.histogram) > 1:
        lines += _after_a_blank_line(histogram(result.histogram, result.layout, width))
    return lines + _after_a_blank_line(_summary(result, result.layout, width))


def _after_a_blank_line(lines: list[Text]) -> list[Text]:
    return [Text(), *lines] if lines else []


def _title(layout: PageLayout, width: int) -> list[Text]:
    """Returns "cross-entropy = softmax → log → …", on two lines if one is too short for it."""
    title = text(layout.title, "bold")
    on_one_line = title + text(f" = {layout.steps}")
    if len(on_one_line) <= width:
        return [on_one_line]
    return [title, *prose(f"= {layout.steps}", width, indent="  ")]


def heading(result: Result, layout: PageLayout, width: int) -> list[Text]:
    """Returns a line for each operand, with its name, shape and meaning, and then the notes."""
    names = [operand.name for operand in layout.operands]
    excess = grid_width(_operand_rows(layout, names)) - width
    if excess > 0:
        room = max(max(map(len, names)) - excess, _SHORTEST_PATH)
        names = [shortened_at_start(name, room) for name in names]
    lines = grid(_operand_rows(layout, names), align="<<<<", indent="")
    for diagnostic in result.diagnostics:
        if diagnostic.level == "note":
            lines += diagnostic_lines(diagnostic, width) if diagnostic.fixes else note_lines([diagnostic], width)
    return lines


def _operand_rows(layout: PageLayout, names: list[str]) -> list[list[Cell]]:
    """Returns the cells of the heading. The column of names is left out if no operand has one."""
    rows = []
    for operand, name in zip(layout.operands, names):
        row: list[Cell] = [text(_role_name(operand, layout), "dim"), operand.shape, text(operand.meaning, "dim")]
        if any(names):
            row.insert(1, name)
        rows.append(row)
    return rows


def _role_name(operand: OperandLine, layout: PageLayout) -> str:
    """Names an operand's role. Where there are no labels, as for softmax, the first operand is only "input"."""
    if operand.role is Role.PRED and not layout.has_labels:
        return "input"
    return operand.role.key.replace("_", " ")


def _answer(result: Result) -> list[Text]:
    """Returns the line "mae = 24.7681", under the name that the user typed. Softmax and the like have none."""
    assert result.layout is not None
    layout = result.layout
    if result.number is None:
        return []
    name = text(f"{layout.name} = ", "bold")
    value = number(result.number, layout.digits) + (" bits" if layout.bits else "")
    if result.values is None:  # the losses were reduced to one number
        decimals = max(layout.digits - 2, 0)  # 0.9123 is 91.23%
        percentage = f", or {result.number:.{decimals}%}" if layout.is_a_share else ""
        scope = ", on all the files together" if layout.by_file else ""
        return [name + text(value, "bold green4") + text(percentage + scope)]
    losses = counted(math.prod(result.values.shape), "loss", "losses")
    return [name + text(f"{losses} of shape {result.values.shape}", "bold green4") + text(f", which sum to {value}")]


def _summary(result: Result, layout: PageLayout, width: int) -> list[Text]:
    """Gives figures such as the accuracy, how the rows' losses became one number, and whether that is high or low."""
    if result.number is None:
        return []
    if result.metric:
        from lossctl.report.metric import formula_lines

        return formula_lines(result.metric, width, layout.digits)
    working = [_arithmetic(result, layout)]
    if result.rows_ignored:
        working.append(f"{counted(result.rows_ignored, 'ignored row')} left out")
    return [
        *_figures(result, layout, width),
        *_best_temperature(result, layout, width),
        *prose(", with ".join(filter(None, working)), width),
        *_against_a_constant(result, layout, width),
    ]


def _arithmetic(result: Result, layout: PageLayout) -> str:
    """Writes the last step with its numbers, as in "sum / count = 5.9138 / 3". A sum alone needs no such line."""
    if result.sum is None or result.denominator is None or result.reduction in (Reduce.SUM, Reduce.NONE):
        return ""
    if result.reduction is Reduce.COLUMNS:
        return f"the mean of the results of {counted(layout.width, 'column')}"
    if isinstance(result.denominator, int):
        divisor, denominator = "count", f"{result.denominator:,}"
    else:
        divisor, denominator = "sum of weights", number(result.denominator, layout.digits)
    template = layout.finish or "{}"  # what is done to the mean, such as a square root
    in_words = template.format(f"sum / {divisor}")
    in_numbers = template.format(f"{number(result.sum, layout.digits)} / {denominator}")
    return f"{in_words} = {in_numbers}"


def _against_a_constant(result: Result, layout: PageLayout, width: int) -> list[Text]:
    """Says how the loss compares with that of the best constant prediction, where that is known."""
    constant, loss = result.figures.get(Figure.CONSTANT), result.number
    if constant is None or loss is None or not math.isfinite(constant):
        return []
    if constant == 0:  # the labels never vary, so no model could beat it
        return []
    # A classifier uses a sample only for its best temperature, so its constant is exact even then.
    is_a_classifier = Figure.ACCURACY in result.figures
    is_estimate = Figure.SAMPLED in result.figures and not is_a_classifier
    about = "about " if is_estimate else ""
    baseline = f"always predicting {layout.constant}, which gives {about}{number(constant, layout.digits)}"
    if math.isclose(loss, constant):
        return prose(f"no better than {baseline}", width, "bold dark_orange3")
    if loss > constant:
        return prose(f"worse than {baseline}", width, "bold dark_orange3")
    if loss < 0:  # as poisson's can be, and then a share of it means nothing
        return prose(f"lower than {baseline}", width)
    return prose(f"{_percent(1 - loss / constant)} lower than {baseline}", width)


def _percent(share: float) -> str:
    """Writes a share in whole percent, but never rounds it to 0% or 100%."""
    if share < 0.01:
        return "under 1%"
    return "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


def _figures(result: Result, layout: PageLayout, width: int) -> list[Text]:
    """Lists the accuracy and the like, with as many on each line as fit."""
    lines: list[str] = []
    for name in _LISTED_FIGURES:
        if name not in result.figures:
            continue
        figure = _figure(name, result.figures[name], layout)
        continuation = f"  ·  {figure}"
        if lines and len(lines[-1] + continuation) <= width:
            lines[-1] += continuation
        else:
            lines.append(figure)
    return [text(line, "dim") for line in lines]


def _figure(figure: Figure, value: float, layout: PageLayout) -> str:
    """Writes one figure after its name, as in "accuracy 91.2%"."""
    if figure in (Figure.ACCURACY, Figure.COMMONEST):
        return f"{figure} {value:.1%}"
    if figure is Figure.UNIFORM_GUESS:
        log = "log₂" if layout.bits else "ln"
        classes = layout.width if layout.by_class else 2  # a column for each class, or else yes and no
        return f"a uniform guess gives {log} {classes} = {number(value, layout.digits)}"
    return f"{figure} {number(value, layout.digits)}"


def _best_temperature(result: Result, layout: PageLayout, width: int) -> list[Text]:
    """Says which temperature would give the lowest loss, which shows whether the model is too sure of itself."""
    if Figure.TEMPERATURE not in result.figures or result.rows_counted < _ROWS_FOR_A_TEMPERATURE:
        return []
    temperature = result.figures[Figure.TEMPERATURE]
    about = "about " if Figure.SAMPLED in result.figures else ""
    loss = number(result.figures[Figure.AT_TEMPERATURE], layout.digits)
    return prose(f"the best --temperature is {temperature:.3g}, which would give {about}{loss}", width, "dim")
