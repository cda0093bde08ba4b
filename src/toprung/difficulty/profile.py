"""Every measure of one training split, from one search for neighbours and one linear probe; and its cache."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from pydantic import TypeAdapter

from toprung.datasets.imageset import ImageSet, Labels, Split
from toprung.difficulty.measures import class_balance, fisher_ratio, image_entropies
from toprung.difficulty.neighbours import (
    SPECTRAL_NEIGHBOURS,
    ClassPair,
    confused_pairs,
    intrinsic_dimension,
    nearest,
    spectral_gradient,
)
from toprung.difficulty.sample import Sample, draw_sample
from toprung.errors import WorkError
from toprung.files.write import write_bytes
from toprung.stats.interval import Interval
from toprung.stats.weighted import sample_weights, weighted_mean, weighted_rate

RULE = (
    "Difficulty is the mean error of a nearest-neighbour classifier and a linear probe on held-out training "
    "images, divided by the error of guessing: 0 is solved, 1 is guesswork. Every class counts equally."
)
DIMENSION_KS = (3, 5, 10, 20)
_CACHE_VERSION = 4  # raise it when a measure, an interval or the meaning of a note changes
_FEW_IMAGES = 500
_SHARED_NEIGHBOURS = 3
_MOST_IMBALANCE = 4


@dataclass(frozen=True)
class Profile:
    """The measures of one training split. Its field names are the keys of the cached file."""

    difficulty: Interval
    measures: dict[str, Interval | None]
    dimension_by_k: dict[int, float | None]
    pairs: tuple[ClassPair, ...]
    pool_items: int
    query_items: int
    copies: int
    image_shape: tuple[int, ...]
    notes: tuple[str, ...]


def measure_difficulty(data: ImageSet) -> Interval:
    """The one figure by which datasets are put in order, as RULE defines it. Raises as `profile_of` does."""
    return profile_of(data).difficulty


def profile_of(data: ImageSet) -> Profile:
    """Measured once, then kept beside the dataset's decoded images.

    Raises:
        InputError: without the dataset's name, unless two classes have two training images each.
    """
    path = data.folder / f"complexity-{_CACHE_VERSION}-{data.fingerprint[:16]}.json"
    as_json = TypeAdapter(Profile)
    with suppress(OSError, ValueError):
        return as_json.validate_json(path.read_bytes())
    profile = measure(data.splits["train"])
    with suppress(WorkError):  # a cache that is full or read-only only costs time
        write_bytes(path, as_json.dump_json(profile))
    return profile


def measure(train: Split) -> Profile:
    """The profile of a training split, without the cache."""
    # scikit-learn takes a second to load, and a cached profile needs none.
    from toprung.difficulty import probes

    sample = draw_sample(train)
    images, labels, groups, queries = sample.images, sample.labels, sample.groups, sample.queries
    truth = labels[queries]
    neighbours = nearest(images, queries, max(DIMENSION_KS), groups)
    found = labels[neighbours.positions]
    neighbour_wrong = found[:, 0] != truth
    features = probes.principal_features(images)
    probe_wrong = probes.out_of_fold_predictions(features, labels, queries, groups) != truth

    natural, balanced = sample_weights(truth, np.bincount(labels)), sample_weights(truth)
    widen = _variance_factors(sample)
    dimensions = {
        k: intrinsic_dimension(neighbours.distances, k, natural, widen.dimension) for k in DIMENSION_KS
    }
    balance = class_balance(train.labels)
    measures = {
        "nearest_neighbour_error": weighted_rate(neighbour_wrong, natural, widen.errors),
        "linear_probe_error": weighted_rate(probe_wrong, natural, widen.imbalanced_probe),
        "balanced_nearest_neighbour_error": weighted_rate(neighbour_wrong, balanced, widen.errors),
        "balanced_linear_probe_error": weighted_rate(probe_wrong, balanced, widen.errors),
        "intrinsic_dimension": dimensions[max(DIMENSION_KS)],
        "fisher_ratio": fisher_ratio(images, labels, widen.pool),
        "cumulative_spectral_gradient": spectral_gradient(
            truth, found[:, :SPECTRAL_NEIGHBOURS], widen.errors
        ),
        "image_entropy": weighted_mean(image_entropies(images[queries]), natural, widen.queries),
        "class_balance": Interval(balance, balance, balance),
    }
    error = weighted_rate(np.mean([neighbour_wrong, probe_wrong], axis=0), balanced, widen.errors)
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


@dataclass(frozen=True)
class _VarianceFactors:
    """How much to inflate each variance, since the images of a sample are not independent trials.

    The factors are rules of thumb. benchmarks/complexity_coverage.py checks them by simulation.
    """

    pool: float  # for a mean over all images of the sample
    queries: float  # for a mean over the queries
    errors: float
    imbalanced_probe: float
    dimension: float


def _variance_factors(sample: Sample) -> _VarianceFactors:
    pool = queries = 1.0
    if sample.groups is not None:
        pool, queries = _group_size(sample.groups), _group_size(sample.groups[sample.queries])
    # Queries are also each other's neighbours and training data, in proportion to their share of the sample.
    queried = len(sample.queries) / len(sample.labels)
    # The probe weighs classes equally, so a few rare images move its boundary for all the common ones.
    counts = np.bincount(sample.labels)[np.unique(sample.labels[sample.queries])]
    imbalance = min(_MOST_IMBALANCE, float(counts.mean() * (1 / counts).mean()))
    return _VarianceFactors(
        pool=pool,
        queries=queries,
        errors=queries * (1 + queried),
        imbalanced_probe=queries * (1 + queried * imbalance),
        dimension=queries * (1 + queried * _SHARED_NEIGHBOURS),
    )


def _group_size(groups: Labels) -> float:
    """The size of the average image's group: at worst, that many images count as one."""
    return float(np.bincount(groups)[groups].mean())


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
