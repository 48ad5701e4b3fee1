"""Whether two models' rows are the same ones, and how --on puts them in one order."""

from typing import NamedTuple

import numpy as np

from lossctl.bind.join import matching_rows
from lossctl.commands.diff.rows import RowNames, Rows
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


class Side(NamedTuple):
    """One of two models, with some of its rows."""

    name: str
    plan: Plan
    rows: Rows


def in_order_of(ours: Rows, theirs: Rows, our_name: str, their_name: str) -> Rows:
    """Returns all of a model's rows in the order of the first model's ids. A sequence's rows move together."""
    if ours.ids is None or theirs.ids is None:
        raise failure(Code.USAGE, "--on needs one id for each row of the predictions")
    our_starts, their_starts = _unit_starts(ours), _unit_starts(theirs)
    their_units = matching_rows(ours.ids[our_starts], theirs.ids[their_starts], our_name, their_name)
    place_of_unit = np.argsort(their_units)
    rows_in_unit = np.diff(their_starts, append=len(theirs.unit))
    return theirs.take(np.argsort(np.repeat(place_of_unit, rows_in_unit), kind="stable"))


def _unit_starts(rows: Rows) -> Array:
    return np.flatnonzero(np.diff(rows.unit, prepend=-1))


def mismatch_between(ours: Side, theirs: Side, row_names: RowNames) -> Diagnostic | None:
    """Says why equally many rows of two models cannot be the same rows, if anything shows that."""
    mismatch = _class_mismatch(ours, theirs) or _skipped_row_mismatch(ours, theirs, row_names)
    if mismatch:
        return mismatch
    compared = {
        "labels": (ours.rows.labels, _their_labels_in_our_numbering(ours.plan, theirs)),
        "weights": (ours.rows.weight, theirs.rows.weight),
    }
    for what, (our_values, their_values) in compared.items():
        index = _first_difference(our_values, their_values)
        if index is not None:
            row = row_names.of(int(ours.rows.number[index]))
            return error(Code.ID_MISMATCH, f"{ours.name} and {theirs.name} do not have the same {what} on row {row}")
    return None


def _first_difference(ours: Array, theirs: Array) -> int | None:
    """Returns the first row on which the values differ by more than rounding."""
    if np.array_equal(ours, theirs):
        return None
    close = np.isclose(ours, theirs, _RELATIVE_ROUNDING, _ABSOLUTE_ROUNDING, equal_nan=True)
    differ = ~close.reshape(len(ours), -1).all(axis=1)
    return int(differ.argmax()) if differ.any() else None


def _their_labels_in_our_numbering(our_plan: Plan, theirs: Side) -> Array:
    """Returns their labels. Where those are names, each file has numbered them in its own way."""
    our_names, their_names = our_plan.classes.vocabulary, theirs.plan.classes.vocabulary
    if not (our_names and their_names) or our_plan.loss.label_pair:
        return theirs.rows.labels
    return our_names.encode(their_names.names)[theirs.rows.labels.astype(np.intp)]


def _skipped_row_mismatch(ours: Side, theirs: Side, row_names: RowNames) -> Diagnostic | None:
    """Returns an error if one model skips a row that the other scores. It needs both to number their rows alike."""
    if Role.MODEL_ROWS in ours.plan.operands:  # each model has rows of its own
        return None
    are_single_files = ours.plan.part_count == theirs.plan.part_count == 1
    have_same_axes = len(ours.plan.rows_shape) == len(theirs.plan.rows_shape)
    if ours.plan.options.on is not None or not are_single_files or not have_same_axes:
        return None
    differ = ours.rows.number != theirs.rows.number
    if not differ.any():
        return None
    index = int(differ.argmax())
    scoring, skipping = sorted((ours, theirs), key=lambda side: int(side.rows.number[index]))
    row = row_names.of(int(scoring.rows.number[index]))
    message = (
        f"{skipping.name} leaves out row {row} and {scoring.name} does not, so they would be scored on different rows"
    )
    return error(Code.ID_MISMATCH, message, Fix("leave the same rows out of every model, as --mask does"))


def _class_mismatch(ours: Side, theirs: Side) -> Diagnostic | None:
    """Returns an error if two models have different numbers of classes, or name them in different orders."""
    our_width, their_width = ours.plan.fit.width, theirs.plan.fit.width
    if our_width != their_width and ours.plan.part_count == theirs.plan.part_count == 1:
        message = f"{ours.name} has {our_width:,} values per row, but {theirs.name} has {their_width:,}"
        return error(Code.SHAPE_MISMATCH, message)
    our_classes, their_classes = ours.plan.classes, theirs.plan.classes
    if not (our_classes.matched and their_classes.matched):
        return None
    if list(map(normalized_name, our_classes.names)) == list(map(normalized_name, their_classes.names)):
        return None
    orders = f"{listed(our_classes.names)} in {ours.name}, but {listed(their_classes.names)} in {theirs.name}"
    in_order = Fix("read the same columns in the same order, with --pred")
    return error(Code.COLUMN_ORDER, f"the classes are {orders}", in_order)
