import gc
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from lossctl.engine import tiles
from lossctl.read import arrow, compression, container, lines, slabs, source
from lossctl.read.formats import npy

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_xdist_auto_num_workers(config):
    """The whole suite runs on every core. Named files run in one process, since each worker imports PyTorch."""
    return 0 if config.args_source is pytest.Config.ArgsSource.ARGS else None


def pytest_configure():
    os.environ["OMP_NUM_THREADS"] = "1"  # the workers fill the cores, so PyTorch's threads would only wait
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process that a test starts would compile lossctl anew
    gc.disable()  # until the imports are done


def pytest_collection_finish():
    gc.freeze()
    gc.set_threshold(5000)  # most tests then need only the collection that follows them
    gc.enable()


@pytest.fixture(autouse=True)
def without_earlier_objects():
    """Hides the libraries' million objects from the garbage collector, and from the probe's search for models."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def scratch_folders(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")


@pytest.fixture
def tmp_path(scratch_folders):
    """pytest's own lists all the earlier tests' folders to number the next, which adds up over thousands of tests."""
    return Path(tempfile.mkdtemp(dir=scratch_folders))


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)


@pytest.fixture
def small_blocks(request, monkeypatch):
    """Makes a few hundred rows take the streaming, threaded paths of a large input."""
    has_long_rows = request.node.get_closest_marker("long_rows")
    monkeypatch.setattr(tiles, "BLOCK_VALUES", 256)
    monkeypatch.setattr(lines, "CHUNK_BYTES", 2048 if has_long_rows else 256)
    monkeypatch.setattr(npy, "_LOADED_BYTES", 64)
    monkeypatch.setattr(slabs, "_SLAB_BYTES", 1024)
    monkeypatch.setattr(container, "_HELD_VALUES", 8)
    monkeypatch.setattr(source, "HELD_BYTES", 1024)
    monkeypatch.setattr(arrow, "WORTH_LOADING", 0)
    monkeypatch.setattr("lossctl.engine.outputs._HELD_VALUES", 8)


@pytest.fixture(params=["whole", "streamed"])
def whole_or_streamed(request):
    """Stands in for `any_size` where a test reads only arrays, which never go through pyarrow."""
    if request.param == "streamed":
        request.getfixturevalue("small_blocks")


@pytest.fixture(params=["whole", "streamed", "streamed without pyarrow"])
def any_size(request, monkeypatch):
    if request.param != "whole":
        request.getfixturevalue("small_blocks")
    if request.param.endswith("without pyarrow"):
        monkeypatch.setattr(arrow, "available", lambda: False)
        monkeypatch.setattr(compression, "find_spec", lambda name: None)  # nor isal
