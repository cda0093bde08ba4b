"""Three published ways to put saturation in one number. Scores are fractions."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from toprung.stats.interval import Interval
from toprung.stats.paired import item_blocks
from toprung.stats.proportions import ALPHA, Floats, critical_z

_BINS = 20


def saturation_index(scores: ArrayLike) -> float | None:
    """S = 1 - sd/mean, with the population sd. None for one model, or a mean of 0."""
    values = np.asarray(scores, dtype=np.float64)
    if len(values) < 2 or (mean := values.mean()) <= 0:
        return None
    return float(1 - values.std() / mean)


def plateau_index(scores: ArrayLike, n: int | None) -> float | None:
    """Akhtar et al. (2026): exp(-R^2), R being the range of the top five over its noise at sqrt(n) items."""
    values = np.sort(np.asarray(scores, dtype=np.float64))
    if len(values) < 5 or n is None:
        return None
    first, fifth = float(values[-1]), float(values[-5])
    if first == fifth:
        return 1.0
    variance = (first * (1 - first) + fifth * (1 - fifth)) / math.sqrt(n)
    return math.exp(-((first - fifth) ** 2) / variance) if variance > 0 else 0.0


def entropy_index(scores: ArrayLike) -> float | None:
    """The entropy of the scores in 20 equal bins from 0 to 1, over its greatest value."""
    values = np.asarray(scores, dtype=np.float64)
    if len(values) < 2:
        return None
    # Rounding keeps a score that lies on an edge, such as 0.35, in the bin that it opens.
    bins = np.minimum(np.round(values * _BINS, 9).astype(np.intp), _BINS - 1)
    shares = np.unique(bins, return_counts=True)[1] / len(values)
    return float((shares * np.log(1 / shares)).sum() / math.log(_BINS))


@dataclass(frozen=True)
class Noise:
    """How the choice of test items, or of seeds, moves the scores."""

    of_index: float  # the variance of S
    of_spread: float  # what noise alone adds to the variance between models

    def __add__(self, other: "Noise") -> "Noise":
        return Noise(self.of_index + other.of_index, self.of_spread + other.of_spread)


def _slopes(scores: Floats) -> Floats:
    """The gradient of sd/mean in the scores. At equal scores it has none, so a linear contrast is used."""
    count, mean, sd = len(scores), scores.mean(), scores.std()
    away = scores - mean if sd > 1e-12 else np.arange(count) - (count - 1) / 2
    return np.asarray((away / away.std() - sd / mean) / (count * mean))


def independent_noise(scores: Floats, variances: Floats) -> Noise:
    """From each score's variance, where the models' errors are independent."""
    return Noise(float(_slopes(scores) ** 2 @ variances), float(variances.mean()) * (1 - 1 / len(scores)))


def noise_from_size(scores: Floats, n: int) -> Noise:
    """From totals on `n` items. They do not show how errors are correlated, so both extremes are added.

    In one the errors are independent. In the other they are nested: an item that one model solves,
    every better model solves. There an easy draw of items moves all scores, and their mean, at once.
    """
    descending = np.sort(scores)[::-1]
    smoothed = (descending * n + 1) / (n + 2)  # so that 0% and 100% have some variance too
    shares = smoothed - np.append(smoothed[1:], 0)  # of items solved by the best 1, 2, ... models alone
    effects = _slopes(descending).cumsum()
    nested = float(shares @ effects**2 - (shares @ effects) ** 2) / n
    return independent_noise(descending, smoothed * (1 - smoothed) / n) + Noise(max(0.0, nested), 0.0)


def item_noise(scores: Floats, values: NDArray[Any]) -> Noise:
    """From a models x items table, which shows how the models' errors are correlated."""
    slopes, items = _slopes(scores), values.shape[1]
    of_index = of_spread = 0.0
    for block in item_blocks(values):
        centred = block - scores[:, None]
        of_index += float(((slopes @ centred) ** 2).sum())
        of_spread += float(centred.var(axis=0).sum())
    # Models that agree on every item might still differ on the next one.
    unseen = independent_noise(scores, np.full(len(scores), 1 / items**2))
    return Noise(of_index / items**2, of_spread / items**2) + unseen


def cluster_noise(scores: Floats, deviations: Floats, widening: float) -> Noise:
    """From the models x clusters table of `Clusters.deviations`. `widening` allows for few clusters."""
    of_index = float(((_slopes(scores) @ deviations) ** 2).sum())
    return Noise(of_index * widening**2, float(deviations.var(axis=0).sum()))


def saturation_interval(scores: Floats, noise: Noise) -> Interval:
    """S, with a 95% interval for these models' S on an infinite test set, by the delta method.

    Noise spreads even equal models apart and so lowers S. The upper bound takes that share out.
    """
    mean = float(scores.mean())
    ratio, half = float(scores.std()) / mean, critical_z(ALPHA) * math.sqrt(noise.of_index)
    least = math.sqrt(max(0.0, max(0.0, ratio - half) ** 2 - noise.of_spread / mean**2))
    return Interval(1 - ratio, 1 - (ratio + half), 1 - least)
