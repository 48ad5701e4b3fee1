"""Explains an operation that raises on its shapes, by the lines and shapes that led to each operand.

PyTorch names two sizes that differ. Which of them is wrong, and where it went wrong, lies further back.
"""

import re
from collections.abc import Iterator

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Fix, error
from lossctl.live.operands import histories
from lossctl.live.rules.finding import Finding
from lossctl.live.training import Training

# PyTorch has no type of exception for shapes, so its words have to tell.
_OF_SHAPES = re.compile(r"(?i)\b(shapes?|sizes?|batch_size|dim|dims|dimensions?|dimensional|channels?|\dD|elements)\b")


def find(training: Training) -> Iterator[Finding]:
    """Reports the exception that has ended the script, if its words are about shapes."""
    crash = training.fatal_crash
    if crash is None or not _OF_SHAPES.search(crash.message) or "index out of" in crash.message:
        return
    if not crash.operands and not re.search(r"mat1|tensor a|invalid for input of size", crash.message):
        return  # it need not be PyTorch's at all
    shapes = " and ".join(str(operand.shape) for operand in crash.operands[:2])
    subject = f"{crash.operation} cannot take {shapes}" if shapes else "an operation raises on its shapes"
    if crash.operands:
        advice = "find the first shape above that is not what you meant, and change that line"
    else:
        advice = f"run it with --batches {crash.batch}, which tapes that batch and shows where the shapes come from"
    diagnostic = error(Code.SHAPE_MISMATCH, f"{subject} in batch {crash.batch}: {crash.message}", Fix(advice))
    yield Finding(diagnostic._replace(details=tuple(histories(crash.operands, training))), crash.site.user_frame)
