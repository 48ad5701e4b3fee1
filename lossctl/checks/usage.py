"""Whether the options suit the operands. These are checked before the pass, once the operands are open."""

import numpy as np

from lossctl.bind.binding import Binding
from lossctl.bind.classes import Classes
from lossctl.core import limits
from lossctl.core.arrays import Array
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, error, fix
from lossctl.core.errors import failure
from lossctl.core.options import AnyOption, By, Options
from lossctl.core.roles import Role
from lossctl.core.words import counted, joined_names, listed, quoted
from lossctl.losses.shape_rules import Fit
from lossctl.request import Request

_CLASSES_PER_SPARE_TOKEN = 50  # a model often has up to 2% more outputs than its tokenizer has tokens, or fewer


def unmatched_names(request: Request, binding: Binding) -> Diagnostic | None:
    """Returns the error for labels that are names, such as cat and dog, where nothing says which class each is."""
    labels = binding.operands.get(Role.LABELS)
    if labels is None or labels.vocabulary is None:  # there are no names
        return None
    names_have_classes = binding.classes.matched or binding.classes.positive is not None
    if names_have_classes or request.loss.predicts_classes:  # predicted names are simply compared with the labels
        return None
    # The sample holds a number in place of each name, which is its index in the vocabulary.
    codes = labels.sample[~np.isnan(labels.sample)].tolist()
    code_of_name = {labels.vocabulary.names[int(code)]: code for code in dict.fromkeys(codes)}
    seen = f"{labels.title()} holds names ({listed(list(code_of_name))})"
    pred = binding.operands[Role.PRED].sample
    if request.loss.takes_indices:
        return _ask_for_classes(seen, list(code_of_name), pred)
    mean_of_name = {name: _mean_prediction(pred, labels.sample, code) for name, code in code_of_name.items()}
    return _ask_for_positive(seen, mean_of_name)


def _ask_for_classes(seen: str, names: list[str], pred: Array) -> Diagnostic:
    """Returns the error that asks which column of predictions stands for each name."""
    fixes = []
    has_a_column_each = pred.shape[1:] == (len(names),)
    if has_a_column_each:
        in_order = Options.classes.to(joined_names(sorted(names)))
        fixes.append(fix("the columns are in sorted order, as scikit-learn's are", in_order))
    advice = "name the class of each column with --classes A,B,…, in the columns' order"
    return error(Code.TEXT_LABELS, f"{seen}, and no prediction column is named after them: {advice}", *fixes)


def _ask_for_positive(seen: str, mean_prediction: dict[str, float]) -> Diagnostic:
    """Returns the error that asks which name counts as 1. It offers the two whose rows have the highest predictions."""
    likeliest = sorted(mean_prediction, key=lambda name: (-mean_prediction[name], name))[:2]
    fixes = [fix(f"the predictions are for {quoted(name)}", Options.positive.to(name)) for name in likeliest]
    return error(Code.TEXT_LABELS, f"{seen}; say which one counts as 1 with --positive", *fixes)


def _mean_prediction(pred: Array, labels: Array, label: float) -> float:
    """Returns the mean prediction of the rows that have this label, or 0 if there are none."""
    size = min(pred.size, labels.size)
    with_label = pred.ravel()[:size][labels.ravel()[:size] == label]
    return float(np.nan_to_num(with_label).mean()) if with_label.size else 0


def require_usable_options(request: Request, binding: Binding, fit: Fit) -> None:
    """Raises if a row is too long, or if an option means nothing for operands of these shapes."""
    limit = limits.SAMPLE_VALUES if request.loss.shape.row_is_a_sample else limits.ROW_VALUES
    rows_cannot_be_split = bool(fit.reduced_axes) or request.options.skip_missing
    if rows_cannot_be_split and fit.width > limit:
        raise failure(Code.TOO_LARGE, f"a row has {fit.width:,} values, and the limit is {limit:,}")
    _require_usable_classes(request, binding, fit)
    if not binding.metadata.group:  # --by names no column, so it may be one of lossctl's own groupings
        _require_usable_groups(request, fit)
    if request.loss.metric:
        _require_usable_for_a_metric(request, fit)
    if not fit.labels_are_indices and not request.loss.predicts_classes:
        _refuse_options_for_indices(request.options)


def _require_usable_classes(request: Request, binding: Binding, fit: Fit) -> None:
    """Raises if --classes, --positive or --one-based does not suit these predictions and labels."""
    options, loss = request.options, request.loss
    if options.classes is not None:
        if loss.predicts_classes:
            raise failure(Code.USAGE, "--classes names columns of scores, and these predictions are classes already")
        _require_a_name_for_each_column(binding.classes, fit.width)
    is_a_loss_on_several_columns = loss.by_class and not loss.metric  # a metric can single out one class of several
    if options.positive is not None and is_a_loss_on_several_columns:
        raise failure(Code.USAGE, "--positive is for one column of predictions; for several, use --classes")
    if options.one_based and binding.classes.vocabulary:
        raise failure(Code.USAGE, "--one-based is for numbers, and these labels are names")


def _require_a_name_for_each_column(classes: Classes, columns: int) -> None:
    """Raises unless --classes has as many names as there are columns. A tokenizer may be a few off."""
    are_tokens = classes.are_tokens  # only a tokenizer's names say how they join into text
    spare = max(columns // _CLASSES_PER_SPARE_TOKEN, 1) if are_tokens else 0
    if abs(len(classes.names) - columns) > spare:
        named = counted(len(classes.names), "class", "classes")
        raise failure(Code.USAGE, f"--classes names {named}, but the predictions have {columns:,}")


def _require_usable_groups(request: Request, fit: Fit) -> None:
    """Raises if --by class, confidence, sequence or position means nothing for this loss and these shapes."""
    by = request.options.by
    if by == By.CLASS:
        _require_true_classes(request, fit)
    elif by == By.CONFIDENCE:
        _require_confidences(request, fit)
    elif by in (By.SEQUENCE, By.POSITION):
        # An element-wise loss counts its positions along axis 1.
        axes_needed = 2 if by == By.POSITION and fit.is_elementwise else 1
        if len(fit.positions_shape) < axes_needed:
            raise failure(Code.USAGE, f"--by {by} needs sequences, and the losses have the shape {fit.positions_shape}")


def _require_true_classes(request: Request, fit: Fit) -> None:
    """Raises unless each term of the loss belongs to one class, as --by class needs."""
    loss = request.loss
    labels_shape = fit.aligned_shapes.get(Role.LABELS, ())
    has_classes = loss.takes_indices or loss.predicts_classes or loss.shape.per_class  # as ce, f1 and dice
    # Yes and no are classes too, as in bce, but not where one term covers a row of several such labels.
    is_yes_or_no = loss.label_pair and all(labels_shape[axis] == 1 for axis in fit.reduced_axes)
    if not (has_classes or is_yes_or_no):
        message = f"--by class needs one true class per row, and {loss.name} has none; group by a column instead"
        raise failure(Code.USAGE, message)


def _require_confidences(request: Request, fit: Fit) -> None:
    """Raises unless each term of the loss has one predicted probability, as --by confidence needs."""
    loss = request.loss
    if loss.metric:
        raise failure(Code.USAGE, "--by confidence is for a loss: logloss shows it, with the accuracy in each range")
    is_a_classifier = request.scale is not None and (loss.takes_indices or loss.label_pair == (0, 1))
    one_confidence_a_term = loss.by_class or fit.is_elementwise
    if not (is_a_classifier and one_confidence_a_term):
        message = f"--by confidence is for probabilities or logits of classes, and {loss.name} has none"
        raise failure(Code.USAGE, message)


def _require_usable_for_a_metric(request: Request, fit: Fit) -> None:
    """Raises if --top or --threshold does not suit these predictions, or if both are given."""
    options, has_class_scores = request.options, request.loss.by_class
    if options.top is not None and not has_class_scores:
        raise failure(Code.USAGE, "--top needs a score for each class, and these predictions have one value a row")
    if options.top is not None and options.has(Options.threshold):
        raise failure(Code.USAGE, "--top and --threshold both say which rows are right: give one")
    if options.has(Options.threshold) and has_class_scores and fit.width != 2:
        raise failure(Code.USAGE, f"--threshold is for two classes, and the predictions have {fit.width:,}")


def _refuse_options_for_indices(options: Options) -> None:
    """Raises if an option for class indices is set. It is called for labels that are one-hot or soft."""
    option: AnyOption
    if any(label >= 0 for label in options.ignore_index):  # a negative one, such as -100, names no class
        option = Options.ignore_index
    elif options.one_based:
        option = Options.one_based
    else:
        return
    message = f"{option.flag} is for class indices, and these labels are one-hot or soft"
    raise failure(Code.USAGE, message, fix("leave it out", option.to(None)))
