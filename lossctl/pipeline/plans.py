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
        self._queues: list[deque[Plan]] = []  # for each model, the plans that it has yet to take
        self._models_done_with_file: Counter[str] = Counter()

    def first(self) -> list[Plan]:
        """Returns each model's plan for the first part. It is for callers that have not begun the pass."""
        if not self._queues:
            self._queue_next_part()
        return [queue[0] for queue in self._queues]

    def first_bindings(self) -> list[Binding]:
        """Returns the columns that each model would read from the first part, in place of running the pass."""
        part = next(self._noting_stacked_models(parts_of(self.request, self.sources)))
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

        def may_join() -> bool:
            """Tells whether later files may be read as one part. Not if rows are shown, since each names its file."""
            rows_are_shown = self.wanted.ids
            return not rows_are_shown and all(plan.may_join_files for plan in first_plans)  # which are made by then

        parts = self._noting_stacked_models(parts_of(self.request, self.sources, may_join))
        by_part = self._plans_from_parts(parts)
        first_plans = next(by_part)
        yield first_plans
        for plans in by_part:
            is_second_part = plans[0].part_number == 1 and first_plans[0].part_number == 0
            models_are_stacked = self.wanted.row_choices != ((),)  # that default is one choice, of all the rows
            if is_second_part and not models_are_stacked:
                self.findings.add(two_models_as_parts(first_plans[0], plans[0]))
            yield plans

    def _noting_stacked_models(self, parts: Iterator[Part]) -> Iterator[Part]:
        """Yields the parts, after looking in the first for several models' rows, told apart by a column of their names.

        It records each model's rows in `wanted`. Where --pred has chosen among them, only its columns are passed on.
        """
        first = next(parts)
        table, pred = first.request.operands[0], self.request.options.pred
        # Such a table has a header, and at least three columns: the model, its prediction and the label.
        if isinstance(table, Container) and table.named and len(table.fields) > 2 and self.request.loss.labels:
            from lossctl.bind.model_rows import row_choices

            pred, choices = row_choices(self.request, table, self.sources)
            self.wanted = self.wanted._replace(row_choices=tuple(choices))
        if isinstance(table, Container) and len(first.request.operands) == 1:
            self._resample(table)
        settings = [] if pred == self.request.options.pred else [Options.pred.to(pred)]
        for part in chain([first], parts):
            yield part._replace(request=part.request.with_settings(settings))

    def _resample(self, table: Container) -> None:
        """Notes a better sample of a sorted table, for the scores that tell their task from the values."""
        if self.request.loss.follows_sklearn:
            from lossctl.bind.resample import resampled_fields

            self.wanted = self.wanted._replace(resampled={table: resampled_fields(self.request, table, self.sources)})

    def _plans_from_parts(self, parts: Iterable[Part]) -> Iterator[list[Plan]]:
        """Yields each model's plan for each part. Later parts are read as the first was, and must agree with it."""
        first_plans: list[Plan] = []
        for part in parts:
            if first_plans:
                bindings = self._bind_later_part(part.request, first_plans)
            else:
                bindings = self._bind_first_part(part.request)
            plans = self._plans_for_part(part, bindings)
            first_plans = first_plans or plans
            _require_as_many_models(first_plans, plans, part)
            for first_plan, plan in zip(first_plans, plans):
                require_alike(first_plan, plan)
            yield plans

    def _bind_first_part(self, request: Request) -> list[Binding]:
        """Chooses each model's columns. For a scorecard, it also tells whether they hold probabilities or logits."""
        bindings = bind(request, self.sources, self.findings, self.wanted)
        if not request.loss.is_scorecard:
            return bindings
        from lossctl.bind.scorecard import with_scale_by_values

        return list(map(with_scale_by_values, bindings))

    def _bind_later_part(self, request: Request, first_plans: list[Plan]) -> list[Binding]:
        """Binds a later part with the choices that were made for the first: the columns, the loss and the scale."""
        earlier: list[Chosen] = [plan.binding.chosen for plan in first_plans if plan.binding.chosen]
        # Arrays have no chosen columns, so their later parts take the form of the loss from the first.
        if not earlier and request.loss.of_one_column:
            request = request.as_loss(first_plans[0].loss, [Options.positive.to(first_plans[0].options.positive)])
        # Models that are stacked in rows share their columns, so each choice of columns is passed once.
        earlier_columns = earlier[:: len(self.wanted.row_choices)]
        bindings = bind(request, self.sources, self.findings, self.wanted, earlier_columns)
        infers_the_scale = request.loss.metric or request.loss.is_scorecard
        if infers_the_scale and len(bindings) == len(first_plans):  # the caller reports any other number of models
            return [_with_scale_of_first_part(plan, binding) for plan, binding in zip(first_plans, bindings)]
        return bindings

    def _plans_for_part(self, part: Part, bindings: Sequence[Binding]) -> list[Plan]:
        """Returns each model's plan. If one model needs the table copied before the pass, all read that copy."""
        plans = [self._plan(part, binding) for binding in bindings]
        streamed = [plan for binding, plan in zip(bindings, plans) if binding.has_streams]
        if len(plans) == 1 or all(plan.binding.has_streams for plan in streamed):  # planning has copied no stream
            return plans
        return [self._plan(part, binding.materialized()) for binding in bindings]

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
