"""Single steps. A filter is a loss with one operand and no reduction."""

from collections.abc import Callable

from lossctl.core.arrays import Array, np
from lossctl.core.codes import Code
from lossctl.core.options import Options
from lossctl.core.roles import Role, Scale
from lossctl.losses.numerics.activations import apply_temperature, log_softmax, sigmoid, softmax
from lossctl.losses.record import BY_CLASS, ELEMENT_WISE, Family, Input, Loss, Range, Rule
from lossctl.losses.terms import Steps, Terms

_LARGEST_SHOWN_LOGIT = 10  # exp of a larger one would fill the table with digits


def _softmax_steps(logits: Array) -> Steps:
    """Shows the exponentials and their sum. Large logits are first lowered by their maximum."""
    top = logits.max(axis=1, keepdims=True)
    if np.abs(top).max() > _LARGEST_SHOWN_LOGIT:
        lowered = logits - top
        return {"- max": lowered, **_exp_steps(lowered)}
    return _exp_steps(logits)


def _exp_steps(logits: Array) -> Steps:
    exps = np.exp(logits)
    return {"exp": exps, "sum": exps.sum(axis=1)}


def _filter_kernel(
    name: str, function: Callable[[Array], Array], inner_steps: Callable[[Array], Steps] = lambda _: {}
) -> Callable[..., Terms]:
    """Makes a kernel of a function from (rows, width) to (rows, width). Its result stands where a loss would."""

    def kernel(x: Array, temperature: float = 1) -> Terms:
        z = apply_temperature(x, temperature)
        result = function(z)
        return Terms(result, grad=lambda: np.zeros_like(x), steps=lambda: {"input": x, **inner_steps(z), name: result})

    return kernel


SOFTMAX = Loss(
    name="softmax",
    title="softmax",
    family=Family.FILTERS,
    pytorch="torch.softmax",
    scale=Scale.LOGITS,
    inputs=(Input(Role.PRED, "logits"),),
    kernel=_filter_kernel("softmax", softmax, _softmax_steps),
    steps="exp → ÷ sum",
    formula="exp(x) / Σ exp(x)",
    use="Turns logits into probabilities that sum to 1.",
    example="1,2,3",
    options=(Options.temperature,),
    shape=BY_CLASS,
    reductions=(),
    checks=(Code.SOFTMAX_TWICE,),
)

LOG_SOFTMAX = SOFTMAX._replace(
    name="log-softmax",
    title="log-softmax",
    pytorch="torch.log_softmax",
    kernel=_filter_kernel("log-softmax", log_softmax),
    steps="softmax → log",
    formula="x - log Σ exp(x)",
    use="Turns logits into the log-probabilities that nll and kl take.",
    on_probabilities="log",
)

SIGMOID = SOFTMAX._replace(
    name="sigmoid",
    title="sigmoid",
    pytorch="torch.sigmoid",
    kernel=_filter_kernel("sigmoid", sigmoid),
    steps="1 / (1 + exp(-x))",
    formula="1 / (1 + exp(-x))",
    use="Turns each logit into its own probability, which bce takes.",
    example="1.8,-0.2",
    shape=ELEMENT_WISE,
    checks=(Code.SIGMOID_TWICE,),
)

LOG = SIGMOID._replace(
    name="log",
    title="log",
    pytorch="torch.log",
    scale=None,
    inputs=(Input(Role.PRED, "values", Rule.SAME, Range(Code.NOT_PROBS, "0 or more", 0)),),
    kernel=_filter_kernel("log", lambda x: np.log(x)),
    steps="natural logarithm",
    formula="ln x",
    use="Turns probabilities into the log-probabilities that nll and kl take.",
    example="0.1,0.2,0.7",
    options=(),
    checks=(),
)

LOSSES = (SOFTMAX, LOG_SOFTMAX, SIGMOID, LOG)
