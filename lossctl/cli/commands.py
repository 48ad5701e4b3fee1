"""The commands. Each imports what it needs only when it runs, so that help and completion stay quick."""

from __future__ import annotations

import os
import sys
from functools import partial
from typing import Any

from lossctl import losses
from lossctl.cli import terminal
from lossctl.cli.parsing import Command, Flag
from lossctl.core.diagnostics import failure
from lossctl.core.options import Option
from lossctl.losses.record import Loss

Operands = tuple[str, ...]
Given = dict[str, Any]


def _showing(name: str, kind: Any, text: str, *declarations: str, metavar: str = "") -> Flag:
    return Flag(Option(name, kind, text, metavar, group="Showing"), *declarations)


def _json_flag() -> Flag:
    return _showing("json", "flag", "Print one JSON object, on failure too.")


def _or_standard_input(operands: Operands, name: str) -> Operands:
    if not operands and (sys.stdin is None or sys.stdin.isatty()):
        raise failure("usage", f"give {name} a file or some values, or pipe them in; see lossctl {name} --help")
    return operands or ("-",)


def loss_command(loss: Loss) -> Command:
    from lossctl.losses.shape_rules import rule_text

    roles = [spec.role.upper() for spec in loss.inputs]
    usage = "[X]" if loss.is_filter else f"[{roles[0]} [{' '.join(roles[1:])}]]"
    summary = f"{loss.title[0].upper()}{loss.title[1:]}: {loss.steps}. {loss.use}\n\n{rule_text(loss)}\n\n"
    summary += "An operand is a file, - for standard input, or typed values."
    summary += "" if loss.is_filter else " One operand alone holds them all."
    flags = [
        *map(Flag, loss.all_options()),
        _showing("steps", "flag", "Show the table, in a pipe too."),
        _showing("quiet", "flag", "Print the bare result, on a terminal too.", "-q", "--quiet"),
        _json_flag(),
        _showing("output", "text", "Write the result to .npy, .csv or .json.", "-o", "--output", metavar="FILE"),
    ]
    return Command(loss.name, usage, summary, [f"{loss.name} {loss.example}"], flags, partial(_run_loss, loss))


def _run_loss(loss: Loss, operands: Operands, given: Given) -> int:
    from lossctl.request import Request

    steps, quiet, as_json, output = (given.pop(name, None) for name in ("steps", "quiet", "json", "output"))
    if quiet and (steps or as_json):
        raise failure("usage", f"-q and {'--steps' if steps else '--json'} ask for different output: give one")
    request = Request(loss, _or_standard_input(operands, loss.name), given)
    analysed = bool(request["worst"] or request["by"])
    table = not (quiet or as_json) and (steps or analysed or sys.stdout.isatty())

    from lossctl.commands.score import run
    from lossctl.engine.stream import Detail, RunOptions
    from lossctl.report import bare

    detail = Detail.SUMMARY if table or steps else Detail.ROWS if as_json and analysed else Detail.NUMBER
    run_options = RunOptions(detail, notes=bool(as_json))
    if output:
        from lossctl.report import files

        form = files.form_of(output, [*request.operands, *request.array_options().values()])
        with files.replacing(output) as file, terminal.progress() as progress:
            in_place = form == "npy" and file.readable() and not as_json
            result = run(request, run_options._replace(npy_file=file if in_place else None, progress=progress))
            file.writelines(bare.pieces(result, form))
    else:
        with terminal.progress() as progress:
            result = run(request, run_options._replace(progress=progress))
    if as_json:
        from lossctl.report.documents import of_result

        terminal.write_json(of_result(result, bool(steps)))
        return 0
    if table:
        terminal.show(result.__rich__())
    elif not output:
        terminal.write(bare.pieces(result))
    terminal.complain(result.diagnostics)
    return 0


def check_command() -> Command:
    main = {option.name for option in losses.MAIN[0].all_options()}
    options = {
        option.name: option
        for loss in losses.LOSSES[::-1]
        for option in loss.all_options()
        if option.group != "Showing"
    }
    shown = main & {"class_axis", "squeeze", "pred", "label", "on", "from_", "classes"}
    flags = [Flag(option._replace(hidden=name not in shown)) for name, option in options.items()]
    summary = (
        "Will these fit? Lines up shapes, or looks inside files and runs the value checks.\n\n"
        "An operand that is no file is a shape: 32x10, 32,10, '(32, 10)', 'torch.Size([32, 10])' or B,T,V. "
        "Without LOSS, it tries each. With predictions alone, it shows the labels that would fit. "
        "It takes the loss's own options too."
    )
    examples = ["check ce 32x10 32", "check ce B,T,V B,T --class-axis -1", "check 32x1 32"]
    return Command("check", "[LOSS] PRED [LABELS]", summary, examples, [*flags, _json_flag()], _run_check)


def _run_check(operands: Operands, given: Given) -> int:
    from lossctl.commands.check import check

    as_json, loss = given.pop("json", None), None
    if operands and _names_a_loss(operands[0], len(operands)):
        loss, operands = losses.find(operands[0]), operands[1:]
    checkup = check(loss, _or_standard_input(operands, "check"), given)
    if as_json:
        from lossctl.report.documents import of_checkup

        terminal.write_json(of_checkup(checkup))
    else:
        terminal.show(checkup.__rich__())
        terminal.complain(checkup.diagnostics, notes=True)
    return 0 if checkup.fits else 1


def _names_a_loss(word: str, operands: int) -> bool:
    """A mistyped loss would otherwise pass for the name of an axis."""
    from lossctl.core.words import suggestion

    if os.path.isfile(word) or "." in word.removeprefix("torch.").removeprefix("nn.").removeprefix("F."):
        return False
    if losses.is_known(word) or operands > 3:
        return True
    return (
        word.replace("-", "_").isidentifier()
        and len(word) > 1
        and bool(suggestion(word, (loss.name for loss in losses.LOSSES)))
    )


def compare_command() -> Command:
    from lossctl.losses.pairings import COMPARE, COMPARE_ONE_LOGIT

    options = {option.name: option for loss in (COMPARE, COMPARE_ONE_LOGIT) for option in loss.all_options()}
    summary = (
        "The same logits under each activation and loss: softmax with ce, sigmoid with bce, and each with mse.\n\n"
        "The labels are class indices, or 0 and 1 in the logits' shape."
    )
    flags = [*map(Flag, options.values()), _json_flag()]
    return Command(
        "compare",
        "PRED [LABELS]",
        summary,
        [f"compare {COMPARE.example}", "compare -8 1"],
        flags,
        _run_compare,
    )


def _run_compare(operands: Operands, given: Given) -> int:
    from lossctl.commands.compare import compare
    from lossctl.engine.stream import RunOptions

    as_json = given.pop("json", None)
    with terminal.progress() as progress:
        comparison = compare(_or_standard_input(operands, "compare"), given, RunOptions(progress=progress))
    if as_json:
        from lossctl.report.documents import of_comparison

        terminal.write_json(of_comparison(comparison))
    else:
        from lossctl.report.compare import comparison_page

        terminal.show(comparison_page(comparison))
        terminal.complain(comparison.result.diagnostics)
    return 0


def explain_command() -> Command:
    summary = "A loss's formula and shape rule, or a diagnostic's meaning. With no name, lists them all."
    command = Command(
        "explain",
        "[LOSS | CODE]",
        summary,
        ["explain ce", "explain softmax-twice"],
        [_json_flag()],
        _run_explain,
    )
    command.params[0]._custom_shell_complete = _complete_topics
    return command


def _complete_topics(context: Any, parameter: Any, start: str) -> list[str]:
    from lossctl.core.catalogue import CATALOGUE

    return [name for name in (*(loss.name for loss in losses.LOSSES), *CATALOGUE) if name.startswith(start)]


def _run_explain(operands: Operands, given: Given) -> int:
    from lossctl.core.catalogue import CATALOGUE
    from lossctl.report import explain

    if len(operands) > 1:
        raise failure("usage", "explain takes one loss or one code")
    facts: dict[str, Any] = {"losses": [loss.name for loss in losses.LOSSES], "codes": list(CATALOGUE)}
    page = explain.index_page()
    if operands and (code := operands[0].lower().replace("_", "-")) in CATALOGUE:
        facts = explain.facts_of_code(CATALOGUE[code])
        page = explain.facts_page(code, facts)
    elif operands:
        loss = losses.find(operands[0], tuple(CATALOGUE))
        facts = explain.facts_of_loss(loss)
        page = explain.facts_page(f"{loss.name}: {loss.title}", facts, explain.CHOOSING * (loss in losses.MAIN))
    terminal.write_json(facts) if given.get("json") else terminal.show(page)
    return 0


TOOLS = {"check": check_command, "compare": compare_command, "explain": explain_command}
