"""Whether a choice of columns is what it seems."""

from __future__ import annotations

from lossctl.bind.candidates import Choice, Chosen, Survey, is_hard
from lossctl.core.diagnostics import Diagnostic, Findings, Fix, failure, fix, overridable_error, warning
from lossctl.core.words import listed, quoted
from lossctl.read import names
from lossctl.read.cells import label_number, loose, split_names
from lossctl.request import Request


def check_choice(first: Survey, second: Survey, chosen: Chosen, request: Request, findings: Findings) -> None:
    check_plain_columns(first, chosen.pred, request, "pred", findings)
    if first is not second:
        check_plain_columns(second, chosen.labels, request, "label", findings)
    if first.container.named:
        findings.add(_column_order(first, second, chosen, request))
        findings.add(_contradicted_classes(first, chosen, request))
    if first.container.named and request.loss.label_pair and len(chosen.pred) == 1:
        findings.add(_top_confidence(first, chosen, request) or _negative_column(first, second, chosen, request))


def check_plain_columns(survey: Survey, choice: Choice, request: Request, option: str, findings: Findings) -> None:
    """Without a header, only the values can tell that a column is an index, or has been left out by mistake."""
    container = survey.container
    if request[option] is not None or not container.is_table or len(choice) < 2:
        return
    between = [field for field in survey.fields[min(choice) : max(choice)] if field.kind == "text"]
    if between and not container.named:
        message = f"{container.name}: column {between[0].name} holds text such as {quoted(between[0].sample[0])}"
        raise failure("ambiguous-columns", f"{message} among the numbers; choose the columns with --{option}")
    counter = list(survey.fields[0].sample)
    counts = choice[0] == 0 and len(counter) >= 4 and counter[0] in (0, 1)
    if container.named or not counts or counter != [counter[0] + step for step in range(len(counter))]:
        return
    if option == "label" or any(survey.fields[position].kind == "decimal" for position in choice[1:]):
        last = container.names[choice[-1]] if choice[-1] + 1 < len(container.names) else ""
        rest = f"2:{last}" if choice == tuple(range(len(choice))) else container.selector(choice[1:])
        findings.add(
            overridable_error(
                "ambiguous-columns",
                f"{container.name}: the first column counts the rows, so it may be an index and not data",
                fix("leave the index out", None, **{option: rest}),
                fix("it is data", None, **{option: container.selector(choice)}),
            )
        )


def _column_order(first: Survey, second: Survey, chosen: Chosen, request: Request) -> Diagnostic | None:
    if not second.container.named or request["label"] is not None or len(chosen.labels) < 2:
        return None
    ours, theirs = first.classes(chosen.pred), second.classes(chosen.labels)
    places = {loose(name): place for place, name in enumerate(theirs)}
    shared = {place: places[loose(name)] for place, name in enumerate(ours) if loose(name) in places}
    renumbered = len(shared) < len(ours) and all(map(str.isdecimal, ours + theirs))  # p1, p2 beside y0, y1
    if all(here == there for here, there in shared.items()) or renumbered or len(places) < len(theirs):
        return None
    label = second.container.selector([chosen.labels[place] for place in shared.values()])
    remedy = fix("read the labels in the predictions' order", label=label)
    if len(shared) < max(len(ours), len(theirs)):
        pred = first.container.selector([chosen.pred[place] for place in shared])
        remedy = fix("score only the columns that both have", pred=pred, label=label)
    orders = f"{listed(ours)} in {first.container.name}, but {listed(theirs)} in {second.container.name}"
    return overridable_error("column-order", f"the columns stand in different orders: {orders}", remedy)


def _contradicted_classes(survey: Survey, chosen: Chosen, request: Request) -> Diagnostic | None:
    own, told = survey.classes(chosen.pred), split_names(request["classes"] or "")
    if list(map(loose, own)) == list(map(loose, told)) or sorted(map(loose, own)) != sorted(map(loose, told)):
        return None
    message = f"--classes says {listed(told)}, but the columns are named {listed(own)}"
    return warning("column-order", message, fix("go by the columns' names", classes=None))


def _top_confidence(survey: Survey, chosen: Chosen, request: Request) -> Diagnostic | None:
    """A probability that never falls below 0.5, whichever class is predicted, is that of the predicted class."""
    score = survey.fields[chosen.pred[0]]
    varied = [field for field in survey.fields if is_hard(field) and len(set(field.sample)) == 2]
    if request["pred"] is not None or not varied or not score.numeric or not score.sample:
        return None
    predicted = varied[0].sample
    above = [sum(value > 0.5 for value, own in zip(score.sample, predicted) if own == name) for name in set(predicted)]
    if any(value < 0.5 or value > 1 for value in score.sample) or not all(above):
        return None
    message = (
        f"{quoted(score.name)} in {survey.container.name} is never below 0.5, whatever {quoted(varied[0].name)} is: "
        "it seems to be the confidence in the predicted class, and not the probability of label 1"
    )
    return overridable_error(
        "no-probabilities", message, Fix("where class 0 is predicted, save 1 minus the confidence")
    )


def _negative_column(first: Survey, second: Survey, chosen: Chosen, request: Request) -> Diagnostic | None:
    """A lone p0 or prob_no holds the probability of the label that it is named after."""
    column, positive = first.fields[chosen.pred[0]].name, request["positive"]
    values = [value for value in second.values(chosen.labels) if loose(value) != loose(positive or "1")]
    stem = names.prediction_stem(column) or (names.numbered(column) or [""])[0]
    own = column[stem.index("#") :][: len(column) - len(stem) + 1].rstrip(")]") if stem else column
    value = next((value for value in values if loose(value) == loose(own)), None)
    if value is None or first.fields[chosen.pred[0]].cell:
        return None
    # logit_0 is just as likely a model's only output, and --positive settles it.
    if label_number(value) is not None and (positive is not None or not names.is_probability(column)):
        return None
    if label_number(value) is None and positive is None:
        return None
    message = f"{quoted(column)} seems to be for the label {quoted(value)}, which counts as negative"
    as_it_is = fix("it is for label 1", positive="1") if positive is None else fix("it is not", force=True)
    return overridable_error(
        "ambiguous-columns", message, fix(f"count {quoted(value)} as the positive label", positive=value), as_it_is
    )
