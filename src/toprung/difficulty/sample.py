"""The sample of training images whose complexity is measured."""

import hashlib
from dataclasses import dataclass

import numpy as np

from toprung.datasets.imageset import Images, Labels, Split
from toprung.datasets.pictures import resize
from toprung.datasets.splits import Rows, evenly_by_class
from toprung.errors import InputError
from toprung.stats.classes import rank_in_class

QUERIES = 2_000
MOST_IMAGES = 60_000
MOST_CLASSES = 1_000
MOST_VALUES = 4_096  # in one image: height x width x channels
SHRUNK_SIDE = 32
MOST_BYTES_READ = 4 << 30
_KEPT_OF_RARE_CLASS = 5


@dataclass(frozen=True)
class Sample:
    """The images to search and to learn from, and the queries among them, which are scored."""

    images: Images
    labels: Labels
    groups: Labels | None  # an image is never classified by images of its own group
    rows: Rows  # of each image in the training split
    queries: Rows  # positions in the sample
    copies: int  # images that repeat another, pixel for pixel
    notes: tuple[str, ...]


def draw_sample(train: Split) -> Sample:
    """A sample of limited number and image size, without exact copies, in a fixed random order."""
    rows, notes = _bounded_rows(train)
    height, width, channels = train.images.shape[1:]
    if height * width * channels > MOST_VALUES:
        images = np.stack([resize(train.images[row], SHRUNK_SIDE) for row in rows])
        notes.append(f"Its {width} x {height} images were shrunk to {SHRUNK_SIDE} x {SHRUNK_SIDE}.")
    else:
        images = train.images[rows]
    labels = train.labels[rows]
    kept, is_first, conflicting = _shuffled_by_content(images, labels)
    copies = int((~is_first).sum())
    if copies and _scorable_classes(labels[kept[is_first]]) < 2:
        notes.append(
            "Too few of its images differ to leave out the copies, so an image may be matched with its copy."
        )
    elif copies:
        kept = kept[is_first]
        notes.append(f"Exact copies of another image were left out: {copies:,}.")
        if conflicting:
            notes[-1] += f" Images with copies in several classes were put in one at random: {conflicting:,}."
    labels = labels[kept]
    if _scorable_classes(labels) < 2:
        raise InputError(
            "Fewer than two classes have two training images, so no image can be classified from the others. "
            "Add training images."
        )
    if unscored := len(np.unique(train.labels[rows])) - _scorable_classes(labels):
        notes.append(f"Classes with under two distinct training images were not scored: {unscored:,}.")
    groups, remarks = _usable_groups(labels, None if train.groups is None else train.groups[rows[kept]])
    groups_in_class = np.bincount(labels if groups is None else _class_of_each_group(labels, groups))
    if alone := _scorable_classes(labels) - int((groups_in_class >= 2).sum()):
        remarks.append(f"Classes whose training images all lie in one group were not scored: {alone:,}.")
    scorable = np.flatnonzero(groups_in_class[labels] >= 2)
    queries = scorable[evenly_by_class(labels[scorable], QUERIES)]
    return Sample(images[kept], labels, groups, rows[kept], queries, copies, (*notes, *remarks))


def _usable_groups(labels: Labels, groups: Labels | None) -> tuple[Labels | None, list[str]]:
    if groups is None or len(np.unique(groups)) == len(groups):
        return None, []
    groups = np.unique(groups, return_inverse=True)[1]
    if _scorable_classes(_class_of_each_group(labels, groups)) < 2:
        return None, ["Too few classes span two groups to keep groups apart, so the errors may be too low."]
    return groups, ["Each image was classified using only images of other groups."]


def _class_of_each_group(labels: Labels, groups: Labels) -> Labels:
    """A group that holds several classes is counted once for each."""
    return np.unique(np.column_stack([labels, groups]), axis=0)[:, 0]


def _scorable_classes(labels: Labels) -> int:
    return int((np.bincount(labels) >= 2).sum())


def _bounded_rows(train: Split) -> tuple[Rows, list[str]]:
    random = np.random.RandomState(0)  # numpy promises that this stream never changes
    rows, notes = random.permutation(len(train)), []
    classes = np.unique(train.labels)
    if len(classes) > MOST_CLASSES:
        rows = rows[np.isin(train.labels[rows], random.permutation(classes)[:MOST_CLASSES])]
        notes.append(f"A random {MOST_CLASSES:,} of its {len(classes):,} classes were measured.")
    most = min(MOST_IMAGES, max(QUERIES, MOST_BYTES_READ // train.images[0].nbytes))
    if len(rows) > most:
        is_spare = rank_in_class(train.labels[rows]) >= _KEPT_OF_RARE_CLASS
        rows = rows[np.argsort(is_spare, kind="stable")[:most]]
        notes.append(f"A random {most:,} of its {len(train):,} training images were measured.")
    return np.sort(rows), notes


def _shuffled_by_content(images: Images, labels: Labels) -> tuple[Rows, np.ndarray, int]:
    """(order, is_first, conflicting): a random order set by the pixels, so that row order changes no score.

    `is_first` marks the first of each set of copies in that order. `conflicting` counts the images whose
    copies have different labels.
    """
    pixels = np.array([_digest(image.tobytes()) for image in images], dtype=np.uint64)
    pairs = np.array([_digest(b"%d %d" % pair) for pair in zip(pixels, labels, strict=True)], dtype=np.uint64)
    order = np.lexsort((pairs, pixels))
    pixels, labels = pixels[order], labels[order]
    repeats = pixels[1:] == pixels[:-1]
    conflicting = np.unique(pixels[1:][repeats & (labels[1:] != labels[:-1])])
    return order, np.concatenate([[True], ~repeats]), len(conflicting)


def _digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "big")
