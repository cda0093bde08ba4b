"""A curriculum within one dataset: training starts on a part of each class, and the part grows."""

import io
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from toprung.datasets.cache import open_cached
from toprung.datasets.imageset import Labels
from toprung.datasets.splits import Rows
from toprung.files.write import write_bytes
from toprung.stats.classes import rank_in_class
from toprung.stats.proportions import Floats
from toprung.store.evaluations import UNREADABLE
from toprung.store.spec import DataSpec, Pace, digest
from toprung.store.task import Task
from toprung.training.rows import batch_edges, stage_rows
from toprung.training.weights import seed_for

LEVELS = 10  # the part grows in this many equal steps


@dataclass(frozen=True)
class Pacer:
    places: Floats  # of each training image in its class's queue, from 0 to below 1
    start: float
    growing_steps: int  # from this step on, all images are in use
    batch_size: int

    @property
    def growing_epochs(self) -> int:
        return math.ceil(self.growing_steps / (len(batch_edges(len(self.places), self.batch_size)) - 1))

    def order(self, steps_before: int, random: np.random.RandomState) -> Rows:
        """One epoch's images, as many as in any epoch: shuffled passes over those in use at each step."""
        count = len(self.places)
        steps = steps_before + np.arange(count) // self.batch_size
        levels, lengths = np.unique(
            np.minimum(LEVELS * steps // self.growing_steps, LEVELS), return_counts=True
        )
        parts = []
        for level, length in zip(levels, lengths, strict=True):
            used = np.flatnonzero(self.places < 1 - (1 - self.start) * (1 - level / LEVELS))
            passes = [random.permutation(used) for _ in range(math.ceil(length / len(used)))]
            parts.append(np.concatenate(passes)[:length])
        return np.concatenate(parts)


def pacer_for(task: Task, pace: Pace, steps: int) -> Pacer:
    (data,), (folder,) = task.spec.datasets, task.data
    train = open_cached(folder).splits["train"]
    rows, _ = stage_rows(train, data)
    # Ties fall at random, or a file sorted by camera or by date would order them.
    luck = np.random.RandomState(seed_for("pace", task.spec.seed)).random_sample(len(rows))
    if pace.order == "random":
        keys = luck
    else:

        def grade() -> Floats:
            from toprung.datasets.grading import difficulty_of

            groups = None if train.groups is None else train.groups[rows]
            return difficulty_of(train.images[rows], train.labels[rows], groups)

        keys = _kept(grades_file(task.store, data, pace), grade) * (1 if pace.order == "easy" else -1)
    places = places_in_class(train.labels[rows], np.lexsort((luck, keys)))
    return Pacer(places, pace.start, math.ceil(pace.share * steps), task.spec.settings.batch_size)


def places_in_class(labels: Labels, queue: Rows) -> Floats:
    """The share of its class that is ahead of each image. Every part then has all classes, in proportion."""
    places = np.empty(len(labels))
    places[queue] = rank_in_class(labels[queue]) / np.bincount(labels)[labels[queue]]
    return places


def grades_file(store: Path, data: DataSpec, pace: Pace) -> Path:
    return store / "grades" / f"{digest([data.model_dump(exclude={'flip', 'crop'}), pace.grading])[:16]}.npz"


def _kept(file: Path, grade: Callable[[], Floats]) -> Floats:
    """Stages share the grades through the store. The file is derived, and is remade when lost."""
    with (
        suppress(*UNREADABLE),
        np.load(file) as kept,
    ):
        return np.asarray(kept["difficulty"])
    difficulty, buffer = grade(), io.BytesIO()
    np.savez_compressed(buffer, difficulty=difficulty)
    write_bytes(file, buffer.getvalue())
    return difficulty
