"""Parses typed and pasted arrays: 1,2,3 or [[1. 2.] [3. 4.]] or tensor([...]). Nothing is evaluated."""

import re
from typing import Any

from lossctl.core import limits
from lossctl.core.words import quoted
from lossctl.read.cells import BOOLEANS, number
from lossctl.read.nested import Malformed

WRAPPER = r"(?:(?:np|numpy|torch|jnp|tf)\.)?(?:[Aa]rray|[Tt]ensor|b?float\d+|u?int\d+)\("
_TOKEN = (
    rf"(?P<wrapper>{WRAPPER})"
    r"|(?P<keyword>(?:dtype|device|grad_fn|requires_grad|shape|size)=(?:\([\d, ]*\)|[^,()]*))"
    r"|(?P<open>[\[(])|(?P<close>[\])])|(?P<comma>,)"
    r"""|(?P<text>'[^']*'|"[^"]*")|(?P<word>[^\s,\[\]()]+)"""
)
_CLOSES = {"[": "]", "(": ")"}


def parse(text: str) -> Any:
    """Nested lists. Values with no brackets around them come back as a tuple."""
    stack: list[list[Any]] = [[]]
    opened: list[str] = []
    previous = "open"
    for token in re.finditer(_TOKEN, text.strip().removeprefix("Parameter containing:")):
        kind, word = token.lastgroup or "", token[0]
        if kind in ("open", "wrapper"):
            opened.append(word)
            stack.append([])
            if len(opened) > limits.NESTING:
                raise Malformed(f"lists are nested more than {limits.NESTING} deep")
        elif kind == "close":
            if not opened or _CLOSES[opened[-1][-1]] != word:
                raise Malformed(f"the {word!r} at character {token.end()} closes nothing")
            items, wrapped = stack.pop(), len(opened.pop()) > 1
            if wrapped and len(items) != 1:
                raise Malformed("tensor(…) and array(…) hold one list or one number")
            stack[-1].append(items[0] if wrapped else items)
        elif kind == "comma" and previous in ("open", "wrapper", "comma"):
            raise Malformed(f"a value is missing before the comma at character {token.end()}")
        elif kind in ("text", "word"):
            stack[-1].append(word[1:-1] if kind == "text" else _value(word))
        previous = kind
    if opened:
        raise Malformed(f"a {opened[-1][-1]!r} is never closed")
    if not stack[0]:
        raise Malformed("it holds no value")
    bare = len(stack[0]) > 1 or previous != "close"
    return tuple(stack[0]) if bare else stack[0][0]


def _value(word: str) -> Any:
    if "..." in word or "…" in word:
        raise Malformed("Python shortened it with '...', so values are missing; save it with numpy.save instead")
    if word.lower() in BOOLEANS:
        return bool(BOOLEANS[word.lower()])
    value = number(word)
    if value is None and not word[0].isalpha():
        raise Malformed(f"{quoted(word)} is not a number")
    return word if value is None else value
