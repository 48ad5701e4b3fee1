"""What each of PyTorch's operations is. The probe and the judge both go by this one table."""

from __future__ import annotations

from enum import Enum, auto
from math import inf
from typing import NamedTuple


class Kind(Enum):
    SOURCE = auto()  # a tensor that no call on the tape made
    HIDDEN = auto()  # compiled code or a custom function, which may do anything
    LAYER = auto()  # where one of its operands is a parameter
    COPY = auto()  # the same values in the same places
    RESHAPE = auto()  # the same values in the same order
    TRANSPOSE = auto()
    PICK = auto()  # some of the values
    ELEMENTWISE = auto()
    SOFTMAX = auto()
    REDUCTION = auto()
    LOSS = auto()
    OTHER = auto()


class Traits(NamedTuple):
    kind: Kind = Kind.OTHER
    low: float = -inf  # the range of an activation
    high: float = inf
    is_flat: bool = False  # its gradient is 0 everywhere
    is_a_hinge: bool = False  # it can hold a healthy loss at exactly 0
    is_random: bool = False
    is_pure: bool = True  # it may be called again on other values


LOSSES = (
    *("cross_entropy", "nll_loss", "binary_cross_entropy", "binary_cross_entropy_with_logits", "kl_div", "ctc_loss"),
    *("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "poisson_nll_loss", "gaussian_nll_loss"),
    *("soft_margin_loss", "multilabel_soft_margin_loss", "multi_margin_loss", "multilabel_margin_loss"),
    *("hinge_embedding_loss", "margin_ranking_loss", "cosine_embedding_loss", "triplet_margin_loss"),
)
CLASS_LOSSES = ("cross_entropy", "nll_loss")
IGNORE_INDEX = -100  # the label that they ignore by default
DISTANCES = ("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss")
ARITHMETIC = ("add", "sub", "mul", "div")
PRODUCTS = ("linear", "addmm", "matmul")  # each has its features on the last axis
CONVOLUTIONS = tuple(f"conv{kind}{axes}d" for kind in ("", "_transpose") for axes in (1, 2, 3))
RECURRENT = ("lstm", "gru", "rnn")
ATTENTION = "multi_head_attention"

_ROWS = (
    (Traits(Kind.SOURCE), "input parameter number"),
    (Traits(Kind.HIDDEN, is_pure=False), "hidden"),
    (Traits(Kind.LAYER), " ".join(PRODUCTS + CONVOLUTIONS) + " bilinear baddbmm einsum"),
    (Traits(Kind.LAYER, is_pure=False), " ".join(RECURRENT) + f" {ATTENTION} lstm_cell gru_cell rnn_cell"),
    (Traits(Kind.LAYER, is_pure=False), "embedding embedding_bag batch_norm instance_norm"),
    (Traits(Kind.LAYER), "layer_norm group_norm rms_norm"),
    (Traits(Kind.COPY), "clone contiguous to type type_as float double half bfloat16 cpu cuda as_subclass as_tensor"),
    (Traits(Kind.COPY), "detach data requires_grad long int"),
    (Traits(Kind.RESHAPE), "view view_as reshape reshape_as flatten unflatten ravel squeeze unsqueeze"),
    (Traits(Kind.TRANSPOSE), "transpose permute movedim"),
    (Traits(Kind.PICK), "index select narrow split chunk unbind expand expand_as broadcast_to broadcast_tensors"),
    (Traits(Kind.PICK), "gather take_along_dim index_select masked_select diagonal"),
    (Traits(Kind.ELEMENTWISE), " ".join(ARITHMETIC) + " neg pow square sqrt rsqrt reciprocal log log1p log2 log10"),
    (Traits(Kind.ELEMENTWISE), "expm1 xlogy masked_fill leaky_relu gelu silu elu nan_to_num"),
    (Traits(Kind.ELEMENTWISE, is_a_hinge=True), "clamp maximum minimum where"),
    (Traits(Kind.ELEMENTWISE, 0, inf, is_a_hinge=True), "relu"),
    (Traits(Kind.ELEMENTWISE, 0, 6, is_a_hinge=True), "relu6"),
    (Traits(Kind.ELEMENTWISE, 0, inf), "exp softplus"),
    (Traits(Kind.ELEMENTWISE), "abs hardtanh"),
    (Traits(Kind.ELEMENTWISE, 0, 1), "sigmoid hardsigmoid"),
    (Traits(Kind.ELEMENTWISE, -1, 1), "tanh softsign"),
    (Traits(Kind.ELEMENTWISE, -inf, 0), "logsigmoid"),
    (Traits(Kind.ELEMENTWISE, is_flat=True), "round floor ceil trunc sign"),
    (Traits(Kind.ELEMENTWISE, is_pure=False), "dropout"),
    (Traits(Kind.SOFTMAX, 0, 1), "softmax"),
    (Traits(Kind.SOFTMAX, -inf, 0), "log_softmax"),
    (Traits(Kind.REDUCTION), "mean sum nanmean nansum norm var std logsumexp dot"),
    (Traits(Kind.REDUCTION, is_a_hinge=True), "max min amax amin"),
    (Traits(Kind.LOSS), " ".join(LOSSES)),
    (Traits(Kind.LOSS, is_a_hinge=True), " ".join(name for name in LOSSES if "margin" in name or "embedding" in name)),
    (Traits(), "stack cat normalize cosine_similarity pairwise_distance cdist"),
    (Traits(is_random=True, is_pure=False), "normal uniform randn rand kaiming_uniform"),
)
_TRAITS = {name: traits for traits, names in _ROWS for name in names.split()}
_UNKNOWN = Traits(is_pure=False)

_SYNONYMS = {
    "sub": "subtract",
    "mul": "multiply",
    "div": "truediv true_divide divide",
    "neg": "negative",
    "matmul": "mm bmm mv",
    "clamp": "clip",
    "index": "getitem",
    "transpose": "t T mT swapaxes swapdims",
    "movedim": "moveaxis",
    "cat": "concat concatenate",
    "sigmoid": "special_expit",
    "logsigmoid": "log_sigmoid",
    "norm": "linalg_norm linalg_vector_norm",
    "rnn": "rnn_tanh rnn_relu",
    "rnn_cell": "rnn_tanh_cell rnn_relu_cell",
    "dropout": "dropout1d dropout2d dropout3d",
    "item": "__float__ __int__",
    "numpy": "array",
    ATTENTION: "multi_head_attention_forward",
}
_USUAL_NAMES = {other: name for name, others in _SYNONYMS.items() for other in others.split()}
_OPERATORS = ("add", "sub", "mul", "div", "truediv", "pow", "matmul")
_REFLECTED = {f"r{name}": name for name in _OPERATORS}
_AUGMENTED = {f"i{name}": name for name in _OPERATORS}


def traits_of(name: str) -> Traits:
    return _TRAITS.get(name, _UNKNOWN)


def usual_name(name: str) -> tuple[str, bool]:
    """Returns the table's name for a function or a method, and whether that takes its two operands in reverse."""
    if name in _USUAL_NAMES:
        return _USUAL_NAMES[name], False
    stem = name.strip("_")  # __add__ and add_ are both add
    is_reflected = stem in _REFLECTED
    stem = _REFLECTED.get(stem) or _AUGMENTED.get(stem) or stem
    return _USUAL_NAMES.get(stem, stem), is_reflected
