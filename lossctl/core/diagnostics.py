"""What lossctl has to say about an input, as data."""

from typing import Literal, NamedTuple

from lossctl.core.codes import Code
from lossctl.core.place import Place

Level = Literal["error", "warning", "note"]
FixValue = float | list[object] | None


class Setting(NamedTuple):
    """A new value for an option, made by `Option.to`. None removes the option."""

    name: str
    value: object


class Change(NamedTuple):
    """How a request should differ: in its options, its loss, the order of its operands, or the operands themselves."""

    settings: tuple[Setting, ...] = ()
    loss: str | None = None
    swap: bool = False
    operands: tuple[str, ...] | None = None


class Fix(NamedTuple):
    """A way to mend a problem. Checks give `text` and `change`; the rest comes from running the changed request."""

    text: str
    change: Change | None = None
    args: list[str] | None = None
    call: str | None = None
    value: FixValue = None
    pytorch: str | None = None


def fix(text: str, *settings: Setting, loss: str | None = None) -> Fix:
    """Returns a fix that runs the same request with other settings, or with another loss."""
    return Fix(text, Change(settings, loss))


class Diagnostic(NamedTuple):
    """An error, a warning or a note about the input, with the ways to mend it."""

    code: Code
    message: str
    fixes: tuple[Fix, ...] = ()
    level: Level = "error"
    details: tuple[tuple[str, str], ...] = ()
    forceable: bool = False  # PyTorch gives an answer here, so --force does too
    place: Place | None = None  # of the first value or row that it is about
    cause: Place | None = None  # in a running script, the line to change
    is_shown_in_pipes: bool = False  # a note without which a bare number could mislead

    def at(self, place: Place) -> "Diagnostic":
        """Returns a copy that says where in the input the problem is."""
        return self._replace(place=place)


def note(code: Code, message: str, *fixes: Fix) -> Diagnostic:
    """Returns a remark on a result that is right."""
    return Diagnostic(code, message, fixes, "note")


def warning(code: Code, message: str, *fixes: Fix) -> Diagnostic:
    """Returns a suspicion, which does not stop the run unless --strict is given."""
    return Diagnostic(code, message, fixes, "warning")


def overridable_error(code: Code, message: str, *fixes: Fix) -> Diagnostic:
    """Returns an error that --force turns into a warning."""
    return Diagnostic(code, message, fixes, forceable=True)


def error(code: Code, message: str, *fixes: Fix) -> Diagnostic:
    """Returns an error that stops the run, even with --force."""
    return Diagnostic(code, message, fixes)
