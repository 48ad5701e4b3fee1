"""With force, values and gradients are PyTorch's in float64, and what PyTorch refuses is refused."""

import itertools
import math
import zlib

import numpy as np
import pytest
from helpers import log_softmax, softmax

import lossctl
from lossctl.losses import listing

torch = pytest.importorskip("torch")
F = torch.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore")

REDUCTIONS = ["mean", "sum", "none"]
ANY_SHAPE = [(), (5,), (4, 3), (2, 3, 4), (2, 3, 2, 5), (40, 7), (2, 150)]
BY_CLASS = [(4,), (1, 3), (5, 3), (2, 3, 4), (2, 3, 3), (2, 4, 3, 5), (50, 40), (1, 3, 6, 5, 4)]


def focal(x, y, alpha=0.25, gamma=2.0, reduction="mean"):
    """The definition in torchvision's documentation, in torch operations, so that autograd gives the gradient."""
    right = torch.sigmoid(x) * y + torch.sigmoid(-x) * (1 - y)
    loss = F.binary_cross_entropy_with_logits(x, y, reduction="none") * (1 - right) ** gamma
    loss = loss * (alpha * y + (1 - alpha) * (1 - y)) if alpha >= 0 else loss
    return loss if reduction == "none" else getattr(loss, reduction)()


LOSSES = [loss for loss in listing.LOSSES if loss.pytorch and loss.name != "ctc"]
ORACLES = {loss.name: focal if loss.name == "focal" else getattr(F, loss.pytorch[2:]) for loss in LOSSES}


def as_tensor(value):
    return torch.tensor(value) if isinstance(value, np.ndarray | np.generic) else value


def by_pytorch(name, operands, options):
    tensors = [as_tensor(operand) for operand in operands]
    tensors[0].requires_grad_()
    value = ORACLES[name](*tensors, **{key: as_tensor(option) for key, option in options.items()})
    value.sum().backward()
    return value.detach().numpy(), tensors[0].grad.numpy()


def agree(name, *operands, gradient=True, **options):
    options = {key: option for key, option in options.items() if option is not None}
    value, grad = by_pytorch(name, operands, options)
    result = lossctl.compute(name, *operands, force=True, grad=True, **options)
    described = f"{name} on {[np.shape(operand) for operand in operands]} with {options}"
    assert np.shape(result.value) == value.shape, described
    np.testing.assert_allclose(result.value, value, 1e-9, 1e-12, err_msg=described)
    if gradient:
        assert result.grad.shape == grad.shape, described
        np.testing.assert_allclose(result.grad, grad, 1e-9, 1e-12, err_msg=described)


def every(**choices):
    return [dict(zip(choices, chosen)) for chosen in itertools.product(*choices.values())]


@pytest.fixture(params=["whole", "in blocks"])
def rng(request):
    if request.param == "in blocks":
        request.getfixturevalue("small_blocks")
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


def normal(rng, shape, scale=3):
    return np.asarray(rng.normal(size=shape) * scale)


def unit(rng, shape):
    return np.asarray(rng.uniform(size=shape))


def signs(rng, shape):
    return np.asarray(rng.choice([-1.0, 1.0], size=shape))


def indices(rng, shape):
    axis = min(1, len(shape) - 1)
    return np.asarray(rng.integers(shape[axis], size=shape[:axis] + shape[axis + 1 :])), shape[axis]


@pytest.mark.parametrize("shape", BY_CLASS)
def test_class_indices(shape, rng):
    x, (labels, classes) = normal(rng, shape), indices(rng, shape)
    padded = np.where(unit(rng, labels.shape) < 0.3, -100, labels)
    for options in every(reduction=REDUCTIONS, weight=[None, unit(rng, classes)]):
        for y, ignore in ((labels, None), (padded, None), (labels, 1)):
            agree("nll", x, y, ignore_index=ignore, **options)
            for smoothing in (None, 0.1, 1.0):
                agree("ce", x, y, ignore_index=ignore, label_smoothing=smoothing, **options)


@pytest.mark.parametrize("shape", BY_CLASS)
def test_soft_labels(shape, rng):
    x, axis = normal(rng, shape), min(1, len(shape) - 1)
    soft = softmax(normal(rng, shape), axis)
    one_hot = (soft == soft.max(axis, keepdims=True)) * 1.0
    for options in every(reduction=REDUCTIONS, weight=[None, unit(rng, shape[axis])], label_smoothing=[None, 0.2]):
        for y in (soft, one_hot, normal(rng, shape)):
            agree("ce", x, y, **options)


@pytest.mark.parametrize("shape", BY_CLASS[2:])
def test_options_that_pytorch_spells_as_code(shape, rng):
    x, (labels, classes) = normal(rng, shape), indices(rng, shape)
    weight, probs = unit(rng, classes), softmax(x)
    by_row = torch.tensor(unit(rng, labels.shape))
    for y, smoothing in itertools.product((labels, softmax(normal(rng, shape))), (0.0, 0.1)):
        target = torch.tensor(y)
        shared = {"weight": weight, "label_smoothing": smoothing}

        def ce(z, reduction="mean", target=target, smoothing=smoothing):
            return F.cross_entropy(z, target, torch.tensor(weight), label_smoothing=smoothing, reduction=reduction)

        def linear(logs, target=target, smoothing=smoothing):
            """Cross-entropy on log-probabilities that are taken as they are."""
            q = F.one_hot(target, classes).movedim(-1, 1).double() if target.ndim < logs.ndim else target
            q = (q * (1 - smoothing) + smoothing / classes).movedim(1, -1) * torch.tensor(weight)
            return -(q * logs.movedim(1, -1)).sum()

        cases = [
            (x, {"temperature": 1.7}, lambda z: ce(z / 1.7)),
            (x, {"bits": True}, lambda z: ce(z) / math.log(2)),
            (x, {"sample_weight": by_row, "reduction": "sum"}, lambda z: (ce(z, "none") * by_row).sum()),
            (x, {"clip": 0.01, "reduction": "sum"}, lambda z: linear(z.softmax(1).clamp(0.01, 0.99).log())),
            (probs, {"from_": "probs", "reduction": "sum"}, lambda z: linear(z.log())),
            (
                probs,
                {"from_": "probs", "clip": 0.01, "reduction": "sum"},
                lambda z: linear(z.clamp(0.01, 0.99).log()),
            ),
            (probs * 3, {"from_": "probs", "normalize": True}, lambda z: ce(z.log())),
            (log_softmax(x), {"from_": "log-probs", "reduction": "sum"}, linear),
        ]
        for pred, options, oracle in cases:
            z = torch.tensor(pred, requires_grad=True)
            (expected := oracle(z)).backward()
            result = lossctl.compute("ce", pred, y, force=True, grad=True, **shared, **options)
            assert result.value == pytest.approx(expected.item(), rel=1e-9), options
            np.testing.assert_allclose(result.grad, z.grad, 1e-9, 1e-12, err_msg=str(options))


@pytest.mark.parametrize(
    ("shape", "axis"), [((3, 8, 5), -1), ((5, 30), 0), ((2, 3, 4, 5), 2), ((30, 5), 1), ((3, 5, 8), 1)]
)
@pytest.mark.parametrize("shift", [False, True])
def test_class_axis_and_shift(shape, axis, shift, rng):
    x = torch.tensor(normal(rng, shape), requires_grad=True)
    moved = x.movedim(axis, 1)
    labels = torch.tensor(indices(rng, tuple(moved.shape))[0])
    ahead = (moved[:-1] if x.ndim == 2 else moved[..., :-1], labels[..., 1:]) if shift else (moved, labels)
    (expected := F.cross_entropy(*ahead, reduction="none")).sum().backward()
    result = lossctl.compute("ce", x, labels, class_axis=axis, shift=shift, reduction="none", grad=True)
    np.testing.assert_allclose(result.value, expected.detach(), 1e-9, 1e-12)
    np.testing.assert_allclose(result.grad, x.grad, 1e-9, 1e-12)


@pytest.mark.parametrize("shape", ANY_SHAPE)
def test_binary_losses(shape, rng):
    x, p = normal(rng, shape), unit(rng, shape)
    weights = [None, unit(rng, shape), unit(rng, shape[-1:])]
    for y, reduction in itertools.product((unit(rng, shape), np.asarray(unit(rng, shape).round())), REDUCTIONS):
        for weight in weights:
            agree("bce", p, y, weight=weight, reduction=reduction)
            for pos_weight in weights:
                agree("bce-logits", x, y, weight=weight, pos_weight=pos_weight, reduction=reduction)
            if shape:
                agree("multilabel-soft-margin", x, y, weight=weight, reduction=reduction)
        for options in every(alpha=[None, 0.7, -1], gamma=[None, 0, 0.5]):
            agree("focal", x, y, reduction=reduction, **options)


@pytest.mark.parametrize("shape", ANY_SHAPE)
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_element_wise_losses(shape, reduction, rng):
    x, y, positive = normal(rng, shape), normal(rng, shape), unit(rng, shape)
    counts = np.asarray(rng.poisson(2, shape), float)
    cases = [
        *((name, x, y, every(weight=[None, unit(rng, shape)])) for name in ("mse", "l1")),
        ("huber", x, y, every(weight=[None, unit(rng, shape)], delta=[None, 2.5])),
        ("smooth-l1", x, y, every(beta=[None, 0.0, 2.5])),
        ("kl", x, np.asarray(positive * (positive > 0.2)), [{}]),
        ("kl", x, y, [{"log_target": True}]),
        ("poisson", x, counts, every(full=[None, True])),
        ("poisson", positive, counts, every(full=[None, True], log_input=[False], eps=[None, 0.1])),
        *(("soft-margin", x, labels, [{}]) for labels in (signs(rng, shape), y)),
        *(("hinge-embedding", x, labels, every(margin=[None, 2.0])) for labels in (signs(rng, shape), counts)),
    ]
    for name, pred, labels, variants in cases:
        for options in variants:
            agree(name, pred, labels, reduction=reduction, **options)
    for options in every(margin=[None, 0.5]):
        agree("margin-ranking", x, y, signs(rng, shape), reduction=reduction, **options)
    variances = [shape, *[shape[:-1], (*shape[:-1], 1), (1, *shape[1:])] * bool(shape)]
    for var, options in itertools.product(variances, every(full=[None, True], eps=[None, 0.5])):
        agree("gaussian", x, y, unit(rng, var), reduction=reduction, **options)
    agree("kl", x, positive, reduction="batchmean")


@pytest.mark.parametrize("shape", [(4,), (1, 3), (6, 5), (40, 9)])
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_row_losses(shape, reduction, rng):
    x, b, c = (normal(rng, shape, 1) for _ in range(3))
    labels, classes = indices(rng, shape)
    for options in every(p=[None, 2], margin=[None, 0.3], weight=[None, unit(rng, classes)]):
        agree("multi-margin", x, labels, reduction=reduction, **options)
    agree("multilabel-margin", x, rng.integers(-1, classes, size=shape), reduction=reduction)
    for y, margin in itertools.product((signs(rng, shape[:-1]), np.zeros(shape[:-1])), (None, 0.2)):
        agree("cosine-embedding", x, b, y, margin=margin, reduction=reduction)
    for options in every(margin=[None, 0.2], p=[None, 1.0, 3.0, math.inf], swap=[None, True], eps=[None, 0.1]):
        agree("triplet-margin", x, b, c, reduction=reduction, **options)
        agree("triplet-margin", *(np.stack([one, one * 2]) for one in (x, b, c)), reduction=reduction, **options)


SMALL_SHAPES = [(), (1,), (2,), (3,), (1, 3), (3, 1), (2, 3), (3, 3), (2, 1, 3), (2, 3, 2), (2, 2)]


@pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: loss.name)
def test_the_same_shapes_are_taken_and_refused(loss):
    rng = np.random.default_rng(0)
    taken = refused = 0
    for shapes in itertools.product(SMALL_SHAPES, repeat=len(loss.inputs)):
        operands = [unit(rng, shape) for shape in shapes]
        if loss.name in ("nll", "multi-margin", "multilabel-margin") or (loss.name == "ce" and shapes[0] != shapes[1]):
            operands[1] = np.zeros(shapes[1], np.int64)
        elif loss.label_pair == (-1, 1):
            operands[-1] = signs(rng, shapes[-1])
        if _is_a_known_difference(loss.name, shapes):
            continue
        try:
            by_pytorch(loss.name, operands, {})
        except (RuntimeError, ValueError, IndexError):
            refused += 1
            with pytest.raises(lossctl.LossError):
                lossctl.compute(loss.name, *operands, force=True)
        else:
            taken += 1
            for reduction in ("mean", "batchmean" if loss.name == "kl" else "sum", *["none"] * ("multi" in loss.name)):
                agree(loss.name, *operands, reduction=reduction)
    assert taken and refused


def _is_a_known_difference(name, shapes):
    """docs/pytorch.md lists these."""
    if name == "gaussian":
        return shapes[2] == ()
    if name == "multilabel-soft-margin":
        return shapes[0][-1:] == (1,) or len(shapes[0]) < len(shapes[1])
    if name in ("ce", "nll"):
        return len(shapes[0]) == 1 and shapes[1] == (1,)  # PyTorch has a value for this, but no gradient
    return name in ("triplet-margin", "cosine-embedding") and any(
        shape[-1:] in ((), (1,)) for shape in shapes[: 2 + (name[0] == "t")]
    )


@pytest.mark.parametrize("name", ["mse", "l1", "huber"])
def test_weights_with_broadcasting(name):
    agree(name, np.ones((3, 1)), np.arange(3.0), weight=np.array([[1.0], [2], [4]]))


@pytest.mark.parametrize(
    ("name", "operands", "options"),
    [
        ("ce", ([[1.0, 2]], [2]), {}),
        ("ce", ([[1.0, 2]], [-1]), {}),
        ("ce", ([[1.0, 2]], [-100]), {"ignore_index": 0}),
        ("ce", ([[1.0, 2]], [[1.0, 0]]), {"ignore_index": 0}),
        ("ce", ([[1.0, 2]], [0]), {"label_smoothing": 1.5}),
        ("ce", ([[1.0, 2]], [0]), {"weight": np.ones(3)}),
        ("bce", ([1.5], [1.0]), {}),
        ("bce", ([0.5], [2.0]), {}),
        ("bce", ([math.nan], [1.0]), {}),
        ("bce", ([0.5], [1.0]), {"weight": np.ones(2)}),
        ("mse", ([0.5, 1], [1.0, 2]), {"weight": np.ones(1)}),
        ("huber", ([0.5], [1.0]), {"delta": 0}),
        ("smooth-l1", ([0.5], [1.0]), {"beta": -1}),
        ("gaussian", ([0.5], [1.0], [-1.0]), {}),
        ("multi-margin", ([[1.0, 2]], [-100]), {}),
        ("multi-margin", ([[1.0, 2]], [0]), {"p": 3}),
        ("multilabel-margin", ([[1.0, 2]], [[-1, 2]]), {}),
        ("triplet-margin", ([1.0, 2], [1.0, 3], [2.0, 2]), {"margin": 0}),
    ],
)
def test_the_same_values_are_refused(name, operands, options):
    arrays = [np.array(operand) for operand in operands]
    with pytest.raises((RuntimeError, ValueError, IndexError)):
        by_pytorch(name, arrays, options)
    with pytest.raises(lossctl.LossError):
        lossctl.compute(name, *arrays, force=True, **options)


EDGES = [-math.inf, -800.0, 0.0, 1.0, 700.0, math.inf, math.nan]


def test_values_that_are_not_finite():
    for a, b in itertools.product(EDGES, repeat=2):
        row = np.array([[a, b, 0.5]])
        for smoothing in (None, 0.1):
            agree("ce", row, np.array([0]), label_smoothing=smoothing, gradient=False)
        agree("ce", row, np.array([[0.5, 0, 0.5]]), gradient=False)
        agree("nll", row, np.array([0]))
        for name in ("mse", "l1", "huber", "smooth-l1", "poisson"):
            agree(name, np.array([a]), np.array([b]), gradient=False)
    for x, y in itertools.product(EDGES, (0.0, 0.5, 1.0)):
        agree("bce-logits", np.array([x]), np.array([y]))


def test_the_ends_of_bce():
    for p, y in itertools.product((0.0, 1e-50, 1e-20, 1 - 1e-16, 1.0), (0.0, 0.5, 1.0)):
        agree("bce", np.array([p]), np.array([y]))


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_nothing_to_count(reduction):
    agree("ce", np.ones((2, 3)), np.array([-100, -100]), reduction=reduction)
    agree("ce", np.ones((0, 3)), np.zeros(0, np.int64), reduction=reduction)
    agree("mse", np.ones((0, 3)), np.ones((0, 3)), reduction=reduction)
    agree(
        "nll",
        np.ones((2, 2)),
        np.array([0, 0]),
        weight=np.array([0.0, 1]),
        reduction=reduction,
        gradient=False,
    )
