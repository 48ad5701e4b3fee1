"""What one cell means: a number, a missing value, or a name. Every faster converter must agree with this."""

import csv
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import count, islice
from threading import Lock
from typing import Any

from lossctl.core import limits
from lossctl.core.arrays import Array, np
from lossctl.core.codes import Code
from lossctl.core.errors import failure

MISSING = frozenset(["", "?", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "None", "null", "NULL"])
ID_BYTES = 256  # every id takes the room of the longest, so longer ones are shortened
_SHOWN_BYTES = 100  # a longer id keeps these, and then a digest that is compared but never shown
_SHORTENED = rb"(?s)(.{%d}\.\.\.)[0-9a-f]{64}" % _SHOWN_BYTES
DATE = re.compile(r"\d{4}-\d\d-\d\d")
_TIMESTAMP = rb"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d"
BOOLEANS = {"true": 1.0, "false": 0.0}
# What a spreadsheet shows, and saves, where a formula has failed.
FORMULA_ERROR = re.compile(r"#(N/A|NAME\?|[A-Z][A-Z/0_]+!|GETTING_DATA)")


class StoredNumber(str):
    """A cell that its file stores as a number. It can serve as a name, but no decimal mark changes its value."""

    __slots__ = ()


class UncomputedFormula(str):
    """A cell whose formula has no result in the file."""

    __slots__ = ()


def parse_number(text: str, decimal_mark: str = ".") -> float | None:
    """Returns the cell's value, NaN if it is missing, and None if it is no number with this decimal mark."""
    if decimal_mark != "." and not isinstance(text, StoredNumber):  # a workbook's stored number always has a point
        if "." in text:  # beside decimal commas, a point may mark thousands, as in 1.200
            return None
        text = text.replace(decimal_mark, ".")
    if not text.isascii():  # a number may still have a no-break space around it, or a typeset minus
        text = text.strip().replace("\N{MINUS SIGN}", "-")
    if not text.isascii() or "_" in text:  # float() would accept the digits of other scripts, and 1_000
        return None
    try:
        return float(text)
    except ValueError:
        return math.nan if text.strip() in MISSING else None


def label_number(text: str) -> float | None:
    """Returns the number that a class name or a label stands for, as in `2`, `2.0` and `True`."""
    value = BOOLEANS.get(text.strip().lower(), parse_number(text))
    return value if value is not None and math.isfinite(value) else None


def as_text(value: Any) -> str:
    """Returns an id or a group as a table would write it: 7.0 as 7, and NaN as nothing."""
    if isinstance(value, bytes):  # a very long id was cut short and given a digest, which is not for showing
        shortened_id = re.fullmatch(_SHORTENED, value) if len(value) > _SHOWN_BYTES else None
        without_digest = shortened_id[1] if shortened_id else value
        return without_digest.decode(errors="replace").strip()
    if value is None or value != value:  # only NaN differs from itself
        return ""
    is_integral = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value)) if is_integral else str(value).strip()


def texts_of(values: Iterable[Any]) -> Array:
    return np.fromiter(map(as_text, values), object)


def as_ids(texts: Iterable[str] | Array) -> Array:
    """Returns ids as an array of fixed-width UTF-8, which NumPy can compare and sort without Python's help."""
    if isinstance(texts, np.ndarray) and texts.dtype.kind == "S":
        return _normalized_ids(np.strings.strip(texts))
    encoded = [text.strip().encode(errors="replace") for text in texts]
    if max(map(len, encoded), default=0) > ID_BYTES:  # every id would take the room of the longest
        encoded = list(map(_shortened, encoded))
    return _normalized_ids(np.array(encoded, "S"))


def _shortened(text: bytes) -> bytes:
    """Cuts an over-long id down to its start and a digest, which keeps different ids different."""
    from hashlib import sha256

    return text if len(text) <= ID_BYTES else text[:_SHOWN_BYTES] + b"..." + sha256(text).hexdigest().encode()


def _normalized_ids(ids: Array) -> Array:
    """Gives equal ids one spelling: times lose their padding, and the 7.0 that pandas may write becomes 7."""
    if len(ids) and re.match(_TIMESTAMP, ids[0]):  # if the first is a time, all are taken to be
        return _normalized_times(ids)
    for row in np.flatnonzero(np.strings.endswith(ids, b".0")):
        integer_part = ids[row].removesuffix(b".0")
        if integer_part.lstrip(b"-").isdigit():
            ids[row] = integer_part
    return ids


def _normalized_times(times: Array) -> Array:
    """Drops what libraries write in different ways: the T, the mark of UTC, trailing zeros and a time of midnight."""
    for old, new in ((b"T", b" "), (b"+00:00", b""), (b"Z", b"")):
        times = np.strings.replace(times, old, new)
    times = _with_short_fractions(times)
    dates = times.astype(f"S{len('2000-01-01')}")  # a narrower dtype cuts off the time of day
    return np.where(np.strings.endswith(times, b" 00:00:00"), dates, times)


def _with_short_fractions(times: Array) -> Array:
    """Drops the zeros that end a fraction of a second: .500+01:00 becomes .5+01:00, and .000 goes altogether."""
    if not (np.strings.find(times, b".") > 0).any():  # the usual case needs none of this work
        return times
    after_date = np.strings.lstrip(times, b"0123456789-")
    offsets = np.strings.lstrip(after_date, b"0123456789 :.")  # such as +01:00, or nothing
    local_times = _without_ends(times, np.strings.str_len(offsets))
    trimmed = np.strings.rstrip(np.strings.rstrip(local_times, b"0"), b".")
    has_fraction = np.strings.find(local_times, b".") > 0
    return np.where(has_fraction, np.strings.add(trimmed, offsets).astype(times.dtype), times)


def _without_ends(texts: Array, byte_counts: Array) -> Array:
    """Cuts that many bytes off the end of each text, by turning them into the NULs with which NumPy pads."""
    if not byte_counts.any():
        return texts
    lengths = np.strings.str_len(texts) - byte_counts
    is_kept = np.arange(texts.itemsize) < lengths[:, None]  # (texts, bytes)
    characters = texts.view(np.uint8).reshape(is_kept.shape)
    return np.where(is_kept, characters, 0).view(texts.dtype).ravel()


def split_names(text: str) -> list[str]:
    """Splits a list of names such as a,b,"c,d" at the commas outside quotes."""
    try:
        return [name.strip() for name in next(csv.reader([text], skipinitialspace=True))]
    except csv.Error:  # as for a line break; then it is all one name
        return [text]


@lru_cache(maxsize=1 << 17)  # each of a wide table's names is asked for many times
def normalized_name(name: str) -> str:
    """Returns one spelling for `Golden Retriever` and R's `golden.retriever`, or for `1`, `1.0` and `True`."""
    value = label_number(name.removeprefix("LABEL_"))  # Hugging Face writes LABEL_0 for a class that has no name
    return re.sub(r"[\s._-]+", "_", name.casefold()) if value is None else repr(value)


class Vocabulary:
    """Numbers the names in a column. Class names come first, so that a label's code is its class index."""

    def __init__(self, classes: Sequence[str] = ()) -> None:
        """Gives the classes the codes 0, 1, 2 and so on. Other names get theirs as they occur."""
        self.names = list(classes)
        # Labels match classes whatever their case and punctuation, unless that would merge two classes.
        self._normalizes = len(set(map(normalized_name, classes))) == len(classes)
        self._code_by_key = {self._key(name): float(code) for code, name in enumerate(classes)}
        self._code_by_spelling: dict[str, float] = {}  # of each label so far, exactly as it was written
        self._lock = Lock()

    def _key(self, name: str) -> str:
        """Returns the spelling under which a name is looked up."""
        return normalized_name(name) if self._normalizes else name

    def code(self, name: str) -> float:
        """Returns the name's number, which is the next free one if it is new, and NaN for a missing value."""
        if name in self._code_by_spelling:
            return self._code_by_spelling[name]
        key = self._key(name.strip())
        with self._lock:  # several threads convert the chunks of one column
            if key not in self._code_by_key:
                if name.strip() in MISSING:  # a class that is called NA has a code already, and never gets here
                    return math.nan
                _require_room_for(len(self.names) + 1)
                self._code_by_key[key] = float(len(self.names))
                self.names.append(name.strip())
            self._code_by_spelling[name] = self._code_by_key[key]
        return self._code_by_key[key]

    def encode(self, names: Iterable[str]) -> Array:
        return np.fromiter(map(self.code, names), np.float64)

    def used(self) -> list[str]:
        """Returns the names that have occurred as labels."""
        codes = set(self._code_by_spelling.values())
        return [name for code, name in enumerate(self.names) if code in codes]


def class_key(name: str) -> str:
    """Returns the spelling in which a predicted class is compared with a label. Yes and no count as 1 and 0."""
    key = normalized_name(name)
    return {"yes": normalized_name("1"), "no": normalized_name("0")}.get(key, key)


class SharedClasses(Vocabulary):
    """Numbers the classes of both the labels and the predicted classes, which may write them differently."""

    def _key(self, name: str) -> str:
        return class_key(name)


class GroupNames(Vocabulary):
    """Numbers groups, where each spelling is its own name. There may be a million, so no Python code runs for each."""

    def __init__(self) -> None:
        super().__init__()
        self._numbers: dict[str, int] = defaultdict(count().__next__)  # a new name gets the next number

    def encode(self, names: Iterable[str]) -> Array:
        """Returns each name's number, and appends the names that are new to `self.names`."""
        with self._lock:
            codes = np.fromiter(map(self._numbers.__getitem__, map(str.strip, names)), np.float64)
            _require_room_for(len(self._numbers))
            new_count = len(self._numbers) - len(self.names)
            # The new names are the last keys. Reading from the end spares a walk over all the older ones.
            newest_first = list(islice(reversed(self._numbers), new_count))
            self.names += newest_first[::-1]
        return codes

    def close(self) -> None:
        """Frees the index once all names are numbered, since it takes as much memory as they do."""
        self._numbers.clear()


class OneName(Vocabulary):
    """Reads a column of names as a mask, which is 1 where it has this name."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name

    def encode(self, names: Iterable[str]) -> Array:
        return np.fromiter((name.strip() == self._name for name in names), np.float64)


def _require_room_for(name_count: int) -> None:
    if name_count > limits.DISTINCT_NAMES:
        raise failure(Code.TOO_LARGE, f"a column has over {limits.DISTINCT_NAMES:,} different names")
