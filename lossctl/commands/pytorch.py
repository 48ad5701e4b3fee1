"""A request as one line of PyTorch."""

from __future__ import annotations

from lossctl.core.arrays import Shape
from lossctl.core.words import plain
from lossctl.losses.shape_rules import Fit
from lossctl.read.cells import label_number, split_names
from lossctl.request import Request

_NOT_KEYWORDS = ("from_", "temperature", "clip", "normalize")


def line_for(request: Request, original: Request, fit: Fit | None, stated: dict[str, Shape]) -> str | None:
    """None where PyTorch has no one line for it. Without `fit`, the shapes are not known."""
    loss = request.loss
    inexpressible = request["sample_weight"] is not None or len(request["ignore_index"] or ()) > len(loss.ignores)
    if inexpressible or request["skip_missing"] or (loss.reduction is None and not loss.is_filter):
        return None
    if (fit is None and (request["squeeze"] or request["shift"])) or (request["clip"] and request.holds != "probs"):
        return None
    names = {spec.role: loss.variable(spec, request.holds) for spec in loss.inputs}
    for role, shape in stated.items():
        if fit and role in names and request["squeeze"]:
            names[role] += _squeezes(shape, fit.read_as[role])
    if loss.is_filter:
        axis = f", dim={request['class_axis'] or fit.axis if fit else 1}" if loss.axis else ""
        return f"{loss.pytorch}({_predictions(request, names['pred'], fit)}{axis})"
    indexed = fit.indexed if fit else loss.takes_indices
    pred = names["pred"]
    names["pred"] = _predictions(request, pred, fit)
    if "labels" in names:
        labels = _labels(
            request,
            names["labels"],
            pred.partition(".")[0],
            fit,
            indexed,
            _needs_cast(request, original, indexed),
        )
        if labels is None:
            return None
        names["labels"] = labels
    return _call(request, original, names, fit, indexed) + " / math.log(2)" * bool(request["bits"])


def _needs_cast(request: Request, original: Request, indexed: bool) -> bool:
    """Class indices are integers, and all other labels are floats."""
    return request.loss is not original.loss and indexed != original.loss.takes_indices


def _squeezes(shape: Shape, target: Shape) -> str:
    """Always by axis: a bare squeeze() would also drop a batch of one."""
    wanted, dropped = list(target), []
    for axis, size in enumerate(shape):
        if wanted[:1] == [size]:
            wanted.pop(0)
        else:
            dropped.append(axis)
    return "".join(f".squeeze({axis})" for axis in reversed(dropped))


def _laid_out(request: Request, name: str, fit: Fit | None, part: str) -> str:
    """With the classes on axis 1, and shifted."""
    axis = request["class_axis"]
    if fit and axis is not None and axis >= 0:
        axis = fit.axis
    if axis is not None and not request.loss.is_filter and not (fit and fit.axis == min(1, len(fit.shape) - 1)):
        name += f".movedim({axis}, 1)"
    if request["shift"] and fit:
        name += f"[..., {part}]" if len(fit.shape) > 2 else f"[{part}]"
    return name


def _predictions(request: Request, name: str, fit: Fit | None) -> str:
    name = _laid_out(request, name, fit, ":-1")
    if request["normalize"]:
        name = f"F.normalize({name}, p=1, dim={_class_dim(fit)})"
    if eps := request["clip"]:
        name += f".clamp({eps:g}, 1 - {eps:g})"
    return f"{name} / {request['temperature']:g}" if request["temperature"] not in (None, 1) else name


def _class_dim(fit: Fit | None) -> int:
    return 0 if fit and len(fit.shape) == 1 else 1


def _labels(request: Request, name: str, pred: str, fit: Fit | None, indexed: bool, cast: bool) -> str | None:
    if request["positive"] is not None:
        value = label_number(request["positive"])
        if value is None:
            return None
        if request.loss.label_pair == (0, 1):
            return f"({name} == {plain(value)}).type_as({pred})"
        return f"torch.where({name} == {plain(value)}, 1.0, -1.0)"
    if not indexed:
        return _laid_out(request, name, fit, "1:") + f".type_as({pred})" * cast
    name += ("[..., 1:]" if fit and len(fit.shape) > 2 else "[1:]") * bool(request["shift"]) + ".long()" * cast
    if request["classes"] is not None:
        numbers = [label_number(text) for text in split_names(request["classes"])]
        known = [number for number in numbers if number is not None]
        if len(known) < len(numbers) or known != sorted(known) or "ignore_index" in request.given:
            return None
        return f"torch.bucketize({name}, torch.tensor([{', '.join(map(plain, known))}]))"
    if request["one_based"]:
        return (
            f"{name} - 1"
            if "ignore_index" not in request.given
            else f"torch.where({name} == {request['ignore_index'][0]}, -100, {name} - 1)"
        )
    return name


def _call(request: Request, original: Request, names: dict[str, str], fit: Fit | None, indexed: bool) -> str:
    loss, function = request.loss, request.loss.pytorch
    keywords = {}
    for spec in loss.weights:
        if spec.role in request.given:
            reshaped = fit and request[spec.role] is not original.given.get(spec.role)
            keywords[spec.role] = f"{spec.role}.view{fit.read_as[spec.role]}" if fit and reshaped else spec.role
    for option in loss.options:
        if option.name in request.given and option.name not in _NOT_KEYWORDS:
            keywords[option.name] = repr(request[option.name])
    if "ignore_index" in request.given and not request["one_based"]:
        keywords["ignore_index"] = str(request["ignore_index"][0])
    if request["from_"] in ("probs", "log-probs"):
        logs = names["pred"] + ".log()" * (request["from_"] == "probs")
        if not indexed and not keywords:
            product = (
                f"torch.xlogy({names['labels']}, {names['pred']})"
                if logs != names["pred"]
                else f"({names['labels']} * {logs})"
            )
            reduced = "" if request["reduction"] == "none" else f".{request['reduction']}()"
            return f"-{product}.sum({_class_dim(fit)}){reduced}"
        names["pred"] = logs
        function = "F.nll_loss" if indexed and not request["label_smoothing"] else function
    if "reduction" in request.given or not function.startswith("F."):
        keywords["reduction"] = f'"{request["reduction"]}"'
    return f"{function}({', '.join([*names.values(), *(f'{key}={value}' for key, value in keywords.items())])})"
