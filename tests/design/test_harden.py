"""The whole command, on small images and with models that train for a few steps."""

import csv
import io
import json
import re
import shlex
import shutil
import tomllib
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
import yaml
from PIL import Image
from scipy.spatial.distance import cdist

import toprung
from toprung.datasets.locate import open_dataset
from toprung.design.ladder import build, judges, probe, shards
from toprung.design.ladder.companions import write_companions

CLASSES = ["=1+1", "<script>alert(1)</script>", "c | *d*", "猫"]
GIVEN = ("--severities", "0.3,0.8")


@pytest.fixture(scope="module", autouse=True)
def _quick():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(probe, "STEPS", 40)
        patch.setattr(judges, "STEPS", 10)
        yield


@pytest.fixture
def untrained(monkeypatch):
    """For tests of the files alone: every model answers with the first class."""

    def predictions(models, data, steps, seed):
        return [np.zeros(len(data.test), np.int64) for _ in models]

    monkeypatch.setattr(probe, "predictions", predictions)
    monkeypatch.setattr(judges, "predictions", predictions)


def digits(classes=10):
    from sklearn.datasets import load_digits

    data = load_digits(n_class=classes)
    return np.pad(np.rint(data.images * 255 / 16).astype(np.uint8), ((0, 0), (2, 2), (3, 3))), data.target


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A table of images with its own three splits, groups, and awkward class names."""
    folder, (images, labels) = tmp_path_factory.mktemp("source"), digits(4)
    rows = [["path", "label", "split", "group"]]
    for number in range(200):
        Image.fromarray(images[number]).save(folder / f"{number}.png")
        split = "train" if number < 120 else "val" if number < 150 else "test"
        rows.append([f"{number}.png", CLASSES[labels[number]], split, f"writer {number // 5}"])
    with (folder / "my digits.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder / "my digits.csv"


@pytest.fixture(scope="module")
def made(source, tmp_path_factory):
    out = tmp_path_factory.mktemp("made") / "ladder"
    return toprung.harden(source, out=out, severities=[0.3, 0.8], train_size=100)


def split_of(folder, name):
    return open_dataset(str(folder)).data.splits[name]


def test_every_rung_keeps_the_sources_classes_splits_and_groups(source, made):
    original = open_dataset(str(source)).data
    for rung in made.steps:
        data = open_dataset(str(made.folder / rung.name)).data
        assert open_dataset(str(made.folder / rung.name)).symbols
        assert data.classes == original.classes and sorted(data.classes) == sorted(CLASSES)
        assert {name: len(split) for name, split in data.splits.items()} == {
            "train": 100,
            "val": 30,
            "test": 50,
        }
        for name, split in data.splits.items():
            file = made.folder / rung.name / f"{shards.HUB_NAMES[name]}-00000-of-00001.parquet"
            rows, theirs = pyarrow.parquet.read_table(file)["source_row"].to_numpy(), original.splits[name]
            assert np.array_equal(split.labels, theirs.labels[rows])
            assert np.array_equal(
                split.groups[:, None] == split.groups, theirs.groups[rows, None] == theirs.groups[rows]
            )
            assert split.images.shape[1:3] == (12, 14)
            assert np.array_equal(split.images, theirs.images[rows]) == (rung is made.control)


def test_the_shards_are_typed_as_hugging_face_types_them(made):
    table = pyarrow.parquet.read_table(made.folder / "rung-2" / "train-00000-of-00001.parquet")
    features = json.loads(table.schema.metadata[b"huggingface"])["info"]["features"]
    assert list(features) == table.column_names == ["image", "label", "source_row", "group"]
    assert features["image"] == {"_type": "Image"}
    assert features["label"] == {"names": list(made.classes), "_type": "ClassLabel"}
    assert Image.open(io.BytesIO(table["image"][0]["bytes"].as_py())).size == (14, 12)
    patterns = re.findall(r"path: (.+)", (made.folder / "README.md").read_text(encoding="utf-8"))
    assert len(patterns) == 9 and all(len(list(made.folder.glob(pattern))) == 1 for pattern in patterns)


def test_the_item_list_adds_up_to_the_judges_scores_and_names_stay_text(made):
    with (made.folder / "items.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 180 and {row["class"] for row in rows} == {"'=1+1", *CLASSES[1:]}
    for rung in made.steps:
        solved = sum(int(row[f"solved_{rung.name}"]) for row in rows if row["split"] == "test")
        assert solved == pytest.approx(50 * sum(row.score for row in rung.saturation.ranking))
    card = (made.folder / "README.md").read_text(encoding="utf-8")
    assert r"\<script\>" in card and r"c \| \*d\*" in card and "<script>" not in card
    assert str(made.folder.parent.parent) not in card
    assert json.loads((made.folder / "ladder.json").read_text(encoding="utf-8")) == made.to_json()
    assert made.to_frame()["severity"].tolist() == [0, 0.3, 0.8]


@pytest.mark.parametrize("name", ["yes: \"no\" # 'é猫'", "a\n---\nb\x0b\u2028c"])
def test_the_cards_yaml_keeps_any_name_as_text(made, tmp_path, name):
    write_companions(replace(made, name=name), tmp_path)
    lines = (tmp_path / "README.md").read_text(encoding="utf-8").splitlines()
    about = yaml.safe_load("\n".join(lines[1 : lines.index("---", 1)]))
    assert about["pretty_name"] == f"{name}, hardened"
    configs = [(each["config_name"], each.get("default", False)) for each in about["configs"]]
    assert configs == [("original", False), ("rung-1", False), ("rung-2", True)]


def test_the_cards_command_makes_the_same_images_and_another_seed_others(
    cli, source, made, tmp_path, untrained
):
    command = re.search(
        r"toprung (design harden .+)", (made.folder / "README.md").read_text(encoding="utf-8")
    )
    for out, more in (("same", ()), ("other", ("--seed", 1))):
        words = [
            {"DATASET": source, "DIR": tmp_path / out}.get(word, word) for word in shlex.split(command[1])
        ]
        assert cli(*words, *more)[0] == 0
        for name in ("train", "test"):
            ours, theirs = (
                split_of(folder / "rung-2", name).images for folder in (tmp_path / out, made.folder)
            )
            assert np.array_equal(ours, theirs) == (out == "same")


def test_the_study_runs_as_written(cli, made, tmp_path):
    study = tomllib.loads((made.folder / "study.toml").read_text(encoding="utf-8"))
    assert (study["datasets"], study["recipe"]["flip"]) == (["rung-1", "rung-2"], False)
    few = ("--models", "lenet5", "--seeds", 0, "--epochs", 1, "--workers", 1, "--threads", 1)
    code, out, _ = cli("run", made.folder / "study.toml", "--out", tmp_path, *few, "--json")
    assert code == 0
    assert ("curriculum", "rung-2", 50) in [
        (run["regime"], run["dataset"], run["test_items"]) for run in json.loads(out)["runs"]
    ]


def test_the_page_is_offline_and_fits_a_phone(made, tmp_path, open_page):
    made.save_html(tmp_path / "page.html")
    page, trouble = open_page(tmp_path / "page.html", 375)
    assert not trouble and page.evaluate("document.documentElement.scrollWidth") <= 375
    assert page.locator(".samples img").count() == 60
    assert CLASSES[1] in page.inner_text(".samples")


def test_the_search_gives_rising_errors_and_never_sees_the_test_split(cli, tmp_path, monkeypatch):
    def nearest_means(models, data, steps, seed):
        """A network that trains for a few steps is too noisy to search with, and differs between machines."""
        train, test = (split.images.mean(axis=3).reshape(len(split), -1) for split in (data.train, data.test))
        means = np.stack([train[data.train.labels == label].mean(axis=0) for label in range(10)])
        return [cdist(test, means).argmin(axis=1) for _ in models]

    monkeypatch.setattr(probe, "predictions", nearest_means)
    monkeypatch.setattr(judges, "predictions", nearest_means)
    images, labels = digits()
    ladders = []
    for name, tests in (("true", images[1200:1400]), ("blank", np.full((200, 12, 14), 200, np.uint8))):
        path = tmp_path / f"{name}.npz"
        np.savez(path, x_train=images[:1200], y_train=labels[:1200], x_test=tests, y_test=labels[1200:1400])
        flags = ("--rungs", 2, "--troubles", "rotation,clutter,noise", "--keep", 0.7, "--json")
        code, out, err = cli("design", "harden", path, "--out", tmp_path / name, *flags)
        assert code == 0 and "Made 2 rungs" in err
        ladders.append(json.loads(out))
    true, blank = ladders
    errors = [step["probe_error"]["value"] for step in (true["control"], *true["rungs"])]
    assert errors[0] < errors[1] < errors[2] <= errors[0] + 0.3 * (0.9 - errors[0])
    assert true["trials"] == blank["trials"]
    assert np.array_equal(
        *(split_of(tmp_path / name / "rung-2", "train").images for name in ("true", "blank"))
    )
    # The judges, though, are scored on nothing else.
    assert blank["control"]["saturation"]["verdict"] == "floor" != true["control"]["saturation"]["verdict"]
    assert "do not show that rung-2 is a better benchmark" in err


def test_severities_that_are_given_are_still_checked_for_ruin(tmp_path):
    ladder = toprung.harden({"small": digits()}, out=tmp_path, severities=[1], train_size=600)
    assert (
        ladder.control.probe_error.value < 0.3 < ladder.control.saturation.best
    )  # guessing errs 9 times in 10
    assert any(warning.startswith("rung-1 may be ruined") for warning in ladder.warnings)
    assert tomllib.loads((tmp_path / "study.toml").read_text(encoding="utf-8"))["regimes"] == ["direct"]


def test_large_lopsided_photographs_in_several_shards(tmp_path, monkeypatch, untrained):
    monkeypatch.setattr(shards, "_SHARD_BYTES", 100_000)
    images = np.random.RandomState(0).randint(256, size=(40, 130, 150, 3), dtype=np.uint8)
    data = {"photos": (images, [0] * 32 + [1] * 8)}
    ladder = toprung.harden(data, out=tmp_path / "a", severities=[0.5], troubles=["Blur", "noise"])
    assert (ladder.size, ladder.recipe.ground, list(ladder.rungs[0].strengths)) == (
        (64, 64),
        None,
        ["blur", "noise"],
    )
    assert (ladder.rungs[0].saturation.best, ladder.to_json()["metric"]) == (0.5, "balanced_accuracy")
    assert "150 x 130, were resized to 64 x 64" in " ".join(ladder.warnings)
    assert len(list((tmp_path / "a" / "rung-1").glob("train-*-of-00004.parquet"))) == 4
    assert len(split_of(tmp_path / "a" / "rung-1", "train")) == 32
    study = (tmp_path / "a" / "study.toml").read_text(encoding="utf-8")
    assert tomllib.loads(study)["recipe"] == {"flip": True, "metric": "balanced_accuracy"}
    assert "\n# image_size = 64" in study
    assert toprung.harden(data, out=tmp_path / "b", severities=[0.5], image_size=40).size == (40, 40)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--rungs", 0), "from 1 to 10"),
        (("--rungs", 11), "from 1 to 10"),
        (("--rungs", 3, *GIVEN), "--severities gives 2"),
        (("--severities", "0.5,0.4"), "rising numbers"),
        (("--severities", "nan"), "rising numbers"),
        (("--severities", "50%"), "rising numbers"),
        (("--troubles", "blur,ocl usion"), "no corruption 'ocl'"),
        (("--troubles", "backgrounds"), "Did you mean 'background'"),
        (("--corruptions", ","), "names none"),
        (("--keep", "nan"), "must be a share"),
        (("--seed", -1), "whole number from 0"),
        (("--image-size", 5000), "from 8 to 512"),
        (("--train-size", 121), "Give 16 to 120"),
        (("--train-size", 15), "Give 16 to 120"),
        ((), "cannot learn my digits"),
    ],
)
def test_what_cannot_be_met_is_refused_and_leaves_nothing(cli, source, tmp_path, untrained, flags, message):
    code, out, err = cli("design", "harden", source, "--out", tmp_path / "out", *flags)
    assert (code, out) == (2, "") and message in err
    assert not list(tmp_path.iterdir())


def test_a_disk_without_room_is_named_before_the_search(cli, source, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    code, _, err = cli("design", "harden", source, "--out", tmp_path / "out")
    assert code == 2 and "GB free" in err and "Severity" not in err


def test_nobodys_files_are_overwritten(cli, source, made, tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("mine")
    rung, new = made.folder / "rung-1", tmp_path / "new"
    for dataset, flags, message in (
        (source, ("--out", tmp_path), "already holds notes.txt"),
        (source, ("--out", made.folder), "already holds"),
        (source, ("--out", notes), "is not a folder"),
        (rung, ("--out", rung / "more"), "lies inside the input"),
        (source, ("--out", new, "--html", source), "would overwrite an input"),
        (source, ("--out", new, "--html", notes), "would overwrite"),
        (source, ("--out", new, "--html", new / "README.md"), "could overwrite"),
    ):
        code, _, err = cli("design", "harden", dataset, *flags)
        assert code == 2 and message in err
    assert list(tmp_path.iterdir()) == [notes] and notes.read_text() == "mine"


def test_a_users_own_page_is_refused_and_toprungs_is_replaced(cli, source, made, tmp_path, untrained):
    (page := tmp_path / "page.html").write_text("<html>mine</html>")
    words = ("design", "harden", source, "--out", tmp_path / "out", "--severities", 0.5, "--html", page)
    code, _, err = cli(*words)
    assert code == 2 and "would overwrite" in err and "Severity" not in err
    with pytest.raises(toprung.InputError, match="would overwrite"):
        made.save_html(page)
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(page, "<html>mine</html>")]
    page.unlink()
    made.save_html(page)
    assert cli(*words)[0] == 0
    assert "Made 1 rung " in page.read_text(encoding="utf-8")


@pytest.mark.parametrize("is_there", [False, True])
def test_an_interrupted_run_leaves_no_ladder(cli, source, tmp_path, monkeypatch, untrained, is_there):
    out, write = tmp_path if is_there else tmp_path / "out", build.write_split

    def interrupted(folder, *args, **options):
        if folder.name == "rung-2":
            # What a process that is killed outright would leave: only a hidden draft.
            assert [child.name[0] for child in tmp_path.iterdir()] == ["."]
            raise KeyboardInterrupt
        write(folder, *args, **options)

    with monkeypatch.context() as patch:
        patch.setattr(build, "write_split", interrupted)
        assert cli("design", "harden", source, "--out", out, *GIVEN)[0] == 130
    assert not list(tmp_path.iterdir())
    (tmp_path / ".ladder-0123456789ab.partial").mkdir()
    assert cli("design", "harden", source, "--out", out, *GIVEN)[0] == 0
    assert (out / "README.md").is_file()


def test_files_that_appear_meanwhile_are_kept(cli, source, tmp_path, monkeypatch, untrained):
    monkeypatch.setattr(build, "_check_disk", lambda *args: (tmp_path / "README.md").write_text("mine"))
    assert cli("design", "harden", source, "--out", tmp_path, *GIVEN)[0] == 2
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("README.md", "mine")]


def test_source_rows_and_files_lead_back_to_a_source_that_had_no_splits(tmp_path, untrained):
    images, labels = (part[:60] for part in digits(3))
    np.savez(tmp_path / "set.npz", images=images, labels=labels)
    for at, image in enumerate(images):
        (folder := tmp_path / "photos" / str(labels[at])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{at}.png")
    (tmp_path / "photos" / "0" / "1-broken.png").write_text("no picture")
    toprung.harden(tmp_path / "set.npz", out=tmp_path / "a", severities=[0.5], train_size=30)
    toprung.harden(tmp_path / "photos", out=tmp_path / "b", severities=[0.5], skip_bad=True)
    for name in ("train", "test"):
        (shard,) = (tmp_path / "a" / "rung-1").glob(f"{name}-*")
        rows = pyarrow.parquet.read_table(shard)["source_row"].to_pylist()
        assert np.array_equal(split_of(tmp_path / "a" / "original", name).images[..., 0], images[rows])
        assert (
            pd.read_csv(tmp_path / "a" / "items.csv").query("split == @name")["source_row"].tolist() == rows
        )
        files = pd.read_csv(tmp_path / "b" / "items.csv").query("split == @name")["source_file"]
        theirs = [np.asarray(Image.open(tmp_path / "photos" / file)) for file in files]
        assert np.array_equal(split_of(tmp_path / "b" / "original", name).images[..., 0], theirs)


def test_the_library_saves_no_page_over_the_source_or_the_ladder(source, made):
    for file in (source, source.with_name("0.png"), made.folder / "README.md"):
        before = file.read_bytes()
        with pytest.raises(toprung.InputError):
            made.save_html(file)
        assert file.read_bytes() == before


def test_a_page_that_cannot_be_written_loses_neither_ladder_nor_answer(cli, source, tmp_path, untrained):
    page = tmp_path / f"{'x' * 300}.html"
    code, out, err = cli("design", "harden", source, "--out", tmp_path / "a b", *GIVEN, "--html", page)
    assert code == 1 and "Cannot write" in err and "Made 2 rungs" in out
    assert f"toprung run '{tmp_path / 'a b' / 'study.toml'}'" in err


def test_a_whole_ladder_given_as_a_dataset_names_its_rungs(cli, made, tmp_path):
    for command in (("complexity",), ("design", "tiers"), ("design", "harden", "--out", tmp_path)):
        code, _, err = cli(*command, made.folder)
        assert code == 2 and "original, rung-1, rung-2" in err and str(made.folder / "rung-2") in err
