"""`explain`, and the reference in the docs. Both come from the registry and the catalogue."""

from collections.abc import Iterator
from itertools import groupby

from rich.text import Text

from lossctl.core.catalogue import CATALOGUE, Entry
from lossctl.losses import LOSSES
from lossctl.losses.filters import FILTERS
from lossctl.losses.record import Loss
from lossctl.losses.shape_words import rule_text
from lossctl.report.console import Cell, Page, grid, prose, text

CHOOSING = "One right class: softmax and ce. Independent labels: sigmoid and bce. Real values: mse."
WORDS = {
    "logit": "A model's raw score, before any softmax or sigmoid: any number. ce and bce-logits take them.",
    "prob": "From 0 to 1: what a softmax or a sigmoid makes of logits. logloss, brier and bce take them.",
    "log-prob": "The log of a probability, so 0 or less. nll, kl and ctc take them.",
    "pick": "Of a row's logs, take the one of the true class. The table marks it with ▸.",
    "negate": "The log of a probability is 0 or less. The minus sign makes it a loss, which is 0 at best.",
    "label": "The true answer for a row: a class index from 0, a class name, one value a class, or a number.",
    "one-hot": "A label as one value a class: 1 for the true class, and 0 for the others.",
    "reduction": "How the rows' losses become one number: their mean or their sum. With none, they stay as they are.",
    "temperature": "What the logits are divided by. Above 1 the model is less sure, and below 1 surer.",
}
_LEVELS = {"stop": "error from 4 rows up, and a warning below"}


def facts_of_loss(loss: Loss) -> dict[str, str]:
    own = [option.flag for option in loss.own_options()]
    facts = {
        "formula": loss.formula,
        "steps": loss.steps,
        "shapes": rule_text(loss),
        "use for": loss.use,
        "options": ", ".join(own),
        "PyTorch": loss.pytorch or "",
        "example": f"lossctl {loss.name} {loss.example}",
    }
    return {name: fact for name, fact in facts.items() if fact}


def facts_of_code(entry: Entry) -> dict[str, str]:
    facts = {"level": _LEVELS.get(entry.level, entry.level), "when": entry.rule, "why": entry.why}
    facts |= {name: f"lossctl {args}" for name, args in (("wrong", entry.wrong), ("right", entry.right)) if args}
    return {name: fact for name, fact in facts.items() if fact}


def facts_page(title: str, facts: dict[str, str], closing: str = "") -> Page:
    def lay_out(width: int) -> Iterator[Cell]:
        yield text(title, "bold")
        for name, fact in facts.items():
            runnable = fact.startswith("lossctl ")
            first, *rest = [text(" " * 11 + fact, "green4")] if runnable else prose(fact, width, "", " " * 11)
            yield from [text(f"  {name:<9}", "dim") + first[11:], *rest]
        yield from [Text(), *prose(closing, width)] if closing else []

    return Page(lay_out)


def index_page() -> Page:
    def lay_out(width: int) -> Iterator[Cell]:
        for task, losses in groupby(LOSSES + FILTERS, lambda loss: loss.family.value):
            yield text(task, "bold")
            yield from grid([[text(loss.name.ljust(22), "green4"), loss.title] for loss in losses], "<<", indent="  ")
        yield from [
            Text(),
            text("Diagnostics", "bold"),
            *prose(", ".join(CATALOGUE), width, "", "  "),
            Text(),
        ]
        yield from prose(f"{CHOOSING} For more, name one: lossctl explain ce", width)

    return Page(lay_out)
