import gzip
import io
import pickle
import shutil
import struct

import numpy as np
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st

from toprung.errors import InputError

from .makers import (
    assert_holds,
    cifar_files,
    idx,
    idx_files,
    inside,
    noise,
    plain,
    read,
    refusal,
    shades,
    shard,
    split_npz,
    two_splits,
    write,
)

GREY, COLOUR = two_splits(5, 7), two_splits(32, 32, 3)
IMAGES = "train-images-idx3-ubyte"


@pytest.mark.parametrize(
    "files",
    [
        idx_files(GREY),
        idx_files(GREY, zipped=True),
        inside("raw", idx_files(GREY) | idx_files(GREY, zipped=True)),
        {f"{name}.gz": content for name, content in idx_files(GREY).items()},
        {name.replace("-idx", ".idx"): content for name, content in idx_files(GREY).items()},
    ],
    ids=["plain", "gzipped", "torchvision", "unzipped by a browser", "dotted"],
)
def test_idx(tmp_path, files):
    assert_holds(read(write(tmp_path, files)), GREY)


def test_idx_numbers_are_big_endian(tmp_path):
    labels = struct.pack(">HBBI6i", 0, 0x0C, 1, 6, 0, 1, 300, 300, 2, 0)
    dataset = read(write(tmp_path, idx_files(GREY) | {"train-labels-idx1-ubyte": labels}))
    assert dataset.data.classes == ("0", "1", "2", "300")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (idx(GREY["train"][0])[:-10], "promises 210 bytes of data, and it holds 200"),
        (idx(GREY["train"][0]) + b"x", "holds more"),
        (idx(GREY["train"][0])[:9], "header is incomplete"),
        (gzip.compress(idx(GREY["train"][0]))[:-5], "cut short"),
        (b"<html>Not found</html>", "does not start as an IDX"),
        (b"", "does not start as an IDX"),
    ],
    ids=range(6),
)
def test_a_damaged_idx_file_is_named(tmp_path, content, cause):
    message = refusal(write(tmp_path, idx_files(GREY) | {IMAGES: content}))
    assert cause in message and IMAGES in message


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({IMAGES: idx(noise(5, 5, 7))}, "5 images but 6 labels"),
        ({IMAGES: struct.pack(">HBB3I", 0, 8, 3, 6, 2**31, 2**31)}, "past the limit"),
        ({f"emnist-{IMAGES}": b""}, "Give each dataset a folder"),
        ({"t10k-labels-idx1-ubyte": None}, "no IDX file of test labels"),
    ],
)
def test_idx_files_that_do_not_fit_together(tmp_path, change, cause):
    files = {name: content for name, content in (idx_files(GREY) | change).items() if content is not None}
    assert cause in refusal(write(tmp_path, files))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("form", ["binary", "python"])
@pytest.mark.parametrize("number", [10, 100])
def test_cifar(tmp_path, number, form, packed):
    folder = write(tmp_path / "cifar", cifar_files(COLOUR, number, form))
    dataset = read(shutil.make_archive(folder, "gztar", tmp_path, "cifar") if packed else folder)
    assert_holds(dataset, COLOUR)
    assert (dataset.data.classes, dataset.warnings) == (("ant", "bee", "cow"), ())


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_cifar_batches_pickled_again_by_python_3(tmp_path, protocol):
    files = {
        split: pickle.dumps({"data": images.transpose(0, 3, 1, 2).copy(), "labels": list(labels)}, protocol)
        for split, (images, labels) in COLOUR.items()
    }
    assert_holds(read(write(tmp_path, files)), COLOUR)


def test_a_pickle_that_calls_a_function_is_not_run(tmp_path):
    mark = tmp_path / "mark"
    batch = b"cos\nmkdir\n(V%b\ntR." % mark.as_posix().encode()
    message = refusal(write(tmp_path / "c", cifar_files(COLOUR, 10, "python") | {"data_batch_2": batch}))
    assert "data_batch_2 asks to run os.mkdir" in message and not mark.exists()


def test_a_pickled_array_of_objects_is_refused(tmp_path):
    batch = pickle.dumps({"data": np.array([None]), "labels": [0]})
    assert "array of Python objects" in refusal(write(tmp_path, {"train": batch}))


def test_a_missing_cifar_batch_is_reported(tmp_path):
    files = cifar_files(COLOUR, 10, "binary")
    del files["data_batch_3.bin"]
    assert "4 training batches, where CIFAR-10 has 5" in read(write(tmp_path, files)).warnings[0]


def svhn_file(images, labels):
    buffer = io.BytesIO()
    scipy.io.savemat(buffer, {"X": images.transpose(1, 2, 3, 0), "y": np.where(labels, labels, 10)[:, None]})
    return buffer.getvalue()


SVHN = {f"{split}_32x32.mat": svhn_file(*pair) for split, pair in COLOUR.items()}


def test_svhn_as_torchvision_leaves_it_and_its_label_10_is_the_digit_0(tmp_path, cache):
    dataset = read("svhn", data_dirs=[write(tmp_path / "root", SVHN)])
    assert_holds(dataset, COLOUR)
    assert dataset.data.classes == ("0", "1", "2") and dataset.symbols


@pytest.mark.parametrize("packed", [False, True])
def test_tiny_imagenet_is_tested_on_its_validation_images(tmp_path, cache, packed):
    files = {
        "train/n01/images/n01_0.JPEG": 10,
        "train/n01/n01_boxes.txt": "n01_0.JPEG\t0\t10\t63\t58\n",
        "train/n02/images/n02_0.JPEG": 20,
        "val/images/val_0.JPEG": 30,
        "val/images/val_1.JPEG": 40,
        "val/val_annotations.txt": "val_0.JPEG\tn02\t0\t32\t44\t62\nval_1.JPEG\tn01\t0\t32\t44\t62\n",
        "test/images/test_0.JPEG": 50,
    }
    folder = write(tmp_path / "tiny-imagenet-200", files)
    if packed:
        shutil.make_archive(folder, "zip", tmp_path, folder.name)
        shutil.rmtree(folder)
    data = read("tiny-imagenet", data_dirs=[tmp_path]).data
    assert shades(data, "train") == [("n01", 10), ("n02", 20)]
    assert shades(data, "test") == [("n01", 40), ("n02", 30)]


def shards(train="train-0000{}-of-00002.parquet", test="test-00000-of-00001.parquet"):
    (images, labels), names = COLOUR["train"], ["zebra", "ant", "cow"]
    return {
        train.format(0): shard(images[:4], labels[:4], names),
        train.format(1): shard(images[4:], labels[4:], names),
        test: shard(*COLOUR["test"], names),
    }


@pytest.mark.parametrize(
    "files", [shards(), inside("data", shards()), shards("train/000{}.parquet", "test/0000.parquet")]
)
def test_parquet_shards_keep_their_order_of_classes(tmp_path, files):
    dataset = read(write(tmp_path, files))
    assert_holds(dataset, COLOUR)
    assert dataset.data.classes == ("zebra", "ant", "cow")


def test_a_missing_shard_is_refused(tmp_path):
    files = shards()
    del files["train-00001-of-00002.parquet"]
    assert "one of 2 shards, but its split has 1" in refusal(write(tmp_path, files))


def test_shards_that_number_their_classes_differently_are_matched_by_name(tmp_path):
    files = {
        "train.parquet": shard([plain(10), plain(20, (30, 9))], [0, 1], ["cat", "dog"]),
        "test.parquet": shard([plain(30, (200, 300))], [0], ["dog"]),
    }
    assert shades(read(write(tmp_path, files)).data, "test") == [("dog", 30)]


def test_a_test_split_with_withheld_labels_gives_way_to_validation(tmp_path):
    labels = {"train": [0, 1], "validation": [1, 0], "test": [-1, -1]}
    files = {
        f"{split}.parquet": shard([plain(50 * at), plain(50 * at + 1)], column, ["cat", "dog"])
        for at, (split, column) in enumerate(labels.items())
    }
    dataset = read(write(tmp_path, files))
    assert shades(dataset.data, "test") == [("cat", 51), ("dog", 50)] and "val" not in dataset.data.splits
    assert "has no labels" in dataset.warnings[0] and "validation split serves as one" in dataset.warnings[1]


def test_one_parquet_file_with_or_without_a_split_column(tmp_path):
    images, labels = [plain(shade) for shade in range(20, 30)], ["a", "b"] * 5
    write(tmp_path, {"one.parquet": shard(images, labels, split=["train"] * 9 + ["test"])})
    assert shades(read(tmp_path / "one.parquet").data, "test") == [("b", 29)]
    write(tmp_path, {"all/part.parquet": shard(images, labels)})
    assert [label for label, _ in shades(read(tmp_path / "all").data, "test")] == ["a", "b"]


@pytest.mark.parametrize(
    ("images", "labels", "cause"),
    [
        ([plain(1), plain(2)], [[0], [0, 1]], "row 1: it has 2 labels. Multi-label"),
        ([plain(1), b"junk"], [0, 1], "row 1: it is damaged"),
        ([plain(1), plain(2)], [None, 1], "row 0: it has no class"),
        ([plain(1), plain(2)], [0.5, 1], "row 0: the label 0.5 is not a class"),
    ],
    ids=range(4),
)
def test_a_bad_parquet_row_is_named(tmp_path, images, labels, cause):
    assert cause in refusal(write(tmp_path, {"d.parquet": shard(images, labels)}) / "d.parquet")


@pytest.fixture(scope="module")
def npz_bytes(tmp_path_factory):
    return split_npz(tmp_path_factory.mktemp("npz") / "d.npz", GREY).read_bytes()


@pytest.mark.parametrize("form", ["idx", "binary", "python", "svhn", "parquet", "npz"])
@settings(max_examples=20)
@given(share=st.floats(0, 0.999), byte=st.none() | st.integers(0, 255))
def test_no_damage_gives_a_traceback_and_every_cut_is_refused(tmp_path_factory, npz_bytes, form, share, byte):
    files = {"idx": idx_files(GREY, True), "svhn": SVHN, "parquet": shards(), "npz": {"d.npz": npz_bytes}}
    files = files.get(form) or cifar_files(COLOUR, 100, form)
    name, content = next(iter(files.items()))
    at = int(share**4 * len(content))  # mostly in the header
    changed = content[:at] if byte is None else content[:at] + bytes([byte]) + content[at + 1 :]
    folder = write(tmp_path_factory.mktemp(form), files | {name: changed})
    try:
        read(folder)
    except InputError as error:
        assert str(folder) in str(error)
    else:
        assert byte is not None
