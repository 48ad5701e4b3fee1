"""An option as a typed record. Its flag, its Python keyword and its validation all come from it."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from enum import Enum, StrEnum, auto
from typing import Generic, NamedTuple, Self, TypeVar, cast, overload

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Setting
from lossctl.core.errors import failure
from lossctl.core.words import joined_names, quoted

T = TypeVar("T")
Default = TypeVar("Default", float, float | None)
WholeDefault = TypeVar("WholeDefault", int, int | None)
Choice = TypeVar("Choice", bound=StrEnum)


class Form(Enum):
    """How an option is written on the command line."""

    FLAG = auto()  # --shift
    SWITCH = auto()  # --header and --no-header
    VALUE = auto()
    REPEATED = auto()
    OPERAND = auto()  # a file, typed values or a column


class Purpose(Enum):
    """What an option bears on. The values are the headings in help."""

    MEANING = "Meaning"
    READING = "Reading"
    SHOWING = "Showing"


class _Expected(Exception):
    """Says what a value should have been."""


class Option(Generic[T]):
    """One option: how it is written, how its value is checked, its default and its help.

    As an attribute of `Options`, it takes that attribute's name. On the class it reads as the option itself, and on an
    instance as its value.
    """

    def __init__(
        self, form: Form, convert: Callable[[object], T], default: T, help: str, metavar: str = "", name: str = ""
    ) -> None:
        self.form, self.default, self.help, self.metavar, self.name = form, default, help, metavar, name
        self.purpose = Purpose.MEANING
        self.choices: Sequence[str] = ()
        self.hidden = False
        self._convert = convert

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @overload
    def __get__(self, options: None, owner: type) -> Self: ...
    @overload
    def __get__(self, options: object, owner: type) -> T: ...
    def __get__(self, options: object, owner: type) -> Self | T:
        """Gives the option on the class. On an instance it gives the default, which any given value shadows."""
        return self if options is None else self.default

    @property
    def flag(self) -> str:
        """The option as it is typed, such as --class-axis."""
        return "--" + self.name.rstrip("_").replace("_", "-")

    @property
    def negated_flag(self) -> str:
        """The flag that turns a switch off, such as --no-header."""
        return "--no-" + self.flag.removeprefix("--")

    @property
    def takes_a_value(self) -> bool:
        return self.form not in (Form.FLAG, Form.SWITCH)

    def to(self, value: T | None) -> Setting:
        """Returns the setting with which a fix gives this option a value or, given None, leaves it out."""
        return Setting(self.name, value)

    def parse(self, value: object) -> T:
        """Converts the text of a flag, or the value of a keyword, and raises a usage error if it is not valid."""
        try:
            if self.choices:
                value = str(value).lower().replace("_", "-")
                if value not in self.choices:
                    raise _Expected("one of " + ", ".join(self.choices))
            return self._convert(value)
        except _Expected as expected:
            raise failure(Code.USAGE, f"{self.flag} must be {expected}, not {quoted(str(value))}") from None

    def but(
        self,
        *,
        name: str = "",
        help: str = "",
        default: T | None = None,
        choices: Sequence[str] = (),
        purpose: Purpose | None = None,
        hidden: bool = False,
    ) -> Self:
        """Returns a copy that differs in the given respects. It is shown in help unless `hidden` is passed."""
        copy = object.__new__(type(self))  # as copy.copy would, with no import at start-up
        vars(copy).update(vars(self))
        copy.name = name or self.name
        copy.help = help or self.help
        copy.choices = choices or self.choices
        copy.purpose = purpose or self.purpose
        copy.hidden = hidden
        copy.default = self.default if default is None else default
        return copy

    def for_reading(self) -> Self:
        """Returns a copy that is marked as bearing on how files are read."""
        return self.but(purpose=Purpose.READING)

    def for_showing(self) -> Self:
        """Returns a copy that is marked as bearing only on what is shown."""
        return self.but(purpose=Purpose.SHOWING)


class Bounds(NamedTuple):
    """The numbers that an option accepts."""

    text: str  # as it follows "must be"
    accepts: Callable[[float], bool]

    def number(self, value: object) -> float:
        """Converts a value to a float within the bounds, or raises _Expected."""
        try:
            number = float(cast(str, value))
        except (TypeError, ValueError, OverflowError, RuntimeError):  # RuntimeError is for a tensor of several values
            number = math.nan
        if math.isnan(number):
            raise _Expected("a number")
        if not self.accepts(number):
            raise _Expected(self.text)
        return number

    def whole_number(self, value: object) -> int:
        """Converts a value to an int within the bounds, or raises _Expected."""
        number = self.number(value)
        if not number.is_integer():
            raise _Expected("a whole number")
        return int(number)


FINITE = Bounds("a finite number", math.isfinite)
POSITIVE = Bounds("above 0", lambda value: 0 < value < math.inf)
NOT_NEGATIVE = Bounds("0 or more", lambda value: 0 <= value < math.inf)
FRACTION = Bounds("from 0 to 1", lambda value: 0 <= value <= 1)


def between(low: int, high: int) -> Bounds:
    """Returns the bounds from `low` to `high`, both included."""
    return Bounds(f"from {low} to {high:,}", lambda value: low <= value <= high)


def flag(help: str, name: str = "") -> Option[bool]:
    """Declares an option that is off unless it is given, such as --shift."""
    return Option(Form.FLAG, convert=bool, default=False, help=help, name=name)


def switch(help: str, default: bool | None = None, name: str = "") -> Option[bool | None]:
    """Declares an option with an opposite, such as --header and --no-header."""
    return Option(Form.SWITCH, bool, default, help, name=name)


def number(help: str, metavar: str, default: Default, bounds: Bounds = FINITE, name: str = "") -> Option[Default]:
    """Declares an option that takes a number."""
    return Option(Form.VALUE, bounds.number, default, help, metavar, name)


def whole_number(
    help: str, metavar: str, default: WholeDefault, bounds: Bounds = FINITE, name: str = ""
) -> Option[WholeDefault]:
    """Declares an option that takes a whole number."""
    return Option(Form.VALUE, bounds.whole_number, default, help, metavar, name)


def _repeated(convert_one: Callable[[object], T], help: str, metavar: str) -> Option[tuple[T, ...]]:
    """Declares an option that may be given several times. As a keyword, it takes one value or a list."""

    def convert(value: object) -> tuple[T, ...]:
        return tuple(map(convert_one, value if isinstance(value, list | tuple) else [value]))

    return Option(Form.REPEATED, convert, (), help, metavar)


def whole_numbers(help: str, metavar: str, bounds: Bounds = FINITE) -> Option[tuple[int, ...]]:
    """Declares a repeatable option that takes a whole number."""
    return _repeated(bounds.whole_number, help, metavar)


def lines(help: str, metavar: str) -> Option[tuple[int | str, ...]]:
    """Declares a repeatable option that takes a line, as N or FILE:N. The file * stands for every file."""

    def convert_one(value: object) -> int | str:
        file, _, number = str(value).rpartition(":")
        if not file:
            return POSITIVE.whole_number(value)
        if file != "*" and not os.path.exists(file):
            raise _Expected("N, or FILE:N for a file that exists")
        return f"{file}:{POSITIVE.whole_number(number)}"

    return _repeated(convert_one, help, metavar)


def text(help: str, metavar: str, name: str = "") -> Option[str | None]:
    """Declares an option that takes any text."""
    return Option(Form.VALUE, _as_text, default=None, help=help, metavar=metavar, name=name)


def choice(help: str, among: type[Choice], metavar: str = "") -> Option[Choice | None]:
    """Declares an option that takes one of the values of an enum."""
    option: Option[Choice | None] = Option(Form.VALUE, lambda value: among(str(value)), None, help, metavar)
    return option.but(choices=list(among))


def names(help: str, metavar: str) -> Option[str | None]:
    """Declares an option that takes names in order. Its value is one text, with commas between the names."""
    return Option(Form.VALUE, _as_names, default=None, help=help, metavar=metavar)


def operand(help: str, metavar: str, name: str = "") -> Option[object]:
    """Declares an option that takes data: a file, typed values, a column or an array."""
    return Option(Form.OPERAND, lambda value: value, default=None, help=help, metavar=metavar, name=name)


def _as_text(value: object) -> str:
    """Converts a keyword's value to text. A tensor or an array with one element stands for that element."""
    item = getattr(value, "item", None)
    if item is None or math.prod(getattr(value, "shape", ())) != 1:
        return str(value)
    scalar = item()
    is_python_float = isinstance(value, float)  # NumPy's float64 is a subclass of float, so it is written like one
    if isinstance(scalar, float) and not is_python_float:  # such as a float32, or a tensor
        return f"{scalar:#.12g}"  # trailing zeros are kept, so that --expect does not take it for a rounded number
    return str(scalar)


def _as_names(value: object) -> str:
    """Joins a list of names, or a mapping between names and positions, into the text that the command line takes."""
    if isinstance(value, str | int | os.PathLike):
        return str(value)
    if isinstance(value, Mapping):
        return joined_names(map(str, _names_by_position(value)))
    is_dict_view = hasattr(value, "mapping")  # dict.keys() counts as a set, but does have an order
    if isinstance(value, Set) and not is_dict_view:
        raise _Expected("a list, since a set has no order")
    if not isinstance(value, Iterable):
        raise _Expected("a list of names")
    return joined_names(map(_as_text, value))


def _names_by_position(mapping: Mapping[object, object]) -> list[object]:
    """Returns the names of {name: position} or {position: name}, in the order of their positions.

    Where both fit, as in {1: 0, 0: 1}, the keys are taken for the names.
    """
    positions = [str(position) for position in range(len(mapping))]  # as text, since JSON's keys are text
    by_value = {str(value): key for key, value in mapping.items()}
    by_key = {str(key): value for key, value in mapping.items()}
    for by_position in (by_value, by_key):
        if by_position.keys() == set(positions):
            return [by_position[position] for position in positions]
    raise _Expected("a list, or a mapping between names and the positions 0, 1, 2…")
