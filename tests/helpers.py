"""Runs the command line in this process, as a pipe would."""

import io
import json
import sys
from typing import NamedTuple
from unittest import mock

import numpy as np

from lossctl.cli.main import run

LOSSCTL = [sys.executable, "-m", "lossctl"]


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def doubts(self):
        """Standard error, without the notes that always come with two typed lists and with dice."""
        usual = ("note[swapped]", "note[usage]: this is the dice loss")
        return "".join(line for line in self.err.splitlines(True) if not line.startswith(usual))

    @property
    def json(self):
        return json.loads(self.out, parse_constant=_refuse)


def _refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


def cli(*args, stdin=b""):
    data = stdin.encode() if isinstance(stdin, str) else stdin
    streams = {
        name: io.TextIOWrapper(io.BytesIO(data * (name == "stdin")), "utf-8") for name in ("stdin", "stdout", "stderr")
    }
    with mock.patch.multiple(sys, **streams):
        status = run([str(arg) for arg in args])
    for stream in streams.values():
        stream.flush()
    return Run(status, *(streams[name].buffer.getvalue().decode() for name in ("stdout", "stderr")))


def value(*args, stdin=b""):
    """The loss of a run that must pass without a warning."""
    done = cli(*args, stdin=stdin)
    assert (done.status, done.doubts) == (0, "")
    return float(done.out)


def report(*args, stdin=b""):
    return cli(*args, "--json", stdin=stdin).json


def problems(document):
    return [found for found in document["diagnostics"] if found["level"] != "note"]


def problem(*args, stdin=b"", status=1):
    """The one error of a run that must fail, with no number printed."""
    done = cli(*args, "--json", stdin=stdin)
    assert done.status == status, done.out
    assert done.json.get("value") is None
    (found,) = problems(done.json)
    return found


def by_model(*args, stdin=b""):
    """Each model's loss by its name, from a run that must find several and pass without a warning."""
    document = report(*args, stdin=stdin)
    assert (document["value"], problems(document)) == (None, [])
    return {model["name"]: model["value"] for model in document["models"]}


def joined(*args, stdin=b""):
    """The loss of a run that must pair the rows by id, and say so."""
    document = report(*args, stdin=stdin)
    assert any("paired by" in found["message"] for found in document["diagnostics"]) and not problems(document)
    return document["value"]


def fix_values(found):
    return [fix["value"] for fix in found["fixes"] if fix["value"] is not None]


def typed(array):
    return json.dumps(np.asarray(array).tolist())


def save(name, array):
    np.save(name, array)
    return name


def write(name, text):
    with open(name, "wb") as file:
        file.write(text.encode() if isinstance(text, str) else text)
    return name


def log_softmax(x, axis=1):
    """The textbook formula, as an oracle that shares no code with lossctl."""
    x = np.asarray(x, np.float64)
    return x - np.logaddexp.reduce(x, axis=axis, keepdims=True)


def softmax(x, axis=1):
    return np.exp(log_softmax(x, axis))


def ce_rows(x, labels, axis=1):
    return -np.take_along_axis(log_softmax(x, axis), np.expand_dims(labels, axis), axis).squeeze(axis)


def ce(x, labels, axis=1):
    return ce_rows(x, np.asarray(labels), axis).mean()


def bce(p, y):
    p, y = np.asarray(p, np.float64), np.asarray(y, np.float64)
    return -(y * np.log(p) + (1 - y) * np.log1p(-p)).mean()


def classifier(rows, classes, skill=2.0, seed=0):
    """Logits and labels of a model that is right more often the higher its skill."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=rows)
    logits = rng.normal(size=(rows, classes))
    logits[np.arange(rows), labels] += skill
    return logits, labels
