"""Two tables that start with the same line of numbers, which may be a header in both."""

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, error, fix
from lossctl.core.options import Options, Side, one_sided
from lossctl.read.container import Container

_RARE = 0.1  # what a smaller share of the rows does is unlikely to happen in the top row by chance
_FEWEST_ROWS = 5  # fewer cannot show that anything is rare
_MOST_COLUMNS = 200  # to compare
_FAR_OUT = 4  # in standard deviations
_MOST = 0.8  # as a share of the rows


def numbers_for_a_header(pred: Container, labels: Container) -> Diagnostic | None:
    """Returns an error if two tables start with the same line of numbers, which may be a header or data.

    pandas writes 0,1,2 above a frame with no names, and people write years or quantiles.
    """
    fixes = fix("both are headers", Options.header.to(True)), fix("neither is a header", Options.header.to(False))
    rows = {pred: _first_rows(pred), labels: _first_rows(labels)}
    for headed, other, other_side in ((pred, labels, Side.LABEL), (labels, pred, Side.PRED)):
        if headed.guesses.numbered_header and _top_row_counts_columns(rows[other]):
            message = f"{headed.name} starts with pandas' header 0,1,…, so the same first line of {other.name}"
            only_one = fix(f"only {headed.name} has one", one_sided(Options.header, other_side).to(False))
            return error(Code.AMBIGUOUS_TABLE, f"{message} may be a header too, or data", *fixes, only_one)
    length = min(len(rows[pred]), len(rows[labels]))
    if length < 2 or not _top_rows_stand_out(rows[pred][:length], rows[labels][:length]):
        return None
    message = f"{pred.name} and {labels.name} start with the same numbers, which may be a header or data"
    return error(Code.AMBIGUOUS_TABLE, message, *fixes)


def _first_rows(container: Container) -> Array:
    """Returns the first numbers of a table with no header, as (rows, columns). Anything else gives no rows."""
    fields = [field for field in container.fields[:_MOST_COLUMNS] if field.numeric and not field.row_shape]
    if container.named or not container.is_table or len({len(field.sample) for field in fields}) != 1:
        return np.empty((0, 0))
    return np.array([field.sample for field in fields]).T


def _top_row_counts_columns(rows: Array) -> bool:
    return bool(len(rows)) and rows[0].tolist() == list(range(rows.shape[1]))


def _top_rows_stand_out(pred: Array, labels: Array) -> bool:
    """Whether the top rows of two tables agree in a way that the later ones make unlikely. Each is (rows, columns)."""
    both = np.hstack([pred, labels])
    top, rest = both[0], both[1:]
    has_enough_rows = len(rest) >= _FEWEST_ROWS
    if _top_row_counts_columns(pred) and _top_row_counts_columns(labels):
        return has_enough_rows and bool((rest == top).all(axis=1).mean() < _RARE)
    if pred.shape != labels.shape or (pred[0] != labels[0]).any() or len(set(pred[0])) < pred.shape[1]:
        return False  # a header would be the same in both, and give each column a name of its own
    is_far_out, is_of_another_kind = _is_far_out(top, rest), _is_of_another_kind(top, rest)
    has_several_columns = pred.shape[1] > 1
    if not has_enough_rows:
        return is_of_another_kind and is_far_out and has_several_columns
    share_agreeing = (pred[1:] == labels[1:]).all(axis=1).mean()
    if is_far_out or (share_agreeing < _RARE and is_of_another_kind):
        return True
    return has_several_columns and not share_agreeing  # a whole row agrees at the top, and never again


def _is_far_out(top: Array, rest: Array) -> bool:
    """Whether each value of the top row lies outside its column's range, and far from its mean."""
    outside = (top < rest.min(axis=0)) | (top > rest.max(axis=0))
    return bool((outside & (np.abs(top - rest.mean(axis=0)) > _FAR_OUT * rest.std(axis=0))).all())


def _is_of_another_kind(top: Array, rest: Array) -> bool:
    """Whether the top row has decimals where no other row does, or has none where most rows do."""
    share_with_decimals = (rest % 1 > 0).any(axis=1).mean()
    if (top % 1).any():
        return bool(share_with_decimals == 0)
    return bool(share_with_decimals > _MOST)
