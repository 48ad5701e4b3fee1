"""--classes: names as they were typed, or from a list, a vocabulary, a tokenizer or a model's config."""

import os
from functools import lru_cache
from typing import Any, NamedTuple

from lossctl.core import limits
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.read.cells import split_names


class ClassNames(NamedTuple):
    names: list[str]
    from_file: bool = False
    joiner: str | None = None  # for tokens: what stands between two in running text
    by_id: bool = False  # the file gives each name an id, and a label that is a number is such an id


def class_names(option: str | None) -> ClassNames:
    """Returns the names that --classes gives: those in the file of that name, or else a list such as a,b,c."""
    if not option:
        return ClassNames([])
    if os.path.isfile(option):
        status = os.stat(option)
        if status.st_size > limits.HEADER_BYTES:
            raise failure(Code.TOO_LARGE, f"{option} is over {limits.HEADER_BYTES >> 20} MB, too large for class names")
        return _from_file(os.path.abspath(option), option, version=(status.st_mtime_ns, status.st_size))
    if "," not in option and option.lower().endswith((".json", ".txt")):
        raise failure(Code.UNREADABLE, f"--classes: there is no file {option}")
    return ClassNames(split_names(option))


@lru_cache(maxsize=1)  # each of several files asks for the same names
def _from_file(path: str, name: str, version: tuple[int, int]) -> ClassNames:
    """Reads JSON, or one name a line. `version` is only there so that the cache misses once the file has changed."""
    import json

    from lossctl.read.source import reporting_damage  # this loads NumPy, which `check` can do without

    with reporting_damage(name), open(path, encoding="utf-8-sig") as file:
        text = file.read()
    if not name.lower().endswith(".json") and not text.lstrip().startswith("{"):
        lines = [line.strip() for line in text.strip().split("\n")]
        is_bert_vocabulary = "[UNK]" in lines
        return _as_tokens(lines) if is_bert_vocabulary else ClassNames(lines, from_file=True)
    try:
        return _from_json(json.loads(text))
    except (ValueError, TypeError, KeyError, IndexError, AttributeError, RecursionError):
        forms = "a list, a vocab.json, a tokenizer.json or a config.json with id2label"
        raise failure(Code.UNREADABLE, f"--classes: {name} is not {forms}") from None


def _from_json(document: Any) -> ClassNames:
    """Reads a list, a model's config, a tokenizer, or a mapping of tokens to ids or of ids to names."""
    if isinstance(document, list):
        return ClassNames(list(map(str, document)), from_file=True)
    if isinstance(document.get("id2label"), dict):
        return _from_id2label(document["id2label"])
    if isinstance(document.get("model"), dict):
        return _from_tokenizer(document)
    if all(isinstance(value, int) for value in document.values()):
        return _from_vocabulary(document)
    return _from_id2label(document)


def _from_id2label(labels: dict[str, object]) -> ClassNames:
    names = {int(number): str(label) for number, label in labels.items()}
    return ClassNames(_listed_by_id(names), from_file=True, by_id=True)


def _from_tokenizer(document: Any) -> ClassNames:
    """Reads Hugging Face's tokenizer.json: its model's vocabulary, and the tokens that were added to that."""
    vocabulary = document["model"]["vocab"]
    if isinstance(vocabulary, list):  # a Unigram model lists each token with its score
        token_by_id = dict(enumerate(token for token, _score in vocabulary))
        tokens = _as_tokens(_listed_by_id(token_by_id))
    else:
        tokens = _from_vocabulary(vocabulary)
    by_id = dict(enumerate(tokens.names))
    for added in document.get("added_tokens") or ():  # these are plain text, with no mark for a space
        by_id[added["id"]] = added["content"]
    return tokens._replace(names=_listed_by_id(by_id))


def _from_vocabulary(id_by_token: dict[str, int]) -> ClassNames:
    return _as_tokens(_listed_by_id({number: token for token, number in id_by_token.items()}))


def _listed_by_id(names: dict[int, str]) -> list[str]:
    """Lists the names by their ids. An id that has no name stands for itself."""
    if max(names) >= limits.ROW_VALUES:
        raise ValueError("an id is too large")
    return [str(names.get(number, number)) for number in range(max(names) + 1)]


def _as_tokens(tokens: list[str]) -> ClassNames:
    """Returns tokens as class names, with the tokenizer's mark for a space turned back into a space.

    WordPiece marks tokens with ##, SentencePiece with ▁, and byte-level BPE with Ġ. A multilingual vocabulary has
    all three as characters, so the mark is the one that starts the most tokens.
    """
    mark = max(("##", "▁", "Ġ"), key=lambda mark: sum(token.startswith(mark) for token in tokens))
    if mark == "Ġ":
        # Byte-level tokenizers write the printable bytes as themselves, and the others from U+0100 on.
        unprintable = [*range(0x21), *range(0x7F, 0xA1), 0xAD]  # control characters, spaces and the soft hyphen
        to_bytes = dict(enumerate(unprintable, start=0x100))
        return ClassNames([_decoded(token.translate(to_bytes)) for token in tokens], from_file=True, joiner="")
    if mark == "▁":
        return ClassNames([token.replace("▁", " ") for token in tokens], from_file=True, joiner="")
    return ClassNames(tokens, from_file=True, joiner=" ")  # WordPiece's ## stays, since it marks the lack of a space


def _decoded(token: str) -> str:
    """Decodes a token whose characters stand for bytes as UTF-8. One with any other character stays as it is."""
    if token.isascii() or max(token) > "\xff":
        return token
    return token.encode("latin-1").decode(errors="backslashreplace")
