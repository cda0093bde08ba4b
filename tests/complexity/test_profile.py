"""The whole measurement, on awkward datasets and real ones."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from toprung import InputError
from toprung.datasets.imageset import ImageSet, Split
from toprung.datasets.locate import open_dataset
from toprung.difficulty import sample
from toprung.difficulty.profile import measure, measure_difficulty, profile_of


def rows_of(data, rows):
    return Split(data.images[rows], data.labels[rows])


def test_difficulty_runs_from_solved_to_guesswork_and_follows_its_rule(blobs):
    solved, middling, noise = (measure(blobs([100] * 4, gap)) for gap in (4, 0.7, 0))
    assert solved.difficulty.value == 0
    assert solved.difficulty.high < middling.difficulty.low < middling.difficulty.high < noise.difficulty.low
    assert noise.difficulty.high == 1
    errors = [
        middling.measures[f"balanced_{kind}_error"].value for kind in ("nearest_neighbour", "linear_probe")
    ]
    assert middling.difficulty.value == pytest.approx(np.mean(errors) / 0.75)


def test_the_probe_comes_near_the_bayes_error(blobs):
    apart = np.linalg.norm(np.diff(0.5 * np.random.RandomState(99).randn(2, 9), axis=0))
    error = measure(blobs([6000, 6000], 0.5)).measures["linear_probe_error"]
    assert error.low < stats.norm.cdf(-apart / 2) < error.high


def test_the_probe_cannot_learn_its_queries_by_heart(blobs):
    assert measure(blobs([40, 40], 0, shape=(16, 16, 1))).measures["linear_probe_error"].value > 0.35


def test_intervals_cover_over_fresh_datasets(blobs):
    profiles = [measure(blobs([30] * 3, 0.6, seed)) for seed in range(80)]
    for key in (
        "difficulty",
        "nearest_neighbour_error",
        "intrinsic_dimension",
        "cumulative_spectral_gradient",
    ):
        found = [({"difficulty": each.difficulty} | each.measures)[key] for each in profiles]
        values = [each.value for each in found]
        assert np.mean([each.low <= np.mean(values) <= each.high for each in found]) >= 0.88, key
        assert np.mean([each.high - each.low for each in found]) < 10 * np.std(values), key


def test_a_lopsided_set_of_noise_is_not_easy(blobs):
    profile = measure(blobs([4750, 250], 0))
    # A random neighbour is of the other class with chance 2 x 0.95 x 0.05.
    assert profile.measures["nearest_neighbour_error"].value == pytest.approx(0.095, abs=0.02)
    assert profile.difficulty.value > 0.9


def test_neither_row_order_nor_copies_change_a_measure(blobs):
    data = blobs([60] * 3, 0.7)
    plain = measure(data)
    repeated = measure(rows_of(data, np.random.RandomState(0).permutation(np.tile(np.arange(180), 25))))
    assert (repeated.difficulty, repeated.measures) == (plain.difficulty, plain.measures)
    assert repeated.copies == 24 * 180
    assert "left out: 4,320" in repeated.notes[0]


def test_the_same_images_in_two_classes_cannot_be_told_apart(blobs):
    images = blobs([200], 0).images
    profile = measure(Split(np.concatenate([images, images]), np.repeat([0, 1], 200)))
    assert profile.difficulty.value > 0.85
    assert 6 < profile.measures["intrinsic_dimension"].value < 10
    assert "at random: 200" in profile.notes[0]


@pytest.mark.parametrize(("second_grey", "difficulty"), [(0, 1), (255, 0)])
def test_blank_images(second_grey, difficulty):
    labels = np.repeat([0, 1], 30)
    profile = measure(
        Split(
            np.ones((60, 4, 4, 1), np.uint8) * (labels * second_grey).astype(np.uint8)[:, None, None, None],
            labels,
        )
    )
    assert profile.difficulty.value == pytest.approx(difficulty, abs=0.05)
    assert profile.measures["intrinsic_dimension"] is profile.measures["fisher_ratio"] is None
    assert profile.measures["image_entropy"].value == 0


def test_tiny_sets(blobs):
    profile = measure(blobs([2, 2, 1], 4))
    assert profile.query_items == 4
    assert profile.difficulty.high - profile.difficulty.low > 0.5
    assert profile.measures["intrinsic_dimension"] is None
    assert "not scored: 1" in profile.notes[0]
    with pytest.raises(InputError, match="Add training images"):
        measure(blobs([9, 1], 4))


def test_views_of_one_object_are_not_each_others_neighbours(blobs):
    objects = np.repeat(np.arange(60), 5)
    leaky = Split(blobs([5] * 60, 3).images, objects % 2)
    assert measure(leaky).measures["nearest_neighbour_error"].value < 0.05
    grouped = measure(replace(leaky, groups=objects))
    assert grouped.measures["nearest_neighbour_error"].high > 0.5
    assert grouped.difficulty.high == 1
    assert "may be too low" in measure(replace(leaky, groups=leaky.labels)).notes[0]


def test_the_confused_pair_is_found_with_an_image_of_each(blobs):
    data = blobs([50] * 4, 4)
    merged = Split(data.images, np.where((data.labels == 1) & (np.arange(200) % 2 == 0), 4, data.labels))
    (pair,) = measure(merged).pairs
    assert pair.classes == tuple(merged.labels[list(pair.example_rows)]) == (1, 4)
    assert pair.rate.low < 0.5 < pair.rate.high


def test_every_bound_is_kept_and_stated(blobs, monkeypatch):
    for name, value in {"QUERIES": 40, "MOST_IMAGES": 100, "MOST_CLASSES": 8}.items():
        monkeypatch.setattr(sample, name, value)
    profile = measure(blobs([30] * 12, 1, shape=(40, 50, 3)))
    assert (profile.pool_items, profile.query_items, profile.image_shape) == (100, 40, (32, 32, 3))
    for words in ("8 of its 12 classes", "100 of its 360 training", "50 x 40 images were shrunk"):
        assert words in " ".join(profile.notes)


def test_sampling_keeps_a_rare_class(blobs, monkeypatch):
    monkeypatch.setattr(sample, "MOST_IMAGES", 50)
    drawn = sample.draw_sample(blobs([5000, 3], 1))
    assert np.bincount(drawn.labels[drawn.queries]).tolist() == [47, 3]


def test_a_profile_needs_no_test_split_and_is_measured_once(blobs, tmp_path, monkeypatch):
    data = ImageSet(("a", "b"), {"train": blobs([20, 20], 0.5)}, tmp_path, "print", "signature")
    first = profile_of(data)
    (file,) = tmp_path.iterdir()
    file.write_text('{"difficulty": ')
    assert profile_of(data) == first
    assert profile_of(replace(data, folder=file / "unwritable")) == first
    monkeypatch.delattr("toprung.difficulty.profile.measure")
    assert profile_of(data) == first
    assert measure_difficulty(data) == first.difficulty


def test_a_profile_that_the_first_release_cached_is_read(tmp_path):
    interval = {"value": 0.5, "low": 0.25, "high": 0.75}
    cached = {"difficulty": interval, "measures": {"fisher_ratio": None}, "dimension_by_k": {"3": 7.1}}
    cached |= {"pairs": [{"classes": [0, 1], "rate": interval, "example_rows": [4, 9]}], "notes": []}
    cached |= {"pool_items": 40, "query_items": 40, "copies": 0, "image_shape": [3, 3, 1]}
    (tmp_path / "complexity-4-print.json").write_text(json.dumps(cached))
    assert profile_of(ImageSet(("a", "b"), {}, tmp_path, "print", "signature")).pairs[0].rate.high == 0.75


def test_mnist_has_its_published_figures(real_data):
    profile = measure(open_dataset("mnist", [real_data]).data.splits["train"])
    assert round(profile.measures["nearest_neighbour_error"].value, 2) == 0.03
    assert [round(value) for value in profile.dimension_by_k.values()] == [7, 11, 12, 13]  # Pope et al. 2021
    assert profile.pairs[0].classes == (4, 9)


def test_a_class_that_lies_in_one_group_is_left_unscored(blobs):
    data = blobs([100, 100, 10], 4)
    profile = measure(replace(data, groups=np.where(data.labels == 2, 500, np.arange(210) // 2)))
    assert (profile.difficulty.value, profile.query_items) == (0, 200)
    assert any("lie in one group were not scored: 1" in note for note in profile.notes)


def test_a_class_of_one_image_is_left_out_of_the_fisher_ratio(blobs):
    data = blobs([50, 50, 1], 1)
    data.images[:, 0, 0] = (data.labels == 2)[:, None]
    with_it, without = (
        measure(each).measures["fisher_ratio"] for each in (data, rows_of(data, data.labels < 2))
    )
    assert with_it.value == pytest.approx(without.value)


def test_the_spectral_gradient_stays_in_its_range_and_warns_of_tiny_classes(blobs):
    assert measure(blobs([30, 30], 0)).measures["cumulative_spectral_gradient"].high == 1
    for size in (3, 4):
        assert any("spectral" in note for note in measure(blobs([200, size], 4)).notes) == (size == 3)
