"""Leads from a word that a user has guessed to the real one. It is loaded only where a command line looks wrong."""

import os
import re
from collections.abc import Sequence
from itertools import product, takewhile

from lossctl import losses
from lossctl.cli.commands import SCRIPT_SUFFIXES, TOOLS
from lossctl.cli.commands.loss import command as loss_command
from lossctl.cli.parsing import Command
from lossctl.cli.rewording import inverted, losses_that_take, meant_flag, own_name, reworded
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Fix
from lossctl.core.errors import LossError, failure
from lossctl.core.words import listed, quoted

# What other tools call a command, in lower case and with no hyphens. Each has one meaning, so the run goes on.
_SYNONYMS = inverted(
    {
        "explain": "list ls losses",
        "score": "eval evaluate metrics report scorecard summary",
        "f1 --by class": "classificationreport",
        "score --steps": "confusion confusionmatrix",
        "average-precision": "prauc aucpr auprc aupr",
        "iou --average macro": "miou meaniou",
        "auc": "rocaucovr",
    }
)
# These only probably mean the command, so the run stops with a fix. Mere misspellings need no entry.
_LIKELY = inverted(
    {
        "check": "shape shapes fit fits inspect info validate verify lint head columns",
        "diff": "vs versus ab significance",
        "explain": "describe formula man docs why",
        "run": "debug watch trace train diagnose",
        "score": "all",
    }
)
_AVERAGES = ("macro", "micro", "weighted")
_AVERAGED = ("f1", "precision", "recall", "iou")
# The commands that give several metrics at once, for a list such as rmse,mae,r2.
_SEVERAL_METRICS = {
    "score": {"rmse", "mae", "r2", "logloss", "brier", "auc", "accuracy", "f1"},
    "f1 --by class": {"precision", "recall", "f1"},
}
_MOST_WORDS = 4  # in a name that is typed with spaces, as "root mean squared error" is
_METRIC_FLAGS = ("--metric", "--loss")


def joined_name(args: Sequence[str]) -> tuple[list[str], str] | None:
    """If the first words are one name, as `cross entropy` is, returns the arguments with that name, and a note."""
    words = list(takewhile(lambda word: word.isalnum() and not os.path.exists(word), args[:_MOST_WORDS]))
    for count in range(len(words), 1, -1):
        name = "-".join(words[:count])
        if losses.is_known(name) or _synonym(name):
            meant = losses.find(name).name if losses.is_known(name) else name
            return [meant, *args[count:]], f"took {quoted(' '.join(words[:count]))} for {meant}"
    return None


def meant_command(args: Sequence[str]) -> tuple[list[str], str]:
    """Returns the arguments with the real command for a guessed one, and a note. It stops if that is not certain."""
    word, *rest = args
    if word.startswith("-"):
        raise _option_before_command(args)
    names = word.split(",")
    is_a_list = len(names) > 1 and all(map(losses.is_known, names))
    meant = _command_for_several(names, rest) if is_a_list else _synonym(word)
    if meant is None:
        raise _unknown_command(args)
    name, *flags = meant.split()
    wants_no_table = any(flag in rest for flag in ("-q", "--quiet", "--json"))
    if wants_no_table and "--steps" in flags:  # what the user typed wins over what the synonym implies
        flags.remove("--steps")
    note = f"took {word} for {meant}"
    has_two_inputs = len(rest) > 1 and not any(arg.startswith("--") for arg in rest[:2])
    if name == "score" and has_two_inputs:  # scikit-learn's reports take the labels first
        note += ", which takes the predictions first"
    return [name, *flags, *rest], note


def _command_for_several(names: list[str], rest: list[str]) -> str:
    """Returns the command that gives all of these metrics. If none does, it stops with a command for each."""
    wanted = {losses.find(name).own_name for name in names}
    for command, metrics in _SEVERAL_METRICS.items():
        if wanted <= {losses.find(metric).own_name for metric in metrics}:
            return command
    fixes = [Fix(f"for {name}", args=[name, *rest]) for name in names]
    raise failure(Code.USAGE, f"no one command gives {listed(names)}; each is a command of its own", *fixes)


def _synonym(word: str) -> str | None:
    """Returns the command, with any flags, that a word is sure to mean."""
    key = re.sub(r"[-_]", "", word.lower())
    for metric, average in product(_AVERAGED, _AVERAGES):
        if key in (average + metric, metric + average):  # as in macro-f1 and f1_macro
            return f"{metric} --average {average}"
    if top_k := re.fullmatch(r"top(\d+)(acc|accuracy)?", key):
        return f"accuracy --top {top_k[1]}"
    return _SYNONYMS.get(key)


def metric_as_command(args: Sequence[str]) -> tuple[list[str], str]:
    """Turns `compare FILE --metric auc` into `auc FILE`, which gives a line for each model, and returns a note too."""
    tool, *rest = args
    at = next(position for position, arg in enumerate(rest) if arg in _METRIC_FLAGS)
    flag = rest[at]
    name = rest[at + 1] if at + 1 < len(rest) else ""
    others = [*rest[:at], *rest[at + 2 :]]
    names_metrics = all(map(losses.is_known, name.split(","))) or _synonym(name) is not None
    # Two files after `compare` may be two models, which the metric's command would take for predictions and labels.
    has_clear_inputs = tool == "score" or sum(map(os.path.isfile, others)) == 1
    if not (names_metrics and has_clear_inputs):
        advice = (
            "a metric is a command of its own, as in `lossctl auc FILE`, and `lossctl diff LOSS A B` compares files"
        )
        raise failure(Code.USAGE, f"{tool} has no option {flag}; {advice}")
    return [name, *others], f"took {tool} {flag} {name} for lossctl {name}, which gives a line for each model"


def script_as_input(args: Sequence[str]) -> LossError:
    """Returns the error for a Python script that was given to anything but `run`. It never starts the script."""
    at = next(position for position, arg in enumerate(args) if arg.endswith(SCRIPT_SUFFIXES))
    if args[at].endswith(".ipynb"):
        from lossctl.live.launch import notebook_error

        return notebook_error(args[at])
    remedy = Fix("start it, and check its losses over the first batches", args=["run", *args[at:]])
    return failure(Code.USAGE, f"{args[at]} is a Python script, which lossctl can check only by running it", remedy)


def _unknown_command(args: Sequence[str]) -> LossError:
    """Returns the error for a first word that is no command, with the command line that was probably meant."""
    word, *rest = args
    has_a_suffix = re.search(r"\.[a-z\d]{2,11}$", word)  # from .pt up to .safetensors
    if os.sep in word or has_a_suffix:
        return failure(Code.USAGE, f"there is no file {word}")
    meant = _LIKELY.get(word.lower()) or losses.nearest_name(word, tuple(TOOLS))
    message = f"lossctl has no loss or command {quoted(word)}"
    if meant is None:
        return failure(Code.USAGE, f"{message}; `lossctl --help` lists what it has")
    corrected = [meant, *rest] if meant in TOOLS else _as_loss_command(meant, rest)
    fixes = [Fix(f"use {meant}", args=corrected)] if corrected else []
    return failure(Code.USAGE, f"{message}; did you mean {quoted(meant)}?", *fixes)


def _option_before_command(args: Sequence[str]) -> LossError:
    """Returns the error for a command line that starts with an option, as in `lossctl --json ce …`."""
    message = f"a loss or a command comes first, before options such as {args[0]}"
    for position, word in enumerate(args):
        is_a_command = word in TOOLS or losses.is_known(word)
        if is_a_command and not os.path.exists(word):
            # The options move to the end, except that `--metric auc` becomes just `auc`.
            before = [arg for arg in args[:position] if arg not in _METRIC_FLAGS]
            return failure(Code.USAGE, message, Fix(f"start with {word}", args=[word, *args[position + 1 :], *before]))
    return failure(Code.USAGE, f"{message}; `lossctl --help` lists them")


def unknown_option(command: Command, first_unknown: str, args: Sequence[str]) -> LossError:
    """Returns the error for an option that the command lacks. Where all is clear, its fix is the whole command."""
    name = command.name or ""
    if name == "explain" and args and losses.is_known(args[0]):
        return explain_with_values(args)
    rewording = reworded(command, args)
    # In `--reducton sum --xyz`, the typo can be mended and --xyz cannot, so the error is about --xyz.
    obstacle = None if rewording else _first_meaningless_flag(command, args)
    flag = obstacle or first_unknown
    message = f"{name} has no option {flag}"
    if (own_name(command), flag) == ("kl", "--temperature"):
        remedy = Fix("use distill, and divide its result by T² for the KL divergence itself", args=["distill", *args])
        about = "distill takes two sets of logits and a temperature T, and gives T² times their KL divergence"
        return failure(Code.USAGE, f"{message}; {about}", remedy)
    if advice := _advice_on(command, flag):
        return failure(Code.USAGE, f"{message}; {advice}")
    if meant := meant_flag(command, flag.replace("_", "-")):
        fixes = [Fix(f"use {meant}", args=[name, *rewording.args])] if rewording else []
        return failure(Code.USAGE, f"{message}; did you mean {meant}?", *fixes)
    if other_losses := losses_that_take(flag):
        return failure(Code.USAGE, f"{message}, which is only for {listed(other_losses)}")
    return failure(Code.USAGE, f"{message}; `lossctl {name} --help` lists its options")


def _advice_on(command: Command, flag: str) -> str | None:
    """Returns advice on a flag that people often try, where suggesting another flag would not help."""
    name = own_name(command)
    if name == "bce" and flag.endswith("logits"):
        return "it takes probabilities, and bce-logits is the same loss on logits"
    if name == "auc" and flag in ("--multi-class", "--multi_class"):
        return "it always scores each class against the rest, which is ovr"
    if name != "diff" and flag in ("--compare", "--vs", "--versus", "--baseline"):
        return "to compare models, use lossctl diff"
    has_classes = "--class-axis" in command.spellings  # only a loss over classes has that option
    if flag == "--weights" and has_classes and "--weight" in command.spellings:
        return "--weight has one for each class, and --sample-weight one for each row"
    return None


def _first_meaningless_flag(command: Command, args: Sequence[str]) -> str | None:
    """Returns the first long flag that has no likely meaning, either as another flag or as the name of an input."""
    flags = [arg.partition("=")[0] for arg in args if arg.startswith("--") and arg != "--"]
    for flag in flags:
        with_a_number = f"{flag}=0.5"  # a flag counts as the name of an input only if it has a value
        if flag == "--help":  # click adds this one, so `reworded` does not know it
            continue
        if reworded(command, [with_a_number]) is None:
            return flag
    return None


def explain_with_values(args: Sequence[str]) -> LossError:
    """Returns the error for `explain LOSS VALUES…`, whose job the loss's own step table does."""
    name, *rest = args
    corrected = _as_loss_command(name, rest)
    fixes = [Fix(f"to see the steps of {name} on your values", args=[*corrected, "--steps"])] if corrected else []
    return failure(Code.USAGE, "explain describes a loss in general, and takes no values", *fixes)


def operands_behind_flags(command: Command, args: Sequence[str]) -> Fix | None:
    """Returns the fix for `--pred 3 --label 1`, if those flags could hold the inputs themselves and name no columns."""
    rewording = reworded(command, args, piped=False)
    if rewording is None or not rewording.names_operands:
        return None
    return Fix("if they are the values themselves, leave out the flags", args=[command.name or "", *rewording.args])


def _command_of(name: str) -> Command:
    return loss_command(losses.find(name).called(name))


def _as_loss_command(name: str, args: Sequence[str]) -> list[str] | None:
    """Returns the command line that gives these arguments to a loss, or None if it lacks one of their flags."""
    rewording = reworded(_command_of(name), args, piped=False)
    return [name, *rewording.args] if rewording else None
