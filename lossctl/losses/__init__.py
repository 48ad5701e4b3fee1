"""The registry. Commands, help, `check`, `explain`, the reference and the tests all come from it."""

from collections.abc import Iterator
from functools import cache
from importlib import import_module
from types import ModuleType

from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.words import nearest, quoted
from lossctl.losses.record import Loss

# Each has its records in LOSSES, and may have PRESETS, which help does not list. The most used stand first.
_MODULES = "classes binary regression scores metrics.records filters distributions margins segmentation ctc pairs"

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
    **dict.fromkeys(("f2", "fbeta"), "the nearest is f1"),
    **dict.fromkeys(
        ("mcc", "matthewscorrcoef", "kappa", "cohenkappa"),
        "`lossctl confusion` shows the counts from which it is worked out",
    ),
    "balancedaccuracy": "recall --average macro is the same, where every predicted class is also a label",
    **dict.fromkeys(
        ("dice", "dicecoef", "dicecoeff", "dicecoefficient", "dicemetric"),
        "f1 is the Dice score of two masks, and dice is the loss, which is 1 minus the soft score",
    ),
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


def modules() -> Iterator[ModuleType]:
    """Yields the modules of records, and imports each only when it is asked for."""
    return (import_module(f"lossctl.losses.{name}") for name in _MODULES.split())


def _keys_and_records() -> Iterator[tuple[str, Loss]]:
    """Yields each record once for each of its names."""
    for module in modules():
        for loss in (*module.LOSSES, *getattr(module, "PRESETS", ())):
            for name in filter(None, (loss.name, loss.pytorch, *loss.aliases)):
                yield _lookup_key(name), loss


@cache
def _record_called(name: str) -> Loss | None:
    wanted = _lookup_key(name)
    loss = next((loss for key, loss in _keys_and_records() if key == wanted), None)
    is_the_opposite = loss and name.lower().endswith("score") and not loss.follows_sklearn  # dice_score is 1 - dice
    return None if is_the_opposite else loss


def is_known(name: str) -> bool:
    """Says whether `find` has a loss of that name, or a reason why there is none."""
    if name.startswith("-"):  # a flag, such as --mse
        return False
    return _record_called(name.removeprefix("neg_")) is not None or is_lacking(name)


def is_lacking(name: str) -> bool:
    """Says whether that is the name of a well-known loss or metric which lossctl does not have."""
    return _lookup_key(name) in _NOT_COVERED and _record_called(name) is None


def find(name: str, others: tuple[str, ...] = ()) -> Loss:
    """Finds the loss or filter of that name. `others` are further words to suggest for a mistyped one."""
    if loss := _record_called(name):
        return loss
    if is_lacking(name):
        raise failure(Code.USAGE, f"lossctl does not have {name}: {_NOT_COVERED[_lookup_key(name)]}")
    if negated := _record_called(name.removeprefix("neg_")):
        raise failure(Code.USAGE, f"{name} is scikit-learn's negative of {negated.name}: use that, and change the sign")
    meant = nearest_name(name, others)
    hint = f"did you mean {quoted(meant)}?" if meant else "`lossctl explain` lists what it has"
    raise failure(Code.USAGE, f"lossctl has no {quoted(name)}; {hint}")


def nearest_name(typed: str, others: tuple[str, ...] = ()) -> str | None:
    """Returns the loss, or the one of `others`, that is closest to a mistyped name. A loss's other names count too."""
    own_names = [loss.name for module in modules() for loss in module.LOSSES]
    if name := nearest(typed.lower(), [*own_names, *others]):
        return name
    by_key = dict(_keys_and_records())
    key = nearest(_lookup_key(typed), by_key)
    return by_key[key].name if key else None
