"""Finds the command, runs it, and maps every ending to its exit status."""

import errno
import io
import os
import sys
import textwrap
from collections import defaultdict
from importlib import import_module

import click

from lossctl import losses
from lossctl.cli import terminal
from lossctl.cli.commands import SCRIPT_SUFFIXES, TOOLS
from lossctl.cli.commands.loss import command as loss_command
from lossctl.cli.parsing import SETTINGS
from lossctl.core.codes import Code
from lossctl.core.errors import LossError, failure
from lossctl.core.words import capitalized

_CLOSED_PIPE = 141  # what a shell reports for a program that SIGPIPE has ended


class Lossctl(click.Group):
    """The group of all commands. It builds only the one that is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*(loss.name for loss in losses.LISTED), *TOOLS]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Builds the command. An unknown name is an error, except while the shell is completing it."""
        is_known = cmd_name.lower() in TOOLS or losses.is_known(cmd_name)
        if ctx.resilient_parsing and not is_known:
            return None
        return _build_command(cmd_name)

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Writes one screen: the main losses and the tools with a line each, and then the other losses by family."""
        formatter.write("Usage: lossctl LOSS [PRED [LABELS]] [OPTIONS]    (each has --help)\n")
        formatter.write("PyTorch's and scikit-learn's losses, step by step. Names such as mae work too.\n")
        main = [(loss.name, f"{capitalized(loss.title)}, on {loss.inputs[0].description}.") for loss in losses.MAIN]
        _, about_ce = main[0]  # the first line also shows an example
        main[0] = ("ce", f"{about_ce.removesuffix('.')}: ce {losses.MAIN[0].example}")
        families = defaultdict(list)
        for loss in losses.LISTED:
            if loss not in losses.MAIN:
                families[loss.family.value].append(loss.name)
        with formatter.indentation():
            formatter.write_dl([*main, *TOOLS.items()])
        margin = max(map(len, families)) + 4
        for family, names in families.items():  # click would break a name at its hyphen
            first, later = f"  {family}".ljust(margin), " " * margin
            lines = textwrap.wrap(
                ", ".join(names), 80, initial_indent=first, subsequent_indent=later, break_on_hyphens=False
            )
            formatter.write("\n".join(lines) + "\n")


def _build_command(name: str) -> click.Command:
    """Builds the command of a tool, a loss or a filter."""
    if name.lower() in TOOLS:
        tool: click.Command = import_module(f"lossctl.cli.commands.{name.lower()}").command()
        return tool
    return loss_command(losses.find(name, tuple(TOOLS)).called(name))


def _build_group() -> click.Command:
    """Builds `lossctl` itself, which is needed only for its help, its version and completion."""
    group = Lossctl("lossctl", context_settings=SETTINGS)
    return click.version_option(package_name="lossctl")(group)


def run(args: list[str]) -> int:
    """Runs a command line, and returns its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    if sys.platform == "win32":  # cmd.exe keeps single quotes
        args = [_without_single_quotes(arg) for arg in args]
    try:
        try:
            return _dispatch_with_own_errors(args)
        except LossError as error:
            return _report_error(error, args)
    except BrokenPipeError:
        return _CLOSED_PIPE


def _without_single_quotes(arg: str) -> str:
    is_quoted = len(arg) > 1 and arg.startswith("'") and arg.endswith("'")
    return arg[1:-1] if is_quoted else arg


def _dispatch(args: list[str]) -> int:
    """Runs the command that the arguments name, and returns its exit status."""
    if instruction := os.environ.get("_LOSSCTL_COMPLETE"):
        from click.shell_completion import shell_complete

        return shell_complete(_build_group(), {}, "lossctl", "_LOSSCTL_COMPLETE", instruction)
    if not args:
        args = ["--help"]
    if args[0] in ("help", "version"):  # `help ce` is `ce --help`
        args = [*args[1:2], f"--{args[0]}"]
    if args[0] in ("-h", "--help", "--version"):
        command, name = _build_group(), "lossctl"
    else:  # going through the group would only cost time
        first, *args = _with_a_real_command(args)
        command, name = _build_command(first), f"lossctl {first}"
    with command.make_context(name, args) as context:
        return int(command.invoke(context))


def _with_a_real_command(args: list[str]) -> list[str]:
    """Returns the arguments with a command's name in front. A note names the real word for any that was guessed."""
    if _names_an_input(args[0]):
        args = ["score", *args]
    first, second = args[0].lower(), "".join(args[1:2])
    if first == "run":
        return args
    is_known = first in TOOLS or losses.is_known(args[0])
    has_a_script = any(arg.endswith(SCRIPT_SUFFIXES) for arg in args[:3])
    has_a_metric = first in ("compare", "score") and ("--metric" in args or "--loss" in args)
    may_go_on = first not in TOOLS and second.isalpha()  # as the name does in `log loss`
    if is_known and not (has_a_script or has_a_metric or may_go_on):
        return args
    from lossctl.cli import guesses

    if has_a_script:
        raise guesses.script_as_input(args)
    guess = guesses.metric_as_command(args) if has_a_metric else guesses.joined_name(args)
    if guess is None and is_known:
        return args
    args, note = guess or guesses.meant_command(args)
    terminal.print_note(note)
    return _with_a_real_command(args)


def _names_an_input(word: str) -> bool:
    """Whether a first word is a file or a folder to score. A name such as out.log is no command, though log is."""
    is_a_command = "." not in word and (word.lower() in TOOLS or losses.is_known(word))
    return os.path.exists(word) and not is_a_command and not word.endswith(SCRIPT_SUFFIXES)


def _dispatch_with_own_errors(args: list[str]) -> int:
    """Runs the command, and turns the errors of click and of the system into a LossError."""
    try:
        return _dispatch(args)
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.ClickException as error:
        raise failure(Code.USAGE, error.format_message()) from None
    except BrokenPipeError:
        raise
    except OSError as error:
        if sys.platform == "win32" and error.errno == errno.EINVAL:  # Windows reports a closed pipe as EINVAL
            raise BrokenPipeError from None
        raise failure(Code.UNWRITABLE, f"cannot write the result: {error.strerror or error}") from None
    except MemoryError:
        raise failure(Code.TOO_LARGE, "there is not enough memory for this input") from None


def _report_error(error: LossError, args: list[str]) -> int:
    """Prints the error, as JSON if that was asked for and can be written, and returns its exit status."""
    flags = args[: args.index("--")] if "--" in args else args
    if "--json" in flags:
        from lossctl.report.documents import of_error

        try:
            terminal.write_json(of_error(error))
        except (LossError, OSError):
            pass  # standard output cannot be written, so the error goes to standard error below
        else:
            return error.exit_code
    terminal.print_diagnostics(error.diagnostics, with_notes=True)
    return error.exit_code
