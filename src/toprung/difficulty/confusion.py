"""The pairs of classes whose images are most often each other's neighbours."""

from dataclasses import dataclass

import numpy as np

from toprung.datasets.sample import Sample
from toprung.difficulty.neighbours import Neighbours
from toprung.stats.interval import Interval
from toprung.stats.proportions import wilson

_PAIRS = 5
_IMAGES_PER_VOTE = 10


@dataclass(frozen=True)
class Pair:
    classes: tuple[int, int]
    rate: Interval
    example_rows: tuple[int, int]  # in the training split: the closest confused images, one of each class


def confused_pairs(sample: Sample, neighbours: Neighbours, inflation: float = 1) -> tuple[Pair, ...]:
    """The worst pairs, by the lower end of the interval, so that one slip in a tiny class does not lead."""
    labels = sample.labels
    truth, sizes = labels[sample.queries], np.bincount(labels)
    # The nearest image alone errs too seldom on an easy dataset to rank its pairs, so several vote.
    # A small class gets few votes, since its images soon run out of neighbours of their own kind.
    k = neighbours.positions.shape[1]
    votes = np.clip(sizes[truth] // _IMAGES_PER_VOTE, 1, k)
    query, place = np.nonzero(
        (labels[neighbours.positions] != truth[:, None]) & (np.arange(k) < votes[:, None])
    )
    closest_first = np.argsort(neighbours.distances[query, place], kind="stable")
    query, place = query[closest_first], place[closest_first]

    images = np.column_stack([sample.queries[query], neighbours.positions[query, place]])
    images = np.take_along_axis(images, np.argsort(labels[images], axis=1), axis=1)
    pairs, closest, pair_of_vote = np.unique(labels[images], axis=0, return_index=True, return_inverse=True)
    asked = np.bincount(truth, minlength=len(sizes))[pairs].sum(axis=1)
    rates = np.round(np.bincount(pair_of_vote.ravel(), 1 / votes[query]) / asked, 12)
    low, high = wilson(rates, asked / inflation)
    examples = sample.rows[images[closest]]
    return tuple(
        Pair(
            tuple(pairs[at].tolist()),
            Interval(float(rates[at]), float(low[at]), float(high[at])),
            tuple(examples[at].tolist()),
        )
        for at in np.argsort(-low, kind="stable")[:_PAIRS]
    )
