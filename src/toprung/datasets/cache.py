"""Decoded datasets on disk, memory-mapped, so that they open at once and all workers share one copy."""

import json
import os
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from toprung.datasets.imageset import Images, ImageSet, Labels, Split
from toprung.datasets.pictures import resize
from toprung.errors import InputError
from toprung.files.write import PARTIAL_SUFFIX, write_text, writing

__all__ = ["building", "open_cached", "open_whole", "resize", "resized", "save_split", "seal"]

_ABANDONED_SECONDS = 7 * 24 * 3600
_SEQUENCES = ("classes", "native_size", "warnings", "skipped")
_VALUES = ("fingerprint", "signature", "shared_images")


def resized(data: ImageSet, size: int) -> ImageSet:
    """The same dataset at size x size. It keeps the fingerprint of its source."""
    if all(split.images.shape[1:3] == (size, size) for split in data.splits.values()):
        return data
    if data.at_size is not None:
        again = data.at_size(size)
        if again.fingerprint != data.fingerprint:
            raise InputError("The images of a dataset changed while it was in use. Run again.")
        return again
    folder = data.folder / f"{size}px"
    if found := open_whole(folder):
        return found
    with building(folder.parent) as partial:
        for name, split in data.splits.items():
            save_split(
                partial, name, (resize(image, size) for image in split.images), split.labels, split.groups
            )
        return seal(partial, data, folder)


def open_cached(folder: Path) -> ImageSet:
    about = _about(folder)
    fields: dict[str, Any] = {key: tuple(about[key]) for key in _SEQUENCES if key in about}
    fields |= {key: about[key] for key in _VALUES if key in about}
    return ImageSet(
        splits={name: _open_split(folder, name) for name in about["splits"]}, folder=folder, **fields
    )


def open_whole(folder: Path) -> ImageSet | None:
    """None where the folder is missing, or one of its files was cut or written to since it was sealed."""
    try:
        return open_cached(folder) if _about(folder)["files"] == _stamps(folder) else None
    except (OSError, ValueError, KeyError, TypeError, EOFError):
        return None


@contextmanager
def building(parent: Path) -> Iterator[Path]:
    """A folder to write in, which is removed afterwards unless `seal` has moved it into place."""
    partial = parent / (uuid.uuid4().hex[:12] + PARTIAL_SUFFIX)
    try:
        with writing(parent):
            partial.mkdir(parents=True)
            for other in parent.glob(f"*{PARTIAL_SUFFIX}"):  # what a killed process left
                with suppress(OSError):
                    if time.time() - other.stat().st_mtime > _ABANDONED_SECONDS:
                        shutil.rmtree(other)
            yield partial
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def save_split(
    folder: Path, name: str, images: Iterable[Images], labels: Labels, groups: Labels | None
) -> Split:
    # Plain writes, not a memory map: on a full disk that would end the process with SIGBUS.
    with (folder / f"{name}-images.npy").open("wb") as file:
        for row, image in enumerate(images):
            if row == 0:
                header = {"descr": "|u1", "fortran_order": False, "shape": (len(labels), *image.shape)}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(image.tobytes())
    np.save(folder / f"{name}-labels.npy", labels)
    if groups is not None:
        np.save(folder / f"{name}-groups.npy", groups)
    return _open_split(folder, name)


def seal(partial: Path, data: ImageSet, folder: Path) -> ImageSet:
    """Record what `data` says of the splits in `partial`, and move that to `folder`.

    Windows moves no folder while one of its files is mapped, so hold no split of `partial`.
    """
    for path in partial.glob("*.npy"):
        with path.open("r+b") as file:
            os.fsync(file.fileno())
        # Dated back, so that a later write shows even where the file system's clock is coarse.
        os.utime(path, (time.time(), time.time() - 10))
    about = {key: getattr(data, key) for key in (*_SEQUENCES, *_VALUES)}
    splits = [name for name in ("train", "val", "test") if (partial / f"{name}-labels.npy").exists()]
    write_text(partial / "about.json", json.dumps(about | {"splits": splits, "files": _stamps(partial)}))
    try:
        partial.rename(folder)
    except OSError:
        if found := open_whole(folder):  # another process finished first
            return found
        shutil.rmtree(folder, ignore_errors=True)
        partial.rename(folder)
    return open_cached(folder)


def _about(folder: Path) -> Any:
    return json.loads((folder / "about.json").read_text(encoding="utf-8"))


def _stamps(folder: Path) -> dict[str, list[int]]:
    return {path.name: [(stat := path.stat()).st_size, stat.st_mtime_ns] for path in folder.glob("*.npy")}


def _open_split(folder: Path, name: str) -> Split:
    groups = folder / f"{name}-groups.npy"
    return Split(
        _mapped(folder / f"{name}-images.npy"),
        np.load(folder / f"{name}-labels.npy"),
        np.load(groups) if groups.exists() else None,
    )


def _mapped(path: Path) -> NDArray[Any]:
    try:
        # Copy-on-write, because torch warns of read-only memory. Nothing writes to it.
        return np.asarray(np.load(path, mmap_mode="c"))
    except OSError:  # the system will not promise room for a copy of a file larger than its memory
        return np.asarray(np.load(path, mmap_mode="r"))
