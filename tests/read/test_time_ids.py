"""Times that serve as ids match however a library pads them, and different times stay different."""

import pytest
from helpers import value, write

from lossctl.read.cells import as_ids


@pytest.mark.parametrize("offset", ["", "+01:00", "-05:00", "+05:30", "+1000", "-05"])
def test_only_a_fraction_loses_its_zeros(offset):
    seconds = {"10.500": "10.5", "10.5": "10.5", "10.050000": "10.05", "10.000": "10", "10": "10"}
    ids = as_ids([f"2024-05-10T10:00:{padded}{offset}" for padded in seconds])
    assert ids.tolist() == [f"2024-05-10 10:00:{short}{offset}".encode() for short in seconds.values()]


def test_tables_are_joined_by_times_with_an_offset():
    predictions = [f"2024-05-10T10:00:{row:02}.500+01:00,{row}\n" for row in range(20)]
    targets = [f"2024-05-10 10:00:{row:02}.500000+01:00,{row + 0.25}\n" for row in reversed(range(20))]
    write("p.csv", "id,pred\n" + "".join(predictions))
    write("t.csv", "id,target\n" + "".join(targets))
    assert value("l1", "p.csv", "t.csv") == pytest.approx(0.25)
