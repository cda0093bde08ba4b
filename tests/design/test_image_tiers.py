"""Grading images by probes."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from design_kit import long, simulate
from PIL import Image
from study_kit import bars, write_bars

import toprung
from toprung.datasets import grading
from toprung.datasets.locate import holds_images


def mixed(count=240):
    """Three classes, sorted. Every second image is drowned in noise."""
    labels, noisy = np.sort(np.arange(count) % 3), np.arange(count) % 2 == 1
    images = np.where(noisy[:, None, None, None], bars(labels, noise=400), bars(labels, noise=10, seed=1))
    return images, labels, noisy


def test_noisy_images_are_harder_in_any_order_of_the_rows():
    images, labels, noisy = mixed()
    difficulty = grading.difficulty_of(images, labels)
    assert np.quantile(difficulty[noisy], 0.2) > np.quantile(difficulty[~noisy], 0.8)
    order = np.random.RandomState(0).permutation(len(labels))
    np.testing.assert_allclose(
        grading.difficulty_of(images[order], labels[order]), difficulty[order], atol=1e-6
    )


def test_no_probe_sees_the_image_it_scores_nor_its_copy_nor_its_group():
    """The labels are random, so only a leak can beat a guess."""
    random = np.random.RandomState(0)
    images, labels = (
        np.repeat(random.randint(0, 250, (80, 16, 16, 1)), 3, axis=0),
        np.repeat(np.arange(80) % 2, 3),
    )
    near, groups = (images + random.randint(0, 5, images.shape)).astype(np.uint8), np.arange(240) // 3
    assert grading.difficulty_of(near, labels).mean() < 0.3
    assert grading.difficulty_of(near, labels, groups).mean() > 0.45
    assert grading.difficulty_of(images.astype(np.uint8), labels).mean() > 0.45
    assert (grading.held_out_probe(near, labels, groups).guess == labels).mean() < 0.65


def test_images_past_those_trained_on_are_scored_too_and_a_lone_one_is_hardest(monkeypatch):
    monkeypatch.setattr(grading, "_MOST_TRAINED", 120)
    images, labels, noisy = mixed()
    labels[0] = 7
    difficulty = grading.difficulty_of(images, labels)
    assert difficulty[0] == 1
    assert np.quantile(difficulty[noisy], 0.2) > np.quantile(difficulty[~noisy], 0.8)


def test_wrong_labels_are_set_apart_and_the_test_split_is_not_used():
    labels = np.arange(300) % 3
    images, given = bars(labels, noise=30), labels.copy()
    given[:3] = (labels[:3] + 1) % 3
    one, other = (
        toprung.tiers({"bars": {"train": (images, given), "test": (bars(labels[:9], seed=seed), labels[:9])}})
        for seed in (1, 2)
    )
    found = {(each.item, each.suggested) for each in one.suspected_label_errors}
    assert len(found) >= 2
    assert found <= {(0, "0"), (1, "1"), (2, "2")}
    assert one.estimates == other.estimates


@pytest.mark.parametrize("packed", [False, True])
def test_a_folders_images_are_named_by_their_files(cli, tmp_path, packed):
    images, labels, noisy = mixed(120)
    for at, image in enumerate(images):
        (folder := tmp_path / "photos" / f"class {labels[at]}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0]).save(folder / f"{'noisy' if noisy[at] else 'clean'}-{at}.png")
    (tmp_path / "photos" / "class 0" / "broken.png").write_text("no picture")
    given = (
        shutil.make_archive(tmp_path / "packed", "zip", tmp_path / "photos")
        if packed
        else tmp_path / "photos"
    )
    code, out, _ = cli(
        "design", "tiers", given, "--tiers", 2, "--skip-bad", "--json", "--out", tmp_path / "t.csv"
    )
    easy, hard = json.loads(out)["tiers"]
    assert code == 0
    assert np.mean(["noisy" in name for name in hard["items"]]) > 0.85
    assert easy["held_out"]["score"]["chosen"]["low"] > hard["held_out"]["score"]["chosen"]["high"]
    listed = pd.read_csv(tmp_path / "t.csv")
    assert all((tmp_path / "photos" / name).is_file() for name in listed["item"])
    assert [name.split("/")[0] for name in listed["item"]] == listed["label"].tolist()


def test_rows_of_an_unsplit_array_keep_their_numbers_and_the_page_shows_them(tmp_path, open_page):
    images, labels, noisy = mixed(120)
    np.savez(tmp_path / "set.npz", images=images, labels=labels, classes=["<b>a</b>", "b", "c"])
    result = toprung.tiers(tmp_path / "set.npz", tiers=2)
    assert noisy[list(result.tiers[1].items)].mean() > 0.85
    result.save_html(tmp_path / "page.html")
    page, trouble = open_page(tmp_path / "page.html")
    assert (trouble, page.locator("b").count()) == ([], 0)
    assert page.locator(".samples img").count() >= 48


def test_images_and_results_are_told_apart_by_content(tmp_path):
    answers = simulate(4, 30).answers
    paths = [f"cat/{at}.png" for at in range(30)]
    long(answers, paths).rename(columns={"item": "path"}).assign(label="cat").to_csv(tmp_path / "long.csv")
    (tmp_path / "run" / "figures").mkdir(parents=True)
    Image.new("L", (8, 8)).save(tmp_path / "run" / "figures" / "plot.png")
    long(answers).to_csv(tmp_path / "run" / "results.csv")
    long(answers).to_parquet(tmp_path / "test.parquet")
    np.savez(tmp_path / "answers.npz", answers)
    results = ["long.csv", "run", "test.parquet", "answers.npz", "absent"]
    assert not [name for name in results if holds_images(str(tmp_path / name))]
    pd.DataFrame({"path": paths, "label": "cat"}).to_csv(tmp_path / "paths.csv", index=False)
    pd.DataFrame(np.zeros((3, 64))).add_prefix("pixel").assign(label=1).to_csv(
        tmp_path / "pixels.csv", index=False
    )
    write_bars(tmp_path / "bars.npz")
    assert all(holds_images(str(tmp_path / name)) for name in ("paths.csv", "pixels.csv", "bars.npz"))
    assert holds_images("mnist")
