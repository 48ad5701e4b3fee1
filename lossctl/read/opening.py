"""Tells a literal from a path, and one format from another."""

import os
import re
from collections.abc import Collection
from typing import IO, cast

from lossctl.core.codes import Code
from lossctl.core.errors import LossError, failure
from lossctl.core.options import Format
from lossctl.core.words import listed, quoted, suggestion
from lossctl.read import foreign
from lossctl.read.compression import decompressor_for
from lossctl.read.container import Container
from lossctl.read.options import ReadOptions
from lossctl.read.source import HELD_BYTES, START_BYTES, Source, Sources, reporting_damage

_MAGIC = {
    b"\x93NUMPY": Format.NPY,
    b"PK\x03\x04": Format.NPZ,
    b"PK\x05\x06": Format.NPZ,
    b"PAR1": Format.PARQUET,
    b"ARROW1": Format.FEATHER,
    b"\xff\xff\xff\xff": Format.FEATHER,  # an Arrow stream
}
_TAR_MAGIC = slice(257, 263)  # where a tar archive's first header says what it is
_ARROW_SUFFIXES = (".feather", ".arrow", ".arrows", ".ipc")
_BINARY_SUFFIXES = (".npy", ".npz", ".parquet", ".safetensors", ".pt", ".pth", ".xlsx", ".zip", *_ARROW_SUFFIXES)
# In a folder, a file with one of these is taken for data without a look inside.
DATA_SUFFIXES = (*_BINARY_SUFFIXES, ".pq", ".csv", ".tsv", ".json", ".jsonl", ".ndjson")

_PRINTED_ARRAY = r"(?:\w+\.)?(?:[Aa]rray|[Tt]ensor)\(|Parameter containing:"  # as NumPy and PyTorch start one
_TYPED_NUMBERS = r"[-+.\d,eE ]*\d[.,]?"
_TYPED_VALUE = rf"(?i)\s*([\[({{]|{_PRINTED_ARRAY}|([-+]?(inf|infinity|nan)|true|false)$)"
_SLASH_OR_SUFFIX = r"[/\\]|\.[A-Za-z]\w*$"
_JSON_VALUE = r"""[-+.\d\[\]{"']|null|true|false|True|False|NaN|nan|inf|Inf"""
_DOCUMENT_START = rf"""\{{\s*["}}]|\[\s*({_JSON_VALUE}|$)|{_PRINTED_ARRAY}"""
_TEXT_START_BYTES = 1 << 16  # the first line nearly always ends within these
_QUOTED_PATH_LENGTH = 40  # quoting would cut a longer path short


def is_path(operand: object) -> bool:
    """Says whether an operand names a file, as opposed to being typed values or a Python object."""
    if not isinstance(operand, str):
        return isinstance(operand, os.PathLike)
    # Numbers are never a path, even if such a file exists: typing 2>1 for 2>&1 leaves a file named 1 behind.
    if re.fullmatch(_TYPED_NUMBERS, operand):
        return False
    if operand == "-" or os.path.exists(operand):  # - is standard input
        return True
    if re.match(_TYPED_VALUE, operand):  # such as [1, 2], tensor(…) or nan
        return False
    is_list_of_names = "," in operand and not re.search(_SLASH_OR_SUFFIX, operand)  # such as cat,dog
    return not is_list_of_names  # anything else is taken for a file that is missing


def open_operand(
    operand: object, name: str, sources: Sources, options: ReadOptions, classes: Collection[str] = ()
) -> Container:
    """Opens a path, typed values or a Python object.

    `name` is what messages call an operand that is no file. `classes` are the known class names: if a table's first
    line holds one, that is a label, and not a header.
    """
    if isinstance(operand, Container):
        return operand
    if is_path(operand):
        path = os.fspath(cast(str, operand))
        _require_file(path)
        source = sources.get(path)
        with reporting_damage(source.name):
            return _open_source(source, options._replace(file=source.name), classes)
    if isinstance(operand, str):
        from lossctl.read.formats.document import parse_text

        return parse_text(name.upper(), operand)
    from lossctl.read.formats.memory import from_memory

    return from_memory(name, operand)


def _require_file(path: str) -> None:
    """Stops unless the path leads to a file or a pipe, and suggests a similar name if there is one."""
    if os.path.isdir(path):
        raise failure(Code.UNREADABLE, f"{path} is a folder, not a file")
    if path == "-" or os.path.exists(path):
        return
    folder, name = os.path.split(path)
    try:
        siblings = os.listdir(folder or ".")
    except (OSError, ValueError):
        siblings = []
    shown = quoted(path) if len(path) < _QUOTED_PATH_LENGTH else path
    raise failure(Code.UNREADABLE, f"there is no file {shown}{suggestion(name, siblings)}")


def _open_source(source: Source, options: ReadOptions, classes: Collection[str]) -> Container:
    """Hands the source to the reader of its format."""
    is_tar = source.head(_TAR_MAGIC.stop)[_TAR_MAGIC] in (b"ustar\0", b"ustar ")
    if is_tar:
        return _open_tar(source, options, classes)
    # Each reader is imported only for its own format, to keep start-up short.
    match options.format or _detect_format(source, options):
        case Format.NPY:
            from lossctl.read.formats.npy import read_npy

            return read_npy(source)
        case Format.NPZ | Format.PT | Format.XLSX:
            return _open_zip(source, options, classes)
        case Format.FEATHER:
            from lossctl.read.formats.parquet import ArrowStream, Feather

            return Feather(source) if source.head(len(b"ARROW1")) == b"ARROW1" else ArrowStream(source)
        case Format.SAFETENSORS:
            from lossctl.read.formats.safetensors import read_safetensors

            return read_safetensors(source)
        case Format.PARQUET:
            from lossctl.read.formats.parquet import Parquet

            return Parquet(source)
        case Format.JSONL:
            from lossctl.read.formats.jsonl import JsonLines

            return JsonLines(source, options)
        case Format.JSON:
            from lossctl.read.formats.document import read_document

            return read_document(source, options)
        case delimited_format:
            from lossctl.read.formats.csv.delimited import Delimited

            if delimited_format is Format.TSV and options.delimiter is None:
                options = options._replace(delimiter="tab")
            return Delimited(source, options, classes)


def _open_zip(source: Source, options: ReadOptions, classes: Collection[str]) -> Container:
    """Opens a zip file: an NPZ, a PyTorch file, a workbook, or an archive of one file in any format."""
    import zipfile

    file = source.open_seekable()
    try:
        archive = zipfile.ZipFile(file)
        entries = [name for name in archive.namelist() if _is_content(name)]
        if any(name.endswith("/data.pkl") for name in entries):  # as torch.save writes
            from lossctl.read.formats.torch.archive import read_torch

            return read_torch(source.name, file, archive)
        if "xl/workbook.xml" in entries:
            from lossctl.read.formats.workbook import read_workbook

            return read_workbook(source, archive, options, classes)
        if not entries or any(name.endswith(".npy") for name in entries):  # numpy.savez can write an empty one
            from lossctl.read.formats.npy import read_npz

            return read_npz(source, archive, entries)
        if len(entries) > 1 or source.is_in_archive:  # an archive within an archive is not opened
            raise _unpack_first_error(source, entries, "unzip")
        (only_name,) = entries
        entry = source.archive_entry(only_name, extract=lambda raw: zipfile.ZipFile(raw).open(only_name))  # noqa: SIM115
        entry_options = options._replace(format=None)  # any --format described the zip file, and not this entry
        return _open_source(entry, entry_options, classes)
    except (NotImplementedError, RuntimeError) as error:  # zipfile's errors for an unknown method or a password
        raise failure(Code.UNREADABLE, f"cannot read {source.name}: {error}") from None


def _open_tar(source: Source, options: ReadOptions, classes: Collection[str]) -> Container:
    """Opens the one file in a tar archive, which is what pandas writes for a name such as x.csv.tar.gz."""
    import tarfile

    with tarfile.TarFile(fileobj=source.open_seekable()) as archive:
        entries = [entry for entry in archive if not entry.isdir() and _is_content(entry.name)]
    has_one_file = len(entries) == 1 and entries[0].isfile()
    if not has_one_file or source.is_in_archive:  # an archive within an archive is not opened
        raise _unpack_first_error(source, [entry.name for entry in entries], "tar -xf")

    def extract(raw: IO[bytes]) -> IO[bytes]:
        return cast(IO[bytes], tarfile.TarFile(fileobj=raw).extractfile(entries[0]))

    return _open_source(source.archive_entry(entries[0].name, extract), options, classes)


def _is_content(entry: str) -> bool:
    """Tells the files in an archive from its folders, and from the records that macOS adds."""
    name = entry.rpartition("/")[2]
    return name not in ("", ".DS_Store") and not name.startswith("._")


def _unpack_first_error(source: Source, entries: list[str], tool: str) -> LossError:
    """Returns the error for an archive that is not just one file, with the command that unpacks it."""
    if not entries:
        return failure(Code.UNREADABLE, f"{source.name} is an archive with no file in it")
    remedy = f"unpack it with {tool} PATH, and name the files to read"  # `refusal` fills in PATH
    return foreign.Foreign(f"an archive of {listed(entries)}", remedy).refusal(source.name)


def _detect_format(source: Source, options: ReadOptions) -> Format:
    """Tells the format from the content, and refuses one that lossctl does not read."""
    head = source.head(START_BYTES)
    if not head:
        raise failure(Code.UNREADABLE, f"{source.name} is empty")
    if kind_by_suffix := foreign.kind_by_suffix(source.suffix):
        unsupported_kind = foreign.kind_by_content(head) or kind_by_suffix  # the content may say more
        raise unsupported_kind.refusal(source.name)
    if binary_format := _binary_format(head):
        return binary_format
    _refuse_other_binary(source, head, options)
    return _detect_text_format(source, options)


def _binary_format(head: bytes) -> Format | None:
    """Returns the binary format that starts with these bytes, if it is one that lossctl reads."""
    for magic, binary_format in _MAGIC.items():
        if head.startswith(magic):
            return binary_format
    # Safetensors has no magic. It starts with an 8-byte length, whose high bytes are 0, and then a JSON header.
    return Format.SAFETENSORS if head[5:9] == b"\0\0\0{" else None


def _refuse_other_binary(source: Source, head: bytes, options: ReadOptions) -> None:
    """Stops unless a file in none of lossctl's binary formats may be text. The most specific cause is tried first."""
    if kind_by_content := foreign.kind_by_content(head):
        raise kind_by_content.refusal(source.name)
    if decompressor_for(head):  # the source has been decompressed once already
        raise failure(Code.UNREADABLE, f"{source.name} holds a file that is compressed too; unpack it once")
    if source.suffix in _BINARY_SUFFIXES:
        raise failure(Code.UNREADABLE, f"{source.name} does not start as a {source.suffix} file does; is it damaged?")
    if options.encoding is None and foreign.is_binary(head):  # text in a given encoding may look binary
        raise foreign.UNKNOWN_BINARY.refusal(source.name)


def _detect_text_format(source: Source, options: ReadOptions) -> Format:
    """Tells a JSON document, JSON Lines and delimited text apart. A pasted array counts as a JSON document."""
    text = _start_of_text(source, options, _TEXT_START_BYTES)
    is_list_of_records = re.match(r"\[\s*\{", text)  # that is one document, whatever the suffix says
    if source.suffix in (".jsonl", ".ndjson") and not is_list_of_records:
        return Format.JSONL
    if not re.match(_DOCUMENT_START, text):
        return Format.JSON if source.suffix == ".json" else Format.CSV
    if "\n" not in text:  # the first line is very long, so look further for its end
        text = _start_of_text(source, options, HELD_BYTES)
    first_line, _, rest = text.replace("\r", "\n").partition("\n")
    if not rest.strip():  # a single line is one document
        return Format.JSON
    return _format_by_first_line(first_line.rstrip())


def _format_by_first_line(line: str) -> Format:
    """Tells the format of several lines of text, the first of which starts like JSON or a printed array."""
    is_balanced = line.count("[") + line.count("{") == line.count("]") + line.count("}")
    if not is_balanced:  # the value goes on in the next line
        return Format.JSON
    is_json_record = line.endswith("}")
    is_json_list = line.endswith("]") and "," in line  # JSON writes [1, 2] where NumPy prints [1 2]
    if is_json_record or is_json_list:
        return Format.JSONL
    if line.endswith(("]", ")", ",", ":")):  # printed by Python, as [1. 2.] and tensor([1, 2]) are
        return Format.JSON
    return Format.CSV  # its first cell is a list: [1 2],0


def _start_of_text(source: Source, options: ReadOptions, size: int) -> str:
    """Returns the text in the first bytes, without the lines to skip and without leading space."""
    try:
        text = source.head(size).decode(options.encoding or "utf-8", "ignore")
    except LookupError:
        raise failure(Code.USAGE, f"there is no text encoding {options.encoding!r}") from None
    *_skipped, rest = text.split("\n", maxsplit=options.skip_lines or 0)
    return rest.lstrip("\ufeff \t\r\n")
