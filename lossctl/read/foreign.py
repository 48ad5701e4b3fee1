"""Names the kinds of file that lossctl does not read, and says how to turn each into one that it does."""

import codecs
import re
from typing import NamedTuple

from lossctl.core.codes import Code
from lossctl.core.errors import LossError, failure


class Foreign(NamedTuple):
    """A kind of file. In its remedy, FILE stands for the file's name as a string, and PATH for it in a shell."""

    kind: str
    remedy: str
    magic: bytes | None = None  # a pattern for its first bytes
    suffixes: tuple[str, ...] = ()

    def refusal(self, name: str) -> LossError:
        """Returns the error for a file of this kind, with its name filled into the remedy."""
        import shlex

        spellings = {"FILE": repr(name), "PATH": shlex.quote(name)}
        remedy = re.sub("FILE|PATH", lambda match: spellings[match[0]], self.remedy)
        return failure(Code.UNREADABLE, f"{name} is {self.kind}; {remedy}")


def _export_in_python(line: str) -> str:
    return f"export it in Python with {line}"


def _if_trusted(remedy: str) -> str:
    return f"if you trust it, {remedy}"


def _export_as_csv(call: str) -> str:
    return _export_in_python(f"{call}.to_csv('x.csv', index=False)")


def _export_as_npy(call: str) -> str:
    return _export_in_python(f"numpy.save('x.npy', {call})")


_SAVE_AGAIN = "save its numbers as NPY, Parquet or CSV"
_PICKLE = rb"\x80[\x02-\x05](?!.{6}\{)"  # a safetensors file may start alike, and has { as its ninth byte
# The first that matches counts.
_KINDS = (
    Foreign(
        "in the format of PyTorch before 1.6",
        _export_in_python("torch.save(torch.load(FILE), 'x.pt')"),
        rb"\x80\x02\x8a\nl\xfc\x9cF",
    ),
    Foreign(
        "a pickle of a Trainer's predictions, and a pickle can run code",
        _if_trusted(_export_in_python("torch.save(pickle.load(open(FILE, 'rb')), 'x.pt')")),
        _PICKLE + rb".{0,20}transformers\.",
    ),
    Foreign(
        "a pickle of a table, and a pickle can run code",
        _if_trusted(_export_as_csv("pandas.read_pickle(FILE)")),
        _PICKLE + rb".{0,20}pandas",
    ),
    Foreign(
        "a pickle, which can run code",
        _if_trusted(_export_as_npy("pickle.load(open(FILE, 'rb'))")),
        _PICKLE,
        (".pkl", ".pickle", ".joblib"),
    ),
    Foreign("HDF5", _export_as_npy("h5py.File(FILE)['NAME'][()]"), rb"MATLAB 7\.3|\x89HDF"),
    Foreign("a MATLAB file", _export_as_npy("scipy.io.loadmat(FILE)['NAME']"), rb"MATLAB \d\.\d MAT-file"),
    Foreign("NetCDF", _export_as_npy("xarray.open_dataset(FILE)['NAME']"), rb"CDF[\x01\x02\x05]"),
    Foreign(
        "an image",
        _export_as_npy("numpy.asarray(PIL.Image.open(FILE))"),
        rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|RIFF.{4}WEBP|BM.{4}\0{4}",
    ),
    Foreign("a NIfTI volume", _export_as_npy("nibabel.load(FILE).get_fdata()"), rb".{344}n\+1\0", (".nii",)),
    Foreign("a DICOM image", _export_as_npy("pydicom.dcmread(FILE).pixel_array"), rb".{128}DICM\x02\0"),
    Foreign(
        "a workbook, but not an .xlsx file",
        _export_as_csv("pandas.read_excel(FILE)"),
        rb"\xd0\xcf\x11\xe0",
        (".xls", ".xlsb", ".ods"),
    ),
    Foreign("in Feather's first format", _export_as_csv("pandas.read_feather(FILE)"), rb"FEA1"),
    Foreign("ORC", _export_as_csv("pandas.read_orc(FILE)"), rb"ORC[\0-\x09\x0e-\x1f]", (".orc",)),
    Foreign("Avro", _export_in_python("polars.read_avro(FILE).write_parquet('x.parquet')"), rb"Obj\x01"),
    Foreign("a Stata file", _export_as_csv("pandas.read_stata(FILE)"), rb"<stata_dta>", (".dta",)),
    Foreign("an SPSS file", _export_as_csv("pandas.read_spss(FILE)"), rb"\$FL[23]@"),
    Foreign("a SAS file", _export_as_csv("pandas.read_sas(FILE)"), None, (".sas7bdat", ".xpt")),
    Foreign("an R object", "export it in R with write.csv(readRDS(FILE), 'x.csv')", rb"X\n\0\0\0[\x02\x03]"),
    Foreign("an R workspace", "export it in R with load(FILE); write.csv(NAME, 'x.csv')", rb"RDX[23]\n"),
    Foreign(
        "an SQLite database",
        "export a table with sqlite3 -csv -header PATH 'select * from NAME' > x.csv",
        rb"SQLite format 3\0",
    ),
    Foreign(
        "a DuckDB database", "export a table with duckdb -csv PATH 'select * from NAME' > x.csv", rb".{8}DUCK.\0{3}"
    ),
    Foreign("a tar archive of the oldest kind", "unpack it with tar -xf PATH", rb".{100}([0-7 ]{7}\0){3}"),
    Foreign("a 7z archive", "unpack it with 7z x PATH", rb"7z\xbc\xaf"),
    Foreign("a RAR archive", "unpack it with unrar x PATH", rb"Rar!\x1a"),
    Foreign("compressed with lzma", "unpack it with xz -d PATH", None, (".lzma",)),
    Foreign("compressed with Brotli", "unpack it with brotli -d PATH", None, (".br",)),
    Foreign("a PDF", _SAVE_AGAIN, rb"%PDF-\d"),
)
UNKNOWN_BINARY = Foreign("a binary file in a format that lossctl does not read", _SAVE_AGAIN)

_CONTROL_BYTES = frozenset(range(1, 32)) - frozenset(b"\t\n\r")
_MOST_CONTROL_BYTES_IN_TEXT = 4  # different ones, such as a form feed, an escape or an odd separator


def kind_by_suffix(suffix: str) -> Foreign | None:
    return next((foreign for foreign in _KINDS if suffix in foreign.suffixes), None)


def kind_by_content(head: bytes) -> Foreign | None:
    """Returns the kind of unreadable file that starts with these bytes, or None."""
    if head.isascii() and b"\0" not in head:  # this spares plain text the time to compile the patterns
        return None
    return next((kind for kind in _KINDS if kind.magic and re.match(kind.magic, head, re.DOTALL)), None)


def is_binary(head: bytes) -> bool:
    """Says whether a file's first bytes are text in no encoding, so that --encoding would not help."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        return False
    return len(_CONTROL_BYTES.intersection(head)) > _MOST_CONTROL_BYTES_IN_TEXT
