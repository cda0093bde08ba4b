"""The measures that need no neighbours: Fisher's ratio, and the entropy of images and of classes."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import special

from toprung.datasets.imageset import Images, Labels
from toprung.stats.interval import Interval
from toprung.stats.proportions import ALPHA, Floats, critical_z

_BLOCK = 128  # images at a time, few enough to stay in the processor's cache
_LUMA = np.array([0.299, 0.587, 0.114])  # ITU-R 601, as Pillow converts to grey


def fisher_ratio(images: Images, labels: Labels, inflation: float = 1) -> Interval | None:
    """The best single pixel's scatter between classes, divided by its scatter within them.

    None where no pixel varies, or where one tells the classes apart so well that the ratio has no bound.
    """
    pixels = images.reshape(len(images), -1)
    if (is_alone := np.bincount(labels)[labels] == 1).any():  # a class of one image has no scatter within it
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


def image_entropies(images: Images) -> Floats:
    """The bits in each image's histogram of grey levels: 0 for a blank image, at most 8."""
    grey = images if images.shape[3] == 1 else np.rint(images @ _LUMA).astype(np.uint8)
    shares = np.array([np.bincount(image.ravel(), minlength=256) / image.size for image in grey])
    return np.asarray(special.entr(shares).sum(axis=1) / np.log(2))


def class_balance(labels: Labels) -> float:
    """1 where all classes are equally large, and towards 0 as one takes over."""
    counts = np.unique(labels, return_counts=True)[1]
    return round(float(special.entr(counts / len(labels)).sum() / np.log(len(counts))), 12)
