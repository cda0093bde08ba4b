"""Each query's nearest images by Euclidean distance between pixels, and the dimension that they imply."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from toprung.datasets.imageset import Images, Labels
from toprung.datasets.splits import Rows
from toprung.difficulty.estimate import mean
from toprung.stats.interval import Interval
from toprung.stats.proportions import Floats

_BLOCK = 4_096  # images turned into floats at a time
_SPARE = 12  # candidates beyond k, since single precision can misorder near ties


@dataclass(frozen=True)
class Neighbours:
    """Queries x k, nearest first. None is the query itself, or of its group."""

    positions: Rows
    distances: Floats


def nearest(images: Images, queries: Rows, k: int, groups: Labels | None = None) -> Neighbours:
    """Shortlist by matrix products in single precision, then rank the shortlist in whole numbers."""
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
        # The squared distance, less the query's own squared length, which changes no rank.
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

    None where there are not k distinct neighbours, or their distances are all equal.
    """
    if distances.shape[1] < k or not distances.all():
        return None
    inverses = np.log(distances[:, k - 1 : k] / distances[:, : k - 1]).sum(axis=1) / (k - 2)
    inverse = mean(inverses, weights, inflation)
    if not inverse.value:
        return None
    stretch = inverse.high / inverse.value  # the interval as a factor, which stays finite however wide
    return Interval(1 / inverse.value, 1 / inverse.high, stretch / inverse.value)
