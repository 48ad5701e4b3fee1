"""Works out from their names which of many files hold predictions, which hold labels, and which belong together."""

import os
import re
from collections import defaultdict

from lossctl.bind.files import natural, stem
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.words import listed
from lossctl.read.compression import without_compression_suffix
from lossctl.read.names import Meaning, meaning_of


def by_operand(files: list[str], are_in_order: bool) -> list[list[str]]:
    """Sorts files such as logits_1.npy and labels_1.npy into a list for each operand, or leaves them as one list.

    `are_in_order` says that the user listed the operands one after another. Otherwise the labels must say so by name.
    """
    series = defaultdict(list)  # the files whose names differ only in their numbers
    for file in files:
        series[re.sub(r"\d+", "", without_compression_suffix(file))].append(file)
    if not are_in_order and sum(map(_is_named_as_labels, series)) != 1:
        return [files]
    in_order = list(series)
    if len(series) == 2:
        in_order.sort(key=_is_named_as_labels)  # the labels come last
    return [series[name] for name in in_order]


def _is_named_as_labels(path: str) -> bool:
    """Says whether one of a path's last two words is one for labels."""
    last_words = re.split(r"[\W_]+", os.path.splitext(path)[0])[-2:]  # as in labels_.npy, labels/.npy or labels_val.npy
    return any(meaning_of(word) is Meaning.LABEL for word in last_words)


def paired(operands: list[list[str]]) -> list[tuple[str, ...]]:
    """Takes each operand's files, and returns each part's. Files pair up by the piece of their names that varies."""
    if len(operands) == 1:
        return [(file,) for file in operands[0]]
    keyed = [dict(zip(_varying(files), files)) for files in operands]
    shared = set(keyed[0]).intersection(*keyed)
    if left_over := [file for files in keyed for key, file in files.items() if key not in shared]:
        rule = "files are paired by the part of their names that varies"
        raise failure(Code.ID_MISMATCH, f"{rule}, and {listed(left_over, 4)} would be left over")
    return [tuple(files[key] for files in keyed) for key in sorted(keyed[0], key=natural)]


def _varying(paths: list[str]) -> list[str]:
    """Returns what tells each path from the others: 7 and 12 for x_07.npy and x_12.npy."""
    stems = list(map(stem, paths))
    start = _shared_length(stems)
    end = _shared_length([name[start:][::-1] for name in stems])
    middles = [name[start : len(name) - end] for name in stems]
    unpadded = [middle.lstrip("0") or "0" for middle in middles]
    return unpadded if len(set(unpadded)) == len(paths) else middles  # 7 and 07 may both be there


def _shared_length(names: list[str]) -> int:
    """Returns the length of what the names all start with, short of any number that it would cut in two."""
    return len(os.path.commonprefix(names).rstrip("0123456789"))
