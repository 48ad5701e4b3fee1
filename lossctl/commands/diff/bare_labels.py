"""Labels with no ids, beside models that --on pairs by theirs. Such labels are in the order of the first model."""

import numpy as np

from lossctl.bind.files import files_of
from lossctl.bind.keys import add_indexes, key_in, sides_of
from lossctl.bind.operands import read_options
from lossctl.bind.selectors import select
from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.roles import Role
from lossctl.core.words import counted
from lossctl.read.cells import split_names, texts_of
from lossctl.read.container import Arrays, Container, FieldSelection, array_in_memory
from lossctl.read.opening import open_operand
from lossctl.read.source import Sources
from lossctl.request import Request


def bare_labels(request: Request, sources: Sources) -> Container | None:
    """Opens the labels if they are bare: a file of their own, with one column and no ids. Otherwise it gives None."""
    if len(request.operands) != 2:  # the labels are in the model's own file
        return None
    files = files_of(request.operands[1])
    if len(files) > 1:
        return None
    labels = open_operand(files[0], Role.LABELS.value, sources, read_options(request, Role.LABELS))
    return labels if len(labels.fields) == 1 and labels.index is None else None


def with_ids_of(first_model: Request, labels: Container, sources: Sources) -> Arrays:
    """Returns bare labels as a table with the first model's ids beside them, so that --on can join them by id."""
    model_key, label_key = sides_of(first_model.options.on or "")  # as in --on id=image_id
    model_files = files_of(first_model.operands[0])
    ids = np.concatenate([_read_ids(first_model, file, model_key, sources) for file in model_files])
    is_text = labels.fields[0].kind == "text"  # bare labels have just this one field
    values = _read_labels(labels, is_text)
    if values.shape[:1] != ids.shape[:1]:
        rows = counted(len(ids), "row")
        message = f"{labels.name} has no ids, so it needs a label for each of the first model's {rows}"
        raise failure(Code.SHAPE_MISMATCH, message)
    id_columns = [(name, array_in_memory(texts_of(cells), "str")) for name, cells in zip(split_names(label_key), ids.T)]
    label_column = (Role.LABELS.value, array_in_memory(values, "str" if is_text else None))
    return Arrays(labels.name, [*id_columns, label_column])


def _read_labels(labels: Container, is_text: bool) -> Array:
    """Reads the only field of bare labels. A table's column comes as (rows,), and not as (rows, 1)."""
    (operand,) = labels.open([FieldSelection((0,), "strings" if is_text else None)])
    column = operand.materialized()
    return column.rows(slice(None)).reshape(column.possible_shapes()[0])


def _read_ids(request: Request, file: object, names: str, sources: Sources) -> Array:
    """Reads the ids in one file of predictions, as (rows, id columns). `names` lists the columns, as --on does."""
    table = open_operand(file, Role.PRED.value, sources, read_options(request, Role.PRED))
    add_indexes([table], joining=True)  # an index that is stored apart, as pandas stores one, can be the id too
    key = key_in(table, names) or select(table, names, "--on")
    return table.open([FieldSelection(key, "ids")])[0].rows(slice(None)).reshape(-1, len(key))
