"""The registry. Commands, help, `check`, `explain`, the reference and the tests all come from it."""

from lossctl.core.codes import Code
from lossctl.core.errors import failure
from lossctl.core.words import quoted, suggestion
from lossctl.losses import binary, classes, ctc, distributions, margins, pairs, regression, segmentation
from lossctl.losses.filters import FILTERS
from lossctl.losses.record import Family, Loss

_FAMILIES = (classes, binary, regression, distributions, margins, segmentation, ctc, pairs)
LOSSES: tuple[Loss, ...] = tuple(
    sorted((loss for family in _FAMILIES for loss in family.LOSSES), key=lambda loss: list(Family).index(loss.family))
)
MAIN = tuple(loss for loss in LOSSES if loss.family is Family.MAIN)

_NOT_COVERED = {
    "adaptivelogsoftmaxwith": "it needs the model's parameters",
    "linearcrossentropy": "it needs the model's parameters; apply the layer and use ce",
    "tripletmarginwithdistance": "it takes a callable; with the default distance it is triplet-margin",
}


def _key(name: str) -> str:
    """Reduces torch.nn.MSELoss, F.mse_loss and mse to the same word."""
    return name.rpartition(".")[2].lower().replace("-", "").replace("_", "").removesuffix("loss")


_BY_KEY = {_key(name): loss for loss in LOSSES + FILTERS for name in (loss.name, loss.pytorch, *loss.aliases) if name}


def is_known(name: str) -> bool:
    return _key(name) in _BY_KEY or _key(name) in _NOT_COVERED


def find(name: str, others: tuple[str, ...] = ()) -> Loss:
    """The loss or filter of that name. `others` are further words to suggest for a mistyped one."""
    key = _key(name)
    if key in _BY_KEY:
        return _BY_KEY[key]
    if key in _NOT_COVERED:
        raise failure(Code.USAGE, f"{name} is not covered: {_NOT_COVERED[key]}")
    names = [*(loss.name for loss in LOSSES + FILTERS), *others]
    hint = suggestion(name.lower(), names) or suggestion(key, _BY_KEY) or "; `lossctl explain` lists them"
    raise failure(Code.USAGE, f"there is no loss or command {quoted(name)}{hint}")
