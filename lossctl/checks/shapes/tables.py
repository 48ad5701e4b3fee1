"""Ways of reading a table that would explain shapes that do not fit, or that go unnoticed where they do."""

from __future__ import annotations

from lossctl.bind.binding import Binding
from lossctl.bind.operands import read_options
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, fix, note, overridable_error
from lossctl.core.options import Options
from lossctl.core.roles import Role
from lossctl.losses.shape_rules import Fit
from lossctl.read.container import Container
from lossctl.read.options import ReadOptions, one_column_or_two_error
from lossctl.request import Request

# These are the errors that follow when 1,5 is read as two columns.
_SYMPTOMS_OF_A_DECIMAL_COMMA = (Code.SHAPE_MISMATCH, Code.INDEX_LABELS, Code.BROADCAST)
_ROLES_OF_CONTAINERS = (Role.PRED, Role.LABELS)  # in the order of `Binding.containers`
_MOST_EXAMPLE_ROWS = 2  # so few lines were typed by hand, and mean the two columns that they show


def with_table_hints(request: Request, binding: Binding, diagnostic: Diagnostic) -> Diagnostic:
    """Adds to a shape error the ways in which a misread table would explain it."""
    # Lines such as 1,5 may be one column with a decimal comma. That question then replaces the error.
    if diagnostic.code in _SYMPTOMS_OF_A_DECIMAL_COMMA:
        for table, role in zip(binding.containers, _ROLES_OF_CONTAINERS):
            if table.guesses.integer_pairs:
                return one_column_or_two_error(table.name, read_options(request, role)).cause
    if diagnostic.code is Code.SHAPE_MISMATCH:
        hints = _hints_for_unequal_lengths(request, binding)
        return diagnostic._replace(fixes=(*hints, *diagnostic.fixes))
    return diagnostic


def _hints_for_unequal_lengths(request: Request, binding: Binding) -> list[Fix]:
    """Returns what may explain why the predictions and the labels have different numbers of rows, if they do."""
    pred, labels = binding.operands.get(Role.PRED), binding.operands.get(Role.LABELS)
    if pred is None or labels is None:
        return []
    either_is_one_number = not pred.shape or not labels.shape
    if either_is_one_number or pred.shape[0] == labels.shape[0]:
        return []
    rows_lacking = {Role.PRED: labels.shape[0] - pred.shape[0], Role.LABELS: pred.shape[0] - labels.shape[0]}
    hints = [Fix(f"add --on {binding.on} to see which ids are missing")] if binding.on else []
    for table, role in zip(binding.containers, _ROLES_OF_CONTAINERS):
        hints += _ways_to_gain_rows(table, read_options(request, role), rows_lacking[role])
    return hints


def _ways_to_gain_rows(table: Container, options: ReadOptions, extra_rows: int) -> list[Fix]:
    """Returns a fix for each other way to read a table that adds just `extra_rows` rows. -1 asks for one row fewer."""
    has_header = table.named
    fixes = []
    if len(table.guesses.blank_lines) == extra_rows:
        text = f"if the blank lines of {table.name} are missing values"
        fixes.append(options.fix(text, Options.keep_blank_lines, True))
    if table.is_table and has_header and extra_rows == 1:
        fixes.append(options.fix(f"if the first line of {table.name} is data", Options.header, False))
    if table.is_table and not has_header and extra_rows == -1:
        fixes.append(options.fix(f"if the first line of {table.name} is a header", Options.header, True))
    return fixes


def integer_pairs(binding: Binding, fit: Fit) -> Diagnostic | None:
    """Returns a diagnostic if every operand has only lines such as 1,5, which fit both as two columns and as one."""
    # With classes, the wrong number of columns would not fit at all.
    if not fit.is_elementwise or not all(container.guesses.integer_pairs for container in binding.containers):
        return None
    names = " and ".join(container.name for container in binding.containers)
    make_diagnostic = overridable_error if fit.pred_shape[0] > _MOST_EXAMPLE_ROWS else note
    return make_diagnostic(
        Code.AMBIGUOUS_TABLE,
        f"each line of {names} may be two whole numbers, or one with a decimal comma; say which with --delimiter",
        fix("one column with decimal commas", Options.delimiter.to(";")),
        fix("two columns", Options.delimiter.to(",")),
    )


def blank_lines(binding: Binding) -> Diagnostic | None:
    """Returns an error if tables of one column have equally many blank lines, in different places.

    Those may be missing values. Skipping them would shift the rows, and the lengths would not show it.
    """
    skipped = {container.name: container.guesses.blank_lines for container in binding.containers}
    gaps = {name: lines for name, lines in skipped.items() if lines}
    are_in_different_places = len(set(gaps.values())) > 1
    are_equally_many = len({len(lines) for lines in gaps.values()}) == 1
    if not (are_in_different_places and are_equally_many):
        return None
    return overridable_error(
        Code.AMBIGUOUS_TABLE,
        f"{' and '.join(gaps)} have blank lines in different places, which may be missing values",
        fix("read them as missing values", Options.keep_blank_lines.to(True)),
        fix("skip the blank lines", Options.force.to(True)),
    )
