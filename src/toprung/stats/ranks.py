"""Which models are significantly ahead of which, by Holm's correction over all pairs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from toprung.stats.paired import holm
from toprung.stats.proportions import ALPHA, Floats, critical_z, gap_below

Counts = NDArray[np.intp]


@dataclass(frozen=True)
class Separation:
    """Each array has one entry a model, the best first."""

    ahead: Counts  # how many are significantly ahead of each
    behind: Counts  # how many each is significantly ahead of
    group: Counts  # from 0. A group is the best model left and all that it does not significantly beat.


def separate_by_p_values(p_values: Floats) -> Separation:
    """From a square table of unadjusted p-values, its rows in order from the best."""
    count = len(p_values)
    upper = np.triu_indices(count, 1)
    beats = np.zeros((count, count), dtype=bool)
    beats[upper] = holm(p_values[upper]) <= ALPHA
    group = np.full(count, -1, dtype=np.intp)
    for leader in range(count):
        if group[leader] < 0:
            group[(group < 0) & ~beats[leader]] = group.max() + 1
    return Separation(beats.sum(axis=0), beats.sum(axis=1), group)


def separate_by_scores(scores: Floats, n: int) -> Separation:
    """The same from descending scores and two-proportion tests, without ever listing the pairs.

    A model beats every model below a cut, which bisection finds. Holm's procedure is then to reject
    at alpha over the pairs that are left, again and again until nothing changes.
    """
    count = len(scores)
    pairs, rejected = count * (count - 1) // 2, 0
    first_beaten = np.full(count, count, dtype=np.intp)
    while rejected < pairs:
        cuts = scores - gap_below(scores, n, critical_z(ALPHA / (pairs - rejected)))
        first_beaten = np.searchsorted(-scores, -cuts, side="right")
        before, rejected = rejected, int((count - first_beaten).sum())
        if rejected == before:
            break
    group = np.zeros(count, dtype=np.intp)
    leader = 0
    while (leader := int(first_beaten[leader])) < count:
        group[leader] = 1
    ahead = np.bincount(first_beaten, minlength=count + 1)[:count].cumsum()
    return Separation(ahead, count - first_beaten, group.cumsum())
