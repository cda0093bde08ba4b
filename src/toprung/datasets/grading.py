"""How hard each training image is, by cross-validated probe models. Deterministic, and without torch.

A probe is a linear discriminant on fixed features. It has a closed form, so five folds cost little more
than one. Everything is drawn in an order set by the pixels, so the order of the rows changes nothing.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import linalg, optimize, sparse, special
from sklearn.utils.extmath import randomized_svd

from toprung.datasets.imageset import Images, Labels
from toprung.datasets.pictures import resize
from toprung.datasets.splits import FOLDS, Rows, evenly_by_class, folds_of
from toprung.stats.proportions import Floats

Features = NDArray[np.float32]  # images x features
Extractor = Callable[[Images], Features]

_SIDE = 32  # images are resized to this
_PATCH_SIDES = (4, 6)  # one probe each
_FILTERS = 96
_GRID = 3  # responses are averaged over this many regions each way
_COMPONENTS = 100
_MIXTURES = 1_500
_MOST_TRAINED = 60_000
_IMAGES_FOR_FILTERS = 1_000
_IMAGES_FOR_TEMPERATURE = 5_000
_BATCH = 32  # images whose patches stay in the processor's cache
_BLOCK = 4_096
_IMPOSSIBLE = -1e12  # the score of a class that the other folds lack


@dataclass(frozen=True)
class ProbePredictions:
    """One probe's out-of-fold predictions. Each array has one value for each image."""

    probability: Floats  # of the image's own label
    guess: Labels
    confidence: Floats  # the probability of the guess


def difficulty_of(images: Images, labels: Labels, groups: Labels | None = None) -> Floats:
    """One minus the probes' mean probability of each image's own label: 0 is easy, and 1 hard.

    Images of one group share a fold; without groups, exact copies do. An image whose class has no image
    in another fold cannot be learnt, and gets 1.
    """
    return difficulty_from(grading_probes(images, labels, groups))


def difficulty_from(probes: list[ProbePredictions]) -> Floats:
    """One minus the probes' mean probability of each image's own label."""
    return np.asarray(1 - np.mean([probe.probability for probe in probes], axis=0))


def grading_probes(images: Images, labels: Labels, groups: Labels | None = None) -> list[ProbePredictions]:
    """The probes that set the difficulty. Their features are responses to patches (Coates et al. 2011)."""
    return [
        _cross_validate(images, labels, groups, partial(_patch_features, side), side) for side in _PATCH_SIDES
    ]


def held_out_probe(images: Images, labels: Labels, groups: Labels | None = None) -> ProbePredictions:
    """A probe that takes no part in grading, to check it. It has whole-image features and other folds."""
    return _cross_validate(images, labels, groups, _whole_image_features, seed=0)


def _cross_validate(
    images: Images, labels: Labels, groups: Labels | None, learn: Callable[[Images], Extractor], seed: int
) -> ProbePredictions:
    """Predict each image from the other folds, which `seed` draws.

    `learn` is given some images without their labels, and returns a feature extractor.
    """
    if not len(labels):
        return ProbePredictions(np.empty(0), np.empty(0, dtype=np.int64), np.empty(0))
    classes, labels = np.unique(labels, return_inverse=True)
    content = _checksums(images, seed)
    order = np.lexsort((labels, content))
    folds = np.empty(len(labels), dtype=np.int64)
    folds[order] = folds_of(labels[order], (content if groups is None else groups)[order])
    trained = order[evenly_by_class(labels[order], _MOST_TRAINED)]
    extract = learn(_resized(images[trained[:_IMAGES_FOR_FILTERS]]))

    def features_of(rows: Rows) -> Features:
        found = [extract(_resized(images[rows[at : at + _BATCH]])) for at in range(0, len(rows), _BATCH)]
        return np.vstack(found)

    features = features_of(trained)
    centre, spread = features.mean(axis=0), features.std(axis=0) + np.float32(1e-4)
    features -= centre
    features /= spread
    weights, offsets = _discriminants(features, labels[trained], folds[trained], len(classes))

    def scores_of(found: Features, rows: Rows) -> Floats:
        scores = np.empty((len(rows), len(classes)))
        for fold in range(FOLDS):
            held = folds[rows] == fold
            scores[held] = found[held] @ weights[fold] + offsets[fold]
        return scores

    first = trained[:_IMAGES_FOR_TEMPERATURE]
    scale = _inverse_temperature(scores_of(features[: len(first)], first), labels[first])
    probability, confidence, guess = np.empty(len(labels)), np.empty(len(labels)), np.empty_like(labels)
    every = np.concatenate([trained, np.setdiff1d(order, trained, assume_unique=True)])
    for start in [*range(0, len(trained), _BLOCK), *range(len(trained), len(every), _BLOCK)]:
        if start < len(trained):
            rows, found = trained[start : start + _BLOCK], features[start : start + _BLOCK]
        else:
            rows = every[start : start + _BLOCK]
            found = (features_of(rows) - centre) / spread
        probabilities = special.softmax(scale * scores_of(found, rows), axis=1)
        probability[rows] = probabilities[np.arange(len(rows)), labels[rows]]
        guess[rows], confidence[rows] = probabilities.argmax(axis=1), probabilities.max(axis=1)
    return ProbePredictions(probability, classes[guess], confidence)


def _checksums(images: Images, seed: int) -> Labels:
    """A number for each image that depends only on its pixels and `seed`."""
    sums = np.array([zlib.crc32(pixels) << 32 | zlib.adler32(pixels) for pixels in map(bytes, images)], "u8")
    return np.asarray(sums * np.uint64(pow(0x9E3779B97F4A7C15, seed + 1, 1 << 64))).view(np.int64)


def _resized(images: Images) -> Images:
    if images.shape[1:3] == (_SIDE, _SIDE):
        return np.asarray(images)
    return np.stack([resize(image, _SIDE) for image in images])


def _patches(images: Images, side: int) -> Features:
    """Patches at stride 2, normalised for brightness and contrast, as images x positions x values."""
    windows = sliding_window_view(images, (side, side), axis=(1, 2))[:, ::2, ::2].transpose(0, 1, 2, 4, 5, 3)
    patches = windows.reshape(len(images), -1, side * side * images.shape[3]).astype(np.float32)
    values = patches.shape[2]
    patches -= patches @ np.full((values, 1), 1 / values, dtype=np.float32)
    patches /= np.sqrt(np.einsum("ijk,ijk->ij", patches, patches) / values + 10)[..., None]
    return patches


def _patch_features(side: int, sample: Images) -> Extractor:
    """Filters are whitened patches of `sample`. Each gives a positive and a negative feature per region."""
    seen = _patches(sample, side)
    places = round(seen.shape[1] ** 0.5)
    seen = seen.reshape(-1, seen.shape[2])
    variances, axes = linalg.eigh(seen.T.astype(np.float64) @ seen / len(seen))
    whiten = (axes / np.sqrt(np.maximum(variances, 0) + 0.1)) @ axes.T
    textured = np.flatnonzero(np.einsum("ij,ij->i", seen, seen) > 0.1 * seen.shape[1])
    picked = (
        seen[np.random.RandomState(side).choice(textured if len(textured) else len(seen), _FILTERS)] @ whiten
    )
    picked /= np.linalg.norm(picked, axis=1, keepdims=True) + 1e-9
    filters = (whiten @ picked.T).astype(np.float32)
    region = np.eye(_GRID)[_GRID * np.arange(places) // places].T
    region /= region.sum(axis=1, keepdims=True)
    pool = np.kron(region, region).astype(np.float32)

    def extract(images: Images) -> Features:
        responses = _patches(images, side) @ filters
        above, below = pool @ np.maximum(responses - 0.5, 0), pool @ np.maximum(-0.5 - responses, 0)
        return np.asarray(np.sqrt(np.hstack([above, below])).reshape(len(images), -1))

    return extract


def _whole_image_features(sample: Images) -> Extractor:
    """Random rectified mixtures of the pixels' leading components."""
    pixels = sample.reshape(len(sample), -1).astype(np.float32)
    centre = pixels.mean(axis=0)
    _, lengths, axes = randomized_svd(pixels - centre, min(_COMPONENTS, len(sample)), random_state=0)
    project = (axes / np.sqrt(lengths + 1)[:, None]).T
    mix = np.random.RandomState(0).standard_normal((len(axes), _MIXTURES)).astype(np.float32)
    return lambda images: np.maximum((images.reshape(len(images), -1) - centre) @ project @ mix, 0)


def _discriminants(
    features: Features, labels: Labels, folds: Labels, classes: int
) -> tuple[list[Features], list[Floats]]:
    """For each fold, the weights and offsets learnt from the other folds. All classes are equally likely."""
    size = features.shape[1]
    squares, sums, counts = [], [], []
    for fold in range(FOLDS):
        held, own = features[folds == fold], labels[folds == fold]
        members = sparse.csr_array((np.ones(len(own)), (own, np.arange(len(own)))), (classes, len(own)))
        squares.append((held.T @ held).astype(np.float64))
        sums.append(members @ held)
        counts.append(np.bincount(own, minlength=classes))
    weights, offsets = [], []
    for fold in range(FOLDS):
        square, total, count = (sum(parts) - parts[fold] for parts in (squares, sums, counts))
        means, seen = total / np.maximum(count, 1)[:, None], max(int(count.sum()), 1)
        within = (square - total.T @ means) / seen
        within[np.diag_indices(size)] += 0.01 + size / seen  # more shrinkage for fewer images
        solved = linalg.cho_solve(linalg.cho_factor(within), means.T)
        weights.append(solved.astype(np.float32))
        offsets.append(np.where(count > 0, -0.5 * np.einsum("ij,ji->i", means, solved), _IMPOSSIBLE))
    return weights, offsets


def _inverse_temperature(scores: Floats, labels: Labels) -> float:
    """The factor on the scores that maximises the labels' likelihood: discriminants are overconfident."""
    own = scores[np.arange(len(labels)), labels]
    margins = (scores - own[:, None])[own > _IMPOSSIBLE / 2]
    if not len(margins):
        return 1.0
    best = optimize.minimize_scalar(
        lambda power: special.logsumexp(np.exp(power) * margins, axis=1).mean(), bounds=(-8, 0)
    )
    return float(np.exp(best.x))
