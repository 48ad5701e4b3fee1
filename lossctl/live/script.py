"""The source of the script and its libraries, and the names that it gives its tensors. It is parsed, and never run."""

import ast
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from lossctl.core.words import shortened
from lossctl.live.probe.events import Source
from lossctl.live.probe.nodes import Frame, Node
from lossctl.live.source import Line, parsed

LONGEST_NAME = 30  # characters: a longer expression would bury the message that names it
_LINES_OF_A_STATEMENT = 8
_LONGEST_LINE = 300
_TRANSPARENT = ("item", "detach", "float", "to", "cpu")  # `box.item()` is still `box`


class Variable(NamedTuple):
    name: str
    frame: Frame  # that assigns to it


class Script:
    def __init__(self, sources: Iterable[Source], main_file: str) -> None:
        self._texts = {source.file: source.text for source in sources}
        self._lines = {file: text.split("\n") for file, text in self._texts.items()}
        self._main_file = main_file
        self._parents, self._calls_by_end = cache(self._find_parents), cache(self._find_calls)

    def line(self, frame: Frame) -> Line:
        """Returns a frame's line, with the source from the start of its statement on."""
        lines = self._lines.get(frame.file, [])
        start = frame.line - 1
        while start > max(frame.line - _LINES_OF_A_STATEMENT, 0) and _closes_more(lines[start : frame.line]):
            start -= 1
        text = "\n".join(line[:_LONGEST_LINE] for line in lines[start : frame.line + _LINES_OF_A_STATEMENT])
        return Line(frame.file, frame.line, text)

    def where(self, frame: Frame) -> str:
        """Returns "line 12" for a line of the script itself, and "model.py:12" for any other."""
        return f"line {frame.line}" if frame.file == self._main_file else self.line(frame).location

    def _find_parents(self, file: str) -> dict[ast.AST, ast.AST]:
        """Returns the parent of each node of a file's syntax tree."""
        tree = parsed(self._texts.get(file, ""))
        return {child: parent for parent in ast.walk(tree) for child in ast.iter_child_nodes(parent)}

    def _find_calls(self, file: str) -> dict[object, list[ast.expr | ast.AugAssign]]:
        """Returns a file's calls and operators, by the line and the column where they end."""
        index: dict[object, list[ast.expr | ast.AugAssign]] = {}
        for node in self._parents(file):
            if isinstance(node, ast.Call | ast.BinOp | ast.UnaryOp | ast.AugAssign | ast.Subscript | ast.Attribute):
                index.setdefault((node.end_lineno, node.end_col_offset), []).append(node)
        return index

    def syntax(self, frame: Frame) -> ast.AST | None:
        """Returns the call or the operator that a frame was running. Only Python 3.11 and later tell which it is."""
        if frame.extent is None:
            return None
        first_line, last_line, first_column, last_column = frame.extent
        ending_there = self._calls_by_end(frame.file).get((last_line, last_column), [])
        for node in ending_there:
            if (node.lineno, node.col_offset) == (first_line, first_column):
                return node
        # A method call on a later line of a chain is said to start at the method's name.
        return next((node for node in ending_there if isinstance(node, ast.Call)), None)

    def variable(self, node: Node) -> Variable | None:
        """Returns the variable that a node's tensor is assigned to. The user's for a library's loss comes first."""
        if not node.site.innermost_frame.is_users:
            users = self._assigned(frame for frame in node.site.frames if frame.is_users)
            if users and "loss" in users.name.lower():
                return users
        return self._assigned(node.site.frames)

    def _assigned(self, frames: Iterable[Frame]) -> Variable | None:
        """Returns the variable that the first frame assigns its result to, or the caller that it returns that to."""
        for frame in frames:
            syntax, parents = self.syntax(frame), self._parents(frame.file)
            parent = parents.get(syntax) if syntax else self._statement_on(frame)
            while isinstance(parent, ast.IfExp):  # `x = a if … else b` names both a and b
                syntax, parent = parent, parents.get(parent)
            if isinstance(syntax, ast.AugAssign):
                return Variable(ast.unparse(syntax.target), frame)
            if name := self._name_in(parent, syntax, frame):
                return Variable(name, frame)
            if not isinstance(parent, ast.Return | ast.Lambda):
                break
        return None

    def _statement_on(self, frame: Frame) -> ast.AST | None:
        """Returns the assignment or the return on a frame's line, where Python has told no more than the line."""
        if frame.extent:
            return None
        statements = (node for node in self._parents(frame.file) if isinstance(node, ast.Assign | ast.Return))
        return next((node for node in statements if node.lineno == frame.line), None)

    def _name_in(self, parent: ast.AST | None, value: ast.AST | None, frame: Frame) -> str | None:
        """Returns the name that a value gets in `name = value`, `{"name": value}` or `name, b = value, 2`."""
        match parent:
            case ast.Assign(targets=[target, *_]) | ast.AnnAssign(target=target) | ast.NamedExpr(target=target):
                return _as_name(target)
            case ast.Dict(keys=keys, values=values) if value in values:
                key = dict(zip(values, keys))[value]
                return str(key.value) if isinstance(key, ast.Constant) else None
            case ast.Tuple(elts=values) if value in values:
                statement = self._parents(frame.file).get(parent)
                if isinstance(statement, ast.Assign) and isinstance(targets := statement.targets[0], ast.Tuple):
                    return _as_name(dict(zip(values, targets.elts)).get(value))
        return None

    def _operand_syntax(self, reader: Node, operand: Node) -> ast.AST | None:
        """Returns the expression by which the line of an operator, `reader`, refers to one of its operands."""
        sides: list[ast.expr] = []
        match self.syntax(reader.site.innermost_frame):
            case ast.BinOp(left=left, right=right) | ast.AugAssign(target=left, value=right):
                # `2 * x` and `x * 2` are the same call, so only a written number shows which side the tensor is on.
                if reader.name not in ("add", "mul") or len(reader.operands) >= 2:
                    sides = [left, right]
                elif _is_a_number(left):
                    sides = [right, left]
                elif _is_a_number(right):
                    return left
            case ast.UnaryOp(operand=only):
                sides = [only]
        return next((side for side, argument in zip(sides, reader.arguments) if argument is operand), None)

    def name_by_reader(self, reader: Node, operand: Node) -> str | None:
        """Returns what the line of an operator, `reader`, calls one of its operands: `kl` in `a + kl.item()`."""
        syntax = self._operand_syntax(reader, operand)
        while isinstance(syntax, ast.Call) and isinstance(syntax.func, ast.Attribute):
            if syntax.func.attr not in _TRANSPARENT:
                return None
            syntax = syntax.func.value
        return _as_name(syntax)

    def expression(self, node: Node) -> str | None:
        """Returns the code that made a node."""
        syntax = self.syntax(node.site.innermost_frame)
        return shortened(ast.unparse(syntax), LONGEST_NAME) if syntax else None

    def is_an_addend(self, name: str, file: str) -> bool:
        """Says whether a variable stands in any arithmetic of a file, whether or not that has run."""
        return any(isinstance(parent, ast.BinOp | ast.AugAssign) for parent in self._readers(name, file))

    def is_read(self, name: str, file: str) -> bool:
        return bool(self._readers(name, file))

    def _readers(self, name: str, file: str) -> list[ast.AST]:
        """Returns the expressions and statements of a file that read a variable of this name."""
        return [
            parent
            for node, parent in self._parents(file).items()
            if isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load)
        ]

    def mentions(self, words: Iterable[str], frames: Iterable[Frame]) -> bool:
        """Says whether the user's files among these frames have one of the words."""
        files = {frame.file for frame in frames if frame.is_users}
        return any(word in self._texts.get(file, "") for word in words for file in files)


def _closes_more(lines: list[str]) -> bool:
    """Says whether these lines close a bracket that they have not opened, and so continue a statement."""
    code = "".join(line.partition("#")[0] for line in lines)
    return code.count(")") > code.count("(")


def _as_name(syntax: ast.AST | None) -> str | None:
    """Returns the name in `kl`, `self.kl` or `losses["kl"]`, and None for any other expression."""
    match syntax:
        case ast.Name() | ast.Attribute():
            return ast.unparse(syntax)
        case ast.Subscript(slice=ast.Constant(value=str(key))):
            return key
    return None


def _is_a_number(syntax: ast.expr) -> bool:
    return isinstance(syntax.operand if isinstance(syntax, ast.UnaryOp) else syntax, ast.Constant)
