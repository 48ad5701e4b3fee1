"""Finds the lines of the script that a call comes from."""

from __future__ import annotations

import linecache
import os
import sys
from functools import cache
from itertools import islice
from types import CodeType, FrameType
from typing import Any

from .nodes import NOWHERE, Frame, Site
from .tensors import torch

_MOST_LIBRARY_FRAMES = 3  # enough to follow a loss out of the helper that returns it
_MOST_USERS_FRAMES = 4
_TORCH = os.path.dirname(torch.__file__) + os.sep
_PROBE = os.path.dirname(__file__) + os.sep
_CHECKPOINT = os.path.join(_TORCH, "utils", "checkpoint.py")

StackEntry = tuple[FrameType, int]  # a frame of Python's stack, and the instruction that it is at


@cache
def owner_of(file: str) -> str:
    """Says whose code a file is: the "probe"'s, "torch"'s, a "library"'s or the "user"'s."""
    if file.startswith(_PROBE):
        return "probe"
    if file.startswith((_TORCH, "<eval_with_key")):
        return "torch"
    is_installed = "site-packages" in file or "dist-packages" in file
    return "library" if is_installed or file.startswith((os.path.dirname(os.__file__), "<frozen")) else "user"


def stack() -> list[StackEntry]:
    """Returns the running frames, from the innermost outwards."""
    entries = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        entries.append((frame, frame.f_lasti))
        frame = frame.f_back
    return entries


class Sites:
    """Turns stacks into sites, and gives the same site each time for the same chain of calls."""

    def __init__(self) -> None:
        self._by_instructions: dict[object, Site] = {}
        self._by_fields: dict[object, Site] = {}
        self._code: set[CodeType] = set()  # kept alive, since the sites go by its id
        # A frame's globals are never kept: Python would then not close the script's files at its end.
        self.source_of: dict[str, list[str]] = {}

    def here(self) -> Site:
        return self.of(stack())

    def of(self, entries: list[StackEntry]) -> Site:
        """Returns the site of a stack: the user's innermost few frames, and those of a library that they call."""
        chosen: list[StackEntry] = []
        users_frames, torch_code, is_checkpointed = 0, None, False
        for frame, instruction in entries:
            code = frame.f_code
            owner = owner_of(code.co_filename)
            if owner == "torch":
                if not chosen:  # the last of these is the function that the innermost chosen frame has called
                    torch_code = code
                is_checkpointed = is_checkpointed or code.co_filename == _CHECKPOINT
            elif owner == "user" and users_frames < _MOST_USERS_FRAMES:
                chosen.append((frame, instruction))
                users_frames += 1
            elif owner == "library" and not users_frames and len(chosen) < _MOST_LIBRARY_FRAMES:
                chosen.append((frame, instruction))
        if not chosen:
            return NOWHERE
        key = (id(torch_code), is_checkpointed, *((id(frame.f_code), instruction) for frame, instruction in chosen))
        if key not in self._by_instructions:
            # Python may run one call from two instructions, once it has specialised the code.
            fields = tuple(self._frame(*entry) for entry in chosen), _function_name(torch_code), is_checkpointed
            self._by_instructions[key] = self._by_fields.setdefault(fields, Site(len(self._by_fields) + 1, *fields))
        return self._by_instructions[key]

    def _frame(self, frame: FrameType, instruction: int) -> Frame:
        """Describes a running frame, and keeps the source of its file."""
        code = frame.f_code
        self._code.add(code)
        file = os.path.abspath(code.co_filename) if os.path.exists(code.co_filename) else code.co_filename
        if file not in self.source_of:
            self.source_of[file] = linecache.getlines(file, frame.f_globals)
        line, extent = frame.f_lineno, None
        if hasattr(code, "co_positions"):  # from Python 3.11 on
            position: Any = next(islice(code.co_positions(), instruction // 2, None))  # each has two bytes
            if None not in position:
                line, extent = position[0], position
        return Frame(file, line, code.co_name, owner_of(code.co_filename) == "user", extent)


def _function_name(code: CodeType | None) -> str:
    return f"{os.path.basename(code.co_filename).removesuffix('.py')}.{code.co_name}" if code else ""
