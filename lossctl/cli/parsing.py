"""click commands built from option records."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from itertools import groupby
from typing import Any

import click

from lossctl.core.options import Option

_NEGATIVE = re.compile(r"-(\d|\.\d|inf|nan)", re.IGNORECASE)
_SHIELD = "\0"  # no real argument can hold it
_GROUPS = ("Meaning", "Reading", "Showing")
_AIMING = "--pred-delimiter, --label-header and the like aim one of the last seven at one operand."


class Flag(click.Option):
    """Its value stays text. The request validates it, as it does a Python keyword."""

    def __init__(self, option: Option, *declarations: str) -> None:
        names = [f"{option.flag}/--no{option.flag[1:]}" if option.kind == "switch" else option.flag]
        settings: dict[str, Any] = (
            {"is_flag": True} if option.kind in ("flag", "switch") else {"multiple": option.repeatable}
        )
        shown = option.default not in (None, 0, ()) and option.kind not in ("flag", "switch") and not option.choices
        default = option.default[0] if shown and option.repeatable else option.default
        super().__init__(
            [*(declarations or names), option.name],
            default=None,
            metavar=option.metavar or "|".join(option.choices) or None,
            help=f"{option.help} Default {default:g}." if shown else option.help,
            hidden=option.hidden,
            **settings,
        )
        self.option = option

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[Any]:
        if self.option.kind == "array" or self.name == "output":
            return click.Path().shell_complete(ctx, self, incomplete)
        return click.Choice(self.option.choices).shell_complete(ctx, self, incomplete)


class Command(click.Command):
    def __init__(
        self,
        name: str,
        usage: str,
        summary: str,
        examples: Iterable[str],
        flags: list[Flag],
        action: Callable[..., int],
    ) -> None:
        operands = click.Argument(
            ["operands"], nargs=-1, metavar=usage, type=click.Path(allow_dash=True, readable=False)
        )
        super().__init__(
            name,
            params=[operands, *flags],
            help=summary,
            context_settings={"help_option_names": ["-h", "--help"]},
        )
        self.examples, self.action = list(examples), action

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Shields negative numbers, which click would take for options."""
        self.params[0].type = click.UNPROCESSED if not ctx.resilient_parsing else self.params[0].type
        return super().parse_args(
            ctx,
            [_SHIELD + arg if _NEGATIVE.match(arg) and not ctx.resilient_parsing else arg for arg in args],
        )

    def invoke(self, ctx: click.Context) -> int:
        given = {name: _unshielded(value) for name, value in ctx.params.items() if value not in (None, ())}
        return self.action(given.pop("operands", ()), given)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Example"):
            for example in self.examples:
                formatter.write(f"  lossctl {example}\n")
        flags = [flag for flag in self.params if isinstance(flag, Flag)]
        shown = sorted((flag for flag in flags if not flag.hidden), key=lambda flag: _GROUPS.index(flag.option.group))
        for group, members in groupby(shown, lambda flag: flag.option.group):
            with formatter.section(group):
                formatter.write_dl([record for flag in members if (record := flag.get_help_record(ctx))], col_max=23)
                if group == "Reading" and any(flag.name == "pred_header" for flag in flags):
                    formatter.write_text(_AIMING)


def _unshielded(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_unshielded, value))
    return value.removeprefix(_SHIELD) if isinstance(value, str) else value
