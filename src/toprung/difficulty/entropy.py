"""Shannon's entropy, of an image's grey levels and of a dataset's classes."""

import numpy as np
from scipy import special

from toprung.datasets.imageset import Images, Labels
from toprung.stats.proportions import Floats

_LUMA = np.array([0.299, 0.587, 0.114])  # ITU-R 601, as Pillow converts to grey


def image_entropies(images: Images) -> Floats:
    """The bits in each image's histogram of grey levels: 0 for a blank image, at most 8."""
    grey = images if images.shape[3] == 1 else np.rint(images @ _LUMA).astype(np.uint8)
    shares = np.array([np.bincount(image.ravel(), minlength=256) / image.size for image in grey])
    return np.asarray(special.entr(shares).sum(axis=1) / np.log(2))


def class_balance(labels: Labels) -> float:
    """1 where all classes are equally large, and towards 0 as one takes over."""
    counts = np.unique(labels, return_counts=True)[1]
    return round(float(special.entr(counts / len(labels)).sum() / np.log(len(counts))), 12)
