"""What the probe tells the judge. Each event is one line of JSON, and parameters go by their ids."""

from __future__ import annotations

from typing import Any, NamedTuple

from .nodes import Node, Shape, Site, Span

Ids = tuple[int, ...]
BATCH_SLOT = 0  # the counter of the batches. The places' slots follow it


class Source(NamedTuple):
    file: str
    text: str


class Place(NamedTuple):
    """A site that calls a loss or starts a backward pass. Its calls are counted under its slot."""

    slot: int
    function: str
    site: Site


class LossCall(NamedTuple):
    """One call of a loss of torch.nn, with the files that hold its tensors."""

    place: Place
    batch: int
    shapes: tuple[Shape, ...]
    dtypes: tuple[str, ...]
    options: dict[str, Any]
    folder: str = ""  # shared by the calls that can be judged together
    operands: tuple[str, ...] = ()  # their files. None are saved of a call that is too large to sample
    weights: tuple[tuple[str, str], ...] = ()  # the name and the file of each
    value: float | None = None  # PyTorch's, on what was saved
    sample_start: tuple[int, ...] | None = None  # the index of its first value, where only a sample was saved
    unflattened: bool = False  # it was saved as (batch, time, classes)
    is_fault: bool = False  # PyTorch raised, or its loss was not finite
    raised: str | None = None
    nodes: tuple[Node, ...] = ()  # of its operands, where the call was taped
    result: Node | None = None


class Term(NamedTuple):
    """A part of a total. The parts that one site makes in a loop are one term."""

    addition: Node | None  # that takes it in
    path: tuple[Node, ...]  # from that addition's operand, through each scalar factor, to the node that has none
    weights: tuple[float, ...]  # of each of those in the total
    contribution: float  # to the total
    parts: int
    is_repeated: bool  # one tensor is added twice
    rows: int | None = None  # that it is the sum of
    # These are measured only the first time.
    trains: Ids | None = None
    gradient_norm: float | None = None
    is_unbounded: bool = False

    @property
    def leaf(self) -> Node:
        return self.path[-1]

    @property
    def leaf_weight(self) -> float:
        return self.weights[-1]

    @property
    def is_measured(self) -> bool:
        return self.trains is not None

    @property
    def key(self) -> tuple[int, str]:
        """What is the same for this term in every batch."""
        return self.leaf.site.number, self.leaf.name


class Pass(NamedTuple):
    """A backward pass."""

    place: Place
    batch: int
    value: float | None  # of the total, if that is one number
    total: Node | None  # where it was taped
    terms: tuple[Term, ...]
    losses: tuple[int, ...]  # the slots of the losses of torch.nn in its graph
    is_by_autograd_grad: bool  # which leaves no gradient on the parameters
    in_graph: Ids | None = None  # the parameters. None once they are followed no more
    reaches_inputs: bool = False  # it also gives a gradient to a tensor that is no parameter
    # These tell what has happened since the pass before.
    changed: Ids = ()
    moved: float | None = None  # the share of a typical half-precision tensor's values that have changed so far
    made_anew: Site | None = None  # of a parameter in its graph that has just been initialised, and is in no optimiser
    cleared_at: Site | None = None
    with_gradient_before: Ids = ()  # the parameters whose `.grad` was not all 0 before this pass
    with_gradient_after: Ids = ()
    is_finite: bool = True  # every gradient is
    is_in_a_closure: bool = False  # of an optimiser, which reads the gradient itself

    @property
    def follows_parameters(self) -> bool:
        return self.in_graph is not None


class Parameter(NamedTuple):
    id: int
    path: tuple[str, ...]  # the name of the model, and of each module down to the parameter
    shape: Shape
    is_in_a_module: bool  # it is an nn.Parameter, and no plain tensor
    is_untrained: bool  # it holds its random first values, and its module is in training mode


class EndOfText(NamedTuple):
    """The tokens that end a text, by the models' configurations."""

    tokens: tuple[int, ...]


class Optimiser(NamedTuple):
    id: int
    parameters: Ids


class Update(NamedTuple):
    """A step of an optimiser."""

    optimiser: int
    site: Site
    batch: int  # the last pass before its end
    rate: float | None  # the highest learning rate
    maximizes: bool
    with_gradient: Ids  # those of its parameters that had one


class LateUpdate(NamedTuple):
    """An optimiser has stepped after the parameters were last followed."""

    optimiser: int


class GradientRead(NamedTuple):
    """The script has read the `.grad` that a pass left, itself."""

    batch: int
    is_used: bool  # it has computed with it, and not only looked at its size


class RowDependence(NamedTuple):
    """What one row of the last layer's input has read of an earlier tensor, as its gradient shows."""

    head: Node
    row: int
    source: Node
    indices_read: tuple[tuple[int, ...], tuple[int, ...]]  # on the source's first two axes


class Unused(NamedTuple):
    """A scalar with a gradient that no backward pass has reached."""

    node: Node
    was_read: bool


class NotFinite(NamedTuple):
    """The first loss, or the first gradient, that is not finite."""

    place: Place
    batch: int
    value: float  # of the loss
    loss: Node | None  # where it was taped
    earlier: tuple[float, ...]  # the place's first total, and its last few
    # Without a tape, the graph shows the operation. Its node is then that of the same call in a taped batch.
    operation: str | None = None
    node: Node | None = None
    operands: tuple[tuple[str, Shape, Span], ...] = ()  # by the names that autograd saves them under
    comes_in: bool = False  # an operand was not finite already
    is_masked: bool = False  # the operation has values that are not finite, which do not reach the loss


class Crash(NamedTuple):
    """An exception from an operation or a module. The script may have caught it, unless it is fatal."""

    operation: str
    site: Site
    batch: int
    message: str
    operands: tuple[Node, ...]
    is_fatal: bool


class Survival(NamedTuple):
    """The script has gone on after its last crash."""


class FailedPass(NamedTuple):
    place: Place
    batch: int
    message: str
    total: Node | None
    needed: Node | None = None  # the call whose saved tensor was freed or changed
    reader: Node | None = None  # the call that took its result into this graph
    freed_at: Site | None = None
    changed_at: Site | None = None


class Unchecked(NamedTuple):
    subject: str
    site: Site
    reason: str


class Complaint(NamedTuple):
    """A fault of the probe itself."""

    message: str
