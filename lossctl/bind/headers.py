"""Two tables that start with the same line of numbers, which may be a header in both."""

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, error, fix
from lossctl.core.options import Options, Side, one_sided
from lossctl.read.container import Container

_RARE = 0.1  # what a smaller share of the rows does is unlikely to happen in the top row by chance


def numbers_for_a_header(first: Container, second: Container) -> Diagnostic | None:
    """pandas writes 0,1,2 above a frame with no names, and people write years or quantiles."""
    both = fix("both are headers", Options.header.to(True)), fix("neither is a header", Options.header.to(False))
    rows = [_first_rows(container) for container in (first, second)]
    for headed, other, found, side in ((first, second, rows[1], Side.LABEL), (second, first, rows[0], Side.PRED)):
        if headed.guesses.numbered_header and _counts(found):
            message = f"{headed.name} starts with pandas' header 0,1,…, so the same first line of {other.name}"
            only_one = fix(f"only {headed.name} has one", one_sided(Options.header, side).to(False))
            return error(Code.AMBIGUOUS_TABLE, f"{message} may be a header too, or data", *both, only_one)
    length = min(map(len, rows))
    if length < 2 or not _stands_out(rows[0][:length], rows[1][:length]):
        return None
    message = f"{first.name} and {second.name} start with the same numbers, which may be a header or data"
    return error(Code.AMBIGUOUS_TABLE, message, *both)


def _first_rows(container: Container) -> Array:
    fields = [field for field in container.fields[:200] if field.numeric and not field.row_shape]
    if container.named or not container.is_table or len({len(field.sample) for field in fields}) != 1:
        return np.empty((0, 0))
    return np.array([field.sample for field in fields]).T


def _counts(rows: Array) -> bool:
    return bool(len(rows)) and rows[0].tolist() == list(range(rows.shape[1]))


def _stands_out(ours: Array, theirs: Array) -> bool:
    """Whether the top rows of two tables agree in a way that the later ones make unlikely. Each is (rows, columns)."""
    both = np.hstack([ours, theirs])
    top, rest = both[0], both[1:]
    has_enough_rows = len(rest) >= 5  # fewer cannot show that anything is rare
    if _counts(ours) and _counts(theirs):
        return has_enough_rows and bool((rest == top).all(axis=1).mean() < _RARE)
    if ours.shape != theirs.shape or (ours[0] != theirs[0]).any() or len(set(ours[0])) < ours.shape[1]:
        return False  # a header would be the same in both, and give each column a name of its own
    is_far_out, is_of_another_kind = _is_far_out(top, rest), _is_of_another_kind(top, rest)
    has_several_columns = ours.shape[1] > 1
    if not has_enough_rows:
        return is_of_another_kind and is_far_out and has_several_columns
    share_agreeing = (ours[1:] == theirs[1:]).all(axis=1).mean()
    if is_far_out or (share_agreeing < _RARE and is_of_another_kind):
        return True
    return has_several_columns and not share_agreeing


def _is_far_out(top: Array, rest: Array) -> bool:
    """Whether each value of the top row lies outside its column's range, and over 4 standard deviations out."""
    outside = (top < rest.min(axis=0)) | (top > rest.max(axis=0))
    return bool((outside & (np.abs(top - rest.mean(axis=0)) > 4 * rest.std(axis=0))).all())


def _is_of_another_kind(top: Array, rest: Array) -> bool:
    """Whether the top row has decimals where no other row does, or has none where most rows do."""
    share_with_decimals = (rest % 1 > 0).any(axis=1).mean()
    return bool(share_with_decimals == 0 if (top % 1).any() else share_with_decimals > 0.8)
