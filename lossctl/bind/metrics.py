"""What a classifier's predictions are, as far as a metric needs to know: classes, probabilities or logits."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lossctl.bind.binding import Binding
from lossctl.core.arrays import Array, Shape
from lossctl.core.diagnostics import Setting
from lossctl.core.options import Options
from lossctl.core.roles import Role, Scale
from lossctl.losses.numerics.activations import zero_or_one
from lossctl.losses.record import Basis, Loss
from lossctl.read.container import Arrays, Container, Field
from lossctl.read.operand import Operand
from lossctl.request import Request

if TYPE_CHECKING:
    from lossctl.bind.columns import Columns

ROUNDING = 1e-3  # how far outside [0, 1] arithmetic can leave a probability
_MOST_CHANNELS = 32  # a longer axis 1, in labels of 0 and 1, is the height of an image
_PLAINLY_A_LOGIT = -1.0  # a regression on labels of 0 and 1 strays a little below 0, but not this far


class Glimpse(NamedTuple):
    """A column or an array, with its first values in their own shape. Text has none, nor has a table's list."""

    field: Field
    values: Array

    @classmethod
    def of(cls, container: Container, position: int) -> "Glimpse":
        """Looks at a container's field. An array with several values a row has no sample, so it is opened."""
        field = container.fields[position]
        if field.row_shape and field.numeric and isinstance(container, Arrays):
            member = container.members[position]
            return cls(field, Operand(container.name, member.open(), member.dtype).sample)
        return cls(field, np.array(field.sample if field.numeric else (), np.float64))

    @property
    def is_whole(self) -> bool:
        """Whether the values are whole numbers, whatever their dtype."""
        if not self.values.size:
            return self.field.kind == "integer"
        return not (self.values > np.floor(self.values)).any()


def glimpse(columns: "Columns", choice: tuple[int, ...]) -> Glimpse:
    """Returns the first field of a choice, with the first values of all its fields."""
    first = Glimpse.of(columns.container, choice[0])
    return first._replace(values=columns.sample(choice)) if len(choice) > 1 else first


def form_for(request: Request, pred: Glimpse, labels: Glimpse, has_one_column: bool) -> tuple[Loss, list[Setting]]:
    """Chooses the form of a metric that takes these predictions, with any setting that the labels imply."""
    loss, options = request.loss, request.options
    if loss.of_one_column is None:
        return loss, []
    if not (has_one_column or _has_a_label_for_each_value(request, pred, labels)):
        is_multilabel = are_multi_hot(labels.values) and not options.has(Options.top)
        return loss._replace(is_multilabel=True, checks=()) if is_multilabel else loss, []
    are_classes = pred.field.kind == "text" or (pred.is_whole and labels.field.numeric)
    if are_classes and loss.of_classes and may_be_classes(request):
        return loss.of_classes, []
    are_signs = set(labels.values.ravel().tolist()) in ({-1, 1}, {-1})
    if are_signs and options.positive is None:
        return loss.of_one_column, [Options.positive.to("1")]
    return loss.of_one_column, []


def are_multi_hot(labels: Array) -> bool:
    """Says whether labels are a matrix of 0 and 1 in which some row has several classes, or none."""
    is_a_matrix = labels.ndim == 2 and labels.shape[1] > 1 and len(labels) > 1
    return is_a_matrix and bool(zero_or_one(labels).all() and (labels.sum(axis=1) != 1).any())


def may_be_classes(request: Request) -> bool:
    """Whether the predictions may be classes: the metric takes those, and no option says that they are scores."""
    an_option_says_scores = request.options.has(Options.threshold) or request.options.has(Options.from_)
    return request.loss.of_classes is not None and not an_option_says_scores


def _has_a_label_for_each_value(request: Request, pred: Glimpse, labels: Glimpse) -> bool:
    """Says whether two arrays of one shape are masks or sequences of classes, and not scores beside one-hot labels."""
    row_shape = labels.field.row_shape
    if not row_shape or request.options.has(Options.class_axis):
        return False
    if pred.field.row_shape != row_shape:
        return pred.field.row_shape == (1, *row_shape)  # a model's one channel, beside plain masks
    has_class_indices = labels.is_whole and not zero_or_one(labels.values).all()
    has_one_channel = row_shape[0] == 1
    return has_class_indices or not labels.field.numeric or has_one_channel or _are_masks(labels.values, row_shape)


def _are_masks(sample: Array, row_shape: Shape) -> bool:
    """Says whether labels are masks as (samples, height, width), and not one-hot along one of the last two axes."""
    if sample.ndim != 3 or sample.shape[2] < row_shape[1]:  # not even one whole line is in the sample
        return False

    def is_one_hot(axis: int) -> bool:
        return bool((sample.sum(axis) == 1).all())

    height = row_shape[0]
    if sample.shape[1] < height:  # the sample has only an image's first lines, so axis 1 must go by its length
        return height > _MOST_CHANNELS and not is_one_hot(2)
    return not is_one_hot(1) and not is_one_hot(2)


def with_scale(request: Request, binding: Binding) -> Request:
    """Tells probabilities from logits by the first values, where that changes the metric and --from does not say."""
    loss, options = request.loss, request.options
    assert loss.metric is not None
    if loss.metric.basis is Basis.RESIDUALS or loss.predicts_classes or options.from_:
        return request
    is_ranked = loss.metric.basis is Basis.RANKING
    is_thresholded = not is_ranked and (options.has(Options.threshold) or loss.is_multilabel or not loss.by_class)
    if not (is_thresholded or (is_ranked and loss.by_class)):
        return request  # a row's highest score, and the order of a lone column, are the same on either scale
    sample = binding.operands[Role.PRED].sample
    sample = sample[~np.isnan(sample)]
    if loss.by_class:
        are_logits = ((sample < -ROUNDING) | (sample > 1 + ROUNDING)).any()
    else:  # any other values outside [0, 1] are reported in the pass, with --from logits as the fix
        are_logits = sample.min(initial=0) <= _PLAINLY_A_LOGIT and sample.max(initial=0) > 0
    return request.with_default(Options.from_, Scale.LOGITS if are_logits else Scale.PROBS)
