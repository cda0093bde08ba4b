"""The probe: a small network whose error measures a severity. It only ever sees the training split."""

from collections.abc import Callable

import numpy as np

from toprung.datasets.corruptions import CorruptionSpec, hardened
from toprung.datasets.imageset import Split
from toprung.datasets.splits import Rows, train_and_validation
from toprung.design.ladder.networks import PROBE, SIZE, TrainTestData, predictions, resized
from toprung.design.ladder.search import Trial
from toprung.errors import InputError
from toprung.stats.proportions import wilson
from toprung.stats.weighted import sample_weights, weighted_rate

MOST_IMAGES = 10_000
HELD_OUT_SHARE = 0.25
STEPS = 500


def prober(
    train: Split, rows: Rows, classes: int, recipe: CorruptionSpec, name: str
) -> Callable[[float], Trial]:
    """A function that corrupts these rows at a severity, trains the probe, and scores it on held-out ones.

    Every trial has the same images, random numbers and first weights, so only the severity differs.
    """
    parts = train_and_validation(
        train.labels[rows],
        validation=HELD_OUT_SHARE,
        train_size=MOST_IMAGES,
        seed=recipe.seed,
        groups=None if train.groups is None else train.groups[rows],
    )
    labels = [train.labels[rows[part]] for part in parts]
    if len(np.unique(labels[1])) < 2:
        raise InputError(
            f"{name} has too few training images, or groups of them, to hold out images of two classes "
            "for the probe. Add more."
        )
    # Corruptions look the same at any size, so large images are resized once, before they are corrupted.
    is_large = train.images.shape[1] * train.images.shape[2] > SIZE * SIZE
    images = [
        resized(train.images[row : row + 1] for row in rows[part]) if is_large else train.images[rows[part]]
        for part in parts
    ]

    def measure(severity: float) -> Trial:
        fitted, held_out = (
            Split(resized(hardened(pixels, np.arange(len(pixels)), recipe, severity, stream)), truth)
            for pixels, truth, stream in zip(images, labels, ("train", "val"), strict=True)
        )
        (predicted,) = predictions(
            [PROBE], TrainTestData(fitted, held_out, classes, balanced=True), STEPS, recipe.seed
        )
        is_right, counts = predicted == held_out.labels, np.bincount(held_out.labels, minlength=classes)
        size = np.maximum(counts, 1e-9)  # a class with no held-out image gets the interval from 0 to 1
        recalls = np.bincount(held_out.labels, is_right, classes) / size
        return Trial(
            severity, weighted_rate(~is_right, sample_weights(held_out.labels)), *wilson(recalls, size)
        )

    return measure
