"""Class sizes, and weights and scores that count every class equally."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def class_weights(labels: NDArray[Any], classes: int = 0) -> NDArray[np.float64]:
    """For each class, the weight of one of its items. Over all items the weights average 1."""
    counts = np.bincount(labels, minlength=classes)
    return np.asarray(len(labels) / (np.count_nonzero(counts) * np.maximum(counts, 1)), dtype=np.float64)


def item_weights(labels: NDArray[Any], metric: str) -> NDArray[np.float64]:
    """The score by `metric` is the mean of these weights times right or wrong."""
    return class_weights(labels)[labels] if metric == "balanced_accuracy" else np.ones(len(labels))


def recalls(labels: NDArray[Any], correct: NDArray[Any], classes: int) -> NDArray[np.float64]:
    """Each class's share of right answers. NaN for a class with no item."""
    counts = np.bincount(labels, minlength=classes)
    return np.bincount(labels, weights=correct, minlength=classes) / np.where(counts, counts, np.nan)


def is_lopsided(counts: NDArray[Any]) -> bool:
    """From the classes' sizes: would plain accuracy reward ignoring the small ones?"""
    return bool(counts.max() >= 3 * counts.min())


def rank_in_class(labels: NDArray[Any]) -> NDArray[np.int64]:
    """For each item, how many of its class come before it."""
    by_class, counts = np.argsort(labels, kind="stable"), np.bincount(labels)
    ranks = np.empty(len(labels), dtype=np.int64)
    ranks[by_class] = np.arange(len(labels)) - (np.cumsum(counts) - counts)[labels[by_class]]
    return ranks
