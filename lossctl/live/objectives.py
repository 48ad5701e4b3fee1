"""The table of each total: its terms under the script's own names, with their values, shares and parts."""

import math
from collections import Counter
from typing import NamedTuple

from lossctl.core.arrays import Shape
from lossctl.live.ledger import Ledger
from lossctl.live.parts import part_names
from lossctl.live.probe.events import Pass, Term
from lossctl.live.probe.nodes import Frame, Node, Span, in_call_order
from lossctl.live.probe.operations import CLASS_LOSSES, Kind
from lossctl.live.script import Script
from lossctl.live.source import Line

_MOST_STEPS = 24  # of one term


class Operation(NamedTuple):
    """One step of a term."""

    name: str
    line: Line
    shape: Shape
    span: Span | None


class Summed(NamedTuple):
    """A summed term, for each thing that it is the sum of."""

    unit: str  # "token" or "row"
    first: float
    last: float


class NamedTerm(NamedTuple):
    name: str
    line: Line
    weight: float | None  # None where its parts have different weights
    last_weight: float | None
    first: float | None  # None where it was no part of that batch's total
    last: float | None
    gradient_share: float | None  # None where it could not be measured
    has_gradient: bool
    trains: list[str]
    parts: int  # that a loop adds up
    summed: Summed | None
    operations: list[Operation]


class Objective(NamedTuple):
    """The total that one place starts its backward passes from."""

    line: Line
    caller: Line | None  # where one function trains several totals
    first_batch: int
    last_batch: int
    first: float
    last: float
    terms: list[NamedTerm]


class Naming(NamedTuple):
    """Which node on a term's path the script thinks of as the term, what it calls that, and where it makes it."""

    level: int  # the node's index in the path
    name: str
    frame: Frame


def naming(term: Term, script: Script) -> Naming:
    """Finds what the script calls a term. In `loss = recon + 0.1 * kl`, the second term is `kl`, at level 1.

    Without a variable, the name is the term's own code, or its main operation.
    """
    variable = _innermost_variable(term, script)
    if variable and (term.addition or variable.frame.is_users):
        return variable
    if variable:  # it is a library's name for the whole total, which says little
        level, node = variable.level, term.leaf
    else:
        level = _level_past_plain_factors(term)
        node = term.path[level]
    is_a_librarys_loss = node.kind is Kind.LOSS and not node.site.innermost_frame.is_users
    code = None if is_a_librarys_loss else script.expression(node)
    return Naming(level, code or _main_operation(term.leaf), node.site.innermost_frame)


def _level_past_plain_factors(term: Term) -> int:
    """Returns how far down its path a term is only scaled by plain numbers, which are the same in all its parts."""
    level = 0
    while level + 1 < len(term.path) and len(term.path[level].operands) == 1:
        if math.isnan(term.weights[level]) or math.isnan(term.weights[level + 1]):
            break
        level += 1
    return level


def _innermost_variable(term: Term, script: Script) -> Naming | None:
    """Goes down the term's factors for as long as they are plain numbers, and takes the last name on the way."""
    best: Naming | None = None
    for level, node in enumerate(term.path):
        reader = term.path[level - 1] if level else term.addition
        if math.isnan(term.weights[level]):  # from here on, the parts of a loop differ
            break
        if best and reader and len(reader.operands) != 1:  # the factor is a tensor
            break
        named = _name_of(node, reader, script)
        if named is None:
            continue
        name, frame = named
        if best and best.frame.is_users and not frame.is_in_function_of(best.frame):  # it is a helper's own name
            break
        # Before Python 3.11, each call on a line gets the name that the line assigns to.
        if not best or (name, frame.line) != (best.name, best.frame.line):
            best = Naming(level, name, frame)
    return best


def _name_of(node: Node, reader: Node | None, script: Script) -> tuple[str, Frame] | None:
    """Returns a node's name, and the frame that made it. `reader` is the operation that takes the node in.

    The name on the reader's line comes first, unless that is a library's name for a tensor of the user's.
    """
    if node.name == "number":
        return None
    made = node.operands[0] if node.name in ("item", "detach") else node
    variable = script.variable(made)
    name = script.name_by_reader(reader, node) if reader else None
    if reader is None or not name:
        return variable
    readers_frame = reader.site.innermost_frame
    is_the_users = made.site.innermost_frame.is_users or (variable is not None and variable.frame.is_users)
    if is_the_users and not readers_frame.is_users:
        return variable
    # The reader's own function has the line that made it, even where a helper did the work.
    fallback = made.site.user_frame if readers_frame.is_users else made.site.innermost_frame
    return name, next((frame for frame in made.site.frames if frame.is_in_function_of(readers_frame)), fallback)


def _main_operation(leaf: Node) -> str:
    """Names a term by the loss of torch.nn behind it, or else by its last operation."""
    if leaf.name == "number":
        return "a constant"
    loss = next((node for node in leaf.back_to_last_layers() if node.kind is Kind.LOSS), leaf)
    return "compiled or custom code" if loss.kind is Kind.HIDDEN else loss.name


def total_frame(backward: Pass) -> Frame:
    """Returns where a pass's total is put together, and prefers a line of the user's to one of a library."""
    if not backward.terms:
        return backward.place.site.user_frame
    last_sums_first = sorted({term.addition for term in backward.terms if term.addition}, key=lambda node: -node.number)
    path = backward.terms[0].path
    for node in (*last_sums_first, *path):
        if node.site.innermost_frame.is_users and node.kind is not Kind.HIDDEN:
            return node.site.user_frame
    return (last_sums_first[0] if last_sums_first else path[-1]).site.innermost_frame


def objective_of(passes: list[Pass], caller: Frame | None, ledger: Ledger, script: Script) -> Objective | None:
    """Returns the table of one place's backward passes, if any of them had one number for a total."""
    passes = [backward for backward in passes if backward.value is not None]
    if not passes:
        return None
    taped = [backward for backward in passes if backward.terms]
    shown = list(filter(_is_taped_from_its_start, taped)) or taped or passes
    first, last = shown[0], shown[-1]
    histories: dict[object, list[tuple[Pass, Term]]] = {}
    for backward in shown:
        for term in backward.terms:
            histories.setdefault(term.key, []).append((backward, term))
    terms = [_table_row(history, first, last, ledger, script) for history in histories.values()]
    assert first.value is not None and last.value is not None
    is_one_call = len(terms) == 1 and len(first.terms[0].path) == 1
    line = terms[0].line if is_one_call else script.line(total_frame(first))
    callers_line = script.line(caller) if caller else None
    return Objective(line, callers_line, first.batch, last.batch, first.value, last.value, _numbered(terms))


def _is_taped_from_its_start(backward: Pass) -> bool:
    """Says whether each term's origin is known. It is not where a total was half made when the tape started."""
    return all(term.leaf.operands or not term.leaf.has_gradient for term in backward.terms)


def _table_row(history: list[tuple[Pass, Term]], first: Pass, last: Pass, ledger: Ledger, script: Script) -> NamedTerm:
    """Describes a term by the passes that had it. `first` and `last` are the passes that the table shows."""
    (earliest_pass, earliest), (latest_pass, latest) = history[0], history[-1]
    measured_pass, measured = next(((backward, term) for backward, term in history if term.is_measured), history[0])
    level, name, frame = naming(measured, script)  # the weights and values are those of the tensor with this name
    return NamedTerm(
        name=name,
        line=script.line(frame),
        weight=_weight(earliest, level),
        last_weight=_weight(latest, level),
        first=_value(earliest, level) if earliest_pass is first else None,
        last=_value(latest, level) if latest_pass is last else None,
        gradient_share=_share(measured, measured_pass),
        has_gradient=measured.leaf.has_gradient,
        trains=_parts_trained(measured, measured_pass, ledger),
        parts=earliest.parts,
        summed=_summed(measured, earliest, latest, level),
        operations=_operations(measured.path[level], script),
    )


def _parts_trained(term: Term, backward: Pass, ledger: Ledger) -> list[str]:
    """Names the parts that a term's gradient reaches and, where optimisers are in charge, that are stepped on it."""
    trained, stepped = set(term.trains or ()), ledger.trained_by[backward.place.slot]
    is_applied_by_hand = ledger.is_used_by_hand(backward) and not backward.reaches_inputs
    if stepped or (ledger.steps and not is_applied_by_hand):
        trained &= stepped
    return part_names(trained, ledger.described(ledger.in_graphs))


def _summed(measured: Term, earliest: Term, latest: Term, level: int) -> Summed | None:
    """Divides a term that is a sum by its tokens, or by its rows unless the script divides it itself."""
    if not earliest.rows or not latest.rows:
        return None
    leaf = measured.leaf
    is_over_tokens = leaf.name in CLASS_LOSSES and len(leaf.operands[0].producer().shape) == 3  # (batch, time, classes)
    if is_over_tokens:
        unit, level = "token", len(measured.path) - 1  # the loss itself, without any factor
    elif all(node.name != "div" for node in measured.path[level:]):
        unit = "row"
    else:
        return None
    return Summed(unit, _value(earliest, level) / earliest.rows, _value(latest, level) / latest.rows)


def _weight(term: Term, level: int) -> float | None:
    """Returns the weight in the total of the node at this level of a term's path, unless its parts differ in it."""
    weight = term.weights[min(level, len(term.path) - 1)]
    return None if math.isnan(weight) else weight + 0.0


def _value(term: Term, level: int) -> float:
    """Returns the value of the node at this level of a term's path, summed over the parts of a loop."""
    value = term.path[min(level, len(term.path) - 1)].mean
    if term.parts == 1 and value is not None:
        return value
    return term.contribution / (_weight(term, level) or 1)


def _share(term: Term, backward: Pass) -> float | None:
    """Returns the norm of a term's gradient as a share of the sum of all terms' norms, if those were measured."""
    if not term.leaf.has_gradient:
        return 0.0
    norms = [other.gradient_norm for other in backward.terms if other.leaf.has_gradient]
    if len(norms) == 1:
        return 1.0
    if term.gradient_norm is None or None in norms:
        return None
    return term.gradient_norm / (sum(filter(None, norms)) or 1)


def _operations(term: Node, script: Script) -> list[Operation]:
    """Returns a term's steps from the last layers on. Of a very long one, the middle is left out."""
    nodes = term.upstream(lambda node: node.is_a_layer or node.kind is Kind.HIDDEN or not node.is_from_the_model)
    computed = (node for node in nodes if node.is_from_the_model and node.name != "parameter")
    steps = in_call_order(node for node in computed if node.kind is not Kind.COPY or node.cuts_gradient)
    if len(steps) > _MOST_STEPS:
        steps = steps[: _MOST_STEPS // 2] + steps[-_MOST_STEPS // 2 :]
    lines = (script.line(step.site.innermost_frame) for step in steps)
    return [Operation(step.name, line, step.shape, step.value_range) for step, line in zip(steps, lines)]


def _numbered(terms: list[NamedTerm]) -> list[NamedTerm]:
    """Adds #1, #2 and so on to the terms that have the same name on the same line."""
    keys = [(term.name, term.line) for term in terms]
    counts = Counter(keys)
    seen: Counter[object] = Counter()
    numbered = []
    for term, key in zip(terms, keys):
        seen[key] += 1
        numbered.append(term._replace(name=f"{term.name} #{seen[key]}") if counts[key] > 1 else term)
    return numbered
