"""Whether rows and columns were paired as the user means them to be."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from lossctl.bind.operands import Inputs
from lossctl.checks.evidence import Evidence
from lossctl.core.diagnostics import Diagnostic, Fix, fix, note, overridable_error
from lossctl.core.words import counted, listed, quoted
from lossctl.engine.plan import Block, Job
from lossctl.losses.record import Terms
from lossctl.read.cells import as_text, texts_of
from lossctl.read.names import is_index
from lossctl.read.operand import Operand
from lossctl.request import Request


def _is_counter(ids: Operand) -> bool:
    first = texts_of(ids.sample.ravel()).tolist()
    counts = any(first == [str(start + step) for step in range(len(first))] for start in (0, 1))
    return counts and is_index(ids.columns[0])


def _rivals(asides: Mapping[str, object]) -> list[str]:
    """Each of these should agree with the ids of the same role without " rival"."""
    return [role for role in asides if role.endswith(" rival") and _own(role) in asides]


def _own(role: str) -> str:
    return role.removesuffix(" rival")


def _disagreement(inputs: Inputs, role: str, row: int, ours: bytes, theirs: bytes) -> Diagnostic:
    pairs = (inputs.asides[_own(role)], ours), (inputs.asides[role], theirs)
    here, there = (f"{ids.place([row, 0][: len(ids.shape)])} is {quoted(as_text(text))}" for ids, text in pairs)
    message = f"the tables disagree, so their rows cannot be paired by position: {here}, but {there}"
    by_position = Fix("if the rows do belong together as they stand, --force pairs them by position")
    if inputs.on is None:
        return overridable_error("id-mismatch", message, Fix("save the tables in the same order"), by_position)
    by_id = fix("pair the rows by id", on=inputs.on)
    return overridable_error("id-mismatch", f"{message}. Pair them with --on {inputs.on}", by_id, by_position)


def first_ids(inputs: Inputs) -> Diagnostic | None:
    """Most disagreements show in the first rows, and explain whatever else does not fit."""
    for role in _rivals(inputs.asides):
        ours, theirs = inputs.asides[_own(role)], inputs.asides[role]
        pairs = () if _is_counter(ours) or _is_counter(theirs) else zip(ours.sample.ravel(), theirs.sample.ravel())
        for row, (a, b) in enumerate(pairs):
            if a != b:
                return _disagreement(inputs, role, row, a, b)
    return None


def watch_ids(job: Job, block: Block, terms: Terms, evidence: Evidence) -> None:
    for role in _rivals(block.asides):
        ours, theirs = block.asides[_own(role)].ravel(), block.asides[role].ravel()
        differ = np.flatnonzero(ours != theirs)
        if len(differ):
            row = differ[0]
            evidence.firsts[role] = (block.tile[0].start + int(row), ours[row], theirs[row])
            evidence.add(role, sum(map(hash, ours[differ].tolist())) - sum(map(hash, theirs[differ].tolist())))


def ids(job: Job, evidence: Evidence) -> Diagnostic | None:
    found = None
    for role in (role for role in _rivals(job.inputs.asides) if role in evidence.firsts):
        # A fresh index 0, 1, 2… is no rival order, unless the other table holds the very same ids.
        if not evidence[role] or not any(_is_counter(job.inputs.asides[side]) for side in (_own(role), role)):
            return _disagreement(job.inputs, role, *evidence.firsts[role])
        found = note("columns", "one table's index only counts its rows, so the rows are paired by position")
    return found


def blank_lines(inputs: Inputs) -> Diagnostic | None:
    """In a table of one column, a missing value may be written as a blank line. Skipping it would shift the rows."""
    gappy = [container for container in inputs.containers if container.blank_lines]
    if len(gappy) < 2 or len({container.blank_lines for container in gappy}) == 1:
        return None
    if len({len(container.blank_lines) for container in gappy}) > 1:
        return None
    return overridable_error(
        "ambiguous-table",
        f"{' and '.join(container.name for container in gappy)} have blank lines in different places, "
        "which may be missing values",
        fix("read them as missing values", keep_blank_lines=True),
        fix("they mean nothing", force=True),
    )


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
    return overridable_error(
        "ambiguous-columns",
        f"{pred.name}: no label in {counted(evidence['rows'], 'row')} stands for {spare}, which may not be a class",
        fix("leave it out", pred=",".join(used)),
        fix("it is a class", pred=pred.selector),
    )
