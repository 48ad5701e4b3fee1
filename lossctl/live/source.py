"""A line of the user's script, and the names that it gives the loss's operands. It is parsed, and never run."""

import ast
import os
import re
import warnings
from typing import NamedTuple

_LAYOUT = ("view", "reshape", "flatten", "contiguous")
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
        """The statement, on one line."""
        lines = [line.strip() for line in self.text.split("\n")]
        for count in range(1, len(lines) + 1):
            text = " ".join(lines[:count]).replace("( ", "(").replace(", )", ")").replace(" )", ")")
            if text.count("(") <= text.count(")"):
                return text
        return lines[0]

    def with_own_names(self, code: str, unflattened: bool, swapped: bool) -> str:
        """Rewrites a line of PyTorch with the script's own expressions for the predictions and the labels."""
        if not (operands := self.operands(unflattened)):
            return code
        pred, labels = operands[::-1] if swapped else operands
        return re.sub(_VARIABLE, lambda name: labels if name[0] == "labels" else pred, code)

    def operands(self, unflattened: bool = False) -> tuple[str, str] | None:
        """The code of the loss's first two arguments. `unflattened` takes off their last views."""
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(self.source)
        except (SyntaxError, ValueError):
            return None
        calls = [
            node
            for node in ast.walk(tree)
            if isinstance(node, ast.Call) and len(node.args) >= 2
            if re.search(
                r"(?i)loss|crit|entropy|kl|bce|mse|nll|\bce\b|cost|objective", ast.unparse(node.func).split("(")[-1]
            )
        ]
        if len(calls) != 1:
            return None
        pred, labels = (_code(argument, unflattened) for argument in calls[0].args[:2])
        return pred, labels


def _code(node: ast.expr, unflattened: bool) -> str:
    while (
        unflattened
        and isinstance(node, ast.Call)
        and isinstance(node.func, ast.Attribute)
        and node.func.attr in _LAYOUT
    ):
        node = node.func.value
    is_simple = isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call)
    return ast.unparse(node) if is_simple else f"({ast.unparse(node)})"
