"""Finds the models in a request's operands, and in them everything that the loss needs for each."""

from collections.abc import Sequence

from lossctl.bind.binding import Binding, Chosen, Model, RowMetadata, Wanted
from lossctl.bind.classes import Classes, find_classes
from lossctl.bind.operands import log_probs_column, open_containers
from lossctl.bind.scores import has_one_column
from lossctl.core.errors import Findings
from lossctl.core.options import By, Options
from lossctl.core.roles import Role
from lossctl.losses.record import Loss
from lossctl.read.container import Container, FieldSelection
from lossctl.read.source import Sources
from lossctl.request import Request


def bind(
    request: Request, sources: Sources, findings: Findings, wanted: Wanted, earlier: Sequence[Chosen] = ()
) -> list[Binding]:
    """Returns a binding for each model. `earlier` is what was chosen in the first part of the input."""
    containers = open_containers(request, sources)
    if column := log_probs_column(request, containers[Role.PRED]):
        request, containers = _of_log_probs(request, containers[Role.PRED], column)
    if request.loss.metric:
        request = _in_the_metrics_form(request, containers)
    elif request.loss.of_one_column:
        request = request._replace(loss=_form_by_width(request.loss, containers))
    if not _may_need_columns(request) and all(map(_is_an_array, containers.values())):
        return [_bind_arrays(request, containers)]
    from lossctl.bind.table_models import bind_tables
    from lossctl.bind.tables import Tables

    return bind_tables(Tables(request, containers, sources, wanted), findings, earlier)


def _form_by_width(loss: Loss, containers: dict[Role, Container]) -> Loss:
    """Returns a loss such as logloss in its form for one column or for several. For a table it leaves that open."""
    assert loss.of_one_column is not None
    is_one_column = has_one_column(containers[Role.PRED], containers[Role.LABELS])
    if is_one_column is None:
        return loss
    return loss.of_one_column if is_one_column else loss._replace(of_one_column=None)


def _in_the_metrics_form(request: Request, containers: dict[Role, Container]) -> Request:
    """Settles a metric's form where each operand is one array. In a table, that follows from each model's columns."""
    from lossctl.bind.metrics import Glimpse, form_for

    pred, labels = containers[Role.PRED], containers[Role.LABELS]
    if not (_is_an_array(pred) and len(labels.fields) == 1):
        return request
    one_column = bool(has_one_column(pred, labels))
    return request.as_loss(*form_for(request, Glimpse.of(pred, 0), Glimpse.of(labels, 0), one_column))


def _of_log_probs(request: Request, container: Container, column: str) -> tuple[Request, dict[Role, Container]]:
    """Returns the request and the containers for a column of each token's log-probability, which needs no labels.

    That column is given as the labels too.
    """
    assert request.loss.of_log_probs is not None
    if column in container.list_lengths():
        from lossctl.read.sequences import Sequences

        container = Sequences(container, [column])
    both = [Options.pred.to(column), Options.label.to(column)]
    return request.as_loss(request.loss.of_log_probs, both), dict.fromkeys((Role.PRED, Role.LABELS), container)


def _may_need_columns(request: Request) -> bool:
    """Says whether the request has an option or a further input that only the rules for tables can bind."""
    options = request.options
    by_option = options.pred or options.label or options.on or options.classes or options.by not in (None, *By)
    return bool(by_option or request.weights() or request.optional_operands() or request.loss.is_scorecard)


def _is_an_array(container: Container) -> bool:
    return container.names == [""] and container.index is None and container.fields[0].numeric


def _bind_arrays(request: Request, containers: dict[Role, Container]) -> Binding:
    """Binds operands that are one array each. There is nothing to choose, so the rules for tables are not loaded."""
    labels = containers.get(Role.LABELS)
    classes = find_classes(request, (), labels.fields[0], ()) if labels else Classes()
    operands = {
        role: container.open([FieldSelection((0,), vocabulary=classes.vocabulary if container is labels else None)])[0]
        for role, container in containers.items()
    }
    model = Model(containers[Role.PRED].name, labels.name if labels else "")
    return Binding(request, model, operands, RowMetadata(), classes, list(containers.values()))
