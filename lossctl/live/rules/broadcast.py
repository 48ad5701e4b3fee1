"""Finds arithmetic in a loss that meets (N, 1) with (N,), and so pairs every row with every other.

PyTorch raises nothing, and the mean of the N × N table is a loss that teaches each row the average of all.
"""

from collections.abc import Iterator

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, error
from lossctl.live.probe.nodes import Node
from lossctl.live.probe.operations import ARITHMETIC, Kind
from lossctl.live.rules.finding import Finding
from lossctl.live.training import Training

_CONSEQUENCES = (Code.BROADCAST, Code.SHAPE_MISMATCH)
_VERBS = {"add": "adding", "sub": "subtracting", "mul": "multiplying", "div": "dividing"}


def find(training: Training) -> Iterator[Finding]:
    """Reports each operation in a term that broadcasts a column against a row, and whose table is only averaged."""
    for backward in training.measured_passes:
        for term in backward.terms:
            nodes = list(term.leaf.upstream(lambda node: not _only_averages(node)))
            for node in nodes:
                sides = _column_and_row(node)
                if sides and not _is_meant_as_pairs(node, *sides, nodes):
                    diagnostic, place = _diagnostic(node, *sides, training), training.place_of(term.leaf, backward)
                    yield Finding(diagnostic, node.site.user_frame, place, _CONSEQUENCES)


def _only_averages(node: Node) -> bool:
    """Says whether a table could pass through this operation without anyone treating it as one."""
    kinds = (Kind.ELEMENTWISE, Kind.COPY, Kind.LOSS)
    return node.kind in kinds or node.name in ("mean", "sum", "min", "max", "squeeze", "broadcast_tensors")


def _column_and_row(node: Node) -> tuple[Node, Node] | None:
    """Returns the operands of arithmetic that meets a shape such as (N, 1) with (N,), in that order."""
    if node.name not in ARITHMETIC or len(node.operands) != 2:
        return None
    row, column = sorted(node.operands, key=lambda operand: len(operand.shape))
    has_the_same_rows = column.size == row.size > 1 and column.shape[: len(row.shape)] == row.shape
    return (column, row) if has_the_same_rows and node.size > column.size else None


def _is_meant_as_pairs(node: Node, column: Node, row: Node, nodes_of_the_term: list[Node]) -> bool:
    """Says whether the N × N table that a node makes of a column and a row looks like that of a pairwise loss."""
    if _source(column) is _source(row):  # as in x[:, None] - x
        return True
    meets_a_real_table = any(other.shape == node.shape and not _only_averages(other) for other in nodes_of_the_term)
    is_on_this_line = column.site.user_frame.is_on_line_of(node.site.user_frame)
    made_a_column_here = column.kind in (Kind.RESHAPE, Kind.PICK) and is_on_this_line
    return meets_a_real_table or (made_a_column_here and column.is_from_the_model and row.is_from_the_model)


def _source(node: Node) -> Node:
    """Goes back through the operations that have one operand, and keep its number of values."""
    while len(node.operands) == 1:
        if node.kind not in (Kind.RESHAPE, Kind.COPY, Kind.TRANSPOSE) and node.size != node.operands[0].size:
            break
        node = node.operands[0]
    return node


def _diagnostic(node: Node, column: Node, row: Node, training: Training) -> Diagnostic:
    """Words the error, with the advice to flatten the column."""
    first, second = (operand.shape for operand in node.operands)
    operation = f"{_VERBS[node.name]} {first} and {second}"
    message = f"{operation} broadcasts to {node.shape}, which pairs every row with every other"
    ordinal = "the first" if column is node.operands[0] else "the second"
    name = training.script.name_by_reader(node, column) or ordinal
    advice = Fix(f"give both the shape {row.shape}: flatten {name}, which is {column.shape}")
    return error(Code.BROADCAST, message, advice)
