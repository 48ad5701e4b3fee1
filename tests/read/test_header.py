"""The header finder. A slash stands for a line end."""

import pytest

from lossctl.core.errors import LossError
from lossctl.read.formats.csv.dialect import sniff
from lossctl.read.options import ReadOptions


def found_in(text, **options):
    dialect = sniff("t.csv", text.split("/"), 1, ReadOptions(**options), ())
    return [field.name for field in dialect.fields] if dialect.header else None, dialect.start


@pytest.mark.parametrize(
    ("text", "names", "start"),
    [
        ("a,b/1.5,2/3,4", ["a", "b"], 2),
        ("1.5,2/3,4", None, 1),
        ("Run 3//a,b/1.5,2/3,4", ["a", "b"], 4),
        ("# a b/1.5 2/3 4", ["a", "b"], 2),
        ("0,1/0.5,1.5/2.5,3.5", ["0", "1"], 2),
        ("0,1,2/5,7,4/3,3,9", None, 1),
        ("0,1,label/0.5,1.5,1/2.5,3.5,0", ["0", "1", "label"], 2),
        (",a/0,1.5/1,2.5", ["unnamed", "a"], 2),
        ("a b/r1 1.5 2/r2 3.5 4", ["unnamed", "a", "b"], 2),
        ("pred,actual,promo/1,21,Y/7,7,N/3,4,N", ["pred", "actual", "promo"], 2),
        ("units,sold,kind/0,1,label/7,7,tag/3,4,tag", ["units", "sold", "kind"], 2),
        ("text,pred/# Title,0.5/plain,1.5", ["text", "pred"], 2),
        ("species/cat/dog/cat/cat", ["species"], 2),
    ],
)
def test_where_the_data_starts(text, names, start):
    assert found_in(text) == (names, start)


def test_the_user_has_the_last_word():
    assert found_in("2023,2024/1.5,2/3,4", header=True) == (["2023", "2024"], 2)
    assert found_in("0,1/0.5,1.5/2.5,3.5", header=False) == (None, 1)


def test_two_rows_of_text_are_ambiguous():
    with pytest.raises(LossError, match="a row of units"):
        found_in("pred,actual/kg,kg/1.5,2/3,4")
