"""Arrays, tensors and lists from Python. They are viewed, never copied whole, and torch is never imported."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from lossctl.core.diagnostics import failure
from lossctl.read.container import Arrays, Member, member
from lossctl.read.formats.document import held
from lossctl.read.formats.npy import require_usable
from lossctl.read.nested import Malformed, to_array


def from_memory(name: str, value: Any) -> Arrays:
    if isinstance(value, Mapping) or hasattr(value, "columns"):
        keys = value if isinstance(value, Mapping) else value.columns
        return Arrays(name, {str(key): _member(f"{name}[{key!r}]", value[key]) for key in keys})
    return Arrays(name, {"": _member(name, value)})


def _member(name: str, value: Any) -> Member:
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        value = value.detach().cpu()
        if value.dtype == torch.bfloat16:
            return member(value.view(torch.int16).numpy().view(np.uint16), "bfloat16")
    if isinstance(value, list | tuple | int | float):
        return _from_lists(name, value)
    array = np.asarray(value)
    if array.dtype.name == "bfloat16":
        return member(array.view(np.uint16), "bfloat16")
    if array.dtype.kind in "OT":
        return _from_lists(name, array.tolist())
    require_usable(array.dtype, name)
    if hasattr(value, "filled"):  # a masked value is a missing one
        return member(value.astype(np.float64).filled(np.nan))
    return member(array)


def _from_lists(name: str, value: Any) -> Member:
    if isinstance(value, list | tuple):
        value = [item.tolist() if hasattr(item, "tolist") else item for item in value]
    try:
        return held(to_array(value))
    except Malformed as error:
        raise failure("unreadable", f"{name} at {list(error.index)}: {error}") from None
