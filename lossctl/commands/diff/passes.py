"""One pass over all the models, with their rows kept in step."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

from lossctl.checks.keys import key_mismatch_error
from lossctl.commands.diff.bare_labels import bare_labels, with_ids_of
from lossctl.commands.diff.changes import Changes
from lossctl.commands.diff.groups import PlaceGroups, groups_by_place
from lossctl.commands.diff.interval import MOST_COLUMNS, PairedSums
from lossctl.commands.diff.keys import KeyConflict, SharedKeys
from lossctl.commands.diff.pairing import in_order_of, mismatch_between
from lossctl.commands.diff.requests import DiffRequest
from lossctl.commands.diff.rows import ModelRows, RowNames, Rows, in_step, joined, merge_split_rows, rows_of
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, error, fix, note
from lossctl.core.errors import Findings, LossError
from lossctl.core.options import Options
from lossctl.core.words import quoted
from lossctl.engine.gather import Detail, RunOptions
from lossctl.engine.label_sums import LabelSums
from lossctl.engine.plan import Plan
from lossctl.losses.record import Constant
from lossctl.pipeline.evaluate import Evaluation, Evaluator, first_bindings
from lossctl.read.source import Sources
from lossctl.request import Request

_HELD_SCORES = 1 << 23  # 64 MB a model; under --on, a model with more class scores than this gets no KL
_ABOUT_THE_SCALE = (Code.SOFTMAX_TWICE, Code.SIGMOID_TWICE, Code.NOT_PROBS, Code.NOT_LOG_PROBS)


class ModelRun(NamedTuple):
    """One model's share of the pass."""

    name: str
    request: Request
    evaluator: Evaluator

    @property
    def plan(self) -> Plan:
        return self.evaluator.gathered.plan


class PairedPass:
    """Scores every model, and compares each with the first on the same rows."""

    # What `run` leaves behind.
    evaluations: list[Evaluation]  # one for each model
    changes: list[Changes]  # one for each model but the first
    sums: PairedSums | None  # for the intervals
    groups: PlaceGroups | None
    row_names: RowNames
    findings: Findings  # about the pairing, and not about any one model

    def __init__(self, request: DiffRequest, run: RunOptions, pipes: Sources) -> None:
        self._request, self._run, self._pipes = request, run, pipes
        self.models: list[ModelRun] = []
        self.at_fault = 0  # the number of the model that an error is about
        self._join_on: str | None = None  # the keys to join on, once they have shown the rows in another order
        self._labels_fit_another_model = False  # set if labels with no ids seem to be in a later model's order

    def run(self) -> None:
        """Makes the pass. If the models hold the same ids in another order, it starts again and pairs them by id."""
        self._require_labels_in_first_models_order()
        try:
            self._run_once(self._request)
        except LossError as positional_error:
            if self._join_on is None:  # no key has shown the rows in another order
                raise
            positional_models = self.models
            on = self._join_on
            try:
                self._run_once(self._request.with_option(Options.on, on))
            except LossError:  # the join did not help, so report the first attempt
                self.models = positional_models
                self.at_fault = 0
                raise positional_error from None
            message = f"the models' rows are in different orders, so they were paired by {on}"
            self.findings.add(note(Code.COLUMNS, message))

    def _require_labels_in_first_models_order(self) -> None:
        """Raises if labels with no ids seem to be in the order of another model than the first.

        Under --on, such labels are given the first model's ids, which is right only if they are in that model's order.
        So a trial pass without --on finds the model with the lowest loss, and raises if that is not the first model.
        Any other error of the trial is ignored.
        """
        first = self._request.first_request()
        if first.options.on is None or first.options.force or not self._name_of_bare_labels(first):
            return
        try:
            self._run_once(self._request.with_option(Options.on, None))
        except LossError:
            if self._labels_fit_another_model:
                raise
        self._join_on, self.at_fault = None, 0  # forget the trial

    def _name_of_bare_labels(self, request: Request) -> str | None:
        with Sources(pipes_from=self._pipes) as sources:
            labels = bare_labels(request, sources)
        return labels.name if labels else None

    def _run_once(self, request: DiffRequest) -> None:
        """Scores all the models in step from the start, and raises if any fails or their rows do not match."""
        self.findings = Findings(bool(request.given.get(Options.force.name)))
        self.row_names = RowNames()
        self.sums = self.groups = None
        self._mismatch: Diagnostic | None = None
        with ExitStack() as closing:
            self._start(request, closing)
            self.changes = [Changes(request.worst) for _ in self.models[1:]]
            self._score_all_rows()
            self.evaluations = self._judge_models()
        # A deadline cuts each model short at a row of its own, which would look like a mismatch.
        if all(evaluation.complete for evaluation in self.evaluations):
            self._require_same_keys()
            self.findings.add(self._mismatch)  # it raises, if there is one

    def _score_all_rows(self) -> None:
        """Takes every model to its end, and compares their rows: by id under --on, and otherwise by position."""
        streams = [merge_split_rows(self._stream(number)) for number in range(len(self.models))]
        pairs_by_id = self.models[0].request.options.on is not None
        ordered_streams = self._in_one_order(streams) if pairs_by_id else streams
        for rows_by_model in in_step(ordered_streams):
            self._check_and_add(rows_by_model)
        # Finish every model even if another has ended early, since its own checks may name the cause.
        for stream in streams:
            for _ in stream:
                pass

    def _start(self, request: DiffRequest, closing: ExitStack) -> None:
        """Sets up `models`, and the keys that will show whether their rows are in the same order."""
        named_requests = self._with_ids_for_the_labels(request).by_model(self._pipes)
        names = [name for name, _ in named_requests]
        requests = [model_request for _, model_request in named_requests]
        order_is_certain = request.is_one_table or requests[0].options.on is not None
        self._keys = [] if order_is_certain else self._shared_keys(requests)
        if self._keys:
            requests = _with_keys_to_read(requests, self._keys)
        self.models = []
        for number, (name, model_request) in enumerate(zip(names, requests)):
            run = self._run_options_for(model_request, is_first=number == 0)
            sources = closing.enter_context(Sources(pipes_from=self._pipes))
            self.models.append(ModelRun(name, model_request, Evaluator.of(model_request, run, sources)))

    def _run_options_for(self, request: Request, is_first: bool) -> RunOptions:
        """Returns what the pass must gather for one model. The first also sums the labels, for the best constant."""
        run = self._run._replace(detail=Detail.ROWS if request.options.by else Detail.NUMBER, per_block=rows_of)
        constant_follows_from_sums = request.loss.constant not in (None, Constant.SEARCHED)
        return run._replace(statistics=[LabelSums]) if is_first and constant_follows_from_sums else run

    def _with_ids_for_the_labels(self, request: DiffRequest) -> DiffRequest:
        """Returns the request with the first model's ids added to its labels, if --on needs ids and they have none."""
        first = request.first_request()
        if first.options.on is None or request.is_one_table:
            return request
        with Sources(pipes_from=self._pipes) as sources:
            labels = bare_labels(first, sources)
            if labels is None:
                return request
            message = f"{labels.name} has no ids, so its rows are taken to be in the order of the first model"
            self.findings.add(note(Code.COLUMNS, message))
            return request._replace(labels=with_ids_of(first, labels, sources))

    def _shared_keys(self, requests: list[Request]) -> list[SharedKeys]:
        """Returns for each model after the first the key columns that its file shares with the first model's."""
        with Sources(pipes_from=self._pipes) as sources:
            try:
                first, *others = (first_bindings(request, sources)[0] for request in requests)
            except LossError:  # the pass itself will report it, with the model that it is about
                return []
            return [SharedKeys(first, other) for other in others]

    def _stream(self, number: int) -> Iterator[Rows]:
        """Runs one model, and yields its rows as they are scored. If it fails, it is recorded as the one at fault."""
        try:
            for block, rows in self.models[number].evaluator.blocks():
                if number == 0:  # rows are named as the first model's files have them
                    self.row_names.add(block.plan)
                if isinstance(rows, Rows):
                    yield rows
        except LossError:
            self.at_fault = number
            raise

    def _in_one_order(self, streams: list[Iterator[Rows]]) -> list[Iterator[Rows]]:
        """Reads every model to its end, and returns streams of the same rows in the order of the first model's ids."""
        held = [_collect_rows(stream) for stream in streams]
        if not all(held):  # a model with no rows has nothing to order, and is reported later
            return [iter(pieces) for pieces in held]
        first, *others = map(joined, held)
        first_name, *other_names = (model.name for model in self.models)
        try:
            others = [in_order_of(first, rows, first_name, name) for rows, name in zip(others, other_names)]
        except LossError as problem:  # the ids differ; that is raised after the models' own checks, which may say why
            self._mismatch = problem.cause
            return []
        return [iter([rows]) for rows in (first, *others)]

    def _check_and_add(self, rows_by_model: list[Rows | None]) -> None:
        """Adds equally many rows of every model to the totals or, if they are not the same rows, records the mismatch.

        A model whose rows have ended has None. Only the first mismatch is kept, to be raised after the pass.
        """
        models = [ModelRows(run.name, run.plan, rows) for run, rows in zip(self.models, rows_by_model) if rows]
        if len(models) < len(rows_by_model):
            ended = self.models[rows_by_model.index(None)].name
            message = f"{models[0].name} has more rows to score than {ended}"
            self._mismatch = self._mismatch or error(Code.SHAPE_MISMATCH, message)
            return
        first, *others = models
        # The keys are compared even after a mismatch: it takes every row to tell reordered ids from different ids.
        for keys, other in zip(self._keys, others):
            keys.add(first, other)
        for other in others:
            self._mismatch = self._mismatch or mismatch_between(first, other, self.row_names)
        if not self._mismatch:
            self._add_to_totals(models)

    def _add_to_totals(self, models: list[ModelRows]) -> None:
        """Adds matching rows to the sums for the intervals, to any groups, and to each model's changes."""
        first, *others = models
        covariances_fit_in_memory = first.rows.loss.shape[1] <= MOST_COLUMNS  # if not, there are no intervals
        if covariances_fit_in_memory and first.plan.reduction:
            self.sums = self.sums or PairedSums(first.plan.reduction)
            self.sums.add(first.rows.unit, first.rows.weight, [model.rows.loss for model in models])
        if groups_by_place(first.plan):
            self.groups = self.groups or PlaceGroups(first.plan.grouped_by_file)
            self.groups.add([model.rows for model in models])
        for changes, other in zip(self.changes, others):
            changes.add(first.rows, other.rows, (first.plan, other.plan))

    def _judge_models(self) -> list[Evaluation]:
        """Judges every model, and raises the error of the first that has one."""
        passed: dict[int, Evaluation] = {}
        failed: dict[int, LossError] = {}
        for number, model in enumerate(self.models):
            try:
                passed[number] = model.evaluator.evaluation()
            except LossError as problem:
                failed[number] = problem
        if not failed:
            return list(passed.values())
        self.at_fault = min(failed)
        first_error = failed[self.at_fault]
        # If one model holds probabilities and another holds logits, no --from suits both, so none is offered.
        if passed and first_error.cause.code in _ABOUT_THE_SCALE:
            first_error.diagnostics = [_without_rescaling_fixes(first_error.cause, self.models[min(passed)].name)]
        raise first_error

    def _require_same_keys(self) -> None:
        """Raises for the first key that disagrees, unless --force allows it."""
        for keys, other in zip(self._keys, self.models[1:]):
            conflict = keys.conflict()
            if conflict is not None:
                self._record_and_raise(conflict, other)
                return

    def _record_and_raise(self, conflict: KeyConflict, other: ModelRun) -> None:
        """Raises the conflict's error, unless --force allows it. First it records any key for `run` to join on."""
        first = self.models[0]
        diagnostic = _conflict_error(conflict, first.name, other.name, self.row_names)
        join_on = None if conflict.has_row_counter else conflict.on  # 0, 1, 2, … may not be real ids
        bare_labels_name = self._name_of_bare_labels(first.request) if join_on else None
        if join_on and bare_labels_name:  # labels with no ids could be in either order, so the user must decide
            best = self._model_with_lowest_loss()  # the labels are probably in this model's order
            self._labels_fit_another_model = best is not first
            join = _join_fix(bare_labels_name, join_on, best.name, is_first=best is first)
            diagnostic = diagnostic._replace(fixes=(join,))
        else:
            self._join_on = join_on
        self.findings.add(diagnostic)

    def _model_with_lowest_loss(self) -> ModelRun:
        losses = [evaluation.result.number or 0 for evaluation in self.evaluations]
        return self.models[losses.index(min(losses))]


def _conflict_error(conflict: KeyConflict, first_name: str, other_name: str, row_names: RowNames) -> Diagnostic:
    """Returns the error that quotes the first row on which a key disagrees between two models."""
    row, first_cell, other_cell = conflict.disagreement
    place = f"{quoted(conflict.column)} on row {row_names.of(row)}"
    seen = f"{place} is {quoted(first_cell)} in {first_name}, but {quoted(other_cell)} in {other_name}"
    return key_mismatch_error(seen, conflict.on, conflict.has_row_counter, conflict.is_reordered)


def _join_fix(labels: str, on: str, model: str, is_first: bool) -> Fix:
    """Returns the fix for labels that have no ids, and seem to be in the order of `model`.

    --on takes such labels to be in the first model's order, so it is right only if `model` is named first.
    """
    if is_first:
        return fix(f"pair the rows by id, if {labels} is in the order of {model}", Options.on.to(on))
    return Fix(f"{labels} seems to be in the order of {model}: name that model first, and use --on {on}")


def _with_keys_to_read(requests: list[Request], shared: list[SharedKeys]) -> list[Request]:
    """Tells each request which key columns to read. The first model reads every key that any other model shares."""
    first_key_names = dict.fromkeys(name for keys in shared for name in keys.first_names)  # each name once
    key_names = [first_key_names, *(keys.other_names for keys in shared)]
    return [request._replace(shared_keys=tuple(names)) for request, names in zip(requests, key_names)]


def _collect_rows(stream: Iterator[Rows]) -> list[Rows]:
    """Reads a model's rows into a list. Past a limit it drops their class scores, which would fill the memory."""
    pieces, score_count = [], 0
    for piece in stream:
        score_count += 0 if piece.scores is None else piece.scores.size
        pieces.append(piece if score_count <= _HELD_SCORES else piece._replace(scores=None))
    return pieces


def _without_rescaling_fixes(cause: Diagnostic, healthy_model: str) -> Diagnostic:
    """Drops the fixes that read the predictions as something else, since they would misread the healthy model."""

    def changes_the_scale(fix: Fix) -> bool:
        return fix.change is not None and (bool(fix.change.loss) or Options.from_.name in dict(fix.change.settings))

    kept = [fix for fix in cause.fixes if not changes_the_scale(fix)]
    advice = Fix(f"save it as {healthy_model} is saved: --from applies to all the models")
    return cause._replace(fixes=(*kept, advice))
