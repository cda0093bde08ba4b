"""How much to widen each interval, since the images of a sample are not independent trials.

The factors are rules of thumb. benchmarks/complexity_coverage.py checks them by simulation.
"""

from dataclasses import dataclass

import numpy as np

from toprung.datasets.imageset import Labels
from toprung.datasets.sample import Sample

_SHARED_NEIGHBOURS = 3
_MOST_LOPSIDED = 4


@dataclass(frozen=True)
class VarianceFactors:
    pool: float  # for a mean over the pool
    queries: float  # for a mean over the queries
    errors: float
    lopsided_probe: float
    dimension: float


def variance_factors(sample: Sample) -> VarianceFactors:
    pool = queries = 1.0
    if sample.groups is not None:
        pool, queries = _group_size(sample.groups), _group_size(sample.groups[sample.queries])
    # Queries are also each other's neighbours and teachers, the more so the more of the pool they are.
    asked = len(sample.queries) / len(sample.labels)
    # The probe weighs classes equally, so a few rare images move its boundary for all the common ones.
    counts = np.bincount(sample.labels)[np.unique(sample.labels[sample.queries])]
    lopsided = min(_MOST_LOPSIDED, float(counts.mean() * (1 / counts).mean()))
    return VarianceFactors(
        pool=pool,
        queries=queries,
        errors=queries * (1 + asked),
        lopsided_probe=queries * (1 + asked * lopsided),
        dimension=queries * (1 + asked * _SHARED_NEIGHBOURS),
    )


def _group_size(groups: Labels) -> float:
    """The size of the average image's group: at worst, so many images are worth one."""
    return float(np.bincount(groups)[groups].mean())
