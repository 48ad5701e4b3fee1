"""What a rule finds."""

from collections.abc import Collection
from typing import NamedTuple

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic
from lossctl.live.probe.events import Place
from lossctl.live.probe.nodes import Frame

NOT_FINITE = (Code.MISSING_VALUE, Code.INFINITE_VALUE, Code.NAN_GRADIENT, Code.DIVERGED)


class Finding(NamedTuple):
    diagnostic: Diagnostic
    cause: Frame  # the line to change
    about: Place | None = None  # the loss or the backward pass, unless it is about the training step as a whole
    explains: Collection[Code] = ()  # the findings of later rules that would only be its consequences
