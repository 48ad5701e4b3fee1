"""What a user asked for. A fix is a changed request, so a request can be written back as a command."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

from lossctl.core.arrays import Array
from lossctl.core.diagnostics import Change, failure
from lossctl.core.options import Option
from lossctl.core.words import suggestion
from lossctl.losses import find
from lossctl.losses.record import Loss

_SIDES = {"pred": "label", "label": "pred"}


class Request:
    """A loss, its operands, and the options that were given. `request[name]` falls back on the default."""

    def __init__(self, loss: Loss, operands: tuple[Any, ...], given: Mapping[str, Any]) -> None:
        self.loss = loss
        self.operands = operands
        self.options = {option.name: option for option in loss.all_options()}
        self.given: dict[str, Any] = {}
        for name, value in given.items():
            if name not in self.options:
                raise failure("usage", f"{loss.name} has no option {name!r}{suggestion(name, self.options)}")
            option = self.options[name]
            if value is not None and not (option.kind == "flag" and not value):
                self.given[name] = option.parse(value)
        self._check_combination()
        # What another tool might have done to the predictions. No flag sets these: --expect tries them.
        self.distort: Callable[[Array], Array] | None = None
        self.as_column = False

    def __getitem__(self, name: str) -> Any:
        option = self.options.get(name)
        return self.given.get(name, option.default if option else None)

    @property
    def holds(self) -> str:
        """What the predictions are said to be."""
        return str(self["from_"] or self.loss.inputs[0].holds)

    def array_options(self) -> dict[str, Any]:
        """The given options that are operands themselves, such as --weight."""
        return {name: value for name, value in self.given.items() if self.options[name].kind == "array"}

    def _check_combination(self) -> None:
        conflicts = [
            ("temperature", self.holds != "logits", "--temperature divides logits, and these are not logits"),
            ("normalize", self.holds != "probs", "--normalize rescales probabilities: add --from probs"),
            (
                "one_based",
                "classes" in self.given,
                "--classes already says what the labels are: drop --one-based",
            ),
            ("tolerance", "expect" not in self.given, "--tolerance goes with --expect"),
            (
                "expect",
                self["reduction"] == "none",
                "--expect needs one number, and --reduction none gives many",
            ),
            ("worst", "rows" in self.given, "--rows and --worst both choose the rows to show: give one"),
        ]
        for name, conflict, message in conflicts:
            if name in self.given and conflict:
                raise failure("usage", message)

    def changed(self, change: Change) -> Request:
        """The changed request, without the options that only show things or that its loss does not take."""
        loss = find(change.command) if change.command else self.loss
        takes = {option.name for option in loss.all_options() if option.group != "Showing"}
        takes -= {"force", "strict"}
        if loss.weight_rules() != self.loss.weight_rules():
            takes -= {"weight"}
        given = {name: value for name, value in self.given.items() if name in takes}
        if given.get("reduction") == "batchmean" and loss is not self.loss:
            del given["reduction"]
        operands = self.operands
        if change.swap:
            operands = (*operands[1::-1], *operands[2:])
            given = {_other_side(name): value for name, value in given.items()}
            if "on" in given:
                given["on"] = "=".join(given["on"].split("=")[::-1])
        return Request(loss, operands, {**given, **change.options})

    def args(self) -> list[str] | None:
        """The arguments after `lossctl`, unless an operand is an array in memory."""
        arrays = self.array_options().values()
        if not all(isinstance(operand, str | os.PathLike) for operand in (*self.operands, *arrays)):
            return None
        flags = [arg for name, value in self.given.items() for arg in _flag(self.options[name], value)]
        operands = [os.fspath(operand) for operand in self.operands]
        dashed = any(text[:1] == "-" and text[1:2] not in "0123456789." for text in operands)
        return [self.loss.name, *flags, "--", *operands] if dashed else [self.loss.name, *operands, *flags]

    def call(self, function: str) -> str:
        """The same request in Python, with the operands by name."""
        names = [self.loss.variable(spec, self.holds) for spec in self.loss.inputs]
        if len(self.operands) < len(names):
            names = ["data"]
        keywords = [f"{name}={_keyword(self.options[name], value)}" for name, value in self.given.items()]
        return f"lossctl.{function}({', '.join([repr(self.loss.name), *names, *keywords])})"


def _other_side(name: str) -> str:
    side, underscore, rest = name.partition("_")
    return name if name == "label_smoothing" else _SIDES.get(side, side) + underscore + rest


def _flag(option: Option, value: Any) -> list[str]:
    if option.kind in ("flag", "switch"):
        return [option.flag if value else "--no" + option.flag[1:]]
    args = []
    for text in map(str, value if option.repeatable else [value]):
        looks_like_a_flag = text.startswith("-") and option.kind != "int"
        args += [f"{option.flag}={text}"] if looks_like_a_flag else [option.flag, text]
    return args


def _keyword(option: Option, value: Any) -> str:
    if option.kind == "array" and not isinstance(value, str):
        return option.name
    return repr(value[0] if option.repeatable and len(value) == 1 else value)
