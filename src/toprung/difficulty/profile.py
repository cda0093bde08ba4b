"""Every measure of one training split, from one search for neighbours and one probe."""

from dataclasses import dataclass

import numpy as np

from toprung.datasets.imageset import Split
from toprung.datasets.sample import draw_sample
from toprung.difficulty.confusion import Pair, confused_pairs
from toprung.difficulty.dependence import variance_factors
from toprung.difficulty.entropy import class_balance, image_entropies
from toprung.difficulty.estimate import image_weights, mean, rate
from toprung.difficulty.neighbours import intrinsic_dimension, nearest
from toprung.difficulty.overlap import SPECTRAL_NEIGHBOURS, fisher_ratio, spectral_gradient
from toprung.stats.interval import Interval

DIMENSION_KS = (3, 5, 10, 20)
_FEW_IMAGES = 500


@dataclass(frozen=True)
class Profile:
    difficulty: Interval
    measures: dict[str, Interval | None]
    dimension_by_k: dict[int, float | None]
    pairs: tuple[Pair, ...]
    pool_items: int
    query_items: int
    copies: int
    image_shape: tuple[int, ...]
    notes: tuple[str, ...]


def measure(train: Split) -> Profile:
    # scikit-learn takes a second to load, and a cached profile needs none.
    from toprung.datasets import probes

    sample = draw_sample(train)
    images, labels, groups, queries = sample.images, sample.labels, sample.groups, sample.queries
    truth = labels[queries]
    neighbours = nearest(images, queries, max(DIMENSION_KS), groups)
    found = labels[neighbours.positions]
    neighbour_wrong = found[:, 0] != truth
    features = probes.principal_features(images)
    probe_wrong = probes.out_of_fold_predictions(features, labels, queries, groups) != truth

    natural, balanced = image_weights(truth, np.bincount(labels)), image_weights(truth)
    widen = variance_factors(sample)
    dimensions = {
        k: intrinsic_dimension(neighbours.distances, k, natural, widen.dimension) for k in DIMENSION_KS
    }
    balance = class_balance(train.labels)
    measures = {
        "nearest_neighbour_error": rate(neighbour_wrong, natural, widen.errors),
        "linear_probe_error": rate(probe_wrong, natural, widen.lopsided_probe),
        "balanced_nearest_neighbour_error": rate(neighbour_wrong, balanced, widen.errors),
        "balanced_linear_probe_error": rate(probe_wrong, balanced, widen.errors),
        "intrinsic_dimension": dimensions[max(DIMENSION_KS)],
        "fisher_ratio": fisher_ratio(images, labels, widen.pool),
        "cumulative_spectral_gradient": spectral_gradient(
            truth, found[:, :SPECTRAL_NEIGHBOURS], widen.errors
        ),
        "image_entropy": mean(image_entropies(images[queries]), natural, widen.queries),
        "class_balance": Interval(balance, balance, balance),
    }
    error = rate(np.mean([neighbour_wrong, probe_wrong], axis=0), balanced, widen.errors)
    guessing = 1 - 1 / len(np.unique(truth))
    return Profile(
        difficulty=Interval(*(min(1.0, end / guessing) for end in (error.value, error.low, error.high))),
        measures=measures,
        dimension_by_k={k: each.value if each else None for k, each in dimensions.items()},
        pairs=confused_pairs(sample, neighbours, widen.errors),
        pool_items=len(labels),
        query_items=len(queries),
        copies=sample.copies,
        image_shape=images.shape[1:],
        notes=(*sample.notes, *_caveats(measures, len(labels), int(np.bincount(labels)[truth].min()))),
    )


def _caveats(measures: dict[str, Interval | None], images: int, smallest_class: int) -> list[str]:
    notes = []
    if measures["intrinsic_dimension"] is None:
        notes.append(
            f"The intrinsic dimension needs {max(DIMENSION_KS) + 1} distinct images at unequal distances."
        )
    elif images < _FEW_IMAGES:
        notes.append(f"With only {images:,} images, the intrinsic dimension is likely to be too low.")
    if measures["fisher_ratio"] is None:
        notes.append("There is no Fisher ratio: no pixel varies, or one tells the classes apart perfectly.")
    if smallest_class <= SPECTRAL_NEIGHBOURS:
        notes.append(
            f"The spectral gradient is too high: a class of {smallest_class} images "
            f"cannot give each of them {SPECTRAL_NEIGHBOURS} neighbours."
        )
    return notes
