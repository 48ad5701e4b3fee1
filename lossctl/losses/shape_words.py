"""The shape rules in words, for messages, help and the reference."""

from typing import NamedTuple

from lossctl.core.arrays import Shape
from lossctl.core.shapes import NamedAxis, without
from lossctl.losses.record import Loss, ReducedAxes, Rule
from lossctl.losses.shape_rules import reduced_axes_of


class Expected(NamedTuple):
    """A shape that obeys a rule, and what it would mean unless that is plain."""

    shape: Shape
    meaning: str = ""


def axis_names(loss: Loss, rank: int, axes: range) -> list[str]:
    """Names the predictions' axes as PyTorch's docs do: N, C, d1 and so on."""
    if loss.shape.reduces is ReducedAxes.SEQUENCE:
        if rank < 3:
            return ["T", "C"]
        return ["T", "N", "C"] if axes.start == 0 else ["N", "T", "C"]
    names = ["N", *(f"d{number}" for number in range(1, rank))]
    if axes:  # the reduced axis has its own letter, which turns N, d1, d2 into N, C, d1
        names.insert(axes.start, loss.shape.letter)
    return names[:rank]


def named(shape: Shape, names: list[str]) -> str:
    """Writes a shape with a name before each size, as in (N=32, C=10)."""
    return "(" + ", ".join(f"{name}={size}" for name, size in zip(names, shape)) + ")"


def describe(loss: Loss, shape: Shape, axes: range) -> str:
    """Writes the predictions' shape with the names that this loss gives its axes."""
    return named(shape, axis_names(loss, len(shape), axes))


def expected(rule: Rule, pred: Shape, axes: range) -> list[Expected]:
    """Lists the shapes that obey a rule, beside predictions of this shape. The loss reduces their `axes`."""
    positions = without(pred, axes)
    samples = positions if axes else pred[:1]  # a loss such as mse reduces no axis, and its samples lie along axis 0
    pixels = pred[:1] + pred[2:]  # (N, C, H, W) without the classes
    indices, same = Expected(positions, "class indices"), Expected(pred)
    return {
        Rule.SAME: [same],
        Rule.INDEX: [indices],
        Rule.INDEX_OR_SAME: [indices, Expected(pred, "one-hot or soft labels")],
        Rule.ROW: [Expected(positions, "one value per row")],
        Rule.SAMPLE_WEIGHTS: [Expected(samples, "one value per row")],
        Rule.VARIANCE: [same, Expected(pred[:-1], "one for the last axis"), Expected((), "one for all")],
        Rule.CLASSES: [Expected(pred[axes.start : axes.start + 1], "one value per class")],
        Rule.TRAILING: [Expected(pred[-1:], "one for each place on the last axis"), same],
        Rule.MASK: [Expected(positions, "one value per position")],
        Rule.SEGMENTS: [same, Expected(pixels, "one value per pixel")],
        Rule.TARGETS: [Expected((*positions, NamedAxis("S")), "padded targets")],
    }[rule]


def either(choices: list[Expected]) -> str:
    """Words the choices, as in "(32,) for class indices, or (32, 10) for one-hot or soft labels"."""
    distinct = {choice.shape: choice.meaning for choice in choices}
    return ", or ".join(f"{shape} for {meaning}" if meaning else str(shape) for shape, meaning in distinct.items())


def rule_text(loss: Loss) -> str:
    """States the shapes that a loss takes, for its help."""
    _, most_axes = loss.shape.ranks
    takes_many_axes = most_axes > 2
    pred = {
        ReducedAxes.NONE: "any shape",
        ReducedAxes.CLASS_AXIS: "(C), (N, C) or (N, C, d1, …)" if takes_many_axes else "(C) or (N, C)",
        ReducedAxes.LAST_AXIS: "(…, D)" if takes_many_axes else "(D) or (N, D)",
        ReducedAxes.SAMPLE: "(N, C, d1, …)",
        ReducedAxes.SEQUENCE: "(T, N, C) or (T, C)",
    }[loss.shape.reduces]
    rules = {
        Rule.SAME: "the same shape",
        Rule.INDEX: "that shape without C",
        Rule.INDEX_OR_SAME: "that shape without C, or the same shape",
        Rule.ROW: "one per row",
        Rule.SEGMENTS: "the same shape, or that shape without C",
        Rule.TARGETS: "(N, S), or all in one list",
        Rule.VARIANCE: "the same shape, or with one axis of size 1, or without the last axis, or one number",
    }
    pred_spec, *other_specs = (*loss.inputs, *loss.optional)
    sentences = [f"PRED ({pred_spec.description}): {pred}."]
    sentences += [f"{spec.role.upper()} ({spec.description}): {rules[spec.rule]}." for spec in other_specs]
    if loss.of_classes:  # a metric such as accuracy, which has a form for predicted classes
        sentences.append("PRED may also have the labels' shape, and hold the predicted class or the score of label 1.")
    elif loss.metric and loss.of_one_column:  # a metric such as AUC, which needs scores
        sentences.append("PRED may also have the labels' shape, and hold any score that rises with label 1.")
    return " ".join(sentences)


def label_shapes(loss: Loss, pred: Shape, class_axis: int | None) -> list[Shape]:
    """Lists the shapes of labels that suit such predictions. There are none if the loss cannot take those."""
    axes = reduced_axes_of(loss, len(pred), class_axis)
    lacks_its_axes = loss.shape.reduces is not ReducedAxes.NONE and not axes
    if not loss.shape.takes_rank(pred) or lacks_its_axes:
        return []
    if loss.by_class and pred[axes.start] < 2:  # a single class leaves nothing to predict
        return []
    labels = loss.labels or loss.inputs[-1]  # a triplet loss has no labels, so its negatives take their place
    return [choice.shape for choice in expected(labels.rule, pred, axes)]
