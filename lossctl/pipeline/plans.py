"""Turns each part of the input into a plan for each of its models, from one reading."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from lossctl.bind.binding import Binding, Chosen, Wanted
from lossctl.bind.files import left_out_files
from lossctl.bind.models import bind
from lossctl.bind.parts import Part, parts_of
from lossctl.bind.scores import with_defaults
from lossctl.checks.keys import two_models_as_parts
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Setting
from lossctl.core.errors import Findings, failure
from lossctl.core.options import Options
from lossctl.core.words import listed
from lossctl.engine.plan import Plan
from lossctl.pipeline.prepare import prepare, require_alike
from lossctl.read.container import Container
from lossctl.read.source import Sources
from lossctl.request import Request


class Plans:
    """Opens the request's files part by part, unless it is given `opened` parts, such as a running script's batches.

    Several models draw on one reading of each table, so they must be taken in step.
    """

    def __init__(self, request: Request, sources: Sources, wanted: Wanted, opened: Iterable[Part] | None = None):
        self.request, self.sources, self.wanted = request, sources, wanted
        self.findings = Findings(request.options.force)
        self.binding: Binding | None = None  # the latest, whose shapes an error reports
        self._plans_by_part = self._plans_from_files() if opened is None else self._plans_from_parts(opened)
        self._first_plans: list[Plan] = []  # for each model, its plan for the first part, once that is opened
        self._queues: list[deque[Plan]] = []  # for each model, the plans that it has yet to take
        self._models_done_with_file: Counter[str] = Counter()

    def first(self) -> list[Plan]:
        """Returns each model's plan for the first part. It is for callers that have not begun the pass."""
        if not self._queues:
            self._queue_next_part()
        return [queue[0] for queue in self._queues]

    def first_bindings(self) -> list[Binding]:
        """Returns the columns that each model would read from the first part, in place of running the pass."""
        part = next(self._parts_of_files())
        return bind(part.request, self.sources, self.findings, self.wanted)

    def of_model(self, number: int) -> Iterator[Plan]:
        """Yields one model's plan for each part. Opening a part queues the other models' plans too."""
        while (self._queues and self._queues[number]) or self._queue_next_part():
            yield self._queues[number].popleft()

    def release(self, names: Iterable[str]) -> None:
        """Closes these files once every model has finished with them."""
        for name in names:
            self._models_done_with_file[name] += 1
            if self._models_done_with_file[name] == len(self._queues):
                del self._models_done_with_file[name]
                self.sources.release(name)

    def _queue_next_part(self) -> bool:
        """Opens the next part and queues each model's plan for it. It returns False if no part is left."""
        plans = next(self._plans_by_part, [])
        if not self._queues:  # the first part tells how many models there are
            self._queues = [deque() for _ in plans]
        for queue, plan in zip(self._queues, plans):
            queue.append(plan)
        return bool(plans)

    def _plans_from_files(self) -> Iterator[list[Plan]]:
        """Yields each model's plan for each part of the request's files.

        On the way it reports files that were left out, and a second file that looks like another model and not a part.
        """
        self.findings.add(left_out_files(self.request.operands))
        for plans in self._plans_from_parts(self._parts_of_files()):
            first, latest = self._first_plans[0], plans[0]
            is_second_file = first.part_number == 0 and latest.part_number == 1
            if is_second_file and not self._models_are_stacked():  # stacked models are told apart by a column instead
                self.findings.add(two_models_as_parts(first, latest))
            yield plans

    def _models_are_stacked(self) -> bool:
        """Whether the rows are chosen by a column, such as one that names each row's model."""
        all_rows = ()  # the choice of rows that sets no condition
        return self.wanted.row_choices != (all_rows,)

    def _parts_of_files(self) -> Iterator[Part]:
        """Yields the parts of the request's files. Before that, it updates `wanted` from a look at the first table."""
        parts = parts_of(self.request, self.sources, self._may_join_files)
        first = next(parts)
        table, *other_operands = first.request.operands
        settings: list[Setting] = []
        if isinstance(table, Container):
            settings = self._record_stacked_models(table)
            if not other_operands:  # so the labels are in this table too
                self._record_better_sample(table)
        for part in chain([first], parts):
            yield part._replace(request=part.request.with_settings(settings))

    def _may_join_files(self) -> bool:
        """Whether files that are like the first may be read together, as one part."""
        rows_are_shown = self.wanted.ids  # each row is then named by its own file, so the files must stay apart
        return not rows_are_shown and all(plan.may_join_files for plan in self._first_plans)

    def _record_stacked_models(self, table: Container) -> list[Setting]:
        """Records each model's rows in `wanted`, if a column of the table names each row's model.

        It returns the settings that every part then needs: `--pred model=xgb,score` has chosen its rows here, and so
        becomes `--pred score`.
        """
        has_room_for_names = table.named and len(table.fields) >= 3  # for the model, its prediction and the label
        if not (has_room_for_names and self.request.loss.labels):
            return []
        from lossctl.bind.model_rows import row_choices

        pred_columns, choices = row_choices(self.request, table, self.sources)
        self.wanted = self.wanted._replace(row_choices=tuple(choices))
        return [] if pred_columns == self.request.options.pred else [Options.pred.to(pred_columns)]

    def _record_better_sample(self, table: Container) -> None:
        """Records in `wanted` a sample from all over a sorted table, whose first rows would hide some classes."""
        if self.request.loss.follows_sklearn:  # only these scores tell their task from the values
            from lossctl.bind.resample import resampled_fields

            self.wanted = self.wanted._replace(resampled={table: resampled_fields(self.request, table, self.sources)})

    def _plans_from_parts(self, parts: Iterable[Part]) -> Iterator[list[Plan]]:
        """Yields each model's plan for each part. Later parts are read as the first was, and must agree with it."""
        for part in parts:
            if not self._first_plans:
                self._first_plans = self._plans_for_part(part, self._bind_first_part(part.request))
                yield self._first_plans
                continue
            plans = self._plans_for_part(part, self._bind_later_part(part.request))
            _require_as_many_models(self._first_plans, plans, part)
            for first_plan, plan in zip(self._first_plans, plans):
                require_alike(first_plan, plan)
            yield plans

    def _bind_first_part(self, request: Request) -> list[Binding]:
        """Chooses each model's columns. For a scorecard, it also tells whether they hold probabilities or logits."""
        bindings = bind(request, self.sources, self.findings, self.wanted)
        if not request.loss.is_scorecard:
            return bindings
        from lossctl.bind.scorecard import with_scale_by_values

        return list(map(with_scale_by_values, bindings))

    def _bind_later_part(self, request: Request) -> list[Binding]:
        """Binds a later part with the choices that were made for the first: the columns, the loss and the scale."""
        first = self._first_plans[0]
        columns = self._columns_of_first_part()
        # Some losses have a binary form for one column of predictions, and every part must use the same form. For a
        # table, `columns` records the form. An array has no chosen columns, so the request is given the form instead.
        if not columns and request.loss.of_one_column:
            request = request.as_loss(first.loss, [Options.positive.to(first.options.positive)])
        bindings = bind(request, self.sources, self.findings, self.wanted, columns)
        infers_the_scale = request.loss.metric or request.loss.is_scorecard
        if infers_the_scale and len(bindings) == len(self._first_plans):  # else the caller raises an error
            return list(map(_with_scale_of_first_part, self._first_plans, bindings))
        return bindings

    def _columns_of_first_part(self) -> list[Chosen]:
        """Returns each choice of columns that was made for the first part, once.

        Stacked models read the same columns, and their plans are adjacent: two give [a, a, b, b], and this is [a, b].
        """
        chosen = [plan.binding.chosen for plan in self._first_plans if plan.binding.chosen]
        models_with_same_columns = len(self.wanted.row_choices)
        return chosen[::models_with_same_columns]

    def _plans_for_part(self, part: Part, bindings: Sequence[Binding]) -> list[Plan]:
        """Returns each model's plan for this part.

        Planning a model may copy the table, which uses up the stream that the models share. Then all of them are
        planned again, to read the copy.
        """
        plans = [self._plan(part, binding) for binding in bindings]
        was_copied = (binding.has_streams and not plan.binding.has_streams for binding, plan in zip(bindings, plans))
        if len(plans) > 1 and any(was_copied):
            return [self._plan(part, binding.materialized()) for binding in bindings]
        return plans

    def _plan(self, part: Part, binding: Binding) -> Plan:
        self.binding = binding
        return prepare(part._replace(request=with_defaults(binding.request, binding)), binding, self.findings)


def _require_as_many_models(first_plans: list[Plan], plans: list[Plan], part: Part) -> None:
    """Raises if this part holds more or fewer models than the first."""
    if len(plans) != len(first_plans):
        first_models = listed([plan.binding.model.name for plan in first_plans])
        later_models = listed([plan.binding.model.name for plan in plans])
        message = f"the models are {first_models} in {first_plans[0].part_name}, but {later_models} in {part.name}"
        raise failure(Code.COLUMN_ORDER, message)


def _with_scale_of_first_part(first: Plan, binding: Binding) -> Binding:
    """Gives a later part the first part's --from, since a short part's logits may all lie in [0, 1] by chance."""
    if first.options.from_ is None:
        return binding
    return binding._replace(request=binding.request.with_default(Options.from_, first.options.from_))
