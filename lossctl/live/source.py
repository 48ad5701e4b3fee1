"""A line of the user's script, and the names that it gives the loss's operands. It is parsed, and never run."""

import ast
import os
import re
import warnings
from typing import NamedTuple

_RESHAPES = ("view", "reshape", "flatten", "contiguous")
_NAMES_OF_LOSSES = r"(?i)loss|crit|entropy|kl|bce|mse|nll|\bce\b|cost|objective"
_VARIABLE = r"(?<![\w.])(logits|probs|log_probs|pred|labels)\b(?!=)"  # the names in lossctl's lines of PyTorch


class Line(NamedTuple):
    file: str
    number: int
    text: str  # with the next few lines

    @property
    def name(self) -> str:
        """The file from the working folder on, or a library's from its package on."""
        return re.split(r"(?:site|dist)-packages[/\\]", self.file.removeprefix(os.getcwd() + os.sep))[-1]

    @property
    def location(self) -> str:
        return f"{self.name}:{self.number}"

    @property
    def source(self) -> str:
        """The statement that starts here, joined into one line."""
        lines = [line.strip() for line in self.text.split("\n")]
        for count in range(1, len(lines) + 1):
            text = " ".join(lines[:count]).replace("( ", "(").replace(", )", ")").replace(" )", ")")
            if text.count("(") <= text.count(")"):  # no bracket is left open, so the statement is complete
                return text
        return lines[0]

    def with_own_names(self, code: str, unflattened: bool, swapped: bool) -> str:
        """Rewrites a line of PyTorch with the script's own expressions for the predictions and the labels."""
        if not (operands := self.operands(unflattened)):
            return code
        pred, labels = operands[::-1] if swapped else operands
        return re.sub(_VARIABLE, lambda name: labels if name[0] == "labels" else pred, code)

    def operands(self, unflattened: bool = False) -> tuple[str, str] | None:
        """Returns the code of the first two arguments, if the line has exactly one call that looks like a loss.

        With `unflattened`, `logits.view(-1, 10)` gives `logits`.
        """
        tree = parsed(self.source)
        calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and _looks_like_a_loss(node)]
        if len(calls) != 1:
            return None
        pred, labels = calls[0].args[:2]
        if unflattened:
            pred, labels = _before_reshapes(pred), _before_reshapes(labels)
        return _code(pred), _code(labels)


def parsed(source: str) -> ast.Module:
    """Returns the syntax tree of some source, which is empty if this Python cannot parse it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError):
        return ast.parse("")


def _looks_like_a_loss(call: ast.Call) -> bool:
    name = ast.unparse(call.func).split("(")[-1]  # `loss_of(x).view` is no loss
    return len(call.args) >= 2 and re.search(_NAMES_OF_LOSSES, name) is not None


def _before_reshapes(node: ast.expr) -> ast.expr:
    while isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _RESHAPES:
        node = node.func.value
    return node


def _code(node: ast.expr) -> str:
    """Writes an expression so that a method call can follow it."""
    is_simple = isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call)
    return ast.unparse(node) if is_simple else f"({ast.unparse(node)})"
