"""Each measure against an independent calculation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from scipy import stats
from scipy.spatial.distance import cdist
from statsmodels.stats.proportion import proportion_confint

from toprung.datasets.imageset import Split
from toprung.difficulty import neighbours
from toprung.difficulty.measures import class_balance, fisher_ratio, image_entropies
from toprung.difficulty.neighbours import spectral_gradient
from toprung.difficulty.profile import measure
from toprung.stats.weighted import sample_weights, weighted_mean, weighted_rate


def test_agrees_with_the_peers():
    """The figures are what benchmarks/complexity_peers.py's functions give for these arrays."""
    random = np.random.RandomState(0)
    labels = random.randint(0, 4, 300)
    pixels = 128 + 25 * (random.randn(4, 9)[labels] * 0.6 + random.randn(300, 9))
    images = pixels.clip(0, 255).astype(np.uint8).reshape(-1, 3, 3, 1)
    two = measure(Split(images, (labels == 0).astype(np.int64))).measures
    four = measure(Split(images, labels)).measures
    assert two["intrinsic_dimension"].value == pytest.approx(6.82132856)  # scikit-dimension 0.5.0
    assert two["nearest_neighbour_error"].value == pytest.approx(0.19)  # problexity 0.5.11
    assert two["fisher_ratio"].value == pytest.approx(0.17694946, rel=1e-5)
    assert two["class_balance"].value == pytest.approx(0.83173487)
    assert four["cumulative_spectral_gradient"].value == pytest.approx(1.46820852)  # spectral-metric 0.6.1


@given(
    arrays(np.uint8, st.tuples(st.integers(2, 60), st.just(2), st.just(2), st.just(3))), st.integers(1, 20)
)
def test_the_search_finds_what_brute_force_finds(images, k):
    pixels = images.reshape(len(images), -1)
    distances = cdist(pixels, pixels) + np.diag([np.inf] * len(images))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neighbours, "_BLOCK", 17)
        found = neighbours.nearest(images, np.arange(len(images)), k)
    assert found.distances == pytest.approx(np.sort(distances)[:, : min(k, len(images) - 1)])
    assert found.distances == pytest.approx(np.take_along_axis(distances, found.positions, axis=1))


def test_the_search_is_exact_for_faint_marks_on_a_white_page():
    images = (255 - (np.random.RandomState(0).rand(300, 32, 32, 3) < 0.01)).astype(np.uint8)
    pixels = images.reshape(300, -1)
    found = neighbours.nearest(images, np.arange(20), 5)
    assert found.distances == pytest.approx(np.sort(cdist(pixels[:20], pixels))[:, 1:6])


@pytest.mark.parametrize("dimension", [2, 4])
def test_the_dimension_of_a_torus_in_many_pixels(dimension):
    """A torus has no edge, near which the estimate would run low."""
    random = np.random.RandomState(0)
    angles = random.uniform(0, 2 * np.pi, (4000, dimension))
    axes = np.linalg.qr(random.randn(256, 2 * dimension))[0].T
    pixels = 128 + 200 * np.hstack([np.cos(angles), np.sin(angles)]) @ axes
    images = pixels.round().astype(np.uint8).reshape(-1, 16, 16, 1)
    found = neighbours.nearest(images, np.arange(500), 20)
    estimate = neighbours.intrinsic_dimension(found.distances, 20, np.full(500, 1 / 500))
    assert estimate.value == pytest.approx(dimension, rel=0.1)


def test_fisher_ratio_is_the_largest_f_statistic_rescaled_and_skips_constant_pixels(blobs):
    data = blobs([300, 40, 7], 1)
    data.images[:, 0, 0] = 9
    varying = data.images.reshape(347, -1)[:, 1:].astype(float)
    f = stats.f_oneway(*(varying[data.labels == label] for label in range(3))).statistic
    assert fisher_ratio(data.images, data.labels).value == pytest.approx(f.max() * 2 / 344, rel=1e-4)


def test_the_luckiest_of_many_pixels_is_not_taken_for_a_signal(blobs):
    data = blobs([30] * 4, 0, shape=(32, 32, 3))
    ratio = fisher_ratio(data.images, data.labels)
    assert ratio.value > 0.1
    assert ratio.low == 0


def test_spectral_gradient_at_its_two_ends():
    labels = np.repeat(np.arange(3), 10)
    assert spectral_gradient(labels, np.tile(labels[:, None], 3)).value == pytest.approx(0)
    # All classes alike: the eigenvalues are 0, 3, 3, so the running maximum is 1 for both gaps.
    assert spectral_gradient(labels, np.tile(np.arange(3), (30, 1))).value == pytest.approx(2)


@pytest.mark.parametrize("channels", [1, 3])
def test_image_entropy_is_pillows(blobs, channels):
    images = blobs([5], 1, shape=(20, 20, channels)).images
    expected = [Image.fromarray(image.squeeze()).convert("L").entropy() for image in images]
    assert image_entropies(images) == pytest.approx(expected, abs=0.01)


def test_class_balance():
    assert class_balance(np.repeat(np.arange(10), 7)) == 1
    assert class_balance(np.repeat([0, 1], [95, 5])) == pytest.approx(stats.entropy([95, 5], base=2))


@given(st.integers(0, 50), st.integers(1, 50))
def test_an_unweighted_rate_has_wilsons_interval(wrong, right):
    n = wrong + right
    found = weighted_rate(np.arange(n) < wrong, np.full(n, 1 / n))
    assert (found.low, found.high) == pytest.approx(proportion_confint(wrong, n, method="wilson"), abs=1e-6)


@given(st.lists(st.floats(1, 8), min_size=2, max_size=40))
def test_an_unweighted_mean_has_students_interval(values):
    n = len(values)
    half = stats.t.ppf(0.975, n - 1) * np.std(values, ddof=1) / n**0.5
    assert weighted_mean(np.array(values), np.full(n, 1 / n)).high == pytest.approx(np.mean(values) + half)


def test_a_balanced_rate_covers_when_the_errors_lie_in_a_rare_class():
    random, labels = np.random.default_rng(0), np.repeat([0, 1], [400, 15])
    trials = [
        weighted_rate(random.random(415) < np.array([0.02, 0.5])[labels], sample_weights(labels))
        for _ in range(1000)
    ]
    assert 0.93 <= np.mean([each.low <= 0.26 <= each.high for each in trials]) <= 0.995
