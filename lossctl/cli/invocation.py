"""A command line, once it has been split into operands and options."""

import os
import re
from typing import NamedTuple, TypeVar

from lossctl.core.option import Option

T = TypeVar("T")
NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"


class Invocation(NamedTuple):
    """A parsed command line. The values are still text: the request validates them, as it does Python's keywords."""

    operands: tuple[str, ...]
    given: dict[str, object]
    args: list[str]  # all that was typed after the command's name
    names_operands: bool = False  # flags such as --actual said which operand is which

    def take(self, option: Option[T]) -> T:
        """Removes one of the command's own options from the given ones, and returns its value or its default."""
        if option.name not in self.given:
            return option.default
        return option.parse(self.given.pop(option.name))


def is_a_number(arg: str) -> bool:
    return re.fullmatch(NUMBER, arg) is not None


def with_lists_rejoined(args: list[str]) -> list[str]:
    """Joins the pieces of a list that was typed without quotes, such as [1, 2], which the shell split at its spaces."""
    joined: list[str] = []
    for arg in args:
        if joined and _is_unfinished_list(joined[-1]) and not arg.startswith("--"):
            joined[-1] += f" {arg}"
        else:
            joined.append(arg)
    return joined


def _is_unfinished_list(arg: str) -> bool:
    """Tells whether an argument has a bracket still open, or is numbers that end in a comma."""
    is_open = arg.startswith("[") and arg.count("[") > arg.count("]")
    ends_in_a_comma = arg.endswith(",") and re.fullmatch(r"[-+.\d][-+.\de, ]*", arg) is not None
    return (is_open or ends_in_a_comma) and not os.path.exists(arg)
