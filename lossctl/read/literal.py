"""Parses typed and pasted arrays: 1,2,3 or [[1. 2.] [3. 4.]] or tensor([...]). Nothing is evaluated."""

import re
from typing import Any

from lossctl.core import limits
from lossctl.core.words import quoted
from lossctl.read.cells import BOOLEANS, parse_number
from lossctl.read.nested import Malformed

WRAPPER = r"(?:(?:np|numpy|torch|jnp|tf)\.)?(?:[Aa]rray|[Tt]ensor|b?float\d+|u?int\d+)\("
_TOKEN = (
    rf"(?P<wrapper>{WRAPPER})"
    r"|(?P<keyword>(?:dtype|device|grad_fn|requires_grad|shape|size)=(?:\([\d, ]*\)|[^,()]*))"
    r"|(?P<open>[\[(])|(?P<close>[\])])|(?P<comma>,)"
    r"""|(?P<quoted>'[^']*'|"[^"]*")|(?P<word>[^\s,\[\]()]+)"""
)
_CLOSERS = {"[": "]", "(": ")"}


def parse(text: str) -> Any:
    """Returns the text's values as nested lists. Values with no brackets around them come back as a tuple.

    `tensor([[1., 2.]], device='cuda')` gives [[1.0, 2.0]], and `1,2` gives (1.0, 2.0). Bad text raises Malformed.
    """
    values: list[Any] = []  # those outside any brackets
    openers: list[str] = []  # each bracket, or wrapper such as `tensor(`, that is still open, outermost first
    open_lists = [values]  # `values`, and then for each opener a list of the items inside it so far
    previous_kind = "open"  # so that the text cannot start with a comma
    for token in re.finditer(_TOKEN, text.strip().removeprefix("Parameter containing:")):
        kind, word = token.lastgroup or "", token[0]
        match kind:  # a keyword such as dtype=float32 has no case, and so is passed over
            case "open" | "wrapper":
                openers.append(word)
                open_lists.append([])
                if len(openers) > limits.NESTING:
                    raise Malformed(f"lists are nested more than {limits.NESTING} deep")
            case "close":
                if not openers or word != _CLOSERS[_bracket(openers[-1])]:
                    raise Malformed(f"the {word!r} at character {token.end()} closes nothing")
                closed = _enclosed_value(openers.pop(), open_lists.pop())
                open_lists[-1].append(closed)
            case "comma" if previous_kind in ("open", "wrapper", "comma"):
                raise Malformed(f"a value is missing before the comma at character {token.end()}")
            case "quoted":
                open_lists[-1].append(word[1:-1])
            case "word":
                open_lists[-1].append(_value(word))
        previous_kind = kind
    if openers:
        raise Malformed(f"a {_bracket(openers[-1])!r} is never closed")
    if not values:
        raise Malformed("it holds no value")
    has_brackets = len(values) == 1 and previous_kind == "close"
    return values[0] if has_brackets else tuple(values)


def _bracket(opener: str) -> str:
    """Returns the bracket that an opener ends in, such as ( for `tensor(`."""
    return opener[-1]


def _enclosed_value(opener: str, items: list[Any]) -> Any:
    """Returns the list that brackets hold, or the one item that a wrapper holds."""
    if opener in ("[", "("):
        return items
    if len(items) != 1:
        raise Malformed("tensor(…) and array(…) hold one list or one number")
    return items[0]


def _value(word: str) -> Any:
    """Returns an unquoted word as a boolean, a number or a name."""
    if "..." in word or "…" in word:
        raise Malformed("Python shortened it with '...', so values are missing; save it with numpy.save instead")
    if word.lower() in BOOLEANS:
        return bool(BOOLEANS[word.lower()])
    number = parse_number(word)
    if number is not None:
        return number
    if word[0].isalpha():  # cat is a name, whereas 1.2.3 is a mistyped number
        return word
    raise Malformed(f"{quoted(word)} is not a number")
