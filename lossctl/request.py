"""What a user asked for. A fix is a changed request, so a request can be written back as a command."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from typing import NamedTuple, TypeVar

from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Change, Setting
from lossctl.core.errors import failure
from lossctl.core.option import Form, Option, Purpose
from lossctl.core.options import READING_OPTIONS, AnyOption, Options, Reduce, Side, one_sided
from lossctl.core.roles import Role, Scale
from lossctl.core.words import suggestion
from lossctl.losses import find
from lossctl.losses.record import Loss
from lossctl.losses.reductions import Reduction

T = TypeVar("T")
_PAIRED_OPTIONS = [
    (Options.pred, Options.label),
    *((one_sided(option, Side.PRED), one_sided(option, Side.LABEL)) for option in READING_OPTIONS),
]
# When the operands are swapped, --pred-header becomes --label-header, and so on.
_OTHER_SIDE = {pred.name: label.name for pred, label in _PAIRED_OPTIONS}
_OTHER_SIDE |= {label.name: pred.name for pred, label in _PAIRED_OPTIONS}


class Request(NamedTuple):
    """A loss, its operands and its options, whether they came from the command line or from Python."""

    loss: Loss
    operands: tuple[object, ...]  # paths, typed values, or objects from Python
    options: Options
    # What another tool might have done to the predictions. No flag sets these: --expect tries them.
    distort: Callable[[Array], Array] | None = None
    as_column: bool = False
    paired: bool = False  # with another model's rows, in the same pass
    is_part: bool = False  # its files are only some of those that the user named
    shared_keys: tuple[str, ...] = ()  # the columns to read beside the predictions, to compare with that model's

    @classmethod
    def of(cls, loss: Loss, operands: tuple[object, ...], given: Mapping[str, object]) -> Request:
        """Builds a request from flags or keywords, and refuses any that is unknown, invalid or in conflict."""
        declared = loss.all_options()
        names = [option.name for option in declared]
        for name in given:
            if name not in names:
                raise failure(Code.USAGE, f"{loss.name} has no option {name!r}{suggestion(name, names)}")
        request = cls(loss, operands, Options(declared, given))
        _require_no_conflict(request)
        return request

    @property
    def scale(self) -> Scale | None:
        """What the predictions are said to be, if they are a classifier's."""
        return self.options.from_ or self.loss.scale

    @property
    def axis(self) -> int | None:
        """The axis that the user named: the class axis or, with ctc's --batch-first, the batch axis."""
        return 0 if self.options.batch_first else self.options.class_axis

    @property
    def reduction(self) -> Reduction | None:
        """The record of the chosen reduction, or None for a filter, which has none."""
        return next((reduction for reduction in self.loss.reductions if reduction.name is self.options.reduction), None)

    @property
    def has_one_number(self) -> bool:
        """Whether the result is a number, and not an array."""
        return not self.loss.is_filter and self.options.reduction is not Reduce.NONE

    def weights(self) -> dict[Role, object]:
        """Returns the operands that were given as options, such as --weight and --mask."""
        declared = self.options.declared
        return {Role(name): value for name, value in self.options.given.items() if declared[name].form is Form.OPERAND}

    def optional_operands(self) -> dict[Role, object]:
        """Returns the operands that follow the loss's own inputs, as ctc's lengths do."""
        return dict(zip((spec.role for spec in self.loss.optional), self.operands[len(self.loss.inputs) :]))

    def with_operands(self, operands: Iterable[object], weights: Mapping[Role, object]) -> Request:
        """Returns the same request with other operands and weights, such as one file of several."""
        if not weights:  # the options then need not be parsed again
            return self._replace(operands=tuple(operands))
        given = self.options.given | {role.value: weight for role, weight in weights.items()}
        return self._replace(operands=tuple(operands), options=Options(self.options.declared.values(), given))

    def as_loss(self, loss: Loss, settings: Iterable[Setting] = ()) -> Request:
        """Returns the same request with another form of its loss, and these settings. A setting of None removes one."""
        changes = dict(settings)
        if loss is self.loss and not changes:
            return self
        declared = self.options.declared | {option.name: option for option in loss.all_options()}
        return self._replace(loss=loss, options=Options(declared.values(), self.options.given | changes))

    def with_settings(self, settings: Iterable[Setting]) -> Request:
        return self.as_loss(self.loss, settings)

    def with_default(self, option: Option[T], value: T) -> Request:
        """Returns the same request, where the option has this value unless the user gave it."""
        declared = self.options.declared | {option.name: self.options.declared[option.name].but(default=value)}
        return self._replace(options=Options(declared.values(), self.options.given))

    def changed(self, change: Change) -> Request:
        """Returns the request that a fix proposes."""
        loss = self.loss  # it keeps the name that the user typed, unless the fix is another loss
        if change.loss is not None and change.loss != loss.own_name:
            loss = find(change.loss)
        given = self._options_that_carry_over(loss)
        operands: tuple[object, ...] = change.operands or self.operands
        if change.swap:
            operands = (*reversed(operands[:2]), *operands[2:])
            given = {_OTHER_SIDE.get(name, name): value for name, value in given.items()}  # each follows its operand
            if self.options.on:  # it may name a column of each file, and then id=key becomes key=id
                given[Options.on.name] = "=".join(reversed(self.options.on.split("=")))
        given |= dict(change.settings)  # where a setting of None removes its option
        return Request.of(loss, operands, {name: value for name, value in given.items() if value is not None})

    def _options_that_carry_over(self, loss: Loss) -> dict[str, object]:
        """Returns the given options that mean the same to `loss`, less --force, --strict and those for display."""
        kept = {option.name for option in loss.all_options() if option.purpose is not Purpose.SHOWING}
        kept -= {Options.force.name, Options.strict.name}
        if loss.weight_rules() != self.loss.weight_rules():  # ce weights each class, for instance, and bce each value
            kept.discard(Options.weight.name)
        if self.options.reduction not in [reduction.name for reduction in loss.reductions]:
            kept.discard(Options.reduction.name)
        return {name: value for name, value in self.options.given.items() if name in kept}

    def args(self) -> list[str] | None:
        """Returns the arguments after `lossctl` that make this request, or None if an operand is an array in memory."""
        if not all(isinstance(operand, str | os.PathLike) for operand in (*self.operands, *self.weights().values())):
            return None
        declared = self.options.declared
        flags = [arg for name, value in self.options.given.items() for arg in _as_flag(declared[name], value)]
        operands = [os.fspath(operand) for operand in self.operands if isinstance(operand, str | os.PathLike)]
        if any(map(_looks_like_a_flag, operands)):
            return [self.loss.name, *flags, "--", *operands]
        return [self.loss.name, *operands, *flags]

    def call(self, function: str, operands: str | None = None) -> str:
        """Returns the request as a call of `lossctl.<function>`. `operands` replaces the usual names of variables."""
        variables = [self.loss.variable(spec.role, self.scale) for spec in self.loss.inputs]
        if len(self.operands) < len(variables):  # one table or mapping holds them all
            variables = ["data"]
        else:
            variables += self.optional_operands()
        declared = self.options.declared
        keywords = [f"{name}={_as_keyword(declared[name], value)}" for name, value in self.options.given.items()]
        arguments = [repr(self.loss.name), operands or ", ".join(variables), *keywords]
        return f"lossctl.{function}({', '.join(arguments)})"


def _require_no_conflict(request: Request) -> None:
    """Raises a usage error if an option contradicts another, or would have no effect."""
    options = request.options
    if options.has(Options.temperature) and request.scale is not Scale.LOGITS:
        raise failure(Code.USAGE, "--temperature applies to logits, and these predictions are not logits")
    if options.has(Options.normalize) and request.scale is not Scale.PROBS:
        raise failure(Code.USAGE, "--normalize applies to probabilities; add --from probs")
    if options.has(Options.one_based) and options.has(Options.classes):
        raise failure(Code.USAGE, "--classes already says what the labels are; leave out --one-based")
    if options.has(Options.tolerance) and not options.has(Options.expect):
        raise failure(Code.USAGE, "--tolerance has no effect without --expect")
    for option in (Options.expect, Options.min, Options.max):
        if options.has(option) and options.reduction is Reduce.NONE:
            raise failure(Code.USAGE, f"{option.flag} needs one number, and --reduction none gives many")
    if options.has(Options.worst) and options.has(Options.rows):
        raise failure(Code.USAGE, "--rows and --worst both choose the rows to show; give only one")


def _looks_like_a_flag(text: str) -> bool:
    """Tells whether an operand would be taken for an option. A lone dash and a negative number would not."""
    return text.startswith("-") and text != "-" and text[1] not in "0123456789."


def _as_flag(option: AnyOption, value: object) -> list[str]:
    """Returns the arguments that give an option this value on the command line."""
    if not option.takes_a_value:
        return [option.flag if value else option.negated_flag]
    values = value if isinstance(value, tuple) else (value,)
    args = []
    for item in values:
        could_pass_for_an_option = str(item).startswith("-") and not isinstance(item, int)
        if could_pass_for_an_option:
            args.append(f"{option.flag}={item}")
        else:
            args += [option.flag, str(item)]
    return args


def _as_keyword(option: AnyOption, value: object) -> str:
    """Returns an option's value as Python source. An array is written as a variable with the option's name."""
    if option.form is Form.OPERAND and not isinstance(value, str):
        return option.name
    if isinstance(value, tuple) and len(value) == 1:
        return repr(value[0])
    return repr(value.value if isinstance(value, Enum) else value)
