"""The eight metrics as commands. A metric of classes has a form for each kind of prediction that it takes."""

from lossctl.core import option
from lossctl.core.arrays import Array, np
from lossctl.core.codes import Code
from lossctl.core.options import AnyOption, Options
from lossctl.core.roles import Role, Scale
from lossctl.losses.metrics import confusion, ranking
from lossctl.losses.metrics.confusion import Average
from lossctl.losses.record import BINARY, BY_CLASS, ELEMENT_WISE, Basis, Family, Input, Loss, Metric, Rule
from lossctl.losses.reductions import MEAN
from lossctl.losses.regression import MSE
from lossctl.losses.scores import squared_error
from lossctl.losses.terms import Terms

AVERAGE = option.choice("How to average over the classes. Macro when omitted, above two.", Average).but(name="average")
_FROM = Options.from_.but(
    help="What the scores are. Told from their values when omitted.", choices=(Scale.PROBS, Scale.LOGITS)
)
_STEPS = {
    Basis.CONFUSION: "predicted class → confusion matrix → ratio",
    Basis.RANKING: "sort by score → trace the curve → its area",
}


def _zero_for_each_row(x: Array, y: Array, **options: object) -> Terms:
    """Gives (rows,) zeros. These metrics are no sum of terms, but the pass counts and weighs the rows by them."""
    return Terms(np.zeros(len(x)), grad=lambda: np.zeros_like(x), steps=lambda: {})


def _zero_for_each_value(x: Array, y: Array, **options: object) -> Terms:
    """Gives (rows, width) zeros as terms. A metric has none, but the pass counts and weighs the values by them."""
    return Terms(np.zeros(x.shape), grad=lambda: np.zeros_like(x), steps=lambda: {})


def _classifier_metric(
    name: str,
    title: str,
    metric: Metric,
    *,
    aliases: tuple[str, ...] = (),
    formula: str,
    use: str,
    options: tuple[AnyOption, ...] = (),
    order_matters: bool = False,
) -> Loss:
    """Makes a metric's record. It takes a score for each class, and has variants for one column and for classes."""
    ratio_options = (Options.threshold, AVERAGE) if metric.ratio else ()
    of_class_scores = Loss(
        name=name,
        title=title,
        family=Family.METRICS,
        metric=metric,
        aliases=aliases,
        inputs=(
            Input(Role.PRED, "scores, as probabilities or logits"),
            Input(Role.LABELS, "classes", Rule.INDEX_OR_SAME),
        ),
        shape=BY_CLASS,
        kernel=_zero_for_each_row,
        reductions=(MEAN,),
        steps=_STEPS[metric.basis],
        formula=formula,
        use=use,
        example="0.9,0.6,0.4,0.2,0.7,0.3 1,0,1,0,1,1",
        options=(*options, *ratio_options, _FROM),
        checks=(Code.SWAPPED, Code.ONE_BASED, Code.CLASS_ORDER, Code.UNSHIFTED),
        follows_sklearn=True,
        hides_nan=True,
        takes_float32=True,
    )
    of_one_column = of_class_scores._replace(
        inputs=(Input(Role.PRED, "scores"), Input(Role.LABELS, "0 or 1", valid=BINARY._replace(enforced=True))),
        shape=ELEMENT_WISE,
        kernel=_zero_for_each_value,
        checks=(Code.SWAPPED,),
        takes_float32=False,
        order_matters=order_matters,
    )
    if metric.basis is Basis.RANKING:  # predicted classes have no order to rank them by
        return of_class_scores._replace(of_one_column=of_one_column)
    of_classes = of_one_column._replace(
        inputs=(Input(Role.PRED, "classes"), Input(Role.LABELS, "classes")),
        steps="confusion matrix → ratio",
        predicts_classes=True,
    )
    return of_class_scores._replace(of_one_column=of_one_column, of_classes=of_classes)


ACCURACY = _classifier_metric(
    "accuracy",
    "accuracy",
    Metric(Basis.CONFUSION),
    aliases=("acc",),
    formula="right / all",
    use="The share of the rows that are right. It flatters a model where one class is rare.",
    options=(Options.top, Options.threshold),
)

PRECISION = _classifier_metric(
    "precision",
    "precision",
    Metric(Basis.CONFUSION, ratio=confusion.PRECISION),
    formula="TP / (TP + FP)",
    use="Of the rows predicted to be positive, the share that is. For when a false alarm costs most.",
    order_matters=True,
)

RECALL = _classifier_metric(
    "recall",
    "recall",
    Metric(Basis.CONFUSION, ratio=confusion.RECALL),
    aliases=("sensitivity",),
    formula="TP / (TP + FN)",
    use="Of the positive rows, the share that is found. For when a miss costs most.",
    order_matters=True,
)

F1 = _classifier_metric(
    "f1",
    "F1 score",
    Metric(Basis.CONFUSION, ratio=confusion.F1),
    formula="2·TP / (2·TP + FP + FN)",
    use="The harmonic mean of precision and recall, which is high only where both are.",
)

IOU = _classifier_metric(
    "iou",
    "intersection over union",
    Metric(Basis.CONFUSION, ratio=confusion.IOU),
    aliases=("jaccard_score",),
    formula="TP / (TP + FP + FN)",
    use="The overlap of the predicted and the true rows of a class, or of the pixels of two masks.",
)

AUC = _classifier_metric(
    "auc",
    "area under the ROC curve",
    Metric(Basis.RANKING, area=ranking.UNDER_ROC),
    aliases=("roc_auc_score", "auroc"),
    formula="pairs of a positive and a negative row in the right order / all such pairs, where a tie counts half",
    use="How well the scores rank, at any threshold. Above two classes, the mean of each against the rest.",
)

AVERAGE_PRECISION = _classifier_metric(
    "average-precision",
    "average precision",
    Metric(Basis.RANKING, area=ranking.UNDER_PRECISION_RECALL),
    formula="Σ (rise in recall × precision), over the thresholds",
    use="How well the scores rank a rare class. Above two classes, the mean of each against the rest.",
)

R2 = Loss(
    name="r2",
    title="coefficient of determination",
    family=Family.METRICS,
    metric=Metric(Basis.RESIDUALS),
    aliases=("r-squared",),
    inputs=MSE.inputs,
    kernel=squared_error,
    reductions=(MEAN,),
    steps="squared errors ÷ the labels' own → 1 - that",
    formula="1 - Σ (x - y)² / Σ (y - mean y)², for each column, and then their mean",
    use="Real values: 1 is exact, and 0 is as good as always predicting the labels' mean.",
    example="2.5,0,2,8 3,-0.5,2,7",
    checks=(Code.SCALE_MISMATCH,),
    follows_sklearn=True,
    order_matters=True,
    takes_float32=True,
)

LOSSES = (ACCURACY, PRECISION, RECALL, F1, IOU, AUC, AVERAGE_PRECISION, R2)
# This differs from one of the above by a setting, and is not listed.
PRESETS = (
    ACCURACY._replace(
        name="top-k-accuracy", aliases=(), options=(Options.top.but(default=2), Options.threshold, _FROM)
    ),
)
