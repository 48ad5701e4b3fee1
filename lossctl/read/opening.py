"""Tells a literal from a path, and one format from another."""

import os
import re
from collections.abc import Collection
from typing import cast

from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.options import Format
from lossctl.core.words import listed, quoted, suggestion
from lossctl.read.container import Container
from lossctl.read.options import ReadOptions
from lossctl.read.source import HELD_BYTES, Source, Sources, reading

_PICKLE = "a pickle, which can run code", "numpy.save('x.npy', pickle.load(open(FILE, 'rb'))), where you trust it"
_IMAGE = "an image", "numpy.save('x.npy', numpy.asarray(PIL.Image.open(FILE)))"
_HDF5 = "HDF5", "numpy.save('x.npy', h5py.File(FILE)['NAME'][()])"
_MATLAB = "a MATLAB file", "numpy.save('x.npy', scipy.io.loadmat(FILE)['NAME'])"
# What other files are, by their first bytes, and the line of Python that exports them.
_FOREIGN = {
    rb"\x80\x02\x8a\nl\xfc\x9cF": ("in the format of PyTorch before 1.6", "torch.save(torch.load(FILE), 'x.pt')"),
    rb"(?s)\x80[\x02-\x05](?!.{6}\{)": _PICKLE,
    rb"MATLAB 7\.3|\x89HDF": _HDF5,
    rb"MATLAB \d": _MATLAB,
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|(?s:RIFF.{4}WEBP|BM.{4}\0{4})": _IMAGE,
}
_FOREIGN_SUFFIXES = {
    **dict.fromkeys([".pkl", ".pickle", ".joblib"], _PICKLE),
    **dict.fromkeys(
        [".xls", ".ods"], ("a workbook of another kind than .xlsx", "pandas.read_excel(FILE).to_csv('x.csv')")
    ),
    ".nii": ("a NIfTI volume", "numpy.save('x.npy', nibabel.load(FILE).get_fdata())"),
}
_MAGIC = {
    b"\x93NUMPY": Format.NPY,
    b"PK\x03\x04": Format.NPZ,
    b"PK\x05\x06": Format.NPZ,
    b"PAR1": Format.PARQUET,
    b"ARROW1": Format.FEATHER,
}
_BINARY_SUFFIXES = (".npy", ".npz", ".parquet", ".safetensors", ".pt", ".pth", ".feather", ".xlsx", ".zip")
DATA_SUFFIXES = (
    *_BINARY_SUFFIXES,
    ".csv",
    ".tsv",
    ".json",
    ".jsonl",
    ".ndjson",
    ".gz",
    ".bz2",
    ".xz",
)  # what a folder's files may end in
_PASTED = r"(?:\w+\.)?(?:[Aa]rray|[Tt]ensor)\(|Parameter containing:"


def is_path(spec: object) -> bool:
    """A number is a number even beside a file of that name, as a stray `2>1` leaves behind."""
    if not isinstance(spec, str):
        return isinstance(spec, os.PathLike)
    if re.fullmatch(r"[-+.\d,eE ]*\d[.,]?", spec):
        return False
    if spec == "-" or os.path.exists(spec):
        return True
    typed = re.match(rf"(?i)\s*([\[({{]|{_PASTED}|([-+]?(inf|infinity|nan)|true|false)$)", spec)
    return not typed and ("," not in spec or re.search(r"[/\\]|\.[A-Za-z]\w*$", spec) is not None)


def open_operand(
    spec: object, name: str, sources: Sources, options: ReadOptions, classes: Collection[str] = ()
) -> Container:
    """`name` is for operands that have none of their own."""
    if isinstance(spec, Container):
        return spec
    if is_path(spec):
        source = sources.get(_existing(os.fspath(cast(str, spec))))
        with reading(source.name):
            return _open(source, options, classes)
    if isinstance(spec, str):
        from lossctl.read.formats.document import parse_text

        return parse_text(name.upper(), spec)
    from lossctl.read.formats.memory import from_memory

    return from_memory(name, spec)


def _existing(path: str) -> str:
    if os.path.isdir(path):
        raise failure(Code.UNREADABLE, f"{path} is a folder, not a file")
    if path != "-" and not os.path.exists(path):
        folder, name = os.path.split(path)
        siblings = (
            os.listdir(folder or ".") if os.access(folder or ".", os.R_OK) and os.path.isdir(folder or ".") else []
        )
        raise failure(
            Code.UNREADABLE,
            f"there is no file {quoted(path) if len(path) < 40 else path}{suggestion(name, siblings)}",
        )
    return path


def _open(source: Source, options: ReadOptions, classes: Collection[str]) -> Container:
    # Each reader is imported only for its own format, to keep start-up short.
    match options.format or _detect(source, options):
        case Format.NPY:
            from lossctl.read.formats.npy import read_npy

            return read_npy(source)
        case Format.NPZ | Format.PT | Format.XLSX:
            return _open_archive(source, options, classes)
        case Format.FEATHER:
            from lossctl.read.formats.parquet import Feather

            return Feather(source)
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
        case found:
            from lossctl.read.formats.csv.delimited import Delimited

            if found is Format.TSV and options.delimiter is None:
                options = options._replace(delimiter="tab")
            return Delimited(source, options, classes)


def _open_archive(source: Source, options: ReadOptions, classes: Collection[str]) -> Container:
    """NPZ, PyTorch's files and workbooks are all zip files. Any other may hold one file of any format."""
    import zipfile

    file = source.seekable()
    try:
        archive = zipfile.ZipFile(file)
    except NotImplementedError as error:
        raise failure(Code.UNREADABLE, f"cannot read {source.name}: {error}") from None
    entries = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/|\.DS_Store$", name)]
    if any(name.endswith("/data.pkl") for name in entries):
        from lossctl.read.formats.torch.archive import read_torch

        return read_torch(source.name, file, archive)
    try:
        if "xl/workbook.xml" in entries:
            from lossctl.read.formats.workbook import read_workbook

            return read_workbook(source, archive, options, classes)
        if not entries or any(name.endswith(".npy") for name in entries):
            from lossctl.read.formats.npy import read_npz

            return read_npz(source, archive)
        if len(entries) > 1 or source.is_within:
            raise failure(Code.UNREADABLE, f"{source.name} holds {listed(entries)}; unpack it, and name those to read")
        return _open(source.within(entries[0]), options._replace(format=None), classes)
    except (NotImplementedError, RuntimeError) as error:  # a password, or an unknown method
        raise failure(Code.UNREADABLE, f"cannot read {source.name}: {error}") from None


def _detect(source: Source, options: ReadOptions) -> Format:
    head = source.head(1 << 12)
    if not head:
        raise failure(Code.UNREADABLE, f"{source.name} is empty")
    found = next((name for magic, name in _MAGIC.items() if head.startswith(magic)), None)
    found = found or (Format.SAFETENSORS if head[5:9] == b"\0\0\0{" else None)
    foreign = _FOREIGN_SUFFIXES.get(source.suffix)
    if not (found or foreign) and not (head.isascii() and b"\0" not in head and b"MATLAB" not in head):
        foreign = next((what for magic, what in _FOREIGN.items() if re.match(magic, head)), None)
    if foreign:
        kind, line = foreign
        export = line.replace("FILE", repr(source.name))
        raise failure(Code.UNREADABLE, f"{source.name} is {kind}; export it in Python with {export}")
    if found:
        return found
    if source.suffix in _BINARY_SUFFIXES:
        raise failure(Code.UNREADABLE, f"{source.name} does not start as a {source.suffix} file does; is it damaged?")
    return _detect_text(source, options)


def _detect_text(source: Source, options: ReadOptions) -> Format:
    def start(size: int) -> str:
        try:
            text = source.head(size).decode(options.encoding or "utf-8", "ignore")
        except LookupError:
            raise failure(Code.USAGE, f"there is no text encoding {options.encoding!r}") from None
        return text.split("\n", options.skip_lines or 0)[-1].lstrip("\ufeff \t\r\n")

    text = start(1 << 16)
    if source.suffix in (".jsonl", ".ndjson") and not re.match(r"\[\s*\{", text):
        return Format.JSONL
    if not re.match(
        rf"\{{\s*[\"}}]|\[\s*([-+.\d\[\]{{\"']|null|true|false|True|False|NaN|nan|inf|Inf|$)|{_PASTED}", text
    ):
        return Format.JSON if source.suffix == ".json" else Format.CSV
    first, _, rest = (text if "\n" in text else start(HELD_BYTES)).replace("\r", "\n").partition("\n")
    if not rest.strip() or first.count("[") + first.count("{") != first.count("]") + first.count("}"):
        return Format.JSON
    if first.rstrip().endswith("}") or (first.rstrip().endswith("]") and "," in first):
        return Format.JSONL
    return Format.JSON if first.rstrip().endswith(("]", ")", ",", ":")) else Format.CSV
