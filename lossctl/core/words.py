"""Wording shared by every message."""

import re
from collections.abc import Iterable, Mapping, Sequence

# Control characters and bidirectional overrides would act on a terminal instead of showing on it.
# XML, and so SVG, forbids the surrogates, U+FFFE and U+FFFF.
_ACTIVE = "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
_SHORTEST_ABBREVIATION = 3


def printable(text: str) -> str:
    """Returns the text with each character that a terminal would obey written as an escape."""
    if text.isprintable():
        return text
    return re.sub(_ACTIVE, lambda match: match[0].encode("unicode_escape").decode(), text)


def shortened(text: str, width: int = 40) -> str:
    """Cuts the end off a text that is longer than `width`, and marks the cut with an ellipsis."""
    return text if len(text) <= width else text[: width - 1] + "…"


def shortened_at_start(text: str, width: int) -> str:
    """Cuts the start off a text that is longer than `width`, for a path and the like, whose end matters most."""
    return text if len(text) <= width else "…" + text[len(text) - width + 1 :]


def quoted(text: str) -> str:
    """Puts a user's text in quotes for a message, shortened if it is long."""
    return f"'{shortened(text)}'"


def counted(count: float, noun: str, plural: str = "") -> str:
    """Returns a count with its noun, as in "1 row" and "1,200 rows". The plural ends in s unless it is given."""
    if count == 1:
        return f"1 {noun}"
    return f"{int(count):,} {plural or noun + 's'}"


def listed(items: Sequence[str], most: int = 8) -> str:
    """Joins the items with commas, and leaves out the middle of a list that is longer than `most`."""
    if len(items) > most:
        items = [*items[: most - 2], "…", items[-1]]
    return ", ".join(map(shortened, items))


def format_number(value: float) -> str:
    """Formats a number to six digits for a message. 3.0 gives 3, and 0.9999999 stays, so as not to look whole."""
    if float(value).is_integer() and abs(value) < 1e15:  # up to there, float64 holds every digit
        return str(int(value))
    short = f"{value:.6g}"
    return repr(float(value)) if float(short).is_integer() else short


def capitalized(text: str) -> str:
    """Returns the text with a capital first letter. Unlike str.capitalize, it leaves the other letters alone."""
    return text[:1].upper() + text[1:]


def nearest(typed: str, known: Iterable[str]) -> str | None:
    """Returns the known word that the typed one abbreviates or nearly spells, if any. Leading dashes do not count."""
    from difflib import get_close_matches

    without_dashes = {word.lstrip("-"): word for word in known}
    bare = typed.lstrip("-")
    completions = [word for word in without_dashes if word.startswith(bare)]
    if len(completions) == 1 and len(bare) >= _SHORTEST_ABBREVIATION:
        return without_dashes[completions[0]]
    cutoff = 0.75 if len(typed) > 4 else 0.65  # in a word of three letters, one wrong letter is already a third
    close = get_close_matches(bare, without_dashes, n=1, cutoff=cutoff)
    return without_dashes[close[0]] if close else None


def suggestion(typed: str, known: Iterable[str]) -> str:
    """Returns "; did you mean 'x'?" for the nearest known word, or nothing if no word is near.

    If `known` is a mapping, its keys are the words to compare, and its values are the names to suggest.
    """
    word = nearest(typed, known)
    if word is None:
        return ""
    name = known[word] if isinstance(known, Mapping) else word
    return f"; did you mean {quoted(name)}?"


def joined_names(names: Iterable[str]) -> str:
    """Joins names as --classes and --pred take them, with quotes around any that holds a comma."""
    return ",".join('"' + name.replace('"', '""') + '"' if "," in name else name for name in names)
