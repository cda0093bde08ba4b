"""How much the classes overlap: Fisher's ratio and the cumulative spectral gradient."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import pdist, squareform

from toprung.datasets.imageset import Images, Labels
from toprung.difficulty.estimate import around
from toprung.stats.interval import Interval
from toprung.stats.proportions import ALPHA, critical_z

SPECTRAL_NEIGHBOURS = 3
_JACKKNIFE_GROUPS = 20
_BLOCK = 128  # images at a time, few enough to stay in the processor's cache


def fisher_ratio(images: Images, labels: Labels, inflation: float = 1) -> Interval | None:
    """The best single pixel's scatter between classes over its scatter within them.

    None where no pixel varies, or where one tells the classes apart so well that the ratio has no bound.
    """
    pixels = images.reshape(len(images), -1)
    if (is_alone := np.bincount(labels)[labels] == 1).any():  # one image has no scatter to set against
        pixels, labels = pixels[~is_alone], labels[~is_alone]
    _, labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
    n, classes = len(labels), len(counts)
    means = np.zeros((classes, pixels.shape[1]))
    for label, block in _by_class(pixels, labels):
        means[label] += block.sum(axis=0, dtype=np.int32)
    centre = means.sum(axis=0) / n
    means /= counts[:, None]
    within, within_squared, both, total_squared = np.zeros((4, pixels.shape[1]))
    for label, block in _by_class(pixels, labels):
        own = np.square(block - means[label].astype(np.float32))
        whole = np.square(block - centre.astype(np.float32))
        within += own.sum(axis=0)
        within_squared += np.einsum("ij,ij->j", own, own)
        both += np.einsum("ij,ij->j", own, whole)
        total_squared += np.einsum("ij,ij->j", whole, whole)
    total = within + counts @ (means - centre) ** 2
    varies = total > 0
    if not varies.any() or not within[varies].all():
        return None
    # The ratio is 1 / share - 1. The delta method gives the error of the share's logarithm.
    within, total = within[varies], total[varies]
    variance = (
        within_squared[varies] / within**2
        - 2 * both[varies] / (within * total)
        + total_squared[varies] / total**2
    )
    error = np.sqrt(np.maximum(variance, 0) * inflation * n / (n - classes))
    share = within / total
    # The best of many pixels is partly luck, and class means fit noise. The lower end allows for both.
    unbiased = share * (n - 1) / (n - classes)
    worst = (unbiased * np.exp(critical_z(ALPHA / len(share)) * error)).min()
    best = (share * np.exp(-critical_z(ALPHA) * error)).min()
    return Interval(float(1 / share.min() - 1), max(0.0, float(1 / worst - 1)), float(1 / best - 1))


def _by_class(pixels: NDArray[np.uint8], labels: Labels) -> Iterator[tuple[int, NDArray[np.uint8]]]:
    for label in range(labels.max() + 1):
        rows = np.flatnonzero(labels == label)
        for start in range(0, len(rows), _BLOCK):
            yield label, pixels[rows[start : start + _BLOCK]]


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
    found = around(_gradient(labels, neighbour_labels), variance * inflation, groups - 1)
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
