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
