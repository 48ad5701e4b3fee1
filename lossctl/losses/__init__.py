"""The registry. Commands, help, `check`, `explain`, the reference and the tests all come from it."""

from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.words import nearest, quoted
from lossctl.losses import binary, classes, ctc, distributions, margins, pairs, regression, scores, segmentation
from lossctl.losses.filters import FILTERS
from lossctl.losses.metrics import records as metrics
from lossctl.losses.record import Family, Loss

_MODULES = (classes, binary, regression, scores, distributions, margins, segmentation, ctc, pairs)
LOSSES = tuple(loss for family in Family for module in _MODULES for loss in module.LOSSES if loss.family is family)
MAIN = tuple(loss for loss in LOSSES if loss.family is Family.MAIN)
LISTED = (*LOSSES, *metrics.METRICS, *FILTERS)  # all that help and `explain` list

_NOT_COVERED = {
    "adaptivelogsoftmaxwith": "it needs the model's parameters",
    "linearcrossentropy": "it needs the model's parameters; apply the layer and use ce",
    "tripletmarginwithdistance": "it needs a Python function; with the default distance, it is triplet-margin",
    "logcosh": "huber is the nearest: a square near 0, and linear further out",
    "squaredhinge": "hinge is the same without the square",
    "categoricalhinge": "multi-margin is PyTorch's hinge for several classes",
    **dict.fromkeys(
        ("cosine", "cosinesimilarity", "cosinedistance"),
        "cosine-embedding gives 1 minus the cosine, if its third input has a 1 for each row",
    ),
    **dict.fromkeys(("mcc", "matthewscorrcoef", "kappa", "cohenkappa", "f2", "fbeta"), "the nearest is f1"),
    "balancedaccuracy": "recall --average macro is the same, where every predicted class is also a label",
    "specificity": "it is the recall of the negative class",
    **dict.fromkeys(("psnr", "ssim"), "for two images, it has mse and mae"),
    "entropy": "ce --from probs, of a distribution against itself, is its entropy",
    # These are a letter or two from a name that lossctl has, and must not pass for misspellings of it.
    **dict.fromkeys(
        ("smape", "wape", "wmape", "mase", "medae", "nrmse", "rmspe", "adjustedr2", "map", "ece", "giou"),
        "`lossctl list` shows what it has",
    ),
}


def _lookup_key(name: str) -> str:
    """Reduces torch.nn.MSELoss, F.mse_loss and mse to the same word. logloss is no loss called log."""
    word = name.rpartition(".")[2].lower().replace("-", "").replace("_", "").replace(" ", "")
    return word if word == "logloss" else word.removesuffix("loss").removesuffix("score")


_BY_KEY = {
    _lookup_key(name): loss
    for loss in (*LISTED, *scores.PRESETS, *metrics.PRESETS)
    for name in (loss.name, loss.pytorch, *loss.aliases)
    if name
}


def is_known(name: str) -> bool:
    """Says whether `find` has a loss of that name, or a reason why there is none."""
    if name.startswith("-"):  # a flag, such as --mse
        return False
    return _lookup_key(name.removeprefix("neg_")) in _BY_KEY or _lookup_key(name) in _NOT_COVERED


def is_lacking(name: str) -> bool:
    """Says whether that is the name of a well-known loss or metric which lossctl does not have."""
    return _lookup_key(name) not in _BY_KEY and _lookup_key(name) in _NOT_COVERED


def find(name: str, others: tuple[str, ...] = ()) -> Loss:
    """Finds the loss or filter of that name. `others` are further words to suggest for a mistyped one."""
    key = _lookup_key(name)
    if key in _BY_KEY:
        return _BY_KEY[key]
    if key in _NOT_COVERED:
        raise failure(Code.USAGE, f"lossctl does not have {name}: {_NOT_COVERED[key]}")
    negated = _BY_KEY.get(_lookup_key(name.removeprefix("neg_")))
    if negated:
        raise failure(Code.USAGE, f"{name} is scikit-learn's negative of {negated.name}: use that, and change the sign")
    meant = nearest_name(name, others)
    hint = f"did you mean {quoted(meant)}?" if meant else "`lossctl explain` lists what it has"
    raise failure(Code.USAGE, f"lossctl has no {quoted(name)}; {hint}")


def nearest_name(typed: str, others: tuple[str, ...] = ()) -> str | None:
    """Returns the loss, or the one of `others`, that is closest to a mistyped name. A loss's other names count too."""
    if name := nearest(typed.lower(), [*(loss.name for loss in LISTED), *others]):
        return name
    key = nearest(_lookup_key(typed), _BY_KEY)
    return _BY_KEY[key].name if key else None
