import pytest

from lossctl.core.roles import Role
from lossctl.core.shapes import NamedAxis
from lossctl.losses import find
from lossctl.losses.shape_rules import fit, fit_as_pytorch_does, squeezings

B, T, V = map(NamedAxis, "BTV")


def shapes(loss, *given):
    return {spec.role: shape for spec, shape in zip(find(loss).inputs, given)}


@pytest.mark.parametrize(
    ("loss", "given", "class_axis", "positions", "width", "indexed"),
    [
        ("ce", [(32, 10), (32,)], None, (32,), 10, True),
        ("ce", [(32, 10), (32, 10)], None, (32,), 10, False),
        ("ce", [(10,), ()], None, (), 10, True),
        ("ce", [(8, 21, 4, 5), (8, 4, 5)], None, (8, 4, 5), 21, True),
        ("nll", [(8, 7, 50), (8, 7)], -1, (8, 7), 50, True),
        ("ce", [(B, T, V), (B, T)], -1, (B, T), 2, True),
        ("mse", [(4, 3, 2), (4, 3, 2)], None, (4, 3, 2), 6, False),
        ("cosine-embedding", [(4, 9), (4, 9), (4,)], None, (4,), 9, False),
        ("gaussian", [(4, 3), (4, 3), (4,)], None, (4, 3), 3, False),
    ],
)
def test_what_fits(loss, given, class_axis, positions, width, indexed):
    found = fit(find(loss), shapes(loss, *given), class_axis)
    assert (found.positions_shape, found.width, found.labels_are_indices) == (positions, width, indexed)


@pytest.mark.parametrize(
    ("loss", "given"),
    [
        ("ce", [(32, 10), (32, 1)]),
        ("ce", [(), ()]),
        ("ce", [(B, T, V), (B, T)]),
        ("ce", [(B, V), (2,)]),
        ("nll", [(32, 10), (32, 10)]),
        ("bce", [(32, 1), (32,)]),
        ("multi-margin", [(2, 3, 4), (2, 4)]),
    ],
)
def test_what_does_not(loss, given):
    assert fit(find(loss), shapes(loss, *given)) is None


def test_broadcasting_is_only_what_pytorch_would_do():
    assert fit_as_pytorch_does(find("mse"), shapes("mse", (3, 1), (3,))).pred_shape == (3, 3)
    assert fit_as_pytorch_does(find("bce"), shapes("bce", (3, 1), (3,))) is None
    assert fit_as_pytorch_does(find("soft-margin"), shapes("soft-margin", (3, 1), (3,))) is None


def test_squeezing_drops_the_fewest_axes_first_and_follows_the_class_axis():
    fewer, class_axis = next(found for found in squeezings(shapes("ce", (4, 1, 3), (4,)), 2))
    assert (fewer[Role.PRED], class_axis) == ((4, 3), 1)
