"""Rewrites a command's arguments in its own flags. It is loaded only where they seem to hold a guess."""

import math
import os
import re
import stat
import sys
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from lossctl import losses
from lossctl.cli.invocation import is_a_number
from lossctl.cli.parsing import COLUMN_FLAGS, Command, is_a_flag
from lossctl.core.words import nearest
from lossctl.losses.listing import LISTED
from lossctl.losses.record import Loss
from lossctl.losses.scorecard import SCORECARD


def inverted(guesses: dict[str, str]) -> dict[str, str]:
    """Turns {real words: "guess guess …"} into {guess: real words}."""
    return {guess: real for real, words in guesses.items() for guess in words.split()}


_PREDICTIONS = "--preds --prediction --predictions --predicted --y-pred --ypred --y-hat --yhat --y-score --y-prob"
_LABELS = "--labels --targets --y --y-true --ytrue --truth --actual --actuals --observed --gt --ground-truth"
# What other tools call a flag. Each of these has one meaning, so the run goes on with a note.
_SYNONYMS = inverted(
    {
        "--pred": f"{_PREDICTIONS} --prob --pred-col --pred-column",
        "--label": f"{_LABELS} --label-col --label-column --target-col --target-column",
        "--steps": "-v --verbose --explain --show-steps --show-work --step-by-step --details",
        "--max": "--fail-above --fail-over --at-most",
        "--min": "--fail-below --fail-under --at-least",
        "--top": "--topk --top-k",
        "--by": "--group --group-by --groupby",
        "--by class": "--per-class",
        "--reduction none": "--per-row --per-sample --unreduced --elementwise",
        "--reduction sum": "--sum",
        "--reduction mean": "--mean",
        "--average macro": "--macro",
        "--average micro": "--micro",
        "--from logits": "--logits --from-logits",
        "--from probs": "--probs --from-probs --probabilities",
        "--skip-missing": "--dropna --drop-na --skipna --ignore-nan",
        "--sample-weight": "--sample-weights --row-weights",
        "--positive": "--pos-label --positive-class --positive-label",
        "--threshold": "--thresh --cutoff",
        "--delimiter": "--sep --separator",
        "--digits": "--precision --decimals --round",
    }
)
_SYNONYMS_FOR_ONE_LOSS = {("pinball", "--quantile"): "--alpha", ("pinball", "--tau"): "--alpha"}
# These only probably mean the flag, so the run stops with a fix. Mere misspellings need no entry.
_LIKELY = inverted(
    {
        "--steps": "--table --show",
        "--max": "--limit",
        "--expect": "--assert --equals --check",
        "--worst": "--top --topk --top-k --hardest",
        "--by": "--per",
        "--from logits": "--softmax --sigmoid",
        "--on": "--id --key --join --merge",
        "--class-axis": "--dim --axis",
        "--classes": "--tokenizer --vocab --class-names",
        "--ignore-index": "--pad --pad-id --pad-token-id",
        "--weight": "--class-weight --class-weights",
        "--sample-weight": "--weights",
        "--temperature": "-T",
        "--clip": "--eps --epsilon",
        "--grad": "--gradient --gradients --backward",
        "--output": "--out --save",
    }
)
# scikit-learn's settings that say what lossctl does in any case.
_ALWAYS_SO = {("auc", "--multi-class", "ovr"), ("auc", "--average", "macro")}

# The names that PyTorch, scikit-learn and textbooks give to a loss's arguments, in the order that lossctl takes those.
_OPERAND_FLAGS = (
    f"--pred {_PREDICTIONS} --input --inputs --input1 --x --x1 --anchor --student --logits --probs --log-probs "
    "--scores --file --data --csv --p --q",
    "--positive --input2 --x2",
    "--negative",
    f"--label --target --true {_LABELS} --teacher",
    "--var --variance --input-lengths",
    "--target-lengths",
)
_OPERAND_ORDER = {flag: order for order, flags in enumerate(_OPERAND_FLAGS) for flag in flags.split()}
_FIRST, _UNNAMED, _LABELS_PLACE = 0, 0.5, 3  # an operand with no name goes after the predictions, and before the rest
_SCALE_FLAGS = ("--logits", "--probs", "--log-probs")  # these also say what the operand is
# Each cell of a confusion matrix as its predicted class and its label, and the cells that each metric needs.
_CELLS = {"--tp": ("1", "1"), "--fp": ("1", "0"), "--fn": ("0", "1"), "--tn": ("0", "0")}
_NEEDED_CELLS = inverted({"--tp --fp": "precision", "--tp --fn": "recall", "--tp --fp --fn": "f1 iou"})
_NEEDED_CELLS |= inverted({"--tp --fp --fn --tn": "accuracy score"})
_ROUNDING = 0.02  # how far from 1 the sum of typed probabilities may be, as that of 0.33,0.33,0.33 is


class Rewording(NamedTuple):
    """A command's arguments in its own words."""

    args: list[str]
    changes: list[str]  # each as it follows "took", as in "--groupby for --by"
    is_certain: bool  # whether every guess has only one meaning
    names_operands: bool  # whether flags said which operand is which


class _Word(NamedTuple):
    """A flag with its value, a flag alone, or an operand, whose flag is empty."""

    flag: str
    value: str | None
    as_typed: str = ""  # the flag, which may have had underscores
    is_spread: bool = False  # the value was typed as several arguments


def reworded(command: Command, args: Sequence[str], piped: bool | None = None) -> Rewording | None:
    """Returns the arguments with real flags for the guessed ones, or None if one of those has no likely meaning.

    `piped` says whether a table may be on standard input. If it is omitted, that is found out.
    """
    if "--" in args:
        return None
    if from_counts := _counts_as_rows(command, args):
        return from_counts
    words = _split_into_words(command, args)
    places = _operand_places(command, words, _is_piped() if piped is None else piped)
    operands: list[tuple[float, str]] = []
    flags: list[str] = []
    changes: list[str] = []
    is_certain = len(set(places.values())) == len(places)
    for position, (flag, value, as_typed, is_spread) in enumerate(words):
        if not flag or position in places:
            operands.append((places.get(position, _UNNAMED), value or ""))
            if flag in _SCALE_FLAGS and "--from" in command.spellings:
                flags += ["--from", flag.removeprefix("--")]
            elif flag in _SCALE_FLAGS:
                is_certain &= _loss_takes(command, flag)
        elif (own_name(command), flag, value) in _ALWAYS_SO:
            changes.append(f"{flag} {value} for what {command.name} always does")
        elif meant := meant_flag(command, flag):
            flags += meant.split() if value is None else [*meant.split(), value]
            is_certain &= meant == _synonym(command, flag)
            if meant != as_typed:
                changes.append(f"{as_typed} for {meant}")
            if is_spread:
                changes.append(f"the words after {as_typed} for the list {value}")
        else:
            return None
    operands.sort(key=lambda operand: operand[0])
    if places:
        changes.insert(0, _about_operands(words, places))
        if implied := _flags_for_distributions(command, words, places):
            flags += implied
            changes.append(f"the predictions for probabilities, as with {' '.join(implied)}")
    return Rewording([*(value for _, value in operands), *flags], changes, is_certain, bool(places))


def _counts_as_rows(command: Command, args: Sequence[str]) -> Rewording | None:
    """Turns `--tp 8 --fp 2 --fn 4` into one row for each cell of the confusion matrix, weighted by its count."""
    words = [part for arg in args for part in arg.split("=", 1)]
    counts = {flag.lower(): count for flag, count in pairwise(words) if flag.lower() in _CELLS and count.isdecimal()}
    if own_name(command) not in _NEEDED_CELLS or not counts.keys() >= set(_NEEDED_CELLS[own_name(command)].split()):
        return None
    others = [
        word for before, word in pairwise(["", *words]) if counts.keys().isdisjoint((before.lower(), word.lower()))
    ]
    predictions, labels = (",".join(side) for side in zip(*map(_CELLS.__getitem__, counts)))
    rows = [predictions, labels, "--sample-weight", ",".join(counts.values())]
    return Rewording(
        [*rows, *others], ["each count for one row with that weight"], is_certain=True, names_operands=True
    )


def own_name(command: Command) -> str:
    """Returns the command's name in lossctl's spelling, whichever alias was typed."""
    name = command.name or ""
    return losses.find(name).own_name if losses.is_known(name) else name


def losses_that_take(flag: str) -> list[str]:
    return [loss.name for loss in LISTED if any(option.flag == flag for option in loss.all_options())]


def meant_flag(command: Command, typed: str) -> str | None:
    """Returns the command's flag that a typed one probably stands for, with its value if that is implied."""
    if synonym := _synonym(command, typed):
        return synonym
    visible_flags = [flag.option.flag for flag in command.flags if not flag.hidden]
    guesses = {guess: meant for guess, meant in (*_LIKELY.items(), *_SYNONYMS.items()) if _has(command, meant)}
    if typed in guesses:
        return guesses[typed]
    if losses_that_take(typed) or typed.startswith("--no-"):  # it is no typo, so a similar flag would mislead
        return None
    if nearest_flag := nearest(typed, [*visible_flags, *(guess for guess in guesses if guess.startswith("--"))]):
        return guesses.get(nearest_flag, nearest_flag)
    parts = [f"--{part}" for part in reversed(typed.lstrip("-").split("-"))]  # as in --print-steps
    return next((part for part in parts if part in visible_flags), None)


def is_typed_numbers(value: str) -> bool:
    """Tells whether an argument is a number or a list of them, and so no name."""
    is_a_list = value.startswith(("[", "(", "tensor(", "array("))
    return is_a_list or all(is_a_number(item) for item in _items(value))


def _synonym(command: Command, typed: str) -> str | None:
    """Returns the command's flag that a typed one is sure to mean."""
    if typed in command.spellings:
        return typed
    meant = _SYNONYMS_FOR_ONE_LOSS.get((own_name(command), typed)) or _SYNONYMS.get(typed)
    return meant if meant and _has(command, meant) else None


def _has(command: Command, meant: str) -> bool:
    return meant.split()[0] in command.spellings


def _loss_takes(command: Command, scale_flag: str) -> bool:
    """Tells whether a loss with no --from takes what a flag such as --logits says that its predictions are."""
    return losses.find(command.name or "").scale == scale_flag.removeprefix("--")


def _items(value: str) -> list[str]:
    return re.split(r"[,;\s]+", value.strip(", "))


def _split_into_words(command: Command, args: Sequence[str]) -> list[_Word]:
    """Pairs each flag with its value. A list that is spread over several arguments becomes one value."""
    words = []
    rest = list(args)
    while rest:
        arg = rest.pop(0)
        if not is_a_flag(arg):
            words.append(_Word("", arg))
            continue
        as_typed, equals, value = arg.partition("=")
        flag = as_typed.replace("_", "-")
        if equals:
            words.append(_Word(flag, value, as_typed))
        elif rest and _takes_as_value(command, flag, rest[0]):
            items = [rest.pop(0)]
            while _may_name_an_operand(command, flag) and rest and _is_an_item(items[0]) and _is_an_item(rest[0]):
                items.append(rest.pop(0))
            words.append(_Word(flag, ",".join(items), as_typed, len(items) > 1))
        else:
            words.append(_Word(flag, None, as_typed))
    return words


def _takes_as_value(command: Command, flag: str, following: str) -> bool:
    """Tells whether the argument after a flag belongs to it."""
    if flag in command.spellings:
        return command.spellings[flag]
    if _may_name_an_operand(command, flag):
        return not is_a_flag(following)
    if (own_name(command), flag, following) in _ALWAYS_SO:
        return True
    return command.spellings.get(meant_flag(command, flag) or "", False)


def _is_an_item(arg: str) -> bool:
    """Tells whether an argument could be one number or one name of a list."""
    return is_a_number(arg) or (arg.isidentifier() and not os.path.exists(arg))


def _may_name_an_operand(command: Command, flag: str) -> bool:
    """Tells whether a flag is a name for one of a loss's inputs, and means nothing else to that loss."""
    loss = _loss_of(command)
    if flag not in _OPERAND_ORDER or loss is None:
        return False
    has_that_input = _OPERAND_ORDER[flag] in (_FIRST, _LABELS_PLACE) or len(loss.inputs) > 2 or bool(loss.optional)
    return has_that_input and (flag in COLUMN_FLAGS or flag not in command.spellings)


def _loss_of(command: Command) -> Loss | None:
    """Returns the record that says which inputs a command takes, or None for a tool such as diff."""
    if command.name == SCORECARD.name:
        return SCORECARD
    return losses.find(command.name or "") if losses.is_known(command.name or "") else None


def _operand_places(command: Command, words: list[_Word], piped: bool) -> dict[int, int]:
    """Finds the flags that hold an input itself, and name no column. It maps their positions to the inputs' order."""
    named = {at: value for at, (flag, value, *_) in enumerate(words) if value and _may_name_an_operand(command, flag)}
    unnamed = [value or "" for flag, value, *_ in words if not flag]
    loss = _loss_of(command)
    if loss is None or not named:
        return {}
    has_every_input = len(named) + len(unnamed) >= len(loss.inputs)
    if not (has_every_input and _are_typed_inputs(list(named.values()), unnamed, piped)):
        named = {at: value for at, value in named.items() if _is_an_input(command, words[at].flag, value)}
    places = {at: _OPERAND_ORDER[words[at].flag] for at in named}
    if any(word.flag == "--q" for word in words):  # as in KL(p ‖ q), where p is the true distribution
        places |= {at: _LABELS_PLACE for at in places if words[at].flag == "--p"}
    return places


def _is_an_input(command: Command, flag: str, value: str) -> bool:
    """Tells whether a flag's value is an input where there may also be a table, whose column it could name."""
    if _synonym(command, flag) in COLUMN_FLAGS:
        return value == "-" or (os.path.exists(value) and bool(re.search(r"[./]", value)))
    return value == "-" or os.path.exists(value) or is_typed_numbers(value)


def _are_typed_inputs(named: list[str], unnamed: list[str], piped: bool) -> bool:
    """Tells whether these are all typed values, so that there is no table whose columns the named ones could be."""
    values = [*named, *unnamed]
    if any(map(os.path.exists, values)) or not all(is_typed_numbers(value) or "," in value for value in values):
        return False
    items = [item for value in values for item in _items(value)]
    has_repeats = len(set(items)) < len(items)  # classes repeat, and columns do not
    if not all(map(is_typed_numbers, values)):
        return has_repeats
    could_be_columns = not has_repeats and all(re.fullmatch(r"-?\d+", item) for item in items)
    return bool(unnamed) or not (piped and could_be_columns)


def _is_piped() -> bool:
    """Tells whether standard input could hold a table, which a terminal and the null device cannot."""
    if sys.stdin is None or sys.stdin.isatty():
        return False
    try:
        return not stat.S_ISCHR(os.fstat(sys.stdin.fileno()).st_mode)
    except OSError:  # a stream in memory
        return True


def _about_operands(words: list[_Word], places: dict[int, int]) -> str:
    """Says which flag was taken for which input."""
    names = {_FIRST: "the predictions", _LABELS_PLACE: "the labels"}
    in_order = sorted(places, key=lambda at: places[at])
    return " and ".join(f"{words[at].as_typed} for {names.get(places[at], 'an input')}" for at in in_order)


def _flags_for_distributions(command: Command, words: list[_Word], places: dict[int, int]) -> list[str]:
    """Returns the flags that give the textbook's ce or kl, if the named predictions are one typed distribution."""
    given = {name for word in words for name in (word.flag, _synonym(command, word.flag) or word.flag)}
    predictions = next((words[at].value or "" for at, place in places.items() if place == _FIRST), "")
    items = _items(predictions.removeprefix("[").removesuffix("]"))
    says_otherwise = not given.isdisjoint(
        ("--from", "--from logits", "--from probs", "--input", *_SCALE_FLAGS)
    )  # --input is PyTorch's word
    if own_name(command) not in ("ce", "kl") or says_otherwise or not all(map(is_a_number, items)):
        return []
    values = list(map(float, items))
    if min(values) < 0 or not math.isclose(sum(values), 1, abs_tol=_ROUNDING):
        return []
    needs_a_reduction = own_name(command) == "kl" and not any(flag.startswith("--reduction") for flag in given)
    return ["--from", "probs", "--reduction", "sum"] if needs_a_reduction else ["--from", "probs"]
