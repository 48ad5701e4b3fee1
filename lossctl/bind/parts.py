"""Several files, or a file's batches, as the parts of one input."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from lossctl.bind.files import files_of, natural, without_copies
from lossctl.bind.operands import open_containers
from lossctl.core.arrays import Shape
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.options import Side
from lossctl.core.roles import Role
from lossctl.core.words import counted
from lossctl.losses.record import Rule
from lossctl.read.container import Arrays, Container, LazyArray
from lossctl.read.opening import is_path, open_operand
from lossctl.read.operand import Values
from lossctl.read.options import ReadOptions
from lossctl.read.source import Sources
from lossctl.request import Request

_CTC_ARGUMENTS = ["0", "1", "2", "3"]  # the keys of a saved (log_probs, targets, input_lengths, target_lengths)
_PARTS_KEPT_APART = 2  # the first two are compared, to tell parts from models


class Part(NamedTuple):
    """A request for some of the rows. Its operands may be open already."""

    request: Request
    name: str | None = None  # None where it is the whole input
    number: int = 0
    part_count: int = 1
    batch: int | None = None  # its number in a running script
    start: Shape = ()  # where it is a sample of that batch, the index of its first prediction
    origin: Callable[[int], tuple[str, int]] | None = None  # where it is several files, gives a row's file and row


def parts_of(request: Request, sources: Sources, may_join: Callable[[], bool] = lambda: False) -> Iterator[Part]:
    """Yields the parts of the request's input. Each is opened only when its turn comes.

    `may_join` is asked after the first parts, and says whether the rows of several later files may make one part.
    """
    operands = [files_of(spec) for spec in request.operands]  # a folder or a glob gives several
    input_count, are_paths = len(request.loss.inputs), all(map(is_path, request.operands))
    if input_count == 2 and len(operands) > 2 and are_paths:  # the shell may have expanded a glob
        operands = _glob_and_file(request, operands, sources) or operands
    is_one_file = [len(files) == 1 for files in operands]
    if all(is_one_file) and len(operands) <= input_count + len(request.loss.optional):
        yield from _parts_of_single_files(request._replace(operands=tuple(files[0] for files in operands)), sources)
    elif len(operands) > input_count and not are_paths:
        yield Part(request)  # binding says what is wrong with it
    elif input_count > 1 and len(operands) == input_count and any(is_one_file):
        # One operand has all the rows in one file, so the other's files must make one array.
        joined = tuple(files[0] if len(files) == 1 else _joined_arrays(files, sources) for files in operands)
        yield Part(request._replace(operands=joined))
    else:
        paths = [list(map(str, files)) for files in operands]
        yield from _parts_of_many_files(request._replace(is_part=True), paths, sources, may_join)


def _glob_and_file(request: Request, operands: list[Sequence[object]], sources: Sources) -> list[Sequence[object]]:
    """Regroups `p1.npy p2.npy labels.npy`, where the shell has expanded a glob, as two operands, or returns none."""
    from lossctl.bind.paired_files import by_operand

    series = by_operand([str(file) for files in operands for file in files], are_in_order=True)
    if len(series) != 2 or min(map(len, series)) > 1 or _holds_all_inputs(request, series[0][0], sources):
        return []
    return [without_copies(sorted(files, key=natural)) for files in series]


def _parts_of_many_files(
    request: Request, files_by_operand: list[list[str]], sources: Sources, may_join: Callable[[], bool]
) -> Iterator[Part]:
    """Yields a part for each file, or for each set of files that belong together."""
    from lossctl.bind.paired_files import paired

    operands = list(map(without_copies, _files_by_role(request, files_by_operand, sources)))
    for files, side in zip(operands, Side):
        _require_alike_lines(files, ReadOptions.of(request.options, side, several=False))
    weights = {role: list(map(str, files_of(spec))) for role, spec in _weight_files(request).items()}
    file_sets = paired([*operands, *weights.values()])

    def parts_of_set(number: int) -> Iterator[Part]:
        operand_files, weight_files = file_sets[number][: len(operands)], file_sets[number][len(operands) :]
        part_request = request.with_operands(operand_files, dict(zip(weights, weight_files)))
        for batch in _split_into_batches(part_request, open_containers(part_request, sources), sources):
            yield Part(batch.request, batch.name or operand_files[0], number, len(file_sets))

    for number in range(min(len(file_sets), _PARTS_KEPT_APART)):
        yield from parts_of_set(number)

    # A part for each of many small Parquet files is slow, so the later ones are joined where that is allowed.
    later = {files[0]: number for number, files in enumerate(file_sets) if number >= _PARTS_KEPT_APART}
    is_one_file_a_part = len(operands) == 1 and not weights
    if not (is_one_file_a_part and _are_parquet(later, request) and may_join()):
        for number in later.values():
            yield from parts_of_set(number)
        return
    from lossctl.read.formats.small_parquet import joined_where_small

    for table in joined_where_small(later):
        if isinstance(table, str):  # the name of a file that stays a part of its own
            yield from parts_of_set(later[table])
        else:
            part_request = request._replace(operands=(table,))
            yield Part(part_request, table.name, later[table.files[0]], len(file_sets), origin=table.origin)


def _are_parquet(files: Collection[str], request: Request) -> bool:
    """Says whether there are files, and all are named as Parquet and will be read as that."""
    if not files or not all(file.endswith((".parquet", ".pq")) for file in files):
        return False
    from lossctl.read import arrow

    return arrow.available() and ReadOptions.of(request.options, Side.PRED, several=False).format is None


def _files_by_role(request: Request, files_by_operand: list[list[str]], sources: Sources) -> list[list[str]]:
    """Returns the files of each of the loss's inputs, or else one list of files that each hold them all."""
    from lossctl.bind.paired_files import by_operand

    every_file = [file for files in files_by_operand for file in files]
    if len(files_by_operand) > 1 and any(len(files) > 1 for files in files_by_operand):
        by_role = files_by_operand
    else:  # one folder, or a glob that the shell has expanded
        by_role = by_operand(every_file, are_in_order=len(files_by_operand) > 1)
    inputs = len(request.loss.inputs)
    fits_the_loss = len(by_role) in (inputs, inputs + len(request.loss.optional))
    if fits_the_loss and not _holds_all_inputs(request, by_role[0][0], sources):
        return by_role
    return [sorted(every_file, key=natural)]


def _weight_files(request: Request) -> dict[Role, object]:
    """Returns the weights and masks that have a value for each row, and that are given as more than a column's name."""
    rules = request.loss.weight_rules()
    return {
        role: spec
        for role, spec in request.weights().items()
        if rules.get(role) not in (Rule.CLASSES, Rule.TRAILING) and not _names_a_column(spec)
    }


def _names_a_column(spec: object) -> bool:
    """Says whether a weight's option looks like a column's name, such as batch.weight, and is no file."""
    return isinstance(spec, str) and re.sub("[. ]", "_", spec).isidentifier() and not os.path.exists(spec)


def _joined_arrays(files: Sequence[object], sources: Sources) -> Container:
    """Opens several files of one array each as a single array, to stand beside a file that has the rows of them all."""
    from lossctl.read.batches import joined

    def array_in(file: object) -> LazyArray:
        container = open_operand(file, "", sources, ReadOptions())
        if not isinstance(container, Arrays) or container.named:
            one_each = "give a file of labels for each, or files that hold their own labels"
            raise failure(Code.USAGE, f"{container.name} is one of {counted(len(files), 'file')}: {one_each}")
        return container.members[0]

    def open_alone(file: object) -> Values:
        for other in files:  # there may be more than can be open at once
            sources.release(str(other))
        return array_in(file).open()

    pieces = []
    for file in files:
        pieces.append(array_in(file)._replace(open=partial(open_alone, file)))
        sources.release(str(file))
    name = f"{files[0]} and {counted(len(files) - 1, 'more file')}"
    return Arrays(name, [("", joined(name, pieces))])


def _holds_all_inputs(request: Request, spec: object, sources: Sources) -> bool:
    """Says whether one file holds everything that the loss needs: its labels as well as its predictions."""
    if len(request.loss.inputs) == 1:
        return True
    from lossctl.bind.choose import holds_both

    options = ReadOptions.of(request.options, Side.PRED, several=False)._replace(is_part=request.is_part)
    return holds_both(request, open_operand(spec, "", sources, options))


def _require_alike_lines(files: list[str], options: ReadOptions) -> None:
    if options.given_lines:
        from lossctl.bind.dropped_lines import require_alike_lines

        require_alike_lines(list(filter(os.path.isfile, files)), options)


def _parts_of_single_files(request: Request, sources: Sources) -> Iterator[Part]:
    """Yields the parts of an input that has no more files than the loss has operands."""
    containers = open_containers(request, sources)
    opened = list(dict.fromkeys(containers.values()))
    pred = opened[0]
    if request.loss.optional and isinstance(pred, Arrays) and pred.names == _CTC_ARGUMENTS:
        # Each array of the saved tuple becomes an operand of its own.
        operands = (Arrays(f"{pred.name}[{key}]", [("", array)]) for key, array in zip(pred.names, pred.members))
        yield Part(request._replace(operands=tuple(operands)))
    elif _each_holds_all_inputs(request, opened, sources):
        yield from _parts_of_whole_files(request, opened, sources)
    else:
        yield from _split_into_batches(request, containers, sources)


def _each_holds_all_inputs(request: Request, opened: list[Container], sources: Sources) -> bool:
    """Says whether the operands are files with labels of their own, and so are parts and not predictions and labels."""
    if len(opened) < 2 or request.options.on is not None or not all(map(is_path, request.operands)):
        return False
    have_several_fields = all(len(file.fields) > 1 for file in opened)
    return have_several_fields and all(_holds_all_inputs(request, file, sources) for file in opened)


def _parts_of_whole_files(request: Request, opened: list[Container], sources: Sources) -> Iterator[Part]:
    """Yields a part for each of a few open files, which each hold predictions and labels."""
    by_name = {container.name: container for container in reversed(opened)}  # a file named twice is one part
    names = without_copies(sorted(by_name, key=natural))
    _require_alike_lines(names, ReadOptions.of(request.options, None, several=False))
    if weights := _weight_files(request):
        raise failure(Code.USAGE, f"with several files, give the {next(iter(weights)).replace('_', ' ')} as a column")
    for number, name in enumerate(names):
        part_request = request._replace(operands=(by_name[name],))
        containers = {spec.role: by_name[name] for spec in request.loss.inputs}
        for batch in _split_into_batches(part_request, containers, sources):
            yield Part(batch.request, batch.name or name, number, len(names))


def _split_into_batches(request: Request, containers: dict[Role, Container], sources: Sources) -> Iterator[Part]:
    """Yields open files as one part or, where they are lists of batches that must stay apart, as a part for each.

    Batches stay apart where they cannot be joined, and under --shift, which must not reach from one to the next.
    """
    opened = list(containers.values())[: len(request.operands)]  # a lone operand stands under every role
    if any(container.pieces for container in opened):
        from lossctl.bind.vectors import with_vectors_as_rows

        opened = with_vectors_as_rows(request, opened)
    unsplit = request._replace(operands=(*opened, *request.operands[len(opened) :]))
    must_stay_apart = any(container.batches and (container.ragged or request.options.shift) for container in opened)
    if not must_stay_apart:
        yield Part(unsplit)
        return
    weights = {role: open_operand(spec, role, sources, ReadOptions()) for role, spec in _weight_files(request).items()}
    batch_count = len(opened[0].batches)
    if any(len(container.batches) != batch_count for container in (*opened, *weights.values())):  # they do not pair off
        yield Part(unsplit)
        return
    for number in range(batch_count):
        operands = [container.batches[number]() for container in opened]
        batch_weights = {role: container.batches[number]() for role, container in weights.items()}
        yield Part(request.with_operands(operands, batch_weights), operands[0].name, number, batch_count)
