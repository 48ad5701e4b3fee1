"""The options that say how to read one operand."""

from __future__ import annotations

from typing import NamedTuple, TypeVar

from lossctl.core.diagnostics import Fix, fix
from lossctl.core.option import Option
from lossctl.core.options import Decimal, Format, Options, Side, aimed
from lossctl.core.words import listed

T = TypeVar("T")


class ReadOptions(NamedTuple):
    side: Side | None = None  # what aims a fix at this operand, where there are several
    format: Format | None = None
    delimiter: str | None = None
    header: bool | None = None
    skip_lines: int | None = None
    drop_line: tuple[int, ...] = ()
    keep_blank_lines: bool = False
    quotes: bool | None = None
    encoding: str | None = None
    decimal: Decimal | None = None
    sheet: str | None = None

    @classmethod
    def of(cls, options: Options, side: Side | None, several: bool) -> ReadOptions:
        """An option aimed at this operand beats one for all of them."""
        if not options.given:
            return cls(side if several else None)

        def value(option: Option[T]) -> T:
            return options.value(aimed(option, side) if options.has(aimed(option, side)) else option)

        return cls(
            side if several else None,
            value(Options.format),
            value(Options.delimiter),
            value(Options.header),
            value(Options.skip_lines),
            value(Options.drop_line),
            value(Options.keep_blank_lines),
            value(Options.quotes),
            value(Options.encoding),
            value(Options.decimal),
            value(Options.sheet),
        )

    def fix(self, text: str, option: Option[T], value: T) -> Fix:
        """A fix that sets a reading option for this operand alone."""
        return fix(text, aimed(option, self.side).to(value))

    def dropping(self, *lines: int) -> Fix:
        text = f"leave out line {listed(list(map(str, lines)))}, if it is no data"
        return self.fix(text, Options.drop_line, (*self.drop_line, *lines))
