"""Intervals for a difference that was measured over paired seeds."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from toprung.stats.interval import Interval
from toprung.stats.proportions import critical_t

ItemScores = NDArray[np.float64]  # seeds x items
# The class of each item under balanced accuracy, where only the variance within classes counts. Else None.
Strata = NDArray[np.int64] | None

_ZERO_VARIANCE = 1e-24  # anything smaller is floating-point error


@dataclass(frozen=True)
class TTest(Interval):
    """A mean's interval, with the two-sided p of the test against zero. One seed gives neither."""

    p: float | None = None

    def within(self, limit: float) -> "TTest":
        """Cut the interval to plus or minus `limit`, the most that the quantity can be."""
        return (
            replace(self, low=max(self.low, -limit), high=min(self.high, limit)) if self.is_bounded else self
        )


def _student(mean: float, variance: float, seeds: int) -> TTest:
    if variance < _ZERO_VARIANCE:
        # Seeds that agree exactly show that the measure is coarse, not that it is certain.
        return TTest(mean)
    error = math.sqrt(variance)
    half = critical_t(seeds - 1) * error
    return TTest(mean, mean - half, mean + half, float(2 * special.stdtr(seeds - 1, -abs(mean) / error)))


def over_seeds(differences: ArrayLike) -> TTest:
    """The mean of `differences` (one for each seed), with Student's 95% interval and p-value."""
    values = np.asarray(differences, dtype=np.float64)
    if len(values) < 2:
        return TTest(float(values.mean()))
    return _student(float(values.mean()), float(values.var(ddof=1)) / len(values), len(values))


def _variances(table: ItemScores, strata: Strata) -> tuple[float, float]:
    """The item variance and the residual variance of a seeds x items table's mean."""
    seeds, items = table.shape
    by_items = residual = 0.0
    for part in [table] if strata is None else [table[:, strata == stratum] for stratum in np.unique(strata)]:
        count, by_item = part.shape[1], part.mean(axis=0)
        if count == 1:  # one item has no variance, so its squared mean is used
            by_items += float(by_item[0]) ** 2
            continue
        residuals = part - part.mean(axis=1, keepdims=True) - by_item + part.mean()
        # A small class's items may all agree by chance, so its variance is at least that of one item.
        least = 0.0 if strata is None else float(by_item.mean()) ** 2
        by_items += max(least, count * float(by_item.var(ddof=1)))
        residual += count * float((residuals**2).sum()) / ((seeds - 1) * (count - 1)) / seeds
    return by_items / items**2, residual / items**2


def _with_items(by_seed: NDArray[np.float64], *tables: tuple[ItemScores, Strata]) -> TTest:
    """Student's test of each seed's mean, with the item variance of `tables` added to its own."""
    if any(min(table.shape) < 2 for table, _ in tables):
        return TTest(float(by_seed.mean()))
    parts = [_variances(*each) for each in tables]
    between_seeds = float(by_seed.var(ddof=1)) / len(by_seed)
    # The variance between seeds already holds the residual, so the items add only what exceeds it.
    added = sum(max(0.0, by_items - residual) for by_items, residual in parts)
    # Seeds can tie by chance while they differ item by item: rarely, or often where a few items weigh most.
    if between_seeds + added < _ZERO_VARIANCE or any(strata is not None for _, strata in tables):
        between_seeds = max(between_seeds, sum(residual for _, residual in parts))
    return _student(float(by_seed.mean()), between_seeds + added, len(by_seed))


def over_seeds_and_items(differences: ArrayLike, strata: Strata = None) -> TTest:
    """The mean of a seeds x items array of paired differences, with its 95% interval and p-value.

    The interval allows for variation between seeds and for the sampling of test items.
    """
    table = np.asarray(differences, dtype=np.float64)
    return _with_items(table.mean(axis=1), (table, strata))


def across_test_sets(first: tuple[ItemScores, Strata], second: tuple[ItemScores, Strata]) -> TTest:
    """The mean score on the first test set minus that on the second, with its 95% interval and p-value.

    Each is a seeds x items array and its strata. The two have the same seeds, and different items.
    """
    return _with_items(first[0].mean(axis=1) - second[0].mean(axis=1), first, second)
