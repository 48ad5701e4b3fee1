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
# These settle what the predictions are. --input is PyTorch's word, and so asks for PyTorch's meaning.
_SETTLE_THE_SCALE = ("--from", "--from logits", "--from probs", "--input", *_SCALE_FLAGS)
# Each cell of a confusion matrix as its predicted class and its label, and the cells that each metric needs.
_CELLS = {"--tp": ("1", "1"), "--fp": ("1", "0"), "--fn": ("0", "1"), "--tn": ("0", "0")}
_NEEDED_CELLS = {
    "precision": {"--tp", "--fp"},
    "recall": {"--tp", "--fn"},
    "f1": {"--tp", "--fp", "--fn"},
    "iou": {"--tp", "--fp", "--fn"},
    "accuracy": set(_CELLS),
    "score": set(_CELLS),
}
_ROUNDING = 0.02  # how far from 1 the sum of typed probabilities may be, as that of 0.33,0.33,0.33 is


class Rewording(NamedTuple):
    """A command's arguments in its own words."""

    args: list[str]
    changes: list[str]  # each as it follows "took", as in "--groupby for --by"
    is_certain: bool  # whether every guess has only one meaning
    names_operands: bool = False  # whether flags said which operand is which


class _Word(NamedTuple):
    """A flag with its value, a flag alone, or an operand, whose flag is empty."""

    flag: str
    value: str | None
    as_typed: str = ""  # the flag, which may have had underscores
    is_spread: bool = False  # the value was typed as several arguments


def reworded(command: Command, args: Sequence[str], piped: bool | None = None) -> Rewording | None:
    """Returns the arguments with real flags for the guessed ones, or None if one of those has no likely meaning.

    `piped` says whether a table may be on standard input. By default, standard input itself is checked.
    """
    if "--" in args:  # whoever types this has said which arguments are flags
        return None
    if from_counts := _counts_as_rows(command, args):
        return from_counts
    words = _split_into_words(command, args)
    places = _operand_places(command, words, _is_piped() if piped is None else piped)
    parts = [_operands_in_order(words, places)]
    for at, word in enumerate(words):
        if at in places:  # its value is among the operands already
            if word.flag in _SCALE_FLAGS:
                parts.append(_reworded_scale(command, word.flag))
        elif word.flag:
            real_flag = _reworded_flag(command, word)
            if real_flag is None:
                return None
            parts.append(real_flag)
    if implied := _flags_for_distributions(command, words, places):
        change = f"the predictions for probabilities, as with {' '.join(implied)}"
        parts.append(Rewording(implied, [change], is_certain=True))
    return Rewording(
        args=[arg for part in parts for arg in part.args],
        changes=[change for part in parts for change in part.changes],
        is_certain=all(part.is_certain for part in parts),
        names_operands=bool(places),
    )


def _operands_in_order(words: list[_Word], places: dict[int, int]) -> Rewording:
    """Lists the operands in the loss's order, both those typed alone and those behind a flag such as --actual."""
    positions = [at for at, word in enumerate(words) if not word.flag or at in places]
    positions.sort(key=lambda at: places.get(at, _UNNAMED))
    changes = [_about_operands(words, places)] if places else []
    names_an_input_twice = len(set(places.values())) < len(places)  # as --scores and --probs do
    return Rewording([words[at].value or "" for at in positions], changes, is_certain=not names_an_input_twice)


def _reworded_scale(command: Command, flag: str) -> Rewording:
    """Returns the `--from logits` that `--logits 2,1` implies, and likewise for --probs and --log-probs."""
    scale = flag.removeprefix("--")
    if "--from" in command.spellings:
        return Rewording(["--from", scale], [], is_certain=True)
    loss_takes_that_scale = losses.find(command.name or "").scale == scale  # `bce --logits` does not
    return Rewording([], [], is_certain=loss_takes_that_scale)


def _reworded_flag(command: Command, word: _Word) -> Rewording | None:
    """Returns one flag with its value in the command's own words, or None if it has no likely meaning."""
    if (own_name(command), word.flag, word.value) in _ALWAYS_SO:
        return Rewording([], [f"{word.flag} {word.value} for what {command.name} always does"], is_certain=True)
    meant = meant_flag(command, word.flag)
    if meant is None:
        return None
    args = meant.split()
    if word.value is not None:
        args.append(word.value)
    changes = []
    if meant != word.as_typed:
        changes.append(f"{word.as_typed} for {meant}")
    if word.is_spread:
        changes.append(f"the words after {word.as_typed} for the list {word.value}")
    return Rewording(args, changes, is_certain=meant == _synonym(command, word.flag))


def _counts_as_rows(command: Command, args: Sequence[str]) -> Rewording | None:
    """Turns `--tp 8 --fp 2 --fn 4` into one row for each cell of the confusion matrix, weighted by its count."""
    words = [part for arg in args for part in arg.split("=", 1)]
    counts = {flag.lower(): count for flag, count in pairwise(words) if flag.lower() in _CELLS and count.isdecimal()}
    needed = _NEEDED_CELLS.get(own_name(command))
    if needed is None or not needed.issubset(counts):
        return None
    predictions, labels = zip(*(_CELLS[flag] for flag in counts))
    real_args = [",".join(predictions), ",".join(labels), "--sample-weight", ",".join(counts.values())]
    for previous, word in pairwise(["", *words]):
        is_a_cell_or_its_count = word.lower() in counts or previous.lower() in counts
        if not is_a_cell_or_its_count:
            real_args.append(word)
    return Rewording(
        real_args,
        ["each count for the weight of one cell of the confusion matrix"],
        is_certain=True,
        names_operands=True,
    )


def own_name(command: Command) -> str:
    """Returns the command's name in lossctl's spelling, whichever alias was typed."""
    name = command.name or ""
    return losses.find(name).own_name if losses.is_known(name) else name


def losses_that_take(flag: str) -> list[str]:
    return [loss.name for loss in LISTED if any(option.flag == flag for option in loss.all_options())]


def meant_flag(command: Command, typed: str) -> str | None:
    """Returns the command's flag that a typed one probably stands for, with its value if that is implied.

    The surest reading wins: --topk is the synonym of --top where the command has that, and otherwise likely --worst.
    """
    if synonym := _synonym(command, typed):
        return synonym
    if typed in _LIKELY and _has(command, _LIKELY[typed]):
        return _LIKELY[typed]
    # Another loss's flag is no typo, and the flag nearest to --no-x would mean its opposite.
    if losses_that_take(typed) or typed.startswith("--no-"):
        return None
    return _similar_flag(command, typed)


def _similar_flag(command: Command, typed: str) -> str | None:
    """Returns the flag behind a typo, as in --reducton or --verbos, or within a longer name, as in --print-steps."""
    own_flags = [flag.option.flag for flag in command.flags if not flag.hidden]
    meanings: dict[str, str] = {}
    for table in (_LIKELY, _SYNONYMS):  # the synonyms come last, to win where a guess is in both
        meanings |= {guess: meant for guess, meant in table.items() if guess.startswith("--") and _has(command, meant)}
    if respelled := nearest(typed, [*own_flags, *meanings]):
        return meanings.get(respelled, respelled)
    for part in reversed(typed.lstrip("-").split("-")):  # the last word is usually the noun
        if f"--{part}" in own_flags:
            return f"--{part}"
    return None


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
            may_be_spread = _may_name_an_operand(command, flag) and _is_an_item(items[0])  # as in --actual 1 0 1
            while may_be_spread and rest and _is_an_item(rest[0]):
                items.append(rest.pop(0))
            words.append(_Word(flag, ",".join(items), as_typed, is_spread=len(items) > 1))
        else:
            words.append(_Word(flag, None, as_typed))
    return words


def _takes_as_value(command: Command, flag: str, following: str) -> bool:
    """Tells whether the argument after a flag belongs to it."""
    takes_a_value = command.spellings
    if flag in takes_a_value:
        return takes_a_value[flag]
    if _may_name_an_operand(command, flag):
        return not is_a_flag(following)
    if (own_name(command), flag, following) in _ALWAYS_SO:
        return True
    meant = meant_flag(command, flag)
    if meant is None or " " in meant:  # --per-class means "--by class", which has its value already
        return False
    return takes_a_value[meant]


def _is_an_item(arg: str) -> bool:
    """Tells whether an argument could be one number or one name of a list."""
    return is_a_number(arg) or (arg.isidentifier() and not os.path.exists(arg))


def _may_name_an_operand(command: Command, flag: str) -> bool:
    """Tells whether a flag is a name for one of a loss's inputs, and means nothing else to that loss."""
    loss = _loss_of(command)
    if flag not in _OPERAND_ORDER or loss is None:
        return False
    if flag in command.spellings and flag not in COLUMN_FLAGS:  # it is a real option here, as --positive is for f1
        return False
    names_predictions_or_labels = _OPERAND_ORDER[flag] in (_FIRST, _LABELS_PLACE)
    has_further_inputs = len(loss.inputs) > 2 or bool(loss.optional)  # for flags such as --negative and --var to name
    return names_predictions_or_labels or has_further_inputs


def _loss_of(command: Command) -> Loss | None:
    """Returns the record that says which inputs a command takes, or None for a tool such as diff."""
    if command.name == SCORECARD.name:
        return SCORECARD
    return losses.find(command.name or "") if losses.is_known(command.name or "") else None


def _operand_places(command: Command, words: list[_Word], piped: bool) -> dict[int, int]:
    """Maps the position of each flag that holds an input, as `--actual 1,0` does, to its place in `_OPERAND_FLAGS`."""
    flag_at = {at: words[at].flag for at in _positions_of_inputs(command, words, piped)}
    places = {at: _OPERAND_ORDER[flag] for at, flag in flag_at.items()}
    if any(word.flag == "--q" for word in words):  # as in KL(p ‖ q), where p is the true distribution
        places |= {at: _LABELS_PLACE for at, flag in flag_at.items() if flag == "--p"}
    return places


def _positions_of_inputs(command: Command, words: list[_Word], piped: bool) -> list[int]:
    """Returns the positions of the flags whose value is an input, as in `--pred 0.9,0.2`, and not a column's name."""
    loss = _loss_of(command)
    named = {at: word.value for at, word in enumerate(words) if word.value and _may_name_an_operand(command, word.flag)}
    if loss is None or not named:
        return []
    unnamed = [word.value or "" for word in words if not word.flag]
    has_every_input = len(named) + len(unnamed) >= len(loss.inputs)
    if has_every_input and _are_typed_inputs(list(named.values()), unnamed, piped):
        return list(named)
    # There may be a table, so each value must show by itself that it is no column.
    return [at for at, value in named.items() if _is_an_input(command, words[at].flag, value)]


def _is_an_input(command: Command, flag: str, value: str) -> bool:
    """Tells whether a flag's value is an input where there may also be a table, whose column it could name."""
    if value == "-":
        return True
    if _synonym(command, flag) in COLUMN_FLAGS:  # `--label y` is a column, even beside a file that is called y
        looks_like_a_path = "." in value or "/" in value
        return looks_like_a_path and os.path.exists(value)
    return os.path.exists(value) or is_typed_numbers(value)


def _are_typed_inputs(named: list[str], unnamed: list[str], piped: bool) -> bool:
    """Tells whether all the arguments are typed values, so that `named`, the flags' values, cannot be columns."""
    values = [*named, *unnamed]
    for value in values:
        is_one_name = "," not in value and not is_typed_numbers(value)  # of a column, as in `--label y`
        if is_one_name or os.path.exists(value):
            return False
    items = [item for value in values for item in _items(value)]
    if len(set(items)) < len(items):  # values repeat, as in cat,dog,cat, but no one names a column twice
        return True
    if not all(map(is_typed_numbers, values)):  # distinct names, as in `--pred lr,xgb`, are columns
        return False
    # Only distinct numbers are left. `--pred 3 --label 1` can be columns, but only of a table on standard input.
    reads_a_pipe = piped and not unnamed
    are_integers = all(re.fullmatch(r"-?\d+", item) for item in items)
    return not (reads_a_pipe and are_integers)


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
    """Returns --from probs for a command such as `ce --q 0.7,0.2,0.1 --p 1,0,0`, which means the textbook's formula."""
    predictions = [words[at].value or "" for at, place in places.items() if place == _FIRST]
    if own_name(command) not in ("ce", "kl") or not predictions or not _is_one_distribution(predictions[0]):
        return []
    typed_flags = [word.flag for word in words]
    real_flags = [_synonym(command, flag) or flag for flag in typed_flags]
    if any(flag in _SETTLE_THE_SCALE for flag in (*typed_flags, *real_flags)):
        return []
    has_a_reduction = any(flag.startswith("--reduction") for flag in real_flags)
    if own_name(command) == "kl" and not has_a_reduction:  # the textbook sums over the classes
        return ["--from", "probs", "--reduction", "sum"]
    return ["--from", "probs"]


def _is_one_distribution(typed: str) -> bool:
    """Tells whether an argument is a flat list of probabilities that sum to 1, such as [0.7, 0.2, 0.1]."""
    items = _items(typed.removeprefix("[").removesuffix("]"))
    if not all(map(is_a_number, items)):
        return False
    values = list(map(float, items))
    return min(values) >= 0 and math.isclose(sum(values), 1, abs_tol=_ROUNDING)
