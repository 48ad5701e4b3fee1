"""`explain`, and the reference in the docs. Both come from the registry and the catalogue."""

from collections.abc import Collection, Iterator
from itertools import groupby
from typing import NamedTuple

from rich.text import Text

from lossctl.core.catalogue import CATALOGUE, Entry
from lossctl.core.codes import Code
from lossctl.losses import find
from lossctl.losses.listing import LISTED, MAIN
from lossctl.losses.record import Loss
from lossctl.losses.shape_words import rule_text
from lossctl.report.console import Cell, Page, grid, prose, text

CHOOSING = "One right class: softmax and ce. Independent labels: sigmoid and bce. Real values: mse."
WORDS = {
    "logit": "A model's raw score, before any softmax or sigmoid: any number. ce and bce-logits take them.",
    "prob": "From 0 to 1: what a softmax or a sigmoid makes of logits. logloss, brier and bce take them.",
    "log-prob": "The log of a probability, so 0 or less. nll, kl and ctc take them.",
    "pick": "From a row's log-probabilities, take the one of the true class. The table marks it with ▸.",
    "negate": "The log of a probability is 0 or less. The minus sign makes it a loss, which is 0 at best.",
    "label": "The true answer for a row: a class index from 0, a class name, one value per class, or a number.",
    "one-hot": "A label written as one value per class: 1 for the true class, and 0 for the others.",
    "reduction": "How the rows' losses become one number: their mean or their sum. With none, they stay as they are.",
    "temperature": "What the logits are divided by. Above 1 the model is less sure, and below 1 surer.",
}
_LEVELS = {"stop": "error, or only a warning on fewer than 4 rows"}
_NAME_WIDTH = 22  # in the list of losses, so that the titles of all families line up
_MARGIN = 11  # the column at which a fact starts


class Topic(NamedTuple):
    """What `explain` says about a loss, a code or a word."""

    title: str
    facts: dict[str, str]  # by their headings, which are also the keys in JSON
    commands: Collection[str] = ()  # the facts that can be pasted into a shell, and so are never wrapped
    closing: str = ""


def find_topic(name: str) -> Topic:
    """Returns the topic of that name, or raises an error that suggests the nearest one."""
    code = name.lower().replace("_", "-")
    if code in list(Code):
        return Topic(code, facts_of_code(CATALOGUE[Code(code)]), commands=("wrong", "right"))
    word = name.lower().removesuffix("s")
    if word in WORDS:
        return Topic(name, {"means": WORDS[word]})
    loss = find(name, (*Code, *WORDS))
    closing = CHOOSING if loss in MAIN else ""
    return Topic(f"{loss.name}: {loss.title}", facts_of_loss(loss), ("example",), closing)


def facts_of_loss(loss: Loss) -> dict[str, str]:
    """Returns what there is to say about a loss, by heading."""
    facts = {
        "formula": loss.formula,
        "steps": loss.steps,
        "shapes": rule_text(loss),
        "use for": loss.use,
        "options": ", ".join(option.flag for option in loss.own_options()),
        "PyTorch": loss.pytorch or "",
        "example": f"lossctl {loss.name} {loss.example}",
    }
    return {heading: fact for heading, fact in facts.items() if fact}


def facts_of_code(entry: Entry) -> dict[str, str]:
    """Returns what there is to say about a diagnostic, by heading."""
    facts = {"level": _LEVELS.get(entry.level, entry.level), "when": entry.rule}
    if entry.why:
        facts["why"] = entry.why
    if entry.wrong:
        facts["wrong"] = f"lossctl {entry.wrong}"
    if entry.right:
        facts["right"] = f"lossctl {entry.right}"
    return facts


def topic_page(topic: Topic) -> Page:
    """Lays out a topic: its title, and each fact beside its heading."""

    def lay_out(width: int) -> Iterator[Cell]:
        yield text(topic.title, "bold")
        indent = " " * _MARGIN
        for heading, fact in topic.facts.items():
            lines = [text(indent + fact, "green4")] if heading in topic.commands else prose(fact, width, indent=indent)
            yield text(f"  {heading}".ljust(_MARGIN), "dim") + lines[0][_MARGIN:]  # the heading replaces the indent
            yield from lines[1:]
        if topic.closing:
            yield Text()
            yield from prose(topic.closing, width)

    return Page(lay_out)


def index_page() -> Page:
    """Lays out the list of all losses, by family, and of all diagnostics."""

    def lay_out(width: int) -> Iterator[Cell]:
        for family, losses in groupby(LISTED, lambda loss: loss.family.value):
            yield text(family, "bold")
            rows: list[list[Cell]] = [[text(loss.name.ljust(_NAME_WIDTH), "green4"), loss.title] for loss in losses]
            yield from grid(rows, align="<<", indent="  ")
        yield Text()
        yield text("Diagnostics", "bold")
        yield from prose(", ".join(CATALOGUE), width, indent="  ")
        yield Text()
        yield from prose(f"{CHOOSING} For more, name one: lossctl explain ce", width)

    return Page(lay_out)
