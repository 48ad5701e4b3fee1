"""What torch.save writes gives the tensors' own values, and nothing that it names is run."""

import collections
import os
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from helpers import ce, classifier, cli, problem, value

torch = pytest.importorskip("torch")
X, Y = map(torch.tensor, classifier(96, 5))
RIGHT = ce(X.numpy(), Y.numpy())


def saved(content, name="out.pt", **options):
    torch.save(content, name, **options)
    return name


def rewritten(name, change):
    with zipfile.ZipFile(name) as archive:
        entries = {entry: archive.read(entry) for entry in archive.namelist()}
    with zipfile.ZipFile(name, "w") as archive:
        for entry, data in entries.items():
            archive.writestr(entry, change(entry, data))
    return name


FORMS = {
    "dict": {"logits": X, "labels": Y, "epoch": 3, "name": "run"},
    "tuple": (X, Y),
    "list": [X, Y],
    "nested": {"eval": {"logits": X, "labels": Y}},
    "ordered": collections.OrderedDict(logits=torch.nn.Parameter(X), labels=Y),
    "batches of dicts": [{"logits": x, "labels": y} for x, y in zip(X.split(40), Y.split(40))],
    "batches of tuples": list(zip(X.split(40), Y.split(40))),
    "dict of batches": {"logits": list(X.split(40)), "labels": list(Y.split(40))},
    "numpy": {"logits": X.numpy(), "labels": Y.numpy().astype(">i4")},
    "lists": {"logits": X.tolist(), "labels": Y.tolist()},
    "transposed": {"logits": X.T.contiguous().T, "labels": Y},
    "views": {"logits": torch.cat([X, X], 1).repeat_interleave(2, 0)[1::2, 5:], "labels": torch.cat([Y + 1, Y])[96:]},
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("protocol", [2, 5])
def test_forms(form, protocol, any_size):
    assert value("ce", saved(FORMS[form], pickle_protocol=protocol)) == pytest.approx(RIGHT)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_dtypes_and_pipes(dtype, any_size):
    x = X.to(dtype)
    with open(saved(x), "rb") as file:
        found = value("ce", "-", saved(Y.to(torch.uint8), "y.pth"), stdin=file.read())
    assert found == pytest.approx(ce(x.double().numpy(), Y.numpy()), rel=1e-12)


def test_a_tensor_saved_from_a_gpu():
    """Only the storage's location differs."""
    name = rewritten(saved((X, Y)), lambda _, data: data.replace(b"\x03\0\0\0cpu", b"\x06\0\0\0cuda:0"))
    assert b"cuda:0" in zipfile.ZipFile(name).read("out/data.pkl")
    assert value("ce", name) == pytest.approx(RIGHT)


def test_torch_is_not_imported():
    script = "import sys, lossctl; lossctl.compute('ce', 'out.pt'); assert 'torch' not in sys.modules"
    saved((X, Y))
    subprocess.run([sys.executable, "-c", script], check=True)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_an_unknown_object_is_a_field_that_cannot_be_used():
    name = saved({"logits": X, "labels": Y, "extra": Trap()})
    assert value("ce", name) == pytest.approx(RIGHT)
    assert "never runs" in cli("ce", name, "--pred", "extra").err
    assert "never runs" in cli("ce", saved(Trap()), "0,1").err
    assert not os.path.exists("sprung")


def test_damage_anywhere_is_an_error_or_harmless():
    rng = np.random.default_rng(0)

    def damaged(entry, data):
        data = bytearray(data)
        if entry.endswith("data.pkl"):
            data[rng.integers(len(data))] = rng.integers(256)
        return bytes(data)

    statuses = {cli("ce", rewritten(saved(FORMS[form]), damaged)).status for form in ("dict", "numpy", "tuple") * 60}
    assert statuses >= {0, 2}


def test_a_storage_that_is_too_short():
    name = rewritten(saved((X, Y)), lambda entry, data: data[:-8] if entry.endswith("data/0") else data)
    assert "damaged" in problem("ce", name, status=2)["message"]


def test_what_is_small_on_disk_and_huge_in_memory():
    nest = [0.0]
    for _ in range(40):
        nest = [nest, nest]
    loop = []
    loop.append(loop)
    for content in (nest, loop):
        name = rewritten(saved(X), lambda entry, data, c=content: pickle.dumps(c, 2) if "pkl" in entry else data)
        assert problem("mse", name, "1", status=2)["code"] == "too-large"
    assert problem("mse", saved(torch.ones(1).expand(10**6, 10**6)), "1", status=2)["code"] == "too-large"


def test_the_old_format_is_named():
    found = problem("ce", saved(X, _use_new_zipfile_serialization=False), "0", status=2)
    assert "torch.save(torch.load('out.pt')" in found["message"]


def test_one_file_of_weights_serves_many_shards():
    os.mkdir("shards")
    for number, (x, y) in enumerate(zip(X.split(8), Y.split(8))):
        saved({"logits": x, "labels": y}, f"shards/{number}.pt")
    weight = torch.arange(1.0, 6, dtype=X.dtype)
    expected = torch.nn.functional.cross_entropy(X, Y, weight).item()
    assert value("ce", "shards", "--weight", saved(weight)) == pytest.approx(expected)


def test_the_records_of_hugging_face():
    transformers = pytest.importorskip("transformers")
    records = transformers.trainer_utils
    for record in (
        transformers.BatchEncoding({"logits": X, "labels": Y}),
        records.PredictionOutput(X.numpy(), Y.numpy(), {"test_loss": 0.5}),
        records.EvalPrediction(X.numpy(), Y.numpy()),
    ):
        assert value("ce", saved(record)) == pytest.approx(RIGHT)
