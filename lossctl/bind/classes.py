"""Which label value each prediction column stands for. Names are matched, and never sorted."""

from collections.abc import Sequence
from typing import NamedTuple

from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.read import names
from lossctl.read.cells import SharedClasses, Vocabulary, label_number, normalized_name
from lossctl.read.class_names import ClassNames, class_names
from lossctl.read.container import Field
from lossctl.request import Request


class Classes(NamedTuple):
    """How the labels' values map to the prediction columns. With no numbers and no vocabulary, they are indices."""

    names: Sequence[str] = ()  # one a column, for showing
    numbers: Sequence[float] = ()  # the label that each column stands for, where that is not its index
    vocabulary: Vocabulary | None = None  # for labels that are read as text
    positive: float | None = None  # the label, or the code, that counts as 1
    unsure: bool = False  # the labels were matched with the columns' numbers, and might be positions instead
    joiner: str | None = None  # where the classes are tokens: what stands between two in running text

    @property
    def are_tokens(self) -> bool:
        """Says whether the classes are a tokenizer's, whose names join into running text."""
        return self.joiner is not None

    @property
    def matched(self) -> bool:
        """Says whether the labels find their columns by name or by value, and not by index."""
        return bool(self.numbers or (self.vocabulary and self.names))


def find_classes(request: Request, columns: Sequence[str], label: Field, seen_labels: Sequence[str]) -> Classes:
    """Works out the classes. `columns` are the predictions' names, if any, and `label` is the labels' field."""
    options, loss, are_text = request.options, request.loss, label.kind == "text"
    if loss.predicts_classes:  # the predictions share the vocabulary
        return Classes(vocabulary=SharedClasses() if are_text else None)
    counts_every_class = loss.metric and loss.by_class  # so --positive does not make its labels 0 and 1
    if options.positive is not None and not counts_every_class:
        return _one_against_the_rest(options.positive, are_text)
    if not loss.takes_indices or (len(columns) < 2 and options.classes is None):
        # No column stands for a class, so text needs only a code for each name.
        takes_classes = loss.takes_indices or loss.label_pair
        return Classes(vocabulary=Vocabulary() if are_text and takes_classes else None)
    if options.classes is not None:
        return _given_classes(class_names(options.classes), are_text, seen_labels, request)
    return _named_by_columns(request, columns, label, seen_labels)


def _one_against_the_rest(positive: str, are_text: bool) -> Classes:
    """Returns the classes under --positive. A label that is text gets the first code of a vocabulary, which is 0."""
    number = label_number(positive)
    if are_text or number is None:
        return Classes(vocabulary=Vocabulary([positive]), positive=0)
    return Classes(positive=number)


def _named_by_columns(request: Request, columns: Sequence[str], label: Field, seen_labels: Sequence[str]) -> Classes:
    """Returns the classes that the predictions' columns are named after, as p_cat is after cat."""
    are_text = label.kind == "text"
    all_look_missing = label.sample and not seen_labels
    if all_look_missing and not all(map(names.numbered, columns)):  # a class may be named NA
        return _match_labels(names.class_names(columns), seen_labels, are_text=True)
    if are_text:
        matching = names.matching_names(columns, seen_labels)
        return _match_labels(matching, seen_labels, are_text) if matching else Classes(vocabulary=Vocabulary())
    return _match_numbered_columns(names.class_names(columns), seen_labels, request)


def _given_classes(given: ClassNames, are_text: bool, seen_labels: Sequence[str], request: Request) -> Classes:
    """Returns the classes of --classes, and how the labels find them: by index, or by name."""
    if not are_text and _are_indices(seen_labels, given, request):
        return Classes(given.names, joiner=given.joiner)
    if len(set(given.names)) < len(given.names) or not all(given.names):
        raise failure(Code.USAGE, "--classes must name each class once")
    return _match_labels(given.names, seen_labels, are_text)


def _are_indices(seen_labels: Sequence[str], given: ClassNames, request: Request) -> bool:
    """Says whether labels that are numbers count the classes of --classes, and so are not matched with their names."""
    if not given.from_file:
        return False
    numbers = set(map(label_number, given.names))
    if given.joiner is not None or None in numbers:  # a vocabulary has tokens such as 1, which are no label's value
        return True
    labels = _counted_labels(seen_labels, request)
    can_only_be_names = labels <= numbers and not labels <= set(range(len(given.names)))
    return given.by_id and not can_only_be_names


def _counted_labels(seen_labels: Sequence[str], request: Request) -> set[float | None]:
    """Returns the labels as numbers, without those that are ignored."""
    return set(map(label_number, seen_labels)) - set(request.options.ignore_index)


def _match_labels(classes: Sequence[str], seen_labels: Sequence[str], are_text: bool) -> Classes:
    """Matches the labels with these classes: as text, or as numbers if every class is one."""
    numbers = [number for name in classes if (number := label_number(name)) is not None]
    if not are_text and len(numbers) == len(classes):
        are_their_indices = numbers == list(range(len(classes)))
        return Classes(classes, () if are_their_indices else numbers)
    # Numbers may be the classes' names, as the labels 1 and 2 are among the classes 1, 2 and 3+.
    labels_are_names = seen_labels and set(map(label_number, seen_labels)) <= set(numbers)
    if are_text or labels_are_names:
        return Classes(classes, vocabulary=Vocabulary(classes))
    return Classes(classes)  # the labels are indices, and the names are only for showing


def _match_numbered_columns(classes: Sequence[str], seen_labels: Sequence[str], request: Request) -> Classes:
    """Matches columns such as p_1, p_2, p_5 with the labels' values, unless the labels are plainly indices."""
    numbers = set(map(label_number, classes))
    labels = _counted_labels(seen_labels, request)
    if numbers == set(range(len(classes))) or request.options.one_based or not labels or not labels <= numbers:
        return Classes(classes)
    return _match_labels(classes, seen_labels, are_text=False)._replace(unsure=None not in numbers)


def places_of(wanted: Sequence[str], available: Sequence[str]) -> list[int] | None:
    """Returns each wanted name's place in `available`, if both have the same names. Case counts only if it must."""
    for spelling in (str, normalized_name):
        places = {spelling(name): place for place, name in enumerate(available)}
        if len(places) == len(available) == len(wanted) and places.keys() == set(map(spelling, wanted)):
            return [places[spelling(name)] for name in wanted]
    return None
