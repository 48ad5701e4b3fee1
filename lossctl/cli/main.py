"""Finds the command, runs it, and maps every ending to its exit status."""

import errno
import io
import os
import re
import sys

from lossctl import losses
from lossctl.cli import terminal
from lossctl.cli.commands import SCRIPT_SUFFIXES, TOOLS
from lossctl.cli.invocation import Invocation, with_lists_rejoined
from lossctl.core.codes import Code
from lossctl.core.errors import LossError, failure

_CLOSED_PIPE = 141  # what a shell reports for a program that SIGPIPE has ended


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
        return _complete(instruction)
    if not args:
        return _run_with_click(None, ["--help"])
    if args[0] in ("help", "version"):  # `help` is `--help`, and `help ce` is `ce --help`
        args = [*args[1:2], f"--{args[0]}"]
    if args[0] in ("-h", "--help", "--version"):
        return _run_with_click(None, args)
    name, *rest = _with_a_real_command(args)
    if name != "run":  # `run` passes its arguments on to the user's script, untouched
        rest = [word for arg in rest for word in _keyword_as_flag(arg)]
    has_options = any(arg.startswith("-") and arg != "-" for arg in rest)
    is_a_loss_or_score = name == "score" or name.lower() not in TOOLS
    if is_a_loss_or_score and not has_options:
        return _run_without_click(name, rest)
    return _run_with_click(name, rest)


def _run_without_click(name: str, operands: list[str]) -> int:
    """Runs `score` or a loss on operands alone. Loading click and building the flags is a tenth of a small run."""
    call = Invocation(tuple(with_lists_rejoined(operands)), given={}, args=operands)
    if name == "score":
        from lossctl.cli.commands.score import run_scorecard

        return run_scorecard(call)
    from lossctl.cli.commands.loss import run_loss

    return run_loss(losses.find(name).called(name), call)


def _keyword_as_flag(arg: str) -> list[str]:
    """Turns y_true=[1,0], as Python would write it, into --y_true [1,0]. Any other argument stays as it is."""
    keyword = re.fullmatch(r"([a-z_]+)=(\[.*)", arg)
    return [f"--{keyword[1]}", keyword[2]] if keyword and not os.path.exists(arg) else [arg]


def _run_with_click(name: str | None, args: list[str]) -> int:
    """Parses the arguments for the command of that name or, with no name, for `lossctl` itself."""
    from lossctl.cli.group import build_command, build_group
    from lossctl.cli.parsing import run_command

    if name is None:
        return run_command(build_group(), "lossctl", args)
    return run_command(build_command(name), f"lossctl {name}", args)


def _complete(instruction: str) -> int:
    """Answers a shell that asks for its completion script, or for the completions of a word."""
    from click.shell_completion import shell_complete

    from lossctl.cli.group import build_group

    return shell_complete(build_group(), {}, "lossctl", "_LOSSCTL_COMPLETE", instruction)


def _with_a_real_command(args: list[str]) -> list[str]:
    """Returns the arguments with a command's name in front. A note names the real word for any that was guessed."""
    if _names_an_input(args[0]):
        args = ["score", *args]
    correction = _corrected_command(args)
    if correction is None:
        return args
    corrected, note = correction
    terminal.print_note(note)
    return _with_a_real_command(corrected)  # `score FILE --metric prauc` becomes `prauc FILE`, itself a guess


def _corrected_command(args: list[str]) -> tuple[list[str], str] | None:
    """Returns the arguments with the real command for a guessed one, and a note. It returns None if none was guessed.

    A guess that is not certain raises an error. Each branch imports `guesses` itself, to keep a correct command quick.
    """
    first = args[0].lower()
    if first == "run":  # all that follows may be the user's own command
        return None
    if any(arg.endswith(SCRIPT_SUFFIXES) for arg in args[:3]):  # the script is third in `check python train.py`
        from lossctl.cli.guesses import script_as_input

        raise script_as_input(args)
    if first in ("compare", "score") and ("--metric" in args or "--loss" in args):
        from lossctl.cli.guesses import metric_as_command

        return metric_as_command(args)
    if first in TOOLS:
        return None
    if not losses.is_known(args[0]):
        from lossctl.cli.guesses import joined_name, meant_command

        return joined_name(args) or meant_command(args)
    if len(args) > 1 and args[1].isalpha():  # a real name may only begin a longer one, as in `log loss`
        from lossctl.cli.guesses import joined_name

        return joined_name(args)
    return None


def _names_an_input(word: str) -> bool:
    """Whether a first word is a file or a folder to score. A name such as out.log is no command, though log is."""
    is_a_command = "." not in word and (word.lower() in TOOLS or losses.is_known(word))
    return os.path.exists(word) and not is_a_command and not word.endswith(SCRIPT_SUFFIXES)


def _dispatch_with_own_errors(args: list[str]) -> int:
    """Runs the command, and turns the system's errors into a LossError."""
    try:
        return _dispatch(args)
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
