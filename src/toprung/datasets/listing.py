"""What every reader gives: a source's labelled images one at a time, not yet decoded."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from toprung import phrases
from toprung.datasets.imageset import Images
from toprung.errors import InputError

UNSPLIT = "all"
SPLIT_NAMES = {"train": "training", "val": "validation", "test": "test"}
MULTI_LABEL = "Multi-label data is not supported: give each image exactly one class."
MAX_WHOLE_BYTES = 8 << 30  # for the few things that cannot be read a piece at a time

_SPELLINGS = {
    **dict.fromkeys(("train", "training", "trainset", "trn"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "valset", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "testset", "eval", "evaluation", "holdout"), "test"),
}
_LITTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"}


class Item(NamedTuple):
    split: str  # train, val, test or UNSPLIT
    label: str | None  # the name of its class; None where the source gives none
    image: Images | bytes | Path  # pixels, or an image file
    place: str  # how a message names it
    group: str | None = None


@dataclass(frozen=True)
class Listing:
    items: Callable[[], Iterable[Item]]  # may be called again
    class_order: Sequence[str] = ()  # where the source numbers its classes
    notes: Sequence[str] = ()  # whole sentences: what the reader assumed or passed over


@dataclass(frozen=True)
class Source:
    path: Path
    files: Sequence[Path]  # all that the reader will read: a change to one makes the cache stale
    read: Callable[["Source", Path], Listing]  # is also given a scratch folder
    known_as: str | None = None  # the catalogue name, for a format that only one dataset has


def split_named(name: str) -> str | None:
    """The split that one word of `name` spells, as in Training, seg_test or mnist_train."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    found = {_SPELLINGS[word] for word in words if word in _SPELLINGS}
    return "train" if found == {"train", "val"} else found.pop() if len(found) == 1 else None


def is_litter(name: str) -> bool:
    """What operating systems and notebooks leave among a user's files."""
    return name.startswith(".") or name.lower() in _LITTER


def children(folder: Path) -> list[Path]:
    names = os.listdir(folder) if folder.is_dir() else []  # noqa: PTH208  (names sort faster than paths)
    return [folder / name for name in sorted(names, key=natural_order) if not is_litter(name)]


def class_name(text: str) -> str:
    """macOS spells an accent as two characters, and other systems as one."""
    return unicodedata.normalize("NFC", text.encode(errors="backslashreplace").decode().strip())


def natural_order(name: str) -> tuple[list[str | int], str]:
    """Runs of digits sort as numbers: 2 before 10, and -2 before -1."""
    name = unicodedata.normalize("NFC", name)
    parts = re.split(r"((?:^-)?[0-9]{1,18})", name)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], name


def some(names: Iterable[object], most: int = 10) -> str:
    """Classes and files are short and each may need mending, so more of them are named."""
    return phrases.some(names, most)


def check_size(size: int, place: object) -> None:
    if size > MAX_WHOLE_BYTES:
        raise InputError(
            f"{place} unpacks to {size / 2**30:,.1f} GiB, past the limit of {MAX_WHOLE_BYTES >> 30} GiB "
            "for what must be read at once. Save it as class folders or as Parquet."
        )
