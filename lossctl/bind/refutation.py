"""Where only a name speaks for a reading of the labels, the values may speak against it."""

from lossctl.bind import values
from lossctl.bind.clues import Strength, names_a_model
from lossctl.bind.labels import LabelSearch
from lossctl.bind.task import Pair, Task

_MANY_COLUMNS = 10  # among more, some two columns will have names such as class and score by chance


def is_refuted(search: LabelSearch, pairs: list[Pair]) -> bool:
    """Says whether the table speaks against these models' labels. Those that the user names, or true, always stand."""
    task = search.task
    clues = task.label_table.clues[pairs[0].labels[0]]
    if task.given_labels or task.has_two_tables or clues.strength is Strength.CERTAIN:
        return False
    if _has_a_likelier_rival(search, pairs):
        return True
    return not clues.is_sure and (
        any(values.is_a_copy(task, pair) for pair in pairs) or _rests_on_weak_names(task, pairs)
    )


def _has_a_likelier_rival(search: LabelSearch, pairs: list[Pair]) -> bool:
    """Says whether the predictions have nothing in common with these labels, but suit and follow an unnamed column."""
    task = search.task
    if any(values.is_plausible(task, pair) for pair in pairs):
        return False
    rivals = (pairs[0]._replace(labels=(column,)) for column in search.unnamed)
    return any(values.suits_its_labels(task, pair) and values.follows_closely(task, pair) for pair in rivals)


def _rests_on_weak_names(task: Task, pairs: list[Pair]) -> bool:
    """Says whether no name vouches for these models, and either another column is surely one or they are unrelated."""
    table = task.pred_table
    sure = {column for column in table.predictions if table.clues[column].is_sure}
    for pair in pairs:
        if task.given_pred or len(pair.pred) > 1 or pair.pred[0] in sure or names_a_model(task.fields_of(pair)[0].name):
            return False
    is_related = any(values.strength_of_relation(task, pair) > values.RELATED for pair in pairs)
    return bool(sure) or (len(table.usable) > _MANY_COLUMNS and not is_related)
