"""Builds click's commands: that of a loss or a tool, and `lossctl` itself with its help."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable
from importlib import import_module

import click

from lossctl import losses
from lossctl.cli.commands import TOOLS
from lossctl.cli.commands.loss import command as loss_command
from lossctl.cli.parsing import SETTINGS
from lossctl.core.words import capitalized
from lossctl.losses.record import Loss


class Lossctl(click.Group):
    """The group of all commands. It builds only the one that is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        from lossctl.losses.listing import LISTED

        return [*(loss.name for loss in LISTED), *TOOLS]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Builds the command. An unknown name is an error, except while the shell is completing it."""
        is_known = cmd_name.lower() in TOOLS or losses.is_known(cmd_name)
        if ctx.resilient_parsing and not is_known:
            return None
        return build_command(cmd_name)

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Writes one screen: the main losses and the tools with a line each, and then the other losses by family."""
        from lossctl.losses.listing import LISTED, MAIN

        formatter.write("Usage: lossctl LOSS [PRED [LABELS]] [OPTIONS]    (each has --help)\n")
        formatter.write("PyTorch's and scikit-learn's losses, step by step. Names such as mae work too.\n")
        main = []
        for loss in MAIN:
            ending = f": {loss.name} {loss.example}" if loss is MAIN[0] else "."  # one example shows the form of all
            main.append((loss.name, f"{capitalized(loss.title)}, on {loss.inputs[0].description}{ending}"))
        with formatter.indentation():
            formatter.write_dl([*main, *TOOLS.items()])
        for line in _family_lines(loss for loss in LISTED if loss not in MAIN):
            formatter.write(f"{line}\n")


def _family_lines(listed: Iterable[Loss]) -> list[str]:
    """Lists the losses' names beside their families. click's own wrapping would break a name at its hyphen."""
    families = defaultdict(list)
    for loss in listed:
        families[loss.family.value].append(loss.name)
    margin = max(map(len, families)) + 4  # two spaces on either side of a family
    lines = []
    for family, names in families.items():
        heading = f"  {family}".ljust(margin)
        lines += textwrap.wrap(
            ", ".join(names), 80, initial_indent=heading, subsequent_indent=" " * margin, break_on_hyphens=False
        )
    return lines


def build_command(name: str) -> click.Command:
    """Builds the command of a tool, a loss or a filter."""
    if name.lower() in TOOLS:
        tool: click.Command = import_module(f"lossctl.cli.commands.{name.lower()}").command()
        return tool
    return loss_command(losses.find(name, tuple(TOOLS)).called(name))


def build_group() -> click.Command:
    """Builds `lossctl` itself, which is needed only for its help, its version and completion."""
    group = Lossctl("lossctl", context_settings=SETTINGS)
    return click.version_option(package_name="lossctl")(group)
