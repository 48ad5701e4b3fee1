"""perplexity, distill, dice and ctc, against PyTorch and MONAI in float64."""

import numpy as np
import pytest
from helpers import cli, fix_values, log_softmax, problem, problems, report, save, softmax, value

import lossctl

torch = pytest.importorskip("torch")
F = torch.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(params=["whole", "in blocks"])
def rng(request):
    if request.param == "in blocks":
        request.getfixturevalue("small_blocks")
    return np.random.default_rng(0)


def agree(name, oracle, x, *rest, **options):
    z = torch.tensor(x, requires_grad=True)
    expected = oracle(z, *map(torch.tensor, rest))
    expected.sum().backward()
    result = lossctl.compute(name, x, *rest, force=True, grad=True, **options)
    assert np.size(result.value) == expected.numel(), options
    np.testing.assert_allclose(np.ravel(result.value), expected.detach().ravel(), 1e-9, 1e-12, err_msg=str(options))
    np.testing.assert_allclose(result.grad, z.grad, 1e-8, 1e-12, err_msg=str(options))


@pytest.mark.parametrize("shape", [(9, 5), (3, 40, 7)])
def test_perplexity(shape, rng):
    x, y = rng.normal(size=shape), rng.integers(shape[-1], size=shape[:-1])
    y[..., -2:] = -100
    agree("perplexity", lambda z, t: F.cross_entropy(z.flatten(0, -2), t.ravel()).exp(), x, y, class_axis=-1)
    agree(
        "perplexity",
        lambda z, t: F.cross_entropy(z[..., :-1, :].flatten(0, -2), t[..., 1:].ravel()).exp(),
        *(x, y),
        shift=True,
        class_axis=-1,
    )


@pytest.mark.parametrize("shape", [(4,), (6, 5), (90, 7), (2, 4, 3, 5)])
@pytest.mark.parametrize("temperature", [1, 2.5])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_distill(shape, temperature, reduction, rng):
    axis = min(1, len(shape) - 1)

    def oracle(student, teacher):
        logs = ((z / temperature).log_softmax(axis) for z in (student, teacher))
        rows = F.kl_div(*logs, reduction="none", log_target=True).sum(axis) * temperature**2
        return rows if reduction == "none" else getattr(rows, reduction)()

    agree("distill", oracle, *rng.normal(size=(2, *shape)) * 3, temperature=temperature, reduction=reduction)


def test_kl_on_logits_offers_distill():
    student, teacher = np.random.default_rng(0).normal(size=(2, 40, 6)) * 2
    found = problem("kl", save("s.npy", student), save("t.npy", teacher), "--reduction", "batchmean")
    expected = (softmax(teacher) * (log_softmax(teacher) - log_softmax(student))).sum(1).mean()
    assert found["fixes"][0]["args"][0] == "distill" and fix_values(found)[0] == pytest.approx(expected)


@pytest.mark.parametrize("shape", [(2, 1, 9), (3, 4, 6, 5), (1, 3, 4, 5, 6), (40, 2, 3, 3)])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_dice(shape, reduction, rng):
    monai = pytest.importorskip("monai.losses")
    x, classes = rng.normal(size=shape) * 2, shape[1]
    activation = {"sigmoid": True} if classes == 1 else {"softmax": True}
    masks = (rng.random(shape) < 0.4) * 1.0
    agree("dice", monai.DiceLoss(reduction=reduction), rng.random(shape), masks, reduction=reduction)
    agree("dice", monai.DiceLoss(reduction=reduction, **activation), x, masks, from_="logits", reduction=reduction)
    if classes > 1:
        oracle = monai.DiceLoss(reduction=reduction, to_onehot_y=True, softmax=True)
        indices = rng.integers(classes, size=(shape[0], 1, *shape[2:]))
        agree("dice", oracle, x, indices, from_="logits", reduction=reduction)
        agree("dice", lambda z, t: oracle(z, t[:, None]), x, indices[:, 0], from_="logits", reduction=reduction)


def dice(p, y):
    return (1 - (2 * (p * y).sum((2, 3)) + 1e-5) / ((p + y).sum((2, 3)) + 1e-5)).mean()


def test_the_checks_of_dice():
    rng = np.random.default_rng(0)
    y = (rng.random((2, 1, 16, 16)) < 0.3).astype(np.uint8)
    x = rng.normal(size=y.shape) + 4.0 * y - 2
    p, kept = 1 / (1 + np.exp(-x)), rng.random(y.shape) < 0.7
    assert value("dice", save("p.npy", p), save("y.npy", y)) == pytest.approx(dice(p, y))
    assert value("dice", "p.npy", "y.npy", "--mask", save("m.npy", kept)) == pytest.approx(dice(p * kept, y * kept))
    assert fix_values(problem("dice", save("x.npy", x), "y.npy"))[0] == pytest.approx(dice(p, y))
    assert problem("dice", "p.npy", save("png.npy", y * 255))["code"] == "mask-255"
    assert fix_values(problem("dice", "p.npy", "y.npy", "--from", "logits")) == [pytest.approx(dice(p, y))]
    both = save("p2.npy", np.concatenate([1 - p, p], 1)), "y.npy"
    assert "without class 0" in problem("dice", *both, "--expect", f"{dice(p, y):.6f}")["fixes"][0]["text"]
    p[1, 0, 3, 4] = np.nan
    assert "[1, 0, 3, 4]" in problem("dice", save("p.npy", p), "y.npy")["message"]


def speech(rng, frames=30, samples=5, classes=6, longest=7, blank=0):
    x = rng.normal(size=(frames, samples, classes))
    y = (rng.integers(1, classes, size=(samples, longest)) + blank) % classes
    lengths = rng.integers(0, longest + 1, samples)
    lengths[0] = longest
    return x, y, rng.integers(2 * longest + 1, frames + 1, samples), lengths


@pytest.mark.parametrize("blank", [0, 5])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_ctc(blank, reduction, rng):
    x, y, frames, lengths = speech(rng, blank=blank)
    options = {"blank": blank, "reduction": reduction}

    def oracle(z, *rest):
        return F.ctc_loss(z, *rest, **options)

    joined = np.concatenate([row[:length] for row, length in zip(y, lengths)])
    for targets in (y, joined):
        agree("ctc", oracle, log_softmax(x, 2), targets, frames, lengths, **options)
    agree("ctc", lambda z, *rest: oracle(z.log_softmax(2), *rest), x, y, frames, lengths, from_="logits", **options)
    batch_first = log_softmax(x, 2).swapaxes(0, 1).copy()
    operands = batch_first, y, frames, lengths
    agree("ctc", lambda z, *rest: oracle(z.transpose(0, 1), *rest), *operands, batch_first=True, **options)
    agree("ctc", oracle, log_softmax(x, 2)[:, 0], y[0], frames[0], lengths[0], **options)


def test_the_checks_of_ctc():
    x, y, frames, lengths = speech(np.random.default_rng(0))
    logs = log_softmax(x, 2)
    rest = save("y.npy", y), save("frames.npy", frames), save("lengths.npy", lengths)
    right = F.ctc_loss(*map(torch.tensor, (logs, y, frames, lengths))).item()
    assert value("ctc", save("x.npy", logs), *rest) == pytest.approx(right)
    for wrong in (x, logs.swapaxes(0, 1)):
        assert fix_values(problem("ctc", save("wrong.npy", wrong), *rest))[0] == pytest.approx(right)
    torch.save({"log_probs": logs, "targets": y, "input_lengths": frames, "target_lengths": lengths}, "all.pt")
    assert value("ctc", "all.pt") == pytest.approx(right)
    torch.save(tuple(map(torch.tensor, (logs, y, frames, lengths))), "tuple.pt")
    assert value("ctc", "tuple.pt") == pytest.approx(right)
    assert "frames" in cli("ctc", "all.pt", "--steps").out

    frames[0] = 3
    (found,) = problems(report("ctc", "x.npy", "y.npy", save("few.npy", frames), "lengths.npy"))
    zeroed = F.ctc_loss(*map(torch.tensor, (logs, y, frames, lengths)), zero_infinity=True).item()
    assert "needs 9 frames" in found["message"] and fix_values(found) == [pytest.approx(zeroed)]
    y[0, 1] = 0
    (found,) = problems(report("ctc", "x.npy", save("blank.npy", y), *rest[1:]))
    assert "blank" in found["message"]


def test_ctc_without_lengths_is_padded_with_minus_100():
    x, y, _, lengths = speech(np.random.default_rng(0))
    padded = np.where(np.arange(7) < lengths[:, None], y, -100)
    expected = F.ctc_loss(*map(torch.tensor, (log_softmax(x, 2), y, np.full(5, 30), lengths))).item()
    assert lossctl.compute("ctc", x, padded, from_="logits").value == pytest.approx(expected)


def test_the_steps_of_ctc_on_logits_begin_with_a_softmax():
    page = cli("ctc", "[[[2,1,0]],[[0,3,1]],[[1,0,2]]]", "[[1,2]]", "--from", "logits", "--steps").out
    assert "= softmax → sum over all paths" in page


def test_the_checks_of_distill():
    student, teacher = np.random.default_rng(0).normal(size=(2, 4, 9, 6))
    mask = np.arange(9) < np.array([[9], [4], [6], [2]])
    rows = (softmax(teacher, 2) * (log_softmax(teacher, 2) - log_softmax(student, 2))).sum(2)
    np.savez("kd.npz", student_logits=student, teacher_logits=teacher, attention_mask=mask)
    assert fix_values(problem("distill", "kd.npz", "--class-axis", -1))[0] == pytest.approx(rows[mask].mean())
    swapped = problem("distill", save("teacher.npy", teacher[0]), save("student.npy", student[0]))
    assert fix_values(swapped) == [pytest.approx(rows[0].mean())]


def dice_loss(pred, labels):
    """The closed form for (samples, classes, height, width), with MONAI's smoothing."""
    overlap, size = (pred * labels).sum(axis=(2, 3)), (pred + labels).sum(axis=(2, 3))
    return np.mean(1 - (2 * overlap + 1e-5) / (size + 1e-5))


def test_dice_on_label_maps_and_with_the_channels_last():
    maps = np.random.default_rng(5).integers(3, size=(2, 2, 12, 10))
    pred, labels = (np.moveaxis(np.eye(3)[one], -1, 1) for one in maps)
    expected = pytest.approx(dice_loss(pred, labels))
    assert value("dice", save("x.npy", maps[0]), save("y.npy", maps[1]), "--label-maps") == expected
    last = [save(name, np.moveaxis(masks, 1, -1)) for name, masks in (("x.npy", pred), ("y.npy", labels))]
    assert value("dice", *last, "--channels-last") == expected
