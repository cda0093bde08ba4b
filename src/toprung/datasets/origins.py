"""Where each image of an opened dataset came from: its file, or its row in the source."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from toprung.datasets.arrange import Membership, arrange_dataset
from toprung.datasets.cache import scratch_space
from toprung.datasets.catalogue import CATALOGUE
from toprung.datasets.listing import ListedImage
from toprung.datasets.locate import Dataset
from toprung.datasets.readers import detect
from toprung.datasets.splits import Rows
from toprung.errors import InputError


@dataclass(frozen=True, eq=False)
class Origins:
    """Where each image of one split is in the source."""

    rows: Rows  # from 0, in the source's own split, or in the whole of a source that has none
    files: Sequence[str | None]  # None for an image that has no file of its own

    @property
    def ids(self) -> list[str | int]:
        """Each image's file, or its row if it has none."""
        return [file or row for file, row in zip(self.files, self.rows.tolist(), strict=True)]

    def take(self, places: Rows) -> "Origins":
        """The origins of the images at `places`."""
        return Origins(self.rows[places], [self.files[at] for at in places.tolist()])


def origins(reference: str, dataset: Dataset) -> dict[str, Origins]:
    """The origins of each split of `dataset`, which was opened from `reference`.

    The cache keeps only positions, so the source is listed again, without decoding it.
    """
    splits = dataset.data.splits
    source = None if reference in CATALOGUE else detect(Path(os.path.abspath(reference)))  # noqa: PTH100
    if source is None:
        return {name: Origins(np.arange(len(split)), [None] * len(split)) for name, split in splits.items()}
    # Each line is "place: cause", and either part may hold a colon.
    skipped = {line[:at] for line in dataset.data.skipped for at in range(len(line)) if line[at] == ":"}
    seen, rows, files, memberships = Counter[str](), [], [], []
    with scratch_space() as scratch:
        listing = source.read(scratch)
        roots = (listing.root or source.path, source.path.parent)
        for image in listing.images():
            if image.label is not None and image.place not in skipped:
                rows.append(seen[image.split])
                files.append(_file_of(image, roots))
                memberships.append(Membership(image.split, image.label, image.group))
            seen[image.split] += 1
    plan = arrange_dataset(source.path, memberships, listing.class_order, 0)
    if plan.rows.keys() != splits.keys() or not all(
        np.array_equal(plan.labels[plan.rows[name]], split.labels) for name, split in splits.items()
    ):
        raise InputError(f"The images of {dataset.name} changed while it was in use. Run again.")
    listed = Origins(np.array(rows, dtype=np.int64), files)
    return {name: listed.take(places) for name, places in plan.rows.items()}


def _file_of(image: ListedImage, roots: Sequence[Path]) -> str | None:
    if not isinstance(file := image.content, Path):
        return None
    return next((file.relative_to(root) for root in roots if file.is_relative_to(root)), file).as_posix()
