"""A logistic curve through a benchmark's records, with profile intervals from an F test."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from toprung.stats.interval import Interval
from toprung.stats.proportions import Floats

_AT_95 = math.log(0.95 / 0.05)
_FINEST = 0.001  # no score is known better than to this share of itself, however well a curve fits
_STEEPNESS = np.geomspace(0.3, 60, 70)  # rates, in units of one over the history's span
_WHEN = np.concatenate(
    [np.linspace(-1, 0, 30, endpoint=False), np.linspace(0, 2, 161), np.linspace(2.05, 4, 40)]
)


@dataclass(frozen=True)
class LogisticFit:
    """Times are in the units given."""

    ceiling: Interval
    when: Interval  # the time at which the curve has made 95% of its rise
    rate: float


def rise(times: Floats, when: Floats | float, rate: Floats | float) -> Floats:
    """The curve at `times`, from 0 at the floor to 1 at the ceiling. It is 0.95 at `when`."""
    return np.asarray(special.expit(rate * (times - when) + _AT_95))


def fit_ceiling(times: Floats, records: Floats, floor: float, limit: float) -> LogisticFit:
    """Least squares for four or more records, the ceiling lying between the last record and `limit`.

    For a given rate and date the best ceiling has a closed form, so a grid over those two finds the
    optimum with no starting guess, and with it every curve that an F test at 5% cannot reject.
    A second, finer grid covers what the first could not reject.
    """
    start, span, heights = times[0], times[-1] - times[0], records - floor
    elapsed, highest = (times - start) / span, max(limit - floor, heights[-1])
    coarse = _search(elapsed, heights, highest, _WHEN, _STEEPNESS)
    whens = np.linspace(*_around(_WHEN, coarse.fits.any(axis=1)), 150)
    rates = np.geomspace(*_around(_STEEPNESS, coarse.fits.any(axis=0)), 80)
    fine = _search(elapsed, heights, highest, whens, rates)
    dates = np.flatnonzero(fine.fits.any(axis=1))
    # The truth may lie anywhere up to the next point of the grid, and past its edge, anywhere at all.
    first = -math.inf if whens[0] == _WHEN[0] else whens[0]
    last = math.inf if whens[-1] == _WHEN[-1] else whens[-1]
    edges = start + span * np.concatenate([[first], whens, [last]])
    return LogisticFit(
        ceiling=Interval(floor + fine.top.value, floor + fine.top.low, floor + fine.top.high),
        when=Interval(
            float(start + span * whens[fine.best[0]]), float(edges[dates[0]]), float(edges[dates[-1] + 2])
        ),
        rate=float(rates[fine.best[1]] / span),
    )


def _around(grid: Floats, chosen: Any) -> tuple[float, float]:
    places = np.flatnonzero(chosen)
    return float(grid[max(0, places[0] - 3)]), float(grid[min(len(grid) - 1, places[-1] + 3)])


@dataclass(frozen=True)
class _GridFit:
    best: tuple[int, int]
    top: Interval  # the ceiling, measured from the floor
    fits: NDArray[np.bool_]  # dates x rates


def _search(elapsed: Floats, heights: Floats, highest: float, whens: Floats, rates: Floats) -> _GridFit:
    shapes = rise(elapsed, whens[:, None, None], rates[None, :, None])
    norms = np.maximum((shapes**2).sum(axis=2), 1e-200)
    free = shapes @ heights / norms
    least = np.maximum(heights @ heights - free**2 * norms, 0)
    tops = np.clip(free, heights[-1], highest)
    errors = least + norms * (tops - free) ** 2
    best = divmod(int(errors.argmin()), len(rates))
    # Each record builds on the last, so their residuals are correlated, and count as fewer.
    residuals, freedom = heights - tops[best] * shapes[best], len(heights) - 3
    correlation = float(np.clip(residuals[1:] @ residuals[:-1] / max(residuals @ residuals, 1e-30), 0, 0.8))
    variance = max(errors[best] / freedom, (_FINEST * heights[-1]) ** 2)
    allowed = errors[best] + variance * special.fdtri(1, freedom, 0.95) * (1 + correlation) / (
        1 - correlation
    )
    fits = errors <= allowed
    slack = np.sqrt((allowed - least[fits]) / norms[fits])
    low, high = max(heights[-1], (free[fits] - slack).min()), min(highest, (free[fits] + slack).max())
    return _GridFit(best, Interval(float(tops[best]), float(low), float(high)), fits)
