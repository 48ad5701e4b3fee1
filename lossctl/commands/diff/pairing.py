"""Whether two models' rows are the same ones, and how --on puts them in one order."""

import numpy as np

from lossctl.bind.join import matching_rows
from lossctl.commands.diff.rows import ModelRows, RowNames, Rows, run_starts
from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, error
from lossctl.core.errors import failure
from lossctl.core.roles import Role
from lossctl.core.words import listed
from lossctl.engine.plan import Plan
from lossctl.read.cells import normalized_name

# One file may hold labels and weights in float32, and the other in float64 or as text.
_RELATIVE_ROUNDING, _ABSOLUTE_ROUNDING = 1e-5, 1e-7


def in_order_of(first: Rows, other: Rows, first_name: str, other_name: str) -> Rows:
    """Returns all of the other model's rows in the order of the first model's ids.

    An id belongs to a unit, which is a row or a whole sequence. So the units are matched, and their rows move together.
    """
    if first.ids is None or other.ids is None:
        raise failure(Code.USAGE, "--on needs one id for each row of the predictions")
    first_starts, other_starts = run_starts(first.unit), run_starts(other.unit)
    matching_units = matching_rows(first.ids[first_starts], other.ids[other_starts], first_name, other_name)
    rank_of_unit = np.argsort(matching_units)  # where each of the other model's units must go
    rank_of_row = np.repeat(rank_of_unit, np.diff(other_starts, append=len(other.unit)))
    return other.take(np.argsort(rank_of_row, kind="stable"))


def mismatch_between(first: ModelRows, other: ModelRows, row_names: RowNames) -> Diagnostic | None:
    """Returns an error if the two models' rows differ in their classes, row numbers, labels or weights.

    Both models must have the same number of rows here.
    """
    mismatch = _class_mismatch(first, other) or _skipped_row_mismatch(first, other, row_names)
    if mismatch:
        return mismatch
    compared = {
        "labels": (first.rows.labels, _renumbered_labels(other, first.plan)),
        "weights": (first.rows.weight, other.rows.weight),
    }
    for what, (first_values, other_values) in compared.items():
        index = _first_difference(first_values, other_values)
        if index is not None:
            row = row_names.of(int(first.rows.number[index]))
            return error(Code.ID_MISMATCH, f"{first.name} and {other.name} do not have the same {what} on row {row}")
    return None


def _first_difference(first: Array, other: Array) -> int | None:
    """Returns the first row on which the values differ by more than rounding."""
    if np.array_equal(first, other):
        return None
    close = np.isclose(first, other, _RELATIVE_ROUNDING, _ABSOLUTE_ROUNDING, equal_nan=True)
    differ = ~close.reshape(len(first), -1).all(axis=1)
    return int(differ.argmax()) if differ.any() else None


def _renumbered_labels(other: ModelRows, first_plan: Plan) -> Array:
    """Returns the other model's labels as the first model numbers them. Each file numbers text labels its own way."""
    first_vocabulary, other_vocabulary = first_plan.classes.vocabulary, other.plan.classes.vocabulary
    if not (first_vocabulary and other_vocabulary) or first_plan.loss.label_pair:  # yes-or-no labels are 0 and 1 by now
        return other.rows.labels
    return first_vocabulary.encode(other_vocabulary.names)[other.rows.labels.astype(np.intp)]


def _skipped_row_mismatch(first: ModelRows, other: ModelRows, row_names: RowNames) -> Diagnostic | None:
    """Returns an error if one model skips a row that the other scores, which shows as different row numbers."""
    if Role.MODEL_ROWS in first.plan.operands:  # the models are stacked in one table, so each has rows of its own
        return None
    are_single_files = first.plan.part_count == other.plan.part_count == 1
    have_same_axes = len(first.plan.rows_shape) == len(other.plan.rows_shape)
    row_numbers_are_comparable = first.plan.options.on is None and are_single_files and have_same_axes
    if not row_numbers_are_comparable:
        return None
    differ = first.rows.number != other.rows.number
    if not differ.any():
        return None
    index = int(differ.argmax())
    # The model that has skipped a row is already at a higher row number.
    scoring, skipping = sorted((first, other), key=lambda model: int(model.rows.number[index]))
    row = row_names.of(int(scoring.rows.number[index]))
    seen = f"{skipping.name} leaves out row {row} and {scoring.name} does not"
    message = f"{seen}, so they would be scored on different rows"
    return error(Code.ID_MISMATCH, message, Fix("leave the same rows out of every model, as --mask does"))


def _class_mismatch(first: ModelRows, other: ModelRows) -> Diagnostic | None:
    """Returns an error if two models have different numbers of classes, or name them in different orders."""
    first_width, other_width = first.plan.fit.width, other.plan.fit.width
    are_single_files = first.plan.part_count == other.plan.part_count == 1  # across parts, a row's length may vary
    if are_single_files and first_width != other_width:
        message = f"{first.name} has {first_width:,} values per row, but {other.name} has {other_width:,}"
        return error(Code.SHAPE_MISMATCH, message)
    first_classes, other_classes = first.plan.classes, other.plan.classes
    if not (first_classes.matched and other_classes.matched):  # only columns that were matched by name have an order
        return None
    if list(map(normalized_name, first_classes.names)) == list(map(normalized_name, other_classes.names)):
        return None
    orders = f"{listed(first_classes.names)} in {first.name}, but {listed(other_classes.names)} in {other.name}"
    in_order = Fix("read the same columns in the same order, with --pred")
    return error(Code.COLUMN_ORDER, f"the classes are {orders}", in_order)
