"""How a run ends when the input has no trustworthy loss."""

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix

# These exit with 2: the data never got as far as a check.
_UNUSABLE = {Code.USAGE, Code.UNREADABLE, Code.BAD_CELL, Code.TOO_LARGE, Code.UNWRITABLE}


class LossError(ValueError):
    """The input has no trustworthy loss. `diagnostics` says why, and what to change."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        """Keeps the diagnostics. Callers further up add the loss, the reduction and the shapes, if they know them."""
        super().__init__(*diagnostics)
        self.diagnostics = list(diagnostics)
        self.loss: str | None = None
        self.reduction: str | None = None
        self.shapes: dict[str, tuple[int | None, ...]] = {}

    @property
    def cause(self) -> Diagnostic:
        """The first error among the diagnostics, which is the one that ended the run."""
        return next(diagnostic for diagnostic in self.diagnostics if diagnostic.level == "error")

    @property
    def exit_code(self) -> int:
        """The exit status: 1 if a check found a mistake, and 2 if the command or the input was unusable."""
        return 2 if self.cause.code in _UNUSABLE else 1

    def __str__(self) -> str:
        from lossctl.core.messages import as_text

        return "\n".join(
            as_text(diagnostic, python=True) for diagnostic in self.diagnostics if diagnostic.level != "note"
        )


class NoLabels(LossError):
    """An operand that should hold its labels too has only predictions."""


class LossWarning(UserWarning):
    """The loss was computed, but the input looks mistaken."""


def failure(code: Code, message: str, *fixes: Fix) -> LossError:
    """Returns a LossError with one error in it, for the caller to raise."""
    return LossError(Diagnostic(code, message, fixes))


class Findings(list[Diagnostic]):
    """The diagnostics of one run. The first error ends it, so that its knock-on errors are never reported."""

    def __init__(self, force: bool) -> None:
        super().__init__()
        self.force = force

    def add(self, diagnostic: Diagnostic | None) -> None:
        """Raises LossError if the diagnostic is an error, which ends the run, and otherwise records it once.

        An error that --force overrides is recorded as a warning instead. None is ignored.
        """
        if diagnostic is None:
            return
        if diagnostic.level == "error":
            if not (self.force and diagnostic.forceable):
                raise LossError(diagnostic)
            diagnostic = diagnostic._replace(level="warning")
        if diagnostic not in self:
            self.append(diagnostic)
