"""Naming a dataset's images as its owner knows them: by their files, or their rows in the source."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from toprung.datasets.arrange import arrange_dataset
from toprung.datasets.cache import building
from toprung.datasets.catalogue import CATALOGUE
from toprung.datasets.listing import Item
from toprung.datasets.locate import Dataset
from toprung.datasets.pool import Entry
from toprung.datasets.readers import detect
from toprung.datasets.splits import Rows
from toprung.errors import InputError
from toprung.files.paths import cache_folder
from toprung.scores.model import ItemId


@dataclass(frozen=True, eq=False)
class Origins:
    """Where each image of one split stands in the source."""

    rows: Rows  # from 0, in the source's own split, or in the whole of a source that has none
    files: Sequence[str | None]  # None for an image that has no file of its own

    @property
    def ids(self) -> list[ItemId]:
        return [file or row for file, row in zip(self.files, self.rows.tolist(), strict=True)]

    def take(self, places: Rows) -> "Origins":
        return Origins(self.rows[places], [self.files[at] for at in places.tolist()])


def origins(reference: str, dataset: Dataset) -> dict[str, Origins]:
    """For each split of the opened dataset.

    The cache knows only positions, and they mean nothing to the owner of a folder that was split at random.
    So the source is listed again, without decoding it.
    """
    splits = dataset.data.splits
    source = None if reference in CATALOGUE else detect(Path(os.path.abspath(reference)))  # noqa: PTH100
    if source is None:
        return {name: Origins(np.arange(len(split)), [None] * len(split)) for name, split in splits.items()}
    # Each line is "place: cause", and either part may hold a colon.
    skipped = {line[:at] for line in dataset.data.skipped for at in range(len(line)) if line[at] == ":"}
    seen, rows, files, entries = Counter[str](), [], [], []
    with building(cache_folder() / "decoded") as scratch:
        listing = source.read(source, scratch)
        roots = (scratch / "unpacked" / source.path.name, source.path, source.path.parent)
        for item in listing.items():
            if item.label is not None and item.place not in skipped:
                rows.append(seen[item.split])
                files.append(_file_of(item, roots))
                entries.append(Entry(item.split, item.label, item.group, (0, 0), b"", (), 0))
            seen[item.split] += 1
    plan = arrange_dataset(source.path, entries, listing.class_order, 0)
    if plan.rows.keys() != splits.keys() or not all(
        np.array_equal(plan.labels[plan.rows[name]], split.labels) for name, split in splits.items()
    ):
        raise InputError(f"The images of {dataset.name} changed while it was in use. Run again.")
    listed = Origins(np.array(rows, dtype=np.int64), files)
    return {name: listed.take(places) for name, places in plan.rows.items()}


def _file_of(item: Item, roots: Sequence[Path]) -> str | None:
    if not isinstance(file := item.image, Path):
        return None
    return next((file.relative_to(root) for root in roots if file.is_relative_to(root)), file).as_posix()
