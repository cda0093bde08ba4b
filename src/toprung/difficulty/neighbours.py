"""Each query's nearest images by Euclidean distance between pixels, and the measures computed from them.

A query is an image of the sample that is scored. All the others are its candidate neighbours.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import pdist, squareform

from toprung.datasets.imageset import Images, Labels
from toprung.datasets.splits import Rows
from toprung.difficulty.sample import Sample
from toprung.stats.interval import Interval
from toprung.stats.proportions import Floats, wilson
from toprung.stats.weighted import t_interval, weighted_mean

SPECTRAL_NEIGHBOURS = 3
_JACKKNIFE_GROUPS = 20
_MOST_PAIRS = 5
_IMAGES_PER_VOTE = 10
_BLOCK = 4_096  # images turned into floats at a time
_SPARE = 12  # candidates beyond k, since single precision can misorder near ties


@dataclass(frozen=True)
class Neighbours:
    """Queries x k, nearest first. None is the query itself, or of its group."""

    positions: Rows
    distances: Floats


def nearest(images: Images, queries: Rows, k: int, groups: Labels | None = None) -> Neighbours:
    """The `k` nearest of `images` (n x height x width x channels) to each image at the positions `queries`.

    Matrix products in single precision give a shortlist, which is then ranked exactly, in integers.
    """
    pixels = images.reshape(len(images), -1)
    groups = np.arange(len(pixels)) if groups is None else groups
    others = len(pixels) - int(np.bincount(groups).max())
    shortlists = np.sort(_shortlists(pixels, groups, queries, min(k + _SPARE, others)), axis=1)
    squares = np.empty(shortlists.shape, dtype=np.int64)
    for row, (query, shortlist) in enumerate(zip(queries, shortlists, strict=True)):
        gaps = pixels[shortlist].astype(np.int32) - pixels[query]
        squares[row] = (gaps * gaps).sum(axis=1, dtype=np.int64)
    order = np.argsort(squares, axis=1, kind="stable")[:, :k]
    return Neighbours(
        np.take_along_axis(shortlists, order, axis=1), np.sqrt(np.take_along_axis(squares, order, axis=1))
    )


def _shortlists(pixels: NDArray[np.uint8], groups: Labels, queries: Rows, size: int) -> Rows:
    # Centring keeps the products small, and so precise, when all images share a bright background.
    centre = np.rint(pixels[queries].mean(axis=0)).astype(np.float32)
    asked = -2 * (pixels[queries] - centre)
    found, scores = [], []
    for start in range(0, len(pixels), _BLOCK):
        block = pixels[start : start + _BLOCK] - centre
        # The squared distance, minus the query's own squared length, which changes no rank.
        score = asked @ block.T
        score += np.einsum("ij,ij->i", block, block)
        score[groups[queries, None] == groups[start : start + _BLOCK]] = np.inf
        best = _smallest(score, size)
        found.append(best + start)
        scores.append(np.take_along_axis(score, best, axis=1))
    return np.take_along_axis(np.hstack(found), _smallest(np.hstack(scores), size), axis=1)


def _smallest(scores: NDArray[np.float32], count: int) -> Rows:
    count = min(count, scores.shape[1])
    return np.argpartition(scores, count - 1, axis=1)[:, :count]


def intrinsic_dimension(distances: Floats, k: int, weights: Floats, inflation: float = 1) -> Interval | None:
    """Levina and Bickel's estimate as Pope et al. (2021) compute it: divide by k - 2, average the inverses.

    `distances` is queries x neighbours, and `weights` has one entry a query. None where there are not k
    distinct neighbours, or their distances are all equal.
    """
    if distances.shape[1] < k or not distances.all():
        return None
    inverses = np.log(distances[:, k - 1 : k] / distances[:, : k - 1]).sum(axis=1) / (k - 2)
    inverse = weighted_mean(inverses, weights, inflation)
    if not inverse.value:
        return None
    stretch = inverse.high / inverse.value  # the interval as a factor, which stays finite however wide
    return Interval(1 / inverse.value, 1 / inverse.high, stretch / inverse.value)


def spectral_gradient(labels: Labels, neighbour_labels: Labels, inflation: float = 1) -> Interval:
    """The cumulative spectral gradient of Branchaud-Charron et al. (2019), with a jackknife interval.

    Each class needs two queries. A row of `neighbour_labels` holds the classes of one query's neighbours.
    """
    by_class = np.argsort(labels, kind="stable")
    labels, neighbour_labels = labels[by_class], neighbour_labels[by_class]
    groups = min(_JACKKNIFE_GROUPS, len(labels))
    group = np.arange(len(labels)) % groups
    partial = [_gradient(labels[group != out], neighbour_labels[group != out]) for out in range(groups)]
    variance = (groups - 1) * float(np.var(partial))
    found = t_interval(_gradient(labels, neighbour_labels), variance * inflation, groups - 1)
    full_overlap = max(found.value, len(np.unique(labels)) - 1.0)
    return Interval(found.value, found.low, min(found.high, full_overlap))


def _gradient(labels: Labels, neighbour_labels: Labels) -> float:
    own, rows = np.unique(labels, return_inverse=True)
    seen, columns = np.unique(neighbour_labels.ravel(), return_inverse=True)
    votes = np.zeros((len(own), len(seen)))
    np.add.at(votes, (np.repeat(rows, neighbour_labels.shape[1]), columns), 1)
    # Rows that sum to 1 make the Bray-Curtis distance half the city-block one.
    alike = 1 - squareform(pdist(votes / votes.sum(axis=1, keepdims=True), "cityblock")) / 2
    spectrum = np.linalg.eigvalsh(np.diag(alike.sum(axis=1)) - alike)
    return float(np.maximum.accumulate(np.diff(spectrum) / np.arange(len(own), 1, -1)).sum())


@dataclass(frozen=True)
class ClassPair:
    """Two classes whose images are often each other's neighbours."""

    classes: tuple[int, int]
    rate: Interval
    example_rows: tuple[int, int]  # in the training split: the closest confused images, one of each class


def confused_pairs(sample: Sample, neighbours: Neighbours, inflation: float = 1) -> tuple[ClassPair, ...]:
    """The most confused pairs, by the interval's lower end, so that one stray error does not come first."""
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
        ClassPair(
            tuple(pairs[at].tolist()),
            Interval(float(rates[at]), float(low[at]), float(high[at])),
            tuple(examples[at].tolist()),
        )
        for at in np.argsort(-low, kind="stable")[:_MOST_PAIRS]
    )
