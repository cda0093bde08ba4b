"""Arrays in .npz files and in memory."""

import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from toprung.datasets.locate import references_of
from toprung.datasets.memory import store_in_memory
from toprung.errors import InputError

from .makers import assert_holds, noise, npz, read, refusal, shades, shard, split_npz, two_splits

SPLITS = two_splits(6, 6, 3)
IMAGES, LABELS = SPLITS["train"]
NUMBER_TYPES = {
    "bytes": lambda images: images,
    "0 to 1": lambda images: images / 255,
    "half": lambda images: (images / 255).astype(np.float16),
    "0 to 255": lambda images: images.astype(np.float32),
    "int64": lambda images: images.astype(np.int64),
    "16-bit": lambda images: (images.astype(np.uint16) * 257).astype(">u2"),
    "Fortran": np.asfortranarray,
}


@given(
    kind=st.sampled_from(list(NUMBER_TYPES)),
    channels=st.sampled_from([1, 3]),
    channels_first=st.booleans(),
    size=st.tuples(st.integers(5, 9), st.integers(5, 9)) | st.just((4, 4)),
    one_hot=st.booleans(),
    in_memory=st.booleans(),
)
def test_every_layout_reads_the_same_as_bytes(
    tmp_path_factory, kind, channels, channels_first, size, one_hot, in_memory
):
    splits, folder = two_splits(*size, channels), tmp_path_factory.mktemp("arrays")
    given = {
        split: (
            NUMBER_TYPES[kind](images.transpose(0, 3, 1, 2) if channels_first else images),
            np.eye(3)[labels] if one_hot else labels[:, None],
        )
        for split, (images, labels) in splits.items()
    }
    path = store_in_memory("d", given, folder) if in_memory else split_npz(folder / "d.npz", given)
    assert_holds(read(path), splits)


@pytest.mark.parametrize("spelling", [("x_{}", "y_{}"), ("X_{}", "Y_{}"), ("{}_x", "{}_y")])
def test_keras_names_and_a_validation_split(tmp_path, spelling):
    splits = SPLITS | {"val": (noise(2, 6, 6, 3), np.array([1, 0]))}
    arrays = {
        name.format(split): array
        for split in splits
        for name, array in zip(spelling, splits[split], strict=True)
    }
    assert_holds(read(npz(tmp_path / "d.npz", **arrays)), splits)


def test_a_dark_split_is_not_brightened(tmp_path):
    dark = np.ones((3, 6, 6, 3), np.uint8), SPLITS["test"][1]
    path = split_npz(tmp_path / "d.npz", {"train": (IMAGES * 1.0, LABELS), "test": (dark[0] * 1.0, dark[1])})
    assert_holds(read(path), SPLITS | {"test": dark})


def test_an_unsplit_file_with_flat_rows_and_named_classes(tmp_path):
    rows = np.arange(20, 40, dtype=np.uint8).repeat(16).reshape(20, 16)
    dataset = read(
        npz(tmp_path / "d.npz", images=rows, labels=np.arange(20) // 10, classes=[b"good", b"bad"])
    )
    assert (dataset.data.classes, dataset.native_size) == (("good", "bad"), (4, 4))
    both = shades(dataset.data, "train") + shades(dataset.data, "test")
    assert sorted(both, key=lambda pair: pair[1]) == [("good" if n < 30 else "bad", n) for n in range(20, 40)]
    assert np.bincount(dataset.data.splits["test"].labels).tolist() == [2, 2]


@pytest.mark.parametrize(
    ("images", "labels", "cause"),
    [
        (IMAGES / 127.5 - 1, LABELS, "without normalising"),
        (IMAGES * np.nan, LABELS, "from nan to nan"),
        (noise(6, 8, 8, 8), LABELS, "Volumes are not supported"),
        (IMAGES, np.ones((6, 14)), "Multi-label"),
        (IMAGES, LABELS[:5], "6 images but 5 labels"),
        (IMAGES, LABELS + 0.5, "0.5 is not a class"),
        (IMAGES, LABELS * 0, "one class"),
        (IMAGES[:0], LABELS[:0], "it is empty"),
        (IMAGES.astype(str), LABELS, "Save them as numbers"),
    ],
    ids=range(9),
)
def test_unusable_arrays_get_their_cause(tmp_path, images, labels, cause):
    assert cause in refusal(npz(tmp_path / "d.npz", images=images, labels=labels))
    with pytest.raises(InputError, match=cause):
        read(store_in_memory("d", (images, labels), tmp_path))


def test_an_npz_file_with_objects_or_other_names(tmp_path):
    assert "Python objects" in refusal(npz(tmp_path / "a.npz", x=IMAGES, y=LABELS.astype(object)))
    assert "It has: x_train, arr" in refusal(npz(tmp_path / "b.npz", x_train=IMAGES, arr=LABELS))


def test_torch_datasets_and_tensors(tmp_path):
    import torch
    from torch.utils.data import DataLoader, Subset, TensorDataset

    tensors = {
        split: ((torch.tensor(images).permute(0, 3, 1, 2) / 255).requires_grad_(), torch.tensor(labels))
        for split, (images, labels) in SPLITS.items()
    }
    train = TensorDataset(*tensors["train"])
    train.classes = ["z", "y", "x"]
    dataset = read(
        store_in_memory("my set.v2", {"train": Subset(train, range(6)), "test": tensors["test"]}, tmp_path)
    )
    assert_holds(dataset, SPLITS)
    assert (dataset.name, dataset.data.classes) == ("my set.v2", ("z", "y", "x"))
    with pytest.raises(InputError, match="DataLoader"):
        store_in_memory("d", DataLoader(train), tmp_path)


def test_pillow_images_of_mixed_sizes_with_names_for_labels(tmp_path):
    train = [(Image.new("L", (9, 300), 10), "cat"), (Image.new("RGB", (20, 20), (30, 30, 30)), "dog")]
    test = [Image.new("I;16", (5, 5), 257 * 40)], ["dog"]
    data = read(store_in_memory("d", {"train": train, "test": test}, tmp_path)).data
    assert (shades(data, "train"), shades(data, "test")) == ([("cat", 10), ("dog", 30)], [("dog", 40)])


def test_only_changed_content_is_written_again(tmp_path):
    path = store_in_memory("d", (IMAGES, LABELS), tmp_path)
    before, fingerprint = path.stat(), read(path).data.fingerprint
    after = store_in_memory("d", (IMAGES.copy(), LABELS.copy()), tmp_path).stat()
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    for changed in ((IMAGES[::-1], LABELS), (IMAGES, (LABELS + 1) % 3)):
        assert read(store_in_memory("d", changed, tmp_path)).data.fingerprint != fingerprint
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("../d", (IMAGES, LABELS), "cannot be a file's name"),
        ("d", {"images": IMAGES, "labels": LABELS}, "has the keys"),
        ("d", IMAGES, r"not \(image, label\)"),
        ("d", 3, "of type int"),
        ("d", (IMAGES, None), "not a sequence"),
        ("d", (IMAGES[:3], [[0], [0, 1], [1]]), "Multi-label"),
    ],
    ids=range(6),
)
def test_what_is_no_dataset_is_refused_and_nothing_is_written(tmp_path, name, value, cause):
    with pytest.raises(InputError, match=cause):
        store_in_memory(name, value, tmp_path / "out")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize("content", [shard(IMAGES, LABELS), b"notes", b""], ids=["parquet", "text", "empty"])
def test_a_file_that_toprung_did_not_write_is_never_replaced(tmp_path, content):
    (path := tmp_path / "d.parquet").write_bytes(content)
    with pytest.raises(InputError, match=r"d\.parquet, which exists and was not written by toprung"):
        store_in_memory("d", (IMAGES, LABELS), tmp_path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == content


def test_a_users_folders_are_left_alone_whatever_their_name_and_age(tmp_path):
    for name in ("d.parquet", "upload.partial"):
        (tmp_path / name).mkdir()
        os.utime(tmp_path / name, (0, 0))
    with pytest.raises(InputError, match="not written by toprung"):
        store_in_memory("d", (IMAGES, LABELS), tmp_path)
    store_in_memory("e", (IMAGES, LABELS), tmp_path)
    assert (tmp_path / "d.parquet").is_dir() and (tmp_path / "upload.partial").is_dir()


def test_a_damaged_copy_in_the_cache_is_written_again(cache):
    path = Path(references_of({"d": SPLITS})[0])
    path.write_bytes(path.read_bytes()[:-8])
    assert_holds(read(references_of({"d": SPLITS})[0]), SPLITS)


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege on Windows")
def test_a_link_to_an_earlier_copy_stays_a_link(tmp_path):
    (tmp_path / "d.parquet").symlink_to(store_in_memory("d", (IMAGES, LABELS), tmp_path / "other disk"))
    path = store_in_memory("d", SPLITS, tmp_path)
    assert path.is_symlink()
    assert_holds(read(path), SPLITS)
