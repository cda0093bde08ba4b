"""Class folders, and archives of them."""

import io
import os
import shutil
import tarfile
import zipfile

import numpy as np
import pytest

from toprung.files import archives

from .makers import PETS, assert_pets, encoded, inside, plain, read, refusal, shades, write

UNSPLIT = {f"{'good' if shade < 115 else 'bad'}/{shade}.png": shade for shade in range(20, 120)}
LITTER = {
    ".DS_Store": b"x",
    "train/Thumbs.db": b"x",
    "train/cat/Thumbs.db": b"x",
    "train/cat/._1.png": b"x",
    "train/cat/notes.txt": "x",
    "train/.ipynb_checkpoints/1-checkpoint.png": 99,
    "train/dog/.ipynb_checkpoints/1-checkpoint.png": 99,
    "__MACOSX/train/cat/1.png": b"x",
    "results.csv": "epoch,loss\n1,0.5\n",
}


def renamed(train, test):
    return {name.replace("train/", train).replace("test/", test): shade for name, shade in PETS.items()}


@pytest.mark.parametrize(
    "files",
    [
        PETS | LITTER,
        renamed("Training/", "Testing/"),
        renamed("TRAIN/", "test_set/"),
        renamed("seg_train/seg_train/", "seg_test/seg_test/"),
        inside("pets/v1", PETS),
        {"{1}/{0}/{2}".format(*name.split("/")): shade for name, shade in PETS.items()},
        {name.replace("cat/", "cat/día 1/").replace(".png", " é.JPG"): shade for name, shade in PETS.items()},
    ],
    ids=["litter", "Training", "test_set", "doubled", "wrapped", "splits in classes", "accents"],
)
def test_split_folders(tmp_path, files):
    dataset = read(write(tmp_path / "mes données", files))
    assert_pets(dataset)
    assert (dataset.name, dataset.warnings, dataset.shared_images) == ("mes données", (), 0)


@pytest.mark.parametrize("name", ["val", "valid", "Validation", "dev"])
def test_a_validation_folder(tmp_path, name):
    assert shades(read(write(tmp_path, PETS | {f"{name}/dog/1.png": 70})).data, "val") == [("dog", 70)]


@pytest.mark.parametrize("unlabelled", [{}, {"test/1.png": 1}, {"test/images/1.png": 1}, {"pred/1.png": 1}])
def test_without_labelled_test_images_the_validation_split_is_the_test(tmp_path, unlabelled):
    dataset = read(write(tmp_path, renamed("train/", "val/") | unlabelled))
    assert_pets(dataset)
    assert "validation split serves as one" in dataset.warnings[-1]
    assert len(dataset.warnings) == 1 + len(unlabelled)


def test_a_test_split_that_lacks_a_class_shifts_no_label(tmp_path):
    dataset = read(write(tmp_path, PETS | {"train/ant/1.png": 1, "train/ant/2.png": 2}))
    assert dataset.data.classes == ("ant", "cat", "dog")
    assert dataset.data.splits["test"].labels.tolist() == [1, 2]
    assert "no test image of class ant" in dataset.warnings[0]


def test_a_class_unknown_to_training_is_refused_by_name(tmp_path):
    message = refusal(write(tmp_path, PETS | {"test/dogs/1.png": 1}))
    assert "test split: training has no image of class 'dogs'" in message and "Did you mean 'dog'" in message


def test_an_accent_is_the_same_class_however_it_is_composed(tmp_path):
    dataset = read(write(tmp_path, PETS | {"train/caf\u00e9/1.png": 1, "test/cafe\u0301/1.png": 2}))
    assert ("caf\u00e9", 2) in shades(dataset.data, "test")


def test_folders_sort_as_numbers(tmp_path):
    data = read(write(tmp_path, {f"{n}/{copy}.png": n for n in range(101) for copy in "ab"})).data
    assert data.classes == tuple(map(str, range(101)))
    assert data.splits["test"].labels.tolist() == data.splits["test"].images[:, 0, 0, 0].tolist()


def test_a_class_may_be_called_train(tmp_path):
    files = {f"{name}/{n}.png": 20 + n for name in ("car", "train", "test tube") for n in range(3)}
    assert read(write(tmp_path, files)).data.classes == ("car", "test tube", "train")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"car/2020/1.png": 1, "train/2020/1.png": 2}, "may be a split or a class"),
        ({"train/cat.1.png": 1, "test/1.png": 2}, "have no classes"),
        (PETS | {"test_v2/cat/1.png": 1}, "both test and test_v2"),
        (PETS | {"train/stray.png": 1}, "stray.png: it has no class"),
        ({"1.png": 1, "2.png": 2}, "not a dataset that toprung can read"),
        ({"cat/1.png": 1, "cat/2.png": 2}, "one class, cat"),
        ({"cat/1.png": 1, "dog/2.png": 2}, "each class needs its only image"),
        ({"val/cat/1.png": 1, "test/dog/2.png": 2}, "no training split"),
    ],
)
def test_a_layout_that_cannot_be_used_says_why(tmp_path, files, cause):
    assert cause in refusal(write(tmp_path, files))


def test_unsplit_folders_are_split_by_class_and_seed(tmp_path):
    write(tmp_path, UNSPLIT)
    first, again, other = (read(tmp_path, split_seed=seed) for seed in (0, 0, 1))
    assert np.bincount(first.data.splits["test"].labels).tolist() == [1, 19]
    everything = sorted((name.split("/")[0], shade) for name, shade in UNSPLIT.items())
    assert sorted(shades(first.data, "train") + shades(first.data, "test")) == everything
    assert shades(first.data, "test") == shades(again.data, "test") != shades(other.data, "test")
    assert first.data.fingerprint == again.data.fingerprint != other.data.fingerprint
    assert "20 of its 100 images" in first.warnings[0]


def test_a_class_with_a_single_image_is_trained_on_and_reported(tmp_path):
    dataset = read(write(tmp_path, UNSPLIT | {"rare/1.png": 200}))
    assert ("rare", 200) in shades(dataset.data, "train")
    assert "single training image of class rare" in dataset.warnings[1]
    assert "no test image of class rare" in dataset.warnings[2]


def test_images_in_both_training_and_test_are_counted(tmp_path):
    copies = {"test/cat/2.bmp": encoded(np.full((8, 8), 10, np.uint8), "BMP"), "test/cat/3.png": 70}
    dataset = read(write(tmp_path, PETS | copies | {"val/dog/1.png": 70}))
    assert dataset.shared_images == 2
    assert "2 of the 4 test images" in dataset.warnings[0]


def test_all_unreadable_images_are_named_at_once_or_skipped(tmp_path):
    bad = {f"train/cat/bad{n}.jpg": b"junk" for n in range(30)}
    bad |= {"train/dog/cut.png": plain(5)[:45], "test/dog/empty.png": b"", "test/cat/phone.HEIC": b"ftypheic"}
    message = refusal(write(tmp_path, PETS | bad))
    assert all(str(tmp_path / name) in message for name in bad) and "--skip-bad" in message
    dataset = read(tmp_path, skip_bad=True)
    assert_pets(dataset)
    assert "without 33 unusable images" in dataset.warnings[0]
    assert refusal(tmp_path) == message  # also from the cache


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege on Windows")
def test_links_are_followed_but_not_in_circles(tmp_path):
    folder = write(tmp_path / "d", PETS)
    (folder / "test/dog").rename(tmp_path / "elsewhere")
    (folder / "test/dog").symlink_to(tmp_path / "elsewhere")
    (folder / "train/cat/again").symlink_to(folder)
    assert_pets(read(folder))


@pytest.mark.parametrize("form", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_is_the_same_dataset_as_its_folder(tmp_path, cache, form):
    folder = write(tmp_path / "d/pièces", UNSPLIT | {"../__MACOSX/pièces/good/1.png": b"x"})
    packed = read(shutil.make_archive(tmp_path / "parts", form, tmp_path / "d"))
    assert (packed.name, packed.data.fingerprint) == ("parts", read(folder).data.fingerprint)
    assert not list(cache.rglob("*.png"))


def pack(path, files):
    files = {name: plain(content) if isinstance(content, int) else content for name, content in files.items()}
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as packed:
            for name, content in files.items():
                packed.writestr(name, content)
        return path
    with tarfile.open(path, "w") as packed:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type, info.linkname, content = tarfile.SYMTYPE, content, b""  # noqa: PLW2901
            info.size = len(content)
            packed.addfile(info, io.BytesIO(content))
    return path


def test_names_in_a_zip_from_windows_or_macos(tmp_path):
    path = pack(
        tmp_path / "d.zip", {name.replace("/", "\\").replace("cat", "cXXt"): n for name, n in PETS.items()}
    )
    path.write_bytes(path.read_bytes().replace(b"cXXt", "cät".encode()))  # UTF-8 without its flag
    assert read(path).data.classes == ("cät", "dog")


@pytest.mark.parametrize("suffix", ["zip", "tar"])
@pytest.mark.parametrize(
    "entry", ["../../../../../out.png", "train/../../out.png", "..\\out.png", "{}/out.png"]
)
def test_an_entry_that_points_outside_is_refused(tmp_path, cache, suffix, entry):
    message = refusal(pack(tmp_path / f"d.{suffix}", PETS | {entry.format(tmp_path): 1}))
    assert "out.png' points outside" in message
    assert not list(tmp_path.rglob("*out.png"))


def test_links_and_tables_in_an_archive_stay_inside_it(tmp_path):
    linked = read(pack(tmp_path / "a.tar", PETS | {"test/cat/2.png": "../../train/cat/1.png"}))
    assert ("cat", 10) in shades(linked.data, "test")
    assert "points outside" in refusal(pack(tmp_path / "b.tar", PETS | {"test/cat/2.png": "../../../x.png"}))
    assert "points outside" in refusal(
        pack(tmp_path / "c.zip", {"labels.csv": b"path,label\n../x.png,cat\n"})
    )


def test_a_link_in_a_tar_file_is_read_as_its_target(tmp_path):
    links = {"test/cat/2.png": "3.png", "test/cat/3.png": "../../.blobs/a", "test/cat/all": "../../train"}
    path = pack(tmp_path / "d.tar", links | PETS | {".blobs/a": 70})
    with tarfile.open(path, "a") as packed:
        folder, hard = tarfile.TarInfo("train"), tarfile.TarInfo("test/dog/2.png")
        folder.type, hard.type, hard.linkname = tarfile.DIRTYPE, tarfile.LNKTYPE, "train/dog/1.png"
        packed.addfile(folder)
        packed.addfile(hard)
    assert shades(read(path).data, "test") == [
        ("cat", 50),
        ("cat", 70),
        ("cat", 70),
        ("dog", 30),
        ("dog", 60),
    ]
    assert "leads to no file" in refusal(pack(tmp_path / "e.tar", PETS | {"test/cat/2.png": "gone.png"}))


def test_a_bad_image_is_named_by_its_place_in_the_archive(tmp_path):
    path = pack(tmp_path / "d.zip", PETS | {"train/cat/bad.png": b"junk"})
    assert str(path / "train/cat/bad.png") in refusal(path)


@pytest.mark.parametrize(("name", "size"), [("d.zip", 500), ("d.tar", 600), ("d.tar", 5120), ("d.tar", 0)])
def test_a_cut_archive_is_refused(tmp_path, name, size):
    os.truncate(path := pack(tmp_path / name, PETS), size)
    assert f"{path} is cut short" in refusal(path)


def test_an_archive_that_unpacks_too_far_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "FREELY_UNPACKED", 1000)
    assert "unpacks to more than" in refusal(pack(tmp_path / "d.zip", PETS | {"zeros.png": bytes(1 << 21)}))
