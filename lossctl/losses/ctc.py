"""Connectionist temporal classification: the probability of a target, summed over all ways to align it with frames."""

from lossctl.core import option
from lossctl.core.arrays import Array, np
from lossctl.core.option import NOT_NEGATIVE
from lossctl.core.options import Options
from lossctl.core.roles import Role, Scale
from lossctl.losses.numerics.activations import log_softmax
from lossctl.losses.record import Family, Input, Loss, Rule, ShapeRule, Whole
from lossctl.losses.terms import Terms, whole

PADDING = -100


def lengths(x: Array, y: Array, input_lengths: Array | None, target_lengths: Array | None) -> tuple[Array, Array]:
    """Each sample's frames and labels. Those out of range are cut to fit; a check reports them."""
    frames = np.full(len(x), x.shape[1]) if input_lengths is None else input_lengths
    labels = (y != PADDING).cumprod(axis=1).sum(axis=1) if target_lengths is None else target_lengths
    frames, labels = np.nan_to_num(frames).clip(0, x.shape[1]), np.nan_to_num(labels).clip(0, y.shape[1])
    return frames.astype(np.intp), labels.astype(np.intp)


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
    """-log Σ p(path), over the paths that collapse to the target. `x` is (samples, frames, classes) in any case."""
    y, (samples, longest, classes) = y.reshape(len(y), -1), x.shape
    frames, labels = lengths(x, y, input_lengths, target_lengths)
    log_p = log_softmax(x.reshape(-1, classes)).reshape(x.shape) if from_ is Scale.LOGITS else x
    # A path runs through the states blank, y0, blank, y1, …, blank, and may skip a blank between different labels.
    states = np.full((samples, 2 * labels.max() + 1), min(blank, classes - 1))
    states[:, 1::2] = np.nan_to_num(y[:, : labels.max()]).clip(0, classes - 1)
    emitted = np.take_along_axis(log_p, states[:, None], axis=2).astype(np.float64)
    alpha, rows = _forward(emitted, states), np.arange(samples)
    last = alpha[rows, frames]
    total = np.logaddexp(last[rows, 2 * labels], np.where(labels > 0, last[rows, 2 * labels - 1], -np.inf))
    zeroed = (total == -np.inf) & zero_infinity

    def grad() -> Array:
        """As PyTorch reports it, p less the posterior: that is the gradient for the logits."""
        # The paths from a state to the end are the paths to it in the reversed problem.
        back_frame = (frames[:, None] - 1 - np.arange(longest)).clip(0)[:, :, None]
        back_state = (2 * labels[:, None] - np.arange(states.shape[1])).clip(0)
        mirror = rows[:, None, None], back_frame, back_state[:, None]
        beta = _forward(emitted[mirror], states[rows[:, None], back_state])[:, 1:][mirror]
        possible = (np.arange(states.shape[1]) <= 2 * labels[:, None])[:, None] & (emitted > -np.inf)
        posterior = np.where(possible, np.exp(alpha[:, 1:] + beta - emitted - total[:, None, None]), 0)
        slope = np.exp(log_p, dtype=np.float64)
        np.subtract.at(slope, (rows[:, None, None], np.arange(longest)[:, None], states[:, None]), posterior)
        slope[total == -np.inf] = np.nan
        return np.where(((np.arange(longest) < frames[:, None]) & ~zeroed[:, None])[..., None], slope, 0)

    return Terms(
        np.where(zeroed, 0, -total),
        grad,
        lambda: {"frames": whole(frames * 1.0), "labels": whole(labels * 1.0), "log Σ paths": total},
        divisor=np.maximum(labels, 1),
    )


def _forward(emitted: Array, states: Array) -> Array:
    """The log-probability of being in each state after each number of frames, from none on."""
    samples, frames, count = emitted.shape
    skip = np.where(states[:, 2:] != states[:, :-2], 0, -np.inf)
    alpha = np.full((samples, frames + 1, count), -np.inf)
    alpha[:, 0, 0] = 0
    for frame in range(frames):
        before, now = alpha[:, frame], alpha[:, frame + 1]
        now[:, 0] = before[:, 0]
        np.logaddexp(before[:, 1:], before[:, :-1], out=now[:, 1:])
        now[:, 3::2] = np.logaddexp(now[:, 3::2], before[:, 1:-2:2] + skip[:, 1::2])
        now += emitted[:, frame]
    return alpha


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
    shape=ShapeRule(Whole.SEQUENCE, (2, 3)),
    kernel=ctc,
    steps="sum over all paths → log → negate",
    formula="-log Σ p(path) over the paths that collapse to the target; mean divides each by its target's length",
    use="Speech and handwriting, where no frame has a label of its own. Without lengths, -100 pads the targets.",
    example="'[[[2,1,0]],[[0,3,1]],[[1,0,2]]]' '[[1,2]]' --from logits",
    options=(
        Options.from_.but(
            help="What the predictions are. Log-probs when omitted.", choices=(Scale.LOG_PROBS, Scale.LOGITS)
        ),
        BLANK,
        ZERO_INFINITY,
        Options.batch_first,
    ),
    in_nats=True,
)

LOSSES = (CTC,)
