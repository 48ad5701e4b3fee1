"""Every diagnostic code. `explain`, the reference and the messages' "why" lines all come from here.

The tests run each example: the wrong one must raise its code, and the right one must pass in silence.
"""

from typing import Literal, NamedTuple

from lossctl.core.codes import Code


class Entry(NamedTuple):
    """What a code means: its level, when it is raised, why it matters, and a wrong and a right command."""

    level: Literal["error", "stop", "warning", "note"]  # "stop" is an error, or only a warning on fewer than 4 rows
    rule: str
    why: str = ""
    wrong: str = ""
    right: str = ""


_LOGITS = "'[[2,1,0],[0,3,1],[1,0,2],[4,0,1]]'"
_PROBS = "'[[0.7,0.3],[0.2,0.8],[0.9,0.1],[0.4,0.6]]'"
_PAIRS = "'[[2,-1],[-1,3],[1,0],[0,2]]'"
_SIGMOIDS = "0.9,0.1,0.8,0.2,0.7,0.3,0.95,0.05 1,0,1,0,1,0,1,0"
_RISING, _ONES = ",".join(f"{tenths / 10:g}" for tenths in range(11, 27)), ",".join("1" * 16)
_CE = f"ce {_LOGITS} 0,1,2,0"


def _repeated(rows: str, times: int) -> str:
    """Writes a quoted list that holds these rows so many times, for an example that needs many rows."""
    return "'[" + ",".join([rows] * times) + "]'"


_PADDED = _repeated("[" + ",".join(["[0,1,2,1,2]"] * 7) + "]", 2) + " '[[1,2,0,0,0,0,0],[3,4,1,0,0,0,0]]'"

CATALOGUE = {
    # Shapes
    Code.SHAPE_MISMATCH: Entry(
        "error", "The shapes do not obey the loss's rule or, under `run`, those of any operation.", "",
        f"ce {_LOGITS} 0,1", _CE,
    ),
    Code.BROADCAST: Entry(
        "error",
        "The shapes differ, and PyTorch would broadcast them.",
        "Broadcasting scores predictions against other rows' labels, and the result looks plausible.",
        "mse '[[1],[2],[3]]' '[1,2,3]'",
        "mse '[[1],[2],[3]]' '[1,2,3]' --squeeze",
    ),
    Code.EXTRA_AXIS: Entry(
        "error",
        "The shapes differ only by axes of size 1.",
        "PyTorch refuses these shapes. Name the axis when you squeeze, or a batch of one is dropped too.",
        f"ce {_LOGITS} '[[0],[1],[2],[0]]'",
        f"ce {_LOGITS} '[[0],[1],[2],[0]]' --squeeze",
    ),
    Code.CLASS_AXIS: Entry(
        "error",
        "The classes seem to be on another axis, or could be on either of two. A filter on three axes must be told.",
        "PyTorch takes the softmax along axis 1. Move the axis; a reshape would mix up the values.",
        "ce '[[[2,1,0],[0,3,1]]]' '[[0,1]]'",
        "ce '[[[2,1,0],[0,3,1]]]' '[[0,1]]' --class-axis -1",
    ),
    Code.SCRAMBLED_AXES: Entry(
        "error",
        "Under `run` only: a view or a reshape stands where the class axis should have been moved.",
        "A view keeps the values in their order, so each row is then made of several places' scores.",
    ),
    Code.ONE_HOT_LABELS: Entry(
        "error",
        "One-hot labels, for a loss that takes class indices.",
        "Of PyTorch's class losses, only cross_entropy takes labels of the predictions' shape.",
        "nll '[[-0.1054,-2.3026]]' '[[1,0]]'",
        "ce '[[-0.1054,-2.3026]]' '[[1,0]]' --from log-probs",
    ),
    Code.INDEX_LABELS: Entry(
        "error",
        "Class indices, for a loss that takes one label for each prediction.",
        "One right class per row calls for a softmax and cross-entropy.",
        f"bce-logits {_LOGITS} 0,1,2,0",
        _CE,
    ),
    Code.ONE_CLASS: Entry(
        "error",
        "There is only one class.",
        "The softmax of one logit is always 1, so cross-entropy is 0 and nothing is learned.",
        "ce '[[2],[-1]]' '[[1],[0]]'",
        "bce-logits '[[2],[-1]]' '[[1],[0]]'",
    ),
    Code.FLAT_SCORES: Entry(
        "error",
        "One score per row, for a loss that takes one for each class.",
        "The softmax would run across the batch, so that the rows compete with each other.",
        "ce 2,-1,3 1,0,1",
        "bce-logits 2,-1,3 1,0,1",
    ),
    Code.WEIGHT_SHAPE: Entry(
        "error", "The weights do not fit the predictions.", "", f"{_CE} --weight 1,2", f"{_CE} --weight 1,2,1"
    ),
    Code.WEIGHT_AXIS: Entry(
        "error",
        "A 1-D weight fits both axis 1 and the last axis.",
        "Weights meant for the channels would fall on the columns of the image.",
        "bce-logits '[[[2,-1],[1,3]]]' '[[[1,1],[0,1]]]' --pos-weight 9,1",
        "bce-logits '[[[2,-1],[1,3]]]' '[[[1,1],[0,1]]]' --pos-weight '[[9],[1]]'",
    ),
    Code.AMBIGUOUS_SHAPE: Entry(
        "error",
        "A table with one row or one column fits in two ways that give different losses.",
        "",
        "kl -0.5108,-0.9163 0.5,0.5 --reduction batchmean",
        "kl '[[-0.5108,-0.9163]]' '[[0.5,0.5]]' --reduction batchmean",
    ),
    # Predictions
    Code.SOFTMAX_TWICE: Entry(
        "error",
        "Rows in [0, 1] that sum to 1, where logits belong. A warning on under 4 rows that hold only 0 and 1.",
        "The loss takes a softmax of its own, which flattens probabilities, so it can never approach 0.",
        f"ce {_PROBS} 0,1,0,1",
        f"ce {_PROBS} 0,1,0,1 --from probs",
    ),
    Code.SIGMOID_TWICE: Entry(
        "error",
        "8 or more values in [0, 1] where logits belong, which are named as probabilities or explain the labels better "
        "as such. The fewer the values, the better they must do. Otherwise a note.",
        "A second sigmoid squeezes them between 0.5 and 0.73, so the model can never say no.",
        f"bce-logits {_SIGMOIDS}",
        f"bce {_SIGMOIDS}",
    ),
    Code.SIGMOID_BEFORE_SOFTMAX: Entry(
        "warning",
        "30 or more rows in [0, 1], spread over more than 0.5, that do not sum to 1, with no temperature under 0.5.",
        "Logits that differ by at most 1 can never give a confident softmax.",
        f"ce {_repeated('[0.9,0.3]', 30)} {_repeated('0', 30)}",
        f"ce {_repeated('[2.2,-0.8]', 30)} {_repeated('0', 30)}",
    ),
    Code.NOT_LOG_PROBS: Entry(
        "stop",
        "Values that are not log-probabilities, where those belong: a row's logsumexp is over 0.05 from 0.",
        "PyTorch takes logs here, and does not check. On anything else, the result is meaningless and can be negative.",
        f"nll {_LOGITS} 0,1,2,0",
        _CE,
    ),
    Code.NOT_PROBS: Entry(
        "error",
        "A probability outside [0, 1], or a negative value for log.",
        "Such a value is no probability. Usually the sigmoid or the softmax is missing.",
        "bce 2,-1 1,0",
        "bce-logits 2,-1 1,0",
    ),
    Code.NOT_NORMALIZED: Entry(
        "stop",
        "Probabilities whose rows do not sum to 1: within 0.01, or what their rounding allows, up to 0.1.",
        "Raising all of a row's values would lower the loss, so it no longer measures the model.",
        f"ce {_repeated('[0.9,0.6]', 4)} 0,1,0,0 --from probs",
        f"ce {_repeated('[0.9,0.6]', 4)} 0,1,0,0 --from probs --normalize",
    ),
    Code.SOFTMAX_AXIS: Entry(
        "stop",
        "The values are normalised along another axis than the classes'.",
        "Each row's output then depends on the other rows.",
        "ce '[[0.1,0.4],[0.2,0.3],[0.3,0.2],[0.4,0.1]]' 1,1,0,0 --from probs",
        f"ce {_PROBS} 0,1,0,1 --from probs",
    ),
    Code.SQUASHED_LOGITS: Entry(
        "warning",
        "64 or more logits that pile up where ReLU, tanh or a clamp would cut them off.",
        "Where a logit is cut off it has no gradient, and the softmax can never be confident there.",
        f"bce-logits {_repeated(_RISING + ',0,0,0,0', 4)} {_repeated(_ONES + ',0,0,0,0', 4)}",
        f"bce-logits {_repeated(_RISING + ',-1,-2,-1,-3', 4)} {_repeated(_ONES + ',0,0,0,0', 4)}",
    ),
    Code.NO_GRADIENT: Entry(
        "error",
        "Under `run` only: the gradient of a loss, of one term or to one part of the model is cut off.",
        "What lies behind the cut learns nothing from this loss.",
    ),
    Code.SWAPPED: Entry(
        "stop",
        "The predictions are all 0 or 1 while the labels are continuous, or the shapes fit only when swapped.",
        "PyTorch takes (predictions, labels). Keras and scikit-learn take them the other way round.",
        "bce 1,0,1,0 0.9,0.2,0.7,0.4",
        "bce 0.9,0.2,0.7,0.4 1,0,1,0",
    ),
    Code.SIGMOID_ON_TWO_LOGITS: Entry(
        "warning",
        "bce-logits on two logits per row with one-hot labels. A note below 8 rows.",
        "The two outputs are trained separately, so both can be high at once.",
        f"bce-logits {_repeated('[2,-1]', 8)} {_repeated('[1,0]', 8)}",
        f"ce {_repeated('[2,-1]', 8)} {_repeated('[1,0]', 8)}",
    ),
    Code.SCALE_MISMATCH: Entry(
        "warning",
        "10 or more predictions follow the labels closely, but with a far different spread or mean.",
        "A scaler or a log was applied to one side and not undone, so the loss measures that and not the model.",
        "rmse 11,19,32,38,52,61,69,80,91,99 0.1,0.2,0.3,0.4,0.5,0.6,0.7,0.8,0.9,1",
        "rmse 11,19,32,38,52,61,69,80,91,99 10,20,30,40,50,60,70,80,90,100",
    ),
    Code.NEGATIVE_RATE: Entry(
        "error",
        "A negative rate, with --no-log-input.",
        "The logarithm of a negative rate is NaN.",
        "poisson -0.5,1 1,2 --no-log-input",
        "poisson -0.5,1 1,2",
    ),
    Code.NOT_LOG_RATES: Entry(
        "error",
        "Predictions that explain the counts far better as rates than as the log-rates that poisson takes.",
        "The loss takes their exp, so a rate of 30 is scored as one of ten trillion.",
        "poisson 37.6,20.5,8.2 44,18,9",
        "poisson 37.6,20.5,8.2 44,18,9 --no-log-input",
    ),
    Code.NEGATIVE_VARIANCE: Entry(
        "error",
        "A negative variance.",
        "If the model gives the log of the variance, take its exp.",
        "gaussian 1,2 1,3 -0.5,1",
        "gaussian 1,2 1,3 0.6,2.7",
    ),
    # Labels
    Code.ONE_BASED: Entry(
        "error",
        "The labels run from 1 to C. A warning where label C is absent, but counting from 1 fits far better.",
        "Every row is scored against the wrong class. R, MATLAB and Julia count from 1.",
        f"ce {_LOGITS} 1,2,3,1",
        f"ce {_LOGITS} 1,2,3,1 --one-based",
    ),
    Code.CLASS_ORDER: Entry(
        "warning",
        "On 30 or more rows, two or more classes go mostly to columns that are not theirs, far beyond chance.",
        "The labels were numbered in one order and the model trained in another, as when folders are sorted as text.",
        f"ce {_repeated('[0,5],[0,5],[5,0],[5,0]', 10)} {_repeated('0,0,1,1', 10)}",
        f"ce {_repeated('[0,5],[0,5],[5,0],[5,0]', 10)} {_repeated('0,0,1,1', 10)} --classes 1,0",
    ),
    Code.VOID_LABEL: Entry(
        "error",
        "255 or -1 among valid labels.",
        "Those positions have no class. Relabelling them as 0 would train them as background.",
        f"ce {_LOGITS} 0,1,2,255",
        f"ce {_LOGITS} 0,1,2,255 --ignore-index 255",
    ),
    Code.MASK_255: Entry(
        "error",
        "Two classes, and labels that are only 0 and 255. A warning if 255 is being ignored.",
        "255 is the foreground here. Without it, the model would learn only background.",
        f"ce {_PAIRS} 0,255,0,255",
        f"ce {_PAIRS} 0,255,0,255 --classes 0,255",
    ),
    Code.LABEL_RANGE: Entry(
        "error",
        "Any other label that the loss does not take, such as 0 and 1 where -1 and 1 belong.",
        "Such a label stands for no class. PyTorch refuses it, or puts it into the formula as it is.",
        "soft-margin 2,-1 1,0",
        "soft-margin 2,-1 1,0 --positive 1",
    ),
    Code.FRACTIONAL_LABELS: Entry(
        "error",
        "Class indices that are not whole.",
        "Casting them to integers would silently give the wrong classes.",
        f"ce {_LOGITS} 0,0.0039,0.0078,0",
        _CE,
    ),
    Code.SOFT_LABELS: Entry(
        "error",
        "One-hot or soft labels for ce that are negative or do not sum to 1.",
        "A softmax always sums to 1, so it can never match such a row.",
        "ce '[[2,1,-1],[0,3,1]]' '[[1,1,0],[0,1,0]]'",
        "bce-logits '[[2,1,-1],[0,3,1]]' '[[1,1,0],[0,1,0]]'",
    ),
    Code.UNSHIFTED: Entry(
        "warning",
        "The next label takes over a quarter off the loss, beyond chance, and gives under 0.8 ln C. "
        "An error where the labels are the model's input, as `input_ids` and a copy of it are. "
        "A note where the model predicts too little to tell.",
        "A language model's output at one position predicts the next token.",
        f"ce {_repeated('[0,5],[5,0]', 16)} {_repeated('0,1', 16)}",
        f"ce {_repeated('[0,5],[5,0]', 16)} {_repeated('0,1', 16)} --shift",
    ),
    Code.SHIFTED_TWICE: Entry(
        "warning",
        "The label before takes over a quarter off the loss, beyond chance, and gives under 0.8 ln C.",
        "Each position is scored against the token after the next. Hugging Face's models shift the labels themselves.",
        f"ce {_repeated('[5,0,0],[0,5,0],[0,0,5]', 12)} {_repeated('0,1,2', 12)} --shift",
        f"ce {_repeated('[5,0,0],[0,5,0],[0,0,5]', 12)} {_repeated('0,1,2', 12)}",
    ),
    Code.PADDING: Entry(
        "warning",
        "One id fills an end of many sequences, and is rare inside them. An error where a mask in the file says so.",
        "The loss then measures how well the model predicts padding, and depends on how the batches were cut.",
        f"ce {_PADDED} --class-axis -1",
        f"ce {_PADDED} --class-axis -1 --ignore-index 0",
    ),
    Code.MASK_LABELS: Entry(
        "error",
        "A 0/1 mask, where multilabel-margin takes lists of class indices.",
        "PyTorch would read the mask as lists of the classes 0 and 1, and the result would be meaningless.",
        "multilabel-margin '[[0.1,0.2,0.4,0.8]]' '[[1,0,0,1]]'",
        "multilabel-margin '[[0.1,0.2,0.4,0.8]]' '[[0,3,-1,-1]]'",
    ),
    Code.NEGATIVE_COUNT: Entry(
        "error",
        "A negative count, for poisson.",
        "With a negative count, the loss has no minimum. Standardised targets call for mse or gaussian.",
        "poisson 0.1,1.2 -1,3",
        "poisson 0.1,1.2 1,3",
    ),
    Code.NEGATIVE_WEIGHT: Entry(
        "error",
        "A negative sample weight, or a mask that is negative or NaN.",
        "A negative weight rewards a higher loss on that row.",
        "mse 1,2 1,3 --sample-weight 2,-1",
        "mse 1,2 1,3 --sample-weight 2,1",
    ),
    Code.TEXT_LABELS: Entry(
        "error",
        "Labels are names, and nothing says which column, or which outcome, each one means.",
        "The result depends on which class is which, and the names alone do not say.",
        "ce '[[2,-1],[0,3]]' dog,cat",
        "ce '[[2,-1],[0,3]]' dog,cat --classes dog,cat",
    ),
    # Results
    Code.ALL_IGNORED: Entry(
        "error",
        "The mean would divide by 0.",
        "PyTorch gives NaN, which then spreads through the running loss.",
        "ce '[[2,1]]' '[-100]'",
        "ce '[[2,1],[0,3]]' '[-100,1]'",
    ),
    Code.UNDEFINED_METRIC: Entry(
        "error",
        "A metric has no value, as AUC has none on one class. A note, where that is so for one class or group of many.",
        "",
        "auc 0.9,0.2,0.6 1,1,1",
        "auc 0.9,0.2,0.6 1,0,1",
    ),
    Code.MISSING_VALUE: Entry(
        "error",
        "NaN or an empty cell in a row that counts.",
        "One NaN makes the whole loss NaN.",
        "mse 1,2,3 1,nan,3",
        "mse 1,2,3 1,nan,3 --skip-missing",
    ),
    Code.INFINITE_VALUE: Entry(
        "error",
        "Any other loss that is not finite. A -inf logit on another class is a mask, and fine with class indices.",
        "",
        "ce '[[inf,1]]' '[0]'",
        "ce '[[2,-inf]]' '[0]'",
    ),
    Code.ZERO_PROBABILITY: Entry(
        "warning",
        "The true class has probability 0.",
        "A few such rows outweigh all the others. Often the probabilities were rounded.",
        "bce 0,0.8 1,1",
        "bce 0,0.8 1,1 --clip 1e-7",
    ),
    Code.KL_REDUCTION: Entry(
        "error",
        "kl with no --reduction.",
        "PyTorch's default is smaller than the KL divergence by the number of classes.",
        "kl '[[-0.5108,-0.9163]]' '[[0.5,0.5]]'",
        "kl '[[-0.5108,-0.9163]]' '[[0.5,0.5]]' --reduction batchmean",
    ),
    Code.ROOT_REDUCTION: Entry(
        "error",
        "The root of a mean, on several columns, with no --reduction.",
        "The root of the overall mean is not the mean of the columns' roots, and tools differ in which they give.",
        "rmse '[[1,2],[3,4]]' '[[1,0],[2,0]]'",
        "rmse '[[1,2],[3,4]]' '[[1,0],[2,0]]' --reduction columns",
    ),
    Code.UNEXPECTED_VALUE: Entry(
        "error",
        "The loss does not match --expect, or lies beyond --min or --max.",
        "",
        "mse 1,2 1,4 --expect 4",
        "mse 1,2 1,4 --expect 2",
    ),
    Code.LABEL_DTYPE: Entry("note", "The labels are stored in a dtype that PyTorch refuses, such as int32 indices."),
    Code.FLOAT16_OVERFLOW: Entry("note", "float16 input whose sum or count passes 65,504, where PyTorch overflows."),
    Code.WEIGHTED_MEAN: Entry(
        "note",
        "With --weight, one-hot and yes-or-no labels divide by the count, where class indices divide by their weights.",
        "",
        "ce '[[2,1],[0,3]]' '[[1,0],[0,1]]' --weight 1,4",
        "ce '[[2,1],[0,3]]' 0,1 --weight 1,4",
    ),
    Code.MSE_ON_CLASSES: Entry(
        "note",
        "mse on probabilities and 0/1 labels, whose gradient fades where the model is confidently wrong.",
        "",
        "mse 0.9,0.2 1,0",
        "bce 0.9,0.2 1,0",
    ),
    # The training step, under `run` only
    Code.UNUSED_LOSS: Entry(
        "warning",
        "A loss is computed with a gradient, and never reaches a backward pass.",
        "A loss that is left out of the total trains nothing.",
    ),
    Code.REPEATED_TERM: Entry(
        "warning",
        "One tensor is added to the total twice.",
        "It counts double, and often stands where another term was meant.",
    ),
    Code.CONSTANT_LOSS: Entry(
        "warning",
        "The total does not change, although the batches or the weights do.",
        "The model's output cancels out of the loss, so the loss cannot guide it.",
    ),
    Code.UNBOUNDED_LOSS: Entry(
        "warning",
        "A term rewards the outputs for running away in either direction, as with a wrong sign.",
        "Such a loss falls however bad the model is.",
    ),
    Code.UNREACHABLE_LABELS: Entry(
        "warning",
        "Many labels lie outside the range of the last activation, or the range that the formula needs.",
        "No weights can fit those labels.",
    ),
    Code.TARGET_GRADIENT: Entry(
        "warning",
        "A bootstrapped target carries a gradient.",
        "Each step also pulls the target towards the prediction.",
    ),
    Code.EOS_IGNORED: Entry(
        "warning",
        "The end-of-text token is never scored, as when it is also the padding.",
        "The model never learns to stop.",
    ),
    Code.NOT_UPDATED: Entry(
        "error",
        "Parameters get gradients and never change. It is a warning for a part of the model.",
        "Weights that do not change learn nothing.",
    ),
    Code.STALE_GRADIENT: Entry(
        "error",
        "A gradient is used by two steps, as with no `zero_grad`.",
        "PyTorch adds each gradient to the last, until it is zeroed.",
    ),
    Code.DISCARDED_GRADIENT: Entry(
        "warning",
        "A pass's whole gradient is zeroed before any step uses it.",
        "Those passes teach the model nothing.",
    ),
    Code.ACCUMULATION_SCALE: Entry(
        "warning",
        "One step adds the means of several batches, and none is divided by their number.",
        "Clipping and the learning rate then act differently from one large batch.",
    ),
    Code.FUTURE_LEAK: Entry(
        "error",
        "An output depends on the token that is its label.",
        "The model learns to copy the answer, which it will not have when it generates.",
    ),
    Code.BATCH_LEAK: Entry(
        "warning",
        "One sample's output depends on other samples, with no layer that is meant to do so.",
        "The answer for a sample changes with the batch that it is in.",
    ),
    Code.NAN_GRADIENT: Entry(
        "error",
        "The loss is finite, and its gradient is not.",
        "The next step makes the weights NaN.",
    ),
    Code.DIVERGED: Entry(
        "error",
        "The loss has grown by orders of magnitude.",
        "Each step overshoots further than the last.",
    ),
    Code.GRAPH_REUSE: Entry(
        "error",
        "A backward pass needs a tensor that an earlier pass has freed, or that was changed in place.",
        "Autograd keeps what it needs only until one pass has used it, and only while it is unchanged.",
    ),
    # Reading
    Code.AMBIGUOUS_COLUMNS: Entry(
        "error", "It is open which columns hold the labels or the predictions, or one model is needed of several."
    ),
    Code.AMBIGUOUS_TABLE: Entry(
        "error", "A line can be read in two ways: a header or data, units, totals, decimal commas."
    ),
    Code.NO_PROBABILITIES: Entry("error", "A file holds only predicted classes, or the top class's confidence."),
    Code.ID_MISMATCH: Entry(
        "error",
        "Two tables' ids disagree, or a join finds ids that are missing or repeated.",
        "A prediction would be scored against another row's label, or not at all.",
    ),
    Code.COLUMN_ORDER: Entry(
        "error",
        "Two tables have the same columns in different orders, or the columns' names contradict their order.",
        "Each column would be scored against another one's labels.",
    ),
    Code.COLUMNS: Entry("note", "Which columns were read, and in which order."),
    Code.SKIPPED: Entry("note", "Lines or rows that were left out: a title, empty rows, missing values."),
    Code.BAD_CELL: Entry("error", "A cell is not a number. Exit status 2."),
    Code.UNREADABLE: Entry("error", "An input is missing, empty, damaged or of an unsupported kind. Exit status 2."),
    Code.TOO_LARGE: Entry("error", "An input is past one of the stated limits. Exit status 2."),
    Code.UNWRITABLE: Entry("error", "The result could not be written. Exit status 2."),
    Code.USAGE: Entry("error", "A wrong command, option or operand. Exit status 2."),
}  # fmt: skip
