"""What a loss is: one record, whose kernel scores a block of rows."""

import math
from collections.abc import Callable
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

from lossctl.core.arrays import Shape
from lossctl.core.codes import Code
from lossctl.core.options import ONE_SIDED_OPTIONS, READING_OPTIONS, AnyOption, Options
from lossctl.core.roles import ROW_MASKS, Role, Scale
from lossctl.losses.reductions import USUAL, Reduction
from lossctl.losses.terms import Terms

if TYPE_CHECKING:
    from lossctl.losses.metrics.confusion import Ratio
    from lossctl.losses.metrics.ranking import Area

MOST_AXES = 64  # NumPy's limit


class Family(Enum):
    """The heading under which help and the reference list a loss. It decides nothing else."""

    MAIN = "Main"
    BINARY = "Yes-or-no labels"
    REGRESSION = "Real values"
    SCORES = "scikit-learn's scores"
    DISTRIBUTIONS = "Distributions"
    MARGINS = "Margins"
    SEQUENCES = "Sequences and images"
    PAIRS = "Pairs and triplets"
    METRICS = "Metrics"
    FILTERS = "Filters"


class ReducedAxes(Enum):
    """The axes that one row's loss runs over. They always stay within one block."""

    NONE = auto()  # each value has a loss of its own
    CLASS_AXIS = auto()
    LAST_AXIS = auto()
    SAMPLE = auto()  # all but axis 0
    SEQUENCE = auto()  # frames and classes, around the batch's axis


class Broadcasting(Enum):
    """What PyTorch does with shapes that break the rule."""

    NEVER = auto()
    FREELY = auto()
    TO_PREDICTIONS = auto()
    AT_EQUAL_RANK = auto()
    SCALARS = auto()  # one number stands for a row or a batch of one


class ShapeRule(NamedTuple):
    """The shapes that the predictions may have."""

    reduces: ReducedAxes = ReducedAxes.NONE
    ranks: tuple[int, int] = (0, MOST_AXES)  # the fewest and the most axes
    broadcasting: Broadcasting = Broadcasting.NEVER
    letter: str = "C"  # the name of the reduced axis
    per_class: bool = False  # a sample has a loss for each index of axis 1

    @property
    def row_is_a_sample(self) -> bool:
        """Whether a row is a sample with several axes. Its kernel gets it in that shape, and in the stored dtype."""
        return self.reduces in (ReducedAxes.SAMPLE, ReducedAxes.SEQUENCE)

    def takes_rank(self, shape: Shape) -> bool:
        return self.ranks[0] <= len(shape) <= self.ranks[1]


ELEMENT_WISE = ShapeRule()
BROADCAST = ShapeRule(broadcasting=Broadcasting.FREELY)
BY_CLASS = ShapeRule(ReducedAxes.CLASS_AXIS, (1, MOST_AXES))


class Rule(Enum):
    """How another operand's shape follows from the predictions'."""

    SAME = auto()
    INDEX = auto()  # one class index a position
    INDEX_OR_SAME = auto()  # class indices, or one-hot or soft labels
    ROW = auto()  # one value a row, such as a pair's label or a sequence's length
    VARIANCE = auto()  # the same shape, or one value for a whole axis or for all
    CLASSES = auto()  # one weight a class
    TRAILING = auto()  # weights that broadcast from the last axis
    SAMPLE_WEIGHTS = auto()  # one weight a row
    MASK = auto()  # one value a position, or for the leading axes
    SEGMENTS = auto()  # the same shape, or one value for all the classes of a place
    TARGETS = auto()  # a list of any length for each sample


class Constant(Enum):
    """The constant prediction with the least loss."""

    SHARES = auto()  # of the classes, under a log loss
    MEAN = auto()  # under a squared error
    MEAN_OF_LOGS = auto()
    SEARCHED = auto()  # a median or a quantile, say, which is found by trying


class Range(NamedTuple):
    """The values that an operand may hold, and the diagnostic for any other."""

    code: Code
    text: str
    low: float = -math.inf
    high: float = math.inf
    ends_only: bool = False
    enforced: bool = False  # PyTorch refuses other values too


PROBABILITY = Range(Code.NOT_PROBS, "in [0, 1]", 0, 1)
BINARY = Range(Code.LABEL_RANGE, "in [0, 1]", 0, 1)
SIGNED = Range(Code.LABEL_RANGE, "-1 or 1", -1, 1, ends_only=True)


class Input(NamedTuple):
    """One operand of a loss: the part it plays, how its shape follows from the predictions', and its valid values."""

    role: Role
    description: str
    rule: Rule = Rule.SAME
    valid: Range | None = None
    integers: bool = False  # PyTorch takes it as int64, though it is no class index
    scale: Scale | None = None  # of labels that are another model's outputs


class Basis(Enum):
    """The summary of the rows from which a metric follows."""

    CONFUSION = auto()
    RANKING = auto()
    RESIDUALS = auto()


class Metric(NamedTuple):
    """How a score that is no mean of terms is found. Accuracy and R² need nothing but their basis."""

    basis: Basis
    ratio: "Ratio | None" = None
    area: "Area | None" = None


class Restatement(NamedTuple):
    """A number that other tools report in place of the loss, and that --expect therefore recognises."""

    text: str
    convert: Callable[[float], float]


SAMPLE_WEIGHT = Input(Role.SAMPLE_WEIGHT, "weights", Rule.SAMPLE_WEIGHTS, Range(Code.NEGATIVE_WEIGHT, "0 or more", 0))
MASKS = tuple(Input(role, "mask", Rule.MASK) for role in (Role.MASK, *ROW_MASKS, Role.UNUSED_MASK))
_WEIGHT_OPTIONS = {Role.MASK: Options.mask, Role.WEIGHT: Options.weight, Role.POS_WEIGHT: Options.pos_weight}


_NOT_ON_A_SCORECARD = (Options.reduction.name, Options.shift.name)


class Loss(NamedTuple):
    """All that lossctl knows about one loss. Code elsewhere asks for these fields, and never which loss it has.

    The kernel takes the inputs in order, and then the weights and options by name. Inputs come as float64 arrays of
    shape (rows, width). Class indices come as integers of shape (rows,), and other one-a-row inputs as floats of
    that shape.
    """

    name: str
    title: str
    family: Family
    inputs: tuple[Input, ...]
    kernel: Callable[..., Terms]

    # What help, `explain` and the step table say.
    steps: str
    formula: str
    use: str
    example: str
    pytorch: str | None = None  # the function, if there is one
    aliases: tuple[str, ...] = ()
    alias_of: str | None = None  # set where `name` is another name that the user typed, as mae is for l1
    reduction_help: str = ""
    negates: bool = False  # a term is the negative of the last step that the kernel shows

    metric: Metric | None = None  # if set, this gives the value, which has no gradient

    # What it takes.
    scale: Scale | None = None  # of the predictions, if they are a classifier's
    shape: ShapeRule = ELEMENT_WISE
    reductions: tuple[Reduction, ...] = USUAL
    options: tuple[AnyOption, ...] = ()
    weights: tuple[Input, ...] = ()
    optional: tuple[Input, ...] = ()  # further operands, which its kernel takes by name
    ignores: tuple[int, ...] = (-100,)  # the class indices that are left out by default
    ranges: Callable[[Role, Options], Range | None] | None = None  # where they depend on an option
    takes_float32: bool = False  # its kernel also takes float32 inputs, and widens them in its own first pass
    predicts_classes: bool = False  # its predictions are classes, written as the labels are
    is_multilabel: bool = False  # a row may have any number of its classes, and each is predicted on its own
    follows_sklearn: bool = False  # it clips probabilities, flattens a single column and refuses soft labels

    # What the checks and the summary need to know.
    checks: tuple[Code, ...] = ()  # the mistakes to look for, beyond values out of range
    in_nats: bool = False
    hides_nan: bool = False  # a NaN in the input need not show in the loss
    order_matters: bool = False  # it is a score of real values that changes when its two operands are swapped
    symmetric: bool = False  # it is the same when its two operands are swapped
    needs_no_labels: bool = False  # its kernel takes them, and looks only at the predictions
    is_scorecard: bool = False  # it stands for whichever score suits each model's columns
    divides_by_labels: bool = False
    needs_float_labels: bool = False  # PyTorch refuses integer labels of the predictions' shape
    constant: Constant | None = None  # how to find the best constant prediction
    constant_name: str | None = None  # what that is, where a search finds something with a name, such as the median

    # Its relatives.
    of_one_column: "Loss | None" = None  # what it is where the predictions are those of label 1 alone
    of_classes: "Loss | None" = None  # what it is where the predictions are classes
    of_log_probs: "Loss | None" = None  # what it is where each token's own log-probability is given
    on_probabilities: str | None = None  # the loss that gives the same once the activation has been applied
    without_root: str | None = None  # the loss whose root it is
    restatements: tuple[Restatement, ...] = ()

    @property
    def own_name(self) -> str:
        """Its name in the registry and in JSON, whichever name the user typed."""
        return self.alias_of or self.name

    def called(self, name: str) -> "Loss":
        """Returns the same loss under the name that the user typed, which messages and fixes then use."""
        if name == self.name:
            return self
        of_one_column = self.of_one_column.called(name) if self.of_one_column else None
        of_classes = self.of_classes.called(name) if self.of_classes else None
        return self._replace(name=name, alias_of=self.own_name, of_one_column=of_one_column, of_classes=of_classes)

    @property
    def has_teacher(self) -> bool:
        """Whether its labels are another model's logits."""
        return self.labels is not None and self.labels.scale is Scale.LOGITS

    @property
    def is_filter(self) -> bool:
        return len(self.inputs) == 1

    @property
    def by_class(self) -> bool:
        return self.shape.reduces is ReducedAxes.CLASS_AXIS

    @property
    def labels(self) -> Input | None:
        return next((spec for spec in self.inputs if spec.role is Role.LABELS), None)

    @property
    def takes_indices(self) -> bool:
        return any(spec.rule is Rule.INDEX or spec.rule is Rule.INDEX_OR_SAME for spec in self.inputs)

    @property
    def takes_soft_labels(self) -> bool:
        """Whether a class loss also takes labels of the predictions' shape."""
        return any(spec.rule is Rule.INDEX_OR_SAME for spec in self.inputs)

    @property
    def label_pair(self) -> tuple[float, float] | None:
        """The negative and the positive label of a binary loss."""
        valid = self.labels.valid if self.labels else None
        if valid is None or valid.code is not Code.LABEL_RANGE:  # only binary labels have that code
            return None
        return valid.low, valid.high

    def further_inputs(self) -> list[Input]:
        """Lists the operands that it may be given beyond its inputs: lengths, weights and masks."""
        masks = [spec for spec in MASKS if spec.role not in self.weight_rules()]  # dice has a mask of its own
        return [*self.optional, *self.weights, SAMPLE_WEIGHT, *masks]

    def weight_rules(self) -> dict[Role, Rule]:
        return {spec.role: spec.rule for spec in self.weights}

    def variable(self, role: Role, scale: Scale | None) -> str:
        """Names an operand in a printed line of Python, such as logits, log_probs or labels."""
        if role is not Role.PRED:
            return role.value
        is_triplet_loss = any(spec.role is Role.POSITIVE for spec in self.inputs)
        if is_triplet_loss:
            return "anchor"
        return scale.replace("-", "_") if scale else role.value

    def own_options(self) -> list[AnyOption]:
        """Lists the options that its kernel takes."""
        weights = [_WEIGHT_OPTIONS[spec.role].but(help=spec.description) for spec in self.weights]
        return [*weights, *self.options]

    def all_options(self) -> list[AnyOption]:
        """Lists every option that it takes, in the order of its help."""
        options = [*self._reduction_options(), *self.own_options(), *self._shape_and_label_options()]
        if self.in_nats:
            options.append(Options.bits)
        options += [Options.force, Options.strict, Options.pred, Options.label]
        if not self.is_filter:
            options += [Options.on, Options.skip_missing, *ONE_SIDED_OPTIONS]
        options += [*READING_OPTIONS, *self._showing_options()]
        if self.is_scorecard:
            return [option for option in options if option.name not in _NOT_ON_A_SCORECARD]
        return options

    def _reduction_options(self) -> list[AnyOption]:
        """Lists --reduction, with this loss's own choices, unless it has none."""
        if not self.reductions:
            return []
        names = [reduction.name for reduction in self.reductions]
        is_metric = self.metric is not None  # it has only the mean, so help leaves the option out
        return [Options.reduction.but(default=names[0], choices=names, help=self.reduction_help, hidden=is_metric)]

    def _shape_and_label_options(self) -> list[AnyOption]:
        """Lists the options that say what the axes and the labels mean, and how much each row counts."""
        options: list[AnyOption] = []
        if self.by_class:
            options.append(Options.class_axis)
        if self.shape.per_class:  # a segmentation, whose operands are images
            options += [Options.layout, Options.channels_last, Options.label_maps]
        if self.takes_indices:
            ignore_index = Options.ignore_index.but(default=self.ignores)
            options += [ignore_index, Options.one_based, Options.classes, Options.shift]
        # Yes-or-no labels go to a binary loss, to the one-column form of another, or to the scores of a scorecard.
        if self.label_pair or self.of_one_column or self.is_scorecard:
            options.append(Options.positive)
        if self.is_filter:  # it has no labels to fit, and no rows to weigh
            return options
        options += [Options.squeeze, Options.sample_weight]
        if Role.MASK not in self.weight_rules():  # dice lists its own --mask
            options.append(Options.mask)
        return options

    def _showing_options(self) -> list[AnyOption]:
        """Lists the options that choose what is shown, and those that test the value."""
        value_tests: list[AnyOption] = [Options.min, Options.max, Options.expect, Options.tolerance]
        if self.is_scorecard:
            by = Options.by.but(help="Show the scores of each group: by a column, file, sequence or position.")
            return [Options.digits, by]
        if self.metric:
            by = Options.by.but(help="Show each group's value: by a column, class, file, sequence or position.")
            return [Options.digits, by, *value_tests]
        if self.reductions:
            return [Options.rows, Options.digits, Options.worst, Options.by, Options.grad, *value_tests]
        return [Options.rows, Options.digits]
