"""What `diff` was asked, and the request for each model: the models are files, or the columns of one table."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.options import AnyOption, Options, Reduce
from lossctl.core.roles import Role
from lossctl.core.words import joined_names, listed
from lossctl.losses.record import Loss
from lossctl.pipeline.evaluate import first_bindings
from lossctl.read.cells import split_names
from lossctl.read.source import Sources
from lossctl.request import Request

_COLUMN_NAME = r"[^\W\d][\w -]*"  # a letter, and then letters, digits, spaces and hyphens


class DiffRequest(NamedTuple):
    """A loss, several models, and the options that apply to them all."""

    loss: Loss
    models: Sequence[object]  # one operand for each, or one table whose columns --pred names
    labels: object  # None where each model holds its own
    given: Mapping[str, object]

    @classmethod
    def of(cls, loss: Loss, models: Sequence[object], labels: object, given: Mapping[str, object]) -> DiffRequest:
        """Returns the request for what was typed, or raises a usage error. `TABLE a b` means `TABLE --pred a,b`."""
        _require_usable(loss, labels, given)
        is_table_and_columns = len(models) > 2 and all(map(_is_a_column_name, models[1:]))
        if is_table_and_columns and Options.pred.name not in given:
            return cls(loss, models[:1], labels, {**given, Options.pred.name: joined_names(map(str, models[1:]))})
        return cls(loss, models, labels, given)

    @property
    def is_one_table(self) -> bool:
        return len(self.models) == 1

    @property
    def worst(self) -> int:
        """How many of the rows that gained and lost most are to be listed."""
        typed = self.given.get(Options.worst.name)
        return 0 if typed is None else Options.worst.parse(typed) or 0

    def with_option(self, option: AnyOption, value: object) -> DiffRequest:
        return self._replace(given={**self.given, option.name: value})

    def with_settings_of(self, changed: Request) -> DiffRequest:
        return self._replace(loss=changed.loss, given=changed.options.given)

    def by_model(self, sources: Sources) -> list[tuple[str, Request]]:
        """Returns each model's name, and the request for its loss alone. It raises unless there are two or more."""
        if len(self.models) > 1:
            models = [(_name_of(model, number), self.request_for(model)) for number, model in enumerate(self.models, 1)]
        elif not self.models:
            models = []
        elif self.given.get(Options.pred.name) is None:
            models = _detect_models(self.first_request(), sources)
        else:
            columns = _named_model_columns(self.first_request(), sources)
            models = [(name, self.with_option(Options.pred, joined_names([name])).first_request()) for name in columns]
        if len(models) < 2:
            message = "diff takes two or more models: files, or the columns of one table, as in --pred a,b"
            raise failure(Code.USAGE, message)
        return models

    def request_for(self, model: object) -> Request:
        """Returns the request for one operand's own loss. It has no --worst, since `diff` lists those rows itself."""
        operands = (model,) if self.labels is None else (model, self.labels)
        given = {name: value for name, value in self.given.items() if name != Options.worst.name}
        return Request.of(self.loss, operands, given)._replace(paired=True)

    def first_request(self) -> Request:
        return self.request_for(self.models[0])


def _require_usable(loss: Loss, labels: object, given: Mapping[str, object]) -> None:
    """Raises a usage error for a loss or an option that `diff` cannot take."""
    if loss.is_filter:
        raise failure(Code.USAGE, f"diff needs a loss, and {loss.name} only transforms values")
    if loss.metric:
        message = f"diff compares models row by row, so it needs a loss such as logloss or mse, and not {loss.name}"
        raise failure(Code.USAGE, f"{message}; `lossctl {loss.name} FILE` gives each model's {loss.name}")
    if len(loss.inputs) > 2 and labels is not None:
        raise failure(Code.USAGE, f"for {loss.name}, each model's file must hold all its inputs")
    for option in (Options.grad, Options.expect, Options.tolerance, Options.rows, Options.min, Options.max):
        if given.get(option.name) is not None:
            raise failure(Code.USAGE, f"diff does not take {option.flag}")
    if given.get(Options.reduction.name) == Reduce.NONE:
        raise failure(Code.USAGE, "diff does not take --reduction none")


def _is_a_column_name(operand: object) -> bool:
    return isinstance(operand, str) and re.fullmatch(_COLUMN_NAME, operand) is not None and not os.path.exists(operand)


def _name_of(model: object, number: int) -> str:
    return os.fspath(model) if isinstance(model, str | os.PathLike) else f"model {number}"


def _detect_models(table: Request, sources: Sources) -> list[tuple[str, Request]]:
    """Returns the name and the request of each model that binding finds in a table."""
    with Sources(pipes_from=sources) as preview_sources:
        models = [binding.model for binding in first_bindings(table, preview_sources, several=True)]
    targets = list(dict.fromkeys(model.labels for model in models))
    if len(targets) > 1:
        message = f"diff compares the models of one target; choose among {listed(targets)} with --label"
        raise failure(Code.USAGE, message)
    return [(model.name, table.with_settings(model.settings)) for model in models]


def _named_model_columns(request: Request, sources: Sources) -> list[str]:
    """Returns the names of the columns that --pred chooses. Each of them is one model."""
    from lossctl.bind.files import files_of
    from lossctl.bind.operands import open_containers
    from lossctl.bind.selectors import select

    names = split_names(request.options.pred or "")
    if len(names) != 1:
        return names
    # One name may stand for several columns, as model_* does. The first file's header tells which.
    first_part = request._replace(operands=tuple(files_of(spec)[0] for spec in request.operands))
    table = open_containers(first_part, sources)[Role.PRED]
    return [table.names[position] for position in select(table, names[0], Options.pred.flag)]
