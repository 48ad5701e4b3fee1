"""The other ways in which tools and people get a number from the same data."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.diagnostics import Change, Setting
from lossctl.core.options import By, Options
from lossctl.core.result import Groups, Result
from lossctl.core.roles import Role, Scale
from lossctl.core.words import format_number, joined_names, quoted
from lossctl.engine.plan import Plan
from lossctl.losses.binary import BCE_LOGITS
from lossctl.losses.classes import NLL
from lossctl.losses.metrics.confusion import Average
from lossctl.losses.metrics.records import AVERAGE
from lossctl.losses.numerics.activations import sigmoid, softmax
from lossctl.losses.record import Broadcasting
from lossctl.losses.reductions import EXP, NONE
from lossctl.pipeline.evaluate import Evaluation

_EPS32, _EPS64 = float(np.finfo(np.float32).eps), float(np.finfo(np.float64).eps)
_FORCE = Options.force.to(True)
_KERAS_EPS = 1e-7
_LARGEST_EXPONENT = 700  # exp overflows a little above it
_BATCH_SIZES = (2, 4, 8, 16, 32, 64)  # those that an evaluation loop is likely to have
_MOST_COLUMNS, _MOST_WEIGHT_COLUMNS = 200, 8  # that are looked at, and that are tried: each try is a pass


class Convention(NamedTuple):
    """Another way to a number: a changed request, a function of the result, or both."""

    text: str
    change: Change | None = None
    derive: Callable[[Result], float] | None = None
    distort: Callable[[Array], Array] | None = None  # is applied to the predictions first
    as_column: bool = False  # the predictions are given the shape (N, 1)
    with_figures: bool = False  # `derived_figures` of its result, such as the perplexity, are tried too

    @property
    def is_a_command(self) -> bool:
        """Whether the user can get this number from lossctl, with flags alone."""
        return not (self.derive or self.distort or self.as_column)


def _with_options(text: str, *settings: Setting, loss: str | None = None) -> Convention:
    return Convention(text, Change(settings, loss))


def conventions(evaluation: Evaluation) -> Iterator[Convention]:
    """Yields the conventions and mistakes that could apply to this run."""
    plan = evaluation.plan
    if plan.loss.metric:
        yield from _metric_conventions(plan)
        return
    yield from _sequence_conventions(evaluation)
    yield from _reduction_conventions(plan)
    ends_in_root_or_exp = plan.reduction and plan.reduction.finish  # as rmse and perplexity do
    if not ends_in_root_or_exp:  # so the value is a plain sum over a count, and another count can be tried
        yield from _denominator_conventions(plan, evaluation.result)
    yield from _activation_mistakes(plan)
    yield from _shape_mistakes(plan)
    yield from _label_conventions(plan)
    yield from _weight_conventions(plan)
    if plan.scale is Scale.PROBS:
        yield from _clipping_conventions(plan)


def derived_figures(evaluation: Evaluation) -> Iterator[tuple[str, float]]:
    """Yields what tools report in place of a loss, each with its description. These need no further pass."""
    plan, result = evaluation.plan, evaluation.result
    loss = result.number or 0.0
    if plan.loss.metric:
        yield "the same in percent", 100 * loss
        return
    yield from _restated_losses(plan, loss)
    if result.groups and len(result.groups) >= 2:
        yield from _figures_from_groups(plan, result.groups)


def _restated_losses(plan: Plan, loss: float) -> Iterator[tuple[str, float]]:
    """Yields the figures that follow from the loss alone, such as its perplexity, or the loss on another scale."""
    temperature = plan.options.temperature
    for restatement in plan.loss.restatements:
        with suppress(ValueError):  # under negative weights, a loss may have no root
            yield restatement.text, restatement.convert(loss)
    is_cross_entropy = plan.loss.takes_indices and not is_perplexity(plan)
    if is_cross_entropy and loss < _LARGEST_EXPONENT:
        yield "the perplexity, which is exp of the loss", math.exp(loss)
    if plan.loss.has_teacher:
        yield "the mean over the classes too, which is kl_div's default and not batchmean", loss / plan.fit.width
    if temperature != 1 and plan.loss.has_teacher:  # lossctl multiplies only a distillation loss by T²
        yield "the loss without its factor T²", loss / temperature**2
    elif temperature != 1:
        yield "the loss times T²", loss * temperature**2


def _figures_from_groups(plan: Plan, groups: Groups) -> Iterator[tuple[str, float]]:
    """Yields the figures that average the groups' own losses: without the background class, or batch by batch."""
    if plan.loss.shape.per_class:  # then the groups are the classes
        foreground = float(groups.values[1:].mean())
        yield "the loss without class 0, as with MONAI's include_background=False", foreground
        yield "the dice score without class 0", 1 - foreground
    elif plan.reduction and plan.reduction.averages:
        yield from _means_of_means(plan, groups)


def is_perplexity(plan: Plan) -> bool:
    """Whether the value is exp of a mean loss."""
    return plan.reduction is not None and plan.reduction.finish is EXP


def _means_of_means(plan: Plan, groups: Groups) -> Iterator[tuple[str, float]]:
    """Yields what an evaluation loop reports if it takes each batch's mean loss, and then averages those means.

    The groups are sequences or files, and a batch is one or more groups.
    """
    losses = np.log(groups.values) if is_perplexity(plan) else groups.values  # each group's mean loss
    for name, batch_of_group in _batchings(plan, groups).items():
        # A batch's mean is that of its groups, weighted by their rows.
        means = np.bincount(batch_of_group, losses * groups.rows) / np.bincount(batch_of_group, groups.rows)
        if not is_perplexity(plan):
            yield f"the mean of the means of {name}", float(means.mean())
        if plan.loss.takes_indices:  # a cross-entropy, which may be reported as a perplexity
            yield f"exp of the mean of the means of {name}", float(np.exp(means.mean()))
            yield f"the mean of the perplexities of {name}", float(np.exp(means).mean())


def _batchings(plan: Plan, groups: Groups) -> dict[str, Array]:
    """Returns the ways in which a loop may have batched the groups, each as its description and each group's batch.

    For example, "each 2 sequences" gives the batch numbers [0, 0, 1, 1, …].
    """
    numbers = np.arange(len(groups))
    batchings = {f"each {plan.options.by}": numbers}
    has_several_files = bool(plan.part_name)  # a lone file's part has no name
    if has_several_files and plan.options.by == By.SEQUENCE:
        files = [name.rpartition(":")[0] for name in groups.names]  # each sequence is then named FILE:N
        _, file_numbers = np.unique(files, return_inverse=True)
        batchings["each file"] = file_numbers
    return batchings | {f"each {size} sequences": numbers // size for size in _BATCH_SIZES if size < len(groups)}


def _sequence_conventions(evaluation: Evaluation) -> Iterator[Convention]:
    """Yields --shift set the other way, each change to which positions count, and the two together."""
    plan = evaluation.plan
    toggle_shift = Options.shift.to(not plan.options.shift)
    if plan.options.shift:  # without --shift, labels that are the model's input are an error, hence --force
        shift_text, shift_settings = "no shift of the labels", [toggle_shift, _FORCE]
    else:
        shift_text, shift_settings = "a shift of the labels by one position", [toggle_shift]
    if plan.fit.labels_are_indices and plan.positions_shape:  # a lone label has the shape (), and cannot be shifted
        yield Convention(shift_text, Change(tuple(shift_settings)), with_figures=True)
    are_sequences = plan.fit.labels_are_indices and len(plan.positions_shape) == 2  # (batch, time)
    for text, change in _changes_to_what_counts(evaluation):
        if change.settings != (toggle_shift,):  # that one was yielded above
            yield Convention(text, change, with_figures=True)
        if are_sequences and Options.shift.name not in dict(change.settings):
            both = change._replace(settings=(*change.settings, *shift_settings))
            yield Convention(f"{shift_text}, and {text}", both, with_figures=True)


def _changes_to_what_counts(evaluation: Evaluation) -> Iterator[tuple[str, Change]]:
    """Yields each fix that lossctl offers for this run, and the mistakes of counting the padding."""
    for diagnostic in evaluation.result.diagnostics:
        yield from ((fix.text, fix.change) for fix in diagnostic.fixes if fix.change)
    if evaluation.plan.options.has(Options.mask):
        yield "the padding counted, with no mask", Change((Options.mask.to(None), _FORCE))
    if evaluation.plan.options.has(Options.ignore_index):
        yield "the padding counted, with nothing ignored", Change((Options.ignore_index.to(None), _FORCE))


def _metric_conventions(plan: Plan) -> Iterator[Convention]:
    """Tries the other averages, scikit-learn's order of the operands, and other weights."""
    if plan.options.takes(AVERAGE):
        for average in Average:
            yield _with_options(f"the {average} average over the classes", AVERAGE.to(average))
    yield Convention("the predictions and the labels swapped", Change((_FORCE,), swap=True))
    yield from _weight_conventions(plan)


def _weight_conventions(plan: Plan) -> Iterator[Convention]:
    """Tries no sample weights where there are some, and otherwise each unused column that could hold them."""
    if plan.options.has(Options.sample_weight):
        yield _with_options("no sample weights", Options.sample_weight.to(None))
        return
    for name in _possible_weight_columns(plan)[:_MOST_WEIGHT_COLUMNS]:
        yield _with_options(f"the rows weighted by {quoted(name)}", Options.sample_weight.to(name))


def _possible_weight_columns(plan: Plan) -> list[str]:
    """Returns the names of the unscored columns whose first values are numbers of at least 0, the likeliest first."""
    scored = {name for operand in plan.operands.values() for name in operand.columns}
    tables = [container for container in plan.binding.containers if container.named]
    numeric = [field for table in tables for field in table.fields[:_MOST_COLUMNS] if field.numeric]
    never_negative = [field for field in numeric if min(field.sample, default=-1) >= 0]
    unused = [field.name for field in never_negative if field.name not in scored]
    return sorted(unused, key=lambda name: "w" not in name.lower())  # names such as w, wt and weight come first


def _reduction_conventions(plan: Plan) -> Iterator[Convention]:
    """Tries the loss's other reductions, the other base of logarithms, and the loss without its root."""
    options = plan.options
    for other in plan.loss.reductions:
        if other not in (NONE, plan.reduction):
            text = f"the {other.name} in place of the {options.reduction}"
            yield _with_options(text, Options.reduction.to(other.name))
    if plan.loss.in_nats:
        text = "natural logarithms" if options.bits else "logarithms in base 2"
        yield _with_options(text, Options.bits.to(not options.bits))
    if plan.loss.without_root:
        yield _with_options("the mean squared error, with no root", loss=plan.loss.without_root)


def _denominator_conventions(plan: Plan, result: Result) -> Iterator[Convention]:
    """Yields the same sum divided by other counts: all the terms, the terms not ignored, the rows or the columns."""

    def divided_by(denominator: int, text: str) -> Convention:
        return Convention(text, derive=lambda _: (result.sum or 0.0) / denominator)

    terms_a_row = plan.fit.width if plan.fit.is_elementwise else 1
    all_terms = math.prod(plan.positions_shape)
    counted_terms = result.rows_counted * terms_a_row  # without those that are ignored or masked
    if all_terms != result.denominator:  # weights or ignored labels have changed the denominator
        # Keras divides by the count whatever the weights are, but that count leaves out ignored labels.
        who = "as Keras does" if counted_terms == all_terms else "as a plain mean of the unreduced losses does"
        denominator_used = format_number(result.denominator or 0)
        yield divided_by(all_terms, f"the sum divided by all {all_terms:,} places, {who}, not by {denominator_used}")
    if counted_terms not in (all_terms, result.denominator):  # with weights and ignored labels, all three differ
        text = f"the weighted sum divided by the {counted_terms:,} counted places, as Keras does"
        yield divided_by(counted_terms, text)
    divides_by_rows_already = plan.reduction is not None and plan.reduction.divides_by_samples
    if terms_a_row > 1 and not divides_by_rows_already:
        yield divided_by(result.rows_counted, "the sum of each row, averaged over the rows")
        yield divided_by(terms_a_row, "the mean of each row, summed over the rows, as Keras's sum is")


def _activation_mistakes(plan: Plan) -> Iterator[Convention]:
    """Tries an activation too many, and one too few."""
    if plan.loss.shape.row_is_a_sample:  # dice and ctc score whole samples, which these row-wise mistakes do not fit
        return
    forced = Change((_FORCE,))  # the checks would otherwise stop the mistake
    by_class = plan.loss.by_class
    if plan.scale is Scale.LOGITS and by_class:
        yield Convention("softmax applied twice", forced, distort=softmax)
        yield Convention("a sigmoid before the softmax", forced, distort=sigmoid)
        yield _with_options("nll on the raw logits", _FORCE, loss=NLL.name)
    elif plan.scale is Scale.LOGITS:
        yield Convention("sigmoid applied twice", forced, distort=sigmoid)
    elif plan.scale is Scale.PROBS and by_class:
        as_logits = Options.from_.to(Scale.LOGITS), Options.clip.to(None), Options.normalize.to(None)
        yield _with_options("softmax applied twice: the probabilities taken for logits", *as_logits)
        yield _with_options("nll on the probabilities, with no log", _FORCE, loss=NLL.name)
    elif plan.scale is Scale.PROBS:
        yield _with_options("sigmoid applied twice: the probabilities taken for logits", _FORCE, loss=BCE_LOGITS.name)


def _shape_mistakes(plan: Plan) -> Iterator[Convention]:
    """Tries another class axis, a broadcast, and the operands in the other order."""
    fit = plan.fit
    if plan.loss.by_class:
        other_axes = [axis for axis in range(len(fit.pred_shape)) if axis != fit.class_axis]
        for axis in other_axes:
            yield _with_options(f"the classes read from axis {axis}", Options.class_axis.to(axis), _FORCE)
    if plan.loss.shape.broadcasting is Broadcasting.FREELY:
        yield from _broadcast_mistakes(plan)
    operands_are_alike = len(plan.loss.inputs) == 2 and not fit.labels_are_indices  # so a swap would go unnoticed
    if operands_are_alike:
        yield _swapped_operands(plan)


def _broadcast_mistakes(plan: Plan) -> Iterator[Convention]:
    """Tries the broadcast that the user's --squeeze prevents or, without that flag, (N, 1) against (N,)."""
    shape = plan.fit.pred_shape
    if plan.options.squeeze:
        yield _with_options("broadcasting the shapes as they are", Options.squeeze.to(None), _FORCE)
    elif len(shape) == 1:
        text = f"broadcasting ({shape[0]}, 1) against {shape}, so that every pair is scored"
        yield Convention(text, Change((_FORCE,)), as_column=True)


def _swapped_operands(plan: Plan) -> Convention:
    """Swaps the predictions and the labels: as two operands, or else as columns of one table."""
    text = "predictions and labels swapped, as Keras and scikit-learn order them"
    if len(plan.request.operands) == 2:
        return Convention(text, Change((_FORCE,), swap=True))
    pred, labels = plan.operands[Role.PRED].selector, plan.operands[Role.LABELS].selector
    return _with_options(text, Options.pred.to(labels), Options.label.to(pred), _FORCE)


def _label_conventions(plan: Plan) -> Iterator[Convention]:
    """Tries the classes in sorted order, and the other label as the positive one."""
    if plan.fit.labels_are_indices and plan.classes.matched:
        yield from _sorted_class_orders(plan)
    if plan.loss.label_pair:
        yield from _other_positive_classes(plan, negative=plan.loss.label_pair[0])


def _sorted_class_orders(plan: Plan) -> Iterator[Convention]:
    """Tries the classes sorted by name and by number, wherever that changes the order of the columns."""
    classes = plan.classes
    by_name = tuple(sorted(classes.names))
    by_number = tuple(name for _, name in sorted(zip(classes.numbers, classes.names)))
    for order in dict.fromkeys([by_name, by_number]):  # once, if the two are the same
        if order and order != tuple(classes.names):
            text = "the columns taken for the classes in sorted order, as scikit-learn does"
            yield _with_options(text, Options.classes.to(joined_names(order)))


def _other_positive_classes(plan: Plan, negative: float) -> Iterator[Convention]:
    """Tries the other label of a binary loss as the positive class. `negative` is the negative label, 0 or -1."""
    labels = plan.operands[Role.LABELS]
    two_lowest = np.unique(labels.sample)[:2].tolist()
    numbers = {negative, *two_lowest}  # the sample is only the first rows, which may all be positive
    candidates = labels.vocabulary.names if labels.vocabulary else map(format_number, numbers)
    positive_now = plan.options.positive or "1"
    for value in candidates:
        if value != positive_now:
            yield _with_options(f"{quoted(value)} as the positive class", Options.positive.to(value))


def _clipping_conventions(plan: Plan) -> Iterator[Convention]:
    """Tries each library's way to keep probabilities off 0 and 1."""
    yield _with_options("scikit-learn's clipping of float64 probabilities", Options.clip.to(_EPS64))
    yield _with_options("scikit-learn's clipping of float32 probabilities", Options.clip.to(_EPS32))
    yield _with_options("Keras's clipping", Options.clip.to(_KERAS_EPS))
    yield _with_options("XGBoost's clipping", Options.clip.to(1e-16))
    yield _with_options("LightGBM's clipping", Options.clip.to(1e-15))
    if plan.loss.by_class:
        as_keras = Options.normalize.to(True), Options.clip.to(_KERAS_EPS)
        yield _with_options("Keras's rescaling of each row to sum to 1", *as_keras)
    else:  # in float32, 1 - 1e-7 rounds to 1 - 1.19e-7; --clip cannot give such uneven bounds, so it is turned off
        text, unclipped = "Keras's clipping, in float32", Change((Options.clip.to(None),))
        yield Convention(text, unclipped, distort=lambda p: np.clip(p, _KERAS_EPS, 1 - _EPS32))
