"""Suspected label errors, found from many models' answers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from toprung.stats.paired import item_blocks
from toprung.stats.proportions import Floats


@dataclass(frozen=True)
class SuspectItems:
    """Each array has one entry an item, the most suspect first."""

    positions: NDArray[np.intp]
    strength: Floats  # from 0 to 1
    rivals: NDArray[Any] | None = None  # the class that the models prefer


def _votes(scores: Floats, items: int) -> Floats:
    """Each model's vote, in inverse proportion to its error rate: a strong model's miss means more."""
    weights = 1 / (1 - scores + 1 / items)
    # No one model, such as an oracle or one that saw the test set, may outweigh the others.
    weights = np.minimum(weights, 3 * np.median(weights))
    return np.asarray(weights / weights.sum())


def suspects_from_predictions(predictions: NDArray[Any], labels: NDArray[Any]) -> SuspectItems:
    """Items on which a weighted majority agrees on one other class. The strength is its lead over the label.

    `predictions` is models x items and `labels` has one entry an item, both as class numbers.
    """
    right = predictions == labels
    votes = _votes(right.mean(axis=1), len(labels))
    for_label = np.concatenate([votes @ block for block in item_blocks(right)])
    positions = np.flatnonzero(for_label < 0.5)
    rivals, for_rival = np.empty(len(positions), dtype=np.intp), np.empty(len(positions))
    for place, item in enumerate(positions):
        tally = np.bincount(predictions[:, item], weights=votes)
        rivals[place], for_rival[place] = tally.argmax(), tally.max()
    lead = np.round(for_rival - for_label[positions], 9)
    order = np.argsort(-lead, kind="stable")
    order = order[for_rival[order] > 0.5 + 1e-9]
    return SuspectItems(positions[order], lead[order], rivals[order])


def suspects_from_scores(values: NDArray[Any]) -> SuspectItems:
    """Items that the better half of the models nearly always miss, and solve no more than the worse half.

    `values` is models x items, from 0 to 1. Scores alone cannot tell a wrong label from a very hard item,
    unless weak models do better on it.
    """
    order = np.argsort(-values.mean(axis=1, dtype=np.float64), kind="stable")
    halves = np.zeros((2, len(order)))
    for row, members in enumerate(np.array_split(order, 2)):
        halves[row, members] = 1 / len(members)
    strong, weak = np.round(np.hstack([halves @ block for block in item_blocks(values)]), 9)
    positions = np.flatnonzero((strong <= 0.2) & (weak >= strong))
    strength = (1 - strong + weak - strong)[positions] / 2
    worst_first = np.argsort(-strength, kind="stable")
    return SuspectItems(positions[worst_first], strength[worst_first])
