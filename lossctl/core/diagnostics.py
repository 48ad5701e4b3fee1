"""What lossctl has to say about an input, as data."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

Level = Literal["error", "warning", "note"]

# These exit with 2: the data never got as far as a check.
_UNUSABLE = {"usage", "unreadable", "bad-cell", "too-large", "unwritable"}


class Change(NamedTuple):
    """How a request should differ. An option set to None is removed."""

    options: Mapping[str, Any]
    command: str | None = None
    swap: bool = False


class Fix(NamedTuple):
    """A way out. Checks give `text` and `change`; the rest comes from running the changed request."""

    text: str
    change: Change | None = None
    args: list[str] | None = None
    call: str | None = None
    value: Any = None
    pytorch: str | None = None


def fix(text: str, command: str | None = None, **options: Any) -> Fix:
    return Fix(text, Change(options, command))


class Diagnostic(NamedTuple):
    code: str
    message: str
    fixes: tuple[Fix, ...] = ()
    level: Level = "error"
    details: tuple[tuple[str, str], ...] = ()
    forceable: bool = False  # PyTorch gives an answer here, so --force does too


def note(code: str, message: str, *fixes: Fix) -> Diagnostic:
    return Diagnostic(code, message, fixes, "note")


def warning(code: str, message: str, *fixes: Fix) -> Diagnostic:
    return Diagnostic(code, message, fixes, "warning")


def overridable_error(code: str, message: str, *fixes: Fix) -> Diagnostic:
    """An error that --force overrides."""
    return Diagnostic(code, message, fixes, forceable=True)


class LossError(ValueError):
    """The input has no trustworthy loss. `diagnostics` says why, and what to change."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = list(diagnostics)
        self.loss: str | None = None
        self.reduction: str | None = None
        self.shapes: dict[str, Any] = {}

    @property
    def cause(self) -> Diagnostic:
        return next(found for found in self.diagnostics if found.level == "error")

    @property
    def exit_code(self) -> int:
        return 2 if self.cause.code in _UNUSABLE else 1

    def __str__(self) -> str:
        from lossctl.core.messages import as_python

        return "\n".join(as_python(found) for found in self.diagnostics if found.level != "note")


class LossWarning(UserWarning):
    """The loss was computed, but the input looks mistaken."""


def failure(code: str, message: str, *fixes: Fix) -> LossError:
    return LossError(Diagnostic(code, message, fixes))


class Findings(list[Diagnostic]):
    """The diagnostics of one run. The first error ends it, so that its echoes are never reported."""

    def __init__(self, force: bool) -> None:
        super().__init__()
        self.force = force

    def add(self, found: Diagnostic | None) -> None:
        if found is None or found in self:
            return
        if found.level == "error":
            if not (self.force and found.forceable):
                raise LossError(found)
            found = found._replace(level="warning")
        self.append(found)
