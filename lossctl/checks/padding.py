"""Labels that count although they only pad their sequences."""

from collections import Counter
from typing import Self

import numpy as np

from lossctl.checks.check import Check, Run
from lossctl.checks.labels import ignoring_too
from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, error, fix, overridable_error, warning
from lossctl.core.options import Options
from lossctl.core.roles import Role
from lossctl.core.words import counted, format_number, quoted
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import ScoredBlock, Span
from lossctl.read.operand import Stream

_SAMPLED_LABELS, _SAMPLED_SEQUENCES = 1 << 16, 256  # few enough to go through in Python
_FEWEST_CLASSES = 5  # with fewer, a long run of one class is ordinary
_SHORTEST_RUN = 3  # two equal labels at an end are common in any text
_PADDED_SEQUENCES = 0.3  # in a padded batch, more than this share of the sequences is shorter than the longest
_SAME_ID = 0.8  # padding is one id, so nearly all runs at an end are of that
_FEWEST_PADS, _FEWEST_PADS_IN_ONE_SEQUENCE = 8, 16  # shorter runs can be text, such as a row of dashes
_MOST_INSIDE = 0.1  # a label with a larger share of the other positions is a real class, such as the tag O


class MaskValues(Check):
    """Finds a value in --mask that is negative or NaN."""

    def diagnose(self, run: Run) -> Diagnostic | None:
        if not (fault := run.label_census.wrong_mask):
            return None
        rule = "a mask must be 0 where a position is left out, and above 0 elsewhere"
        return error(Code.NEGATIVE_WEIGHT, f"{rule}, but {fault.description}").at(fault.first_place)


class UnusedMask(Check):
    """Finds padding that counts, although the file holds a mask which marks it.

    An encoder's mask may have the labels' shape too, so the labels under its zeros must all be one id.
    """

    code = Code.PADDING
    count: int = 0  # of the positions where the mask is 0
    labels: Span = Span()  # at those positions

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return Role.UNUSED_MASK in plan.operands and plan.loss.by_class

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        """Counts a block's positions where the file's mask is 0, and notes which labels stand there."""
        is_masked = scored.block.arrays[Role.UNUSED_MASK][:, 0] == 0
        # Soft labels have no padding id to look for, so they count as all alike.
        labels = Span.of(scored.block.labels[is_masked]) if scored.plan.fit.labels_are_indices else Span(0, 0)
        return cls(count=int(np.count_nonzero(is_masked)), labels=labels)

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Returns an error that offers the file's mask, if the positions under its zeros all have one label."""
        if not self.count or self.labels.low != self.labels.high:
            return None
        mask = run.plan.operands[Role.UNUSED_MASK].selector
        share = f"{counted(self.count, 'position')} of the {run.totals.rows:,} that are scored"
        return overridable_error(
            self.code,
            f"{share} are padding: {quoted(mask)} is 0 there",
            fix("leave the padding out", Options.mask.to(mask)),
            fix("score the padding too", Options.force.to(True)),
        )


class PaddedEnds(Check):
    """Finds padding that counts: one id that fills an end of many sequences, and is rare inside them."""

    code = Code.PADDING
    needs_rows = False  # the first block may be all ignored, and the sample must be taken all the same
    sequences: int = 0
    # A run is one label repeated at the start or the end of a sequence. These three count by the run's label.
    runs: Counter[float] = Counter()
    labels_in_runs: Counter[float] = Counter()
    labels_outside_runs: Counter[float] = Counter()
    total_outside_runs: int = 0  # of any label

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        """Tells whether the labels are (batch, time) ids of enough classes, with no --mask to mark their padding."""
        if not super().applies(plan) or not plan.fit.labels_are_indices or Role.MASK in plan.operands:
            return False
        labels = plan.operands[Role.LABELS]
        are_sequences_of_ids = len(labels.shape) == 2 and len(plan.positions_shape) == 2 and not labels.vocabulary
        return are_sequences_of_ids and plan.fit.width >= _FEWEST_CLASSES

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        """Counts the runs at the ends of the input's first sequences, and how often their labels occur elsewhere."""
        if scored.block.first_row > 0:  # the sample is taken once, along with the first block
            return cls()
        sequences = _first_sequences(scored.plan)
        runs: Counter[float] = Counter()
        labels_in_runs: Counter[float] = Counter()
        rests = [np.empty(0)]  # concatenate needs at least one array
        for sequence in sequences:
            run, rest = _split_off_run(sequence)
            rests.append(rest)
            if len(run):
                runs[float(run[0])] += 1
                labels_in_runs[float(run[0])] += len(run)
        outside_runs = np.concatenate(rests)
        return cls(
            sequences=len(sequences),
            runs=runs,
            labels_in_runs=labels_in_runs,
            labels_outside_runs=Counter({label: int(np.count_nonzero(outside_runs == label)) for label in runs}),
            total_outside_runs=len(outside_runs),
        )

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Warns if the label with the most runs behaves as padding does."""
        if not self.runs:
            return None
        label = max(self.runs, key=lambda candidate: self.runs[candidate])
        padded = self.runs[label]  # the number of sequences with a run of this label
        pads_many_sequences = padded >= _PADDED_SEQUENCES * self.sequences
        has_most_runs = padded >= _SAME_ID * self.runs.total()
        fewest_pads = _FEWEST_PADS if padded > 1 else _FEWEST_PADS_IN_ONE_SEQUENCE
        runs_are_long = self.labels_in_runs[label] >= fewest_pads
        is_rare_inside = self.labels_outside_runs[label] <= _MOST_INSIDE * self.total_outside_runs
        if not (pads_many_sequences and has_most_runs and runs_are_long and is_rare_inside):
            return None
        seen = f"the label {format_number(label)} fills one end of {padded:,} of {counted(self.sequences, 'sequence')}"
        remedy = fix("leave the padding out", ignoring_too(run, [int(label)]))
        return warning(self.code, f"{seen}, as padding does, but it is being scored", remedy)


def _first_sequences(plan: Plan) -> list[Array]:
    """Returns the labels of the first sequences, without those that --ignore-index leaves out.

    They are read from the operand, since a block may hold only a piece of a sequence.
    """
    operand = plan.operands[Role.LABELS]
    length = operand.shape[1]
    if isinstance(operand.values, Stream):  # it cannot be read twice, but it has kept its first values
        labels = operand.sample
    else:
        sequences_that_fit = max(_SAMPLED_LABELS // length, 1)
        labels = operand.rows(slice(min(sequences_that_fit, _SAMPLED_SEQUENCES)))
    if labels.shape[1] < length:  # those first values do not reach the end of even one sequence
        return []
    is_scored = ~np.isin(labels, plan.options.ignore_index)
    return [sequence[kept] for sequence, kept in zip(labels, is_scored) if kept.any()]


def _split_off_run(sequence: Array) -> tuple[Array, Array]:
    """Splits a sequence into the run of one label at its start or end that may be padding, and the rest.

    The run is empty if there is none. Of two, the longer one is taken.
    """
    no_run = sequence[:0], sequence
    changes = np.flatnonzero(sequence[1:] != sequence[:-1]) + 1
    if not len(changes):  # one label fills the sequence, so there is nothing for it to pad
        return no_run
    start_length, end_length = changes[0], len(sequence) - changes[-1]
    # The same label at both ends is the background around an object, and no padding.
    is_background = min(start_length, end_length) >= _SHORTEST_RUN and sequence[0] == sequence[-1]
    if max(start_length, end_length) < _SHORTEST_RUN or is_background:
        return no_run
    if end_length >= start_length:
        return sequence[-end_length:], sequence[:-end_length]
    return sequence[:start_length], sequence[start_length:]
