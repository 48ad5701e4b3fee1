"""Opens a request's operands."""

from lossctl.core.codes import Code
from lossctl.core.diagnostics import error
from lossctl.core.errors import NoLabels, failure
from lossctl.core.options import Side
from lossctl.core.roles import Role
from lossctl.core.words import counted, quoted
from lossctl.read import names
from lossctl.read.class_names import class_names
from lossctl.read.container import Arrays, Container
from lossctl.read.opening import open_operand
from lossctl.read.options import ReadOptions
from lossctl.read.source import Sources
from lossctl.request import Request

# The classes only help to tell a header from a label, so their number is capped to keep opening quick.
_MOST_GIVEN_CLASSES = 5000
_MOST_CLASS_COLUMNS = 1000


def read_options(request: Request, role: Role | None) -> ReadOptions:
    """Returns the options for reading the operand of that role."""
    side = {Role.PRED: Side.PRED, Role.LABELS: Side.LABEL}.get(role) if role else None
    return ReadOptions.of(request.options, side, len(request.operands) > 1)._replace(is_part=request.is_part)


def open_containers(request: Request, sources: Sources) -> dict[Role, Container]:
    """Opens the container of each of the loss's inputs. A single operand is the container of them all."""
    _require_usable_operands(request)
    roles = [spec.role for spec in request.loss.inputs]
    containers = _open_each(request, roles, sources)
    pred = containers[Role.PRED]
    if len(containers) < len(roles) and len(pred.fields) == 1:
        pred = containers[Role.PRED] = _as_all_inputs(request, pred, roles)
    return {role: containers.get(role, pred) for role in roles}


def _usage(request: Request) -> str:
    """Returns the loss's operands as a usage line has them, such as PRED LABELS."""
    usage = " ".join(spec.role.upper() for spec in request.loss.inputs)
    if request.loss.optional:
        usage += f" [{' '.join(spec.role.upper() for spec in request.loss.optional)}]"
    return usage


def _require_usable_operands(request: Request) -> None:
    """Stops if the loss cannot take that many operands, or if several are to come from standard input."""
    loss = request.loss
    if len(request.operands) not in (1, len(loss.inputs), len(loss.inputs) + len(loss.optional)):
        takes = "one file, or one list such as 2,1,0"
        if len(loss.inputs) > 1:
            takes = f"{_usage(request)}, or one file that holds them all"
        given = counted(len(request.operands), "input")
        raise failure(Code.USAGE, f"{loss.name} takes {takes}, but it was given {given}")
    if sum(isinstance(spec, str) and spec == "-" for spec in (*request.operands, *request.weights().values())) > 1:
        raise failure(Code.USAGE, "only one input can come from standard input")


def _open_each(request: Request, roles: list[Role], sources: Sources) -> dict[Role, Container]:
    """Opens the operands in order. Each is told the classes known so far, so that it takes none for a header."""
    containers: dict[Role, Container] = {}
    classes = [*class_names(request.options.classes).names[:_MOST_GIVEN_CLASSES], request.options.positive or ""]
    for role, spec in zip(roles, request.operands):
        containers[role] = open_operand(spec, role.value, sources, read_options(request, role), classes)
        if role is Role.PRED and len(request.operands) > 1:
            classes += _classes_in_header(containers[role])
    return containers


def _classes_in_header(predictions: Container) -> list[str]:
    """Returns the classes that the columns of scores are named after, as cat and dog for p_cat and p_dog."""
    if not predictions.named or len(predictions.names) > _MOST_CLASS_COLUMNS:
        return []
    scores = [field.name for field in predictions.fields if field.kind == "decimal"]
    return [name for name in names.class_names(scores) if not names.is_known_column_name(name)]


def _as_all_inputs(request: Request, only: Container, roles: list[Role]) -> Container:
    """Returns a lone operand with one field as the container of all the inputs, or stops because it lacks some."""
    if len(only.batches) == len(roles):  # a saved (predictions, labels) was read as a list of two batches
        arrays = [(str(column), open_batch().members[0]) for column, open_batch in enumerate(only.batches)]
        return Arrays(only.name, arrays)
    if log_probs_column(request, only) is None:
        missing = " and ".join(roles[1:])
        message = f"{request.loss.name} needs {missing} too, and {only.name} holds only one array"
        if only.is_table and only.fields[0].kind == "text":
            first = only.fields[0].sample[0]
            message += f" of text, such as {quoted(first)}" + (" (are whole lines in quotes?)" if "," in first else "")
        raise NoLabels(error(Code.USAGE, f"{message}: lossctl {request.loss.name} {_usage(request)}"))
    return only


def log_probs_column(request: Request, container: Container) -> str | None:
    """Returns the name of a column such as token_logprobs, if the loss can score that with no labels."""
    if not request.loss.of_log_probs or len(request.operands) > 1 or request.options.label is not None:
        return None
    columns = [name for name in container.names if names.are_token_log_probs(name)]
    return columns[0] if len(columns) == 1 and request.options.pred in (None, columns[0]) else None
