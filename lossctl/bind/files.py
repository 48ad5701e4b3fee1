"""Finds the files that a folder or a glob stands for, so that no part is missed and none counts twice."""

import os
import re
from collections.abc import Iterable, Sequence

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, note
from lossctl.core.errors import LossError, failure
from lossctl.core.words import listed
from lossctl.read.compression import without_compression_suffix
from lossctl.read.opening import DATA_SUFFIXES, is_path, open_operand
from lossctl.read.options import ReadOptions
from lossctl.read.source import Sources, reporting_damage

# What tools and people keep beside their predictions: settings, tokenizers, notes, logs, plots, code and backups.
_NEVER_DATA = (
    r"(?i)[._].*|.*~"
    r"|(.*config|tokenizer|vocab|special_tokens_map|added_tokens|meta(data)?|dataset_info|state)\.json"
    r"|cache-[0-9a-f]{16}.*\.arrow|~\$.*\.xlsx"
    r"|(readme|license|notes?|logs?|requirements|vocab|merges|classes)(\.txt)?"
    r"|.*\.(log|err|md|html|pdf|png|jpe?g|svg|py|ipynb|sh|ya?ml|toml|bak|old|orig|tmp|part|lock|crc|md5|sha256|dvc)"
)
# These tell a file's format, where an ending such as .rank0 or .test is a piece of its name.
_POSSIBLE_SUFFIXES = (".txt", ".dat", ".tab", ".bin", ".pkl", ".pickle", ".h5", ".hdf5", ".mat", ".xls")
_COPY_MARK = r"( copy( \d+)?| - Copy( \(\d+\))?| ?\((\d+|copy)\))$"  # as file managers and browsers name a copy
_COMPARED_BYTES = 1 << 20


def files_of(spec: object) -> Sequence[object]:
    """Returns the parts in a folder or among a glob's matches, in natural order. Anything else is one operand."""
    files = _listing(spec)
    return [spec] if files is None else without_copies(files)


def every_file_of(spec: object) -> Sequence[object]:
    """Returns the same as `files_of`, with any copies among them."""
    return _listing(spec) or [spec]


def left_out_files(operands: Iterable[object]) -> Diagnostic | None:
    """Returns a note of whatever stands in the folders among these operands, and is not read."""
    left_out: list[str] = []
    for folder in operands:
        if isinstance(folder, str | os.PathLike) and is_path(folder) and os.path.isdir(folder):
            prefix = os.path.join(folder, "")
            read = {str(file).removeprefix(prefix).split(os.sep)[0] for file in files_of(folder)}
            left_out += [name for name in os.listdir(folder) if name not in read and not name.startswith(".")]
    if not left_out:
        return None
    return note(
        Code.SKIPPED, f"skipped these files, which are copies or hold no data: {listed(sorted(left_out, key=natural))}"
    )


def natural(name: str) -> list[tuple[int, str]]:
    """Returns a key that sorts batch9 before batch10: numbers go by their count of digits, and then by those."""
    key = []
    for piece in re.split(r"(\d+)", name):
        digits = piece.lstrip("0")
        key.append((len(digits), digits) if piece.isdecimal() else (0, piece))
    return key


def stem(path: str) -> str:
    """Returns the path without the suffixes of its format and its compression: a/2 for a/2.csv.gz or a/2.csv.zip."""
    path = re.sub(r"(?i)\.(zip|tar|tgz)$", "", without_compression_suffix(path))
    root, suffix = os.path.splitext(path)
    return root if suffix.lower() in (*DATA_SUFFIXES, *_POSSIBLE_SUFFIXES) else path


def _listing(spec: object) -> list[str] | None:
    """Lists a folder or a glob. Any other operand gives None."""
    if not isinstance(spec, str | os.PathLike) or not is_path(spec):
        return None
    path = os.fspath(spec)
    if os.path.isdir(path):
        with reporting_damage(path):
            files = _parts_in(path)
        if not files:
            raise failure(Code.UNREADABLE, f"{path} is a folder with no file that lossctl reads")
    elif re.search(r"[*?[]", path) and not os.path.exists(path):
        from glob import glob

        files = glob(path, recursive=True)
        if not files:
            raise failure(Code.UNREADABLE, f"no file matches {path}")
    else:
        return None
    return sorted(files, key=natural)


def _parts_in(folder: str) -> list[str]:
    """Lists the files with a suffix for data, and those others that are like them by name or by content."""
    entries = _possible_data(folder)
    data_files = [path for path in entries if _has_data_suffix(path)]
    if not data_files:
        return _partition_files(folder) or list(filter(os.path.isfile, entries))
    stems = set(map(stem, data_files))
    series = set(map(_without_numbers, stems))
    others = [path for path in entries if stem(path) not in stems]  # 1.txt beside 1.csv is about that part
    named_alike = [path for path in others if _without_numbers(stem(path)) in series]
    rest = [path for path in set(others) - set(named_alike) if os.path.isfile(path)]
    signature = _signature(data_files[0]) if rest else set()
    with_alike_columns = [path for path in rest if signature and signature & _signature(path)]
    return data_files + named_alike + with_alike_columns


def _possible_data(folder: str) -> list[str]:
    """Lists a folder in natural order, without what is never data."""
    names = [name for name in os.listdir(folder) if not re.fullmatch(_NEVER_DATA, without_compression_suffix(name))]
    return [os.path.join(folder, name) for name in sorted(names, key=natural)]


def _has_data_suffix(path: str) -> bool:
    return without_compression_suffix(path).lower().endswith(DATA_SUFFIXES)


def _without_numbers(name: str) -> str:
    return re.sub(r"\d+", "#", name)


def _signature(path: str) -> set[str]:
    """Returns what a file shares with others of its series: the names of its numeric columns, or else its shape."""
    with Sources() as sources:
        try:
            container = open_operand(path, "", sources, ReadOptions())
        except LossError:
            return set()
    if container.named:
        return {field.name.lower() for field in container.fields if field.numeric}
    if all(field.numeric for field in container.fields):
        return {f"{len(container.fields)} columns of the shape {container.fields[0].row_shape}"}
    return set()


def _partition_files(folder: str) -> list[str]:
    """Lists the Parquet files in a folder's partitions, which pandas and Spark name like fold=0."""
    files: list[str] = []
    for partition in _possible_data(folder):
        if "=" in os.path.basename(partition) and os.path.isdir(partition) and not os.path.islink(partition):
            files_here = [path for path in _possible_data(partition) if path.lower().endswith(".parquet")]
            files += files_here or _partition_files(partition)
    return files


def partitions_of(path: str) -> dict[str, str]:
    """Returns the columns that a partition's path stands for: {'fold': '0'} for runs/fold=0/part.parquet."""
    from urllib.parse import unquote

    folders = (folder.partition("=") for folder in path.split(os.sep)[:-1])
    return {unquote(name): unquote(value) for name, equals, value in folders if equals}


def without_copies(files: Sequence[str]) -> list[str]:
    """Leaves out each file whose name and content show it to be a copy of another, as 2.csv.gz is of 2.csv.

    Two files that differ only in their suffix, and not in a way that can be compared, may or may not be one part.
    """
    if len(set(map(os.path.realpath, files))) < len(files):
        raise failure(Code.USAGE, "a file is named twice, so its rows would count twice")
    namesakes: dict[str, list[str]] = {}
    copies = set()
    for file in sorted(files, key=len):  # a copy has the longer name
        earlier = namesakes.setdefault(re.sub(_COPY_MARK, "", stem(file)), [])
        if any(_have_the_same_content(file, other) for other in earlier):
            copies.add(file)
        elif twins := [other for other in earlier if stem(other) == stem(file)]:
            raise failure(
                Code.USAGE,
                f"{twins[0]} and {file} may be the same part, which would count twice; "
                "choose the files with a glob or, if both are meant, rename one",
            )
        else:
            earlier.append(file)
    return [file for file in files if file not in copies]


def _have_the_same_content(path: str, other_path: str) -> bool:
    """Compares two files as they are once decompressed."""
    if not (os.path.isfile(path) and os.path.isfile(other_path)):
        return False
    with Sources() as sources, reporting_damage(f"{path} or {other_path}"):
        stream, other_stream = sources.get(path).open(), sources.get(other_path).open()
        while piece := stream.read(_COMPARED_BYTES):
            if piece != other_stream.read(_COMPARED_BYTES):
                return False
        return not other_stream.read(1)
