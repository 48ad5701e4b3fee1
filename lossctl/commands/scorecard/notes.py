"""Says what a scorecard took the values for and, where that is open, which command gives the other reading."""

from lossctl.bind.metrics import are_multi_hot
from lossctl.commands.scorecard.totals import CardTotals, task_of
from lossctl.core import messages
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Change, Diagnostic, note
from lossctl.core.roles import Role, Scale
from lossctl.core.scorecard import TaskKind
from lossctl.core.words import counted, quoted
from lossctl.engine.metrics.totals import class_name
from lossctl.engine.metrics.values import Scope, classes_of
from lossctl.engine.plan import Plan
from lossctl.request import Request


def what_the_labels_are(plan: Plan, totals: CardTotals) -> str:
    """Returns a few words for the heading, such as "0 or 1" or "7 classes"."""
    if task_of(plan) is TaskKind.REGRESSION:
        return "real values"
    classes = classes_of(plan, totals.confusion)
    if len(classes) != 2:
        return counted(len(classes), "class", "classes")
    return " or ".join(class_name(plan, key) for key in classes)


def notes_on(request: Request, plan: Plan, totals: CardTotals, scope: Scope | None) -> list[Diagnostic]:
    """Returns a note for each choice that the scorecard made unasked, such as the class that F1 is for."""
    is_regression = task_of(plan) is TaskKind.REGRESSION
    class_count = 0 if is_regression else len(classes_of(plan, totals.confusion))
    guessed_logits = plan.scale is Scale.LOGITS and request.options.from_ is None
    texts = [
        _what_whole_numbers_are(request, plan, class_count),
        "the predictions are taken for logits" if guessed_logits else None,
        None if scope is None else _what_f1_is_for(plan, scope, class_count),
    ]
    notes = [note(Code.COLUMNS, text) for text in texts if text]
    scores_each_label = not is_regression and not plan.loss.by_class
    if scores_each_label and are_multi_hot(plan.operands[Role.LABELS].sample):
        message = "each of a row's labels counts on its own; the commands accuracy, f1 and auc go by rows and classes"
        notes.append(note(Code.COLUMNS, message)._replace(is_shown_in_pipes=True))
    return notes


def _what_whole_numbers_are(request: Request, plan: Plan, class_count: int) -> str | None:
    """Says whether whole numbers, such as ratings from 1 to 5, were taken for classes or for amounts."""
    task = task_of(plan)
    could_be_amounts = class_count > 2 and not plan.classes.vocabulary  # unlike yes and no, or names
    if task is TaskKind.CLASSES and could_be_amounts:
        return f"the whole numbers are taken for classes; as amounts, use {_command_with_loss(request, 'rmse')}"
    if task is TaskKind.REGRESSION and _holds_integers(plan, Role.PRED) and _holds_integers(plan, Role.LABELS):
        return f"the whole numbers are taken for amounts; as classes, use {_command_with_loss(request, 'accuracy')}"
    return None


def _what_f1_is_for(plan: Plan, scope: Scope, class_count: int) -> str | None:
    """Says which class F1 is for. It returns None if the user chose that class, or if it is the usual label 1."""
    if class_count > 2 and scope.positive is None:
        return "f1 is the mean over the classes"
    if class_count != 2:  # there is only one class, or there are many and --positive has named one
        return None
    if scope.positive is None:
        return "f1 is the mean over the two classes; --positive takes it for one"
    if plan.options.positive:
        return None
    positive_name = class_name(plan, scope.positive)
    return None if positive_name == "1" else f"f1 is for the class {quoted(positive_name)}"


def _holds_integers(plan: Plan, role: Role) -> bool:
    return not (plan.operands[role].sample % 1 > 0).any()


def _command_with_loss(request: Request, loss: str) -> str:
    changed = request.changed(Change(loss=loss))
    args = changed.args()
    return messages.command(args) if args else changed.call("compute")
