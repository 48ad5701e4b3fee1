"""Whether rows and columns were paired as the user means them to be."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lossctl.checks.evidence import Evidence
from lossctl.diagnostics import Diagnostic, Fix, doubt, fix, note
from lossctl.job import Block, Job
from lossctl.losses.record import Terms
from lossctl.read.cells import as_text, texts_of
from lossctl.read.inputs import Inputs
from lossctl.read.names import is_index
from lossctl.read.operand import Operand
from lossctl.request import Request
from lossctl.words import counted, listed, quoted


def _is_counter(ids: Operand) -> bool:
    first = texts_of(ids.sample.ravel()).tolist()
    counts = any(first == [str(start + step) for step in range(len(first))] for start in (0, 1))
    return counts and is_index(ids.columns[0])


def _disagreement(inputs: Inputs, row: int, ours: bytes, theirs: bytes) -> Diagnostic:
    pairs = (inputs.asides["id"], ours), (inputs.asides["label_id"], theirs)
    here, there = (f"{ids.place([row, 0][: len(ids.shape)])} is {quoted(as_text(text))}" for ids, text in pairs)
    seen = f"{here}, but {there}"
    message = f"the ids disagree, so the rows cannot be paired by position: {seen}. Pair them with --on {inputs.on}"
    by_position = Fix("if the rows do belong together as they stand, --force pairs them by position")
    return doubt("id-mismatch", message, fix("pair the rows by id", on=inputs.on), by_position)


def first_ids(inputs: Inputs) -> Diagnostic | None:
    """Most disagreements show in the first rows, and explain whatever else does not fit."""
    if "label_id" not in inputs.asides or any(_is_counter(inputs.asides[role]) for role in ("id", "label_id")):
        return None
    pairs = zip(inputs.asides["id"].sample.ravel(), inputs.asides["label_id"].sample.ravel())
    return next((_disagreement(inputs, row, a, b) for row, (a, b) in enumerate(pairs) if a != b), None)


def watch_ids(job: Job, block: Block, terms: Terms, evidence: Evidence) -> None:
    if "label_id" not in block.asides:
        return
    ours, theirs = block.asides["id"].ravel(), block.asides["label_id"].ravel()
    differ = np.flatnonzero(ours != theirs)
    if len(differ):
        row = differ[0]
        evidence.firsts["ids"] = (block.tile[0].start + int(row), ours[row], theirs[row])
        evidence.add("id balance", sum(map(hash, ours[differ].tolist())) - sum(map(hash, theirs[differ].tolist())))


def ids(job: Job, evidence: Evidence) -> Diagnostic | None:
    if "ids" not in evidence.firsts:
        return None
    # A fresh index 0, 1, 2… beside other ids is no rival order, unless it holds the very same ids.
    if evidence["id balance"] and any(_is_counter(job.inputs.asides[role]) for role in ("id", "label_id")):
        return note("columns", "one table's index only counts its rows, so the rows are paired by position")
    return _disagreement(job.inputs, *evidence.firsts["ids"])


def text_labels(request: Request, inputs: Inputs) -> Diagnostic | None:
    labels, classes = inputs.operands.get("labels"), inputs.classes
    if labels is None or labels.vocabulary is None or classes.matched or classes.positive is not None:
        return None
    codes = dict.fromkeys(labels.sample[~np.isnan(labels.sample)].tolist())
    values: Sequence[str] = [labels.vocabulary.names[int(code)] for code in codes]
    seen = f"{labels.title()} holds names ({listed(values)})"
    if request.loss.takes_indices:
        advice = "name the class of each column with --classes A,B,…, in the columns' order"
        return Diagnostic("text-labels", f"{seen}, and no prediction column is named after them: {advice}")
    fixes = tuple(fix(f"the predictions are for {quoted(value)}", positive=value) for value in values[:2])
    return Diagnostic("text-labels", f"{seen}; say which one counts as 1 with --positive", fixes)


def guessed_columns(job: Job, evidence: Evidence) -> Diagnostic | None:
    """Columns that were taken for classes only because they were left over must turn out to be classes."""
    if not job.inputs.guessed or not job.fit.indexed or job.request["classes"] or job.holds != "logits":
        return None
    pred, vocabulary = job.operands["pred"], job.operands["labels"].vocabulary
    if vocabulary:
        unused = vocabulary.unused()
        used = [name for name, known in zip(pred.columns, vocabulary.names) if known not in unused]
    else:
        used = list(pred.columns[: int(max(evidence.span("labels")[1], 0)) + 1])
    if not 1 < len(used) < job.fit.width or evidence["rows"] < job.fit.width * (2 if vocabulary else 20):
        return None
    spare = listed([quoted(name) for name in pred.columns if name not in used])
    return doubt(
        "ambiguous-columns",
        f"{pred.name}: no label in {counted(evidence['rows'], 'row')} stands for {spare}, which may not be a class",
        fix("leave it out", pred=",".join(used)),
        fix("it is a class", pred=pred.selector),
    )
