"""The options that say how to read one operand."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from lossctl.core.codes import Code
from lossctl.core.diagnostics import Fix, fix
from lossctl.core.errors import LossError, failure
from lossctl.core.option import Option
from lossctl.core.options import Decimal, Format, Options, Side, one_sided
from lossctl.core.words import listed

T = TypeVar("T")


class ReadOptions(NamedTuple):
    side: Side | None = None  # what aims a fix at this operand, where there are several
    format: Format | None = None
    delimiter: str | None = None
    header: bool | None = None
    skip_lines: int | None = None
    given_lines: tuple[int | str, ...] = ()  # all that --drop-line names, in any file
    keep_blank_lines: bool = False
    quotes: bool | None = None
    encoding: str | None = None
    decimal: Decimal | None = None
    sheet: str | None = None
    is_part: bool = False  # the file is one of several, to all of which a plain option applies
    file: str = ""

    @classmethod
    def of(cls, options: Options, side: Side | None, several: bool) -> ReadOptions:
        """Picks out the reading options for the operand on this side. `several` says that there are other operands.

        An option with the side's prefix, such as --pred-header, beats one for all, such as --header.
        """
        side_for_fixes = side if several else None  # a lone operand needs no prefix
        if not options.given:  # a shortcut: every option has its default
            return cls(side_for_fixes)

        def value(option: Option[T]) -> T:
            prefixed = one_sided(option, side)
            return options.value(prefixed if options.has(prefixed) else option)

        return cls(
            side_for_fixes,
            format=value(Options.format),
            delimiter=value(Options.delimiter),
            header=value(Options.header),
            skip_lines=value(Options.skip_lines),
            given_lines=value(Options.drop_line),
            keep_blank_lines=value(Options.keep_blank_lines),
            quotes=value(Options.quotes),
            encoding=value(Options.encoding),
            decimal=value(Options.decimal),
            sheet=value(Options.sheet),
        )

    @property
    def dropped_lines(self) -> tuple[int, ...]:
        """Returns the numbers of the lines that --drop-line leaves out of this file."""
        numbers = []
        for line in self.given_lines:
            file, _, number = str(line).rpartition(":")  # 12, *:12 or part-3.csv:12
            if file in ("", "*") or os.path.realpath(file) == os.path.realpath(self.file):
                numbers.append(int(number))
        return tuple(numbers)

    def fix(self, text: str, option: Option[T], value: T) -> Fix:
        """Returns a fix that sets a reading option for this operand alone."""
        # --skip-lines would apply to each of the operand's files, though the others may start with data.
        if self.is_part and option is Options.skip_lines and isinstance(value, int):
            return self._drop_line_fix(text, range(1, value + 1))
        return fix(text, one_sided(option, self.side).to(value))

    def fix_by_dropping(self, *lines: int) -> Fix:
        """Returns a fix that leaves these lines out of this file, and out of no other."""
        where = f" of {self.file}" if self.is_part else ""
        return self._drop_line_fix(f"leave out line {listed(list(map(str, lines)))}{where}, if it is not data", lines)

    def _drop_line_fix(self, text: str, lines: Iterable[int]) -> Fix:
        """Returns a fix that adds these lines to --drop-line, each with its file's name if there are several files."""
        added = [f"{self.file}:{line}" if self.is_part else line for line in lines]
        return self.fix(text, Options.drop_line, (*self.given_lines, *added))


def one_column_or_two_error(name: str, options: ReadOptions) -> LossError:
    """Returns the error for a table whose lines all look like 0,5."""
    return failure(
        Code.AMBIGUOUS_TABLE,
        f"{name} may be one column with decimal commas, or two columns of whole numbers; say which with --delimiter",
        options.fix(f"{name} is one column with decimal commas", Options.delimiter, ";"),
        options.fix("two columns", Options.delimiter, ","),
    )
