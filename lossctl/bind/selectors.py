"""The COLS of --pred and --label: names, globs, ranges, and positions from 1."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from lossctl.core.codes import Code
from lossctl.core.errors import LossError, failure
from lossctl.core.words import listed, quoted, suggestion
from lossctl.read import names
from lossctl.read.cells import split_names
from lossctl.read.container import Container


def select(container: Container, text: str, flag: str) -> tuple[int, ...]:
    """Returns the fields that a text such as `a,p_*,3:5` chooses, in its order. `flag` is for the messages."""
    if container.names == [""]:
        raise failure(
            Code.USAGE, f"{flag} chooses columns or keys, and {container.name} is a plain array that has neither"
        )
    whole = position_of(container, text)
    if whole is not None:
        return (whole,)
    chosen = [position for item in split_names(text) for position in _select_item(container, item, flag)]
    if not chosen or len(set(chosen)) < len(chosen):
        raise failure(Code.USAGE, f"{flag} {quoted(text)} must name each column once")
    return tuple(chosen)


def select_one(container: Container, text: str, flag: str) -> int:
    position = position_of(container, text)
    if position is None:
        raise unknown_column(container, text, flag)
    return position


def position_of(container: Container, name: str) -> int | None:
    """Returns the position of the field with that name, in any letter case, or with that number from 1."""
    alike = container.positions.get(name.lower(), [])
    matches = [position for position in alike if container.names[position] == name] or alike  # the exact case wins
    if len(matches) > 1:
        raise failure(Code.USAGE, f"{container.name} has several columns named {quoted(name)}; choose by position")
    if matches:
        return matches[0] if name else None
    is_a_number = name.isdecimal() and len(name) < 10  # int() refuses very long ones
    # Beside names such as 0 and 1, a number would be ambiguous.
    if is_a_number and container.is_table and not any(map(str.isdecimal, container.names)):
        return int(name) - 1 if 1 <= int(name) <= len(container.names) else None
    return None


def by_number(container: Container, positions: Iterable[int]) -> tuple[int, ...]:
    """Puts a numbered family in order, so that p10 follows p9. Any other columns stay as they are."""
    if not container.named:  # its names are its positions
        return tuple(sorted(positions))
    positions = tuple(positions)
    numbered = list(filter(None, (names.numbered(container.names[position]) for position in positions)))
    if len(numbered) < len(positions) or len({name.stem for name in numbered}) > 1:
        return positions
    numbers = {position: name.number for position, name in zip(positions, numbered)}
    return tuple(sorted(positions, key=lambda position: numbers[position]))


def _select_item(container: Container, item: str, flag: str) -> Iterable[int]:
    """Returns the fields of one name, number, glob or range."""
    if (position := position_of(container, item)) is not None:
        return [position]
    in_file = container.names[:-1] if container.index_added else container.names  # a glob or a range skips the index
    if "*" in item or "?" in item:
        pattern = item.lower().replace("[", "[[]")  # only * and ? are special
        matches = [position for position, name in enumerate(in_file) if fnmatchcase(name.lower(), pattern)]
        if matches:
            return by_number(container, matches)
    elif ":" in item:
        first, _, last = item.partition(":")
        start = select_one(container, first, flag) if first else 0
        stop = select_one(container, last, flag) if last else len(in_file) - 1
        if start > stop:
            raise failure(Code.USAGE, f"{flag} {quoted(item)} runs backwards: {quoted(last)} comes first")
        return range(start, stop + 1)
    raise unknown_column(container, item, flag)


def unknown_column(container: Container, name: str, flag: str) -> LossError:
    """Returns the error for a column that is not there, with those that are."""
    has = listed(container.names, 24) if container.named else f"no header, and columns 1 to {len(container.names)}"
    hint = suggestion(name, container.names[:1000]) if container.named else ""
    return failure(Code.USAGE, f"{flag}: {container.name} has no column {quoted(name)}. It has {has}{hint}")
