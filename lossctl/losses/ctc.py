"""Connectionist temporal classification: the probability of a target, summed over all ways to align it with frames."""

from lossctl.core import option
from lossctl.core.arrays import Array, np
from lossctl.core.option import NOT_NEGATIVE
from lossctl.core.options import Options, from_option
from lossctl.core.roles import Role, Scale
from lossctl.losses.numerics.activations import log_softmax
from lossctl.losses.record import Family, Input, Loss, ReducedAxes, Rule, ShapeRule
from lossctl.losses.terms import Steps, Terms, integer_step

PADDING = -100


def lengths(x: Array, y: Array, input_lengths: Array | None, target_lengths: Array | None) -> tuple[Array, Array]:
    """Counts each sample's frames and labels. Lengths out of range are cut to fit, and a check reports them."""
    frames = np.full(len(x), x.shape[1]) if input_lengths is None else input_lengths
    before_padding = (y != PADDING).cumprod(axis=1)  # 1 up to a row's first padding, and 0 from there on
    labels = before_padding.sum(axis=1) if target_lengths is None else target_lengths
    return _clipped_indices(frames, x.shape[1]), _clipped_indices(labels, y.shape[1])


def _clipped_indices(values: Array, highest: int) -> Array:
    """Makes integers from 0 to `highest` of any values, so that even bad input can be used as an index."""
    return np.nan_to_num(values).clip(0, highest).astype(np.intp)


def ctc(
    x: Array,
    y: Array,
    *,
    input_lengths: Array | None,
    target_lengths: Array | None,
    from_: Scale | None,
    blank: int,
    zero_infinity: bool,
    batch_first: bool,
) -> Terms:
    """Gives -log Σ p(path) for each sample, over the paths that collapse to its target.

    `x` is (samples, frames, classes) however it was stored, and `y` is (samples, longest target). This is the
    forward-backward algorithm. `batch_first` is unused, since the block has been laid out by it already.
    """
    samples, most_frames, classes = x.shape
    y = y.reshape(samples, -1)
    frames, label_counts = lengths(x, y, input_lengths, target_lengths)
    log_p = log_softmax(x.reshape(-1, classes)).reshape(x.shape) if from_ is Scale.LOGITS else x

    # A path runs through the states blank, y0, blank, y1, …, blank. `states` holds the class of each.
    blank_class = min(blank, classes - 1)  # a check reports a --blank beyond the classes
    states = np.full((samples, 2 * label_counts.max() + 1), blank_class)
    states[:, 1::2] = _clipped_indices(y[:, : label_counts.max()], classes - 1)
    # The log-probability of each state's class in each frame, as (samples, frames, states).
    emitted = np.take_along_axis(log_p, states[:, None], axis=2).astype(np.float64)
    alpha = _forward(emitted, states)

    # A path ends in the last blank, or in the last label if there is one.
    sample, last_state = np.arange(samples), 2 * label_counts
    ends_in_blank = alpha[sample, frames, last_state]
    ends_in_label = np.where(label_counts > 0, alpha[sample, frames, last_state - 1], -np.inf)
    log_total = np.logaddexp(ends_in_blank, ends_in_label)
    impossible = log_total == -np.inf
    zeroed = impossible & zero_infinity

    def grad() -> Array:
        """Gives each class's probability minus its posterior. As in PyTorch, that is the gradient for the logits."""
        beta = _backward(emitted, states, frames, last_state)
        in_target = np.arange(states.shape[1]) <= last_state[:, None]
        reachable = in_target[:, None] & (emitted > -np.inf)
        # Both alpha and beta include the frame's own emission, so one is taken out.
        posterior = np.where(reachable, np.exp(alpha[:, 1:] + beta - emitted - log_total[:, None, None]), 0)
        gradient = np.exp(log_p, dtype=np.float64)
        class_of_each_state = sample[:, None, None], np.arange(most_frames)[:, None], states[:, None]
        np.subtract.at(gradient, class_of_each_state, posterior)
        gradient[impossible] = np.nan
        counted = (np.arange(most_frames) < frames[:, None]) & ~zeroed[:, None]
        return np.where(counted[..., None], gradient, 0)

    def steps() -> Steps:
        return {"frames": integer_step(frames), "labels": integer_step(label_counts), "log Σ paths": log_total}

    return Terms(np.where(zeroed, 0, -log_total), grad, steps, divisor=np.maximum(label_counts, 1))


def _forward(emitted: Array, states: Array) -> Array:
    """Gives the log-probability of being in each state after 0, 1, 2, … frames.

    `emitted` is (samples, frames, states), and the result is (samples, frames + 1, states). A path stays in its
    state, moves to the next, or skips the blank between two different labels.
    """
    samples, frames, state_count = emitted.shape
    # Labels are the odd states: 3::2 takes each but the first, and 1:-2:2 the label before it.
    log_may_skip = np.where(states[:, 3::2] != states[:, 1:-2:2], 0, -np.inf)
    alpha = np.full((samples, frames + 1, state_count), -np.inf)
    alpha[:, 0, 0] = 0
    for frame in range(frames):
        before = alpha[:, frame]
        arriving = before.copy()
        arriving[:, 1:] = np.logaddexp(before[:, 1:], before[:, :-1])
        arriving[:, 3::2] = np.logaddexp(arriving[:, 3::2], before[:, 1:-2:2] + log_may_skip)
        alpha[:, frame + 1] = arriving + emitted[:, frame]
    return alpha


def _backward(emitted: Array, states: Array, frames: Array, last_state: Array) -> Array:
    """Gives the log-probability of finishing from each frame and state, as (samples, frames, states).

    Those are the forward paths of the same problem with each sample's frames and states reversed.
    """
    samples, most_frames, state_count = emitted.shape
    reversed_frames = (frames[:, None] - 1 - np.arange(most_frames)).clip(0)
    reversed_states = (last_state[:, None] - np.arange(state_count)).clip(0)
    # This index reverses each sample within its own lengths, so applying it again undoes it.
    reverse = np.arange(samples)[:, None, None], reversed_frames[:, :, None], reversed_states[:, None]
    alpha = _forward(emitted[reverse], np.take_along_axis(states, reversed_states, axis=1))
    return alpha[:, 1:][reverse]


BLANK = option.whole_number("The class of the blank.", "K", 0, NOT_NEGATIVE, name="blank")
ZERO_INFINITY = option.flag("Count a target that is too long for its frames as 0.", name="zero_infinity")

CTC = Loss(
    name="ctc",
    title="connectionist temporal classification",
    family=Family.SEQUENCES,
    pytorch="F.ctc_loss",
    inputs=(Input(Role.PRED, "log-probs"), Input(Role.LABELS, "targets", Rule.TARGETS, integers=True)),
    optional=(Input(Role.INPUT_LENGTHS, "frames", Rule.ROW), Input(Role.TARGET_LENGTHS, "labels", Rule.ROW)),
    scale=Scale.LOG_PROBS,
    shape=ShapeRule(ReducedAxes.SEQUENCE, (2, 3)),
    kernel=ctc,
    steps="sum over all paths → log → negate",
    formula="-log Σ p(path) over the paths that collapse to the target; mean divides each by its target's length",
    use="Speech and handwriting, where no frame has a label of its own. Without lengths, -100 pads the targets.",
    example="'[[[2,1,0]],[[0,3,1]],[[1,0,2]]]' '[[1,2]]' --from logits",
    options=(
        from_option((Scale.LOG_PROBS, Scale.LOGITS), default=Scale.LOG_PROBS),
        BLANK,
        ZERO_INFINITY,
        Options.batch_first,
    ),
    in_nats=True,
    negates=True,
)

LOSSES = (CTC,)
