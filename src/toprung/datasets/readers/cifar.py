"""A folder of CIFAR-10 or CIFAR-100 batches, binary or python."""

import io
import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np

from toprung.datasets.arrays import Array, LabelledArrays, LazyArray, array_listing
from toprung.datasets.listing import Listing, Source, check_size, children
from toprung.errors import InputError
from toprung.files.archives import reading

_BATCH = re.compile(r"(data_batch_\d+|test_batch|train|test)(\.bin)?")
_CLASS_LISTS = ("batches.meta.txt", "fine_label_names.txt", "batches.meta", "meta")
_PIXELS = 3 * 32 * 32


def recognise(path: Path) -> Source | None:
    batches = [file for file in children(path) if _BATCH.fullmatch(file.name) and file.is_file()]
    # A folder with both the binary and the Python version holds each image twice.
    batches = [file for file in batches if file.suffix] or batches
    files = [*batches, *(path / name for name in _CLASS_LISTS)]
    return Source(path, files, lambda scratch: _read(path, batches)) if batches else None


def _read(path: Path, files: list[Path]) -> Listing:
    batches: dict[str, list[tuple[Array, Array]]] = {}
    for file in files:
        with reading(file):
            batch = (
                _binary_batch(file.name, _content(file))
                if file.suffix
                else _python_batch(file, _content(file))
            )
        batches.setdefault("test" if file.name.startswith("test") else "train", []).append(batch)
    splits = {}
    for split, parts in batches.items():
        rows, labels = (np.concatenate(column) for column in zip(*parts, strict=True))
        splits[split] = LabelledArrays(LazyArray.of(rows.reshape(-1, 3, 32, 32)), labels)
    numbered = sum(file.name.startswith("data_batch") for file in files)
    note = f"{path.name} has {numbered} training batches, where CIFAR-10 has 5."
    return array_listing(path, splits, _class_names(path), [] if numbered in (0, 5) else [note])


def _content(file: Path) -> bytes:
    check_size(file.stat().st_size, file)
    return file.read_bytes()


def _binary_batch(name: str, content: bytes) -> tuple[Array, Array]:
    label_bytes = 1 if "batch" in name else 2  # CIFAR-100 has a coarse label before the fine one
    if not content or len(content) % (label_bytes + _PIXELS):
        raise ValueError(f"its size is not a multiple of one image's {label_bytes + _PIXELS:,} bytes")
    rows = np.frombuffer(content, np.uint8).reshape(-1, label_bytes + _PIXELS)
    return rows[:, label_bytes:], rows[:, label_bytes - 1]


def _python_batch(path: Path, content: bytes) -> tuple[Array, Array]:
    batch = _unpickle(path, content)
    labels = batch.get("fine_labels", batch.get("labels"))
    if labels is None or not isinstance(batch.get("data"), np.ndarray):
        raise ValueError("it lacks 'data' or 'labels'")
    rows = batch["data"].reshape(-1, _PIXELS)
    if np.shape(labels) != (len(rows),):
        raise ValueError(f"it has {len(rows):,} images but {np.size(labels):,} labels")
    return rows, np.asarray(labels)


def _class_names(path: Path) -> list[str]:
    name = next((name for name in _CLASS_LISTS if (path / name).is_file()), None)
    if name is None:
        return []
    with reading(path / name):
        if name.endswith(".txt"):
            return _content(path / name).decode("utf-8-sig").split()
        meta = _unpickle(path / name, _content(path / name))
        return [_text(label) for label in meta.get("fine_label_names", meta.get("label_names", ()))]


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


class _ArraysOnly(pickle.Unpickler):
    """A pickle can call any function it names, so allow only those that rebuild an array."""

    def find_class(self, module: str, name: str) -> Any:
        # numpy 2 moved numpy.core, and pickles exist with either name.
        wanted = module.replace("numpy.core", "numpy._core"), name
        if wanted == ("numpy", "dtype"):
            return _plain_dtype
        if wanted not in {
            ("numpy", "ndarray"),
            ("numpy._core.multiarray", "_reconstruct"),
            ("numpy._core.multiarray", "scalar"),
            ("numpy._core.numeric", "_frombuffer"),
            ("_codecs", "encode"),
        }:
            raise InputError(f"asks to run {module}.{name}")
        return super().find_class(*wanted)


def _plain_dtype(name: str | bytes, *flags: object) -> np.dtype[Any]:
    """Python 2 wrote the flags as 0 and 1, which numpy has deprecated."""
    dtype = np.dtype(_text(name), align=False, copy=True)
    if dtype.hasobject:
        raise InputError("asks for an array of Python objects")
    return dtype


def _unpickle(path: Path, content: bytes) -> dict[str, Any]:
    try:
        loaded = _ArraysOnly(io.BytesIO(content), encoding="bytes").load()
        return {_text(key): value for key, value in loaded.items()}
    except InputError as error:
        raise InputError(
            f"{path} {error}, and a CIFAR batch holds only arrays. "
            "Nothing was run. Download the dataset again."
        ) from None
    except (
        pickle.UnpicklingError,
        TypeError,
        LookupError,
        AttributeError,
        OverflowError,
        MemoryError,
    ) as error:
        raise ValueError(f"it is not a CIFAR batch: {error}") from error
