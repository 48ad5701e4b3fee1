"""The tables of one part of the input, with what the options say about their columns."""

from functools import cached_property

from lossctl.bind import keys, sequences
from lossctl.bind.binding import Wanted
from lossctl.bind.classes import Classes
from lossctl.bind.columns import Columns
from lossctl.bind.selected import (
    fields_of,
    group_column,
    other_operands,
    select_row_masks,
)
from lossctl.bind.task import Task
from lossctl.bind.twin_tables import same_columns
from lossctl.core.options import Options
from lossctl.core.roles import Role
from lossctl.losses.record import Rule
from lossctl.read.container import Container
from lossctl.read.operand import Operand
from lossctl.read.source import Sources
from lossctl.request import Request


class Tables:
    """Holds the opened inputs, and the `Task` of finding the models among the columns that have no other job.

    The predictions and the labels may be in one container. `other_columns` and `other_files` have the loss's further
    inputs and its weights, by role. `join_keys` has the columns that --on names in each container.
    """

    def __init__(self, request: Request, containers: dict[Role, Container], sources: Sources, wanted: Wanted) -> None:
        self.wanted = wanted
        self.containers = keys.with_keys_as_rows(sequences.flattened(containers))
        self.pred_container = self.containers[Role.PRED]
        self.label_container = self.containers.get(Role.LABELS, self.pred_container)
        keys.add_indexes(self.containers.values(), joining=request.options.on is not None)
        self.shared_keys = keys.shared_with_models(request, self.pred_container)

        self.other_columns, self.other_files = other_operands(request, sources, self.containers)
        row_weights = [self.other_files[role] for role in (Role.SAMPLE_WEIGHT, Role.MASK) if role in self.other_files]
        self.join_keys = keys.join_keys(request, self.pred_container, self.label_container, row_weights)
        self._named_weights: dict[Role, Operand] = {}

        self.columns = self._sort_columns(request)
        self.task = Task(request, self.columns[self.pred_container], self.columns[self.label_container], wanted.amounts)

    def _sort_columns(self, request: Request) -> dict[Container, Columns]:
        """Sorts the columns of the predictions' and the labels' containers, apart from those with another job."""
        taken = list(self.other_columns.values())
        if group := group_column(request, self.containers):
            taken.append(group)
        taken += select_row_masks(self.pred_container, self.wanted.row_choices[0]).values()  # the same for each choice
        columns = {}
        for container in dict.fromkeys((self.pred_container, self.label_container)):
            key, resampled = self.join_keys.get(container, ()), self.wanted.resampled.get(container, {})
            columns[container] = Columns(container, key, fields_of(container, taken), resampled)
        return columns

    @cached_property
    def other_targets(self) -> list[int]:
        """The columns that two tables share and that would be scored, had --pred or --label not chosen others."""
        task = self.task
        if not (task.given_pred or task.given_labels):
            return []
        without_a_choice = task.request.as_loss(task.loss, [Options.pred.to(None), Options.label.to(None)])
        return list(same_columns(task.for_request(without_a_choice)))

    def named_weights(self, request: Request, classes: Classes) -> dict[Role, Operand]:
        """Returns the weights whose files list them by their classes' names. Each is read once, for all the models."""
        rules = request.loss.weight_rules()
        for role, container in self.other_files.items():
            if role not in self._named_weights and rules.get(role) in (Rule.CLASSES, Rule.TRAILING):
                from lossctl.bind.weights import weights_by_name

                are_for_classes = rules[role] is Rule.CLASSES
                if weights := weights_by_name(container, classes, request.options.one_based, are_for_classes):
                    self._named_weights[role] = weights
        return self._named_weights
