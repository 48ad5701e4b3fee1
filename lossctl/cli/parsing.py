"""click commands built from option records."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import click

from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.option import Form, Option, Purpose
from lossctl.core.options import AIMED_OPTIONS, AnyOption, Options
from lossctl.core.words import listed, suggestion

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

T = TypeVar("T")
_NEGATIVE = re.compile(r"-(\d|\.\d|inf|nan)", re.IGNORECASE)
_SHIELD = "\0"  # no real argument can hold it
SETTINGS = {"help_option_names": ["-h", "--help"], "terminal_width": 78}
_OTHER_WORDS = {
    **dict.fromkeys(("--tokenizer", "--vocab"), "--classes FILE"),
    **dict.fromkeys(("--softmax", "--sigmoid", "--logits", "--from-logits"), "--from logits"),
    **dict.fromkeys(("--truth", "--y-true", "--actual", "--labels"), "--label"),
    **dict.fromkeys(("--y-pred", "--prob", "--predictions"), "--pred"),
    **dict.fromkeys(("--weights", "--sample_weight"), "--sample-weight"),
    **dict.fromkeys(("--per-row", "--per-sample", "--unreduced"), "--reduction none"),
    **dict.fromkeys(("--quantile", "--tau"), "--alpha"),
    **{
        "-T": "--temperature",
        "--pos-label": "--positive",
        "--sep": "--delimiter",
        "--group-by": "--by",
        "--id": "--on",
    },
}
_AIMING = "--pred-delimiter, --label-header and the like aim one of the last ten at one operand."


class Invocation(NamedTuple):
    """A parsed command line. The values are still text: the request validates them, as it does Python's keywords."""

    operands: tuple[str, ...]
    given: dict[str, object]

    def take(self, option: Option[T]) -> T:
        """The value of one of the command's own options, which is then no longer among the given ones."""
        return option.parse(self.given.pop(option.name)) if option.name in self.given else option.default


class Flag(click.Option):
    def __init__(self, option: AnyOption, *aliases: str, paths: bool = False) -> None:
        takes_a_value = option.form not in (Form.FLAG, Form.SWITCH)
        default = option.default[0] if option.default and option.form is Form.REPEATED else option.default
        has_default = takes_a_value and default and not option.choices
        super().__init__(
            [
                *aliases,
                *["--target"] * (option.name == Options.label.name),
                f"{option.flag}/--no{option.flag[1:]}" if option.form is Form.SWITCH else option.flag,
                option.name,
            ],
            default=None,
            metavar=option.metavar or "|".join(option.choices) or None,
            help=f"{option.help} Default {default:g}." if has_default else option.help,
            hidden=option.hidden,
            is_flag=None if takes_a_value else True,
            multiple=option.form is Form.REPEATED,
        )
        self.option, self._paths = option, paths or option.form is Form.OPERAND

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        kind = click.Path() if self._paths else click.Choice([str(choice) for choice in self.option.choices])
        return kind.shell_complete(ctx, self, incomplete)


class Command(click.Command):
    """Its operands complete to `topics` or, without those, to paths."""

    def __init__(
        self,
        name: str,
        usage: str,
        summary: str,
        examples: Iterable[str],
        flags: list[Flag],
        action: Callable[[Invocation], int],
        topics: Sequence[str] = (),
    ) -> None:
        def complete(ctx: click.Context, param: click.Parameter, start: str) -> list[CompletionItem]:
            kind = click.Choice(list(map(str, topics))) if topics else click.Path()
            return kind.shell_complete(ctx, param, start)

        operands = click.Argument(
            ["operands"], nargs=-1, metavar=usage, type=click.UNPROCESSED, shell_complete=complete
        )
        super().__init__(name, params=[operands, *flags], help=summary, context_settings=SETTINGS)
        self.examples, self.flags, self.action = list(examples), flags, action

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Shields negative numbers, which click would take for options."""
        shielded = [_SHIELD + arg if _NEGATIVE.match(arg) and not ctx.resilient_parsing else arg for arg in args]
        try:
            return super().parse_args(ctx, shielded)
        except click.NoSuchOption as error:
            raise failure(
                Code.USAGE, f"{self.name} has no option {error.option_name}{self._hint(error.option_name)}"
            ) from None

    def _hint(self, typed: str) -> str:
        from lossctl.losses import LOSSES

        own = [flag.option.flag for flag in self.flags if not flag.hidden]
        if (meant := _OTHER_WORDS.get(typed, "")).partition(" ")[0] in own:
            return f"; did you mean {meant}?"
        if typed in ("--compare", "--vs", "--versus", "--baseline") and self.name != "diff":
            return "; to compare models, use lossctl diff"
        takers = [loss.name for loss in LOSSES if typed in (option.flag for option in loss.all_options())]
        if takers:
            return f"; it is for {listed(takers)}"
        return suggestion(typed, own) or f"; see lossctl {self.name} --help"

    def invoke(self, ctx: click.Context) -> int:
        operands = tuple(operand.removeprefix(_SHIELD) for operand in ctx.params.pop("operands"))
        given = {name: _unshielded(value) for name, value in ctx.params.items() if value not in (None, ())}
        return self.action(Invocation(operands, given))

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Example"):
            for example in self.examples:
                formatter.write(f"  lossctl {example}\n")
        for purpose in Purpose:
            flags = [flag for flag in self.flags if flag.option.purpose is purpose]
            if records := [record for flag in flags if (record := flag.get_help_record(ctx))]:
                with formatter.section(purpose.value):
                    formatter.write_dl(records, col_max=23)
                    if any(flag.option.name == AIMED_OPTIONS[0].name for flag in flags):
                        formatter.write_text(_AIMING)


def _unshielded(value: object) -> object:
    if isinstance(value, tuple):
        return tuple(map(_unshielded, value))
    return value.removeprefix(_SHIELD) if isinstance(value, str) else value
