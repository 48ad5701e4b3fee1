"""What is known about an exception: the tensors that it was about, or the tensor that autograd has lost."""

from __future__ import annotations

from collections.abc import Mapping
from types import TracebackType
from typing import Any

from .events import Crash, FailedPass
from .graph import Function, Graph, saved_names, unpack
from .nodes import Site
from .sites import Sites, StackEntry, owner_of
from .tape import Tape
from .tensors import first_line, tensors_in, torch

_MOST_OPERANDS = 3


def uncaught(error: BaseException, tape: Tape, sites: Sites) -> Crash:
    """Describes the exception that ended the script. A module's own check raises where the tape sees no call."""
    entries = _stack_of(error.__traceback__)
    frame = next((frame for frame, _ in entries if owner_of(frame.f_code.co_filename) != "probe"), None)
    if frame is None or owner_of(frame.f_code.co_filename) != "torch":
        return Crash("", sites.of(entries), tape.batch, first_line(error), (), is_fatal=True)
    variables = frame.f_locals
    # torch.distributions keeps the result of its check in `valid`, which is no operand.
    tensors = tensors_in(value for name, value in variables.items() if name != "valid")[:_MOST_OPERANDS]
    site = sites.of(entries)
    operands = tuple(tape.node_of(tensor, site) for tensor in tensors)
    operation = type(variables["self"]).__name__ if "self" in variables else frame.f_code.co_name
    return Crash(operation, site, tape.batch, first_line(error), operands, is_fatal=True)


def _stack_of(traceback: TracebackType | None) -> list[StackEntry]:
    """Returns the frames of a traceback, from the innermost outwards."""
    entries = []
    while traceback:
        entries.append((traceback.tb_frame, traceback.tb_lasti))
        traceback = traceback.tb_next
    return entries[::-1]


def with_lost_tensor(failed: FailedPass, graph: Graph, passes: Mapping[int, Site], update: Site | None) -> FailedPass:
    """Finds the saved tensor that a failed pass needed, and what freed or changed it.

    `passes` has the site of the earlier pass that went through each function, and `update` is the optimiser's last.
    """
    latest_first = sorted(graph.by_sequence_number.items(), key=lambda item: -item[0])
    if "second time" in failed.message:
        freed = next((number for number, function in latest_first if number in passes and saved_names(function)), None)
        if freed is None:
            return failed
        # The last function that both passes share is the tensor that the script should have detached.
        shared = max(number for number in graph.by_sequence_number if number in passes)
        needed = graph.node_of(graph.by_sequence_number[shared])
        reader = next((node for node in graph.nodes if needed in node.operands), None)
        return failed._replace(needed=needed, reader=reader, freed_at=passes[freed])
    changed: Any = next((graph.node_of(function) for _, function in latest_first if _was_changed(function)), None)
    if changed is None:
        return failed
    sites = (_overwritten_at(node) for node in (changed, *changed.operands))
    by_the_optimiser = update if changed.weights else None
    return failed._replace(needed=changed, changed_at=next(filter(None, sites), by_the_optimiser))


def _was_changed(function: Function) -> bool:
    """Says whether a tensor that a function has saved was changed in place, which makes unpacking it raise."""
    try:
        for name in saved_names(function):
            unpack(function, name)
    except RuntimeError as error:
        return "inplace" in str(error)
    return False


def _overwritten_at(node: Any) -> Site | None:
    """Returns where a node's tensor, or one that it is a view of, was changed in place."""
    while not node.overwritten_at and node.is_a_view:
        node = node.operands[0]
    return node.overwritten_at  # type: ignore[no-any-return]


def is_of_interest(error: Exception) -> bool:
    """Says whether an operation's exception may be about its operands, and is not one that Python lives by."""
    if isinstance(error, (NotImplementedError, torch.cuda.OutOfMemoryError)):
        return False
    return isinstance(error, (RuntimeError, ValueError, IndexError, AssertionError))
