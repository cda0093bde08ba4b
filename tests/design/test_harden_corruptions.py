import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.random import RandomState
from scipy import ndimage

from toprung.datasets import corruptions
from toprung.datasets.corruptions import CORRUPTIONS, CorruptionContext, CorruptionSpec, find_ground, hardened
from toprung.datasets.pictures import resize

ALL = tuple(CORRUPTIONS)
BLACK = CorruptionContext(np.zeros((1, 1, 1), np.float32), None)


def harder(images, troubles=ALL, severity=1.0, *, ground=(0,), seed=0, split="train", rows=None):
    rows = np.arange(len(images)) if rows is None else rows
    return np.concatenate(
        list(hardened(images, rows, CorruptionSpec(troubles, ground, seed), severity, split))
    )


def squares(count=200, side=32, place=slice(12, 20)):
    images = np.zeros((count, side, side, 1), np.uint8)
    images[:, place, place] = 255
    return images


def photographs(count=50, side=32):
    smooth = ndimage.gaussian_filter(RandomState(0).rand(count, side, side, 3), (0, 2, 2, 0))
    return (60 + 140 * (smooth - smooth.min()) / np.ptp(smooth)).astype(np.uint8)


@settings(max_examples=40)
@given(
    st.tuples(st.integers(1, 3), st.integers(1, 70), st.integers(1, 70), st.sampled_from([1, 3])),
    st.sampled_from([None, 0, 128, 255]),
    st.floats(0.001, 1),
)
def test_every_trouble_keeps_any_shape_and_the_range_of_pixels(shape, ground, severity):
    images = RandomState(0).randint(256, size=shape, dtype=np.uint8)
    count, height, width, channels = shape
    pictures = images.transpose(0, 3, 1, 2) / np.float32(255)
    colour = None if ground is None else np.full((channels, 1, 1), ground / 255, np.float32)
    for name, trouble in CORRUPTIONS.items():
        before = pictures.copy()
        after = trouble.apply(
            pictures, severity * trouble.limit, CorruptionContext(colour, lambda _: pictures), RandomState(0)
        )
        assert after.shape == (count, 3 if name == "background" else channels, height, width)
        assert -1e-4 <= after.min() <= after.max() <= 1 + 1e-4  # or bytes would wrap around
        assert np.array_equal(pictures, before)


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize(("images", "ground"), [(squares(), (0,)), (photographs(), None)])
def test_more_severity_changes_more_and_the_seed_decides_how(name, images, ground):
    results = [harder(images, (name,), at, ground=ground) for at in (0, 0.5, 1)]
    changes = [np.abs(result - images.astype(int)).mean() for result in results]
    assert 0 == changes[0] < changes[1] < changes[2]
    assert np.array_equal(harder(images, (name,), ground=ground), results[2])
    for other in ({"seed": 1}, {"split": "test"}):
        assert np.array_equal(harder(images, (name,), ground=ground, **other), results[2]) == (name == "blur")


@pytest.mark.parametrize(
    ("scene", "mode"), [(BLACK, "grid-constant"), (CorruptionContext(None, None), "reflect")]
)
def test_rotation_agrees_with_scipys(scene, mode):
    pictures = RandomState(1).rand(5, 1, 13, 22).astype(np.float32)
    angles = 45 * RandomState(0).uniform(-1, 1, 5)
    expected = [
        ndimage.rotate(picture, -angle, (1, 2), reshape=False, order=1, mode=mode)
        for picture, angle in zip(pictures, angles, strict=True)
    ]
    assert corruptions.rotate(pictures, 45, scene, RandomState(0)) == pytest.approx(
        np.stack(expected), abs=1e-4
    )


def test_a_shifted_figure_stays_in_the_frame_and_on_its_ground():
    images = 255 - squares(place=slice(4, 28))
    ink = 255.0 - harder(images, ("shift",), ground=(255,))[..., 0]
    totals = ink.sum(axis=(1, 2))
    assert totals.max() == pytest.approx(255 * (24 * (1 - 0.7 * 0.35)) ** 2, rel=0.02)
    assert totals.min() >= (1 - 2 * corruptions.MOST_LOST) * totals.max()
    assert np.ptp([ndimage.center_of_mass(each)[1] for each in ink]) >= 12


def test_an_occluder_hides_little_even_of_a_tiny_figure():
    images = squares(500, place=slice(15, 17))
    dimmed = (255.0 - harder(images, ("occlusion",))[:, 15:17, 15:17]).mean(axis=(1, 2, 3)) / 255
    assert 0.15 < dimmed.max() <= corruptions.MOST_HIDDEN  # unchecked, the stripe could cover all of it


def test_an_occluder_is_too_faint_to_be_read_as_a_stroke():
    assert 25 < harder(np.zeros((100, 32, 32, 1), np.uint8), ("occlusion",)).max() < 60


def test_clutter_comes_from_other_images_of_the_given_rows_only():
    images = np.zeros((3, 32, 32, 3), np.uint8)
    for number in range(3):
        images[number, 12:20, 12:20, number] = 255
    red, green = harder(images, ("clutter",), ground=(0, 0, 0), rows=np.array([0, 1]))
    assert not red[..., 2].any() and not green[..., 2].any()
    assert red[..., 1].any() and green[..., 0].any()
    assert np.array_equal(red[..., 0], images[0, ..., 0])


def test_clutter_is_small_pieces_that_keep_clear_of_the_figure():
    images = squares(side=64, place=slice(20, 44))
    littered = harder(images, ("clutter",), 1 / corruptions.MOST_PIECES)
    assert np.array_equal(littered[:, 16:48, 16:48], images[:, 16:48, 16:48])
    added = (littered != images).sum(axis=(1, 2, 3))
    assert added.mean() > 40 and added.max() < 24**2 / 3


def test_the_middle_of_a_photograph_is_left_to_its_subject():
    images = photographs()
    changed = harder(images, ("clutter", "background"), ground=None)
    assert np.array_equal(changed[:, 10:22, 10:22], images[:, 10:22, 10:22])
    assert harder(images, ("rotation", "shift"), ground=None).min() >= images.min()  # no black corners


@pytest.mark.parametrize("ground", [0, 255])
def test_a_background_never_swallows_a_grey_figure(ground):
    images = np.abs(ground - squares(400).astype(int)).astype(np.uint8)
    for severity, negatives in ((0.1, 0.05), (1, 0.5)):
        coloured = harder(images, ("background",), severity, ground=(ground,)).astype(int)
        contrast = (coloured[:, 12, 12:20] - coloured[:, 11, 12:20]).mean(axis=2)
        assert np.abs(contrast).min() >= 25
        assert ((contrast[:, 0] < 0) == (ground == 0)).mean() == pytest.approx(negatives, abs=0.05)


def test_a_coloured_figure_keeps_its_colour():
    images = np.where(squares(20), np.uint8([200, 30, 30]), np.uint8(255))
    coloured = harder(images, ("background",), ground=(255, 255, 255))
    assert np.array_equal(coloured[:, 12:20, 12:20], images[:, 12:20, 12:20])
    assert coloured[:, :8].std() > 30


def test_noise_on_a_large_image_survives_shrinking():
    spreads = [
        np.std(
            [resize(image, 32) for image in harder(np.full((8, side, side, 1), 128, np.uint8), ("noise",))]
        )
        for side in (32, 256)
    ]
    assert spreads[0] == pytest.approx(255 * CORRUPTIONS["noise"].limit, rel=0.05)
    assert spreads[1] > 0.5 * spreads[0]  # noise on single pixels would leave a twelfth


def test_the_ground_is_found_where_it_is_plain():
    rows = np.arange(50)
    scan = (245 - 0.9 * squares(50) + RandomState(0).normal(0, 3, (50, 32, 32, 1))).astype(np.uint8)
    assert find_ground(squares(50), rows) == (0,)
    assert find_ground(scan, rows)[0] in (244, 245)
    assert find_ground(photographs(), rows) is None
