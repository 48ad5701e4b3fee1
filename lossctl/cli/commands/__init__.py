"""One module for each command, and the flags that they share.

A module imports what its command computes with only when that runs, so that help and completion stay quick.
"""

import sys

from lossctl.core import option
from lossctl.core.codes import Code
from lossctl.core.errors import failure

# The commands that are not losses, each with its line in help. Each has a module here with a function `command`.
TOOLS = {
    "score": "Every model of a file, on the usual scores: lossctl FILE.",
    "run": "Find the loss bug in a training script: run train.py.",
    "diff": "Which model is better, and is the difference real?",
    "check": "Do these files or shapes fit a loss? Try: check 32x10 32.",
    "compare": "See the same logits under each activation and loss.",
    "explain": "Describe a loss, an error code or a word such as logit.",
}

SCRIPT_SUFFIXES = (".py", ".ipynb")  # such a file is for `run`, and no input of a loss

# These say how to print a result, so the Python API has no use for them.
STEPS = option.flag("Show the step table, even in a pipe.", name="steps").for_showing()
QUIET = option.flag("Print only the result, even on a terminal.", name="quiet").for_showing()
JSON = option.flag("Print the result, or the error, as one JSON object.", name="json").for_showing()
OUTPUT = option.text(
    "Write the result to .npy, .csv or .json, or the table to .svg, .html or .md.", "FILE", name="output"
).for_showing()


def or_standard_input(operands: tuple[str, ...], command: str) -> tuple[str, ...]:
    """Returns the operands or, if there are none and something is piped in, the name of standard input."""
    if operands:
        return operands
    if sys.stdin is None or sys.stdin.isatty():
        raise failure(
            Code.USAGE, f"give {command} a file or some values, or pipe them in; see lossctl {command} --help"
        )
    return ("-",)
