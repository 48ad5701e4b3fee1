"""Runs changed requests, within a few seconds in all."""

import time
from collections.abc import Callable

from lossctl.core import limits
from lossctl.engine.gather import RunOptions
from lossctl.pipeline.evaluate import Evaluation, evaluate_models
from lossctl.read.source import Sources
from lossctl.request import Request

GLANCE_SECONDS = 0.3  # enough for the first blocks of a large input, and too short for a person to mind
_KEPT_FOR_GLANCES = 1  # seconds; a fix needs a glance for its command, and a whole run only for its value


class Reruns:
    """Runs changed requests on the same sources, until the time for that is used up.

    `first_run_seconds` is how many seconds the request took as it was given. `several` lets it have several models.
    """

    def __init__(
        self,
        sources: Sources,
        progress: Callable[[int, float | None], None] | None = None,
        first_run_seconds: float = 0,
        several: bool = False,
    ) -> None:
        self._sources, self._progress = sources, progress
        self._end = time.monotonic() + limits.RERUN_SECONDS
        self._full_run_seconds, self._several = first_run_seconds, several

    @property
    def possible(self) -> bool:
        return self._sources.rereadable() and time.monotonic() < self._end

    def glance(self, request: Request) -> Evaluation | None:
        """Runs the start of a large input, which shows most mistakes, or all of a small one."""
        return self._run(request, RunOptions(), time.monotonic() + GLANCE_SECONDS) if self.possible else None

    def run_to_end(self, request: Request, run: RunOptions | None = None) -> Evaluation | None:
        """Runs the request to its end, or returns None if the time that is left would not do."""
        start, end = time.monotonic(), self._end - _KEPT_FOR_GLANCES
        if not self.possible or start + self._full_run_seconds > end:
            return None
        evaluation = self._run(request, run or RunOptions(), end)
        # If this run was cut short, later runs would be too. So record a duration that is too long to try again.
        self._full_run_seconds = time.monotonic() - start if evaluation.complete else limits.RERUN_SECONDS
        return evaluation if evaluation.complete else None

    def _run(self, request: Request, run: RunOptions, deadline: float) -> Evaluation:
        """Runs the request until the deadline, and returns the first model's evaluation.

        If there are several models, its number is removed, since a fix should not quote one model's value for all.
        """
        run = run._replace(deadline=deadline, progress=self._progress)
        first, *others = evaluate_models(request, run, self._sources, self._several and request.has_one_number)
        return first._replace(result=first.result._replace(number=None)) if others else first
