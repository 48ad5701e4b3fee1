"""Labels that count although they only pad their sequences."""

from collections import Counter
from typing import ClassVar, Self

import numpy as np

from lossctl.checks.check import Check, Run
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
        if not (fault := run.labels.wrong_mask):
            return None
        rule = "a mask must be 0 where a position is left out, and above 0 elsewhere"
        return error(Code.NEGATIVE_WEIGHT, f"{rule}, but {fault.place} is {format_number(fault.value)}").at(
            fault.first_place
        )


class UnusedMask(Check):
    """Finds padding that counts, although the file holds a mask which marks it.

    An encoder's mask may have the labels' shape too, so the labels under its zeros must all be one id.
    """

    code: ClassVar[Code] = Code.PADDING
    count: int = 0  # of the positions where the mask is 0
    labels: Span = Span()  # at those positions

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        return Role.UNUSED_MASK in plan.operands and plan.loss.by_class

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        masked = scored.block.arrays[Role.UNUSED_MASK][:, 0] == 0
        labels = Span.of(scored.block.labels[masked]) if scored.plan.fit.labels_are_indices else Span(0, 0)
        return cls(count=int(np.count_nonzero(masked)), labels=labels)

    def diagnose(self, run: Run) -> Diagnostic | None:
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

    code: ClassVar[Code] = Code.PADDING
    needs_rows: ClassVar[bool] = False
    sequences: int = 0
    # These count by label.
    padded_sequences: Counter[float] = Counter()  # those that end or start in a run of it
    in_runs: Counter[float] = Counter()
    inside: Counter[float] = Counter()  # anywhere but in those runs
    inner_labels: int = 0  # all the labels outside the runs

    @classmethod
    def applies(cls, plan: Plan) -> bool:
        if not super().applies(plan) or not plan.fit.labels_are_indices or Role.MASK in plan.operands:
            return False
        labels = plan.operands[Role.LABELS]
        are_sequences_of_ids = len(labels.shape) == 2 and len(plan.positions_shape) == 2 and not labels.vocabulary
        return are_sequences_of_ids and plan.fit.width >= _FEWEST_CLASSES

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        """Looks at the first sequences only. A block may hold just a piece of one, so they are read again in full."""
        if scored.block.first_row:
            return cls()
        operand = scored.plan.operands[Role.LABELS]
        length = operand.shape[1]
        sequence_count = min(max(_SAMPLED_LABELS // length, 1), _SAMPLED_SEQUENCES)
        labels = operand.sample if isinstance(operand.values, Stream) else operand.rows(slice(sequence_count))
        if labels.shape[1] < length:  # a stream's sample may be cut short
            return cls()
        is_scored = ~np.isin(labels, scored.plan.options.ignore_index)
        return cls._count_end_runs([sequence[kept] for sequence, kept in zip(labels, is_scored) if kept.any()])

    @classmethod
    def _count_end_runs(cls, sequences: list[Array]) -> Self:
        """Counts the runs at the ends of these sequences, and how often the runs' labels occur anywhere else."""
        padded_sequences: Counter[float] = Counter()
        in_runs: Counter[float] = Counter()
        inner_parts = [np.empty(0)]
        for sequence in sequences:
            run, rest = _split_off_run(sequence)
            inner_parts.append(rest)
            if len(run):
                padded_sequences[float(run[0])] += 1
                in_runs[float(run[0])] += len(run)
        inner = np.concatenate(inner_parts)
        return cls(
            sequences=len(sequences),
            padded_sequences=padded_sequences,
            in_runs=in_runs,
            inside=Counter({label: int(np.count_nonzero(inner == label)) for label in padded_sequences}),
            inner_labels=len(inner),
        )

    def diagnose(self, run: Run) -> Diagnostic | None:
        if not self.padded_sequences:
            return None
        label, padded = self.padded_sequences.most_common(1)[0]
        fills_many = padded >= _PADDED_SEQUENCES * self.sequences and padded >= _SAME_ID * self.padded_sequences.total()
        runs_are_long = self.in_runs[label] >= (_FEWEST_PADS if padded > 1 else _FEWEST_PADS_IN_ONE_SEQUENCE)
        is_rare_inside = self.inside[label] <= _MOST_INSIDE * self.inner_labels
        if not (fills_many and runs_are_long and is_rare_inside):
            return None
        already_ignored = run.plan.options.ignore_index if run.labels.ignored else ()
        return warning(
            self.code,
            f"the label {format_number(label)} fills one end of {padded:,} of {counted(self.sequences, 'sequence')}, "
            "as padding does, but it is being scored",
            fix("leave the padding out", Options.ignore_index.to((*already_ignored, int(label)))),
        )


def _split_off_run(sequence: Array) -> tuple[Array, Array]:
    """Splits a sequence into the run of one label at its start or end that may be padding, and the rest.

    The run is empty if there is none. Of two, the longer one is taken.
    """
    no_run = sequence[:0], sequence
    changes = np.flatnonzero(sequence[1:] != sequence[:-1]) + 1
    if not len(changes):
        return no_run
    start_length, end_length = changes[0], len(sequence) - changes[-1]
    # The same label at both ends is the background around an object, and no padding.
    is_background = min(start_length, end_length) >= _SHORTEST_RUN and sequence[0] == sequence[-1]
    if max(start_length, end_length) < _SHORTEST_RUN or is_background:
        return no_run
    if end_length >= start_length:
        return sequence[-end_length:], sequence[:-end_length]
    return sequence[:start_length], sequence[start_length:]
