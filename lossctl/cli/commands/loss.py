"""The command of each loss and filter, which is built from its record."""

from __future__ import annotations

import os
import re
import sys
from functools import partial
from typing import TYPE_CHECKING

from lossctl.cli import terminal
from lossctl.cli.commands import JSON, OUTPUT, QUIET, STEPS, or_standard_input
from lossctl.cli.invocation import Invocation, is_a_number
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, note
from lossctl.core.errors import LossError, failure
from lossctl.core.options import Options
from lossctl.core.words import capitalized
from lossctl.losses.record import Loss

if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Literal

    from lossctl.cli.parsing import Command
    from lossctl.core.result import Result
    from lossctl.engine.gather import RunOptions
    from lossctl.pipeline.evaluate import Evaluation
    from lossctl.report.bare import OutputFormat
    from lossctl.request import Request

    _FileForm = OutputFormat | Literal["page"]

_PAGE_SUFFIXES = (".svg", ".html", ".md")


def command(loss: Loss) -> Command:
    from lossctl.cli.parsing import Command, Flag

    flags = [*map(Flag, loss.all_options()), Flag(STEPS), Flag(QUIET, "-q"), Flag(JSON), Flag(OUTPUT, "-o", paths=True)]
    examples = [f"{loss.name} {loss.example}"]
    return Command(loss.name, _usage(loss), partial(_summary, loss), examples, flags, partial(run_loss, loss))


def _usage(loss: Loss) -> str:
    """Returns the operands as help shows them, such as [PRED [LABELS]]."""
    if loss.is_filter:
        return "[X]"
    first, *rest = (spec.role.upper() for spec in loss.inputs)
    if loss.optional:
        optional = " ".join(spec.role.upper() for spec in loss.optional)
        rest.append(f"[{optional}]")
    return f"[{first} [{' '.join(rest)}]]"


def _summary(loss: Loss) -> str:
    """Returns the paragraphs at the top of a loss's help."""
    from lossctl.losses.shape_words import rule_text

    operands = "Each input is a file, typed values, or - for standard input."
    if not loss.is_filter:
        operands += " One file may also hold all the inputs."
    operands += " Several files, a folder or a quoted glob count as one input."
    return f"{capitalized(loss.title)}: {loss.steps}. {loss.use}\n\n{rule_text(loss)}\n\n{operands}"


def run_loss(loss: Loss, call: Invocation) -> int:
    """Runs the loss. If `--pred 3 --label 1` finds no table on standard input, the error suggests plain `3 1`."""
    try:
        return _run(loss, call)
    except LossError as error:
        pipe_was_unreadable = not call.operands and error.cause.code is Code.UNREADABLE
        if not pipe_was_unreadable:
            raise
        from lossctl.cli.guesses import operands_behind_flags

        remedy = operands_behind_flags(command(loss), call.args)
        if remedy is None:
            raise
        message = f"the numbers after --pred and --label were taken for columns of the pipe, but {error.cause.message}"
        fixes = (*error.cause.fixes, _with_value(remedy, loss, call))
        raise LossError(error.cause._replace(message=message, fixes=fixes)) from None


def _with_value(remedy: Fix, loss: Loss, call: Invocation) -> Fix:
    """Computes the loss with the values of --pred and --label as operands, and adds it to the fix if that works."""
    from lossctl.pipeline.fixes import attempt_with
    from lossctl.pipeline.reruns import Reruns
    from lossctl.read.source import Sources
    from lossctl.request import Request

    given = {option.name: call.given[option.name] for option in loss.all_options() if option.name in call.given}
    operands = tuple(given.pop(option.name) for option in (Options.pred, Options.label) if option.name in given)
    with Sources() as sources:
        attempt = attempt_with(Reruns(sources))
        try:
            outcome = attempt(Request.of(loss, operands, given))
        except LossError:
            return remedy
    return remedy._replace(value=outcome.value)


def _run(loss: Loss, call: Invocation) -> int:
    """Computes the loss, and prints it as JSON, as a table or as a bare result."""
    from lossctl.commands.score import score_models
    from lossctl.engine.gather import Detail, RunOptions

    steps, quiet, as_json, output = call.take(STEPS), call.take(QUIET), call.take(JSON), call.take(OUTPUT)
    if quiet and (steps or as_json):
        raise failure(Code.USAGE, f"-q and {'--steps' if steps else '--json'} contradict each other; give only one")
    request = _request(loss, call, output)
    breaks_down = bool(request.options.worst or request.options.by)
    wants_a_table = steps or breaks_down or sys.stdout.isatty()
    as_table = wants_a_table and not quiet and not as_json

    # Detail costs time, so the pass gathers only what will be shown.
    if as_table or steps or _is_a_page(output):
        detail = Detail.SUMMARY
    elif as_json and breaks_down:
        detail = Detail.ROWS
    else:
        detail = Detail.NUMBER
    with terminal.progress() as progress:
        run = RunOptions(detail, notes=as_json, progress=progress)
        evaluations = _score_into_file(request, run, output, as_json) if output else score_models(request, run)

    if len(evaluations) > 1:
        _print_models(evaluations, as_json, as_table, steps, is_written=bool(output))
    else:
        result = evaluations[0].result
        notes = _notes_on_dice(request, result)
        if not call.names_operands:  # flags such as --actual leave no doubt about the order
            notes += _notes_on_order(request, result)
        _print_result(result, notes, as_json, as_table, steps, is_written=bool(output))
    return 0


def _request(loss: Loss, call: Invocation, output: str | None) -> Request:
    """Builds the request from the operands, and from the options that the command has not taken for itself."""
    from lossctl.request import Request

    operands = or_standard_input(call.operands, loss.name)
    if loss.is_filter and all(is_a_number(operand) and not os.path.exists(operand) for operand in operands):
        operands = (",".join(operands),)  # a filter has one input, so `softmax 2 1 0.1` is one list
    request = Request.of(loss, operands, call.given)
    if request.options.grad and not output:
        _require_no_gradient_file(operands[-1])
    return request


def _print_result(
    result: Result, notes: list[Diagnostic], as_json: bool, as_table: bool, steps: bool, is_written: bool
) -> None:
    """Prints one model's result with its diagnostics. A bare result that -o has written is not printed again."""
    diagnostics = [*result.diagnostics, *notes]
    if as_json:
        from lossctl.report.documents import of_result

        terminal.write_json(of_result(result._replace(diagnostics=diagnostics), steps))
    elif as_table:
        from lossctl.report.page import answer_page, working_page

        terminal.show(working_page(result))  # this has the result's own notes, but not the further `notes`
        terminal.print_diagnostics(result.diagnostics, after_a_page=True)
        terminal.print_diagnostics(notes, with_notes=True, after_a_page=True)
        terminal.show(answer_page(result))
    else:
        if not is_written:
            _print_bare(result)
        terminal.print_beside_bare_output(diagnostics)


def _notes_on_dice(request: Request, result: Result) -> list[Diagnostic]:
    """Says that `dice` gives the loss, since papers use that word for the score. DiceLoss leaves no doubt."""
    if request.loss.name.lower() != "dice" or result.number is None:
        return []
    if request.options.has(Options.reduction):  # the result may be a sum, and 1 minus a sum is no score
        return []
    message = f"this is the dice loss, so lower is better; the soft Dice score is 1 minus it, {1 - result.number:.4f}"
    return [note(Code.USAGE, message)._replace(is_shown_in_pipes=True)]


def _notes_on_order(request: Request, result: Result) -> list[Diagnostic]:
    """Says which of two typed lists was taken for the labels, if scikit-learn's order would give another number."""
    are_typed = all("," in str(operand) and not os.path.exists(str(operand)) for operand in request.operands)
    are_two_typed_lists = are_typed and len(request.operands) == 2
    if not are_two_typed_lists or not request.loss.follows_sklearn or result.number is None:
        return []
    from lossctl.cli.typed_order import note_on_order

    about_order = note_on_order(request, result.number)
    return [about_order] if about_order else []


def _print_bare(result: Result) -> None:
    """Prints the result at full precision. One number needs none of the code that writes arrays."""
    if result.values is None and result.gradient is None:
        number = result.number or 0.0  # this turns -0.0 into 0.0
        terminal.write([f"{number!r}\n".encode()])
        return
    from lossctl.report import bare

    terminal.write(bare.pieces(result))


def _print_models(evaluations: list[Evaluation], as_json: bool, as_table: bool, steps: bool, is_written: bool) -> None:
    """Prints a line for each of several models. --steps and --worst add each model's own table."""
    from lossctl.commands.side_by_side import side_by_side

    card, options = side_by_side(evaluations), evaluations[0].plan.options
    if as_json:
        from lossctl.report.documents import of_models

        terminal.write_json(of_models(card, [evaluation.result for evaluation in evaluations], steps))
        return
    if as_table:
        from lossctl.report.scorecard import scorecard_page, steps_page

        terminal.show(scorecard_page(card, options.digits))
        if steps or options.worst or options.rows:
            for model, evaluation in zip(card.models, evaluations):
                terminal.show(steps_page(model, evaluation.result))
        terminal.print_diagnostics(card.diagnostics)
        return
    if not is_written:
        from lossctl.report import bare

        terminal.write([bare.model_lines(card)])
    terminal.print_beside_bare_output(card.diagnostics)


def _require_no_gradient_file(operand: str) -> None:
    """Refuses `--grad grad.npy`, where the file is meant for the output but would be read as an operand."""
    if re.fullmatch(r"(?i)[^*?[]*grad[\w-]*\.(npy|csv|json)", operand) and not os.path.exists(operand):
        raise failure(Code.USAGE, f"there is no file {operand}; to write the gradient there, use --grad -o {operand}")


def _is_a_page(output: str | None) -> bool:
    """Tells whether -o asks for the step table, and not for the bare result."""
    return output is not None and output.lower().endswith(_PAGE_SUFFIXES)


def _score_into_file(request: Request, run: RunOptions, path: str, as_json: bool) -> list[Evaluation]:
    """Computes the result and writes it to the file that -o names. A failed run leaves an old file as it was."""
    from lossctl.commands.score import score_models
    from lossctl.report import files

    files.require_no_input(path, request)
    form: _FileForm = "page" if _is_a_page(path) else files.form_of(path)
    with files.replacing(path) as file:
        # The pass can write each block straight to its place, unless the file is a pipe or --json needs the values.
        is_a_regular_file = file.readable()  # `replacing` opens a pipe or a device for writing only
        if form == "npy" and is_a_regular_file and not as_json:
            run = run._replace(npy_file=file)
        evaluations = score_models(request, run, several=form != "npy")  # an NPY file has room for one model
        file.writelines(_file_contents(evaluations, form, path, request.options.digits))
    return evaluations


def _file_contents(
    evaluations: list[Evaluation], form: _FileForm, path: str, digits: int
) -> Iterable[bytes | memoryview]:
    """Returns the bytes for -o, in pieces: one model's result, or several models side by side."""
    from lossctl.commands.side_by_side import side_by_side
    from lossctl.report import bare, files
    from lossctl.report.documents import encode, of_models

    results = [evaluation.result for evaluation in evaluations]
    if len(results) == 1:
        return [files.page_of(results[0], path)] if form == "page" else bare.pieces(results[0], form)
    card = side_by_side(evaluations)
    if form == "page":
        return [files.page_of(card, path, digits)]
    if form == "json":
        return encode(of_models(card, results, steps=False))
    return [bare.model_lines(card)]
