"""Two typed lists have no names to show which is the labels, and scikit-learn takes them in the other order."""

import math

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Change, Diagnostic, Fix, note
from lossctl.core.errors import LossError, failure
from lossctl.engine.gather import RunOptions
from lossctl.pipeline.evaluate import evaluate_models
from lossctl.read.source import Sources
from lossctl.request import Request


def note_on_order(request: Request, value: float) -> Diagnostic | None:
    """Says which list was taken for the labels, if the other order gives another number than `value`.

    A user who types scikit-learn's name, such as recall_score, may mean either order, so that raises an error.
    """
    swapped = request.changed(Change(swap=True))
    other_value = _sound_value(swapped)
    if other_value is None or math.isclose(other_value, value):
        return None
    if request.loss.metric and request.loss.name.endswith("_score"):
        message = f"scikit-learn's {request.loss.name} takes the labels first, and lossctl the predictions"
        raise failure(
            Code.SWAPPED,
            f"{message}: which list is the labels?",
            _under_its_own_name("the first, as in scikit-learn", swapped, other_value),
            _under_its_own_name("the second", request, value),
        )
    taken = "took the first list for the predictions, and the second for the labels"
    message = f"{taken}; with the labels first, as in scikit-learn, it is {other_value:.8g}"
    return note(Code.SWAPPED, message)._replace(is_shown_in_pipes=True)


def _sound_value(request: Request) -> float | None:
    """Returns the request's value, or None if it gives an error or a warning."""
    try:
        with Sources() as sources:
            result = evaluate_models(request, RunOptions(), sources, several=False)[0].result
    except LossError:
        return None
    return None if any(diagnostic.level == "warning" for diagnostic in result.diagnostics) else result.number


def _under_its_own_name(text: str, request: Request, value: float) -> Fix:
    _, *arguments = request.args() or [""]  # typed lists always have arguments
    return Fix(text, args=[request.loss.own_name, *arguments], value=value)
