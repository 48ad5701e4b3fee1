import os

import numpy as np
import pytest

from lossctl.core.stored import Stored, load


@pytest.mark.skipif(not hasattr(os, "preadv"), reason="needs positional reads")
def test_a_read_may_give_less_than_was_asked(monkeypatch):
    values, preadv = np.arange(60.0).reshape(6, 10), os.preadv
    stored = Stored.temporary(values.shape)
    stored[(slice(None), slice(None))] = values
    monkeypatch.setattr(os, "preadv", lambda file, buffers, offset: preadv(file, [buffers[0][:17]], offset))
    np.testing.assert_array_equal(load(stored), values)


@pytest.mark.parametrize("fortran", [False, True])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_what_is_written_in_slices_reads_back(fortran, axis):
    values = np.arange(60.0).reshape(3, 4, 5)
    stored = Stored.temporary(values.shape, fortran=fortran)
    for start in range(0, values.shape[axis], 2):
        index = tuple(slice(start, start + 2) if own == axis else slice(None) for own in range(3))
        stored[index] = values[index]
    np.testing.assert_array_equal(load(stored), values)
