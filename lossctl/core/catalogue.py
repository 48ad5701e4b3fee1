"""Every diagnostic code. `explain`, the reference and the messages' "why" lines all come from here.

The tests run each example: the wrong one must raise its code, and the right one must pass in silence.
"""

from __future__ import annotations

from typing import NamedTuple


class Entry(NamedTuple):
    level: str  # "stop" is an error from 4 rows up, and a warning on a smaller, typed example
    rule: str
    why: str = ""
    wrong: str = ""
    right: str = ""


_LOGITS = "'[[2,1,0],[0,3,1],[1,0,2],[4,0,1]]'"
_PROBS = "'[[0.7,0.3],[0.2,0.8],[0.9,0.1],[0.4,0.6]]'"
_PAIRS = "'[[2,-1],[-1,3],[1,0],[0,2]]'"
_SIGMOIDS = "0.9,0.1,0.8,0.2,0.7,0.3,0.95,0.05 1,0,1,0,1,0,1,0"
_CE = f"ce {_LOGITS} 0,1,2,0"


def _repeated(rows: str, times: int) -> str:
    return "'[" + ",".join([rows] * times) + "]'"


CATALOGUE = {
    # Shapes
    "shape-mismatch": Entry(
        "error", "The shapes do not obey the loss's rule.", "", f"ce {_LOGITS} 0,1", _CE
    ),
    "broadcast": Entry(
        "error",
        "The shapes differ, and PyTorch would broadcast them.",
        "Broadcasting scores predictions against other rows' labels, and the result looks plausible.",
        "mse '[[1],[2],[3]]' '[1,2,3]'",
        "mse '[[1],[2],[3]]' '[1,2,3]' --squeeze",
    ),
    "extra-axis": Entry(
        "error",
        "The shapes differ only by axes of size 1.",
        "PyTorch refuses these shapes. Squeeze by axis: a bare squeeze() also drops a batch of one.",
        f"ce {_LOGITS} '[[0],[1],[2],[0]]'",
        f"ce {_LOGITS} '[[0],[1],[2],[0]]' --squeeze",
    ),
    "class-axis": Entry(
        "error",
        "The classes seem to be on another axis, or could be on either of two.",
        "PyTorch takes the softmax along axis 1. Move the axis; a reshape would mix up the values.",
        "ce '[[[2,1,0],[0,3,1]]]' '[[0,1]]'",
        "ce '[[[2,1,0],[0,3,1]]]' '[[0,1]]' --class-axis -1",
    ),
    "one-hot-labels": Entry(
        "error",
        "One-hot labels, for a loss that takes class indices.",
        "Of PyTorch's class losses, only cross_entropy takes labels of the predictions' shape.",
        "nll '[[-0.1054,-2.3026]]' '[[1,0]]'",
        "ce '[[-0.1054,-2.3026]]' '[[1,0]]' --from log-probs",
    ),
    "index-labels": Entry(
        "error",
        "Class indices, for a loss that takes one label for each prediction.",
        "One right class a row calls for a softmax and cross-entropy.",
        f"bce-logits {_LOGITS} 0,1,2,0",
        _CE,
    ),
    "one-class": Entry(
        "error",
        "There is only one class.",
        "The softmax of one logit is always 1, so cross-entropy is 0 and nothing is learned.",
        "ce '[[2],[-1]]' '[[1],[0]]'",
        "bce-logits '[[2],[-1]]' '[[1],[0]]'",
    ),
    "flat-scores": Entry(
        "error",
        "One score a row, for a loss that takes one for each class.",
        "The softmax would run across the batch, so that the rows compete with each other.",
        "ce 2,-1,3 1,0,1",
        "bce-logits 2,-1,3 1,0,1",
    ),
    "weight-shape": Entry(
        "error", "The weights do not fit the predictions.", "", f"{_CE} --weight 1,2", f"{_CE} --weight 1,2,1"
    ),
    "weight-axis": Entry(
        "error",
        "A 1-D weight fits both axis 1 and the last axis.",
        "Weights meant for the channels would fall on the columns of the image.",
        "bce-logits '[[[2,-1],[1,3]]]' '[[[1,1],[0,1]]]' --pos-weight 9,1",
        "bce-logits '[[[2,-1],[1,3]]]' '[[[1,1],[0,1]]]' --pos-weight '[[9],[1]]'",
    ),
    "ambiguous-shape": Entry(
        "error",
        "A table with one row or one column fits in two ways that give different losses.",
        "",
        "kl -0.5108,-0.9163 0.5,0.5 --reduction batchmean",
        "kl '[[-0.5108,-0.9163]]' '[[0.5,0.5]]' --reduction batchmean",
    ),
    # Predictions
    "softmax-twice": Entry(
        "stop",
        "Rows in [0, 1] that sum to 1, where logits belong.",
        "A second softmax flattens them: the loss cannot approach 0, and training slows down.",
        f"ce {_PROBS} 0,1,0,1",
        f"ce {_PROBS} 0,1,0,1 --from probs",
    ),
    "sigmoid-twice": Entry(
        "error",
        "8 or more values in [0, 1] where logits belong, spread over more than 0.5 or named as probabilities. "
        "With neither, a note.",
        "A second sigmoid squeezes them between 0.5 and 0.73, so the model can never say no.",
        f"bce-logits {_SIGMOIDS}",
        f"bce {_SIGMOIDS}",
    ),
    "sigmoid-before-softmax": Entry(
        "warning",
        "30 or more rows in [0, 1], spread over more than 0.5, that do not sum to 1.",
        "Logits that differ by at most 1 can never give a confident softmax.",
        f"ce {_repeated('[0.9,0.3]', 30)} {_repeated('0', 30)}",
        f"ce {_repeated('[2.2,-0.8]', 30)} {_repeated('0', 30)}",
    ),
    "not-log-probs": Entry(
        "stop",
        "Values that are not log-probabilities, where those belong: a row's logsumexp is over 0.05 from 0.",
        "PyTorch does not check. The loss can go negative, and training just inflates the outputs.",
        f"nll {_LOGITS} 0,1,2,0",
        _CE,
    ),
    "not-probs": Entry(
        "error",
        "A probability outside [0, 1], or a negative value for log.",
        "Such a value has no log-likelihood. Usually the activation is missing.",
        "bce 2,-1 1,0",
        "bce-logits 2,-1 1,0",
    ),
    "not-normalized": Entry(
        "stop",
        "Probabilities whose rows do not sum to 1: within 0.01, or what their rounding allows, up to 0.1.",
        "Raising all of a row's values would lower the loss, so it no longer measures the model.",
        f"ce {_repeated('[0.9,0.6]', 4)} 0,1,0,0 --from probs",
        f"ce {_repeated('[0.9,0.6]', 4)} 0,1,0,0 --from probs --normalize",
    ),
    "softmax-axis": Entry(
        "stop",
        "The values are normalised along another axis than the classes'.",
        "Each row's output then depends on the other rows.",
        "ce '[[0.1,0.4],[0.2,0.3],[0.3,0.2],[0.4,0.1]]' 1,1,0,0 --from probs",
        f"ce {_PROBS} 0,1,0,1 --from probs",
    ),
    "swapped": Entry(
        "stop",
        "The predictions are all 0 or 1 while the labels are continuous, or the shapes fit only when swapped.",
        "PyTorch takes (predictions, labels). Keras and scikit-learn take them the other way round.",
        "bce 1,0,1,0 0.9,0.2,0.7,0.4",
        "bce 0.9,0.2,0.7,0.4 1,0,1,0",
    ),
    "sigmoid-on-two-logits": Entry(
        "warning",
        "bce-logits on two logits a row with one-hot labels. A note below 8 rows.",
        "The two outputs are trained apart, and both can be high.",
        f"bce-logits {_repeated('[2,-1]', 8)} {_repeated('[1,0]', 8)}",
        f"ce {_repeated('[2,-1]', 8)} {_repeated('[1,0]', 8)}",
    ),
    "negative-rate": Entry(
        "error",
        "A negative rate, with --no-log-input.",
        "Its logarithm is NaN.",
        "poisson -0.5,1 1,2 --no-log-input",
        "poisson -0.5,1 1,2",
    ),
    "negative-variance": Entry(
        "error",
        "A negative variance.",
        "If the model gives the log of the variance, take its exp.",
        "gaussian 1,2 1,3 -0.5,1",
        "gaussian 1,2 1,3 0.6,2.7",
    ),
    # Labels
    "one-based": Entry(
        "error",
        "The labels run from 1 to C. A warning where label C is absent, but counting from 1 fits far better.",
        "Every row is scored against the wrong class. R, MATLAB and Julia count from 1.",
        f"ce {_LOGITS} 1,2,3,1",
        f"ce {_LOGITS} 1,2,3,1 --one-based",
    ),
    "void-label": Entry(
        "error",
        "255 or -1 among valid labels.",
        "Such places have no class. Relabelling them as 0 would train them as background.",
        f"ce {_LOGITS} 0,1,2,255",
        f"ce {_LOGITS} 0,1,2,255 --ignore-index 255",
    ),
    "mask-255": Entry(
        "error",
        "Two classes, and labels that are only 0 and 255. A warning if 255 is being ignored.",
        "255 is the foreground here. Without it, the model would learn only background.",
        f"ce {_PAIRS} 0,255,0,255",
        f"ce {_PAIRS} 0,255,0,255 --classes 0,255",
    ),
    "label-range": Entry(
        "error",
        "Any other label that the loss does not take, such as 0 and 1 where -1 and 1 belong.",
        "Such a label stands for no class. PyTorch refuses it, or puts it into the formula as it is.",
        "soft-margin 2,-1 1,0",
        "soft-margin 2,-1 1,0 --positive 1",
    ),
    "fractional-labels": Entry(
        "error",
        "Class indices that are not whole.",
        "A cast to integers would turn them into the wrong classes in silence.",
        f"ce {_LOGITS} 0,0.0039,0.0078,0",
        _CE,
    ),
    "soft-labels": Entry(
        "error",
        "Same-shape labels for ce that are negative or do not sum to 1.",
        "A softmax has only 1 to share out, so it can never match such a row.",
        "ce '[[2,1,-1],[0,3,1]]' '[[1,1,0],[0,1,0]]'",
        "bce-logits '[[2,1,-1],[0,3,1]]' '[[1,1,0],[0,1,0]]'",
    ),
    "unshifted": Entry(
        "warning",
        "On 30 or more rows, the next label gives under half the loss, and under 0.8 ln C.",
        "A language model's output at one position predicts the next token.",
        f"ce {_repeated('[0,5],[5,0]', 16)} {_repeated('0,1', 16)}",
        f"ce {_repeated('[0,5],[5,0]', 16)} {_repeated('0,1', 16)} --shift",
    ),
    "mask-labels": Entry(
        "error",
        "A 0/1 mask, where multilabel-margin takes lists of class indices.",
        "PyTorch reads the mask as lists of classes 0 and 1, and gives nonsense.",
        "multilabel-margin '[[0.1,0.2,0.4,0.8]]' '[[1,0,0,1]]'",
        "multilabel-margin '[[0.1,0.2,0.4,0.8]]' '[[0,3,-1,-1]]'",
    ),
    "negative-count": Entry(
        "error",
        "A negative count, for poisson.",
        "The loss then has no minimum. Standardised targets call for mse or gaussian.",
        "poisson 0.1,1.2 -1,3",
        "poisson 0.1,1.2 1,3",
    ),
    "negative-weight": Entry(
        "error",
        "A negative sample weight.",
        "It rewards a higher loss on that row.",
        "mse 1,2 1,3 --sample-weight 2,-1",
        "mse 1,2 1,3 --sample-weight 2,1",
    ),
    "text-labels": Entry(
        "error",
        "Labels are names, and nothing says which column, or which outcome, each one means.",
        "Guessing by sorted order gives a wrong loss whenever the columns stand in another order.",
        "ce '[[2,-1],[0,3]]' dog,cat",
        "ce '[[2,-1],[0,3]]' dog,cat --classes dog,cat",
    ),
    # Results
    "all-ignored": Entry(
        "error",
        "The mean would divide by 0.",
        "PyTorch gives NaN, which then spreads through the running loss.",
        "ce '[[2,1]]' '[-100]'",
        "ce '[[2,1]]' '[-100]' --reduction sum",
    ),
    "missing-value": Entry(
        "error",
        "NaN or an empty cell in a row that counts.",
        "One NaN makes the whole loss NaN.",
        "mse 1,2,3 1,nan,3",
        "mse 1,2,3 1,nan,3 --skip-missing",
    ),
    "infinite-value": Entry(
        "error",
        "Any other loss that is not finite. A -inf logit on another class is a mask, and fine with class indices.",
        "",
        "ce '[[inf,1]]' '[0]'",
        "ce '[[2,-inf]]' '[0]'",
    ),
    "zero-probability": Entry(
        "warning",
        "The true class has probability 0.",
        "A few such rows outweigh all the others. Often the probabilities were rounded.",
        "bce 0,0.8 1,1",
        "bce 0,0.8 1,1 --clip 1e-7",
    ),
    "kl-reduction": Entry(
        "error",
        "kl with no --reduction.",
        "PyTorch's default is smaller than the KL divergence by the number of classes.",
        "kl '[[-0.5108,-0.9163]]' '[[0.5,0.5]]'",
        "kl '[[-0.5108,-0.9163]]' '[[0.5,0.5]]' --reduction batchmean",
    ),
    "unexpected-value": Entry(
        "error", "The loss does not match --expect.", "", "mse 1,2 1,4 --expect 4", "mse 1,2 1,4 --expect 2"
    ),
    "label-dtype": Entry("note", "The labels are stored in a dtype that PyTorch refuses, such as int32 indices."),
    "float16-overflow": Entry("note", "float16 input whose sum or count passes 65,504, where PyTorch overflows."),
    "weighted-mean": Entry(
        "note",
        "With --weight, one-hot labels divide by the rows, where class indices divide by their weights.",
        "",
        "ce '[[2,1],[0,3]]' '[[1,0],[0,1]]' --weight 1,4",
        "ce '[[2,1],[0,3]]' 0,1 --weight 1,4",
    ),
    "mse-on-classes": Entry(
        "note",
        "mse on probabilities and 0/1 labels, whose gradient fades where the model is confidently wrong.",
        "",
        "mse 0.9,0.2 1,0",
        "bce 0.9,0.2 1,0",
    ),
    # Reading
    "ambiguous-columns": Entry("error", "No reading of the columns fits, or several do."),
    "ambiguous-table": Entry(
        "error", "A line can be read in two ways: a header or data, units, totals, decimal commas."
    ),
    "no-probabilities": Entry("error", "A file holds only predicted classes, or the top class's confidence."),
    "id-mismatch": Entry(
        "error",
        "Two tables' ids disagree, or a join finds ids that are missing or repeated.",
        "A prediction would be scored against another row's label, or not at all.",
    ),
    "column-order": Entry(
        "error",
        "Two tables have the same columns in different orders.",
        "Each column would be scored against another one's labels.",
    ),
    "columns": Entry("note", "Which columns were read, and in which order."),
    "skipped": Entry("note", "Lines or rows that were left out: a title, empty rows, missing values."),
    "bad-cell": Entry("error", "A cell is no number. Exit status 2."),
    "unreadable": Entry("error", "An input is missing, empty, damaged or of an unsupported kind. Exit status 2."),
    "too-large": Entry("error", "An input is past one of the stated limits. Exit status 2."),
    "unwritable": Entry("error", "The result could not be written. Exit status 2."),
    "usage": Entry("error", "A wrong command, option or operand. Exit status 2."),
}  # fmt: skip
