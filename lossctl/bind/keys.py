"""What two tables share and lossctl does not score is a key: the rows are joined on it, or must agree on it."""

from collections.abc import Collection, Iterable, Mapping
from itertools import product

from lossctl.bind.columns import Choice, Columns
from lossctl.bind.selectors import position_of, select
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.roles import Role
from lossctl.core.words import joined_names
from lossctl.read.cells import DATE, as_text, normalized_name, split_names
from lossctl.read.container import Container, RowIndex
from lossctl.read.names import UNNAMED, Meaning, meaning_of
from lossctl.request import Request

Counterparts = tuple[int, int]  # a column of the predictions' table, and one of another table that should agree with it

_MOST_MAPPING_KEYS = 1000  # only this much of an index is compared with a mapping's keys
_MOST_KEYS = 16  # each is read as text, and so many tell any two orders apart
_FEWEST_SHARED = 8  # two columns may have fewer values in common by chance
_INDEX_NAMES = (UNNAMED, "__index_level_0__")  # Parquet has the second, unless the index is a range
# These differ from model to model, so they are no keys.
_OUTPUTS = (Meaning.PREDICTION, Meaning.PREDICTED_CLASS, Meaning.CONFIDENCE, Meaning.DERIVED)


def with_keys_as_rows(containers: dict[Role, Container]) -> dict[Role, Container]:
    """Reads predictions such as {"a.png": …, "b.png": …} as a row for each key, if the labels have those very keys."""
    pred, labels = containers[Role.PRED], containers.get(Role.LABELS)
    if labels is None or labels is pred or not pred.keyed_by_row:
        return containers
    label_keys = _keys_of_single_labels(labels)
    if len(label_keys) < 2 or set(pred.names) != set(label_keys):
        return containers
    pred = pred.keyed_by_row()
    return containers | {Role.PRED: pred, Role.LABELS: labels.keyed_by_row() if labels.keyed_by_row else labels}


def _keys_of_single_labels(labels: Container) -> list[str]:
    """Returns the keys of a mapping that has one value for each, or else the start of a table's index."""
    if labels.keyed_by_row:
        has_lists = any(len(field.sample) > 1 or field.row_shape for field in labels.fields)
        return [] if has_lists else labels.names
    return list(map(str, labels.index.values[:_MOST_MAPPING_KEYS])) if labels.index else []


def add_indexes(containers: Collection[Container], joining: bool) -> None:
    """Adds each container's index to its columns, for a join or where another table has one to check it against."""
    for container in containers:
        if (index := container.index) and index.name not in container.names:
            others = (other for other in containers if other is not container)
            if joining or any(_may_be_in_another_order(other, index) for other in others):
                container.add_index(index)


def _may_be_in_another_order(table: Container, index: RowIndex) -> bool:
    """Says whether a table has a different index from this one, or a column that is like it by name or by value."""
    if table.index:
        return not index.equals(table.index)
    if index.name.lower() in map(str.lower, table.names):
        return True
    ids = [field for field in table.fields if meaning_of(field.name) in (Meaning.ID, Meaning.INDEX) and field.sample]
    return any(as_text(field.sample[0]).isdecimal() == as_text(index.values[0]).isdecimal() for field in ids)


def join_keys(
    request: Request, pred: Container, labels: Container, weights: Collection[Container]
) -> dict[Container, Choice]:
    """Returns the columns that --on names in each table. Files of `weights` are joined too, where they have them."""
    if request.options.on is None:
        return {}
    pred_names, other_names = sides_of(request.options.on)
    other_keys = {}
    for file in weights:
        if key := key_in(file, other_names) or key_in(file, pred_names):
            other_keys[file] = key
    has_another_table = pred is not labels or request.paired or other_keys  # `paired`: diff has another model's
    if not has_another_table or len(request.operands) > 2:
        raise failure(Code.USAGE, "--on pairs the rows of two tables, so it needs two files")

    are_bare_labels = other_keys and len(labels.fields) == 1  # --on is for the weights, and these keep their order
    if pred is not labels and not are_bare_labels:
        other_keys[labels] = key_in(labels, other_names) or select(labels, other_names, "--on")
    if pred is labels and not key_in(pred, pred_names):  # a model with its own labels may be on either side of the =
        pred_names = other_names
    pred_key = key_in(pred, pred_names) or select(pred, pred_names, "--on")
    if any(len(key) != len(pred_key) for key in other_keys.values()):
        raise failure(Code.USAGE, "--on needs as many columns on one side as on the other")
    if not other_keys:
        return {pred: pred_key}
    keys = {pred: pred_key, **other_keys}
    return {table: _with_position(key, table, keys) for table, key in keys.items()}


def sides_of(on: str) -> tuple[str, str]:
    """Splits `a=b`, `a,c=b,d` or `a=b,c=d` into the names in the predictions' table and those in the other."""
    if on.count("=") > 1:
        pairs = [pair.partition("=") for pair in on.split(",")]
        return ",".join(left for left, _, _ in pairs), ",".join(right for _, _, right in pairs)
    left, equals, right = on.partition("=")
    return left, right if equals else left


def key_in(table: Container, names: str) -> Choice:
    """Returns the table's columns of these names, or none if it lacks one. pandas' index goes by two names."""
    key = []
    for name in split_names(names):
        spellings = _INDEX_NAMES if name in _INDEX_NAMES else [name]
        positions = (position_of(table, spelling) for spelling in spellings)
        column = next((position for position in positions if position is not None), None)
        if column is None:
            return ()
        key.append(column)
    return tuple(key)


def _with_position(key: Choice, table: Container, all_tables: Iterable[Container]) -> Choice:
    """Adds a row's position to its key if all the tables are flattened lists, where an id stands for a sequence."""
    if not table.counters or not all(other.counters for other in all_tables):
        return key
    _, position = table.counters
    return (*key, position)


def shared_with_models(request: Request, container: Container) -> list[int]:
    """Returns the fields that `diff` compares with another model's, or none if this part of the input lacks one."""
    index = container.index
    if index and index.name in request.shared_keys and index.name not in container.names:
        container.add_index(index)
    if not all(name in container.names for name in request.shared_keys):
        return []
    return [container.names.index(name) for name in request.shared_keys]


def shuffled_ids(
    pred_table: Columns, label_table: Columns, scored: Mapping[Container, Collection[int]]
) -> tuple[Container, int] | None:
    """Finds an id that only one of two tables has, and whose first rows are not in order.

    The other table may be in the order of those ids, and not in that of the rows. `scored` are the columns to skip.
    """
    if pred_table is label_table:
        return None
    pred_ids = _ids(pred_table, _possible_keys(pred_table, scored[pred_table.container]))
    label_ids = _ids(label_table, _possible_keys(label_table, scored[label_table.container]))
    if pred_ids and label_ids:
        return None
    table, ids = (pred_table, pred_ids) if pred_ids else (label_table, label_ids)
    for column in ids:
        field = table.fields[column]
        if field.distinct and list(field.sample) != sorted(field.sample):
            return table.container, column
    return None


def counterparts(
    pred_table: Columns, other_table: Columns, pred_scored: Collection[int], other_scored: Collection[int]
) -> list[Counterparts]:
    """Pairs the columns of two tables that should agree row by row, leaving out those that each has scored.

    They are those with the same name or the same values and, if none of them is an id, each table's likeliest id.
    """
    pred_keys, other_keys = _possible_keys(pred_table, pred_scored), _possible_keys(other_table, other_scored)
    namesakes = _alike_by_name(pred_table, other_table, pred_keys, other_keys)
    pred_rest = [column for column in pred_keys if column not in namesakes]
    other_rest = [column for column in other_keys if column not in namesakes.values()]
    pairs = list((namesakes | _alike_by_value(pred_table, other_table, pred_rest, other_rest)).items())
    if not any(pred_key in pred_table.ids for pred_key, _ in pairs):
        pred_ids, other_ids = _ids(pred_table, pred_keys), _ids(other_table, other_keys)
        if pred_ids and other_ids:
            pairs.insert(0, (pred_ids[0], other_ids[0]))
        else:
            pairs += _copy_of_the_labels(pred_table, other_table, pred_keys, other_scored)
    return pairs[:_MOST_KEYS]


def _copy_of_the_labels(
    pred_table: Columns, other_table: Columns, pred_keys: list[int], other_scored: Collection[int]
) -> list[Counterparts]:
    """Pairs the labels with their copy beside the predictions, if there is just one. It shows the rows' order too."""
    copies = pred_table.with_meaning(Meaning.LABEL, among=pred_keys)
    labels = other_table.with_meaning(Meaning.LABEL, among=other_scored)
    labels = [column for column in labels if not other_table.fields[column].row_shape]
    if len(copies) == len(labels) == 1 and pred_table.fields[copies[0]].kind == other_table.fields[labels[0]].kind:
        return [(copies[0], labels[0])]
    return []


def _alike_by_name(
    pred_table: Columns, other_table: Columns, pred_keys: list[int], other_keys: list[int]
) -> dict[int, int]:
    """Returns the other table's key of the same name, for each of the predictions' keys that has one."""
    if not (pred_table.named and other_table.named):
        return {}
    by_name = {normalized_name(other_table.fields[column].name): column for column in other_keys}
    names = map(normalized_name, pred_table.names(pred_keys))
    return {column: by_name[name] for column, name in zip(pred_keys, names) if name in by_name}


def _alike_by_value(
    pred_table: Columns, other_table: Columns, pred_keys: list[int], other_keys: list[int]
) -> dict[int, int]:
    """Returns the other table's key for each of the predictions' that has it under another name, as ds has date."""
    pred_values, other_values = _text_values(pred_table, pred_keys), _text_values(other_table, other_keys)
    matches: dict[int, int] = {}
    for pred_key, other_key in product(pred_values, other_values):
        if _are_one_key(pred_values[pred_key], other_values[other_key]):
            matches.setdefault(pred_key, other_key)  # the likeliest comes first
    is_ambiguous = len(set(matches.values())) < len(matches)
    if is_ambiguous or not matches:
        return {}
    # Beside such a key, a column with the very same few values is one too, as a store is beside a date.
    identical = {
        pred_key: other_key
        for pred_key, other_key in product(pred_values, other_values)
        if pred_values[pred_key] == other_values[other_key] and other_key not in matches.values()
    }
    return identical | matches


def _text_values(columns: Columns, among: list[int]) -> dict[int, set[str]]:
    """Returns the values in the first rows of each column of text."""
    return {
        column: set(columns.distinct_values((column,)))
        for column in among[:_MOST_KEYS]
        if columns.fields[column].kind == "text"
    }


def _are_one_key(values: set[str], other_values: set[str]) -> bool:
    """Says whether two columns have many values in common, or hold dates of the same period."""
    if min(len(values), len(other_values)) < _FEWEST_SHARED:
        return False
    are_dates = all(DATE.match(text) for text in (*values, *other_values))
    periods_overlap = are_dates and min(values) < max(other_values) and min(other_values) < max(values)
    return len(values & other_values) >= _FEWEST_SHARED or periods_overlap


def plain_columns(table: Columns, without: Collection[int], without_meanings: Collection[Meaning]) -> list[int]:
    """Returns the columns that hold one number or one text a row, apart from the given columns and meanings."""
    columns = [column for column, field in enumerate(table.fields) if not field.row_shape and field.kind != "other"]
    return [column for column in columns if column not in without and table.meanings[column] not in without_meanings]


def _possible_keys(table: Columns, scored: Collection[int]) -> list[int]:
    """Returns the columns that may be keys: the ids first, and then those with the most different values."""
    keys = plain_columns(table, without=scored, without_meanings=_OUTPUTS)
    others = sorted(set(keys).difference(table.ids))
    others.sort(key=lambda column: len(set(table.fields[column].sample)), reverse=True)
    return [column for column in table.ids if column in keys] + others


def _ids(columns: Columns, among: list[int]) -> list[int]:
    """Returns the ids among these columns, without those that never repeat merely because they are sentences."""

    def is_prose(column: int) -> bool:
        field = columns.fields[column]
        return field.kind == "text" and not columns.meanings[column] and all(" " in text for text in field.sample)

    return [column for column in columns.ids if column in among and not is_prose(column)]


def join_option(pred_table: Columns, other_table: Columns, pairs: list[Counterparts]) -> str | None:
    """Returns what --on would say: the first choice among these pairs of keys that tells the first rows apart."""
    for choice in filter(None, _key_choices(pred_table, pairs)):
        pred_key, other_key = zip(*choice)
        full_key = _with_position(pred_key, pred_table.container, [other_table.container])
        rows = list(zip(*(pred_table.fields[column].sample for column in full_key)))
        if rows and len(set(rows)) == len(rows):
            left, right = joined_names(pred_table.names(pred_key)), joined_names(other_table.names(other_key))
            return left if left == right else f"{left}={right}"
    return None


def _key_choices(table: Columns, pairs: list[Counterparts]) -> list[list[Counterparts]]:
    """Returns the sets of keys to try a join on, the best first. Each pair is judged by its column in `table`."""
    pairs = [(key, other) for key, other in pairs if key not in (table.container.counters or ())]
    keys = [(key, other) for key, other in pairs if table.meanings[key] not in (Meaning.LABEL, Meaning.INDEX)]
    each_id = [[(key, other)] for key, other in keys if key in table.ids]
    all_but_decimals = [(key, other) for key, other in keys if table.fields[key].kind != "decimal"]
    likeliest_alone = keys[:1]
    each_id_or_index = [[(key, other)] for key, other in pairs if key in table.ids]
    return [*each_id, all_but_decimals, likeliest_alone, keys, *each_id_or_index]
