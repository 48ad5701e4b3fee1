"""How well some columns predict others, judged on the first rows. It ranks offers, and can contradict a name."""

import numpy as np

from lossctl.bind.columns import Choice
from lossctl.bind.rules import Task
from lossctl.core.arrays import Array
from lossctl.core.roles import Scale
from lossctl.losses.numerics.activations import sigmoid, softmax
from lossctl.read import names
from lossctl.read.cells import as_text, label_number, loose

FEWEST_ROWS = 8  # fewer can rank readings, but cannot rule one out


def label_texts(task: Task, labels: Choice) -> Array:
    """The first labels in one spelling, whether they are names or numbers."""
    field = task.second.fields[labels[0]]
    return np.array([loose(as_text(value)) for value in field.sample] if not field.cell else [], str)


def targets(task: Task, pred: Choice, labels: Choice) -> Array:
    """The first labels in the predictions' shape, or no rows where that cannot be told."""
    if len(labels) == len(pred) and (len(pred) > 1 or not task.discrete):
        return task.second.sample(labels)
    texts = label_texts(task, labels)[:, None]
    if len(labels) > 1 or not len(texts):
        return np.empty((0, len(pred)))
    if len(pred) == 1:
        values = sorted(set(texts.ravel().tolist()), key=lambda text: (label_number(text) or 0, text))
        return 1.0 * (texts == (loose(task.request.options.positive or "") or values[-1]))
    columns = task.first.names(pred)
    by_name = names.matching_names(columns, task.second.values(labels)) if task.first.named else None
    start = int(task.request.options.one_based or (loose("0") not in texts and loose(str(len(pred))) in texts))
    return 1.0 * (texts == np.array([loose(name) for name in by_name or map(str, range(start, start + len(pred)))]))


def fit(task: Task, pred: Choice, labels: Choice) -> float | None:
    """The columns' mean correlation with the labels or, where their scales must agree too, Lin's concordance."""
    same_scale = task.request.scale is None and not task.discrete
    if not labels or len(pred) > 2000 or not (same_scale or task.rows_agree):
        return None
    x, y = task.first.sample(pred), targets(task, pred, labels)
    x, y = x[: len(y)], y[: len(x)]
    complete = np.isfinite(x).all(axis=1) & np.isfinite(y).all(axis=1)
    x, y = x[complete], y[complete]
    if len(x) < 2 or not y.var(axis=0).any():
        return None
    covariance = ((x - x.mean(axis=0)) * (y - y.mean(axis=0))).mean(axis=0)
    spread = x.std(axis=0) * y.std(axis=0)
    if not task.rows_agree:  # then only the scales can be compared
        covariance = spread
    if same_scale:
        spread = (x.var(axis=0) + y.var(axis=0) + (x.mean(axis=0) - y.mean(axis=0)) ** 2) / 2
    found = float(np.nan_to_num(covariance / spread)[y.var(axis=0) > 0].mean())
    unsigned = len(pred) == 1 and task.second.fields[labels[0]].kind == "text" and not task.request.options.positive
    return abs(found) if unsigned else found


def claimed_fit(task: Task, pred: Choice, labels: Choice) -> float:
    """The correlation that the predictions would have with the labels, if they were calibrated."""
    x, y = task.first.sample(pred), targets(task, pred, labels)
    if task.request.scale in (Scale.LOGITS, Scale.LOG_PROBS):
        x = softmax(x) if task.loss.by_class else sigmoid(x)
    return float(np.sqrt(x.var(axis=0).sum() / y.var(axis=0).sum()))
