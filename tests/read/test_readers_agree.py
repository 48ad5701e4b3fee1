"""The careful reader, NumPy and pyarrow all read what pandas reads, from a file and from a pipe."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from helpers import report, write
from hypothesis import given
from hypothesis import strategies as st

from lossctl.read import arrow, lines, source
from lossctl.read.formats.csv import delimited

AWKWARD = [
    "# Title",
    "#",
    "#12",
    "## a, b",
    "#N/A",
    "",
    " ",
    "a,b",
    'say "hi"',
    "two\nlines",
    "\n# heading\n",
    "NA",
    "é",
    "x;y|z",
    "-",
]


@given(
    texts=st.lists(st.sampled_from([*AWKWARD, "plain", "more"]), min_size=1, max_size=60),
    column=st.integers(0, 2),
    delimiter=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    chunk=st.sampled_from([50, 400, 1 << 20]),
    grouped=st.booleans(),
)
def test_on_awkward_cells(texts, column, delimiter, quoting, chunk, grouped):
    numbers = np.random.default_rng(len(texts)).normal(size=(len(texts), 2)).round(3)
    frame = pd.DataFrame(numbers, columns=["pred", "label"])
    frame.insert(column, "text", texts)
    text = frame.to_csv(index=False, sep=delimiter, quoting=quoting)
    read = pd.read_csv(io.StringIO(text), sep=delimiter)
    expected = pytest.approx(((read["pred"] - read["label"]) ** 2).sum()), len(texts)
    flags = ("--by", "text") if grouped else ()
    for reader in ("pyarrow", "numpy", "careful"):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(lines, "CHUNK_BYTES", chunk)
            patch.setattr(source, "HELD_BYTES", 600)
            patch.setattr(arrow, "WORTH_LOADING", 0 if reader == "pyarrow" else np.inf)
            if reader == "careful":
                patch.setattr(delimited, "with_numpy", lambda *_: None)
            for found in (report("mse", write("t.csv", text), *flags), report("mse", *flags, stdin=text)):
                assert (found["sum"], found["denominator"]) == expected, (reader, found["diagnostics"])
