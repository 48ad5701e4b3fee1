"""Tables as people make them: with subtotals, stray quotes, and a column in another notation."""

import numpy as np
import pytest
from helpers import problem, value

LABELS, PRED = np.random.default_rng(0).normal(5000, 900, (2, 60)).round()
PRED += 0.5
MSE = pytest.approx(np.mean((PRED - LABELS) ** 2))


def save(tmp_path, rows, delimiter=","):
    path = tmp_path / "table.csv"
    path.write_text("".join(delimiter.join(map(str, row)) + "\n" for row in [("note", "y_true", "y_pred"), *rows]))
    return path


def with_subtotals(caption):
    for name, group in {"East": slice(20), "North": slice(20, 21), "West": slice(21, 60)}.items():
        yield from ((name, y, x) for y, x in zip(LABELS[group], PRED[group]))
        yield caption.format(name), LABELS[group].sum(), PRED[group].sum()


@pytest.mark.parametrize("caption", ["{} Total", "Subtotal", "Total for {}:"])
@pytest.mark.parametrize("footer", [[], [("Grand Total", LABELS.sum(), PRED.sum())]])
def test_one_fix_leaves_out_every_subtotal(tmp_path, caption, footer):
    path = save(tmp_path, [*with_subtotals(caption), *footer])
    assert value(*problem("mse", path)["fixes"][0]["args"]) == MSE


def test_subtotals_are_found_across_pieces(tmp_path, small_blocks):
    path = save(tmp_path, with_subtotals("{} Total"))
    assert value(*problem("mse", path)["fixes"][0]["args"]) == MSE


def test_totals_of_subtotals_are_left_out_and_a_group_named_total_is_not(tmp_path):
    shop = [("a", 2, 3), ("a", 4, 5), ("Subtotal", 6, 8)]
    rows = [*shop, *shop, ("East Total", 12, 16), ("Total Wine", 9, 5), *shop[:2], ("Subtotal", 15, 13), *shop]
    assert value(*problem("mse", save(tmp_path, rows))["fixes"][0]["args"]) == pytest.approx(24 / 9)


def test_too_many_subtotals_to_list_get_no_fix_that_drops_only_some(tmp_path):
    path = save(tmp_path, [("a", 2, 3), ("a", 4, 4), ("Subtotal", 6, 7)] * 1100)
    assert problem("mse", path)["fixes"][0]["text"] == "save the table without them"


def test_rows_that_are_only_called_totals_are_data(tmp_path):
    assert value("mse", save(tmp_path, zip(["Shell", "Total", "Sales total"] * 20, LABELS, PRED))) == MSE
    assert value("mse", save(tmp_path, [("Total sales", 2, 4)] * 4 + [("Total sales", 3, 1)] * 4)) == 4


def test_rows_between_stray_quotes_are_kept_by_the_first_fix(tmp_path):
    notes = ["ok"] * 60
    notes[5], notes[20] = '"big tv', 'size 5"'
    found = problem("mse", save(tmp_path, zip(notes, LABELS, PRED)), status=2)
    assert value(*found["fixes"][0]["args"]) == MSE


def test_points_for_thousands_beside_decimal_points_stop_the_run(tmp_path):
    path = save(tmp_path, [("a", f"{y / 1000:.3f}", x) for y, x in zip(LABELS, PRED)], ";")
    assert "seems to mark thousands" in problem("mse", path)["message"]


def test_three_decimals_beside_numbers_of_their_size_are_decimals(tmp_path):
    path = save(tmp_path, [("a", f"{y / 1000:.3f}", x / 1000) for y, x in zip(LABELS, PRED)], ";")
    assert value("mse", path) * 1e6 == MSE


def with_quoted_line_breaks(late_notes):
    """The first notes have two lines each, as a writer that quotes its cells saves them."""
    notes = ['"two\nlines"'] * 5 + ["plain"] * (len(LABELS) - 5 - len(late_notes)) + late_notes
    return list(zip(notes, LABELS, PRED))


def test_a_writer_that_quotes_line_breaks_is_trusted_with_a_cell_that_looks_like_rows(tmp_path, any_size):
    rows = with_quoted_line_breaks(["plain"]) * 4 + with_quoted_line_breaks(['"pasted,1,2\nfrom a,3,4\ntable"'])
    assert value("mse", save(tmp_path, rows)) == MSE


def test_a_quote_in_the_middle_of_a_cell_is_stray_whoever_wrote_the_table(tmp_path, any_size):
    rows = with_quoted_line_breaks(["plain"]) * 4 + with_quoted_line_breaks(['"open', "plain", '"5 inch" disk"'])
    assert "stray quotes" in problem("mse", save(tmp_path, rows), status=2)["message"]
