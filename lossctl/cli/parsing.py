"""Builds click's commands and options from our own option records."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import click

from lossctl.cli import terminal
from lossctl.cli.invocation import Invocation, with_lists_rejoined
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.option import Form, Purpose
from lossctl.core.options import ONE_SIDED_OPTIONS, AnyOption, Options

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_NEGATIVE = re.compile(r"-(\d|\.\d|inf|nan)", re.IGNORECASE)
COLUMN_FLAGS = ("--pred", "--label", "--true", "--target")
_NOT_AN_OPTION = "\0"  # a mark that no real argument can hold
_TYPED = "lossctl.args"  # the key under which parsing leaves the arguments in click's context
_NAMES_OPERANDS = "lossctl.names_operands"  # likewise, the key for `Invocation.names_operands`
SETTINGS = {"help_option_names": ["-h", "--help"], "terminal_width": 78}
_ABOUT_PREFIXES = (
    "To apply --format, or an option below it, to only one file, add a prefix:",
    "--pred-delimiter, --label-header and so on.",
)


class Flag(click.Option):
    """The click option for one of our option records. With `paths`, its value completes to a path."""

    def __init__(self, option: AnyOption, *aliases: str, paths: bool = False) -> None:
        spellings = list(aliases)
        spellings.append(f"{option.flag}/{option.negated_flag}" if option.form is Form.SWITCH else option.flag)
        if option.name == Options.label.name:
            spellings += ["--true", "--target"]
        super().__init__(
            [*spellings, option.name],
            default=None,
            metavar=option.metavar or "|".join(option.choices) or None,
            help=_help_with_default(option),
            hidden=option.hidden,
            is_flag=None if option.takes_a_value else True,
            multiple=option.form is Form.REPEATED,
        )
        self.option = option
        self._paths = paths or option.form is Form.OPERAND

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        """Offers paths, or the option's choices, as its value."""
        kind = click.Path() if self._paths else click.Choice([str(choice) for choice in self.option.choices])
        return kind.shell_complete(ctx, self, incomplete)


def _help_with_default(option: AnyOption) -> str:
    """Returns the option's help, with its default if that is a number other than 0."""
    if not option.takes_a_value or option.choices or not option.default:
        return option.help
    default = option.default[0] if option.form is Form.REPEATED else option.default
    return f"{option.help} Default {default:g}."


class Command(click.Command):
    """A command that hands its arguments to `action`. Its operands complete to `topics` or, without those, to paths."""

    def __init__(
        self,
        name: str,
        usage: str,
        summary: str | Callable[[], str],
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
        super().__init__(name, params=[operands, *flags], context_settings=SETTINGS)
        self._summary = summary  # a function, where writing it would slow down every run
        self.examples, self.flags, self.action = list(examples), flags, action

    @property
    def spellings(self) -> dict[str, bool]:
        """Every way to write one of its options, with whether that takes a value."""
        return {word: flag.option.takes_a_value for flag in self.flags for word in (*flag.opts, *flag.secondary_opts)}

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parses the arguments, with a mark in front of each negative number so that it is not taken for an option."""
        if ctx.resilient_parsing:  # the shell is only completing a word
            return super().parse_args(ctx, args)
        passes_arguments_on = self.ignore_unknown_options  # only `run` does, and it must leave them untouched
        if not passes_arguments_on:
            args, names_operands = self._in_own_words(with_lists_rejoined(args))
            ctx.meta[_NAMES_OPERANDS] = names_operands
        ctx.meta[_TYPED] = args
        self.add_help_option = "--help" in args or "-h" in args  # building it loads gettext, which is slow
        marked = [_NOT_AN_OPTION + arg if _NEGATIVE.match(arg) else arg for arg in args]
        try:
            return super().parse_args(ctx, marked)
        except click.NoSuchOption as error:
            from lossctl.cli.guesses import unknown_option

            raise unknown_option(self, error.option_name, args) from None

    def _in_own_words(self, args: list[str]) -> tuple[list[str], bool]:
        """Replaces guessed flags with the real ones, and says so, if each of them has only one meaning.

        It returns the arguments, and whether flags such as --actual said which operand is which.
        """
        spellings = self.spellings
        has_unknown_flag = any(is_a_flag(arg) and arg.partition("=")[0] not in spellings for arg in args)
        if not has_unknown_flag and not _may_hold_inputs(args):
            return args, False
        from lossctl.cli.rewording import reworded

        rewording = reworded(self, args)
        if rewording is None or not rewording.is_certain or not rewording.changes:
            return args, False
        terminal.print_note(f"took {', and '.join(rewording.changes)}")
        return rewording.args, rewording.names_operands

    def invoke(self, ctx: click.Context) -> int:
        """Calls the action with the operands and the options that were given, and returns its exit status."""
        operands = tuple(operand.removeprefix(_NOT_AN_OPTION) for operand in ctx.params.pop("operands"))
        given = {name: _without_mark(value) for name, value in ctx.params.items() if value not in (None, ())}
        return self.action(Invocation(operands, given, ctx.meta[_TYPED], ctx.meta.get(_NAMES_OPERANDS, False)))

    def format_help_text(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Writes the paragraphs under the usage line."""
        self.help = self._summary() if callable(self._summary) else self._summary
        super().format_help_text(ctx, formatter)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Writes the examples, and then the options under a heading for each purpose."""
        with formatter.section("Example"):
            for example in self.examples:
                formatter.write(f"  lossctl {example}\n")
        for purpose in Purpose:
            flags = [flag for flag in self.flags if flag.option.purpose is purpose]
            records = [flag.get_help_record(ctx) for flag in flags]
            entries = [record for record in records if record]  # a hidden flag has none
            if not entries:
                continue
            # A command has all of the options such as --pred-format, or none, so it is enough to look for the first.
            takes_prefixes = any(flag.option.name == ONE_SIDED_OPTIONS[0].name for flag in flags)
            with formatter.section(purpose.value):
                formatter.write_dl(entries, col_max=23)
                if takes_prefixes:
                    for line in _ABOUT_PREFIXES:  # click would wrap a flag at its hyphen
                        formatter.write_text(line)


def run_command(command: click.Command, name: str, args: list[str]) -> int:
    """Parses the arguments and runs the command. It returns the exit status, and raises click's errors as our own."""
    try:
        with command.make_context(name, args) as context:
            return int(command.invoke(context))
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.ClickException as error:
        raise failure(Code.USAGE, error.format_message()) from None


def flags_of_every_loss(shown: tuple[AnyOption, ...]) -> list[Flag]:
    """Returns a flag for each option that any loss takes. Help lists only those in `shown`."""
    from lossctl.losses.listing import LOSSES

    options: dict[str, AnyOption] = {}
    for loss in reversed(LOSSES):  # where two losses word an option differently, the first one wins
        options |= {record.name: record for record in loss.all_options()}
    return [Flag(record.but(hidden=record not in shown)) for record in options.values()]


def is_a_flag(arg: str) -> bool:
    """Tells whether an argument is written as an option is. A negative number is not."""
    return re.match(r"--?[a-zA-Z]", arg) is not None and not _NEGATIVE.match(arg)


def _may_hold_inputs(args: list[str]) -> bool:
    """Tells whether --pred or --label is followed by anything but the name of one column."""
    words = [part for arg in args for part in arg.split("=", 1)]
    for flag, value, after_value in zip(words, words[1:], [*words[2:], ""]):
        if flag not in COLUMN_FLAGS:
            continue
        is_no_name = not value.isidentifier()  # as in `--pred 0.9,0.2` or `--label y.npy`
        has_more_names = after_value.isidentifier()  # as in `--label cat dog cat`
        if is_no_name or has_more_names:
            return True
    return False


def _without_mark(value: object) -> object:
    """Returns an option's value, or each of its values, without the mark that parsing put before a negative number."""
    if isinstance(value, tuple):
        return tuple(map(_without_mark, value))
    return value.removeprefix(_NOT_AN_OPTION) if isinstance(value, str) else value
