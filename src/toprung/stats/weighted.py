"""Weighted means with their 95% intervals, for a sample that was drawn class by class."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from toprung.stats.interval import Interval
from toprung.stats.proportions import Floats, critical_t, wilson


def sample_weights(labels: NDArray[Any], shares: NDArray[Any] | None = None) -> Floats:
    """A weight for each item, summing to 1, that gives each class its entry of `shares`, or equal shares."""
    weights = (1.0 if shares is None else shares[labels]) / np.bincount(labels)[labels]
    return np.asarray(weights / weights.sum(), dtype=np.float64)


def weighted_rate(outcomes: NDArray[Any], weights: Floats, inflation: float = 1) -> Interval:
    """The weighted mean of outcomes from 0 to 1, with Wilson's interval at the effective sample size.

    `inflation` multiplies the variance, for outcomes that depend on each other.
    """
    value = round(float(weights @ outcomes), 12)  # so that equal rates tie
    size = 1 / float(weights @ weights)
    # Where the errors lie in the heavily weighted items, the weights alone overstate the effective size.
    variance = float(weights**2 @ (outcomes - value) ** 2)
    if variance > 1e-15:
        size = min(size, value * (1 - value) / variance)
    low, high = wilson(value, size / inflation)
    return Interval(value, float(low), float(high))


def weighted_mean(values: Floats, weights: Floats, inflation: float = 1) -> Interval:
    """The weighted mean, with Student's interval."""
    value = float(weights @ values)
    size = max(2.0, 1 / float(weights @ weights))
    variance = float(weights**2 @ (values - value) ** 2) * size / (size - 1)
    return t_interval(value, variance * inflation, size - 1)


def t_interval(value: float, variance: float, freedom: float) -> Interval:
    """Student's interval for a figure that cannot be negative."""
    half = critical_t(freedom) * variance**0.5
    return Interval(value, max(0.0, value - half), value + half)
