"""Finds the command, runs it, and maps every ending to its exit status."""

import errno
import io
import os
import sys
from contextlib import suppress
from itertools import groupby

import click

from lossctl import losses
from lossctl.cli import terminal
from lossctl.cli.commands import TOOLS, loss_command
from lossctl.cli.parsing import SETTINGS
from lossctl.core.codes import Code
from lossctl.core.errors import LossError, failure
from lossctl.losses.filters import FILTERS

_TOOL_LINES = [
    ("run", "Find the loss bug in a training script: run train.py."),
    ("diff", "Which model is better, and is the difference real?"),
    ("check", "Do these fit? Takes files, or bare shapes such as 32x10 32."),
    ("compare", "The same logits under each activation and loss."),
    ("explain", "A loss's formula and shape rule, or a diagnostic."),
]


class Lossctl(click.Group):
    """Only the command that is asked for is ever built."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*(loss.name for loss in losses.LOSSES + FILTERS), *TOOLS]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        known = cmd_name.lower() in TOOLS or losses.is_known(cmd_name)
        return _command(cmd_name) if known or not ctx.resilient_parsing else None

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write("Usage: lossctl LOSS [PRED [LABELS]] [OPTIONS]    (each has --help)\n")
        formatter.write("PyTorch's and scikit-learn's losses, under their own names too, step by step.\n")
        formatter.write(f"For example: lossctl ce {losses.MAIN[0].example}\n\n")
        rest = [loss for loss in losses.LOSSES + FILTERS if loss not in losses.MAIN]
        tasks = [
            (task, ", ".join(loss.name for loss in group))
            for task, group in groupby(rest, lambda loss: loss.family.value)
        ]
        main = [
            (loss.name, f"{loss.title[0].upper()}{loss.title[1:]}, on {loss.inputs[0].description}.")
            for loss in losses.MAIN
        ]
        with formatter.indentation():
            formatter.write_dl(main + _TOOL_LINES)
            formatter.write("\n")
            formatter.write_dl(tasks)


def _command(name: str) -> click.Command:
    return TOOLS[name.lower()]() if name.lower() in TOOLS else loss_command(losses.find(name, tuple(TOOLS)))


def _group() -> click.Command:
    group = Lossctl("lossctl", context_settings=SETTINGS)
    return click.version_option(package_name="lossctl")(group)


def run(args: list[str]) -> int:
    """Runs a command line, and returns its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    if sys.platform == "win32":  # cmd.exe keeps single quotes
        args = [arg[1:-1] if len(arg) > 1 and arg[0] == arg[-1] == "'" else arg for arg in args]
    try:
        try:
            return _dispatch(args)
        except LossError as error:
            return _report(error, args)
    except BrokenPipeError:
        return 141


def _dispatch(args: list[str]) -> int:
    try:
        if instruction := os.environ.get("_LOSSCTL_COMPLETE"):
            from click.shell_completion import shell_complete

            return shell_complete(_group(), {}, "lossctl", "_LOSSCTL_COMPLETE", instruction)
        if args[:1] in (["help"], ["version"]):
            args = [*args[1:2], f"--{args[0]}"]
        if not args or args[0].startswith("-"):
            command, name, args = _group(), "lossctl", args or ["--help"]
        else:  # going through the group would only cost time
            command, name, args = _command(args[0]), f"lossctl {args[0]}", args[1:]
        with command.make_context(name, args) as context:
            return int(command.invoke(context))
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.ClickException as error:
        raise failure(Code.USAGE, error.format_message()) from None
    except BrokenPipeError:
        raise
    except OSError as error:
        if sys.platform == "win32" and error.errno == errno.EINVAL:  # its word for a closed pipe
            raise BrokenPipeError from None
        raise failure(Code.UNWRITABLE, f"cannot write the result: {error.strerror or error}") from None
    except MemoryError:
        raise failure(Code.TOO_LARGE, "there is not enough memory for this input") from None


def _report(error: LossError, args: list[str]) -> int:
    flags = args[: args.index("--")] if "--" in args else args
    if "--json" in flags:
        from lossctl.report.documents import of_error

        with suppress(LossError, OSError):
            terminal.write_json(of_error(error))
            return error.exit_code
    terminal.complain(error.diagnostics, notes=True)
    return error.exit_code
