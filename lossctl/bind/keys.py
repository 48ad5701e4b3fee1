"""What two tables share and lossctl does not score is a key: the rows are joined on it, or must agree on it."""

from collections.abc import Collection, Sequence

from lossctl.bind.columns import Choice, Columns
from lossctl.bind.selectors import position_of, select
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.words import joined_names
from lossctl.read.cells import DATE, as_text, normalized_name, split_names
from lossctl.read.container import Container, RowIndex
from lossctl.read.names import UNNAMED, Meaning, meaning_of
from lossctl.request import Request

_MOST_KEYS = 16  # each is read as text, and so many tell any two orders apart
_FEWEST_SHARED = 8  # two columns may have fewer values in common by chance
_INDEX_NAMES = (UNNAMED, "__index_level_0__")  # Parquet has the second, unless the index is a range
_OUTPUTS = (
    Meaning.PREDICTION,
    Meaning.PREDICTED_CLASS,
    Meaning.CONFIDENCE,
    Meaning.DERIVED,
)  # these differ from model to model


def by_row_if_keyed_alike(first: Container, second: Container) -> tuple[Container, Container]:
    """A mapping's keys name rows where the other operand has one value for each of those very keys."""
    theirs = second.names if second.keyed_by_row else list(map(str, second.index.values[:1000] if second.index else ()))
    if first is second or not first.keyed_by_row or len(theirs) < 2 or set(first.names) != set(theirs):
        return first, second
    if any(len(field.sample) > 1 or field.row_shape for field in second.fields) and second.keyed_by_row:
        return first, second
    return first.keyed_by_row(), second.keyed_by_row() if second.keyed_by_row else second


def add_indexes(containers: Collection[Container], joining: bool) -> None:
    """Adds each container's index to its columns, for a join or where another table has one to check it against."""

    def is_rival(index: RowIndex, other: Container) -> bool:
        """Whether the other table may order its rows otherwise: by another index, or by a column like this index."""
        if other.index:
            return not index.equals(other.index)
        ids = [
            field for field in other.fields if meaning_of(field.name) in (Meaning.ID, Meaning.INDEX) and field.sample
        ]
        alike = any(as_text(field.sample[0]).isdecimal() == as_text(index.values[0]).isdecimal() for field in ids)
        return alike or index.name.lower() in map(str.lower, other.names)

    for container in containers:
        if (index := container.index) and index.name not in container.names:
            others = (other for other in containers if other is not container)
            if joining or any(is_rival(index, other) for other in others):
                container.add_index(index)


def join_keys(
    request: Request, first: Container, second: Container, weights: Collection[Container] = ()
) -> dict[Container, Choice]:
    """Returns the columns that --on names in each table. Files of `weights` are joined too, where they have them."""
    if request.options.on is None:
        return {}
    left, right = sides_of(request.options.on)
    joined = {one: key for one in weights if (key := key_in(one, right) or key_in(one, left))}
    has_another_table = first is not second or request.paired or joined  # `paired`: diff has another model's
    if not has_another_table or len(request.operands) > 2:
        raise failure(Code.USAGE, "--on pairs the rows of two tables, so it needs two files")
    if first is second and not key_in(first, left):  # a model with its own labels may be on either side of the =
        left = right
    are_bare_labels = joined and len(second.fields) == 1  # --on is for the weights, and these keep their order
    if first is not second and not are_bare_labels:
        joined[second] = key_in(second, right) or select(second, right, "--on")
    ours = key_in(first, left) or select(first, left, "--on")
    if any(len(key) != len(ours) for key in joined.values()):
        raise failure(Code.USAGE, "--on needs as many columns on one side as on the other")
    if not joined:
        return {first: ours}
    return {one: (*key, *_position(one, first, *joined)) for one, key in {first: ours, **joined}.items()}


def sides_of(on: str) -> tuple[str, str]:
    """Splits `a=b`, `a,c=b,d` or `a=b,c=d` into the names in the predictions' table and those in the other."""
    left, equals, right = on.partition("=")
    if "=" in right:
        left, equals, right = (",".join(side) for side in zip(*(pair.partition("=") for pair in on.split(","))))
    return left, right if equals else left


def key_in(table: Container, names: str) -> Choice:
    """Returns the table's columns of these names, or none if it lacks one. pandas' index goes by two names."""
    key = []
    for name in split_names(names):
        found = (position_of(table, one) for one in (_INDEX_NAMES if name in _INDEX_NAMES else [name]))
        if (column := next((column for column in found if column is not None), None)) is None:
            return ()
        key.append(column)
    return tuple(key)


def _position(table: Container, *others: Container) -> Choice:
    """Where all the tables are flattened lists, an id stands for a sequence, and a row needs its position as well."""
    return table.counters[1:] if table.counters and all(other.counters for other in others) else ()


def shared_with_models(request: Request, container: Container) -> list[int]:
    """Returns the fields that `diff` compares with another model's, or none if this part of the input lacks one."""
    index = container.index
    if index and index.name in request.shared_keys and index.name not in container.names:
        container.add_index(index)
    if not all(name in container.names for name in request.shared_keys):
        return []
    return [container.names.index(name) for name in request.shared_keys]


def shuffled_ids(first: Columns, second: Columns, scored: Sequence[Collection[int]]) -> tuple[Container, int] | None:
    """Finds an id that only one of two operands has, and whose first rows are not in order.

    The other operand may be in the order of those ids, and not in that of the rows.
    """
    ours, theirs = _ids(first, _possible_keys(first, scored[0])), _ids(second, _possible_keys(second, scored[1]))
    if first is second or bool(ours) == bool(theirs):
        return None
    columns, ids = (first, ours) if ours else (second, theirs)
    for column in ids:
        field = columns.fields[column]
        if field.distinct and list(field.sample) != sorted(field.sample):
            return columns.container, column
    return None


def counterparts(first: Columns, second: Columns, scored: Sequence[Collection[int]]) -> list[tuple[int, int]]:
    """Pairs the columns of two tables that should agree row by row. `scored` has each table's columns to leave out.

    They are those with the same name or the same values and, if none of them is an id, each table's likeliest id.
    """
    ours, theirs = _possible_keys(first, scored[0]), _possible_keys(second, scored[1])
    by_name = {normalized_name(second.fields[column].name): column for column in theirs if first.named and second.named}
    pairs = [
        (column, by_name[name]) for column in ours if (name := normalized_name(first.fields[column].name)) in by_name
    ]
    by_ours = dict(pairs)
    our_rest, their_rest = (
        [column for column in ours if column not in by_ours],
        [column for column in theirs if column not in by_ours.values()],
    )
    pairs += _alike_by_value(first, second, our_rest, their_rest)
    if not any(column in first.ids for column, _ in pairs):
        likeliest_ids = list(zip(_ids(first, ours), _ids(second, theirs)))[:1]
        pairs = likeliest_ids + pairs
    if not any(column in first.ids for column, _ in pairs):
        pairs += _copy_of_the_labels(first, second, ours, scored[1])
    return pairs[:_MOST_KEYS]


def _copy_of_the_labels(
    first: Columns, second: Columns, ours: list[int], their_scored: Collection[int]
) -> list[tuple[int, int]]:
    """Pairs the labels with their copy beside the predictions, if there is just one. It shows the rows' order too."""
    copies = [column for column in ours if first.meanings[column] is Meaning.LABEL]
    labels = [
        column
        for column in their_scored
        if second.meanings[column] is Meaning.LABEL and not second.fields[column].row_shape
    ]
    if len(copies) == len(labels) == 1 and first.fields[copies[0]].kind == second.fields[labels[0]].kind:
        return [(copies[0], labels[0])]
    return []


def _alike_by_value(first: Columns, second: Columns, ours: list[int], theirs: list[int]) -> list[tuple[int, int]]:
    """Pairs the keys that go by different names in the two tables, such as ds and date."""
    left, right = _text_values(first, ours), _text_values(second, theirs)
    # Of several matches, the last one is kept, so going backwards keeps the likeliest.
    found = {a: b for a in left for b in reversed(right) if _are_one_key(left[a], right[b])}
    is_ambiguous = len(set(found.values())) < len(found)
    if is_ambiguous or not found:
        return []
    # Beside such a key, a column with the very same few values is one too, as a store is beside a date.
    identical = {a: b for a in left for b in right if left[a] == right[b] and b not in found.values()}
    return list((identical | found).items())


def _text_values(columns: Columns, among: list[int]) -> dict[int, set[str]]:
    """Returns the values in the first rows of each column of text."""
    return {
        column: set(columns.distinct_values((column,)))
        for column in among[:_MOST_KEYS]
        if columns.fields[column].kind == "text"
    }


def _are_one_key(ours: set[str], theirs: set[str]) -> bool:
    """Says whether two columns have many values in common, or hold dates of the same period."""
    if min(len(ours), len(theirs)) < _FEWEST_SHARED:
        return False
    are_dates = all(DATE.match(text) for text in (*ours, *theirs))
    periods_overlap = are_dates and min(ours) < max(theirs) and min(theirs) < max(ours)
    return len(ours & theirs) >= _FEWEST_SHARED or periods_overlap


def _possible_keys(columns: Columns, scored: Collection[int]) -> list[int]:
    """Ids first, and then the columns with the most different values."""
    found = [
        column
        for column, field in enumerate(columns.fields)
        if column not in scored
        and not field.row_shape
        and field.kind != "other"
        and columns.meanings[column] not in _OUTPUTS
    ]
    others = sorted(
        set(found).difference(columns.ids), key=lambda column: (-len(set(columns.fields[column].sample)), column)
    )
    return [column for column in columns.ids if column in found] + others


def _ids(columns: Columns, among: list[int]) -> list[int]:
    """Returns the ids among these columns, without those that never repeat merely because they are sentences."""

    def is_prose(column: int) -> bool:
        field = columns.fields[column]
        return field.kind == "text" and not columns.meanings[column] and all(" " in text for text in field.sample)

    return [column for column in columns.ids if column in among and not is_prose(column)]


def join_option(first: Columns, second: Columns, pairs: list[tuple[int, int]]) -> str | None:
    """Returns what --on would say: the first choice among these pairs of keys that tells the first rows apart."""
    position = _position(first.container, second.container)
    for chosen in _key_choices(first, pairs):
        key = [*(column for column, _ in chosen), *position]
        rows = list(zip(*(first.fields[column].sample for column in key)))
        if chosen and rows and len(set(rows)) == len(rows):
            left = joined_names(first.names(ours for ours, _ in chosen))
            right = joined_names(second.names(theirs for _, theirs in chosen))
            return left if left == right else f"{left}={right}"
    return None


def _key_choices(first: Columns, pairs: list[tuple[int, int]]) -> list[list[tuple[int, int]]]:
    """Returns the sets of keys to try: an id, the keys that are no decimals, the first key, all, and last an index."""
    pairs = [pair for pair in pairs if pair[0] not in (first.container.counters or ())]
    keys = [pair for pair in pairs if first.meanings[pair[0]] not in (Meaning.LABEL, Meaning.INDEX)]
    exact = [pair for pair in keys if first.fields[pair[0]].kind != "decimal"]
    ids = [[pair] for pair in keys if pair[0] in first.ids]
    ids_and_indexes = [[pair] for pair in pairs if pair[0] in first.ids]
    return [*ids, exact, keys[:1], keys, *ids_and_indexes]
