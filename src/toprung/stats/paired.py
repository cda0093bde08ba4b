"""Tests between models that were scored on the same items."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from toprung.stats.proportions import Floats, wilson

_BLOCK_CELLS = 4_000_000
_MANY_DIFFERENCES = 30  # a sign test on more than these passes any correction


def holm(p_values: ArrayLike) -> Floats:
    """Holm's adjusted p-values, in the order given."""
    p = np.asarray(p_values, dtype=np.float64)
    order = np.argsort(p)
    adjusted = np.empty_like(p)
    adjusted[order] = np.minimum(1.0, np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)))
    return adjusted


def mcnemar(only_first: ArrayLike, only_second: ArrayLike) -> Floats:
    """The exact two-sided p, from the counts of items that just one of two models solves."""
    fewer = np.minimum(only_first, only_second).astype(np.float64)
    more = np.maximum(only_first, only_second).astype(np.float64)
    tail = special.betainc(np.maximum(more, 1), fewer + 1, 0.5)
    return np.where(more == fewer, 1.0, np.minimum(1.0, 2 * tail))


def mcnemar_interval(only_first: int, only_second: int, items: int) -> tuple[float, float]:
    """A 95% interval for the difference in accuracy, which keeps its width where no item differs.

    The difference is the share of items that differ, times the first model's net share of those. Each factor
    has Wilson's interval, and the two are combined by recovering their variances (Zou and Donner 2008).
    """
    differing = only_first + only_second
    share, value = differing / items, (only_first - only_second) / items
    fewest, most = map(float, wilson(share, items))
    wins = wilson(only_first / differing, differing) if differing else (0.0, 1.0)
    least, greatest = (2 * float(end) - 1 for end in wins)
    below = math.hypot(value - share * least, least * (share - (fewest if least > 0 else most)))
    above = math.hypot(share * greatest - value, greatest * (share - (fewest if greatest < 0 else most)))
    return value - below, value + above


def item_blocks(values: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """A models x items table a few columns at a time, so that no copy of the whole is ever made."""
    width = max(1, _BLOCK_CELLS // len(values))
    for start in range(0, values.shape[1], width):
        yield values[:, start : start + width]


def is_binary(values: NDArray[Any]) -> bool:
    return all(((block == 0) | (block == 1)).all() for block in item_blocks(values))


def pair_p_values(values: NDArray[Any]) -> Floats:
    """Models x items in, models x models p-values out: McNemar's for right/wrong, else a paired t."""
    models, items = values.shape
    binary = is_binary(values)
    products = np.zeros((models, models))
    for block in item_blocks(values):
        # A block's counts are below 2**24, so single precision holds them exactly.
        cast: NDArray[Any] = block.astype(np.float32 if binary else np.float64)
        products += cast @ cast.T
    first, second = np.triu_indices(models, 1)
    own, both = np.diag(products), products[first, second]
    if binary:
        p = mcnemar(own[first] - both, own[second] - both)
    else:
        means = values.mean(axis=1, dtype=np.float64)
        squares = own[first] + own[second] - 2 * both
        p = _paired_t(means[first] - means[second], squares / items, items)
        # Differences that hardly vary make t explode, yet they can never say more than a sign test does.
        differing = np.full(len(p), items)
        # No difference exceeds 1, so at least `squares` items differ, and most pairs need no count.
        unsure = np.flatnonzero((squares <= _MANY_DIFFERENCES) & (p < 0.5 ** (squares - 1)))
        for pairs in np.array_split(unsure, 1 + len(unsure) * items // _BLOCK_CELLS):
            differing[pairs] = np.count_nonzero(values[first[pairs]] != values[second[pairs]], axis=1)
        p = np.maximum(p, 0.5 ** np.maximum(differing - 1, 0))
    table = np.ones((models, models))
    table[first, second] = table[second, first] = p
    return table


def _paired_t(gap: Floats, mean_square: Floats, items: int) -> Floats:
    if items < 2:
        return np.ones_like(gap)
    error = np.sqrt(np.maximum(mean_square - gap**2, 1e-30) / (items - 1))
    p = 2 * special.stdtr(items - 1, -np.abs(gap) / error)
    return np.where(np.abs(gap) < 1e-12, 1.0, p)


def weighted_mcnemar(values: Floats) -> Floats:
    """Models x items in, models x models p-values out. A right answer holds its item's weight, a wrong one 0.

    The normal approximation to a sign-flip test on the disagreements. The heaviest one serves as the
    continuity correction, since a few heavy items are all that a rare class has.
    """
    p_values = np.ones((len(values), len(values)))
    for row, own in enumerate(values):
        gaps = own - values
        excess = np.maximum(np.abs(gaps.sum(axis=1)) - np.abs(gaps).max(axis=1), 0)
        p_values[row] = [
            math.erfc(z) for z in excess / np.sqrt(np.maximum(2 * (gaps**2).sum(axis=1), 1e-300))
        ]
    return p_values
