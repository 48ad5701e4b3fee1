"""The statistics behind the metrics. They can ride on the pass of any loss whose predictions suit them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.metric_steps import ConfusionTable
from lossctl.core.options import By, Options
from lossctl.core.roles import Role, Scale
from lossctl.core.words import format_number
from lossctl.engine.block import Block
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import ScoredBlock, Statistic
from lossctl.losses.metrics.confusion import ClassKey, Confusion
from lossctl.losses.metrics.ranking import Ranking
from lossctl.losses.metrics.residuals import Residuals
from lossctl.losses.numerics.activations import pick, sigmoid, softmax
from lossctl.losses.record import Basis
from lossctl.read.cells import label_number, normalized_name


class Rows(NamedTuple):
    """The rows of a block that count. Where each value is scored on its own, each is a row here."""

    x: Array  # (rows, classes), (rows, targets) or (rows,)
    y: Array  # (rows,), or the shape of x for several targets or several labels a row
    weight: Array | None  # (rows,), or (rows, targets)

    def select(self, indices: Array) -> "Rows":
        return Rows(self.x[indices], self.y[indices], None if self.weight is None else self.weight[indices])


class MetricTotals(Statistic):
    """A summary of the rows. Unlike other statistics it adds in place, since it may grow with the input."""

    rows: int = 0
    unusable: bool = False  # some value is missing, or infinite where that has no meaning

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        rows, _ = cls.rows_of(scored.block)
        return cls.of_rows(scored.plan, rows) if len(rows.y) else cls()

    @classmethod
    def rows_of(cls, block: Block) -> tuple[Rows, Array | None]:
        """Gives the rows that count, and which of the block's values they are.

        Where each value is scored on its own, it becomes a row, and masked or ignored values are dropped here. The
        second result then has the indices of the kept values in `block.pred.ravel()`. It is None if none was dropped.
        """
        plan, x, y = block.plan, block.pred, block.labels
        weight = block.arrays.get(Role.SAMPLE_WEIGHT)
        if plan.loss.by_class:  # the block has lost its ignored rows already
            labels_are_one_hot = not (plan.fit.labels_are_indices or plan.loss.is_multilabel)
            labels = y.argmax(axis=1) if labels_are_one_hot else y
            return Rows(x, labels, None if weight is None else weight[:, 0]), None
        rows = Rows(x.ravel(), y.ravel(), None if weight is None else np.broadcast_to(weight, x.shape).ravel())
        is_counted = _counted_values(block)
        if is_counted.all():
            return rows, None
        counted_indices = np.flatnonzero(is_counted)
        return rows.select(counted_indices), counted_indices

    @classmethod
    def of_rows(cls, plan: Plan, rows: Rows) -> Self:
        raise NotImplementedError

    def update(self, later: Self) -> None:
        raise NotImplementedError

    def __add__(self, later: Self) -> Self:
        """Takes the later rows into these totals, in place."""
        if not vars(self):  # no field is set, so it stands for no rows
            return later
        if vars(later):
            self.update(later)
            # Statistics count as frozen, so the fields are set through `vars`.
            vars(self).update(rows=self.rows + later.rows, unusable=self.unusable or later.unusable)
        return self


class ConfusionTotals(MetricTotals):
    """For accuracy, precision, recall, F1 and IoU. Beside one column of probabilities, the classes are 0 and 1."""

    confusion: Confusion = Confusion()

    @classmethod
    def of_rows(cls, plan: Plan, rows: Rows) -> Self:
        """Counts each pair of a label and a predicted class, unless a value is missing."""
        predicted = predicted_classes(plan, rows)
        classes_are_finite = np.isfinite(rows.y).all() and np.isfinite(predicted).all()  # a score may be infinite
        if np.isnan(rows.x).any() or not classes_are_finite:
            return cls(rows=len(rows.y), unusable=True, confusion=Confusion())
        if plan.loss.is_multilabel:
            return cls(rows=len(rows.y), confusion=_multilabel_confusion(plan, rows, predicted))
        vocabulary = plan.classes.vocabulary if plan.loss.predicts_classes else None
        names = vocabulary.names if vocabulary else ()  # classes written as text are counted by their names
        return cls(rows=len(rows.y), confusion=Confusion.of(rows.y, predicted, rows.weight, names))

    def update(self, later: Self) -> None:
        self.confusion.update(later.confusion)


class RankingTotals(MetricTotals):
    """For AUC and average precision: a ranking for each class that `ranked_classes` gives."""

    rankings: tuple[Ranking, ...] = ()

    @classmethod
    def of_rows(cls, plan: Plan, rows: Rows) -> Self:
        """Keeps each ranked class's scores in two sets: the rows that have that label, and all the other rows."""
        classes = ranked_classes(plan)
        scores = list(_scores_for(plan, rows.x, classes))
        unusable = any(np.isnan(values).any() for values in (*scores, rows.y))
        rankings = []
        for index, class_scores in zip(classes, scores):
            has_label = rows.y[:, index] == 1 if plan.loss.is_multilabel else rows.y == index
            rankings.append(Ranking.of(class_scores, has_label, rows.weight))
        return cls(rows=len(rows.y), unusable=unusable, rankings=tuple(rankings))

    def update(self, later: Self) -> None:
        for ranking, more in zip(self.rankings, later.rankings):
            ranking.update(more)


class ResidualTotals(MetricTotals):
    """For R². The columns of a matrix are separate targets, and the values of any other array are one."""

    residuals: Residuals = Residuals()

    @classmethod
    def rows_of(cls, block: Block) -> tuple[Rows, Array | None]:
        """Gives all the values as (rows, targets), with no indices: a masked value stays, and has no weight."""
        fit, weight = block.plan.fit, block.term_weights()
        targets = fit.width if len(fit.pred_shape) == 2 else 1
        if block.pred.shape[1] < targets:  # the block has only a piece of a row
            raise failure(Code.TOO_LARGE, f"R² is taken for each column, and {targets:,} columns are too many")
        if weight is not None:
            weight = np.broadcast_to(weight, block.pred.shape).reshape(-1, targets)
        return Rows(block.pred.reshape(-1, targets), block.labels.reshape(-1, targets), weight), None

    @classmethod
    def of_rows(cls, plan: Plan, rows: Rows) -> Self:
        residuals = Residuals.of(*rows)
        return cls(rows=len(rows.y), unusable=not np.isfinite(residuals.squared_errors).all(), residuals=residuals)

    def update(self, later: Self) -> None:
        if np.shape(self.residuals.squared_errors) != np.shape(later.residuals.squared_errors):
            raise failure(Code.SHAPE_MISMATCH, "R² is taken for each column, and the files differ in their columns")
        self.residuals.update(later.residuals)


TOTALS: dict[Basis, type[MetricTotals]] = {
    Basis.CONFUSION: ConfusionTotals,
    Basis.RANKING: RankingTotals,
    Basis.RESIDUALS: ResidualTotals,
}


def _counted_values(block: Block) -> Array:
    """Says of each value whether it counts: no mask leaves it out, and --ignore-index does not name its label."""
    plan = block.plan
    is_counted = np.ones(block.pred.shape, bool)
    if plan.masks_values:
        is_counted &= block.arrays[Role.MASK] != 0
    labels_are_names = bool(plan.classes.vocabulary)  # they are stored as codes, which --ignore-index does not mean
    if plan.loss.predicts_classes and not labels_are_names:
        for label in plan.options.ignore_index:
            is_counted &= block.labels != label
    return is_counted


def _multilabel_confusion(plan: Plan, rows: Rows, predicted: Array) -> Confusion:
    """Counts each class on its own. For accuracy, as in scikit-learn, a row is right only if all its classes are."""
    actual = rows.y == 1
    if plan.loss.metric and plan.loss.metric.ratio:  # precision, recall, F1 or IoU
        return Confusion.of_each_column(actual, predicted, rows.weight)
    # Every row gets the label 1, and predicts 1 if it is right. The accuracy of that is the share of right rows.
    row_is_right = (actual == predicted).all(axis=1)
    return Confusion.of(np.ones(len(actual)), row_is_right, rows.weight)


def predicted_classes(plan: Plan, rows: Rows) -> Array:
    """Turns predictions of any form into (rows,) classes or, with several labels a row, a yes or no for each."""
    x, options = rows.x, plan.options
    if plan.loss.predicts_classes:
        # Only the first rows were seen when these were taken for classes. If they are really probabilities that
        # began with 0s and 1s, a later 0.8 must still become class 1.
        is_integer = x == np.floor(x)
        return x if is_integer.all() else np.where(is_integer, x, x > options.threshold)
    if plan.loss.is_multilabel or not plan.loss.by_class:  # each score decides one yes or no
        return _is_above(x, plan.scale, options.threshold)
    if options.top is not None:
        return _label_if_among_top(x, rows.y, options.top)
    if options.has(Options.threshold):
        return _thresholded_classes(plan, x)
    return x.argmax(axis=1)


def _label_if_among_top(x: Array, labels: Array, top: int) -> Array:
    """Predicts a class for top-k accuracy: the label if it is among the `top` best classes, or else the best class."""
    top_class = x.shape[1] - 1 - x[:, ::-1].argmax(axis=1)  # the last of a tie, as in `_rank_of_label`
    return np.where(_rank_of_label(x, labels) < top, labels, top_class)


def _thresholded_classes(plan: Plan, x: Array) -> Array:
    """Turns (rows, 2) scores into classes: the positive one wherever its probability is above --threshold."""
    named = named_class(plan, range(2))
    positive = 1 if named is None else int(named)
    (scores,) = _scores_for(plan, x, [positive])
    scale = Scale.PROBS if plan.scale is Scale.PROBS else Scale.LOGITS  # two log-probabilities differ by a logit
    return np.where(_is_above(scores, scale, plan.options.threshold), positive, 1 - positive)


def _is_above(scores: Array, scale: Scale | None, threshold: float) -> Array:
    """Says of each probability or logit whether the probability is above the threshold."""
    if scale is not Scale.LOGITS:
        return scores > threshold
    return scores > 0 if threshold == 0.5 else sigmoid(scores) > threshold  # a tiny logit's sigmoid rounds to 0.5


def _rank_of_label(x: Array, labels: Array) -> Array:
    """Counts the classes that outrank each row's label. As in scikit-learn, the higher column wins a tie."""
    label_score = pick(x, labels)[:, None]
    is_later = np.arange(x.shape[1]) > labels[:, None]
    return np.count_nonzero((x > label_score) | ((x == label_score) & is_later), axis=1)


def ranked_classes(plan: Plan) -> list[int]:
    """Lists the classes whose scores are kept: just the positive one if that is known, and otherwise all."""
    all_classes = range(plan.fit.width if plan.loss.by_class else 2)
    if plan.options.by == By.CLASS:  # each class is shown in turn
        return list(all_classes)
    if not plan.loss.by_class:  # the one column of scores is for class 1
        return [1]
    positive = named_class(plan, all_classes)
    return list(all_classes) if positive is None else [int(positive)]


def _scores_for(plan: Plan, x: Array, classes: list[int]) -> Iterator[Array]:
    """Yields (rows,) scores for each of these classes, which rise with its probability."""
    if not plan.loss.by_class:  # the one column is for class 1
        return (x if index == 1 else -x for index in classes)
    if plan.scale is Scale.PROBS or plan.loss.is_multilabel:
        return (x[:, index] for index in classes)
    if x.shape[1] == 2:  # the logits' difference ranks rows as the softmax does, without rounding confident ones to 1
        return (np.subtract(x[:, index], x[:, 1 - index], dtype=np.float64) for index in classes)
    probabilities = softmax(x)
    return (probabilities[:, index] for index in classes)


def class_name(plan: Plan, key: ClassKey) -> str:
    """Gives a class of a confusion or a ranking as the user writes it."""
    if isinstance(key, str):
        return key
    if plan.loss.by_class:
        return plan.class_name(int(key))
    positive = plan.options.positive
    if positive is not None and not plan.loss.predicts_classes:  # beside one column of scores, labels became 1 and 0
        return positive if key else f"not {positive}"
    return format_number(key)


def named_class(plan: Plan, classes: Sequence[ClassKey]) -> ClassKey | None:
    """Finds the class that --positive names, by its name or else its index. None if it names none of these."""
    wanted = plan.options.positive
    if wanted is None:
        return None
    for spelling in (str, normalized_name):  # an exact match goes before one that ignores case and the like
        for key in classes:
            if spelling(class_name(plan, key)) == spelling(wanted):
                return key
    # --positive 1 can also mean the second of the columns cat and dog, but only if the labels are such indices too.
    labels_are_indices = plan.loss.by_class and not plan.classes.matched
    index = label_number(wanted)
    return index if labels_are_indices and index in classes else None


def confusion_table(plan: Plan, confusion: Confusion) -> ConfusionTable:
    """Gives a confusion as plain data, with its classes named."""
    index = {key: position for position, key in enumerate(confusion.classes)}
    cells = {(index[actual], index[predicted]): weight for (actual, predicted), weight in confusion.cells.items()}
    return ConfusionTable([class_name(plan, key) for key in index], cells)
